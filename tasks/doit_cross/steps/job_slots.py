"""The limit on compile jobs, shared by all the variants and host tools that build at the same time."""

import contextlib
import math
import os
from collections.abc import Iterator

from doit_cross.model.errors import UsageError
from doit_cross.state.session import Session
from doit_cross.system.locks import try_lock
from doit_cross.system.processes import core_count, pause

VARIABLE = "LITE_BUILD_THREADS"
_MAX_SLOTS = 256  # a held slot is an open file, so under a higher limit each slot counts for several jobs


def job_limit() -> int:
    if not (text := os.environ.get(VARIABLE, "").strip()):
        return core_count() + 2
    if not text.isdecimal() or int(text) < 1:
        raise UsageError(f"{VARIABLE} is {text!r}", "set it to a whole number, 1 or more")
    return int(text)


class JobSlots:
    """The pool of compile jobs. Each slot is a lock file, so that forked workers share the limit too."""

    def __init__(self, session: Session) -> None:
        self._folder = session.state / "slots"
        self.finished: set[str] = set()
        """The variants that need no more slots."""

    @contextlib.contextmanager
    def take(self, variants: int) -> Iterator[int]:
        """Wait for at least one slot, hold up to a fair share of them, and yield the number of jobs they allow."""
        jobs_per_slot = math.ceil(job_limit() / _MAX_SLOTS)
        slots = job_limit() // jobs_per_slot
        held: list[int] = []
        try:
            while not held:
                share = math.ceil(slots / max(1, variants - len(self.finished)))
                for slot in range(slots):
                    if len(held) < share and (lock := try_lock(self._folder / str(slot))) is not None:
                        held.append(lock)
                if not held:
                    pause(0.02)
            yield len(held) * jobs_per_slot
        finally:
            for lock in held:
                os.close(lock)
