"""Searching a 32-bit ARM stack for the project's frames. Most of the C library has no tables to lead through it."""

import struct
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from doit_cross.executor.stacks.code import Code
from doit_cross.executor.stacks.snapshot import Snapshot

_SEARCHED_BYTES = 1 << 15
_THUMB = 0x20


def return_addresses(thread: Snapshot, codes: Sequence[Code]) -> dict[int, int]:
    """Return the words on the stack that point just behind a call, by their addresses. Some are left from earlier."""
    sp = thread.registers[thread.cpu.sp] & ~3
    stack = thread.read(sp, _SEARCHED_BYTES)
    words = enumerate(memoryview(stack[: len(stack) & -4]).cast("I"))
    return {sp + 4 * at: word for at, word in words if any(_follows_call(word, code) for code in codes)}


def as_callers(thread: Snapshot, slot: int, address: int) -> Iterator[Snapshot]:
    """Yield the thread as it might be just before the call whose return address lies in `slot`."""
    cpu, registers = thread.cpu, list(thread.registers)
    assert cpu.link and cpu.flags
    registers[cpu.pc], registers[cpu.link] = (address & ~1) - (2 if address & 1 else 4), 0
    registers[cpu.flags] = registers[cpu.flags] & 0x1F | (_THUMB if address & 1 else 0)
    for arguments in range(5):  # a function like printf saves those first
        registers[cpu.sp] = registers[cpu.frame] = slot + 4 + 4 * arguments
        if registers[cpu.sp] % 8 == 0:
            yield replace(thread, registers=list(registers))


def _follows_call(address: int, code: Code) -> bool:
    before = code.read((address & ~1) - 4, 4) if code.holds(address) else b""
    if len(before) < 4:
        return False
    if address & 1:  # Thumb's bl or blx to a label, or its blx to a register
        first, second = struct.unpack("<HH", before)
        return bool((first >> 11 == 0x1E and second >> 14 == 3) or second & 0xFF87 == 0x4780)
    word = int.from_bytes(before, "little")
    return word >> 24 & 0xF == 0xB or word >> 25 == 0x7D or word & 0x0FFFFFF0 == 0x012FFF30
