"""Joins a user's tasks and ours in one graph. Only what the command line can reach is planned."""

import contextlib
import fnmatch
import functools
import sys
from collections.abc import Iterable, Sequence
from functools import cached_property
from pathlib import Path

from doit.task import Task

from doit_cross.cmake.inventory import Inventory
from doit_cross.config.project import Project
from doit_cross.engine.on_device import OnDevice, device_actions
from doit_cross.engine.run_variants import run_variants
from doit_cross.engine.step_index import StepIndex
from doit_cross.engine.tasks import StepTask, VerbTask, unplanned_task
from doit_cross.model.errors import UsageError
from doit_cross.model.options import Options
from doit_cross.plan.planner import Plan, Planner
from doit_cross.plan.requests import Request
from doit_cross.plan.verbs import BUILT_IN, CHECKS, QUERIES, help_lines
from doit_cross.reports.console import open_console
from doit_cross.state.session import Session
from doit_cross.steps.configure import ConfigureStep
from doit_cross.steps.gen_code import GenCodeStep
from doit_cross.system.files import display_path, resolve
from doit_cross.system.text_files import read_list


class TaskGraph:
    """The doit tasks of one run: the user's tasks, our verbs and their steps."""

    def __init__(
        self,
        planner: Planner,
        session: Session,
        user_tasks: Sequence[Task],
        names: Sequence[str],
        *,
        lenient: bool = False,
    ) -> None:
        self._planner, self._index = planner, StepIndex(planner, session)
        self._users = {task.name: task for task in user_tasks}
        self._user_targets = {target: task.name for task in user_tasks for target in task.targets}
        self._to_plan = [name for name in names if name not in self._users and planner.can_plan(name)]
        self._session, self._lenient = session, lenient
        self._visited: set[str] = set()
        self.checks: list[str] = []
        """The verbs in CHECKS that the command line reaches."""
        self.expansions = {name: self._expand(name) for name in names}
        """For each name, the tasks that it means: itself, a glob's matches, or the task that makes a file."""
        self.selected = list(dict.fromkeys(each for names_meant in self.expansions.values() for each in names_meant))
        for name in self.selected:
            self._visit(name)
        self._names = names
        self.plan = self._plan()
        self.tasks = self._tasks(session)
        self._order_around_users_tasks()

    def after(self, name: str) -> list[str]:
        """Return the tasks with actions that this task waits for."""
        task = self.tasks.get(name)
        return self.working([*task.task_dep, *task.setup_tasks, *task.calc_dep]) if task else []

    def working(self, names: Iterable[str]) -> list[str]:
        """Return these names, with each verb or group replaced by its tasks that have actions."""
        found: list[str] = []
        for name in names:
            is_group = name in self.tasks and not (self.tasks[name].actions or self.tasks[name].loader)
            found += self.after(name) if is_group else [name]
        return list(dict.fromkeys(found))

    def needed(self, names: Iterable[str] | None = None) -> list[str]:
        """Return the tasks with actions that `names` need, in dependency order. The default is the selected tasks."""
        order: dict[str, None] = {}

        def visit(name: str, within: tuple[str, ...]) -> None:
            if name in within:
                raise UsageError(
                    f"tasks wait for each other: {' > '.join((*within, name))}", "remove the dependency cycle"
                )
            if name not in order and name in self.tasks:
                task = self.tasks[name]
                for each in (*task.task_dep, *task.setup_tasks, *task.calc_dep):
                    visit(each, (*within, name))
                order[name] = None

        for name in self.selected if names is None else names:
            visit(name, ())
        return [name for name in order if self.tasks[name].actions or self.tasks[name].loader]

    def request_of(self, task: str, action: OnDevice) -> Request:
        of_run = self._planner.requests_of_run(self._names)
        return self._planner.program_request(task, action.variant, action.argv[0], of_run)

    @cached_property
    def turns(self) -> dict[str, list[str]]:
        """What each task with a program lets go first, so that it runs alone. It does not depend on those."""
        if not self.plan.programs:
            return {}
        certain = list(self.selected)
        for name in certain:  # the list grows; it leaves out `setup` tasks, which may not run at all
            certain += (each for each in self.tasks[name].task_dep if each not in certain) if name in self.tasks else ()
        order = [name for name in self.needed() if name in certain]
        steps = {name: self.needed([name]) for name in order if isinstance(self.tasks[name], StepTask)}
        turns: dict[str, list[str]] = {}
        for name in (name for name in order if device_actions(self.tasks[name])):
            own = self.needed([name])
            others = [*(step for step, its in steps.items() if name not in its), *turns]
            turns[name] = [each for each in others if each not in own]
        return turns

    def check_test_lists(self) -> None:
        """Refuse an empty list of tests before anything is built, unless a task may be about to fill it."""
        selection = self._session.options.selection
        lists = [selection.list_file]
        if not (selection.list_file or selection.names):
            lists = [suite.build.settings.run.list_file for suite in self.plan.suites]
        for name in filter(None, dict.fromkeys(lists)):
            path = resolve(self._planner.project.root, name)
            if path.is_file() and not read_list(path) and not self._is_generated(path):
                raise UsageError(f"{name} names no test", "write one name a line")

    @functools.cached_property
    def _help(self) -> dict[str, str]:
        return help_lines(self._planner.project.settings, self._planner.verbs)

    def _plan(self) -> Plan:
        """Plan the verbs that were reached, and have users' tasks wait for the builds of their programs."""
        users = [task for name, task in self._users.items() if name in self._visited]
        programs = [(task, self.request_of(task.name, action)) for task in users for action in device_actions(task)]
        plan = self._planner.plan(self._to_plan, programs=[request for _, request in programs], lenient=self._lenient)
        for task, request in programs:
            if (suite := plan.programs.get(request)) and f"ninja:{suite.build.name}" not in task.task_dep:
                task.task_dep.append(f"ninja:{suite.build.name}")
        if users and not self._lenient:
            for variant, reason in run_variants.skipped().items():
                if not any(name.endswith(f":{variant}") for name in plan.unsupported):
                    plan.unsupported[f"tasks:{variant}"] = f"unsupported: {reason}"
        if self._session.options.arguments and users and not plan.requests:
            raise UsageError("no verb here takes arguments after --", "they are for tests, exec and bench")
        return plan

    def _is_generated(self, path: Path) -> bool:
        if self._maker_of(display_path(path, self._session.root)):
            return True
        return any(str(path) in Inventory(self._session, build).sources.digests() for build in self.plan.builds)

    def _expand(self, name: str) -> list[str]:
        if self._is_known(name):
            return [name]
        if "*" in name:
            steps = self._index.step_names(self._to_plan) if ":" in name else []
            verbs = [verb for verb in self._help if self._planner.can_plan(verb) and verb != "upload"]
            if matches := fnmatch.filter(dict.fromkeys((*self._users, *verbs, *steps)), name):
                return matches
        elif maker := self._user_targets.get(name) or ("/" in name and self._index.maker_of(name)):
            return [maker]
        elif ":" in name and self._index.verb_with_step(name, self._to_plan):
            return [name]
        from doit_cross.engine.suggestions import for_verb

        known = [*self._users, *self._help, *(self._index.step_names([]) if ":" in name else ())]
        raise UsageError(f"there is no verb or task {name}", for_verb(name, known))

    def _is_known(self, name: str) -> bool:
        creator = self._users.get(name.partition(":")[0])
        is_users = name in self._users or bool(creator and creator.loader)
        return is_users or self._planner.can_plan(name) or name in self._help

    def _visit(self, name: str) -> None:
        if name in self._visited:
            return
        self._visited.add(name)
        if task := self._users.get(name) or self._users.get(name.partition(":")[0]):
            for each in self._dependencies(task):
                self._visit(each)
        elif name in CHECKS and not self._planner.can_plan(name):
            self.checks.append(name)
        elif self._planner.can_plan(name):
            self._to_plan.append(name)
            for other in self._planner.requests.of(name)[1] if ":" not in name else ():
                for each in self._expand(other):
                    self._visit(each)
        elif name not in QUERIES and (verb := self._index.verb_with_step(name, self._to_plan)):
            self._to_plan.append(verb)

    def _dependencies(self, task: Task) -> list[str]:
        """Return the dependencies of a user's task, with globs and files resolved to task names."""
        made = map(self._maker_of, sorted(task.file_dep))
        named = (each for name in (*task.task_dep, *task.wild_dep) for each in self._expand(name))
        task.task_dep = [name for name in dict.fromkeys((*named, *made)) if name and name != task.name]
        task.wild_dep = []
        return [*task.task_dep, *task.setup_tasks, *task.calc_dep]

    def _maker_of(self, file: str) -> str | None:
        with contextlib.suppress(UsageError) if self._lenient else contextlib.nullcontext():
            return self._user_targets.get(file) or self._index.maker_of(file)
        return None

    def _tasks(self, session: Session) -> dict[str, Task]:
        tasks: dict[str, Task] = {}
        # Only a user's task or job can name a verb that was not planned. To find them all would import every plugin.
        is_plain = not (self._users or self._lenient or self._planner.project.settings.jobs) and all(
            name in BUILT_IN for name in self._names
        )
        docs = {name: BUILT_IN[name].help for name in self._names} if is_plain else self._help
        for name, doc in docs.items():
            final_steps = [each for end in self.plan.final_steps.get(name, ()) for each in self._end_tasks(end)]
            is_planned = name in self.plan.final_steps or name in self.checks
            tasks[name] = VerbTask(name, doc, final_steps) if is_planned else unplanned_task(name, doc)
        tasks |= {name: StepTask(step, session) for name, step in self.plan.steps.items()}
        tasks |= self._users  # a user's task wins over a verb of the same name, which a later release may add
        for task in self._users.values():
            ours = (name for name in (*task.task_dep, *task.setup_tasks) if ":" in name and name not in tasks)
            tasks |= {name: unplanned_task(name, None) for name in ours}
        return tasks

    def _end_tasks(self, end: str) -> list[str]:
        return [end] if end in self.plan.steps else self._expand(end)

    def _order_around_users_tasks(self) -> None:
        """Order our steps around the user's tasks.

        A task that makes files and needs no step may be generating sources, so it runs first. An upload waits for every
        other task.
        """
        needed = self.needed()
        generators = [
            name
            for name in needed
            if name in self._users and self._users[name].targets and self._users.keys() >= set(self.needed([name]))
        ]
        for name in needed:
            task = self.tasks[name]
            if isinstance(task, StepTask) and isinstance(task.step, GenCodeStep | ConfigureStep):
                task.task_dep += generators
            elif isinstance(task, StepTask) and name.startswith("upload:"):
                task.task_dep += [each for each in needed if each in self._users and name not in self.needed([each])]


def for_doits_own_commands(root: Path, user_tasks: Sequence[Task], names: Sequence[str]) -> list[Task]:
    """Return the tasks for doit's own commands, such as `help` and `ignore`."""
    session = Session(root, Options(), open_console(root, sys.stderr), read_only=True)
    planner = Planner(Project(root), session.options, session.machine, {task.name for task in user_tasks})
    steps = [name for name in names if ":" in name]
    return list(TaskGraph(planner, session, user_tasks, steps, lenient=True).tasks.values())
