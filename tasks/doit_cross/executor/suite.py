"""Running one suite: looking up cached passes, and submitting the other tests to the scheduler."""

from __future__ import annotations

import shlex
import threading
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.cmake.codemodel import generated_files, load_codemodel, require_codemodel
from doit_cross.cmake.ctest import CTestListing, list_tests, load_test_listing
from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.device_choice import SuiteDevices
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.selection import selected_groups
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.outcome import Outcome, cached_outcome, not_run, result_of
from doit_cross.model.errors import Cancelled, CrossError, Failed, Unavailable
from doit_cross.system.session import Session
from doit_cross.system.test_outputs import NO_TEST, TestOutputs

if TYPE_CHECKING:  # a run with nothing to do needs neither
    from doit_cross.executor.group_job import GroupJob
    from doit_cross.executor.scheduler import Scheduler


def known_test_list(session: Session, suite: Suite) -> TestList | None:
    """Return the tests that are known without a device and, in a dry run, without running any tool."""
    build = suite.build
    codemodel = load_codemodel(session.store, build.name)
    if codemodel is None:
        return None
    listing = load_test_listing(session, build) if session.read_only else list_tests(session, build, codemodel)
    return TestList(build, codemodel, listing) if listing else None


def _has_same_inputs(job: GroupJob, now: ResultCache) -> bool:
    if any(now.traced.current_value(key, job.tests[0]) != value for key, value in job.observed.items()):
        return False
    try:
        return all(
            job.cache.inputs_of(test, each.info).entries == now.inputs_of(test, each.info).entries
            for test in job.tests
            for each in job.devices
        )
    except CrossError:
        return False


