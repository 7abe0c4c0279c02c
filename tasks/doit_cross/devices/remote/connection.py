"""The one stream to a device's agent, on which any number of threads make requests."""

import contextlib
import itertools
import posixpath
import queue
import socket
import threading
import time
from typing import Any, NamedTuple

from doit_cross.model.errors import Unavailable
from doit_cross.transports import description, protocol
from doit_cross.transports.channel import TICK_SECONDS, Channel
from doit_cross.transports.protocol import Field, ReplyKind, RequestKind

_AS_GOOD_AS_FULL = 1 << 17


class DiskFull(Unavailable):
    """A device has no room for what we must write."""

    def __init__(self, device: str, folder: str) -> None:
        super().__init__(
            f"the disk of {device} is full: no space left in {folder}",
            "free some space there, or set [devices] folder to a place on a larger disk",
        )


class RequestFailed(Unavailable):
    """The agent could not carry out a request. `errno` is Linux's number for the cause."""

    errno = 0
    cause = ""


class Health(NamedTuple):
    """The state of the agent's folder, which it reports after a ping and after each program."""

    has_lease: int
    is_wanted: int
    """Whether another job waits for the lease."""
    free_bytes: int

    @property
    def is_full(self) -> bool:
        return self.free_bytes < _AS_GOOD_AS_FULL


class Call:
    """One request, and the frames that have come in reply to it."""

    def __init__(self, connection: "Connection", request_id: int, frame: bytes) -> None:
        self.id = request_id
        self.frame = frame
        self.replies: queue.SimpleQueue[tuple[ReplyKind, bytes] | None] = queue.SimpleQueue()
        self._connection = connection

    def next_reply(self, since: float, *, cleaning_up: bool = False) -> tuple[ReplyKind, bytes] | None:
        """Return the next frame, or None if none comes within a tick. `since` is when the caller began to wait."""
        connection = self._connection
        try:
            reply = self.replies.get(timeout=TICK_SECONDS)
        except queue.Empty:
            reply = None
        if reply is None:
            connection.liveness.check(since, cleaning_up=cleaning_up)
        elif reply[0] == ReplyKind.FAILED:
            raise connection.failure(*connection.decode(reply[1], "nt")[0])
        return reply

    def result(self, types: str = "n", *, cleaning_up: bool = False) -> list[list[Any]]:
        """Wait for the whole reply, and return its rows. `protocol.decode` explains `types`."""
        rows, since = [], time.monotonic()
        while True:
            if reply := self.next_reply(since, cleaning_up=cleaning_up):
                rows += self._connection.decode(reply[1], types)
                if reply[0] == ReplyKind.DONE:
                    return rows


class Connection:
    """A running agent. A thread reads its stream, and hands each frame to the call that it answers."""

    def __init__(self, channel: Channel) -> None:
        """Take over a channel on which the agent has sent its greeting, and ask what the device is."""
        self.liveness = channel.liveness
        self.name = self.liveness.device
        self.folder = ""
        self._channel = channel
        self._calls: dict[int, Call] = {}
        self._ids = itertools.count(1)
        self._sending = threading.Lock()
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()
        try:
            ((folder, *answers),) = self.call(RequestKind.DESCRIBE, *description.INTERPRETERS).result("t" * 8)
        except BaseException:
            self.close()
            raise
        self.folder = posixpath.normpath(folder)
        self.info = description.parse(self.name, answers)

    def call(self, kind: RequestKind, *fields: Field) -> Call:
        """Send a request, without waiting for its reply."""
        call = self.prepare(kind, *fields)
        self.send(call.frame)
        return call

    def prepare(self, kind: RequestKind, *fields: Field) -> Call:
        """Make a request whose frame the caller will send, along with others."""
        request_id = next(self._ids)
        frame = protocol.encode(kind, *fields, request_id=request_id)
        if len(frame) > protocol.MAX_BODY_SIZE:
            raise Unavailable(f"a command for {self.name} is over 4 MB long", "shorten its arguments and environment")
        call = self._calls[request_id] = Call(self, request_id, frame)
        return call

    def send(self, frames: bytes) -> None:
        try:
            with self._sending:
                self._channel.send(frames)
        except BrokenPipeError:
            raise self.liveness.mark_lost("the connection closed") from None

    def ping(self) -> Health:
        return Health(*self.call(RequestKind.PING).result("nnn")[0])

    def decode(self, body: bytes, types: str) -> list[list[Any]]:
        try:
            return protocol.decode(body, types)
        except ValueError as error:
            raise self.liveness.mark_lost(f"its agent's reply is damaged: {error}") from None

    def failure(self, errno: int, cause: str) -> Unavailable:
        if errno in (protocol.ENOSPC, protocol.EDQUOT):
            return DiskFull(self.name, self.folder)
        remedy = f"check that {self.folder} can be written and run from, or set [devices] folder"
        error = RequestFailed(f"the agent on {self.name} failed: {cause}", remedy)
        error.errno, error.cause = errno, cause
        return error

    def close(self) -> None:
        """Close the stream. The agent then kills whatever it started, and exits."""
        self.liveness.mark_lost("the connection closed")
        self._channel.shutdown(socket.SHUT_RDWR)
        self._reader.join()
        self._channel.close()

    def _read(self) -> None:
        frames, why = protocol.FrameReader(), "the connection closed"
        try:
            while not self.liveness.is_lost and (data := self._channel.receive()) != b"":
                for request_id, kind, body in frames.feed(data or b""):
                    with contextlib.suppress(KeyError):  # ALIVE answers no call
                        self._calls[request_id].replies.put((kind, body))
                        if kind in (ReplyKind.DONE, ReplyKind.FAILED):
                            del self._calls[request_id]
        except ValueError as error:
            why = f"its agent's reply is damaged: {error}"
        self.liveness.mark_lost(why)
        for call in list(self._calls.values()):
            call.replies.put(None)
