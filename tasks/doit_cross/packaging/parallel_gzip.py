"""Writing a gzip file on all cores, as pigz does. The bytes do not depend on how many there are."""

import struct
import zlib
from collections import deque
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO

from doit_cross.system.processes import check_cancelled, core_count

_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # no name, no time and no operating system
_LEVEL = 6
_BLOCK, _WINDOW = 1 << 19, 1 << 15
_MOST_THREADS = 16


class GzipWriter:
    """A stream that compresses into a file. The file is complete once the `with` block has ended."""

    def __init__(self, file: IO[bytes]) -> None:
        self._file, self._threads = file, min(core_count(), _MOST_THREADS)
        self._pool = ThreadPoolExecutor(self._threads)
        self._blocks: deque[Future[bytes]] = deque()
        self._waiting, self._window = bytearray(), b""
        self._size = self._crc = 0

    def __enter__(self) -> "GzipWriter":
        self._file.write(_HEADER)
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        with self._pool:
            if not error:
                self._compress(zlib.Z_FINISH, most_pending=0)
                self._file.write(struct.pack("<II", self._crc, self._size & 0xFFFFFFFF))

    def tell(self) -> int:
        return self._size

    def write(self, content: bytes) -> None:
        self._waiting += content
        self._size += len(content)
        while len(self._waiting) >= _BLOCK:
            self._compress(zlib.Z_SYNC_FLUSH, most_pending=2 * self._threads)

    def _compress(self, ending: int, most_pending: int) -> None:
        check_cancelled()
        block = bytes(self._waiting[:_BLOCK])
        del self._waiting[:_BLOCK]
        self._blocks.append(self._pool.submit(_deflate, block, self._window, ending))
        self._window, self._crc = block[-_WINDOW:], zlib.crc32(block, self._crc)
        while len(self._blocks) > most_pending:
            self._file.write(self._blocks.popleft().result())


def _deflate(block: bytes, window: bytes, ending: int) -> bytes:
    compressor = zlib.compressobj(_LEVEL, wbits=-zlib.MAX_WBITS, zdict=window)
    return compressor.compress(block) + compressor.flush(ending)
