"""The program and libraries of a process, as files on this host."""

from typing import NamedTuple

from doit_cross.elf.binary import loaded_segments
from doit_cross.executor.stacks.snapshot import Module


class Code(NamedTuple):
    """This host's copy of a module."""

    module: Module
    path: str
    is_own: bool
    """Whether it is the project's, and not the system's."""
    shift: int
    """What the loader added to the addresses in the file."""
    segments: list[tuple[int, int, int]]

    def holds(self, address: int) -> bool:
        return self.module.start <= address < self.module.end

    def read(self, address: int, size: int) -> bytes:
        for start, offset, length in self.segments:
            if 0 <= address - self.shift - start < length:
                with open(self.path, "rb") as file:
                    file.seek(offset + address - self.shift - start)
                    return file.read(size)
        return b""


def code_of(module: Module, path: str, *, is_own: bool) -> Code | None:
    """Return None if the file is missing or holds no code."""
    if not (segments := loaded_segments(path)):
        return None
    address, offset, _ = segments[0]
    return Code(module, path, is_own, module.start - (address - offset), segments)
