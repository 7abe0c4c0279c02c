"""The interface of a device. Code above it deals in tests and verdicts, and code below it in files and processes."""

import hashlib
import os
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from pathlib import Path
from signal import Signals
from typing import TYPE_CHECKING, Literal, NamedTuple, Protocol, cast

from msgspec import Struct

from doit_cross.model.device import DeviceInfo, Requirement
from doit_cross.state.digests import EXECUTABLE_MARK, content_hash
from doit_cross.system.processes import check_cancelled

if TYPE_CHECKING:
    from doit_cross.devices.remote.device import RemoteDevice

CHUNK = 1 << 18
MANY_FILES = 200
MTIME_NS = 1_577_836_800 * 10**9
"""The old mtime of a blob, so that a write is detected however coarse the clock is."""
SANDBOX = "\0"
"""Stands for the sandbox's own path in a link's text."""
TIME_IS_UP = 16
"""Linux's SIGSTKFLT, on which our library records where each thread is, and ends the program."""
LAST_SECONDS = 3.0
"""How long a program may take to end after its `timeout_signal`."""


class StagedFile(Struct, frozen=True):
    """A host file and its place in a sandbox."""

    path: str
    """The destination, relative to the sandbox."""
    source: str
    """The path on this host."""
    digest: str
    """The digest from `Digests`, which includes the exec bit."""
    role: Literal["program", "library", "data"]
    mode: int | None = None
    mtime_ns: int = MTIME_NS
    is_private: bool = False
    may_link: bool = True
    """Whether large data may be a link to its blob."""
    replaces: bool = False
    """Whether it takes the place of a placeholder or of such a link, unless a program has changed that."""


class Node(NamedTuple):
    """A path in a sandbox for which no content is sent: a folder, a link, or a placeholder with a file's size."""

    path: str
    kind: Literal["folder", "link", "placeholder"]
    mode: int = 0o644
    mtime_ns: int = MTIME_NS
    size: int = 0
    text: str = ""


class Status(NamedTuple):
    """What `lstat` says on a device. The times are in nanoseconds, by its clock."""

    mode: int
    size: int
    inode: int
    mtime_ns: int
    ctime_ns: int


class SharedData:
    """Folders of many files, as test after test gets them. Whatever follows from them is worked out only once."""

    def __init__(self, files: Iterable[StagedFile], folders: Iterable[str]) -> None:
        self.files = {file.path: file for file in files}
        self.folders = tuple(folders)


class SandboxSpec(Struct, frozen=True):
    """The files and folders that a sandbox holds when a test starts."""

    files: tuple[StagedFile, ...]
    folders: tuple[str, ...] = ()
    """Folders that must exist, though they may be empty."""
    shared: SharedData | None = None
    """Further files and folders. Where both have a path, `files` wins."""
    nodes: tuple[Node, ...] = ()

    @property
    def all_files(self) -> list[StagedFile]:
        return [*(self.shared.files.values() if self.shared else ()), *self.files]


class Input(Protocol):
    """A program's standard input. What the program does not read is left for the next reader."""

    def peek(self) -> bytes | None:
        """Wait for some bytes, and return them without taking them. Return b"" at the end, and None after `stop`."""

    def consume(self, count: int) -> None: ...

    def stop(self) -> None: ...


class Descriptor(NamedTuple):
    """An open file that a program on a phone or board starts with."""

    number: int
    path: str
    """The file on the device, or "&N" for a copy of the descriptor N."""
    access: int = os.O_RDONLY
    appends: bool = False
    offset: int = 0


class LiveStreams(Struct, frozen=True, kw_only=True):
    """The connections of a program on a phone or board to its caller, besides stdout."""

    stdin: Input | None = None
    descriptors: tuple[Descriptor, ...] = ()
    stderr: Callable[[bytes], None] | None = None
    """The receiver of stderr. With None, it is merged into stdout."""
    signals: Callable[[], Sequence[int]] = tuple
    """A callback that is polled for the signals to send to the program."""


class Launch(Struct, frozen=True, kw_only=True):
    """The description of a process to start. Its paths are the device's, so build them from `Sandbox.path`."""

    argv: tuple[str, ...]
    cwd: str
    env: dict[str, str | None] = {}
    """Changes to the environment. A value of None unsets the variable."""
    timeout: float | None = None
    new_deadline: Callable[[], float | None] = lambda: None
    """A callback that may return a `time.monotonic` deadline, which then replaces `timeout`."""
    timeout_signal: int = 0
    """The signal that the program and its children get when it times out, before they are killed."""
    grace: float = 0.0
    """Seconds for which the program's children may go on printing, once it has ended."""
    background_processes: ExitStack | None = None
    """If given, what the program leaves running is ended only when this is closed."""
    queue: ExitStack | None = None
    """If given, a phone or board starts the program after the other queued ones. Unless it exits with 0, the next
    waits until this is closed."""
    name: str | None = None
    """The argv[0] that a program on a phone or board sees, if that is not its path."""
    cores: int = 0
    """The cores that a program on a phone or board may use, as a bit mask. With 0, it may use any."""
    streams: LiveStreams = LiveStreams()
    on_question: Callable[[str], str] | None = None
    """A callback that answers the path library in a program on a phone or board."""

    def is_overdue(self, began: float) -> bool:
        deadline = self.new_deadline() or (self.timeout and began + self.timeout)
        return bool(deadline and time.monotonic() > deadline)


