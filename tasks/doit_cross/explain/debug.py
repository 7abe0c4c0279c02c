"""The `debug` verb: one test or program under gdb or lldb, started as in a run and stopped at its first instruction."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Launch
from doit_cross.executor.places import DevicePlace
from doit_cross.explain.debug_server import choose_server, serving
from doit_cross.explain.debuggee import Debuggee, staged_program, staged_test
from doit_cross.explain.debuggers import find_gdb, gdb_command, lldb_command
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.observe.watcher import FIRST_PROGRAM
from doit_cross.state.session import Session
from doit_cross.system.processes import pause, spawn


def debug(session: Session, suite: Suite) -> int:
    """Debug the suite's test or program. Exit code 0 means only that the debugger ran, and no verdict is recorded."""
    with contextlib.ExitStack() as stack:
        debuggee = stack.enter_context((staged_program if suite.program else staged_test)(session, suite))
        # Not in the project: a socket's path may be only about 100 bytes long.
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="doit-cross-")))
        place, test, address = debuggee.place, debuggee.inputs.test, scratch / "stub"
        if not (binary := place.context.binary(debuggee.program)):
            problem = f"{test.name} starts {debuggee.program}, which is no ELF program"
            raise UsageError(problem, "debug a compiled test, or name the program with --program")
        if not binary.debug_bytes:
            session.console.note("the program has no debug information: add --define=CMAKE_BUILD_TYPE=Debug")
        interrupt: Callable[[], None] | None = None
        if isinstance(place, DevicePlace):
            server = choose_server(place, debuggee.launch, binary)
            if server.is_lldb:
                argv = lldb_command(server.debugger, debuggee, address)
            else:
                argv = gdb_command(server.debugger, debuggee, scratch, [f"target remote {address}"])
            stack.enter_context(serving(debuggee, server.launch, address))
        elif not (gdb := find_gdb(place.context)):
            raise Unavailable("gdb-multiarch was not found", install_advice("gdb-multiarch"))
        elif place.info.is_qemu and not test.is_script:
            stub = stack.enter_context(_under_qemu(debuggee, address))
            interrupt = lambda: stub.send_signal(signal.SIGINT)  # noqa: E731  # its stub ignores gdb's own request
            argv = gdb_command(gdb, debuggee, scratch, [f"target remote {address}"])
        else:
            argv = gdb_command(gdb, debuggee, scratch, _on_this_host(debuggee.launch, scratch / "start"))
        session.console.note(f"{test.name} waits on {place.info.name}: set breakpoints, then continue")
        return _run_debugger(argv, suite.build.root, interrupt)


@contextlib.contextmanager
def _under_qemu(debuggee: Debuggee, address: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Start it under qemu's gdb stub, on a private socket because a port would be open to the network."""
    launch, place = debuggee.launch, debuggee.place
    qemu_program = place.context.emulator(debuggee.inputs.test, place.info)[0]
    at = launch.argv.index(qemu_program) + 1
    argv = [*launch.argv[:at], "-g", str(address), *launch.argv[at:]]
    with spawn(argv, cwd=Path(launch.cwd), env={"PWD": launch.cwd, **launch.env}, stdout=None, stderr=None) as qemu:
        try:
            while not address.exists():
                if qemu.poll() is not None:
                    raise Unavailable(f"{qemu_program} ended before the debugger could attach", "use qemu 5.1 or later")
                pause(0.02)
            yield qemu
        finally:
            qemu.kill()  # while it waits for a debugger, it ignores other signals


def _on_this_host(launch: Launch, script: Path) -> list[str]:
    """Return gdb's commands. The launch goes into a script, as a gdb command cannot quote arbitrary text."""
    argv = launch.argv
    if argv[: len(FIRST_PROGRAM)] == FIRST_PROGRAM:  # gdb stops in the first program that starts
        argv = argv[len(FIRST_PROGRAM) :]
    steps = [["cd", launch.cwd]]
    steps += (["unset", name] if value is None else ["export", f"{name}={value}"] for name, value in launch.env.items())
    steps.append(["exec", *argv])
    script.write_bytes(os.fsencode(" && ".join(map(shlex.join, steps))))
    return [f"set exec-wrapper /bin/sh {shlex.quote(str(script))}", "set startup-with-shell on", "starti"]


def _run_debugger(argv: Sequence[str], cwd: Path, interrupt: Callable[[], None] | None) -> int:
    """Run the debugger. Unlike our other child processes, it stays in our process group, as it needs the terminal."""
    ended: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGTERM:
            ended.append(128 + number)
            debugger.terminate()
        elif interrupt:
            interrupt()

    with subprocess.Popen(argv, cwd=cwd) as debugger, contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        code = debugger.wait()
    if code and not ended:
        raise Unavailable(f"{Path(argv[0]).name} exited with {code}", "see what it output above")
    return max(ended, default=0)
