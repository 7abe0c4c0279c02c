"""Stages one test or program as a run would, so that the debugger can start it."""

import contextlib
from collections.abc import Iterator
from typing import NamedTuple

from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Launch
from doit_cross.executor.attempt import launcher_for
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.cache.runs import Reason
from doit_cross.executor.discovery.groups import groups_of, with_fixtures
from doit_cross.executor.discovery.selection import match_selection, reject_unmatched, with_arguments
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.outcome import Outcome
from doit_cross.executor.places import Place
from doit_cross.executor.program import DeviceProgram
from doit_cross.executor.suite import SuiteRun
from doit_cross.executor.turn import real_folders
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Failed, UsageError
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize


class Debuggee(NamedTuple):
    """A test or program that is ready to start."""

    inputs: TestInputs
    place: Place
    launch: Launch
    watch: TestWatch | None = None

    @property
    def program(self) -> str:
        return self.inputs.test.argv[0]


@contextlib.contextmanager
def staged_program(session: Session, suite: Suite) -> Iterator[Debuggee]:
    """Stage the target of `--program` as `exec` does."""
    codemodel = require_codemodel(session.store, suite.build.name)
    with contextlib.ExitStack() as stack:
        yield Debuggee(*DeviceProgram(session, suite, suite.build, codemodel, stack).ready_to_start())


@contextlib.contextmanager
def staged_test(session: Session, suite: Suite) -> Iterator[Debuggee]:
    """Stage the suite's one selected test on the first device that fits. Its fixtures run before and after."""
    run = SuiteRun(session, suite)
    test_list = run.test_list()
    names, unmatched = match_selection(test_list, suite)
    reject_unmatched(test_list, unmatched)
    if len(names) != 1:
        raise UsageError(f"{len(names)} tests are selected: {summarize(sorted(names))}", "name one with --test_name")
    (group,) = groups_of(with_arguments(test_list, names, suite), with_fixtures(test_list.tests, names))
    cache = ResultCache(session, test_list)
    device = run.devices.compatible(cache.context, group.tests)[0]
    reason = Reason("other", "it is a fixture")
    everything = CacheLookup(reasons={test.name: reason for test in group.tests})
    with real_folders(cache.context) as server:
        group_run = run.job(cache, group, everything, [device], None, server).new_run(device)
        with contextlib.closing(group_run.staged()) as tests:
            for test, staged in tests:
                if test.name not in names:
                    _insist_on_pass(group_run.run(test, staged, reason))
                    continue
                ready, log = staged(), session.state / "debug.log"
                with contextlib.ExitStack() as stack:
                    watch = stack.enter_context(contextlib.closing(TestWatch(cache.context, test, server)))
                    stack.callback(watch.read)
                    launch = ready.place.launch(ready.inputs, watch)
                    if launcher := launcher_for(ready, cache.context.marks(ready.inputs.code), watch, log):
                        launch = stack.enter_context(launcher.serving(launch))
                    yield Debuggee(ready.inputs, ready.place, launch, watch)


def _insist_on_pass(outcome: Outcome) -> None:
    result = outcome.result
    if result.status not in ("passed", "flaky", "skipped"):
        raise outcome.error or Failed(f"the fixture {result.name}: {result.message}", f"see {result.log}")
