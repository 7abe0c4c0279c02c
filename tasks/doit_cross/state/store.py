"""Typed records in the state folder. They are only a cache, so damage costs nothing but time."""

import hashlib
import json
import os
import re
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

import msgspec

from doit_cross.system.files import remove, write_atomically

STATE_FOLDER = ".doit-cross"
FORMAT = 7
_OWN_FORMATS = {"made": 3, "leftovers": 3, "installed": 3, "installed-lasting": 3}
"""The records of which files are ours. If they were lost at each upgrade, all those files would have to be saved."""
_LONGEST_HEADER = 128
T = TypeVar("T")


def file_name(key: str) -> str:
    """Return a readable name that is safe on any file system and differs for each key."""
    plain = re.sub(r"[^A-Za-z0-9_.-]", "_", key)[:120]
    if plain == key and not key.startswith("."):
        return key
    return f"{plain.lstrip('.')}-{hashlib.sha256(os.fsencode(key)).hexdigest()[:8]}"


class Store:
    """A folder of records, by kind and key. Each record carries the format number and a checksum."""

    def __init__(self, folder: Path, note: Callable[[str], None], *, read_only: bool = False) -> None:
        self.folder = folder
        self.read_only = read_only
        self._note = note
        self._place = hashlib.sha256(os.fsencode(folder.absolute())).hexdigest()[:16].encode()
        self._reported_damage = False

    def path(self, kind: str, key: str) -> Path:
        return self.folder / kind / file_name(key)

    def read(self, kind: str, key: str, record_type: type[T]) -> T | None:
        """Return a record, or None if it is missing or damaged. A damaged one is reported and removed."""
        path = self.path(kind, key)
        try:
            with path.open("rb", buffering=0) as file:  # a record may be large, so it is not copied
                header = file.read(_LONGEST_HEADER).partition(b"\n")[0]
                file.seek(len(header) + 1)
                body = file.read()
            check, _, place = header.partition(b" in ")
            if check == _header(kind, body):
                return _decode(body, record_type) if place in (b"", self._place) else None
        except FileNotFoundError:
            return None
        except (OSError, msgspec.MsgspecError):
            pass
        if not self._reported_damage:
            self._reported_damage = True
            self._note(f"state in {STATE_FOLDER}/{kind} is damaged or from another version: redoing that work")
        self.remove(kind, key)
        return None

    def checksum(self, kind: str, key: str) -> bytes:
        """Return a record's first line, which changes with its content, or nothing if there is no record."""
        try:
            with self.path(kind, key).open("rb", buffering=0) as file:
                return file.read(_LONGEST_HEADER).partition(b"\n")[0]
        except OSError:
            return b""

    def keys(self, kind: str) -> list[str]:
        """Return the keys of a kind in order. This is only for keys that are plain file names."""
        return sorted(path.name for path in (self.folder / kind).glob("[!.]*"))

    def write(self, kind: str, key: str, record: object, *, only_here: bool = False) -> None:
        """Store a record. Use `only_here` if it holds absolute paths: a copy of the checkout then ignores it."""
        if not self.read_only:
            body, place = _encode(record), b" in " + self._place if only_here else b""
            write_atomically(self.path(kind, key), _header(kind, body), place, b"\n", body)

    def remove(self, kind: str, key: str | None = None) -> None:
        """Drop one record, or with no key all of a kind."""
        if not self.read_only:
            remove(self.folder / kind if key is None else self.path(kind, key))


def _header(kind: str, body: bytes) -> bytes:
    return b"doit-cross state %d %08x" % (_OWN_FORMATS.get(kind, FORMAT), zlib.crc32(body))


def _encode(record: object) -> bytes:
    try:
        return msgspec.json.encode(record)
    except UnicodeEncodeError:  # a file name that is not UTF-8; only the standard library can escape it
        return b" " + json.dumps(msgspec.to_builtins(record, str_keys=True)).encode()


def _decode(body: bytes, record_type: type[T]) -> T:
    if body.startswith(b" "):
        return msgspec.convert(json.loads(body), record_type, str_keys=True)
    return msgspec.json.decode(body, type=record_type)
