"""The `--report` page: one HTML file that loads nothing and runs no script."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from doit_cross.model.results import FAILURES, WORST_FIRST, Benchmark, FailedAttempt, Finding, Summary, TestResult
from doit_cross.reports import totals
from doit_cross.reports.benchmarks import by_conditions, comparison, ratio_chart, time_of
from doit_cross.reports.comparisons import comparison_html
from doit_cross.reports.logs import Logged, excerpt, output_of
from doit_cross.reports.markup import Html, joined, tag
from doit_cross.reports.text import counted, duration, size
from doit_cross.reports.timeline import critical_path
from doit_cross.system.files import display_path

_HEAD = Html(
    '<meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">'
    """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">"""
)
_FAILED_LOG_BYTES = 256 << 10
_PASSED_LOG_BYTES = 16 << 10
_ALL_LOGS_BYTES = 32 << 20
_MOST_OPEN = 10
_MOST_ROWS = 30


def html_report(summary: Summary, root: Path) -> str:
    title = f"{summary.project or root.name}: {totals.ending(summary)}"
    style = Html(Path(__file__).with_name("page.css").read_text())
    logs = _Logs(summary, root)
    body = tag(
        "body",
        tag("h1", title, class_="failed" if summary.exit_code else "passed"),
        tag("p", f"Exit code {summary.exit_code}, after {duration(summary.seconds)}.", class_="quiet"),
        *_origin(summary),
        tag("dl", *(tag("div", tag("dt", name), tag("dd", value)) for name, value in _figures(summary) if value)),
        _section("errors", "Errors", *(tag("pre", error, class_="excerpt") for error in summary.errors)),
        _section("troubles", "What did not pass", _failed_steps(summary), _problem_tests(summary.tests)),
        _section("models", "Tests by model", *_by_model(summary.tests)),
        _section("runs", "Merged runs", _merged_runs(summary)),
        _section("benchmarks", "Benchmarks", *_benchmarks(summary.benchmarks)),
        _section("baseline", "Changes since the baseline", *map(comparison_html, summary.comparisons)),
        _section("timeline", "Timeline", *_timeline(summary, logs)),
        _section("tests", "Tests", *_tests(summary.tests, logs)),
        _section("findings", "Audit findings", _findings(summary.findings)),
        _section("unchecked", "Not checked by the audit", _findings(summary.unchecked)),
        _section("packages", "Packages", _packages(summary)),
    )
    head = tag("head", _HEAD, tag("title", title), tag("style", style))
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


class _Logs:
    """The logs of a report. They share a size budget, so that a page with thousands of tests still opens."""

    def __init__(self, summary: Summary, root: Path) -> None:
        self._root = root
        attempts = (each for test in summary.tests for each in test.earlier_attempts)
        results: list[Logged] = [*summary.steps, *summary.tests, *attempts]
        wanted = sum(self._allowance(result) for result in results if result.log or result.output)
        self._share = min(1.0, _ALL_LOGS_BYTES / max(1, wanted))

    def of(self, result: Logged) -> Iterator[Html]:
        is_failure = result.status in FAILURES
        if is_failure and (lines := excerpt(result, self._root).lines):
            yield tag("pre", "\n".join(lines), class_="excerpt")
        if not isinstance(result, FailedAttempt) and result.repeat and result.status not in ("passed", "ran", "fresh"):
            yield tag("p", "Repeat: ", tag("code", result.repeat, class_="command"))
        if result.log or result.output:
            text = output_of(result, self._root, int(self._allowance(result) * self._share))
            name = joined("Log: ", tag("code", display_path(result.log, self._root))) if result.log else "Output"
            log = tag("pre", text, class_="log") if text else ""
            yield tag("details", tag("summary", name), log) if is_failure and log else joined(tag("p", name), log)

    @staticmethod
    def _allowance(result: Logged) -> int:
        return _FAILED_LOG_BYTES if result.status in FAILURES else _PASSED_LOG_BYTES


def _origin(summary: Summary) -> Iterator[Html]:
    facts = {"Commit": summary.commit, "Shard": summary.shard, "Date": summary.date, "Command": summary.command}
    return (tag("p", f"{name}: ", tag("code", value), class_="quiet") for name, value in facts.items() if value)


