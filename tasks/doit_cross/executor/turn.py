"""A suite's turn in the real folders. Its tests run side by side wherever that cannot be told from CTest's order."""

import contextlib
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from doit_cross.cmake.source_outputs import own_sources
from doit_cross.devices.base import Device, remote_of
from doit_cross.executor.cache.runs import Reason
from doit_cross.executor.context import LOOKS_FOR_TRACER, BuildContext
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.group_job import GroupJob
from doit_cross.executor.order import Conflict, Conflicts, Rivals
from doit_cross.executor.outcome import Outcome, TooManyFailures
from doit_cross.executor.turn_plan import TurnPlan
from doit_cross.executor.watch import JournalServer
from doit_cross.model.errors import Cancelled, CrossError
from doit_cross.observe.footprint import Footprint
from doit_cross.observe.watcher import HostTools
from doit_cross.state.journal import Journal
from doit_cross.state.leftovers import Leftovers, tests_lock
from doit_cross.state.signature import summarize
from doit_cross.system.locks import try_lock
from doit_cross.system.processes import pause

if TYPE_CHECKING:
    from doit_cross.executor.suite import SuiteRun

_MOST_ROUNDS = 5
"""After this many, all the tests run one by one, which cannot go wrong."""
_POLL_SECONDS = 0.05


class _Span(NamedTuple):
    began_ns: int
    ended_ns: int


def _overlapping(spans: Mapping[str, _Span]) -> dict[str, set[str]]:
    """Return the tests that ran at the same time as each."""
    beside: dict[str, set[str]] = {}
    running: set[str] = set()
    for name in sorted(spans, key=spans.__getitem__):
        beside[name] = {other for other in running if spans[other].ended_ns >= spans[name].began_ns}
        for other in beside[name]:
            beside[other].add(name)
        running = beside[name] | ({name} if spans[name].ended_ns else set())  # one from the build has no span
    return beside


@contextlib.contextmanager
def real_folders(context: BuildContext, tests: Iterable[TestSpec] = ()) -> Iterator[JournalServer]:
    """Make the real folders as a clean run has them, and undo afterwards what tests must not leave there."""
    paths = context.paths
    if wrapped := [test for test in tests if test.wrapper]:
        from doit_cross.executor.wrapper import named_files

        paths = replace(paths, outputs=(*paths.outputs, *named_files(wrapped)))
    with (
        context.session.service(Leftovers).hidden("tests", context.not_in_a_clean_run),
        contextlib.closing(Journal(context.session, paths)) as journal,
        contextlib.closing(JournalServer(journal)) as server,
    ):
        yield server


