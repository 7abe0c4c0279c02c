"""The objects in a static library."""

import io
import os
from collections.abc import Iterator
from typing import IO

from doit_cross.elf.binary import MAGIC
from doit_cross.elf.linkage import DamagedElf, Linkage, read_linkage

ARCHIVE_MAGIC = b"!<arch>\n"
THIN_MAGIC = b"!<thin>\n"
_HEADER_SIZE = 60
_INDEXES = (b"/", b"//", b"/SYM64/")


def read_objects(file: IO[bytes]) -> Iterator[Linkage | None]:
    """Yield each member's linkage, or None where it is no ELF file, such as bitcode. Raise `DamagedElf`."""
    return (read_linkage(member) if member else None for member in members_of(file))


def members_of(file: IO[bytes]) -> Iterator[IO[bytes] | None]:
    """Yield each member, or None where it is no ELF file. Raise `DamagedElf`."""
    end = file.seek(0, os.SEEK_END)
    position = file.seek(len(ARCHIVE_MAGIC))
    while position < end:
        header = file.read(_HEADER_SIZE)
        written = header[48:58].strip()
        if header[58:] != b"`\n" or not written.isdigit() or position + _HEADER_SIZE + int(written) > end:
            raise DamagedElf(f"its member at byte {position} is damaged or cut short")
        name, size = header[:16].strip(), int(written)
        if name not in _INDEXES:
            content = file.read(size)
            if name.startswith(b"#1/") and name[3:].isdigit():  # BSD puts a long name before the content
                content = content[int(name[3:]) :]
            yield io.BytesIO(content) if content.startswith(MAGIC) else None
        position = file.seek(position + _HEADER_SIZE + size + size % 2)
