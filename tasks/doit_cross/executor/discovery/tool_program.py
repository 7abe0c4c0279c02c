"""One target program that the build tool or CTest has started. See tool_launcher.py."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device, Meter
from doit_cross.devices.host import NoDevice
from doit_cross.devices.launcher.client import Client
from doit_cross.executor.context import BuildContext
from doit_cross.executor.device_choice import SuiteDevices
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.executor.launcher.server import Launcher
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Unavailable
from doit_cross.observe.watcher import FOLDER_VARIABLE, JOB_VARIABLE, Watcher
from doit_cross.state.session import Session


class ToolProgram:
    """A client's request. The tool that made it counts as a script, so the program's files come back."""

    def __init__(self, session: Session, suite: Suite, client: Client) -> None:
        self._client, self._context = client, _context(session, suite)
        argv = (os.path.normpath(os.path.join(client.cwd, client.path)), *client.argv[1:])
        self._program = self._context.test_list.command(os.path.basename(client.path), argv, client.cwd)
        self._script = replace(self._program, is_script=True)
        self._watch = _RuleWatch(self._context, self._script, client.env) if FOLDER_VARIABLE in client.env else None

    def choose_device(self, devices: SuiteDevices) -> Device:
        """Return a device that fits, or raise Unavailable. None is opened for a host program that only looks alike."""
        context, program = self._context, self._program
        if any(context.test_list.is_for_target(os.path.join(program.cwd, arg)) for arg in program.argv):
            is_own = context.test_list.is_for_target(program.argv[0])
            return devices.compatible(context, [program if is_own else replace(program, argv=("qemu",))])[0]
        error = Unavailable(f"{program.name} is for the target, but no target of the project builds it")
        return NoDevice(context.session, context.build.settings.devices, error)

    def run_on(self, device: Device, meter: Meter | None) -> None:
        collector = InputCollector(self._context, hides=False)
        launcher = Launcher(collector, self._script, device, meter or Meter(), self._watch, self._context.session.state)
        with contextlib.ExitStack() as stack:
            launcher.start(self._client, stack)
        if self._watch and not self._client.has_reply:
            self._watch.note("U", f"{self._program.name}, which did not end in time,")


def devices_for(session: Session, suite: Suite, devices: SuiteDevices) -> list[Device]:
    return devices.compatible(_context(session, suite), [])


def _context(session: Session, suite: Suite) -> BuildContext:
    codemodel = require_codemodel(session.store, suite.build.name)
    return BuildContext(session, TestList(suite.build, codemodel, CTestListing()))


class _RuleWatch(TestWatch):
    """A watch that adds to the log of the rule, or of the run of CTest, whose variables these are."""

    def __init__(self, context: BuildContext, test: TestSpec, env: Mapping[str, str]) -> None:
        super().__init__(context, test, None)
        self._watcher = _RuleLog(context.session, Path(env[FOLDER_VARIABLE], env[JOB_VARIABLE]))
        self._variables = {name: env[name] for name in (FOLDER_VARIABLE, JOB_VARIABLE)}


class _RuleLog(Watcher):
    """One job's log, among those of a command that is being watched."""

    def __init__(self, session: Session, log: Path) -> None:
        super().__init__(session, log.parent.name)
        self.folder, self._log = log.parent, log

    def log(self, letter: str, text: str) -> None:
        with self._log.open("ab", buffering=0) as log:
            log.write(os.fsencode(f"{letter}{text}\0"))
