"""Progress bars on a terminal. tqdm draws them in the main process; forked workers send it their lines and counts."""

import contextlib
import itertools
import os
import pickle
import select
import socket
import threading
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple, NoReturn, TextIO

from doit_cross.model.console import Progress, Unit
from doit_cross.reports.screen import Screen, writing

if TYPE_CHECKING:
    from tqdm import tqdm

_FRAME_SECONDS = 0.1
_LARGEST_MESSAGE = 1 << 16
_TIMING = "{desc} [{elapsed}]"
_COUNTING = "{desc}: {percentage:3.0f}%|{bar}| {n_fmt}/{total_fmt}{unit} [{elapsed}<{remaining}]"


class Bar(NamedTuple):
    """The state of one progress bar."""

    label: str
    unit: Unit
    began: float
    done: int
    total: int | None


BarId = tuple[int, int]
Message = str | tuple[BarId, Bar | None]
"""A line to show, or a bar's new state: None once it has ended."""


class Terminal(Screen):
    """A screen with live bars below its lines. tqdm writes through it, so a closed terminal is no error."""

    def __init__(self, stream: TextIO) -> None:
        super().__init__(stream)
        self._owner = os.getpid()
        self._numbers = itertools.count()
        self._bars: dict[BarId, Bar] = {}
        self._drawn: dict[BarId, tqdm[NoReturn]] = {}
        self._inbox, self._outbox = socket.socketpair(type=socket.SOCK_DGRAM)
        self._inbox.setblocking(False)
        self._outbox.settimeout(2)
        threading.Thread(target=self._animate, name="progress bars", daemon=True).start()

    def show(self, text: str) -> None:
        self._send(text)

    @contextlib.contextmanager
    def progress(self, label: str, unit: Unit, total: int | None) -> Iterator[Progress]:
        key, began = (os.getpid(), next(self._numbers)), time.monotonic()

        def move_to(done: int, total: int | None) -> None:
            self._send((key, Bar(label, unit, began, done, total)))

        move_to(0, total)
        try:
            yield move_to
        finally:
            self._send((key, None))

    def _send(self, message: Message) -> None:
        if os.getpid() == self._owner:
            with writing:
                if isinstance(message, str):
                    self._receive()  # what workers said earlier comes first
                self._apply(message)
            return
        with contextlib.suppress(OSError):
            if len(packet := pickle.dumps(message)) <= _LARGEST_MESSAGE:
                self._outbox.send(packet)
                return
        if isinstance(message, str):
            super().show(message)

    def _receive(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._apply(pickle.loads(self._inbox.recv(_LARGEST_MESSAGE)))

    def _apply(self, message: Message) -> None:
        if isinstance(message, str):
            for meter in self._drawn.values():
                meter.clear()
            super().show(message)
            for meter in self._drawn.values():
                meter.refresh()
        elif message[1]:
            self._bars[message[0]] = message[1]
        else:
            self._bars.pop(message[0], None)
            if message[0] in self._drawn:
                self._drawn.pop(message[0]).close()

    def _animate(self) -> None:
        next_frame = 0.0
        while True:
            select.select([self._inbox], [], [], _FRAME_SECONDS)
            with writing:
                self._receive()
                if time.monotonic() >= next_frame:
                    next_frame = time.monotonic() + _FRAME_SECONDS / 2
                    self._refresh()

    def _refresh(self) -> None:
        """Pass each bar's state to tqdm. A bar that ends within one frame is never shown, and costs no import."""
        for key, bar in self._bars.items():
            if time.monotonic() - bar.began < _FRAME_SECONDS:
                continue
            if key not in self._drawn:
                self._drawn[key] = self._open_meter(bar)
            meter = self._drawn[key]
            meter.n, meter.total = bar.done, bar.total
            meter.ncols, meter.nrows = self._size()
            if bar.unit not in ("bytes", "time"):
                meter.bar_format = _COUNTING if bar.total and bar.done <= bar.total else None
            meter.refresh()

    def _open_meter(self, bar: Bar) -> "tqdm[NoReturn]":
        from tqdm import tqdm

        tqdm.set_lock(writing)
        tqdm.monitor_interval = 0  # `_animate` does the work of tqdm's own thread
        columns, rows = self._size()
        return tqdm(
            desc=bar.label,
            initial=bar.done,
            total=bar.total,
            unit="B" if bar.unit == "bytes" else f" {bar.unit}",
            unit_scale=bar.unit == "bytes",
            bar_format=_TIMING if bar.unit == "time" else None,
            file=self,
            leave=False,
            ncols=columns,
            nrows=rows,
        )

    def _size(self) -> tuple[int, int]:
        try:
            columns, rows = os.get_terminal_size(self._stream.fileno())
        except (OSError, ValueError):
            columns = rows = 0
        return min(columns or 80, 120) - 1, (rows or 24) - 1
