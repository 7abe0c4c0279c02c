"""The Android toolchain: a variant's ABI, API level and C++ runtime in the NDK's terms."""

from pathlib import Path

from msgspec.structs import replace

from doit_cross.api import Machine
from doit_cross.config.android import Android
from doit_cross.config.resolved import Build
from doit_cross.model.android import ANDROID_LIBRARIES, NDK_TRIPLES
from doit_cross.model.errors import UsageError
from doit_cross.model.platform import Platform
from doit_cross.model.variant import ABIS, Variant
from doit_cross.system.files import resolve
from doit_cross.toolchains.linux import C_LIBRARY
from doit_cross.toolchains.ndk import (
    NDK_VARIABLES,
    PROPERTIES,
    TOOLCHAIN_FILE,
    Ndk,
    find_ndk,
    named_by_variable,
    ndk_at,
    pinned_version,
)
from doit_cross.toolchains.toolchain import Toolchain, ToolchainSetup

_FIRST_WITHOUT_GCC = 18
_PAGE_SIZE_IS_OPTIONAL = 27
"""The NDK in which 16 KB alignment is optional. Later ones always align, and earlier ones have unaligned runtimes."""
_NEVER_SHIPPED = C_LIBRARY.union(ANDROID_LIBRARIES)
"""The system's libraries. glibc's are included, for a toolchain that is not a real NDK."""
_OWN_COMPILER = {"CMAKE_TOOLCHAIN_FILE", "CMAKE_ANDROID_STANDALONE_TOOLCHAIN", "CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER"}


def android_setup(build: Build, machine: Machine, *, we_choose: bool) -> ToolchainSetup:
    """Return the NDK's toolchain. Without `we_choose` it has no defines, and only the environment names the NDK."""
    android = _with_named_ndk(build)
    ndk = find_ndk(android, machine)
    _check_variant(build.variant, android, ndk)
    if ndk is None:
        if not we_choose and _brings_compiler(build) and not (android.ndk or android.ndk_version):
            return ToolchainSetup()
        ndk = _placeholder(android, machine)
    elif we_choose:
        _check_api_level(android, ndk)
    return ToolchainSetup(
        defines=_defines(build, android, ndk) if we_choose else {},
        env=dict.fromkeys(NDK_VARIABLES, str(ndk.folder)),
        link_flags=_link_flags(build, ndk),
        files=(ndk.folder / PROPERTIES, ndk.folder / TOOLCHAIN_FILE),
        description=ndk.name,
    )


def android_toolchain(build: Build, platform: Platform, machine: Machine) -> Toolchain:
    """Describe the NDK that the build used, or else the one that it was offered."""
    ndk = (ndk_at(Path(platform.ndk)) if platform.ndk else None) or find_ndk(_with_named_ndk(build), machine)
    if ndk is None:
        return Toolchain(system_libraries=_NEVER_SHIPPED)
    listed = frozenset(ndk.meta("system_libs"))
    return Toolchain(
        library_folders=_runtime_folders(ndk, build.variant.abi),
        system_libraries=_NEVER_SHIPPED | listed,
        listed_libraries=listed,
        ndk=ndk.folder,
        description=ndk.name,
    )


def _check_variant(variant: Variant, android: Android, ndk: Ndk | None) -> None:
    if variant.abi not in NDK_TRIPLES:
        raise UsageError(f"Android has no {variant.abi} ABI", "use --arm_abi=armv7")
    version = ndk.version if ndk else pinned_version(android)
    if variant.lang == "gcc" and version >= (_FIRST_WITHOUT_GCC,):
        remedy = "use --arm_lang=clang, or name an NDK of r17 or older in android.ndk"
        raise UsageError(f"NDK {'.'.join(map(str, version))} has no gcc", remedy)


def _with_named_ndk(build: Build) -> Android:
    """Return the Android settings, with the NDK that the project's CMake settings name, since that one builds."""
    settings = build.settings
    defines = settings.cmake.defines
    own_file = defines.get("CMAKE_TOOLCHAIN_FILE", settings.toolchain.file)
    named = (
        own_file.removesuffix(TOOLCHAIN_FILE) if own_file.endswith(f"/{TOOLCHAIN_FILE}") else "",
        *map(defines.get, ("ANDROID_NDK", "CMAKE_ANDROID_NDK")),
        *map(settings.cmake.env.get, NDK_VARIABLES),
    )
    return replace(settings.android, ndk=next(filter(None, named), settings.android.ndk))


