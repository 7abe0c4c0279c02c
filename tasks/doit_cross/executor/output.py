"""A test's output, which is logged and searched as it streams by. Memory does not grow with it."""

import contextlib
import math
import os
import re
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from doit_cross.cmake import ctest_regex
from doit_cross.cmake.ctest_regex import RegexPiece
from doit_cross.executor.discovery.spec import PassCriteria
from doit_cross.executor.frameworks import FrameworkReport
from doit_cross.model.results import CaseResult
from doit_cross.state.step_context import MAX_LOG_BYTES
from doit_cross.system.secrets import redact_bytes

WINDOW = 4 << 20
"""Output up to this size is searched whole. Longer output is searched in windows that overlap by a quarter."""
_LONGEST_LINE = 1 << 20
_TAIL = 1 << 14


class Search:
    """The search for one pattern, across successive windows of the output."""

    def __init__(self, whole: re.Pattern[bytes], alternatives: Sequence[Sequence[RegexPiece]]) -> None:
        self.found = False
        self.group = ""
        """The match's first group."""
        self._whole = whole
        self._waiting = [list(pieces) for pieces in alternatives]
        self._reached = [0] * len(alternatives)

    def look(self, window: bytes, offset: int, *, is_last: bool) -> None:
        """Search the next window, which begins at `offset` in the output."""
        if self.found:
            return
        if is_last and not offset:
            self._note(self._whole.search(window))
            return
        for index, pieces in enumerate(self._waiting):
            match = None
            while pieces and pieces[0].plain in window:
                # Only the first window starts, and only the last ends, where the output does.
                match = pieces[0].pattern.search(window, max(self._reached[index] - offset, int(offset > 0)))
                if not match or (match.end() == len(window) and not is_last):
                    break
                self._reached[index] = offset + match.end()
                del pieces[0]
            if not pieces:
                self._note(match)
                self.found = True

    def _note(self, match: re.Match[bytes] | None) -> None:
        self.found = bool(match)
        if match and match.groups():
            self.group = (match[1] or b"").decode(errors="replace").strip()


class Output:
    """The receiver of a test's output, which logs and searches it. Call it with each chunk, and then `close` it."""

    def __init__(
        self,
        log: Path,
        rules: PassCriteria,
        host_paths: Mapping[str, str] | None = None,
        report: FrameworkReport | None = None,
        on_lines: Callable[[bytes], None] = lambda lines: None,
    ) -> None:
        """Patterns may name host paths, so `host_paths` maps sandbox paths back to those before the search."""
        self.cmake = {
            pattern: Search(ctest_regex.compiled(pattern), ctest_regex.in_pieces(pattern))
            for pattern in (*rules.must_match, *rules.must_not_match, *rules.skip_match)
        }
        patterns = {pattern for each in rules.evidence for pattern in (each.pattern, each.fallback) if pattern}
        patterns.update(rules.forbidden)
        self.python = {
            pattern: Search(each := re.compile(os.fsencode(pattern)), [[RegexPiece(each)]]) for pattern in patterns
        }
        self.report = report or FrameworkReport()
        self._on_lines, self._forbidden, self._is_quoting = on_lines, rules.forbidden, False
        self.tail = b""
        self.sanitizer_report = ""
        self.deadline: float | None = None
        """The deadline that TIMEOUT_AFTER_MATCH sets, once its pattern has matched."""
        self._timeout = rules.timeout_after_match or math.inf
        self._timeout_match = list(map(ctest_regex.compiled, rules.timeout_match))
        self._host_paths = {os.fsencode(there): os.fsencode(here) for there, here in (host_paths or {}).items()}
        self._searches = [*self.cmake.values(), *self.python.values()]
        self._partial_line = b""
        self._window = bytearray()
        self._offset = 0
        self._logged = 0
        log.parent.mkdir(parents=True, exist_ok=True)
        self._log = log.open("wb", buffering=0)

    @property
    def is_searched(self) -> bool:
        return bool(self._searches)

    @property
    def cases(self) -> list[CaseResult]:
        """The results of gtest's cases. A case that was still running when the program ended counts as failed."""
        unfinished = [CaseResult(self.report.open_case, "failed")] if self.report.open_case else []
        return self.report.cases + unfinished

    def __call__(self, data: bytes) -> None:
        text = self._partial_line + data
        end = text.rfind(b"\n") + 1 or (len(text) if len(text) > _LONGEST_LINE else 0)
        self._partial_line = text[end:]
        if end:
            self._take(text[:end])

    def search_for_evidence(self, path: Path) -> None:
        """Search more output for the plugins' patterns only, and then remove its file."""
        with contextlib.suppress(FileNotFoundError), path.open("rb") as lines:
            path.unlink()
            for line in lines:
                for pattern, search in self.python.items():
                    if not search.found and re.search(os.fsencode(pattern), line):
                        search.look(line, 0, is_last=True)
                        self._is_quoting |= pattern in self._forbidden and line not in self.tail
                if self._is_quoting:  # the script hid a report, so the log gets it and what follows
                    self._take(line)

    def add_reports(self, reports: Sequence[str]) -> None:
        """Add what sanitizers reported in any of the test's processes, if a plugin forbids that and the test hid it."""
        if not (self._forbidden and reports):
            return
        self.sanitizer_report = "".join(reports).strip()
        if not any(re.search(os.fsencode(pattern), self._window) for pattern in self._forbidden):
            self(os.fsencode(f"\nA process of the test reported:\n{self.sanitizer_report}\n"))

    def close(self) -> None:
        with self._log:
            if self._partial_line:
                self._take(self._partial_line + b"\n")  # as CTest ends the last line
            if self._logged > MAX_LOG_BYTES:
                self._log.write(b"\n[the log is cut here; its end follows]\n" + redact_bytes(self.tail))
        self._search(is_last=True)

    def _take(self, lines: bytes) -> None:
        if self._logged <= MAX_LOG_BYTES:
            self._logged += self._log.write(shown := redact_bytes(lines))
            self._on_lines(shown)
        if self.deadline is None and any(pattern.search(self.tail + lines) for pattern in self._timeout_match):
            self.deadline = time.monotonic() + self._timeout
        self.tail = (self.tail + lines[-_TAIL:])[-_TAIL:]
        self.report.read(lines)
        if self._searches:
            for there, here in self._host_paths.items():
                lines = lines.replace(there, here)
            self._window += lines.replace(b"\r\n", b"\n")
            if len(self._window) > WINDOW:
                self._search(is_last=False)
                dropped = len(self._window) - WINDOW // 4
                del self._window[:dropped]
                self._offset += dropped

    def _search(self, *, is_last: bool) -> None:
        window = bytes(self._window)
        for search in self._searches:
            search.look(window, self._offset, is_last=is_last)
