"""Stages one test as a run would, so that the debugger can start it."""

import contextlib
from collections.abc import Iterator

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device, Launch, Sandbox
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.discovery.groups import groups_of, with_fixtures
from doit_cross.executor.discovery.selection import match_selection, reject_unmatched, with_arguments
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.launch import launch_for
from doit_cross.executor.outcome import Outcome
from doit_cross.executor.suite import SuiteRun
from doit_cross.model.errors import Failed, UsageError
from doit_cross.system.session import Session
from doit_cross.system.signature import summarize


class StagedTest(Struct, frozen=True, kw_only=True):
    """A test whose files are in a sandbox on a device, ready to start."""

    test: TestSpec
    """The test, with this host's paths. `argv[0]` is the program with its symbols."""
    libraries: tuple[str, ...]
    """The paths of the test's libraries on this host."""
    device: Device
    sandbox: Sandbox
    launch: Launch
    """The command, with the device's paths and without an emulator."""
    emulator: tuple[str, ...]
    """The qemu command that goes before `launch.argv`, if any."""


@contextlib.contextmanager
def staged_test(session: Session, suite: Suite) -> Iterator[StagedTest]:
    """Stage the suite's one selected test on the first device that fits. Its fixtures run before and after."""
    run = SuiteRun(session, suite)
    test_list = run.test_list()
    names, unmatched = match_selection(test_list, suite)
    reject_unmatched(test_list, unmatched)
    if len(names) != 1:
        raise UsageError(f"{len(names)} tests are selected: {summarize(sorted(names))}", "name one with --test_name")
    (group,) = groups_of(with_arguments(test_list, names, suite), with_fixtures(test_list.tests, names))
    cache = ResultCache(session, test_list)
    device = run.devices.compatible(cache.collector, group.tests)[0]
    everything = CacheLookup(reasons={test.name: "it is a fixture" for test in group.tests})
    job = run.job(cache, group, everything, [device], _insist_on_pass)
    with contextlib.closing(job.test_runs(device)) as test_runs:
        for test_run in test_runs:
            if test_run.test.name not in names:
                job.run_test(replace(test_run, may_restart=False))
                continue
            inputs = test_run.staging.inputs_of(test_run.test, device.info)
            yield StagedTest(
                test=test_run.test,
                libraries=tuple(inputs.libraries),
                device=device,
                sandbox=test_run.sandbox,
                launch=launch_for(test_run.staging.collector, inputs, test_run.sandbox.path),
                emulator=cache.emulator(test_run.test, device.info)
                if device.info.kind == "qemu" and not test_run.test.on_host
                else (),
            )
            test_run.state.uncached.add(test_run.test.name)


def _insist_on_pass(outcome: Outcome) -> None:
    result = outcome.result
    if result.status not in ("passed", "flaky", "skipped"):
        raise outcome.error or Failed(f"the fixture {result.name}: {result.message}", f"see {result.log}")
