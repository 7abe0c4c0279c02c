"""The stored record of each test: its cached passes, and the result of its last run."""

from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.executor.inputs.collect import DataFolder
from doit_cross.model.results import CaseResult, TestResult
from doit_cross.observe.footprint import Footprint
from doit_cross.state.signature import differences, fingerprint
from doit_cross.state.store import Store, file_name

_MOST_DEVICES = 8

Kind = Literal["new", "failed", "follows", "follows_uncached", "needed", "program_changed", "other"]
_TEXT: dict[Kind, str] = {
    "new": "it has no pass on record",
    "failed": "it did not pass last time",
    "follows": "it follows {}, which runs",
    "follows_uncached": "it follows {}, which has no pass on record",
    "needed": "a test that needs it runs",
    "program_changed": "{}",
    "other": "{}",
}


class Reason(Struct, frozen=True):
    """One test's reason to run. `subject` is the test that it follows, or a description of what changed."""

    kind: Kind
    subject: str = ""

    def __str__(self) -> str:
        return _TEXT[self.kind].format(self.subject)


class CachedPass(Struct, frozen=True, kw_only=True):
    """A test's pass on one device, with everything that must stay the same for the pass to remain valid."""

    entries: dict[str, str]
    """The test's signature, as computed before it ran."""
    footprint: Footprint
    outputs: dict[str, str] = {}
    """The digests of its declared outputs."""
    device: str = ""
    """The device's identity."""
    host_only: bool = False
    """Whether the test started no target program. Such a pass holds whichever device is asked for."""
    seconds: float = 0.0
    backend: str = ""
    cases: tuple[CaseResult, ...] = ()
    caveat: str = ""
    """What to say whenever the pass is shown."""

    def fingerprint(self) -> str:
        """Return a hash of its inputs for the tests that follow it. Its own files may have random names."""
        inputs, own = self.footprint.inputs, self.footprint.writes
        return fingerprint(self.entries | {key: inputs[key] for key in inputs if key[1:] not in own})


class TestRecord(Struct, frozen=True):
    """Everything that is stored about one test of one variant."""

    passes: dict[str, CachedPass] = {}
    """The cached passes by device name, with the latest last."""
    failed_on: tuple[str, ...] = ()
    seconds: float | None = None
    doubt: Reason | None = None
    """Why the last run was not cached, although the test did not fail."""
    uncached_footprint: Footprint | None = None

    @property
    def footprint(self) -> Footprint | None:
        """The footprint of its last run."""
        return self.uncached_footprint or next((each.footprint for each in reversed(self.passes.values())), None)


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

    def drop_pass(self, name: str, device: str, why: Reason) -> None:
        """Take back the pass that a test has just recorded, and keep its footprint."""
        record = self.read(name)
        passes = {each: cached for each, cached in record.passes.items() if each != device}
        self._store.write(
            self._kind, name, replace(record, passes=passes, doubt=why, uncached_footprint=record.footprint)
        )

    def record(
        self, result: TestResult, signed: CachedPass, *, is_cached: bool, doubt: Reason | None, devices: set[str]
    ) -> None:
        """Record a verdict, which replaces whatever was stored for these devices."""
        old = self.read(result.name)
        passes = [(device, each) for device, each in old.passes.items() if device not in devices]
        failed_on = [device for device in old.failed_on if device not in devices]
        if is_cached:
            passes.append((result.device, signed))
        elif result.status not in ("passed", "skipped"):
            failed_on.append(result.device)
        footprint = None if is_cached else signed.footprint
        record = TestRecord(
            dict(passes[-_MOST_DEVICES:]), tuple(failed_on[-_MOST_DEVICES:]), result.seconds, doubt, footprint
        )
        self._store.write(self._kind, result.name, record)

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
