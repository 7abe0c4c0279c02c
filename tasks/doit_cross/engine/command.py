"""The base of our five doit commands: the command line, the session and the project's lock."""

import contextlib
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from doit.cmd_base import DoitCmdBase
from doit.task import Task

from doit_cross.config.project import Project
from doit_cross.engine import backend
from doit_cross.engine.backend import Backend, content_checker
from doit_cross.engine.command_line import ParsedArgs, as_typed, refuse_unknown, split
from doit_cross.engine.flags import parse_options
from doit_cross.engine.loader import DEFAULT_VERB
from doit_cross.engine.run_variants import CommandLine, run_variants
from doit_cross.engine.task_graph import TaskGraph
from doit_cross.engine.tasks import StepDependency
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.model.options import Options
from doit_cross.plan.planner import Planner
from doit_cross.reports.console import open_console
from doit_cross.reports.text import complain
from doit_cross.state.journal import recover
from doit_cross.state.session import Session
from doit_cross.system.files import remove, write_if_changed
from doit_cross.system.locks import locked
from doit_cross.system.processes import start_watchdog, stop_watchdog

_RUNNING_IN = "DOIT_CROSS_RUNNING_IN"


class CrossCommand(DoitCmdBase):
    """A doit command that accepts our flags, opens a session and builds the task graph."""

    graph: TaskGraph
    dep_manager: Any

    def parse_execute(self, in_args: list[str]) -> int:
        try:
            return self.run_command(*self.read(as_typed(in_args)))
        except (CrossError, OSError) as error:
            return complain(error)
        except KeyboardInterrupt:
            return 130

    def get_backends(self) -> dict[str, type]:
        """Return only our backend. doit's search for others would read every installed package's metadata."""
        return {backend.NAME: Backend}

    def run_command(self, parsed: ParsedArgs, options: Options, params: Any) -> int:
        raise NotImplementedError

    def read(self, args: Sequence[str]) -> tuple[ParsedArgs, Options, Any]:
        """Load `dodo.py`, and split the arguments into tasks, our options and doit's options."""
        typed_in, known = Path.cwd(), self.cmdparser.options
        # A user's task may have options of its own, so the line is read again once the tasks are known.
        first = split(args, known, {})
        run_variants.guess(CommandLine(first.flags, first.names or [DEFAULT_VERB], typed_in))
        user_tasks = self._load(args, first)
        parsed = split(args, known, user_tasks)
        refuse_unknown(parsed, known)
        params = self._params(parsed.doit_options)
        params.update_defaults(self.loader.load_doit_config())
        options = parse_options(parsed.flags, typed_in, parsed.arguments)
        if run_variants.settle(
            CommandLine(parsed.flags, parsed.names or params["default_tasks"], typed_in, user_tasks)
        ):
            os.chdir(typed_in)
            self.loader.unload(run_variants.askers)
            self._load(args, first)
        return parsed, options, params

    def _load(self, args: Sequence[str], parsed: ParsedArgs) -> dict[str, Task]:
        """Load `dodo.py`, and return its tasks by name."""
        of_loader = {option["name"] for option in self.loader.cmd_options}
        self.loader.setup(self._params([each for each in parsed.doit_options if each[0] in of_loader]))
        taken = {arg for _, typed in parsed.doit_options for arg in typed}
        theirs = [arg for arg in args if arg in parsed.unknown or not (arg.startswith("-") or arg in taken)]
        return {task.name: task for task in self.loader.user_tasks(self, theirs)}

    @contextlib.contextmanager
    def open_session(
        self, options: Options, params: Any, *, read_only: bool, stream: TextIO | None = None
    ) -> Iterator[tuple[Session, Planner]]:
        """Open a session and its planner. The project is locked unless the session is read-only."""
        root = Path.cwd()
        os.environ["PWD"] = str(root)  # otherwise CMake would write paths through a symbolic link to here
        project = Project(root)
        console = open_console(root, stream or sys.stderr, verbose=params.get("verbosity") == 2)
        session = Session(root, options, console, read_only=read_only)
        with contextlib.nullcontext() if read_only else _workspace_lock(session), contextlib.closing(session):
            os.environ[_RUNNING_IN] = str(root)  # for `why` too, which must see the environment that a run has
            checker = params["check_file_uptodate"]
            self.dep_manager = StepDependency(
                session,
                checker_cls=content_checker(session.digests) if checker == "md5" else self.get_checker_cls(checker),
                codec_cls=self.get_codec_cls(params["codec_cls"]),
            )
            user_tasks = {task.name for task in self.loader.user_tasks(self, [])}
            yield session, Planner(project, options, session.machine, user_tasks)

    def build_graph(
        self, planner: Planner, session: Session, names: Sequence[str], *, lenient: bool = False
    ) -> TaskGraph:
        self.graph = TaskGraph(planner, session, self.loader.user_tasks(self, []), names, lenient=lenient)
        return self.graph

    def _params(self, given: Sequence[tuple[str, list[str]]]) -> Any:
        params, _ = self.cmdparser.parse([arg for _, typed in given for arg in typed])
        params.update(self.opt_vals)
        return params


@contextlib.contextmanager
def _workspace_lock(session: Session) -> Iterator[None]:
    """Lock the project's folder, so that a second run there waits for the first."""

    def on_wait() -> None:
        if os.environ.get(_RUNNING_IN) == str(session.root):
            raise UsageError("a task started doit in the folder where it is running", "name the verb in task_dep")
        session.console.note("waiting for another run in this folder to end")

    if not session.state.is_dir():
        remove(session.state)
    with locked(session.state / "lock", on_wait) as lock:
        write_if_changed(session.state / ".gitignore", b"*\n")
        start_watchdog(lock)
        try:
            recover(session)
            # A killed run's tests and profiler may have left copies of a program's memory.
            for folder in (*session.state.glob("watch/test.*"), *session.state.glob("results/*/*.d")):
                remove(folder)
            yield
        finally:
            stop_watchdog()
