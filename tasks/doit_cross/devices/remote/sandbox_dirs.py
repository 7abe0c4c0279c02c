"""The folders that back sandboxes. Each is reused by test after test, so only the differences are written.

A test may change anything in its folder. Before the next test, every file whose stat key has changed is replaced. A
stat key is a string of a file's `stat` fields, with the size first. Where tests share many files, only the paths that
inotify names are looked at; otherwise the folder is listed.
"""

import contextlib
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from sys import intern

from msgspec import Struct

from doit_cross.devices.base import MANY_FILES, SandboxSpec
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.blobs import PRIVATE
from doit_cross.devices.remote.changed_paths import ChangedPaths
from doit_cross.devices.remote.connection import Connection, RequestFailed
from doit_cross.devices.remote.file_requests import FOLDER, size_in

SANDBOXES = "sandboxes"
NO_CONTENT = "node "
"""The start of the content key of a link or a placeholder, which takes no room."""
_MANY_BYTES = 16 << 20
_SPARE_DIRS = 2

FileStates = dict[str, tuple[str, str]]
"""Each file's content key and stat key, by its path in the sandbox folder."""


class Contents(Struct, eq=False):
    """What a sandbox folder must hold: a test's own files, on top of those that it shares with other tests."""

    files: Mapping[str, str]
    """Each file's content key."""
    folders: set[str]
    shared: "Contents | None" = None

    @classmethod
    def of(cls, files: Mapping[str, str], folders: Iterable[str] = (), shared: "Contents | None" = None) -> "Contents":
        return cls(files, _with_parents({*(path.rpartition("/")[0] for path in files), *folders} - {"."}), shared)


class Changes(Struct, frozen=True):
    """The paths to remove, and the folders and files to create, to bring a sandbox folder up to date."""

    unwanted: set[str]
    folders: list[str]
    files: list[str]
    examined: Collection[str] = ()
    """The wanted files that may have changed. They include `files`."""
    examined_folders: Collection[str] = ()

    @property
    def remove(self) -> list[str]:
        """The unwanted paths, less those that go with their folder."""
        return sorted(path for path in self.unwanted if path.rpartition("/")[0] not in self.unwanted)


