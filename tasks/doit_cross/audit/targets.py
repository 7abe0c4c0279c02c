"""Inferring each binary's target platform from its package, the policy, its folder and its own headers."""

import platform
import posixpath
import re

from msgspec import Struct

from doit_cross.audit.contents import AuditedBinary, FileSet
from doit_cross.audit.policy import Policy
from doit_cross.audit.systems import is_c_library, is_musl_library
from doit_cross.config.release import glibc_version
from doit_cross.elf.linkage import Linkage
from doit_cross.model.android import ANDROID_LIBRARIES
from doit_cross.model.variant import ABIS

_ANDROID_ABIS = {"arm64-v8a": "armv8", "armeabi-v7a": "armv7", "x86_64": "x86_64", "x86": "x86"}
_ABI_FOLDER = re.compile(r"(?:^|/)(?:(?:jni|jniLibs|libs?)/|android\.)(arm64-v8a|armeabi-v7a|x86_64|x86)/[^/]+$")
_NATIVE_FOLDER = r"(jni|lib|(?!assets/|res/)\w+/lib)/[^/]+/"
_PROCESSORS = {
    "aarch64": ("armv8",), "arm64_v8a": ("armv8",), "armeabi_v7a": ("armv7",), "armv7l": ("armv7", "armv7hf"),
    "arm": ("armv7", "armv7hf"), "x86_64": ("x86_64",), "i686": ("x86",), "x86": ("x86",),
}  # fmt: skip
_OLD_MANYLINUX = {"manylinux1": "2.5", "manylinux2010": "2.12", "manylinux2014": "2.17"}
_FIRST_64_BIT_API = 21
_ONLY_ON_ANDROID = {"libc++_shared.so", *ANDROID_LIBRARIES} - {"libc.so"}


class TargetPlatform(Struct, frozen=True, kw_only=True):
    """The system, ABIs and oldest versions that a binary must run on."""

    system: str = ""
    """`android`, `linux`, or empty where nothing says."""
    abis: tuple[str, ...] = ()
    abi_source: str = ""
    """What names those ABIs, for messages."""
    is_labelled: bool = False
    """Whether its folder or its wheel's tag names them."""
    min_api: int | None = None
    max_glibc: tuple[int, ...] = ()
    is_musl: bool = False
    linux_tag: str = ""
    """`manylinux` or `musllinux`, for a file in such a wheel."""


def host_abis() -> tuple[str, ...]:
    return _PROCESSORS.get(platform.machine(), ())


def is_app_package(file_set: FileSet) -> bool:
    return file_set.package.endswith((".aar", ".apk", ".aab"))


def is_in_abi_folder(file_set: FileSet, binary: AuditedBinary) -> bool:
    """Return whether a file is where an AAR, an APK or a bundle keeps native libraries, and not among its assets."""
    return is_app_package(file_set) and bool(re.match(_NATIVE_FOLDER, binary.path))


def is_installed_by_android(binary: AuditedBinary) -> bool:
    """Return whether a file of an app package reaches the one folder in which the app's libraries are looked for."""
    return bool(re.fullmatch(rf"{_NATIVE_FOLDER}lib[^/]*\.so", binary.path))


def android_name(name: str) -> str:
    """Turn a library's name into one that Android installs: `libx.so` for `libx.so.1` or `x.so`."""
    return f"lib{name.removeprefix('lib').partition('.so')[0]}.so"


def wheel_platforms(file_set: FileSet) -> list[str]:
    return tag[-1].split(".") if (tag := _wheel_tag(file_set)) else []


def wheel_abi(file_set: FileSet) -> str:
    """Return the ABI part of a wheel's tag, such as `cp313` or `abi3`. Empty for anything but a wheel."""
    return tag[1] if (tag := _wheel_tag(file_set)) else ""


def _wheel_tag(file_set: FileSet) -> list[str]:
    parts = posixpath.basename(file_set.package).removesuffix(".whl").split("-")
    return parts[-3:] if file_set.package.endswith(".whl") and len(parts) >= 5 else []


def fits(elf: Linkage, abi: str) -> bool:
    wrong_floats = {"armv7": "hard", "armv7hf": "soft"}.get(abi)
    is_machine = (elf.machine, elf.bits) == (ABIS[abi].elf_machine, ABIS[abi].bits)
    return is_machine and elf.little_endian and elf.float_abi != wrong_floats