class Turn:
    """Runs the plan's tests in rounds, in a thread of its own. A round repeats those that broke CTest's order.

    Once a test needs the real folders, no other suite's tests use them, and no step reads the project.
    """

    def __init__(self, run: "SuiteRun", plan: TurnPlan, early: Sequence[GroupJob] = ()) -> None:
        """The `early` jobs have ended, and their verdicts have not been reported."""
        self._early = early
        self._server: JournalServer | None = None
        self._has_jobs = threading.Event()
        self.error: BaseException | None = None
        self._run, self._plan, self._session = run, plan, run.session
        self._stop: CrossError | None = None
        self._jobs: list[GroupJob] = []
        self._job_of: dict[str, GroupJob] = {}
        self._spans: dict[str, _Span] = {}
        self._outcomes: dict[str, Outcome] = {}
        self._conflicts = Conflicts({})
        self._unknown: set[str] = set()
        """The unfinished tests of this round that have no footprint yet."""
        self._held: dict[str, set[str]] = {}
        """The failures that are not shown yet, each with the tests that may prove to be its cause."""
        self._lock = threading.RLock()
        self._thread = threading.Thread(target=self._take_turn, daemon=True)
        self._thread.start()

    def wait(self, tick: Callable[[], None] | None = None) -> None:
        while self._thread.is_alive():
            self._thread.join(2 * _POLL_SECONDS)
            if tick:
                tick()

    def wait_until_staged(self, tick: Callable[[], None]) -> None:
        """Wait until the first round's files are on its phones and boards."""
        if any(remote_of(device) for name in self._plan.tests for device in self._plan.devices[name]):
            while self._thread.is_alive() and not self._has_jobs.wait(_POLL_SECONDS):
                tick()
            self._run.scheduler.wait(self._jobs, lambda job: job.is_staged, tick)

    def stop(self, error: CrossError) -> None:
        """Give up the tests that have not started."""
        self._stop = error
        self._run.scheduler.withdraw(self._jobs, error)

    def _take_turn(self) -> None:
        plan, leftovers = self._plan, self._session.service(Leftovers)
        try:
            with own_sources(self._session, self._run.suite.build), contextlib.ExitStack() as stack:
                for number in itertools.count(1):
                    if number > _MOST_ROUNDS:
                        plan.apart.clear()
                    if not (self._server or plan.apart >= plan.lookup.reasons.keys()):
                        stack.enter_context(self._locked())
                        self._server = stack.enter_context(real_folders(plan.cache.context, plan.tests.values()))
                    leftovers.discard(plan.lookup.reasons.keys() - plan.apart, plan.cache.context.output_areas)
                    self._run_round(is_last=number > _MOST_ROUNDS)
                    if number > _MOST_ROUNDS or not self._plan_next_round(is_last=number == _MOST_ROUNDS):
                        break
        except Cancelled as error:
            self._run.give_up([plan.tests[name] for name in plan.lookup.reasons if name not in self._held], error)
        except BaseException as error:
            self.error = error
        self._take_early_verdicts()
        for name in list(self._held):
            self._run.report(self._outcomes[name])
        self._run.report_cached(plan.lookup, plan.group_of)

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        while (lock := try_lock(tests_lock(self._session))) is None:
            if self._stop:
                raise self._stop
            pause(_POLL_SECONDS)
        try:
            yield
        finally:
            os.close(lock)

    def _run_round(self, *, is_last: bool) -> None:
        plan, lookup = self._plan, self._plan.lookup
        for name in lookup.reasons:
            if self._cannot_be_watched(plan.tests[name]):
                plan.footprints[name] = Footprint(
                    writes=plan.footprints.get(name, Footprint()).writes, is_complete=False
                )
        is_one_at_a_time = all(each.slots == 1 for name in lookup.reasons for each in plan.devices[name])
        is_one_at_a_time &= len({each for name in lookup.reasons for each in plan.devices[name]}) == 1
        in_one = is_last or is_one_at_a_time or bool(self._server and not self._session.service(HostTools).library)
        self._unknown = lookup.reasons.keys() - plan.footprints.keys()
        self._conflicts = Conflicts(plan.footprints)
        jobs: list[GroupJob] = []
        for parts in plan.jobs(in_one=in_one):
            first, *later = (self._job(group, devices) for group, devices in parts)
            for job in later:
                job.after, first.rank = first, min(first.rank, job.rank)
            jobs += (first, *later)
        self._jobs = jobs
        self._take_early_verdicts()
        self._run.scheduler.submit(jobs)
        self._has_jobs.set()
        if self._stop:
            self.stop(self._stop)
        self._run.scheduler.wait(jobs, lambda job: False)
        if error := next((job.error for job in jobs if job.error), None):
            raise error

    def _job(self, group: TestGroup, devices: list[Device]) -> GroupJob:
        plan = self._plan
        server = None if plan.apart.issuperset(group.dependencies) else self._server
        job = self._run.job(plan.cache, group, plan.lookup, devices, self._on_outcome, server)
        job.on_footprint = self._on_footprint
        job.serial |= any(not plan.footprints.get(test.name, Footprint()).is_complete for test in group.tests)
        self._job_of |= {test.name: job for test in group.tests}
        return job

    def _take_early_verdicts(self) -> None:
        early, self._early = self._early, ()
        for job in early:
            name = job.group.tests[0].name
            self._job_of[name], self._spans[name] = job, _Span(0, 0)
            job.commit(self._on_outcome)

    def _cannot_be_watched(self, test: TestSpec) -> bool:
        context = self._plan.cache.context
        binary = None if test.is_script else context.binary(test.argv[0])
        if (
            not binary
            or binary.interpreter
            or all(test.needs_sandbox(each.info) for each in self._plan.devices[test.name])
        ):
            return False
        return LOOKS_FOR_TRACER in context.marks(test.argv[:1]) or not self._session.service(HostTools).can_trace

    def _on_footprint(self, name: str, footprint: Footprint, began_ns: int) -> None:
        with self._lock:
            if span := self._spans.get(name):  # a further attempt, or its server has ended
                footprint, began_ns = self._plan.footprints[name].followed_by(footprint), span.began_ns
            self._plan.footprints[name] = footprint
            self._spans[name] = _Span(began_ns, time.time_ns())
            self._conflicts.add(name, footprint)

    def _on_outcome(self, outcome: Outcome) -> None:
        """Show a verdict at once, unless it is a failure that a neighbour may have caused."""
        name, position = outcome.result.name, self._plan.position
        with self._lock:
            self._outcomes[name] = outcome
            self._unknown.discard(name)
            if outcome.result.status in ("passed", "skipped") or self._session.options.maxfail:
                self._run.report(outcome)
            else:
                others = (other for other in self._unknown if self._job_of[other] is not self._job_of[name])
                self._held[name] = {
                    other for other in others if self._job_of[other].has_begun or position[other] < position[name]
                }
            for failure, suspects in list(self._held.items()):
                was_waiting = failure == name or name in suspects
                suspects.discard(name)
                if was_waiting and not suspects and not any(self._with_other_jobs(self._conflicts, failure)):
                    del self._held[failure]
                    self._run.report(self._outcomes[failure])

    def _with_other_jobs(self, conflicts: Conflicts, name: str, rivals: Rivals = iter) -> Iterator[Conflict]:
        for each in conflicts.of(name, rivals):
            one, other = self._job_of.get(each.writer), self._job_of.get(each.user)
            if not (one is other or (one and other and (one.after is other or other.after is one))):
                yield each

    def _plan_next_round(self, *, is_last: bool) -> bool:
        """Drop and undo the tests that CTest's order might have judged otherwise. Return whether any must run."""
        plan, latest = self._plan, set(self._plan.lookup.reasons)
        plan.ran |= latest
        for name in latest - self._spans.keys():  # it was not run, and so wrote nothing this time
            plan.footprints.pop(name, None)
        footprints = (*plan.footprints.values(), *(plan.cache.last_footprint(name) for name in latest))
        if not any(each and (each.writes or each.bound) for each in footprints):
            return False
        dropped = dict(self._out_of_order(latest))
        originals = self._server.journal.originals() if self._server else {}
        plan.decide(originals, dropped)
        if not plan.lookup.reasons:
            return False
        unstarted = (name for name, each in self._outcomes.items() if isinstance(each.error, TooManyFailures))
        if more := dict.fromkeys(plan.tests if is_last else unstarted, Reason("needed")):
            plan.decide(originals, more | plan.lookup.reasons)
        again = [name for name in plan.tests if name in plan.ran and name in plan.lookup.reasons]
        if again:
            causes = [f"{name}: {why}" for name in again if (why := plan.lookup.reasons[name]).kind != "needed"]
            self._session.console.note(f"running {summarize(again)} again, in CTest's order ({summarize(causes, 1)})")
        for name in again:
            outcome = self._outcomes.pop(name)
            plan.cache.passes.take_back(name, outcome.result.device, plan.lookup.reasons[name])
            self._run.take_back(name)
            self._held.pop(name, None)
            self._spans.pop(name, None)
        plan.ran.difference_update(again)
        if self._server:
            self._server.journal.undo(again)
        return True

    def _out_of_order(self, latest: set[str]) -> Iterator[tuple[str, Reason]]:
        """Yield the tests that another disturbed, by running beside them or out of turn."""
        plan, spans = self._plan, self._spans
        conflicts = Conflicts({name: plan.as_others_meet_it(name) for name in spans})
        beside = _overlapping(spans)
        for name in latest & spans.keys():
            for conflict in self._with_other_jobs(conflicts, name, beside[name].intersection):
                early, late = sorted((conflict.writer, conflict.user), key=plan.position.__getitem__)
                if spans[early].ended_ns < spans[late].began_ns:
                    continue
                yield late, Reason("other", f"it shares {conflict.path} with {early}")
                if conflict.user == early:
                    yield early, Reason("other", f"it shares {conflict.path} with {late}")
