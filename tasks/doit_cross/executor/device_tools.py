"""Finding a tool on a phone or board, such as strace or gdbserver, and starting a program under it."""

import os
import posixpath
import tempfile
import threading
from pathlib import Path
from typing import TYPE_CHECKING, Literal

from msgspec.structs import replace

from doit_cross.devices.base import Launch
from doit_cross.devices.remote.agent_source import AGENT_NAME
from doit_cross.elf.binary import Binary, read_binary
from doit_cross.state.session import Session

if TYPE_CHECKING:
    from doit_cross.executor.places import DevicePlace

WHERE_TOOLS_GO = "on its PATH or in /data/local/tmp"
_FIND = """
case $1 in */*) set -- "${1##*/}" "${1%/*}/" ;; *) set -- "$1" "/data/local/tmp:$PATH" ;; esac
IFS=:
for folder in $2; do [ -f "$folder/$1" ] && [ -x "$folder/$1" ] && echo "<${folder%/}/$1>" && exit; done
"""
_LONGEST_FIRST_LINE = 256


class DeviceTools:
    """A session service that looks at each tool of each device once."""

    def __init__(self, session: Session) -> None:
        self._paths: dict[tuple[str, str], str] = {}
        self._binaries: dict[tuple[str, str], Binary | None] = {}
        self._lock = threading.Lock()

    def find(self, place: "DevicePlace", name: str) -> str:
        """Return a tool's path on the device, or "" if it has none."""
        with self._lock:
            if (key := (place.info.name, name)) not in self._paths:
                output = bytearray()
                place.run(Launch(argv=("sh", "-c", _FIND, "sh", name), cwd="/", timeout=60), output.extend)
                self._paths[key] = os.fsdecode(bytes(output)).partition("<")[2].rpartition(">")[0]
            return self._paths[key]

    def binary(self, place: "DevicePlace", path: str) -> Binary | None:
        """Return what the kernel loads to run a file of the device's: the file itself, or a script's interpreter."""
        with self._lock, tempfile.TemporaryDirectory() as scratch:
            if (key := (place.info.name, path)) not in self._binaries:
                copy = Path(scratch, "tool")
                if place.sandbox.pull(path, copy) and (interpreter := _interpreter(copy)):
                    place.sandbox.pull(interpreter, copy)
                self._binaries[key] = read_binary(str(copy)) if copy.is_file() else None
            return self._binaries[key]


def through_starter(
    place: "DevicePlace", launch: Launch, how: Literal["start", "relay"] = "start", log: str = ""
) -> Launch:
    """Return a launch that does the same through the agent, so that a tool before it gets none of its variables.

    The agent's starter.c describes this. It notes the start in `log`, for a program that cannot do so itself.
    """
    words = [f"V{name}" if value is None else f"V{name}={value}" for name, value in launch.env.items()]
    words.append(f"P{posixpath.join(launch.cwd, launch.argv[0])}")
    words += (f"A{arg}" for arg in (launch.name or launch.argv[0], *launch.argv[1:]))
    if log:
        words.append(f"L{log}")
    agent = posixpath.join(posixpath.dirname(place.sandbox.blobs), AGENT_NAME)
    env: dict[str, str | None] = {f"DOIT_CROSS_START_{at}": word for at, word in enumerate(words)}
    return replace(launch, argv=(agent, how), env=env, name=None)


def _interpreter(script: Path) -> str:
    with script.open("rb") as file:
        line = file.readline(_LONGEST_FIRST_LINE)
    return os.fsdecode(next(iter(line[2:].split()), b"")) if line.startswith(b"#!") else ""
