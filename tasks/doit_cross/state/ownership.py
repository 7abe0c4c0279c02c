"""The one rule for removing or overwriting a file in a user's tree: we delete only what is provably ours.

A file is ours if we or the build made it, its content is still what was made, version control does not track it,
and it lies in a build folder, in `dist/` or in an output that the configuration declares. `files.remove` is only for
the state folder and the cache.
"""

import contextlib
import functools
import os
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Literal

from doit_cross.model.errors import Unavailable
from doit_cross.state.digests import FOLDER
from doit_cross.state.file_state import all_below
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.state.store import file_name
from doit_cross.system.files import StrPath, display_path, is_folder, is_within, write_if_changed
from doit_cross.system.version_control import committed, tracked

SAVED_FOLDER = ".doit-cross-saved"
"""The folder for files that were in the way and may be a user's work. Only the user removes them."""
NOT_MADE = ""
"""The placeholder digest of a file that we have no record of making."""

Claim = Literal["tracked", "edited", "unknown", "undeclared"]
_CLAIMS: dict[Claim, str] = {
    "tracked": "version control tracks it",
    "edited": "it was changed after it was generated",
    "unknown": "doit-cross has no record of making it",
    "undeclared": "it is not in a build folder or a declared output",
}


def claims(session: Session, made: Mapping[str, str], within: Iterable[StrPath]) -> dict[str, Claim]:
    """Return the files that exist and are not ours, each with the reason.

    `made` gives each absolute path with the digest that it had when it was made. `within` names the build folders and
    declared outputs that they may lie in.
    """
    real = functools.cache(os.path.realpath)
    named = {str(area) for area in within}
    areas = {real(area) for area in named}

    @functools.cache
    def is_in_area(folder: str) -> bool:
        return folder in areas or (folder != "/" and is_in_area(os.path.dirname(folder)))

    now = session.digests.of_all(path for path in made if os.path.lexists(path))
    files = [path for path, digest in now.items() if digest != FOLDER or os.path.islink(path)]
    found: dict[str, Claim] = {}
    for path, digest in now.items():
        # A folder on the way may have become a link into the user's sources.
        if path not in named and not is_in_area(real(os.path.dirname(path))):
            found[path] = "undeclared"
        elif made[path] == NOT_MADE:
            found[path] = "unknown"
        elif digest != made[path] and not os.path.islink(path):  # a link holds no content of its own
            found[path] = "edited"

    def is_own_clone(top: str) -> bool:
        if is_within(real(str(session.root)), top):
            return False
        if top in areas:  # such as a dist/ that is a checkout of a branch
            return any(real(area) == top and f"{area}/.git" in made for area in named)
        return is_in_area(top)

    return found | dict.fromkeys(tracked(files, is_own_clone), "tracked")


def remove_if_ours(
    session: Session, made: Mapping[str, str], within: Iterable[StrPath], *, set_aside: bool = False
) -> dict[str, Claim]:
    """Remove the files that are ours, and the folders in `made` that this empties. Return the files that were left.

    With `set_aside`, an edited or unknown file is moved to SAVED_FOLDER, and the user is told. That is for a folder
    of ours, where the file would spoil the result. See `claims` for the other arguments.
    """
    left = claims(session, made, within)
    moved = []
    for path in sorted(made, reverse=True):
        claim = left.get(path)
        if claim and not (set_aside and claim in ("edited", "unknown")):
            continue
        left.pop(path, None)
        if is_folder(path):
            with contextlib.suppress(OSError):
                os.rmdir(path)
        elif claim:
            shutil.move(path, _saved_path(session, path))
            moved.append(display_path(path, session.root))
        else:
            _unlink(path)
    if moved:
        names = summarize(sorted(moved))
        session.console.note(f"moved {names} out of the way, to {SAVED_FOLDER}/: not as the build made them")
    return left


def set_aside_folder(session: Session, folder: str, why: str) -> None:
    """Move a whole folder to SAVED_FOLDER, and tell the user."""
    shutil.move(folder, _saved_path(session, folder))
    session.console.note(f"moved {display_path(folder, session.root)} out of the way, to {SAVED_FOLDER}/: {why}")


def snapshot(session: Session, paths: Iterable[StrPath]) -> dict[str, str]:
    """Return the digest of each file, link and folder at or below these paths. No link is followed."""
    tops = [str(path) for path in paths if os.path.lexists(path)]
    return session.digests.of_all([*tops, *(path for top in tops for path in all_below(top))])


