"""Steps and verbs as doit tasks."""

import copy
import time
import traceback
from collections.abc import Collection, Sequence
from typing import Any, TextIO

from doit.action import BaseAction
from doit.dependency import Dependency, DependencyStatus
from doit.exceptions import BaseFail, TaskError, TaskFailed
from doit.task import Task

from doit_cross.engine.backend import Backend
from doit_cross.engine.on_device import device_actions
from doit_cross.engine.user_inputs import FileState, edited_by_others, file_states
from doit_cross.model.errors import CrossError, Unavailable, UsageError, explained
from doit_cross.model.results import StepResult
from doit_cross.state.session import Session
from doit_cross.state.signature import fingerprint, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep, Step, StepSignature, reasons_to_run, run_and_sign, sign
from doit_cross.system.files import display_path, write_atomically
from doit_cross.system.secrets import redact

_CHANGED_WHILE_RUNNING = "changed while running:"


class StepTask(Task):
    """The doit task for a step.

    Its `file_dep` and `targets` are filled in when it is checked, since earlier steps reveal many of them.
    """

    file_dep: Collection[str]

    def __init__(self, step: Step, session: Session) -> None:
        stage = step.name.partition(":")[0]
        action = _StepAction(session)
        super().__init__(step.name, [action], task_dep=step.after, subtask_of=stage, doc=step.describe())
        self.step = step
        self.reason = "-a was given"
        self.outcome: StepResult | None = None
        self.seconds_on_record = 0.0

    def context(self) -> StepContext:
        session: Session = self.actions[0].session
        return StepContext(session, self.name)

    def check(self, values: dict[str, Any]) -> list[str]:
        """Return the reasons why the step must run, given its record. An empty list means that it is up to date."""
        context = self.context()
        if not (step := self.step.resolved(context.session)):
            return []
        self.seconds_on_record = values.get("seconds", 0.0)
        if isinstance(step, SelfCheckingStep) and not context.session.read_only:
            return ["it checks itself"]
        try:
            signed = sign(step, context)
            self.declare(signed, context)
            reasons = reasons_to_run(step, context, signed, values.get("signature"))
        except (CrossError, OSError) as error:  # running it will report this in full
            reasons = [error.message if isinstance(error, CrossError) else str(error)]
        self.reason = summarize(reasons) or self.reason
        return reasons

    def declare(self, signed: StepSignature, context: StepContext) -> None:
        self.file_dep = sorted({display_path(path, context.root) for path in signed.inputs.paths})
        self.targets = [display_path(path, context.root) for path in signed.output_paths]

    def clean(self, outstream: TextIO, dryrun: bool) -> None:
        context = self.context()
        for path in self.step.clean(context, dry_run=dryrun):
            outstream.write(f"{self.name} - removing '{display_path(path, context.root)}'\n")


class _StepAction(BaseAction):
    """The doit action that runs a step.

    It holds the session, so that the task can be sent to a forked worker as plain data.
    """

    def __init__(self, session: Session) -> None:
        self.session = session
        self.out = self.err = None
        self.result: str | None = None
        self.values: dict[str, Any] = {}

    def execute(self, out: object = None, err: object = None) -> BaseFail | None:
        task: StepTask = self.task
        context, began = task.context(), time.monotonic()
        result = task.outcome = context.result
        result.started = began - self.session.began
        step = task.step.resolved(self.session)
        try:
            if step:
                self._run(task, step, context)
        except Exception as error:
            mark_failed(result, explain(error, context))
        result.seconds = time.monotonic() - began
        if not self.session.is_main_process:
            self.session.digests.save()
        if result.status == "failed":
            return (TaskFailed if result.exit_code == 1 else TaskError)(result.error)
        if result.status == "fresh":
            result.saved_seconds = result.saved_seconds or task.seconds_on_record
        # A step may do only part of its work, so its longest run is the best estimate of a full one.
        whole = task.seconds_on_record if isinstance(step, SelfCheckingStep) else 0
        self.values["seconds"] = whole if result.status == "fresh" else max(whole, result.seconds)
        return None

    def _run(self, task: StepTask, step: Step, context: StepContext) -> None:
        if self.session.read_only:
            raise UsageError(f"{task.name} cannot run under this command", f"use: doit {task.name}")
        if isinstance(step, SelfCheckingStep):
            step.run(context)
            outputs = self.session.signature()
            outputs.files(step.outputs(context))
        else:
            context.start(task.reason)
            signed, inputs_unchanged = run_and_sign(step, context)
            task.declare(signed, context)
            outputs = signed.outputs
            self.values = {"signature": signed.entries} if inputs_unchanged else {}
        self.result = fingerprint(outputs.entries)  # for `result_dep`

    def __str__(self) -> str:
        return f"doit-cross: {self.task.doc}"


