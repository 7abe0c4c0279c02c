"""The verbs that answer a question instead of running steps."""

from collections.abc import Iterable, Sequence

from doit.dependency import Dependency
from msgspec.structs import replace

from doit_cross.config.ci import Style
from doit_cross.config.resolved import Suite
from doit_cross.engine.status import staleness_of
from doit_cross.engine.task_graph import TaskGraph
from doit_cross.model.errors import UsageError, did_you_mean
from doit_cross.model.options import Options
from doit_cross.model.results import StepResult
from doit_cross.plan.pipeline import EXTRACT
from doit_cross.plan.planner import Plan, Planner
from doit_cross.reports.text import one_line
from doit_cross.state.session import Session
from doit_cross.steps.style import StyleStep


def check(name: str, planner: Planner, session: Session) -> int:
    """Run one of the verbs in CHECKS, and return its exit code."""
    if name == "check_updates":
        from doit_cross.fetching.check_updates import check_updates

        fetches = planner.project.filled(session.machine, "fetch").fetch
        check_updates(session, fetches, move=session.options.update)
        return 0
    from doit_cross.ci.need import ci_is_needed

    options = session.options
    is_needed, reason = ci_is_needed(session.root, planner.project.settings.ci, options.since)
    if options.print_answer:
        print("true" if is_needed else "false")
        return 0
    print(one_line(f"CI is {'' if is_needed else 'not '}needed: {reason}"), flush=True)
    return 0 if is_needed else 1


def answer_why(query: str, graph: TaskGraph, records: Dependency, session: Session) -> list[StepResult]:
    """Print the answer to `why` or `graph`, and return it as step results for the summary."""
    from doit_cross.explain.graph import draw
    from doit_cross.explain.why import why

    names, staleness = graph.needed(), staleness_of(graph, records)
    _print(why(names, staleness) if query == "why" else draw(names, staleness, session.options.format))
    if query == "why":
        _print(f"skipped    {name}, {one_line(reason)}" for name, reason in graph.plan.unsupported.items())
    statuses = {name: staleness.of(name) for name in names}
    return [
        StepResult(
            task=name, status="fresh" if status.is_fresh else "planned", reason=status.summary, after=graph.after(name)
        )
        for name, status in statuses.items()
    ]


def answer_doctor(query: str, verbs: Sequence[str], planner: Planner, session: Session) -> int:
    """Run `doctor` or `devices` for the given verbs, or for all configured verbs if none is given."""
    for verb in verbs:
        if not planner.can_plan(verb):
            raise UsageError(f"there is no verb {verb}", did_you_mean(verb, planner.verbs))
    is_for_all, verbs = not verbs, verbs or planner.configured_verbs()
    session.machine.placeholders = False
    problems = planner.plan(verbs, lenient=True).problems
    session.machine.placeholders = True  # so that one missing tool does not hide a variant's other problems
    plan = planner.plan(verbs, lenient=True)
    settings = planner.project.settings
    if query == "doctor":
        from doit_cross.explain.doctor import doctor

        if not is_for_all and not any(isinstance(step, StyleStep) for step in plan.steps.values()):
            settings = replace(settings, style=Style())
        return doctor(session, settings, plan.builds, plan.suites, problems)
    from doit_cross.explain.devices import list_devices

    return list_devices(session, settings, plan.builds, session.options.devices)


def show(topics: Iterable[str], plan: Plan, session: Session) -> None:
    """Print the topics that a job's `show` key asks for."""
    for topic in topics:
        from doit_cross.explain.job_log import TOPICS

        for text in TOPICS[topic](session, plan.builds):
            session.console.note(text)


def narrow_to_build(graph: TaskGraph, options: Options) -> Suite:
    """Select only the steps that build the test or program for `debug`, and return its suite."""
    from doit_cross.steps.finish import ExecStep

    if options.wrapper:
        raise UsageError("debug cannot go with --wrapper", "leave out one of the two")
    running = [step for step in graph.plan.steps.values() if isinstance(step, ExecStep)]
    suites = [*graph.plan.suites, *(suite for step in running for suite in step.suites)]
    names_a_test = not all(suite.selections[0].is_everything for suite in suites)
    if len(suites) != 1 or names_a_test == bool(running or options.program) or graph.plan.has_packages:
        remedy = "write: doit debug --test_name=NAME, or doit debug --program=TARGET"
        raise UsageError("debug takes one test or one program, of one variant", remedy)
    if running:
        graph.selected = list(running[0].after)
        return suites[0]
    if suites[0].build.archived:
        graph.selected = [EXTRACT]
        return suites[0]
    building = graph.tasks[f"ninja:{suites[0].build.name}"]
    building.step = replace(building.step, named=tuple(suites), suites=())  # built, but not started
    graph.selected = [building.name]
    return suites[0]


def narrow_to_listing(graph: TaskGraph) -> None:
    """Select only the steps that must be done before the tests are known."""
    pushes = [name for name in graph.needed() if name.startswith("push:")]
    if not (pushes and graph.plan.suites):
        raise UsageError("--list needs a verb that tests", "write: doit test_arm --list; `doit list` shows the verbs")
    graph.selected = [*graph.checks, *dict.fromkeys(each for name in pushes for each in graph.after(name))]


def print_tests(plan: Plan, session: Session) -> None:
    """Print the selected tests of all variants. A dry run prints those that are known already."""
    from doit_cross.executor.discovery.selection import selected_groups
    from doit_cross.executor.suite import SuiteRuns, known_test_list

    names: dict[str, None] = {}
    for suite in plan.suites:
        run = session.service(SuiteRuns).of(suite)
        if test_list := known_test_list(session, suite) if session.read_only else run.test_list():
            groups = selected_groups(test_list, suite, session.options)
            selected = {name for group in groups for name in group.dependencies.keys() - group.brought}
            names |= {name: None for name in test_list.tests if name in selected}
    _print(map(one_line, names))


def print_matrix(verbs: Sequence[str], planner: Planner, session: Session) -> None:
    from doit_cross.ci.matrix import ci_matrix
    from doit_cross.plan.ci_entries import ci_entries

    entries = list(ci_entries(planner, verbs))
    print(ci_matrix(entries, planner.options.format))
    jobs = {entry.job for entry in entries}
    if waiting := next((entry for entry in entries if jobs.intersection(entry.needs)), None):
        problem = f"{waiting.job} needs {', '.join(waiting.needs)}, but the entries of one matrix run side by side"
        session.console.note(f"{problem}: print a matrix for each stage, with --stage=I/N")


def _print(lines: Iterable[str]) -> None:
    for line in lines:
        print(line)
