"""A source's `dest` folder, and the marker file in it that says which of its files are ours."""

import contextlib
import json
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec

from doit_cross.fetching.file_digests import MARKER_PREFIX, FileDigests, current_digests, leaves, markers, scan
from doit_cross.model.errors import Unavailable
from doit_cross.state import ownership
from doit_cross.state.digests import ABSENT, FOLDER, Digests
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.state.store import file_name
from doit_cross.system.files import display_path, is_within, remove, resolve


class FetchMarker(msgspec.Struct, frozen=True, kw_only=True):
    """The content of a marker file. It has no time, URL or absolute path, so it is the same in every checkout."""

    format: Literal[1] = 1
    recipe: dict[str, str]
    """The signature of what the files were made from. Empty while they are being replaced."""
    files: FileDigests
    outgoing: FileDigests = {}
    """The old files, during a replacement. Either version of a file is then ours."""


class Survey(NamedTuple):
    """A marker's files, sorted into unchanged, missing and edited ones."""

    ours: FileDigests
    missing: list[str]
    edited: list[str]


class Destination:
    """The folder that one source is fetched into."""

    def __init__(self, root: Path, dest: str, source: str) -> None:
        self.path = resolve(root, dest)
        self.name = display_path(self.path, root)
        self.marker_file = self.path / f"{MARKER_PREFIX}{file_name(source)}"

    def marker(self) -> FetchMarker | None:
        try:
            marker = msgspec.convert(json.loads(self.marker_file.read_bytes()), FetchMarker)
        except (OSError, ValueError, msgspec.MsgspecError):
            return None
        names = "/".join(("", *marker.files, *marker.outgoing, ""))
        return None if "/../" in names or "//" in names or "\0" in names else marker

    def survey(self, marker: FetchMarker, digests: Digests) -> Survey:
        """Compare the folder with what a marker lists."""
        survey = Survey({}, [], [])
        found = current_digests(self.path, {**marker.outgoing, **marker.files}, digests)
        for name, digest in found.items():
            if digest == ABSENT:
                survey.missing.append(name)
            elif digest in (marker.files.get(name), marker.outgoing.get(name)):
                survey.ours[name] = digest
            else:
                survey.edited.append(name)
        if marker.recipe:
            return survey
        # Half replaced, a path may be a file or link in one version and a folder in the other.
        ours = {name: digest for name, digest in survey.ours.items() if not _is_below(name, survey.ours)}
        edited = [name for name in survey.edited if found[name] != FOLDER and not _is_below(name, ours)]
        return Survey(ours, survey.missing, edited)

    def claims(self, session: Session, names: Iterable[str]) -> dict[str, ownership.Claim]:
        """Return those of our unedited files that must stay: tracked ones, and ones behind a link that leads out."""
        made = session.digests.of_all(f"{self.path}/{name}" for name in names)
        return ownership.claims(session, made, [self.path])

    def _refuse_claimed(self, session: Session, outgoing: FileDigests, ours: FileDigests) -> None:
        claims = self.claims(session, [*outgoing, *ours.keys() & {".git"}])  # a clone of ours protects nothing
        if tracked := sorted(display_path(path, self.path) for path in claims if claims[path] == "tracked"):
            raise Unavailable(
                f"{self.name} is stale, but version control tracks files in it ({summarize(tracked)}) "
                "or cannot be asked, so it is left alone",
                f"delete {self.name} yourself, and fetch again",
            )
        self._refuse_edits(sorted(display_path(path, self.path) for path in claims))

    def _refuse_edits(self, edited: list[str]) -> None:
        if edited:
            raise Unavailable(
                f"{self.name} is stale, but holds edits or others' files ({summarize(edited)}), so it is left alone",
                f"keep them as a file in `patches` or move them away; then delete those files, or all of {self.name}",
            )

    @contextlib.contextmanager
    def staging(self, scratch: Path) -> Iterator[Path]:
        """Yield an empty folder on the same file system, from which files can be renamed into this one."""
        scratch.parent.mkdir(parents=True, exist_ok=True)
        existing = next(folder for folder in (self.path, *self.path.parents) if folder.exists())
        if existing.stat().st_dev != scratch.parent.stat().st_dev:
            scratch = self.path.resolve().with_name(f".doit-cross-partial.{self.path.name}.{scratch.name}")
        remove(scratch)
        staged = scratch / os.urandom(8).hex()  # no link in an archive can name its way back in
        staged.mkdir(parents=True)
        try:
            yield staged
        finally:
            remove(scratch)

    def install(self, staged: Path, recipe: dict[str, str], session: Session) -> None:
        """Move the staged files in. Files that others added stay, and unchanged files keep their mtime."""
        digests = session.digests
        for stray in markers(staged):  # an archive may have been made from a fetched folder
            remove(stray)
        new, old = FetchMarker(recipe=recipe, files=scan(staged)), self.marker()
        if not os.path.lexists(self.path):
            self._write_marker(new, staged, staged)
            self.path.parent.mkdir(parents=True, exist_ok=True)
            staged.rename(self.path)
        elif old and old.recipe == recipe and old.files.keys() == new.files.keys():
            missing = self.survey(old, digests).missing
            self._refuse_obstacles(missing, {})
            self._move_in(staged, missing)
            self._write_marker(new, staged, self.path)
        else:
            self._replace(staged, new, old or FetchMarker(recipe={}, files={}), session)
        self.survey(new, digests)  # so that the next run needs stats only

    def _replace(self, staged: Path, new: FetchMarker, old: FetchMarker, session: Session) -> None:
        digests = session.digests
        ours, _, edited = self.survey(old, digests)
        now = current_digests(self.path, new.files, digests)
        self._refuse_edits([name for name in edited if name not in now or now[name] != new.files[name]])
        outgoing = {name: digest for name, digest in ours.items() if new.files.get(name) != digest}
        incoming = [name for name in new.files if now[name] != new.files[name] or _is_below(name, outgoing)]
        self._refuse_obstacles(incoming, outgoing)
        self._refuse_claimed(session, outgoing, ours)
        self._write_marker(FetchMarker(recipe={}, files=new.files, outgoing=outgoing), staged, self.path)
        for name, digest in outgoing.items():
            if name.rpartition("/")[2] == ".git":  # in one move: half a repository would look edited
                (self.path / name).rename(staged.with_name(os.urandom(8).hex()))
            elif digest != FOLDER:
                (self.path / name).unlink()
            with contextlib.suppress(OSError):  # this stops at the folder with the marker, if not before
                os.removedirs(self.path / name if digest == FOLDER else (self.path / name).parent)
        self._move_in(staged, incoming)
        self._write_marker(new, staged, self.path)

    def _refuse_obstacles(self, incoming: list[str], outgoing: FileDigests) -> None:
        """Refuse to write over, or through, anything that is not ours."""
        obstacles = set()
        names = [name for name in incoming if not _is_below(name, outgoing)]
        for name in names:
            path = self.path / name
            if name.rpartition("/")[2] == ".git" and not (path / "HEAD").exists():
                continue
            if path.is_dir() and not path.is_symlink() and path.name != ".git":
                obstacles |= set(leaves(path, f"{name}/")) - outgoing.keys() - {name}
            elif os.path.lexists(path) and name not in outgoing:
                obstacles.add(name)
        for parent in {parent for name in names for parent in _parents(name)}:
            path = self.path / parent
            if path.is_symlink() or path.is_file():
                obstacles.add(parent)
        self._refuse_edits(sorted(obstacles))

    def _write_marker(self, marker: FetchMarker, staged: Path, folder: Path) -> None:
        """Write the marker beside the staged files and rename it, so that a kill leaves no stray file in `folder`."""
        partial = staged.with_name("mark")
        partial.write_text(json.dumps(msgspec.to_builtins(marker), indent=0, sort_keys=True) + "\n")
        partial.replace(folder / self.marker_file.name)

    def _move_in(self, staged: Path, names: list[str]) -> None:
        for name in names:
            path = self.path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            remove(path)
            (staged / name).rename(path)

    def removable(self, survey: Survey) -> list[Path]:
        """Return the whole folder if all of it is ours, or else our files.

        The folder's last marker stays, so that they can be fetched again.
        """
        is_shared = len(markers(self.path)) > 1
        others = (name for name in leaves(self.path) if name not in survey.ours)
        if not (is_shared or self.path.is_symlink()) and all(_is_empty_folder(self.path / name) for name in others):
            return [self.path]
        real = self.path.resolve()
        paths = (self.path / name for name, digest in survey.ours.items() if digest != FOLDER)
        inside = [path for path in paths if is_within(path.parent.resolve(), real)]
        return [*inside, self.marker_file] if is_shared else inside


def _parents(name: str) -> Iterator[str]:
    while name := name.rpartition("/")[0]:
        yield name


def _is_below(name: str, ours: FileDigests) -> bool:
    """Return whether a file or link of ours is where `name` needs a folder."""
    return any(ours.get(parent, FOLDER) != FOLDER for parent in _parents(name))


def _is_empty_folder(path: Path) -> bool:
    return path.is_dir() and not path.is_symlink() and not any(path.iterdir())