def _merged_runs(summary: Summary) -> str:
    rows = [
        (tag("code", run.file), tag("code", run.command), str(run.exit_code), duration(run.seconds))
        for run in summary.merged
    ]
    return _table(("Summary", "Command", "Exit code", "Time"), rows)


def _by_model(tests: Sequence[TestResult]) -> Iterator[str]:
    """Yield a grid for each variant of which a test ran on several models. The worst rows come first."""
    for variant in sorted({test.variant for test in tests}):
        own = [test for test in tests if test.variant == variant and not test.host_only]
        if not totals.on_several_devices(own):
            continue
        heading_of = _headings(own)
        grid: dict[str, dict[str, list[TestResult]]] = {}
        for test in sorted(own, key=lambda test: (WORST_FIRST.index(test.status), test.name)):
            grid.setdefault(test.name, {}).setdefault(heading_of[test.model, test.device], []).append(test)
        headings = sorted(set(heading_of.values()))
        rows = [(tag("code", name), *(_cell(row.get(each, ())) for each in headings)) for name, row in grid.items()]
        yield tag("h3", variant)
        yield _table(("Test", *headings), rows)


def _headings(tests: Sequence[TestResult]) -> dict[tuple[str, str], str]:
    """Return the column for each model and device. Twins share one, and a device that ran all the tests has its own."""
    count, headings = len({test.name for test in tests}), {}
    ran = Counter((test.model, test.device) for test in tests)
    devices = Counter(model for model, _ in ran)
    for (model, device), its_count in ran.items():
        is_apart = model and devices[model] > 1 and its_count == count
        headings[model, device] = f"{model} ({device})" if is_apart else model or device or "no device"
    return headings


def _cell(results: Sequence[TestResult]) -> Html:
    """Return a test's status on one model. Devices of one model may have different system images."""
    if len(results) == 1:
        return _badge(results[0].status)
    return joined(*(tag("div", _badge(each.status), f" {each.device}") for each in results))


def _figures(summary: Summary) -> Iterator[tuple[str, str]]:
    yield "Tests", totals.verdict_counts(summary.tests)
    yield "Steps", totals.step_counts(summary.steps)
    yield "Time saved", duration(saved) if (saved := totals.seconds_saved(summary)) else ""
    yield "ccache", totals.ccache_rate(summary)
    for way in ("pushed", "downloaded"):
        if any(f"bytes_{way}" in step.figures for step in summary.steps):
            yield way.capitalize(), size(totals.total(summary, f"bytes_{way}"))
    yield "Audit", counted(len(summary.findings), "finding") if summary.findings or summary.packages else ""


def _failed_steps(summary: Summary) -> str:
    rows = [
        (tag("code", totals.step_name(step)), step.error.partition("\n")[0]) for step in totals.failed_steps(summary)
    ]
    return _table(("Step", "Error"), rows)


def _problem_tests(tests: Sequence[TestResult]) -> str:
    """Return a table of failed and flaky tests by variant, which shows whether a problem affects only one."""
    badges = {}
    for test in sorted(tests, key=lambda test: -WORST_FIRST.index(test.status)):  # of several devices, the worst
        badges[test.name, test.variant] = joined(_badge(test.status), " quarantined" if test.quarantined else "")
    variants = sorted({test.variant for test in tests})
    names = sorted({test.name for test in tests if test.status in (*FAILURES, "flaky")})
    rows = [(tag("code", name), *(badges.get((name, each), "") for each in variants)) for name in names[:_MOST_ROWS]]
    more = [(f"and {len(names) - _MOST_ROWS} more",)] if names[_MOST_ROWS:] else []
    return _table(("Test", *variants), [*rows, *more])


def _timeline(summary: Summary, logs: _Logs) -> Iterator[Html]:
    failed = totals.failed_steps(summary)
    path = [] if summary.merged else critical_path(summary.steps)  # each of those runs has its own
    if path:
        yield tag("p", "Critical path (outlined): ", " → ".join(path), class_="quiet")
    length = max([summary.seconds, *(step.started + step.seconds for step in summary.steps)]) or 1
    for step in sorted(summary.steps, key=lambda step: (step.status == "skipped", step.started)):
        bar = tag(
            "span",
            class_=f"bar {step.status}{' critical' if step.task in path else ''}",
            style=f"left:{step.started / length:.2%};width:{step.seconds / length:.2%}",
        )
        track = tag("span", "" if step.status in ("skipped", "planned") else bar, class_="track")
        figures = ", ".join(
            f"{name.replace('_', ' ')}: {size(value) if name.startswith('bytes') else f'{value:g}'}"
            for name, value in step.figures.items()
        )
        commands = "" if step.log else "\n".join(map(shlex.join, step.commands))
        details = [*_paragraphs(step.reason, step.error, figures), tag("pre", commands) if commands else ""]
        yield _row(
            step.status, totals.step_name(step), track, step.seconds, [*details, *logs.of(step)], is_open=step in failed
        )


