"""The rules on the libraries and symbols that a file needs from other files and from the system."""

import re

from doit_cross.audit.contents import AuditedBinary
from doit_cross.audit.rules.context import Defect, RuleContext, Undecided, Verdicts, is_prefab, listed
from doit_cross.audit.rules.search import unreachable
from doit_cross.audit.systems import (
    ANDROID_CXX_RUNTIMES,
    NODE_API,
    PYTHON_API,
    host_symbols,
    is_c_library,
    is_python_library,
)
from doit_cross.audit.targets import (
    TargetPlatform,
    android_name,
    is_app_package,
    is_in_abi_folder,
    is_installed_by_android,
    wheel_abi,
)
from doit_cross.elf.linkage import Linkage
from doit_cross.model.android import ANDROID_LIBRARIES

_SHARED_STL = "libc++_shared.so"
_RUNTIME_SYMBOLS = {"__cxa_throw", "__gxx_personality_v0", "__cxa_begin_catch"}
_CXX_MEMBER = re.compile(r"_Z(?!n[wa]|d[la]|St7nothrow)")  # all of C++ but `new` and `delete`


def needed(context: RuleContext) -> Verdicts:
    for binary, target in context.loadables():
        loader = binary.elf.interpreter
        is_foreign = loader and target.system and loader.startswith("/system/") != (target.system == "android")
        if is_foreign and not context.on_system(loader.rpartition("/")[2], target):
            yield Defect(binary.path, f"its loader {loader} is not on {_title(target)}: {_toolchain_remedy(target)}")
        shipped = context.libraries_beside(binary)
        for name in binary.elf.needed:
            if "/" in name:
                remedy = f"link that library with -Wl,-soname,{name.rpartition('/')[2]}, and then this file again"
                yield Defect(binary.path, f"it needs {name} by its path: {remedy}")
            elif name not in shipped and not context.on_system(name, target):
                problem = f"it needs {name}, which is neither shipped for its ABI nor a system library"
                yield Defect(binary.path, f"{problem}: {_needed_remedy(context, binary, target, name)}")
            elif _is_lost_in_app(context, binary, name) and not context.on_system(name, target):
                problem = f"it needs {name}, which is shipped as {shipped[name].path}, where no app will find it"
                yield Defect(binary.path, f"{problem}: {_app_remedy(name)}")
    yield from unreachable(context)


def _is_lost_in_app(context: RuleContext, user: AuditedBinary, name: str) -> bool:
    copies = (each for each in context.beside(user) if name in each.names)
    return is_in_abi_folder(context.file_set, user) and not any(map(is_installed_by_android, copies))


def _app_remedy(name: str) -> str:
    if name == android_name(name):
        return "put it beside this file"
    return f"Android installs only lib*.so, so link it with -Wl,-soname,{android_name(name)}, and then this file again"


def _title(target: TargetPlatform) -> str:
    return target.system.capitalize()


def _toolchain_remedy(target: TargetPlatform) -> str:
    if target.system == "android":
        return "build it against the NDK's own sysroot, with --arm_os=android"
    return "build it for Linux, with --arm_os=armlinux"


def _needed_remedy(context: RuleContext, binary: AuditedBinary, target: TargetPlatform, name: str) -> str:
    if target.linux_tag and (is_c_library(name) or name == "libc.so"):
        return f"build it against the C library that the tag {target.linux_tag} stands for, or change the tag"
    if target.is_musl and name in ("libstdc++.so.6", "libgcc_s.so.1"):
        return "ship it, or link with -static-libstdc++ -static-libgcc"
    if is_c_library(name) or name in (*ANDROID_LIBRARIES, "libstdc++.so.6", "libgcc_s.so.1"):
        return _toolchain_remedy(target)
    if is_python_library(name) and target.system == "android" and (abi := wheel_abi(context.file_set)):
        return f"link to the libpython that the tag {abi} stands for, which for abi3 is libpython3.so"
    if is_app_package(context.file_set) and name != android_name(name):
        return _app_remedy(name)
    for other in context.beside(binary):
        if other.elf.soname == name:
            return f"ship {other.path} under that name, which is its SONAME"
    return "ship it, drop it with -Wl,--as-needed, or if your devices have it, add it to audit.system_libraries"


