"""The steps' link to the tests. The executor is imported late, while a device's agent is starting."""

import contextlib
import functools
import os
from collections.abc import Callable, Iterator, Sequence
from itertools import filterfalse
from typing import TYPE_CHECKING

from doit_cross.cmake.codemodel import load_codemodel
from doit_cross.cmake.ctest import load_test_listing
from doit_cross.config.resolved import Suite
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.model.device import is_this_host
from doit_cross.state.signature import Signature
from doit_cross.state.step_context import StepContext

if TYPE_CHECKING:
    from doit_cross.executor.discovery.test_list import TestList
    from doit_cross.executor.suite import SuiteRuns

_LINKED_IN = ("STATIC", "OBJECT")


def suite_runs(context: StepContext) -> "SuiteRuns":
    from doit_cross.executor.suite import SuiteRuns

    return context.session.service(SuiteRuns)


def known_tests(context: StepContext, suite: Suite) -> "TestList | None":
    from doit_cross.executor.suite import known_test_list

    return known_test_list(context.session, suite)


def programs_needed(context: StepContext, suite: Suite) -> list[str]:
    """Return the targets that the selected tests need, or nothing before the project is configured.

    A selected name that matches no test may be the name of a target.
    """
    from doit_cross.executor.discovery.groups import with_fixtures
    from doit_cross.executor.discovery.selection import MissingListFile, in_shard, match_selection, reject_unmatched
    from doit_cross.executor.discovery.test_list import is_glob

    test_list = known_tests(context, suite)
    if test_list is None:
        return []
    try:
        names, unmatched = match_selection(test_list, suite)
    except MissingListFile:
        return []  # the build may be what writes it; if not, the push stage says so
    targets = [name for name in unmatched if name in test_list.codemodel.targets or name == "all"]
    unmatched = [name for name in unmatched if name not in targets]
    if not (suite.runs or test_list.unlisted):  # else the push stage does, once the list is final
        reject_unmatched(test_list, unmatched, may_be_targets=True)
    if unmatched or not all(each.names and not any(map(is_glob, each.names)) for each in suite.selections):
        targets += test_list.discovering
    for name in sorted(in_shard(test_list, with_fixtures(test_list.tests, names), context.session.options)):
        targets += test_list.targets_behind(test_list.tests[name])
    return list(dict.fromkeys(targets))


def connect_early(context: StepContext, suites: Sequence[Suite]) -> None:
    """Connect to phones and boards while the build is checked, which hides the agent's start. No emulator is booted."""
    for suite in _starting_early(context, suites):
        for spec in () if suite.build.settings.emulators else filterfalse(is_this_host, suite.devices):
            registry = context.session.service(DeviceRegistry)
            registry.in_background(functools.partial(registry.open, spec, suite.build))


@contextlib.contextmanager
def starting_tests_early(context: StepContext, suites: Sequence[Suite]) -> Iterator[Callable[[str], None]]:
    """Yield a callback for each linked target, which starts its tests without waiting for the rest of the build."""
    from doit_cross.devices.helpers import build_library_ahead
    from doit_cross.executor.early_start import EarlyStarter

    session, waiting = context.session, _starting_early(context, suites)
    remote = [suite for suite in waiting if not all(map(is_this_host, suite.devices))]
    starters = [EarlyStarter(suite_runs(context).of(suite)) for suite in remote]

    def linked(target: str) -> None:
        while waiting:
            session.service(DeviceRegistry).in_background(
                functools.partial(build_library_ahead, session, waiting.pop())
            )
        for starter in starters:
            starter.linked(target)

    try:
        yield linked
    finally:
        for starter in starters:
            starter.close()


def _starting_early(context: StepContext, suites: Sequence[Suite]) -> list[Suite]:
    options = context.session.options
    return [] if options.list_tests or options.each_device else list(suites)


def add_test_programs(signature: Signature, context: StepContext, suite: Suite) -> None:
    """Add the programs and libraries of the last known tests to a signature, as a step's `file_dep`."""
    codemodel, listing = (
        load_codemodel(context.session.store, suite.build.name),
        load_test_listing(context.session, suite.build),
    )
    if codemodel and listing:
        args = {arg for entry in listing.entries for arg in entry.command}
        used = codemodel.built_by(
            name for name, each in codemodel.targets.items() if not args.isdisjoint(each.artifacts)
        )
        loaded = (
            codemodel.targets[name] for name in sorted(used) if not codemodel.targets[name].type.startswith(_LINKED_IN)
        )
        signature.files(path for target in loaded for path in target.artifacts if os.path.exists(path))
