"""The step that runs a plugin's `Action`."""

import os
from collections.abc import Sequence
from pathlib import Path

from doit_cross.api import Action, Services
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.state.signature import Signature
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import Step
from doit_cross.system.files import display_path


class ActionStep(Step, frozen=True, kw_only=True):
    """The step for one action of a plugin, other than a `package` action."""

    action: Action

    def commands(self, context: StepContext) -> Sequence[Command]:
        return self.action.commands

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        signature.files(self.action.inputs)
        for path in self.action.requires:
            signature.value(f"whether {display_path(path, context.root)} exists", path.exists())
        signature.commands(self.action.commands)
        for name, value in self.action.facts.items():
            signature.value(name, value)
        for command in self.action.commands:
            signature.tool(Path(command.argv[0]).name, context.machine.which(command.argv[0]))

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return outputs_of(self.action, context.root)

    def run(self, context: StepContext) -> None:
        with context.session.digests.keeping_mtimes(self.outputs(context)):
            run_action(self.action, context, context)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        return context.made_files().clean(self.outputs(context), {}, dry_run=dry_run)


def outputs_of(action: Action, root: Path) -> Sequence[Path]:
    """Return an action's declared outputs, its receipt, and the files that the receipt lists."""
    if action.receipt is None:
        return action.outputs
    listed = os.fsdecode(action.receipt.read_bytes()).split("\n") if action.receipt.is_file() else []
    return [*action.outputs, action.receipt, *(Path(os.path.normpath(root / line)) for line in listed if line)]


def run_action(action: Action, context: StepContext, services: Services, launcher: Command | None = None) -> None:
    """Run an action's callbacks and commands, record what they wrote, and check that every output exists."""
    for path, remedy in action.requires.items():
        if not path.exists():
            raise Unavailable(f"there is no {path.name} in {path.parent}", remedy)
    for output in action.outputs:
        output.parent.mkdir(parents=True, exist_ok=True)
    with context.made_files().recording(lambda: outputs_of(action, context.root)):
        if action.first:
            action.first(services)
        for command in action.commands:
            context.execute(command, launcher=launcher)
        if action.then:
            action.then(services)
    for output in action.outputs:
        if not output.exists():
            raise Failed(f"{action.name} did not write {display_path(output, context.root)}")
