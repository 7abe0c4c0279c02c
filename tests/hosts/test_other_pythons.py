"""A Python that was built against an old C library, as conda's and uv's are."""

import os
from pathlib import Path

from support.cli import Checkout, need

WITHOUT_NEWER_CALLS = """
    import os, resource, signal
    for name in "memfd_create pidfd_open pidfd_send_signal prlimit copy_file_range getrandom eventfd".split():
        for module in (os, resource, signal):
            vars(module).pop(name, None)
"""
FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(app C)
        enable_testing()
        add_executable(app main.c)
        add_test(NAME script COMMAND sh ${CMAKE_SOURCE_DIR}/script.sh $<TARGET_FILE:app>)
    """,
    "main.c": "int main(void) { return 0; }",
    "script.sh": """
        "$1" || exit
        setsid sh -c 'echo $$ >daemon; exec sleep 60' >/dev/null 2>&1 &
        until [ -s daemon ]; do sleep 0.05; done
    """,
}


def test_a_script_starts_its_program_and_its_daemon_is_ended(tmp_path):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64", "setsid")
    project = Checkout(tmp_path / "p", FILES | {"../site/sitecustomize.py": WITHOUT_NEWER_CALLS})
    test = project.doit("test_arm", env={"PYTHONPATH": str(tmp_path / "site")}).tests["script"]
    assert (test["status"], test["device"]) == ("passed", "qemu")
    daemon = next(project.root.glob("build/*/daemon")).read_text().strip()
    assert not os.path.exists(Path("/proc", daemon, "exe"))
