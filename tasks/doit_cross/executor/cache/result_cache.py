"""The decision of whether a test's pass still holds, and why not. A real run and the `why` verb both use it."""

import functools
from collections.abc import Mapping, Sequence

from msgspec import Struct

from doit_cross.devices.base import Device, SandboxSpec, remote_of
from doit_cross.executor.cache.pass_store import CachedPass, PassStore, Reason, TestRecord
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import CrossError
from doit_cross.observe.footprint import View
from doit_cross.observe.inputs import describe
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.signature import differences, summarize
from doit_cross.system.files import display_path

_URGENCY = {"failed": 0, "new": 1, "program_changed": 1}


class CacheLookup(Struct):
    """Some tests, split into those with a valid cached pass and those that must run."""

    cached: dict[str, tuple[str, CachedPass]] = {}
    """The valid passes by test name, each with the name of its device."""
    reasons: dict[str, Reason] = {}
    """The reason why each of the other tests runs."""
    upstream: dict[str, str] = {}
    """The fingerprint of each pass that another test follows."""


class ResultCache:
    """Decides which tests must rerun. File digests are cached, so create a new one after files change."""

    def __init__(self, session: Session, test_list: TestList) -> None:
        self.session, self.test_list = session, test_list
        self.context = BuildContext(session, test_list)
        self.collector = InputCollector(self.context)
        self.passes = PassStore(session.store, test_list.build.name)
        self.record = functools.cache(self.passes.read)
        """Each test's record, as it was when first asked for."""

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
            used = footprint.asked if (footprint := self.record(inputs.test.name).footprint) else ()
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
        urgency = min(_URGENCY.get(reasons[test.name].kind, 2) for test in tests)
        return urgency, -sum(self.record(test.name).seconds or test.cost for test in tests)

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
        elif isinstance(valid := self._valid_pass(group, test, devices, found.upstream, view), Reason):
            found.reasons[test.name] = valid
        elif rerun:
            found.reasons[test.name] = Reason("other", rerun)
        else:
            found.cached[test.name] = valid
            if group.has_order:
                found.upstream[test.name] = valid[1].fingerprint()

    def _valid_pass(
        self, group: TestGroup, test: TestSpec, devices: Sequence[Device], upstream: Mapping[str, str], view: View
    ) -> tuple[str, CachedPass] | Reason:
        """Return a pass that holds on one of the devices, or else the reason why none does."""
        record: TestRecord = self.record(test.name)
        infos = {device.info.name: device.info for device in devices}
        by_name = {device.info.name: device for device in devices}
        elsewhere = Reason("other", f"it has no pass on {' or '.join(infos)}")
        if any(name in infos or (name == "local" and test.is_script) for name in record.failed_on):
            return Reason("failed")
        if test.is_script and "local" in record.passes and record.passes["local"].host_only:
            infos.setdefault("local", devices[0].info)
        reason = record.doubt or (elsewhere if record.passes else Reason("new"))
        for name, info in infos.items():
            if cached := record.passes.get(name):
                try:
                    change = self._change(group, test, info, upstream, view, cached)
                    change = change or _change_on_device(by_name.get(name), cached)
                except CrossError as error:
                    return Reason("other", error.message)
                if not change and (cached.host_only or cached.device == info.identity):
                    return name, cached
                reason = change or Reason("other", f"the system on {name} changed")
        return reason

    def _change(
        self,
        group: TestGroup,
        test: TestSpec,
        info: DeviceInfo,
        upstream: Mapping[str, str],
        view: View,
        cached: CachedPass,
    ) -> Reason | None:
        entries = self.entries(group, test, info, upstream)
        if test.is_script and not cached.host_only:
            entries |= self.launcher_entries(test, info)
        inputs, leftovers = cached.footprint.inputs, self.session.service(Leftovers)
        states = view.of(inputs)
        outputs = {name: leftovers.digest_now(view.path(f" {name}")) for name in cached.outputs}
        if (entries, states, outputs) == (cached.entries, inputs, cached.outputs):
            return None
        changes = self.passes.explain(cached.entries, entries, self.collector.inputs_of(test, info).folders)
        changes += describe(inputs, states) + differences(cached.outputs, outputs)
        program = display_path(test.argv[0], self.context.root)
        is_edited = cached.entries.get(program) != entries.get(program)
        return Reason("program_changed" if is_edited else "other", summarize(list(dict.fromkeys(changes))))

    def _qemu_entry(self, test: TestSpec, info: DeviceInfo) -> str:
        program, *options = self.context.emulator(test, info)
        return " ".join([self.collector.digest(program), *options]).replace(self.context.root, "")


def _change_on_device(device: Device | None, cached: CachedPass) -> Reason | None:
    """Without an agent there, nothing can be compared. Only a verb that changes nothing goes without one."""
    recorded, remote = cached.footprint.on_device, remote_of(device) if device else None
    if not (recorded and remote and (own_files := remote.own_files())):
        return None
    changed = [f"{key[1:]} changed" for key, state in own_files.at_first(recorded).items() if state != recorded[key]]
    return Reason("other", f"on {remote.info.name}, {summarize(changed)}") if changed else None
