"""Running a test on this host."""

import contextlib
import errno
import fcntl
import os
import select
import signal
import subprocess
import time
from collections.abc import Callable
from pathlib import Path

from msgspec.structs import replace

from doit_cross.devices.base import Launch, ProcessExit
from doit_cross.model.errors import Unavailable
from doit_cross.system.processes import check_cancelled, pause, signal_group, spawn

_BUSY_TRIES = 20
_PIPE_BYTES = 1 << 20


def run_on_host(launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
    """Run a program on this host, and pass its output to `output` as it arrives."""
    tries = _BUSY_TRIES
    with contextlib.ExitStack() as stack:
        while True:
            began = time.monotonic()
            try:
                env = {"PWD": launch.cwd, **launch.env}
                child = stack.enter_context(spawn(launch.argv, cwd=Path(launch.cwd), env=env))
                break
            except Unavailable as error:
                cause = getattr(error.__context__, "errno", None)
                if cause == errno.ETXTBSY and (tries := tries - 1):
                    pause(0.05)
                    continue
                output(os.fsencode(f"{error.message}\n"))
                return ProcessExit(code=127 if cause == errno.ENOENT else 126, is_started=False)  # a shell's codes
        stack.callback(signal_group, child.pid, signal.SIGKILL)
        timed_out = not _follow(child, output, lambda: launch.is_overdue(began), launch.grace)
        left_processes = False
        if launch.background_processes and (left_processes := not timed_out and _has_members(child.pid)):
            launch.background_processes.push(stack.pop_all())
    check_cancelled()
    seconds = time.monotonic() - began
    if timed_out:
        return ProcessExit(timed_out=True, seconds=seconds)
    return replace(exit_of(child.returncode), left_processes=left_processes and child.returncode >= 0, seconds=seconds)


def exit_of(returncode: int) -> ProcessExit:
    return ProcessExit(signal=signal_name(-returncode)) if returncode < 0 else ProcessExit(code=returncode)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _follow(
    child: subprocess.Popen[bytes], output: Callable[[bytes], None], is_overdue: Callable[[], bool], grace: float
) -> bool:
    """Forward output until the child ends, plus `grace` seconds if its pipe stays open. Return False on a timeout."""
    assert child.stdout
    pipe = child.stdout.fileno()
    os.set_blocking(pipe, False)
    poll = select.poll()
    poll.register(pipe, select.POLLIN)
    with contextlib.ExitStack() as stack:
        tick = 5
        with contextlib.suppress(AttributeError, OSError):  # only Linux has these calls
            ended = os.pidfd_open(child.pid)
            stack.callback(os.close, ended)
            poll.register(ended, select.POLLIN)
            tick = 100
            fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, _PIPE_BYTES)
        is_open, ended_at = True, 0.0
        while True:
            check_cancelled()
            if not ended_at and child.poll() is not None:
                ended_at = time.monotonic()
                poll, tick = select.poll(), 5  # its pidfd stays readable
                poll.register(pipe, select.POLLIN)
            with contextlib.suppress(BlockingIOError):
                if data := os.read(pipe, _PIPE_BYTES):  # one read takes all that a pipe can hold
                    output(data)
                elif is_open:
                    is_open = False
                    poll.unregister(pipe)
            if (not is_open or time.monotonic() >= ended_at + grace) if ended_at else is_overdue():
                return bool(ended_at)
            poll.poll(tick)
