"""The files that tests left in the project. They stay for the user to see, and are hidden from tests and steps."""

import contextlib
import os
import shutil
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from doit_cross.state.digests import ABSENT, FOLDER
from doit_cross.state.ownership import NOT_MADE, keep_copy
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import StrPath, display_path, is_folder, is_within, remove
from doit_cross.system.locks import locked, try_lock
from doit_cross.system.version_control import tracked

_RECORD = ("leftovers", "files")
_ASIDE = "aside"
_REPORT = "a report"
NO_TEST = ""
"""The owner of a file that we wrote but that is no leftover, such as a source pulled from a device."""


class Leftover(NamedTuple):
    """Who wrote a file, and its digest then."""

    owner: str
    digest: str
    is_in_build_folder: bool = False


_Hidden = dict[str, tuple[Leftover | None, str]]
"""Each hidden path, with its record and the real path of its folder."""


def tests_lock(session: Session) -> Path:
    """Return the lock that a suite holds while its tests run in the real folders. Steps that read those share it."""
    return session.state / "tests.lock"


class Leftovers:
    """A session service for the record of leftovers. It keeps nothing in memory, as forked workers use it too.

    Among the sources, a file that was changed since, or that version control now tracks, is the user's.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._is_tracked: dict[str, bool] = {}
        options = session.options
        reports = {os.path.abspath(path) for path in (options.summary, options.junit, options.report) if path}
        record = self._read()
        self.add(dict.fromkeys(reports - record.keys(), Leftover(_REPORT, NOT_MADE)))
        self.reports = reports.union(path for path, each in record.items() if each.owner == _REPORT)

    def paths(self) -> set[str]:
        """Return what tests and our reports left."""
        return self.reports.union(self.of_tests())

    def recorded(self) -> dict[str, Leftover]:
        """Return what tests wrote, whatever has become of it."""
        return {path: each for path, each in self._read().items() if each.owner not in (_REPORT, NO_TEST)}

    def of_tests(self) -> dict[str, Leftover]:
        """Return what tests left."""
        found = self.recorded()
        among_sources = self._session.digests.of_all(path for path in found if not found[path].is_in_build_folder)
        edited = {path for path, digest in among_sources.items() if digest not in (found[path].digest, ABSENT)}
        users = edited | self.tracked(among_sources.keys() - edited)
        return {path: each for path, each in found.items() if path not in users}

    def as_written(self) -> set[str]:
        """Return all that tests and our reports wrote, and that nobody has changed since."""
        record = self._read()
        now = self._session.digests.of_all(path for path, each in record.items() if not each.is_in_build_folder)
        return self.reports.union(path for path, digest in now.items() if digest == record[path].digest)

    def written_by(self, owner: str) -> list[str]:
        return [path for path, each in self._read().items() if each.owner == owner and os.path.lexists(path)]

    def digests_when_made(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the record for these paths, in the form that `ownership` takes."""
        record = self._read()
        return {path: record[path].digest if path in record else NOT_MADE for path in paths}

    def digest_now(self, path: str) -> str:
        """Return a file's digest, even while it is hidden."""
        hidden = self._hiding_place(path)
        return self._session.digests.of(hidden if os.path.lexists(hidden) else path)

    def tracked(self, paths: Collection[str]) -> set[str]:
        """Return the paths that version control tracks. It is asked about each once in a run."""
        if new := [path for path in paths if path not in self._is_tracked]:
            root, made = self._session.root, self._read()
            found = tracked(new, lambda top: top in made and not is_within(root, top))
            self._is_tracked.update({path: path in found for path in new})
        return {path for path in paths if self._is_tracked[path]}

    def add(self, new: Mapping[str, Leftover]) -> None:
        if new and not self._session.read_only:
            with self._locked():
                self._write(self._read() | dict(new))

    def discard(self, owners: Collection[str], within: Iterable[StrPath]) -> None:
        """Delete the files that these tests left in these places, since the tests are about to run again."""
        places = list(within)
        theirs = {path: each for path, each in self.of_tests().items() if each.owner in owners}
        theirs = {path: each for path, each in theirs.items() if any(is_within(path, place) for place in places)}
        if not theirs:
            return
        with self._locked():
            for path, each in sorted(theirs.items(), reverse=True):
                hidden = self._hiding_place(path)
                if os.path.lexists(hidden):
                    self._delete(path, hidden, each.digest)
                elif each.digest != FOLDER and _is_in_place(path, theirs) and not is_folder(path):
                    self._delete(path, path, each.digest)

    @contextlib.contextmanager
    def hidden_in(
        self, build_folders: Iterable[Path], *, sources_except: Collection[str] | None = None
    ) -> Iterator[None]:
        """Hide the leftovers in these build folders from a step, and let no test run in the real folders meanwhile.

        With `sources_except`, those among the sources are hidden too. The paths in it stay, wherever they are.
        """
        with contextlib.ExitStack() as stack:
            stack.enter_context(locked(tests_lock(self._session), shared=True))
            found = {path: each for path, each in self.of_tests().items() if path not in (sources_except or ())}
            in_builds = [path for path, each in found.items() if each.is_in_build_folder]
            for folder in build_folders:
                stack.enter_context(self.hidden(str(folder), [path for path in in_builds if is_within(path, folder)]))
            if sources_except is not None:
                stack.enter_context(self.hidden("sources", found.keys() - in_builds))
            yield

    @contextlib.contextmanager
    def hidden(self, scope: str, paths: Collection[str]) -> Iterator[None]:
        """Move files out of sight. They come back when the last user of this scope has ended, or after a kill."""
        if not paths:
            yield
            return
        users = self._session.state / _ASIDE / f".{file_name(scope)}.lock"
        try:
            with locked(users, shared=True):
                with self._locked():
                    self._hide(file_name(scope), paths)
                yield
        finally:
            with self._locked():
                if (last := try_lock(users)) is not None:
                    os.close(last)
                    self._bring_back(file_name(scope))

    def recover(self) -> None:
        """Bring back what a killed run had hidden."""
        for scope in self._session.store.keys(_ASIDE):
            self._bring_back(scope)

    def _hide(self, scope: str, paths: Collection[str]) -> None:
        store, record = self._session.store, self._read()
        already = store.read(_ASIDE, scope, _Hidden) or {}
        present = sorted(path for path in paths if _is_in_place(path, record))
        hidden = {path: (record.get(path), os.path.realpath(os.path.dirname(path))) for path in present}
        store.write(_ASIDE, scope, already | hidden, only_here=True)
        self._hiding_place("").parent.mkdir(parents=True, exist_ok=True)
        for folder in filter(is_folder, present):
            os.chmod(folder, os.stat(folder).st_mode | 0o700)
        for path in reversed(present):
            if is_folder(path):
                with contextlib.suppress(OSError):  # it holds someone else's file
                    os.rmdir(path)
                    self._hiding_place(path).mkdir(exist_ok=True)
            elif os.path.islink(path) or os.path.isfile(path):
                remove(self._hiding_place(path))
                shutil.move(path, self._hiding_place(path))
            else:
                os.unlink(path)  # a pipe or a socket holds nothing
        # The build may make a file of that name later, which must not be taken for a test's.
        if gone := (record.keys() & paths).difference(present, already):
            self._write({path: each for path, each in record.items() if path not in gone})

    def _bring_back(self, scope: str) -> None:
        record = self._read()
        for path, (leftover, folder) in sorted((self._session.store.read(_ASIDE, scope, _Hidden) or {}).items()):
            hidden = self._hiding_place(path)
            if not os.path.lexists(hidden):
                continue
            if os.path.realpath(os.path.dirname(path)) == folder and self._make_room(path):
                shutil.move(hidden, path)
                continue
            if leftover and record.get(path) == leftover:  # the build has made a file of that name
                del record[path]
            self._delete(path, hidden, leftover.digest if leftover else self._digest_if_binary(hidden))
        self._write(record)
        self._session.store.remove(_ASIDE, scope)

    def _digest_if_binary(self, path: Path) -> str:
        """Nobody edits a program by hand, but any other file that the build made may hold an edit."""
        return self._session.digests.of(path) if os.access(path, os.X_OK) else NOT_MADE

    def _make_room(self, path: str) -> bool:
        """Return whether a hidden file can go back. A folder of a test that ran again may have to come back too."""
        if os.path.lexists(path):
            return False
        try:
            os.makedirs(os.path.dirname(path), exist_ok=True)
        except OSError:
            return False
        return True

    def _delete(self, path: str, place: StrPath, digest: str) -> None:
        is_edited = os.path.isfile(place) and not os.path.islink(place) and self._session.digests.of(place) != digest
        if is_edited:
            keep_copy(self._session, path, place, "was changed after a test wrote it, and that version")
        remove(place)

    def _hiding_place(self, path: str) -> Path:
        return self._session.state / _ASIDE / ".files" / f"{file_name(path)}.aside"  # no glob takes it for a source

    def _locked(self) -> contextlib.AbstractContextManager[int]:
        return locked(self._session.state / "leftovers.lock")

    def _read(self) -> dict[str, Leftover]:
        stored = self._session.store.read(*_RECORD, dict[str, Leftover]) or {}
        return {os.path.join(self._session.root, name): each for name, each in stored.items()}

    def _write(self, record: Mapping[str, Leftover]) -> None:
        root = self._session.root
        self._session.store.write(*_RECORD, {display_path(path, root): each for path, each in record.items()})


def _is_in_place(path: str, record: Collection[str]) -> bool:
    """Return whether a path exists, and no leftover folder on its way has since become a link."""
    folder = os.path.dirname(path)
    while folder in record and not os.path.islink(folder):
        folder = os.path.dirname(folder)
    return folder not in record and os.path.lexists(path)
