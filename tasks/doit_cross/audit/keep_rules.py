"""The rules with which an AAR keeps its classes from an app's shrinker, R8 or ProGuard."""

import re
from typing import NamedTuple

from doit_cross.audit.classes import JavaClass

_RULE = re.compile(
    r"-keep(?P<with_members>classeswithmember(?:s|names)|)(?:names)?\b(?P<options>(?:\s*,\s*\w+)*)\s+"
    r"(?:@(?!interface\b)(?P<annotation>\S+)\s+)?(?:!?(?:public|final|abstract)\s+)*!?(?:class|@?interface|enum)\s+"
    r"(?P<names>[^\s,{]+(?:\s*,\s*[^\s,{]+)*)[^{-]*(?:\{(?P<members>[^}]*)\})?"
)
_FOR_EVERY_APP = """
    -keepclasseswithmembernames,includedescriptorclasses class * { native <methods>; }
    -keep @androidx.annotation.Keep class *
    -keep @android.support.annotation.Keep class *
    -keepclasseswithmembers class * { @androidx.annotation.Keep <methods>; }
"""
"""What the Android Gradle plugin's own rules keep."""
_WILDCARDS = {"**": ".*", "*": "[^.]*", "?": "[^.]"}


class _Rule(NamedTuple):
    """One rule that keeps the names of classes."""

    names: list[str]
    annotation: str
    members: str
    """The members that a class must have. Empty if it needs none."""


class KeepRules:
    """Decides whether a class keeps its name. A condition such as `extends` is taken to hold."""

    def __init__(self, text: str) -> None:
        self._rules = [
            _Rule(
                re.split(r"\s*,\s*", found["names"]),
                found["annotation"] or "",
                found["members"] or "" if found["with_members"] else "",
            )
            for found in _RULE.finditer(re.sub(r"#.*", "", text) + _FOR_EVERY_APP)
            if "allowobfuscation" not in found["options"]
        ]

    def keeps(self, java_class: JavaClass, all_classes: list[JavaClass]) -> bool:
        descriptors = (method.descriptor for each in all_classes for method in each.natives)
        if any(f"L{java_class.name};" in descriptor for descriptor in descriptors):
            return True
        return any(_applies(rule, java_class) for rule in self._rules)


def _applies(rule: _Rule, java_class: JavaClass) -> bool:
    if re.search(r"\bnative\b", rule.members) and not java_class.natives:
        return False
    for annotation in filter(None, (rule.annotation, *re.findall(r"@(\S+)", rule.members))):
        if not any(_matches(annotation, each) for each in java_class.types):
            return False
    first = next((name for name in rule.names if _matches(name.removeprefix("!"), java_class.name)), None)
    return rule.names[-1].startswith("!") if first is None else not first.startswith("!")


def _matches(pattern: str, name: str) -> bool:
    """Match a class's name, in which `/` separates the packages. A lone `*` stands for any class."""
    parts = (_WILDCARDS.get(part) or re.escape(part) for part in re.split(r"(\*\*|[*?])", pattern))
    return pattern == "*" or bool(re.fullmatch("".join(parts), name.replace("/", ".")))