def mark_failed(result: StepResult, error: CrossError) -> None:
    result.status, result.error, result.exit_code = "failed", str(error), error.exit_code


def explain(error: Exception, context: StepContext) -> CrossError:
    """Turn whatever went wrong into a cause and a remedy. A traceback goes to a file."""
    if isinstance(error, CrossError | OSError):
        return explained(error)
    log = context.log.with_suffix(".traceback")
    if context.session.read_only:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        return Unavailable(f"unexpected {error!r} in {frame.filename}, line {frame.lineno}", "please report this")
    write_atomically(log, redact("".join(traceback.format_exception(error))).encode(errors="replace"))
    return Unavailable(f"unexpected {error!r}", f"please report this, with {display_path(log, context.root)}")


class VerbTask(Task):
    """The doit task for a verb or job. It has no action, and depends on the verb's final steps."""

    def __init__(self, name: str, doc: str, final_steps: Sequence[str]) -> None:
        super().__init__(name, None, task_dep=list(final_steps), doc=doc)


def unplanned_task(name: str, doc: str | None) -> Task:
    """Return a placeholder for a task of ours that nothing seemed to need. It fails if it is run after all."""
    problem = f"{name} was not planned: name it on the command line, or in create_after(executed=...)"
    return Task(name, [lambda: TaskError(problem)], doc=doc, subtask_of=None if doc else name.partition(":")[0])


class StepDependency(Dependency):
    """doit's dependency manager, changed so that a step's signature decides whether the step is up to date."""

    def __init__(self, session: Session, **options: Any) -> None:
        super().__init__(Backend, session.store, **options)
        self._session = session
        self._inputs_at_start: dict[str, dict[str, FileState]] = {}

    def task_starts(self, task: Task) -> None:
        self.backend.remove_from_disk(task.name)
        if not isinstance(task, StepTask):
            names = set(task.file_dep) - set(task.targets)
            self._inputs_at_start[task.name] = file_states(names, self._session.digests)

    def save_success(self, task: Task, result_hash: str | None = None) -> None:
        """Record a task, except for the inputs that changed while it ran, so that doit reruns it."""
        before = self._inputs_at_start.pop(task.name, {})
        if not before:
            super().save_success(task, result_hash)
            return
        changed = {
            name: now.digest for name, now in file_states(before, self._session.digests).items() if now != before[name]
        }
        edited = edited_by_others(before, changed, self._get(task.name, _CHANGED_WHILE_RUNNING) or {})
        self._set(task.name, _CHANGED_WHILE_RUNNING, changed)
        for name in edited:
            self._set(task.name, name, None)
        recorded = copy.copy(task)
        recorded.file_dep = set(task.file_dep) - set(edited)
        super().save_success(recorded, result_hash)
        if edited:
            self._session.console.note(f"{summarize(edited)} changed while {task.name} ran, so it will run again")

    def get_status(self, task: Task, tasks_dict: dict[str, Task], get_log: bool = False) -> DependencyStatus:
        if isinstance(task, VerbTask):
            task.result = fingerprint({name: str(self.get_result(name)) for name in task.task_dep})
        if isinstance(task, StepTask):
            return status_of(task.check(self.get_values(task.name)))
        status = super().get_status(task, tasks_dict, get_log)
        if status.status != "error" and any(action in task.actions for action in device_actions(task)):
            return status_of(["it runs a program, which is never cached"])  # nothing records what that reads
        return status


def status_of(reasons: Sequence[str]) -> DependencyStatus:
    status = DependencyStatus(get_log=True)
    for reason in reasons:
        status.add_reason("signature", reason)
    return status
