"""The settings that we add to a project without editing it. They are an initial cache, so any `-D` overrides them."""

import re
import shlex
import shutil
from collections.abc import Mapping
from pathlib import Path

from doit_cross.config.resolved import Build
from doit_cross.model.variant import ABIS
from doit_cross.system.files import resolve

CACHE_FILE = "doit-cross-defaults.cmake"
INCLUDE_FILE = "doit-cross-project.cmake"
LINK_FLAGS_FILE = "doit-cross-link-flags.txt"
TOOLCHAIN_FILE = "doit-cross-toolchain.cmake"
TARGET_FILE = "doit-cross-target.cmake"
_DESCRIBES_TARGET = re.compile(r"CMAKE_(\w+_COMPILER(_TARGET)?|SYSROOT|SYSTEM_\w+|FIND_ROOT_PATH\w*|ANDROID_\w+)")
INSTALL_RPATH = ("$ORIGIN", "$ORIGIN/../lib", "$ORIGIN/../lib64", "$ORIGIN/../../lib")
EMULATOR_FILE = "CMakeFiles/doit-cross-emulator.txt"
# CMAKE_PROJECT_INCLUDE_BEFORE takes effect only if the project has set CMAKE_PROJECT_INCLUDE to a file of its own.
_ONCE = """\
if(NOT DEFINED PROJECT_NAME AND CMAKE_PROJECT_INCLUDE STREQUAL CMAKE_CURRENT_LIST_FILE)
  return()
endif()
include_guard(GLOBAL)"""


def default_files(
    build: Build, emulator: tuple[str, ...], link_flags: tuple[str, ...], cross_defines: Mapping[str, str]
) -> dict[Path, str]:
    """Return the files to write into the build folder, each with its text.

    `cross_defines` are those that select a cross compiler, if no toolchain file does so already.
    """
    values = {
        "CMAKE_BUILD_RPATH_USE_ORIGIN": "ON",
        "CMAKE_EXPORT_COMPILE_COMMANDS": "ON",
        "CMAKE_PROJECT_INCLUDE": str(build.folder / INCLUDE_FILE),
        "CMAKE_PROJECT_INCLUDE_BEFORE": str(build.folder / INCLUDE_FILE),
    }
    files: dict[Path, str] = {}
    forwarded: dict[str, str] = {}  # a nested build needs these too
    if build.variant.os == "armlinux":
        files[build.folder / TARGET_FILE] = _target_file(build, emulator)
        for language in ("C", "CXX"):
            forwarded[f"CMAKE_USER_MAKE_RULES_OVERRIDE_{language}"] = str(build.folder / TARGET_FILE)
    # With an emulator that cannot run the programs, try_run would record its failure as the program's answer.
    if emulator and shutil.which(emulator[0]):
        forwarded["CMAKE_CROSSCOMPILING_EMULATOR"] = ";".join(emulator)
    elif not build.variant.is_host:
        # Only a device can list a program's cases. If that waits for the tests, a build needs none.
        values |= {f"CMAKE_{framework}_DISCOVER_TESTS_DISCOVERY_MODE": "PRE_TEST" for framework in ("GTEST", "CATCH")}
    files[build.folder / CACHE_FILE] = _cache_entries(values | forwarded)
    link_flags = (*link_flags, *build.additions.link_flags, *build.settings.cmake.link_flags)
    if with_dollar := tuple(flag for flag in link_flags if "$" in flag):  # CMake would garble $ORIGIN in a link option
        files[build.folder / LINK_FLAGS_FILE] = _group(with_dollar).removeprefix("SHELL:")
        link_flags = (*(flag for flag in link_flags if "$" not in flag), f"@{build.folder / LINK_FLAGS_FILE}")
    files[build.folder / INCLUDE_FILE] = _project_include(build, link_flags)
    if cross_defines:
        files[build.folder / TOOLCHAIN_FILE] = _toolchain_file(build, cross_defines) + _cache_entries(forwarded)
    return files


def _cache_entries(values: Mapping[str, str]) -> str:
    return "".join(f'set({name} {quoted(value)} CACHE STRING "")\n' for name, value in values.items())


def _reporting(script: str) -> str:
    """Return one of our scripts that report to us, under its own policies and not the project's."""
    texts = (Path(__file__).with_name(name).read_text() for name in ("report.cmake", script))
    return "\n".join(["cmake_policy(PUSH)", "cmake_policy(VERSION 3.20)", *texts, "cmake_policy(POP)\n"])


def _target_file(build: Build, emulator: tuple[str, ...]) -> str:
    sysroot = "" if "CMAKE_SYSROOT" in build.settings.cmake.defines else build.settings.toolchain.sysroot
    values = {
        "triple": ABIS[build.variant.abi].gnu_triple,
        "emulator": ";".join(emulator),
        "root": sysroot and str(resolve(build.root, sysroot)),
    }
    lines = (f"set(doit_cross_{name} {quoted(value)})\n" for name, value in values.items())
    return "".join(lines) + _reporting("linux_target.cmake")


