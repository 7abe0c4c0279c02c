"""`doit debug`, with real debuggers and servers. test_tools_on_a_board.py has those of an ARM board."""

import os
import re
import signal
from pathlib import Path

import pytest

from support.cli import Checkout, need
from support.debugging import PROGRAM, PROJECT, TEST, debug_conv, start
from support.devices import adb_server, phone, start_phone, wait_until  # noqa: F401
from support.ndk import PREBUILT, make_ndk
from support.sshd import start_board  # noqa: F401


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need("cmake", "ninja", "aarch64-linux-gnu-g++", "qemu-aarch64", "gdb-multiarch", "gdbserver", "lldb", "lldb-server")
    return Checkout(tmp_path_factory.mktemp("debug") / "my net", PROJECT)


@pytest.fixture
def on_board(project, start_board):  # noqa: F811
    """The flags for a board with this host's processor, since a program under qemu cannot be traced."""
    board = start_board(abi="native")
    project.write({"doit-cross.local.toml": board.toml})
    return "--arm_os=host", f"--device={board.spec}"


@pytest.mark.parametrize("what", [TEST, PROGRAM])
def test_on_qemu_with_symbols_sources_and_sysroot(project, what):
    assert re.search(r"Yes.* /usr/aarch64-linux-gnu/lib/libc.so.6", debug_conv(project, *what))


@pytest.mark.parametrize("what", [TEST, PROGRAM])
def test_on_this_host(project, what):
    debug_conv(project, "--arm_os=host", *what)


def test_on_a_device_with_gdbserver_and_lldb_server(project, on_board):
    debug_conv(project, *on_board, *TEST)
    debug_conv(project, *on_board, *PROGRAM)
    project.edit("doit-cross.local.toml", "[devices]", '[devices]\ndebugger = "lldb"')
    debug_conv(project, *on_board, *TEST, debugger="lldb")


def test_android_gets_the_ndks_lldb_server_unless_it_has_a_gdbserver(project, phone, tmp_path):  # noqa: F811
    ndk = make_ndk(tmp_path / "ndk")
    project.write({"doit-cross.local.toml": f'android.ndk = "{ndk}"'})
    command = ("debug", *TEST, "--arm_os=android", f"--device={phone.spec}")
    assert "has no gdbserver or lldb-server, and the NDK has no" in project.doit(*command, code=2).output

    def run_with(server):
        """A server that only says how it was started."""
        server.parent.mkdir(parents=True, exist_ok=True)
        server.write_text('#!/system/bin/sh\necho "started $0 $*" >&2\n')
        server.chmod(0o755)
        with start(project, *command[1:]) as process:
            output = process.communicate("", timeout=300)[0]
        assert process.returncode == 2 and "did not reach its server" in output, output
        return output

    in_ndk = ndk / PREBUILT / "lib/clang/18/lib/linux/aarch64/lldb-server"
    assert re.search(r"started /data/local/tmp/\S+/lldb-server gdbserver fd://3 -- .*/check a 'b'", run_with(in_ndk))
    assert "started /data/local/tmp/gdbserver64 " in run_with(phone.data / "local/tmp/gdbserver64")


@pytest.mark.parametrize("is_remote", [False, True])
def test_ctrl_c_stops_the_test_and_sigterm_ends_everything(project, request, is_remote):
    with start(project, "--test_name=spin", *(request.getfixturevalue("on_board") if is_remote else ())) as process:
        try:
            print("continue", file=process.stdin, flush=True)
            assert any("spinning" in line for line in process.stdout)
            children = Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text().split()
            os.killpg(process.pid, signal.SIGINT)
            assert any("received signal SIGINT" in line for line in process.stdout)
        finally:
            process.terminate()
        assert process.wait(60) == 143
    for child in children:
        status = Path(f"/proc/{child}/status")
        wait_until(lambda status=status: not status.exists() or "zombie" in status.read_text())


def test_it_takes_exactly_one_test_or_program(project):
    project.write({"doit-cross.local.toml": ""})
    assert "2 tests are selected" in project.doit("debug", "--test_name=*", code=3).output
    assert "did you mean conv" in project.doit("debug", "--test_name=conf", code=3).output
    for flags in ((), (*TEST, "--program=check"), ("--program=check", "--arm_abi=armv8,armv7")):
        assert "one test or one program" in project.doit("debug", *flags, code=3).output
    assert "cannot go with --wrapper" in project.doit("debug", *TEST, "--wrapper=env", code=3).output


def test_users_tasks_may_be_named_exec_and_test_arm(project):
    dodo = (project.root / "dodo.py").read_text()
    own = "".join(f"\ndef task_{name}(): return {{'actions': ['false']}}\n" for name in ("exec", "test_arm"))
    project.write({"dodo.py": dodo + own})
    try:
        for what in (TEST, PROGRAM):
            debug_conv(project, "--arm_os=host", *what)
    finally:
        project.write({"dodo.py": dodo})
