"""Filling a sandbox on a device from the blobs that are stored there.

Programs and libraries are copied, because they find their neighbours through their own real path. Small files are
copied too, so that a test sees plain files. Large data is linked; a write through the link changes the blob's stat key,
and so is detected.

Hundreds of tiny files are not worth a second copy. They go directly into the sandbox's folder, which is reused.
"""

import contextlib
from collections.abc import Callable, Iterable, Sequence

from msgspec import Struct

from doit_cross.config.devices import Devices
from doit_cross.devices.base import MANY_FILES, SandboxSpec, StagedFile, mode_of, size_of
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.blobs import Blob, blob_path
from doit_cross.devices.remote.connection import Connection, DiskFull, RequestFailed
from doit_cross.devices.remote.file_requests import FilePlacement
from doit_cross.devices.sandbox_dirs import FOLDER, Changes, Contents, SandboxDir
from doit_cross.elf.binary import is_elf
from doit_cross.model.errors import CrossError
from doit_cross.transports.protocol import RequestKind

SANDBOXES = "sandboxes"
_TINY = 16 << 10

Ensure = Callable[[dict[str, StagedFile]], None]
Send = Callable[[list[Blob]], dict[str, str]]


class PlannedFile(Struct, frozen=True):
    """One file of a sandbox, and the path of the blob that it is made from."""

    file: StagedFile
    content: str
    size: int
    is_link: bool

    @property
    def key(self) -> str:
        return f"link to {self.content}" if self.is_link else self.content


class StagingPlan(Struct, eq=False):
    """The plan for how each file of a `SandboxSpec` gets into a sandbox. Its shared files have a plan of their own."""

    files: dict[str, PlannedFile]
    wanted: Contents
    contents: dict[str, StagedFile]
    sizes: dict[str, int]
    """The size of each blob, before any stripping."""
    linked: set[str]
    blob_bytes: int
    copied_bytes: int
    """This and `blob_bytes` include the shared files."""
    direct: dict[str, str]
    """The content key of each file that is sent directly into the sandbox, and so has no blob in `contents`."""
    shared: "StagingPlan | None"

    @property
    def parts(self) -> list["StagingPlan"]:
        return [self.shared, self] if self.shared else [self]

    def part_with(self, path: str) -> "StagingPlan":
        return self.shared if self.shared and path not in self.files else self


def plan_staging(spec: SandboxSpec, settings: Devices, shared: StagingPlan | None = None) -> StagingPlan:
    """Decide for each of a spec's own files whether it is copied from a blob, linked to one, or sent directly."""
    files: dict[str, PlannedFile] = {}
    linked: set[str] = set()
    for file in spec.files:
        content, size = blob_path(file, strip=settings.strip_debug), size_of(file)
        # Through a shared link, a write would reach a second path, or a test that runs alongside.
        is_taken = content in linked or (shared and content in shared.linked)
        may_share = file.role == "data" and settings.parallel in (None, 1) and not is_taken
        is_large = size > settings.link_above_kb * 1024
        # A plugin that a test opens by its name is staged as data.
        if is_link := may_share and is_large and not (mode_of(file) & 0o100 or is_elf(file.source)):
            linked.add(content)
        files[file.path] = PlannedFile(file, content, size, is_link)
    copies = [planned for planned in files.values() if not planned.is_link]
    tiny = {each.file.path: each.content for each in copies if each.size <= _TINY and each.file.role == "data"}
    direct = tiny if len(tiny) > MANY_FILES else {}
    stored = [planned for path, planned in files.items() if path not in direct]
    sizes = {each.content: each.size for each in stored if not (shared and each.content in shared.sizes)}
    return StagingPlan(
        files,
        Contents.of({path: each.key for path, each in files.items()}, spec.folders, shared.wanted if shared else None),
        contents={planned.content: planned.file for planned in stored},
        sizes=sizes,
        linked=linked,
        blob_bytes=sum(sizes.values()) + (shared.blob_bytes if shared else 0),
        copied_bytes=sum(planned.size for planned in copies) + (shared.copied_bytes if shared else 0),
        direct=direct,
        shared=shared,
    )