class SuiteRun:
    """The state of one variant's tests during a run: their selection, jobs and outcomes."""

    runs_tests = True

    def __init__(self, session: Session, suite: Suite) -> None:
        self.session, self.suite = session, suite
        self.devices = SuiteDevices(session, suite)
        self.outcomes: dict[str, Outcome] = {}
        self.jobs: list[GroupJob] = []
        self.early: dict[str, GroupJob] = {}
        """Tests that were started during the build. Their verdicts count only if nothing changed since."""
        self.bytes_sent = 0
        self.bytes_planned = 0
        self.is_started = False
        self.groups: list[TestGroup] | None = None
        settings = suite.build.settings
        self.targets = (*settings.cmake.first_targets, *settings.cmake.targets, *settings.publish.targets)
        """The targets that this run builds, besides the programs of the selected tests."""
        self._latest: tuple[int, ResultCache] | None = None
        self._brought: set[str] = set()
        self._lock = threading.Lock()

    @property
    def scheduler(self) -> Scheduler:
        from doit_cross.executor.scheduler import Scheduler

        return self.session.service(Scheduler)

    def test_list(self) -> TestList:
        """Return the build's tests. Programs that list their own cases are run on a device."""
        build = self.suite.build
        codemodel = require_codemodel(self.session.store, build.name)
        bare = TestList(build, codemodel, CTestListing())
        listing = list_tests(self.session, build, codemodel, lambda cwd, argv: self._ask(bare, cwd, argv))
        return TestList(build, codemodel, listing)

    def select(self, test_list: TestList) -> list[TestGroup]:
        self.groups = selected_groups(test_list, self.suite, self.session.options.shard)
        generated = generated_files(self.session.store, self.suite.build.name)
        test_list.note_selection([group.tests for group in self.groups], self.targets, generated)
        return self.groups

    def start_selected(self, test_list: TestList) -> None:
        """Run CTest's pre-test hooks, and start the selected tests."""
        groups = self.select(test_list)
        if hooks := self._run_hooks(test_list, test_list.listing.pre_test, "CTEST_CUSTOM_PRE_TEST"):
            outputs = self.session.service(TestOutputs)
            outputs.add(NO_TEST, outputs.left_by(hooks))  # which makes them data for the tests
        self.start(test_list, groups)

    def run_post_test_hooks(self) -> None:
        if self._latest:
            test_list = self._latest[1].test_list
            self._run_hooks(test_list, test_list.listing.post_test, "CTEST_CUSTOM_POST_TEST")

    def start(self, test_list: TestList, groups: Sequence[TestGroup]) -> None:
        """Report the valid cached passes, and submit the other tests to the scheduler."""
        self.is_started = True
        self._brought = {name for group in groups for name in group.brought}
        cache, jobs = ResultCache(self.session, test_list), []
        self._latest = self.session.service(TestOutputs).changes, cache
        in_place: list[GroupJob] = []
        adopted = self._adopt_early_jobs(cache, groups)
        for group in groups:
            first = group.tests[0]
            if first.disabled:
                result = result_of(self.suite, first.name, ", ".join(self.suite.devices), "skipped")
                self.report(Outcome(replace(result, message="it is DISABLED")))
            elif first.name not in adopted and (job := self._plan(cache, group, follows_script=bool(in_place))):
                jobs.append(job)
                in_place += [job] * group.runs_in_place
        # Scripts see one another's files, so they keep CTest's order, whichever of them run.
        urgency, seconds = min((job.rank[0] for job in in_place), default=0), sum(job.rank[1] for job in in_place)
        for position, job in enumerate(in_place):
            job.rank = (urgency, seconds, position)
        self.jobs += jobs
        if jobs:
            self.scheduler.submit(jobs)

    def look_up(self, cache: ResultCache, group: TestGroup) -> tuple[CacheLookup, list[Device]]:
        devices = self.devices.compatible(cache.collector, group.tests)
        options = self.session.options
        rerun = "--repeat" if options.repeat > 1 else "--rerun" * options.rerun
        return cache.look_up(group, devices, rerun=rerun), devices

    def job(
        self,
        cache: ResultCache,
        group: TestGroup,
        lookup: CacheLookup,
        devices: list[Device],
        on_outcome: Callable[[Outcome], None] | None,
    ) -> GroupJob:
        from doit_cross.executor.group_job import GroupJob

        job = GroupJob(cache, self.suite, group, lookup, devices, self.count_bytes, on_outcome)
        job.on_planned = self.plan_bytes
        options = self.session.options
        job.retries = self.suite.build.settings.run.retries if options.retries is None else options.retries
        if self.runs_tests:
            job.repeat, job.maxfail = options.repeat, options.maxfail
        return job

    def wait(self, tick: Callable[[], None] | None = None) -> None:
        if self.jobs:
            self.scheduler.wait(self.jobs, lambda job: False, tick)
        for job in self.jobs:
            if job.error:
                raise job.error

    def give_up(self, tests: Sequence[TestSpec], error: CrossError) -> None:
        for test in tests:
            self.report(not_run(self.suite, test.name, error))

    def report(self, outcome: Outcome) -> None:
        with self._lock:
            if outcome.result.name not in self.outcomes:
                self.outcomes[outcome.result.name] = outcome
                self.on_outcome(outcome)

    def on_outcome(self, outcome: Outcome) -> None:
        self.session.add_test(replace(outcome.result, brought=outcome.result.name in self._brought))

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

    def _plan(self, cache: ResultCache, group: TestGroup, *, follows_script: bool) -> GroupJob | None:
        try:
            lookup, devices = self.look_up(cache, group)
        except Unavailable as error:
            self.give_up(group.tests, error)
            return None
        is_in_doubt = follows_script and group.runs_in_place and lookup.cached
        if lookup.reasons or is_in_doubt:
            job = self.job(cache, group, lookup, devices, self.report)
            job.look_up_again = self._look_up_again if is_in_doubt else None
            return job
        for name, cached in lookup.cached.items():
            self.report(cached_outcome(self.session, self.suite, name, *cached))
        return None

    def _look_up_again(self, group: TestGroup) -> tuple[ResultCache, CacheLookup]:
        """Repeat a group's lookup against the current files. Only jobs that hold the host programs' lock call this."""
        assert self._latest
        changes = self.session.service(TestOutputs).changes
        if changes != self._latest[0]:
            self._latest = changes, ResultCache(self.session, self._latest[1].test_list, earlier=self._latest[1])
        return self._latest[1], self.look_up(self._latest[1], group)[0]

    def _adopt_early_jobs(self, cache: ResultCache, groups: Sequence[TestGroup]) -> set[str]:
        """Commit the early jobs whose inputs are unchanged now that the build has ended. Return their tests' names."""
        early, self.early = self.early, {}
        if not early:
            return set()
        self.scheduler.withdraw(early.values(), Cancelled("the build has ended"))
        # Until a test has ended, it may still ask for a file, and get it as it was during the build.
        self.scheduler.wait(early.values(), lambda job: False)
        for group in groups:
            job = early.get(group.tests[0].name)
            if job and job.group == group and _has_same_inputs(job, cache) and job.commit(self.report):
                self.jobs.append(early.pop(group.tests[0].name))
        return {job.tests[0].name for job in self.jobs}

    def _run_hooks(self, test_list: TestList, commands: Sequence[str], variable: str) -> list[str]:
        """Run each command as a script would, in the build folder. Return the names that they ran under."""
        names = []
        for command in commands:
            try:
                argv = ["env", "--", *shlex.split(command)]
            except ValueError as error:
                raise Failed(f"{variable} holds {command}: {error}", "fix it in CTestCustom.cmake") from None
            hook = replace(test_list.command(f"{variable} {command}", argv, str(self.suite.build.folder)), on_host=True)
            run = DeviceCommandRun(self.session, self.suite, is_cached=False)
            run.start(test_list, [TestGroup.alone(hook)])
            run.finish()
            names.append(hook.name)
        return names

    def _ask(self, test_list: TestList, cwd: str, argv: list[str]) -> bytes:
        """Run a program on a device to list its cases. The output is cached in the same way as a pass."""
        name = f"{test_list.target_of.get(argv[0], argv[0])} {' '.join(argv[1:])}"
        listing = DeviceCommandRun(self.session, self.suite)
        group = TestGroup.alone(replace(test_list.command(name, argv, cwd), on_host=argv[0] not in test_list.target_of))
        listing.start(test_list, [group])
        listing.finish()
        self.count_bytes(listing.take_bytes())
        return (self.session.root / listing.outcomes[name].result.log).read_bytes()


class DeviceCommandRun(SuiteRun):
    """A run of programs that are not tests. They stay out of the summary, and the first failure is an error."""

    runs_tests = False

    def __init__(self, session: Session, suite: Suite, *, is_cached: bool = True) -> None:
        super().__init__(session, suite)
        self._is_cached = is_cached

    def look_up(self, cache: ResultCache, group: TestGroup) -> tuple[CacheLookup, list[Device]]:
        devices = self.devices.compatible(cache.collector, group.tests)
        lookup = cache.look_up(group, devices, rerun="" if self._is_cached else "it always runs")
        logs = (
            cached_outcome(self.session, self.suite, name, *cached).result.log for name, cached in lookup.cached.items()
        )
        if not all((self.session.root / log).exists() for log in logs):
            lookup = cache.look_up(group, devices, rerun="its output is missing")
        return lookup, devices

    def on_outcome(self, outcome: Outcome) -> None:
        pass

    def finish(self) -> None:
        """Wait for the programs, and raise the first failure."""
        self.wait()
        for result, error in self.outcomes.values():
            if error:
                raise error
            if result.status not in ("passed", "flaky"):
                raise Failed(f"{result.name} on {result.device}: {result.message}", result.hint or f"see {result.log}")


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
