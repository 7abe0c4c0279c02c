"""Bars and colours, as a terminal emulator shows them."""

import os
import pty
import select
import subprocess
import sys
import termios

import pyte
import pytest

from support.cli import BIN, Checkout, need

# It says "ready" and waits for a line, so that the test decides how long the bars stay.
PROGRAM = """
import os, sys
from pathlib import Path
from doit_cross.reports.console import open_console

console = open_console(Path.cwd(), sys.stdout)
worker = os.fork() if "fork" in sys.argv else 0
if not worker:
    with console.progress("fetch:model", "bytes") as download:
        download(12_500_000, 20_000_000)
        download(12_500_000, 50_000_000)
        with console.progress("ninja:host", "files") as build:
            build(30, 40)
            console.note("ready")
            sys.stdin.readline()
        console.note("between")
else:
    os.waitpid(worker, 0)
if worker or "fork" not in sys.argv:
    console.note("after")
"""


class Window:
    def __init__(self, *arguments, program=(sys.executable, "-Wignore", "-c", PROGRAM), cwd=None, columns=80, **env):
        self.ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        self.screen, self.raw = pyte.Screen(columns, 24), b""
        self.stream = pyte.ByteStream(self.screen)
        env = {**os.environ, "TERM": "xterm", "CI": "", "NO_COLOR": "", "PYTHONUTF8": "1", **env}
        streams = {"stdin": subprocess.PIPE, "stdout": theirs, "stderr": theirs}
        self.process = subprocess.Popen([*program, *arguments], cwd=cwd, env=env, **streams)
        os.close(theirs)

    @property
    def lines(self):
        return [line.rstrip() for line in self.screen.display if line.strip()]

    def read(self):
        assert select.select([self.ours], [], [], 60)[0], self.lines
        try:
            data = os.read(self.ours, 65536)
        except OSError:
            return False
        self.raw += data
        self.stream.feed(data)
        return len(self.raw) < 200_000

    def wait_for(self, text):
        while text not in "\n".join(self.lines):
            assert self.read(), self.lines

    def finish(self):
        self.process.communicate(b"\n")
        while self.read():
            pass
        os.close(self.ours)
        assert self.process.returncode == 0, self.lines


@pytest.mark.parametrize("arguments", [(), ("fork",)], ids=["threads", "forked worker"])
def test_bars_are_live_and_leave_only_the_lines(arguments):
    window = Window(*arguments)
    window.wait_for("30/40 files [")
    note, download, build = window.lines
    assert note == "note     ready"
    assert download.startswith("fetch:model:  25%|█") and "12.5M/50.0M" in download
    assert build.startswith("ninja:host:  75%|█")
    window.finish()
    assert window.lines == ["note     ready", "note     between", "note     after"]
    assert window.screen.buffer[0][0].fg != "default"


def test_bars_fit_a_narrow_window():
    window = Window(columns=24)
    window.wait_for("ninja:host:  75%")
    window.finish()
    assert window.lines == ["note     ready", "note     between", "note     after"]


def test_no_color_keeps_the_bars():
    window = Window(NO_COLOR="1")
    window.wait_for("30/40 files")
    window.finish()
    assert {cell.fg for row in window.screen.buffer.values() for cell in row.values()} == {"default"}


@pytest.mark.parametrize("env", [{"CI": "true"}, {"TERM": "dumb"}, {"GITHUB_ACTIONS": "true"}], ids=str)
def test_a_terminal_in_ci_gets_plain_lines(env):
    window = Window(**env)
    window.finish()
    assert window.raw == b"note     ready\r\nnote     between\r\nnote     after\r\n"


def test_a_real_run_shows_the_build_tools_count_and_the_tests(tmp_path):
    need("cmake", "ninja")
    cmake = """
        cmake_minimum_required(VERSION 3.20)
        project(net NONE)
        add_custom_target(first ALL true)
        add_custom_target(second ALL sh ${CMAKE_SOURCE_DIR}/await ${CMAKE_SOURCE_DIR}/built)
        add_dependencies(second first)
        enable_testing()
        add_test(NAME slow COMMAND sh ${CMAKE_SOURCE_DIR}/await ${CMAKE_SOURCE_DIR}/tested)
    """
    files = {"CMakeLists.txt": cmake, "await": 'until [ -e "$1" ]; do sleep 0.05; done'}
    project = Checkout(tmp_path / "net", files)
    window = Window("test_server", program=[BIN / "doit"], cwd=project.root)
    try:
        window.wait_for("1/2 files")
        project.write({"built": ""})
        window.wait_for("0/1 tests")
        window.wait_for("running  slow on local (host) [00:0")
    finally:
        project.write({"built": "", "tested": ""})
    window.finish()
    assert window.lines[-1].startswith("result   ok")
    assert not any("%|" in line or "running" in line for line in window.lines)
