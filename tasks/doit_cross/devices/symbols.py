"""Adding source lines to the stack traces of crashes and sanitizers, from this host's unstripped files."""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path

from doit_cross.model.errors import Unavailable
from doit_cross.system.processes import capture

_FRAMES = (
    re.compile(r"#[0-9]+ pc (?P<offset>[0-9a-f]+) +(?P<file>/.*?)(?: \(.*)?$"),  # Android's
    re.compile(r"#[0-9]+ .*?\((?P<file>/[^\n]*?)\+0x(?P<offset>[0-9a-f]+)\)"),  # a sanitizer's
)
_HAS_LINE = re.compile(r"\.\w+:[0-9]+ ")
_JOINED = re.compile(r"(?<!\S)(?:(?:\.|build)?/.*?|\S+?)/(?:\./)+(?P<source>.+?)(?=:[0-9])")
"""We record a source's name from the project's root, as `./a.c`. Symbolisers put the compile's folder before it."""
_SANITIZERS_PLACE = re.compile(r" +#[0-9]+ |SUMMARY: \w+Sanitizer")
_SYMBOLISERS = ("llvm-addr2line", "aarch64-linux-gnu-addr2line", "addr2line")
_SECONDS = 60
_LARGEST_LOG = 32 << 20


def symbolise_log(log: Path, host_paths: Mapping[str, str]) -> None:
    """Symbolise a test's log in place. `host_paths` gives this host's prefix for each of the device's."""

    def on_host(path: str) -> str | None:
        return next((here + path[len(there) :] for there, here in host_paths.items() if path.startswith(there)), None)

    if log.stat().st_size < _LARGEST_LOG:
        log.write_bytes(os.fsencode(symbolise(os.fsdecode(log.read_bytes()), on_host)))


def symbolise(log: str, on_host: Callable[[str], str | None]) -> str:
    """Put a function and line under each frame that lacks them. `on_host` finds our copy of a file on the device."""
    lines = log.split("\n")
    frames: dict[str, dict[int, str]] = {}
    for number, line in enumerate(lines):
        frame = next(filter(None, (pattern.search(line) for pattern in _FRAMES)), None)
        if frame and not _HAS_LINE.search(line) and (source := on_host(frame["file"])):
            frames.setdefault(source, {})[number] = f"0x{frame['offset']}"
    for source, addresses in frames.items():
        for number, (function, place) in zip(addresses, look_up(source, list(addresses.values())), strict=False):
            if function != "??":
                lines[number] += f"\n        {function}" + (
                    "" if place.startswith("??") else f" at {source_place(place)}"
                )
    return "\n".join(_from_root(line) if _SANITIZERS_PLACE.match(line) else line for line in lines)


def look_up(source: str, addresses: list[str]) -> list[tuple[str, str]]:
    """Return the function and the `file:line` of each address. What is not known starts with "??"."""
    if not (tool := next(filter(None, map(shutil.which, _SYMBOLISERS)), None)):
        from doit_cross.elf.source_lines import source_lines

        return source_lines(source, [int(each, 16) for each in addresses], _SECONDS)
    try:
        answers = capture([tool, "-C", "-f", "-e", source, *addresses], timeout=_SECONDS).out.splitlines()
    except Unavailable:
        return []
    return list(zip(answers[::2], answers[1::2], strict=False))


def without_dump(device_log: str, dump: str) -> str:
    """Return Android's log without the lines of a dump that is shown already."""
    crashed = re.search(r"(?m)^pid: [0-9]+,", dump)
    writer = crashed and re.search(rf"( [0-9]+ +[0-9]+ F DEBUG *: ){crashed[0]}", device_log)
    return "\n".join(line for line in device_log.split("\n") if not (writer and writer[1] in line))


def source_place(place: str) -> str:
    """Return a symboliser's `file:line` from the project's root."""
    place = _from_root(_from_root(place))  # with DWARF 5, the compile's folder may come twice
    return os.path.normpath(place) if place else ""  # ccache names a source from that folder


def _from_root(text: str) -> str:
    return _JOINED.sub(lambda path: path[0] if path[0][0] == "/" and os.path.exists(path[0]) else path["source"], text)
