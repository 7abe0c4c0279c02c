"""What the plugins need to know of an ELF file."""

from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

from doit_cross.api import ABIS, Variant


def is_elf(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) == b"\x7fELF"


def machine_of(path: Path) -> str:
    """Return a file's ELF machine, such as `EM_AARCH64`, or an empty string if it is not ELF."""
    with path.open("rb") as file:
        try:
            return str(ELFFile(file)["e_machine"])
        except ELFError:
            return ""


def machine_for(variant: Variant) -> str:
    return machine_of(Path("/bin/sh")) if variant.is_host else ABIS[variant.abi].elf_machine


def android_api_of(path: Path) -> int | None:
    """Return the API level that the NDK recorded in a binary."""
    with path.open("rb") as file:
        try:
            note = ELFFile(file).get_section_by_name(".note.android.ident")
        except ELFError:
            return None
        # Three words of header and the name "Android\0" come first.
        return int.from_bytes(note.data()[20:24], "little") if note else None
