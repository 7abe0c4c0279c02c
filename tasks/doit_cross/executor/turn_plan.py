"""Which of the tests in the real folders must run, and which of those must run together."""

import glob
import os
from collections.abc import Iterator, Mapping, Sequence

from doit_cross.devices.base import Device
from doit_cross.executor.cache.pass_store import Reason
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.groups import TestGroup, joined
from doit_cross.executor.order import Conflicts, Providers
from doit_cross.observe.footprint import Footprint, View
from doit_cross.state.digests import ABSENT
from doit_cross.state.file_state import FileState
from doit_cross.state.leftovers import Leftovers


def not_in_a_clean_run(context: BuildContext) -> set[str]:
    """Return the files that earlier tests left, and the artifacts that this run does not build."""
    paths, leftovers = context.paths, context.session.service(Leftovers)
    unbuilt = set(filter(os.path.isfile, context.test_list.unbuilt))
    unbuilt.update(*(glob.glob(f"{glob.escape(path)}.*") for path in list(unbuilt) if path.endswith(".so")))
    left = (path for path in leftovers.of_tests() if paths.is_in_build_folder(path) or paths.is_output(path))
    return (unbuilt - leftovers.tracked(unbuilt)).union(left)


class TurnPlan:
    """Goes through the tests in CTest's order, and holds each pass against the files that a clean run would show it."""

    def __init__(self, cache: ResultCache, groups: Sequence[tuple[TestGroup, list[Device]]], rerun: str) -> None:
        self.cache, self._rerun = cache, rerun
        self.position = {name: at for group, _ in groups for name, at in group.positions.items()}
        self.group_of = {test.name: group for group, _ in groups for test in group.tests}
        self.devices = {test.name: devices for group, devices in groups for test in group.tests}
        tests = (test for group, _ in groups for test in group.tests)
        self.tests = {test.name: test for test in sorted(tests, key=lambda test: self.position[test.name])}
        self.footprints = {name: each for name in self.tests if (each := cache.record(name).footprint)}
        self.ran: set[str] = set()
        """The tests whose verdicts from this run stand so far."""
        self._hidden = not_in_a_clean_run(cache.context) if groups else set()
        self.lookup = CacheLookup()
        self.decide({}, {})

    def decide(self, originals: Mapping[str, FileState], dropped: Mapping[str, Reason]) -> None:
        """Set `lookup`. `originals` has what this run's tests have changed, and `dropped` the verdicts that must go."""
        overlay = dict.fromkeys(self._hidden, FileState(ABSENT)) | dict(originals)
        view = View(self.cache.session, overlay, self.cache.context.code_digest)
        found, providers, sees = CacheLookup(), Providers(view), dict[str, set[str]]()
        for name, test in self.tests.items():
            group = self.group_of[name]
            if name in dropped:
                found.reasons[name] = dropped[name]
            elif name not in self.ran:
                self.cache.add_to(found, group, test, self.devices[name], view, self._rerun)
            elif group.has_order:
                passes = self.cache.passes.read(name).passes.values()
                found.upstream[name] = next((each.fingerprint() for each in reversed(passes)), "")
            if name in found.cached:
                self.footprints[name] = found.cached[name][1].footprint
            footprint = self.footprints.get(name, Footprint())
            sees[name] = providers.seen_by(footprint)
            self._follow_writers(found, name, sees[name])
            providers.add(name, footprint)
        if found.reasons:
            self._add_needed(found, sees)
        self.lookup = found

    def jobs(self, *, in_one: bool) -> Iterator[tuple[TestGroup, list[Device]]]:
        """Yield the tests that must run, joined where they depend on each other or touch each other's files."""
        due = [name for name in self.tests if name in self.lookup.reasons]
        conflicts = Conflicts({name: self.footprints[name] for name in due if name in self.footprints})
        links = {name: {other for each in conflicts.of(name) for other in (each.writer, each.user)} for name in due}
        first_of = dict[int, str]()
        for name in due:
            links[name].add(first_of.setdefault(0 if in_one else id(self.group_of[name]), name))
        for names in joined(links):
            dependencies = {name: self.group_of[name].dependencies[name] for name in names}
            fitting = [each for each in self.devices[names[0]] if all(each in self.devices[name] for name in names)]
            group = TestGroup([self.tests[name] for name in names], dependencies)
            yield group, fitting or self.devices[names[0]]

    def _follow_writers(self, found: CacheLookup, name: str, writers: set[str]) -> None:
        """A test runs if a test whose files it sees does. One that has run, runs again if that test has not."""
        if name in found.cached and (stale := writers & found.reasons.keys()):
            del found.cached[name]
            found.reasons[name] = Reason("follows", min(stale))
        elif name in self.ran and (absent := writers - self.ran):
            found.reasons.setdefault(name, Reason("other", f"it uses files of {min(absent)}"))

    def _add_needed(self, found: CacheLookup, sees: Mapping[str, set[str]]) -> None:
        conflicts = Conflicts({name: self.footprints[name] for name in self.tests if name in self.footprints})
        waiting, groups_seen = list(found.reasons), set[int]()
        for name in waiting:
            group, test = self.group_of[name], self.tests[name]
            needed = (sees[name] - self.ran) | group.dependencies[name].reads
            if test.sets_up:
                needed.update(each.name for each in group.tests if set(test.sets_up).intersection(each.cleans_up))
            if id(group) not in groups_seen:
                groups_seen.add(id(group))
                is_whole = any(each.needs_sandbox(device.info) for each in group.tests for device in self.devices[name])
                needed.update(each.name for each in group.tests if is_whole or each.name in self.ran)
            if self.ran:
                needed.update(self._disturbed_by_rerun(name, conflicts))
            for other in sorted(needed - found.reasons.keys()):
                found.cached.pop(other, None)
                found.reasons[other] = Reason("needed")
                waiting.append(other)

    def _disturbed_by_rerun(self, name: str, conflicts: Conflicts) -> Iterator[str]:
        """Yield the tests that have run, and must follow this one again or lose their files when it is undone."""
        for conflict in conflicts.of(name):
            other = conflict.user if conflict.writer == name else conflict.writer
            both_wrote = all(conflict.path in self.footprints[each].writes for each in (name, other))
            if other in self.ran and (self.position[other] > self.position[name] or (both_wrote and name in self.ran)):
                yield other
