"""Toolchains for this host and for ARM Linux."""

import shlex
from pathlib import Path

from doit_cross.api import Machine
from doit_cross.config.resolved import Build
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import Unavailable
from doit_cross.model.platform import Platform
from doit_cross.model.variant import ABIS
from doit_cross.system.files import resolve
from doit_cross.toolchains.toolchain import Toolchain, ToolchainSetup

C_LIBRARY = frozenset(
    "libc.so.6 libm.so.6 libdl.so.2 libpthread.so.0 librt.so.1 libutil.so.1 libresolv.so.2 libanl.so.1 "  # noqa: SIM905
    "libmvec.so.1 libBrokenLocale.so.1 libnsl.so.1 libthread_db.so.1 ld-linux-aarch64.so.1 ld-linux-armhf.so.3 "
    "ld-linux.so.3 ld-linux.so.2 ld-linux-x86-64.so.2 libc.so libc.musl-aarch64.so.1 libc.musl-armv7.so.1".split()
)
# Debian's soft-float compiler would build for ARMv5 without these, and neither has NEON by default.
_ARCH_FLAGS = {
    "armv7": "-march=armv7-a -mfpu=neon -mfloat-abi=softfp",
    "armv7hf": "-march=armv7-a -mfpu=neon -mfloat-abi=hard",
}


def host_setup(build: Build, machine: Machine, *, by_variables: bool) -> ToolchainSetup:
    return ToolchainSetup(defines=_clang(machine) if by_variables and build.variant.lang == "clang" else {})


def armlinux_setup(build: Build, machine: Machine, *, by_variables: bool) -> ToolchainSetup:
    sysroot, emulator = _named_sysroot(build), armlinux_toolchain(build, Platform()).emulator
    if not by_variables:
        is_passed = sysroot and build.settings.toolchain.by != "project"
        return ToolchainSetup(defines={"CMAKE_SYSROOT": str(sysroot)} if is_passed else {}, emulator=emulator)
    sysroot = sysroot or _compilers_sysroot(build, machine)
    return ToolchainSetup(
        defines=_cross_variables(build, machine, sysroot),
        env=_pkg_config_variables(build, machine, sysroot),
        emulator=emulator,
    )


def armlinux_toolchain(build: Build, platform: Platform) -> Toolchain:
    """Describe what the compiler reported. A project without one, or with an unknown one, gets Debian's C library."""
    root = Path(platform.root) if platform.root else _named_sysroot(build) or _debian_root(build)
    if not (platform.root or root.is_dir()):
        root = Path("/")
    folders = filter(None, (platform.runtime_folder, *(platform.loader_folders or [root / "lib"])))
    return Toolchain(
        sysroot=root,
        library_folders=tuple(map(Path, folders)),
        system_libraries=C_LIBRARY,
        emulator=(ABIS[build.variant.abi].qemu, "-L", str(root)),
    )


def _debian_root(build: Build) -> Path:
    return Path("/usr", ABIS[build.variant.abi].gnu_triple)


def _prefix(build: Build) -> str:
    return build.settings.toolchain.prefix or f"{ABIS[build.variant.abi].gnu_triple}-"


def _named_sysroot(build: Build) -> Path | None:
    named = build.settings.cmake.defines.get("CMAKE_SYSROOT") or build.settings.toolchain.sysroot
    return resolve(build.root, named) if named else None


def _compilers_sysroot(build: Build, machine: Machine) -> Path | None:
    """Return the sysroot that a vendor's compiler was built with. CMake and pkg-config must search only there."""
    compiler = build.settings.cmake.defines.get("CMAKE_CXX_COMPILER") or f"{_prefix(build)}gcc"
    try:
        answer = machine.output([compiler, "-print-sysroot"]).strip()
    except Unavailable:  # it is missing, which is said elsewhere, or it is clang
        return None
    return Path(answer).resolve() if answer.strip("/") and Path(answer).is_dir() else None


def _clang(machine: Machine) -> dict[str, str]:
    remedy = install_advice("clang")
    return {
        "CMAKE_C_COMPILER": str(machine.require("clang", remedy)),
        "CMAKE_CXX_COMPILER": str(machine.require("clang++", remedy)),
    }


def _pkg_config_variables(build: Build, machine: Machine, sysroot: Path | None) -> dict[str, str]:
    """Return the variables that keep pkg-config from offering this host's libraries to the cross compiler."""
    if machine.env("PKG_CONFIG_LIBDIR"):
        return {}
    triple = ABIS[build.variant.abi].gnu_triple
    roots = [resolve(build.root, root) for root in build.settings.toolchain.find_root]
    prefixes = [*roots, *([sysroot / "usr/local", sysroot / "usr", sysroot] if sysroot else [_debian_root(build)])]
    names = (f"lib/{triple}", "lib", *(["lib64"] if sysroot and "64" in triple else []), "share")
    folders = [f"{prefix}/{name}/pkgconfig" for prefix in prefixes for name in names]
    if sysroot:
        return {"PKG_CONFIG_LIBDIR": ":".join(folders), "PKG_CONFIG_SYSROOT_DIR": str(sysroot)}
    return {"PKG_CONFIG_LIBDIR": ":".join([*folders, f"/usr/lib/{triple}/pkgconfig", "/usr/share/pkgconfig"])}


def _cross_variables(build: Build, machine: Machine, sysroot: Path | None) -> dict[str, str]:
    abi = ABIS[build.variant.abi]
    defines = {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": abi.processor}
    if "CMAKE_CXX_COMPILER" not in build.settings.cmake.defines:
        prefix = _prefix(build)
        remedy = f"{install_advice(f'g++-{abi.gnu_triple}')}; or set toolchain.prefix"
        # clang takes its linker, C library and libstdc++ from this gcc, so both need it.
        defines["CMAKE_C_COMPILER"] = str(machine.require(f"{prefix}gcc", remedy))
        defines["CMAKE_CXX_COMPILER"] = str(machine.require(f"{prefix}g++", remedy))
        if build.variant.lang == "clang":
            triple, gcc = Path(prefix).name.removesuffix("-"), Path(defines["CMAKE_C_COMPILER"])
            if build.settings.toolchain.prefix and (home := gcc.resolve().parent.parent).joinpath("lib/gcc").is_dir():
                defines |= {f"CMAKE_{lang}_COMPILER_EXTERNAL_TOOLCHAIN": str(home) for lang in ("C", "CXX", "ASM")}
                tools = shlex.quote(f"-B{gcc}".removesuffix("gcc"))  # or clang takes this host's linker
                defines |= {f"CMAKE_{kind}_LINKER_FLAGS_INIT": tools for kind in ("EXE", "SHARED", "MODULE")}
            defines |= _clang(machine) | {f"CMAKE_{lang}_COMPILER_TARGET": triple for lang in ("C", "CXX", "ASM")}
    if flags := _ARCH_FLAGS.get(abi.name):
        defines |= {f"CMAKE_{lang}_FLAGS_INIT": flags for lang in ("C", "CXX", "ASM")}
    if sysroot:
        defines["CMAKE_SYSROOT"] = str(sysroot)
    defines["CMAKE_FIND_ROOT_PATH_MODE_PROGRAM"] = "NEVER"
    if not sysroot:
        defines["CMAKE_FIND_ROOT_PATH"] = str(_debian_root(build))
    return defines
