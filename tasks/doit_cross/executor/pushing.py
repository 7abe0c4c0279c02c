"""The files that a suite's tests need on phones and boards, for sending them without a run."""

from typing import TYPE_CHECKING

from doit_cross.devices.base import SandboxSpec, remote_of
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.suite import SuiteRun

if TYPE_CHECKING:
    from doit_cross.devices.remote.device import RemoteDevice


def sandbox_specs(run: SuiteRun, test_list: TestList, *, only_due: bool) -> dict["RemoteDevice", list[SandboxSpec]]:
    """Return each device's sandboxes for the selected tests, or only for those that must run."""
    cache, groups = ResultCache(run.session, test_list), run.select(test_list)
    due = run.reasons_to_run(test_list, groups) if only_due else test_list.selected
    specs: dict[RemoteDevice, list[SandboxSpec]] = {}
    for group in groups:
        tests = [test for test in group.tests if test.name in due and not (test.disabled or test.is_script)]
        for device in filter(None, map(remote_of, run.devices.compatible(cache.context, tests) if tests else ())):
            for test in tests:
                cache.collector.inputs_of(test, device.info)  # raises if it cannot be run as it is described
                specs.setdefault(device, []).append(cache.first_spec([test], device.info))
    return specs
