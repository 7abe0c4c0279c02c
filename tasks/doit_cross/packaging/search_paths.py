"""Changing a shipped binary's library search path, so that it leads to the package's own libraries."""

import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from pathlib import Path

from doit_cross.cmake.defaults import INSTALL_RPATH
from doit_cross.elf.search_path import rewrite_search_path
from doit_cross.packaging.strip import objects_of
from doit_cross.system.files import is_within

_ORIGIN = "$ORIGIN"


def drop_from_search_path(copy: Path, folders: Collection[str]) -> None:
    """Remove the entries that a compiler adds to every binary, as conda's does, and that lead to its own folders."""
    objects = objects_of(copy) if folders else []
    if objects and any(entry in folders for entry in (*objects[0].rpath, *objects[0].runpath)):
        rewrite_search_path(copy, lambda entries: [entry for entry in entries if entry not in folders])


def lead_to_shipped_libraries(
    copy: Path, name: str, folders_of: Mapping[str, Sequence[str]], replaceable: Iterable[str]
) -> None:
    """Replace the entries that we gave a binary, and those below the `replaceable` folders, by what it needs.

    `name` is its path in the package, and `folders_of` gives the package's folders that hold each file name. Other
    entries are the project's own choice, which the audit judges.
    """
    objects, here = objects_of(copy), os.path.dirname(name) or "."
    if not objects or not (objects[0].rpath or objects[0].runpath):
        return
    places = ([os.path.relpath(each or ".", here) for each in folders_of.get(need, ())] for need in objects[0].needed)
    wanted = [f"{_ORIGIN}/{min(each, key=len)}".removesuffix("/.") for each in places if each]

    def rewrite(entries: list[str]) -> list[str]:
        # CMake reserves room for the installed path with empty entries.
        own = [entry for entry in entries if entry and not any(is_within(entry, each) for each in replaceable)]
        if tuple(entries) == INSTALL_RPATH:
            return list(dict.fromkeys(wanted))
        return entries if own == entries else list(dict.fromkeys([*own, *wanted])) or [_ORIGIN] * any(entries)

    rewrite_search_path(copy, rewrite)


def lead_to_neighbours(copy: Path, original: Path, root: Path, folder: Path) -> None:
    """Make a copy look beside itself for the libraries that the original found in the checkout or build folder."""
    objects = objects_of(copy)
    if not objects or not (objects[0].rpath or objects[0].runpath):
        return

    def is_build_folder(entry: str) -> bool:
        if entry.startswith(_ORIGIN):
            entry = os.path.normpath(entry.replace(_ORIGIN, str(original.parent)))
            if not any(os.path.exists(f"{entry}/{name}") for name in objects[0].needed):
                return False
        return is_within(entry, root) or is_within(entry, folder)

    def rewrite(entries: list[str]) -> list[str]:
        return list(dict.fromkeys(_ORIGIN if is_build_folder(entry) else entry for entry in entries if entry))

    rewrite_search_path(copy, rewrite)
