"""`--wrapper`, with this host's real strace and valgrind. test_tools_on_a_board.py has an ARM board's tools."""

import pytest

from support.cli import Checkout, need

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(tools C)
        add_executable(check check.c)
        add_executable(static_check show.c)
        target_link_options(static_check PRIVATE -static)
        enable_testing()
        add_test(NAME reads COMMAND check ${CMAKE_SOURCE_DIR}/model.txt)
        add_test(NAME fails COMMAND check absent)
        set_tests_properties(fails PROPERTIES WILL_FAIL ON)
        add_test(NAME static COMMAND static_check)
        add_test(NAME script COMMAND sh -c "echo script: $WHO; '$<TARGET_FILE:check>' '${CMAKE_SOURCE_DIR}/model.txt'")
    """,
    "model.txt": "7",
    "check.c": r"""
        #include <stdio.h>
        #include <stdlib.h>
        int main(int argc, char **argv) {
          const char *who = getenv("WHO");
          printf("program: %s\n", who ? who : "alone");
          if (getenv("OVERRUN")) ((volatile char *)malloc(4))[argc + 2] = 1;
          if (getenv("HANG")) for (;;) continue;
          if (getenv("CRASH")) return *(volatile char *)0;
          FILE *file = fopen(argv[1], "r");
          return !file || fgetc(file) != '7' || getenv("BREAK");
        }
    """,
    "show.c": '#include <stdio.h>\n#include <stdlib.h>\nint main(void) { printf("program: %s\\n", getenv("WHO")); }',
    "tools/note.sh": '#!/bin/sh\necho "noted $WHO" >>"$1"; shift; WHO="a b" exec "$@"\n',
}
EVERY_TEST = ("reads", "fails", "static", "script")


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64", "strace", "valgrind")
    project = Checkout(tmp_path_factory.mktemp("wrapper") / "tools", FILES)
    (project.root / "tools/note.sh").chmod(0o755)
    return project


@pytest.fixture(params=["qemu", "local", "phone"])
def flag(request):
    if request.param == "phone":
        return f"--device={request.getfixturevalue('phone').spec}"
    return "--arm_os=host" if request.param == "local" else "--device=qemu"


def log_of(project, outcome, name):
    return (project.root / outcome.tests[name]["log"]).read_text()


def test_each_target_program_is_wrapped_once_and_no_record_changes(project, flag):
    project.doit("test_arm", flag)
    notes = project.root / "notes.txt"
    notes.unlink(missing_ok=True)
    wrapped = project.doit("test_arm", flag, f"--wrapper=tools/note.sh {notes}", env={"CTEST_PARALLEL_LEVEL": "1"})
    assert wrapped.tests_run == set(EVERY_TEST)
    for name in EVERY_TEST:
        assert "program: a b" in log_of(project, wrapped, name)
    assert "script:\n" in log_of(project, wrapped, "script")
    assert notes.read_text() == "noted \n" * 4

    broken = project.doit("test_arm", flag, "--wrapper=env BREAK=1", "--test_name=reads", code=1)
    assert "'--wrapper=env BREAK=1'" in broken.output
    afterwards = project.doit("test_arm", flag)
    assert not afterwards.tests_run
    assert "program: alone" in log_of(project, afterwards, "reads")


def test_a_wrapper_that_starts_nothing_gives_no_verdict(project, flag):
    for wrapper, message in (("true", "true did not start"), ("no-such-tool -v", "has no no-such-tool")):
        outcome = project.doit("test_arm", flag, f"--wrapper={wrapper}", code=2)
        assert outcome.verdicts == dict.fromkeys(EVERY_TEST, "not_run")
        assert message in outcome.output


def test_nor_does_it_give_exec_a_status(project, flag):
    for program in ("check", "static_check"):
        outcome = project.doit("exec", f"--program={program}", flag, "--wrapper=true", code=2)
        assert "true did not start" in outcome.output
    assert "program: me" in project.doit("exec", "--program=static_check", flag, "--wrapper=env WHO=me").output


@pytest.mark.parametrize("flag", ["phone"], indirect=True)
def test_exec_and_a_pass_that_is_not_recorded(project, flag):
    command = ("exec", "--program=check", flag)
    assert "program: me" in project.doit(*command, "--wrapper=env WHO=me", "--", "absent", code=1).output
    assert "has no no-such-tool" in project.doit(*command, "--wrapper=no-such-tool", code=2).output
    test = ("test_arm", flag, "--test_name=reads")
    project.doit(*test, "--wrapper=env", "--", "more")
    assert project.doit(*test, "--", "more").tests_run == {"reads"}


def test_real_tools(project):
    project.doit("test_server", "--test_name=reads,static", "--wrapper=strace -A -o trace.txt")
    assert 'model.txt", O_RDONLY' in (project.root / "build/host/trace.txt").read_text()
    traced = ("--test_name=reads", "--wrapper=strace -o /dev/null")
    assert "#00 main" in project.doit("test_server", *traced, env={"CRASH": "1"}, code=1).output
    project.write({"doit-cross.local.toml": "tests.reads.timeout = 2"})
    assert "#00 main" in project.doit("test_server", *traced, env={"HANG": "1"}, code=1).output
    project.write({"doit-cross.local.toml": ""})
    assert "valgrind would" in project.doit("test_server", "--test_name=static", "--wrapper=valgrind", code=2).output
    valgrind = ("--test_name=reads", "--wrapper=valgrind -q --error-exitcode=9")
    assert "Invalid write" in project.doit("test_server", *valgrind, env={"OVERRUN": "1"}, code=1).output
    assert "valgrind would check qemu" in project.doit("test_arm", *valgrind, code=2).output
    assert "no closing quotation" in project.doit("test_arm", "--wrapper=strace 'x", code=3).output
