"""The state of a device's own files, such as a vendor's driver, on which a pass may depend."""

import hashlib
import os
import stat
import threading
import time
from collections.abc import Collection

from doit_cross.devices.base import Status
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.connection import Connection, RequestFailed
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.state.store import Store

_KIND = "device files"
_LARGEST_HASHED = 64 << 20


class OwnFiles:
    """Reads states by key: "R" for content, "L" for a listing or "P" for existence, and then an absolute path."""

    def __init__(self, connection: Connection, store: Store) -> None:
        self.connection, self._store = connection, store
        self._hashes = store.read(_KIND, connection.name, dict[str, tuple[Status, str]]) or {}
        self._at_first: dict[str, str] = {}
        self._read: set[str] = set()
        self._lock = threading.Lock()

    def at_first(self, keys: Collection[str]) -> dict[str, str]:
        """Return each state as it was when this was first asked for it. Most tests use the same few files."""
        if new := [key for key in keys if key not in self._at_first]:
            self._at_first |= self.states(new, self.examine({key[1:] for key in new}))
        return {key: self._at_first[key] for key in keys}

    def examine(self, paths: Collection[str]) -> dict[str, Status]:
        return file_requests.examine(self.connection, paths)

    def states(self, keys: Collection[str], found: dict[str, Status]) -> dict[str, str]:
        """Return the states of files that have just been examined."""
        with self._lock:
            self._read.clear()
            states = {key: self._state(key[0], key[1:], found.get(key[1:])) for key in keys}
            if self._read:  # the next test may be running by now
                now = self.examine(self._read)
                for path in (path for path in self._read if now.get(path) != found[path]):
                    self._hashes.pop(path, None)
                    states |= {key: f"changing at {time.time_ns()}" for key in keys if key[1:] == path}
                self._store.write(_KIND, self.connection.name, self._hashes)
        return states

    def _state(self, kind: str, path: str, status: Status | None) -> str:
        if status is None:
            return ABSENT
        if stat.S_ISDIR(status.mode):
            return self._listing(path) if kind == "L" else FOLDER
        if not stat.S_ISREG(status.mode):
            return SPECIAL
        if kind != "R":
            return f"{status.mode:o}"
        if (known := self._hashes.get(path)) and known[0] == status:
            return known[1]
        self._read.add(path)
        md5 = file_requests.md5_of(self.connection, path) if status.size <= _LARGEST_HASHED else None
        self._hashes[path] = status, md5.hex() if md5 else f"{status.size} {status.mtime_ns} {status.ctime_ns}"
        return self._hashes[path][1]

    def _listing(self, path: str) -> str:
        self._read.add(path)
        try:
            names = file_requests.listing(self.connection, f"{path}/", shallow=True)
        except RequestFailed:
            return SPECIAL
        return hashlib.sha256(os.fsencode("\0".join(sorted(names)))).hexdigest()[:32]
