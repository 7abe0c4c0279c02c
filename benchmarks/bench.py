"""Devices, timing and tables."""

import contextlib
import json
import re
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

from doit_cross.reports.text import size
from doit_cross.system.files import read_or_empty
from support.devices import AdbServer, Phone

LINK_MB_PER_SECOND = 35
DOIT = str(Path(sys.executable).with_name("doit"))


class Sample(NamedTuple):
    seconds: float
    sent: float = 0
    memory: float = 0
    """The peak of the command's own process, in bytes."""
    tests_run: float = 0

    def __str__(self) -> str:
        return f"{self.seconds:.2f} s" + (f", {size(self.sent)}" if self.sent else "")


class Bench(contextlib.ExitStack):
    def __init__(self, folder: Path, server: AdbServer, repeats: int) -> None:
        super().__init__()
        self.folder, self.repeats = folder, repeats
        self._server = server

    def phone(self) -> Phone:
        folder = tempfile.mkdtemp(prefix="phone-", dir=self.folder)
        return self.enter_context(Phone(self._server, folder, rate=LINK_MB_PER_SECOND))

    def medians(self, *runs: Callable[[], Sample]) -> list[Sample]:
        """The runs take turns, so that a busy moment of the machine falls on all alike."""
        rounds = [[run() for run in runs] for _ in range(self.repeats)]
        return [Sample(*map(statistics.median, zip(*samples, strict=True))) for samples in zip(*rounds, strict=True)]


def timed(argv: Sequence[str], cwd: Path, phones: Sequence[Phone] = ()) -> Sample:
    """Run a command, which must succeed."""
    sent = sum(phone.bytes_in for phone in phones)
    with tempfile.TemporaryFile() as output:
        began = time.perf_counter()
        child = subprocess.Popen(argv, cwd=cwd, stdin=subprocess.DEVNULL, stdout=output, stderr=output)
        with ThreadPoolExecutor(1) as pool:
            memory = pool.submit(_peak_memory, child)
            child.wait()
            seconds = time.perf_counter() - began
        if child.returncode:
            output.seek(0)
            sys.exit(f"{' '.join(argv)} failed:\n{output.read()[-4000:].decode(errors='replace')}")
    return Sample(seconds, sum(phone.bytes_in for phone in phones) - sent, memory.result())


def _peak_memory(child: subprocess.Popen) -> int:
    """Follow the kernel's high-water mark. What `wait4` reports may be that of a compiler or an archiver."""
    peak = 0
    while child.returncode is None:
        if found := re.search(rb"VmHWM:\s*(\d+)", read_or_empty(f"/proc/{child.pid}/status")):
            peak = max(peak, int(found[1]) * 1024)
        time.sleep(0.02)
    return peak


def timed_doit(words: Sequence[str], root: Path, phones: Sequence[Phone] = ()) -> Sample:
    summary = root.with_suffix(".json")
    sample = timed([DOIT, *words, *(f"--device={each.spec}" for each in phones), f"--summary={summary}"], root, phones)
    return sample._replace(tests_run=sum(not test["cached"] for test in json.loads(summary.read_text())["tests"]))


def wipe(phone: Phone) -> None:
    phone.shell("rm -rf /data/local/tmp/*")


def table(head: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [head, ["---"] * len(head), *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def times(ratio: float) -> str:
    return f"{ratio:.2f}\N{MULTIPLICATION SIGN}" if ratio < 10 else f"{ratio:.0f}\N{MULTIPLICATION SIGN}"
