"""Writing, walking and removing files. Hot paths take plain strings, which cost less than Paths."""

import hashlib
import os
import shutil
import stat
import threading
from collections.abc import Callable, Iterator
from pathlib import Path

VERSION_CONTROL = frozenset({".git", ".hg", ".svn"})
StrPath = str | Path


def write_atomically(path: Path, *content: bytes) -> None:
    """Write a file so that a reader, or the run after a kill, sees either the old content or the new."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{os.getpid()}.{threading.get_ident()}.partial")
    try:
        with partial.open("wb") as file:
            file.writelines(content)
        partial.replace(path)
    except BaseException:
        partial.unlink(missing_ok=True)
        raise


def write_if_changed(path: Path, content: bytes) -> None:
    """Write a file only if its content differs, so that an unchanged file keeps its mtime and nothing is rebuilt."""
    if not path.is_file() or path.read_bytes() != content:
        write_atomically(path, content)


def remove(path: StrPath) -> None:
    """Remove a file, link or folder, if it is there."""
    try:
        is_folder = stat.S_ISDIR(os.lstat(path).st_mode)
    except (FileNotFoundError, NotADirectoryError):
        return
    if not is_folder:
        os.unlink(path)
        return
    try:
        shutil.rmtree(path)
    except PermissionError:
        os.chmod(path, 0o700)
        for parent, folders, _ in os.walk(path):
            for folder in (os.path.join(parent, name) for name in folders):
                if not os.path.islink(folder):
                    os.chmod(folder, 0o700)
        shutil.rmtree(path)


def walk(folder: StrPath, skip: Callable[[os.DirEntry[str]], bool] | None = None) -> Iterator[str]:
    """Yield every file below `folder` in a stable order. Follow links, and skip version control's folders."""

    def descend(path: str, parents: frozenset[str]) -> Iterator[str]:
        real = os.path.realpath(path)
        if real in parents:
            return
        try:
            with os.scandir(path) as listing:
                entries = sorted(listing, key=lambda entry: entry.name)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return
        for entry in entries:
            if entry.name in VERSION_CONTROL or (skip and skip(entry)):
                continue
            if os.path.isdir(entry.path) if entry.is_symlink() else entry.is_dir():  # a link may lead to itself
                yield from descend(entry.path, parents | {real})
            else:
                yield entry.path

    return descend(os.fspath(folder), frozenset())


def is_folder(path: StrPath) -> bool:
    """Return whether a path is a folder, and no link to one."""
    return os.path.isdir(path) and not os.path.islink(path)


def read_or_empty(path: StrPath) -> bytes:
    """Return a file's content, or nothing if it cannot be read."""
    try:
        return Path(path).read_bytes()
    except OSError:
        return b""


def sha256_of(path: StrPath) -> str:
    with open(path, "rb", buffering=0) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def changed_since(path: StrPath, moment_ns: int) -> bool:
    """Return whether a file changed at or after a moment. This uses the ctime, which no program can set back."""
    try:
        return os.stat(path).st_ctime_ns >= moment_ns
    except OSError:
        return False


def is_within(path: StrPath, folder: StrPath) -> bool:
    """Return whether `path` is `folder` or lies below it. Both must be absolute and normalised."""
    return f"{path}/".startswith(f"{str(folder).rstrip('/')}/")


def display_path(path: StrPath, root: StrPath) -> str:
    """Return `path` as keys and messages show it: relative inside the project, and absolute outside it."""
    return "." if str(path) == str(root) else str(path).removeprefix(f"{root}/")


def resolve(root: Path, path: StrPath) -> Path:
    """Make a configured path absolute, without following links."""
    return Path(os.path.normpath(root / os.path.expanduser(path)))
