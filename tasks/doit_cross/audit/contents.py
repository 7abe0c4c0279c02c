"""Reading files, folders and archives into file sets: the files that reach a device together."""

import contextlib
import errno
import mmap
import os
import posixpath
import re
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import IO

from msgspec import Struct

from doit_cross.audit import containers
from doit_cross.audit.build_files import absolute_paths
from doit_cross.audit.classes import DamagedClass, JavaClass, NativeMethod, read_class
from doit_cross.audit.containers import CHUNK, Member, OverLimit, UnpackBudget
from doit_cross.elf.binary import MAGIC
from doit_cross.elf.linkage import DamagedElf, Linkage, read_linkage
from doit_cross.elf.static_library import ARCHIVE_MAGIC, THIN_MAGIC, read_objects
from doit_cross.model.errors import Unavailable
from doit_cross.model.results import Finding
from doit_cross.system.files import walk

_HEAD = 512
_MAX_DEPTH = 5
_MAX_LINK_DEPTH = 40
_LARGEST_CLASS = 64 << 20
_LIBRARY_NAME = re.compile(r"\.(a|so(\.[0-9]+)*)$")
_ARCHIVE_NAME = re.compile(r"\.(aar|apk|aab|whl|jar|zip|tar|tgz|tar\.(gz|bz2|xz))$")
_LINKER_SCRIPT = re.compile(rb"\s*(/\*|(INPUT|GROUP|OUTPUT_FORMAT)\s*\()")
_CLASS_NAME = re.compile(rb"(/[\w$/]+)([\0;]?)")
_OTHER_FORMATS = {b"\x28\xb5\x2f\xfd": "a zstd archive", b"7z\xbc\xaf": "a 7z archive"}


class AuditedBinary(Struct, kw_only=True):
    """An ELF file, or a static library."""

    path: str
    size: int
    elf: Linkage
    objects: tuple[Linkage, ...] = ()
    """The objects of a static library. `elf` is the first of them."""
    links: list[str] = []
    stored_at: int | None = None
    class_names: frozenset[str] = frozenset()
    """In an AAR, the strings that may name a Java class, each from its first slash on."""
    has_place: bool = True
    """Whether its path says where it will lie. A file that was named alone has no place, and nor has one in a jar."""

    @property
    def paths(self) -> tuple[str, ...]:
        return (self.path, *self.links)

    @property
    def names(self) -> set[str]:
        return set(map(posixpath.basename, self.paths))


class FileSet(Struct, kw_only=True):
    """The files that reach a device together: one archive's members, or all the loose files."""

    package: str = ""
    """The archive's name. Empty for the loose files."""
    binaries: list[AuditedBinary] = []
    natives: list[tuple[str, NativeMethod]] = []
    sizes: dict[str, int] = {}
    links: dict[str, str] = {}
    android_manifest: str = ""
    classes: list[JavaClass] = []
    """An AAR's classes."""
    keep_rules: str = ""
    """An AAR's rules for the shrinker of an app."""
    absolute_paths: dict[str, list[str]] = {}
    """The absolute paths in each CMake and pkg-config file."""
    problems: list[Finding] = []
    unchecked: list[Finding] = []

    @property
    def is_aar(self) -> bool:
        return self.package.endswith(".aar")

    def unreadable(self, path: str, why: str) -> None:
        self.problems.append(Finding("unreadable", path, why))


def read_file_sets(paths: Iterable[tuple[str, Path]], max_bytes: int, *, must_be_binary: bool) -> list[FileSet]:
    """Read each path under its given name. The first set holds the loose files, and each archive gets its own."""
    reader = _Reader(max_bytes)
    loose = reader.file_sets[0]
    named_alone = set()
    for name, path in paths:
        if path.is_dir():
            reader.read_folder(name, path)
            continue
        named_alone.add(name)
        if not reader.read_file(name, path) and must_be_binary:
            loose.unreadable(name, "it is no ELF file, library, class file or archive: check what wrote it")
    for file_set in reader.file_sets:
        _follow_links(file_set)
        for binary in file_set.binaries:
            binary.has_place = "!/" not in binary.path and not (file_set is loose and binary.path in named_alone)
    return reader.file_sets


