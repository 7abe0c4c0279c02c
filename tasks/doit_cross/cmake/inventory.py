"""The record of what configuring and building made, in a variant's build folder and in the source tree."""

import contextlib
import os
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

from doit_cross.cmake.folder import MARKER_FILE, contents, is_generated_folder, was_made_by_us
from doit_cross.config.resolved import Build
from doit_cross.observe.inputs import CMAKE_RECORDS
from doit_cross.state import ownership
from doit_cross.state.file_state import all_below
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.made_files import MadeFiles
from doit_cross.state.ownership import NOT_MADE, Claim
from doit_cross.state.session import Session
from doit_cross.state.store import STATE_FOLDER, Store
from doit_cross.system.files import changed_since, is_folder, is_within, remove, resolve
from doit_cross.system.version_control import has_own_commits

_BOOKKEEPING = re.compile(
    rf"((.*/)?CMakeFiles|{'|'.join(map(re.escape, CMAKE_RECORDS))})(/.*)?|(.*/)?\.ninja_\w+"
    r"|install_manifest[^/]*\.txt|\.doit-cross[.-](?!saved|fetched).*|doit-cross-\w+\.cmake|doit-cross-link-flags\.txt",
    re.DOTALL,
)


class Inventory:
    """The record of which files the build made, and so may remove.

    The record for a build folder is stored in that folder, so it survives the loss of the state folder.
    """

    def __init__(self, session: Session, build: Build) -> None:
        self._session, self._build, self._folder = session, build, str(build.folder)
        self._prefix = f"{self._folder.rstrip('/')}/"
        self._store = Store(build.folder / STATE_FOLDER, session.console.note, read_only=session.read_only)
        self._inside = MadeFiles(session, self._store, "build-folder")
        self.sources = MadeFiles(session, session.store, "sources")
        """The files that any variant wrote outside its build folder."""
        self.is_in_source = is_within(build.source, build.folder) or is_within(build.root, build.folder)
        self.is_ours = not self.is_in_source and was_made_by_us(build.folder)
        """Whether we created the build folder, so that no file of the user's belongs there."""

    def is_inside(self, path: str) -> bool:
        """Return whether a path is in the build folder."""
        return path.startswith(self._prefix) or path == self._folder

    def is_in_own_folder(self, path: str) -> bool:
        """Return whether a path is in the build folder, and we created that folder."""
        return self.is_ours and self.is_inside(path)

    def is_among_sources(self, path: str) -> bool:
        return self.is_in_source or not self.is_inside(path)

    def is_bookkeeping(self, path: str) -> bool:
        """Return whether a path is one where CMake, the build tool or we store records and object files."""
        return bool(self.is_inside(path) and _BOOKKEEPING.fullmatch(path, len(self._folder) + 1))

    def is_in_project(self, path: str) -> bool:
        return any(is_within(path, top) for top in (self._build.root, self._build.source, self._folder))

    def files(self) -> set[str]:
        """Return the recorded files in the build folder."""
        return {path for path, digest in self._inside.digests().items() if digest != NOT_MADE}

    def made_below(self, tops: Collection[str]) -> set[str]:
        """Return the recorded files at or below these paths of the build folder."""
        known = (self._inside if self.is_ours else self.sources).digests() if tops else {}
        below = tuple(f"{top}/" for top in tops)
        return {path for path in known if known[path] != NOT_MADE and f"{path}/".startswith(below)}

    def add(self, created: Collection[str], updated: Collection[str] = ()) -> None:
        """Record what a command wrote. What lies outside the project, such as a temporary file, is left out."""
        in_place = set(updated).difference(created, self.files() if self.is_ours and updated else ())
        for record, belongs in ((self._inside, self._is_recorded_inside), (self.sources, self._is_source)):
            made = [path for path in (*created, *updated) if belongs(path)]
            record.add(made, in_place.intersection(made))

    def written_since(self, began_ns: int) -> set[str]:
        """Return the files of our folder that changed, for a command that could not be watched."""
        found = self.all_files(()) if not self.is_in_source else []
        return {path for path in found if os.path.isfile(path) and changed_since(path, began_ns)}

    def guarded(self, paths: Iterable[str]) -> contextlib.AbstractContextManager[None]:
        """Guard hand edits of generated files that `remove` would not set aside."""
        outside = (path for path in paths if not self.is_in_own_folder(path))
        return self.sources.protecting(path for path in outside if not self.is_bookkeeping(path))

    def remove(self, paths: Iterable[str], binaries: Iterable[str] = ()) -> dict[str, Claim]:
        """Remove those of the files that are ours, and return the others. See `MadeFiles.remove`."""
        paths = set(paths)
        inside = {path for path in paths if self.is_inside(path)}
        if self.is_ours:
            inside |= self._give_up_clones(inside)
        trusted = [*binaries, *filter(self.is_bookkeeping, inside)]
        record = self._inside if self.is_ours else self.sources
        left = record.remove(inside, [self._folder], set_aside=self.is_ours, binaries=trusted)
        return left | self.sources.remove(paths - inside, self._declared(), set_aside=False)

    def remove_downloads(self, tops: Collection[str]) -> None:
        """Remove what CMake downloaded. A user's edits are set aside, since CMake empties a folder to fill it again."""
        paths = self.made_below(tops)
        record = self._inside if self.is_ours else self.sources
        paths |= self._give_up_clones(paths)
        record.remove(paths, [self._folder], set_aside=True, binaries=filter(self.is_bookkeeping, paths))

    def clean(self, paths: Iterable[str], binaries: Iterable[str] = (), *, dry_run: bool) -> list[Path]:
        """Remove what is ours and report the rest, for `doit clean`."""
        made = self._recorded_digests(paths, filter(self.is_inside, binaries))
        return ownership.clean(self._session, made, [self._folder, *self._declared()], dry_run=dry_run)

    def clean_folder(self, keep: Sequence[Path], *, dry_run: bool) -> list[Path]:
        """Remove all that is ours from the build folder, and the folder itself if nothing else is there."""
        made = self._recorded_digests(self._candidates(keep), ())
        own = [self._build.folder / MARKER_FILE]
        if self.is_ours and not ownership.claims(self._session, made, [self._folder]):
            own += [self._build.folder / ".gitignore", self._store.folder]
            made[self._folder] = self._session.digests.of(self._folder)
        elif self.is_ours:  # the folder stays, and stays ours
            own = []
        made |= ownership.snapshot(self._session, own)
        return ownership.clean(self._session, made, [self._folder], dry_run=dry_run)

    def empty_folder(self, keep: Sequence[Path]) -> None:
        """Leave the build folder as a first build would find it. What may be the user's is set aside, or left."""
        made = self._recorded_digests(self._candidates(keep), ())
        left = ownership.remove_if_ours(self._session, made, [self._folder], set_aside=self.is_ours)
        ownership.report_left_files(self._session, left)
        if self.is_ours:
            remove(self._store.folder)

    def _declared(self) -> list[Path]:
        return [resolve(self._build.root, path) for path in self._build.settings.cmake.source_outputs]

    def _give_up_clones(self, paths: Iterable[str]) -> set[str]:
        heads = [path for path in paths if path.endswith("/.git/HEAD") and os.path.isfile(path)]
        return {path for head in heads for path in self._give_up_clone(head.removesuffix("/.git/HEAD"))}

    def _give_up_clone(self, clone: str) -> set[str]:
        """Save a clone's own commits, and return its work tree. CMake deletes the folder before it clones again."""
        if has_own_commits(clone):
            ownership.set_aside_folder(self._session, f"{clone}/.git", "it holds commits that no server has")
        paths = ownership.snapshot(self._session, [clone])
        return {path for path in paths if not {".git", "__pycache__"} & set(path[len(clone) :].split("/"))}

    def _candidates(self, keep: Sequence[Path]) -> list[str]:
        if self.is_ours:
            return self.all_files(keep)
        made = [path for path in self.sources.digests() if self.is_inside(path)]
        folders = {self._folder, *(os.path.dirname(path) for path in made)}
        records = [f"{folder}/CMakeFiles" for folder in folders] + [f"{self._folder}/{name}" for name in CMAKE_RECORDS]
        records += filter(self.is_bookkeeping, map(str, self._build.folder.glob("*")))
        found = ownership.snapshot(self._session, [*records, self._build.folder / "CMakeCache.txt"])
        parents = (f"{self._folder}/{os.path.dirname(name)}" for name in CMAKE_RECORDS)  # removed only if empty
        return [
            path for path in (*made, *found, *filter(os.path.isdir, parents)) if os.path.basename(path) != MARKER_FILE
        ]

    def _recorded_digests(self, paths: Iterable[str], binaries: Iterable[str]) -> dict[str, str]:
        paths = [path for path in paths if os.path.lexists(path)]
        of_tests = {path: each.digest for path, each in self._session.service(Leftovers).recorded().items()}
        known = of_tests | self.sources.digests() | self._inside.digests()
        folders = filter(is_folder, paths)
        cache = [] if self.is_ours else [f"{self._folder}/CMakeCache.txt"]
        known |= self._session.digests.of_all([*binaries, *folders, *cache, *filter(self.is_bookkeeping, paths)])
        return {path: known.get(path, NOT_MADE) for path in paths}

    def all_files(self, keep: Sequence[Path]) -> list[str]:
        """Return what is in the build folder, apart from our marks and `keep`."""
        folder = self._build.folder
        ours = [folder / MARKER_FILE, folder / ".gitignore", self._store.folder]
        tops = list(map(str, contents(folder, [*keep, *ours])))
        return [*tops, *(path for top in tops for path in all_below(top))]

    def _is_recorded_inside(self, path: str) -> bool:
        return self.is_in_own_folder(path) and not self.is_bookkeeping(path)

    def _is_source(self, path: str) -> bool:
        return self.is_in_project(path) and not self.is_in_own_folder(path) and not self.is_bookkeeping(path)


def is_hidden_from_listings(path: str) -> bool:
    """Return whether a path is another build's folder, whose appearance must not make a glob stale."""
    return is_generated_folder(path) and os.path.isdir(path)
