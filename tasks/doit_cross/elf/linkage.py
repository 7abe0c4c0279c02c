"""The ELF reader, and the facts that a loader uses: segments, the dynamic section and symbols.

pyelftools reads the headers. The section, symbol and version tables are unpacked in bulk, which is fifty times as fast.
"""

import contextlib
import functools
import hashlib
import itertools
import operator
import os
import re
import struct
from collections.abc import Iterator
from typing import IO, Any, NamedTuple

from elftools.common.exceptions import ELFError
from elftools.construct import ConstructError
from elftools.elf.elffile import ELFFile
from msgspec import Struct

_EXECUTABLE, _WRITABLE = 0x1, 0x2
_HARD_FLOAT, _SOFT_FLOAT = 0x400, 0x200
_STRTAB, _SYMTAB, _STRSZ, _TEXTREL, _FLAGS = 5, 6, 10, 22, 30
NEEDED, SONAME, RPATH, RUNPATH = 1, 14, 15, 29
_VERSYM, _FLAGS_1, _VERDEF, _VERNEED = 0x6FFFFFF0, 0x6FFFFFFB, 0x6FFFFFFC, 0x6FFFFFFE
_FLAG_TEXTREL, _FLAG_PIE, _WEAK_VERSION = 0x4, 0x08000000, 0x2
SHT_PROGBITS, SHT_SYMTAB, SHT_STRTAB, SHT_NOBITS, SHT_DYNSYM = 1, 2, 3, 8, 11
_LOCAL, _WEAK, _UNIQUE = 0, 2, 10
_MOST_VERSIONS = 0x8000
_CHUNK = 1 << 20
# The name of a type that only the C++ runtime defines. It outlives stripping and hidden visibility.
_RUNTIME_TYPE_NAME = b"\0N10__cxxabiv117__class_type_infoE\0"


class DamagedElf(Exception):
    """An ELF file whose headers or tables are invalid."""


PARSING_ERRORS = (
    ELFError, ConstructError, struct.error, ValueError, OverflowError, LookupError, AssertionError, TypeError,
    AttributeError, OSError, RecursionError, DamagedElf,
)  # fmt: skip


class SectionHeader(Struct, gc=False):
    """A section header. A static library may have hundreds of thousands."""

    sh_name: int
    sh_type: int
    sh_flags: int
    sh_addr: int
    sh_offset: int
    sh_size: int
    sh_link: int
    sh_info: int
    sh_addralign: int
    sh_entsize: int


class Import(NamedTuple):
    """A symbol that must be found, or the file does not load."""

    name: str
    version: str = ""
    library: str = ""
    """The library in which the linker found the symbol. Only a versioned symbol records this."""


class Definition(NamedTuple):
    """A symbol that other files can link to."""

    name: str
    version: str = ""
    is_default: bool = True
    """False for an older version, which only a file that names that version finds."""
    is_weak: bool = False


class Linkage(Struct, kw_only=True):
    """Everything about an ELF file that the audit checks."""

    machine: str
    bits: int
    little_endian: bool
    type: str
    float_abi: str = ""
    """`hard` or `soft`, where a 32-bit ARM file says."""
    interpreter: str = ""
    is_pie: bool = False
    soname: str = ""
    needed: tuple[str, ...] = ()
    rpath: tuple[str, ...] = ()
    runpath: tuple[str, ...] = ()
    load_alignments: tuple[int, ...] = ()
    loads: tuple[range, ...] = ()
    """The addresses of each LOAD segment."""
    relro: range = range(0)
    """The addresses that the loader makes read-only once it has relocated them."""
    executable_stack: bool | None = None
    """Whether the stack is executable, or None if the file does not say."""
    writable_code: bool = False
    text_relocations: bool = False
    android_api: int | None = None
    imports: tuple[Import, ...] = ()
    exports: frozenset[str] = frozenset()
    versions_needed: dict[str, list[str]] = {}
    versions_defined: frozenset[str] = frozenset()
    has_sections: bool = True
    has_symbol_table: bool = False
    debug_bytes: int = 0
    is_debug_file: bool = False
    """True for what `objcopy --only-keep-debug` leaves, which holds no code."""
    holds_cxx_runtime: bool = False
    loaded_digest: str = ""
    """A digest of all that is loaded. Stripping does not change it."""
    appended_bytes: int = 0
    """The size of any data after the end that the headers describe, such as a signature or a model."""

    @property
    def is_loadable(self) -> bool:
        return self.type in ("ET_DYN", "ET_EXEC")

    @property
    def is_library(self) -> bool:
        return self.type == "ET_DYN" and not self.is_pie and bool(self.soname or not self.interpreter)

    @property
    def architecture(self) -> tuple[str, int, bool]:
        """The properties that files must share to be loaded together."""
        return self.machine, self.bits, self.float_abi == "hard"