class SandboxDir:
    """One reusable sandbox folder, and the files that we put in it."""

    def __init__(self, name: str, file_states: FileStates) -> None:
        self.name = name
        self.root = f"{SANDBOXES}/{name}"
        self.file_states: FileStates = {}
        self.size = 0
        self.busy = False
        self.shared_data: object = None
        """The `SandboxSpec.shared` of the last test that took the folder."""
        self._contents: Contents | None = None
        self._watcher: ChangedPaths | None = None
        self._can_watch = True
        self._added: set[str] = set()
        self.note(file_states)
        self._added.clear()

    @property
    def is_costly(self) -> bool:
        """Whether the folder would be slow to fill again."""
        return len(self.file_states) > MANY_FILES or self.size > _MANY_BYTES

    def path(self, inside: str) -> str:
        """Return a path in the sandbox as the agent takes it, which is relative to our folder on the device."""
        return f"{self.root}/{inside}"

    def note(self, states: FileStates) -> None:
        """Record files that we have just put in the folder."""
        self._forget(states)
        # The folders of a pool hold much the same, and share these strings.
        self.file_states.update((intern(path), (intern(key), stat_key)) for path, (key, stat_key) in states.items())
        self.size += sum(map(_size, states.values()))
        self._added.update(states)

    def survey(self, connection: Connection) -> dict[str, str] | None:
        """Return the stat key of everything in the folder, or None if it is not a folder or cannot be listed."""
        try:
            found = file_requests.listing(connection, self.root)
        except RequestFailed:
            return None
        return found if found.pop("", None) == FOLDER else None

    def stat_keys(self, connection: Connection, paths: Iterable[str]) -> dict[str, str]:
        """Return the stat keys of the paths that exist."""
        found = file_requests.stat_keys_of(connection, map(self.path, paths))
        return {path[len(self.root) + 1 :]: stat_key for path, stat_key in found.items()}

    def remove(self, connection: Connection, paths: Sequence[str]) -> None:
        file_requests.change(connection, remove=map(self.path, paths))
        self._forget(paths)

    @contextlib.contextmanager
    def filling(self, connection: Connection, wanted: Contents) -> Iterator[Changes]:
        """Yield the changes that give the folder these contents. The caller makes them, and calls `note`."""
        changes = self._compare(connection, wanted)
        yield changes
        if (shared := wanted.shared) and self._can_watch:
            watcher = self._watcher = self._watcher or ChangedPaths(connection, int(self.name), self.root)
            paths = ["", *changes.examined_folders, *(path for path in changes.examined if path in shared.files)]
            self._can_watch = watcher.watch(paths, (*changes.unwanted, *changes.folders, *changes.files))
            self._contents = wanted
            if not self._can_watch:
                self.stop_watching()
        self._added = set()

    def remove_leftovers(self, connection: Connection) -> None:
        """Remove private files, and what tests have left or changed in the folder, which no later test may see."""
        kept = self._contents or Contents.of({path: content for path, (content, _) in self.file_states.items()})
        private = [path for path, (content, _) in self.file_states.items() if content.endswith(PRIVATE)]
        self.remove(connection, [*self._compare(connection, kept).remove, *private])

    def stop_watching(self) -> None:
        watcher, self._watcher, self._contents = self._watcher, None, None
        if watcher:
            watcher.close()

    def _compare(self, connection: Connection, wanted: Contents) -> Changes:
        shared, suspects = wanted.shared or Contents({}, set()), self._suspects(connection, wanted)
        self._contents = None  # until the changes have been made
        if suspects is None:
            self.stop_watching()
            found = self.survey(connection)
            if found is None:  # it is missing or damaged
                file_requests.change(connection, remove=[self.root], folders=[self.root])
                found = {}
            self._forget(self.file_states.keys() - found.keys())
            return self._reconcile(found, {**shared.files, **wanted.files}, shared.folders | wanted.folders)
        found = self.stat_keys(connection, suspects)
        self._forget(suspects - found.keys())
        files = {path: shared.files[path] for path in suspects if path in shared.files}
        return self._reconcile(found, {**files, **wanted.files}, wanted.folders | (suspects & shared.folders))

    def _suspects(self, connection: Connection, wanted: Contents) -> set[str] | None:
        """Return the only paths that can differ from what is wanted, with their folders, or None if any path can."""
        last, shared, watcher = self._contents, wanted.shared, self._watcher
        if not (last and shared and last.shared is shared and watcher):
            return None
        changed, own_folders = watcher.take(), last.folders | wanted.folders
        if not (changed.isdisjoint({"", *own_folders}) and changed.isdisjoint(shared.folders)):
            return None
        # Each file that we place sets its folder's times back. Only a change of mode matters.
        if any(key != FOLDER for key in self.stat_keys(connection, watcher.take_altered_folders() - {""}).values()):
            return None
        return _with_parents({*changed, *self._added, *last.files, *wanted.files, *own_folders})

    def _reconcile(self, found: Mapping[str, str], files: Mapping[str, str], folders: set[str]) -> Changes:
        states = self.file_states
        intact = {path for path, key in files.items() if path in found and states.get(path) == (key, found[path])}
        unwanted = {path for path in found.keys() - intact if not (path in folders and found[path] == FOLDER)}
        if damaged := tuple(f"{path}/" for path in unwanted & folders):  # what is in them goes with them
            intact = {path for path in intact if not path.startswith(damaged)}
        self._forget(found.keys() - intact)
        return Changes(
            unwanted=unwanted,
            folders=sorted(path for path in folders if found.get(path) != FOLDER or path.startswith(damaged)),
            files=[path for path in files if path not in intact],
            examined=files,
            examined_folders=folders,
        )

    def _forget(self, paths: Iterable[str]) -> None:
        self.size -= sum(_size(self.file_states.pop(path)) for path in paths if path in self.file_states)


def _size(state: tuple[str, str]) -> int:
    return 0 if state[0].startswith(NO_CONTENT) else size_in(state[1])


def _with_parents(paths: Iterable[str]) -> set[str]:
    found = {""}
    for path in paths:
        while path not in found:
            found.add(path)
            path = path.rpartition("/")[0]  # noqa: PLW2901
    return found - {""}


class SandboxDirPool:
    """The sandbox folders of one device."""

    def __init__(self, slots: int, retained: Mapping[str, FileStates]) -> None:
        self.all = [SandboxDir(name, file_states) for name, file_states in retained.items()]
        self._limit = 2 * slots + _SPARE_DIRS
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def take(self, spec: SandboxSpec) -> Iterator[SandboxDir]:
        """Reserve the idle folder that best matches a spec, or a new one if that preserves many files."""
        with self._lock:
            idle = [each for each in self.all if not each.busy]
            alike = (each for each in idle if spec.shared and each.shared_data is spec.shared)
            sandbox_dir = next(alike, None) or self._best(idle, {file.path for file in spec.all_files})
            sandbox_dir.busy, sandbox_dir.shared_data = True, spec.shared
        try:
            yield sandbox_dir
        finally:
            sandbox_dir.busy = False

    def _best(self, idle: list[SandboxDir], paths: set[str]) -> SandboxDir:
        common = {each: len(each.file_states.keys() & paths) for each in idle}
        best = min(idle, key=lambda each: len(each.file_states) - 2 * common[each], default=None)
        if best and (len(best.file_states) - common[best] <= MANY_FILES or len(self.all) >= self._limit):
            return best
        names = {each.name for each in self.all}
        self.all.append(SandboxDir(next(name for name in map(str, range(len(names) + 1)) if name not in names), {}))
        return self.all[-1]
