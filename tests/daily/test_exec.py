"""`doit exec`."""

import os
import pty
import signal
import subprocess

import pytest

from support.cli import BIN, Checkout
from support.devices import wait_until

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(tools C)
        add_library(base SHARED base.c)
        add_executable(upper upper.c)
        target_link_libraries(upper base)
        add_executable(broken broken.c)
    """,
    "base.c": "#include <ctype.h>\nint convert(int c) { return toupper(c); }",
    "broken.c": "this does not compile",
    "upper.c": r"""
        #include <signal.h>
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        #include <unistd.h>
        int convert(int);
        static void goodbye(int number) { fclose(fopen("goodbye", "w")); _exit(0); }
        int main(int argc, char **argv) {
          if (!strcmp(argv[1], "exit")) return atoi(argv[2]);
          if (!strcmp(argv[1], "raise")) raise(atoi(argv[2]));
          if (!strcmp(argv[1], "args")) { while (*++argv) printf("[%s]", *argv); return 0; }
          if (!strcmp(argv[1], "wait")) {
            signal(SIGINT, argv[2][0] == 'i' ? SIG_IGN : goodbye);
            puts("waiting");
            if (argc == 3) fflush(stdout);
            for (;;) pause();
          }
          FILE *in = strcmp(argv[1], "-") ? fopen(argv[1], "r") : stdin, *out = argc > 2 ? fopen(argv[2], "w") : stdout;
          fputs("converting\n", stderr);
          for (int c; (c = getc(in)) != EOF; fflush(out)) putc(convert(c), out);
        }
    """,
}


def start(project, device, *args, **streams):
    argv = [BIN / "doit", "exec", "--program=upper", device.flag, "--", *args]
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    return subprocess.Popen(argv, cwd=project.root, text=True, **pipes | streams)


@pytest.fixture
def project(tmp_path, device):
    return Checkout(tmp_path / "project", FILES | {"doit-cross.toml": device.toml, "data/in.txt": "from a file"})


def test_streams_files_and_the_status_are_the_programs(project, device, tmp_path):
    with start(project, device, "-") as live:
        for line in ("one\n", "two\n"):  # each answer comes before the input has ended
            print(line, end="", file=live.stdin, flush=True)
            assert live.stdout.readline() == line.upper()
        out, err = live.communicate()
    assert (live.returncode, out) == (0, "")
    assert "converting\n" in err
    assert "ninja:" in err

    def run(*args):
        with start(project, device, *args) as process:
            return process.communicate()[0], process.returncode

    assert run("args", "a b", "A=b", "--dry-run", "--", "$HOME") == ("[args][a b][A=b][--dry-run][--][$HOME]", 0)
    assert run("data/in.txt", "out.txt") == run("out.txt", tmp_path / "outside.txt") == ("", 0)
    assert (project.root / "out.txt").read_text() == (tmp_path / "outside.txt").read_text() == "FROM A FILE"
    assert [run("exit", "3")[1], run("exit", "77")[1], run("raise", "11")[1]] == [3, 77, 139]


@pytest.mark.parametrize("manner", ["handles", "ignores"])
def test_ctrl_c_reaches_the_program_and_ends_it(project, device, manner):
    with start(project, device, "wait", manner) as process:
        assert process.stdout.readline() == "waiting\n"
        process.send_signal(signal.SIGINT)
        process.communicate()
    assert process.returncode == 130
    assert (project.root / "goodbye").exists() == (manner == "handles")
    if device.sandboxed:
        wait_until(lambda: not device.sandboxed.running("upper"))


@pytest.mark.parametrize("device", ["phone"], indirect=True)
@pytest.mark.parametrize("is_there", [True, False])
def test_an_edit_made_while_the_program_runs_is_not_overwritten(project, device, is_there):
    project.write({"notes.txt": "old"} if is_there else {})
    with start(project, device, "-", "notes.txt") as live:
        wait_until(lambda: live.stderr.readline() == "converting\n")
        project.write({"notes.txt": "my own line"})
        err = live.communicate("result")[1]
    assert (project.root / "notes.txt").read_text() == "my own line"
    assert "RESULT" in {path.read_text() for path in project.root.glob(".doit-cross-saved/*.saved")}
    assert "notes.txt changed here" in err


def test_a_terminal_gets_each_line_as_it_is_printed(project, device):
    ours, theirs = pty.openpty()
    with start(project, device, "wait", "handles", "unflushed", stdout=theirs) as process:
        assert os.read(ours, 7) == b"waiting"
        process.terminate()
        process.communicate()
    assert process.returncode == 143
    os.close(ours)
    os.close(theirs)


def test_a_program_must_be_named_and_be_one(tmp_path):
    project = Checkout(tmp_path / "project", FILES)
    assert "--program=TARGET" in project.doit("exec", code=3).output
    assert "did you mean upper?" in project.doit("exec", "--program=uper", code=3).output
    assert "base is no program" in project.doit("exec", "--program=base", code=3).output
    assert project.doit("exec", "--program=broken", code=1).statuses["finish:exec"] == "skipped"
    assert project.doit("exec", "--program=upper", "--dry-run").statuses["finish:exec"] == "planned"
    assert "no verb here takes arguments" in project.doit("build", "--", "x", code=3).output
    assert "[args][x]" in project.doit("exec", "--program=upper", "--arm_os=host", "--", "args", "x").output


@pytest.mark.parametrize("name", ["exec", "bench", "coverage", "asan"])
def test_a_users_task_job_or_feature_of_that_name_means_what_it_did(tmp_path, name):
    project = Checkout(tmp_path / "project", FILES)
    project.write({"doit-cross.toml": f'[jobs.{name}]\nsteps = [{{ verbs = ["cmake_x86"] }}]'})
    assert set(project.doit(name, "--dry-run").steps) == {"cmake:host"}

    project.write({"doit-cross.toml": f'[features]\n{name} = "mine"\n[when.{name}.cmake.defines]\nMINE = 1'})
    (step,) = project.doit("cmake_x86", f"--with={name}", "--dry-run").steps.values()
    assert step["reason"] == f"configure in build/host.{name}"
    assert "-DMINE=1" in step["commands"][0]
    assert "-DCMAKE_BUILD_TYPE=Release" not in step["commands"][0]

    project.write({"doit-cross.toml": ""})
    with (project.root / "dodo.py").open("a") as dodo:
        dodo.write(f"def task_{name}():\n    return {{'actions': ['echo %(words)s >mine'], 'pos_arg': 'words'}}\n")
    assert set(project.doit(name, "--", "word").steps) == {name}
    assert (project.root / "mine").read_text() == "word\n"
