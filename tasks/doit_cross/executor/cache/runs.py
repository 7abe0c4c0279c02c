"""What is kept of one run of a test, and which of several runs stay valid beside each other."""

from collections.abc import Collection, Iterable, Mapping
from typing import Literal

from msgspec import Struct

from doit_cross.model.device import DeviceInfo
from doit_cross.model.results import CaseResult
from doit_cross.observe.footprint import Footprint
from doit_cross.observe.inputs import CONTENT, EXISTENCE
from doit_cross.state.digests import ABSENT
from doit_cross.state.signature import fingerprint

_MOST_RUNS = 32
_MOST_INPUTS = 50_000
"""The limits on what is kept for one test. An input takes about 100 bytes."""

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


FLAKY = Reason("other", "it has both failed and passed on these inputs")


class TestRun(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One run of a test, with everything that must stay the same for its verdict to hold."""

    entries: dict[str, str]
    """The test's signature, as computed before it ran."""
    footprint: Footprint
    outputs: dict[str, str] = {}
    """The digests of its declared outputs."""
    identity: str = ""
    """The device's identity. Empty if the test started no target program: then it holds for any device."""
    device: str = ""
    doubt: Reason | None = None
    """Why it is no pass that can be reused."""
    failed: bool = False
    """Whether it failed on inputs that are known."""
    seconds: float = 0.0
    backend: str = ""
    cases: tuple[CaseResult, ...] = ()
    caveat: str = ""
    """What to say whenever the pass is shown."""
    has_log: bool = False
    source: str = ""
    """The shared store that it came from."""

    @property
    def host_only(self) -> bool:
        return not self.identity

    def is_for(self, info: DeviceInfo) -> bool:
        """Return whether it ran on this device or its twin."""
        return self.identity in ("", info.identity)

    def fingerprint(self) -> str:
        """Return a hash of its inputs for the tests that follow it. Its own files may have random names."""
        inputs, own = self.footprint.inputs, self.footprint.writes
        return fingerprint(self.entries | {key: inputs[key] for key in inputs if key[1:] not in own})

    def has_command_of(self, other: "TestRun") -> bool:
        if self.host_only or other.host_only:  # a script has further entries once it starts a target program
            fewer, more = sorted((self.entries, other.entries), key=len)
            return fewer.items() <= more.items()
        return (self.identity, self.entries) == (other.identity, other.entries)

    def has_inputs_of(self, other: "TestRun") -> bool:
        """Two runs read the same until an input differs, so only the inputs that both have can tell them apart."""
        ours, theirs = self.footprint, other.footprint
        return (
            self.has_command_of(other)
            and _agree(ours.inputs, theirs.inputs)
            and _agree(ours.on_device, theirs.on_device)
        )

    def speaks_of(self, other: "TestRun") -> bool:
        """Return whether the other run may have had the same inputs. With a doubt, ours may not be known."""
        return self.has_command_of(other) if self.doubt and not self.failed else self.has_inputs_of(other)


def with_run(runs: Iterable[TestRun], new: TestRun) -> list[TestRun]:
    """Return the runs that stay once `new` is known, oldest first. A failure outlasts all but another like it."""
    kept = [
        run
        for run in runs
        if not (new.failed and run.has_inputs_of(new) if run.failed else run.speaks_of(new) or new.speaks_of(run))
    ]
    kept.append(new)
    kept = kept[-_MOST_RUNS:]
    while len(kept) > 1 and sum(len(run.footprint.inputs) for run in kept) > _MOST_INPUTS:
        del kept[0]
    return kept


def flaky_note(name: str) -> str:
    return f"{name} has both failed and passed on the same inputs, so it is not cached until they change"


def is_flaky(runs: Collection[TestRun], new: TestRun) -> bool:
    """Return whether one of the runs ended otherwise than the new one, on the same inputs."""
    if new.failed:
        return any(run.doubt in (None, FLAKY) and run.has_inputs_of(new) for run in runs)
    return not new.doubt and has_failed(runs, new)


def has_failed(runs: Iterable[TestRun], like: TestRun) -> bool:
    return any(run.failed and run.has_inputs_of(like) for run in runs)


def _agree(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    is_same = all(other.get(key, state) == state for key, state in one.items())
    return is_same and not (_missed_what_was_read(one, other) or _missed_what_was_read(other, one))


def _missed_what_was_read(one: Mapping[str, str], other: Mapping[str, str]) -> bool:
    missed = (key[1:] for key, state in one.items() if state == ABSENT and key[0] == EXISTENCE)
    return any(other.get(CONTENT + name, ABSENT) != ABSENT for name in missed)
