"""The stored record of each test: its cached passes, and the result of its last run."""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.executor.cache.reasons import Reason
from doit_cross.executor.inputs.collect import DataFolder, TestInputs
from doit_cross.executor.shortcuts import Shortcuts
from doit_cross.model.results import CaseResult, TestResult
from doit_cross.system.signature import differences, fingerprint, summarize
from doit_cross.system.store import Store, file_name

_MOST_DEVICES = 8


class Footprint(Struct, frozen=True):
    """The paths that a test in a group was seen to use. Sandbox paths are given as the matching host paths."""

    written: tuple[str, ...] = ()
    used: tuple[str, ...] = ()
    listed: tuple[str, ...] = ()
    is_known: bool = True
    """False on a phone or board, and wherever else the test was not traced."""

    @property
    def may_write(self) -> bool:
        return bool(self.written) or not self.is_known

    def affects(self, later: "Footprint") -> bool:
        """Return whether a later test in the same sandbox may see a file that this test wrote."""
        if not (self.written and self.is_known and later.is_known):
            return self.may_write
        below = tuple(f"{path}/" for path in self.written)
        is_listed = any((os.path.dirname(path) or ".") in later.listed for path in self.written)
        return is_listed or any(f"{path}/".startswith(below) for path in later.used)


class UpstreamTest(NamedTuple):
    """The summary of a test that goes into the signatures of the later tests in its group."""

    fingerprint: str
    footprint: Footprint


class CachedPass(Struct, frozen=True, kw_only=True):
    """A test's pass on one device, with everything that must stay the same for the pass to remain valid."""

    entries: dict[str, str]
    """The test's signature, as computed before it ran."""
    observed: dict[str, str] = {}
    """The digests of the test's traced inputs and of its outputs."""
    files_read: tuple[str, ...] = ()
    """The host files that the test loaded or read. They are searched for names of environment variables."""
    starts_programs: bool = False
    variables: dict[str, str] = {}
    """The inherited environment variables that the test could read."""
    footprint: Footprint = Footprint(is_known=False)
    device: str = ""
    """The device's identity."""
    host_only: bool = False
    """Whether the test started no target program. Such a pass holds whichever device is asked for."""
    seconds: float = 0.0
    backend: str = ""
    cases: tuple[CaseResult, ...] = ()

    def as_upstream(self) -> UpstreamTest:
        return UpstreamTest(fingerprint(self.entries | self.observed | self.variables), self.footprint)


class TestRecord(Struct, frozen=True):
    """Everything that is stored about one test of one variant."""

    passes: dict[str, CachedPass] = {}
    """The cached passes, by device name."""
    failed_on: tuple[str, ...] = ()
    seconds: float | None = None
    uncacheable_reason: Reason | None = None
    """Why the last run was not cached, although the test did not fail."""
    shared_outputs: tuple[str, ...] = ()
    """The host files that the test wrote, and that tests outside its group were seen to read."""
    shortcuts: Shortcuts = Shortcuts()


def _kind(variant: str) -> str:
    return f"passes/{file_name(variant)}"


def forget_passes(store: Store, variant: str) -> None:
    store.remove(_kind(variant))


class PassStore:
    """Reads and writes the test records of one variant."""

    def __init__(self, store: Store, variant: str) -> None:
        self._store, self._kind = store, _kind(variant)
        self._saved_folders: set[str] = set()
        self._folder_changes: dict[tuple[str, str], list[str]] = {}

    def read(self, name: str) -> TestRecord:
        return self._store.read(self._kind, name, TestRecord) or TestRecord()

    def forget(self, name: str) -> None:
        self._store.remove(self._kind, name)

    def drop_passes(self, name: str) -> None:
        """Make a test run again, and keep the rest of its record."""
        reason = Reason("other", "its files were removed, as another test must not see them")
        self._store.write(self._kind, name, replace(self.read(name), passes={}, uncacheable_reason=reason))

    def record(
        self,
        result: TestResult,
        cached: CachedPass | None,
        uncached: Reason | None,
        devices: set[str],
        shortcuts: Shortcuts | None,
    ) -> None:
        """Record a verdict, which replaces whatever was stored for these devices."""
        old = self.read(result.name)
        passes = [(device, each) for device, each in old.passes.items() if device not in devices]
        failed_on = [device for device in old.failed_on if device not in devices]
        if cached:
            passes.append((result.device, cached))
        elif result.status not in ("passed", "skipped"):
            failed_on.append(result.device)
        shared = tuple(name for name in old.shared_outputs if (self._store.folder.parent / name).exists())
        record = TestRecord(
            dict(passes[-_MOST_DEVICES:]),
            tuple(failed_on[-_MOST_DEVICES:]),
            result.seconds,
            uncached,
            shared,
            shortcuts or old.shortcuts,
        )
        self._store.write(self._kind, result.name, record)

    def note_shared_output(self, name: str, path: str) -> None:
        """Record that another test reads a file that this test wrote, so that it reruns if the file is deleted."""
        record = self.read(name)
        if path not in record.shared_outputs:
            self._store.write(self._kind, name, replace(record, shared_outputs=(*record.shared_outputs, path)))

    def remember(self, folders: Iterable[DataFolder]) -> None:
        """Store the entries behind each folder's fingerprint, so that `explain` can name the file that changed."""
        for folder in folders:
            if folder.fingerprint not in self._saved_folders:
                self._saved_folders.add(folder.fingerprint)
                self._store.write(f"{self._kind}/folders.d", folder.key, (folder.fingerprint, folder.entries))

    def explain(self, old: Mapping[str, str], new: Mapping[str, str], inputs: TestInputs) -> str:
        """Return a short description of the differences between two signatures."""
        folders = {each.key: each for each in inputs.folders if old.get(each.key, each.fingerprint) != each.fingerprint}
        reasons = differences(*({k: v for k, v in side.items() if k not in folders} for side in (old, new)))
        for key, folder in folders.items():
            reasons += self._changes_in(folder, old[key])
        return summarize(list(dict.fromkeys(reasons)))

    def _changes_in(self, folder: DataFolder, old: str) -> list[str]:
        if (folder.key, old) not in self._folder_changes:
            cached = self._store.read(f"{self._kind}/folders.d", folder.key, tuple[str, dict[str, str]])
            prefix = folder.key.removesuffix("*").removeprefix("./")
            named = differences(cached[1], folder.entries) if cached and cached[0] == old else []
            self._folder_changes[folder.key, old] = [prefix + each for each in named] or [f"{folder.key} changed"]
        return self._folder_changes[folder.key, old]
