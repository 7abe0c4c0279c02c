"""The console output of a run."""

import os
import shlex
from collections import Counter
from collections.abc import Iterable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TextIO

from doit_cross.model.console import Console, Progress, Unit
from doit_cross.model.results import FAILURES, StepResult, Summary, TestResult
from doit_cross.reports import totals
from doit_cross.reports.ci_logs import CiLog, Level, defused, detect_ci, file_in_repository
from doit_cross.reports.final_summary import final_summary
from doit_cross.reports.logs import Excerpt, excerpt, output_of
from doit_cross.reports.screen import Screen
from doit_cross.reports.text import duration, one_line, readable
from doit_cross.reports.totals import unchecked_lines
from doit_cross.system.files import display_path

_MARGIN = 9
_INDENT = " " * _MARGIN
_MOST_ALIKE = 3
_FOLDED_BYTES = 256 << 10
_RED, _GREEN, _YELLOW, _CYAN, _DIM = "1;31", "32", "33", "36", "2"
_COLOURS = {
    **dict.fromkeys((*FAILURES, "not run", "error"), _RED),
    **dict.fromkeys(("done", "passed"), _GREEN),
    **dict.fromkeys(("flaky", "skipped", "note"), _YELLOW),
    **dict.fromkeys(("start", "planned"), _CYAN),
}


def open_console(root: Path, stream: TextIO, *, verbose: bool = False) -> Console:
    """Open a console, with bars and colours on a terminal. `verbose` adds commands, logs, tests' output and
    up-to-date steps."""
    ci = detect_ci()
    in_ci = ci or os.environ.get("CI", "").lower() not in ("", "0", "false")
    if in_ci or not stream.isatty() or os.environ.get("TERM") == "dumb":
        return TextConsole(root, Screen(stream), ci, verbose=verbose, colours=False)
    from doit_cross.reports.terminal import Terminal

    return TextConsole(root, Terminal(stream), ci, verbose=verbose, colours=not os.environ.get("NO_COLOR"))


