"""Learning from inotify which paths of a sandbox have changed, so that thousands of files need not be listed again."""

import os
import struct
from collections.abc import Iterable, Sequence
from typing import Protocol

_EVENT = struct.Struct("<iIII")


class Inotify(Protocol):
    """One inotify instance on a phone or board."""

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
