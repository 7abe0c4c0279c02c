"""Running one suite: looking up cached passes, and submitting the other tests to the scheduler."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.cmake.codemodel import generated_files, load_codemodel, require_codemodel
from doit_cross.cmake.ctest import list_tests, load_test_listing
from doit_cross.cmake.source_outputs import own_sources
from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device, Meter
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.cache.runs import FLAKY, Reason, TestRun, flaky_note
from doit_cross.executor.device_choice import SuiteDevices
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.selection import selected_groups
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.discovery.tool_launcher import ToolLauncher
from doit_cross.executor.outcome import Outcome, cached_outcome, not_run, result_of
from doit_cross.executor.turn_plan import TurnPlan
from doit_cross.model.errors import Cancelled, CrossError, Failed, Unavailable
from doit_cross.model.results import FAILURES, TestResult
from doit_cross.state.session import Session

if TYPE_CHECKING:  # a run with nothing to do needs neither
    from doit_cross.executor.group_job import GroupJob
    from doit_cross.executor.scheduler import Scheduler
    from doit_cross.executor.turn import Turn
    from doit_cross.executor.watch import JournalServer
    from doit_cross.observe.footprint import Footprint


def known_test_list(session: Session, suite: Suite) -> TestList | None:
    """Return the tests that are known without a device and, in a dry run, without running any tool."""
    build = suite.build
    codemodel = load_codemodel(session.store, build.name)
    if codemodel is None:
        return None
    listing = load_test_listing(session, build) if session.read_only else list_tests(session, build, codemodel)
    return TestList(build, codemodel, listing) if listing else None


class SuiteRun:
    """The state of one variant's tests during a run: their selection, jobs and outcomes."""

    runs_tests = True

    def __init__(self, session: Session, suite: Suite) -> None:
        self.session, self.suite = session, suite
        self.devices = SuiteDevices(session, suite)
        self.outcomes: dict[str, Outcome] = {}
        self.reasons: dict[str, Reason] = {}
        """Why each test runs that is not cached."""
        self.jobs: list[GroupJob] = []
        """The jobs of programs that are not tests. Tests belong to the turn."""
        self.early: dict[str, GroupJob] = {}
        """Tests that were started during the build. Their verdicts count only if nothing changed since."""
        self.bytes_sent = 0
        self.bytes_planned = 0
        self.files_sent: list[str] = []
        self.on_sending: Callable[[], None] = lambda: None
        """Called, from any thread, before files are sent."""
        self.meter = Meter(self.count_bytes, self.plan_bytes, self._note_files)
        self.is_started = False
        self.groups: list[TestGroup] | None = None
        settings = suite.build.settings
        self.targets = (*settings.cmake.first_targets, *settings.cmake.targets, *settings.publish.targets)
        """The targets that this run builds, besides the programs of the selected tests."""
        self.listed: TestList | None = None
        self._turn: Turn | None = None
        self._shown: dict[str, TestResult] = {}
        self._reused: dict[str, TestRun] = {}
        self._brought: set[str] = set()
        self._quarantined: dict[str, str] = {}
        self._lock = threading.Lock()

    @property
    def scheduler(self) -> Scheduler:
        from doit_cross.executor.scheduler import Scheduler

        return self.session.service(Scheduler)

    def test_list(self) -> TestList:
        """Return the build's tests. Programs that list their own cases are run on a device."""
        build = self.suite.build
        codemodel = require_codemodel(self.session.store, build.name)
        launcher = ToolLauncher(self.session, self.suite, self.devices, self.meter)
        listing = list_tests(self.session, build, codemodel, launcher)
        return TestList(build, codemodel, listing)

    def select(self, test_list: TestList) -> list[TestGroup]:
        self.groups = selected_groups(test_list, self.suite, self.session.options)
        generated = generated_files(self.session.store, self.suite.build.name)
        test_list.note_selection([group.tests for group in self.groups], self.targets, generated)
        return self.groups

    def last_known_groups(self) -> list[TestGroup]:
        """Return what an earlier run's list of tests would select. No tool is run."""
        build = self.suite.build
        codemodel, listing = load_codemodel(self.session.store, build.name), load_test_listing(self.session, build)
        if codemodel is None or listing is None:
            return []
        return selected_groups(TestList(build, codemodel, listing), self.suite, self.session.options)

    def start_selected(self, test_list: TestList) -> None:
        """Run CTest's pre-test hooks, and start the selected tests."""
        groups = self.select(test_list)
        self._run_hooks(test_list, test_list.listing.pre_test, "CTEST_CUSTOM_PRE_TEST")
        self.start(test_list, groups)

    def run_post_test_hooks(self) -> None:
        if self.listed:
            self._run_hooks(self.listed, self.listed.listing.post_test, "CTEST_CUSTOM_POST_TEST")

    def start(self, test_list: TestList, groups: Sequence[TestGroup]) -> None:
        """Report the valid cached passes, and start the other tests."""
        self.is_started, self.listed = True, test_list
        self._brought = {name for group in groups for name in group.brought}
        self._quarantined = {test.name: test.quarantine for group in groups for test in group.tests}
        cache = ResultCache(self.session, test_list)
        early = self._sound_early_jobs(cache, groups)
        for test in (group.tests[0] for group in groups if group.tests[0].disabled):
            result = result_of(self.suite, test.name, ", ".join(self.suite.devices), "skipped")
            self.report(Outcome(replace(result, message="it is DISABLED")))
        with own_sources(self.session, self.suite.build) if self.runs_tests else contextlib.nullcontext():
            sandboxed, plan = self.plan(cache, groups, self.give_up, {name: early[name].footprint for name in early})
        early = {name: job for name, job in early.items() if name in plan.tests and name not in plan.lookup.reasons}
        plan.ran.intersection_update(early)
        jobs = []
        for group, devices, lookup in sandboxed:
            self.report_cached(lookup, {})
            if lookup.reasons:
                jobs.append(self.job(cache, group, lookup, devices, self.report))
        self.jobs += jobs
        self.reasons = {
            name: why for job in (*self.jobs, *early.values()) for name, why in job.lookup.reasons.items()
        } | plan.lookup.reasons
        if jobs:
            self.scheduler.submit(jobs)
        if plan.lookup.reasons:
            from doit_cross.executor.turn import Turn

            self._turn = Turn(self, plan, list(early.values()))
        else:
            for job in early.values():
                job.commit(self.report)
            self.report_cached(plan.lookup, {})

    def plan(
        self,
        cache: ResultCache,
        groups: Sequence[TestGroup],
        on_error: Callable[[Sequence[TestSpec], CrossError], None],
        early: Mapping[str, Footprint] | None = None,
    ) -> tuple[list[tuple[TestGroup, list[Device], CacheLookup]], TurnPlan]:
        """Look up tests together, and each group of other programs by itself."""
        sandboxed, in_real_folders = [], []
        for group in (group for group in groups if not group.tests[0].disabled):
            try:
                devices = self.devices.compatible(cache.context, group.tests)
            except Unavailable as error:
                on_error(group.tests, error)
                continue
            if self.runs_tests:
                in_real_folders.append((group, devices))
            else:
                sandboxed.append((group, devices, self.look_up(cache, group, devices)))
        return sandboxed, TurnPlan(cache, in_real_folders, self._rerun, early)

    def reasons_to_run(self, test_list: TestList, groups: Sequence[TestGroup]) -> dict[str, Reason]:
        """Return why each test would run. Raise Unavailable if no device fits one."""

        def fail(tests: Sequence[TestSpec], error: CrossError) -> None:
            raise error

        sandboxed, plan = self.plan(ResultCache(self.session, test_list), groups, fail)
        return {name: why for *_, lookup in sandboxed for name, why in lookup.reasons.items()} | plan.lookup.reasons

    def look_up(self, cache: ResultCache, group: TestGroup, devices: Sequence[Device]) -> CacheLookup:
        return cache.look_up(group, devices, rerun=self._rerun)

    def job(
        self,
        cache: ResultCache,
        group: TestGroup,
        lookup: CacheLookup,
        devices: list[Device],
        on_outcome: Callable[[Outcome], None] | None,
        server: JournalServer | None = None,
    ) -> GroupJob:
        from doit_cross.executor.group_job import GroupJob

        return GroupJob(
            cache,
            self.suite,
            group,
            lookup,
            devices,
            self.meter,
            on_outcome,
            is_of_tests=self.runs_tests,
            server=server,
        )

    def wait_until_staged(self, tick: Callable[[], None]) -> None:
        if self._turn:
            self._turn.wait_until_staged(tick)

    def wait(self, tick: Callable[[], None] | None = None) -> None:
        if self.jobs:
            self.scheduler.wait(self.jobs, lambda job: False, tick)
        if self._turn:
            self._turn.wait(tick)
        for each in (*self.jobs, self._turn):
            if each and each.error:
                raise each.error

    def stop(self, error: CrossError) -> None:
        """Give up the tests that have not started, and wait for the others. Early tests no longer count."""
        if self._turn:
            self._turn.stop(error)
        if jobs := [*self.jobs, *self.early.values()]:
            self.scheduler.withdraw(jobs, error)
            self.scheduler.wait(self.jobs, lambda job: False)
        if self._turn:
            self._turn.wait()

    def report_cached(self, lookup: CacheLookup, group_of: Mapping[str, TestGroup]) -> None:
        """Report cached passes. One does not count if a fixture of its group has just failed."""
        for name, cached in lookup.cached.items():
            needs = sorted(group_of[name].dependencies[name].needs & self.outcomes.keys()) if group_of else []
            if broken := [each for each in needs if self.outcomes[each].result.status in (*FAILURES, "not_run")]:
                self.report(not_run(self.suite, name, Failed(f"it needs {broken[0]}, which did not pass")))
            else:
                self._reused[name] = cached[1]
                self.report(cached_outcome(self.session, self.suite, name, *cached))

    def share_results(self) -> None:
        """Add the passes and failures of this run to the team's, if this machine may write."""
        if self.session.options.wrapper or not (self.listed and self.suite.build.settings.results.write):
            return
        cache, runs = ResultCache(self.session, self.listed), dict[str, TestRun]()
        for name, (result, _) in self.outcomes.items():
            if result.status not in ("not_run", "skipped"):
                run = self._reused[name] if result.cached else cache.passes.latest_on(name, [result.device])
                runs |= {name: run} if run and not run.source else {}
        for name in cache.shared.add(self.listed, runs) if cache.shared else ():
            cache.passes.take_back(name, runs[name].device, FLAKY)
            self.session.note_once(flaky_note(name))

    def take_back(self, name: str) -> None:
        """Drop a verdict, because the test must run again."""
        with self._lock:
            self.outcomes.pop(name, None)
            if shown := self._shown.pop(name, None):
                self.session.drop_test(shown)

    def give_up(self, tests: Sequence[TestSpec], error: CrossError) -> None:
        for test in tests:
            self.report(not_run(self.suite, test.name, error))

    def report(self, outcome: Outcome) -> None:
        result = outcome.result
        model = result.model or self.devices.model_of(result.device)
        quarantined = self._quarantined.get(result.name, "")
        outcome = outcome._replace(result=replace(result, model=model, quarantined=quarantined))
        with self._lock:
            if outcome.result.name not in self.outcomes:
                self.outcomes[outcome.result.name] = outcome
                self.on_outcome(outcome)

    def on_outcome(self, outcome: Outcome) -> None:
        name = outcome.result.name
        if self.session.add_test(result := replace(outcome.result, brought=name in self._brought)):
            self._shown[name] = result

    def count_bytes(self, count: int) -> None:
        with self._lock:
            self.bytes_sent += count

    def plan_bytes(self, count: int) -> None:
        with self._lock:
            self.bytes_planned += count

    def take_bytes(self) -> int:
        """Return the number of bytes sent since the last call."""
        with self._lock:
            count, self.bytes_sent = self.bytes_sent, 0
        return count

    @property
    def _rerun(self) -> str:
        """The reason to ignore all passes, if there is one."""
        if self.suite.wrapper and self.runs_tests:
            return "--wrapper"
        if self.session.options.repeat > 1:
            return "--repeat"
        return "--rerun" if self.session.options.rerun else ""

    def _note_files(self, paths: Sequence[str]) -> None:
        self.files_sent += paths
        self.on_sending()

    def _sound_early_jobs(self, cache: ResultCache, groups: Sequence[TestGroup]) -> dict[str, GroupJob]:
        """Return the early jobs whose inputs are unchanged now that the build has ended, by their tests' names."""
        early, self.early = self.early, {}
        if not early:
            return {}
        self.scheduler.withdraw(early.values(), Cancelled("the build has ended"))
        # Until a test has ended, it may still ask for a file, and get it as it was during the build.
        self.scheduler.wait(early.values(), lambda job: False)
        jobs = ((early.get(group.tests[0].name), group) for group in groups)
        sound = (job for job, group in jobs if job and job.group == group and job.has_verdicts)
        return {job.group.tests[0].name: job for job in sound if job.has_inputs_of(cache)}

    def _run_hooks(self, test_list: TestList, commands: Sequence[str], variable: str) -> None:
        for command in commands:
            from doit_cross.executor.command_run import run_hook

            run_hook(self.session, self.suite, test_list, command, variable)


class SuiteRuns:
    """A session service that gives all the steps of a suite the same `SuiteRun`."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._runs: dict[tuple[str, tuple[str, ...]], SuiteRun] = {}

    def of(self, suite: Suite, targets: tuple[str, ...] | None = None) -> SuiteRun:
        run = self._runs.setdefault((suite.build.name, suite.devices), SuiteRun(self._session, suite))
        if targets is not None:
            run.targets = targets
        return run

    def for_each_device(self, suite: Suite, targets: tuple[str, ...]) -> dict[str, SuiteRun]:
        """Return the suite's run under an empty key, or with `--each_device` one for each kind of device."""
        whole, kinds = self.of(suite, targets), {}
        with contextlib.suppress(Unavailable):  # each of its tests reports that
            kinds = whole.devices.by_kind() if self._session.options.each_device else {}
        runs = {kind: self.of(replace(suite, devices=tuple(twins)), targets) for kind, twins in kinds.items()}
        return runs or {"": whole}

    def close(self) -> None:
        """Let no turn outlast the run, as it has files to put back."""
        for run in self._runs.values():
            run.stop(Cancelled("the run ended"))
