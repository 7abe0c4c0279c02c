"""The standard streams and signals of whoever starts a program on a phone or board: a script, or `doit exec`."""

import contextlib
import os
import select
import signal
import stat
from collections.abc import Callable, Sequence

from doit_cross.system.hosts import host_system

_CHUNK = 1 << 16
_POLL_SECONDS = 0.1


class Caller:
    """Three descriptors for a program's streams, and a callback that returns new signals for it."""

    def __init__(self, streams: Sequence[int], new_signals: Callable[[], Sequence[int]]) -> None:
        self.streams, self._new_signals = streams, new_signals
        self.others: dict[int, int] = {}
        """Its further descriptors: ours for each of its numbers."""
        self._signals: list[int] = []
        self._is_gone = False

    @property
    def has_one_output(self) -> bool:
        """Whether stdout and stderr lead to the same file, so that their order matters."""
        return os.path.sameopenfile(*self.streams[1:])

    def stdin(self) -> "SharedInput | None":
        status = os.fstat(self.streams[0])
        is_empty = stat.S_ISCHR(status.st_mode) and status.st_rdev == os.stat(os.devnull).st_rdev
        return None if is_empty else SharedInput(self.streams[0])

    def write_to(self, descriptor: int, data: bytes) -> None:
        """Write to one of its streams. If nobody reads it any more, the program gets SIGPIPE."""
        try:
            while data and not self._is_gone:
                if host_system.wait((), [descriptor], _POLL_SECONDS):
                    with contextlib.suppress(BlockingIOError):
                        data = data[os.write(descriptor, data[: select.PIPE_BUF]) :]
                else:
                    self._receive_signals()
        except BrokenPipeError:
            self._signals.append(signal.SIGPIPE)

    def take_signals(self) -> list[int]:
        """Return the signals for the program since the last call."""
        self._receive_signals()
        numbers, self._signals = self._signals, []
        return numbers

    def _receive_signals(self) -> None:
        if not self._is_gone:
            self._signals += self._new_signals()
            self._is_gone = signal.SIGKILL in self._signals


class SharedInput:
    """An `Input` that a script may go on reading afterwards, as in `while read name; do program $name; done`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._mode = os.fstat(descriptor).st_mode
        self._can_peek = stat.S_ISREG(self._mode) or stat.S_ISFIFO(self._mode)
        self._is_stopped = False
        self._wake, self._waker = os.pipe()

    def peek(self) -> bytes | None:
        while host_system.wait([self._descriptor, self._wake], (), None) and not self._is_stopped:
            try:
                return self._available()
            except BlockingIOError:  # another reader was first
                continue
            except OSError:
                return b""
        return None

    def consume(self, count: int) -> None:
        if count and self._can_peek:
            os.read(self._descriptor, count)

    def stop(self) -> None:
        self._is_stopped = True
        os.write(self._waker, b".")

    def close(self) -> None:
        os.close(self._wake)
        os.close(self._waker)

    def _available(self) -> bytes:
        if stat.S_ISREG(self._mode):
            return os.pread(self._descriptor, _CHUNK, os.lseek(self._descriptor, 0, os.SEEK_CUR))
        if self._can_peek and (held := host_system.peek_pipe(self._descriptor, _CHUNK)) is not None:
            return held
        self._can_peek = False
        return os.read(self._descriptor, _CHUNK)