def _brings_compiler(build: Build) -> bool:
    return bool(build.settings.toolchain.file or _OWN_COMPILER & build.settings.cmake.defines.keys())


def _placeholder(android: Android, machine: Machine) -> Ndk:
    """Return the placeholder that a dry run shows for a missing NDK. In any other run, raise Unavailable."""
    if android.ndk:
        folder = resolve(machine.root, android.ndk)
        machine.require("NDK", f"{folder} holds no NDK's {PROPERTIES} and {TOOLCHAIN_FILE}; check android.ndk")
        return Ndk(folder, ())
    if android.ndk_version:
        remedy = f"`doit fetch` installs {android.ndk_version} through sdkmanager; or name its folder in android.ndk"
    elif named := named_by_variable(machine):
        remedy = "${} is {}, which holds no NDK: correct it, or set android.ndk".format(*named[0])
    else:
        remedy = "set $ANDROID_NDK_ROOT or android.ndk to its folder, or android.ndk_version to have one installed"
    return Ndk(machine.require("NDK", remedy), ())


def _check_api_level(android: Android, ndk: Ndk) -> None:
    """Reject a level that the NDK lacks. It would silently raise a low one, and the binaries would not load there."""
    platforms, level = ndk.meta("platforms"), android.api_level
    lowest, highest = platforms.get("min", level), platforms.get("max", level)
    if not lowest <= level <= highest:
        problem = f"{ndk.name} builds for API levels {lowest} to {highest}, but android.api_level is {level}"
        raise UsageError(problem, f"change android.api_level, or use {'an older' if level < lowest else 'a newer'} NDK")


def _defines(build: Build, android: Android, ndk: Ndk) -> dict[str, str]:
    abi, is_gcc = ABIS[build.variant.abi], build.variant.lang == "gcc"
    if build.settings.toolchain.by == "variables":  # CMake's own support for the NDK
        defines = {
            "CMAKE_SYSTEM_NAME": "Android",
            "CMAKE_SYSTEM_VERSION": str(android.api_level),
            "CMAKE_ANDROID_NDK": str(ndk.folder),
            "CMAKE_ANDROID_NDK_TOOLCHAIN_VERSION": "4.9" if is_gcc else "clang",
            "CMAKE_ANDROID_ARCH_ABI": abi.ndk_name,
            "CMAKE_ANDROID_STL_TYPE": android.stl,
        }
        return defines | ({"CMAKE_ANDROID_ARM_NEON": "ON"} if abi.name == "armv7" else {})
    defines = {
        "CMAKE_TOOLCHAIN_FILE": str(ndk.folder / TOOLCHAIN_FILE),
        "ANDROID_ABI": abi.ndk_name,
        "ANDROID_PLATFORM": f"android-{android.api_level}",
        "ANDROID_STL": android.stl,
    }
    if is_gcc:
        defines["ANDROID_TOOLCHAIN"] = "gcc"
    if abi.name == "armv7":
        defines["ANDROID_ARM_NEON"] = "ON"
    return defines


def _link_flags(build: Build, ndk: Ndk) -> tuple[str, ...]:
    """Align for 16 KB pages. The NDK's own switch also removes the PAGE_SIZE macro, which much code uses."""
    is_optional = ndk.version[:1] == (_PAGE_SIZE_IS_OPTIONAL,) and ABIS[build.variant.abi].bits == 64
    project_decides = "ANDROID_SUPPORT_FLEXIBLE_PAGE_SIZES" in build.settings.cmake.defines
    return ("-Wl,-z,max-page-size=16384",) if is_optional and not project_decides else ()


def _runtime_folders(ndk: Ndk, abi: str) -> tuple[Path, ...]:
    """Return the folders of `libc++_shared.so`, the sanitizers and OpenMP. They hold no system library stubs."""
    triple = NDK_TRIPLES[abi]
    architecture = triple.partition("-")[0].replace("i686", "i386")
    patterns = (
        f"toolchains/llvm/prebuilt/*/sysroot/usr/lib/{triple}",
        f"sources/cxx-stl/llvm-libc++/libs/{ABIS[abi].ndk_name}",
        f"toolchains/llvm/prebuilt/*/lib*/clang/*/lib/linux/{architecture}",
        "toolchains/llvm/prebuilt/*/lib*/clang/*/lib/linux",
    )
    return tuple(folder for pattern in patterns for folder in sorted(ndk.folder.glob(pattern)))
