"""Our C libraries and programs for one variant, each built when it is first needed."""

import re
import threading
from pathlib import Path
from typing import Literal

from doit_cross.config.resolved import Build
from doit_cross.devices.compiler import variant_compiler
from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable
from doit_cross.observe.watcher import SOURCES
from doit_cross.state.c_programs import LIBRARY, built_once
from doit_cross.state.session import Session

_NATIVE = Path(__file__).with_name("native")

Helper = Literal[
    "client", "stopwatch", "guest library", "device library", "64-bit library", "load check", "load check library"
]
_FOR_THIS_HOST = ("client", "stopwatch")
_RECIPES: dict[Helper, tuple[tuple[str, ...], list[Path]]] = {
    "client": ((), [_NATIVE / "client.c"]),
    "stopwatch": ((), [_NATIVE / "stopwatch.c"]),
    "guest library": ((*LIBRARY, "-DUNDER_QEMU"), SOURCES),
    "device library": ((*LIBRARY, "-DON_DEVICE"), SOURCES),
    "64-bit library": ((*LIBRARY, "-DON_DEVICE"), SOURCES),
    "load check": (("-fPIE", "-pie"), [_NATIVE / "load_check.c"]),
    "load check library": ((*LIBRARY, "-DAS_LIBRARY"), [_NATIVE / "load_check.c"]),
}


class Helpers:
    """A session service that holds the helpers. One that cannot be built is None, and the user is told once."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._built: dict[tuple[Helper, str], Path | None] = {}
        self._lock = threading.Lock()

    def file(self, helper: Helper, build: Build) -> Path | None:
        key = helper, "" if helper in _FOR_THIS_HOST else build.name
        with self._lock:
            if key not in self._built:
                self._built[key] = self._build(helper, build)
            return self._built[key]

    def _build(self, helper: Helper, build: Build) -> Path | None:
        flags, sources = _RECIPES[helper]
        try:
            compiler = None if helper in _FOR_THIS_HOST else variant_compiler(build)
            if compiler and helper == "64-bit library":
                compiler = _for_64_bits(compiler)
            return built_once(self._session, f"the {helper} for {build.name}", sources, flags, compiler)
        except Unavailable as error:
            self._session.console.note(f"{error.message}: going on without it")
            return None


def _for_64_bits(compiler: Command) -> Command:
    """Return the NDK's compiler for the 64-bit ABI that goes with a 32-bit one."""
    argv = (arg for arg in compiler.argv if not arg.startswith(("-march=", "-mcpu=", "-mfpu=", "-mfloat-abi=", "-m32")))
    argv = (re.sub(r"^(--target=)?(?:arm|thumb)\w*(-.*android)eabi", r"\1aarch64\2", arg) for arg in argv)
    return Command(tuple(re.sub(r"^(--target=)?i686-", r"\1x86_64-", arg) for arg in argv), compiler.cwd, compiler.env)
