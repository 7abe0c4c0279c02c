"""The compiler with which our own C code is built for a variant."""

import re
import shlex
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from doit_cross.cmake.file_api import read_answer, read_reply
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable
from doit_cross.model.variant import ABIS

_TARGET_FLAG = r"--target=.*|--sysroot=.*|--gcc-toolchain=.*|-B.+|-fuse-ld=.*|--?rtlib=.*|-mabi=.*|-m32|-m64"
_TARGET_FLAG += r"|-nostdinc|-idirafter.+|-Qunused-arguments|-mfloat-abi=.*|-D__ANDROID_API__=.*"
_ARM_FLAG = r"-march=.*|-mcpu=.*|-mfpu=.*"
"""The flags that a float ABI needs on 32-bit ARM. Elsewhere they would only tie the agent to newer CPUs."""
_TAKES_A_VALUE = ("-target", "--sysroot", "-isysroot", "-gcc-toolchain", "-B")


def variant_compiler(build: Build) -> Command:
    """Return the compiler that CMake chose, with those of its flags that select the target and no others."""
    folder = build.folder
    toolchains = {each["language"]: each["compiler"] for each in read_answer(folder, "toolchains-v1")["toolchains"]}
    language = next((each for each in ("C", "CXX") if toolchains.get(each, {}).get("path")), None)
    if language is None:
        remedy = "enable C or CXX in its project() call"
        raise Unavailable(f"{build.name} has no C compiler to build our programs for the device with", remedy)
    compiler = toolchains[language]
    cache = {entry["name"]: entry["value"] for entry in read_answer(folder, "cache-v2")["entries"]}
    # CC may hold a launcher and flags too, as in "ccache gcc" or a Yocto SDK's.
    given = shlex.split(cache.get(f"CMAKE_{language}_COMPILER_ARG1", ""))
    command = [compiler["path"], *(arg for arg in given[:1] if not arg.startswith("-"))]
    if compiler.get("target") and "Clang" in compiler.get("id", ""):
        command.append(f"--target={compiler['target']}")
    if "-nostdinc" in given:  # linux_target.cmake has led the compiler to the sysroot's C library
        command += (arg for arg in given if arg.startswith(("-L", "-Wl,-rpath-link")))
    if external := cache.get(f"CMAKE_{language}_COMPILER_EXTERNAL_TOOLCHAIN"):
        command += [f"--gcc-toolchain={external}"] if "Clang" in compiler.get("id", "") else []
    is_arm32 = not build.variant.is_host and ABIS[build.variant.abi].elf_machine == "EM_ARM"
    pattern = f"{_TARGET_FLAG}|{_ARM_FLAG}" if is_arm32 else _TARGET_FLAG
    args = iter([*given, *(_flags_of_a_target(folder) or shlex.split(cache.get(f"CMAKE_{language}_FLAGS", "")))])
    for arg in args:
        if arg in _TAKES_A_VALUE:
            command += (arg, next(args, ""))
        elif re.fullmatch(pattern, arg):
            command.append(arg)
    if build.variant.os == "android" and language == "CXX" and "Clang" in compiler.get("id", ""):
        command.append("-nostdlib++")  # or thread-local storage comes from libc++_shared.so, which may not be sent
    if build.variant.os == "android" and ABIS[build.variant.abi].bits == 64:
        command.append("-Wl,-z,max-page-size=16384")  # NDKs before r28 do not, and a phone may have such pages
    return Command(tuple(command), folder, build.settings.cmake.env)


def _flags_of_a_target(folder: Path) -> list[str]:
    """Return all the flags of the first program that is compiled from C or C++, or else those of a library."""
    flags: list[str] = []
    for entry in read_answer(folder, "codemodel-v2")["configurations"][0]["targets"]:
        target = read_reply(folder, entry["jsonFile"])
        for group in target.get("compileGroups", ()):
            if group["language"] in ("C", "CXX"):
                flags = list(_flags_in(group, target.get("link", {})))
                if target["type"] == "EXECUTABLE":
                    return flags
    return flags


def _flags_in(compile_group: Any, link: Any) -> Iterator[str]:
    if sysroot := link.get("sysroot") or compile_group.get("sysroot"):
        yield f"--sysroot={sysroot['path']}"
    for fragment in (*compile_group.get("compileCommandFragments", ()), *link.get("commandFragments", ())):
        if fragment.get("role", "flags") == "flags":
            yield from shlex.split(fragment["fragment"])
