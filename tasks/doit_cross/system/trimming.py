"""Keeping a cache under its size limit. What was used longest ago goes first."""

import contextlib
import os
import time
from collections.abc import Callable, Iterable
from pathlib import Path

from doit_cross.system.files import remove

_HOUR = 3600


def mark_used(path: Path) -> None:
    with contextlib.suppress(OSError):  # a shared cache may be read-only
        os.utime(path)


def is_due(folder: Path) -> bool:
    """Return True at most once an hour. This is for a cache of so many files that going through them takes time."""
    stamp = folder / ".trimmed"
    with contextlib.suppress(OSError):
        if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > _HOUR:
            stamp.touch()
            return True
    return False


def trim(entries: Iterable[Path], most_bytes: float, drop: Callable[[Path], None] = remove) -> None:
    """Drop files or whole folders until the rest fit. One that was used in the last hour stays: a run may need it."""
    found = []
    for path in entries:
        with contextlib.suppress(OSError):  # another run is doing the same
            found.append((path.lstat().st_mtime, _size(path), path))
    excess = sum(size for _, size, _ in found) - most_bytes
    for used, size, path in sorted(found):
        if excess > 0 and used < time.time() - _HOUR:
            with contextlib.suppress(OSError):
                drop(path)
                excess -= size


def files_below(*folders: Path) -> Iterable[Path]:
    return (Path(parent, name) for folder in folders for parent, _, names in os.walk(folder) for name in names)


def _size(path: Path) -> int:
    return sum(each.lstat().st_size for each in (files_below(path) if path.is_dir() else [path]))
