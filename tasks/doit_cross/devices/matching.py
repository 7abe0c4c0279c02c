"""Checks of whether a device can run a variant or a program."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from fnmatch import fnmatchcase

from doit_cross.config.resolved import Build
from doit_cross.devices.base import Device
from doit_cross.elf.binary import Binary
from doit_cross.model.device import DeviceInfo, Requirement
from doit_cross.model.errors import UsageError, did_you_mean
from doit_cross.model.variant import ABIS
from doit_cross.system.processes import capture
from doit_cross.toolchains import Toolchain

_NDK_NAMES = {abi.elf_machine: abi.ndk_name for abi in ABIS.values()}
_UNAME = {
    "EM_AARCH64": "aarch64.*|arm64|armv8l",
    "EM_ARM": "armv[7-9].*|aarch64.*",
    "EM_X86_64": "x86_64|amd64",
    "EM_386": "i.86|x86_64",
}
_32_BIT_LOADER = {"EM_ARM": r"ld-.*(arm|\.so\.3).*|linker", "EM_386": r"ld-linux\.so\.2|ld-musl-i386.*|linker"}


def program_incompatibility(info: DeviceInfo, binary: Binary, cpu_features: Iterable[str] = ()) -> str:
    """Return why the device cannot run the program, or "" if it can."""
    if info.is_qemu:
        return "the program is for Android, and qemu has no Android" if _is_for_android(binary) else ""
    abi = _NDK_NAMES.get(binary.machine, binary.machine)
    if not _has_machine(info, binary):
        return f"the program is for {abi}, and {info.name} runs {', '.join(info.abis) or info.machine}"
    if binary.android_api and info.api_level and binary.android_api > info.api_level:
        return f"the program needs API level {binary.android_api}, and {info.name} has {info.api_level}"
    if _lacks_interpreter(info, binary.interpreter):
        has = ", ".join(info.interpreters) or "none"
        return f"the program needs the ELF interpreter {binary.interpreter}, and {info.name} has {has}"
    if info.cpu_features is not None and (lacking := sorted(set(cpu_features) - info.cpu_features)):
        has = " ".join(sorted(info.cpu_features))
        return f"the program needs the CPU features {', '.join(lacking)}, and {info.name} has only: {has}"
    return ""


def _is_for_android(binary: Binary) -> bool:
    return binary.interpreter.startswith("/system/bin/")


def _has_machine(info: DeviceInfo, binary: Binary) -> bool:
    listed = _NDK_NAMES.get(binary.machine) in info.abis
    if info.abis and (listed or _is_for_android(binary)):
        return listed
    if info.machine and not re.fullmatch(_UNAME.get(binary.machine, ".*"), info.machine):
        return False
    if binary.interpreter:
        return True
    # Many 64-bit CPUs cannot run 32-bit code. For a static program, a 32-bit loader is the only sign that one can.
    if binary.bits == 32 and "64" in info.machine:
        loader = _32_BIT_LOADER.get(binary.machine, ".*")
        return any(re.fullmatch(loader, path.rpartition("/")[2]) for path in info.interpreters)
    return True


def _lacks_interpreter(info: DeviceInfo, interpreter: str) -> bool:
    """Return whether the interpreter is known to be missing. A device's description lists only the usual places."""
    is_listed_place = re.fullmatch(r"/lib(64)?/ld-[^/]*\.so[^/]*|/system/bin/linker(64)?", interpreter)
    return bool(is_listed_place) and interpreter not in info.interpreters


def variant_incompatibility(device: Device, build: Build, toolchain: Toolchain) -> str:
    """Return why the device cannot run this variant, or "" if it can."""
    info, variant = device.info, build.variant
    if info.is_qemu:
        if not toolchain.emulator:
            return (
                f"qemu runs armlinux programs, and {build.name} is for {'this host' if variant.is_host else 'Android'}"
            )
    elif variant.os == "android":
        abi, api_level = ABIS[variant.abi].ndk_name, build.settings.android.api_level
        if abi not in info.abis:
            has = f"runs {', '.join(info.abis)}" if info.abis else f"is {info.machine} Linux"
            return f"{build.name} is for Android on {abi}, and {info.name} {has}"
        if info.api_level is not None and info.api_level < api_level:
            return f"{build.name} needs API level {api_level}, and {info.name} has {info.api_level}"
    for need in device.unmet(build.additions.requirements) if build.additions.requirements else ():
        return f"{build.name} needs {need.what}, which {info.name} lacks{f' ({need.remedy})' if need.remedy else ''}"
    return ""


def unknown_cpu(info: DeviceInfo, toolchain: Toolchain) -> UsageError | None:
    """Return the error if qemu rejects the device's CPU. Its exit code would otherwise be taken for each test's."""
    qemu = toolchain.emulator[0]
    complaint = capture([qemu, "-cpu", info.qemu_cpu, os.devnull], timeout=60).err.strip()
    if not complaint or os.devnull in complaint:  # it got as far as the program
        return None
    known = re.findall(r"^ +(\S+)", capture([qemu, "-cpu", "help"], timeout=60).out, re.MULTILINE)
    model = info.qemu_cpu.partition(",")[0]
    return UsageError(complaint, "check the CPU's properties" if model in known else did_you_mean(model, known))


def unmet_requirements(
    info: DeviceInfo, requirements: Sequence[Requirement], any_exists: Callable[[tuple[str, ...]], bool]
) -> list[Requirement]:
    def holds(need: Requirement) -> bool:
        known = info.properties
        return (
            (need.min_api is None or (info.api_level or 0) >= need.min_api)
            and all(key in known and fnmatchcase(known[key], value) for key, value in need.properties.items())
            and (not need.any_file or any_exists(need.any_file))
        )

    return [need for need in requirements if not holds(need)]
