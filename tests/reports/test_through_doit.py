"""What a user is told of real failures."""

import io
import re
import shlex

import pytest
from junitparser import JUnitXml

from doit_cross.cmake.diagnostics import with_absolute_path
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed
from doit_cross.model.options import Options
from doit_cross.reports.console import open_console
from doit_cross.state import step_context
from doit_cross.state.session import Session
from support.cli import Checkout, need

ASCII_LOCALE = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
PROJECT = {
    "doit-cross.toml": """
        cmake.defines.API_TOKEN = "hunter2-define"
        cmake.defines.LOGIN = "me:{var:password}"
        vars.password = "hunter2-var"
        tests."*".env.DB_PASSWORD = "hunter2-env"
    """,
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(net C)
        add_executable(check check.c)
        enable_testing()
        add_test(NAME fine COMMAND check)
        add_test(NAME "it's <b> $(ödd)" COMMAND check fail)
    """,
    "check.c": r"""
        #include <assert.h>
        #include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
          fprintf(stderr, "\033[31m\xff\a token %s %s\n::notice::mine\n", getenv("MODEL_TOKEN"), getenv("DB_PASSWORD"));
          assert(argc == one);
        }
    """,
}


def test_failures_are_shown_and_can_be_repeated(tmp_path):
    need("cmake", "ninja", "aarch64-linux-gnu-g++", "qemu-aarch64")
    env = {"MODEL_TOKEN": "hunter2x", "GITHUB_ACTIONS": "true", **ASCII_LOCALE}
    project = Checkout(tmp_path / "my nët", PROJECT, env)
    reports = ("--junit=out/junit.xml", "--report=out/report.html")

    output = project.doit("test_arm", *reports, code=1).output
    assert re.search(r"(?m)^::error file=check.c,line=7,.*undeclared", output)
    assert "undeclared" in (project.root / re.search(r"(?m)^ +log: (.*)", output)[1]).read_text()
    assert JUnitXml.fromfile(str(project.root / "out/junit.xml")).errors
    assert "failed   ninja:armlinux.armv8.gcc: error at check.c:7\n" in output

    project.edit("check.c", "one", "1")
    output = project.doit("test_arm", *reports, code=1).output
    assert re.search(r"\| .*check.c:7: main: Assertion `argc == 1' failed", output) and "SIGABRT" in output
    assert not re.search(r"(?m)[\x1b\a]|^::notice", output)
    assert JUnitXml.fromfile(str(project.root / "out/junit.xml")).failures == 1
    kept = [path for folder in ("out", ".doit-cross") for path in (project.root / folder).rglob("*") if path.is_file()]
    assert not [path for path in kept if b"hunter2" in path.read_bytes()]
    assert "hunter2" not in output and "token *** ***" in output
    assert "2 tests with no pass yet" in output

    _, *words = shlex.split(re.search(r"(?m)^ +repeat: (.*)", output)[1])
    assert project.doit(*words, code=1).verdicts == {"it's <b> $(ödd)": "crashed"}


def test_a_step_that_prints_without_end_is_stopped(tmp_path, monkeypatch):
    monkeypatch.setattr(step_context, "MAX_LOG_BYTES", 1000)
    step = step_context.StepContext(
        Session(tmp_path, Options(), open_console(tmp_path, io.StringIO())), "gen_code:loop"
    )
    with pytest.raises(Failed, match="yes printed over"):
        step.execute(Command(("yes",)))
    assert step.log.stat().st_size < 1100


def test_a_compile_error_under_ccache_has_a_path_that_opens_from_anywhere(tmp_path):
    need("cmake", "ninja", "gcc", "ccache")
    project = Checkout(tmp_path / "my net", PROJECT | {"doit-cross.toml": 'ccache = { enabled = true, dir = "cc" }'})
    assert f"| {project.root}/check.c:7:" in project.doit("build", "--arm_os=host", code=1).output


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("In file included from ../../a b.h:1,", "In file included from ROOT/a b.h:1,"),
        ("../../../a b.h: In function 'f':", "ROOT/a b.h: In function 'f':"),  # from a subfolder, as under Make
        ("../../gone.c:1:2: error: x", "../../gone.c:1:2: error: x"),
    ],
)
def test_only_a_path_that_leads_to_a_file_is_made_absolute(tmp_path, line, expected):
    (tmp_path / "a b.h").touch()
    assert with_absolute_path(tmp_path / "build/v", line.encode()).decode() == expected.replace("ROOT", str(tmp_path))
