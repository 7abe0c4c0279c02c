"""Filling a sandbox on a device from the blobs that are stored there.

Programs and libraries are copied, because they find their neighbours through their own real path. Small files are
copied too, so that a test sees plain files. Large data is linked; a write through the link changes the blob's stat key,
and so is detected.

Hundreds of tiny files are not worth a second copy. They go directly into the sandbox's folder, which is reused.
"""

from collections.abc import Callable, Collection

from msgspec import Struct

from doit_cross.config.devices import Devices
from doit_cross.devices.base import MANY_FILES, MTIME_NS, SANDBOX, Node, SandboxSpec, StagedFile, mode_of, size_of
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.blobs import Blob, blob_path
from doit_cross.devices.remote.connection import Connection
from doit_cross.devices.remote.file_requests import FilePlacement
from doit_cross.devices.remote.sandbox_dirs import NO_CONTENT, Changes, Contents, SandboxDir
from doit_cross.elf.binary import is_elf
from doit_cross.transports.protocol import Placement

_TINY = 16 << 10
_LINK = "link to "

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
        return (
            f"{_LINK}{self.content}" if self.is_link else f"{mode_of(self.file):o} {self.file.mtime_ns} {self.content}"
        )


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
    nodes: dict[str, Node]
    own_folders: tuple[str, ...]

    @property
    def parts(self) -> list["StagingPlan"]:
        return [self.shared, self] if self.shared else [self]

    def part_with(self, path: str) -> "StagingPlan":
        return self.shared if self.shared and path not in self.files else self


def plan_staging(
    spec: SandboxSpec, settings: Devices, shared: StagingPlan | None = None, *, may_go_directly: bool = True
) -> StagingPlan:
    """Decide for each of a spec's own files whether it is copied from a blob, linked to one, or sent directly."""
    files: dict[str, PlannedFile] = {}
    linked: set[str] = set()
    for file in spec.files:
        content, size = blob_path(file, strip=settings.strip_debug), size_of(file)
        # Through a shared link, a write would reach a second path, or a test that runs alongside.
        is_taken = content in linked or (shared and content in shared.linked)
        may_share = file.role == "data" and file.may_link and settings.parallel in (None, 1) and not is_taken
        is_large = size > settings.link_above_kb * 1024
        # A plugin that a test opens by its name is staged as data.
        if is_link := may_share and is_large and not (mode_of(file) & 0o100 or is_elf(file.source)):
            linked.add(content)
        files[file.path] = PlannedFile(file, content, size, is_link)
    copies = [planned for planned in files.values() if not planned.is_link]
    tiny = {each.file.path: each.key for each in copies if may_go_directly and _is_tiny(each)}
    direct = tiny if len(tiny) > MANY_FILES else {}
    stored = [planned for path, planned in files.items() if path not in direct]
    sizes = {each.content: each.size for each in stored if not (shared and each.content in shared.sizes)}
    keys = {node.path: _key_of(node) for node in spec.nodes if node.kind != "folder"}
    keys |= {path: each.key for path, each in files.items()}
    folders = (*spec.folders, *(node.path for node in spec.nodes if node.kind == "folder"))
    return StagingPlan(
        files,
        Contents.of(keys, folders, shared.wanted if shared else None),
        contents={planned.content: planned.file for planned in stored},
        sizes=sizes,
        linked=linked,
        blob_bytes=sum(sizes.values()) + (shared.blob_bytes if shared else 0),
        copied_bytes=sum(planned.size for planned in copies) + (shared.copied_bytes if shared else 0),
        direct=direct,
        shared=shared,
        nodes={node.path: node for node in spec.nodes},
        own_folders=folders,
    )


def _is_tiny(planned: PlannedFile) -> bool:
    return planned.size <= _TINY and planned.file.role == "data" and not planned.file.is_private


def _key_of(node: Node) -> str:
    return f"{NO_CONTENT}{node.kind} {node.mode:o} {node.mtime_ns} {node.size} {node.text!r}."


