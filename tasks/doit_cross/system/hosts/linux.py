"""What Linux can do beyond POSIX. A Python that was built against an old C library lacks some of these calls."""

import atexit
import contextlib
import fcntl
import functools
import os
import select
import threading
import time
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from doit_cross.system.hosts.posix import Posix, ProcessEntry

_F_SETPIPE_SZ, _SPLICE_F_NONBLOCK, _RLIMIT_LOCKS = 1031, 2, 10

_PR_SET_CHILD_SUBREAPER = 36
_REAPS_NOTHING = ("sleep", "tail", "cat", "python", "doit", "node", "java")
"""The usual first processes of a CI job's container. Elsewhere orphans are best left to the system."""
_REAP_SECONDS = 0.2
_FEW_PIDS = 64


class Linux(Posix):
    """A Linux host."""

    is_linux = True
    _reaping_in = 0
    """The process in which `reap_orphans` was last called."""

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
        _limit_on_locks(pid, number)

    def marked(self, first_pid: int, number: int) -> list[int]:
        last = 0
        with contextlib.suppress(OSError, ValueError), open("/proc/sys/kernel/ns_last_pid", "rb", buffering=0) as file:
            last = int(file.read(32))
        if first_pid <= last < first_pid + _FEW_PIDS:  # listing /proc takes longer
            return [pid for pid in range(first_pid + 1, last + 1) if _bears(pid, number)]
        pids = map(int, filter(str.isdecimal, os.listdir("/proc") if os.path.isdir("/proc") else ()))
        return [pid for pid in pids if (last < first_pid or pid > first_pid) and _bears(pid, number)]

    def exit_descriptor(self, pid: int) -> int | None:
        with contextlib.suppress(AttributeError, OSError):
            return os.pidfd_open(pid)
        return None

    def path_of(self, descriptor: int) -> str | None:
        with contextlib.suppress(OSError):
            return os.readlink(f"/proc/self/fd/{descriptor}")
        return None

    def reap_orphans(self) -> None:
        """Each strace is an orphan, and a container's first process may be a mere `sleep`, which reaps none."""
        if self._reaping_in == os.getpid():
            return
        self._reaping_in = os.getpid()
        with contextlib.suppress(OSError):
            if Path("/proc/1/comm").read_text(errors="replace").startswith(_REAPS_NOTHING):
                import ctypes

                _c_library().prctl(_PR_SET_CHILD_SUBREAPER, ctypes.c_ulong(1))
                threading.Thread(target=self._keep_reaping, daemon=True).start()
                atexit.register(self._reap)

    def _keep_reaping(self) -> None:
        while True:
            time.sleep(_REAP_SECONDS)
            self._reap()

    def _reap(self) -> None:
        with contextlib.suppress(ChildProcessError):
            if not os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                return
        for pid in (each.pid for each in self.processes() if each.is_zombie and each.parent == os.getpid()):
            with contextlib.suppress(OSError):
                # A child that somebody here waits for is in our session, or leads its own. Its status is theirs.
                if os.getsid(pid) not in (pid, os.getsid(0)):
                    os.waitpid(pid, os.WNOHANG)

    def enlarge_pipe(self, pipe: int, size: int) -> None:
        with contextlib.suppress(OSError):
            fcntl.fcntl(pipe, _F_SETPIPE_SZ, size)

    def peek_pipe(self, pipe: int, size: int) -> bytes | None:
        import ctypes

        reading, writing = os.pipe()
        try:
            # tee(2) copies from a pipe and leaves the bytes in it. Python has no name for it.
            tee = _c_library().tee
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


@functools.cache
def _c_library() -> Any:
    import ctypes

    return ctypes.CDLL(None, use_errno=True)


def _limit_on_locks(pid: int, new: int | None = None) -> int | None:
    """Return a process's limit, and then set it to `new`. Some of conda's Pythons lack `resource.prlimit`."""
    import ctypes

    prlimit = getattr(_c_library(), "prlimit64", None) or _c_library().prlimit  # musl's has 64 bits anyway
    limits = (ctypes.c_uint64 * 2)()
    if prlimit(pid, _RLIMIT_LOCKS, None, limits):
        return None
    if new is not None:
        prlimit(pid, _RLIMIT_LOCKS, (ctypes.c_uint64 * 2)(new, limits[1]), None)
    return int(limits[0])


def _bears(pid: int, number: int) -> bool:
    """A zombie has no program. Our own strace ends by itself, once the last process that it watches has."""
    with contextlib.suppress(OSError):
        if _limit_on_locks(pid) == number:
            with open(f"/proc/{pid}/stat", "rb") as file:
                name, _, rest = file.read().rpartition(b") ")
            return not (rest.startswith(b"Z") or name.endswith(b"(strace"))
    return False
