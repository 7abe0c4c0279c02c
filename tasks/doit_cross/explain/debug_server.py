"""gdbserver or lldb-server on a phone or board.

The agent starts the server, and carries its standard streams to a private socket here, so no port is opened.
"""

import contextlib
import os
import re
import shlex
import signal
import socket
import threading
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.devices.base import Launch, LiveStreams, ProcessExit, SandboxSpec, StagedFile
from doit_cross.devices.launcher.caller import Caller, SharedInput
from doit_cross.elf.binary import Binary
from doit_cross.executor.device_tools import WHERE_TOOLS_GO, DeviceTools, through_starter
from doit_cross.executor.places import DevicePlace
from doit_cross.explain.debuggee import Debuggee
from doit_cross.explain.debuggers import find_gdb, find_lldb, in_ndk
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import NotGiven, Unavailable
from doit_cross.system.hosts import host_system

_NDK_FOLDERS = {"EM_AARCH64": "aarch64", "EM_ARM": "arm", "EM_386": "i386", "EM_X86_64": "x86_64"}
_SENT_SERVER = "lldb-server"
_POLL_SECONDS = 0.1


class Server(NamedTuple):
    """A debug server's launch, with the debugger on this host that speaks to it."""

    debugger: Path
    is_lldb: bool
    launch: Launch


def choose_server(place: DevicePlace, launch: Launch, program: Binary) -> Server:
    """Take the device's gdbserver, or else the NDK's lldb-server, or else the device's."""
    context, wanted = place.context, place.context.build.settings.devices.debugger
    tools, gdb, lldb = context.session.service(DeviceTools), find_gdb(context), find_lldb(context)
    if os.isatty(2):  # what it prints shows before the next breakpoint
        launch = replace(launch, env=launch.env | {"DOIT_CROSS_TERMINAL": "1"})
    gdbserver = ""
    if wanted != "lldb":
        gdbserver = (program.bits == 64 and tools.find(place, "gdbserver64")) or tools.find(place, "gdbserver")
    if gdbserver and gdb:
        # gdbserver's versions differ in how they quote arguments, so those wait with the variables.
        starter = through_starter(place, launch)
        argv = (gdbserver, "--wrapper", *map(shlex.quote, starter.argv), "--", "-", "program")
        return Server(gdb, False, replace(starter, argv=argv))
    lldb_server = "" if wanted == "gdb" else _send_from_ndk(place, program) or tools.find(place, "lldb-server")
    if lldb_server and lldb:
        argv = (lldb_server, "gdbserver", *_connection_options(place, lldb_server), "--", *launch.argv)
        return Server(lldb, True, through_starter(place, replace(launch, argv=argv, name=None), "relay"))
    if gdbserver or lldb_server:
        debugger = "gdb-multiarch" if gdbserver else "lldb"
        raise Unavailable(f"{debugger} was not found", install_advice(debugger))
    sought = {"gdb": "gdbserver", "lldb": "lldb-server"}.get(wanted, "gdbserver or lldb-server")
    in_ndk_too = ", and the NDK has no lldb-server" if context.toolchain.ndk and wanted != "gdb" else ""
    raise Unavailable(f"{place.info.name} has no {sought}{in_ndk_too}", f"put one {WHERE_TOOLS_GO}")


@contextlib.contextmanager
def serving(debuggee: Debuggee, launch: Launch, address: Path) -> Iterator[None]:
    """Run the server for the first debugger that connects. Afterwards end it, and bring back what the program wrote."""
    place, is_over, has_answered = debuggee.place, threading.Event(), threading.Event()
    assert isinstance(place, DevicePlace)

    def serve() -> ProcessExit | None:
        while not host_system.wait([listener.fileno()], (), _POLL_SECONDS):
            if is_over.is_set():
                return None
        with listener.accept()[0] as connection, contextlib.closing(SharedInput(connection.fileno())) as stdin:
            ours = Caller((), lambda: [signal.SIGKILL] if is_over.is_set() else [])
            streams = LiveStreams(stdin=stdin, stderr=lambda data: ours.write_to(2, data), signals=ours.take_signals)

            def to_debugger(data: bytes) -> None:
                has_answered.set()
                with contextlib.suppress(OSError):  # it has gone
                    connection.sendall(data)

            return place.run(replace(launch, streams=streams, timeout=None), to_debugger)

    with socket.socket(socket.AF_UNIX) as listener, ThreadPoolExecutor(1) as thread:
        listener.bind(str(address))
        listener.listen(1)
        served = thread.submit(serve)
        try:
            yield
        finally:
            is_over.set()
            if end := served.result():
                try:
                    place.mirror.collect(debuggee.watch, end, asks=False)
                except NotGiven as error:
                    place.context.session.console.note(f"a run would have been refused: {error.message}")
        if not has_answered.is_set():
            raise Unavailable(f"the debugger did not reach its server on {place.info.name}", "see the output above")


def _connection_options(place: DevicePlace, lldb_server: str) -> list[str]:
    """Return the options for the agent's socket. Before 14 only `--fd` works, and that needs an address to ignore."""
    output = bytearray()
    place.run(Launch(argv=(lldb_server, "version"), cwd="/", timeout=120), output.extend)
    version = re.search(rb"version (\d+)", output)
    is_old = version and int(version[1]) <= 14  # NDK r24 has an early 14
    return ["--fd", "3", "fd://3"] if is_old else ["fd://3"]


def _send_from_ndk(place: DevicePlace, program: Binary) -> str:
    """Return the path on the device of the NDK's lldb-server, which is linked statically, or "" if there is none."""
    server = in_ndk(place.context, f"lib*/clang/*/lib/linux/{_NDK_FOLDERS.get(program.machine)}/lldb-server")
    if not server:
        return ""
    digest = place.context.session.digests.of(str(server))
    place.sandbox.add(SandboxSpec((StagedFile(_SENT_SERVER, str(server), digest, "program", 0o755),)))
    return f"{place.sandbox.path}/{_SENT_SERVER}"
