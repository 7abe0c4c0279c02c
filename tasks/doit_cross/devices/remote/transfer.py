"""Sending files to a device's agent: whole, compressed, or as instructions that reuse an older version there."""

import contextlib
import threading
import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

from doit_cross.devices.base import Meter, SourceChanged
from doit_cross.devices.remote import delta, file_requests
from doit_cross.devices.remote.blobs import Blob
from doit_cross.devices.remote.connection import Call, Connection, RequestFailed
from doit_cross.model.errors import Unavailable
from doit_cross.system.processes import check_cancelled
from doit_cross.transports import protocol
from doit_cross.transports.protocol import RequestKind, encode

_SLOW_LINK = 20e6
"""The rate in bytes a second above which compression costs as much time as it saves."""
_MEASURABLE = 1 << 20
_SAMPLE = 1 << 15
_NARROW, _WIDE = 1 << 19, 8 << 20
"""How many bytes may be on their way while a test is using the stream too, and while none is."""


class Proof(NamedTuple):
    """What shows that a patch of whole blocks gives the right file, so that the device need not hash that."""

    base: str
    """The stat key that the base had on arrival, and must still have afterwards."""
    sums: list[bytes]
    """The hashes of the new file's blocks."""


class Patch(NamedTuple):
    """The instructions for making a file from `base`, which is a path on the device."""

    base: str
    pieces: list[delta.DeltaPiece]
    proof: Proof | None = None


