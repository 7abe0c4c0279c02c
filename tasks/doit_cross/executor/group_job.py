"""Running one group of tests on one device."""

import contextlib
import itertools
import os
import threading
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import MANY_FILES, Device, GrowingSandbox, Sandbox, SandboxSpec, SourceChanged
from doit_cross.devices.in_place import InPlace
from doit_cross.executor.attempt import Place
from doit_cross.executor.cache.reasons import Reason
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.inputs.host_outputs import sync_to_host
from doit_cross.executor.inputs.layout import sandbox_spec
from doit_cross.executor.job_queue import Job
from doit_cross.executor.launcher.shared_files import SharedFiles
from doit_cross.executor.outcome import Outcome, cached_outcome, log_path, not_run, of_all_runs, result_of
from doit_cross.executor.shortcuts import Shortcuts
from doit_cross.executor.test_run import GroupState, RestartGroup, TestRun
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import Cancelled, CrossError, DeviceLost, Failed, Unavailable
from doit_cross.model.results import FAILURES
from doit_cross.system.files import display_path
from doit_cross.system.test_outputs import TestOutputs

_IN_PLACE = "\0this host's own folders"
"""A lock that all host programs take, since they have no sandboxes to keep them apart."""
_MOST_EDITS = 3
_MOST_MISSES = 8


