"""A sandbox on a phone or board."""

import posixpath
import stat
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.devices.base import Launch, ProcessExit, SandboxSpec, Status
from doit_cross.devices.remote import file_requests, system_logs
from doit_cross.devices.remote.blobs import BLOBS
from doit_cross.devices.remote.connection import Connection, DiskFull, RequestFailed
from doit_cross.devices.remote.process import RemoteProcess
from doit_cross.devices.remote.sandbox_dirs import SandboxDir
from doit_cross.devices.remote.staging import StagingPlan
from doit_cross.devices.symbols import symbolise
from doit_cross.model.errors import DeviceLost, Unavailable
from doit_cross.system.files import remove
from doit_cross.transports import protocol
from doit_cross.transports.protocol import RequestKind

_READ_AHEAD = 8

Add = Callable[[SandboxSpec], dict[str, str]]


class RemoteSandbox:
    """A folder on a device that holds one test's files. Programs run in it, and outputs are pulled from it."""

    def __init__(self, connection: Connection, folder: SandboxDir, plan: StagingPlan, add: Add) -> None:
        self._folder, self._relative = folder, folder.root
        self.blobs = f"{connection.folder}/{BLOBS}"
        self.path = f"{connection.folder}/{self._relative}"
        self._connection = connection
        self._plan = plan
        self._added: dict[str, str] = {}
        self._add = add

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        connection = self._connection
        process = RemoteProcess(connection, launch)
        ended = process.wait(output)
        # If the test's files were deleted while it ran, neither a pass nor a failure means anything.
        if not process.health.has_lease:
            problem = f"{connection.folder} on {connection.name} was wiped during a test"
            raise DeviceLost(problem, "find what else writes there")
        if ended.code != 0 and not ended.timed_out and process.health.is_full:
            raise DiskFull(connection.name, connection.folder)
        if ended.signal and (log := system_logs.crash_log(connection, process.pid)):
            return replace(ended, crash_log=symbolise(log, self.source))
        return ended

    def add(self, spec: SandboxSpec) -> dict[str, Status]:
        self._added |= {file.path: file.source for file in spec.files}
        return {path: file_requests.status_in(key) for path, key in self._add(spec).items()}

    def remove(self, paths: Sequence[str]) -> None:
        self._folder.remove(self._connection, paths)

    def as_placed(self) -> dict[str, Status]:
        return {path: file_requests.status_in(key) for path, (_, key) in self._folder.file_states.items()}

    def snapshot(self, folder: str) -> dict[str, Status]:
        found = file_requests.statuses(self._connection, RequestKind.LIST, self._folder.path(folder), 0)
        return {f"{folder}/{path}": status for path, status in found.items() if path}

    def changed_among(self, paths: Sequence[str]) -> dict[str, Status | None]:
        now, placed = self._folder.stat_keys(self._connection, paths), self._folder.file_states
        changed = (path for path in paths if now.get(path) != placed.get(path, (None, None))[1])
        return {path: _status_in(now[path]) if path in now else None for path in changed}

    def read(self, path: str, offset: int = 0) -> bytes:
        content = bytearray()
        while True:
            call = self._connection.call(RequestKind.READ, self._folder.path(path), offset + len(content))
            content += (chunk := call.result("b")[0][0])
            if len(chunk) < protocol.CHUNK_SIZE:
                return bytes(content)

    def read_links(self, paths: Sequence[str]) -> dict[str, str]:
        return dict(zip(paths, file_requests.link_texts(self._connection, map(self._folder.path, paths)), strict=True))

    def pull(self, path: str, dest: Path) -> bool:
        there = posixpath.join(self.path, path)
        try:
            found = self._connection.call(RequestKind.LIST, there, protocol.LIST_FOLLOW).result(file_requests.STATUS)
            entries = [(name, mode, size) for name, mode, size, *_ in found if stat.S_ISDIR(mode) or stat.S_ISREG(mode)]
            if not entries:
                return False
            dest.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=dest.parent, prefix=".pull-") as scratch:
                pulled = Path(scratch, "pulled")
                for name, mode, size in entries:
                    if name.startswith("/") or ".." in name.split("/"):
                        raise OSError(f"{name} lies outside the folder")
                    self._fetch(f"{there}/{name}" if name else there, mode, size, pulled / name)
                remove(dest)
                pulled.rename(dest)
        except (OSError, RequestFailed) as error:
            cause = error.cause if isinstance(error, RequestFailed) else error
            remedy = f"check that the test leaves it readable, with no broken link, and that {dest.parent} has room"
            raise Unavailable(f"cannot pull {path} from {self._connection.name}: {cause}", remedy) from None
        return True

    def source(self, there: str) -> str | None:
        path = there.partition(f"/{self._relative}/")[2] or there  # a link may lead to our folder
        planned = self._plan.part_with(path).files.get(path)
        return self._added.get(path) or (planned.file.source if planned else None)

    def _fetch(self, there: str, mode: int, size: int, dest: Path) -> None:
        if stat.S_ISDIR(mode):
            dest.mkdir()
            return
        offsets = range(0, size, protocol.CHUNK_SIZE)
        with dest.open("wb") as file:
            for first in range(0, len(offsets), _READ_AHEAD):
                reads = [self._connection.call(RequestKind.READ, there, at) for at in offsets[first:][:_READ_AHEAD]]
                file.writelines(read.result("b")[0][0] for read in reads)
            if file.tell() < size:
                raise OSError(f"{there} shrank while it was read")
        dest.chmod(0o755 if mode & 0o100 else 0o644)


def _status_in(stat_key: str) -> Status:
    return Status(stat.S_IFDIR, 0, 0, 0, 0) if stat_key == file_requests.FOLDER else file_requests.status_in(stat_key)
