"""Putting an archive's files in place. Nothing is replaced that is not provably ours."""

import hashlib
import os
import zipfile
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import IO

from doit_cross.archive.checkout import top_of
from doit_cross.archive.manifest import BLOBS, PLUGINS_FOLDER, Entry, Manifest, damaged, opened
from doit_cross.archive.relocation import Relocation
from doit_cross.cmake import codemodel, configured
from doit_cross.cmake.content_tracker import forget_build
from doit_cross.cmake.folder import BuildDirMarker, contents, read_marker, was_made_by_us, write_marker
from doit_cross.cmake.inventory import Inventory
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state import ownership
from doit_cross.state.carried import carried_folder
from doit_cross.state.digests import EXECUTABLE_MARK
from doit_cross.state.file_state import all_below
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.made_files import MadeFiles, made_by_any_step
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.state.unpacked import Unpacked, way_folder
from doit_cross.system.files import VERSION_CONTROL, display_path, is_folder, is_within, remove
from doit_cross.system.processes import check_cancelled

_PROGRAMS = "work/packed-programs"
_CHUNK = 1 << 20
_FROM_AN_ARCHIVE = {"its source": "an archive"}
"""No configure has this identity, so the next one empties the folder."""
Files = dict[str, Entry]


class Extraction:
    """What an archive holds for some builds, by the paths that it has here."""

    def __init__(self, session: Session, archive: Path, manifest: Manifest, builds: Sequence[Build]) -> None:
        self._session, self._archive, self._manifest, self._builds = session, archive, manifest, builds
        self._top = str(top_of(session.root))
        self._made = MadeFiles(session, session.store, "from-archives")
        self._inside: dict[str, Files] = {}
        """The files in each build's own folder."""
        self._beside: Files = {}
        self._in_state: Files = {}
        self._programs: dict[str, Path] = {}
        for build in builds:
            self._sort(build)

    def changes(self) -> list[str]:
        """Return the paths that are not as the archive has them. This changes nothing."""
        in_folders = (path for build in self._builds for path in self._changes_in_folder(build))
        differing = self._differing(self._beside | self._in_state)
        paths = (*in_folders, *differing, *self._stale(), *self._stale_in_state())
        return [display_path(path, self._session.root) for path in paths]

    def put_in_place(self) -> None:
        session, folders = self._session, [build.folder for build in self._builds]
        with session.service(Leftovers).hidden_in(folders), opened(self._archive) as file:
            for path in self._stale_in_state():
                remove(path)
            for path in (differing := self._differing(self._in_state)):
                remove(path)
            self._write(file, {path: self._in_state[path] for path in differing}, session.state)
            for build in self._builds:
                if self._changes_in_folder(build):
                    self._fill_folder(file, build)
            self._write_beside(file)

    def take_records(self) -> None:
        """Store what CMake told the builder, where the test path looks for it."""
        session, manifest = self._session, self._manifest
        for build in self._builds:
            relocation = Relocation(manifest, manifest.builds[build.name], session.root)
            self._forget_own_build(build)
            session.store.write(codemodel.KIND, build.name, relocation.codemodel(), only_here=True)
            session.store.write(codemodel.GENERATED, build.name, relocation.generated(), only_here=True)
        remove(way_folder(session.root))
        if (there := manifest.checkout.top) != self._top:
            link = Path(way_folder(session.root), self._checked(there.removeprefix("/")))
            link.parent.mkdir(parents=True)
            link.symlink_to(self._top)
        session.service(Unpacked).use(self._programs)

    def _sort(self, build: Build) -> None:
        packed, session = self._manifest.builds[build.name], self._session
        inside, is_apart = self._inside.setdefault(build.name, {}), not Inventory(session, build).is_in_source
        if packed.folder != ".":
            self._checked(packed.folder)
        for name, entry in packed.files.items():
            path = f"{self._top}/{self._checked(name)}"
            here = Entry(link=build.archived.moved(entry.link)) if entry.link and build.archived else entry
            if is_within(path, session.root / PLUGINS_FOLDER):
                self._in_state[path] = here
            elif is_within(path, session.state):
                raise damaged(self._archive, f"it names {name}")
            elif is_apart and is_within(path, build.folder):
                inside[path] = here
            elif self._beside.setdefault(path, here) != here:
                problem = f"the variants each have a {display_path(path, session.root)} of their own"
                raise UsageError(problem, "test them one by one")
        for name, entry in packed.carried.items():
            self._in_state[f"{carried_folder(session.root)}/{self._checked(name.removeprefix('/'))}"] = entry
        for name, entry in packed.programs.items():
            self._programs[name] = session.state / _PROGRAMS / self._checked(entry.sha256)
            self._in_state[str(self._programs[name])] = entry

    def _checked(self, name: str) -> str:
        if not {"", ".", "..", *VERSION_CONTROL}.isdisjoint(name.lower().split("/")):
            raise damaged(self._archive, f"it names {name}")
        return name

    def _differing(self, files: Files) -> list[str]:
        digests = self._session.digests.of_all(path for path, entry in files.items() if entry.sha256)

        def is_same(path: str, entry: Entry) -> bool:
            if entry.link:
                return os.path.islink(path) and os.readlink(path) == entry.link
            return digests[path] == _digest(entry) if entry.sha256 else os.path.isdir(path)

        return [path for path, entry in files.items() if not is_same(path, entry)]

    def _changes_in_folder(self, build: Build) -> list[str]:
        marker, files = read_marker(build.folder), self._inside[build.name]
        if not marker or marker.identity != _FROM_AN_ARCHIVE:
            return [str(build.folder)]
        inventory = Inventory(self._session, build)
        present = inventory.all_files(()) if inventory.is_ours else []
        others = set(present).difference(files, self._session.service(Leftovers).paths())
        return [*self._differing(files), *sorted(path for path in others if not os.path.isdir(path))]

    def _stale(self) -> list[str]:
        """Return what an earlier archive put among the sources, and no variant of this one has."""
        known = {f"{self._top}/{name}" for each in self._manifest.builds.values() for name in each.files}
        known.update(f"{self._top}/{name}" for name in self._manifest.checkout.files)
        return [path for path in self._made.created() if path not in known and os.path.lexists(path)]

    def _stale_in_state(self) -> list[str]:
        root, names = self._session.root, [build.variant.name for build in self._builds]
        of_plugins = (folder for name in names for folder in (root / PLUGINS_FOLDER).glob(f"*/{name}"))
        folders = (carried_folder(root), self._session.state / _PROGRAMS, *of_plugins)
        found = (path for folder in folders for path in all_below(str(folder)) if not is_folder(path))
        return [path for path in found if path not in self._in_state]

    def _forget_own_build(self, build: Build) -> None:
        forget_build(self._session.store, build.name)
        self._session.store.remove(configured.KIND, build.name)

    def _fill_folder(self, file: zipfile.ZipFile, build: Build) -> None:
        session, folder, files = self._session, build.folder, self._inside[build.name]
        is_apart = not Inventory(session, build).is_in_source
        if is_apart and (is_within(self._archive, folder) or (contents(folder, ()) and not was_made_by_us(folder))):
            problem = f"{display_path(folder, session.root)} holds files that doit-cross did not make"
            raise Unavailable(problem, "move them away: the archive's build needs that folder to itself")
        self._forget_own_build(build)
        write_marker(folder, BuildDirMarker(is_ours=is_apart))
        inventory = Inventory(session, build)
        inventory.empty_folder(())
        self._refuse_if_taken(files)
        try:
            self._write(file, files, folder)
        finally:
            inventory.add([path for path, entry in files.items() if entry.sha256 or entry.link])
        write_marker(folder, BuildDirMarker(is_ours=is_apart, identity=_FROM_AN_ARCHIVE))

    def _write_beside(self, file: zipfile.ZipFile) -> None:
        session, files = self._session, {path: self._beside[path] for path in self._differing(self._beside)}
        in_the_way = session.digests.of_all(filter(os.path.lexists, (*files, *self._stale())))
        if in_the_way:
            made = made_by_any_step(session)
            ours = {path: digest for path, digest in in_the_way.items() if digest in made.get(path, ())}
            ownership.report_left_files(session, ownership.remove_if_ours(session, ours, ours))
        self._refuse_if_taken(files)
        try:
            self._write(file, files, Path(self._top))
        finally:
            self._made.add(path for path, entry in files.items() if entry.sha256 or entry.link)

    def _refuse_if_taken(self, files: Files) -> None:
        if taken := [display_path(path, self._session.root) for path in files if _is_taken(path, files[path])]:
            problem = f"{self._archive.name} has its own {summarize(taken)}, and what is there now may be yours"
            raise Unavailable(problem, "move it away, or use a fresh checkout")

    def _write(self, file: zipfile.ZipFile, files: Mapping[str, Entry], area: Path) -> None:
        """Create files at paths that are free. Links come last, and none may lead a file out of `area`."""
        real_area = os.path.realpath(area)
        for path, entry in sorted(files.items(), key=lambda each: (bool(each[1].link), each[0])):
            real = os.path.realpath(os.path.dirname(path))
            if not is_within(real, real_area) or VERSION_CONTROL.intersection(real[len(real_area) :].split("/")):
                problem = f"a link leads {display_path(path, self._session.root)} to {real}"
                raise Unavailable(problem, "replace the link by a folder")
            os.makedirs(real, exist_ok=True)
            if entry.link:
                os.symlink(entry.link, path)
            elif entry.sha256:
                self._write_file(file, path, entry)
            else:
                os.makedirs(path, exist_ok=True)

    def _write_file(self, file: zipfile.ZipFile, path: str, entry: Entry) -> None:
        written, descriptor = hashlib.sha256(), os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
        try:
            with open(descriptor, "wb") as copy, file.open(BLOBS + entry.sha256) as blob:
                for chunk in _chunks(blob):
                    written.update(chunk)
                    copy.write(chunk)
                os.fchmod(descriptor, entry.mode & 0o777)
            if written.hexdigest() != entry.sha256:
                raise damaged(self._archive, f"{display_path(path, self._session.root)} is not what was packed")
        except BaseException:
            os.unlink(path)
            raise


def _chunks(blob: IO[bytes]) -> Iterable[bytes]:
    while chunk := blob.read(_CHUNK):
        check_cancelled()
        yield chunk


def _digest(entry: Entry) -> str:
    return entry.sha256 + (EXECUTABLE_MARK if entry.mode & 0o100 else "")


def _is_taken(path: str, entry: Entry) -> bool:
    return os.path.lexists(path) and bool(entry.sha256 or entry.link or not os.path.isdir(path))
