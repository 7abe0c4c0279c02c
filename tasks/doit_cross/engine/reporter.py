"""Turns doit's events into the summary and console output."""

import contextlib
import re
import shlex
import time
from typing import Any

from doit.action import CmdAction
from doit.exceptions import BaseFail, TaskFailed, UnmetDependency
from doit.task import Task

from doit_cross.engine.command_line import ParsedArgs
from doit_cross.engine.flags import flag_name
from doit_cross.engine.on_device import ExplainedFailure, OnDevice
from doit_cross.engine.task_graph import TaskGraph
from doit_cross.engine.tasks import StepTask, explain, mark_failed
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.model.results import StepResult, Summary
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import display_path, write_atomically
from doit_cross.system.processes import cancelled
from doit_cross.system.secrets import redact

_FRAME = re.compile(r'File "(.*)", line (\d+)')
_REPEATED_FLAGS = (
    "preset", "define", "test_name", "tests", "label", "device", "arm_port", "adb_port_number", "offline", "repeat",
    "program", "baseline", "wrapper",
)  # fmt: skip
_VARIANT_FLAGS = ("arm_os", "arm_abi", "arm_lang", "with", "variant")
"""A step has its variant in its name, but a user's task may not."""


class Reporter:
    """Our doit reporter. It forwards every event to a reporter that the user chose with `-r`."""

    def __init__(self, session: Session, graph: TaskGraph, summary: Summary, parsed: ParsedArgs, other: Any) -> None:
        self._session, self._graph, self._summary = session, graph, summary
        self._parsed, self._other = parsed, other
        self._began: dict[str, float] = {}
        self._ended: dict[str, StepResult] = {}

    def initialize(self, tasks: dict[str, Task], selected: list[str]) -> None:
        self._forward("initialize", tasks, selected)

    def get_status(self, task: Task) -> None:
        self._forward("get_status", task)

    def execute_task(self, task: Task) -> None:
        self._forward("execute_task", task)
        if task.actions and not isinstance(task, StepTask):
            self._began[task.name] = time.monotonic()
            self._session.console.step_started(task.name, task.title() if task.custom_title else "")

    def add_success(self, task: Task) -> None:
        self._forward("add_success", task)
        self._end(task, getattr(task, "outcome", None) or self._user_task_result(task))

    def skip_uptodate(self, task: Task) -> None:
        self._forward("skip_uptodate", task)
        saved = getattr(task, "seconds_on_record", 0.0)
        self._end(task, StepResult(task=task.name, status="fresh", saved_seconds=saved, started=self._now()))

    def skip_ignore(self, task: Task) -> None:
        self._forward("skip_ignore", task)
        self._skip(task, "doit ignore left it, or a step before it, out; doit forget undoes that", is_fault=True)

    def add_failure(self, task: Task, fail: BaseFail) -> None:
        self._forward("add_failure", task, fail)
        if isinstance(fail, UnmetDependency):
            causes = [name for name in self._graph.needed([task.name]) if self._has_failed(name)]
            self._skip(
                task, "the run was ended" if cancelled.is_set() else f"{', '.join(causes) or fail.message} failed"
            )
        else:
            self._end(task, getattr(task, "outcome", None) or self._user_task_result(task, fail))

    def teardown_task(self, task: Task) -> None:
        self._forward("teardown_task", task)

    def cleanup_error(self, fail: BaseFail) -> None:
        self._forward("cleanup_error", fail)
        self._session.console.note(_failure_summary(fail))

    def runtime_error(self, message: str) -> None:
        self._forward("runtime_error", message)
        self._summary.errors.append(message)
        self._summary.exit_code = max(self._summary.exit_code, 2)

    def complete_run(self) -> None:
        self._forward("complete_run")
        for name in self._graph.needed():
            task = self._graph.tasks[name]
            if name not in self._ended and isinstance(task, StepTask):
                self._skip(task, "the run ended before it")

    def _forward(self, event: str, *arguments: object) -> None:
        if hasattr(self._other, event):
            getattr(self._other, event)(*arguments)

    def _now(self) -> float:
        return time.monotonic() - self._session.began

    def _has_failed(self, name: str) -> bool:
        return name in self._ended and self._ended[name].status == "failed"

    def _skip(self, task: Task, reason: str, *, is_fault: bool = False) -> None:
        result = StepResult(task=task.name, status="skipped", reason=reason, started=self._now())
        if isinstance(task, StepTask):
            result.exit_code = 2 if is_fault else 0
            with contextlib.suppress(CrossError, OSError):  # the failure upstream is the one to report
                task.step.skipped(task.context(), reason)
        self._end(task, result)

    def _end(self, task: Task, result: StepResult) -> None:
        if not task.actions and result.status != "failed":
            return
        result.after = [*self._graph.after(task.name), *self._graph.turns.get(task.name, ())]
        if result.status == "failed" and not result.repeat and result.exit_code != UsageError.exit_code:
            result.repeat = self._repeat(task)
        self._ended[task.name] = result
        report_step(result, self._summary, self._session)

    def _repeat(self, task: Task) -> str:
        wanted = _REPEATED_FLAGS if isinstance(task, StepTask) else (*_VARIANT_FLAGS, *_REPEATED_FLAGS)
        flags = [
            flag_name(name) + (f"={value}" if value else "") for name, value in self._parsed.flags if name in wanted
        ]
        arguments = ["--", *self._parsed.arguments] if self._parsed.arguments else []
        return shlex.join(["doit", task.name, *flags, *arguments])

    def _user_task_result(self, task: Task, fail: BaseFail | None = None) -> StepResult:
        began = self._began.get(task.name, time.monotonic())
        result = StepResult(task=task.name, status="ran", commands=user_commands(task))
        result.started, result.seconds = began - self._session.began, time.monotonic() - began
        if fail:
            result.status, result.error = "failed", _failure_summary(fail)
            result.exit_code = 1 if isinstance(fail, TaskFailed) else 2
            if isinstance(fail, ExplainedFailure):
                result.exit_code, result.repeat = fail.exit_code, fail.repeat
            if output := "".join(text for action in task.actions for text in (action.out, action.err) if text):
                log = StepContext(self._session, task.name).log
                write_atomically(log, redact(output).encode(errors="replace"))
                result.log = display_path(log, self._session.root)
        return result


