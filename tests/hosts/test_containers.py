"""A run in a container whose first process reaps no orphans."""

import subprocess
import sys

from support.cli import BIN, Checkout, need

FIRST_PROCESS = """
import pathlib, subprocess, sys
print(subprocess.run(sys.argv[1:], stdout=sys.stderr).returncode)
for path in pathlib.Path("/proc").glob("[0-9]*/stat"):
    _, name, state, *_ = path.read_text().split()
    if state == "Z":
        print(name)
"""


def test_strace_leaves_no_zombies_and_a_failure_stays_one(tmp_path):
    need("cmake", "ninja", "gcc", "strace", "unshare")
    lists = """
        cmake_minimum_required(VERSION 3.20)
        project(alone NONE)
        enable_testing()
        add_test(NAME traced COMMAND sh -c "${CMAKE_SOURCE_DIR}/static; ${CMAKE_SOURCE_DIR}/static")
    """
    project = Checkout(tmp_path / "p", {"CMakeLists.txt": lists, "main.c": "int main(void) { return 1; }"})
    subprocess.run(["gcc", "-static", "-o", "static", "main.c"], cwd=project.root, check=True)
    argv = ["unshare", "-rpf", "--mount-proc", sys.executable, "-c", FIRST_PROCESS, BIN / "doit", "test_server"]
    done = subprocess.run(argv, cwd=project.root, capture_output=True, text=True, check=False)
    assert done.stdout.split() == ["1"], done.stderr
    assert "1 failed" in done.stderr
