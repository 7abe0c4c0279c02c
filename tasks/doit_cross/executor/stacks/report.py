"""Choosing the threads that explain a failure, and writing their stacks as text."""

import array
import contextlib
import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from doit_cross.devices.base import TIME_IS_UP, ProcessExit
from doit_cross.executor.context import BuildContext
from doit_cross.executor.places import DevicePlace
from doit_cross.executor.stacks.causes import cause_of
from doit_cross.executor.stacks.code import code_of
from doit_cross.executor.stacks.core_file import signature_mask
from doit_cross.executor.stacks.gdb import MOST_FRAMES, Frame
from doit_cross.executor.stacks.qemu_core import read_core
from doit_cross.executor.stacks.snapshot import VDSO, Module, Snapshot, read_snapshot
from doit_cross.executor.stacks.unwind import unwind
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import CrossError
from doit_cross.model.results import STACKS
from doit_cross.state.session import Session
from doit_cross.system.files import read_or_empty
from doit_cross.system.secrets import redact

_MOST_CRASHES, _MOST_PROCESSES = 3, 8
_LONGEST_CYCLE = 8


def add_stacks(log: Path, context: BuildContext, end: ProcessExit, folder: Path, remote: DevicePlace | None) -> None:
    if text := stacks(context, end, folder, remote):
        with log.open("a", errors="replace") as file:
            file.write(f"\n{STACKS}\n{text}\n")


def stacks(context: BuildContext, end: ProcessExit, folder: Path | None, remote: DevicePlace | None) -> str:
    """Return the stacks that explain an end, from the snapshots in a folder of this host's and in a sandbox."""
    # A wrapper, such as strace, may end by raising its program's signal.
    most = _MOST_CRASHES if context.session.options.wrapper else 1
    here = _processes(_snapshots_in(folder), end, most) if folder else []
    there = _processes(map(read_snapshot, remote.mirror.snapshots), end, most) if remote else []
    if not (here or there):
        return ""
    try:
        with tempfile.TemporaryDirectory(prefix="doit-cross-") as scratch:
            report = _Report(context, Path(scratch))
            for threads in there:
                report.add(threads, remote)
            for threads in here:
                report.add(threads, None)
    except OSError as error:  # the verdict stands
        return f"its stack could not be read: {error}"
    return redact(report.text())


def _snapshots_in(folder: Path) -> Iterator[Snapshot | None]:
    yield from (read_snapshot(read_or_empty(path)) for path in folder.glob("stack.*"))
    for path in sorted(folder.glob("core-*.*"), key=os.path.getmtime)[-_MOST_PROCESSES:]:
        yield from read_core(path)


def _processes(found: Iterable[Snapshot | None], end: ProcessExit, most_fatal: int) -> list[list[Snapshot]]:
    """Return the threads of each process that matters, the latest crash first."""
    snapshots = sorted(filter(None, found), key=lambda each: each.time, reverse=True)
    crashes = [each for each in snapshots if each.signal != TIME_IS_UP]
    if end.signal:  # any other crash was a child's, which the test outlived
        crashes = [each for each in crashes if cause_of(each).startswith(end.signal)][:most_fatal]
    waiting = sorted(
        (each for each in snapshots if each.signal == TIME_IS_UP), key=lambda each: (each.process, each.thread)
    )
    processes = [list(threads) for _, threads in itertools.groupby(waiting, key=lambda each: each.process)]
    return [*([each] for each in crashes[:_MOST_CRASHES]), *(processes if end.timed_out else [])]