def report_step(result: StepResult, summary: Summary, session: Session) -> None:
    summary.steps.append(result)
    summary.exit_code = max(summary.exit_code, result.exit_code)
    summary.findings += result.findings
    summary.unchecked += result.unchecked
    summary.packages += result.packages
    summary.comparisons += result.comparisons
    summary.benchmarks += result.benchmarks
    session.console.step_ended(result)


def planned(task: Task) -> StepResult:
    """Return a task's result as a dry run shows it."""
    result = StepResult(task=task.name, status="planned", reason=task.doc)
    if not isinstance(task, StepTask):
        result.commands = user_commands(task)
        return result
    context = task.context()
    try:
        result.commands = [[redact(arg) for arg in command.argv] for command in task.step.commands(context)]
    except Exception as error:
        mark_failed(result, explain(error, context))
    return result


def user_commands(task: Task) -> list[list[str]]:
    actions = (action for action in task.actions if isinstance(action, CmdAction | OnDevice))
    commands = (list(action.argv) if isinstance(action, OnDevice) else action._action for action in actions)
    lists = (["sh", "-c", each] if isinstance(each, str) else each for each in commands if isinstance(each, str | list))
    return [[redact(str(arg)) for arg in argv] for argv in lists]


def _failure_summary(fail: BaseFail) -> str:
    """Summarize a failure. For an exception in a user's action, give its file, line and message."""
    frames = _FRAME.findall("".join(fail.traceback))
    return f"{frames[-1][0]}, line {frames[-1][1]}: {fail.traceback[-1].strip()}" if frames else fail.message.strip()
