"""Serving one test's requests to start target programs."""

import contextlib
import os
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.devices.base import Device, Launch, Meter, ProcessExit
from doit_cross.devices.helpers import Helpers
from doit_cross.devices.host import NoDevice
from doit_cross.devices.launcher.client import Client
from doit_cross.devices.launcher.listener import Listener, machine_of
from doit_cross.elf.binary import machine_number
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.places import DevicePlace, HostPlace
from doit_cross.executor.stacks.recording import recorded
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Unavailable
from doit_cross.observe.logs import ObservedJob
from doit_cross.observe.watcher import HostTools
from doit_cross.state.c_programs import INSTALL_COMPILER
from doit_cross.system.files import display_path

if TYPE_CHECKING:
    from doit_cross.executor.launcher.on_device import DeviceLauncher


class Launcher:
    """Starts the target programs of one attempt at a test: a script's anywhere, and a program's children under qemu."""

    def __init__(
        self,
        collector: InputCollector,
        test: TestSpec,
        device: Device,
        meter: Meter,
        watch: TestWatch | None,
        log: Path,
        used: Sequence[str] = (),
    ) -> None:
        self._used = used
        self.has_started_target = False
        is_searched = test.is_script and (test.rules.evidence or test.rules.forbidden)
        self.output_copy = log.with_suffix(".programs") if is_searched else None
        """A file with all that the programs printed, which a script may hide. The plugins' patterns apply to it."""
        self._collector, self._context, self._test = collector, collector.context, test
        self._device, self._meter, self._watch = device, meter, watch
        self._on_device: DeviceLauncher | None = None
        self._machine = machine_of(self._context.build)
        self._listener: Listener | None = None
        self._passed_on: set[str] = set()
        """The qemu programs that were started with no target program."""
        self._lock = threading.Lock()

    @property
    def device_place(self) -> DevicePlace | None:
        """The sandbox in which programs ran on a phone or board."""
        return self._on_device.place if self._on_device else None

    @contextlib.contextmanager
    def serving(self, launch: Launch) -> Iterator[Launch]:
        """Yield the launch with the library's settings in it, and serve requests until the context ends."""
        session, build = self._context.session, self._context.build
        stack, problem = contextlib.ExitStack(), session.service(HostTools).problem
        listener = Listener(session, build, lambda client: self.start(client, stack))
        if not listener.intercepts:
            if not self._device.info.is_qemu or (self._test.is_script and self._test.wrapper):
                unknown = f"{self._test.name} is a script, and nothing here can tell whether it starts a target program"
                remedy = problem.remedy if problem else INSTALL_COMPILER
                raise Unavailable(unknown, f"{remedy}; or leave it out with run.exclude")
            yield launch
            return
        self._listener = listener
        if self.output_copy:
            self.output_copy.write_bytes(b"")
        if self._machine != machine_number("/bin/sh") and self._device.info.is_qemu:
            session.service(Helpers).file("guest library", build)  # compiling it must not use up the test's time
        with stack, listener.serving() as variables:
            env = {**launch.env, **variables}
            if cpu := self._device.info.qemu_cpu:  # for a qemu that the system's binfmt starts
                env["QEMU_CPU"] = cpu
            yield replace(launch, env=env, new_deadline=lambda: 1.0 if listener.error else launch.new_deadline())

    def checked(self, end: ProcessExit, job: ObservedJob) -> ProcessExit:
        """Return the test's end, with its programs' crash log. Raise if a program did not reach the device."""
        if self._listener and self._listener.error:
            raise self._listener.error
        info = self._device.info
        self.has_started_target |= not self._listener
        for path, has_run in sorted(job.traced_programs.items()):
            if self._is_qemu(path) and not (info.is_qemu or path in self._passed_on):
                raise self._escaped(f"{os.path.basename(path)} in place of {info.name}")
            if not path.startswith("/proc/") and self._is_for_target(path):
                if not (info.sees_host_files and has_run):  # else the system's binfmt ran it under qemu
                    raise self._escaped(display_path(path, self._context.root))
                self.has_started_target = True
        return replace(end, crash_log=self._on_device.crash_log) if self._on_device else end

    def _escaped(self, what: str) -> Unavailable:
        return Unavailable(
            f"{self._test.name} started {what} in a way that cannot be led to {self._device.info.name}",
            "start it from a dynamically linked program",
        )

    def start(self, client: Client, stack: contextlib.ExitStack) -> None:
        """Start the program that a client stands in for. `stack` closes the sandbox, if one is opened."""
        program = self._requested(client)
        if program is None:
            self._passed_on.add(os.path.normpath(os.path.join(client.cwd, client.path)))
            argv = (client.path, *client.argv[1:])
            if self._watch:
                argv = self._watch.from_outside(replace(self._test, argv=argv), argv, client.cwd, may_trace=True)
            client.become(argv, client.env)
            return
        self.has_started_target = True
        if isinstance(self._device, NoDevice):
            raise self._device.error
        name = program.argv[0] if program.emulator else client.argv[0]
        if self._device.info.sees_host_files:
            self._start_here(client, program, name)
            return
        with self._lock:
            if self._on_device is None:
                from doit_cross.executor.launcher.on_device import DeviceLauncher

                self._on_device = DeviceLauncher(
                    self._collector, self._test, self._device, self._meter, stack, self._watch, self._used
                )
        client.end_with(self._on_device.run(program, name, client, self.output_copy).wait_status)

    def _requested(self, client: Client) -> TestSpec | None:
        """Return the target program that a client stands in for, or None if it is a host program after all."""
        argv = (client.path, *client.argv[1:])
        candidates = range(1, len(argv)) if self._is_qemu(os.path.join(client.cwd, client.path)) else [0]
        paths = list(map(self._context.moved, argv))
        at = next((at for at in candidates if self._is_for_target(os.path.join(client.cwd, paths[at]))), None)
        if at is None:
            return None
        program = replace(
            self._test, argv=(paths[at], *argv[at + 1 :]), emulator=argv[:at], cwd=client.cwd, is_script=False
        )
        wrapper = self._test.wrapper if self._test.is_script else ()  # a program's children are under it already
        return replace(program, env=client.env, env_changes=(), wrapper=wrapper)

    def _is_qemu(self, path: str) -> bool:
        """Return whether a host program is qemu-user, which an SDK may ship under a name of its own."""
        if (name := os.path.basename(path)).startswith("qemu-"):
            return not name.startswith(("qemu-system", "qemu-img"))
        return not self._is_for_target(path) and bool(self._context.strings_among(path, "qemu", ("QEMU_LD_PREFIX",)))

    def _is_for_target(self, path: str) -> bool:
        if machine_number(path) != self._machine:
            return False
        return self._machine != machine_number("/bin/sh") or self._context.test_list.is_for_target(path)

    def _start_here(self, client: Client, program: TestSpec, name: str) -> None:
        context, env, libraries = self._context, dict(program.env), list[str]()
        if self._test.is_script:  # a child has its parent's libraries and variables already
            additions = context.build.additions.env
            env |= {key: value for key, value in additions.items() if env.get(key) == os.environ.get(key)}
            path = context.paths.respelled(os.path.normpath(os.path.join(client.cwd, program.argv[0])))
            libraries = context.libraries(self._test, path, env)
        program = replace(program, env=env, emulator=program.emulator or self._test.emulator)
        place, inputs = HostPlace(context, self._device.info), TestInputs(program, libraries=libraries)
        launch = recorded(place.launch(inputs, self._watch, name), place, inputs)
        variables = {key: value for key, value in launch.env.items() if value is not None}
        client.become(launch.argv, variables, str(self.output_copy or ""))
