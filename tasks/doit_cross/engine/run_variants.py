"""`doit_cross.variants()`: the run's variants, for a `dodo.py` that may still be loading."""

import contextlib
import functools
import traceback
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.api import Target, Unsupported
from doit_cross.config.project import Project
from doit_cross.engine.flags import Given, parse_options
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.plan.planner import Planner
from doit_cross.state.digests import Digests
from doit_cross.state.machine import ThisMachine
from doit_cross.state.store import STATE_FOLDER, Store


class CommandLine(NamedTuple):
    """The parts of a command line that choose variants."""

    flags: Given = ()
    names: Sequence[str] = ()
    typed_in: Path = Path()
    user_tasks: Collection[str] = ()


class _Answer(NamedTuple):
    targets: list[Target]
    unsupported: dict[str, str]


class RunVariants:
    """The variants of this process's run. They are resolved only if `dodo.py` asks for them.

    A user's task may hide one of our verbs or flags, so the command line is a guess until `dodo.py` has been loaded.
    """

    def __init__(self) -> None:
        self._line, self._is_settled = CommandLine(), True
        self._root: Path | None = None
        self._answers: dict[str, _Answer] = {}
        self._guessed: list[Target] | None = None
        self.askers: set[str] = set()
        """The modules that asked while they were imported."""

    def guess(self, line: CommandLine) -> None:
        self._line, self._is_settled = line, False

    def settle(self, line: CommandLine) -> bool:
        """Take the command line's true meaning. Return whether `dodo.py` was given other variants than it means."""
        self._line, self._is_settled, self._root = line, True, Path.cwd()
        if self._guessed is None:
            return False
        meant = self._answer(line).targets
        return bool(meant) and meant != self._guessed  # with none, `skipped` refuses the user's tasks

    def targets(self) -> list[Target]:
        if self._is_settled:
            return list(self._answer(self._line).targets)
        frames = (frame for frame, _ in traceback.walk_stack(None) if frame.f_code.co_name == "<module>")
        self.askers.update(frame.f_globals["__name__"] for frame in frames)
        if self._guessed is None:
            with contextlib.suppress(CrossError):  # `settle` raises it again, unless the flag is a task's own
                self._guessed = self._answer(self._line).targets
            self._guessed = self._guessed or self._answer(CommandLine()).targets
        return list(self._guessed)

    def skipped(self) -> dict[str, str]:
        """Return why each variant was kept from `dodo.py`, if it asked for them. Raise if none is left."""
        if not self._answers:
            return {}
        targets, unsupported = self._answer(self._line)
        if targets:
            return unsupported
        reasons = "; ".join(f"{name} is unsupported: {reason}" for name, reason in unsupported.items())
        raise UsageError(reasons or "the flags leave your tasks no variant", "choose another variant")

    def _answer(self, line: CommandLine) -> _Answer:
        project = _project(self._root or Path.cwd())
        in_jobs = (name for job in project.settings.jobs.values() for step in job.steps for name in step.verbs)
        line = line._replace(user_tasks=[name for name in (*line.names, *in_jobs) if name in line.user_tasks])
        key = repr(line)
        if key not in self._answers:
            self._answers[key] = _resolve(project, line)
        return self._answers[key]


_project = functools.cache(Project)


def _resolve(project: Project, line: CommandLine) -> _Answer:
    """Resolve the variants as a dry run does, since a missing tool must stop only the tasks that need it."""
    options = replace(parse_options(line.flags, line.typed_in), dry_run=True)
    store = Store(project.root / STATE_FOLDER, lambda text: None, read_only=True)
    machine = ThisMachine(project.root, store, Digests(store), placeholders=True)
    planner = Planner(project, options, machine, line.user_tasks)
    requests = planner.requests_of_run(line.names)
    answer = _Answer([], {})
    for variant in dict.fromkeys(variant for request in requests for variant in request.variants):
        build = planner.builds.of(variant)
        if isinstance(build, Unsupported):
            answer.unsupported[variant.name] = build.reason
        else:
            answer.targets.append(planner.builds.target(build))
    return answer


run_variants = RunVariants()
