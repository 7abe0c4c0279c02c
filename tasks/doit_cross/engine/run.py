"""`doit VERB...`, which is doit's `run` command."""

import contextlib
import sys
from pathlib import Path
from typing import Any, TextIO

from doit import cmd_run
from msgspec.structs import replace

from doit_cross.config.project import Project
from doit_cross.config.resolved import Suite
from doit_cross.engine import queries
from doit_cross.engine.command import CrossCommand
from doit_cross.engine.command_line import ParsedArgs, as_typed, split
from doit_cross.engine.execution import Execution
from doit_cross.engine.finalize import Finalizer
from doit_cross.engine.flags import flags_help, report_options
from doit_cross.engine.loader import DEFAULT_VERB
from doit_cross.engine.task_graph import TaskGraph
from doit_cross.engine.tasks import StepTask, VerbTask
from doit_cross.engine.unused_flags import unused_flags
from doit_cross.model.errors import UsageError, did_you_mean
from doit_cross.model.options import Options
from doit_cross.plan.planner import Planner
from doit_cross.plan.verbs import CHECKS, QUERIES
from doit_cross.reports.summary_file import read_timings
from doit_cross.state.session import Session


class Run(CrossCommand, cmd_run.Run):
    """The `doit run` command. It decides whether the arguments ask for a run, a query or another command."""

    doc_purpose = "run verbs and tasks"
    doc_usage = "[FLAG...] VERB... [FLAG...]"

    def __init__(self, cmds: Any = None, **kwargs: Any) -> None:
        super().__init__(cmds=cmds, **kwargs)
        self._commands, self._arguments = cmds, kwargs
        self._finalizer = Finalizer()

    def get_reporters(self) -> dict[str, type]:
        """Return no reporters. doit's search for them is slow, so it is delayed until the user asks for one."""
        return {}

    def help(self) -> str:
        return f"{super().help()}\n\nFLAGS OF DOIT-CROSS (before, between or after the verbs)\n{flags_help()}"

    def parse_execute(self, in_args: list[str]) -> int:
        args = as_typed(in_args)
        parsed = split(args, self.cmdparser.options, {})
        if parsed.names and parsed.names[0] in self._commands:  # doit itself looks for a command only before any flag
            return self._run_other_command(parsed, args)
        if {"-h", "--help"} & set(parsed.unknown):
            print(self.help())
            return 0
        if any(name == "watch" for name, _ in parsed.flags):
            from doit_cross.engine.watch import WatchCommand

            return int(WatchCommand(cmds=self._commands, **self._arguments).parse_execute(in_args))
        reports = report_options(parsed.flags, Path.cwd())
        return self._finalizer.run(lambda: self.run_command(*self.read(args)), reports)

    def run_command(self, parsed: ParsedArgs, options: Options, params: Any) -> int:
        self._finalizer.identify(Path.cwd(), options)
        users = {task.name for task in self.loader.user_tasks(self, [])}
        if any(name in QUERIES or name in CHECKS for name in parsed.names):  # a job of that name wins, as a task does
            users.update(Project(Path.cwd()).settings.jobs)
        if options.timings and options.shard:
            read_timings(options.timings)  # a bad file is refused before anything is built
        asked = [name for name in parsed.names if name in QUERIES and name not in users]
        if len(asked) > 1:
            raise UsageError(f"{' and '.join(asked)} cannot go together", "run them one by one")
        query, names = "".join(asked), [name for name in parsed.names if name not in asked]
        options = replace(options, rerun=options.rerun or params["always"], always=params["always"])
        only_checks = bool(names) and all(name in CHECKS and name not in users for name in names) and not options.update
        only_answers = only_checks or query not in ("", "debug")
        is_exec = "exec" in names and bool(options.program)  # stdout is then the program's
        stream = sys.stderr if only_answers or is_exec or options.list_tests else self._stream(params)
        with contextlib.ExitStack() as signals:
            signals.enter_context(self._finalizer.interrupts.handled())
            with self.open_session(options, params, read_only=only_answers or options.dry_run, stream=stream) as opened:
                session, planner = opened
                self._finalizer.session = session
                self._finalizer.summary.jobs = sorted(planner.project.settings.jobs.keys() & set(names))
                if query == "debug":
                    verb = "exec" if options.program else DEFAULT_VERB
                    is_hidden = verb in planner.user_tasks or (options.program and verb in users)
                    verbs = names or [f"debug:{verb}" if is_hidden else verb]
                    suite = queries.narrow_to_build(self.build_graph(planner, session, verbs), options)
                    self._note_unused_flags(parsed, session, query)
                    return self._run(parsed, params, planner, session) or self._debug(session, suite, signals)
                if query:
                    code = self._answer(query, names, planner, session)
                    self._note_unused_flags(parsed, session, query)
                    return code
                self.build_graph(planner, session, names or params["default_tasks"])
                self._note_unused_flags(parsed, session, query)
                if options.list_tests:
                    return self._list(parsed, params, planner, session)
                return self._run(parsed, params, planner, session)

    def _note_unused_flags(self, parsed: ParsedArgs, session: Session, query: str) -> None:
        graph: TaskGraph | None = getattr(self, "graph", None)
        verbs = [query]
        if graph:
            verbs += graph.checks
            if any(not isinstance(graph.tasks[name], StepTask | VerbTask) for name in graph.needed()):
                verbs.append("task")
        for note in unused_flags((name for name, _ in parsed.flags), graph.plan.requests if graph else (), verbs):
            session.console.note(note)

    def _list(self, parsed: ParsedArgs, params: Any, planner: Planner, session: Session) -> int:
        queries.narrow_to_listing(self.graph)
        code = self._run(parsed, params, planner, session)
        if not (code or self._finalizer.summary.exit_code or self._finalizer.interrupts.exit_code):
            self._finalizer.shows_final_summary = False
            queries.print_tests(self.graph.plan, session)
        return code

    def _answer(self, query: str, names: list[str], planner: Planner, session: Session) -> int:
        if query in ("doctor", "devices"):
            return queries.answer_doctor(query, names, planner, session)
        if query == "ci_matrix":
            queries.print_matrix(names, planner, session)
        else:
            graph = self.build_graph(planner, session, names or [DEFAULT_VERB])
            self._finalizer.summary.steps = queries.answer_why(query, graph, self.dep_manager, session)
        return 0

    def _run(self, parsed: ParsedArgs, params: Any, planner: Planner, session: Session) -> int:
        execution = Execution(self.graph, planner, session, self._finalizer)
        if session.options.dry_run:
            execution.show()
            return 0
        self.graph.check_test_lists()
        if session.options.baseline and self.graph.plan.has_packages:
            from doit_cross.steps.package_baseline import check_baseline

            check_baseline(session)  # before anything is built
        for name in self.graph.checks:
            if code := queries.check(name, planner, session):
                return code
        if self.graph.selected != self.graph.checks:
            self.execute(params, [])
            execution.run(parsed, params, self.dep_manager, self._users_reporter(params))
        return 0

    def _execute(self) -> None:
        """Do nothing. We call doit's `execute` only for its setup, which applies the rest of DOIT_CONFIG."""

    def _debug(self, session: Session, suite: Suite, signals: contextlib.ExitStack) -> int:
        from doit_cross.explain.debug import debug

        if self._finalizer.summary.exit_code or self._finalizer.interrupts.exit_code or session.options.dry_run:
            return 0
        self._finalizer.shows_final_summary = False
        signals.close()  # from here on, the debugger handles Ctrl-C
        return debug(session, suite)

    def _users_reporter(self, params: Any) -> Any:
        reporter = params["reporter"]
        if reporter == "console":
            return None
        if isinstance(reporter, str):
            known = super().get_reporters()
            if reporter not in known:
                raise UsageError(f"there is no reporter {reporter}", did_you_mean(reporter, known))
            reporter = known[reporter]
        is_class = isinstance(reporter, type)
        return reporter(self.outstream, {"failure_verbosity": params["failure_verbosity"]}) if is_class else reporter

    def _stream(self, params: Any) -> TextIO:
        """Return the console's stream, which is stderr if the user's own reporter writes to the output."""
        if isinstance(params["outfile"], str):
            self.outstream = open(params["outfile"], "w", encoding="utf-8", buffering=1)  # noqa: SIM115
        stream: TextIO = self.outstream if params["reporter"] == "console" else sys.stderr
        return stream

    def _run_other_command(self, parsed: ParsedArgs, args: list[str]) -> int:
        name = parsed.names[0]
        command = self._commands.get_plugin(name)(cmds=self._commands, **self._arguments)
        typed = [*args]
        typed.remove(name)
        return int(command.parse_execute(typed if isinstance(command, CrossCommand) else parsed.names[1:]) or 0)
