"""The rules that need only one file's headers."""

import re

from doit_cross.audit.contents import AuditedBinary
from doit_cross.audit.policy import matches
from doit_cross.audit.rules.context import Defect, RuleContext, Undecided, Verdicts, is_prefab, listed
from doit_cross.audit.targets import (
    abi_name,
    android_name,
    fits,
    is_app_package,
    is_in_abi_folder,
    is_installed_by_android,
    wheel_abi,
    wheel_platforms,
)
from doit_cross.config.release import byte_count
from doit_cross.elf.closure import unversioned
from doit_cross.model.android import ANDROID_LIBRARIES

_FROM_ORIGIN = re.compile(r"\$(ORIGIN|\{ORIGIN\})(/|$)")


def abi(context: RuleContext) -> Verdicts:
    for binary in context.dsp_code:
        yield Undecided(binary.path, "it is code for a DSP, to which no rule applies")
    for binary in context.binaries:
        target = context.targets[binary.path]
        wrong = [elf for elf in binary.objects or [binary.elf] if not any(fits(elf, each) for each in target.abis)]
        if wheel_platforms(context.file_set) == ["any"]:
            yield Defect(binary.path, "it is machine code in a wheel tagged `any`: give the wheel its platform's tag")
        elif not target.abis:
            yield Undecided("", "nothing says which ABI is meant: pass --arm_abi")
        elif wrong:
            built, meant = listed(map(abi_name, wrong)), " or ".join(target.abis)
            yield Defect(
                binary.path,
                f"it holds code for {built}, but {target.abi_source} means {meant}: "
                f"build it with --arm_abi={target.abis[0]}, or leave it out",
            )
    # Files that are right for their folders may still not be the ones that were asked for.
    labels = {each for target in context.targets.values() if target.is_labelled for each in target.abis}
    if (
        labels
        and context.policy.abis
        and not any(fits(b.elf, each) for b in context.binaries for each in context.policy.abis)
    ):
        asked = ",".join(context.policy.abis)
        yield Defect(
            "", f"it is labelled for {listed(labels)}, and has nothing for {asked}: build with --arm_abi={asked}"
        )


def soname(context: RuleContext) -> Verdicts:
    for binary, target in context.loadables():
        name = binary.path.rpartition("/")[2]
        is_in_wheel = wheel_abi(context.file_set) and target.system == "android"
        if "/" in binary.elf.soname:
            yield Defect(binary.path, f"its SONAME {binary.elf.soname} is a path: link with -Wl,-soname,{name}")
        elif binary.elf.is_library and not binary.elf.soname and not context.is_module(binary):
            yield Defect(
                binary.path,
                f"it has no SONAME, so its users will look for it where it was built: link with -Wl,-soname,{name}",
            )
        elif is_in_abi_folder(context.file_set, binary) and not is_installed_by_android(binary):
            yield Defect(
                binary.path,
                "Android installs only files named lib*.so that lie directly in an ABI's folder: "
                f"give it such a name, and link it with -Wl,-soname,{android_name(name)}",
            )
        elif binary.elf.soname in ANDROID_LIBRARIES and (is_in_wheel or is_in_abi_folder(context.file_set, binary)):
            yield Defect(
                binary.path,
                f"Android has a {binary.elf.soname} too, and an app that has loaded that one never gets this one: "
                "link it statically, or give it another OUTPUT_NAME",
            )
        elif _lacks_its_soname(context, binary):
            yield Defect(
                binary.path,
                f"whatever links to it will ask for its SONAME {binary.elf.soname}, and no such file is shipped: "
                f"ship it under that name too, or link it with -Wl,-soname,{name}",
            )


def _lacks_its_soname(context: RuleContext, binary: AuditedBinary) -> bool:
    """Return whether a library that others may link to is shipped only under other names than its SONAME."""
    if not (binary.elf.is_library and binary.elf.soname and binary.has_place) or context.is_module(binary):
        return False
    if wheel_abi(context.file_set) or (is_app_package(context.file_set) and not is_prefab(binary)):
        return False  # nothing outside links to these
    if not context.policy.is_own_package and unversioned(binary.elf.soname) not in map(unversioned, binary.names):
        return False  # it may be a renamed plugin
    is_needed = any(binary.elf.soname in each.elf.needed for each in context.beside(binary))  # `needed` says so
    return not is_needed and binary.elf.soname not in context.libraries_beside(binary)


def textrel(context: RuleContext) -> Verdicts:
    for binary, target in context.loadables():
        if binary.elf.text_relocations:
            yield Defect(
                binary.path,
                "it has text relocations, which Android and hardened Linux refuse: compile with -fPIC, "
                "and link with -Wl,-z,text to be told which object has them",
            )
        elif binary.elf.writable_code and target.system == "android":
            yield Defect(
                binary.path, "a segment is writable and executable, which Android refuses: link without -Wl,-N"
            )


def rpath(context: RuleContext) -> Verdicts:
    for binary, target in context.loadables():
        elf = binary.elf
        if folders := [
            each or "the working folder" for each in (*elf.rpath, *elf.runpath) if not _FROM_ORIGIN.match(each)
        ]:
            yield Defect(
                binary.path,
                f"it looks for libraries in {listed(folders)}, outside the package: "
                "link with -Wl,-rpath,'$ORIGIN' (CMAKE_INSTALL_RPATH), or with none (-DCMAKE_SKIP_RPATH=ON)",
            )
        elif elf.rpath and not elf.runpath and target.system == "android":
            yield Defect(binary.path, "it has an RPATH, which Android ignores: link with -Wl,--enable-new-dtags")


def exec_stack(context: RuleContext) -> Verdicts:
    remedy = "link with -Wl,-z,noexecstack"
    for binary, target in context.loadables():
        elf = binary.elf
        if elf.executable_stack:
            yield Defect(binary.path, f"it asks for an executable stack: {remedy}")
        elif elf.executable_stack is None and elf.machine != "EM_AARCH64" and target.system != "android":
            yield Defect(binary.path, f"it has no GNU_STACK header, so Linux makes its stack executable: {remedy}")


def debug_info(context: RuleContext) -> Verdicts:
    for binary in context.binaries:
        if size := sum(elf.debug_bytes for elf in binary.objects or [binary.elf]):
            flag = "--strip-unneeded" if binary.elf.is_loadable else "--strip-debug"
            yield Defect(
                binary.path, f"{size} of its {binary.size} bytes are debug information: run strip {flag} on it"
            )


def size(context: RuleContext) -> Verdicts:
    for glob, budget in context.settings.max_size.items():
        for path, actual in context.file_set.sizes.items():
            if matches(path, [glob]) and actual > byte_count(budget):
                yield Defect(
                    path,
                    f"it has {actual} bytes, over its budget of {budget}: "
                    "build with -Os and -Wl,--gc-sections, or raise audit.max_size",
                )


def unreadable(context: RuleContext) -> Verdicts:
    for problem in context.file_set.problems:
        yield Defect(problem.file, problem.message)
    for binary, target in context.loadables():
        if target.system == "android" and binary.elf.is_library and not binary.elf.has_sections:
            yield Defect(
                binary.path, "it has no section headers, which Android insists on: strip with --strip-unneeded"
            )
