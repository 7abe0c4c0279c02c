"""Reads the first error, or both ends, from a log of any size in constant memory."""

import io
import itertools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import BinaryIO, NamedTuple

from doit_cross.model.results import DEVICE_LOG, STACKS, FailedAttempt, StepResult, TestResult
from doit_cross.reports.text import readable, size

_BLOCK = 1 << 20
_WINDOW = 1 << 15
_MOST_LINES = 15
_LONGEST_LINE = 400

Logged = StepResult | TestResult | FailedAttempt

# A sign of an error is literal text, which is fast to search for, and a pattern that must follow it.
Sign = tuple[bytes, bytes]
_BUILD_SIGNS: Sequence[Sign] = (
    (b"error: ", rb"(?<=: error: )|(?<=: fatal error: )|(?<=internal compiler error: )"),
    (b"Error", rb"(?<=CMake Error)|(?<=: Error): "),
    (b": undefined reference to ", b""),
    (b": multiple definition of ", b""),
    (b"ld: ", rb"(?<=[-/\n]ld: )(?!warning)"),
    (b"ld.", rb"(?<=[-/\n]ld\.)(?:bfd|gold): (?!warning)"),
    (b": error adding symbols", b""),
    (b": file not recognized", b""),
)
_TEST_SIGNS: Sequence[Sign] = (
    (b": Failure", rb"\r?\n"),
    (b"FAILED:", rb"(?<=\d: FAILED:)"),
    (b"ERROR: ", rb"(?<=: ERROR: )|\w+Sanitizer"),
    (b"WARNING: ThreadSanitizer", b""),
    (b": runtime error: ", b""),
    (b"ssertion", rb"[^\n]{0,400}failed|Error"),
    (b"Check failed: ", b""),
    (b"terminate called ", b""),
    (b"error while loading shared libraries", b""),
    (b"CANNOT LINK EXECUTABLE", b""),
    (b"error: in ", b'"'),
    (b":FAIL", rb"(?<=\w:FAIL)\b"),
)
_WEAK_SIGNS: Sequence[Sign] = ((b"FAIL", rb"(?<!\wFAIL)(?:ED|URE)?\b"),)
_DUMP_SIGNS: Sequence[Sign] = ((b"Build fingerprint: '", rb"[^\n]*\nRevision: "),)
_STACKS_SIGNS: Sequence[Sign] = ((f"\n{STACKS}\n".encode(), b""),)
_CAUSES = ("signal ", "Cause: ", "Abort message: ")
_MOST_STACK_LINES = 24
_NEXT_SUBJECT = r"ninja: |g?make(\[\d+\])?: |\[\d+/\d+\] |\[ *\d+%\] |FAILED: |-- Configuring incomplete|\[ RUN  |\$ "
_LEADS_IN = r"(?i).*: in (\w+ )*(function|constructor|destructor|instantiation)|.*required from|\[ RUN  "
_PLACE = r"(?:^[EF]\d+ [\d:.]+ +\d+ |^CMake Error at |^|: |\] )([^:\[\]]+?\.\w+):(\d{1,9})\b"


class Excerpt(NamedTuple):
    """The lines of a log that explain a failure."""

    lines: Sequence[str] = ()
    file: str = ""
    """The source file that the error names, as written in the log."""
    line: int = 0


