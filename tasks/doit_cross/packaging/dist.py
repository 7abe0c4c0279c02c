"""Reading and writing `dist/`, which holds only packages that passed the audit."""

import contextlib
import json
import os
import shutil
from collections.abc import Iterable, Mapping
from pathlib import Path

import msgspec
from msgspec import Struct

from doit_cross.model.errors import Failed, Unavailable, UsageError
from doit_cross.packaging.manifest import CHECKSUMS_SUFFIX, MANIFEST_SUFFIX, Manifest, checksum_lines
from doit_cross.state import ownership
from doit_cross.state.digests import content_hash
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.system.files import display_path, sha256_of
from doit_cross.system.folders import DIST

_IGNORE_FILE = ".gitignore"
_REMEDY = "pack it again, or delete its manifest"


class Loadable(Struct, frozen=True):
    """What a plugin says of a package that it delivers, for `test_package`."""

    variants: tuple[str, ...]
    python_symbols: tuple[str, ...] = ()
    """All that the target's Python may export, if that is known."""


def check_name(name: str) -> None:
    """Reject a name that is not a plain relative path inside `dist/`."""
    if name != os.path.normpath(name) or name.startswith(("/", ".")) or not name.isprintable() or "\\" in name:
        raise UsageError(f"{name!r} is no plain path inside {DIST}/", "give the package another name")


def make_room(session: Session, paths: Iterable[Path]) -> None:
    """Move aside whatever is at these paths in `dist/`, which may be a user's. Refuse if it is tracked."""
    found = dict.fromkeys(ownership.snapshot(session, paths), ownership.NOT_MADE)
    if left := ownership.remove_if_ours(session, found, [session.root / DIST], set_aside=True):
        names = summarize(sorted(display_path(path, session.root) for path in left))
        why = "version control tracks it or cannot be asked" if "tracked" in left.values() else "it is behind a link"
        raise Unavailable(f"{names} is in the way of a new package, and was left because {why}", "delete or move it")


def place(session: Session, files: Mapping[str, Path]) -> None:
    """Copy files to their names in `dist/`, in order. One that is already there is not written again."""
    dist, digest = session.root / DIST, session.digests.of
    due = {
        dist / name: file
        for name, file in files.items()
        if content_hash(digest(dist / name)) != content_hash(digest(file))
    }
    make_room(session, due)
    with contextlib.suppress(FileExistsError):
        dist.mkdir()
        (dist / _IGNORE_FILE).write_text("*\n")
    for destination, file in due.items():
        _copy_atomically(file, destination)


def _copy_atomically(file: Path, destination: Path) -> None:
    destination.parent.mkdir(parents=True, exist_ok=True)
    partial = destination.with_name(f".{destination.name}.partial")
    try:
        shutil.copyfile(file, partial)
        partial.replace(destination)
    finally:
        partial.unlink(missing_ok=True)


def listed_files(dist: Path, name: str, label: str) -> dict[str, str]:
    """Return the files of every version of one release, with their digests, as its manifest gives them.

    This proves that they are ours even where the state folder was lost.
    """
    made: dict[str, str] = {}
    for path in dist.glob(f"*{MANIFEST_SUFFIX}"):
        with contextlib.suppress(Failed, OSError):
            manifest = _read_manifest(path)
            stem = f"{name}-{manifest.version}-{label}"
            if path.name != stem + MANIFEST_SUFFIX:
                continue
            made |= {os.path.normpath(dist / package.file): package.sha256 for package in manifest.packages}
            # An edit to either the manifest or the checksums makes the two disagree.
            checksums = dist / (stem + CHECKSUMS_SUFFIX)
            if checksums.read_bytes() == checksum_lines(_files_of(manifest, path)):
                made |= {str(each): sha256_of(each) for each in (path, checksums)}
    return made


def releases(dist: Path) -> list[tuple[Manifest, dict[str, str]]]:
    """Verify each release in `dist/`. Return its manifest, and its files' digests in the order for uploading."""
    found = []
    for path in sorted(dist.glob(f"*{MANIFEST_SUFFIX}")):
        manifest = _read_manifest(path)
        files = _files_of(manifest, path)
        for name, digest in files.items():
            check_name(name)
            if not (dist / name).is_file() or sha256_of(dist / name) != digest:
                raise Failed(f"{dist.name}/{name} is missing, or is not the file that passed the audit", _REMEDY)
        checksums = dist / (path.name.removesuffix(MANIFEST_SUFFIX) + CHECKSUMS_SUFFIX)
        if not checksums.is_file() or checksums.read_bytes() != checksum_lines(files):
            raise Failed(f"{dist.name}/{checksums.name} is missing, or does not agree with its manifest", _REMEDY)
        found.append((manifest, files | {checksums.name: sha256_of(checksums)}))
    return found


def _read_manifest(path: Path) -> Manifest:
    try:
        return msgspec.convert(json.loads(path.read_bytes()), Manifest)
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise Failed(f"{path.parent.name}/{path.name} is damaged or from a newer version: {error}", _REMEDY) from None


def _files_of(manifest: Manifest, path: Path) -> dict[str, str]:
    return {package.file: package.sha256 for package in manifest.packages} | {path.name: sha256_of(path)}
