"""The decision of whether a test's pass still holds, and why not. A real run and the `why` verb both use it."""

import functools
import math
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from doit_cross.devices.base import Device, SandboxSpec, remote_of
from doit_cross.executor.cache.pass_store import PassStore
from doit_cross.executor.cache.runs import Reason, TestRun
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import CrossError
from doit_cross.observe.footprint import Footprint, View
from doit_cross.observe.inputs import describe
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.signature import differences, summarize
from doit_cross.system.files import display_path

if TYPE_CHECKING:
    from doit_cross.executor.cache.shared_passes import SharedPasses

_URGENCY = {"failed": 0, "new": 1, "program_changed": 1}


class CacheLookup(Struct):
    """Some tests, split into those with a valid cached pass and those that must run."""

    cached: dict[str, tuple[DeviceInfo, TestRun]] = {}
    """The valid passes by test name, each with the device for which it holds."""
    reasons: dict[str, Reason] = {}
    """The reason why each of the other tests runs."""
    upstream: dict[str, str] = {}
    """The fingerprint of each pass that another test follows."""


class _Wanted(NamedTuple):
    """A test, as it would run now."""

    group: TestGroup
    test: TestSpec
    upstream: Mapping[str, str]
    view: View


class ResultCache:
    """Decides which tests must rerun. File digests are cached, so create a new one after files change."""

    def __init__(self, session: Session, test_list: TestList) -> None:
        self.session, self.test_list = session, test_list
        self.context = BuildContext(session, test_list)
        self.collector = InputCollector(self.context)
        self.passes = PassStore(session, test_list.build.name)
        self.passes.frozen = test_list.tests if session.options.wrapper else ()
        self._last = functools.cache(self.passes.last)

    def last_footprint(self, name: str) -> Footprint | None:
        """Return the footprint of a test's last run, as it was when first asked for."""
        return last.footprint if (last := self._last(name)) else None

    def last_seconds(self, name: str) -> float:
        return last.seconds if (last := self._last(name)) else math.inf

    @functools.cached_property
    def shared(self) -> "SharedPasses | None":
        """The team's passes, if this run may reach them."""
        remote = self.context.build.settings.results.remote
        if not remote or self.session.read_only or (self.session.options.offline and "://" in remote):
            return None
        from doit_cross.executor.cache.shared_passes import SharedPasses

        return self.session.service(SharedPasses)

    @functools.cached_property
    def device_view(self) -> View:
        """The files as a test in a sandbox is given them."""
        return View.of_clean_run(self.session, self.collector.hidden_from_devices, self.context.code_digest)

    def entries(
        self, group: TestGroup, test: TestSpec, info: DeviceInfo, upstream: Mapping[str, str]
    ) -> dict[str, str]:
        """Return what is known of a test before it runs. `upstream` has the fingerprints of the tests before it."""
        entries = dict(self.collector.inputs_of(test, info).entries)
        if info.is_qemu and not test.is_script:
            entries["qemu"] = self._qemu_entry(test, info)
        dependencies = group.dependencies[test.name]
        earlier = set(dependencies.follows)
        if dependencies.previous and test.is_bare:  # nothing shows which files they share there
            earlier.add(dependencies.previous)
        return entries | {f"the test {name}": upstream.get(name, "") for name in sorted(earlier)}

    def first_spec(self, tests: Sequence[TestSpec], info: DeviceInfo) -> SandboxSpec:
        """Return the files that these tests' sandbox will start with, so that they can be sent ahead."""
        from doit_cross.executor.mirror.beforehand import give_inputs, new_files

        files = new_files(self.collector, info, tests)
        for inputs in self.collector.for_sandbox(tests, info)[:1]:
            used = footprint.asked if (footprint := self.last_footprint(inputs.test.name)) else ()
            give_inputs(files, self.collector, inputs, used, asks=self.collector.can_ask(inputs))
        return files.take()

    def launcher_entries(self, test: TestSpec, info: DeviceInfo) -> dict[str, str]:
        """Return the further signature entries of a script that starts target programs."""
        additions, signature = self.context.build.additions, self.session.signature()
        signature.value(
            "what its programs are given",
            (additions.env, additions.data, additions.libraries, test.libraries, test.data, test.cpu_features),
        )
        if not info.sees_host_files:
            settings = self.context.build.settings.devices
            signature.value("what devices are given", (settings.map_paths, settings.share, settings.withhold))
        signature.files([*additions.data, *additions.libraries])
        return signature.entries | ({"qemu": self._qemu_entry(test, info)} if info.is_qemu else {})

    def rank(self, tests: Sequence[TestSpec], reasons: Mapping[str, Reason]) -> tuple[float, ...]:
        """Return a group's sort key: failures first, then new and edited tests, and the longest first among equals."""
        runs = [(test, self._last(test.name)) for test in tests]
        has_failed = any(run and (run.failed or run.doubt == Reason("failed")) for _, run in runs)
        urgency = 0 if has_failed else min(_URGENCY.get(reasons[test.name].kind, 2) for test in tests)
        return urgency, -sum(run.seconds if run else test.cost for test, run in runs)

    def look_up(self, group: TestGroup, devices: Sequence[Device], *, rerun: str) -> CacheLookup:
        """Decide for a group that runs in a sandbox, and so runs whole or not at all.

        `rerun` is a reason to ignore the passes, if there is one.
        """
        found = CacheLookup()
        for test in group.tests:
            self.add_to(found, group, test, devices, self.device_view, rerun)
        if not found.reasons:
            return found
        return CacheLookup(reasons={test.name: found.reasons.get(test.name, Reason("needed")) for test in group.tests})

    def add_to(
        self, found: CacheLookup, group: TestGroup, test: TestSpec, devices: Sequence[Device], view: View, rerun: str
    ) -> None:
        """Add a test to the cached ones, or give its reason to run. The tests that it follows must be in already."""
        if stale := sorted(each for each in group.dependencies[test.name].follows if each in found.reasons):
            found.reasons[test.name] = Reason("follows", stale[0])
        elif not test.may_be_cached:
            found.reasons[test.name] = Reason("other", "it has cache = false")
        elif isinstance(valid := self._valid_pass(_Wanted(group, test, found.upstream, view), devices, rerun), Reason):
            found.reasons[test.name] = valid
        elif rerun:
            found.reasons[test.name] = Reason("other", rerun)
        else:
            found.cached[test.name] = valid
            if group.has_order:
                found.upstream[test.name] = valid[1].fingerprint()

    def _valid_pass(
        self, wanted: _Wanted, devices: Sequence[Device], rerun: str
    ) -> tuple[DeviceInfo, TestRun] | Reason:
        """Return a pass that holds on one of the devices, or else what keeps the latest run there from holding."""
        name, names = wanted.test.name, [each.info.name for each in devices]
        reason, newer = None, list[TestRun]()
        for run in self._runs(wanted.test, devices, with_shared=not (rerun or wanted.test.is_bare)):
            fitting = [each for each in devices if run.is_for(each.info) and not (run.source and run.doubt)]
            if not (reason or fitting or run.source) and run.device in names:
                reason = Reason("other", f"the system on {run.device} changed")
            for device in sorted(fitting, key=lambda each: each.info.name != run.device):
                try:
                    change = run.doubt or self._change(wanted, device, run, explains=not reason)
                except CrossError as error:
                    return Reason("other", error.message)
                doubts = (each.doubt for each in newer if each.doubt and each.speaks_of(run))
                if not (change := change or next(doubts, None)):
                    if reason or (run.source and run not in self._own_runs(name)):  # it is the latest now
                        self.passes.record(name, run)
                    return device.info, run
                reason = reason or change
            newer.append(run)
        return reason or (Reason("other", f"it has no pass on {' or '.join(names)}") if newer else Reason("new"))

    def _own_runs(self, name: str) -> Iterator[TestRun]:
        if last := self._last(name):
            yield last
            yield from reversed(self.passes.earlier(name))

    def _runs(self, test: TestSpec, devices: Sequence[Device], *, with_shared: bool) -> Iterator[TestRun]:
        """Yield a test's runs, in the order of what it costs to get them."""
        yield from self._own_runs(test.name)
        if with_shared and self.shared:
            identities = [*([""] if test.is_script else []), *(each.info.identity for each in devices)]
            found = (self.shared.find(self.test_list, test.name, each) for each in dict.fromkeys(identities))
            yield from sorted((run for runs in found for run in runs), key=lambda run: not run.failed)

    def _change(self, wanted: _Wanted, device: Device, cached: TestRun, *, explains: bool) -> Reason | None:
        (group, test, upstream, view), info = wanted, device.info
        entries = self.entries(group, test, info, upstream)
        if test.is_script and not cached.host_only:
            entries |= self.launcher_entries(test, info)
        if not explains and entries != cached.entries:
            return Reason("other")
        inputs, leftovers = cached.footprint.inputs, self.session.service(Leftovers)
        states = view.of(inputs)
        outputs = {name: leftovers.digest_now(view.path(f" {name}")) for name in cached.outputs}
        if (entries, states, outputs) == (cached.entries, inputs, cached.outputs):
            return _change_on_device(device, cached)
        changes = self.passes.explain(cached.entries, entries, self.collector.inputs_of(test, info).folders)
        changes += describe(inputs, states) + differences(cached.outputs, outputs)
        program = display_path(test.argv[0], self.context.root)
        is_edited = cached.entries.get(program) != entries.get(program)
        return Reason("program_changed" if is_edited else "other", summarize(list(dict.fromkeys(changes))))

    def _qemu_entry(self, test: TestSpec, info: DeviceInfo) -> str:
        program, *options = self.context.emulator(test, info)
        return " ".join([self.collector.digest(program), *options]).replace(self.context.root, "")


def _change_on_device(device: Device, cached: TestRun) -> Reason | None:
    """Without an agent there, nothing can be compared. Only a verb that changes nothing goes without one."""
    recorded, remote = cached.footprint.on_device, remote_of(device)
    if not (recorded and remote and (own_files := remote.own_files())):
        return None
    changed = [f"{key[1:]} changed" for key, state in own_files.at_first(recorded).items() if state != recorded[key]]
    return Reason("other", f"on {remote.info.name}, {summarize(changed)}") if changed else None