class _Reader:
    """A reader that sorts files into file sets, and descends into nested archives."""

    def __init__(self, max_bytes: int) -> None:
        self.file_sets = [FileSet()]
        self._max_bytes = max_bytes
        self._budget = UnpackBudget(max_bytes)
        self._names: dict[str, str] = {}

    def read_folder(self, name: str, folder: Path) -> None:
        def is_closed(entry: os.DirEntry[str] | Path) -> bool:
            if closed := os.path.isdir(entry) and not os.access(entry, os.R_OK | os.X_OK):
                self.file_sets[0].unreadable(named(entry), "this folder cannot be listed: check its permissions")
            return closed

        def named(path: str | os.PathLike[str]) -> str:
            return os.path.normpath(os.path.join(name, os.path.relpath(path, folder)))

        if not is_closed(folder):
            for path in sorted(walk(folder, skip=is_closed), key=os.path.islink):
                self.read_file(named(path), Path(path))

    def read_file(self, name: str, path: Path) -> bool:
        """Read one file, and return whether it is of a kind that the audit knows."""
        loose, real = self.file_sets[0], os.path.realpath(path)
        if real in self._names:
            if self._names[real] != name:
                loose.links[name] = self._names[real]
            return True
        if not os.path.isfile(real):
            if is_library := bool(_LIBRARY_NAME.search(name)):
                loose.unreadable(name, "it is a link to nothing, or no regular file: ship the library itself")
            return is_library
        self._names[real], self._budget = name, UnpackBudget(self._max_bytes)
        try:
            with path.open("rb") as file:
                return self._read(loose, Member(name, os.fstat(file.fileno()).st_size, file), 0)
        except OverLimit as error:
            loose.unreadable(name, str(error))
        except OSError as error:
            loose.unreadable(name, f"{error.strerror}: check the file and its permissions")
        return True

    def _read(self, file_set: FileSet, member: Member, depth: int) -> bool:
        assert member.stream
        name, head = member.name, member.stream.read(_HEAD)
        file_set.sizes[name] = member.size
        if head.startswith((MAGIC, ARCHIVE_MAGIC)) and not name.endswith((".deb", ".ipk")):
            with self._seekable(member.stream, head, depth) as file:
                _read_binary(file_set, member, file, head)
        elif containers.is_zip(head) or containers.is_tar(head) or containers.decompressor(head):
            with self._seekable(member.stream, head, depth) as file:
                self._read_archive(file_set, name, file, head, depth)
        elif name.endswith(".class"):
            try:
                found = read_class(head + b"".join(_chunks(member.stream, _LARGEST_CLASS)))
                file_set.natives += [(name, method) for method in found.natives]
                file_set.classes += [found] if file_set.is_aar else []
            except DamagedClass as error:
                file_set.unreadable(name, f"{error}: compile it again")
        elif name == "AndroidManifest.xml":
            file_set.android_manifest = (head + member.stream.read(CHUNK)).decode(errors="replace")
        elif name == "proguard.txt":
            file_set.keep_rules = (head + member.stream.read(CHUNK)).decode(errors="replace")
        elif name.endswith((".pc", ".cmake")):
            text = (head + member.stream.read(CHUNK)).decode(errors="replace")
            file_set.absolute_paths[name] = absolute_paths(name, text)
        else:
            return _report_unread_file(file_set, name, head)
        return True

    def _read_archive(self, outer: FileSet, name: str, file: IO[bytes], head: bytes, depth: int) -> None:
        if depth >= _MAX_DEPTH:
            outer.unreadable(name, f"archives are nested over {_MAX_DEPTH} deep: unpack it, and audit the folder")
            return
        try:
            if opener := containers.decompressor(head):
                file = opener(file)
                head = file.read(_HEAD)
                if not containers.is_tar(head):
                    self._read_compressed(outer, name, file, head, depth)
                    return
                file.seek(0)
            members = containers.zip_members if containers.is_zip(head) else containers.tar_members
            self._read_members(outer, name, members(file, self._budget), depth)
        except containers.READ_ERRORS as error:
            outer.unreadable(name, f"the archive is damaged ({error}): pack or download it again")

    def _read_compressed(self, outer: FileSet, name: str, file: IO[bytes], head: bytes, depth: int) -> None:
        if head.startswith((MAGIC, ARCHIVE_MAGIC)) or containers.is_zip(head) or containers.decompressor(head):
            with self._seekable(file, head, depth + 1, counts_bytes=True) as whole:
                size = os.fstat(whole.fileno()).st_size
                self._read(outer, Member(posixpath.splitext(name)[0], size, whole), depth + 1)
        elif head.strip(b"\0"):  # an empty tar has no header
            _report_unread_file(outer, name, head)

    def _read_members(self, outer: FileSet, name: str, members: Iterator[Member], depth: int) -> None:
        if name.endswith(".jar"):  # its classes belong with the libraries around it
            file_set, prefix = outer, f"{name}!/"
        else:
            file_set, prefix = FileSet(package=f"{outer.package}!/{name}" if outer.package else name), ""
            self.file_sets.append(file_set)
        seen = set()
        for member in members:
            inside = posixpath.normpath(member.name)
            path = prefix + inside
            if inside.startswith(("/", "../")):
                file_set.unreadable(path, "it would be unpacked outside the package's folder: pack it by a plain path")
            elif path in seen:
                file_set.unreadable(path, "it is in the archive twice, and tools differ on which counts: pack it once")
            seen.add(path)
            if member.stream:
                self._read(file_set, member._replace(name=path), depth + 1)
            else:
                file_set.links[path] = posixpath.normpath(posixpath.join(posixpath.dirname(path), member.link))

    @contextlib.contextmanager
    def _seekable(
        self, stream: IO[bytes], head: bytes, depth: int, *, counts_bytes: bool = False
    ) -> Iterator[IO[bytes]]:
        """Yield a stream's content from its start, in a file that can seek."""
        if depth == 0:
            stream.seek(0)
            yield stream
            return
        with tempfile.TemporaryFile() as copy:
            try:
                copy.write(head)
                while chunk := stream.read(CHUNK):
                    self._budget.spend(len(chunk) if counts_bytes else 0)
                    copy.write(chunk)
                copy.seek(0)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    raise Unavailable("the temporary folder is full", "free some space, or set TMPDIR") from None
                raise
            yield copy


