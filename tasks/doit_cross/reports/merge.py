"""Joins the summaries of shards and jobs into the one that a single run would have written."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from doit_cross.model.errors import CrossError, Failed, Unavailable, UsageError
from doit_cross.model.results import ALL_SKIPPED, MergedRun, Summary, TestResult
from doit_cross.reports.text import counted
from doit_cross.state.signature import summarize

T = TypeVar("T")
_MOST_NAMED = 10


def merge(runs: Mapping[str, Summary]) -> Summary:
    """Join summaries, given by their files' names. What is wrong with the set goes into `errors` and the exit code."""
    parts = [_without_skip_error(each) for each in runs.values()]
    merged = Summary(
        project=next((each.project for each in parts if each.project), ""),
        date=min((each.date for each in parts if each.date), default=""),
        merged=[run for file, each in runs.items() for run in each.merged or [_described(file, each)]],
        exit_code=max(map(_exit_code, parts), default=0),
        seconds=max((each.seconds for each in parts), default=0.0),
        steps=[
            replace(step, log="", all_shards={}, shard=step.shard or each.shard)
            for each in parts
            for step in each.steps
        ],
        tests=[_without_logs(test) for each in parts for test in each.tests],
        findings=_distinct(each.findings for each in parts),
        unchecked=_distinct(each.unchecked for each in parts),
        packages=_distinct(each.packages for each in parts),
        comparisons=_distinct(each.comparisons for each in parts),
        benchmarks=[benchmark for each in parts for benchmark in each.benchmarks],
        errors=_distinct(each.errors for each in parts),
    )
    commits = {each.commit: file for file, each in runs.items() if each.commit}
    if len(commits) > 1:
        named = ", ".join(f"{file} is of {commit[:12]}" for commit, file in commits.items())
        add_error(merged, UsageError(f"the summaries are of different commits: {named}", "merge those of one commit"))
    else:
        merged.commit = "".join(commits)
    for file in (file for file, each in runs.items() if any(step.status == "planned" for step in each.steps)):
        add_error(merged, Unavailable(f"{file} is of a run that only planned its steps", "run without --dry-run"))
    for file in (file for file, each in runs.items() if "--list" in each.command.partition(" -- ")[0].split()):
        add_error(merged, Unavailable(f"{file} is of a run that only listed its tests", "run without --list"))
    for gap in _missing_kinds(parts):
        add_error(merged, Unavailable(gap, "give each shard of --each_device a device of every kind"))
    gaps = list(dict.fromkeys(_missing_shards(parts)))
    for gap in gaps:
        add_error(merged, Unavailable(gap, "give merge one summary from each shard"))
    if lost := list(_missing_tests(parts)):
        merged.tests += lost
        remedy = "" if gaps else "give every shard the same selection, and the same file for --timings"
        names = summarize([test.name for test in lost])
        add_error(merged, Unavailable(f"no shard reports {counted(len(lost), 'test')}: {names}", remedy))
    if {test.status for test in merged.tests if not test.brought} == {"skipped"}:
        add_error(merged, Unavailable(ALL_SKIPPED))
    return merged


def add_error(summary: Summary, error: CrossError) -> None:
    summary.errors.append(str(error))
    summary.exit_code = max(summary.exit_code, error.exit_code)


def _described(file: str, run: Summary) -> MergedRun:
    return MergedRun(file=file, command=run.command, exit_code=run.exit_code, seconds=run.seconds)


def _without_skip_error(run: Summary) -> Summary:
    """Take back a shard's complaint that all its tests were skipped. Only all shards together can tell that."""
    if run.shard and run.exit_code == Unavailable.exit_code and [*map(_first_line, run.errors)] == [ALL_SKIPPED]:
        return replace(run, errors=[], exit_code=max((step.exit_code for step in run.steps), default=0))
    return run


def _first_line(text: str) -> str:
    return text.partition("\n")[0]


def _exit_code(run: Summary) -> int:
    """Return a run's exit code. A summary that does not state it is judged by its results."""
    if run.exit_code:
        return run.exit_code
    if any(test.status == "not_run" and not test.quarantined for test in run.tests):
        return Unavailable.exit_code
    has_failed = any(test.fails_the_run for test in run.tests) or any(step.status == "failed" for step in run.steps)
    return Failed.exit_code if has_failed or run.findings else 0


def _without_logs(test: TestResult) -> TestResult:
    """Drop the paths of a test's logs. They are another machine's, and a file at that path here is not its log."""
    return replace(test, log="", earlier_attempts=tuple(replace(each, log="") for each in test.earlier_attempts))


def _distinct(lists: Iterable[Iterable[T]]) -> list[T]:
    return list(dict.fromkeys(item for items in lists for item in items))


def _missing_shards(runs: Sequence[Summary]) -> Iterator[str]:
    """Yield what is missing. Each job and variant needs all its shards, as often as it has any one of them."""
    seen: dict[tuple[str, int], Counter[int]] = defaultdict(Counter)
    for run in (run for run in runs if run.shard):
        index, total = map(int, run.shard.split("/"))
        tested = [step.task.removeprefix("run:") for step in run.steps if step.task.startswith("run:")]
        variants = {name.partition("@")[0] for name in (*tested, *(test.variant for test in run.tests))}
        for variant in sorted(variants) or [""]:
            seen[" ".join(filter(None, (*run.jobs, variant))), total][index] += 1
    for (subject, total), counts in seen.items():
        commonest, most = counts.most_common(1)[0]
        lacking = (f"{index}/{total}" for index in range(1, total + 1) if counts[index] < most)
        if names := [name for _, name in zip(range(_MOST_NAMED + 1), lacking, strict=False)]:
            listed = ", ".join(names[:_MOST_NAMED]) + (", ..." if names[_MOST_NAMED:] else "")
            why = f", since {commonest}/{total} is there {most} times" if most > 1 else ""
            yield f"shard {listed}{f' of {subject}' if subject else ''} is missing{why}"


def _missing_kinds(runs: Sequence[Summary]) -> Iterator[str]:
    """Yield each kind of device that one shard of a job had, and another lacked."""
    steps = [(run, step) for run in runs if run.shard for step in run.steps if step.device_kinds]
    for run, step in steps:
        alike = (each for other, each in steps if (other.jobs, each.task) == (run.jobs, step.task))
        for kind in sorted({kind for each in alike for kind in each.device_kinds}.difference(step.device_kinds)):
            yield f"shard {run.shard} of {step.task.removeprefix('run:')} did not run on {kind}"


def _missing_tests(runs: Sequence[Summary]) -> Iterator[TestResult]:
    """Yield a result for each test that a job selected, and that none of its shards reports."""
    selected: set[tuple[tuple[str, ...], str, str]] = set()
    reported: set[tuple[tuple[str, ...], str, str]] = set()
    for run in (run for run in runs if run.shard):
        job = tuple(run.jobs)
        reported.update((job, test.variant, test.name) for test in run.tests)
        for step in run.steps:
            selected.update((job, variant, name) for variant, names in step.all_shards.items() for name in names)
    for _, variant, name in sorted(selected - reported):
        yield TestResult(name=name, variant=variant, device="", status="not_run", message="no shard reports it")
