"""JUnit XML: a suite for each variant and device, and one for whatever failed outside a test."""

from pathlib import Path
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from doit_cross.model.results import FAILURES, FailedAttempt, StepResult, Summary, TestResult
from doit_cross.reports import totals
from doit_cross.reports.logs import Logged, excerpt, output_of
from doit_cross.reports.text import readable
from doit_cross.system.files import display_path

_LOG_BYTES = 64 << 10
_OUTCOMES = {**dict.fromkeys(FAILURES, "failure"), "not_run": "error", "skipped": "skipped"}
_RUN_SUITE = "doit-cross"


def junit(summary: Summary, root: Path) -> str:
    document = Element("testsuites", name=_RUN_SUITE)
    for (variant, device), tests in totals.by_variant_and_device(summary.tests).items():
        suite = _child(document, "testsuite", name=f"{variant} on {device}" if device else variant)
        facts = {"commit": summary.commit, "shard": summary.shard, "model": tests[0].model}
        if any(facts.values()):
            properties = _child(suite, "properties")
            for name in (name for name, value in facts.items() if value):
                _child(properties, "property", name=name, value=facts[name])
        for test in tests:
            _add_test(suite, test, root)
    _add_run_errors(document, summary, root)
    for suite in document:
        _count(suite, "tests", "failures", "errors", "skipped")
        suite.set("time", f"{sum(float(case.attrib['time']) for case in suite.iter('testcase')):.3f}")
    _count(document, "tests", "failures", "errors")
    document.set("time", f"{summary.seconds:.3f}")
    indent(document)
    return f'<?xml version="1.0" encoding="UTF-8"?>\n{tostring(document, encoding="unicode")}\n'


def _add_test(suite: Element, test: TestResult, root: Path) -> None:
    # The cases carry their own share of the time, so that readers' totals do not count it twice.
    own_seconds = max(0.0, test.seconds - sum(case.seconds for case in test.cases))
    element = _case(suite, test.variant, test.name, own_seconds)
    detail = _detail(test, root) if test.status in (*FAILURES, "not_run") else ""
    message = totals.why_not_passed(test) or test.status
    if test.status == "skipped":
        _child(element, "skipped", message=message)
    elif totals.is_excused(test):  # a CI service would fail the job for a `failure`
        _child(element, "skipped", detail, message=f"quarantined ({test.quarantined}), and {test.status}: {message}")
    elif test.status in _OUTCOMES:
        _child(element, _OUTCOMES[test.status], detail, message=message, type=test.status)
    for attempt in test.earlier_attempts:  # Maven Surefire's elements, which CI services read
        kind = "flakyFailure" if test.status == "flaky" else "rerunFailure"
        retried = _child(element, kind, message=attempt.message or attempt.status, type=attempt.status)
        _child(retried, "stackTrace", _detail(attempt, root))
        _child(retried, "system-out", output_of(attempt, root, _LOG_BYTES))
    if test.status != "passed" or test.cached:
        remark = {"flaky": f"flaky: passed on attempt {test.attempts}\n", "passed": f"{totals.where_from(test)}\n"}
        log = "" if test.cached else output_of(test, root, _LOG_BYTES)
        if output := remark.get(test.status, "") + log:
            _child(element, "system-out", output)
    for case in test.cases:
        inner = _case(suite, f"{test.variant}.{test.name}", case.name, case.seconds)
        if case.status == "skipped" or (
            case.status == "failed" and (test.status == "skipped" or totals.is_excused(test))
        ):
            _child(inner, "skipped")
        elif case.status == "failed" and test.status in FAILURES:
            _child(inner, "failure", f"see the output of {test.name}", message="failed", type="failed")


def _add_run_errors(document: Element, summary: Summary, root: Path) -> None:
    errors = [
        (totals.step_name(step), step.seconds, step.error or "failed", _detail(step, root))
        for step in totals.failed_steps(summary)
    ]
    errors += [(f"error {number}", 0.0, error, error) for number, error in enumerate(summary.errors, 1)]
    is_red = errors or document.findall(".//failure") or document.findall(".//error")
    if summary.exit_code and not is_red:
        errors.append(("run", 0.0, f"{totals.ending(summary)} (exit {summary.exit_code})", ""))
    if errors:
        suite = _child(document, "testsuite", name=_RUN_SUITE)
        for name, seconds, message, detail in errors:
            _child(_case(suite, _RUN_SUITE, name, seconds), "error", detail, message=message, type="error")


def _detail(result: Logged, root: Path) -> str:
    lines = list(excerpt(result, root).lines)
    if isinstance(result, StepResult):
        lines += [f"{each.file}: [{each.rule}] {each.message}" for each in result.findings]
    elif isinstance(result, TestResult) and result.hint:
        lines.append(f"hint: {result.hint}")
    repeat = "" if isinstance(result, FailedAttempt) else result.repeat
    pointers = {"log": result.log and display_path(result.log, root), "repeat": repeat}
    return "\n".join([*lines, *(f"{label}: {text}" for label, text in pointers.items() if text)])


def _case(suite: Element, classname: str, name: str, seconds: float) -> Element:
    return _child(suite, "testcase", classname=classname, name=name, time=f"{seconds:.3f}")


def _child(parent: Element, tag: str, text: str = "", **attributes: str) -> Element:
    element = SubElement(parent, tag, {key: readable(value) for key, value in attributes.items()})
    element.text = readable(text) or None
    return element


def _count(element: Element, *totals: str) -> None:
    tags = {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}
    for name in totals:
        element.set(name, str(len(element.findall(f".//{tags[name]}"))))