def excerpt(result: Logged, root: Path) -> Excerpt:
    """Return the first error or failed assertion in a result's log, or else the log's last lines."""
    if result.output:
        return Excerpt(result.output.excerpt)
    if isinstance(result, StepResult) and result.findings:  # they explain it, and the commands in its log went well
        return Excerpt()
    is_test = not isinstance(result, StepResult)
    signs = _BUILD_SIGNS if not is_test else () if result.status == "timeout" else _TEST_SIGNS
    try:
        with (root / result.log).open("rb") as whole:
            log = _own_output(whole) if is_test else whole
            offset = _first_sign(log, signs) if signs else None
            if is_test and (stacks := _first_sign(log, _STACKS_SIGNS)) is not None:
                return _with_stacks(log, stacks, offset)
            needs_dump = is_test and (result.status == "crashed" or (result.status == "failed" and offset is None))
            if needs_dump and (dump := _first_sign(log, _DUMP_SIGNS)) is not None:
                return _crash(log, dump, offset)
            is_weak = offset is None and is_test and result.status == "failed"
            if is_weak:
                offset = _first_sign(log, _WEAK_SIGNS)
            if offset is None or (is_weak and _is_near_the_end(log, offset)):
                return Excerpt(_last_lines(log, _MOST_LINES))
            found = _around(log, offset)
            if is_weak or result.status == "crashed":
                ending = [line for line in _last_lines(log, 4) if line not in found.lines]
                return found._replace(lines=[*found.lines, "...", *ending]) if ending else found
            return found
    except OSError:
        return Excerpt()


