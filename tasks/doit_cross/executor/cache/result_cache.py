"""The decision of which tests must run, and why. A real run and the `why` verb both use it."""

import functools
import itertools
import os
from collections.abc import Mapping, Sequence

from msgspec import Struct

from doit_cross.devices.base import Device
from doit_cross.executor.cache.pass_store import CachedPass, Footprint, PassStore, TestRecord, UpstreamTest
from doit_cross.executor.cache.reasons import Reason
from doit_cross.executor.cache.traced_inputs import TracedInputs
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.shortcuts import Shortcuts
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import CrossError
from doit_cross.system.files import display_path
from doit_cross.system.session import Session
from doit_cross.system.signature import fingerprint
from doit_cross.system.tracing import strace_command

_INSTALL_QEMU = "install it: apt-get install qemu-user"


class CacheLookup(Struct):
    """The tests of one group, split into those with a valid cached pass and those that must run."""

    cached: dict[str, tuple[str, CachedPass]] = {}
    """The valid passes by test name, each with the name of its device."""
    reasons: dict[str, Reason | str] = {}
    """The reason why each of the other tests runs."""
    urgency: int = 2
    """The scheduling priority: 0 after a failure, 1 for a new test or an edited program, and otherwise 2."""
    seconds: float = 0.0
    """The time that the tests to run took last time."""
    shortcuts: Shortcuts = Shortcuts()
    """Those of a test that is alone in its group."""


