"""The launcher's C libraries and programs, each built when it is first needed."""

import os
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Literal

from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable
from doit_cross.observe.library import SOURCES, host_compiler
from doit_cross.system.session import Session

_NATIVE = Path(__file__).parents[1] / "executor/launcher/native"
_LIBRARY = ("-shared", "-fPIC", "-fvisibility=hidden", "-fno-delete-null-pointer-checks")
_WRAPPERS = SOURCES / "exec_wrappers.c"

Helper = Literal["client", "stopwatch", "host hook", "qemu hook", "path library", "load check", "load check library"]
_RECIPES: dict[Helper, tuple[tuple[str, ...], list[Path]]] = {
    "client": ((), [_NATIVE / "client.c"]),
    "stopwatch": ((), [_NATIVE / "stopwatch.c"]),
    "host hook": (_LIBRARY, [_NATIVE / "hook.c", _WRAPPERS]),
    "qemu hook": ((*_LIBRARY, "-DUNDER_QEMU"), [_NATIVE / "hook.c", _WRAPPERS]),
    "path library": (_LIBRARY, [_NATIVE / "paths.c", _NATIVE / "path_wrappers.c", _WRAPPERS]),
    "load check": (("-fPIE", "-pie"), [_NATIVE / "load_check.c"]),
    "load check library": ((*_LIBRARY, "-DAS_LIBRARY"), [_NATIVE / "load_check.c"]),
}


class Helpers:
    """A session service that holds the helpers. One that cannot be built is None, and the user is told once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._built: dict[tuple[Helper, str], Path | None] = {}
        self._descriptors: dict[Path, int] = {}
        self._lock = threading.Lock()

    def file(self, helper: Helper, build: Build) -> Path | None:
        from doit_cross.devices.own_programs import compiler_command

        is_for_host = helper in ("client", "stopwatch", "host hook")
        key = helper, "" if is_for_host else build.name
        with self._lock:
            if key not in self._built:
                compiler = (
                    (lambda: [str(host_compiler(self._session))]) if is_for_host else lambda: compiler_command(build)
                )
                self._built[key] = self._build(helper, build, compiler)
            return self._built[key]

    def plain_path(self, helper: Helper, build: Build) -> str | None:
        """Return a path that has no space, colon or comma, and that no trace takes for an input."""
        if not (path := self.file(helper, build)):
            return None
        with self._lock:
            if path not in self._descriptors:
                self._descriptors[path] = os.memfd_create("doit-cross")
                os.write(self._descriptors[path], path.read_bytes())
            return f"/proc/{os.getpid()}/fd/{self._descriptors[path]}"

    def close(self) -> None:
        while self._descriptors:
            os.close(self._descriptors.popitem()[1])

    def _build(self, helper: Helper, build: Build, compiler: Callable[[], list[str]]) -> Path | None:
        from doit_cross.devices.own_programs import built_once

        flags, sources = _RECIPES[helper]
        try:
            return built_once(self._session, build, helper, [*compiler(), *flags], sources, ["-ldl"])
        except Unavailable as error:
            self._session.console.note(f"{error.message}: going on without it")
            return None
