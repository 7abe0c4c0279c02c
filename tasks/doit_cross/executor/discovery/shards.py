"""Choosing a test's shard. Every shard works this out by itself, so nothing about its machine may count."""

import hashlib
import heapq
import os
from collections.abc import Sequence
from pathlib import Path

from doit_cross.reports.summary_file import read_timings

_OVERHEAD_SECONDS = 0.01
"""What starting a test costs. It spreads the tests that take no time."""


def by_name(name: str, total: int) -> int:
    """Return a shard's number from a hash of the name, so that a new test moves no other."""
    return int.from_bytes(hashlib.sha256(os.fsencode(name)).digest()[:8]) % total + 1


def by_time(groups: Sequence[Sequence[str]], total: int, timings: Path, variant: str) -> list[int]:
    """Return each group's shard. The longest group goes first, and each goes to the shard with the least work."""
    times = read_timings(timings)
    known = {name: of_variants.get(variant, max(of_variants.values())) for name, of_variants in times.items()}
    usual = sorted(known.values())[len(known) // 2] if known else 0.0
    seconds = [sum(known.get(name, usual) + _OVERHEAD_SECONDS for name in group) for group in groups]
    loads = [(0.0, number + 1) for number in range(min(total, len(groups)))]
    numbers = [0] * len(groups)
    for at in sorted(range(len(groups)), key=lambda at: (-seconds[at], groups[at])):
        load, numbers[at] = loads[0]
        heapq.heapreplace(loads, (load + seconds[at], numbers[at]))
    return numbers
