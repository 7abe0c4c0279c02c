"""The run of one test within its group: its attempts, its outputs, and the caching of its pass."""

import os
import time
from collections.abc import Mapping
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct, field
from msgspec.structs import replace

from doit_cross.devices.base import Sandbox
from doit_cross.executor import hints
from doit_cross.executor.attempt import Attempt, Place, attempt
from doit_cross.executor.cache.pass_store import CachedPass, Footprint, UpstreamTest
from doit_cross.executor.cache.reasons import Reason
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.discovery.groups import Dependencies
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.inputs.host_outputs import HostChanges, is_in_sandbox, pull_outputs
from doit_cross.executor.results import results_archive
from doit_cross.executor.shortcuts import SHORT_SECONDS, Shortcuts
from doit_cross.executor.verdict import Verdict
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import Failed
from doit_cross.model.results import DEVICE_LOG, FAILURES, TestResult
from doit_cross.system.files import display_path
from doit_cross.system.secrets import redact
from doit_cross.system.signature import fingerprint


class GroupState(Struct):
    """The state that the tests of a group share during one run of the group."""

    background_processes: ExitStack
    """A stack that ends the processes that fixtures left running, such as a server."""
    upstream: dict[str, UpstreamTest] = {}
    is_shared: bool = False
    """Whether the group has more than one test."""
    failed: set[str] = set()
    uncached: set[str] = set()
    failed_before: set[str] = set()
    """The tests that did not pass in an earlier run of the group, which a lost device cut short."""
    on_host: HostChanges = field(default_factory=HostChanges)


class RestartGroup(Exception):
    """Raised when a group must start again. `paths` are the files, if any, that a test needed but were not staged."""

    def __init__(self, paths: set[str], *, needs_strace: bool = False) -> None:
        self.paths, self.needs_strace = paths, needs_strace


class TestRunResult(Struct, frozen=True):
    """The result of all the attempts at a test, with the inputs that were traced."""

    verdict: Verdict
    last: Attempt
    attempts: int
    observed: dict[str, str] | None
    footprint: Footprint


