"""A project to debug, and dialogues with the real gdb and lldb."""

import os
import re
import subprocess

from support.cli import BIN

PROJECT = {
    "doit-cross.toml": """
        cmake.defines.CMAKE_BUILD_TYPE = "Debug"
        run.env = { WORDS = "it's $(two)" }
    """,
    "CMakeLists.txt": r"""
        cmake_minimum_required(VERSION 3.20)
        project(net C)
        add_library(kernels SHARED src/kernels.c)
        add_executable(check src/main.c)
        target_compile_definitions(check PRIVATE MODEL="${CMAKE_SOURCE_DIR}/model.txt")
        target_link_libraries(check kernels)
        enable_testing()
        add_test(NAME conv COMMAND check "a 'b'")
        add_test(NAME spin COMMAND check)
    """,
    "model.txt": "7",
    "src/kernels.c": """
        int conv(int weight, const char *word, const char *variable) {
          return weight + !word + !variable; /* the kernel's body */
        }
    """,
    "src/main.c": """
        #include <stdio.h>
        #include <stdlib.h>
        int conv(int, const char *, const char *);
        int main(int argc, char **argv) {
          if (argc == 1) for (puts("spinning"), fflush(stdout);;) {}
          if (argc == 3) fputs(getenv("INHERITED"), fopen(argv[2], "w"));
          return conv(fgetc(fopen(MODEL, "r")) - '0', argv[1], getenv("WORDS"));
        }
    """,
}
TEST = ("--test_name=conv",)
PROGRAM = ("--program=check", "--", "a 'b'", "written.txt")
_DIALOGUES = {
    "gdb": (("set breakpoint pending on\nbreak conv\ncontinue\nbacktrace\ninfo sharedlibrary\ncontinue", "exited"),),
    # lldb reads on while the program runs.
    "lldb": (("", "stop reason"), ("b conv\ncontinue", "stop reason = breakpoint"), ("bt\ncontinue", "exited")),
}


def start(project, *words):
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    env = {**os.environ, "DEBUGINFOD_URLS": "", "INHERITED": "from the shell"}
    argv = [BIN / "doit", "debug", *words]
    return subprocess.Popen(argv, cwd=project.root, env=env, text=True, start_new_session=True, **pipes)


def debug_conv(project, *words, debugger="gdb"):
    """Stop in the library, and check that the program has the file, argument and variables of a run."""
    written, output = project.root / "written.txt", ""
    written.unlink(missing_ok=True)
    with start(project, *words) as process:
        try:
            for commands, awaited in _DIALOGUES[debugger]:
                print(commands, file=process.stdin, flush=True)
                for line in process.stdout:
                    output += line
                    if awaited in line or "exited" in line:
                        break
                assert awaited in output, output
            process.stdin.close()
            output += process.stdout.read()
            assert process.wait() == 0, output
        finally:
            process.terminate()
    assert re.search(r"""conv ?\(weight=7, word=(\S+ )?"a 'b'",\s+variable=(\S+ )?"it's \$\(two\)"\)""", output), output
    assert "the kernel's body" in output and "main.c:8" in output, output
    assert re.search(r"exited with (code 07|status = 7)", output), output
    if "written.txt" in words:
        assert written.read_text() == "from the shell"
    return output
