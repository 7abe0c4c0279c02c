"""Which of the tests in the real folders must run, and which of those must run together."""

import itertools
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec.structs import replace

from doit_cross.devices.base import Device
from doit_cross.executor.cache.result_cache import CacheLookup, ResultCache
from doit_cross.executor.cache.runs import Reason
from doit_cross.executor.discovery.groups import TestGroup, joined
from doit_cross.executor.order import Conflicts, Providers
from doit_cross.observe.footprint import Footprint, View
from doit_cross.state.digests import ABSENT
from doit_cross.state.file_state import FileState


class TurnPlan:
    """Goes through the tests in CTest's order, and holds each pass against the files that a clean run would show it."""

    def __init__(
        self,
        cache: ResultCache,
        groups: Sequence[tuple[TestGroup, list[Device]]],
        rerun: str,
        early: Mapping[str, Footprint] | None = None,
    ) -> None:
        """`early` has the footprints of the tests that have run during the build."""
        self.cache, self._rerun = cache, rerun
        self.position = {name: at for group, _ in groups for name, at in group.positions.items()}
        self.group_of = {test.name: group for group, _ in groups for test in group.tests}
        self.devices = {test.name: devices for group, devices in groups for test in group.tests}
        tests = (test for group, _ in groups for test in group.tests)
        self.tests = {test.name: test for test in sorted(tests, key=lambda test: self.position[test.name])}
        self.footprints = {name: each for name in self.tests if (each := cache.last_footprint(name))}
        self.footprints |= early or {}
        self.ran = set(early or ())
        """The tests whose verdicts from this run stand so far."""
        self.apart = set(self.ran)
        """Those of them, and of those that must run, whose writes stay in a sandbox, as no other test needs them."""
        self._hidden = cache.context.not_in_a_clean_run if groups else set()
        self.lookup = CacheLookup()
        self.decide({}, {})

    def decide(self, originals: Mapping[str, FileState], dropped: Mapping[str, Reason]) -> None:
        """Set `lookup`. `originals` has what this run's tests have changed, and `dropped` the verdicts that must go."""
        overlay = dict.fromkeys(self._hidden, FileState(ABSENT)) | dict(originals)
        view = View(self.cache.session, overlay, self.cache.context.code_digest)
        self._in_place = self.ran - self.apart
        found, providers, sees = CacheLookup(), Providers(view), dict[str, set[str]]()
        for name, test in self.tests.items():
            group = self.group_of[name]
            if name in dropped:
                found.reasons[name] = dropped[name]
            elif name not in self.ran:
                self.cache.add_to(found, group, test, self.devices[name], view, self._rerun)
            elif group.has_order:
                run = self.cache.passes.latest_on(name, {"local", *(each.info.name for each in self.devices[name])})
                found.upstream[name] = run.fingerprint() if run and not run.doubt else ""
            if name in found.cached:
                self.footprints[name] = found.cached[name][1].footprint
            footprint = self.footprints.get(name, Footprint())
            sees[name] = providers.seen_by(footprint)
            self._follow_writers(found, name, sees[name])
            providers.add(name, footprint)
        if found.reasons:
            self._add_needed(found, sees)
            self.apart = (self.apart - found.reasons.keys()) | self._may_stay_apart(found.reasons.keys(), sees)
        self.lookup = found

    def as_others_meet_it(self, name: str) -> Footprint:
        footprint = self.footprints[name]
        return replace(footprint, writes={}) if name in self.apart else footprint

    def jobs(self, *, in_one: bool) -> Iterator[list[tuple[TestGroup, list[Device]]]]:
        """Yield the tests that must run, joined where they depend on each other or touch each other's files.

        Each list has one group, and then any that may run side by side once it has ended.
        With `in_one`, all are joined but those that stay apart.
        """
        due = [name for name in self.tests if name in self.lookup.reasons]
        for names in self._joined(due, in_one=in_one):
            yield [self._group(part) for part in ([names] if in_one else self._parts(names, len(due)))]

    def _joined(self, names: Sequence[str], *, in_one: bool = False) -> list[list[str]]:
        conflicts = Conflicts({name: self.as_others_meet_it(name) for name in names if name in self.footprints})
        met = {name: conflicts.of(name, lambda writers: itertools.islice(writers, 1)) for name in names}
        links = {name: {other for each in met[name] for other in (each.writer, each.user)} for name in names}
        first_of = dict[int, str]()
        for name in (name for name in names if name not in self.apart):
            links[name].add(first_of.setdefault(0 if in_one else id(self.group_of[name]), name))
        return joined(links)

    def _parts(self, names: list[str], due: int) -> list[list[str]]:
        """Split a long row of tests after its first writer. That may only make a folder or data for all the others."""
        devices = self.devices[names[0]]
        is_long = len(names) > max(2, due / 2 / devices[0].slots)
        is_plain = all(each.info.sees_host_files for each in devices) and self.cache.session.options.repeat == 1
        if not (is_long and is_plain) or any(self.group_of[name].has_order for name in names):
            return [names]
        writers = (at for at, name in enumerate(names) if self.footprints.get(name, Footprint()).writes)
        end = next(writers, len(names)) + 1
        rest = self._joined(names[end:])
        return [names[:end], *rest] if len(rest) > 1 else [names]

    def _group(self, names: list[str]) -> tuple[TestGroup, list[Device]]:
        dependencies = {name: self.group_of[name].dependencies[name] for name in names}
        fitting = [each for each in self.devices[names[0]] if all(each in self.devices[name] for name in names)]
        return TestGroup([self.tests[name] for name in names], dependencies), fitting or self.devices[names[0]]

    def _may_stay_apart(self, due: Collection[str], sees: Mapping[str, set[str]]) -> set[str]:
        """Return the tests that run alone in a sandbox, and have nothing to do with another test's files."""
        seen = set[str]().union(*sees.values())
        apart = {
            name
            for name in due
            if not (sees[name] or name in seen or self.group_of[name].has_order or self.tests[name].outputs)
            and not self.tests[name].wrapper  # what that writes must come back
            and all(self.tests[name].needs_sandbox(each.info) for each in self.devices[name])
        }
        known = {name: self.footprints[name] for name in due if name in self.footprints}
        conflicts = Conflicts(known if len(apart) < len(due) else {})
        waiting = [name for name in known if name not in apart]
        for name in waiting:
            for user in {each.user for each in conflicts.of(name, lambda writers: ()) if each.writer == name} & apart:
                apart.remove(user)
                waiting.append(user)
        return apart

    def _follow_writers(self, found: CacheLookup, name: str, writers: set[str]) -> None:
        """A test runs if a test whose files it sees does. One that has run, runs again if that test has not."""
        if name in found.cached and (stale := writers & found.reasons.keys()):
            del found.cached[name]
            found.reasons[name] = Reason("follows", min(stale))
        elif name in self.ran and (absent := writers if name in self.apart else writers - self._in_place):
            found.reasons.setdefault(name, Reason("other", f"it uses files of {min(absent)}"))

    def _add_needed(self, found: CacheLookup, sees: Mapping[str, set[str]]) -> None:
        conflicts = Conflicts({name: self.as_others_meet_it(name) for name in self.tests if name in self.footprints})
        waiting, groups_seen, in_place = list(found.reasons), set[int](), self._in_place
        settled = self.ran - found.reasons.keys()
        for name in waiting:
            group, test = self.group_of[name], self.tests[name]
            needed = (sees[name] - in_place) | group.dependencies[name].reads
            if test.sets_up:
                needed.update(each.name for each in group.tests if set(test.sets_up).intersection(each.cleans_up))
            if id(group) not in groups_seen:
                groups_seen.add(id(group))
                needed.update(each.name for each in group.tests if each.name in self.ran)
            if self.ran:
                needed.update(self._disturbed_by_rerun(name, conflicts, settled))
            for other in sorted(needed - found.reasons.keys()):
                found.cached.pop(other, None)
                settled.discard(other)
                found.reasons[other] = Reason("needed")
                waiting.append(other)

    def _disturbed_by_rerun(self, name: str, conflicts: Conflicts, settled: set[str]) -> Iterator[str]:
        """Yield the tests that have run, and must follow this one again or lose their files when it is undone."""
        for conflict in conflicts.of(name, settled.intersection if settled else lambda writers: ()):
            other = conflict.user if conflict.writer == name else conflict.writer
            both_wrote = all(conflict.path in self.as_others_meet_it(each).writes for each in (name, other))
            if other in self.ran and (self.position[other] > self.position[name] or (both_wrote and name in self.ran)):
                yield other
