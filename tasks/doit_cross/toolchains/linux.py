"""Toolchains for this host and for ARM Linux, as Debian lays them out."""

from pathlib import Path

from doit_cross.api import Machine
from doit_cross.config.resolved import Build
from doit_cross.model.advice import install_advice
from doit_cross.model.variant import ABIS
from doit_cross.system.files import resolve
from doit_cross.toolchains.toolchain import Toolchain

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


def host_toolchain(build: Build, machine: Machine, *, by_variables: bool) -> Toolchain:
    defines = _clang(machine) if by_variables and build.variant.lang == "clang" else {}
    return Toolchain(defines=defines, system_libraries=C_LIBRARY)


def armlinux_toolchain(build: Build, machine: Machine, *, by_variables: bool) -> Toolchain:
    abi, choice = ABIS[build.variant.abi], build.settings.toolchain
    own_sysroot = resolve(build.root, choice.sysroot) if choice.sysroot else None
    debian_sysroot = Path("/usr", abi.gnu_triple)
    sysroot = own_sysroot or (debian_sysroot if (debian_sysroot / "lib/libc.so.6").exists() else Path("/"))
    folders = ("lib", f"lib/{abi.gnu_triple}", "usr/lib", f"usr/lib/{abi.gnu_triple}")
    return Toolchain(
        defines=_cross_variables(build, machine, own_sysroot, debian_sysroot) if by_variables else {},
        env=_pkg_config_variables(build, machine, own_sysroot, debian_sysroot) if by_variables else {},
        sysroot=sysroot,
        library_folders=tuple(sysroot / folder for folder in folders),
        system_libraries=C_LIBRARY,
        emulator=(abi.qemu, "-L", str(sysroot)),
    )


def _clang(machine: Machine) -> dict[str, str]:
    remedy = install_advice("clang")
    return {
        "CMAKE_C_COMPILER": str(machine.require("clang", remedy)),
        "CMAKE_CXX_COMPILER": str(machine.require("clang++", remedy)),
    }


def _pkg_config_variables(build: Build, machine: Machine, sysroot: Path | None, debian_root: Path) -> dict[str, str]:
    """Return the variables that keep pkg-config from offering this host's libraries to the cross compiler."""
    if machine.env("PKG_CONFIG_LIBDIR"):
        return {}
    triple = ABIS[build.variant.abi].gnu_triple
    roots = [resolve(build.root, root) for root in build.settings.toolchain.find_root]
    prefixes = [*roots, *([sysroot / "usr/local", sysroot / "usr", sysroot] if sysroot else [debian_root])]
    folders = [f"{prefix}/{name}/pkgconfig" for prefix in prefixes for name in (f"lib/{triple}", "lib", "share")]
    if sysroot:
        return {"PKG_CONFIG_LIBDIR": ":".join(folders), "PKG_CONFIG_SYSROOT_DIR": str(sysroot)}
    return {"PKG_CONFIG_LIBDIR": ":".join([*folders, f"/usr/lib/{triple}/pkgconfig", "/usr/share/pkgconfig"])}


def _cross_variables(build: Build, machine: Machine, sysroot: Path | None, debian_root: Path) -> dict[str, str]:
    abi, choice = ABIS[build.variant.abi], build.settings.toolchain
    defines = {"CMAKE_SYSTEM_NAME": "Linux", "CMAKE_SYSTEM_PROCESSOR": abi.processor}
    if "CMAKE_CXX_COMPILER" not in build.settings.cmake.defines:
        prefix = choice.prefix or f"{abi.gnu_triple}-"
        remedy = f"{install_advice(f'g++-{abi.gnu_triple}')}; or set toolchain.prefix"
        # clang takes its linker, C library and libstdc++ from this gcc, so both need it.
        defines["CMAKE_C_COMPILER"] = str(machine.require(f"{prefix}gcc", remedy))
        defines["CMAKE_CXX_COMPILER"] = str(machine.require(f"{prefix}g++", remedy))
        if build.variant.lang == "clang":
            triple = Path(prefix).name.removesuffix("-")
            defines |= _clang(machine) | {f"CMAKE_{lang}_COMPILER_TARGET": triple for lang in ("C", "CXX", "ASM")}
    if flags := _ARCH_FLAGS.get(abi.name):
        defines |= {f"CMAKE_{lang}_FLAGS_INIT": flags for lang in ("C", "CXX", "ASM")}
    if sysroot:
        defines["CMAKE_SYSROOT"] = str(sysroot)
    defines["CMAKE_FIND_ROOT_PATH_MODE_PROGRAM"] = "NEVER"
    if not sysroot:
        defines["CMAKE_FIND_ROOT_PATH"] = str(debian_root)
    return defines
