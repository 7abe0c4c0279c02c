"""The rule that each `native` method has an exported function, and that native code finds its classes."""

from collections import Counter
from fnmatch import fnmatchcase

from doit_cross.audit.contents import AuditedBinary
from doit_cross.audit.keep_rules import KeepRules
from doit_cross.audit.rules.context import Defect, RuleContext, Undecided, Verdicts, is_prefab, listed
from doit_cross.audit.targets import abi_name, is_app_package


def jni(context: RuleContext) -> Verdicts:
    natives = {method: path for path, method in context.file_set.natives}
    overloads = Counter(method.short_symbol for method in natives)
    by_abi: dict[str, list[AuditedBinary]] = {}
    for binary, _ in context.loadables():
        if binary.elf.is_library and not is_prefab(binary):
            by_abi.setdefault(abi_name(binary.elf), []).append(binary)
    if natives and not by_abi:
        if is_app_package(context.file_set):
            yield Defect("", "its classes have native methods, and it holds no library: pack one under jni/")
        elif not natives.keys() <= context.natives_with_libraries:  # a plain jar beside its AAR has the same ones
            yield Undecided(min(natives.values()), "it has native methods, but no library was given with it")
    for libraries in by_abi.values():
        exports = set[str]().union(*(library.elf.exports for library in libraries))
        library = max(libraries, key=_jni_exports)
        if not natives and _jni_exports(library):
            yield Undecided(library.path, "it is a JNI library, but no class with native methods was given with it")
        for method in natives:
            # A JVM would bind all overloads to the one function of the short name, with the wrong arguments.
            symbol = method.long_symbol if overloads[method.short_symbol] > 1 else method.short_symbol
            is_declared = any(fnmatchcase(method.java_name, glob) for glob in context.settings.registered)
            if is_declared or symbol in exports or method.long_symbol in exports:
                continue
            if "JNI_OnLoad" in exports and not context.policy.is_own_package:
                yield Undecided(library.path, f"{method.java_name} has no export, but JNI_OnLoad may register it")
            else:
                yield Defect(
                    library.path,
                    f'the native method {method.java_name} has no export: define {symbol} as extern "C" JNIEXPORT, '
                    "or if RegisterNatives binds it, add it to audit.registered",
                )
    yield from _shrunk_classes(context)


def _shrunk_classes(context: RuleContext) -> Verdicts:
    """Find the classes of an AAR that its libraries name, and that an app's shrinker would rename or remove."""
    classes, rules = context.file_set.classes, KeepRules(context.file_set.keep_rules)
    for binary, _ in context.loadables():
        named = (each for each in classes if f"/{each.name.partition('/')[2]}" in binary.class_names)
        lost = [each.name.replace("/", ".") for each in named if "/" in each.name and not rules.keeps(each, classes)]
        if lost and not is_prefab(binary):
            # An AAR that brings no rules at all leaves them to the app, or to another library.
            verdict = Defect if "proguard.txt" in context.file_set.sizes else Undecided
            yield verdict(
                binary.path,
                f"it looks up {listed(lost)} by name, and an app's shrinker may rename or remove that: "
                f"add `-keep class {min(lost)} {{ *; }}` to the AAR's proguard.txt (plugins.jni.proguard)",
            )


def _jni_exports(library: AuditedBinary) -> int:
    return sum(name.startswith(("Java_", "JNI_OnLoad")) for name in library.elf.exports)
