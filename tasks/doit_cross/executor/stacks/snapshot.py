"""A thread's registers and stack, as observe/preload/snapshot.c and devices/agent/tracer.c write them."""

import array
import os
import struct
from collections.abc import Sequence
from typing import NamedTuple

from msgspec import Struct

_FACTS, _REGISTERS, _PROGRAM, _THREAD_NAME, _MAPS, _CORE_REGISTERS = range(1, 7)
_HEADER = struct.Struct("<QQ")
VDSO = "[vdso]"


class Machine(NamedTuple):
    """Where a CPU's registers are in a signal's context."""

    word: str
    """The `struct` code of a register."""
    order: Sequence[int]
    """For each register of a core file, its index in the context."""
    pc: int
    sp: int
    frame: int
    link: int | None = None
    flags: int | None = None

    def in_context(self, registers: Sequence[int]) -> list[int]:
        """Return the registers of a core file in a context's order."""
        by_index = dict(reversed(list(zip(self.order, registers, strict=False))))
        return [by_index.get(index, 0) for index in range(max(self.order) + 1)]


ARM, AARCH64 = 40, 183
MACHINES = {
    AARCH64: Machine("Q", range(1, 35), pc=33, sp=32, frame=30, link=31),
    ARM: Machine("I", (*range(3, 20), 3), pc=18, sp=16, frame=10, link=17, flags=19),
    62: Machine("Q", (7, 6, 5, 4, 10, 11, 3, 2, 1, 0, 13, 14, 12, 9, 8, 13, 16, 18, 17, 15, *[18] * 7), 16, 15, 10),
    3: Machine("I", (8, 10, 9, 5, 4, 6, 11, 3, 2, 1, 0, 11, 14, 15, 16, 7, 18), pc=14, sp=7, frame=6),
}


class Module(NamedTuple):
    """A file that is mapped from its beginning, such as a program or a library."""

    path: str
    start: int
    end: int


class Snapshot(Struct, frozen=True, kw_only=True):
    """One thread, at the moment when a signal came."""

    machine: int
    process: int
    thread: int
    signal: int
    code: int = 0
    address: int = 0
    """The address that caused a fault."""
    time: int
    program: str
    thread_name: str = ""
    registers: Sequence[int]
    memory: dict[int, bytes]
    """Pieces of memory, by their addresses."""
    modules: Sequence[Module]

    @property
    def cpu(self) -> Machine:
        return MACHINES[self.machine]

    def module_at(self, address: int) -> Module | None:
        return next((module for module in self.modules if module.start <= address < module.end), None)

    def read(self, address: int, size: int) -> bytes:
        """Return as much of that memory as was recorded."""
        pieces = (data[address - at :][:size] for at, data in self.memory.items() if at <= address < at + len(data))
        return next(pieces, b"")


def read_snapshot(data: bytes) -> Snapshot | None:
    """Return None if the thread was killed before it had written all, or if its CPU is unknown."""
    blocks: dict[int, bytes] = {}
    at = 0
    while _MAPS not in blocks:
        if at + _HEADER.size > len(data):
            return None
        address, size = _HEADER.unpack_from(data, at)
        at += _HEADER.size
        blocks[address] = data[at:] if address == _MAPS else data[at : at + size]
        at += size
    if not blocks.keys() >= {_FACTS, _PROGRAM, _THREAD_NAME} or blocks.keys().isdisjoint((_REGISTERS, _CORE_REGISTERS)):
        return None
    machine, process, thread, signal, code, address, vdso, time = struct.unpack("<4Qq3Q", blocks[_FACTS])
    if machine not in MACHINES:
        return None
    memory = _joined({address: block for address, block in blocks.items() if address > _CORE_REGISTERS})
    cpu = MACHINES[machine]
    registers = array.array(cpu.word, blocks.get(_REGISTERS) or blocks[_CORE_REGISTERS])
    modules = _modules(os.fsdecode(blocks[_MAPS]))
    return Snapshot(
        machine=machine,
        process=process,
        thread=thread,
        signal=signal,
        code=code,
        address=address,
        time=time,
        program=os.fsdecode(blocks[_PROGRAM]),
        thread_name=blocks[_THREAD_NAME].decode(errors="replace"),
        registers=registers if _REGISTERS in blocks else cpu.in_context(registers),
        memory=memory,
        modules=[*modules, Module(VDSO, vdso, vdso + len(memory[vdso]))] if vdso in memory else modules,
    )


def _joined(pages: dict[int, bytes]) -> dict[int, bytes]:
    pieces: dict[int, bytes] = {}
    start = 0
    for address, page in sorted(pages.items()):
        if start + len(pieces.get(start, b"")) != address:
            start = address
        pieces[start] = pieces.get(start, b"") + page
    return pieces


def _modules(maps: str) -> list[Module]:
    modules: list[Module] = []
    for fields in (line.split(maxsplit=5) for line in maps.split("\n")[:-1]):
        if len(fields) < 6 or not fields[5].startswith("/"):
            continue
        start, end = (int(address, 16) for address in fields[0].split("-"))
        path = fields[5].removesuffix(" (deleted)")
        if modules and modules[-1].path == path:
            modules[-1] = modules[-1]._replace(end=end)
        elif int(fields[2], 16) == 0:
            modules.append(Module(path, start, end))
    return modules
