"""Comparing a package with an earlier one: which files belong together, what changed, and what of that is a finding."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping

from doit_cross.audit.inventory import Inventory, PackedFile
from doit_cross.audit.rules.context import Defect, Undecided, listed
from doit_cross.audit.systems import CXX_RUNTIMES, GCC_RUNTIMES, is_python_module
from doit_cross.elf.linkage import Definition
from doit_cross.model.results import Comparison, Export, FileChange

_OF_THE_LINKER = re.compile(r"_init|_fini|_+(edata|end|etext|bss_start|bss_end)_*|DW\.ref\..*|__x86\.get_pc_thunk\..*")
_OF_THE_STANDARD_LIBRARY = re.compile(r"_Z(T[ISV]|GV)?Z?P?N?[rVK]*(S[tabsiod]|9__gnu_cxx)|_Z(nw|na|dl|da)[jmP]")
_VERSION = re.compile(r"(?<=\.so)(\.\d+)+$|[-_.]?\d+(\.\d+)*(-\d+-g[0-9a-f]+)?")

Pair = tuple[PackedFile | None, PackedFile | None]
Demangler = Callable[[Iterable[str]], Mapping[str, str]]


def without_versions(name: str) -> str:
    return _VERSION.sub("", name)


def is_counterpart(old: Inventory, new: Inventory) -> bool:
    """Return whether two packages are of one kind, and for one variant as far as they show it."""
    if old.kind != new.kind:
        return False
    if old.variants and new.variants:
        return old.variants == new.variants
    if old.systems and new.systems and old.systems.isdisjoint(new.systems):
        return False
    return bool(old.abis & new.abis) or not (old.abis or new.abis)


def are_related(old: Inventory, new: Inventory) -> bool:
    """Return whether two packages are of one project. Its name may have changed, and then its binaries show it."""
    if old.project and old.project == new.project:
        return True
    paired = [before for before, after in _pairs(old, new) if before and after]
    if old.abis:
        return any(each.abi for each in paired)
    return any(not each.path.startswith("META-INF/") for each in paired)


class PackageComparison:
    """The differences between a package and its baseline."""

    def __init__(self, old: Inventory, new: Inventory, baseline: str, demangle: Demangler) -> None:
        self._old, self._new, self._baseline = old, new, baseline
        self._pairs = _pairs(old, new)
        differences = [(_lacking(before, after), _gained(before, after)) for before, after in self._pairs]
        names = demangle(symbol.name for both in differences for each in both for symbol in each)
        self._changes = [
            _change(pair, _exports(removed, names), _exports(added, names))
            for pair, (removed, added) in zip(self._pairs, differences, strict=True)
        ]

    def result(self, package: str) -> Comparison:
        files = tuple(sorted(self._changes, key=lambda each: each.file))
        return Comparison(
            package=package, baseline=self._baseline, size=self._new.size, baseline_size=self._old.size, files=files
        )

    def verdicts(self, max_growth_percent: float | None) -> list[tuple[str, Defect | Undecided]]:
        """Return what each rule found."""
        growth = () if max_growth_percent is None else self._growth(max_growth_percent)
        return [*(("abi", each) for each in self._abi()), *(("size", each) for each in growth)]

    def _abi(self) -> Iterator[Defect | Undecided]:
        shipped = {_identity(each) for each in self._new.files if each.kind == "shared"}
        for (old, new), change in zip(self._pairs, self._changes, strict=True):
            path = self._new.top + change.file
            if old and new and None in (old.exports, new.exports):
                yield Undecided(path, "its exports are not compared, since it holds code for link-time optimisation")
            if not old or old.kind != "shared" or old.soname in CXX_RUNTIMES | GCC_RUNTIMES:
                continue
            if new and new.kind == "shared":
                if _identity(old) == _identity(new) or not old.soname:
                    yield from self._removed_exports(path, old, change)
            elif _identity(old) not in shipped:
                problem = f"{self._baseline} has this library, and what is linked to it cannot load without it"
                yield Defect(path, f"{problem}: ship it again")

    def _removed_exports(self, path: str, old: PackedFile, change: FileChange) -> Iterator[Defect | Undecided]:
        removed = change.removed
        if is_python_module(each.name for each in old.exports or ()):  # Python calls nothing else in it
            removed = tuple(each for each in removed if is_python_module([each.symbol]))
        if certain := [each.demangled for each in removed if not each.is_inline]:
            problem = f"it no longer exports {listed(certain)}, as it did in {self._baseline}"
            same = f"its SONAME is still {old.soname}" if old.soname else "it has no SONAME that could say so"
            yield Defect(path, f"{problem}, and {same}: bring them back, or give it a new SOVERSION")
        inline = (each for each in removed if each.is_inline and not _OF_THE_STANDARD_LIBRARY.match(each.symbol))
        if doubtful := [each.demangled for each in inline]:
            problem = f"it no longer exports the weak {listed(doubtful)}"
            yield Undecided(path, f"{problem}: that harms only a program that has no copy, as after `extern template`")

    def _growth(self, limit: float) -> Iterator[Defect]:
        """Check each binary, and then all that is left together, so that no growth is reported twice."""
        remedy = f"over audit.max_growth_percent, {limit:g}: make it smaller, or raise that"
        before, after, what = 0, 0, "its files"
        for old, new in self._pairs:
            if old and new and new.kind != "data" and (new.size - old.size) * 100 > old.size * limit:
                yield Defect(self._new.top + new.path, f"it {self._grew(old.size, new.size)}, {remedy}")
                what = "its other files"
            else:
                before, after = before + (old.size if old else 0), after + (new.size if new else 0)
        whole = sum(each.size for each in self._old.files)
        if (after - before) * 100 > whole * limit:
            yield Defect("", f"with {what}, the unpacked package {self._grew(whole, whole + after - before)}, {remedy}")

    def _grew(self, old: int, new: int) -> str:
        return f"grew by {(new - old) / max(old, 1):.1%} since {self._baseline}, from {old} to {new} bytes"


def _identity(file: PackedFile) -> tuple[str, str]:
    """Return what a program asks the loader for. Without a SONAME, that is the file's name."""
    return file.abi, file.soname or posixpath.basename(file.path)


