"""The digests of a fetched folder: one for each file, link, empty folder and git repository."""

import contextlib
import hashlib
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path

from doit_cross.state.digests import ABSENT, EXECUTABLE_MARK, FOLDER, Digests
from doit_cross.system.files import StrPath, sha256_of, walk
from doit_cross.system.processes import check_cancelled

MARKER_PREFIX = ".doit-cross-fetched."
"""The prefix of a marker file's name. The source's name follows, since several sources may share one dest."""
_LINK, _REPOSITORY = "link to ", "repository "

FileDigests = dict[str, str]
"""Digests by relative path."""


def markers(folder: Path) -> list[Path]:
    return list(folder.glob(f"{MARKER_PREFIX}*"))


def is_foreign(dest: Path) -> bool:
    """Return whether `dest` exists and is neither ours nor an empty folder."""
    if not os.path.lexists(dest) or markers(dest):
        return False
    return not dest.is_dir() or not all(map(_holds_only_dests, dest.iterdir()))


def holds_no_file(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and all(map(holds_no_file, path.iterdir()))


def _holds_only_dests(path: Path) -> bool:
    """Return whether a folder holds only fetched folders. One `dest` may lie in another, and be fetched first."""
    if path.is_symlink() or not path.is_dir():
        return False
    entries = list(path.iterdir())
    return bool(markers(path)) or (bool(entries) and all(map(_holds_only_dests, entries)))


def leaves(folder: StrPath, prefix: str = "") -> Iterator[str]:
    """Yield every relative path that `FileDigests` would hold. No link is followed."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    if prefix and not entries:
        yield prefix.removesuffix("/")
    for entry in entries:
        if entry.is_dir(follow_symlinks=False) and entry.name != ".git":
            yield from leaves(entry.path, f"{prefix}{entry.name}/")
        elif prefix or not entry.name.startswith(MARKER_PREFIX):
            yield prefix + entry.name


def scan(folder: StrPath) -> FileDigests:
    """Digest all of a tree that was just made."""
    contents = {}
    for name in leaves(folder):
        check_cancelled()
        path = f"{folder}/{name}"
        mode = os.lstat(path).st_mode
        plain = stat.S_ISREG(mode) and sha256_of(path) + (EXECUTABLE_MARK if mode & stat.S_IXUSR else "")
        contents[name] = plain or _digest_of_non_file(path, mode) or ABSENT
    return contents


def current_digests(folder: StrPath, names: Iterable[str], digests: Digests) -> FileDigests:
    """Digest what now lies at these paths, hashing only the files whose stat changed."""
    found = {}
    for name in names:
        path = f"{folder}/{name}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            found[name] = ABSENT
        else:
            found[name] = digests.cached(path, status) or _digest_of_non_file(path, status.st_mode)
    files = digests.of_all(f"{folder}/{name}" for name, digest in found.items() if not digest)
    return {name: digest or files[f"{folder}/{name}"] for name, digest in found.items()}


def _digest_of_non_file(path: str, mode: int) -> str:
    if stat.S_ISLNK(mode):
        return _LINK + os.readlink(path)
    if stat.S_ISDIR(mode):
        return _repository(path) if path.endswith("/.git") else FOLDER
    return ""


def _repository(path: str) -> str:
    """Return a digest of a repository's HEAD, branches and stash. Git rewrites its other files at will."""
    lines = []
    for file in (f"{path}/HEAD", f"{path}/refs/stash", f"{path}/packed-refs", *walk(f"{path}/refs/heads")):
        with contextlib.suppress(FileNotFoundError), open(file, "rb") as content:
            is_packed = file.endswith("/packed-refs")
            lines += [line for line in content if not is_packed or b" refs/heads/" in line or b" refs/stash" in line]
    return _REPOSITORY + hashlib.sha256(b"".join(lines)).hexdigest() if lines else ABSENT
