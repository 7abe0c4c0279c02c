"""Mapping host paths to sandbox paths, and finding host paths in a test's arguments and variables."""

import os
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from doit_cross.config.resolved import Build
from doit_cross.system.files import is_within

TEMP_FOLDER = "tmp"
SPARE_LIBRARIES = "lib"
"""The sandbox folder in which the loader looks last."""
PATH_LIBRARY = f"{SPARE_LIBRARIES}/libdoit-cross-paths.so"
OTHER_LIBRARY = f"{SPARE_LIBRARIES}/libdoit-cross-paths64.so"
"""The same library for the 64-bit shell of a phone that runs a 32-bit program."""

_ENDS = re.compile(r"""[\s:;,"'=)\]}>|&]|$""")
_START = re.compile(r"""(?:^-[A-Za-z]|^|[\s:;,"'=(\[{<>@]|file://)(?=/[^/])""")
_LONGEST_PATH = 4096
_MOST_ENDS = 32
_SYSTEM = (
    "dev",
    "proc",
    "sys",
    "run",
    "etc",
    "bin",
    "sbin",
    "lib",
    "lib32",
    "lib64",
    "boot",
    "usr",
    "var/run",
    "var/log",
)
_ANDROID = ("system", "vendor", "apex", "sdcard", "storage", "dsp", "odm", "product", "data/local/tmp")
_DEVICES_OWN = tuple(f"/{name}/" for name in (*_SYSTEM, *_ANDROID))
_SHARED_DATA = ("/usr/share/", "/usr/src/", "/usr/local/share/", "/usr/local/src/")


class PathReference(NamedTuple):
    """A host path inside an argument or a variable's value."""

    start: int
    end: int
    path: str
    exists: bool
    """Whether the whole path exists. If not, `path` is the folder that would contain it."""
    whole: str = ""
    """The path that does not exist."""


def in_sandbox(path: str) -> str:
    """Return a host path's place in a sandbox. All paths keep their layout, so relative ones and `$ORIGIN` work."""
    return f"host{path}".rstrip("/")


def is_systems(path: str) -> bool:
    """Return whether a path lies in the system's folders, which on a device are its own."""
    return f"{path}/".startswith(_DEVICES_OWN) or path.count("/") == 1 or path == "/var/tmp"


class PathMapper:
    """Finds this host's paths in texts, and leads them into a sandbox."""

    def __init__(self, build: Build) -> None:
        self.bases = sorted({str(build.root), str(build.source), str(build.folder)})
        self._prefixes = tuple(f"{base.rstrip('/')}/" for base in self.bases)
        self._base = re.compile(f"(?:{'|'.join(map(re.escape, self.bases))})(?=/|{_ENDS.pattern})")
        there = build.archived.there if build.archived and build.archived.is_moved else ""
        self._of_builder = re.compile(f"{re.escape(there)}(?=/|{_ENDS.pattern})") if there else None
        self._root, self._folder = str(build.root), str(build.folder)
        self._declared = [str(path) for path in (*build.additions.data, *build.additions.libraries)]

    def is_inside(self, path: str) -> bool:
        return f"{path}/".startswith(self._prefixes)

    def may_be_named(self, path: str) -> bool:
        return self.is_inside(path) or self._is_data(path)

    def origin(self, path: str) -> str:
        """Return the file to give a test that looks for this path.

        A test may reach its data as `../data`, since most people's build folder lies directly in the root. Ours lies
        deeper, so a path that is missing beside it is looked for in the root.
        """
        beside = os.path.dirname(self._folder)
        if is_within(self._root, beside) or not is_within(path, beside) or is_within(path, self._folder):
            return path
        in_root = self._root + path.removeprefix(beside)
        return in_root if not os.path.lexists(path) and os.path.exists(in_root) else path

    def host_paths(self, sandbox: str) -> dict[str, str]:
        """Return the host prefix for each prefix of sandbox paths."""
        return {f"{sandbox}/host/": "/"} if sandbox else {}

    def references(self, arg: str, cwd: str | None = None) -> list[PathReference]:
        """Return the host paths in an argument.

        With `cwd`, the argument or an option's value may be a relative path.
        """
        found = list(self._absolute(arg)) if "/" in arg else []
        if cwd and not found:
            for start in dict.fromkeys((0, arg.find("=") + 1)):
                if arg[start:].strip("./") and not arg.startswith("/", start):
                    path = os.path.normpath(os.path.join(cwd, arg[start:]))
                    if os.path.exists(path) and self.may_be_named(path):
                        return [PathReference(start, len(arg), path, True)]
        return found

    def rewritten(self, arg: str, references: Iterable[PathReference], sandbox: str) -> str:
        """Return the argument with its host paths replaced by the paths that the test will see."""
        for start, end, path, *_ in sorted(references, reverse=True):
            is_relative = not arg.startswith("/", start)
            if is_relative:
                continue
            moved = f"{sandbox}/{in_sandbox(path)}"
            arg = f"{arg[:start]}{moved}{'/' * arg.endswith('/', start, end)}{arg[end:]}"
        return arg

    def _absolute(self, arg: str) -> Iterator[PathReference]:
        taken = 0
        for start in (match.end() for match in _START.finditer(arg)):
            if start >= taken and (reference := self._at(arg, start)):
                taken = reference.end
                yield reference

    def _at(self, arg: str, start: int) -> PathReference | None:
        """Return the path that begins at `start`.

        A path may hold spaces and commas, so the longest that exists wins.
        """
        if self._of_builder and self._of_builder.match(arg, start):  # our library leads it into the project
            return None
        base = self._base.match(arg, start)
        stops = _ENDS.finditer(arg, base.end() if base else start, start + _LONGEST_PATH)
        ends = [match.start() for match, _ in zip(stops, range(_MOST_ENDS), strict=False)]
        for end in reversed(ends):
            if os.path.exists(path := os.path.normpath(arg[start:end])):
                return PathReference(start, end, path, True) if self.may_be_named(path) else None
        end = ends[-1 if base else 0]
        whole = os.path.normpath(arg[start:end])
        while (end := arg.rfind("/", start + 1, end)) > 0:
            if os.path.isdir(path := os.path.normpath(arg[start:end])):
                # In "saves to /tmp/out.txt", a case's name, only the project's own path would be meant as one.
                is_in_sentence = arg[start - 1 : start].isspace() and not base
                is_wanted = not is_in_sentence and (path == "/tmp" or self.may_be_named(path))
                return PathReference(start, end, path, False, whole) if is_wanted else None
            if not base:
                break
        return None

    def _is_data(self, path: str) -> bool:
        """Return whether a path outside the project means this host's file, and not the device's own."""
        if any(is_within(path, each) or path == os.path.dirname(each) for each in self._declared):
            return True
        if path == os.path.expanduser("~"):
            return False
        if any(is_within(base, path) for base in self.bases) or not (os.path.isfile(path) or os.path.isdir(path)):
            return False
        return not is_systems(path) or path.startswith(_SHARED_DATA)
