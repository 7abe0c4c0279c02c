"""Groups of tests that fixtures and DEPENDS tie together. Each group runs in order, on one device."""

import itertools
from collections import defaultdict
from collections.abc import Iterable, Mapping
from graphlib import CycleError, TopologicalSorter

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.model.errors import UsageError, did_you_mean


class Dependencies(Struct, frozen=True):
    """The tests that go before one test."""

    needs: set[str] = set()
    """The tests that must not fail."""
    reads: set[str] = set()
    """The tests that must run if this one does. These include `needs`."""
    follows: set[str] = set()
    """All the earlier tests. A cleanup also follows whichever users of its fixture run."""
    previous: str = ""
    """The test just before it in its group."""


class TestGroup(Struct, frozen=True):
    """Tests that must run together and in order."""

    tests: list[TestSpec]
    """The tests in running order. Most groups have only one."""
    dependencies: dict[str, Dependencies]
    brought: frozenset[str] = frozenset()
    """The tests that were not selected, but that a selected test needs."""
    positions: dict[str, int] = {}
    """Each test's place among all the selected ones, in the order of a serial run of CTest."""

    @classmethod
    def alone(cls, test: TestSpec) -> "TestGroup":
        return cls([test], {test.name: Dependencies()})

    @property
    def has_order(self) -> bool:
        return len(self.tests) > 1


def with_fixtures(tests: Mapping[str, TestSpec], names: Iterable[str]) -> set[str]:
    """Return these tests, with the setups, cleanups and `after` tests that they need."""
    helpers = defaultdict(list)
    for test in tests.values():
        for fixture in (*test.sets_up, *test.cleans_up):
            helpers[fixture].append(test.name)
    found: set[str] = set()
    waiting = list(names)
    for name in waiting:
        if name not in found and not tests[name].disabled:
            for other in tests[name].after:
                if other not in tests:
                    raise UsageError(f"{name} is to run after {other}, which is no test", did_you_mean(other, tests))
            waiting += [*tests[name].after, *(other for each in tests[name].fixtures for other in helpers[each])]
        found.add(name)
    return found


def groups_of(tests: Mapping[str, TestSpec], names: set[str]) -> list[TestGroup]:
    """Split the named tests into groups, each in running order."""
    taken = {name: test for name, test in tests.items() if name in names}
    dependencies = _dependencies(taken)
    positions = {name: at for at, name in enumerate(_in_ctest_order(taken, dependencies))}
    groups = []
    for component in joined({name: dependencies[name].follows for name in positions}):
        pairs = itertools.pairwise(["", *component])
        own = {name: replace(dependencies[name], previous=previous) for previous, name in pairs}
        groups.append(TestGroup([taken[name] for name in own], own, positions={name: positions[name] for name in own}))
    return groups


def components(tests: Mapping[str, TestSpec]) -> list[list[str]]:
    """Return the sets of tests that would share a group if all were selected."""
    return joined({name: each.follows for name, each in _dependencies(tests).items()})


def _dependencies(tests: Mapping[str, TestSpec]) -> dict[str, Dependencies]:
    live = {name: test for name, test in tests.items() if not test.disabled}
    setups, users = defaultdict[str, set[str]](set), defaultdict[str, set[str]](set)
    for test in live.values():
        for fixture in test.sets_up:
            setups[fixture].add(test.name)
        for fixture in test.fixtures:
            users[fixture].add(test.name)
    dependencies = dict.fromkeys(tests, Dependencies())
    for name, test in live.items():
        if test.after or test.fixtures or test.depends or test.cleans_up:
            needs = set(test.after).union(*(setups[each] for each in test.fixtures))
            served = set[str]().union(*(users[each] for each in test.cleans_up))  # CTest lists these under DEPENDS
            reads = needs.union(set(test.depends) - served, *(setups[each] for each in test.cleans_up))
            follows = reads | served
            needs, reads, follows = ((live.keys() & each) - {name} for each in (needs, reads, follows))
            dependencies[name] = Dependencies(needs, reads, follows)
    return dependencies


def joined(links: Mapping[str, Iterable[str]]) -> list[list[str]]:
    """Return the sets of names that the links connect, each in the order of the keys."""
    leaders = {name: name for name in links}

    def leader(name: str) -> str:
        while leaders[name] != name:
            leaders[name] = name = leaders[leaders[name]]
        return name

    for name, others in links.items():
        for other in others:
            leaders[leader(name)] = leader(other)
    groups = defaultdict(list)
    for name in links:
        groups[leader(name)].append(name)
    return list(groups.values())


def _in_ctest_order(tests: Mapping[str, TestSpec], dependencies: Mapping[str, Dependencies]) -> list[str]:
    """Order the tests as a serial run of CTest does: by COST, each with what it depends on just before it."""
    try:
        TopologicalSorter({name: each.follows for name, each in dependencies.items() if each.follows}).prepare()
    except CycleError as error:
        cycle = " -> ".join(error.args[1])
        raise UsageError(f"these tests wait for one another: {cycle}", "fix DEPENDS or the fixtures") from None
    numbers = {name: at for at, name in enumerate(tests)}
    ordered: dict[str, None] = {}
    stack = sorted(tests, key=lambda name: -tests[name].cost)[::-1]
    while stack:
        if waiting := [name for name in dependencies[stack[-1]].follows if name not in ordered]:
            stack += sorted(waiting, key=numbers.__getitem__, reverse=True)
        else:
            ordered.setdefault(stack.pop())
    return list(ordered)
