"""The record of the files that tests and our reports wrote on this host."""

import os
import threading
import time
from collections.abc import Collection, Iterable

from doit_cross.system.digests import ABSENT
from doit_cross.system.files import StrPath, display_path, is_within
from doit_cross.system.ownership import NOT_MADE, Claim, remove_if_ours, report_left_files
from doit_cross.system.session import Session
from doit_cross.system.version_control import tracked

_KIND = "leftovers"
_CHANGES = f"{_KIND}/changes"
_REPORT = "a report"
NO_TEST = ""
"""The owner of a file that we wrote but that is no test's output, such as a source pulled from a device."""
_GONE = NO_TEST, ABSENT

Entries = dict[str, tuple[str, str]]
"""The owner of each path, and the digest that it was made with."""


class TestOutputs:
    """The files that tests and reports wrote, as a `Session.service`.

    A file that was changed since, or that version control now tracks, is the user's. Each change is stored at once in a
    record of its own, and those are merged when the run ends.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._files: Entries = {}
        self._owners: dict[str, str] = {}
        self._of_test: dict[str, set[str]] = {}
        self._not_intact: set[str] = set()
        self._unmerged = session.store.keys(_CHANGES)
        for kind, key in [(_KIND, "files"), *((_CHANGES, key) for key in self._unmerged)]:
            stored = session.store.read(kind, key, dict[str, tuple[str, str]]) or {}
            self._apply({os.path.join(session.root, name): each for name, each in stored.items()})
        self._is_tracked: dict[str, bool] = {}
        self.from_this_run: set[str] = set()
        self.changes = 0
        """The number of times that files were added or removed in this run."""
        options = session.options
        reports = [os.path.abspath(path) for path in (options.summary, options.junit, options.report) if path]
        self._record({path: (_REPORT, NOT_MADE) for path in reports if path not in self._files})
        self.reports = {path for path, (owner, _) in self._files.items() if owner == _REPORT}

    def paths(self, among: Iterable[str] | None = None) -> set[str]:
        """Return the absolute paths of what tests and reports left, where that is still unchanged."""
        return self.reports.union(self.owners(among))

    def made(self) -> dict[str, str]:
        """Return each file and folder that a test created, with the digest that it had then."""
        return self.digests_when_made(self.recorded_owners())

    def recorded_owners(self, among: Iterable[str] | None = None) -> dict[str, str]:
        """Return the test that wrote each file, whether or not the file is still as it was written."""
        with self._lock:
            if among is None:
                return self._owners.copy()
            return {path: self._owners[path] for path in among if path in self._owners}

    def owners(self, among: Iterable[str] | None = None) -> dict[str, str]:
        """Return the test that wrote each file that is still as it was written, and is not tracked."""
        owners = self.recorded_owners(among)
        intact = self._intact(owners)
        self._not_intact |= owners.keys() - intact
        self._not_intact -= intact
        return {path: owners[path] for path in intact}

    def owners_as_known(self) -> dict[str, str]:
        """Return `owners`, as far as this run has seen. No file is looked at."""
        owners = self.recorded_owners()
        for path in self._not_intact - self.from_this_run:
            owners.pop(path, None)
        return owners

    def left_by(self, tests: Iterable[str]) -> set[str]:
        """Return the files that these tests wrote, and that are unchanged and not tracked."""
        with self._lock:
            paths = [path for test in tests for path in self._of_test.get(test, ())]
        return self._intact(paths)

    def clear(self, folder: StrPath) -> None:
        """Remove all that tests wrote in a build folder, or in a folder inside one. Name what has to stay."""
        left = self.remove([path for path in self.made() if is_within(path, folder)], [folder])
        untracked = {path: claim for path, claim in left.items() if claim != "tracked"}
        report_left_files(self._session, untracked, "a test wrote it, and a clean run would not have it")

    def digests_when_made(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the record for these paths, in the form that `ownership` takes."""
        with self._lock:
            return {path: self._files.get(path, ("", NOT_MADE))[1] for path in paths}

    def tracked(self, paths: Collection[str]) -> set[str]:
        """Return the paths that version control tracks. It is asked about each once in a run."""
        if new := [path for path in paths if path not in self._is_tracked]:
            root = self._session.root
            found = tracked(new, lambda top: top in self._owners and not is_within(root, top))
            self._is_tracked.update({path: path in found for path in new})
        return {path for path in paths if self._is_tracked[path]}

    def add(self, owner: str, paths: Iterable[str]) -> None:
        digests = self._session.digests.of_all(paths)
        new = {path: (owner, digest) for path, digest in digests.items() if digest != ABSENT}
        self.from_this_run.update(new)
        self._record(new)

    def remove(self, paths: Iterable[str], within: Iterable[StrPath]) -> dict[str, Claim]:
        """Remove those of these files that are ours, and return the others. See `ownership.remove_if_ours`."""
        made = self.digests_when_made(paths)
        if not made:
            return {}
        left = remove_if_ours(self._session, made, within)
        # The build may make a file of the same name and content later, which must not be taken for a test's.
        self._record({path: _GONE for path in made if not os.path.lexists(path)})
        return left

    def close(self) -> None:
        if self._unmerged:
            files = {path: each for path, each in self._files.items() if each[0] == _REPORT or os.path.lexists(path)}
            self._write(_KIND, "files", files)
        for key in self._unmerged:
            self._session.store.remove(_CHANGES, key)

    def _intact(self, paths: Iterable[str]) -> set[str]:
        made = self.digests_when_made(paths)
        unchanged = {path for path, digest in self._session.digests.of_all(made).items() if digest == made[path]}
        return unchanged - self.tracked(unchanged - self.from_this_run)

    def _record(self, entries: Entries) -> None:
        if entries:
            with self._lock:
                self._apply(entries)
                self.changes += 1
                self._unmerged.append(f"{time.time_ns()}-{os.getpid()}")
                self._write(_CHANGES, self._unmerged[-1], entries)

    def _apply(self, entries: Entries) -> None:
        for path, (owner, digest) in entries.items():
            self._files.pop(path, None)
            if path in self._owners:
                self._of_test[self._owners.pop(path)].remove(path)
            if (owner, digest) != _GONE:
                self._files[path] = owner, digest
            if owner not in (_REPORT, NO_TEST):
                self._owners[path] = owner
                self._of_test.setdefault(owner, set()).add(path)

    def _write(self, kind: str, key: str, entries: Entries) -> None:
        root = self._session.root
        self._session.store.write(kind, key, {display_path(path, root): each for path, each in entries.items()})
