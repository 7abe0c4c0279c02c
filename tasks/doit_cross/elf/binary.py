"""The few facts about an ELF file that staging and packaging need."""

import contextlib
import hashlib
import os
from typing import TYPE_CHECKING, BinaryIO

from msgspec import Struct

from doit_cross.system.files import StrPath

if TYPE_CHECKING:
    from doit_cross.elf.linkage import Reader

MAGIC = b"\x7fELF"
MACHINES = {"EM_386": 3, "EM_ARM": 40, "EM_X86_64": 62, "EM_AARCH64": 183}
_GNU_BUILD_ID = 3
_ALLOCATED = 0x2
_INSTRUCTIONS = 0x4
_CHUNK = 1 << 20


class Binary(Struct, frozen=True, kw_only=True):
    """A summary of an ELF file, small enough to cache."""

    machine: str
    """The ELF machine name, as in `Abi.elf_machine`."""
    bits: int
    type: str
    """ET_EXEC, ET_DYN or ET_REL."""
    hard_float: bool = False
    interpreter: str = ""
    soname: str = ""
    needed: tuple[str, ...] = ()
    search_path: tuple[str, ...] = ()
    """RUNPATH, else RPATH."""
    build_id: str = ""
    android_api: int | None = None
    debug_bytes: int = 0
    code_hash: str = ""
    """A digest of everything except debug information and the build id, so a comment or moved line does not change it.
    """


def is_elf(path: StrPath) -> bool:
    try:
        with open(path, "rb") as file:
            return file.read(len(MAGIC)) == MAGIC
    except OSError:
        return False


def preload_reader() -> None:
    """Import the ELF reader now. It is slow to import, so this module otherwise does that on first use."""
    import doit_cross.elf.linkage  # noqa: F401


def read_binary(path: StrPath) -> Binary | None:
    """Return None if the file is not ELF, or is damaged. No symbol table is parsed."""
    if not is_elf(path):
        return None
    from doit_cross.elf.linkage import NEEDED, PARSING_ERRORS, RPATH, RUNPATH, SONAME, Reader

    with open(path, "rb") as file:
        try:
            reader = Reader(file)
            code_hash, debug_bytes = _code_hash(reader, file)
            search_paths = reader.texts(RUNPATH) or reader.texts(RPATH)
            return Binary(
                machine=str(reader.elf["e_machine"]),
                bits=reader.elf.elfclass,
                type=str(reader.elf["e_type"]),
                hard_float=reader.float_abi() == "hard",
                interpreter=reader.interpreter(),
                soname="".join(reader.texts(SONAME)[:1]),
                needed=reader.texts(NEEDED),
                search_path=tuple(folder for paths in search_paths for folder in paths.split(":")),
                build_id=reader.note(b"GNU\0", _GNU_BUILD_ID).hex(),
                android_api=reader.android_api(),
                debug_bytes=debug_bytes,
                code_hash=code_hash,
            )
        except PARSING_ERRORS:
            return None


def string_ranges(file: BinaryIO) -> list[tuple[int, int]] | None:
    """Return the offset and size of each loaded section that may hold strings. None if there are no sections."""
    from doit_cross.elf.linkage import PARSING_ERRORS, SHT_PROGBITS, SHT_STRTAB, Reader

    try:
        return [
            (section.sh_offset, section.sh_size)
            for name, section in Reader(file).sections
            if section.sh_type in (SHT_PROGBITS, SHT_STRTAB)
            and section.sh_flags & (_ALLOCATED | _INSTRUCTIONS) == _ALLOCATED
            and not name.startswith((".eh_frame", ".gcc_except", ".ARM.ex"))
        ] or None
    except PARSING_ERRORS:
        return None


def loaded_segments(path: StrPath) -> list[tuple[int, int, int]]:
    """Return the address, offset and size in the file of each part that is loaded."""
    if not is_elf(path):
        return []
    from doit_cross.elf.linkage import PARSING_ERRORS, Reader

    with open(path, "rb") as file, contextlib.suppress(*PARSING_ERRORS):
        loads = (each for each in Reader(file).segments if each.p_type == "PT_LOAD")
        return [(each.p_vaddr, each.p_offset, each.p_filesz) for each in loads]
    return []


def machine_number(path: StrPath) -> int:
    """Return the `e_machine` of a little-endian ELF file, or 0 for anything else."""
    header = b""
    with contextlib.suppress(OSError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                header = file.read(20)
    return int.from_bytes(header[18:], "little") if header.startswith(MAGIC) else 0


def machine_of(path: StrPath) -> str:
    """Return an ELF file's machine as `Abi.elf_machine` names it, or "" for any other file."""
    number = machine_number(path)
    return next((name for name, each in MACHINES.items() if each == number), f"ELF machine {number}" if number else "")


def _code_hash(reader: "Reader", file: BinaryIO) -> tuple[str, int]:
    """Hash the file less its debug sections, its build id, and the padding and offsets that they move."""
    from doit_cross.elf.linkage import SHT_NOBITS

    elf = reader.elf
    digest = hashlib.sha256(repr((elf["e_entry"], elf["e_flags"], elf["e_type"], elf["e_machine"])).encode())
    hashed = [(elf["e_phoff"], elf["e_phnum"] * elf["e_phentsize"])]
    debug_bytes = 0
    end = elf["e_shoff"] + elf["e_shnum"] * elf["e_shentsize"]
    for name, section in reader.sections:
        if section.sh_type == SHT_NOBITS:
            continue
        end = max(end, section.sh_offset + section.sh_size)
        if name.startswith((".debug_", ".zdebug_")) and not section.sh_flags & _ALLOCATED:
            debug_bytes += section.sh_size
        elif name != ".note.gnu.build-id":
            hashed.append((section.sh_offset, section.sh_size))
    hashed.append((end, file.seek(0, os.SEEK_END) - end))  # some programs carry data behind their end
    for start, size in hashed:
        file.seek(start)
        left = size
        while left > 0 and (chunk := file.read(min(_CHUNK, left))):
            digest.update(chunk)
            left -= len(chunk)
    return digest.hexdigest(), debug_bytes
