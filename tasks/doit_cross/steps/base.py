"""The interface between a step and the engine, and the check of whether a step must run."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar, NamedTuple

from msgspec import Struct

from doit_cross.model.command import Command
from doit_cross.state import ownership
from doit_cross.state.session import Session
from doit_cross.state.signature import Signature, differences, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import changed_since, display_path, is_within

Entries = dict[str, str]


class Step(Struct, frozen=True, kw_only=True):
    """One unit of work, which becomes one doit task. It reruns when its signature or an output changes."""

    name: str
    after: tuple[str, ...] = ()

    in_main_process: ClassVar[bool] = False
    """True for steps that use the executor, which forked workers cannot share."""

    def resolved(self, session: Session) -> "Step | None":
        """Return the step that does the work now that the earlier ones have ended, or None if nothing needs it."""
        return self

    def describe(self) -> str:
        """Return one line for `doit list --all`."""
        return ""

    def commands(self, context: StepContext) -> Sequence[Command]:
        """Return the commands that a dry run shows. This must work with no tool, network or project file."""
        return ()

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        """Add everything that the result depends on. The engine calls this before and after the step runs."""

    def observed_changes(self, context: StepContext) -> list[str]:
        """Return what has changed among the inputs that its last run was seen to use."""
        return []

    def outputs(self, context: StepContext) -> Sequence[Path]:
        """Return the files and folders that the step makes, as far as known. Their content is in its signature."""
        return ()

    def run(self, context: StepContext) -> None:
        """Do the work, or raise a CrossError."""
        for command in self.commands(context):
            context.execute(command)

    def skipped(self, context: StepContext, reason: str) -> None:
        """Handle being skipped. The engine calls this instead of `run` after an upstream failure or an interruption."""

    def removable(self, context: StepContext) -> Sequence[Path]:
        """Return the files and folders that the default `clean` takes to be as the step made them."""
        return self.outputs(context)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        """Remove what is provably ours, and report the rest. Return what was removed, or would be in a dry run."""
        paths = self.removable(context)
        return ownership.clean(context.session, ownership.snapshot(context.session, paths), paths, dry_run=dry_run)

    def forget(self, context: StepContext) -> None:
        """Drop the records that the step stores in addition to the engine's."""


class SelfCheckingStep(Step, frozen=True, kw_only=True):
    """A step that decides by its own records what is out of date, such as a build tool's or the cached test passes.

    Its `run` is always called, and calls `context.start` only if there is something to do.
    Its `add_inputs` only names its `file_dep`.
    """

    def reasons(self, context: StepContext) -> list[str]:
        """Return why the step would do work now, from the same records that `run` uses. This changes nothing."""
        raise NotImplementedError


class StepSignature(NamedTuple):
    """The state of a step's inputs and outputs at one moment."""

    inputs: Signature
    outputs: Signature
    output_paths: list[Path]

    @property
    def entries(self) -> Entries:
        return self.inputs.entries | self.outputs.entries


def sign(step: Step, context: StepContext) -> StepSignature:
    """Return the current signature of a step's inputs and outputs."""
    inputs, outputs, paths = context.session.signature(), context.session.signature(), list(step.outputs(context))
    step.add_inputs(inputs, context)
    outputs.files(paths)
    return StepSignature(inputs, outputs, paths)


def reasons_to_run(step: Step, context: StepContext, signed: StepSignature, recorded: Entries | None) -> list[str]:
    """Return why a step must run, given its current and recorded signatures. An empty list means up to date."""
    if isinstance(step, SelfCheckingStep):
        return step.reasons(context)
    if recorded is None:
        return ["it has not been done yet"]
    return list(dict.fromkeys([*differences(recorded, signed.entries), *step.observed_changes(context)]))


def run_and_sign(step: Step, context: StepContext) -> tuple[StepSignature, bool]:
    """Run a step. Return its signature, and whether its inputs were unchanged, so that it may be recorded."""
    began = time.time_ns()
    before = sign(step, context)
    step.run(context)
    after = sign(step, context)
    if moved := _changed_inputs(before, after, began, context.root):
        context.note(f"{summarize(moved)} changed while {step.name} ran, so it will run again")
    return after, not moved


def _changed_inputs(before: StepSignature, after: StepSignature, began: int, root: Path) -> list[str]:
    """Return the inputs that changed while a step ran.

    A step may discover inputs as it runs, so those in only one signature are judged by their file times.
    """
    old, new = before.inputs.entries, after.inputs.entries
    changed = [name for name in old.keys() & new.keys() if old[name] != new[name]]
    written = [path for path in after.inputs.paths if changed_since(path, began)]
    gone = [path for path in before.inputs.paths if display_path(path, root) not in new and not os.path.exists(path)]
    names = {*changed, *(display_path(path, root) for path in (*written, *gone))}
    return sorted(name for name in names if not any(is_within(root / name, output) for output in after.output_paths))
