"""Runs the `on_device` actions of users' tasks."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator

from doit.exceptions import BaseFail, UnmetDependency
from doit.task import Task
from msgspec.structs import replace

from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.config.resolved import Suite
from doit_cross.engine.on_device import ExplainedFailure, OnDevice, device_actions
from doit_cross.engine.task_graph import TaskGraph
from doit_cross.engine.tasks import explain
from doit_cross.executor.program import DeviceProgram
from doit_cross.model.errors import Cancelled, Failed, Unavailable, UsageError
from doit_cross.model.results import Summary
from doit_cross.plan.planner import Planner
from doit_cross.state.leftovers import tests_lock
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.system.locks import locked
from doit_cross.system.processes import check_cancelled

_CHUNK = 1 << 16


class DeviceTasks:
    """The runner of users' tasks that have `on_device` actions."""

    def __init__(self, graph: TaskGraph, planner: Planner, session: Session, summary: Summary, stdout: int) -> None:
        """`stdout` is the descriptor on which programs' standard output is shown."""
        self._graph, self._planner, self._session, self._summary = graph, planner, session, summary
        self._stdout = stdout

    def execute(self, task: Task, execute: Callable[[Task], BaseFail | None]) -> BaseFail | None:
        """Run a task with the real folders to itself, so that its later actions see what its program wrote."""
        for action in device_actions(task):
            action.run = functools.partial(self._run, task)
        try:
            with locked(tests_lock(self._session)):
                return execute(task)
        except Cancelled:
            return UnmetDependency("")

    def _run(self, task: Task, action: OnDevice, is_shown: bool) -> BaseFail | None:
        repeat = ""
        try:
            suite = replace(self._suite(task.name, action), arguments=action.argv[1:])
            repeat = replace(suite, verb=task.name, program="", arguments=()).command_line(suite.devices)
            self._run_program(suite, action, is_shown)
        except Exception as error:
            failure = ExplainedFailure(explain(error, StepContext(self._session, task.name)), repeat)
            if action not in task.actions:  # doit drops a teardown's failure, with its cause and its exit code
                self._summary.errors.append(f"the teardown of {task.name} failed: {failure.message}")
                self._summary.exit_code = max(self._summary.exit_code, failure.exit_code)
            return failure
        return None

    def _suite(self, task: str, action: OnDevice) -> Suite:
        request = self._graph.request_of(task, action)
        if suite := self._graph.plan.programs.get(request):
            return suite
        # The task was created during the run, when no step can be added any more.
        suite = self._planner.plan([], programs=[request]).programs[request]
        name = f"ninja:{suite.build.name}"
        if any(step.task == name and step.status in ("ran", "fresh") for step in self._summary.steps):
            codemodel = require_codemodel(self._session.store, suite.build.name)
            built = codemodel.built_by(self._graph.tasks[name].step.targets)
            if suite.program in built or suite.program not in codemodel.targets:
                return suite
        problem = f"{task} was created during the run, which had not built {suite.program} for {suite.build.name}"
        raise UsageError(problem, 'name a verb that builds it, as in create_after(executed="build")')

    def _run_program(self, suite: Suite, action: OnDevice, is_shown: bool) -> None:
        session, out, err = self._session, bytearray(), bytearray()
        codemodel = require_codemodel(session.store, suite.build.name)
        with contextlib.ExitStack() as stack:
            stdout = stack.enter_context(_copying(out, self._stdout if is_shown else None))
            stderr = stack.enter_context(_copying(err, 2 if is_shown else None))
            program = DeviceProgram(session, suite, suite.build, codemodel, stack, cwd=session.root)
            end = program.run_live((0, stdout, stderr))
        action.out, action.err = out.decode(errors="replace"), err.decode(errors="replace") + end.crash_log
        action.result = action.out  # for `result_dep`, as with a command
        check_cancelled()
        if not end.is_started:
            raise Unavailable(f"{suite.program} could not be started on {program.device}", "see its output")
        if end.code != 0:
            raise Failed(f"{suite.program} {end.ending} on {program.device}")


@contextlib.contextmanager
def _copying(kept: bytearray, shown_on: int | None) -> Iterator[int]:
    """Yield a descriptor to write to. What it gets is added to `kept`, and shown at once."""
    reader, writer = os.pipe()

    def copy() -> None:
        with open(reader, "rb", buffering=0) as pipe:
            while data := pipe.read(_CHUNK):
                kept.extend(data)
                with contextlib.suppress(OSError):  # a closed pipe must not fail the task
                    while data and shown_on is not None:
                        data = data[os.write(shown_on, data) :]

    thread = threading.Thread(target=copy, daemon=True)
    thread.start()
    try:
        yield writer
    finally:
        os.close(writer)
        thread.join()
