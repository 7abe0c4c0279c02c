"""`debug`, `profile` and `--wrapper` on a real ARM kernel, with Debian's own tools for it."""

import subprocess

import pytest

from support import debugging, profiling
from support.cli import Checkout, need
from support.qemu_board import QemuBoard

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def arm_board(tmp_path_factory):
    need("cmake", "ninja", "aarch64-linux-gnu-g++", "gdb-multiarch", "lldb")
    with QemuBoard(tmp_path_factory.mktemp("board"), with_tools=True) as board:
        yield board


@pytest.mark.parametrize("debugger", ["gdb", "lldb"])
def test_debug(arm_board, tmp_path, debugger):
    local = {"doit-cross.local.toml": f'{arm_board.toml}debugger = "{debugger}"'}
    project = Checkout(tmp_path / "my net", debugging.PROJECT | local)
    for what in (debugging.TEST, debugging.PROGRAM):
        debugging.debug_conv(project, f"--device={arm_board.spec}", *what, debugger=debugger)


def test_profile(arm_board, tmp_path):
    project = Checkout(tmp_path / "hot", profiling.PROJECT | {"doit-cross.local.toml": arm_board.toml})
    device, remedy = f"--device={arm_board.spec}", "sysctl kernel.perf_event_paranoid=2"
    assert remedy in project.doit("profile", "--program=run", device, "--", "0", code=2).output
    subprocess.run(["ssh", "-F", arm_board.settings["ssh_config"], "root@board", f"/sbin/{remedy}"], check=True)
    profiling.check_profile(project, device)
    project.write({"doit-cross.toml": 'plugins.profiler = { call_graph = "dwarf", frequency = 200 }'})
    profiling.check_profile(project, device)


def test_wrapper(arm_board, tmp_path):
    project = Checkout(tmp_path / "net", debugging.PROJECT | {"doit-cross.local.toml": arm_board.toml})
    wrapper = f"--wrapper=taskset 1 strace -o {project.root}/trace.txt"
    outcome = project.doit("test_arm", *debugging.TEST, f"--device={arm_board.spec}", wrapper, code=1)
    assert outcome.tests["conv"]["message"] == "exited with 7"
    assert 'model.txt", O_RDONLY' in (project.root / "trace.txt").read_text()
