"""Running programs that are not tests, such as generators and CTest's hooks, in the way that tests are run."""

import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.outcome import Outcome, cached_outcome
from doit_cross.executor.suite import SuiteRun
from doit_cross.model.errors import Failed
from doit_cross.state.session import Session


class DeviceCommandRun(SuiteRun):
    """A run of programs that are not tests. They stay out of the summary, and the first failure is an error."""

    runs_tests = False

    def __init__(self, session: Session, suite: Suite, *, is_cached: bool = True) -> None:
        super().__init__(session, suite)
        self._is_cached = is_cached

    def look_up(self, cache: ResultCache, group: TestGroup, devices: Sequence[Device]) -> CacheLookup:
        lookup = cache.look_up(group, devices, rerun="" if self._is_cached else "it always runs")
        kept = (cached_outcome(self.session, self.suite, name, *cached) for name, cached in lookup.cached.items())
        if not all(each.result.log for each in kept):
            lookup = cache.look_up(group, devices, rerun="its output is missing")
        return lookup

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


def run_hook(session: Session, suite: Suite, test_list: TestList, command: str, variable: str) -> None:
    """Run a command of CTest's as a script would, in the build folder. What it writes stays, as data for the tests."""
    try:
        argv = ["env", "--", *shlex.split(command)]
    except ValueError as error:
        raise Failed(f"{variable} holds {command}: {error}", "fix it in CTestCustom.cmake") from None
    hook = replace(test_list.command(f"{variable} {command}", argv, str(suite.build.folder)), is_script=True)
    run = DeviceCommandRun(session, suite, is_cached=False)
    run.start(test_list, [TestGroup.alone(hook)])
    run.finish()
