"""The format of a test archive: a zip file with a manifest, and each distinct content once, named by its sha256."""

import contextlib
import hashlib
import json
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec import Struct

from doit_cross.api import Additions
from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.model.errors import CrossError, Unavailable, UsageError
from doit_cross.state.store import STATE_FOLDER

FORMAT = 1
MANIFEST, BLOBS = "doit-cross-tests.json", "blobs/"
PLUGINS_FOLDER = f"{STATE_FOLDER}/plugins"
"""Where plugins gather their files, in a folder for each plugin and variant. No other part of the state is packed."""
PACK_AGAIN = "make it again with doit pack_tests"
T = TypeVar("T")


class Entry(Struct, frozen=True, array_like=True):
    """A file, a link or, with neither `sha256` nor `link`, a folder."""

    sha256: str = ""
    mode: int = 0
    link: str = ""


class PackedBuild(Struct, frozen=True, kw_only=True):
    """One variant. Absolute paths are the builder's, and the others start at the top of the checkout."""

    folder: str
    files: dict[str, Entry]
    carried: dict[str, Entry]
    """The files from outside the checkout, such as the sysroot's libraries."""
    left_out: tuple[str, ...]
    """The files and folders that the builder had, and that only building needs."""
    programs: dict[str, Entry]
    """Our own C programs, by their names in `state/unpacked.py`."""
    targets: tuple[str, ...]
    codemodel: CodeModel
    listing: CTestListing
    generated: dict[str, list[str]]
    additions: Additions
    sysroot: str
    library_folders: tuple[str, ...]
    system_libraries: tuple[str, ...]


class Checkout(Struct, frozen=True, kw_only=True):
    """The sources that were built."""

    top: str
    commit: str
    files: dict[str, str]
    """The digest of each."""
    uncommitted: tuple[str, ...]
    rewritten: tuple[str, ...] = ()
    """The tracked files that the build changed. They are neither compared nor packed."""
    untracked: tuple[str, ...] = ()
    """The other files and folders that lay among the sources, and are not packed."""


class Manifest(Struct, frozen=True, kw_only=True):
    """All that an archive says of itself."""

    format: int = FORMAT
    c_sources: str
    """A hash of the sources of our C programs, which must be those of the doit-cross that uses them."""
    checkout: Checkout
    builds: dict[str, PackedBuild]
    unsupported: dict[str, str]
    """The variants that the matrix left out, each with the reason."""


def c_sources() -> str:
    package = Path(__file__).parents[1]
    folders = ("observe/preload", "devices/agent", "devices/native")
    files = (path for folder in folders for path in sorted((package / folder).glob("*.[ch]")))
    return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()


def plain(record: object) -> Any:
    """Return a record as the values that JSON has."""
    return msgspec.to_builtins(record, enc_hook=str)


def typed(values: Any, record_type: type[T]) -> T:
    return msgspec.convert(values, record_type, dec_hook=lambda kind, value: kind(value))


def damaged(archive: Path, cause: object) -> CrossError:
    return Unavailable(f"{archive.name} is damaged, or is no test archive: {cause}", f"copy it again, or {PACK_AGAIN}")


@contextlib.contextmanager
def opened(archive: Path) -> Iterator[zipfile.ZipFile]:
    """Open an archive. Any damage that shows in the block is reported as such."""
    if not archive.is_file():
        raise UsageError(f"there is no archive {archive}", "give --archive the file that doit pack_tests wrote")
    try:
        with zipfile.ZipFile(archive) as file:
            yield file
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise damaged(archive, error.args[0] if error.args else "it ends early") from None


def read_manifest(archive: Path) -> Manifest:
    with opened(archive) as file:
        values = json.loads(file.read(MANIFEST))  # only the standard library takes names that are not UTF-8
    number = values.get("format") if isinstance(values, dict) else None
    if isinstance(number, int) and number > FORMAT:
        problem = f"{archive.name} has format {number}, and this doit-cross reads only format {FORMAT}"
        raise UsageError(problem, "upgrade doit-cross on this machine")
    try:
        manifest = typed(values, Manifest)
    except msgspec.ValidationError as error:
        raise damaged(archive, error) from None
    if manifest.c_sources != c_sources():
        problem = f"{archive.name} was packed by another version of doit-cross, whose programs this one cannot use"
        raise UsageError(problem, "install the same version on both machines")
    return manifest
