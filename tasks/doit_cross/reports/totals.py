"""The totals of a summary, shared by the console and every report."""

from collections import Counter
from collections.abc import Iterable, Sequence
from typing import get_args

from doit_cross.model.results import FAILURES, Finding, StepResult, StepStatus, Summary, TestResult, TestStatus
from doit_cross.reports.text import counted

ENDINGS = {0: "ok", 1: "failed", 2: "could not run", 3: "bad usage", 130: "interrupted", 143: "terminated"}


def ending(summary: Summary) -> str:
    if any(step.figures.get("exit_status") == summary.exit_code != 0 for step in summary.steps):
        return "failed"  # the code is a program's own
    return ENDINGS.get(summary.exit_code, "failed")


def step_name(step: StepResult) -> str:
    return f"{step.task} (shard {step.shard})" if step.shard else step.task


def step_counts(steps: Iterable[StepResult]) -> str:
    counts = Counter(step.status for step in steps)
    return ", ".join(f"{counts[status]} {status}" for status in get_args(StepStatus) if counts[status])


def verdict_counts(tests: Sequence[TestResult]) -> str:
    counts = Counter(test.status for test in tests)
    excused = Counter(test.status for test in tests if is_excused(test))
    remarks = {status: f" ({count} quarantined)" for status, count in excused.items()}
    if cached := sum(test.cached for test in tests if test.status == "passed"):
        remarks["passed"] = f" ({cached} cached)"
    return ", ".join(
        f"{counts[status]} {status.replace('_', ' ')}{remarks.get(status, '')}"
        for status in get_args(TestStatus)
        if counts[status]
    )


def is_excused(test: TestResult) -> bool:
    """Return whether only its quarantine keeps a test from changing the exit code."""
    return bool(test.quarantined) and test.status in (*FAILURES, "not_run")


def where_from(test: TestResult) -> str:
    """Say where a cached pass came from."""
    return f"cached from {test.source or 'an earlier run'}" if test.cached else ""


def total(summary: Summary, figure: str) -> float:
    return sum(step.figures.get(figure, 0) for step in summary.steps)


def ccache_rate(summary: Summary) -> str:
    hits, misses = total(summary, "ccache_hits"), total(summary, "ccache_misses")
    return f"{hits / (hits + misses):.0%} hits ({hits:.0f} of {hits + misses:.0f})" if hits or misses else ""


def seconds_saved(summary: Summary) -> float:
    """Return how long the fresh steps and cached passes took when they last ran. A run step counts by its tests.

    A run that did not succeed has saved nothing.
    """
    if summary.exit_code:
        return 0
    steps = (step for step in summary.steps if step.status == "fresh" and not step.task.startswith("run:"))
    return sum(step.saved_seconds for step in steps) + sum(test.seconds for test in summary.tests if test.cached)


def only_repeats_its_tests(step: StepResult, tests: Iterable[TestResult]) -> bool:
    """Return whether a step failed only because of failed tests, which are reported separately."""
    return step.exit_code == 1 and any(step.task == f"run:{test.variant}" for test in tests if test.fails_the_run)


def failed_steps(summary: Summary) -> list[StepResult]:
    """Return the steps that failed for a reason other than failed tests."""
    failed = (step for step in summary.steps if step.status == "failed")
    return [step for step in failed if not only_repeats_its_tests(step, summary.tests)]


def why_not_passed(test: TestResult) -> str:
    """Return the test's message, with its signal or exit code if the message lacks them."""
    if test.signal and test.signal not in test.message:
        return f"killed by {test.signal}: {test.message}".removesuffix(": ")
    return test.message or (f"exited with {test.exit_code}" if test.exit_code else "")


def on_several_devices(tests: Iterable[TestResult]) -> set[tuple[str, str]]:
    """Return the name and variant of each test that has results from more than one device or model."""
    places = {(test.name, test.variant, test.model, test.device) for test in tests}
    return {key for key, count in Counter(place[:2] for place in places).items() if count > 1}


def by_variant_and_device(tests: Iterable[TestResult]) -> dict[tuple[str, str], list[TestResult]]:
    groups: dict[tuple[str, str], list[TestResult]] = {}
    for test in sorted(tests, key=lambda test: (test.variant, test.device, test.name)):
        groups.setdefault((test.variant, test.device), []).append(test)
    return groups


def unchecked_lines(unchecked: Sequence[Finding]) -> list[str]:
    """Sum up what the audit could not check, in one line for each rule. The summary and the HTML report have it all."""
    lines = []
    for rule in dict.fromkeys(each.rule for each in unchecked):
        first, *others = (each for each in unchecked if each.rule == rule)
        more = f"; and {counted(len(others), 'more case')}, which --summary lists" if others else ""
        lines.append(f"{first.file}: [{rule}] not checked: {first.message}{more}")
    return lines
