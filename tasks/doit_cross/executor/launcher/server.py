"""Serving one test's requests to start target programs."""

import contextlib
import os
import signal
import socket
import threading
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.devices.base import Device, Launch
from doit_cross.devices.helpers import Helpers
from doit_cross.devices.launcher.client import Client, peer_of
from doit_cross.devices.local import NoDevice
from doit_cross.elf.binary import MACHINES, machine_number
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import LIBRARY_PATH, TestInputs
from doit_cross.executor.inputs.launch import for_sanitizers, under_qemu, with_results
from doit_cross.executor.inputs.marks import CHECKS_LEAKS
from doit_cross.model.errors import Unavailable
from doit_cross.model.variant import ABIS
from doit_cross.observe.library import INSTALL_COMPILER
from doit_cross.system.files import display_path
from doit_cross.system.tracing import FileAccesses

if TYPE_CHECKING:
    from doit_cross.executor.launcher.on_device import DeviceLauncher

SETTINGS = "DOIT_CROSS_LAUNCHER"


class Launcher:
    """Starts the target programs of one attempt at a test: a script's anywhere, and a program's children under qemu."""

    def __init__(
        self, cache: ResultCache, inputs: TestInputs, device: Device, on_bytes: Callable[[int], None], log: Path
    ) -> None:
        self.has_started_target = False
        is_searched = inputs.test.on_host and (inputs.test.rules.evidence or inputs.test.rules.forbidden)
        self.output_copy = log.with_suffix(".programs") if is_searched else None
        """A file with all that the programs printed, which a script may hide. The plugins' patterns apply to it."""
        self.on_device: DeviceLauncher | None = None
        self._cache, self._context, self._test = cache, cache.context, inputs.test
        self._device, self._on_bytes = device, on_bytes
        self._helpers = cache.session.service(Helpers)
        self._machine = MACHINES[ABIS[self._context.build.variant.abi].elf_machine]
        self._hook = ""
        self._began_ns = time.time_ns()
        self._passed_on: set[str] = set()
        """The qemu programs that were started with no target program."""
        self._error: BaseException | None = None
        self._lock = threading.Lock()

    @property
    def accesses(self) -> dict[int, FileAccesses]:
        """The host files that each program on a phone or board used, by the process id of its client."""
        return self.on_device.accesses if self.on_device else {}

    @contextlib.contextmanager
    def serving(self, launch: Launch) -> Iterator[Launch]:
        """Yield the launch with the hook in it, and serve requests until the context ends."""
        build = self._context.build
        client, hook = (self._helpers.plain_path(each, build) for each in ("client", "host hook"))
        if not (client and hook):
            yield launch
            return
        self._hook = hook
        if self.output_copy:
            self.output_copy.write_bytes(b"")
        connections: dict[threading.Thread, socket.socket] = {}
        with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as listener:
            listener.bind("")
            listener.listen(socket.SOMAXCONN)
            is_foreign = self._machine != machine_number("/bin/sh")
            folder = "/" if is_foreign else f"{os.path.realpath(build.folder)}/"
            settings = (str(self._machine), hook, client, listener.getsockname()[1:].decode(), folder)
            env = {**launch.env, SETTINGS: "\n".join(settings)}
            if cpu := self._device.info.qemu_cpu:  # for a qemu that the system's binfmt starts
                env["QEMU_CPU"] = cpu
            if self._test.on_host:
                env["LD_PRELOAD"] = ":".join(filter(None, [hook, env.get("LD_PRELOAD", os.environ.get("LD_PRELOAD"))]))
            accepting = threading.Thread(target=self._accept, args=[listener, connections, stack], daemon=True)
            accepting.start()
            try:
                yield replace(launch, env=env, new_deadline=lambda: 1.0 if self._error else launch.new_deadline())
            finally:
                listener.shutdown(socket.SHUT_RDWR)
                accepting.join()
                for thread, connection in connections.items():
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
                    thread.join()

    def guest_hook(self) -> str:
        """Return the library that lets a program under qemu start others, or "" if there is none."""
        return self._hook and (self._helpers.plain_path("qemu hook", self._context.build) or "")

    def check(self, trace: FileAccesses | None) -> None:
        """Raise the error that kept a program from the device, or Unavailable if one got past the hook."""
        if self._error:
            raise self._error
        info, is_qemu = self._device.info, self._device.info.kind == "qemu"
        if trace is None and not (self._hook or is_qemu):
            raise Unavailable(
                f"{self._test.name} is a script, and nothing here can tell whether it starts a target program",
                INSTALL_COMPILER,
            )
        programs = {*trace.programs, *trace.refused_programs} if trace else set()
        for path in sorted(path for path in programs if not path.startswith("/proc/") and self._is_for_target(path)):
            if trace and is_qemu and path not in trace.refused_programs:
                self.has_started_target = True  # the system's binfmt ran it under qemu
            else:
                raise self._escaped(display_path(path, self._context.root))
        if qemu := next(filter(_is_qemu, sorted(programs)), None):
            if not (is_qemu or qemu in self._passed_on):
                raise self._escaped(f"{os.path.basename(qemu)} in place of {info.name}")
            self.has_started_target |= not self._hook

    def _escaped(self, what: str) -> Unavailable:
        return Unavailable(
            f"{self._test.name} started {what} in a way that cannot be led to {self._device.info.name}",
            "start it from a dynamically linked program that keeps LD_PRELOAD" if self._hook else INSTALL_COMPILER,
        )

    def _accept(
        self, listener: socket.socket, connections: dict[threading.Thread, socket.socket], stack: contextlib.ExitStack
    ) -> None:
        with contextlib.suppress(OSError):  # the listener was shut down
            while connection := listener.accept()[0]:
                thread = threading.Thread(target=self._serve, args=[connection, stack], daemon=True)
                connections[thread] = connection
                thread.start()

    def _serve(self, connection: socket.socket, stack: contextlib.ExitStack) -> None:
        with connection:
            pid, user = peer_of(connection)
            try:
                client = Client(connection) if user == os.geteuid() else None
            except OSError:
                return
            if client:
                with contextlib.closing(client):
                    try:
                        self._start(client, pid, stack)
                    except BaseException as error:
                        self._error = self._error or error
                        client.end_with(signal.SIGKILL)

    def _start(self, client: Client, pid: int, stack: contextlib.ExitStack) -> None:
        program = self._requested(client)
        if program is None:
            self._passed_on.add(os.path.normpath(os.path.join(client.cwd, client.path)))
            client.become((client.path, *client.argv[1:]), client.env)
            return
        self.has_started_target = True
        if isinstance(self._device, NoDevice):
            raise self._device.error
        name = program.argv[0] if program.emulator else client.argv[0]
        if self._device.info.kind == "qemu":
            self._start_under_qemu(client, program, name)
            return
        with self._lock:
            if self.on_device is None:
                from doit_cross.executor.launcher.on_device import DeviceLauncher

                self.on_device = DeviceLauncher(
                    self._cache, self._test, self._device, self._on_bytes, stack, self._began_ns
                )
        launch = self.on_device.stage(pid, program, name)
        client.end_with(self.on_device.run(client, pid, launch, self.output_copy).wait_status)

    def _requested(self, client: Client) -> TestSpec | None:
        """Return the target program that a client stands in for, or None if it is a host program after all."""
        argv = (client.path, *client.argv[1:])
        candidates = range(1, len(argv)) if _is_qemu(client.path) else [0]
        at = next((at for at in candidates if self._is_for_target(os.path.join(client.cwd, argv[at]))), None)
        if at is None:
            return None
        env = {
            name: value for name, value in client.env.items() if name != SETTINGS or self._device.info.kind == "qemu"
        }
        return replace(self._test, argv=argv[at:], emulator=argv[:at], cwd=client.cwd, env=env, env_changes=())

    def _is_for_target(self, path: str) -> bool:
        if machine_number(path) != self._machine:
            return False
        return self._machine != machine_number("/bin/sh") or self._context.test_list.is_for_target(path)

    def _start_under_qemu(self, client: Client, program: TestSpec, name: str) -> None:
        env, collector = dict(program.env), self._cache.collector
        path = self._context.respelled(os.path.join(client.cwd, program.argv[0]))
        if self._test.on_host:  # a child has its parent's libraries and variables already
            additions = with_results(self._context, self._context.build.additions.env, self._test, "")
            env |= {key: value for key, value in additions.items() if env.get(key) == os.environ.get(key)}
            folders = dict.fromkeys(map(os.path.dirname, collector.libraries_now(self._test, [path], env)))
            ours = [folder for folder in folders if not collector.is_standard_library_folder(folder)]
            env |= {LIBRARY_PATH: ":".join(filter(None, [env.get(LIBRARY_PATH), *ours]))} if ours else {}
        info = self._device.info
        emulator = self._cache.emulator(replace(program, emulator=program.emulator or self._test.emulator), info)
        launch = Launch(argv=program.argv, cwd=client.cwd, env=dict(env), name=name)
        if not (marks := collector.marks_now(path)).isdisjoint(CHECKS_LEAKS):
            launch = for_sanitizers(self._context, launch, info)
        launch = under_qemu(launch, emulator, self._context.toolchain.sysroot, marks, self.guest_hook())
        variables = {key: value for key, value in launch.env.items() if value is not None}
        client.become(launch.argv, variables, str(self.output_copy or ""))


def _is_qemu(path: str) -> bool:
    name = os.path.basename(path)
    return name.startswith("qemu-") and not name.startswith(("qemu-system", "qemu-img"))
