"""The core file that qemu writes for a static program. devices/native/qemu_core.c has it do that."""

import contextlib
import mmap
import os
import signal
import struct
from collections.abc import Iterator
from pathlib import Path

from doit_cross.devices.base import TIME_IS_UP
from doit_cross.elf.binary import loaded_segments
from doit_cross.executor.stacks.snapshot import MACHINES, Module, Snapshot

_NT_PRSTATUS, _NT_AUXV, _AT_PHDR = 1, 6, 3
_PAGE, _RED_ZONE, _MOST_STACK = 4096, 128, 1 << 18


def read_core(path: Path) -> list[Snapshot]:
    """Return the thread that crashed, or all threads after a timeout. A link beside the file leads to the program."""
    with contextlib.suppress(OSError, ValueError, LookupError, struct.error):  # qemu may have been killed meanwhile
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as core:
            threads = list(_threads(core, path, os.readlink(path.with_suffix(""))))
        return threads if threads[0].signal == TIME_IS_UP else threads[:1]
    return []


def _threads(core: mmap.mmap, path: Path, program: str) -> Iterator[Snapshot]:
    machine = int.from_bytes(core[18:20], "little")
    cpu = MACHINES[machine]
    size = struct.calcsize(cpu.word)
    notes, memory, code = list(_notes(core, size)), loaded_segments(path), loaded_segments(program)
    start = dict(struct.iter_unpack(f"<2{cpu.word}", dict(notes)[_NT_AUXV]))[_AT_PHDR] & -_PAGE
    module = Module(program, start, start + code[-1][0] + code[-1][2] - code[0][0])
    status = struct.Struct(f"<12xH{2 + 2 * size}xI{12 + 8 * size}x{len(cpu.order)}{cpu.word}")
    threads = [status.unpack_from(content) for kind, content in notes if kind == _NT_PRSTATUS]
    for _, thread, *in_core in threads:
        registers = cpu.in_context(in_core)
        low = (registers[cpu.sp] - _RED_ZONE) & -_PAGE
        stack = {
            max(at, low): core[offset + max(0, low - at) : offset + min(length, low + _MOST_STACK - at)]
            for at, offset, length in memory
            if at < low + _MOST_STACK and low < at + length
        }
        yield Snapshot(
            machine=machine,
            process=int(path.suffix[1:]),
            thread=thread,
            signal=TIME_IS_UP if threads[0][0] == signal.SIGQUIT else threads[0][0],
            time=path.stat().st_mtime_ns,
            program=program,
            registers=registers,
            memory=stack,
            modules=[module],
        )


def _notes(core: mmap.mmap, word_size: int) -> Iterator[tuple[int, bytes]]:
    """Yield the kind and content of each note. They are in the first segment."""
    (table,) = struct.unpack_from("<32xQ" if word_size == 8 else "<28xI", core)
    at, size = struct.unpack_from("<8xQ16xQ" if word_size == 8 else "<4xI8xI", core, table)
    end = at + size
    while at < end:
        name_size, size, kind = struct.unpack_from("<III", core, at)
        at += 12 + (name_size + 3 & -4)
        yield kind, core[at : at + size]
        at += size + 3 & -4
