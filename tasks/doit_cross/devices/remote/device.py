"""A phone or board that is open for a run. The staging modules are imported on first use, for a fast start."""

import contextlib
import posixpath
import re
import threading
from collections.abc import Sequence
from contextlib import AbstractContextManager
from shlex import quote
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.config.resolved import Build
from doit_cross.devices.base import GrowingSandbox, Meter, SandboxSpec, StagedFile
from doit_cross.devices.matching import unmet_requirements
from doit_cross.devices.remote.agent_source import AGENT_NAME
from doit_cross.devices.remote.connection import Connection
from doit_cross.model.device import DeviceInfo, Requirement
from doit_cross.model.errors import CrossError, DeviceLost, Unavailable
from doit_cross.state.session import Session
from doit_cross.transports import description, protocol
from doit_cross.transports.base import Transport
from doit_cross.transports.channel import Liveness
from doit_cross.transports.shell import read_until, run_script

if TYPE_CHECKING:
    from doit_cross.devices.remote.lease import Lease
    from doit_cross.devices.remote.own_files import OwnFiles
    from doit_cross.devices.remote.workspace import Workspace

FORMAT = "format-1"
"""The subfolder that holds everything we write, so that a configured folder may hold the user's files too."""


class RemoteDevice:
    """A phone or board as a `Device`. Opening it writes nothing there; `start_agent` is the first call that may.

    Any call may raise DeviceLost, Unavailable (a full disk, say), SourceChanged or Cancelled. The lease is
    taken by the first call that writes, and held until `close`.
    """

    def __init__(self, name: str, transport: Transport, build: Build, session: Session) -> None:
        self._name = name
        self._transport = transport
        self._build = build
        self._settings = build.settings.devices
        self._session = session
        self._folder = _quoted_folder(self._settings.folder or transport.default_folder)
        self._needs_agent = False
        self._connection: Connection | None = None
        self._lease: Lease | None = None
        self._workspace: Workspace | None = None
        self._own_files: OwnFiles | None = None
        self._exists: dict[tuple[str, ...], bool] = {}
        self._lock = threading.RLock()
        self._liveness = Liveness(name, self._settings.patience)
        self.slots = self._settings.parallel or 1
        try:
            self.info = self._connect()
        except BaseException:
            self.close()
            raise

    def start_agent(self, build: Build) -> None:
        """Install the agent with this variant's compiler, unless one is running. `info` then comes from the agent."""
        with self._lock:
            if self._needs_agent:
                return
            self._build = build
            try:
                self._running_agent()
            except DeviceLost as error:
                # The scheduler reconnects when a test needs it. Cached passes count only if an agent identified it.
                self._liveness.mark_lost(error.message)
                self._needs_agent = True
                self.info = self._connection.info if self._connection else replace(self.info, identity="unknown")

    def unmet(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        return unmet_requirements(self.info, requirements, self._any_exists)

    def missing(self, specs: Sequence[SandboxSpec]) -> list[StagedFile]:
        """Ask the device which files `stage` would have to send. This changes nothing."""
        with self._lock:
            self._liveness.raise_if_lost()
            workspace, connection = self._open_workspace(), self._connection
        if connection is None:  # nothing of ours has run there, or our folder was wiped
            return list({file.digest: file for spec in specs for file in spec.files}.values())
        return workspace.missing(connection, specs)

    def stage(self, specs: Sequence[SandboxSpec], meter: Meter, *, whole: bool = False) -> None:
        """Send the file contents that the device lacks. Tests may be running meanwhile.

        Files that go directly into a sandbox are sent only with `whole`, and no test may be running then.
        """
        self._open_workspace().stage(self._checked_lease(), specs, meter, whole)

    def sandbox(self, spec: SandboxSpec, meter: Meter) -> AbstractContextManager[GrowingSandbox]:
        """Provide a sandbox for the length of the context, sending or repairing whatever it lacks."""
        return self._open_workspace().sandbox(self._checked_lease(), spec, meter)

    def own_files(self) -> "OwnFiles | None":
        """Return the reader of the device's own files, or None if no agent runs there."""
        from doit_cross.devices.remote.own_files import OwnFiles

        with self._lock:
            self._liveness.raise_if_lost()
            if self._connection and not (self._own_files and self._own_files.connection is self._connection):
                self._own_files = OwnFiles(self._connection, self._session.store)
            return self._own_files

    def log_since(self, began: float) -> str:
        """Return what Android has logged since this `time.monotonic`. Other systems give nothing."""
        from doit_cross.devices.remote.system_logs import android_log

        with contextlib.suppress(CrossError):  # the verdict stands without it
            return android_log(self._connection, began) if self._connection and self.info.api_level else ""
        return ""

    def reconnect(self) -> bool:
        """After DeviceLost, try once to reach the device again. `info` is read anew."""
        with self._lock:
            with contextlib.suppress(DeviceLost):
                if self._connection:
                    self._connection.ping()
                    return True  # another thread was first, or only our folder was lost
            self._disconnect()
            self._liveness, self._exists = Liveness(self._name, self._settings.patience), {}
            try:
                info = self._connect()
                self.info = self._running_agent().info if self._needs_agent else info
            except DeviceLost as error:
                self._liveness.mark_lost(error.message)
                return False
            return True

    def close(self) -> None:
        with self._lock, contextlib.ExitStack() as stack:
            stack.callback(self._transport.close)
            stack.callback(self._disconnect)
            if self._workspace:
                self._workspace.close(self._lease)

    def _connect(self) -> DeviceInfo:
        self._transport.connect(self._liveness)
        self._try_agent()
        if self._connection:
            return self._connection.info
        output = run_script(self._transport.open, description.PROBE_SCRIPT, self._liveness).text
        info = description.parse_probe(self._name, output)
        # Otherwise `why` would say that the system changed, when only our folder was wiped.
        last = self._session.store.read("identities", self._name, str)
        return (
            replace(info, identity=last)
            if last and description.image_of(last) == description.image_of(info.identity)
            else info
        )

    def _try_agent(self) -> str:
        """Connect to the agent if it is installed and starts. Otherwise return the shell's output."""
        script = f"exec {self._folder}/{AGENT_NAME} serve {self._folder}"
        with contextlib.ExitStack() as on_failure:
            channel = on_failure.enter_context(contextlib.closing(self._transport.open(script, self._liveness)))
            greeting, printed = read_until(channel, protocol.GREETING)
            if greeting is None:
                return printed
            on_failure.pop_all()
        self._connection = Connection(channel)
        store, identity = self._session.store, self._connection.info.identity
        if store.read("identities", self._name, str) != identity:
            store.write("identities", self._name, identity)
        return ""

    def _running_agent(self) -> Connection:
        self._liveness.raise_if_lost()
        printed = ""
        if self._connection is None:
            from doit_cross.devices.remote.agent_install import AgentInstaller

            AgentInstaller(self._transport, self._liveness, self._folder).install(self._session, self._build)
            printed = self._try_agent()
        if self._connection is None:
            run_script(self._transport.open, "true", self._liveness)  # raises if it is the device that has gone
            problem = (
                f"the device agent on {self._name} ended at once: {printed.strip()[-500:] or 'it printed nothing'}"
            )
            raise Unavailable(problem, "check what else writes in our folder there, or set [devices] folder")
        self.info, self._needs_agent = self._connection.info, True
        return self._connection

    def _checked_lease(self) -> "Lease":
        """Return the lease, after checking once that the agent reports exit codes and signals correctly."""
        from doit_cross.devices.remote.lease import Lease
        from doit_cross.devices.remote.process import check_reporting

        with self._lock:
            connection = self._running_agent()
            if self._lease is None:
                check_reporting(connection)
                self._lease = Lease(connection)
            return self._lease

    def _open_workspace(self) -> "Workspace":
        from doit_cross.devices.remote.workspace import Workspace

        with self._lock:
            self._workspace = self._workspace or Workspace(self._name, self._settings, self._session)
            return self._workspace

    def _disconnect(self) -> None:
        if self._lease:
            self._lease.close()
        elif self._connection:
            self._connection.close()
        self._liveness.mark_lost("the connection closed")
        self._connection = self._lease = None

    def _any_exists(self, patterns: tuple[str, ...]) -> bool:
        """Return whether a pattern matches a file.

        Only shell builtins are used, as the agent may not be installed yet.
        """
        with self._lock:
            if patterns not in self._exists:
                script = f'for path in {" ".join(map(_glob, patterns))}; do [ -e "$path" ] && exit 0; done; exit 1'
                self._exists[patterns] = not run_script(self._transport.open, script, self._liveness).status
            return self._exists[patterns]


def _quoted_folder(folder: str) -> str:
    """Quote our subfolder for the device's shell. A relative folder is in the user's home there."""
    path = posixpath.normpath(f"{folder}/{FORMAT}".removeprefix("~/"))
    return quote(path) if path.startswith("/") else f'"${{HOME%/}}"/{quote(path)}'


def _glob(pattern: str) -> str:
    """Quote all but the wildcards."""
    parts = re.split(r"([*?]|\[!?[A-Za-z0-9_.-]+\])", pattern)
    return "".join(part if index % 2 else quote(part) for index, part in enumerate(parts))