class _Report:
    """The text for one failure."""

    def __init__(self, context: BuildContext, scratch: Path) -> None:
        self._context, self._scratch = context, scratch
        # Debian's plain gdb knows only its own processor. Another's may know more, and else finds no frame.
        machine = context.session.machine
        self._gdb = machine.which("gdb-multiarch") or machine.which("gdb")
        self._bases = tuple(f"{path}/" for base in context.paths.bases for path in (base, os.path.realpath(base)))
        self._sections: list[str] = []
        self._others: dict[str, None] = {}
        self._has_lines = False

    def add(self, threads: Sequence[Snapshot], remote: DevicePlace | None) -> None:
        first, name = threads[0], os.path.basename(threads[0].program)
        sources = {each: remote.sandbox.source(each.path) if remote else each.path for each in first.modules}
        own = {each for each, path in sources.items() if path and path.startswith(self._bases)}
        if not own or len(self._sections) >= _MOST_PROCESSES:  # such as a script's shell
            self._others[
                f"{name} was still running" if first.signal == TIME_IS_UP else f"{name}: {cause_of(first)}"
            ] = None
            return
        paths = ((each, self._file(each, sources[each], first, remote)) for each in _in_use(threads))
        codes = list(filter(None, (code_of(each, path, is_own=each in own) for each, path in paths)))
        alike: dict[tuple[Frame, ...], list[Snapshot]] = {}
        for thread, stack in zip(threads, unwind(self._gdb, threads, codes), strict=True):
            alike.setdefault(tuple(stack), []).append(thread)
        lines = []
        for frames, same in alike.items():
            self._has_lines |= any(frame.place for frame in frames)
            lines += [_heading(name, same, len(threads)), *_frame_lines(frames, same[0], own)]
        self._sections.append("\n".join(lines))

    def _file(self, module: Module, source: str | None, thread: Snapshot, remote: DevicePlace | None) -> str:
        if source and module.path != VDSO:
            return source
        copy = self._scratch / f"{module.start:x}"
        if module.path == VDSO:
            copy.write_bytes(thread.memory[module.start])
        elif remote:
            copy.write_bytes(
                self._context.session.service(_SystemLibraries).content(remote, module.path, self._scratch)
            )
        return str(copy)

    def text(self) -> str:
        lines = [*dict.fromkeys(self._sections), *self._others]
        if self._sections and not self._has_lines:
            lines.append("for files and lines, build with -g, as --define=CMAKE_BUILD_TYPE=RelWithDebInfo does")
        if self._sections and not self._gdb:
            lines.append(f"frames may be missing or stale without gdb; {install_advice('gdb-multiarch')}")
        return "\n".join(lines)


class _SystemLibraries:
    """A session service with the devices' own libraries. Their tables lead from their frames to the program's."""

    def __init__(self, session: Session) -> None:
        self._contents: dict[tuple[str, str], bytes] = {}

    def content(self, remote: DevicePlace, there: str, scratch: Path) -> bytes:
        key = remote.info.name, there
        if key not in self._contents and (".so" in there or "/bin/" in there):  # not a mapped device or data file
            with contextlib.suppress(CrossError):  # the verdict stands, even if the device is gone
                if remote.sandbox.pull(there, scratch / "pulled"):
                    self._contents[key] = (scratch / "pulled").read_bytes()
        return self._contents.get(key, b"")


def _in_use(threads: Sequence[Snapshot]) -> list[Module]:
    """Return the modules that a register or a word on a stack points into. No other can have a frame."""
    first = threads[0]
    words = {word for thread in threads for word in thread.registers}
    for data in (data for thread in threads for data in thread.memory.values()):
        words.update(array.array(first.cpu.word, data[: len(data) & -8]))
    mask = ~signature_mask(first)
    pages = {(word & mask) >> 12 for word in words}
    return [each for each in first.modules if not pages.isdisjoint(range(each.start >> 12, each.end >> 12))]


def _heading(program: str, same: Sequence[Snapshot], count: int) -> str:
    thread = same[0]
    is_named = (
        thread.thread_name and not program.startswith(thread.thread_name) and not thread.thread_name.startswith("qemu-")
    )
    which = f"thread {thread.thread}" + (f' "{thread.thread_name}"' if is_named else "")
    if thread.thread == thread.process:
        which = "main thread" if count > 1 else ""
    if len(same) > 1:
        which += f" and {len(same) - 1} more"
    where = ", ".join(filter(None, (program, which)))
    return f"{where}, when its time was up:" if thread.signal == TIME_IS_UP else f"{where}: {cause_of(thread)}"


def _frame_lines(frames: Sequence[Frame], thread: Snapshot, own: set[Module]) -> Iterator[str]:
    """Yield a line for each frame. One that is not the project's ends with its library in brackets."""
    texts = [_frame_text(frame, thread.module_at(frame.address), own) for frame in frames]
    number = 0
    while number < len(texts):
        length, end = _recursion(texts, number)
        yield from (f"  #{at:02} {texts[at]}" for at in range(number, number + length))
        if end > number + length:
            yield f"  ... the same up to #{end - 1:02}"
        number = end
    if len(frames) >= MOST_FRAMES:
        yield "  ... and more"


def _recursion(texts: Sequence[str], start: int) -> tuple[int, int]:
    """Return how many frames repeat from `start` on, and where they stop."""
    for length in range(1, _LONGEST_CYCLE + 1):
        end = start + length
        while end < len(texts) and texts[end] == texts[end - length]:
            end += 1
        if end - start >= 4 * length:
            return length, end
    return 1, start + 1


def _frame_text(frame: Frame, module: Module | None, own: set[Module]) -> str:
    if frame.function.startswith("<") and not module:
        return f"[{frame.function.strip('<>')}]"
    if not module:  # on a damaged stack the address is the program's data, which may be a secret
        return "[no known code]" if frame.address else "0x0"
    name = os.path.basename(module.path).strip("[]")
    function = frame.function or f"{frame.address - module.start:+#x}"
    if module not in own:
        return f"{function} [{name}]"
    return f"{function} at {frame.place}" if frame.place else f"{function} in {name}"
