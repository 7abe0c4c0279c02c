"""Putting the agent on a device. This needs only `sh`, `chmod` and the transport's way to copy a file."""

import os
import re
from pathlib import Path
from shlex import quote

from doit_cross.config.resolved import Build
from doit_cross.devices.helpers import agent_program
from doit_cross.devices.remote.agent_source import AGENT_NAME
from doit_cross.devices.remote.connection import DiskFull
from doit_cross.model.errors import Unavailable
from doit_cross.state.session import Session
from doit_cross.transports.base import Transport
from doit_cross.transports.channel import Liveness
from doit_cross.transports.shell import run_script

# Without mkdir, the copy goes to the nearest folder that exists. The agent then makes ours, and moves itself there.
_CREATE = """umask 022; folder={folder}; echo "folder=$folder"; mkdir -p "$folder" 2>/dev/null
while [ ! -d "$folder/" ]; do folder=${{folder%/*}}; done
true >"$folder/{name}" && echo "file=$folder/{name}\""""
_INSTALL = """file={file}; chmod 755 "$file" || exit
[ -x "$file" ] || echo 'no program may run from there'
"$file" install {folder} {name} || {{ rm -f "$file" 2>/dev/null; exit 1; }}"""
# A transport need not say why a copy failed. Writing as many bytes there makes the device say it.
_DIAGNOSE = """file={file}; lines={lines}
while [ $((lines -= 1)) -ge 0 ]; do echo {line}; done 2>/dev/null | cat >"$file"
rm -f "$file" 2>/dev/null || true >"$file\""""
_LINE = "x" * 127


class AgentInstaller:
    """Builds the agent and copies it to the device. `folder` is already quoted for the device's shell."""

    def __init__(self, transport: Transport, liveness: Liveness, folder: str) -> None:
        self._transport = transport
        self._liveness = liveness
        self._folder = folder

    def install(self, session: Session, build: Build) -> None:
        """Install a dynamic agent, which is a tenth of the size, or else a static one if the device's C library
        differs.
        """
        failures = []
        for static in (False, True):
            try:
                program = agent_program(session, build, is_static=static)
            except Unavailable as error:
                failures.append(error)
                continue
            if not (complaint := self._copy_and_start(program)):
                return
            remedy = f"check that it can run programs of {build.name} from that place, or set [devices] folder"
            failures.append(
                Unavailable(f"cannot start the device agent on {self._liveness.device}: {complaint}", remedy)
            )
        raise failures[0]

    def _copy_and_start(self, program: Path) -> str:
        """Copy and run the agent. Return the device's error output if it does not run, or else ""."""
        printed = self._run(_CREATE.format(folder=self._folder, name=f"{AGENT_NAME}.{os.urandom(4).hex()}"))
        paths = dict(re.findall(r"(?m)^(folder|file)=(.*)$", printed))
        folder = paths.get("folder", self._folder)
        if "file" not in paths:
            raise self._cannot_write(folder, printed.rpartition(f"folder={folder}")[2])
        file = quote(paths["file"])
        if not self._transport.copy(program, paths["file"], self._liveness):
            lines = program.stat().st_size // len(_LINE)
            raise self._cannot_write(folder, self._run(_DIAGNOSE.format(file=file, lines=lines, line=_LINE)))
        script = _INSTALL.format(file=file, folder=self._folder, name=AGENT_NAME)
        status, printed = run_script(self._transport.open, script, self._liveness)
        return (printed.strip()[-500:] or "it failed with no output") if status else ""

    def _run(self, script: str) -> str:
        return run_script(self._transport.open, script, self._liveness).text

    def _cannot_write(self, folder: str, printed: str) -> Unavailable:
        if re.search("no space left|quota exceeded", printed, re.IGNORECASE):
            return DiskFull(self._liveness.device, folder)
        return Unavailable(
            f"cannot copy the device agent to {self._liveness.device}: {printed.strip()[-500:] or 'it did not arrive'}",
            f"check that {folder} can be written and run from, or set [devices] folder",
        )