def _toolchain_file(build: Build, values: Mapping[str, str]) -> str:
    """Return a toolchain file, which a project can hand on to an ExternalProject or another nested CMake."""
    own = build.settings.cmake.defines
    values = {**values, **{name: own[name] for name in own if name in values or _DESCRIBES_TARGET.fullmatch(name)}}
    lines = [f"# The toolchain of {build.name}. A value that CMake is given overrides the one here."]
    for name, value in values.items():
        lines += [f"if(NOT DEFINED {name})", f"  set({name} {quoted(value)})", "endif()"]
    if build.variant.os == "armlinux":  # for Android, CMake itself keeps to the NDK
        fetched = ";".join(str(resolve(build.root, source.dest)) for source in build.settings.fetch.values())
        lines.append(Path(__file__).with_name("search.cmake").read_text())
        lines.append(f"doit_cross_search_for_target({ABIS[build.variant.abi].gnu_triple} {quoted(fetched)})")
    return "\n".join(lines) + "\n"


def _project_include(build: Build, link_flags: tuple[str, ...]) -> str:
    """Return the CMake code that `project()` includes.

    It adds options, which unlike CMAKE_C_FLAGS survive a project that sets its own flags.
    """
    cmake, additions = build.settings.cmake, build.additions
    mapping = "-ffile-prefix-map" if cmake.relative_file_macro else "-fdebug-prefix-map"
    compile_flags = [f"{mapping}={build.root}=."]
    lines = [_ONCE]
    if build.variant.os == "armlinux":  # the project may have put a file of its own in CMAKE_USER_MAKE_RULES_OVERRIDE_C
        lines.append(f"include({quoted(str(build.folder / TARGET_FILE))})")
    # A toolchain file may set an emulator of its own, which we must tell apart from a test's own arguments.
    lines.append(f'file(WRITE {quoted(str(build.folder / EMULATOR_FILE))} "${{CMAKE_CROSSCOMPILING_EMULATOR}}")')
    lines.append(_reporting("project_facts.cmake"))
    for language in ("C", "CXX", "ASM"):
        condition = f"$<COMPILE_LANG_AND_ID:{language},GNU,Clang>"
        lines += [f"add_compile_options({quoted(f'$<{condition}:{_literal(flag)}>')})" for flag in compile_flags]
    if flags := (*additions.compile_flags, *cmake.compile_flags):
        lines.append(f"add_compile_options({quoted(f'$<$<COMPILE_LANGUAGE:C,CXX>:{_literal(_group(flags))}>')})")
    if flags := additions.clang_flags:
        condition = "$<OR:$<COMPILE_LANG_AND_ID:C,Clang,AppleClang>,$<COMPILE_LANG_AND_ID:CXX,Clang,AppleClang>>"
        lines.append(f"add_compile_options({quoted(f'$<{condition}:{_literal(_group(flags))}>')})")
    if link_flags:
        lines.append(f"add_link_options({quoted(_literal(_group(link_flags)))})")
    if additions.link_libraries:
        last = shlex.join(["-Wl,--push-state,--as-needed", *map(str, additions.link_libraries), "-Wl,--pop-state"])
        lines.append(Path(__file__).with_name("link_last.cmake").read_text())
        lines.append(f"doit_cross_link_last_in_variables({quoted(last)})")
        lines.append(
            f'cmake_language(DEFER DIRECTORY "${{CMAKE_SOURCE_DIR}}" CALL doit_cross_link_last {quoted(last)})'
        )
    if build.variant.os != "android":
        lines.append(Path(__file__).with_name("install_rpath.cmake").read_text())
        rpath = quoted(";".join(INSTALL_RPATH))
        lines.append(f'cmake_language(DEFER CALL doit_cross_set_install_rpaths "${{CMAKE_SOURCE_DIR}}" {rpath})')
    return "\n".join(lines) + "\n"


def _group(flags: tuple[str, ...]) -> str:
    """Join flags into one option, or CMake would drop the second of two `-include` flags as a repeat."""
    escaped = (flag.replace("\\", "\\\\").replace('"', '\\"') for flag in flags)
    return "SHELL:" + " ".join(f'"{flag}"' for flag in escaped)


def _literal(text: str) -> str:
    """Escape text inside a generator expression."""
    return text.replace(">", "$<ANGLE-R>").replace(",", "$<COMMA>").replace(";", "$<SEMICOLON>")


def quoted(text: str) -> str:
    """Quote text as one CMake argument."""
    fence = "="
    while f"]{fence}" in text:
        fence += "="
    return f"[{fence}[{text}]{fence}]"