class TextConsole:
    """A console that writes each event in one piece, so that the output of parallel steps does not mix."""

    def __init__(self, root: Path, screen: Screen, ci: CiLog | None, *, verbose: bool, colours: bool) -> None:
        self._root = root
        self._screen = screen
        self._ci = ci
        self._verbose = verbose
        self._colours = colours
        self._failed_tests: list[TestResult] = []
        self._not_run: Counter[tuple[str, str]] = Counter()

    def note(self, text: str) -> None:
        self._show(self._entry("note", text))

    def progress(self, label: str, unit: Unit, total: int | None = None) -> AbstractContextManager[Progress]:
        return self._screen.progress(one_line(label), unit, total)

    def step_started(self, task: str, reason: str) -> None:
        self._show(self._entry("start", _because(task, reason)))

    def step_ended(self, result: StepResult) -> None:
        shows_commands = result.status == "planned" or (self._verbose and not result.log)
        commands = [f"$ {shlex.join(argv)}" for argv in result.commands if shows_commands]
        audit = [
            *(f"{each.file}: [{each.rule}] {each.message}" for each in result.findings),
            *unchecked_lines(result.unchecked),
        ]
        if result.status == "failed":
            self._step_failed(result, audit)
        elif result.status == "ran":
            headline = f"{one_line(result.task)} in {duration(result.seconds)}"
            self._show(self._entry("done", headline, [*commands, *audit]), self._whole_log(result.task, result))
        elif result.status != "fresh" or self._verbose:
            self._show(self._entry(result.status, _because(result.task, result.reason), commands))

    def _step_failed(self, result: StepResult, audit: list[str]) -> None:
        headline = _because(totals.step_name(result), result.error)
        if totals.only_repeats_its_tests(result, self._failed_tests):
            self._show(self._entry("failed", headline))
            return
        found = excerpt(result, self._root)
        self._show(
            self._whole_log(result.task, result),
            self._entry("failed", headline, [*_quoted(found), *audit, *self._log_and_repeat(result)]),
            self._annotation("error", result.task, "\n".join([result.error, *audit]), found),
        )

    def test_printed(self, name: str, lines: bytes) -> None:
        if self._verbose:
            text = readable(lines.decode(errors="surrogateescape").replace("\r\n", "\n")).removesuffix("\n")
            shown = "\n".join(f"{_INDENT}{one_line(name)} | {line}" for line in text.split("\n"))
            self._show(defused(shown) if self._ci else shown)

    def test_ended(self, result: TestResult) -> None:
        headline, why = _test_headline(result), totals.why_not_passed(result)
        label, title = result.status.replace("_", " "), f"{result.name} [{result.variant}]"
        details = [why, f"hint: {result.hint}" if result.hint else ""]
        if result.status == "passed":
            if self._verbose or not result.cached:
                self._show(self._entry("cached" if result.cached else label, headline))
        elif result.status in FAILURES:
            self._failed_tests.append(result)
            found = excerpt(result, self._root)
            cases = [case.name for case in result.cases if case.status == "failed"]
            details.append(f"failed cases: {', '.join(cases[:10])}{', ...' if cases[10:] else ''}" if cases else "")
            self._show(
                "" if self._verbose else self._whole_log(title, result),
                self._entry(label, headline, [*details, *_quoted(found), *self._log_and_repeat(result)]),
                self._annotation("warning" if result.quarantined else "error", title, why or label, found),
            )
        elif result.status == "flaky":
            for number, each in enumerate(result.earlier_attempts, 1):
                details.append(f"attempt {number}: {each.message or each.status}{each.log and f'; log: {each.log}'}")
            self._show(
                self._entry(label, headline, [*details, *self._log_and_repeat(result)]),
                self._annotation("warning", title, f"flaky: passed on attempt {result.attempts}"),
            )
        elif result.status == "skipped":
            self._show(self._entry(label, f"{headline}: {why}" if why else headline))
        else:  # one broken build or lost device stops many tests: the final summary counts them all
            self._not_run[result.variant, why] += 1
            if self._verbose or self._not_run[result.variant, why] <= _MOST_ALIKE:
                self._show(self._entry(label, headline, details))

    def run_ended(self, summary: Summary) -> None:
        verdict = {"result": _RED if summary.exit_code else _GREEN}
        lines = [self._entry(label, text, colour=verdict.get(label)) for label, text in final_summary(summary)]
        annotations = [self._annotation("error", "doit-cross", error) for error in summary.errors]
        self._show(*annotations, "\n" + "\n".join(lines))

    def _show(self, *parts: str) -> None:
        self._screen.show("\n".join(filter(None, parts)))

    def _entry(self, label: str, text: str, details: Iterable[str] = (), colour: str | None = None) -> str:
        body = readable("\n".join([text, *filter(None, details)])).replace("\n", f"\n{_INDENT}")
        padding = " " * max(1, _MARGIN - len(label))
        if self._colours:
            label = f"\x1b[{colour or _COLOURS.get(label, _DIM)}m{label}\x1b[0m"
        return f"{label}{padding}{defused(body) if self._ci else body}"

    def _log_and_repeat(self, result: StepResult | TestResult) -> list[str]:
        log = f"log: {display_path(result.log, self._root)}" if result.log else ""
        return [log, f"repeat: {result.repeat}" if result.repeat else ""]

    def _whole_log(self, title: str, result: StepResult | TestResult) -> str:
        text = output_of(result, self._root, _FOLDED_BYTES) if self._ci or self._verbose else ""
        return self._ci.group(f"log of {title}", text) if text and self._ci else text

    def _annotation(self, level: Level, title: str, message: str, found: Excerpt | None = None) -> str:
        if not self._ci:
            return ""
        lines, name, line = found or Excerpt()
        file = file_in_repository(self._ci, name, self._root) if name else ""
        return self._ci.annotation(level, title, "\n".join([message, *lines]), file, line if file else 0)


def _because(task: str, reason: str) -> str:
    return f"{one_line(task)}: {reason}" if reason else one_line(task)


def _test_headline(test: TestResult) -> str:
    facts = [f"{test.variant} on {test.device}" if test.device else test.variant]
    if test.status not in ("skipped", "not_run"):
        facts.append(duration(test.seconds))
    if test.backend:
        facts.append(f"backend {test.backend}")
    if test.runs > 1:
        facts.append(f"{test.runs} runs")
    if test.attempts > 1:
        facts.append(f"{test.attempts} attempts")
    if test.source:
        facts.append(f"from {test.source}")
    if test.quarantined:
        facts.append(f"quarantined: {test.quarantined}")
    return one_line(f"{test.name} ({', '.join(facts)})")


def _quoted(found: Excerpt) -> list[str]:
    return [f"| {line}".rstrip() for line in found.lines]