class TestRun(Struct, frozen=True, kw_only=True):
    """One test, ready to run in its sandbox."""

    test: TestSpec
    dependencies: Dependencies
    place: Place
    staging: ResultCache
    """The cache whose view of the files includes what the earlier tests of the group wrote."""
    staged: Mapping[str, str]
    """The digest of each host file in the sandbox."""
    state: GroupState
    shortcuts: Shortcuts
    may_restart: bool
    has_missed_files: bool

    @property
    def info(self) -> DeviceInfo:
        return self.place.device.info

    @property
    def sandbox(self) -> Sandbox:
        return self.place.sandbox

    @property
    def inputs(self) -> TestInputs:
        return self.staging.inputs_of(self.test, self.info)

    def check_ready(self) -> None:
        """Raise Failed in the cases that CTest would report as Not Run."""
        context = self.staging.context
        collector = self.staging.collector
        if failed := sorted(self.dependencies.needs & self.state.failed):
            raise Failed(f"it needs {failed[0]}, which did not pass")
        if (self.test.on_host or not self.dependencies.follows) and not os.path.isdir(self.test.cwd):
            raise Failed(f"its working folder {display_path(self.test.cwd, context.root)} does not exist")
        for path in self.test.required_files:
            if self.test.on_host or (self.info.sees_host_files and not context.path_map.is_inside(path)):
                exists = os.path.exists(path)
            elif self.dependencies.follows:  # an earlier test may have made or removed it
                exists = is_in_sandbox(collector, self.sandbox, path)
            else:
                exists = os.path.exists(path) and path not in collector.hidden
            if not exists:
                raise Failed(f"it requires {display_path(path, context.root)}, which does not exist")

    def run(self, log: Path, retries: int) -> TestRunResult:
        """Run the test with its retries, and pull its outputs.

        The logs of earlier attempts stay beside the last one.
        """
        attempts, began = 1, time.monotonic()
        while (last := self._attempt(log)).verdict.status not in ("passed", "skipped") and attempts <= retries:
            log.replace(log.with_suffix(f".attempt{attempts}.log"))
            attempts, began = attempts + 1, time.monotonic()
        if last.verdict.status in FAILURES or last.end.crash_log:
            device_log = self.place.device.log_since(began) if last.verdict.status in FAILURES else ""
            with log.open("a", errors="replace") as file:
                parts = (last.end.crash_log, device_log and f"{DEVICE_LOG}\n{device_log}")
                file.writelines(f"\n{redact(part)}\n" for part in parts if part)
        verdict, observed = last.verdict, self._observed(last)
        # An output with another destination becomes a source file, so it must not come from a failed run.
        if verdict.status == "passed" or all(dest == written for dest, written in self.test.outputs.items()):
            arrived, missing = pull_outputs(self.staging.collector, self.inputs, self.sandbox, self.state.on_host)
            if missing and verdict.status == "passed":
                verdict = Verdict("failed", f"it did not write {missing[0]}")
            if self.staging.context.has_results:
                arrived.append(str(results_archive(self.staging.session, self.staging.context.build, self.test.name)))
            if observed is not None:
                digests = self.staging.session.digests.of_all(arrived)
                observed |= {display_path(path, self.staging.context.root): digest for path, digest in digests.items()}
        if verdict.status == "passed" and attempts > 1:
            verdict = verdict._replace(status="flaky", message=f"it passed only at attempt {attempts}")
        footprint = Footprint(is_known=False)
        if self.state.is_shared and last.accesses and last.accesses.is_complete and attempts == 1:
            footprint = self.staging.traced.footprint(last.accesses, self.sandbox.path)
        return TestRunResult(verdict, last, attempts, observed, footprint)

    def record_result(self, run_result: TestRunResult, entries: dict[str, str], result: TestResult) -> TestResult:
        """Store the verdict immediately, and return `result` with the details filled in."""
        verdict, last, state, name = run_result.verdict, run_result.last, self.state, self.test.name
        has_failed = verdict.status not in ("passed", "flaky", "skipped")
        result = replace(
            result,
            seconds=round(last.end.seconds, 3),
            message=redact(verdict.message),
            hint=hints.hint(
                self.staging.collector, self.inputs, self.sandbox.path, last.end.signal, self.dependencies.follows
            )
            if has_failed
            else "",
            host_only=last.host_only,
            exit_code=last.end.code,
            signal=last.end.signal,
            attempts=run_result.attempts,
            backend=verdict.backend,
            cases=last.cases,
        )
        traced, files_read = self.staging.traced, tuple[str, ...]()
        if last.accesses and run_result.observed is not None:
            files_read = traced.files_read(last.accesses, self.sandbox.path, self.inputs, run_result.observed)
        signed = CachedPass(
            entries=entries,
            observed=run_result.observed or {},
            files_read=files_read,
            starts_programs=last.starts_programs,
            variables=traced.variables(self.inputs, files_read, starts_programs=last.starts_programs),
            footprint=run_result.footprint,
            device=self.info.identity,
            host_only=last.host_only,
            seconds=result.seconds,
            backend=verdict.backend,
            cases=last.cases,
        )
        uncached = self._uncacheable_reason(run_result)
        is_cached = verdict.status == "passed" and not uncached
        if state.is_shared:
            state.upstream[name] = signed.as_upstream()
        state.uncached.update([] if is_cached else [name])
        state.failed.update([name] if has_failed else [])
        devices = {self.info.name, *["local"] * self.test.on_host}
        self.staging.passes.record(
            result, signed if is_cached else None, uncached, devices, self._next_shortcuts(run_result, entries)
        )
        return result

    def _attempt(self, log: Path) -> Attempt:
        background_processes = self.state.background_processes if self.test.sets_up else None
        shortcuts = self.shortcuts
        spares_strace = shortcuts.spares_strace and not shortcuts.spares_working_folder
        done = attempt(self.staging, self.inputs, self.place, log, background_processes, spares_strace=spares_strace)
        if done.wants_strace or (shortcuts.spares_working_folder and self._needs_working_folder(done)):
            raise RestartGroup(set(), needs_strace=done.wants_strace)
        if done.met_stale_files and self.may_restart:
            raise RestartGroup(set())
        blocked = self.state.on_host.blocked if self.test.on_host else set()
        if wrong := blocked & (done.accesses.read | done.accesses.probed) if done.accesses else blocked:
            name = display_path(min(wrong), self.staging.context.root)
            message = f"it read {name}, which an earlier test changed only in its sandbox: the file here is yours"
            return replace(done, verdict=Verdict("failed", message))
        accesses = done.accesses if self.may_restart and self.test.data is None and not self.test.on_host else None
        if accesses and (missed := self.staging.traced.missed(accesses, self.sandbox.path, self.inputs)):
            raise RestartGroup(missed)
        return done

    def _needs_working_folder(self, done: Attempt) -> bool:
        if not (done.accesses and done.accesses.is_complete):
            return True
        return self.staging.traced.uses_working_folder(done.accesses, self.sandbox.path, self.inputs)

    def _next_shortcuts(self, run_result: TestRunResult, entries: dict[str, str]) -> Shortcuts | None:
        """Return the shortcuts for the test's next run. A run on a phone or board says nothing about them."""
        last, folder, old = run_result.last, self.inputs.watched_folder, self.shortcuts
        if not self.inputs.sees_host_files:
            return None
        is_plain = run_result.verdict.status == "passed" and not (self.state.is_shared or self.has_missed_files)
        return Shortcuts(
            is_short=is_plain and last.end.seconds < SHORT_SECONDS and not last.starts_programs,
            needs_strace=old.needs_strace
            or (is_plain and bool(old.failed_as) and old.failed_as == fingerprint(entries)),
            failed_as=fingerprint(entries) if last.spared_strace and run_result.verdict.status in FAILURES else "",
            spares_working_folder=is_plain and folder is not None and not self._needs_working_folder(last),
        )

    def _observed(self, last: Attempt) -> dict[str, str] | None:
        if last.accesses is None:
            return None if self.inputs.sees_host_files else self.staging.traced.asked_for(last.asked_for, self.test)
        traced = self.staging.traced
        observed = traced.observed(self.test, last.accesses, last.began_ns, self.state.on_host.made)
        if observed is not None and self.test.data is None and not self.test.on_host:
            observed |= traced.in_sandbox(last.accesses, self.sandbox.path, self.inputs, self.staged)
        self.state.on_host.made |= last.accesses.written
        return observed

    def _uncacheable_reason(self, run_result: TestRunResult) -> Reason | None:
        if run_result.verdict.status != "passed":
            return Reason("other", "it was skipped last time") if run_result.verdict.status == "skipped" else None
        if self.test.name in self.state.failed_before:
            return Reason("failed")
        if run_result.observed is None:
            is_traced = run_result.last.accesses and run_result.last.accesses.is_complete
            why = "a file that it read changed while it ran" if is_traced else "what it reads cannot be traced here"
            return Reason("other", why)
        before = sorted(self.dependencies.follows & self.state.uncached)
        return Reason("follows_uncached", before[0]) if before else None
