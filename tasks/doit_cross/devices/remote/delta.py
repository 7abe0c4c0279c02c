"""Deltas, which describe a large file by its previous version on the device, or a program by a similar one.

The device hashes the assembled file before it is trusted, unless every block of it is accounted for here.
"""

import hashlib
import os
import zlib
from collections.abc import Iterator
from typing import NamedTuple

from msgspec import Struct

from doit_cross.transports import protocol

BLOCK = 1 << 16
WORTH_IT = 2 << 20
"""The size from which a file's blocks are remembered."""
_SMALL_BLOCK, _SAMPLE, _REACH = 1 << 13, 24, 1 << 17
_TOLERATED_MISSES = 32


class Blocks(Struct, frozen=True):
    """The block hashes of one version of a file."""

    content: str
    size: int
    sums: list[bytes]


class DeltaPiece(NamedTuple):
    """One instruction for the agent: copy these bytes of the old version, or insert these of the new one."""

    start: int
    size: int
    is_old: bool
    """Whether `start` is in the old version. Otherwise these bytes of the new one must be sent."""
    difference: bytes = b""
    """Where the old bytes are only similar, the XOR of both, deflated."""


def block_hash(block: bytes) -> bytes:
    return hashlib.sha256(block).digest()[:16]


def pieces(path: str, new: Blocks, old: Blocks) -> list[DeltaPiece] | None:
    """Return the instructions that make the new file, or None if they would save too little.

    Each old block is looked for at its old offset, and at that offset moved by the change in size.
    """
    found: list[DeltaPiece] = []
    done, shift = 0, new.size - old.size
    with open(path, "rb", buffering=0) as file:
        for index, checksum in enumerate(old.sums[: old.size // BLOCK]):
            start = index * BLOCK
            if done <= start <= new.size - BLOCK and new.sums[index : index + 1] == [checksum]:
                place = start
            elif (
                shift
                and start + shift >= done
                and block_hash(os.pread(file.fileno(), BLOCK, start + shift)) == checksum
            ):
                place = start + shift
            else:
                continue
            if place > done:
                found.append(DeltaPiece(done, place - done, False))
            if found and found[-1].is_old and found[-1].start + found[-1].size == start:
                found[-1] = DeltaPiece(found[-1].start, found[-1].size + BLOCK, True)
            else:
                found.append(DeltaPiece(start, BLOCK, True))
            done = place + BLOCK
    if done < new.size:
        found.append(DeltaPiece(done, new.size - done, False))
    spared = sum(piece.size for piece in found if piece.is_old)
    return found if spared > new.size // 2 else None


def similar_pieces(new: bytes, old: bytes) -> list[DeltaPiece] | None:
    """Return the instructions that make a program from another, or None if they share too little.

    Programs that link the same library hold the same code at other offsets, but its addresses differ every few dozen
    bytes. So nothing can be copied, while the XOR of the two is mostly zeros.
    """
    runs: list[tuple[int, int | None, list[bytes]]] = []
    shift = misses = 0
    for start in range(0, len(new), _SMALL_BLOCK):
        block = new[start : start + _SMALL_BLOCK]
        found = next(filter(None, (_xor(block, old, start, each) for each in _shifts(new, old, start, shift))), None)
        misses += found is None
        if misses > _TOLERATED_MISSES + start // _SMALL_BLOCK // 2:
            return None
        moved, content = found or (None, block)
        if runs and runs[-1][1] == moved and len(runs[-1][2]) < protocol.CHUNK_SIZE // _SMALL_BLOCK:
            runs[-1][2].append(content)
        else:
            runs.append((start, moved, [content]))
        shift = shift if moved is None else moved
    return [
        DeltaPiece(start, sum(map(len, blocks)), False)
        if moved is None
        else DeltaPiece(start + moved, sum(map(len, blocks)), True, _deflated(b"".join(blocks)))
        for start, moved, blocks in runs
    ]


def _deflated(difference: bytes) -> bytes:
    packer = zlib.compressobj(1, wbits=-15, strategy=zlib.Z_RLE)
    return packer.compress(difference) + packer.flush()


def _shifts(new: bytes, old: bytes, start: int, last: int) -> Iterator[int]:
    """Yield the distances by which a block may have moved: the last block's, and those of a few samples from it."""
    yield last
    for at in range(start, min(start + _SMALL_BLOCK, len(new) - _SAMPLE), _SMALL_BLOCK // 4):
        if (found := old.find(new[at : at + _SAMPLE], max(0, at + last - _REACH), max(0, at + last + _REACH))) >= 0:
            yield found - at


def _xor(block: bytes, old: bytes, start: int, shift: int) -> tuple[int, bytes] | None:
    """Return the shift and the XOR, if most bytes are equal at that shift."""
    if not 0 <= start + shift <= len(old) - len(block):
        return None
    other = old[start + shift : start + shift + len(block)]
    if other == block:
        return shift, bytes(len(block))
    difference = (int.from_bytes(block, "little") ^ int.from_bytes(other, "little")).to_bytes(len(block), "little")
    return (shift, difference) if difference.count(0) > 0.7 * len(block) else None


def read_piece(path: str, piece: DeltaPiece) -> Iterator[bytes]:
    with open(path, "rb", buffering=0) as file:
        for start in range(piece.start, piece.start + piece.size, BLOCK):
            size = min(BLOCK, piece.start + piece.size - start)
            yield os.pread(file.fileno(), size, start).ljust(size, b"\0")
