"""The input and the results of an audit rule."""

from collections.abc import Iterable, Iterator
from fnmatch import fnmatchcase
from typing import NamedTuple

from doit_cross.audit.classes import NativeMethod
from doit_cross.audit.contents import AuditedBinary, FileSet
from doit_cross.audit.policy import Policy
from doit_cross.audit.sysroots import Sysroots
from doit_cross.audit.systems import (
    host_symbols,
    is_c_library,
    is_musl_library,
    is_on_every_musl,
    is_python_library,
    is_python_module,
    is_system_library,
)
from doit_cross.audit.targets import TargetPlatform, is_app_package, targets_of, wheel_abi

_SIGNAL_PROCESSORS = ("EM_QDSP6", "EM_HEXAGON")
_MAX_NAMES = 5


class Defect(NamedTuple):
    """A fault that a rule found."""

    file: str
    message: str
    """What is wrong, and how to fix it."""


class Undecided(NamedTuple):
    """A check that a rule could not make."""

    file: str
    """The file's path, or an empty string for the whole file set."""
    message: str


Verdicts = Iterator[Defect | Undecided]


class _LoadGroup(NamedTuple):
    """The shipped binaries that can be loaded into one process."""

    files: list[AuditedBinary]
    by_name: dict[str, AuditedBinary]
    exports: frozenset[str]


class RuleContext:
    """One file set and the policy to check it against."""

    def __init__(
        self, file_set: FileSet, policy: Policy, sysroots: Sysroots, natives_with_libraries: set[NativeMethod]
    ) -> None:
        self.natives_with_libraries = natives_with_libraries
        """The native methods of those file sets, among all that are audited together, that have binaries."""
        self.file_set, self.policy, self.sysroots = file_set, policy, sysroots
        self.settings = policy.settings
        self.dsp_code = [each for each in file_set.binaries if each.elf.machine in _SIGNAL_PROCESSORS]
        self.binaries = [each for each in file_set.binaries if each.elf.machine not in _SIGNAL_PROCESSORS]
        self.targets = targets_of(file_set, policy)
        self._load_groups: dict[object, _LoadGroup] = {}

    def loadables(self) -> Iterator[tuple[AuditedBinary, TargetPlatform]]:
        return ((each, self.targets[each.path]) for each in self.binaries if each.elf.is_loadable)

    def beside(self, binary: AuditedBinary) -> list[AuditedBinary]:
        """Return the shipped files that can be in one process with this one, itself included."""
        return self._load_group(binary).files

    def libraries_beside(self, binary: AuditedBinary) -> dict[str, AuditedBinary]:
        """Return the files of `beside`, by the names under which a loader would find them."""
        return self._load_group(binary).by_name

    def exports_beside(self, binary: AuditedBinary) -> frozenset[str]:
        return self._load_group(binary).exports

    def is_module(self, binary: AuditedBinary) -> bool:
        """Return whether a library is only ever opened by its path. No loader asks for its SONAME then."""
        is_declared = not binary.names.isdisjoint(self.policy.modules)
        if is_declared and not any(binary.names.intersection(each.elf.needed) for each in self.beside(binary)):
            return True
        return bool(host_symbols(binary.path, binary.elf.exports))

    def on_system(self, soname: str, target: TargetPlatform) -> bool:
        if target.system == "android" and is_python_library(soname) and self._python_supplies(soname):
            return True
        if any(fnmatchcase(soname, glob) for glob in self.settings.system_libraries):
            return True
        if target.is_musl and (target.linux_tag or soname == "libc.so" or is_c_library(soname)):
            return is_on_every_musl(soname)
        return is_system_library(soname, target.system) and not (target.linux_tag and is_musl_library(soname))

    def _python_supplies(self, soname: str) -> bool:
        """Return whether Python provides this libpython on Android.

        Every Python that the wheel's tag admits must have it.
        """
        if abi := wheel_abi(self.file_set):
            return soname == "libpython3.so" or soname.startswith(f"libpython3.{abi.removeprefix('cp3')}.")
        return not is_app_package(self.file_set) and any(is_python_module(each.elf.exports) for each in self.binaries)

    def _load_group(self, binary: AuditedBinary) -> _LoadGroup:
        """Return the binaries of the same architecture. Those in `prefab/` are apart, as an app does not get them."""
        key = architecture, with_prefab = binary.elf.architecture, is_prefab(binary)
        if key not in self._load_groups:
            same_architecture = (each for each, _ in self.loadables() if each.elf.architecture == architecture)
            files = [each for each in same_architecture if with_prefab or not is_prefab(each)]
            exports = frozenset[str]().union(*(each.elf.exports for each in files))
            self._load_groups[key] = _LoadGroup(files, {name: each for each in files for name in each.names}, exports)
        return self._load_groups[key]


def is_prefab(binary: AuditedBinary) -> bool:
    return binary.path.startswith("prefab/")


def listed(names: Iterable[str]) -> str:
    ordered = sorted(set(names))
    more = f" and {len(ordered) - _MAX_NAMES} more" if len(ordered) > _MAX_NAMES else ""
    return ", ".join(ordered[:_MAX_NAMES]) + more
