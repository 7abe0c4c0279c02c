"""This host as a device, which runs programs natively or under qemu."""

import contextlib
import errno
import fcntl
import glob
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.config.devices import Devices
from doit_cross.devices.base import (
    LAST_SECONDS,
    Launch,
    Meter,
    ProcessExit,
    SandboxSpec,
    mode_of,
    read_checked,
    size_of,
)
from doit_cross.devices.matching import unmet_requirements
from doit_cross.model.device import DeviceInfo, Requirement
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.session import Session
from doit_cross.system.files import read_or_empty, remove
from doit_cross.system.hosts import host_system
from doit_cross.system.processes import check_cancelled, core_count, pause, signal_group, spawn
from doit_cross.transports.description import INTERPRETERS, cpu_features, identity

_DYING_SECONDS = 2
_PIPE_BYTES = 1 << 20


class HostDevice:
    """This host as a `Device`."""

    def __init__(self, name: str, session: Session, settings: Devices) -> None:
        self.info = _describe(name)
        self.slots = _parallel_level() or settings.parallel or core_count()
        self._scratch = session.state / "work"

    def unmet(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        return unmet_requirements(self.info, requirements, lambda patterns: any(map(glob.glob, patterns)))

    @contextlib.contextmanager
    def sandbox(self, spec: SandboxSpec, meter: Meter) -> Iterator["BareFolder"]:
        self._scratch.mkdir(parents=True, exist_ok=True)
        root = Path(tempfile.mkdtemp(prefix="bare.", dir=self._scratch))
        try:
            nodes = (node.path for node in spec.nodes if node.kind == "folder")
            for folder in (*spec.folders, *nodes, *(spec.shared.folders if spec.shared else ())):
                (root / folder).mkdir(parents=True, exist_ok=True)
            for file in spec.all_files:
                (root / file.path).parent.mkdir(parents=True, exist_ok=True)
                with (root / file.path).open("wb") as copy:
                    fcntl.flock(copy, fcntl.LOCK_EX)
                    copy.writelines(read_checked(file, size_of(file)))
                (root / file.path).chmod(mode_of(file))
            _wait_until_closed(root, spec)
            yield BareFolder(str(root))
        finally:
            remove(root)

    def close(self) -> None:
        """There is no connection to end."""


class NoDevice(HostDevice):
    """This host in place of the devices that were asked for and not found. It runs only scripts."""

    def __init__(self, session: Session, settings: Devices, error: Unavailable) -> None:
        super().__init__("local", session, settings)
        self.info = replace(self.info, name="no device", kind="none", identity="")
        self.error = error
        """The error for a script that starts a target program."""


class BareFolder:
    """A `Sandbox` on this host, for a program that must find nothing but its own files."""

    def __init__(self, path: str) -> None:
        self.path = path

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        return run_on_host(launch, output)

    def pull(self, path: str, dest: Path) -> bool:
        source = Path(self.path, path)
        remove(dest)
        dest.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, dest, copy_function=shutil.copy, ignore=_neither_file_nor_folder)
        elif source.is_file():
            shutil.copy(source, dest)
        return dest.exists()


def _neither_file_nor_folder(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not (Path(folder, name).is_file() or Path(folder, name).is_dir())]


def _wait_until_closed(root: Path, spec: SandboxSpec) -> None:
    """Wait while a child that another thread has just forked holds a new program open, so that it cannot be run."""
    for file in (file for file in spec.files if file.role == "program"):
        with (root / file.path).open("rb") as program:
            fcntl.flock(program, fcntl.LOCK_SH)


def _parallel_level() -> int:
    """Return CTest's own setting, or 0 where that leaves the number open."""
    level = os.environ.get("CTEST_PARALLEL_LEVEL", "").strip() or "0"
    if not level.isdecimal():
        raise UsageError(f"CTEST_PARALLEL_LEVEL is {level}", "set it to the number of tests that may run at once")
    return int(level)


def _describe(name: str) -> DeviceInfo:
    """Describe this host. Its identity omits the name, kernel and CPU, so that similar CI machines share passes."""
    system, kind = os.uname(), name.partition(":")[0]
    release = read_or_empty("/etc/os-release").decode(errors="replace").rpartition("\n")[0]
    image = identity(kind, system.sysname, system.machine, host_system.glibc_version(), release, os.geteuid() == 0)
    if kind == "qemu":
        return DeviceInfo(
            name=name, kind=kind, identity=image, model=name.replace("qemu", "qemu-user", 1).replace(":", " ", 1)
        )
    return DeviceInfo(
        name=kind,
        kind=kind,
        identity=image,
        model="this host",
        machine=system.machine,
        cpu_features=cpu_features(host_system.cpu_info()),
        interpreters=tuple(path for pattern in INTERPRETERS for path in sorted(glob.glob(pattern))),
    )


