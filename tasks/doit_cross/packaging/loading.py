"""Working out how each binary of an unpacked package is loaded where the package is used."""

import contextlib
import os
from collections.abc import Collection, Mapping
from pathlib import Path

from msgspec import Struct

from doit_cross.audit.systems import GCC_RUNTIMES, PYTHON_API, host_symbols, is_python_library
from doit_cross.elf.binary import machine_of
from doit_cross.elf.linkage import DamagedElf, Linkage, read_linkage
from doit_cross.system.files import is_within, walk

_STUB_NAME = "libdoit-cross-host.so"


class HostStub(Struct, frozen=True):
    """A library that stands for the program that loads a module, such as Python. It has only that program's symbols."""

    soname: str
    symbols: tuple[str, ...]

    def source(self) -> str:
        """Return C. The loader has bound every symbol before a constructor can call one, so a call ends the check."""
        shown = '__attribute__((visibility("default")))'
        lines = (f'{shown} void s{at}(void) __asm__("{name}");' for at, name in enumerate(self.symbols))
        bodies = (f"void s{at}(void) {{ doit_cross_called(); }}" for at in range(len(self.symbols)))
        return "\n".join([f"{shown} void (*doit_cross_called)(void);", *lines, *bodies, ""])


class Load(Struct, frozen=True, kw_only=True):
    """One file to load."""

    path: str
    is_library: bool
    search_path: tuple[str, ...] = ()
    host: HostStub | None = None
    has_unknown_host: bool = False
    """True for a module that may take any symbol from the program that loads it."""


def loads_of(
    folder: Path, package: str, machine: str, *, is_android: bool, modules: Collection[str], python: Collection[str]
) -> list[Load]:
    """Return the loads that try an unpacked package, given its file name. `modules` are the MODULE libraries' names."""
    binaries = _dynamic_files(folder, machine)
    libraries = [path for path, elf in binaries.items() if elf.soname or not elf.interpreter]
    is_wheel, is_for_java = package.endswith(".whl"), package.endswith((".aar", ".jar"))
    # A compiler's runtime has no search path of its own. It is loaded, and so checked, with the file that needs it.
    needed = {name for elf in binaries.values() for name in elf.needed}
    indirect = _loaded_by_others(binaries) if is_wheel else GCC_RUNTIMES & needed
    exported = frozenset[str]().union(*(elf.exports for elf in binaries.values()))

    def search_path(path: str) -> tuple[str, ...]:
        folders = sorted(set(map(os.path.dirname, libraries)))
        if package.endswith(".aar") and is_within(path, folder / "jni"):  # an app may get nothing else of it
            return (os.path.dirname(path),)
        # CMake writes no search path for Android, where an app's libraries are found in their one folder.
        return tuple(folders) if is_for_java or (is_android and not is_wheel) else ()

    def host(path: str) -> HostStub | None:
        pattern = PYTHON_API if is_wheel else host_symbols(path, binaries[path].exports)
        if pattern is None or path not in libraries:
            return None
        wanted = {each.name for elf in binaries.values() for each in elf.imports if pattern.match(each.name)}
        given = (name for name in wanted - exported if name.isidentifier() and (not python or name in python))
        # Android's loader finds Python's symbols only in a library that the module names.
        named = sorted(filter(is_python_library, needed)) if is_android else []
        return HostStub(named[0] if named else _STUB_NAME, tuple(sorted(given)))

    def load(path: str) -> Load:
        stub = host(path)
        is_unknown = not (stub or is_for_java) and os.path.basename(path) in modules
        is_library = path in libraries
        return Load(
            path=path, is_library=is_library, search_path=search_path(path), host=stub, has_unknown_host=is_unknown
        )

    return [load(path) for path, elf in binaries.items() if (elf.soname or os.path.basename(path)) not in indirect]


def _dynamic_files(folder: Path, machine: str) -> dict[str, Linkage]:
    found = {}
    for path in sorted(walk(folder)):
        if not os.path.islink(path) and machine_of(path) == machine:
            with contextlib.suppress(DamagedElf), open(path, "rb") as file:  # the audit has reported that
                found[path] = read_linkage(file)
    return {path: elf for path, elf in found.items() if elf.needed or elf.soname or (elf.is_library and elf.exports)}


def _loaded_by_others(binaries: Mapping[str, Linkage]) -> set[str]:
    """Return the names of the libraries that come with another file. Alone, they may lack that file's search path."""
    needs = {elf.soname or os.path.basename(path): elf.needed for path, elf in binaries.items()}
    needed = {name for names in needs.values() for name in names}
    waiting, reached = [name for name in needs if name not in needed], set[str]()
    for name in waiting:
        more = set(needs.get(name, ())) - reached
        reached |= more
        waiting += more
    return reached
