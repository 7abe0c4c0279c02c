"""Ending without a traceback on Ctrl-C during start-up, or when the reader of our output has gone."""

import os
import sys
from types import TracebackType
from typing import Any


def end_quietly_on_interrupt() -> None:
    """Exit with 130 on a Ctrl-C that nothing handles. Call this before the imports, which take most of a start-up."""
    usual = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, traceback: TracebackType | None) -> None:
        if isinstance(error, KeyboardInterrupt) or isinstance(error.__cause__, KeyboardInterrupt):
            os._exit(130)
        usual(kind, error, traceback)

    sys.excepthook = hook


def ignore_closed_pipes() -> None:
    """Drop the output that nobody reads, as in `doit test_arm | head`, so that the run keeps its true exit code."""
    for stream in (sys.__stdout__, sys.__stderr__):
        if stream:  # doit has kept these objects, so they are changed in place
            _ignore_closed_pipe(getattr(stream.buffer, "raw", stream.buffer))


def _ignore_closed_pipe(file: Any) -> None:
    write = file.write

    def write_or_drop(data: bytes) -> Any:
        try:
            return write(data)
        except BrokenPipeError:
            return len(data)

    file.write = write_or_drop
