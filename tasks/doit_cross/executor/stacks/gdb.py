"""Asking gdb for the frames in a core file."""

import contextlib
import re
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from doit_cross.devices.symbols import source_place
from doit_cross.executor.stacks.code import Code
from doit_cross.executor.stacks.core_file import core_file
from doit_cross.executor.stacks.snapshot import Snapshot
from doit_cross.model.errors import Unavailable
from doit_cross.system.processes import capture

MOST_FRAMES = 100
_SECONDS = 60
_SETTINGS = (
    # It runs no script that a binary names, and asks no server for symbols.
    *("auto-load off", "debuginfod enabled off", "debug-file-directory", "libthread-db-search-path /nowhere"),
    *("osabi GNU/Linux", "width 0", "print frame-arguments none", "print frame-info location-and-address"),
    *("print entry-values no", "filename-display absolute"),
)
_THREAD = re.compile(r"Thread \d+ \(LWP (\d+)")
_FRAME = re.compile(r"#\d+ +(?:0x(?P<address>\w+) in )?(?P<function>.*?)(?: \([^()]*\))?(?: at (?P<place>.+:\d+))?")


class Frame(NamedTuple):
    """A call in a stack. What is not known is empty."""

    address: int
    function: str = ""
    place: str = ""


def backtraces(gdb: Path, threads: Sequence[Snapshot], codes: Sequence[Code]) -> list[list[Frame]]:
    """Return the frames of each of one process's threads."""
    with tempfile.TemporaryDirectory(prefix="doit-cross-") as folder:
        Path(folder, "core").write_bytes(core_file(threads))
        commands = [f"set {setting}" for setting in _SETTINGS]
        commands += ("exec-file code.0", "core-file core")  # without some executable, it reads no instructions
        for number, code in enumerate(codes):
            Path(folder, f"code.{number}").symlink_to(code.path)  # a name that needs no quotes
            commands.append(f"add-symbol-file code.{number} -o {code.shift:#x}")
        commands.append(f"thread apply all -c backtrace {MOST_FRAMES}")
        argv = [str(gdb), "-nx", "-batch", *(arg for command in commands for arg in ("-ex", command))]
        output = ""
        with contextlib.suppress(Unavailable):
            output = capture(argv, cwd=folder, env={"LC_ALL": "C"}, timeout=_SECONDS).out
    found: list[list[Frame]] = [[] for _ in threads]
    frames: list[Frame] = []
    for line in output.split("\n"):
        if thread := _THREAD.match(line):
            frames = found[int(thread[1]) - 1]
        elif frame := _FRAME.fullmatch(line):
            function = "" if frame["function"] == "??" else frame["function"]
            frames.append(Frame(int(frame["address"] or "0", 16), function, source_place(frame["place"] or "")))
    return found
