"""Runs the task graph, or shows it in a dry run."""

import functools
from collections.abc import Callable
from typing import Any

from doit.control import TaskControl
from doit.dependency import Dependency
from doit.exceptions import BaseFail
from doit.task import Stream, Task
from msgspec.structs import replace

from doit_cross.engine import queries
from doit_cross.engine.command_line import ParsedArgs
from doit_cross.engine.finalize import Finalizer
from doit_cross.engine.on_device import device_actions
from doit_cross.engine.reporter import Reporter, planned, report_step
from doit_cross.engine.runners import make_runner
from doit_cross.engine.task_graph import TaskGraph
from doit_cross.engine.tasks import StepTask, VerbTask
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.model.results import ALL_SKIPPED, StepResult
from doit_cross.plan.planner import Planner
from doit_cross.state.session import Session


class Execution:
    """One run of a task graph through doit's runner."""

    def __init__(self, graph: TaskGraph, planner: Planner, session: Session, finalizer: Finalizer) -> None:
        self._graph, self._planner, self._session, self._finalizer = graph, planner, session, finalizer

    def show(self) -> None:
        """Report each step and its commands without running them."""
        graph, session = self._graph, self._session
        self._begin()
        for name in graph.needed():
            step = replace(planned(graph.tasks[name]), after=graph.after(name))
            report_step(step, self._finalizer.summary, session)
        for error in dict.fromkeys(map(str, self._planner.builds.unconfigured)):
            session.console.note(f"a real run would stop, as {error}")

    def run(self, parsed: ParsedArgs, params: Any, records: Dependency, users_reporter: Any) -> None:
        """Run the selected tasks, within the shortest time limit of their jobs."""
        graph, session = self._graph, self._session
        for name, first in graph.turns.items():
            graph.tasks[name].task_dep += first
        control = self._control(parsed, single=params["single"])
        reporter = Reporter(session, graph, self._finalizer.summary, parsed, users_reporter)
        stream = Stream(params["verbosity"], params["force_verbosity"])
        arguments = (records, reporter, params["continue"], params["always"], stream)
        runner = make_runner(params["num_process"], params["par_type"], *arguments)
        runner.turns = graph.turns
        runner.with_device = functools.partial(self._with_device, 2 if users_reporter else 1)
        self._begin()
        jobs = {
            name: job for name, job in self._planner.project.settings.jobs.items() if name in graph.plan.final_steps
        }
        if limits := {name: job.timeout_minutes for name, job in jobs.items() if job.timeout_minutes}:
            self._finalizer.interrupts.limit(*min(limits.items(), key=lambda limit: limit[1]))
        topics = {topic for job in jobs.values() for topic in job.show}
        queries.show(topics & {"system"}, graph.plan, session)
        runner.run_all(control.task_dispatcher())
        if {test.status for test in session.tests if not test.brought} == {"skipped"}:
            raise Unavailable(ALL_SKIPPED, "select one that can run here")
        queries.show(topics & {"binaries"}, graph.plan, session)

    def _with_device(self, stdout: int, task: Task, execute: Callable[[Task], BaseFail | None]) -> BaseFail | None:
        from doit_cross.engine.device_tasks import DeviceTasks

        tasks = DeviceTasks(self._graph, self._planner, self._session, self._finalizer.summary, stdout)
        return tasks.execute(task, execute)

    def _begin(self) -> None:
        self._finalizer.shows_final_summary = True
        for name, reason in self._graph.plan.unsupported.items():
            report_step(StepResult(task=name, status="skipped", reason=reason), self._finalizer.summary, self._session)

    def _control(self, parsed: ParsedArgs, *, single: bool) -> TaskControl:
        arguments = {call.name: call.arguments for call in parsed.calls}
        control = TaskControl(list(self._graph.tasks.values()))
        control.process([arg for name in self._graph.selected for arg in (name, *arguments.get(name, ()))])
        for name in control.selected_tasks if single else ():
            task = control.tasks[name]
            own = [control.tasks[each] for each in (task.task_dep if task.has_subtask else [name])]
            if isinstance(task, StepTask | VerbTask) or any(map(device_actions, own)):
                problem = f"--single would let {name} pass on stale files"
                raise UsageError(problem, "leave it out: fresh steps cost nothing")
            for each in own:
                each.task_dep = []
        return control
