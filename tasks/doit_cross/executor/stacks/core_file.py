"""Making a core file of snapshots, since that is what gdb reads."""

import struct
from collections.abc import Sequence

from doit_cross.executor.stacks.snapshot import AARCH64, Snapshot

_ET_CORE, _PT_LOAD, _PT_NOTE, _READ_WRITE = 4, 1, 4, 6
_NT_PRSTATUS, _NT_ARM_PAC_MASK = 1, 0x406
_LINUX, _ARM_EABI_5 = 3, 0x5000000
_VECTOR_STATE = struct.pack("<II", 0x46508001, 0x210)
"""The start of the list of vector registers in an arm64 signal frame. gdb 13 never ends on a list that has SVE's."""


def core_file(threads: Sequence[Snapshot]) -> bytes:
    """Return the core file of one process's threads, which it numbers from 1."""
    first = threads[0]
    word, is_64_bit = first.cpu.word, first.cpu.word == "Q"
    header, segment = struct.Struct(f"<4s4B8xHHI3{word}I6H"), struct.Struct("<II6Q" if is_64_bit else "<8I")
    memory = {address: data for thread in threads for address, data in thread.memory.items()}
    memory = {address: data.replace(_VECTOR_STATE, bytes(len(_VECTOR_STATE))) for address, data in memory.items()}
    pieces = [
        (_PT_NOTE, 0, b"".join(_notes(*each) for each in enumerate(threads, 1))),
        *((_PT_LOAD, *each) for each in sorted(memory.items())),
    ]
    identity = b"\x7fELF", 2 if is_64_bit else 1, 1, 1, _LINUX
    sizes = header.size, segment.size, len(pieces), 0, 0, 0
    flags = 0 if is_64_bit else _ARM_EABI_5
    tables = header.pack(*identity, _ET_CORE, first.machine, 1, 0, header.size, 0, flags, *sizes)
    offset = header.size + segment.size * len(pieces)
    for kind, address, data in pieces:
        place = offset, address, 0, len(data), len(data)
        tables += (
            segment.pack(kind, _READ_WRITE, *place, 4) if is_64_bit else segment.pack(kind, *place, _READ_WRITE, 4)
        )
        offset += len(data)
    return tables + b"".join(data for _, _, data in pieces)


def signature_mask(thread: Snapshot) -> int:
    """Return the bits of a return address in which arm64's pointer authentication may have put a signature."""
    highest = max((*thread.memory, *(module.end for module in thread.modules)), default=0)
    return (1 << 64) - (1 << highest.bit_length()) if thread.machine == AARCH64 else 0


def _notes(number: int, thread: Snapshot) -> bytes:
    cpu = thread.cpu
    layout = f"<32xI76x{len(cpu.order)}Q8x" if cpu.word == "Q" else f"<24xI44x{len(cpu.order)}I4x"
    status = struct.pack(layout, number, *(thread.registers[index] for index in cpu.order))
    mask = signature_mask(thread)
    masks = _note(b"LINUX", _NT_ARM_PAC_MASK, struct.pack("<QQ", mask, mask)) if mask else b""
    return _note(b"CORE", _NT_PRSTATUS, status) + masks


def _note(owner: bytes, kind: int, content: bytes) -> bytes:
    return struct.pack("<III8s", len(owner) + 1, len(content), kind, owner) + content
