"""Android emulators that a run starts for itself. No other emulator, and no adb server, is ever stopped."""

import contextlib
import os
import platform
import re
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path
from typing import NamedTuple

import platformdirs

from doit_cross.config.android import Emulator
from doit_cross.config.settings import Settings
from doit_cross.model.errors import DeviceLost, Unavailable, UsageError
from doit_cross.model.variant import ABIS, Variant
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.android_sdk import sdk_folders, sdk_program
from doit_cross.system.files import display_path, remove
from doit_cross.system.locks import try_lock
from doit_cross.system.processes import check_cancelled, pause, signal_group, spawn
from doit_cross.system.secrets import redact
from doit_cross.transports import adb_server

PORTS = range(5554, 5586, 2)
"""The console ports that an adb server looks at. Each emulator takes the next port too."""
_ALSO_RUNS = {"arm64-v8a": "armeabi-v7a", "x86_64": "x86"}
_TRANSLATES = {"x86_64": "arm64-v8a", "x86": "armeabi-v7a"}
_FIRST_API_WITHOUT_ARM_ON_X86 = 28
_FIRST_API_WITH_TRANSLATION = 30
_FIRST_API_WITHOUT_32_BITS = 31
_POLL_SECONDS = 0.25
_CREATE_SECONDS = 120
_LOG_TAIL = 1 << 16
_COMPLAINT = re.compile(r"error|fatal|panic", re.IGNORECASE)


def choose(variant: Variant, settings: Settings) -> str | None:
    """Name the emulator that suits a variant best, among those with a high enough API level.

    An image that this host can boot comes first, and then one with the variant's own ABI. One that it cannot boot is
    still chosen when there is no other, so that the user sees the emulator's own error.
    """
    if variant.os != "android":
        return None
    wanted, ranks = ABIS[variant.abi].ndk_name, {}
    for name, emulator in settings.emulators.items():
        image = _Image.parse(emulator.image)
        if image.level >= settings.android.api_level and wanted in image.runnable_abis():
            ranks[name] = (not image.boots_here(), image.abi != wanted)
    return min(ranks, key=ranks.__getitem__, default=None)


class _Image(NamedTuple):
    """A system image, as its SDK package is named."""

    level: float
    tag: str
    abi: str

    @classmethod
    def parse(cls, package: str) -> "_Image":
        *_, release, tag, abi = ("", "", *package.split(";"))
        number = re.match(r"android-([0-9]+)", release)
        return cls(int(number[1]) if number else float("inf"), tag, abi)  # a preview goes by a name

    def runnable_abis(self) -> set[str]:
        abis = {self.abi}
        if self.tag.startswith("google_apis") and self.level >= _FIRST_API_WITH_TRANSLATION:
            abis.add(_TRANSLATES.get(self.abi, self.abi))
        if self.level < _FIRST_API_WITHOUT_32_BITS:
            abis |= {_ALSO_RUNS.get(abi, abi) for abi in abis}
        return abis

    def boots_here(self) -> bool:
        if platform.machine() in ("aarch64", "arm64"):
            return self.abi == "arm64-v8a"
        return self.abi.startswith("x86") or self.level < _FIRST_API_WITHOUT_ARM_ON_X86