class ResultCache:
    """Decides which tests must rerun. File digests are cached, so create a new one after files change."""

    def __init__(
        self,
        session: Session,
        test_list: TestList,
        also_data: Sequence[str] = (),
        *,
        earlier: "ResultCache | None" = None,
    ) -> None:
        """With `earlier`, only tests have run since that cache was made, so less is looked at again."""
        self.session, self.test_list = session, test_list
        self.context: BuildContext = earlier.context if earlier else BuildContext(session, test_list)
        self.collector: InputCollector = InputCollector(self.context, also_data, earlier.collector if earlier else None)
        self.traced = TracedInputs(self.collector)
        self.passes = PassStore(session.store, test_list.build.name)
        self._qemu = functools.cache(self._find_qemu)
        self._inputs: dict[tuple[str, bool], TestInputs] = {}

    def inputs_of(self, test: TestSpec, info: DeviceInfo) -> TestInputs:
        key = test.name, info.sees_host_files or test.on_host
        if key not in self._inputs:
            self._inputs[key] = self.collector.collect(test, sees_host_files=key[1])
        return self._inputs[key]

    def emulator(self, test: TestSpec, info: DeviceInfo) -> tuple[str, ...]:
        """Return the qemu command: the test's own, or else the project's, or else the toolchain's.

        The CPU of `--device=qemu:CPU` comes last, and so wins: the verdict is that device's.
        """
        own = test.emulator or self.test_list.listing.emulator
        is_qemu = bool(own) and os.path.basename(own[0]).startswith("qemu-")
        program, *options = own if is_qemu else self.context.toolchain.emulator
        return (self._qemu(program), *options, *(("-cpu", info.qemu_cpu) if info.qemu_cpu else ()))

    def _find_qemu(self, name: str) -> str:
        """Return a qemu program. Its static build starts sooner, and is of the same version if it lies beside it."""
        machine = self.session.machine
        usual = machine.require(name, _INSTALL_QEMU)
        return str(machine.which(f"{usual}-static") or usual)

    @functools.cached_property
    def strace(self) -> tuple[str, ...]:
        """The strace command, up to the trace file's name. It is empty if strace cannot be used."""
        program = self.session.machine.which("strace")
        return strace_command(str(program)) if program else ()

    def entries(
        self, group: TestGroup, test: TestSpec, info: DeviceInfo, upstream: Mapping[str, UpstreamTest]
    ) -> dict[str, str]:
        """Return a test's signature. `upstream` holds the summaries of the tests before it."""
        inputs = self.inputs_of(test, info)
        entries = dict(inputs.entries)
        if info.kind == "qemu" and not test.on_host:
            entries["qemu"] = self._qemu_entry(test, info)
        follows = group.dependencies[test.name].follows
        return entries | {
            f"the test {name}": upstream[name].fingerprint if name in upstream else "" for name in sorted(follows)
        }

    def launcher_entries(self, test: TestSpec, info: DeviceInfo) -> dict[str, str]:
        """Return the further signature entries of a script that starts target programs."""
        additions, signature = self.context.build.additions, self.session.signature()
        signature.value(
            "what its programs are given",
            (additions.env, additions.data, additions.libraries, test.libraries, test.data, test.cpu_features),
        )
        signature.files([*additions.data, *additions.libraries])
        return signature.entries | ({"qemu": self._qemu_entry(test, info)} if info.kind == "qemu" else {})

    def _qemu_entry(self, test: TestSpec, info: DeviceInfo) -> str:
        program, *options = self.emulator(test, info)
        return " ".join([self.collector.digest(program), *options]).replace(self.context.root, "")

    def earlier_writers(
        self, group: TestGroup, test: TestSpec, footprint: Footprint, upstream: Mapping[str, UpstreamTest]
    ) -> dict[str, str]:
        """Return a signature entry for the earlier tests whose files this test may see without declaring it."""
        before = itertools.takewhile(test.name.__ne__, (each.name for each in group.tests))
        traced = (name for name in before if name in upstream and name not in group.dependencies[test.name].follows)
        writers = {name: upstream[name].fingerprint for name in traced if upstream[name].footprint.affects(footprint)}
        return {"what the tests before it wrote": fingerprint(writers)} if writers else {}

    def look_up(self, group: TestGroup, devices: Sequence[Device], *, rerun: str) -> CacheLookup:
        """Decide which tests of a group have a valid pass on one of the devices, and which must run.

        `rerun` is a reason to ignore the passes, if there is one.
        """
        found, upstream, reasons = CacheLookup(), dict[str, UpstreamTest](), dict[str, Reason]()
        records = {test.name: self.passes.read(test.name) for test in group.tests}
        for test in group.tests:
            if stale := sorted(group.dependencies[test.name].follows & reasons.keys()):
                reasons[test.name] = Reason("follows", stale[0])
            elif isinstance(valid := self._valid_pass(group, test, records[test.name], devices, upstream), Reason):
                reasons[test.name] = valid
            elif rerun:
                reasons[test.name] = Reason("other", rerun)
            else:
                found.cached[test.name] = valid
                if len(group.tests) > 1:
                    upstream[test.name] = valid[1].as_upstream()
        # An earlier test's files may be why a test failed, so the earlier tests of its group run again with it.
        last_failed = max((at for at, test in enumerate(group.tests) if records[test.name].failed_on), default=0)
        neighbours = group.tests[:last_failed] if group.tests[last_failed].name in reasons else []
        writers = {name for name, as_upstream in upstream.items() if as_upstream.footprint.may_write}
        for test in group.to_run([*reasons, *(each.name for each in neighbours)], writers):
            found.reasons[test.name] = reason = reasons.get(test.name, Reason("needed"))
            found.cached.pop(test.name, None)
            found.seconds += records[test.name].seconds or test.cost
            found.urgency = min(found.urgency, {"failed": 0, "new": 1, "program_changed": 1}.get(reason.kind, 2))
        if len(group.tests) == 1:
            found.shortcuts = records[group.tests[0].name].shortcuts
        return found

    def _valid_pass(
        self,
        group: TestGroup,
        test: TestSpec,
        record: TestRecord,
        devices: Sequence[Device],
        upstream: Mapping[str, UpstreamTest],
    ) -> tuple[str, CachedPass] | Reason:
        """Return a pass that holds on one of the devices, or else the reason why none does."""
        infos = {device.info.name: device.info for device in devices}
        elsewhere = Reason("other", f"it has no pass on {' or '.join(infos)}")
        if test.on_host and "local" in record.passes and record.passes["local"].host_only:
            infos.setdefault("local", devices[0].info)
        if not {*infos, *["local"] * test.on_host}.isdisjoint(record.failed_on):
            return Reason("failed")
        for output in record.shared_outputs:
            if not (self.session.root / output).exists():
                return Reason("other", f"{output}, which another test reads, is missing")
        reason = record.uncacheable_reason or (elsewhere if record.passes else Reason("new"))
        for name, info in infos.items():
            if cached := record.passes.get(name):
                try:
                    inputs, entries = self.inputs_of(test, info), self.entries(group, test, info, upstream)
                    if test.on_host and not cached.host_only:
                        entries |= self.launcher_entries(test, info)
                except CrossError as error:
                    return Reason("other", error.message)
                entries |= self.earlier_writers(group, test, cached.footprint, upstream)
                observed = {key: self.traced.current_value(key, test) for key in cached.observed}
                variables = self.traced.variables(inputs, cached.files_read, starts_programs=cached.starts_programs)
                if (entries, observed, variables) != (cached.entries, cached.observed, cached.variables):
                    old, new = cached.entries | cached.observed | cached.variables, entries | observed | variables
                    program = display_path(test.argv[0], self.context.root)
                    is_edited = old.get(program) != new.get(program)
                    reason = Reason("program_changed" if is_edited else "other", self.passes.explain(old, new, inputs))
                elif not (cached.host_only or cached.device == info.identity):
                    reason = Reason("other", f"the system on {name} changed")
                else:
                    return name, cached
        return reason
