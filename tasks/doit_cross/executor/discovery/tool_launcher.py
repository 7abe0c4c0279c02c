"""Running the target programs that the build tool or CTest starts, as test frameworks do to list their cases.

A build for Android has no emulator, because CMake would use one for `try_run` too. So its programs go to a device,
which is opened only when the first of them starts.
"""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from msgspec.structs import replace

from doit_cross.cmake.discovery_hook import CLIENT_VARIABLE, needs_launcher
from doit_cross.config.resolved import Suite
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.state.session import Session

if TYPE_CHECKING:  # most runs start no such program
    from doit_cross.devices.base import Meter
    from doit_cross.devices.launcher.client import Client
    from doit_cross.executor.device_choice import SuiteDevices

T = TypeVar("T")


class _TooLate(Failed):
    """The failure of a tool that did not wait for a program to reach the device."""


class ToolLauncher:
    """Starts the target programs that one build's tools ask for. What each uses counts as read by whoever asked."""

    def __init__(
        self, session: Session, suite: Suite, devices: "SuiteDevices | None" = None, meter: "Meter | None" = None
    ) -> None:
        self.identity = ""
        """That of the device which ran a program, if one did."""
        self._meter = meter
        self._session, self._suite, self._devices = session, suite, devices
        self._late: set[str] = set()
        self._lock = threading.Lock()

    def has_device(self, identity: str) -> bool:
        from doit_cross.executor.discovery.tool_program import devices_for

        return any(each.info.identity == identity for each in devices_for(self._session, self._suite, self._choice()))

    def patiently(self, run_tool: Callable[[], T]) -> T:
        """Call a function that uses `serving`, and again if its tool gave up on a program that is now on the device.

        `gtest_discover_tests` allows five seconds, and building the agent or sending a large program may take longer.
        """
        while True:
            with contextlib.suppress(_TooLate):
                return run_tool()

    @contextlib.contextmanager
    def serving(self) -> Iterator[dict[str, str]]:
        """Yield the variables for a tool, and serve its programs until the context ends."""
        from doit_cross.devices.launcher import listener as module

        listener, late, failure = module.Listener(self._session, self._suite.build, self._start), len(self._late), None
        client = (sys.executable, "-I", str(Path(module.__file__).with_name("portable_client.py")))
        try:
            with listener.serving() as variables:
                yield variables or {CLIENT_VARIABLE: ";".join((*client, listener.address))}
        except Failed as error:
            failure = error
        if listener.error:
            raise listener.error
        if len(self._late) > late:
            raise _TooLate("a program took too long to reach the device")
        if failure:
            raise failure

    @contextlib.contextmanager
    def serving_build(self, watching: Command) -> Iterator[Command]:
        """Yield the launcher that watches the build tool, and serve the build's programs if nothing else can."""
        can_serve = watching.env and self._suite.devices and self._session.is_main_process
        if not (can_serve and needs_launcher(self._suite.build)):
            yield watching
            return
        with self.serving() as variables:
            yield replace(watching, env={**watching.env, **variables})

    def _choice(self) -> "SuiteDevices":
        from doit_cross.executor.device_choice import SuiteDevices

        with self._lock:
            self._devices = self._devices or SuiteDevices(self._session, self._suite)
            return self._devices

    def _start(self, client: "Client") -> None:
        from doit_cross.executor.discovery.tool_program import ToolProgram

        program = ToolProgram(self._session, self._suite, client)
        try:
            device = program.choose_device(self._choice())
        except Unavailable as error:
            problem = f"the project runs {os.path.basename(client.path)} while it builds or lists its tests"
            raise Unavailable(f"{problem}, and {error.message}", error.remedy) from None
        self.identity = device.info.identity or self.identity
        program.run_on(device, self._meter)
        if not client.has_reply:
            self._late.add(client.path)