class RemoteFolder:
    """One sandbox folder on a device. It is its own `FolderAccess` and `Inotify`."""

    def __init__(self, connection: Connection, sandbox_dir: SandboxDir) -> None:
        self._connection, self._sandbox_dir = connection, sandbox_dir
        self._root, self._instance = f"{SANDBOXES}/{sandbox_dir.name}", int(sandbox_dir.name)

    def survey(self) -> dict[str, str] | None:
        """Return the stat key of everything in the folder, or None if it is not a folder or cannot be listed."""
        try:
            found = file_requests.listing(self._connection, self._root)
        except RequestFailed:
            return None
        return found if found.pop("", None) == FOLDER else None

    def listing(self) -> dict[str, str]:
        if (found := self.survey()) is None:
            file_requests.change(self._connection, remove=[self._root], folders=[self._root])
        return found or {}

    def stat_keys(self, paths: Iterable[str]) -> dict[str, str]:
        found = file_requests.stat_keys_of(self._connection, map(self._path, paths))
        return {path[len(self._root) + 1 :]: stat_key for path, stat_key in found.items()}

    def remove(self, paths: Iterable[str]) -> None:
        file_requests.change(self._connection, remove=map(self._path, paths))

    def populate(self, plan: StagingPlan, ensure: Ensure, send: Send) -> None:
        """Make the folder hold exactly the planned files. `ensure` uploads the blobs, and `send` the direct files."""
        with self._sandbox_dir.filling(self, plan.wanted) as changes:
            self.remove(changes.remove)  # first, as what the last test left may be what fills the disk
            self._place(plan, changes, ensure, send)

    def extend(self, plan: StagingPlan, ensure: Ensure, send: Send) -> dict[str, str]:
        """Add files to a folder that is in use. Return the stat keys of the files and folders, by their paths in it."""
        there = self.stat_keys([*plan.wanted.folders, *plan.files])  # what a program has put there itself stays
        folders, files = sorted(plan.wanted.folders - there.keys()), [path for path in plan.files if path not in there]
        self._place(plan, Changes(set(), folders, files, files), ensure, send)
        return dict.fromkeys(folders, FOLDER) | {path: self._sandbox_dir.file_states[path][1] for path in files}

    def inotify(self) -> "RemoteFolder":
        return self

    def add(self, paths: Sequence[str]) -> list[int] | None:
        try:
            return file_requests.watch(self._connection, self._instance, map(self._path, paths))
        except (RequestFailed, DiskFull):  # inotify says that its watches have run out as a full disk does
            return None

    def read(self) -> bytes:
        return b"".join(row[0] for row in self._connection.call(RequestKind.CHANGES, self._instance).result("b"))

    def close(self) -> None:
        with contextlib.suppress(CrossError):  # then the agent has gone, and its watches with it
            self._connection.call(RequestKind.WATCH, self._instance)

    def _path(self, path: str) -> str:
        return f"{self._root}/{path}" if path else self._root

    def _place(self, plan: StagingPlan, changes: Changes, ensure: Ensure, send: Send) -> None:
        files = {path: plan.part_with(path).files[path] for path in changes.examined}
        new = [files[path] for path in changes.files if path not in plan.part_with(path).direct]
        direct = [files[path] for path in changes.files if path in plan.part_with(path).direct]
        ensure({each.content: each.file for each in (*new, *(each for each in files.values() if each.is_link))})
        stat_keys = file_requests.change(
            self._connection,
            folders=map(self._path, changes.folders),
            files=(FilePlacement(each.content, self._path(each.file.path), each.is_link) for each in new),
        )
        if direct:
            stat_keys |= send([_direct_blob(self._root, each) for each in direct])
        self._sandbox_dir.note({path: (files[path].key, stat_keys[self._path(path)]) for path in changes.files})


def _direct_blob(root: str, planned: PlannedFile) -> Blob:
    file = planned.file
    return Blob(f"{root}/{file.path}", file, planned.size, mode_of(file), file.source)
