"""Which of this host's files and variables a phone or board may get."""

import fnmatch
import functools
import os
import re
from collections.abc import Callable, Iterator, Mapping

from doit_cross.executor.context import BuildContext
from doit_cross.executor.inputs.path_map import is_systems
from doit_cross.model.errors import NotGiven
from doit_cross.observe.inputs import WITHHELD
from doit_cross.system.files import display_path, is_within
from doit_cross.system.secrets import is_secret_variable, redact

_ABOUT_THIS_HOST = re.compile(
    rf"{WITHHELD.pattern}|HOME|PATH|TMP|TEMP|TE?MPDIR|USER|LOGNAME|SHELL|LANG|LANGUAGE|LOCPATH|TZDIR|(WAYLAND_)?DISPLAY"
    r"|(LC|LD|XDG|QEMU|ANDROID|OCL|POCL|SSH|DBUS|DOIT_CROSS)_.*|CCACHE_NOINODECACHE|(?i:.*_proxy)"
)
_READ_PAST_GETENV = re.compile(r"(GTEST|GLOG|FLAGS|G?OMP|KMP|MALLOC|GLIBC|BENCHMARK|BOOST_TEST)_.*|.*SAN_OPTIONS|TZ")


def describes_this_host(variable: str) -> bool:
    return bool(_ABOUT_THIS_HOST.fullmatch(variable))


class Variables:
    """The inherited variables that a program may ask for."""

    def __init__(self, context: BuildContext, env: Mapping[str, str] = os.environ) -> None:
        self.offered = {name: env[name] for name in _offered(context, tuple(env))}

    def always_sent(self) -> dict[str, str]:
        names = (name for name in self.offered if _READ_PAST_GETENV.fullmatch(name) and not self.is_secret(name))
        return {name: self.offered[name] for name in names}

    def is_secret(self, name: str) -> bool:
        """Return whether a log would mask a variable, or a part of it."""
        return name in self.offered and (is_secret_variable(name) or redact(self.offered[name]) != self.offered[name])

    def value(self, name: str) -> str | None:
        if self.is_secret(name):
            raise NotGiven(
                f"it asks for ${name}, which holds a secret and so stays on this host",
                f'set it in the test\'s `env` or ENVIRONMENT, or add "{name}" to devices.withhold',
            )
        return self.offered.get(name)

    def hashes(self, apart_from: Mapping[str, object]) -> str:
        """Return DOIT_CROSS_OFFERS, which spares the library a question for each variable that is not set."""
        return "".join(f",{_gnu_hash(name)}" for name in self.offered if name not in apart_from) + ","


@functools.lru_cache(16)
def _offered(context: BuildContext, names: tuple[str, ...]) -> list[str]:
    patterns = context.build.settings.devices.withhold
    portable = (name for name in sorted(names) if not describes_this_host(name))
    return [name for name in portable if not any(fnmatch.fnmatchcase(name, pattern) for pattern in patterns)]


@functools.cache
def _gnu_hash(name: str) -> int:
    return functools.reduce(lambda value, byte: (value * 33 + byte) & 0xFFFFFFFF, os.fsencode(name), 5381)


class Sharing:
    """The paths that one sandbox may hold: the project's, those that were named, and those that a script made."""

    def __init__(self, context: BuildContext) -> None:
        self._context, settings = context, context.build.settings.devices
        self._granted: set[str] = set()
        self._above = {"/tmp"}
        self.mapped: set[str] = set()
        """The folders outside the project whose paths always lead into the sandbox."""
        self.was_made: Callable[[str], bool] = lambda path: False
        self._withheld = [self._absolute(pattern) for pattern in settings.withhold]
        self._is_closed = functools.cache(self._find_closed)
        for base in context.paths.bases:
            self.grant(base)
        for folder in map(self._absolute, settings.share):
            self.grant(folder)
            self.map(folder)

    def grant(self, path: str) -> None:
        self._granted.add(path)
        self._above.update(_folders_above(path))

    def map(self, folder: str) -> None:
        self.mapped.add(folder)
        self.pass_through(folder)

    def pass_through(self, folder: str) -> None:
        """Let a folder exist there, without its files."""
        self._above.update([folder, *_folders_above(folder)])

    def is_shared(self, path: str) -> bool:
        return any(each in self._granted or self.was_made(each) for each in (path, *_folders_above(path)))

    def is_above(self, path: str) -> bool:
        """Return whether a folder is on the way to a shared path."""
        return path in self._above

    def is_mapped(self, path: str) -> bool:
        return not self.mapped.isdisjoint(_folders_above(path))

    def is_withheld(self, path: str) -> bool:
        return any(fnmatch.fnmatchcase(f"{path}/", f"{pattern}/*") for pattern in self._withheld)

    def is_private(self, path: str, mode: int) -> bool:
        """Return whether others may not read a file. The project's own folder and those above it do not count."""
        return not mode & 0o004 or self._is_closed(os.path.dirname(self._context.path_map.origin(path)))

    def must_be_asked_for(self, path: str, mode: int) -> bool:
        """Return whether a file is private, and no work of a test's."""
        return self.is_private(path, mode) and not any(map(self.was_made, (path, *_folders_above(path))))

    def check_absence(self, path: str) -> None:
        """Raise if a program that finds nothing at this path on the device would have found something here."""
        if not (is_systems(path) or f"{path}/".startswith("/tmp/") or self.is_withheld(path)) and os.path.lexists(path):
            name = display_path(path, self._context.root)
            raise NotGiven(
                f"it looks for {name}, which only this host has",
                "add its folder to devices.share to send it, or to devices.withhold to test without it",
            )

    def _absolute(self, written: str) -> str:
        return os.path.normpath(os.path.join(self._context.root, os.path.expanduser(written)))

    def _find_closed(self, folder: str) -> bool:
        if any(is_within(base, folder) for base in self._context.paths.bases):
            return False
        is_closed = os.path.isdir(folder) and not os.stat(folder).st_mode & 0o001
        return is_closed or self._is_closed(os.path.dirname(folder))


def _folders_above(path: str) -> Iterator[str]:
    while path := path.rpartition("/")[0]:
        yield path
