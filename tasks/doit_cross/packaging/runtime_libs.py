"""Finding the shared libraries that must be shipped with a package's binaries."""

import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from doit_cross.packaging.strip import objects_of

Finder = Callable[[str, Sequence[Path]], Iterable[Path]]
"""A function that lists where a library may be, given its soname and the chain of binaries that need it."""


def find_runtimes(binaries: Sequence[Path], places: Finder) -> dict[Path, Path]:
    """Return each library that these binaries need, directly or not, with the binary that led to it.

    What cannot be found is left for the audit to name.
    """
    found: dict[Path, Path] = {}
    settled = {binary.name for binary in binaries}
    waiting: list[tuple[Path, ...]] = [(binary,) for binary in binaries]
    while waiting:
        users = waiting.pop(0)
        for elf in objects_of(users[-1]):
            for name in elf.needed:
                if name in settled or "/" in name:
                    continue
                fitting = (
                    place
                    for place in places(name, users)
                    if place.is_file() and [each.architecture for each in objects_of(place)] == [elf.architecture]
                )
                if library := next(fitting, None):
                    settled.add(name)
                    found[library] = users[0]
                    waiting.append((*users, library))
    return found


def search_folders(binaries: Iterable[Path]) -> list[Path]:
    """Return the folders in which these binaries look for libraries while they are in the build folder."""
    return [
        Path(os.path.normpath(folder))
        for binary in binaries
        for elf in objects_of(binary)
        for entry in (*elf.runpath, *elf.rpath)
        if (folder := entry.replace("$ORIGIN", str(binary.parent))).startswith("/")
    ]
