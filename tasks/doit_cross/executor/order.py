"""What footprints say about order: which tests touch each other's files, and whose files a test sees."""

import functools
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import NamedTuple

from doit_cross.observe.footprint import FILE_KINDS, Footprint, View
from doit_cross.observe.inputs import LISTING, WRITABLE
from doit_cross.state.digests import ABSENT, FOLDER
from doit_cross.state.file_state import LINK


class Conflict(NamedTuple):
    """One test writes a path or binds an address that another uses."""

    writer: str
    user: str
    path: str


Rivals = Callable[[set[str]], Iterable[str]]
"""Picks those that matter among the writers of a file that nobody reads. All pairs of thousands would be too many."""


class _Paths(NamedTuple):
    used: set[str]
    """What it read or looked for, and the folders above all of its paths."""
    listed: set[str]
    written: set[str]
    appended: set[str]


class Conflicts:
    """An index of footprints, which finds those that conflict with one test's."""

    def __init__(self, footprints: Mapping[str, Footprint]) -> None:
        self._footprints: dict[str, Footprint] = {}
        self._paths: dict[str, _Paths] = {}
        self._users, self._listers, self._writers, self._writers_in = (
            defaultdict[str, set[str]](set) for _ in range(4)
        )
        self._rewriters = defaultdict[str, set[str]](set)
        """The writers of each path that do more than append to it."""
        self._unindexed: list[str] = []
        self._unwatched: set[str] = set()
        for name, footprint in footprints.items():
            self.add(name, footprint)

    def add(self, name: str, footprint: Footprint) -> None:
        self._footprints[name] = footprint
        self._unindexed.append(name)
        if not footprint.is_complete:
            self._unwatched.add(name)
        for path in (*footprint.writes, *footprint.bound):
            self._writers[path].add(name)
            self._writers_in[_folder(path)].add(name)

    def of(self, name: str, rivals: Rivals = iter) -> Iterator[Conflict]:
        """Yield a test's conflicts, as the writer and as the user."""
        if not self._writers or name not in self._footprints:  # most suites write nothing, and need no index
            return
        self._index()
        yield from (each for each in self._candidates(name, rivals) if each.writer != each.user)

    def _candidates(self, name: str, rivals: Rivals) -> Iterator[Conflict]:
        own = self._paths[name]
        for path in self._writers.keys() if name in self._unwatched else own.used & self._writers.keys():
            yield from (Conflict(other, name, path) for other in self._writers[path])
        for folder in own.listed & self._writers_in.keys():
            yield from (Conflict(other, name, folder) for other in self._writers_in[folder])
        for path in own.written:
            users = self._users[path] | self._listers[_folder(path)] | self._unwatched
            yield from (Conflict(name, other, path) for other in users)
            is_read = bool(self._users[path] or self._unwatched)
            writers = self._writers[path]
            if not is_read and path in own.appended:
                writers = self._rewriters[path]
            for other in writers if is_read else rivals(writers):
                yield from (Conflict(name, other, path), Conflict(other, name, path))

    def _index(self) -> None:
        while self._unindexed:
            name = self._unindexed.pop()
            paths = self._paths[name] = _paths_of(self._footprints[name])
            for path in paths.used:
                self._users[path].add(name)
            for folder in paths.listed:
                self._listers[folder].add(name)
            for path in paths.written - paths.appended:
                self._rewriters[path].add(name)


class Providers:
    """The tests whose writes make up each path's content, at one point in CTest's order."""

    def __init__(self, view: View) -> None:
        self._view = view
        self._tests: dict[str, set[str]] = {}
        self._in_folder = defaultdict[str, set[str]](set)

    def seen_by(self, footprint: Footprint) -> set[str]:
        """Return the earlier tests whose files a test with this footprint sees."""
        if not (self._tests and footprint.is_complete):
            return set().union(*self._tests.values())
        paths = _paths_of(footprint)
        seen = paths.used.union(*(self._in_folder[folder] for folder in paths.listed))
        # What a test overwrites is nothing to it, unless that is a folder or a link.
        overwritten = paths.written & self._tests.keys()
        seen.update(name for name in overwritten if self._view.digest(self._view.path(f" {name}")) in (FOLDER, LINK))
        return set().union(*(self._tests[name] for name in seen & self._tests.keys()))

    def add(self, test: str, footprint: Footprint) -> None:
        """Go past a test, and lay its writes over the view."""
        for name, write in footprint.writes.items():
            is_gone = write.after.digest == ABSENT and name not in self._tests
            if (
                is_gone
                and not os.path.lexists(path := self._view.path(f" {name}"))
                and self._view.digest(path) == ABSENT
            ):
                continue  # a temporary file
            earlier = set() if write.kind == "replaced" else self._tests.get(name, set())
            self._tests[name] = earlier | {test}
            self._in_folder[_folder(name)].add(name)
        self._view.apply(footprint.writes)


def _paths_of(footprint: Footprint) -> _Paths:
    keys = [key for key in footprint.inputs if key[0] in FILE_KINDS and key[0] != WRITABLE]
    used = {key[1:] for key in keys}
    used.update(*map(_with_folders_above, set(map(_folder, (*used, *footprint.writes)))), footprint.connected)
    return _Paths(
        used=used,
        listed={key[1:] for key in keys if key[0] == LISTING},
        written={*footprint.writes, *footprint.bound},
        appended={name for name, write in footprint.writes.items() if write.kind == "appended"},
    )


def _folder(name: str) -> str:
    return os.path.dirname(name) or "."


@functools.lru_cache(4096)
def _with_folders_above(folder: str) -> frozenset[str]:
    return frozenset([folder]) if folder in (".", "/") else _with_folders_above(_folder(folder)) | {folder}
