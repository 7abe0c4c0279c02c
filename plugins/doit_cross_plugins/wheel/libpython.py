"""A stub of libpython, for Android's extension modules to link to.

Android's loader finds Python's symbols only through a library that the module names. Modules for the stable ABI name
`libpython3.so`, which forwards to the running version. The stub holds only that name and the symbols.
"""

import struct
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from doit_cross.api import ABIS, Action, Services
from doit_cross_plugins.common import write
from doit_cross_plugins.wheel.headers import python_symbols

SONAME = "libpython3.so"
_MACHINES = {"armv8": 183, "armv7": 40, "x86_64": 62, "x86": 3}
_ARM_EABI_5 = 0x05000000
_STRTAB, _DYNAMIC, _DYNSYM = 3, 6, 11
_SHARED_OBJECT, _DT_SONAME, _GLOBAL, _ALLOCATED = 3, 14, 0x10, 2


def stub_libpython(name: str, include: Path, abi: str, copies: tuple[Path, ...]) -> Action:
    """Write a stub with every name of Python's that the headers in `include` mention."""
    return Action(name=name, inputs=(include,), outputs=copies, then=partial(_write_stub, include, abi, copies))


def _write_stub(include: Path, abi: str, copies: tuple[Path, ...], services: Services) -> None:
    names = [name.encode() for name in python_symbols(include)]
    for path in copies:
        write(path, stub_library(SONAME, sorted(names), abi))


def stub_library(soname: str, symbols: Iterable[bytes], abi: str) -> bytes:
    """Make an ELF file of the three sections that a linker reads from a shared library."""
    is_64_bit = ABIS[abi].bits == 64
    word = "Q" if is_64_bit else "I"
    header = struct.Struct(f"<4s3B9x2HI3{word}I6H")
    section = struct.Struct(f"<2I4{word}2I2{word}")
    symbol = struct.Struct("<IBxH16x" if is_64_bit else "<I8xBxH")

    strings, table = bytearray(b"\0%s\0" % soname.encode()), bytearray(symbol.size)
    for name in symbols:
        table += symbol.pack(len(strings), _GLOBAL, 1)
        strings += name + b"\0"
    dynamic = struct.pack(f"<4{word}", _DT_SONAME, 1, 0, 0)

    body, sections = bytearray(header.size), bytearray(section.size)
    for kind, content, link, info, entry_size in (
        (_STRTAB, bytes(strings), 0, 0, 0),
        (_DYNSYM, bytes(table), 1, 1, symbol.size),
        (_DYNAMIC, dynamic, 1, 0, len(dynamic) // 2),
    ):
        body += bytes(-len(body) % 8)
        sections += section.pack(0, kind, _ALLOCATED, 0, len(body), len(content), link, info, 8, entry_size)
        body += content
    identity = (b"\x7fELF", 2 if is_64_bit else 1, 1, 1, _SHARED_OBJECT, _MACHINES[abi], 1)
    flags = _ARM_EABI_5 if abi == "armv7" else 0
    header.pack_into(body, 0, *identity, 0, 0, len(body), flags, header.size, 0, 0, section.size, 4, 1)
    return bytes(body + sections)
