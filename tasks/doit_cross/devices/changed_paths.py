"""Learning from inotify which paths of a sandbox have changed, so that thousands of files need not be listed again."""

import contextlib
import functools
import os
import struct
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, Protocol

_EVENTS = 0xFCE
"""inotify's mask for all that changes a file or a folder. The agent uses the same."""
_EVENT = struct.Struct("<iIII")


class Inotify(Protocol):
    """One inotify instance, on this host or on a phone or board."""

    def add(self, paths: Sequence[str]) -> list[int] | None:
        """Watch paths in the sandbox, and return their watch descriptors. Return None if that cannot be done."""

    def read(self) -> bytes:
        """Return the events since the last call."""

    def close(self) -> None: ...


class ChangedPaths:
    """Turns events into paths. A file has a watch of its own, as its folder's would miss a write through a link."""

    def __init__(self, inotify: Inotify) -> None:
        self.inotify = inotify
        self._paths: dict[int, str] = {}
        self._changed: set[str] = set()

    def watch(self, paths: Sequence[str], made: Iterable[str]) -> bool:
        """Watch more paths, and forget the changes to those that we have just `made`. Return whether that worked."""
        if (numbers := self.inotify.add(paths)) is None:
            return False
        self._paths.update(zip(numbers, paths, strict=True))
        self._changed = self.take().difference(made)
        return True

    def take(self) -> set[str]:
        """Return the paths that have changed since the last call. With "" among them, any path may have."""
        events, at = self.inotify.read(), 0
        changed, self._changed = self._changed, set()
        while at < len(events):
            number, _, _, size = _EVENT.unpack_from(events, at)
            at += _EVENT.size + size
            name = os.fsdecode(events[at - size : at].rstrip(b"\0"))
            path = self._paths.get(number, "")  # an overflow has no watch
            changed.add(f"{path}/{name}".strip("/"))
        return changed


class HostInotify:
    """An `Inotify` on this host. All of them together leave half of the user's watches for editors and the like."""

    _in_use = 0

    def __init__(self, root: str) -> None:
        self._root, self._descriptor = root, -1
        self._numbers: set[int] = set()

    def add(self, paths: Sequence[str]) -> list[int] | None:
        if HostInotify._in_use + len(paths) > _most_watches() // 2:
            return None
        if self._descriptor < 0:
            self._descriptor = _libc().inotify_init1(os.O_CLOEXEC | os.O_NONBLOCK)
        add = _libc().inotify_add_watch
        numbers = [add(self._descriptor, os.fsencode(f"{self._root}/{path}"), _EVENTS) for path in paths]
        new = set(numbers) - self._numbers
        self._numbers |= new
        HostInotify._in_use += len(new)
        return None if -1 in new else numbers

    def read(self) -> bytes:
        events = b""
        with contextlib.suppress(BlockingIOError):
            while True:
                events += os.read(self._descriptor, 1 << 16)
        return events

    def close(self) -> None:
        HostInotify._in_use -= len(self._numbers)
        if self._descriptor >= 0:
            os.close(self._descriptor)


@functools.cache
def _most_watches() -> int:
    try:
        return int(Path("/proc/sys/fs/inotify/max_user_watches").read_text())
    except OSError:
        return 0


@functools.cache
def _libc() -> Any:
    import ctypes

    return ctypes.PyDLL(None)  # it keeps the GIL, as these calls are short
