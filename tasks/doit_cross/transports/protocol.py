"""The frames that the host and the agent exchange. agent/protocol.h describes them, and has the same numbers."""

import os
import struct
from enum import IntEnum
from typing import Any

GREETING = b"<doit-cross agent>"
HEADER = struct.Struct("<IIB")
"""The size of a frame's body, its request id, and its kind."""
MAX_BODY_SIZE = 4 << 20
CHUNK_SIZE = 1 << 18

LIST_FOLLOW, LIST_SHALLOW = 1, 2
RUN_MERGE, RUN_STDIN, RUN_KEEP, RUN_NAMED, RUN_ASKS = 1, 2, 4, 8, 16
# Linux's numbers, which this host need not share.
ENOENT, ENOSPC, EBADMSG, EDQUOT = 2, 28, 74, 122

_NUMBER, _LENGTH = struct.Struct("<Q"), struct.Struct("<I")

Field = int | str | bytes


class RequestKind(IntEnum):
    """What the host asks for."""

    DESCRIBE = 1
    PING = 2
    LEASE = 3
    RELEASE = 4
    STAT = 5
    LIST = 6
    HASH = 7
    READ = 8
    REMOVE = 9
    MKDIR = 10
    PLACE = 11
    BEGIN = 12
    INSERT = 13
    INFLATE = 14
    COPY = 15
    COMMIT = 16
    RUN = 17
    STDIN = 18
    CONSUMED = 19
    KILL = 20
    SIGNAL = 21
    ANSWER = 22
    XOR = 23
    WATCH = 24
    CHANGES = 25
    EXAMINE = 26
    READ_LINK = 27
    QUEUE = 28
    DEQUEUE = 29


class ReplyKind(IntEnum):
    """What the agent sends."""

    DONE = 1
    FAILED = 2
    PART = 3
    STDOUT = 4
    STDERR = 5
    EXITED = 6
    ALIVE = 7
    QUESTION = 8
    KEPT = 9
    STARTED = 10


class Placement(IntEnum):
    """How the agent makes a path."""

    COPY = 0
    BLOB_LINK = 1
    LINK = 2
    PLACEHOLDER = 3
    FILL = 4
    FOLDER = 5


def encode(kind: int, *fields: Field, request_id: int = 0) -> bytes:
    """Return a whole frame. A request that gets no reply needs no id."""
    parts = []
    for field in fields:
        if isinstance(field, int):
            parts.append(_NUMBER.pack(field))
        else:
            data = os.fsencode(field)
            parts += (_LENGTH.pack(len(data)), data, b"\0")
    return b"".join([HEADER.pack(sum(map(len, parts)), request_id, kind), *parts])


def decode(body: bytes, types: str) -> list[list[Any]]:
    """Return the rows of a body. In `types`, n is a number, b is bytes and t is text. Raise ValueError for damage."""
    rows, position = [], 0
    try:
        while position < len(body):
            row: list[Field] = []
            for letter in types:
                if letter == "n":
                    row += _NUMBER.unpack_from(body, position)
                    position += _NUMBER.size
                else:
                    start = position + _LENGTH.size
                    position = start + _LENGTH.unpack_from(body, position)[0] + 1
                    data = body[start : position - 1]
                    row.append(os.fsdecode(data) if letter == "t" else data)
            rows.append(row)
    except struct.error as error:
        raise ValueError(error) from None
    if position > len(body):
        raise ValueError("a field is longer than its frame")
    return rows


class FrameReader:
    """Extracts frames from the agent's stream, wherever the stream is split."""

    def __init__(self) -> None:
        self._pending = bytearray()

    def feed(self, data: bytes) -> list[tuple[int, ReplyKind, bytes]]:
        """Return the request id, kind and body of each frame that is now complete.

        Raise ValueError for invalid data.
        """
        pending, frames = self._pending, []
        pending += data
        while len(pending) >= HEADER.size:
            size, request_id, kind = HEADER.unpack_from(pending)
            if size > MAX_BODY_SIZE:
                raise ValueError("a frame is too large")
            if len(pending) < HEADER.size + size:
                break
            frames.append((request_id, ReplyKind(kind), bytes(pending[HEADER.size : HEADER.size + size])))
            del pending[: HEADER.size + size]
        return frames