def read_linkage(file: IO[bytes]) -> Linkage:
    """Read a file's linkage. Raise `DamagedElf` for a file that no loader or linker would accept."""
    with _parsing():
        return Reader(file).linkage()


def read_definitions(file: IO[bytes]) -> list[Definition]:
    """Read a shared library's exports, or an object's global symbols. Raise `DamagedElf`."""
    with _parsing():
        return Reader(file).definitions()


@contextlib.contextmanager
def _parsing() -> Iterator[None]:
    try:
        yield
    except DamagedElf:
        raise
    except PARSING_ERRORS as error:
        raise DamagedElf(f"its headers or tables make no sense ({type(error).__name__})") from None


class Reader:
    """The parser of one ELF file. It reads the headers and dynamic section at once, and symbols only on request."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file = file
        self._size = file.seek(0, os.SEEK_END)
        self.elf: Any = ELFFile(file)
        elf, structs = self.elf, self.elf.structs
        self._order = "<" if elf.little_endian else ">"
        self.entry_format = self._order + ("QQ" if elf.elfclass == 64 else "II")
        self.section_format = struct.Struct(self._order + ("IIQQQQIIQQ" if elf.elfclass == 64 else "10I"))
        self._symbol_format = struct.Struct(self._order + ("IBxH16x" if elf.elfclass == 64 else "I8xBxH"))
        segments = self._table(structs.Elf_Phdr.sizeof(), elf["e_phoff"], elf["e_phentsize"], elf["e_phnum"])
        sections = self._table(self.section_format.size, elf["e_shoff"], elf["e_shentsize"], elf.num_sections())
        step = elf["e_phentsize"] or 1
        self.segments: list[Any] = [
            structs.Elf_Phdr.parse(segments[at : at + step]) for at in range(0, len(segments), step)
        ]
        padded = f"{self.section_format.format}{max(0, elf['e_shentsize'] - self.section_format.size)}x"
        self._sections = list(itertools.starmap(SectionHeader, struct.iter_unpack(padded, sections)))
        self._names = self._section_bytes(self._sections[elf.get_shstrndx()]) if self._sections else b""
        _string(
            self._names, max(map(operator.attrgetter("sh_name"), self._sections), default=0)
        )  # raises if one has no end
        self._is_debug_file = any(each.sh_type == SHT_NOBITS for each in self._named(b".text\0", b".dynamic\0"))
        self.dynamic: Any = None if self._is_debug_file else self._segment("PT_DYNAMIC")
        table = self._segment_bytes(self.dynamic) if self.dynamic else b""
        self.entries = list(itertools.takewhile(lambda entry: entry[0], struct.iter_unpack(self.entry_format, table)))
        self._tags: dict[int, int] = dict(self.entries)
        self.strings_offset = self._offset(self._tags[_STRTAB]) if self.dynamic else 0
        self.strings = self._bytes(self.strings_offset, self._tags[_STRSZ]) if self.dynamic else b""

    @functools.cached_property
    def sections(self) -> list[tuple[str, SectionHeader]]:
        return [(_string(self._names, each.sh_name), each) for each in self._sections]

    def interpreter(self) -> str:
        segment = self._segment("PT_INTERP")
        return _string(self._segment_bytes(segment), 0) if segment else ""

    def texts(self, tag: int) -> tuple[str, ...]:
        """Return the string of each dynamic entry that has this tag."""
        return tuple(_string(self.strings, value) for each, value in self.entries if each == tag)

    def note(self, owner: bytes, kind: int) -> bytes:
        """Return the content of a note, or b"". The owner's name ends in NUL, and its size is a multiple of four."""
        ident = struct.pack(f"{self._order}I", kind) + owner
        for notes in (self._segment_bytes(each) for each in self.segments if each.p_type == "PT_NOTE"):
            if (start := notes.find(ident, 8)) >= 0:
                return notes[start + len(ident) :][: struct.unpack_from(f"{self._order}I", notes, start - 4)[0]]
        return b""

    def android_api(self) -> int | None:
        note = self.note(b"Android\0", 1)
        return struct.unpack_from(f"{self._order}I", note)[0] if note else None

    def float_abi(self) -> str:
        flags = self.elf["e_flags"] if self.elf["e_machine"] == "EM_ARM" else 0
        return "hard" if flags & _HARD_FLOAT else "soft" if flags & _SOFT_FLOAT else ""

    def linkage(self) -> Linkage:
        elf = self.elf
        found = Linkage(
            machine=str(elf["e_machine"]),
            bits=elf.elfclass,
            little_endian=elf.little_endian,
            type=str(elf["e_type"]),
            float_abi=self.float_abi(),
            has_sections=bool(self._sections),
            has_symbol_table=any(each.sh_type == SHT_SYMTAB for each in reversed(self._sections)),
            debug_bytes=sum(each.sh_size for each in self._named(b".debug_", b".zdebug_")),
            is_debug_file=self._is_debug_file,
            appended_bytes=max(0, self._size - self._end()),
        )
        if found.is_loadable and not found.is_debug_file:
            self._read_segments(found)
            self._read_dynamic(found)
        return found

    def string_users(self) -> set[int]:
        """Return the string offsets of symbol and library names. A linker may make one string the tail of another."""
        libraries = {value for tag, value in self.entries if tag in (NEEDED, SONAME)}
        return libraries | {name for name, _, _ in self._symbols()}

    def definitions(self) -> list[Definition]:
        symbols, strings = self._symbols(), self.strings
        table = next((each for each in self._sections if each.sh_type == SHT_SYMTAB), None)
        if table and self.elf["e_type"] == "ET_REL":
            symbols = self._unpack_symbols(self._section_bytes(table))
            strings = self._section_bytes(self._sections[table.sh_link])
        versions = {index: name for index, name in self._defined_versions().items() if index > 1}  # 1 is the file
        return [
            Definition(
                _string(strings, name),
                versions.get(index % _MOST_VERSIONS, ""),
                is_default=index < _MOST_VERSIONS,
                is_weak=binding in (_WEAK, _UNIQUE),
            )
            for (name, binding, is_defined), index in zip(symbols, self._version_indexes(len(symbols)), strict=True)
            if name and binding != _LOCAL and is_defined
        ]

    def _named(self, *prefixes: bytes) -> list[SectionHeader]:
        """Return the sections whose names start so. Decoding each name would be most of the work for a C++ object."""
        starts = {found.start() for prefix in prefixes for found in re.finditer(re.escape(prefix), self._names)}
        return [each for each in self._sections if each.sh_name in starts] if starts else []

    def _end(self) -> int:
        ends = [each.sh_offset + each.sh_size for each in self._sections if each.sh_type != SHT_NOBITS]
        ends += [each.p_offset + each.p_filesz for each in self.segments]
        return int(max([*ends, self.elf["e_shoff"] + len(self._sections) * self.elf["e_shentsize"]]))

    def _read_segments(self, found: Linkage) -> None:
        loads = [each for each in self.segments if each.p_type == "PT_LOAD"]
        if not loads:
            raise DamagedElf("it has no segment to load")
        for load in loads:
            self._check_span(load.p_offset, load.p_filesz)
        found.load_alignments = tuple(each.p_align for each in loads)
        found.loads = tuple(map(_addresses, loads))
        found.writable_code = any(each.p_flags & _WRITABLE and each.p_flags & _EXECUTABLE for each in loads)
        if relro := self._segment("PT_GNU_RELRO"):
            found.relro = _addresses(relro)
        if stack := self._segment("PT_GNU_STACK"):
            found.executable_stack = bool(stack.p_flags & _EXECUTABLE)
        found.interpreter, found.android_api = self.interpreter(), self.android_api()
        digest = hashlib.sha256()
        for load in loads:
            # The file's header, which is loaded too, says where the sections are.
            start, end = max(load.p_offset, self.elf["e_ehsize"]), load.p_offset + load.p_filesz
            for at in range(start, end, _CHUNK):
                chunk = self._bytes(at, min(_CHUNK + len(_RUNTIME_TYPE_NAME), end - at))
                digest.update(chunk)
                found.holds_cxx_runtime |= _RUNTIME_TYPE_NAME in chunk
        found.loaded_digest = digest.hexdigest()

    def _read_dynamic(self, found: Linkage) -> None:
        found.needed, found.soname = self.texts(NEEDED), "".join(self.texts(SONAME)[:1])
        found.rpath, found.runpath = (
            tuple(folder for text in self.texts(tag) if text for folder in text.split(":")) for tag in (RPATH, RUNPATH)
        )
        found.is_pie = bool(self._tags.get(_FLAGS_1, 0) & _FLAG_PIE)
        found.text_relocations = _TEXTREL in self._tags or bool(self._tags.get(_FLAGS, 0) & _FLAG_TEXTREL)
        versions = self._read_versions(found)
        symbols = self._symbols()
        indexes = self._version_indexes(len(symbols))
        imports, exports = [], set()
        for (name, binding, is_defined), index in zip(symbols, indexes, strict=True):
            if name and binding != _LOCAL and is_defined:
                exports.add(_string(self.strings, name))
            elif name and binding not in (_LOCAL, _WEAK):
                imports.append(Import(_string(self.strings, name), *versions.get(index % _MOST_VERSIONS, ())))
        found.imports, found.exports = tuple(imports), frozenset(exports)

    def _symbols(self) -> list[tuple[int, int, bool]]:
        """Return each dynamic symbol's name offset, its binding, and whether it is defined here."""
        if _SYMTAB not in self._tags:
            return []
        sizes = [each.sh_size for each in self._sections if each.sh_type == SHT_DYNSYM]
        start = self._offset(self._tags[_SYMTAB])
        size = sizes[0] if sizes else self._room_at(self._tags[_SYMTAB], self._symbol_format.size)
        return self._unpack_symbols(self._bytes(start, size))

    def _unpack_symbols(self, table: bytes) -> list[tuple[int, int, bool]]:
        return [(name, info >> 4, section != 0) for name, info, section in self._symbol_format.iter_unpack(table)]

    def _version_indexes(self, count: int) -> tuple[int, ...]:
        return self._unpack(f"{count}H", self._offset(self._tags[_VERSYM])) if _VERSYM in self._tags else (0,) * count

    def _room_at(self, address: int, entry_size: int) -> int:
        """Return a table's size when there are no section headers. It ends where the next dynamic table begins."""
        pointers = (4, _STRTAB, 7, 17, 23, 0x6FFFFEF5, _VERSYM, _VERDEF, _VERNEED)
        end = min(self._tags[tag] for tag in pointers if self._tags.get(tag, 0) > address)
        return (end - address) // entry_size * entry_size

    def _read_versions(self, found: Linkage) -> dict[int, tuple[str, str]]:
        """Return the name and library of each version that is needed, by its index."""
        versions: dict[int, tuple[str, str]] = {}
        if _VERNEED in self._tags:
            for start, (library_name, first) in self._chain("4xIII", self._offset(self._tags[_VERNEED])):
                library = _string(self.strings, library_name)
                for _, (flags, index, name) in self._chain("4xHHII", start + first):
                    if index in versions:
                        raise DamagedElf("two symbol versions share an index")
                    versions[index] = _string(self.strings, name), library
                    if not flags & _WEAK_VERSION:
                        found.versions_needed.setdefault(library, []).append(versions[index][0])
        found.versions_defined = frozenset(self._defined_versions().values())
        return versions

    def _defined_versions(self) -> dict[int, str]:
        entries = self._chain("4xH6xII", self._offset(self._tags[_VERDEF])) if _VERDEF in self._tags else ()
        return {index: _string(self.strings, self._unpack("I", start + first)[0]) for start, (index, first) in entries}

    def _chain(self, layout: str, start: int) -> Iterator[tuple[int, list[int]]]:
        """Follow records whose last field is the distance to the next."""
        for _ in range(_MOST_VERSIONS):
            *fields, distance = self._unpack(layout, start)
            yield start, fields
            if not distance:
                return
            start += distance
        raise DamagedElf("its list of symbol versions has no end")

    def _table(self, least_size: int, start: int, entry_size: int, count: int) -> bytes:
        if count and entry_size < least_size:
            raise DamagedElf("its headers are too small")
        return self._bytes(start, entry_size * count) if count else b""

    def _segment(self, kind: str) -> Any:
        return next((each for each in self.segments if each.p_type == kind), None)

    def _offset(self, address: int) -> int:
        for each in self.segments:
            if each.p_type == "PT_LOAD" and each.p_vaddr <= address < each.p_vaddr + each.p_filesz:
                return int(address - each.p_vaddr + each.p_offset)
        raise DamagedElf("its dynamic section points outside its segments")

    def _unpack(self, layout: str, start: int) -> tuple[int, ...]:
        return struct.unpack(self._order + layout, self._bytes(start, struct.calcsize(self._order + layout)))

    def _segment_bytes(self, segment: Any) -> bytes:
        return self._bytes(segment.p_offset, segment.p_filesz)

    def _section_bytes(self, section: Any) -> bytes:
        return self._bytes(section.sh_offset, section.sh_size)

    def _bytes(self, start: int, size: int) -> bytes:
        self._check_span(start, size)
        self._file.seek(start)
        return self._file.read(size)

    def _check_span(self, start: int, size: int) -> None:
        if size and start + size > self._size:
            raise DamagedElf(f"it is cut short: it has {self._size} bytes, and its headers speak of {start + size}")


def _addresses(segment: Any) -> range:
    return range(segment.p_vaddr, segment.p_vaddr + segment.p_memsz)


def _string(table: bytes, start: int) -> str:
    return table[start : table.index(b"\0", start)].decode(errors="backslashreplace") if table else ""
