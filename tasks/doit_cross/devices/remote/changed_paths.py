"""Learning from inotify which paths of a sandbox have changed, so that thousands of files need not be listed again."""

import contextlib
import os
import struct
from collections.abc import Iterable, Sequence

from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.connection import Connection, DiskFull, RequestFailed
from doit_cross.model.errors import CrossError
from doit_cross.transports.protocol import RequestKind

_EVENT = struct.Struct("<iIII")
_ATTRIBUTES_OF_A_FOLDER = 0x40000004


class ChangedPaths:
    """One inotify instance on a device, for the folder `root`.

    A file has a watch of its own, as its folder's would miss a write through a link.
    """

    def __init__(self, connection: Connection, instance: int, root: str) -> None:
        self._connection, self._instance, self._root = connection, instance, root
        self._paths: dict[int, str] = {}
        self._changed: set[str] = set()
        self._altered_folders: set[str] = set()

    def watch(self, paths: Sequence[str], made: Iterable[str]) -> bool:
        """Watch more paths, and forget the changes to those that we have just `made`. Return whether that worked."""
        on_device = (f"{self._root}/{path}" if path else self._root for path in paths)
        try:
            numbers = file_requests.watch(self._connection, self._instance, on_device)
        except (RequestFailed, DiskFull):  # inotify says that its watches have run out as a full disk does
            return False
        self._paths.update(zip(numbers, paths, strict=True))
        self._changed = self.take().difference(made)
        return True

    def take(self) -> set[str]:
        """Return the paths that have changed since the last call. With "" among them, any path may have."""
        rows = self._connection.call(RequestKind.CHANGES, self._instance).result("b")
        events, at = b"".join(row[0] for row in rows), 0
        changed, self._changed = self._changed, set()
        while at < len(events):
            number, mask, _, size = _EVENT.unpack_from(events, at)
            at += _EVENT.size + size
            name = os.fsdecode(events[at - size : at].rstrip(b"\0"))
            path = self._paths.get(number, "")  # an overflow has no watch
            (self._altered_folders if mask == _ATTRIBUTES_OF_A_FOLDER else changed).add(f"{path}/{name}".strip("/"))
        return changed

    def take_altered_folders(self) -> set[str]:
        """Return the folders that `take` left out, since only their modes or times changed."""
        altered, self._altered_folders = self._altered_folders, set()
        return altered

    def close(self) -> None:
        with contextlib.suppress(CrossError):  # then the agent has gone, and its watches with it
            self._connection.call(RequestKind.WATCH, self._instance)
