"""The lease, which lets one job at a time use a device.

The agent holds a lock in our folder, so the lease ends with our connection. A host can also vanish with its connection
open. So we ping the agent every second, and an agent that hears nothing gives the lease up to a job that wants it.
"""

import contextlib
import os
import re
import threading
from collections.abc import Callable, Iterator

from doit_cross.devices.remote.connection import Connection
from doit_cross.model.errors import CrossError
from doit_cross.system.processes import pause
from doit_cross.transports.protocol import RequestKind

_POLL_SECONDS = 0.2
_IDLE_BEATS = 2


class Lease:
    """The right to write in our folder on one device, which all our threads share."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self._users = self._idle_beats = 0
        self._counting = threading.Lock()
        self._taking = threading.Lock()
        self._closed = threading.Event()
        self._heartbeat = threading.Thread(target=self._send_heartbeats, daemon=True)
        self._heartbeat.start()

    @contextlib.contextmanager
    def held(self, on_wait: Callable[[str], None], on_taken: Callable[[], None]) -> Iterator[None]:
        """Hold the lease for the context.

        `on_taken` is called if another job may have used the folder since last time.
        """
        with self._counting:
            self._users += 1
        try:
            with self._taking:
                if not self.is_intact():
                    self._take(on_wait)
                    on_taken()
            yield
        finally:
            with self._counting:
                self._users -= 1
                self._idle_beats = 0

    @property
    def has_other_users(self) -> bool:
        """Whether another of our threads is using the device, besides the one that asks."""
        return self._users > 1

    def is_intact(self) -> bool:
        """Return whether we still hold the lease. Deleting the folder on the device ends it."""
        return bool(self.connection.ping().has_lease)

    def close(self) -> None:
        """Give the lease up, and close its connection."""
        self._closed.set()
        with contextlib.suppress(CrossError):  # adbd can take a second to tell the agent that we hung up
            self.connection.call(RequestKind.RELEASE).result(cleaning_up=True)
        self.connection.close()
        self._heartbeat.join()

    def _take(self, on_wait: Callable[[str], None]) -> None:
        ours = f"process {os.getpid()} on {os.uname().nodename}"
        silence_ms = round(2000 * min(self.connection.liveness.response_timeout, 1e6))
        is_announced = False
        while True:
            ((is_taken, holder),) = self.connection.call(RequestKind.LEASE, ours, silence_ms).result("nt")
            if is_taken:
                return
            if not is_announced:
                is_announced = True
                found = re.search(r"process [ -~]+", holder)
                on_wait(found[0] if found else "another job")
            pause(_POLL_SECONDS)

    def _send_heartbeats(self) -> None:
        with contextlib.suppress(CrossError):  # whoever uses the device next is told
            while not self._closed.wait(min(1.0, self.connection.liveness.response_timeout / 4)):
                is_wanted = self.connection.ping().is_wanted
                with self._counting:
                    self._idle_beats = 0 if self._users else self._idle_beats + 1
                    # Two jobs that each held one of two devices, and waited for the other, would wait for ever.
                    if is_wanted and self._idle_beats >= _IDLE_BEATS:
                        self.connection.call(RequestKind.RELEASE)