class Emulators:
    """A session service that starts emulators, and stops them when the run ends."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._locks: dict[str, threading.Lock] = {}
        self._outcomes: dict[tuple[str, int | None], str | Unavailable] = {}
        self._running: list[contextlib.ExitStack] = []

    def start_for(self, variant: Variant, settings: Settings, port: int | None = None) -> str | None:
        """Boot the emulator that suits a variant, once a run, and return its serial. None if none suits."""
        name = choose(variant, settings)
        if name is None:
            return None
        with self._locks.setdefault(name, threading.Lock()):
            if (name, port) not in self._outcomes:
                try:
                    self._outcomes[name, port] = self._start(name, settings, port)
                except Unavailable as fault:  # the next variant need not wait for the same failure
                    self._outcomes[name, port] = fault
            outcome = self._outcomes[name, port]
        if isinstance(outcome, Unavailable):
            raise outcome
        return outcome

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            while self._running:
                stack.push(self._running.pop())

    def _start(self, name: str, settings: Settings, port: int | None) -> str:
        host, server_port = adb_server.address()
        if host not in ("127.0.0.1", "localhost"):
            problem = f"the adb server on {host} would not see the emulator {name} on this machine"
            raise Unavailable(problem, f"start an emulator on {host}, or use this machine's adb server")
        sdk = sdk_folders(settings.android.sdk, self._session.machine)[0]
        with contextlib.ExitStack() as stack:
            launch = _Launch(name, settings.emulators[name], _reserve(port, stack), sdk, self._session)
            launch.env["ANDROID_ADB_SERVER_PORT"] = str(server_port)  # where it announces itself
            launch.boot(stack)
            self._running.append(stack.pop_all())
        return launch.serial


class _Launch:
    """One emulator, on a virtual device that is made for this run and apart from the user's own."""

    def __init__(self, name: str, emulator: Emulator, port: int, sdk: Path, session: Session) -> None:
        self._name, self._emulator, self._port, self._sdk, self._session = name, emulator, port, sdk, session
        self._avd = f"doit-cross-{file_name(name)}"
        self._home = session.state / "emulators" / str(port)
        self._log = session.state / "logs" / f"emulator.{file_name(name)}.log"
        self.serial = f"emulator-{port}"
        self.env = {"ANDROID_AVD_HOME": str(self._home), "ANDROID_HOME": str(sdk), "ANDROID_SDK_ROOT": str(sdk)}

    def boot(self, stack: contextlib.ExitStack) -> None:
        """Start the emulator, and wait until it has booted. It runs until `stack` is closed."""
        machine = self._session.machine
        avdmanager, emulator = (str(sdk_program(name, self._sdk, machine)) for name in ("avdmanager", "emulator"))
        self._session.console.note(f"starting the emulator {self._name} as {self.serial}")
        remove(self._home)
        self._home.mkdir(parents=True)
        stack.callback(remove, self._home)
        self._log.parent.mkdir(parents=True, exist_ok=True)
        self._create(avdmanager)
        options = ("-port", str(self._port), "-no-window", "-no-audio", "-no-snapshot", "-no-boot-anim")
        argv = [emulator, "-avd", self._avd, *options, *self._emulator.args]
        group = stack.enter_context(contextlib.ExitStack())
        with self._log.open("wb") as log:
            child = stack.enter_context(spawn(argv, cwd=self._session.root, env=self.env, stdout=log))
        group.callback(signal_group, child.pid, signal.SIGKILL)  # its crash handler outlives it
        self._await_boot(child)

    def _create(self, avdmanager: str) -> None:
        image = self._emulator.image
        argv = [avdmanager, "create", "avd", "-n", self._avd, "-k", image]
        with self._log.open("wb") as log, spawn(argv, env=self.env, stdin=subprocess.PIPE, stdout=log) as child:
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.communicate(b"no\n", _CREATE_SECONDS)  # to "a custom hardware profile?"
            check_cancelled()
            if child.poll() != 0:
                raise self._fault(
                    "could not be created", f"to have its image installed, add {image} to android.packages"
                )

    def _await_boot(self, child: subprocess.Popen[bytes]) -> None:
        deadline = time.monotonic() + self._emulator.boot_timeout
        while True:
            has_booted = self._has_booted()
            check_cancelled()
            if (code := child.poll()) is not None:
                ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
                raise self._fault(f"{ending} while it booted", "fix what it says, or attach a device")
            if has_booted:
                return
            if time.monotonic() > deadline:
                remedy = f"check that it can use KVM, or raise emulators.{self._name}.boot_timeout"
                raise self._fault(f"did not boot in {self._emulator.boot_timeout:g} s", remedy)
            pause(_POLL_SECONDS)

    def _has_booted(self) -> bool:
        if adb_server.states(start=False).get(self.serial) != adb_server.USABLE:
            return False
        try:
            return adb_server.shell(self.serial, "getprop sys.boot_completed").text.strip() == "1"
        except DeviceLost:  # adbd restarts during a boot
            return False

    def _fault(self, what: str, remedy: str) -> Unavailable:
        with self._log.open("rb") as log:
            log.seek(max(0, self._log.stat().st_size - _LOG_TAIL))
            lines = [line for line in log.read().decode(errors="replace").splitlines() if line.strip()]
        said = [redact(line) for line in (list(filter(_COMPLAINT.search, lines)) or lines)[-5:]]
        where = f"log: {display_path(self._log, self._session.root)}"
        return Unavailable("\n  ".join((f"the emulator {self._name} {what}", *said, where)), remedy)


def _reserve(wanted: int | None, stack: contextlib.ExitStack) -> int:
    """Find a pair of free ports, and keep other runs from it: an emulator takes seconds to open them."""
    if wanted is not None and (wanted % 2 or not 1024 <= wanted < 65535):
        raise UsageError(f"an emulator cannot listen on port {wanted}", "give an even port from 5554 to 5682")
    attached = adb_server.states()  # this also starts the server, which the emulator expects
    locks = Path(os.environ.get("DOIT_CROSS_CACHE") or platformdirs.user_cache_dir("doit-cross"), "emulator-ports")
    for port in PORTS if wanted is None else [wanted]:
        if f"emulator-{port}" in attached or (lock := try_lock(locks / str(port))) is None:
            continue
        if _is_free(port) and _is_free(port + 1):
            stack.callback(os.close, lock)
            return port
        os.close(lock)
    if wanted is None:
        raise Unavailable(f"no port from {PORTS[0]} to {PORTS[-1]} is free for an emulator", "stop one that is idle")
    raise Unavailable(f"port {wanted} or {wanted + 1} is in use", "give another --arm_port, or none for a free one")


def _is_free(port: int) -> bool:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError:
        return False
    return True
