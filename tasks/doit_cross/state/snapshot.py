"""What was in the project before a test started a program that cannot announce its changes."""

import os
from collections.abc import Iterable, Mapping, Sequence

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.state.digests import ABSENT
from doit_cross.state.file_state import FileState, ProjectPaths, all_below
from doit_cross.state.undo import Change, Writer
from doit_cross.system.files import changed_since, is_folder, is_within

_SMALL = 256 << 10
_FOREIGN = {"CMakeCache.txt", "pyvenv.cfg"}
History = Mapping[str, Sequence[Change]]


class Snapshot(Struct):
    """The project's paths, and copies of the files that such a program is likely to change."""

    names: set[str] = set()
    skipped: set[str] = set()
    """The folders whose content is not in `names`."""
    saved: dict[str, Change] = {}

    @classmethod
    def of(cls, paths: ProjectPaths, tops: Iterable[str]) -> "Snapshot":
        found = cls(names=set(paths.bases))
        for top in tops:
            for folder, folders, files in os.walk(top):
                is_foreign = folder not in paths.bases and not _FOREIGN.isdisjoint(files)
                if is_foreign or folder.endswith(("/CMakeFiles", "/__pycache__")) or paths.is_ignored(folder):
                    found.skipped.add(folder)
                    folders.clear()
                else:
                    found.names.update(f"{folder}/{name}" for name in (*folders, *files))
        return found

    def add(self, other: "Snapshot") -> None:
        self.names |= other.names
        self.skipped |= other.skipped
        self.saved |= other.saved

    def go_back_to(self, first: Change) -> None:
        """Note that a path is again as it was before this change."""
        if first.before.digest == ABSENT:
            self.names.discard(first.path)
            self.saved.pop(first.path, None)
        elif self.names:
            self.names.add(first.path)
            self.saved[first.path] = first

    def is_new(self, path: str) -> bool:
        return path not in self.names and not any(is_within(path, folder) for folder in self.skipped)

    def lacks_copy(self, path: str, history: History) -> bool:
        saved = self.saved.get(path)
        if earlier := history.get(path):
            return earlier[-1].writer.is_script and not (saved and saved.before == earlier[-1].after)
        return not saved

    def change(self, writer: Writer, path: str, history: History) -> Change | None:
        """Return a change that may have been made already, if the earlier state of this project path is known."""
        saved, earlier = self.saved.get(path), history.get(path)
        if saved and (not earlier or saved.before == earlier[-1].after):
            return replace(saved, writer=writer, after=None)
        if earlier:
            return Change(path, writer, earlier[-1].after) if earlier[-1].after else None
        return Change(path, writer, FileState(ABSENT)) if self.is_new(path) else None

    def changed_since(self, began_ns: int, paths: ProjectPaths, history: History) -> set[str]:
        """Return what has changed in the build folder and beside the saved files. This is for an unwatched test."""

        def was_absent(path: str) -> bool:
            after = history[path][-1].after if path in history else None
            return after.digest == ABSENT if after else self.is_new(path)

        found = set(filter(os.path.lexists, self.saved)) | Snapshot.of(paths, filter(None, [paths.build])).names
        for folder in filter(is_folder, list(self.saved)):
            new = (f"{folder}/{name}" for name in os.listdir(folder) if self.is_new(f"{folder}/{name}"))
            found.update(each for path in new for each in (path, *all_below(path)))
        known = {*self.saved, *history, *filter(paths.is_in_build_folder, self.names)}
        gone = {path for path in known if not os.path.lexists(path) and not was_absent(path)}
        written = {path for path in found if changed_since(path, began_ns) and not is_folder(path)}
        return gone | written | set(filter(was_absent, found))


def is_worth_saving(path: str, writer: Writer, paths: ProjectPaths) -> bool:
    """A user's file always is, unless a change to it would stay. The build can make its binaries again."""
    if os.path.islink(path) or not os.path.isfile(path):
        return True
    if not os.access(path, os.R_OK):
        return False
    if not (writer.is_script or paths.is_in_build_folder(path)):
        return True
    is_binary = os.access(path, os.X_OK) or path.endswith((".o", ".a")) or "/.ninja_" in path
    return not is_binary and os.path.getsize(path) < _SMALL