def _chunks(stream: IO[bytes], most: int) -> Iterator[bytes]:
    return (stream.read(CHUNK) for _ in range(most // CHUNK))


def _read_binary(file_set: FileSet, member: Member, file: IO[bytes], head: bytes) -> None:
    try:
        found = [read_linkage(file)] if head.startswith(MAGIC) else list(read_objects(file))
    except DamagedElf as error:
        file_set.unreadable(member.name, f"{error}: build or copy it again")
        return
    if None in found:
        file_set.unchecked.append(Finding("abi", member.name, "some members are no ELF objects, but bitcode perhaps"))
    if (objects := tuple(each for each in found if each)) and not objects[0].is_debug_file:
        file_set.binaries.append(
            AuditedBinary(
                path=member.name,
                size=member.size,
                elf=objects[0],
                objects=() if head.startswith(MAGIC) else objects,
                stored_at=member.stored_at,
                class_names=_class_names(file) if file_set.is_aar and head.startswith(MAGIC) else frozenset(),
            )
        )


def _class_names(file: IO[bytes]) -> frozenset[str]:
    """Strings have no marked start in a binary, so a name's first package is left out."""
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return frozenset(found[1].decode() for found in _CLASS_NAME.finditer(content) if found[2])


def _report_unread_file(file_set: FileSet, name: str, head: bytes) -> bool:
    """Report a file that cannot be read but looks like a binary or an archive. Return whether it does."""
    if head.startswith(THIN_MAGIC):
        file_set.unreadable(name, "it is a thin archive, which only points into the build folder: drop ar's T flag")
    elif head.startswith(b"dex\n"):
        file_set.unchecked.append(Finding("jni", name, "DEX files are not read: audit the AAR or jar"))
    elif kind := _OTHER_FORMATS.get(head[:4]):
        file_set.unchecked.append(Finding("unreadable", name, f"{kind} is not opened: unpack it, and audit the folder"))
    elif _ARCHIVE_NAME.search(name):
        file_set.unreadable(name, "it is named as an archive, and is none: pack or download it again")
    elif not _LIBRARY_NAME.search(name):
        return False
    elif not _LINKER_SCRIPT.match(head):
        file_set.unreadable(name, "it is named as a library, and is no ELF file: build or copy it again")
    return True


def _follow_links(file_set: FileSet) -> None:
    binaries = {binary.path: binary for binary in file_set.binaries}
    for link in file_set.links:
        target = link
        for _ in range(_MAX_LINK_DEPTH):
            target = file_set.links.get(target, target)
        if target in binaries:
            binaries[target].links.append(link)
        elif target not in file_set.sizes and _LIBRARY_NAME.search(link):
            file_set.unreadable(link, f"it is a link to {target}, which is not shipped: ship the library itself")
