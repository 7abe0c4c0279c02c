"""CMake's presets. CMake itself resolves inheritance, includes and macros, and we only read its answer."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable, UsageError, did_you_mean
from doit_cross.model.variant import ABIS
from doit_cross.state.session import Session
from doit_cross.system.files import resolve
from doit_cross.system.processes import capture
from doit_cross.system.secrets import learn_secrets

_FILES = ("CMakePresets.json", "CMakeUserPresets.json")
_CHOOSES_TARGET = ("CMAKE_TOOLCHAIN_FILE", "CMAKE_SYSTEM_NAME")
_ABOUT_TOOLCHAIN = re.compile(
    r"CMAKE_(TOOLCHAIN_FILE|SYSROOT|SYSTEM_\w+|\w+_COMPILER(_TARGET|_EXTERNAL_TOOLCHAIN)?|ANDROID_\w+)|ANDROID_\w+"
)
_OF_THE_VARIANT = re.compile(r"CMAKE_(SYSTEM_(NAME|PROCESSOR)|\w+_COMPILER\w*|ANDROID_ARCH_ABI)|ANDROID_ABI")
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


class Preset(NamedTuple):
    """A configure preset, as CMake has resolved it."""

    variables: dict[str, str]
    env: dict[str, str]

    def applied_to(self, build: Build) -> Build:
        """Return a build whose settings hold the preset's toolchain and environment, as if our file had set them.

        A preset that chooses a target takes the place of our toolchain. One that only names a compiler does so only on
        this host.
        """
        settings, variant = build.settings, build.variant
        given = {name: value for name, value in self.variables.items() if is_about_toolchain(name) and value}
        if file := given.get("CMAKE_TOOLCHAIN_FILE"):
            given["CMAKE_TOOLCHAIN_FILE"] = str(resolve((build.consumes or build).source, file))
        android, toolchain = settings.android.as_defined(given | settings.cmake.defines), settings.toolchain
        if any(name in _CHOOSES_TARGET or (variant.is_host and "_COMPILER" in name) for name in given):
            toolchain = replace(toolchain, by="project", file="")
            if variant.os == "android":
                level, abi = f"android-{android.api_level}", ABIS[variant.abi].ndk_name
                given = {"ANDROID_ABI": abi, "ANDROID_PLATFORM": level, "ANDROID_STL": android.stl} | given
        else:
            given = {name: value for name, value in given.items() if not _OF_THE_VARIANT.fullmatch(name)}
        cmake = replace(settings.cmake, defines=given | settings.cmake.defines, env=settings.cmake.env | self.env)
        return replace(build, settings=replace(settings, cmake=cmake, android=android, toolchain=toolchain))


class Presets:
    """A session service that asks CMake what each preset sets."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._known: dict[tuple[object, ...], Preset] = {}

    def of(self, build: Build, env: Mapping[str, str]) -> Preset:
        """Return a build's preset. `env` holds the variables that CMake will be started with."""
        name, machine = build.settings.cmake.preset, self._session.machine
        key = (name, build.source, *env.items())
        if key in self._known:
            return self._known[key]
        has_files = any((build.source / each).is_file() for each in _FILES)
        if machine.placeholders and not (has_files and machine.which("cmake")):
            return Preset({}, {})
        if not has_files:
            raise UsageError(f"there is no {_FILES[0]} in {build.source}", "leave the preset out, or set cmake.source")
        # CMake 4 prints the preset only at this level.
        argv = ["cmake", "-S", str(build.source), f"--preset={name}", "-N", "--log-level=VERBOSE"]
        answer = capture(argv, env=env, timeout=60)
        if answer.code:
            known = preset_names(build.source)
            remedy = did_you_mean(name, known) if known else "mend the presets, or use a CMake that can read them"
            raise UsageError(" ".join(answer.err.split()).removeprefix("CMake Error: "), remedy)
        variables, _, environment = answer.out.partition("Preset environment variables:")
        preset = self._known[key] = Preset(dict(_VARIABLE.findall(variables)), dict(_VARIABLE.findall(environment)))
        learn_secrets(preset.env)
        return preset
