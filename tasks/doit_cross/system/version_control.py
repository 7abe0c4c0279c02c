"""Asking version control about files in a user's tree."""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping

from doit_cross.model.errors import Unavailable
from doit_cross.system.files import VERSION_CONTROL, read_or_empty
from doit_cross.system.processes import capture

# A repository that belongs to another user, as in a container, still has to be asked.
_GIT = ("git", "-c", "safe.directory=*", "-c", "core.fsmonitor=false", "--no-optional-locks")
_LIST_TRACKED = {
    ".git": (*_GIT, "ls-files", "-z"),
    ".hg": ("hg", "files", "--print0"),
    ".svn": ("svn", "info", "--recursive", "--show-item=kind"),  # unlike `svn list`, it needs no server
}
HOOK_VARIABLES = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_OBJECT_DIRECTORY", "GIT_COMMON_DIR")
"""A git hook sets these, and they would lead a command in another repository back to the user's."""


def tracked(paths: Iterable[str], is_ours: Callable[[str], bool]) -> set[str]:
    """Return the paths that version control tracks.

    A repository for which `is_ours` holds, such as a clone that the build made, is passed over. Where a repository
    cannot be asked, all that it does not plainly ignore counts as tracked.
    """
    found: set[str] = set()
    for (top, kind), names in _by_repository(paths, is_ours).items():
        listed = _ask(top, _LIST_TRACKED[kind])
        for name, path in names.items():
            if not _is_ignored(top, name) if listed is None else _is_listed(name, listed):
                found.add(path)
    return found


def committed(paths: Iterable[str]) -> set[str]:
    """Return the paths whose current content is in git, so that git can restore them."""
    found: set[str] = set()
    for (top, kind), names in _by_repository(paths, lambda _: False).items():
        # H marks a file in the index, and C a changed one. Files that git is told not to look at have other marks.
        if kind == ".git" and (listed := _ask(top, (*_GIT, "ls-files", "-z", "-v", "--cached", "--modified"))):
            found.update(path for name, path in names.items() if f"H {name}" in listed and f"C {name}" not in listed)
    return found


def held_by_git(copies: Mapping[str, str]) -> set[str]:
    """Return the paths that git tracks, and for which it holds the content of the copy that is given."""
    found: set[str] = set()
    for (top, kind), names in _by_repository(copies, lambda _: False).items():
        listed = _ask(top, (*_GIT, "ls-files", "-z", "--stage")) if kind == ".git" else None
        blobs = {line.partition("\t")[2]: line.split()[1] for line in listed or () if line}
        for name in names.keys() & blobs.keys():
            with open(copies[names[name]], "rb") as file:
                start = hashlib.sha1(b"blob %d\0" % os.fstat(file.fileno()).st_size, usedforsecurity=False)
                if hashlib.file_digest(file, start.copy).hexdigest() == blobs[name]:
                    found.add(names[name])
    return found


def head_commit(folder: str | os.PathLike[str]) -> str:
    """Return the commit that git has checked out around a folder, or an empty string."""
    return commit_of(folder, "HEAD")


def commit_of(folder: str | os.PathLike[str], revision: str) -> str:
    """Return the commit that a revision names in the repository around a folder, or an empty string."""
    if revision.startswith("-"):
        return ""
    argv = (*_GIT, "rev-parse", "--verify", "--quiet", f"{revision}^{{commit}}")
    return "".join(_ask(os.fspath(folder), argv) or ()).strip()


def has_own_commits(clone: str) -> bool:
    """Return whether a git clone holds a commit or a stash that it did not fetch, or cannot be asked."""
    return _ask(clone, (*_GIT, "--git-dir=.git", "rev-list", "-n1", "--all", "--not", "--remotes", "--tags")) != {""}


def _by_repository(paths: Iterable[str], is_ours: Callable[[str], bool]) -> dict[tuple[str, str], dict[str, str]]:
    """Group paths by their repository's top folder and kind, each under the name that it has there."""

    @functools.cache
    def repository(folder: str) -> tuple[str, str] | None:
        for kind in sorted(VERSION_CONTROL):
            if os.path.lexists(os.path.join(folder, kind)) and not is_ours(folder):
                return folder, kind
        return None if folder == "/" else repository(os.path.dirname(folder))

    real = functools.cache(os.path.realpath)
    groups: dict[tuple[str, str], dict[str, str]] = {}
    for path in paths:
        folder, name = os.path.split(path)
        if found := repository(real(folder)):
            groups.setdefault(found, {})[os.path.join(real(folder), name)[len(found[0]) :].lstrip("/")] = path
    return groups


def _ask(top: str, argv: tuple[str, ...]) -> set[str] | None:
    try:
        answer = capture(argv, cwd=top, env=dict.fromkeys(HOOK_VARIABLES), cleans_up=True)
    except Unavailable:
        return None
    if answer.code and (answer.out or answer.err):  # hg exits with 1, in silence, where nothing is tracked
        return None
    if argv[0] == "svn":
        return set(re.findall(r"^file +(.*)$", answer.out, re.MULTILINE))
    return set(answer.out.split("\0"))


def _is_listed(name: str, listed: set[str]) -> bool:
    """Return whether a file is listed or lies in a submodule, which git lists instead of its files."""
    while name and name not in listed:
        name = os.path.dirname(name)
    return bool(name)


def _is_ignored(top: str, name: str) -> bool:
    """Return whether a parent folder ignores all its contents, as each folder that we create does."""
    while name := os.path.dirname(name):
        if b"*" in read_or_empty(os.path.join(top, name, ".gitignore")).splitlines():
            return True
    return False


def modified_files(top: str) -> list[str]:
    """Return the tracked files of a git work tree that differ from its index."""
    return sorted(_ask(top, (*_GIT, "ls-files", "-z", "--modified")) or ())
