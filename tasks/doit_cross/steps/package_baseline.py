"""Getting what `--baseline` names for a step that packs: a package, a folder of them, or a revision's own."""

import contextlib
import os
import sys
from collections.abc import Sequence
from pathlib import Path

from doit_cross.audit.inventory import PACKAGE_SUFFIXES
from doit_cross.config.release import byte_count
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import CrossError, Failed, Unavailable, UsageError
from doit_cross.model.options import Options
from doit_cross.model.results import StepResult
from doit_cross.packaging.baseline import Baseline, packages_among, read_baseline
from doit_cross.packaging.package_set import REJECTED
from doit_cross.reports.summary_file import read_summary
from doit_cross.state.session import Session
from doit_cross.state.signature import Signature
from doit_cross.state.step_context import StepContext
from doit_cross.steps.baseline import WITHOUT_HOOK_VARIABLES, check_out_baseline, lent_files
from doit_cross.steps.dist_step import BASELINE, repeating_flags
from doit_cross.steps.job_slots import VARIABLE, JobSlots
from doit_cross.system.files import display_path, resolve, walk
from doit_cross.system.folders import DIST
from doit_cross.system.locks import locked
from doit_cross.system.version_control import commit_of


def check_baseline(session: Session) -> str:
    """Raise `UsageError` unless `--baseline` names packages or a revision. Return a revision's commit."""
    options, root = session.options, session.root
    if _named_files(options):
        if resolve(options.typed_in, options.baseline).resolve() == (root / DIST).resolve():
            raise UsageError(f"{DIST}/ cannot be the baseline, since the new packages go there", "name a copy of it")
        return ""
    if not (commit := commit_of(root, options.baseline)):
        remedy = "name a commit that this clone has (in CI, fetch it first), or a package of an earlier release"
        raise UsageError(f"the baseline {options.baseline} is no git revision, package or folder of packages", remedy)
    return commit


def _named_files(options: Options) -> dict[str, Path]:
    path = resolve(options.typed_in, options.baseline)
    if os.path.isabs(options.baseline) and path.is_file():
        return {path.name: path}
    found = sorted(path.iterdir()) if path.is_dir() else []
    return {each.name: each for each in found if each.name.endswith(PACKAGE_SUFFIXES) and each.is_file()}


class BaselineSource:
    """Where one step's earlier packages come from."""

    def __init__(self, context: StepContext, builds: Sequence[Build]) -> None:
        options = context.session.options
        self._context, self._builds, self._given = context, builds, options.baseline
        self._max_bytes = byte_count(builds[0].settings.audit.max_unpacked)
        self._path = resolve(options.typed_in, options.baseline)
        self._read: Baseline | None = None
        self.files = _named_files(options)
        """The packages that the user named, by their names. Empty for a revision."""

    def commands(self) -> list[Command]:
        """Return the command that a revision's clone runs: the same step, for the same variants."""
        if self.files:
            return []
        flags = repeating_flags(self._builds, self._context.session.options)
        return [Command((sys.executable, "-m", "doit", self._context.result.task, *flags))]

    def add_inputs(self, signature: Signature) -> None:
        """Add what the earlier packages depend on. Raise `UsageError` if there are none to be had."""
        root, digest = self._context.root, self._context.session.digests.of
        commit = check_baseline(self._context.session)
        if self.files:
            signature.value(BASELINE, {name: digest(file) for name, file in self.files.items()})
            return
        lent = [digest(root / name) for name in lent_files(self._builds[0])]
        signature.value(BASELINE, [self._given, commit, lent, self._context.session.options.defines])

    def read_files(self) -> None:
        """Read the user's packages now, as one may lie where a new package is about to go."""
        if self.files:
            files = self.files if self._path.is_file() else packages_among(self.files)
            self._read = read_baseline(display_path(self._path, self._context.root), files, self._max_bytes)

    def baseline(self) -> Baseline:
        """Return the earlier packages. A revision is built first, which costs little once it has been."""
        if self._read:
            return self._read
        context = self._context
        with locked(context.session.state / "baseline.lock"):  # several steps may share a clone
            root, _ = check_out_baseline(context, self._builds, self._given)
            result = self._pack(root)
            files = {os.path.relpath(each.file, DIST): root / each.file for each in result.packages}
            if result.findings:  # today's audit may refuse what was released, and that is still the baseline
                rejected = root / display_path(context.scratch(), context.root) / REJECTED
                files = {os.path.relpath(path, rejected): Path(path) for path in walk(rejected)}
            return read_baseline(self._given, packages_among(files), self._max_bytes, is_revision=True)

    def _pack(self, root: Path) -> StepResult:
        context, summary = self._context, self._context.scratch() / "baseline.json"
        context.note(f"packing the baseline {self._given} in {display_path(root, context.root)}")
        apart = StepContext(context.session, f"baseline:{context.result.task}")  # its log explains no finding of ours
        with context.session.service(JobSlots).take(1) as jobs:
            (command,) = self.commands()
            command = Command((*command.argv, f"--summary={summary}"), cwd=root, env={VARIABLE: str(jobs)})
            with contextlib.suppress(Failed):  # its summary tells a finding from a failure
                apart.execute(command, launcher=WITHOUT_HOOK_VARIABLES)
        context.result.commands += apart.result.commands
        try:
            steps = read_summary(summary).steps
        except CrossError:
            steps = []
        own = (step for step in steps if step.task == context.result.task)
        if result := next((step for step in own if step.status in ("ran", "fresh") or step.findings), None):
            return result
        context.result.log = apart.result.log
        raise Unavailable(f"the baseline {self._given} cannot be packed", "see the log, or choose another")
