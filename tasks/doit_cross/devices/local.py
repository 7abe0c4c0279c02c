"""This host as a device. Nothing needs to be sent, so a sandbox is filled by copying the source files."""

import contextlib
import fcntl
import functools
import glob
import os
import shutil
import stat
import threading
from collections import ChainMap
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.devices.base import (
    MANY_FILES,
    MTIME,
    Launch,
    ProcessExit,
    SandboxSpec,
    SharedData,
    StagedFile,
    ignore_bytes,
    mode_of,
    read_checked,
    size_of,
)
from doit_cross.devices.changed_paths import HostInotify
from doit_cross.devices.local_process import run_on_host
from doit_cross.devices.matching import unmet_requirements
from doit_cross.devices.sandbox_dirs import FOLDER, Contents, FileStates, SandboxDir, SandboxDirPool
from doit_cross.model.device import Requirement
from doit_cross.model.errors import Unavailable
from doit_cross.system.files import remove
from doit_cross.system.processes import core_count
from doit_cross.system.session import Session
from doit_cross.system.store import file_name
from doit_cross.transports.this_host import describe_host

_MANY_CALLS = threading.Lock()
"""Threads take turns at thousands of short system calls. Passing the GIL at each would cost more than the calls do."""


class LocalSandbox:
    """A sandbox folder on this host."""

    def __init__(self, path: str) -> None:
        self.path = path

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        return run_on_host(launch, output)

    def pull(self, path: str, dest: Path) -> bool:
        source = Path(self.path, path)
        if not (source.is_dir() or source.is_file()):
            return False
        remove(dest)
        dest.parent.mkdir(parents=True, exist_ok=True)
        if source.is_dir():
            shutil.copytree(source, dest, copy_function=shutil.copy, ignore=_neither_file_nor_folder)
        else:
            shutil.copy(source, dest)
        return True


class LocalFolder:
    """The `FolderAccess` to a sandbox on this host."""

    def __init__(self, root: str) -> None:
        self.root = root

    def listing(self) -> dict[str, str]:
        if self.stat_keys([""]).get("") != FOLDER:
            remove(self.root)
            os.makedirs(self.root)
        with _MANY_CALLS:
            return dict(_listing(self.root, ""))

    def stat_keys(self, paths: Iterable[str]) -> dict[str, str]:
        found = {}
        for path in paths:
            with contextlib.suppress(FileNotFoundError, NotADirectoryError):
                found[path] = _stat_key(os.lstat(f"{self.root}/{path}".rstrip("/")))
        return found

    def inotify(self) -> HostInotify:
        return HostInotify(self.root)


