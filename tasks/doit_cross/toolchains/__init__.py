"""Finding each variant's compilers, compiler launchers and runtime libraries."""

from pathlib import Path

from msgspec.structs import replace

from doit_cross.api import Machine
from doit_cross.config.resolved import Build
from doit_cross.model.errors import UsageError
from doit_cross.model.platform import Platform
from doit_cross.system.files import resolve
from doit_cross.toolchains.linux import C_LIBRARY, armlinux_setup, armlinux_toolchain, host_setup
from doit_cross.toolchains.toolchain import Toolchain, ToolchainSetup

__all__ = ["Toolchain", "ToolchainSetup", "as_configured", "configured_toolchain", "toolchain_for"]


def toolchain_for(build: Build, machine: Machine) -> ToolchainSetup:
    """Find the toolchain to configure a variant with, or raise `Unavailable`. A dry run gets placeholders."""
    choice = build.settings.toolchain
    if choice.by == "file" and not choice.file:
        raise UsageError('toolchain.by is "file", but no file is given', "set toolchain.file")
    own_file = choice.file if choice.by in ("auto", "file") else ""
    own_file = build.settings.cmake.defines.get("CMAKE_TOOLCHAIN_FILE", own_file)
    we_choose = choice.by != "project" and not own_file
    if build.variant.os == "android":
        from doit_cross.toolchains.android import android_setup

        toolchain = android_setup(build, machine, we_choose=we_choose)
    else:
        find = host_setup if build.variant.is_host else armlinux_setup
        toolchain = find(build, machine, by_variables=we_choose)
    defines, files = dict(toolchain.defines), toolchain.files
    if own_file:
        files += (resolve(build.root, own_file),)
        defines["CMAKE_TOOLCHAIN_FILE"] = str(files[-1])
    roots = [resolve(build.root, root) for root in choice.find_root]
    if roots:
        defines["CMAKE_FIND_ROOT_PATH"] = ";".join(map(str, roots))
        defines["CMAKE_FIND_ROOT_PATH_MODE_PROGRAM"] = "NEVER"
        defines |= {f"CMAKE_FIND_ROOT_PATH_MODE_{kind}": "ONLY" for kind in ("INCLUDE", "LIBRARY", "PACKAGE")}
    return replace(toolchain, defines=defines, files=files)


def configured_toolchain(build: Build, platform: Platform, machine: Machine) -> Toolchain:
    """Return the toolchain that CMake reported as `platform`."""
    if archived := build.archived:
        folders = tuple(map(Path, archived.library_folders))
        linux = armlinux_toolchain(build, Platform(root=archived.carried_sysroot)) if archived.sysroot else Toolchain()
        return replace(linux, library_folders=folders, system_libraries=archived.system_libraries)
    if build.variant.os == "android":
        from doit_cross.toolchains.android import android_toolchain

        toolchain = android_toolchain(build, platform, machine)
    elif build.variant.is_host:
        toolchain = Toolchain(system_libraries=C_LIBRARY)
    else:
        toolchain = armlinux_toolchain(build, platform)
    roots = (resolve(build.root, root) / "lib" for root in build.settings.toolchain.find_root)
    return replace(toolchain, library_folders=(*roots, *toolchain.library_folders))


def as_configured(build: Build, platform: Platform) -> Build:
    """Return a build whose settings hold the API level and the STL that it was really configured with."""
    asked = build.settings.android
    android = replace(asked, api_level=platform.api_level or asked.api_level, stl=platform.stl or asked.stl)
    return replace(build, settings=replace(build.settings, android=android))
