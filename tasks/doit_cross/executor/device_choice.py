"""The devices that a suite may use."""

import contextlib
import threading
from collections import defaultdict
from collections.abc import Sequence

from doit_cross.cmake.codemodel import load_codemodel
from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device, Meter, remote_of
from doit_cross.devices.matching import program_incompatibility, unknown_cpu, variant_incompatibility
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.model.errors import CrossError, Unavailable, UsageError
from doit_cross.model.platform import Platform
from doit_cross.state.session import Session
from doit_cross.toolchains import as_configured, configured_toolchain
from doit_cross.transports.description import image_of

_REMEDY = "attach a device that fits, or choose another variant: doit devices lists what each can run"


class SuiteDevices:
    """Chooses the devices for a suite's tests. They are opened when the first test needs one."""

    def __init__(self, session: Session, suite: Suite) -> None:
        self._session, self._suite = session, suite
        self._devices: list[Device] | Unavailable | None = None
        self._without_agent: dict[Device, Unavailable] = {}
        self._no_device: Device | None = None
        self._opening = threading.Lock()

    def compatible(self, context: BuildContext, tests: Sequence[TestSpec]) -> list[Device]:
        """Return the devices that can run all of these tests. Raise Unavailable if none can.

        Scripts can run without a device, until they start a target program.
        """
        programs = [test for test in tests if not test.is_script]
        try:
            return self._compatible(context, programs)
        except Unavailable as error:
            if programs:
                raise
            from doit_cross.devices.host import NoDevice

            self._no_device = self._no_device or NoDevice(self._session, self._suite.build.settings.devices, error)
            return [self._no_device]

    def _compatible(self, context: BuildContext, programs: Sequence[TestSpec]) -> list[Device]:
        refusals = {device: self._refusal(device, context, programs) for device in self.opened()}
        errors = [error for error in refusals.values() if error]
        if len(errors) == len(refusals):
            raise Unavailable("; ".join(error.message for error in errors), errors[0].remedy)
        for error in list(self._without_agent.values()):
            self._session.note_once(f"{error.message}: going on with the other devices")
        return [device for device, error in refusals.items() if not error]

    def _refusal(self, device: Device, context: BuildContext, tests: Sequence[TestSpec]) -> Unavailable | None:
        """Return why a device cannot run the tests, or None.

        The agent is installed only on a device that seems compatible. Its fuller description is then checked too.
        """

        def incompatibility() -> Unavailable | None:
            binaries = ((binary, test) for test in tests if (binary := context.binary(test.argv[0])))
            reasons = (program_incompatibility(device.info, binary, test.cpu_features) for binary, test in binaries)
            return next((Unavailable(why, _REMEDY) for why in reasons if why), None)

        probed = device.info
        if refusal := incompatibility() or self._without_agent.get(device):
            return refusal
        try:
            self._session.service(DeviceRegistry).start_agent(device, self._suite.build)
        except Unavailable as error:
            self._without_agent[device] = error
            return error
        return None if device.info is probed else incompatibility()

    def get_ready(self) -> None:
        """Start and check the agent of each device, which takes no lease."""
        for device in filter(None, map(remote_of, self.opened())):
            with contextlib.suppress(CrossError):  # the first test meets the same fault
                self._session.service(DeviceRegistry).start_agent(device, self._suite.build)
                device.stage([], Meter())

    def opened(self) -> list[Device]:
        """Return the devices that suit the variant, opening them on the first call."""
        with self._opening:
            if self._devices is None:
                try:
                    self._devices = self._find()
                except Unavailable as error:
                    self._devices = error
            if isinstance(self._devices, Unavailable):
                raise self._devices
            return self._devices

    def model_of(self, name: str) -> str:
        """Return the model of a device that has been opened, or else an empty string."""
        opened = self._devices if isinstance(self._devices, list) else []
        return next((each.info.model for each in opened if each.info.name == name), "")

    def by_kind(self) -> dict[str, list[str]]:
        """Return the names of the devices under a description of their kind, which twins share."""
        kinds = defaultdict(list)
        for info in (each.info for each in self.opened()):
            kinds[f"{info.qemu_cpu or info.model} ({image_of(info.identity)})".lstrip()].append(info.name)
        return kinds

    def forget_absence(self) -> None:
        """Search again next time, as a device may have been attached since. An emulator that failed is not retried."""
        with self._opening:
            if isinstance(self._devices, Unavailable) and not self._suite.build.settings.emulators:
                self._devices = None
        self._without_agent.clear()

    def _find(self) -> list[Device]:
        codemodel = load_codemodel(self._session.store, self._suite.build.name)
        platform = codemodel.platform if codemodel else Platform()
        build, registry = as_configured(self._suite.build, platform), self._session.service(DeviceRegistry)
        toolchain = configured_toolchain(build, platform, self._session.machine)
        found: dict[Device, None] = {}
        refusals: list[CrossError] = []
        for spec in self._suite.devices:
            try:
                for device in registry.open(spec, build):
                    if incompatibility := variant_incompatibility(device, build, toolchain):
                        refusals.append(Unavailable(incompatibility, _REMEDY))
                    elif unknown := device.info.qemu_cpu and unknown_cpu(device.info, toolchain):
                        refusals.append(unknown)
                    else:
                        found[device] = None
            except Unavailable as error:
                refusals.append(error)
        if not found and "adb" in self._suite.devices:
            found = {
                each: None
                for each in registry.start_emulator(build)
                if not variant_incompatibility(each, build, toolchain)
            }
        if not found:
            refusals = refusals or [Unavailable("adb lists no device", "attach one, or name an [emulators] entry")]
            kind = UsageError if all(isinstance(error, UsageError) for error in refusals) else Unavailable
            raise kind("; ".join(error.message for error in refusals), refusals[0].remedy)
        for refusal in refusals:
            if refusal.remedy != _REMEDY:
                registry.left_out.append(refusal)
                self._session.console.note(f"{refusal.message}: going on with the other devices")
        return list(found)