def unresolved(context: RuleContext) -> Verdicts:
    remedy = "link the library that defines it; -Wl,--no-undefined makes the linker say so"
    for binary, target in context.loadables():
        shipped = context.libraries_beside(binary)
        for name, versions in binary.elf.versions_needed.items():
            defined = shipped[name].elf.versions_defined if name in shipped else None
            if defined and (absent := set(versions) - defined):
                problem = f"it needs version {listed(absent)} of {name}, which the shipped one lacks"
                yield Defect(binary.path, f"{problem}: ship the library that it was linked to")
        if not (missing := _not_shipped(context, binary, target)):
            continue
        libraries, unknown = _system_closure(context, binary, target)
        missing = missing.difference(*(library.exports for library in libraries))
        # Android's public libraries are all C.
        certain = (
            {name for name in missing if _CXX_MEMBER.match(name)} if unknown <= ANDROID_LIBRARIES.keys() else set()
        )
        if certain := certain if unknown else missing:
            yield Defect(binary.path, f"nothing shipped or on the system defines {listed(certain)}: {remedy}")
        if doubtful := missing - certain:
            problem = f"{listed(doubtful)} may come from {listed(unknown)}, of which there is no copy here"
            yield Undecided(binary.path, problem + (": set ANDROID_NDK_HOME" if target.system == "android" else ""))


def _not_shipped(context: RuleContext, binary: AuditedBinary, target: TargetPlatform) -> set[str]:
    """Return the imports that no shipped file defines.

    One with a system library's version is known to be in that library, and is left out.
    """
    missing = {
        each.name for each in binary.elf.imports if not (each.library and context.on_system(each.library, target))
    }
    missing = missing - context.exports_beside(binary)
    # A module calls back into the program that loads it. For Python on Android, that takes a link to libpython.
    links_python = any(is_python_library(name) and context.on_system(name, target) for name in binary.elf.needed)
    supplied = PYTHON_API if links_python else host_symbols(binary.path, binary.elf.exports)
    if supplied and (links_python or supplied is not PYTHON_API or target.system != "android"):
        return {name for name in missing if not supplied.match(name)}
    return missing


def _system_closure(
    context: RuleContext, binary: AuditedBinary, target: TargetPlatform
) -> tuple[list[Linkage], set[str]]:
    """Return the system libraries that load with a file: those that can be read here, and the others' names."""
    shipped, found, unknown = context.libraries_beside(binary), [], set()
    waiting, seen, system = list(binary.elf.needed), set(), "musl" if target.is_musl else target.system
    while waiting:
        name = waiting.pop()
        if name in seen:
            continue
        seen.add(name)
        if name in shipped:
            waiting += shipped[name].elf.needed
        elif context.on_system(name, target) and not is_python_library(name):
            if library := context.sysroots.library(name, binary.elf, system):
                found.append(library)
                waiting += library.needed
            else:
                unknown.add(name)
    # Every process has the C library, whether or not this file names it.
    c_library = context.sysroots.library(
        "libc.so" if system in ("android", "musl") else "libc.so.6", binary.elf, system
    )
    return [*found, *filter(None, [c_library])], unknown


def stl(context: RuleContext) -> Verdicts:
    remedy = 'build all with -DANDROID_STL=c++_shared (android.stl = "c++_shared")'
    for binary, target in context.loadables():
        if target.system != "android" or binary.names & ANDROID_CXX_RUNTIMES:
            continue
        shipped = context.libraries_beside(binary)
        for name in sorted(ANDROID_CXX_RUNTIMES.intersection(binary.elf.needed) - shipped.keys()):
            if not context.on_system(name, target):
                yield Defect(
                    binary.path, f"it needs {name}, which no device has: ship it, or use -DANDROID_STL=c++_static"
                )
        if not binary.elf.is_library or is_prefab(binary):
            continue
        others = _runtimes(context, binary) - {_runtime(binary)}
        if _runtime(binary) and _runtime(binary) != _SHARED_STL and others:
            problem = f"its C++ runtime is {_runtime(binary)}, and an app that loads it also gets {listed(others)}"
            yield Defect(binary.path, f"{problem}: {remedy}")
        elif is_app_package(context.file_set) and binary.elf.exports & _RUNTIME_SYMBOLS:
            problem = "it exports its static C++ runtime, which will clash with the app's"
            yield Defect(binary.path, f"{problem}: link with -Wl,--exclude-libs,ALL, or {remedy}")


def _runtime(library: AuditedBinary) -> str:
    """Return the C++ runtime that a library uses, or an empty string."""
    # Node's modules share no C++ with one another, and an npm package holds one for each kind of host.
    if library.names & ANDROID_CXX_RUNTIMES or host_symbols(library.path, library.elf.exports) is NODE_API:
        return ""
    if library.elf.holds_cxx_runtime or library.elf.exports & _RUNTIME_SYMBOLS:
        return f"a copy inside {library.path.rpartition('/')[2]}"
    return min(ANDROID_CXX_RUNTIMES.intersection(library.elf.needed), default="")


def _runtimes(context: RuleContext, binary: AuditedBinary) -> set[str]:
    return {_runtime(other) for other in context.beside(binary) if other.elf.is_library} - {""}
