"""Predicts which steps would run, from the same signatures that a run uses."""

from collections.abc import Callable, Mapping, Sequence

from msgspec import Struct

from doit_cross.state.signature import summarize


class Status(Struct, frozen=True):
    """The prediction for one step: fresh, stale, or waiting for a stale dependency."""

    reasons: list[str]
    """The reasons why the step itself is stale."""
    waits_for: list[str]
    """The stale steps before this one, which may change its inputs."""

    @property
    def is_fresh(self) -> bool:
        return not (self.reasons or self.waits_for)

    @property
    def summary(self) -> str:
        return summarize(self.reasons) or (
            f"if {summarize(self.waits_for)} changes what it reads" if self.waits_for else ""
        )


class Staleness:
    """The predicted status of every step, computed on demand."""

    def __init__(self, after: Mapping[str, Sequence[str]], reasons: Callable[[str], list[str]]) -> None:
        self.after = after
        self._reasons = reasons
        self._known: dict[str, Status] = {}

    def of(self, name: str) -> Status:
        if name not in self._known:
            before = {each: self.of(each) for each in self.after[name]}
            causes = [cause for each, its in before.items() for cause in ([each] if its.reasons else its.waits_for)]
            self._known[name] = Status(self._reasons(name), list(dict.fromkeys(causes)))
        return self._known[name]
