"""Filling a sandbox on a device from the blobs that are stored there.

Programs and libraries are copied, because they find their neighbours through their own real path. Small files are
copied too, so that a test sees plain files. Large data is linked; a write through the link changes the blob's stat key,
and so is detected.

Hundreds of tiny files are not worth a second copy. They go directly into the sandbox's folder, which is reused.
"""

from collections.abc import Callable

from msgspec import Struct

from doit_cross.config.devices import Devices
from doit_cross.devices.base import MANY_FILES, SandboxSpec, StagedFile, mode_of, size_of
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.blobs import Blob, blob_path
from doit_cross.devices.remote.connection import Connection
from doit_cross.devices.remote.file_requests import FOLDER, FilePlacement
from doit_cross.devices.remote.sandbox_dirs import Changes, Contents, SandboxDir
from doit_cross.elf.binary import is_elf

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


class Filler:
    """Fills one sandbox folder. `ensure` uploads the blobs, and `send` the direct files."""

    def __init__(self, connection: Connection, folder: SandboxDir, ensure: Ensure, send: Send) -> None:
        self._connection, self._folder, self._ensure, self._send = connection, folder, ensure, send

    def populate(self, plan: StagingPlan) -> None:
        """Make the folder hold exactly the planned files."""
        with self._folder.filling(self._connection, plan.wanted) as changes:
            # This is first, as what the last test left may be what fills the disk.
            self._folder.remove(self._connection, changes.remove)
            self._place(plan, changes)

    def extend(self, plan: StagingPlan) -> dict[str, str]:
        """Add files to a folder that is in use. Return the stat keys of the files and folders, by their paths in it."""
        # What a program has put there itself stays.
        there = self._folder.stat_keys(self._connection, [*plan.wanted.folders, *plan.files])
        folders, files = sorted(plan.wanted.folders - there.keys()), [path for path in plan.files if path not in there]
        self._place(plan, Changes(set(), folders, files, files))
        return dict.fromkeys(folders, FOLDER) | {path: self._folder.file_states[path][1] for path in files}

    def _place(self, plan: StagingPlan, changes: Changes) -> None:
        folder = self._folder
        files = {path: plan.part_with(path).files[path] for path in changes.examined}
        new = [files[path] for path in changes.files if path not in plan.part_with(path).direct]
        direct = [files[path] for path in changes.files if path in plan.part_with(path).direct]
        self._ensure({each.content: each.file for each in (*new, *(each for each in files.values() if each.is_link))})
        stat_keys = file_requests.change(
            self._connection,
            folders=map(folder.path, changes.folders),
            files=(FilePlacement(each.content, folder.path(each.file.path), each.is_link) for each in new),
        )
        if direct:
            stat_keys |= self._send([_direct_blob(folder, each) for each in direct])
        folder.note({path: (files[path].key, stat_keys[folder.path(path)]) for path in changes.files})


def _direct_blob(folder: SandboxDir, planned: PlannedFile) -> Blob:
    file = planned.file
    return Blob(folder.path(file.path), file, planned.size, mode_of(file), file.source)
