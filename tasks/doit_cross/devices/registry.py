"""The devices of a run: this host, and phones and boards, which are driven through our agent."""

import contextlib
import os
import re
import threading
import time
from collections.abc import Callable, Hashable

from msgspec.structs import replace

from doit_cross.config.resolved import Build
from doit_cross.devices.base import Device, remote_of
from doit_cross.model.device import invalid_device, is_this_host
from doit_cross.model.errors import CrossError, DeviceLost, UsageError
from doit_cross.state.session import Session


class DeviceRegistry:
    """A session service that opens each device once. Variants share a device if their [devices] settings agree."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._open: dict[Hashable, Device] = {}
        self._opening: dict[Hashable, threading.Lock] = {}
        self._failed: dict[Hashable, tuple[float, CrossError]] = {}
        self._threads: list[threading.Thread] = []
        self.left_out: list[CrossError] = []
        """Why each device of a pool could not be used."""

    def open(self, spec: str, build: Build) -> list[Device]:
        """Open what `--device=spec` names. Bare `adb` is $ANDROID_SERIAL, or every usable device, which may be none."""
        if invalid := invalid_device([spec]):
            raise UsageError(f"{spec} is not a device", invalid[1])
        if is_this_host(spec):
            return [self._once(spec, lambda: self._host(spec, build))]
        if spec == "adb":
            serial = os.environ.get("ANDROID_SERIAL")
            return self.open(f"adb:{serial}", build) if serial else self._every_adb_device(build)
        # These two settings are read from each variant's build, and not from the open device.
        settings = replace(build.settings.devices, cpu_features=(), wait=0)
        return [self._once((spec, settings), lambda: self._connect(spec, build))]

    def start_agent(self, device: Device, build: Build) -> None:
        """Start the agent on a device that is compatible with the build.

        The device's `info` may then be more complete.
        """
        remote = remote_of(device)
        if remote and not self._session.read_only:
            remote.start_agent(build)

    def start_emulator(self, build: Build) -> list[Device]:
        """Start a configured emulator that suits the build, if there is one."""
        serial = None if os.environ.get("ANDROID_SERIAL") else self._boot(build, None)
        return self.open(f"adb:{serial}", build) if serial else []

    def in_background(self, work: Callable[[], object]) -> None:
        """Start work ahead of need. Whoever needs it meets any fault again. `close` waits for it."""

        def attempt() -> None:
            with contextlib.suppress(CrossError, OSError):
                work()

        thread = threading.Thread(target=attempt, daemon=True)
        thread.start()
        self._threads.append(thread)

    def close(self) -> None:
        for thread in self._threads:
            thread.join()
        with contextlib.ExitStack() as stack:
            while self._open:
                stack.callback(self._open.popitem()[1].close)

    def _once(self, name: Hashable, create: Callable[[], Device]) -> Device:
        asked = time.monotonic()
        with self._opening.setdefault(name, threading.Lock()):
            if (failed := self._failed.get(name)) and failed[0] > asked:  # one wait for a silent device is enough
                raise failed[1]
            try:
                return self._open.get(name) or self._open.setdefault(name, create())
            except CrossError as error:
                self._failed[name] = time.monotonic(), error
                raise

    def _host(self, name: str, build: Build) -> Device:
        from doit_cross.devices.host import HostDevice

        return HostDevice(name, self._session, build.settings.devices)

    def _every_adb_device(self, build: Build) -> list[Device]:
        from doit_cross.transports import adb, adb_server

        devices = []
        for serial, state in sorted(adb_server.states().items()):
            try:
                if state != adb_server.USABLE and not adb.is_network_serial(serial):
                    raise DeviceLost(f"adb:{serial} is {state}", adb.remedy_for(state))
                devices += self.open(f"adb:{serial}", build)
            except DeviceLost as error:
                self.left_out.append(error)
                self._session.note_once(f"{error.message}, and is left out: {error.remedy}")
        return devices

    def _connect(self, spec: str, build: Build) -> Device:
        from doit_cross.devices.remote.device import RemoteDevice
        from doit_cross.transports import adb_server
        from doit_cross.transports.base import transport_for

        scheme, _, address = spec.partition(":")
        if (emulator := re.fullmatch("adb:emulator-([0-9]+)", spec)) and address not in adb_server.states():
            self._boot(build, int(emulator[1]))
        transport = transport_for(scheme, address, build.settings.devices, build.root)
        return RemoteDevice(spec, transport, build, self._session)

    def _boot(self, build: Build, port: int | None) -> str | None:
        if self._session.read_only or not build.settings.emulators:
            return None
        from doit_cross.transports.emulator import Emulators

        return self._session.service(Emulators).start_for(build.variant, build.settings, port)