def _tests(tests: Sequence[TestResult], logs: _Logs) -> Iterator[Html]:
    opened = 0
    for (variant, device), group in totals.by_variant_and_device(tests).items():
        models = ", ".join(sorted({test.model for test in group if test.model}))
        heading = " ".join(filter(None, (variant, device and f"on {device}", models and f"({models})"))) + " "
        yield tag("h3", heading, tag("span", totals.verdict_counts(group), class_="quiet"))
        for test in sorted(group, key=lambda test: WORST_FIRST.index(test.status)):
            why = totals.why_not_passed(test)
            remarks = (
                why.partition("\n")[0],
                totals.where_from(test),
                test.quarantined and f"quarantined: {test.quarantined}",
                f"backend {test.backend}" if test.backend else "",
                f"{test.runs} runs" if test.runs > 1 else "",
                f"{test.attempts} attempts" if test.attempts > 1 else "",
                counted(len(test.cases), "case") if test.cases else "",
            )
            remark = tag("span", " · ".join(filter(None, remarks)), class_="quiet")
            notes = (
                why if "\n" in why else "",
                test.hint and f"Hint: {test.hint}",
                test.reason and f"Why it ran: {test.reason}",
            )
            cases = [(_badge(case.status), case.name, duration(case.seconds)) for case in test.cases]
            details = [*_paragraphs(*notes), *logs.of(test), _table(("Status", "Case", "Time"), cases)]
            for number, attempt in enumerate(test.earlier_attempts, 1):
                said = f" after {duration(attempt.seconds)}{attempt.message and f': {attempt.message}'}"
                details += [tag("p", f"Attempt {number}: ", _badge(attempt.status), said), *logs.of(attempt)]
            opened += test.status in FAILURES
            is_open = test.status in FAILURES and opened <= _MOST_OPEN
            yield _row(test.status, test.name, remark, test.seconds, details, is_open=is_open)


def _benchmarks(benchmarks: Sequence[Benchmark]) -> Iterator[str]:
    for heading, group in by_conditions(benchmarks).items():
        rows = [
            (
                tag("code", each.name),
                time_of(each.seconds),
                _badge(each.status),
                ratio_chart(each, group),
                comparison(each),
            )
            for each in group
        ]
        yield tag("h3", heading)
        yield _table(("Benchmark", "Time", "Status", "Faster ← baseline → slower", "Ratio and its interval"), rows)


def _findings(findings: Sequence[Finding]) -> str:
    return _table(("Rule", "File", "Message"), [(each.rule, tag("code", each.file), each.message) for each in findings])


def _packages(summary: Summary) -> str:
    rows = [(tag("code", each.file), size(each.size), tag("code", each.sha256)) for each in summary.packages]
    return _table(("File", "Size", "SHA-256"), rows)


def _row(status: str, name: str, middle: Html, seconds: float, details: Sequence[str], *, is_open: bool) -> Html:
    time = tag("span", duration(seconds) if seconds else "", class_="time")
    heading = tag("summary", _badge(status), tag("code", name), middle, time)
    body = tag("div", *details) if any(details) else tag("div", tag("p", "Nothing more is known.", class_="quiet"))
    return tag("details", heading, body, class_="row", **({"open": ""} if is_open else {}))


def _badge(status: str) -> Html:
    return tag("span", status.replace("_", " "), class_=f"badge {status}")


def _paragraphs(*texts: str) -> list[Html]:
    return [tag("pre" if "\n" in text else "p", text) for text in texts if text]


def _table(headings: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    head = tag("tr", *(tag("th", heading) for heading in headings))
    return tag("table", head, *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows)) if rows else ""


def _section(anchor: str, title: str, *content: str) -> str:
    return tag("section", tag("h2", title), *content, id=anchor) if any(content) else ""