class LocalDevice:
    """This host as a `Device`, which runs programs natively or under qemu."""

    def __init__(self, name: str, session: Session) -> None:
        self.info = describe_host(name)
        self.slots = core_count()
        self._store = session.store
        self._folder = session.state / "sandboxes" / file_name(name)
        self._sandbox_dirs: SandboxDirPool | None = None
        self._lock = threading.Lock()

    def unmet(self, requirements: Sequence[Requirement]) -> list[Requirement]:
        return unmet_requirements(self.info, requirements, lambda patterns: any(map(glob.glob, patterns)))

    def missing(self, specs: Sequence[SandboxSpec]) -> list[StagedFile]:
        return []

    def stage(
        self,
        specs: Sequence[SandboxSpec],
        on_bytes: Callable[[int], None],
        *,
        whole: bool = False,
        on_planned: Callable[[int], None] = ignore_bytes,
    ) -> None:
        """There is nothing to send."""

    @contextlib.contextmanager
    def sandbox(
        self, spec: SandboxSpec, on_bytes: Callable[[int], None], *, on_planned: Callable[[int], None] = ignore_bytes
    ) -> Iterator[LocalSandbox]:
        with self._lock:
            if self._sandbox_dirs is None:
                self._sandbox_dirs = SandboxDirPool(
                    self.slots, self._store.read("boxes", self.info.name, dict[str, FileStates]) or {}
                )
        with self._sandbox_dirs.take(spec) as sandbox_dir:
            try:
                self._populate(sandbox_dir, spec)
            except OSError as error:
                raise Unavailable(
                    f"cannot copy a test's files to {self._folder}: {error.strerror}",
                    "check that the disk is not full, and that you may write there",
                ) from None
            yield LocalSandbox(str(self._folder / sandbox_dir.name))

    def log_since(self, began: float) -> str:
        return ""

    def reconnect(self) -> bool:
        return True

    def close(self) -> None:
        """Keep only the sandbox folders that would be slow to fill again, and remove what tests left in them."""
        if self._sandbox_dirs is None:
            return
        with contextlib.suppress(OSError):
            retained = {each.name: each for each in self._sandbox_dirs.all if each.is_costly}
            for name in set(os.listdir(self._folder)) - set(retained):
                remove(self._folder / name)
            for name, sandbox_dir in retained.items():
                for path in sandbox_dir.leftovers(LocalFolder(f"{self._folder}/{name}")):
                    remove(self._folder / name / path)
            self._store.write("boxes", self.info.name, {name: each.file_states for name, each in retained.items()})
        for sandbox_dir in self._sandbox_dirs.all:
            sandbox_dir.stop_watching()
        self._sandbox_dirs = None

    def _populate(self, sandbox_dir: SandboxDir, spec: SandboxSpec) -> None:
        own, root = {file.path: file for file in spec.files}, f"{self._folder}/{sandbox_dir.name}"
        files = ChainMap(own, spec.shared.files if spec.shared else {})
        digests = {path: file.digest for path, file in own.items()}
        wanted = Contents.of(digests, spec.folders, _contents_of(spec.shared) if spec.shared else None)
        with sandbox_dir.filling(LocalFolder(root), wanted) as changes:
            for path in changes.remove:
                remove(f"{root}/{path}")
            for path in changes.folders:
                os.mkdir(f"{root}/{path}")
            with _MANY_CALLS if len(changes.files) > MANY_FILES else contextlib.nullcontext():
                copies = {
                    file.path: (file.digest, _copy(file, f"{root}/{file.path}"))
                    for file in map(files.__getitem__, changes.files)
                }
            sandbox_dir.note(copies)


class NoDevice(LocalDevice):
    """This host in place of the devices that were asked for and not found. It runs only scripts."""

    def __init__(self, session: Session, error: Unavailable) -> None:
        super().__init__("local", session)
        self.info = replace(self.info, name="no device", kind="none", identity="")
        self.error = error
        """The error for a script that starts a target program."""


def _neither_file_nor_folder(folder: str, names: list[str]) -> list[str]:
    return [name for name in names if not (Path(folder, name).is_file() or Path(folder, name).is_dir())]


@functools.lru_cache(8)
def _contents_of(shared: SharedData) -> Contents:
    return Contents.of({path: file.digest for path, file in shared.files.items()}, shared.folders)


def _stat_key(status: os.stat_result) -> str:
    if stat.S_ISDIR(status.st_mode) and status.st_mode & 0o700 == 0o700:
        return FOLDER
    return f"{status.st_size} {status.st_mode} {status.st_ino} {status.st_mtime_ns} {status.st_ctime_ns}"


def _listing(folder: str, prefix: str) -> Iterator[tuple[str, str]]:
    with os.scandir(folder) as entries:
        for entry in entries:
            stat_key = _stat_key(entry.stat(follow_symlinks=False))
            yield prefix + entry.name, stat_key
            if stat_key == FOLDER:
                yield from _listing(entry.path, f"{prefix}{entry.name}/")


def _copy(file: StagedFile, dest: str) -> str:
    mode, copy = mode_of(file), os.open(dest, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
    try:
        if is_program := mode & stat.S_IXUSR:
            fcntl.flock(copy, fcntl.LOCK_EX)
        for chunk in read_checked(file, size_of(file)):
            written = 0
            while written < len(chunk):
                written += os.write(copy, chunk[written:])
        os.chmod(copy, mode)
        os.utime(copy, (MTIME, MTIME))
        stat_key = _stat_key(os.fstat(copy))
    finally:
        os.close(copy)
    if is_program:
        # A child that another thread has just forked may still hold it open for writing: "Text file busy".
        with open(dest, "rb", buffering=0) as program:
            fcntl.flock(program, fcntl.LOCK_SH)
    return stat_key
