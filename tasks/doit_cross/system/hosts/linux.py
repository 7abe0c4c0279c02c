"""What Linux can do beyond POSIX. A Python that was built against an old C library lacks some of these calls."""

import contextlib
import fcntl
import os
import resource
import select
from collections.abc import Collection, Iterator, Sequence

from doit_cross.system.hosts.posix import Posix, ProcessEntry

_F_SETPIPE_SZ, _SPLICE_F_NONBLOCK, _RLIMIT_LOCKS = 1031, 2, 10


class Linux(Posix):
    """A Linux host."""

    is_linux = True

    def glibc_version(self) -> str | None:
        with contextlib.suppress(ValueError, OSError):
            return os.confstr("CS_GNU_LIBC_VERSION") if "CS_GNU_LIBC_VERSION" in os.confstr_names else None
        return None

    def cpu_info(self) -> str:
        with contextlib.suppress(OSError), open("/proc/cpuinfo", errors="replace") as file:
            return file.read(8192).rpartition("\n")[0]  # the first few cores are enough
        return ""

    def cores(self) -> set[int]:
        return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else super().cores()

    @contextlib.contextmanager
    def pinned_to(self, cores: Collection[int]) -> Iterator[None]:
        allowed = self.cores()
        os.sched_setaffinity(0, cores)
        try:
            yield
        finally:
            os.sched_setaffinity(0, allowed)

    def processes(self) -> Iterator[ProcessEntry]:
        """Read the kernel's table, since a container may have no `ps`."""
        for pid in filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()):
            with contextlib.suppress(OSError, ValueError), open(f"/proc/{pid}/stat", "rb") as file:
                state, parent, group, *_ = file.read().rpartition(b")")[2].split()
                yield ProcessEntry(int(pid), int(parent), int(group), state == b"Z")

    def mark(self, pid: int, number: int) -> None:
        """The mark is the limit on file locks, which Linux ignores. It outlasts a new session and a new environment."""
        with contextlib.suppress(OSError, ValueError):
            resource.prlimit(pid, _RLIMIT_LOCKS, (number, resource.getrlimit(_RLIMIT_LOCKS)[1]))

    def marked(self, first_pid: int, number: int) -> list[int]:
        found: list[int] = []
        with contextlib.suppress(OSError, ValueError), open("/proc/loadavg", "rb") as file:
            has_wrapped = int(file.read().split()[-1]) < first_pid
            pids = map(int, filter(str.isdecimal, os.listdir("/proc")))
            found += (pid for pid in pids if (has_wrapped or pid > first_pid) and _bears(pid, number))
        return found

    def exit_descriptor(self, pid: int) -> int | None:
        with contextlib.suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
        return None

    def path_of(self, descriptor: int) -> str | None:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/self/fd/{descriptor}")
        return None

    def enlarge_pipe(self, pipe: int, size: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, size)

    def peek_pipe(self, pipe: int, size: int) -> bytes | None:
        import ctypes

        reading, writing = os.pipe()
        try:
            # tee(2) copies from a pipe and leaves the bytes in it. Python has no name for it.
            tee = ctypes.CDLL(None, use_errno=True).tee
            if (count := tee(pipe, writing, ctypes.c_size_t(size), _SPLICE_F_NONBLOCK)) < 0:
                raise OSError(ctypes.get_errno(), "tee")
            return os.read(reading, count) if count else b""
        finally:
            os.close(reading)
            os.close(writing)

    def wait(self, to_read: Sequence[int], to_write: Sequence[int], seconds: float | None) -> bool:
        """Unlike select, poll takes descriptors above 1023."""
        poll = select.poll()
        for descriptor in to_read:
            poll.register(descriptor, select.POLLIN)
        for descriptor in to_write:
            poll.register(descriptor, select.POLLOUT)
        return bool(poll.poll(None if seconds is None else seconds * 1000))


def _bears(pid: int, number: int) -> bool:
    """A zombie has no program. Our own strace ends by itself, once the last process that it watches has."""
    with contextlib.suppress(OSError):
        if resource.prlimit(pid, _RLIMIT_LOCKS)[0] == number:
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, rest = file.read().rpartition(b") ")
            return not (rest.startswith(b"Z") or name.endswith(b"(strace"))
    return False
