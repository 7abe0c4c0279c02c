"""The summary that is printed at the end of a run."""

from collections import Counter
from collections.abc import Iterator, Sequence

from doit_cross.model.results import FAILURES, Summary, TestResult
from doit_cross.reports import totals
from doit_cross.reports.benchmarks import benchmark_lines
from doit_cross.reports.comparisons import comparison_lines
from doit_cross.reports.text import counted, duration, one_line, size
from doit_cross.state.signature import summarize

_MOST_NAMES = 10


def final_summary(summary: Summary) -> Iterator[tuple[str, str]]:
    """Yield each line's label and text."""
    if summary.merged:
        commit = f" of commit {summary.commit[:12]}" if summary.commit else ""
        yield "merged", counted(len(summary.merged), "run") + commit
    if summary.steps:
        yield "steps", totals.step_counts(summary.steps)
    if summary.tests:
        yield "tests", totals.verdict_counts(summary.tests)
    if sources := Counter(test.source for test in summary.tests if test.cached and test.source):
        yield "shared", _listed([f"{count} from {source}" for source, count in sources.items()])
    if host_only := sum(test.host_only for test in summary.tests):
        yield "local", f"{counted(host_only, 'test')} started no target program, and ran only on this host"
    if backends := Counter(test.backend for test in summary.tests if test.backend):
        yield "backends", ", ".join(f"{name} ({counted(count, 'test')})" for name, count in backends.items())
    if rate := totals.ccache_rate(summary):
        yield "ccache", rate
    moved = ((totals.total(summary, f"bytes_{way}"), way) for way in ("downloaded", "pushed"))
    if traffic := ", ".join(f"{size(count)} {way}" for count, way in moved if count):
        yield "data", traffic
    for package in summary.packages:
        yield "package", f"{one_line(package.file)} ({size(package.size)})"
    for comparison in summary.comparisons:
        yield "baseline", "\n".join(comparison_lines(comparison))
    if summary.findings or summary.unchecked or summary.comparisons:
        unchecked = f", {len(summary.unchecked)} unchecked" if summary.unchecked else ""
        yield "audit", counted(len(summary.findings), "finding") + unchecked
    if summary.benchmarks:
        yield "bench", "\n".join(benchmark_lines(summary.benchmarks))
    yield from _problems(summary)
    code = f" (exit {summary.exit_code})" if summary.exit_code else ""
    saved = totals.seconds_saved(summary)
    saving = f", {duration(saved)} saved" if saved >= 0.005 else ""
    yield "result", f"{totals.ending(summary)}{code} in {duration(summary.seconds)}{saving}"


def _problems(summary: Summary) -> Iterator[tuple[str, str]]:
    spread = totals.on_several_devices(summary.tests)
    if lines := _by_variants([test for test in summary.tests if totals.is_excused(test)], spread):
        yield "excused", "in quarantine: " + "\n".join(lines)
    counting = [test for test in summary.tests if not totals.is_excused(test)]
    for status in ("flaky", "not_run", *FAILURES):
        if lines := _by_variants([test for test in counting if test.status == status], spread):
            yield status.replace("_", " "), "\n".join(lines)
    if tasks := [totals.step_name(step) for step in totals.failed_steps(summary)]:
        yield "failed", _listed(tasks)
    for error in summary.errors:
        yield "error", error


def _by_variants(tests: Sequence[TestResult], spread: set[tuple[str, str]]) -> list[str]:
    """Group tests by where they had this status, so that a problem of one variant or device stands out."""
    variants: dict[str, set[str]] = {}
    for test in tests:
        device = f" on {test.device}" if (test.name, test.variant) in spread and test.device else ""
        variants.setdefault(test.name, set()).add(test.variant + device)
    alike: dict[str, list[str]] = {}
    for name, its in sorted(variants.items()):
        alike.setdefault(", ".join(sorted(its)), []).append(name)
    lines = [f"{_listed(names)} [{where}]" for where, names in alike.items()]
    return [*lines[:_MOST_NAMES], "..."] if lines[_MOST_NAMES:] else lines


def _listed(names: Sequence[str]) -> str:
    return summarize(list(map(one_line, names)), _MOST_NAMES)
