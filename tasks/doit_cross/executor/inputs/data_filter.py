"""The rules for which files in a folder count as a test's data."""

import os
import re
from typing import NamedTuple

from doit_cross.cmake.folder import COMPILE_COMMANDS, MARKER_FILE
from doit_cross.elf.binary import is_elf
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import VERSION_CONTROL, is_within
from doit_cross.system.folders import COVERAGE, DIST, HOST_TOOLS

_NEVER = {*VERSION_CONTROL, STATE_FOLDER, "__pycache__", "CMakeFiles", ".gitignore", ".gitattributes", ".gitmodules"}
_OURS = re.compile(r"dodo\.py|doit\.cfg|doit-cross.*\.(toml|lock)|\.doit\.db.*")
_BUILD_FILES = re.compile(
    r"CMakeCache\.txt|\.cmake|Testing|Makefile|.*\.ninja|\.ninja_.*|compile_commands\.json|DartConfiguration\.tcl"
    r"|cmake_install\.cmake|CTest.*\.cmake|CPack.*\.cmake|_CPack_Packages|install_manifest.*\.txt|\.?doit-cross.*"
    r"|.*\[\d+\]_(include|tests).*\.cmake|.*_[0-9a-f]{8}_(include|tests).*\.cmake|.*\.(o|a|gch|pch|dwo|gcno|gcda|o\.d)"
)
_SHARED_LIBRARY = re.compile(r".*\.so(\.[0-9]+)*")
_FOREIGN_MARKS = frozenset({"CMakeCache.txt", MARKER_FILE, "pyvenv.cfg"})


class FolderContents(NamedTuple):
    """The data files and subfolders that were found below a folder."""

    files: list[str]
    folders: list[str]
    binaries: list[str]
    """The files that the build linked."""
    links: list[str]


class DataFilter:
    """Leaves out what the build, CMake, CTest, version control and we ourselves put in a folder."""

    def __init__(self, test_list: TestList, hidden: set[str], outputs: set[str]) -> None:
        build = test_list.build
        self._root, self._build = str(build.root), str(build.folder)
        self._artifacts = test_list.target_of
        self._unbuilt = test_list.unbuilt & hidden
        self._cmake_folders = set(test_list.codemodel.folders)
        self._hidden = hidden
        self._ours = {str(build.root / each) for each in (DIST, HOST_TOOLS, COVERAGE, f"build/{COMPILE_COMMANDS}")}
        self._outputs = outputs

    def contents(self, folder: str, *, is_named: bool) -> FolderContents:
        """Return the data below a folder.

        A folder that the test names (`is_named`) may hold its plugins, so shared libraries are included. Programs are
        included too, unless it is one of CMake's own folders, which hold every test's program.
        """
        found = FolderContents([], [], [], [])
        keeps_programs = is_named and not any(is_within(each, folder) for each in self._cmake_folders)
        self._descend(folder, (os.path.realpath(folder),), found, (is_named, keeps_programs))
        return found

    def is_bookkeeping(self, path: str) -> bool:
        """Return whether a path is hidden from tests, or belongs to CMake, version control or doit-cross."""
        folder, name = os.path.split(path)
        if path in self._hidden or not _NEVER.isdisjoint(path.removeprefix(self._root).split("/")):
            return True
        is_the_builds = is_within(folder, self._build) and _BUILD_FILES.fullmatch(name)
        return bool(is_the_builds or path in self._ours or (folder == self._root and _OURS.fullmatch(name)))

    def _descend(self, folder: str, parents: tuple[str, ...], found: FolderContents, keeps: tuple[bool, bool]) -> None:
        try:
            with os.scandir(folder) as listing:
                entries = {entry.name: entry for entry in listing}
        except OSError:
            return
        if len(parents) > 1 and folder != self._build and not _FOREIGN_MARKS.isdisjoint(entries):
            return  # another build, or a virtual environment
        in_build = is_within(folder, self._build)
        before = len(found.files), len(found.folders), len(found.links)
        for name in sorted(entries.keys() - _NEVER):
            entry = entries[name]
            path = entry.path
            if (in_build and _BUILD_FILES.fullmatch(name)) or (folder == self._root and _OURS.fullmatch(name)):
                continue
            if entry.is_symlink() and path not in self._hidden and not self._is_linked(entry, in_build):
                found.links.append(path)
            if os.path.isdir(path) if entry.is_symlink() else entry.is_dir():  # a link may lead to itself
                real = os.path.realpath(path) if entry.is_symlink() else f"{parents[-1]}/{name}"
                is_cycle = any(is_within(parent, real) for parent in parents)
                if not (is_cycle or path in self._ours or path in self._outputs):
                    self._descend(path, (*parents, real), found, keeps)
            elif (
                path in self._hidden
                or path in self._ours
                or not (os.path.isfile(path) if entry.is_symlink() else entry.is_file())
                or (entry.is_symlink() and os.path.realpath(path) in self._unbuilt)
            ):
                continue
            elif not self._is_linked(entry, in_build):
                found.files.append(path)
            elif keeps[0] if _SHARED_LIBRARY.fullmatch(name) else keeps[1] and not name.endswith(".a"):
                found.files.append(path)
                found.binaries.append(path)
        # Skip a folder whose files were all left out, but keep an empty one, as a test may write there.
        is_wanted = (
            not entries or before != (len(found.files), len(found.folders), len(found.links)) or self._is_place(entries)
        )
        if is_wanted and folder not in self._hidden:
            found.folders.append(folder)

    def _is_place(self, entries: dict[str, os.DirEntry[str]]) -> bool:
        """Whether a folder is empty but for what tests wrote there, or what makes version control keep it."""
        return all(entry.path in self._hidden or name == ".gitignore" for name, entry in entries.items())

    def _is_linked(self, entry: os.DirEntry[str], in_build: bool) -> bool:
        path = entry.path
        if path in self._artifacts or (entry.is_symlink() and os.path.realpath(path) in self._artifacts):
            return True
        # Programs of targets that are gone, and copies, can be recognised only by name and content.
        may_be = in_build and ("." not in entry.name or ".so" in entry.name or entry.name.endswith((".exe", ".out")))
        return may_be and (".so" in entry.name or os.access(path, os.X_OK)) and is_elf(path)