def _pairs(old: Inventory, new: Inventory) -> list[Pair]:
    """Pair the files by ever weaker likenesses. One that is left over is paired with None."""
    olds, news = ({each.path: each for each in sorted(side.files, key=lambda each: each.path)} for side in (old, new))
    pairs: list[Pair] = []

    def pair_by(key: Callable[[PackedFile], Hashable], *, only_if_unique: bool = False) -> None:
        groups = defaultdict[Hashable, tuple[list[str], list[str]]](lambda: ([], []))
        for side, files in enumerate((olds, news)):
            for path, each in files.items():
                groups[key(each)][side].append(path)
        groups.pop(None, None)
        for before, after in groups.values():
            if not only_if_unique or len(before) == len(after) == 1:
                pairs.extend((olds.pop(one), news.pop(other)) for one, other in zip(before, after, strict=False))

    pair_by(lambda each: (each.path, each.soname))
    pair_by(lambda each: (posixpath.dirname(each.path), _identity(each)) if each.kind == "shared" else None)
    pair_by(lambda each: _identity(each) if each.soname else None)
    pair_by(lambda each: each.path)
    pair_by(lambda each: (each.abi, without_versions(each.path)) if each.soname else None)
    pair_by(lambda each: (each.abi, without_versions(each.path)), only_if_unique=True)
    pair_by(
        lambda each: (each.abi, without_versions(posixpath.basename(each.path))) if each.abi else None,
        only_if_unique=True,
    )
    return [*pairs, *((each, None) for each in olds.values()), *((None, each) for each in news.values())]


def _lacking(one: PackedFile | None, other: PackedFile | None) -> list[Definition]:
    """Return the exports of one file that a program would not find in the other."""
    if not (one and other) or one.exports is None or other.exports is None:
        return []
    found = {(each.name, each.version) for each in other.exports}
    found.update((each.name, "") for each in other.exports if each.is_default)
    lacking = (each for each in one.exports if (each.name, each.version) not in found)
    return [each for each in lacking if not _OF_THE_LINKER.fullmatch(each.name) and each.name != each.version]


def _gained(old: PackedFile | None, new: PackedFile | None) -> list[Definition]:
    """Return the new exports. One that has only been given its first version is not new."""
    plain = {each.name for each in (old and old.exports) or () if not each.version}
    return [each for each in _lacking(new, old) if not (each.is_default and each.name in plain)]


def _exports(symbols: Iterable[Definition], names: Mapping[str, str]) -> tuple[Export, ...]:
    exports = set()
    for each in symbols:
        version = f"@{each.version}" if each.version else ""
        is_inline = each.is_weak and each.name.startswith("_Z")
        exports.add(Export(each.name + version, names.get(each.name, each.name) + version, is_inline))
    return tuple(sorted(exports, key=lambda each: (each.symbol, each.is_inline)))


def _change(pair: Pair, removed: tuple[Export, ...], added: tuple[Export, ...]) -> FileChange:
    old, new = pair
    either = new or old
    assert either
    return FileChange(
        file=either.path,
        baseline_file=old.path if old else "",
        size=new.size if new else None,
        baseline_size=old.size if old else None,
        soname=new.soname if new else "",
        baseline_soname=old.soname if old else "",
        added=added,
        removed=removed,
    )
