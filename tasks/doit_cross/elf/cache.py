"""A cache of facts about each binary, keyed by its content, so that a run with nothing to do parses none."""

import functools
import hashlib
import mmap
import os
import re
from typing import Generic, TypeVar

from doit_cross.elf.binary import MAGIC, Binary, read_binary, string_ranges
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.state.session import Session
from doit_cross.state.store import Store
from doit_cross.system.files import display_path

T = TypeVar("T")
_KIND = "binaries"
_SHORT_TEXT = 8


class _CacheFile(Generic[T]):
    """One stored dictionary, which is written back only if it changed."""

    def __init__(self, store: Store, key: str, record: type[dict[str, tuple[str, T]]]) -> None:
        self._store, self._key = store, key
        self.items = store.read(_KIND, key, record) or {}
        self._saved = dict(self.items)

    def save(self) -> None:
        if self.items != self._saved:
            self._store.write(_KIND, self._key, dict(self.items))


class ElfCache:
    """A session service that caches facts about binaries. Callers pass each file's digest."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._root = str(session.root)
        self._binaries = _CacheFile[Binary | None](session.store, "facts", dict[str, tuple[str, Binary | None]])
        self._names = _CacheFile[list[str]](session.store, "texts", dict[str, tuple[str, list[str]]])

    def binary(self, path: str, digest: str) -> Binary | None:
        """Return a file's summary, or None if it is not valid ELF or no longer has this digest."""
        key = display_path(path, self._root)
        if (cached := self._binaries.items.get(key)) and cached[0] == digest:
            return cached[1]
        binary = read_binary(path)
        if self._session.digests.of(path) != digest:  # the file changed while it was read
            return None
        self._binaries.items[key] = digest, binary
        return binary

    def find(self, path: str, digest: str, purpose: str, texts: tuple[str, ...]) -> list[str]:
        """Return those of the texts that a program's constants hold.

        One answer is cached for each file and `purpose`.
        """
        if not texts or digest in (ABSENT, FOLDER, SPECIAL):
            return []
        key, question = f"{purpose}: {display_path(path, self._root)}", f"{digest} {_fingerprint(texts)}"
        if (cached := self._names.items.get(key)) and cached[0] == question:
            return cached[1]
        try:
            found = _search(path, texts)
        except OSError:
            return list(texts)
        if self._session.digests.of(path) == digest:
            self._names.items[key] = question, found
        return found

    def close(self) -> None:
        self._binaries.save()
        self._names.save()


@functools.cache
def _fingerprint(texts: tuple[str, ...]) -> str:
    return hashlib.sha256(os.fsencode("\n".join(texts))).hexdigest()[:16]


def _search(path: str, texts: tuple[str, ...]) -> list[str]:
    with open(path, "rb") as file:
        if file.read(len(MAGIC)) != MAGIC:
            return []
        ranges = string_ranges(file) or [(0, os.fstat(file.fileno()).st_size)]
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            return [text for text in texts if any(_holds(content, text, at, at + length) for at, length in ranges)]


def _holds(content: mmap.mmap, text: str, start: int, end: int) -> bool:
    """Search a range for a text.

    No terminator is required: linkers merge strings, and Rust and Go do not end theirs.
    """
    word = os.fsencode(text)
    if (first := content.find(word, start, end)) < 0:
        return False
    escaped = re.escape(word)
    is_short_name = len(word) < _SHORT_TEXT and word.isalnum()
    return not is_short_name or bool(re.compile(rb"%s(?![A-Z0-9_])" % escaped).search(content, first, end))
