"""This checkout's record of each test: its last run, and its earlier passes and failures."""

import threading
from collections.abc import Collection, Iterable, Iterator, Mapping

from msgspec.structs import replace

from doit_cross.executor.cache.runs import FLAKY, Reason, TestRun, is_flaky, with_run
from doit_cross.executor.inputs.collect import DataFolder
from doit_cross.state.session import Session
from doit_cross.state.signature import differences
from doit_cross.state.store import Store, file_name


class _ThisRun:
    """A session service with what all the stores of a run share."""

    def __init__(self, session: Session) -> None:
        self.writing = threading.Lock()
        """One test may end on two kinds of device at once."""
        self.old_failures: dict[tuple[str, str], list[TestRun]] = {}
        """Each test's failures as they were before this run recorded anything of it."""


def _kind(variant: str) -> str:
    return f"passes/{file_name(variant)}"


def forget_passes(store: Store, variant: str) -> None:
    store.remove(_kind(variant))


class PassStore:
    """Reads and writes the runs of one variant's tests. The last run is stored apart, as it is usually enough."""

    def __init__(self, session: Session, variant: str) -> None:
        self._this_run = session.service(_ThisRun)
        self._store, self._kind, self._earlier = session.store, _kind(variant), f"{_kind(variant)}/earlier.d"
        self.frozen: Collection[str] = ()
        """The tests whose records this run must leave as they are."""
        self._saved_folders: set[str] = set()
        self._folder_changes: dict[tuple[str, str], list[str]] = {}

    def last(self, name: str) -> TestRun | None:
        return self._store.read(self._kind, name, TestRun)

    def earlier(self, name: str) -> list[TestRun]:
        """Return the runs before the last, oldest first."""
        return self._store.read(self._earlier, name, list[TestRun]) or []

    def newest_first(self, name: str) -> Iterator[TestRun]:
        if last := self.last(name):
            yield last
            yield from reversed(self.earlier(name))

    def latest_on(self, name: str, devices: Collection[str]) -> TestRun | None:
        return next((run for run in self.newest_first(name) if run.device in devices), None)

    def forget(self, name: str) -> None:
        self._store.remove(self._earlier, name)
        self._store.remove(self._kind, name)

    def record(self, name: str, run: TestRun) -> TestRun:
        """Store a run, and return it as stored: it has a doubt if another on the same inputs ended otherwise."""
        if name in self.frozen:
            return run
        with self._this_run.writing:
            old = [*self.newest_first(name)][::-1]
            self._this_run.old_failures.setdefault((self._kind, name), [each for each in old if each.failed])
            if is_flaky(old, run):
                run = replace(run, doubt=FLAKY, failed=True)
            self._write(name, with_run(old, run))
            return run

    def take_back(self, name: str, device: str, why: Reason) -> None:
        """Take back this run's verdict on a test, and keep its footprint. The failures of earlier runs stand."""
        with self._this_run.writing:
            if name not in self.frozen and (run := self.latest_on(name, [device])):
                runs = [*self.newest_first(name)][::-1]
                others = [each for each in runs if not each.has_command_of(run)]
                old = self._this_run.old_failures.get((self._kind, name), runs)
                failures = [each for each in old if each.failed and each.has_command_of(run)]
                self._write(name, [*others, *failures, replace(run, doubt=why, failed=False)])

    def _write(self, name: str, runs: list[TestRun]) -> None:
        *earlier, last = runs
        if last.has_log:  # there is one log for each device
            earlier = [replace(run, has_log=False) if run.device == last.device else run for run in earlier]
        if earlier:
            self._store.write(self._earlier, name, earlier)
        else:
            self._store.remove(self._earlier, name)
        self._store.write(self._kind, name, last)

    def remember(self, folders: Iterable[DataFolder]) -> None:
        """Store the entries behind each folder's fingerprint, so that `explain` can name the file that changed."""
        for folder in folders:
            if folder.fingerprint not in self._saved_folders:
                self._saved_folders.add(folder.fingerprint)
                self._store.write(f"{self._kind}/folders.d", folder.key, (folder.fingerprint, folder.entries))

    def explain(self, old: Mapping[str, str], new: Mapping[str, str], folders: Iterable[DataFolder]) -> list[str]:
        """Describe each difference between two signatures."""
        changed = {each.key: each for each in folders if old.get(each.key, each.fingerprint) != each.fingerprint}
        reasons = differences(*({k: v for k, v in side.items() if k not in changed} for side in (old, new)))
        for key, folder in changed.items():
            reasons += self._changes_in(folder, old[key])
        return reasons

    def _changes_in(self, folder: DataFolder, old: str) -> list[str]:
        if (folder.key, old) not in self._folder_changes:
            cached = self._store.read(f"{self._kind}/folders.d", folder.key, tuple[str, dict[str, str]])
            prefix = folder.key.removesuffix("*").removeprefix("./")
            named = differences(cached[1], folder.entries) if cached and cached[0] == old else []
            self._folder_changes[folder.key, old] = [prefix + each for each in named] or [f"{folder.key} changed"]
        return self._folder_changes[folder.key, old]
