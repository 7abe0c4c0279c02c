"""A test's result, as the summary gives it."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.config.resolved import Build, Suite
from doit_cross.executor.cache.runs import TestRun
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import CrossError, Failed
from doit_cross.model.results import FAILURES, WORST_FIRST, TestResult, TestStatus
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import display_path


class Outcome(NamedTuple):
    """A test's result, with the error that prevented it from running, if any."""

    result: TestResult
    error: CrossError | None = None
    """The error that prevented the test from running."""


class TooManyFailures(Failed):
    """A test was not started, because of `--maxfail`."""


def log_path(session: Session, build: Build, device: str, test: str) -> Path:
    return Path(f"{session.state}/logs/{file_name(build.name)}/{file_name(device)}/{file_name(test)}.log")


def result_of(suite: Suite, name: str, device: str, status: TestStatus) -> TestResult:
    """Return a bare result. Unless the test passed or was skipped, it includes a command that repeats the test."""
    repeat = ""
    if status not in ("passed", "skipped"):
        ran_there = status != "not_run" and (device != "local" or device in suite.devices)
        repeat = suite.command_line([device] if ran_there else suite.devices, f"--test_name={name}")
    return TestResult(name=name, variant=suite.build.name, device=device, status=status, repeat=repeat)


def not_run(suite: Suite, name: str, error: CrossError) -> Outcome:
    result = result_of(suite, name, ", ".join(suite.devices), "not_run")
    return Outcome(replace(result, message=error.message, hint=error.remedy), error)


def of_all_runs(runs: Sequence[Outcome]) -> Outcome:
    """Return the outcome of a test that `--repeat` ran several times, which is that of its first worst run."""
    worst = min(runs, key=lambda run: WORST_FIRST.index(run.result.status))
    result, count = worst.result, sum(run.result.status != "not_run" for run in runs)
    if failed := sum(run.result.status in FAILURES for run in runs):
        result = replace(result, message=f"{result.message}; it failed in {failed} of {count} runs", failed_runs=failed)
    return worst._replace(result=replace(result, runs=count))


def cached_outcome(session: Session, suite: Suite, name: str, info: DeviceInfo, cached: TestRun) -> Outcome:
    if cached.caveat:
        session.note_once(cached.caveat)
    device = "local" if cached.host_only else info.name
    path = log_path(session, suite.build, cached.device, name)
    log = display_path(path, session.root) if cached.has_log and path.exists() else ""
    source = cached.source or ("" if cached.device == device else cached.device)
    result = replace(result_of(suite, name, device, "passed"), host_only=cached.host_only, source=source)
    return Outcome(
        replace(result, cached=True, seconds=cached.seconds, log=log, backend=cached.backend, cases=cached.cases)
    )