class ProcessExit(Struct, frozen=True, kw_only=True):
    """The way in which a process ended."""

    code: int | None = None
    """The exit code, or None if a signal or the time limit ended the process."""
    signal: str = ""
    """The signal's name, such as SIGSEGV."""
    timed_out: bool = False
    is_started: bool = True
    left_processes: bool = False
    """Whether child processes are still running."""
    seconds: float = 0.0
    queued_seconds: float = 0.0
    peak_memory_kb: int = 0
    """The peak memory use. This is known only on phones and boards."""
    began_ns: int = 0
    """When it started, by the clock of a phone or board."""
    offsets: tuple[int, ...] = ()
    """Where the program left each of its `descriptors`."""
    crash_log: str = ""
    """The device's report of a crash, symbolised where possible."""

    @property
    def ending(self) -> str:
        if self.code is None:
            return "reached its time limit" if self.timed_out else f"was killed by {self.signal}"
        return f"exited with {self.code}"

    @property
    def wait_status(self) -> int:
        return self.code << 8 if self.code is not None else Signals.__members__.get(self.signal, Signals.SIGKILL)


class SourceChanged(Exception):
    """A file on this host no longer has the digest that it was to be staged under."""


class Meter(NamedTuple):
    """The progress callbacks of transfers to a device. By the end of each, both have received the same total."""

    on_bytes: Callable[[int], None] = lambda count: None
    on_planned: Callable[[int], None] = lambda count: None
    """Receives the number of bytes that `on_bytes` is about to count, so that a progress bar can have a total.

    It receives a negative number for bytes that are not sent after all, because of compression or an error.
    """
    on_files: Callable[[Sequence[str]], None] = lambda paths: None
    """Receives this host's paths of the files that are about to be sent."""


class Sandbox(Protocol):
    """A folder on a device that holds the files of one `SandboxSpec`, and nothing from earlier tests."""

    @property
    def path(self) -> str: ...

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        """Run a program, with stdout and stderr as one stream.

        All that it started ends with it, unless `launch` keeps that.
        """

    def pull(self, path: str, dest: Path) -> bool:
        """Copy a file or folder from the sandbox to exactly `dest`. Return False if it does not exist."""


class GrowingSandbox(Sandbox, Protocol):
    """A sandbox on a phone or board. It cannot see this host's files, so they are added while programs run."""

    @property
    def blobs(self) -> str:
        """The folder on the device into which links to large data lead."""

    def add(self, spec: SandboxSpec) -> dict[str, Status]:
        """Put more in, where no program has put anything. Return the status of all but the folders."""

    def remove(self, paths: Sequence[str]) -> None: ...

    def as_placed(self) -> dict[str, Status]:
        """Return the status that each file and link had when we put it there."""

    def snapshot(self, folder: str) -> dict[str, Status]:
        """Return the status of all that lies below one of its folders now. Any write to a file changes that."""

    def read(self, path: str, offset: int = 0) -> bytes: ...

    def changed_among(self, paths: Sequence[str]) -> dict[str, Status | None]:
        """Return the status of those paths that are not as they were placed, or None for each that is gone."""

    def read_links(self, paths: Sequence[str]) -> dict[str, str]: ...

    def source(self, there: str) -> str | None:
        """Return the file on this host that a path on the device is a copy of. The copy may have been stripped."""


class Device(Protocol):
    """One device, open for the whole run. Thread-safe."""

    @property
    def info(self) -> DeviceInfo: ...

    @property
    def slots(self) -> int:
        """The number of tests that may run on the device at once."""

    def unmet(self, requirements: Sequence[Requirement]) -> list[Requirement]: ...

    def sandbox(self, spec: SandboxSpec, meter: Meter) -> AbstractContextManager[Sandbox]:
        """Provide a sandbox for the length of the context."""

    def close(self) -> None: ...


def remote_of(device: Device) -> "RemoteDevice | None":
    return None if device.info.sees_host_files else cast("RemoteDevice", device)


def mode_of(file: StagedFile) -> int:
    if file.mode is not None:
        return file.mode
    return 0o755 if file.digest.endswith(EXECUTABLE_MARK) else 0o644


def size_of(file: StagedFile) -> int:
    try:
        return os.stat(file.source).st_size
    except OSError:
        raise SourceChanged(file.source) from None


def read_checked(file: StagedFile, size: int, chunk_size: int = CHUNK) -> Iterator[bytes]:
    """Yield exactly `size` bytes, and raise at the end if they were not the content that the digest names."""
    digest = hashlib.sha256()
    try:
        with open(file.source, "rb") as source:
            while size and (chunk := source.read(min(size, chunk_size))):
                check_cancelled()
                digest.update(chunk)
                size -= len(chunk)
                yield chunk
    except OSError:
        raise SourceChanged(file.source) from None
    if size or digest.hexdigest() != content_hash(file.digest):
        raise SourceChanged(file.source)
