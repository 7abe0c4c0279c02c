"""CMake's presets. CMake itself resolves inheritance, includes and macros, and we only read its answer."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path

from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable, UsageError, did_you_mean
from doit_cross.state.session import Session
from doit_cross.system.processes import capture

_FILES = ("CMakePresets.json", "CMakeUserPresets.json")
_CHOOSES_TARGET = ("CMAKE_TOOLCHAIN_FILE", "CMAKE_SYSTEM_NAME")
_ABOUT_TOOLCHAIN = re.compile(r"CMAKE_(TOOLCHAIN_FILE|SYSROOT|SYSTEM_\w+|\w+_COMPILER(_TARGET)?)|ANDROID_\w+")
_VARIABLE = re.compile(r'^  ([^\s:=]+)(?::\w+)?="(.*?)"$', re.MULTILINE | re.DOTALL)


def preset_names(source: Path) -> list[str]:
    """Return the configure presets that a user may choose, or none if CMake cannot tell."""
    if not any((source / name).is_file() for name in _FILES):
        return []
    try:
        listed = capture(["cmake", "-S", str(source), "--list-presets"], timeout=60).out
    except Unavailable:
        return []
    return re.findall(r'^  "(.*?)"(?: +- .*)?$', listed, re.MULTILINE)


def is_about_toolchain(name: str) -> bool:
    return bool(_ABOUT_TOOLCHAIN.fullmatch(name))


def preset_choices(preset: Collection[str], toolchain: Collection[str], is_host: bool) -> set[str]:
    """Return the names of our defines that are left to a preset, given the names of its variables.

    A preset that chooses a target takes the place of our toolchain. One that only names this host's compiler does not.
    """
    if is_host or any(name in preset for name in _CHOOSES_TARGET):
        replaced = (*toolchain, "CMAKE_TOOLCHAIN_FILE") if any(map(is_about_toolchain, preset)) else ()
        return {*preset, *(name for name in replaced if not name.startswith("ANDROID_"))}
    return {name for name in preset if not is_about_toolchain(name)}


class Presets:
    """A session service that asks CMake for the cache variables of each preset."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[str, dict[str, str]] = {}

    def variables(self, build: Build, env: Mapping[str, str]) -> dict[str, str]:
        if build.name in self._known:
            return self._known[build.name]
        name, machine = build.settings.cmake.preset, self._session.machine
        has_files = any((build.source / each).is_file() for each in _FILES)
        if machine.placeholders and not (has_files and machine.which("cmake")):
            return {}
        if not has_files:
            raise UsageError(f"there is no {_FILES[0]} in {build.source}", "leave the preset out, or set cmake.source")
        answer = capture(["cmake", "-S", str(build.source), f"--preset={name}", "-N"], env=env, timeout=60)
        if answer.code:
            known = preset_names(build.source)
            remedy = did_you_mean(name, known) if known else "mend the presets, or use a CMake that can read them"
            raise UsageError(" ".join(answer.err.split()).removeprefix("CMake Error: "), remedy)
        self._known[build.name] = dict(_VARIABLE.findall(answer.out.partition("Preset environment variables:")[0]))
        return self._known[build.name]