def abi_name(elf: Linkage) -> str:
    unknown = f"{elf.machine}, {elf.bits}-bit, {'little' if elf.little_endian else 'big'}-endian"
    return next((abi for abi in ABIS if fits(elf, abi)), unknown)


def uses_musl(elf: Linkage) -> bool:
    """Return whether a file is linked to musl. That may be called libc.so as Android's is, but has no versions."""
    if any(map(is_musl_library, (*elf.needed, elf.soname, posixpath.basename(elf.interpreter)))):
        return True
    is_androids = elf.android_api is not None or elf.interpreter or "libc.so" in elf.versions_needed
    return "libc.so" in elf.needed and not is_androids and not (_ONLY_ON_ANDROID & set(elf.needed))


def detected_system(elf: Linkage) -> str:
    """Return the system that a file's own headers say it was built for, or an empty string."""
    if "/ld-" in elf.interpreter or any(map(is_c_library, (*elf.needed, elf.soname))) or uses_musl(elf):
        return "linux"
    if elf.android_api is not None or elf.interpreter.startswith("/system/"):
        return "android"
    return "android" if {"libc.so", *_ONLY_ON_ANDROID} & set(elf.needed) else ""


def targets_of(file_set: FileSet, policy: Policy) -> dict[str, TargetPlatform]:
    """Return each binary's target platform, by its path."""
    tags, settings = wheel_platforms(file_set), policy.settings
    declared = re.findall(r"minSdkVersion\s*=\s*[\"']([0-9]{1,4})[\"']", file_set.android_manifest)
    declared += re.findall(r"\bandroid_([0-9]{1,4})_", " ".join(tags))
    min_api = min([*map(int, declared), *filter(None, [settings.min_api])], default=None)
    max_glibc = min(map(glibc_version, filter(None, [settings.max_glibc, *map(_glibc_of_tag, tags)])), default=())
    stated = _stated_system(file_set, policy)
    detected = {detected_system(binary.elf) for binary in file_set.binaries} - {""}
    by_limit = {(True, False): "android", (False, True): "linux"}.get((min_api is not None, bool(max_glibc)), "")
    likely = detected.pop() if len(detected) == 1 else by_limit
    linux_tag = next((name for name in ("manylinux", "musllinux") if any(tag.startswith(name) for tag in tags)), "")
    targets = {}
    for binary in file_set.binaries:
        folder = _ABI_FOLDER.search(binary.path)
        system = stated or ("android" if folder and "arm" in folder[1] else detected_system(binary.elf) or likely)
        labelled, source = _label(binary, tags)
        targets[binary.path] = TargetPlatform(
            system=system,
            abis=labelled or policy.abis or _abis_of_system(policy.os, system),
            abi_source=source or "the target",
            is_labelled=bool(labelled),
            min_api=max(min_api, _FIRST_64_BIT_API) if min_api and binary.elf.bits == 64 else min_api,
            max_glibc=max_glibc,
            is_musl=system == "linux" and (linux_tag == "musllinux" or (not linux_tag and uses_musl(binary.elf))),
            linux_tag=linux_tag,
        )
    return targets


def _stated_system(file_set: FileSet, policy: Policy) -> str:
    tags = wheel_platforms(file_set)
    if is_app_package(file_set) or any(tag.startswith("android") for tag in tags):
        return "android"
    if any(tag.startswith(("manylinux", "musllinux")) for tag in tags):  # Termux tags its wheels plain `linux`
        return "linux"
    return {"android": "android", "armlinux": "linux", "host": "linux"}.get(policy.os, "")


def _label(binary: AuditedBinary, tags: list[str]) -> tuple[tuple[str, ...], str]:
    if folder := _ABI_FOLDER.search(binary.path):
        return (_ANDROID_ABIS[folder[1]],), f"its folder {folder[1]}"
    for processor, abis in _PROCESSORS.items():
        if tags and tags[0].endswith(f"_{processor}"):
            return abis, f"the wheel's tag {tags[0]}"
    return (), ""


def _abis_of_system(asked: str, system: str) -> tuple[str, ...]:
    if system == "android":
        return tuple(_ANDROID_ABIS.values())
    return {"armlinux": ("armv8", "armv7", "armv7hf"), "host": host_abis()}.get(asked, ())


def _glibc_of_tag(tag: str) -> str:
    match = re.match(r"manylinux_([0-9]{1,4})_([0-9]{1,4})_", tag)
    return f"{match[1]}.{match[2]}" if match else _OLD_MANYLINUX.get(tag.partition("_")[0], "")
