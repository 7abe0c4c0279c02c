"""The earlier packages that `--baseline` names, and the choice of the one that a new package is compared with."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from doit_cross.audit.comparison import PackageComparison, are_related, is_counterpart, without_versions
from doit_cross.audit.inventory import PACKAGE_SUFFIXES, Inventory, NoPackage, read_inventory
from doit_cross.elf.demangling import demangled
from doit_cross.model.errors import Failed, UsageError
from doit_cross.state.signature import summarize
from doit_cross.system.files import sha256_of

_REMEDY = "name that package as an earlier release had it, a folder that has each, or a git revision"


class Baseline:
    """The packages of an earlier release."""

    def __init__(self, name: str, packages: Sequence[Inventory], *, is_revision: bool = False) -> None:
        self.name, self._packages, self._is_revision = name, packages, is_revision

    def compare(self, files: Mapping[str, Path], max_bytes: int) -> dict[str, PackageComparison | None]:
        """Compare each of a step's packages with its counterpart, if it has one. One with binaries must."""
        try:
            packages = [read_inventory(name, file, max_bytes) for name, file in packages_among(files).items()]
        except NoPackage as error:
            raise Failed(f"the new package cannot be compared with {self.name}: {error}") from None
        found: dict[str, PackageComparison | None] = {}
        for new in packages:
            old = self._counterpart(new)
            label = old.name if old and not self._is_revision else self.name
            found[new.name] = PackageComparison(old, new, label, demangled) if old else None
        essential = [each for each in packages if each.abis] or packages  # a jar of classes suits every variant
        if not any(found[each.name] for each in essential):
            wanted = summarize(list(map(_described, essential)) or list(files))
            present = summarize(list(map(_described, self._packages))) or "no package"
            raise UsageError(
                f"the baseline {self.name} holds {present}, which cannot be compared with {wanted}", _REMEDY
            )
        return found

    def _counterpart(self, new: Inventory) -> Inventory | None:
        found = [old for old in self._packages if is_counterpart(old, new)]
        found = found if self._is_revision else [old for old in found if are_related(old, new)]
        narrowings: tuple[Callable[[Inventory], object], ...] = (
            lambda each: without_versions(each.name),
            lambda each: each.name.split("-")[-3:] if each.kind == "wheel" else None,
        )
        for key in narrowings:
            found = [old for old in found if key(old) == key(new)] or found
        if len(found) > 1:
            names = summarize([old.name for old in found])
            raise UsageError(f"the baseline {self.name} has several packages like {new.name}: {names}", "name one")
        return found[0] if found else None


def read_baseline(name: str, files: Mapping[str, Path], max_bytes: int, *, is_revision: bool = False) -> Baseline:
    packages = []
    for each, file in files.items():
        try:
            packages.append(read_inventory(each, file, max_bytes))
        except NoPackage as error:
            subject = name if each == os.path.basename(name) else f"{name} has {each}, which"
            raise UsageError(f"the baseline {subject} is no package: {error}", _REMEDY) from None
    return Baseline(name, packages, is_revision=is_revision)


def packages_among(files: Mapping[str, Path]) -> dict[str, Path]:
    """Return the archives among a release's files, without its symbols, and without copies such as Maven's."""
    names: dict[str, str] = {}
    for name in sorted(files, key=lambda name: (name.count("/"), name)):
        if name.endswith(PACKAGE_SUFFIXES) and not name.endswith(".symbols.tar.gz"):
            names.setdefault(sha256_of(files[name]), name)
    return {name: files[name] for name in names.values()}


def _described(package: Inventory) -> str:
    target = " ".join(package.variants or sorted({*package.systems}) + sorted(package.abis))
    of = f" of {package.project}" if package.project else ""
    kind = f"{'an' if package.kind[0] in 'aA' else 'a'} {package.kind}"
    return f"{kind}{of} for {target}" if target else f"{kind} without binaries"
