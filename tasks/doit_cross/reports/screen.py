"""Where the console's lines go: a plain stream, or a terminal with live bars below them."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import TextIO

from doit_cross.model.console import Progress, Unit

writing = threading.RLock()
"""The lock for writing to a stream. It is also held across a fork, so that no worker inherits it locked."""
os.register_at_fork(before=writing.acquire, after_in_parent=writing.release, after_in_child=writing.release)


class Screen:
    """A stream that takes plain lines and shows no bars: a pipe, a file or a CI log."""

    def __init__(self, stream: TextIO) -> None:
        self._stream = stream
        self.encoding = getattr(stream, "encoding", None) or "utf-8"

    def show(self, text: str) -> None:
        self.write(f"{text}\n")

    @contextlib.contextmanager
    def progress(self, label: str, unit: Unit, total: int | None) -> Iterator[Progress]:
        yield lambda done, total: None

    def write(self, text: str) -> None:
        # A closed pipe, as in `doit build | head`, must not stop the run or lose its results.
        with writing, contextlib.suppress(OSError, ValueError):
            self._stream.write(text.encode(self.encoding, "backslashreplace").decode(self.encoding))
            self._stream.flush()

    def flush(self) -> None:
        """Do nothing, since `write` flushes. tqdm calls this."""
