"""Steps whose work depends on which variants turn out to need a release build."""

from collections.abc import Callable, Sequence
from pathlib import Path

from doit_cross.cmake.build_type import BuildChoice
from doit_cross.model.command import Command
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import Step
from doit_cross.system.files import display_path


class ConditionalStep(Step, frozen=True, kw_only=True):
    """A step that stands for another one, or for none, once the variants are configured."""

    choices: tuple[BuildChoice, ...]
    step_for: Callable[[frozenset[str]], Step | None]
    """Returns the step to run, given the names of the variants that need their release build."""

    @property
    def in_main_process(self) -> bool:  # type: ignore[override]
        return self._candidates()[0].in_main_process

    def resolved(self, session: Session) -> Step | None:
        return self.step_for(frozenset(each.own.name for each in self.choices if each.needs_release(session.store)))

    def describe(self) -> str:
        own, release = self._extremes()
        if own and release:
            if own.name.startswith(("ninja:", "push:", "run:")):
                return own.describe()
            folders = ", ".join(display_path(each.release.folder, each.own.root) for each in self.choices)
            return f"{own.describe()}; from {folders} if the project chooses no build type"
        return f"{self._candidates()[0].describe()}, if the project chooses {'a' if own else 'no'} build type"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return self._likely(context).commands(context)

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return self._likely(context).outputs(context)

    def skipped(self, context: StepContext, reason: str) -> None:
        self._likely(context).skipped(context, reason)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        return self._likely(context).clean(context, dry_run=dry_run)

    def forget(self, context: StepContext) -> None:
        self._likely(context).forget(context)

    def _extremes(self) -> tuple[Step | None, Step | None]:
        """Return the step if no variant needs its release build, and the step if all do."""
        return self.step_for(frozenset()), self.step_for(frozenset(each.own.name for each in self.choices))

    def _candidates(self) -> list[Step]:
        return [step for step in self._extremes() if step]

    def _likely(self, context: StepContext) -> Step:
        return self.resolved(context.session) or self._candidates()[0]


def either(choice: BuildChoice, own: Step | None, release: Step | None) -> Step:
    """Return a step that is `release` if the variant needs its release build, and otherwise `own`."""
    first = own or release
    assert first
    if own == release:
        return first
    after = tuple(dict.fromkeys(name for step in (own, release) if step for name in step.after))
    return ConditionalStep(
        name=first.name, after=after, choices=(choice,), step_for=lambda released: release if released else own
    )