def run_on_host(launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
    """Run a program on this host, and pass its output to `output` as it arrives."""
    with contextlib.ExitStack() as stack:
        began = time.monotonic()
        mark = int.from_bytes(os.urandom(4)) | 1 << 32
        env = {"PWD": launch.cwd, "DOIT_CROSS_MARK": str(mark), **launch.env}
        try:
            child = stack.enter_context(spawn(launch.argv, cwd=Path(launch.cwd), env=env))
        except Unavailable as error:
            output(os.fsencode(f"{error.message}\n"))
            is_missing = getattr(error.__context__, "errno", None) == errno.ENOENT
            return ProcessExit(code=127 if is_missing else 126, is_started=False)  # a shell's codes
        host_system.mark(child.pid, mark)
        stack.callback(_end_all, child, mark)
        timed_out = not _follow(child, output, lambda: launch.is_overdue(began), launch.grace)
        seconds, left_processes = time.monotonic() - began, False
        if timed_out and launch.timeout_signal:
            _end_with(launch.timeout_signal, child, mark)
        if launch.background_processes and not timed_out:
            left_processes = _has_members(child.pid) or bool(host_system.marked(child.pid, mark))
        if launch.background_processes and left_processes:
            launch.background_processes.push(stack.pop_all())
    check_cancelled()
    if timed_out:
        return ProcessExit(timed_out=True, seconds=seconds)
    return replace(exit_of(child.returncode), left_processes=left_processes and child.returncode >= 0, seconds=seconds)


def exit_of(returncode: int) -> ProcessExit:
    return ProcessExit(signal=signal_name(-returncode)) if returncode < 0 else ProcessExit(code=returncode)


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def _end_with(number: int, child: subprocess.Popen[bytes], mark: int) -> None:
    """Send a signal to each process of a program, and give them a moment to end."""
    signal_group(child.pid, number)
    for pid in host_system.marked(child.pid, mark):
        with contextlib.suppress(OSError):
            if os.getpgid(pid) != child.pid:
                os.kill(pid, number)
    deadline = time.monotonic() + LAST_SECONDS
    while child.poll() is None and time.monotonic() < deadline:
        pause(0.01)
    signal_group(child.pid, number)  # a tracer may have taken the first one with it
    while host_system.marked(child.pid, mark) and time.monotonic() < deadline:
        pause(0.01)


def _end_all(child: subprocess.Popen[bytes], mark: int) -> None:
    """Kill what is left of a program, daemons included, and wait until none of it can run any more."""
    signal_group(child.pid, signal.SIGKILL)
    child.wait()
    deadline = time.monotonic() + _DYING_SECONDS
    while _has_members(child.pid) and _has_live_members(child.pid) and time.monotonic() < deadline:
        time.sleep(0.001)
    while (daemons := host_system.marked(child.pid, mark)) and time.monotonic() < deadline:
        for pid in daemons:
            with contextlib.suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        time.sleep(0.001)


def _has_live_members(group: int) -> bool:
    """In a container, nobody may ever reap an orphan, which then stays in its group."""
    return any(each.group == group and not each.is_zombie for each in host_system.processes())


def _has_members(group: int) -> bool:
    try:
        os.killpg(group, 0)
    except OSError:
        return False
    return True


def _follow(
    child: subprocess.Popen[bytes], output: Callable[[bytes], None], is_overdue: Callable[[], bool], grace: float
) -> bool:
    """Forward output until the child ends, plus `grace` seconds if its pipe stays open. Return False on a timeout."""
    assert child.stdout
    pipe = child.stdout.fileno()
    os.set_blocking(pipe, False)
    host_system.enlarge_pipe(pipe, _PIPE_BYTES)
    with contextlib.ExitStack() as stack:
        if (ending := host_system.exit_descriptor(child.pid)) is not None:
            stack.callback(os.close, ending)
        is_open, ended_at = True, 0.0
        while True:
            check_cancelled()
            if not ended_at and child.poll() is not None:
                ended_at, ending = time.monotonic(), None  # it stays readable
            with contextlib.suppress(BlockingIOError):
                if data := os.read(pipe, _PIPE_BYTES):  # one read takes all that a pipe can hold
                    output(data)
                else:
                    is_open = False
            if (not is_open or time.monotonic() >= ended_at + grace) if ended_at else is_overdue():
                return bool(ended_at)
            awaited = [pipe] if is_open else []
            if ending is None:
                host_system.wait(awaited, (), 0.005)
            else:
                host_system.wait([*awaited, ending], (), 0.1)
