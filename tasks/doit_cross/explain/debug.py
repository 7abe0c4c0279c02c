"""The `debug` verb: one test under gdb, staged as in a run and stopped at its first instruction."""

import contextlib
import os
import shlex
import signal
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.config.resolved import Build, Suite
from doit_cross.devices.base import Launch
from doit_cross.elf.binary import read_binary
from doit_cross.explain.staged_test import StagedTest, staged_test
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.observe.watcher import FIRST_PROGRAM
from doit_cross.state.session import Session
from doit_cross.system.hosts import host_system
from doit_cross.system.processes import pause, spawn
from doit_cross.toolchains import Toolchain, configured_toolchain
from doit_cross.transports import adb_server
from doit_cross.transports.ssh import SshTransport

_FIND_GDBSERVER = """
for name in {names}; do
  for path in "/data/local/tmp/$name" "$name"; do command -v "$path" && exit; done
done
"""


def debug(session: Session, suite: Suite) -> int:
    """Start the suite's test under gdb. Exit code 0 means only that gdb ran, and no verdict is recorded."""
    build = suite.build
    # Debian's plain gdb knows only its own processor, and Homebrew's knows them all.
    native = session.machine.which("gdb") if build.variant.is_host or not host_system.is_linux else None
    gdb = native or session.machine.require("gdb-multiarch", install_advice("gdb-multiarch"))
    # Not in the project: a socket's path may be only about 100 bytes long.
    with staged_test(session, suite) as test, tempfile.TemporaryDirectory(prefix="doit-cross-") as scratch:
        program = test.inputs.test.argv[0]
        binary = read_binary(program)
        if binary is None:
            raise UsageError(
                f"{test.inputs.test.name} starts {program}, which is no ELF program", "debug a compiled test"
            )
        if not binary.debug_bytes:
            session.console.note("the program has no debug information: add --define=CMAKE_BUILD_TYPE=Debug")
        with contextlib.ExitStack() as stack:
            interrupt: Callable[[], None] | None = None
            if test.place.info.is_qemu and not test.inputs.test.is_script:
                stub = stack.enter_context(_under_qemu(test, Path(scratch, "stub")))
                interrupt = lambda: stub.send_signal(signal.SIGINT)  # noqa: E731  # its stub ignores gdb's own request
                commands = [f"target remote {scratch}/stub"]
            elif test.place.info.sees_host_files:
                commands = _on_this_host(test.launch, Path(scratch))
            else:
                commands = _on_a_device(test, build, binary.bits, Path(scratch))
            session.console.note(
                f"{test.inputs.test.name} waits on {test.place.info.name}: set breakpoints, then continue"
            )
            platform = require_codemodel(session.store, build.name).platform
            commands = [*_libraries(test, configured_toolchain(build, platform, session.machine), build), *commands]
            options = [arg for command in commands for arg in ("-ex", command)]
            # Debug information names sources relative to the project.
            return _run_gdb([str(gdb), "-q", "-d", str(build.root), *options, program], build.root, interrupt)


@contextlib.contextmanager
def _under_qemu(test: StagedTest, address: Path) -> Iterator[subprocess.Popen[bytes]]:
    """Start the test under qemu's gdb stub, on a private socket because a port would be open to the network."""
    launch = test.launch
    qemu_program = test.place.context.emulator(test.inputs.test, test.place.info)[0]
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


def _libraries(test: StagedTest, toolchain: Toolchain, build: Build) -> list[str]:
    """Return gdb's commands for finding libraries.

    System libraries are read from the device, unless the user has a sysroot.
    """
    is_here = test.place.info.sees_host_files or build.settings.toolchain.sysroot
    sysroot = (toolchain.sysroot or "/") if is_here else "target:"
    folders = dict.fromkeys((*map(os.path.dirname, test.inputs.libraries), *map(str, toolchain.library_folders)))
    return [f"set sysroot {sysroot}", f"set solib-search-path {':'.join(folders)}"]


def _on_this_host(launch: Launch, scratch: Path) -> list[str]:
    if launch.argv[: len(FIRST_PROGRAM)] == FIRST_PROGRAM:  # gdb stops in the first program that starts
        launch = replace(launch, argv=launch.argv[len(FIRST_PROGRAM) :])
    wrapper = _script(scratch / "start", _start(launch, ()))
    return [f"set exec-wrapper {wrapper}", "set startup-with-shell on", "starti"]


def _on_a_device(test: StagedTest, build: Build, bits: int, scratch: Path) -> list[str]:
    """Return gdb's commands for a remote device. gdbserver uses its standard streams, so no port is opened."""
    info, output = test.place.info, bytearray()
    search = _FIND_GDBSERVER.format(names="gdbserver64 gdbserver" if bits == 64 else "gdbserver")
    if test.place.run(Launch(argv=("sh", "-c", search), cwd=test.launch.cwd, timeout=30), output.extend).code != 0:
        where = "in /data/local/tmp (NDKs up to r23 have one)" if info.api_level else "on its PATH"
        raise Unavailable(f"{info.name} has no gdbserver", f"put one {where}, or debug on qemu")
    for library in test.inputs.libraries:  # the staged copies may lack their debug sections
        if (binary := read_binary(library)) and binary.build_id:
            link = scratch / ".build-id" / binary.build_id[:2] / f"{binary.build_id[2:]}.debug"
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(library)
    start = _start(test.launch, (os.fsdecode(bytes(output)).strip(), "-"))
    connection = _script(scratch / "connect", f"exec {shlex.join([*_remote_shell(info.name, build), start])}")
    return [f"set debug-file-directory {scratch}", "set remotetimeout 30", f"target remote | {connection}"]


def _remote_shell(device: str, build: Build) -> list[str]:
    kind, _, name = device.partition(":")
    if kind == "adb":
        host, port = adb_server.address()
        return [adb_server.adb_program(), "-H", host, "-P", str(port), "-s", name, "shell", "-T"]
    if kind == "ssh":
        return SshTransport(name, build.settings.devices, build.root).command_line()
    raise UsageError(f"debug cannot reach {device}", "debug over adb or ssh, or on qemu")


def _start(launch: Launch, before: Sequence[str]) -> str:
    """Return a shell command that starts the test directly, in its folder and environment."""
    changes = [
        ["unset", name] if value is None else ["export", f"{name}={value}"] for name, value in launch.env.items()
    ]
    steps = [["cd", launch.cwd], *changes, ["exec", *before, *launch.argv]]
    return " && ".join(map(shlex.join, steps))


def _script(path: Path, line: str) -> str:
    """Write a shell script and return the command that runs it. A gdb command cannot quote arbitrary text."""
    path.write_bytes(os.fsencode(f"#!/bin/sh\n{line}\n"))
    return f"/bin/sh {shlex.quote(str(path))}"


def _run_gdb(argv: Sequence[str], cwd: Path, interrupt: Callable[[], None] | None) -> int:
    """Run gdb. Unlike our other child processes, it stays in our process group because it needs the terminal."""
    ended: list[int] = []

    def on_signal(number: int, _: object) -> None:
        if number == signal.SIGTERM:
            ended.append(128 + number)
            gdb.terminate()
        elif interrupt:
            interrupt()

    with subprocess.Popen(argv, cwd=cwd) as gdb, contextlib.ExitStack() as stack:
        for number in (signal.SIGINT, signal.SIGTERM):
            stack.callback(signal.signal, number, signal.signal(number, on_signal))
        code = gdb.wait()
    if code and not ended:
        raise Unavailable(f"{Path(argv[0]).name} exited with {code}", "see what it output above")
    return max(ended, default=0)
