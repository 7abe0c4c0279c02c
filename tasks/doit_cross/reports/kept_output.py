"""Copies the output of failures into a summary, which may be read where the logs are not."""

from pathlib import Path
from typing import TypeVar

from msgspec.structs import replace

from doit_cross.model.results import FAILURES, FailedAttempt, Output, StepResult, Summary, TestResult
from doit_cross.reports.logs import excerpt, output_of

_LOG_BYTES = 64 << 10
_ALL_LOGS_BYTES = 16 << 20
Result = TypeVar("Result", StepResult, TestResult, FailedAttempt)


def with_output(summary: Summary, root: Path) -> Summary:
    count = sum(step.status == "failed" for step in summary.steps)
    count += sum((test.status in FAILURES) + len(test.earlier_attempts) for test in summary.tests)
    if not count:
        return summary
    most_bytes = min(_LOG_BYTES, _ALL_LOGS_BYTES // count)

    def kept(result: Result) -> Result:
        if result.status not in FAILURES or not (result.log or result.output):
            return result
        return replace(result, output=Output(tuple(excerpt(result, root).lines), output_of(result, root, most_bytes)))

    tests = [replace(kept(test), earlier_attempts=tuple(map(kept, test.earlier_attempts))) for test in summary.tests]
    return replace(summary, steps=list(map(kept, summary.steps)), tests=tests)
