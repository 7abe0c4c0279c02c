"""Ending a run early: on SIGINT or SIGTERM, or at a job's time limit."""

import contextlib
import os
import signal
from collections.abc import Iterator
from types import FrameType

from doit_cross.model.errors import Unavailable
from doit_cross.system.hosts import host_system
from doit_cross.system.processes import cancel

_GRACE_SECONDS = 8


class Abandoned(KeyboardInterrupt):
    """Raised when the steps do not stop within the grace period, or the user presses Ctrl-C again."""


class Interrupts:
    """The signal handling of a run.

    The first signal asks every step to stop, so that results are saved and devices are left clean.
    """

    def __init__(self) -> None:
        self.exit_code = 0
        self.reason = ""
        self._limit = ""
        self._process = os.getpid()

    @contextlib.contextmanager
    def handled(self) -> Iterator[None]:
        numbers = (signal.SIGINT, signal.SIGTERM, signal.SIGALRM)
        before = [signal.signal(number, self._on_signal) for number in numbers]
        try:
            yield
        finally:
            signal.setitimer(signal.ITIMER_REAL, 0)
            for number, handler in zip(numbers, before, strict=True):
                signal.signal(number, handler)

    def limit(self, job: str, minutes: float) -> None:
        """Interrupt the run when a job's time limit is reached."""
        self._limit = f"the job {job} reached its time limit of {minutes:g} min"
        if not self.exit_code:
            signal.setitimer(signal.ITIMER_REAL, max(minutes * 60, 0.001))

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        is_alarm = number == signal.SIGALRM
        if self.exit_code:
            # A forked worker receives each Ctrl-C twice, and `timeout` sends SIGTERM twice.
            if is_alarm or (number == signal.SIGINT and os.getpid() == self._process):
                raise Abandoned
            return
        self.exit_code = Unavailable.exit_code if is_alarm else 128 + number
        self.reason = self._limit if is_alarm else f"ended by {signal.Signals(number).name}"
        cancel(signal.SIGTERM if is_alarm else number)
        for child in _descendants_in_our_group(os.getpid()):
            with contextlib.suppress(OSError):
                os.kill(child, signal.SIGTERM)
        signal.setitimer(signal.ITIMER_REAL, _GRACE_SECONDS, _GRACE_SECONDS)


def _descendants_in_our_group(parent: int) -> list[int]:
    """Return forked workers and the commands of users' tasks. Our own commands have separate process groups."""
    ours = [each for each in host_system.processes() if each.group == os.getpgrp()]
    found = [parent]
    for pid in found:  # the list grows
        found += (each.pid for each in ours if each.parent == pid)
    return found[1:]
