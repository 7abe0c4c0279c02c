"""Reading what a comparison needs of a package: its files, their sizes, and the libraries' exports."""

import json
import posixpath
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Literal

from msgspec import Struct

from doit_cross.audit import containers
from doit_cross.audit.containers import Member, OverLimit, UnpackBudget
from doit_cross.audit.targets import abi_name, detected_system
from doit_cross.elf.binary import MAGIC
from doit_cross.elf.linkage import DamagedElf, Definition, read_definitions, read_linkage
from doit_cross.elf.static_library import ARCHIVE_MAGIC, members_of

MANIFEST_NAMES = ("manifest.json", "doit-cross-manifest.json")
"""The manifest's name in `publish`'s archive, and the name to use if the project already has such a file."""
PACKAGE_SUFFIXES = (".tar.gz", ".tgz", ".tar.xz", ".tar.bz2", ".tar", ".aar", ".jar", ".whl", ".zip", ".apk")
Kind = Literal["archive", "AAR", "APK", "jar", "wheel"]

_HEAD = 512
_LARGEST_MANIFEST = 64 << 20
_INSTALL_FOLDERS = ("bin", "include", "lib", "lib64", "libexec", "share")
_ONLY_IN_LTO_OBJECTS = "__gnu_lto_slim"


class NoPackage(Exception):
    """The error for a file that cannot be read as a package. Its text says why."""


class PackedFile(Struct, kw_only=True):
    """One regular file in a package."""

    path: str
    """Its path below the top folder."""
    size: int
    kind: Literal["data", "program", "shared", "static"] = "data"
    abi: str = ""
    system: str = ""
    soname: str = ""
    exports: frozenset[Definition] | None = frozenset()
    """None for a static library with code for link-time optimisation, whose symbols are not read."""


class Inventory(Struct, kw_only=True):
    """The contents of one package."""

    name: str
    size: int
    kind: Kind
    top: str = ""
    """The folder that holds everything else, with its slash."""
    files: list[PackedFile]
    project: str = ""
    variants: tuple[str, ...] = ()
    """What the manifest names. Only an archive that `publish` wrote has one."""

    @property
    def abis(self) -> set[str]:
        return {each.abi for each in self.files} - {""}

    @property
    def systems(self) -> set[str]:
        return {each.system for each in self.files} - {""}


def read_inventory(name: str, path: Path, max_bytes: int) -> Inventory:
    """Read a tar or zip archive, whatever its name. Raise `NoPackage`."""
    files: dict[str, PackedFile] = {}
    manifests: dict[str, tuple[str, tuple[str, ...]]] = {}
    try:
        with path.open("rb") as file:
            for member in _members(file, UnpackBudget(max_bytes)):
                inside = posixpath.normpath(member.name)
                if not member.stream:
                    continue
                if inside.partition("/")[2] not in MANIFEST_NAMES:
                    files[inside] = _read_file(inside, member.size, member.stream)
                elif manifest := _read_manifest(member.stream):
                    manifests[inside] = manifest
                else:
                    files[inside] = PackedFile(path=inside, size=member.size)
    except OverLimit as error:
        raise NoPackage(str(error)) from None
    except containers.READ_ERRORS as error:
        raise NoPackage(f"it is damaged, or cannot be read ({error})") from None
    kind = _kind(list(files))
    tops = {each.partition("/")[0] if "/" in each else "" for each in (*files, *manifests)}
    top = f"{tops.pop()}/" if kind == "archive" and len(tops) == 1 and tops.isdisjoint(("", *_INSTALL_FOLDERS)) else ""
    for each in files.values():
        each.path = each.path.removeprefix(top)
    project, variants = next(iter(manifests.values())) if manifests and top else ("", ())
    size = path.stat().st_size
    return Inventory(
        name=name, size=size, kind=kind, top=top, files=[*files.values()], project=project, variants=variants
    )


def _members(file: IO[bytes], budget: UnpackBudget) -> Iterator[Member]:
    head = file.read(_HEAD)
    file.seek(0)
    if containers.is_zip(head):
        return containers.zip_members(file, budget)
    if opener := containers.decompressor(head):
        file = opener(file)
        head = file.read(_HEAD)
        file.seek(0)
    if not containers.is_tar(head):
        raise NoPackage("it is no tar or zip archive")
    return containers.tar_members(file, budget)


def _kind(paths: list[str]) -> Kind:
    if "AndroidManifest.xml" in paths:
        return "AAR" if "classes.jar" in paths else "APK"
    if any(path.endswith(".dist-info/WHEEL") and path.count("/") == 1 for path in paths):
        return "wheel"
    return "jar" if "META-INF/MANIFEST.MF" in paths else "archive"


def _read_manifest(stream: IO[bytes]) -> tuple[str, tuple[str, ...]] | None:
    """Return the project and the variants that a manifest names, or None if the file is the project's own."""
    text = b"".join(stream.read(containers.CHUNK) for _ in range(_LARGEST_MANIFEST // containers.CHUNK))
    try:
        manifest = json.loads(text)
        if manifest.keys() >= {"format", "source", "third_party"}:
            return str(manifest["name"]), tuple(str(each["name"]) for each in manifest["variants"])
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return None


def _read_file(path: str, size: int, stream: IO[bytes]) -> PackedFile:
    found, head = PackedFile(path=path, size=size), stream.read(_HEAD)
    if head.startswith((MAGIC, ARCHIVE_MAGIC)) and not path.endswith((".deb", ".ipk")):
        with tempfile.TemporaryFile() as copy:
            copy.write(head)
            shutil.copyfileobj(stream, copy, containers.CHUNK)
            try:
                (_read_elf if head.startswith(MAGIC) else _read_static_library)(found, copy)
            except DamagedElf as error:
                raise NoPackage(f"{path} in it is damaged: {error}") from None
    return found


def _read_elf(found: PackedFile, file: IO[bytes]) -> None:
    elf = read_linkage(file)
    if elf.is_loadable and not elf.is_debug_file:
        found.abi, found.system, found.kind = abi_name(elf), detected_system(elf), "program"
        if elf.is_library:
            found.kind, found.soname, found.exports = "shared", elf.soname, frozenset(read_definitions(file))


def _read_static_library(found: PackedFile, file: IO[bytes]) -> None:
    found.kind, is_complete, exports = "static", True, set[Definition]()
    for member in members_of(file):
        if member is None:
            is_complete = False
            continue
        found.abi = found.abi or abi_name(read_linkage(member))
        exports.update(read_definitions(member))
    is_complete &= not any(each.name == _ONLY_IN_LTO_OBJECTS for each in exports)
    found.exports = frozenset(exports) if is_complete else None
