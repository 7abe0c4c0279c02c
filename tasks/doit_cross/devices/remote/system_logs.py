"""What a device's own logs say about a test. No verdict depends on them, and a device may offer none."""

import re
import time

from doit_cross.devices.base import Launch
from doit_cross.devices.remote.agent_source import AGENT_NAME
from doit_cross.devices.remote.connection import Connection
from doit_cross.devices.remote.process import RemoteProcess

_DUMP_BEGINS = "*** *** ***"
_SECONDS = 60
_MOST_BYTES = 1 << 20


def crash_log(connection: Connection, pid: int) -> str:
    """Return Android's dump of that process, else the kernel's lines about it."""
    if dump := dump_of(_output_of(connection, "logcat", "-b", "crash", "-d", "-v", "raw", "-t", "2000"), pid):
        return dump
    lines = _output_of(connection, "dmesg").splitlines()[-100:]
    return "\n".join(line for line in lines if re.search(rf"\S\[{pid}\]:? ", line))


def android_log(connection: Connection, began: float) -> str:
    """Return Android's log since a `time.monotonic` of this host. The device's clock may be set to any date."""
    if not (now := _output_of(connection, f"{connection.folder}/{AGENT_NAME}", "clock")):
        return ""
    since = float(now.split()[-1]) - (time.monotonic() - began)
    return _output_of(connection, "logcat", "-d", "-v", "threadtime", "-T", f"{since:.3f}").rstrip()


def dump_of(log: str, pid: int) -> str:
    dumps = [dump for dump in log.split(_DUMP_BEGINS) if re.search(rf"\bpid: {pid},", dump)]
    return dumps[-1].strip("* \n") if dumps else ""


def _output_of(connection: Connection, *argv: str) -> str:
    """Return the end of a command's output, or nothing if it failed."""
    printed = bytearray()
    ended = RemoteProcess(connection, Launch(argv=argv, cwd="/", timeout=_SECONDS)).wait(printed.extend)
    return printed[-_MOST_BYTES:].decode(errors="replace") if ended.code == 0 else ""
