"""The libraries that a program needs, and that those need in turn."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Mapping, Sequence

from doit_cross.elf.binary import Binary

Folders = Callable[[str, Sequence[str]], Iterable[str]]
"""A callback that lists further folders to search, given a soname and the binaries that led to it."""
_VERSION = re.compile(r"\.so\.[^/]*$")
_Machine = tuple[str, int]


def unversioned(name: str) -> str:
    """Turn `libx.so.1.2` into `libx.so`, the name by which CMake and linkers know it."""
    return _VERSION.sub(".so", name)


class Libraries:
    """Finds a binary's libraries as the loader would, but among this host's files."""

    def __init__(
        self,
        read: Callable[[str], Binary | None],
        built: Mapping[str, str],
        folders: Folders,
        system: frozenset[str],
        in_place_of_system: Folders,
    ) -> None:
        """`built` gives the project's own libraries by file name. A `system` name is sought only in its own folders."""
        self._read, self._built, self._folders = read, built, folders
        self._system, self._in_place_of_system = system, in_place_of_system
        self._find_on_path = functools.cache(self._search_own_path)
        self._find_in = functools.cache(self._search)

    def closure(self, paths: Iterable[str], first: tuple[str, ...] = ()) -> list[str]:
        """Return the paths of all needed libraries, under their DT_NEEDED names. One that is not found is left out."""
        found: dict[str, str] = {}
        routes: list[tuple[str, ...]] = [(path,) for path in paths]
        for users in routes:
            if not (binary := self._read(users[-1])):
                continue
            for name in binary.needed:
                if name not in found and (path := self._find(name, binary, users, first)):
                    found[name] = path
                    routes.append((*users, path))
        return list(found.values())

    def _find(self, name: str, user: Binary, users: tuple[str, ...], first: tuple[str, ...]) -> str | None:
        machine, origin = (user.machine, user.bits), os.path.dirname(users[-1])
        if name in self._system:
            return self._find_in(name, machine, tuple(self._in_place_of_system(name, users)))
        on_path = self._find_on_path(name, machine, first, origin, user.search_path)
        return on_path or self._find_in(name, machine, tuple(self._folders(name, users)))

    def _search_own_path(
        self, name: str, machine: _Machine, first: tuple[str, ...], origin: str, search_path: tuple[str, ...]
    ) -> str | None:
        own = (each.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for each in search_path)
        folders = [*first, *filter(os.path.isabs, own)]
        if built := self._built.get(name) or self._built.get(unversioned(name)):
            folders.append(os.path.dirname(built))
        return self._find_in(name, machine, tuple(folders))

    def _search(self, name: str, machine: _Machine, folders: tuple[str, ...]) -> str | None:
        for folder in folders:
            path = os.path.normpath(os.path.join(folder, name))
            library = self._read(path) if os.path.isfile(path) else None
            if library and (library.machine, library.bits) == machine:
                return path
        return None
