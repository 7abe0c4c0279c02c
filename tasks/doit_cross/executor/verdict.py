"""Judging a test from its exit status and output, by CTest's rules and a few stricter ones."""

import re
from typing import NamedTuple

from doit_cross.devices.base import ProcessExit
from doit_cross.executor.discovery.spec import PassCriteria
from doit_cross.executor.output import Output
from doit_cross.model.results import TestStatus

_NAMES_FAILURE = re.compile(r"(?<!\b0 )(?<!\bno )\b(fail|error:)(?!\w*\W{0,3}0)", re.IGNORECASE)


class Verdict(NamedTuple):
    """A test's status, with the reason for it and the accelerator that ran."""

    status: TestStatus
    message: str = ""
    backend: str = ""


def judge(rules: PassCriteria, end: ProcessExit, output: Output) -> Verdict:
    """Return CTest's verdict, unless a sanitizer's report or the test's own framework contradicts it."""
    for search in (output.python[pattern] for pattern in rules.forbidden):
        if search.found:
            return Verdict("failed", search.group or "its output holds a report that a plugin forbids")
    if output.sanitizer_report:
        return Verdict("failed", output.sanitizer_report.splitlines()[-1])
    verdict, report = _by_ctest(rules, end, output), output.report
    if verdict.status not in ("passed", "skipped"):
        return verdict
    if not _expects_failure(rules, output):
        if fault := report.failure or (report.interruption if verdict.status == "passed" else ""):
            return Verdict("failed", f"{fault}, though it exited with {end.code}" if not end.code else fault)
        if verdict.status == "passed" and report.ran_no_case:
            return Verdict("skipped", "its test framework ran no case")
    return _by_evidence(rules, output) if verdict.status == "passed" else verdict


def _expects_failure(rules: PassCriteria, output: Output) -> bool:
    """Return whether a failing case is what the test is for, as in a framework's tests of itself."""
    patterns = (pattern for pattern in rules.must_match if output.cmake[pattern].found)
    return rules.will_fail or any(map(_NAMES_FAILURE.search, patterns))


def _by_ctest(rules: PassCriteria, end: ProcessExit, output: Output) -> Verdict:
    def first_found(patterns: tuple[str, ...]) -> str | None:
        return next((pattern for pattern in patterns if output.cmake[pattern].found), None)

    if not end.is_started:
        return Verdict("failed", f"it could not be started: {output.tail.decode(errors='replace').strip()}")
    if end.timed_out and output.deadline:
        return Verdict("timeout", f"still running {rules.timeout_after_match:g} s after its TIMEOUT_AFTER_MATCH")
    if end.timed_out:
        return Verdict("timeout", f"still running after {rules.timeout:g} s")
    if end.code is None:
        return Verdict("crashed", f"killed by {end.signal}")
    if end.code == rules.skip_code:
        return Verdict("skipped", f"exited with {end.code}, its SKIP_RETURN_CODE")
    if (pattern := first_found(rules.skip_match)) is not None:
        return Verdict("skipped", f"its output matches {pattern}")
    fault = ""
    if (pattern := first_found(rules.must_not_match)) is not None:
        fault = f"its output matches {pattern}"
    elif rules.must_match and first_found(rules.must_match) is None:
        fault = f"its output does not match {' or '.join(rules.must_match)}"
    elif end.code and not rules.must_match:
        fault = f"exited with {end.code}"
    if bool(fault) != rules.will_fail:
        return Verdict("failed", fault or "it succeeded, but is marked WILL_FAIL")
    return Verdict("passed")


def _by_evidence(rules: PassCriteria, output: Output) -> Verdict:
    backends = []
    for evidence in rules.evidence:
        shown = output.python.get(evidence.pattern)
        if evidence.fallback and output.python[evidence.fallback].found:
            return Verdict("failed", f"it fell back from {evidence.backend}: its output matches {evidence.fallback}")
        if shown and not shown.found:
            return Verdict("failed", f"nothing shows that {evidence.backend} ran: no output matches {evidence.pattern}")
        backends.append(f"{evidence.backend} {shown.group if shown else ''}".strip())
    return Verdict("passed", backend=", ".join(backends))