class Filler:
    """Fills one sandbox folder. `ensure` uploads the blobs, and `send` the direct files."""

    def __init__(self, connection: Connection, folder: SandboxDir, ensure: Ensure, send: Send) -> None:
        self._connection, self._folder, self._ensure, self._send = connection, folder, ensure, send

    def populate(self, plan: StagingPlan) -> None:
        """Make the folder hold exactly the planned files."""
        with self._folder.filling(self._connection, plan.wanted) as changes:
            # This is first, as what the last test left may be what fills the disk.
            self._folder.remove(self._connection, changes.remove)
            self._place(plan, changes, changes.examined_folders)

    def extend(self, plan: StagingPlan) -> dict[str, str]:
        """Add to a folder that is in use. Return the stat keys of the new files, by their paths in it."""
        # What a program has put there itself stays.
        folder, wanted = self._folder, plan.wanted
        there, states = folder.stat_keys(self._connection, [*wanted.folders, *wanted.files]), folder.file_states
        replacing = {path for path, each in plan.files.items() if each.file.replaces}
        intact = {
            path: states[path][0] for path in replacing if path in there and there[path] == states.get(path, "  ")[1]
        }
        links = [path for path, key in intact.items() if key.startswith(_LINK)]
        placeholders = {path for path, key in intact.items() if key.startswith(NO_CONTENT)}
        files = [path for path in wanted.files if path not in there and path not in replacing]
        needed = Contents.of(dict.fromkeys(wanted.files.keys() - replacing, ""), plan.own_folders).folders
        folders, files = sorted(needed - there.keys()), [*files, *links, *placeholders]
        folder.remove(self._connection, links)
        self._place(plan, Changes(set(), folders, files, files), plan.nodes, placeholders)
        return {path: folder.file_states[path][1] for path in files}

    def _place(
        self, plan: StagingPlan, changes: Changes, folders: Collection[str], placeholders: Collection[str] = ()
    ) -> None:
        """Make the changes, and give these `folders` their modes and times."""
        folder, nodes = self._folder, plan.nodes
        files = {path: plan.part_with(path).files[path] for path in changes.examined if path not in nodes}
        wanted = [files[path] for path in changes.files if path in files]
        new = [each for each in wanted if each.file.path not in plan.part_with(each.file.path).direct]
        direct = [each for each in wanted if each.file.path in plan.part_with(each.file.path).direct]
        self._ensure({each.content: each.file for each in (*new, *(each for each in files.values() if each.is_link))})
        # These are made as placements, since their parents may be read-only by now.
        placements = [
            FilePlacement("", folder.path(path), Placement.FOLDER, 0o755, MTIME_NS) for path in changes.folders
        ]
        placements += (self._copy(each, each.file.path in placeholders) for each in new)
        placements += (self._node(nodes[path]) for path in changes.files if path in nodes)
        last = [self._node(node) for path, node in nodes.items() if node.kind == "folder" and path in folders]
        stat_keys = file_requests.change(self._connection, files=placements if direct else [*placements, *last])
        if direct:
            stat_keys |= self._send([_direct_blob(folder, each) for each in direct])
            file_requests.change(self._connection, files=last)
        keys = {path: files[path].key if path in files else _key_of(nodes[path]) for path in changes.files}
        folder.note({path: (key, stat_keys[folder.path(path)]) for path, key in keys.items()})

    def _copy(self, planned: PlannedFile, fills: bool) -> FilePlacement:
        file = planned.file
        kind = Placement.FILL if fills else Placement.BLOB_LINK if planned.is_link else Placement.COPY
        return FilePlacement(planned.content, self._folder.path(file.path), kind, mode_of(file), file.mtime_ns)

    def _node(self, node: Node) -> FilePlacement:
        text = node.text.replace(SANDBOX, f"{self._connection.folder}/{self._folder.root}")
        kind = Placement[node.kind.upper()]
        return FilePlacement(text, self._folder.path(node.path), kind, node.mode, node.mtime_ns, node.size)


def _direct_blob(folder: SandboxDir, planned: PlannedFile) -> Blob:
    file = planned.file
    return Blob(folder.path(file.path), file, planned.size, mode_of(file), file.source, file.mtime_ns)
