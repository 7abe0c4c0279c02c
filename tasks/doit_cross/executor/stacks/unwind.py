"""Finding the frames of threads: with gdb, or on a host without it by following frame pointers."""

import itertools
import re
import struct
from collections.abc import Sequence
from pathlib import Path

from doit_cross.devices.symbols import look_up, source_place
from doit_cross.executor.stacks.arm_search import as_callers, return_addresses
from doit_cross.executor.stacks.code import Code
from doit_cross.executor.stacks.core_file import signature_mask
from doit_cross.executor.stacks.gdb import MOST_FRAMES, Frame, backtraces
from doit_cross.executor.stacks.snapshot import ARM, Snapshot

GAP = Frame(0, "<frames without unwind tables>")
_MOST_GUESSES = 12


def unwind(gdb: Path | None, threads: Sequence[Snapshot], codes: Sequence[Code]) -> list[list[Frame]]:
    """Return the frames of each of one process's threads, down to the project's outermost."""
    found = backtraces(gdb, threads, codes) if gdb and codes else [[] for _ in threads]
    if gdb and threads[0].machine == ARM:
        _continue_lost(gdb, threads, codes, found)
    stacks = (frames or _without_gdb(thread, codes) for thread, frames in zip(threads, found, strict=True))
    return [_trimmed(frames, codes) for frames in stacks]


def _is_own(address: int, codes: Sequence[Code]) -> bool:
    return any(code.is_own and code.holds(address) for code in codes)


def _trimmed(frames: list[Frame], codes: Sequence[Code]) -> list[Frame]:
    own = [at for at, frame in enumerate(frames) if _is_own(frame.address, codes)]
    mains = [at for at in own if frames[at].function == "main"]
    return frames[: (mains or own)[-1] + 1] if own else frames


def _continue_lost(gdb: Path, threads: Sequence[Snapshot], codes: Sequence[Code], found: list[list[Frame]]) -> None:
    """Where gdb never reached the project's code, let it start from each return address that leads there."""
    guesses: list[tuple[int, Snapshot, set[int]]] = []
    for index, thread in enumerate(threads):
        if found[index] and not any(_is_own(frame.address, codes) for frame in found[index]):
            returns = return_addresses(thread, codes)
            known = {address & ~1 for address in returns.values()}
            own = [each for each in returns.items() if _is_own(each[1], codes)][:_MOST_GUESSES]
            guesses += ((index, caller, known) for each in own for caller in as_callers(thread, *each))
    answers = backtraces(gdb, [caller for _, caller, _ in guesses], codes) if guesses else []
    for (index, caller, known), frames in zip(guesses, answers, strict=True):
        if GAP not in found[index] and _is_whole(caller, frames, known, codes):
            found[index] += [GAP, *frames]


def _is_whole(thread: Snapshot, frames: list[Frame], returns: set[int], codes: Sequence[Code]) -> bool:
    """Return whether frames lead from call to call, up to `main` or to the library that started the thread."""
    calls = (frame for frame in frames if frame.address != frames[0].address)  # the others were inlined
    chain = list(itertools.takewhile(lambda frame: frame.address in returns, calls))
    if thread.thread == thread.process and len(chain) < MOST_FRAMES // 2:
        return any(frame.function == "main" for frame in (*frames[:1], *chain))
    return len(chain) >= MOST_FRAMES // 2 or any(not _is_own(frame.address, codes) for frame in chain)


def _without_gdb(thread: Snapshot, codes: Sequence[Code]) -> list[Frame]:
    cpu = thread.cpu
    if thread.machine == ARM:  # it has no one layout of a frame
        returns = [each & ~1 for each in return_addresses(thread, codes).values() if _is_own(each, codes)]
    else:
        returns = _by_frame_pointers(thread)
    link = [thread.registers[cpu.link] & ~signature_mask(thread) & ~1] if cpu.link else []
    # A call's line is that of its last byte.
    addresses = [thread.registers[cpu.pc], *(each - 1 for each in (*link, *returns[:MOST_FRAMES]))]
    known: dict[int, Frame] = {}
    for code in codes:
        if inside := list(filter(code.holds, addresses)):
            answers = look_up(code.path, [hex(each - code.shift) for each in inside])
            for address, (function, place) in zip(inside, answers, strict=False):
                line = re.match(r"[^?].*:[1-9]\d*", place)
                known[address] = Frame(address, function.strip("?"), source_place(line[0] if line else ""))
    frames = [known.get(address, Frame(address)) for address in addresses]
    # The link register names the caller only in a function that has called nothing yet.
    if link and (link == returns[:1] or frames[1].function == frames[0].function):
        del frames[1]
    return frames


def _by_frame_pointers(thread: Snapshot) -> list[int]:
    record, mask = struct.Struct(f"<2{thread.cpu.word}"), ~signature_mask(thread)
    frame, returns = thread.registers[thread.cpu.frame], list[int]()
    while len(returns) < MOST_FRAMES and len(data := thread.read(frame, record.size)) == record.size:
        frame, address = record.unpack(data)
        if not thread.module_at(address & mask):
            break
        returns.append(address & mask)
    return returns