def output_of(result: Logged, root: Path, most_bytes: int) -> str:
    """Return what a summary file kept of a result's output, or else read its log."""
    if result.output is None:
        return both_ends(result.log, root, most_bytes)
    text = result.output.text
    if len(text) <= most_bytes:
        return text
    head = text[: most_bytes // 4].rpartition("\n")[0]
    tail = text[len(text) - most_bytes * 3 // 4 :].partition("\n")[2]
    return f"{head}\n[... {size(len(text) - len(head) - len(tail))} left out ...]\n{tail}"


def both_ends(log: str, root: Path, most_bytes: int) -> str:
    """Return a whole log, or its first and last lines if it is longer than `most_bytes`."""
    try:
        with (root / log).open("rb") as file:
            length = os.fstat(file.fileno()).st_size
            if length <= most_bytes:
                return _text(file.read(most_bytes))
            # Only whole lines are kept: half of a credential would not be recognised.
            head = file.read(most_bytes // 4).rpartition(b"\n")[0]
            file.seek(length - most_bytes * 3 // 4)
            tail = file.read(most_bytes).partition(b"\n")[2]
    except OSError:
        return ""
    gap = f"[... {size(length - len(head) - len(tail))} left out: see {readable(log)} ...]"
    return "\n".join(filter(None, (_text(head), gap, _text(tail))))


def _own_output(log: BinaryIO) -> BinaryIO:
    """Return a test's log without the device's, in which other programs complain too."""
    log.seek(start := max(0, log.seek(0, os.SEEK_END) - 4 * _BLOCK))
    own, heading, _ = log.read().rpartition(f"\n{DEVICE_LOG}\n".encode())
    return io.BytesIO(own.partition(b"\n")[2] if start else own) if heading else log


def _first_sign(log: BinaryIO, signs: Sequence[Sign]) -> int | None:
    start, block = log.seek(0), b""
    while more := log.read(_BLOCK):
        overlap = block[-1024:]
        start, block = start + len(block) - len(overlap), overlap + more
        searches = (
            re.search(b"%s(?:%s)" % (re.escape(literal), rest), block) for literal, rest in signs if literal in block
        )
        offsets = [match.start() for match in searches if match]
        if b"\x1b[" in block and (coloured := re.search(rb"error: ?\x1b\[", block)):
            offsets.append(coloured.start())
        if offsets:
            return start + min(offsets)
    return None


def _around(log: BinaryIO, offset: int) -> Excerpt:
    log.seek(max(0, offset - _WINDOW))
    earlier, _, opening = log.read(min(offset, _WINDOW)).rpartition(b"\n")
    first, *later = _lines(opening + log.read(_WINDOW)) or [""]
    lines = [*(line for line in _lines(earlier)[-1:] if re.match(_LEADS_IN, line)), first]
    for line in later[:_MOST_LINES]:
        if re.match(_NEXT_SUBJECT, line):
            break
        lines.append(line)
    while lines and not lines[-1]:
        lines.pop()
    place = re.search(_PLACE, first)
    return Excerpt(lines, place[1], int(place[2])) if place else Excerpt(lines)


def _crash(log: BinaryIO, dump: int, error: int | None) -> Excerpt:
    """Return the test's first error or last words, and then the essence of Android's dump, which begins at `dump`."""
    log.seek(dump)
    return _after_last_words(log, dump, error, _essence(_lines(log.read(_WINDOW))))


def _with_stacks(log: BinaryIO, start: int, error: int | None) -> Excerpt:
    """Return the test's first error or last words, and then the first frames of each stack."""
    log.seek(start)
    stacks: list[list[str]] = []
    lines = list(itertools.takewhile(bool, _lines(log.read(8 * _WINDOW))[2:]))
    for line, below in itertools.pairwise([*lines, ""]):
        if not (stacks and line.startswith(" ")):
            stacks.append([line])
        elif not (line.endswith("]") and below.endswith("]")):  # of the system's frames, the one that we called
            stacks[-1].append(line)
    most = max(4, min(_MOST_LINES - 4, _MOST_STACK_LINES // max(1, len(stacks))))
    shown = [line for stack in stacks for line in stack[:most]][:_MOST_STACK_LINES]
    if (dump := _first_sign(log, _DUMP_SIGNS)) is not None:  # Android knows more about the cause
        log.seek(dump)
        shown[:0] = (line for line in _lines(log.read(_WINDOW)) if line.startswith(_CAUSES))
    found = _after_last_words(log, start, error, shown)
    place = next(filter(None, (re.fullmatch(r"  #\d+ .* at (.+):(\d{1,9})", line) for line in shown)), None)
    return found._replace(file=place[1], line=int(place[2])) if place and not found.file else found


def _after_last_words(log: BinaryIO, dump: int, error: int | None, essence: list[str]) -> Excerpt:
    at = dump if error is None else min(error, dump)
    log.seek(start := max(0, at - _WINDOW))
    own = io.BytesIO(log.read(min(dump - start, 2 * _WINDOW)))
    found = _around(own, at - start) if at < dump else Excerpt(_last_lines(own, 4))
    return found._replace(lines=[*found.lines[: _MOST_LINES // 2], *essence])


def _essence(lines: list[str]) -> list[str]:
    """Return a dump's signal, its cause and the first frames. A frame shows its source line if it has one."""
    causes = [line for line in lines if line.startswith(_CAUSES)]
    frames: list[str] = []
    for line, below in itertools.pairwise([*lines, ""]):
        if frame := re.match(r" +(#[0-9]+) pc \w+ +(?:/[^(]*/)?(.*?)(?: \(BuildId: \w+\))?$", line):
            if frame[1] == "#00" and frames:  # another thread's, or where the memory was freed
                break
            is_known = below.startswith(" " * 8) and not below.lstrip().startswith("#")
            frames.append(f"  {frame[1]} {below.strip() if is_known else frame[2]}")
    return [*causes, *frames][:_MOST_LINES]


def _is_near_the_end(log: BinaryIO, offset: int) -> bool:
    log.seek(offset)
    rest = log.read(_WINDOW)
    return len(rest) < _WINDOW and rest.count(b"\n") < _MOST_LINES


def _last_lines(log: BinaryIO, count: int) -> list[str]:
    log.seek(max(0, log.seek(0, os.SEEK_END) - _WINDOW))
    return _lines(log.read(_WINDOW))[-count:]


def _lines(output: bytes) -> list[str]:
    text = _text(output)
    lines = (line.rstrip() for line in text.split("\n")) if text else ()
    return [line if len(line) <= _LONGEST_LINE else f"{line[:_LONGEST_LINE]} ..." for line in lines]


def _text(output: bytes) -> str:
    return readable(re.sub(r"\r+\n?", "\n", output.decode(errors="surrogateescape"))).rstrip()
