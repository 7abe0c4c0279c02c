"""Finding the prebuilt shared libraries of a build from its link lines.

CMake writes no RUNPATH for Android, and none with CMAKE_SKIP_RPATH, so a binary need not say where they are.
"""

import functools
import os
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from doit_cross.cmake.codemodel import CMakeTarget, CodeModel
from doit_cross.elf.binary import read_binary
from doit_cross.elf.closure import unversioned
from doit_cross.model.android import ANDROID_LIBRARIES

DEVICE_DRIVERS = ("libOpenCL.so", "libOpenCL.so.1", "libcdsprpc.so", "libadsprpc.so")
"""Libraries that are never shipped. A build links to a stub or a loader, whose copy would hide the device's own."""
_REPLACEABLE = ANDROID_LIBRARIES.keys() - {"libc.so", "libm.so", "libdl.so"}


class PrebuiltLibraries:
    """An index of the folders that may hold a library which the project links to but does not build."""

    def __init__(self, codemodel: CodeModel, on_device: Iterable[str]) -> None:
        """Index the link lines.

        `on_device` holds globs for the libraries that the devices have, which are never searched for.
        """
        self._targets = {_name(path): each for each in codemodel.targets.values() for path in each.artifacts}
        self._on_device = (*DEVICE_DRIVERS, *on_device)
        self._real_path = functools.cache(os.path.realpath)
        self._system = {
            self._real_path(folder) for each in codemodel.compilers.values() for folder in each.link_folders
        }
        self._of_any_target = functools.cache(self._search_every_target)

    def folders(self, soname: str, users: Sequence[str], usual: Sequence[str] = ()) -> list[str]:
        """Return the folders to search, in order, with the `usual` ones among them.

        `users` is the chain of binaries that led to the library. Their own link lines come first, since two targets
        may link to different libraries of one name. A folder that merely holds a library of that name comes after the
        usual ones, since vendors ship old copies of the compiler's runtimes beside their own libraries.
        """
        if _name(soname) in self._targets or self._is_on_device(soname):
            return list(usual)
        targets = [self._targets[name] for name in map(_name, users) if name in self._targets]
        neighbours = [os.path.dirname(path) for path in users if _name(path) not in self._targets]
        others = self._outside_system([*neighbours, *_searched(targets)])
        named = self._outside_system(_named(soname, targets))
        return list(dict.fromkeys([*named, *usual, *others, *self._of_any_target(soname)]))

    def in_place_of_system(self, soname: str, users: Sequence[str]) -> list[str]:
        """Return the folders of the project's own library, if it has one with the name of a system library.

        That is one that it builds, or on Android one that a link line names, unless it is a copy of the NDK's stub.
        """
        if self._is_on_device(soname):
            return []
        if built := self._targets.get(_name(soname)):
            return list(map(os.path.dirname, built.artifacts))
        if soname not in _REPLACEABLE:
            return []
        targets = [self._targets[name] for name in map(_name, users) if name in self._targets]
        return [
            folder for folder in self._outside_system(_named(soname, targets)) if not _is_stub(Path(folder, soname))
        ]

    def _is_on_device(self, soname: str) -> bool:
        return any(fnmatchcase(soname, glob) for glob in self._on_device)

    def _search_every_target(self, soname: str) -> list[str]:
        targets = list(self._targets.values())
        return self._outside_system([*_named(soname, targets), *_searched(targets)])

    def _outside_system(self, folders: list[str]) -> list[str]:
        """Drop the compiler's own folders, which hold the system's libraries or the NDK's stubs of them."""
        return [folder for folder in dict.fromkeys(folders) if self._real_path(folder) not in self._system]


def _is_stub(path: Path) -> bool:
    """Return whether a library needs nothing, not even the C library."""
    binary = read_binary(path) if path.is_file() else None
    return not (binary and binary.needed)


def _name(path: str) -> str:
    return unversioned(os.path.basename(path))


def _named(soname: str, targets: list[CMakeTarget]) -> list[str]:
    """Return the folders of the files that these targets link to for this library."""
    return [os.path.dirname(path) for each in targets for path in each.shared_libraries if _name(path) == _name(soname)]


def _searched(targets: list[CMakeTarget]) -> list[str]:
    return [folder for each in targets for folder in (*each.link_folders, *map(os.path.dirname, each.shared_libraries))]
