"""The scheduler's job for one group of tests."""

import contextlib
import os
import threading
from collections.abc import Callable, Sequence

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import MANY_FILES, Device, Meter, SandboxSpec, SourceChanged
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.group_run import GroupRun
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.job_queue import Job
from doit_cross.executor.outcome import Outcome, TooManyFailures, not_run, of_all_runs
from doit_cross.executor.watch import JournalServer, OnFootprint
from doit_cross.model.errors import CrossError, Unavailable
from doit_cross.model.results import FAILURES
from doit_cross.observe.footprint import Footprint

_MOST_EDITS = 3
_SHORT_SECONDS = 1


class GroupJob(Job):
    """Runs a group as often as `--repeat` asks, starts it over on another device, and reports each test once."""

    def __init__(
        self,
        cache: ResultCache,
        suite: Suite,
        group: TestGroup,
        lookup: CacheLookup,
        devices: Sequence[Device],
        meter: Meter,
        on_outcome: Callable[[Outcome], None] | None,
        *,
        is_of_tests: bool = True,
        server: JournalServer | None = None,
    ) -> None:
        """Without `on_outcome` the job is speculative: its outcomes are buffered until `commit`."""
        super().__init__(devices, meter)
        options, settings = cache.session.options, suite.build.settings
        self.cache, self.group, self.lookup = cache, group, lookup
        self.locks = frozenset(lock for test in group.tests for lock in test.locks)
        self.serial = any(test.serial for test in group.tests)
        self.processors = max(test.processors for test in group.tests)
        self.reconnect_timeout = settings.devices.wait
        self.has_begun = False
        self.footprint = Footprint()
        """That of a speculative job's test."""
        self.on_footprint: OnFootprint = self._keep_footprint
        self.inputs_seen: dict[str, str] | None = {}
        """The state of the files that its tests asked for, or None if one changed under them."""
        self._repeat, self._maxfail = (options.repeat, options.maxfail) if is_of_tests else (1, 0)
        self._suite, self._session, self._on_outcome, self._server = suite, cache.session, on_outcome, server
        self._outcomes: dict[str, Outcome] = {}
        self._runs: list[dict[str, Outcome]] = [{}]
        """The outcomes of each time that `--repeat` has run the group."""
        self._is_void = False
        self._lock = threading.Lock()
        self._sign()
        staged = [each for device in devices for each in cache.collector.for_sandbox(group.tests, device.info)]
        is_plain = len(group.tests) == 1 and not (self.locks or self.serial or server)
        self.can_prepare_early = is_plain and bool(staged) and all(map(self._has_little_data, staged))
        starts_once = self._repeat == 1 and not (self._maxfail or cache.context.retries(group.tests[0]))
        is_short = cache.last_seconds(group.tests[0].name) < _SHORT_SECONDS
        self.can_queue = starts_once and is_short and all(device.slots == 1 for device in devices)
        self.rank = cache.rank(group.tests, lookup.reasons) + ((0,) if self.can_prepare_early else (1,))

    def sandbox_spec(self, device: Device) -> SandboxSpec:
        return self.cache.first_spec(self.group.tests, device.info)

    def new_run(self, device: Device) -> GroupRun:
        run = GroupRun(self.cache, self._suite, self.group, device, self._server, self.lookup.upstream)
        run.meter, run.on_footprint = self.meter, self.on_footprint
        run.can_move, run.is_queued = len(self.devices) > 1, self.is_queued
        earlier = (each.result for outcomes in self._runs for each in outcomes.values())
        run.failed_before = {result.name for result in earlier if result.status != "passed"}
        return run

    def run(self, device: Device, on_staged: Callable[[], None]) -> None:
        if error := self._too_many_failures():
            self.give_up(error)
            return
        self._run_once(device, on_staged)
        while len(self._runs) < self._repeat and len(self._outcomes) < len(self.group.tests):
            self._runs.append({})
            self._run_once(device, on_staged)

    def give_up(self, error: CrossError) -> None:
        if len(self._runs) < self._repeat:  # a test that has passed so far still lacks a run
            self._runs.append({})
        for test in self.group.tests:
            self._report(not_run(self._suite, test.name, error))

    @property
    def has_verdicts(self) -> bool:
        """Whether a speculative job, which has ended, could be run."""
        return not (self._is_void or self.error or any(outcome.error for outcome in self._outcomes.values()))

    def has_inputs_of(self, now: ResultCache) -> bool:
        """Return whether a speculative job's tests would be given the same now."""
        if self.inputs_seen is None or now.device_view.of(self.inputs_seen) != self.inputs_seen:
            return False
        try:
            return all(
                self.cache.collector.inputs_of(test, each.info).entries
                == now.collector.inputs_of(test, each.info).entries
                for test in self.group.tests
                for each in self.devices
            )
        except CrossError:
            return False

    def commit(self, on_outcome: Callable[[Outcome], None]) -> None:
        """Report a speculative job's outcomes."""
        for outcome in self._outcomes.values():
            on_outcome(outcome)

    def _keep_footprint(self, name: str, footprint: Footprint, began_ns: int) -> None:
        self.footprint = self.footprint.followed_by(footprint)

    def _sign(self) -> None:
        """Hash the declared inputs now, before any test can change one. An error is met again when the test runs."""
        for device in self.devices:
            for test in self.group.tests:
                with contextlib.suppress(CrossError):
                    self.cache.collector.inputs_of(test, device.info)

    def _run_once(self, device: Device, on_staged: Callable[[], None]) -> None:
        for edits in range(1, _MOST_EDITS + 1):
            try:
                self._run_tests(device, on_staged)
                return
            except SourceChanged as changed:
                with self._lock:
                    self._is_void = self._on_outcome is None
                if edits == _MOST_EDITS or self._is_void:
                    raise Unavailable(f"{changed} keeps changing, or cannot be read", "check that file") from None
                self.cache = ResultCache(self._session, self.cache.test_list)

    def _run_tests(self, device: Device, on_staged: Callable[[], None]) -> None:
        names = {test.name for test in self.group.tests}
        if self._server and self.has_begun:
            self._server.journal.undo(names)
        self.has_begun, run = True, self.new_run(device)
        with contextlib.closing(run.staged()) as tests:
            for test, staged in tests:
                on_staged()
                if not test.cleans_up and (stop := self._too_many_failures()):
                    self._report(run.give_up(test, stop))
                    continue
                log_suffix = f".run{len(self._runs)}" if self._repeat > 1 else ""  # the next run would overwrite it
                label = f"running  {test.name} on {device.info.name} ({self._suite.build.name})"
                with self._session.console.progress(label, "time"):
                    outcome = run.run(test, staged, self.lookup.reasons[test.name], log_suffix)
                self.inputs_seen = run.inputs_seen
                self._report(outcome)

    def _too_many_failures(self) -> TooManyFailures | None:
        is_reached = self._maxfail and self._session.failures >= self._maxfail
        return TooManyFailures(f"--maxfail={self._maxfail} was reached before its turn") if is_reached else None

    def _has_little_data(self, inputs: TestInputs) -> bool:
        """Return whether a test's data is small. Large data is linked, so a write could reach an early sandbox."""
        if not inputs.is_remote or sum(len(folder.files) for folder in inputs.folders) > MANY_FILES:
            return False
        data = [path for path, role in inputs.files.items() if role == "data"]
        data += (path for folder in inputs.folders for path in folder.files)
        used = footprint.asked if (footprint := self.cache.last_footprint(inputs.test.name)) else ()
        named = (each.path for found in inputs.references.values() for each in found)
        data += filter(
            os.path.isfile, (*named, *(os.path.join(self._session.root, each[1:]) for each in used if each[0] == "R"))
        )
        data = [path for path in data if path not in inputs.code]
        largest = self._suite.build.settings.devices.link_above_kb * 1024
        try:
            return all(os.path.getsize(path) <= largest for path in data)
        except OSError:
            return False

    def _report(self, outcome: Outcome) -> None:
        """Note a test's outcome, and report it unless the test is to run again. An earlier device's verdict stands."""
        name = outcome.result.name
        status = self._runs[-1].setdefault(name, outcome).result.status
        is_final = status == "not_run" or (self._maxfail and status in FAILURES)
        if not is_final and len(self._runs) < self._repeat:
            return
        runs = [run[name] for run in self._runs if name in run]
        with self._lock:
            if name not in self._outcomes:
                self._outcomes[name] = of_all_runs(runs) if self._repeat > 1 else runs[0]
                if self._on_outcome:
                    self._on_outcome(self._outcomes[name])
