"""Making sure that an archive is used only with the sources that it was built from."""

import os
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import filterfalse
from pathlib import Path

from doit_cross.archive.manifest import PACK_AGAIN, Checkout
from doit_cross.cmake.configured import load_configure_record
from doit_cross.cmake.content_tracker import load_snapshot
from doit_cross.cmake.inventory import Inventory
from doit_cross.config.layers import PROJECT_FILE
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.observe.inputs import CONTENT
from doit_cross.packaging.uncommitted import uncommitted_files
from doit_cross.state.digests import content_hash
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.system.files import display_path, is_within, read_or_empty
from doit_cross.system.processes import capture
from doit_cross.system.version_control import HOOK_VARIABLES, head_commit

_OF_TOOLS = re.compile(r"(^|/)(\.[^/]*|__pycache__|doit-cross\.local\.toml)$")
_CHANGED = ("diff", "HEAD", "--name-only", "-z", "--no-renames", "--ignore-submodules=untracked")


def top_of(root: Path) -> Path:
    """Return the top of the git work tree that holds a project, or else the project's own folder."""
    return next((folder for folder in (root, *root.parents) if (folder / ".git").exists()), root)


def describe_checkout(session: Session, builds: Sequence[Build], made: Collection[str]) -> Checkout:
    """Describe the sources by all that git tracks, or without git by what the builds read and have not `made`."""
    top, root = top_of(session.root), session.root
    tracked = _git(top, "ls-files", "-z", "--recurse-submodules")
    if tracked and (commit := _commit(top)):
        edited = [os.path.relpath(root / name, top) for name in uncommitted_files(session, builds, ())]
        rewritten = set(_git(top, *_CHANGED) or ()).difference(edited)  # by the build
        names = {*tracked, *edited} - rewritten
        # Git does not look at a file with skip-worktree or assume-unchanged, so it may hold anything.
        flagged = (each[2:] for each in _git(top, "ls-files", "-vz") or () if each[0] == "S" or each[0].islower())
        unseen = [name for name in flagged if os.path.lexists(top / name)]
        edited, untracked = [*edited, *unseen], _untracked(session, top, made)
    else:
        read = {path for build in builds for path in _files_read(session, build)}
        own = (path for path in {*read, str(root / PROJECT_FILE)} if is_within(path, top) and os.path.isfile(path))
        apart = [build.folder for build in builds if not is_within(build.source, build.folder)]
        sources = (path for path in own if path not in made and not any(is_within(path, each) for each in apart))
        untracked = ()
        commit, edited, rewritten, names = "", [], set(), {display_path(path, top) for path in sources}
    return Checkout(
        top=str(top),
        commit=commit,
        files=_digests(session, top, names),
        uncommitted=tuple(edited),
        rewritten=tuple(sorted(rewritten)),
        untracked=untracked,
    )


def _untracked(session: Session, top: Path, packed: Collection[str]) -> tuple[str, ...]:
    """Return the files and folders among the sources that neither git nor the archive brings to another checkout."""
    options = session.options
    own = (
        session.root / "build",
        session.root / "dist",
        options.archive,
        options.summary,
        options.junit,
        options.report,
    )
    taken = {*packed, *map(str, filter(None, own)), *session.service(Leftovers).paths()}
    taken.update(str(folder) for path in {*map(os.path.dirname, taken)} for folder in (path, *Path(path).parents))
    names = (name.rstrip("/") for name in _git(top, "ls-files", "-z", "--others", "--directory") or ())
    return tuple(name for name in names if f"{top}/{name}" not in taken and not _OF_TOOLS.search(name))


def check_checkout(session: Session, built: Checkout, archive: Path) -> None:
    """Raise unless this checkout has the sources that were built."""
    top = top_of(session.root)
    commit = _commit(top) if built.commit else ""
    if commit and commit != built.commit:
        problem = f"{archive.name} was built from commit {built.commit[:12]}, and this checkout is at {commit[:12]}"
        raise UsageError(problem, f"git checkout {built.commit[:12]}, or {PACK_AGAIN}")
    now = _digests(session, top, built.files)
    # Git is not asked, since it calls other bytes unchanged, as with an LFS pointer or under skip-worktree.
    if differing := [name for name, digest in built.files.items() if now[name] != digest]:
        problem = f"this checkout differs from the one that {archive.name} was built from, in {summarize(differing)}"
        if set(differing) & set(built.uncommitted):
            raise UsageError(f"{problem}. That one had uncommitted changes", f"commit them, and {PACK_AGAIN}")
        raise UsageError(problem, f"restore those files, submodules and LFS files included, or {PACK_AGAIN}")


def _files_read(session: Session, build: Build) -> Iterator[str]:
    keys = (*load_configure_record(session, build).inputs, *load_snapshot(session.store, build.name).inputs)
    paths = (os.path.join(session.root, key[1:]) for key in keys if key[0] == CONTENT)
    return filterfalse(Inventory(session, build).is_bookkeeping, paths)


def _digests(session: Session, top: Path, names: Collection[str]) -> dict[str, str]:
    """A link counts by its text, since it may lead to a file that is built."""
    paths = {name: f"{top}/{name}" for name in sorted(names)}
    links = {path: f"a link to {os.readlink(path)}" for path in paths.values() if os.path.islink(path)}
    digests = session.digests.of_all(path for path in paths.values() if path not in links)
    return {name: links.get(path) or content_hash(digests[path]) for name, path in paths.items()}


def _commit(top: Path) -> str:
    return (head_commit(top) or _commit_without_git(top / ".git")) if (top / ".git").exists() else ""


def _commit_without_git(folder: Path) -> str:
    head = os.fsdecode(read_or_empty(folder / "HEAD")).strip()
    if (name := head.removeprefix("ref: ")) != head:
        packed = re.search(rf"(?m)^(\w+) {re.escape(name)}$", os.fsdecode(read_or_empty(folder / "packed-refs")))
        head = os.fsdecode(read_or_empty(folder / name)).strip() or (packed[1] if packed else "")
    return head if re.fullmatch(r"[0-9a-f]{40,64}", head) else ""


def _git(top: Path, *arguments: str) -> list[str] | None:
    """Return the names that git prints, or None if it cannot be asked."""
    if not (top / ".git").exists():
        return None
    argv = ("git", "-c", "safe.directory=*", "--no-optional-locks", *arguments)
    try:
        answer = capture(argv, cwd=top, env=dict.fromkeys(HOOK_VARIABLES))
    except Unavailable:
        return None
    return None if answer.code else list(filter(None, answer.out.split("\0")))
