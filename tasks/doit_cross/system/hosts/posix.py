"""What we need of an operating system, done with POSIX alone. macOS gets this."""

import contextlib
import os
import select
import subprocess
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

from doit_cross.model.errors import Unavailable


class ProcessEntry(NamedTuple):
    """One line of the process table."""

    pid: int
    parent: int
    group: int
    is_zombie: bool


class Posix:
    """A host that is not Linux."""

    is_linux = False

    @property
    def name(self) -> str:
        return os.uname().sysname.replace("Darwin", "macOS")

    def require_linux(self, what: str, remedy: str) -> None:
        if not self.is_linux:
            raise Unavailable(f"{what} needs Linux, and this is {self.name}", remedy)

    def glibc_version(self) -> str | None:
        return None

    def cpu_info(self) -> str:
        """Return the start of the kernel's description of the processors, or nothing."""
        return ""

    def cores(self) -> set[int]:
        """Return the cores that this thread may use."""
        return set(range(os.cpu_count() or 1))

    def pinned_to(self, cores: Collection[int]) -> contextlib.AbstractContextManager[None]:
        """Keep this thread, and the children that it starts, on these cores."""
        self.require_linux("choosing a core", "use a phone or board")
        return contextlib.nullcontext()

    def processes(self) -> Iterator[ProcessEntry]:
        argv = ["/bin/ps", "-A", "-o", "pid=", "-o", "ppid=", "-o", "pgid=", "-o", "stat="]
        with contextlib.suppress(OSError):
            listing = subprocess.run(argv, capture_output=True, check=False, start_new_session=True).stdout
            for pid, parent, group, state in map(bytes.split, listing.splitlines()):
                yield ProcessEntry(int(pid), int(parent), int(group), state.startswith(b"Z"))

    def mark(self, pid: int, number: int) -> None:
        """Give a new child a number that all its descendants keep, if there is a way to."""

    def marked(self, first_pid: int, number: int) -> list[int]:
        """Return the live processes that bear a mark, which `first_pid` was the first to get."""
        return []

    def exit_descriptor(self, pid: int) -> int | None:
        """Open a descriptor that becomes readable when a child ends, if there is such a thing."""
        return None

    def path_of(self, descriptor: int) -> str | None:
        """Return the path by which a file was opened, if the system tells."""
        return None

    def reap_orphans(self) -> None:
        """From now on, leave no zombies where the system would. Call this only after any fork."""

    def enlarge_pipe(self, pipe: int, size: int) -> None:
        """Let a pipe hold more, where that can be done."""

    def peek_pipe(self, pipe: int, size: int) -> bytes | None:
        """Return what a pipe holds without taking it out, or None if that cannot be done."""
        return None

    def wait(self, to_read: Sequence[int], to_write: Sequence[int], seconds: float | None) -> bool:
        """Return whether a descriptor became ready in time. macOS's poll does not work on a terminal."""
        return any(select.select(to_read, to_write, [], seconds))