class Uploader:
    """Sends files to one device. The agent receives one file at a time, so transfers run one after another."""

    def __init__(self, rate: float) -> None:
        self.rate = rate
        """The last measured transfer rate in bytes a second, or 0 if it is not known."""
        self.is_shared: Callable[[], bool] = lambda: False
        """A callback that says whether a test's requests would have to queue behind our bytes."""
        self._lock = threading.Lock()

    def send(
        self, connection: Connection, blobs: Sequence[Blob], patches: Mapping[str, Patch], meter: Meter
    ) -> dict[str, str]:
        """Send the blobs, and return their stat keys by path.

        If a patch gives the wrong content, send the whole file.
        """
        meter.on_files([blob.origin for blob in blobs])
        with self._lock:
            stat_keys = self._transfer(connection, blobs, patches, meter)
            bases = file_requests.stat_keys_of(connection, {each.base for each in patches.values() if each.proof})
            spoilt = {path for path, each in patches.items() if each.proof and each.proof.base != bases.get(each.base)}
            spoilt |= patches.keys() - stat_keys.keys()
            if wrong := [blob for blob in blobs if blob.path in spoilt]:
                stat_keys |= self._transfer(connection, wrong, {}, meter)
        for blob in blobs:
            if not file_requests.is_file(stat_keys.get(blob.path), blob.size, blob.mode):
                remedy = f"check that {connection.folder} keeps files' modes, or set [devices] folder"
                raise Unavailable(f"{blob.origin} did not arrive whole on {connection.name}", remedy)
        return stat_keys

    def _transfer(
        self, connection: Connection, blobs: Sequence[Blob], patches: Mapping[str, Patch], meter: Meter
    ) -> dict[str, str]:
        size = sum(_new_bytes(blob, patches.get(blob.path)) for blob in blobs)
        compresses = 0 < self.rate < _SLOW_LINK and size > _SAMPLE and _compresses_well(blobs)
        transfer, began = _Transfer(connection, meter, self.is_shared, compresses=compresses), time.monotonic()
        stat_keys = transfer.run(blobs, patches, size)
        # With compression, patches or many small files, it may not be the link that is slow.
        if not (compresses or patches) and size > _MEASURABLE * max(1, len(blobs) // 20):
            self.rate = size / (time.monotonic() - began)
        return stat_keys


class _Transfer:
    """The upload of one batch of files.

    The adb server accepts any amount of data at once, and every other request would then wait behind it. So each flush
    ends with a ping, and the number of unacknowledged bytes is limited.
    """

    def __init__(
        self, connection: Connection, meter: Meter, is_shared: Callable[[], bool], *, compresses: bool
    ) -> None:
        self._connection = connection
        self._meter = meter
        self._is_shared = is_shared
        self._compresses = compresses
        self._frames = bytearray()
        self._content_bytes = self._still_planned = 0
        self._commits: list[Call] = []
        self._unanswered: deque[tuple[Call, int, list[Call]]] = deque()
        self._stamps: dict[str, str] = {}

    def run(self, blobs: Sequence[Blob], patches: Mapping[str, Patch], size: int) -> dict[str, str]:
        self._plan(size)
        try:
            for blob in blobs:
                self._add(blob, patches.get(blob.path))
            self._flush()
            self._wait(0)
        finally:
            self._plan(-self._still_planned)
        return self._stamps

    def _plan(self, count: int) -> None:
        self._still_planned += count
        if count:
            self._meter.on_planned(count)

    def _add(self, blob: Blob, patch: Patch | None) -> None:
        is_hashed = patch is not None and not patch.proof
        self._frames += encode(RequestKind.BEGIN, is_hashed)
        if patch is None:
            self._insert(blob.chunks())
        else:
            for piece in patch.pieces:
                if piece.difference:
                    self._frames += encode(RequestKind.XOR, patch.base, piece.start, piece.difference)
                    self._content_bytes += len(piece.difference)
                elif piece.is_old:
                    self._frames += encode(RequestKind.COPY, patch.base, piece.start, piece.size)
                else:
                    self._insert(_read_piece(blob, piece, patch.proof))
            self._flush()  # the device puts the file together while we hash it
        md5 = blob.md5() if is_hashed else b""
        self._commits.append(self._connection.prepare(RequestKind.COMMIT, blob.path, blob.mode, blob.mtime_ns, md5))
        self._frames += self._commits[-1].frame
        if len(self._frames) >= protocol.CHUNK_SIZE:
            self._flush()

    def _insert(self, chunks: Iterator[bytes]) -> None:
        for chunk in chunks:
            kind, data = RequestKind.INSERT, chunk
            if self._compresses and len(packed := zlib.compress(chunk, 1, wbits=-15)) < len(chunk):
                kind, data = RequestKind.INFLATE, packed
                self._plan(len(packed) - len(chunk))
            self._frames += encode(kind, data)
            self._content_bytes += len(data)
            if len(self._frames) >= protocol.CHUNK_SIZE:
                self._flush()

    def _flush(self) -> None:
        check_cancelled()
        ping = self._connection.prepare(RequestKind.PING)
        self._connection.send(bytes(self._frames) + ping.frame)
        self._unanswered.append((ping, len(self._frames) + len(ping.frame), self._commits))
        self._still_planned -= self._content_bytes
        self._meter.on_bytes(self._content_bytes)
        self._frames, self._content_bytes, self._commits = bytearray(), 0, []
        self._wait(_NARROW if self._is_shared() else _WIDE)

    def _wait(self, most_unanswered: int) -> None:
        while sum(size for _, size, _ in self._unanswered) > most_unanswered:
            ping, _, commits = self._unanswered.popleft()
            ping.result("nnn")
            for commit in commits:
                try:
                    self._stamps |= file_requests.stat_keys_in(commit.result(file_requests.STATUS))
                except RequestFailed as error:
                    if error.errno != protocol.EBADMSG:  # that is a wrong hash, and leaves the file without a stat key
                        raise


def _new_bytes(blob: Blob, patch: Patch | None) -> int:
    return sum(len(piece.difference) if piece.is_old else piece.size for piece in patch.pieces) if patch else blob.size


def _read_piece(blob: Blob, piece: delta.DeltaPiece, proof: Proof | None) -> Iterator[bytes]:
    try:
        for index, block in enumerate(delta.read_piece(blob.file.source, piece), piece.start // delta.BLOCK):
            if proof and delta.block_hash(block) != proof.sums[index]:
                raise SourceChanged(blob.origin)
            yield block
    except OSError:
        raise SourceChanged(blob.origin) from None


def _compresses_well(blobs: Sequence[Blob]) -> bool:
    """Return whether compression is worthwhile, judging by a sample from the middle of the largest files."""
    plain = packed = 0.0
    for blob in sorted(blobs, key=lambda blob: -blob.size)[:8]:
        with contextlib.suppress(OSError, ZeroDivisionError), open(blob.file.source, "rb") as file:
            file.seek(max(0, blob.size - _SAMPLE) // 2)
            sample = file.read(_SAMPLE)
            packed += blob.size * len(zlib.compress(sample, 1)) / len(sample)
            plain += blob.size
    return packed < 0.7 * plain
