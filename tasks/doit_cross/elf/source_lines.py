"""Finding the function and source line of an address, on a machine that has no addr2line."""

import contextlib
import os
import time
from collections.abc import Iterator, Sequence
from typing import Any

from elftools.common.exceptions import DWARFError, ELFError
from elftools.elf.elffile import ELFFile

UNKNOWN = "??"


def source_lines(path: str, addresses: Sequence[int], seconds: float) -> list[tuple[str, str]]:
    """Return a function and a `file:line` for each address, as far as they are found in time. Names stay mangled."""
    functions: dict[int, str] = {}
    places: dict[int, str] = {}
    deadline = time.monotonic() + seconds
    with contextlib.suppress(OSError, ELFError, DWARFError, LookupError), open(path, "rb") as file:
        elf: Any = ELFFile(file)
        for symbol in (each for table in elf.iter_sections("SHT_SYMTAB") for each in table.iter_symbols()):
            if symbol["st_info"]["type"] == "STT_FUNC":
                start = symbol["st_value"] & ~1  # the lowest bit marks Thumb code
                functions |= {each: symbol.name for each in addresses if start <= each < start + symbol["st_size"]}
        for start, end, place in _rows(elf.get_dwarf_info()) if elf.has_dwarf_info() else ():
            places |= {each: place for each in addresses if start <= each < end}
            if places.keys() >= set(addresses) or time.monotonic() > deadline:
                break
    return [(functions.get(each, UNKNOWN), places.get(each, UNKNOWN)) for each in addresses]


def _rows(dwarf: Any) -> Iterator[tuple[int, int, str]]:
    for program in filter(None, map(dwarf.line_program_for_CU, dwarf.iter_CUs())):
        first, last = int(program["version"] < 5), None  # files and folders were once counted from 1
        folders = [b""] * first + list(program["include_directory"])
        for state in filter(None, (entry.state for entry in program.get_entries())):
            if last and last.address:  # code that the linker dropped is at 0
                file = program["file_entry"][last.file - first]
                name = os.fsdecode(os.path.join(folders[file.dir_index], file.name))
                yield last.address, state.address, f"{name.removeprefix('./')}:{last.line}"
            last = None if state.end_sequence else state
