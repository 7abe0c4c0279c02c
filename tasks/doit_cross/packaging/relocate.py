"""Making a package's CMake and pkg-config files find it wherever it is unpacked."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from doit_cross.audit.build_files import PATH_END, PATH_START, is_package_description, split_prose
from doit_cross.packaging.file_list import installed_name
from doit_cross.system.files import is_within

_PC_VARIABLE = re.compile(r"\s*[\w.]+\s*=")


class Relocator:
    """Rewrites the absolute paths that name a package's own files, so that they start from the file that holds them."""

    def __init__(self, package: str, names: Collection[str], prefix: str, root: Path) -> None:
        """`names` are the paths in the package, and `prefix` is the install prefix that became its top folder."""
        self._prefix, self._root, self._names = prefix, root, names
        self._folders = {os.path.dirname(name) for name in names}
        self._parents = {str(parent) for name in names for parent in Path(name).parents}
        self._variable = f"_{re.sub(r'[^A-Za-z0-9]', '_', package)}_UNPACKED_PREFIX"
        bases = "|".join(re.escape(base) for base in (prefix, str(root)) if base != "/")  # these may hold spaces
        self._path = re.compile(f"{PATH_START}(?:{bases}|(?=/[^/]))(?:/[^{PATH_END}]*)?(?![^{PATH_END}])")

    def relocate(self, copy: Path, name: str) -> None:
        """Rewrite the copy of the package's file `name`, if it describes the package to a build tool."""
        if not name.endswith((".pc", ".cmake")) or not is_package_description(
            name, old := os.fsdecode(copy.read_bytes())
        ):
            return
        up, is_pc = os.path.relpath("/", os.path.dirname(f"/{name}")), name.endswith(".pc")
        top = f"${{pcfiledir}}/{up}" if is_pc else f"${{{self._variable}}}"
        new = ""
        for code, prose in split_prose(name, old):
            new += "".join(self._line(line, top, is_pc=is_pc) for line in code.splitlines(keepends=True)) + prose
        if new != old:
            # A variable keeps its value inside the file's macros, where CMAKE_CURRENT_LIST_DIR is the caller's.
            first = f'get_filename_component({self._variable} "${{CMAKE_CURRENT_LIST_DIR}}/{up}" ABSOLUTE)\n'
            copy.write_bytes(os.fsencode(new if is_pc else first + new.removeprefix("\ufeff")))

    def _line(self, line: str, top: str, *, is_pc: bool) -> str:
        def relocated(match: re.Match[str]) -> str:
            path = os.path.normpath(match[0])
            inside = installed_name(path, self._prefix, self._root)
            is_ours = inside in self._names or inside in self._folders
            if self._prefix != "/" and is_within(path, self._prefix):
                # A variable such as libdir is the package's even if nothing was installed there.
                is_ours = is_ours or inside in self._parents or bool(is_pc and _PC_VARIABLE.match(line))
            if not is_ours:
                return match[0]
            return (top if inside == "." else f"{top}/{inside}") + "/" * match[0].endswith("/")

        return self._path.sub(relocated, line)
