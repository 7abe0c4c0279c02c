"""The rules on the oldest system that must load a file."""

import re

from doit_cross.audit.contents import AuditedBinary
from doit_cross.audit.rules.context import Defect, RuleContext, Undecided, Verdicts, listed
from doit_cross.audit.systems import BIONIC_VERSIONS, LATE_BIONIC_SYMBOLS, RUNTIME_CEILINGS, is_c_library
from doit_cross.config.release import glibc_version
from doit_cross.elf.linkage import Linkage
from doit_cross.model.android import ANDROID_LIBRARIES

_NUMBERS = r"[0-9]{1,4}(?:\.[0-9]{1,4}){1,2}"
_NUMBERED = re.compile(rf"GLIBC_({_NUMBERS})")
_RUNTIME_VERSIONS = (("libstdc++.so.6", "GLIBCXX"), ("libstdc++.so.6", "CXXABI"), ("libgcc_s.so.1", "GCC"))
_NAMED = {"GLIBC_ABI_DT_RELR": "2.36"}


def api_floor(context: RuleContext) -> Verdicts:
    for binary, target in context.loadables():
        # Where no flag names the system, a level that was asked for is never passed over in silence.
        is_asked = not context.policy.os and not context.policy.is_own_package and target.min_api is not None
        if target.system != "android" and not (is_asked and binary.elf.android_api):
            if is_asked:
                yield Undecided(binary.path, "it seems to be for Linux, which has no API levels: pass --arm_os")
            continue
        if target.min_api is None:
            yield Undecided("", "nothing says which API level must load it: pass --min-api")
            continue
        min_api, elf = target.min_api, binary.elf
        shipped = context.libraries_beside(binary)
        system = [name for name in elf.needed if name in ANDROID_LIBRARIES and name not in shipped]
        causes = [f"it was built for API {elf.android_api}"] if (elf.android_api or 0) > min_api else []
        causes += [
            f"{name} came with API {ANDROID_LIBRARIES[name]}" for name in system if ANDROID_LIBRARIES[name] > min_api
        ]
        late, is_certain = _late_imports(context, binary, system, min_api)
        causes += [f"it uses {listed(late)}"] if late else []
        if causes:
            remedy = f"build it with -DANDROID_PLATFORM=android-{min_api}, or raise the lowest level (--min-api)"
            yield Defect(
                binary.path, f"it cannot be relied on to load at API {min_api}, as {' and '.join(causes)}: {remedy}"
            )
        elif not is_certain and elf.android_api is None:
            yield Undecided(
                binary.path, f"it does not say which API level it is for, and no NDK has stubs for {min_api}"
            )


def _late_imports(
    context: RuleContext, binary: AuditedBinary, system: list[str], min_api: int
) -> tuple[set[str], bool]:
    """Return the imports that are newer than `min_api`, and whether that list is sure to be complete."""
    elf = binary.elf
    names = {each.name for each in elf.imports} - context.exports_beside(binary)
    late = {each.name for each in elf.imports if BIONIC_VERSIONS.get(each.version, 0) > min_api}
    then, now = ([context.sysroots.library(name, elf, "android", api) for name in system] for api in (min_api, None))
    if all(then):
        gone = names.difference(*(stub.exports for stub in then if stub))
        return late | {name for name in gone if any(stub and name in stub.exports for stub in now)}, True
    return late | {name for name in names if LATE_BIONIC_SYMBOLS.get(name, 0) > min_api}, not names


def glibc_needs(elf: Linkage) -> dict[str, tuple[int, ...]]:
    """Return each glibc symbol version that a file needs, with its numbers."""
    names = [name for library, names in elf.versions_needed.items() if is_c_library(library) for name in names]
    numbers = {name: match[1] if (match := _NUMBERED.fullmatch(name)) else _NAMED.get(name) for name in names}
    return {name: glibc_version(number) for name, number in numbers.items() if number}


def dotted(version: tuple[int, ...]) -> str:
    return ".".join(map(str, version))


def _runtime_floor(context: RuleContext, binary: AuditedBinary, glibc: tuple[int, ...]) -> Verdicts:
    """Hold a file's use of the system's libstdc++ and libgcc to what the systems with that glibc have."""
    ceilings = RUNTIME_CEILINGS[max((each for each in RUNTIME_CEILINGS if each <= glibc), default=(2, 5))]
    for (library, prefix), ceiling in zip(_RUNTIME_VERSIONS, ceilings if glibc else (), strict=False):
        needed = () if library in context.libraries_beside(binary) else binary.elf.versions_needed.get(library, ())
        numbers = {name: match[1] for name in needed if (match := re.fullmatch(rf"{prefix}_({_NUMBERS})", name))}
        if newer := [name for name, number in numbers.items() if glibc_version(number) > glibc_version(ceiling)]:
            late = [f"{each.name}@{each.version}" for each in binary.elf.imports if each.version in newer]
            yield Defect(
                binary.path,
                f"it needs {listed(newer)} of {library}, and systems with glibc {dotted(glibc)} may have only "
                f"{prefix}_{ceiling}, for {listed(late or newer)}: link with -static-libstdc++ -static-libgcc, "
                "or build with an older compiler",
            )


def glibc_floor(context: RuleContext) -> Verdicts:
    unlimited = []
    for binary, target in context.loadables():
        needs = glibc_needs(binary.elf)
        if target.system != "android":
            yield from _runtime_floor(context, binary, target.max_glibc)
        if target.system == "android" or not needs:
            continue
        newest, limit = max(needs.values()), target.max_glibc or context.policy.sysroot_glibc
        if not limit:
            unlimited.append(newest)
        elif newest > limit:
            versions = [name for name, version in needs.items() if version > limit]
            late = [f"{each.name}@{each.version}" for each in binary.elf.imports if each.version in versions]
            yield Defect(
                binary.path,
                f"it needs glibc {dotted(newest)}, over {dotted(limit)}, for {listed(late or versions)}: "
                "build against an older one with --sysroot (toolchain.sysroot), or raise --max-glibc",
            )
    if unlimited:
        yield Undecided(
            "", f"it needs glibc {dotted(max(unlimited))}, and no limit is set (--max-glibc, audit.max_glibc)"
        )
