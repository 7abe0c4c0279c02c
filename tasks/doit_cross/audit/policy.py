"""The audit's settings and its report."""

from collections.abc import Iterable
from fnmatch import fnmatchcase
from pathlib import Path

from msgspec import Struct

from doit_cross.config.release import Audit
from doit_cross.model.results import Finding


class Policy(Struct, frozen=True, kw_only=True):
    """The requirements that files must meet. An empty field is inferred from the files where possible."""

    settings: Audit = Audit()
    os: str = ""
    abis: tuple[str, ...] = ()
    library_folders: tuple[Path, ...] = ()
    """Where a Linux target's system libraries are, before Debian's folders."""
    sysroot_glibc: tuple[int, ...] = ()
    """The glibc of the sysroot, which is the limit unless `settings` has one."""
    ndk_sysroot: Path | None = None
    modules: frozenset[str] = frozenset()
    """The names of libraries that are only ever opened by path."""
    is_own_package: bool = False
    """True for a project's own packages, whose configuration can say what the files cannot."""


class Waived(Struct, frozen=True):
    """A finding that `audit.waive` excuses, with the reason given there."""

    rule: str
    file: str
    message: str
    reason: str


class Listed(Struct, frozen=True):
    """A binary that was read."""

    file: str
    package: str
    size: int
    machine: str
    soname: str
    needed: tuple[str, ...]
    glibc: str
    """The newest glibc that it needs."""


class Report(Struct, kw_only=True):
    """The result of an audit."""

    findings: list[Finding] = []
    unchecked: list[Finding] = []
    waived: list[Waived] = []
    binaries: list[Listed] = []
    native_methods: int = 0


def matches(path: str, globs: Iterable[str]) -> bool:
    """Return whether a glob matches a path or its last parts. A glob also matches its own literal text."""
    return any(f"/{path}".endswith(f"/{glob}") or fnmatchcase(f"/{path}", f"*/{glob.lstrip('/')}") for glob in globs)
