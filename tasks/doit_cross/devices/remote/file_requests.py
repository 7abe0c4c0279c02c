"""Requests about the files in our folder on a device. Paths are relative to that folder.

A file's stat key is its size, mode, inode, mtime and ctime. A file whose stat key is the same has not changed.
"""

import stat
from collections.abc import Iterable, Sequence
from itertools import chain, islice
from typing import Any, NamedTuple

from doit_cross.devices.base import Status
from doit_cross.devices.remote.connection import Call, Connection, RequestFailed
from doit_cross.transports import protocol
from doit_cross.transports.protocol import Field, Placement, RequestKind

FOLDER = "folder"
"""The stat key of any folder that we can read and write."""
STATUS = "tnnnnn"
"""The types of a file's status in a reply."""
_BATCH = 256


class FilePlacement(NamedTuple):
    """A path for the agent to make, perhaps from a file that is on the device."""

    source: str
    path: str
    kind: Placement
    mode: int
    mtime_ns: int
    size: int = 0


def stat_keys_in(rows: Iterable[Sequence[Any]]) -> dict[str, str]:
    return {
        path: FOLDER if stat.S_ISDIR(mode) and mode & 0o700 == 0o700 else f"{size} {mode:x} {inode} {mtime} {ctime}"
        for path, mode, size, inode, mtime, ctime in rows
    }


def status_in(stat_key: str) -> Status:
    size, mode, *rest = stat_key.split()
    return Status(int(mode, 16), int(size), *map(int, rest))


def statuses(connection: Connection, kind: RequestKind, *fields: Field) -> dict[str, Status]:
    return {path: Status(*rest) for path, *rest in _rows_if_there([connection.call(kind, *fields)])}


def examine(connection: Connection, paths: Iterable[str]) -> dict[str, Status]:
    """Return the status of the files that any paths on the device lead to."""
    rows = _rows_if_there(_in_batches(connection, RequestKind.EXAMINE, zip(paths)))
    return {path: Status(*rest) for path, *rest in rows}


def link_texts(connection: Connection, paths: Iterable[str]) -> list[str]:
    return [text for call in _in_batches(connection, RequestKind.READ_LINK, zip(paths)) for (text,) in call.result("t")]


def is_file(stat_key: str | None, size: int, mode: int) -> bool:
    return stat_key is not None and stat_key.startswith(f"{size} {stat.S_IFREG | mode:x} ")


def size_in(stat_key: str) -> int:
    return int(stat_key.partition(" ")[0])


def ctime_in(stat_key: str) -> float:
    """Return the ctime of a stat key, in seconds by the device's clock."""
    return 0 if stat_key == FOLDER else int(stat_key.rpartition(" ")[2]) / 1e9


def stat_keys_of(connection: Connection, paths: Iterable[str]) -> dict[str, str]:
    """Return the stat keys of the paths that exist."""
    return stat_keys_in(_rows_if_there(_in_batches(connection, RequestKind.STAT, zip(paths))))


def listing(connection: Connection, path: str, *, shallow: bool = False) -> dict[str, str]:
    """Return the stat key of everything in a folder, by relative path. The folder itself has the path ""."""
    return stat_keys_in(_rows_if_there([connection.call(RequestKind.LIST, path, protocol.LIST_SHALLOW * shallow)]))


def watch(connection: Connection, instance: int, paths: Iterable[str]) -> list[int]:
    """Add paths to an inotify instance, and return their watch descriptors."""
    calls = _in_batches(connection, RequestKind.WATCH, zip(paths), instance)
    return [number for call in calls for (number,) in call.result()]


def md5_of(connection: Connection, path: str) -> bytes | None:
    """Return a file's MD5, or None if it cannot be read."""
    try:
        return bytes(connection.call(RequestKind.HASH, path).result("b")[0][0])
    except RequestFailed:
        return None


def change(
    connection: Connection,
    *,
    remove: Iterable[str] = (),
    folders: Iterable[str] = (),
    files: Iterable[FilePlacement] = (),
) -> dict[str, str]:
    """Remove paths, make folders and then make files, in one round trip. Return the stat keys of the new files."""
    calls = [
        *_in_batches(connection, RequestKind.REMOVE, zip(remove)),
        *_in_batches(connection, RequestKind.MKDIR, zip(folders)),
        *_in_batches(connection, RequestKind.PLACE, files),
    ]
    return stat_keys_in(row for call in calls for row in call.result(STATUS))


def _in_batches(connection: Connection, kind: RequestKind, rows: Iterable[Sequence[Field]], *head: Field) -> list[Call]:
    rest, calls = iter(rows), []
    while batch := list(islice(rest, _BATCH)):
        calls.append(connection.call(kind, *head, *chain.from_iterable(batch)))
    return calls


def _rows_if_there(calls: Iterable[Call]) -> list[list[Any]]:
    """Return the rows of the replies, or none if our whole folder has been deleted."""
    try:
        return [row for call in calls for row in call.result(STATUS)]
    except RequestFailed as error:
        if error.errno == protocol.ENOENT:
            return []
        raise