class GroupJob(Job):
    """The scheduler's job for one test group: it stages the sandbox, runs each test, and reports the outcomes."""

    def __init__(
        self,
        cache: ResultCache,
        suite: Suite,
        group: TestGroup,
        lookup: CacheLookup,
        devices: Sequence[Device],
        on_bytes: Callable[[int], None],
        on_outcome: Callable[[Outcome], None] | None,
    ) -> None:
        """Without `on_outcome` the job is speculative: its outcomes are buffered until `commit`."""
        super().__init__(devices, on_bytes)
        self.cache, self.group, self.lookup = cache, group, lookup
        self.tests = [test for test in group.tests if test.name in lookup.reasons]
        self.locks = frozenset(lock for test in group.tests for lock in (*test.locks, *[_IN_PLACE] * test.on_host))
        self.keeps_order = group.runs_in_place
        self.serial = any(test.serial for test in group.tests)
        self.processors = max(test.processors for test in self.tests or group.tests)
        self.reconnect_timeout = suite.build.settings.devices.wait
        self.retries = 0
        self.repeat = 1
        self.maxfail = 0
        self.look_up_again: Callable[[TestGroup], tuple[ResultCache, CacheLookup]] | None = None
        """A callback that repeats the cache lookup when the job starts, as earlier scripts may have changed its inputs.
        """
        self.observed: dict[str, str] = {}
        """The signature entries for the files that its tests asked for during the build."""
        self._suite, self._session, self._on_outcome = suite, cache.session, on_outcome
        self._outcomes: dict[str, Outcome] = {}
        self._runs: list[dict[str, Outcome]] = [{}]
        """The outcomes of each time that `--repeat` has run the group."""
        self._missed: list[set[str]] = []
        self._is_void = False
        self._lock = threading.Lock()
        # Collect the inputs now, before any test of the run can leave a file behind.
        all_inputs = [each for device in devices for each in _sandboxed_inputs(cache, group.tests, device.info)]
        if any(inputs.sees_host_files for inputs in all_inputs) or group.runs_in_place:
            _ = cache.collector.existing.in_build_folder, cache.collector.unbuilt_files
        is_plain = len(group.tests) == 1 and not (self.locks or self.serial)
        self.can_prepare_early = is_plain and all(map(self._has_little_data, all_inputs))
        self.rank = (lookup.urgency, -lookup.seconds, not self.can_prepare_early)

    def sandbox_spec(self, device: Device) -> SandboxSpec:
        return sandbox_spec(self.cache.collector, _sandboxed_inputs(self.cache, self.tests, device.info))

    def run(self, device: Device, on_staged: Callable[[], None]) -> None:
        if self.look_up_again:
            self.cache, self.lookup = self.look_up_again(self.group)
            self.tests = [test for test in self.group.tests if test.name in self.lookup.reasons]
            self.look_up_again = None
        if error := self._too_many_failures():
            self.give_up(error)
            return
        self._run_once(device, on_staged)
        while len(self._runs) < self.repeat and any(test.name not in self._outcomes for test in self.tests):
            self._runs.append({})
            self._run_once(device, on_staged)

    def _run_once(self, device: Device, on_staged: Callable[[], None]) -> None:
        edits = 0
        while True:
            try:
                with contextlib.closing(self.test_runs(device)) as test_runs:
                    for test_run in test_runs:
                        on_staged()
                        self.run_test(test_run)
                return
            except RestartGroup as restart:
                self._missed += filter(None, [restart.paths])
                self.lookup.shortcuts = Shortcuts(
                    needs_strace=restart.needs_strace or self.lookup.shortcuts.needs_strace
                )
            except SourceChanged as changed:
                with self._lock:
                    self._is_void = self._on_outcome is None
                if (edits := edits + 1) == _MOST_EDITS or self._is_void:
                    raise Unavailable(f"{changed} keeps changing, or cannot be read", "check that file") from None
                self.cache = ResultCache(self._session, self.cache.test_list)

    def give_up(self, error: CrossError) -> None:
        if len(self._runs) < self.repeat:  # a test that has passed so far still lacks a run
            self._runs.append({})
        for test in self.tests:
            self._report(not_run(self._suite, test.name, error))
        self._report_cached(set())

    def commit(self, on_outcome: Callable[[Outcome], None]) -> bool:
        """Report a speculative job's outcomes, now and from now on. Return False if the job could not be run."""
        with self._lock:
            if self._is_void or self.error or any(outcome.error for outcome in self._outcomes.values()):
                return False
            self._on_outcome = on_outcome
            for outcome in self._outcomes.values():
                on_outcome(outcome)
        return True

    def test_runs(self, device: Device) -> Generator[TestRun, None, None]:
        """Yield a `TestRun` for each test that must run, with its sandbox ready."""
        upstream = {name: cached.as_upstream() for name, (_, cached) in self.lookup.cached.items()}
        with contextlib.ExitStack() as background_processes:
            yield from self._test_runs(
                device, GroupState(background_processes, upstream, is_shared=len(self.group.tests) > 1)
            )

    def _test_runs(self, device: Device, state: GroupState) -> Generator[TestRun, None, None]:
        """Yield the runs. Consecutive tests share a sandbox, and files are copied to this host for a host program."""
        earlier = (each.result for run in self._runs for each in run.values())
        state.failed_before = {result.name for result in earlier if result.status != "passed"}
        outputs, names = self._session.service(TestOutputs), [test.name for test in self.tests]
        if self._on_outcome:  # else the build is still running
            outputs.remove(outputs.left_by(names), self.cache.context.output_areas)
        _sandboxed_inputs(self.cache, self.tests, device.info)  # signed before any of them writes
        stretches = [list(tests) for _, tests in itertools.groupby(self.tests, key=lambda test: test.on_host)]
        for tests in stretches:
            staging = self.cache
            if tests is not stretches[0]:
                # Files that earlier tests wrote are staged but not hashed; those tests' fingerprints cover them.
                state.on_host.made |= outputs.left_by(names) & outputs.from_this_run
                staging = ResultCache(self._session, staging.test_list, sorted(state.on_host.made), earlier=self.cache)
            all_inputs = _sandboxed_inputs(staging, tests, device.info)
            shortcuts = self.lookup.shortcuts
            spared = all_inputs[0].watched_folder if all_inputs and shortcuts.spares_working_folder else None
            spared = spared if spared and len(spared.files) > MANY_FILES else None
            spec = sandbox_spec(staging.collector, [*all_inputs, *self._extras(staging, all_inputs)], spared)
            staged = spec.by_source()
            place: contextlib.AbstractContextManager[Sandbox] = contextlib.nullcontext(InPlace())
            with device.sandbox(spec, self.on_bytes, on_planned=self.on_planned) if all_inputs else place as sandbox:
                files = None
                if all_inputs and not device.info.sees_host_files:
                    files = SharedFiles(staging.collector, cast("GrowingSandbox", sandbox), spec)
                for test in tests:
                    yield TestRun(
                        test=test,
                        dependencies=self.group.dependencies[test.name],
                        place=Place(device, sandbox, files, self.on_bytes),
                        staging=staging,
                        staged=staged,
                        state=state,
                        shortcuts=replace(shortcuts, spares_working_folder=bool(spared)),
                        may_restart=len(self._missed) < _MOST_MISSES,
                        has_missed_files=bool(self._missed),
                    )
                if tests is stretches[-1]:
                    state.background_processes.close()  # before the sandbox goes to another test
                elif all_inputs:
                    sync_to_host(staging.collector, all_inputs, sandbox, state.on_host)
        self._report_cached(state.failed)

    def run_test(self, test_run: TestRun) -> None:
        """Run one test and report its outcome. Raise RestartGroup if cached tests of the group must run after all."""
        test, device = test_run.test, test_run.info.name
        try:
            if not test.cleans_up and (stop := self._too_many_failures()):
                raise stop
            test_run.check_ready()
            entries = self.cache.entries(self.group, test, test_run.info, test_run.state.upstream)
        except (DeviceLost, Cancelled):
            raise
        except CrossError as error:
            test_run.state.failed.add(test.name)
            test_run.state.uncached.add(test.name)
            self._report(not_run(self._suite, test.name, error))
            return
        log = log_path(self._session, self._suite.build, device, test.name)
        run_result = test_run.run(log, self.retries)
        if not self._on_outcome:
            self.observed |= run_result.observed or {}
        if run_result.last.host_only and device != "local":
            device = "local"
            log = _move_logs(log, log_path(self._session, self._suite.build, device, test.name), run_result.attempts)
        elif test.on_host and not run_result.last.host_only:
            entries |= self.cache.launcher_entries(test, test_run.info)
        later = itertools.dropwhile(test.name.__ne__, (each.name for each in self.group.tests))
        entries |= self.cache.earlier_writers(self.group, test, run_result.footprint, test_run.state.upstream)
        cached_later = (self.lookup.cached[name][1] for name in later if name in self.lookup.cached)
        has_changed = self.lookup.reasons[test.name] != Reason("needed")
        is_new_writer = has_changed and any(run_result.footprint.affects(each.footprint) for each in cached_later)
        if is_new_writer or (test.cleans_up and self.lookup.cached and run_result.verdict.status != "passed"):
            # A cached test may read what this one wrote, or a cleanup may have needed a cached test's files.
            reason = Reason("follows", test.name) if is_new_writer else Reason("needed")
            reasons = dict.fromkeys(self.lookup.cached, reason) | self.lookup.reasons
            self.lookup, self.tests = CacheLookup(reasons=reasons), self.group.tests
            raise RestartGroup(set())
        if self.repeat > 1 and run_result.verdict.status != "passed":  # the next run would overwrite it
            log = _move_logs(log, log.with_suffix(f".run{len(self._runs)}.log"), run_result.attempts)
        result = result_of(self._suite, test.name, device, run_result.verdict.status)
        result = replace(result, log=display_path(log, self._session.root), reason=str(self.lookup.reasons[test.name]))
        self._report(Outcome(test_run.record_result(run_result, entries, result)))
        self.cache.passes.remember(self.cache.inputs_of(test, test_run.info).folders)

    def _too_many_failures(self) -> Failed | None:
        is_reached = self.maxfail and self._session.failures >= self.maxfail
        return Failed(f"--maxfail={self.maxfail} was reached before its turn") if is_reached else None

    def _has_little_data(self, inputs: TestInputs) -> bool:
        """Return whether a test's data is small.

        Large data is linked, so a write could reach a sandbox prepared early.
        """
        if inputs.sees_host_files or sum(len(folder.files) for folder in inputs.folders) > MANY_FILES:
            return False
        data = [path for path, role in inputs.files.items() if role == "data"]
        data += (path for folder in inputs.folders for path in folder.files)
        largest = self._suite.build.settings.devices.link_above_kb * 1024
        try:
            return all(os.path.getsize(path) <= largest for path in data)
        except OSError:
            return False

    def _extras(self, staging: ResultCache, all_inputs: list[TestInputs]) -> list[TestInputs]:
        paths = set().union(*self._missed)
        return staging.collector.with_siblings(all_inputs[0].test, paths) if paths and all_inputs else []

    def _report_cached(self, failed: set[str]) -> None:
        """Report the cached passes. This comes last, because a fixture that fails now invalidates them."""
        for name in (test.name for test in self.group.tests if test.name in self.lookup.cached):
            if broken := sorted(self.group.dependencies[name].needs & failed):
                failed.add(name)
                self._report(not_run(self._suite, name, Failed(f"it needs {broken[0]}, which did not pass")))
            else:
                self._report(cached_outcome(self._session, self._suite, name, *self.lookup.cached[name]))

    def _report(self, outcome: Outcome) -> None:
        """Note a test's outcome, and report the test if it is not to run again.

        A group that moves to another device starts over, but earlier verdicts stand.
        """
        result = self._runs[-1].setdefault(outcome.result.name, outcome).result
        is_final = result.status == "not_run" or (self.maxfail and result.status in FAILURES)
        if is_final or len(self._runs) == self.repeat:
            self._finish(result.name)

    def _finish(self, name: str) -> None:
        runs = [run[name] for run in self._runs if name in run]
        outcome = of_all_runs(runs) if self.repeat > 1 else runs[0]
        with self._lock:
            if name not in self._outcomes:
                self._outcomes[name] = outcome
                if self._on_outcome:
                    self._on_outcome(outcome)


def _move_logs(log: Path, dest: Path, attempts: int) -> Path:
    dest.parent.mkdir(parents=True, exist_ok=True)
    for suffix in (f".attempt{number}.log" for number in range(1, attempts)):
        log.with_suffix(suffix).replace(dest.with_suffix(suffix))
    return log.replace(dest)


def _sandboxed_inputs(cache: ResultCache, tests: list[TestSpec], info: DeviceInfo) -> list[TestInputs]:
    """Return the inputs of the tests that need a sandbox.

    An error in collecting them is reported when the test runs.
    """
    all_inputs = []
    for test in tests:
        with contextlib.suppress(CrossError):
            all_inputs.append(cache.inputs_of(test, info))
    return [inputs for inputs in all_inputs if not inputs.test.on_host]
