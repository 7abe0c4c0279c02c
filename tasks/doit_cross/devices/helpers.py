"""Our C libraries and programs for one variant, each built when it is first needed."""

import contextlib
import re
import threading
from pathlib import Path
from typing import Literal

from doit_cross.config.resolved import Build, Suite
from doit_cross.devices.compiler import variant_compiler
from doit_cross.devices.remote.agent_source import SOURCE_FOLDER
from doit_cross.model.command import Command
from doit_cross.model.device import is_this_host
from doit_cross.model.errors import Unavailable
from doit_cross.model.variant import ABIS
from doit_cross.observe.watcher import SOURCES, HostTools
from doit_cross.state.c_programs import LIBRARY, built_once
from doit_cross.state.session import Session
from doit_cross.state.unpacked import Unpacked, host_program

_NATIVE = Path(__file__).with_name("native")

Helper = Literal[
    "client",
    "stopwatch",
    "qemu library",
    "strace library",
    "guest library",
    "device library",
    "64-bit library",
    "load check",
    "load check library",
]
_FOR_THIS_HOST = ("client", "stopwatch", "qemu library", "strace library")
_AGENTS = {False: "device agent", True: "static device agent"}
_RECIPES: dict[Helper, tuple[tuple[str, ...], list[Path]]] = {
    "client": ((), [_NATIVE / "client.c"]),
    "stopwatch": ((), [_NATIVE / "stopwatch.c"]),
    "qemu library": (LIBRARY, [_NATIVE / "qemu_core.c"]),
    "strace library": ((*LIBRARY, "-DIN_STRACE"), [SOURCE_FOLDER / "tracer.c"]),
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
            if build.archived and (helper not in _FOR_THIS_HOST or self._session.service(HostTools).is_packed):
                return _packed(self._session, helper, build)
            compiler = None if helper in _FOR_THIS_HOST else variant_compiler(build)
            if compiler and helper == "64-bit library":
                compiler = _for_64_bits(compiler)
            return built_once(self._session, f"the {helper} for {build.name}", sources, flags, compiler)
        except Unavailable as error:
            self._session.console.note(f"{error.message}: going on without it")
            return None


def build_library_ahead(session: Session, suite: Suite) -> None:
    """Put the library that a suite's tests will need in the cache."""
    build = suite.build
    helper: Helper | None = None
    if not all(map(is_this_host, suite.devices)):
        helper = "device library" if build.settings.devices.map_paths else None
    elif suite.runs and any(spec.startswith("qemu") for spec in suite.devices):
        helper = "guest library"
    if helper:
        flags, sources = _RECIPES[helper]
        built_once(session, helper, sources, flags, variant_compiler(build))


def agent_program(session: Session, build: Build, *, is_static: bool) -> Path:
    if build.archived:
        return _packed(session, _AGENTS[is_static], build)
    flags, sources = ["-static"] if is_static else ["-fPIE", "-pie"], sorted(SOURCE_FOLDER.glob("*.c"))
    return built_once(session, f"the device agent for {build.name}", sources, flags, variant_compiler(build))


def programs_for_tests(session: Session, build: Build) -> dict[str, Path]:
    """Build all that a variant's tests may need on any device, and return it by name, for a test archive."""
    variant, wanted = build.variant, list[Helper](["client", "device library"])
    if variant.os == "armlinux":
        wanted += ("guest library", "qemu library")
    if variant.is_host:
        wanted.append("strace library")
    if variant.os == "android" and ABIS[variant.abi].bits == 32:
        wanted.append("64-bit library")
    files = {_name(helper, build): session.service(Helpers).file(helper, build) for helper in wanted}
    files[host_program("library")] = session.service(HostTools).file
    for is_static, name in _AGENTS.items():
        with contextlib.suppress(Unavailable):  # not every toolchain links statically
            files[_name(name, build)] = agent_program(session, build, is_static=is_static)
    return {name: file for name, file in files.items() if file}


def _name(program: str, build: Build) -> str:
    return host_program(program) if program in _FOR_THIS_HOST else f"{program} for {build.name}"


def _packed(session: Session, program: str, build: Build) -> Path:
    if not (path := session.service(Unpacked).programs.get(_name(program, build))):
        raise Unavailable(f"the archive has no {_name(program, build)}", "pack it where that can be built")
    return path


def _for_64_bits(compiler: Command) -> Command:
    """Return the NDK's compiler for the 64-bit ABI that goes with a 32-bit one."""
    argv = (arg for arg in compiler.argv if not arg.startswith(("-march=", "-mcpu=", "-mfpu=", "-mfloat-abi=", "-m32")))
    argv = (re.sub(r"^(--target=)?(?:arm|thumb)\w*(-.*android)eabi", r"\1aarch64\2", arg) for arg in argv)
    return Command(tuple(re.sub(r"^(--target=)?i686-", r"\1x86_64-", arg) for arg in argv), compiler.cwd, compiler.env)
