"""The `check_style` verb: the project's own style command, and the diff that it leaves."""

from collections.abc import Sequence

from doit_cross.config.ci import Style
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, UsageError
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.files import display_path
from doit_cross.system.processes import capture

_REASON = "a style check always runs"
_MAX_DIFF_LINES = 200
_MAX_DIFF_BYTES = 64 << 10


class StyleStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that runs `style.command`, and shows what it changed."""

    style: Style

    def describe(self) -> str:
        return f"run the style command{'' if self.style.command else ', which style.command has yet to name'}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return [Command(self.style.command or ("<style.command>",))]

    def reasons(self, context: StepContext) -> list[str]:
        return [_REASON]

    def run(self, context: StepContext) -> None:
        if not self.style.command:
            remedy = 'set one in doit-cross.toml, such as style.command = ["pre-commit", "run", "--all-files"]'
            raise UsageError("check_style has no command to run", remedy)
        (command,) = self.commands(context)
        context.start(_REASON)
        before = _snapshot(context)
        try:
            context.execute(command)
        except Failed as failure:
            if diff := _changes_since(before, context):
                raise Failed(f"{failure.message}, and changed these files:\n{diff}") from None
            raise
        if diff := _changes_since(before, context):
            context.note(f"the style command passed, but changed these files:\n{diff}")


def _snapshot(context: StepContext) -> str | None:
    """Return a commit of the tracked files as they are, so the user's edits stay out of the diff. None without git."""
    if not context.machine.which("git"):
        return None
    stash = capture(["git", "stash", "create"], cwd=context.root)  # changes no file and no ref
    return None if stash.code else stash.out.strip() or "HEAD"


def _changes_since(snapshot: str | None, context: StepContext) -> str:
    if snapshot is None:
        return ""
    patch = context.scratch() / "style.diff"
    patch.parent.mkdir(parents=True, exist_ok=True)
    if capture(
        ["git", "diff", "--no-color", "--no-ext-diff", f"--output={patch}", snapshot, "--"], cwd=context.root
    ).code:
        return ""
    with patch.open("rb") as file:
        beginning = b"".join(file.read(_MAX_DIFF_BYTES).splitlines(keepends=True)[:_MAX_DIFF_LINES])
    rest = (
        f"... the whole diff is in {display_path(patch, context.root)}" if len(beginning) < patch.stat().st_size else ""
    )
    return (beginning.decode(errors="replace") + rest).rstrip("\n")
