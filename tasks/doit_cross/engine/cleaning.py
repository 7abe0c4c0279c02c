"""`doit clean` and `doit forget`. A verb means its final steps, and no argument means every task."""

from typing import Any

from doit import cmd_clean, cmd_forget
from msgspec.structs import replace

from doit_cross.cmake.presets import preset_names
from doit_cross.engine.command import CrossCommand
from doit_cross.engine.command_line import ParsedArgs
from doit_cross.engine.step_index import StepIndex
from doit_cross.engine.tasks import StepTask
from doit_cross.model.options import Options
from doit_cross.plan.planner import Planner
from doit_cross.state.session import Session
from doit_cross.system.files import resolve


class _CleanupCommand(CrossCommand):
    """The base of `clean` and `forget`, which choose their tasks in the same way."""

    def chosen(self, planner: Planner, session: Session, names: list[str], *, with_dependencies: bool) -> list[str]:
        """Return the names of the tasks to act on, in dependency order."""
        users = [task.name for task in self.loader.user_tasks(self, [])]
        graph = self.build_graph(
            planner, session, names or [*StepIndex(planner, session).verb_names(), *users], lenient=True
        )
        needed, named = graph.needed(), {*graph.selected, *graph.working(graph.selected)}
        idle = [name for name in graph.selected if name in users and name not in needed]
        return [*(name for name in needed if with_dependencies or not names or name in named), *idle]

    def forget(self, name: str) -> None:
        task = self.graph.tasks[name]
        self.dep_manager.remove(name)
        if isinstance(task, StepTask):
            task.step.forget(task.context())


class Clean(_CleanupCommand, cmd_clean.Clean):
    """The `doit clean` command, which removes the files that steps made."""

    doc_description = "With no task, everything that doit-cross made is removed. Other files are never removed."

    def run_command(self, parsed: ParsedArgs, options: Options, params: Any) -> int:
        is_dry = params["dryrun"] or options.dry_run
        with self.open_session(options, params, read_only=is_dry) as (session, planner):
            session.machine.placeholders = True  # cleaning needs no toolchain
            names = [] if params["cleanall"] else parsed.names
            source = resolve(session.root, planner.project.settings.cmake.source)
            presets = [] if names or options.preset else preset_names(source)
            planners = (
                Planner(planner.project, replace(options, preset=each), session.machine, planner.user_tasks)
                for each in presets
            )
            done: set[str] = set()
            for each in (*planners, planner):
                chosen = self.chosen(each, session, names, with_dependencies=params["cleandep"])
                for name in (name for name in reversed(chosen) if name not in done):
                    done.add(name)
                    self.graph.tasks[name].clean(self.outstream, is_dry)
                    if params["cleanforget"] and not is_dry:
                        self.forget(name)
        return 0


class Forget(_CleanupCommand, cmd_forget.Forget):
    """The `doit forget` command, which drops the records of steps so that they run again."""

    def run_command(self, parsed: ParsedArgs, options: Options, params: Any) -> int:
        if params["forget_disable_default"] and not (parsed.names or params["forget_all"]):
            self.outstream.write("no task was named: name one, or use --all\n")
            return 0
        with self.open_session(options, params, read_only=options.dry_run) as (session, planner):
            session.machine.placeholders = True
            names = [] if params["forget_all"] else parsed.names
            for name in self.chosen(planner, session, names, with_dependencies=params["forget_sub"]):
                self.outstream.write(f"forgetting {name}\n")
                self.forget(name)
            if not names:
                self.dep_manager.remove_all()
        return 0