def clean(session: Session, made: Mapping[str, str], within: Iterable[StrPath], *, dry_run: bool) -> list[Path]:
    """Remove what is ours and report the rest, for `doit clean`. Return what was removed, or would be in a dry run.

    A folder that is removed whole is returned instead of its contents. See `claims` for the arguments.
    """
    present = [path for path in made if os.path.lexists(path)]
    left = claims(session, made, within) if dry_run else remove_if_ours(session, made, within)
    report_left_files(session, {path: left[path] for path in left if not is_folder(path)})
    going: set[str] = set()
    for path in sorted(set(present) - left.keys(), reverse=True):
        if not is_folder(path) or (dry_run and going.issuperset(f"{path}/{name}" for name in os.listdir(path))):
            going.add(path)
    return [Path(path) for path in sorted(going) if os.path.dirname(path) not in going]


def report_left_files(session: Session, left: Mapping[str, Claim], consequence: str = "") -> None:
    """Tell the user which files `remove_if_ours` left, and why."""
    for claim, why in _CLAIMS.items():
        if names := sorted(display_path(path, session.root) for path in left if left[path] == claim):
            session.console.note(f"left {summarize(names)}: {why}{f'; {consequence}' if consequence else ''}")


@contextlib.contextmanager
def protecting(session: Session, made: Mapping[str, str]) -> Iterator[None]:
    """Guard generated files outside our folders while a command that may overwrite them runs.

    If it overwrites a hand edit, the edit is put back and Unavailable is raised. If it overwrites a file that we have
    no record of, the old content stays in SAVED_FOLDER. Content that git holds needs no guard.
    """
    now = session.digests.of_all(path for path in made if os.path.isfile(path))
    differing = [path for path in now if now[path] != made[path]]
    copies = {path: _saved_path(session, path) for path in sorted(set(differing) - committed(differing))}
    for path, copy in copies.items():
        shutil.copy2(path, copy)
    places = {path: os.path.realpath(path) for path in copies}
    edits = []
    try:
        yield
    finally:
        for path, copy in copies.items():
            if session.digests.of(path) == now[path]:
                copy.unlink()
            elif made[path] == NOT_MADE:
                name = display_path(path, session.root)
                session.console.note(
                    f"{name} was overwritten; its old content is in {display_path(copy, session.root)}"
                )
            else:
                _put_back(session, copy, places[path])
                edits.append(display_path(path, session.root))
        if copies:
            remove_empty_saved_folder(session)
    if edits:
        raise Unavailable(
            f"{summarize(edits)} was edited after it was generated, and generating it again would lose the edit",
            f"move the edit to what the file is generated from, and delete it. The new text is in {SAVED_FOLDER}/",
        )


def keep_copy(session: Session, path: str, content: StrPath, what: str) -> None:
    """Keep a version of a file in SAVED_FOLDER, and tell the user. `what` goes between the two names."""
    copy = _saved_path(session, path)
    shutil.copy2(content, copy, follow_symlinks=False)
    session.console.note(f"{display_path(path, session.root)} {what} is in {display_path(copy, session.root)}")


def _put_back(session: Session, copy: Path, path: str) -> None:
    """Put a saved file back. What it displaces is saved in turn, since that may be a later edit, or a link."""
    if os.path.lexists(path):
        shutil.move(path, _saved_path(session, path))
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(copy, path)
    copy.unlink()


def keep_displaced(session: Session, path: str) -> None:
    """Keep a file that undoing a test's change displaces. Only the latest is kept for each path."""
    copy = saved_folder(session) / f"{file_name(display_path(path, session.root))}.displaced"
    copy.unlink(missing_ok=True)
    shutil.copy2(path, copy)


def saved_folder(session: Session) -> Path:
    write_if_changed(session.root / SAVED_FOLDER / ".gitignore", b"*\n")
    return session.root / SAVED_FOLDER


def remove_empty_saved_folder(session: Session) -> None:
    with contextlib.suppress(OSError):  # another step may be saving a file there
        if os.listdir(session.root / SAVED_FOLDER) == [".gitignore"]:
            os.unlink(session.root / SAVED_FOLDER / ".gitignore")
            os.rmdir(session.root / SAVED_FOLDER)


def _saved_path(session: Session, path: str) -> Path:
    """Return a new path in SAVED_FOLDER. Its suffix keeps it out of a project's recursive globs."""
    name = display_path(path, session.root).strip("/").replace("/", "_")[-150:]
    return saved_folder(session) / f"{name}.{time.time_ns()}.saved"


def _unlink(path: str) -> None:
    try:
        os.unlink(path)
    except (FileNotFoundError, NotADirectoryError):
        return
    except PermissionError:  # a copy of a read-only folder is read-only too
        os.chmod(os.path.dirname(path), 0o700)
        os.unlink(path)
