"""A flame graph as one HTML page, which needs nothing else. Its script only adds zooming and searching."""

import itertools
import zlib
from collections import Counter
from collections.abc import Iterator
from html import escape
from pathlib import Path
from string import Template
from typing import NamedTuple

from doit_cross_plugins.profiler.sampling import Stacks

_NARROWEST = 0.0002
"""The share of the samples below which a box is left out, so that the page stays small."""
_LISTED = 30


class Box(NamedTuple):
    """A function at one place in the call tree. `start` and `width` count samples."""

    name: str
    depth: int
    start: int
    width: int


def hottest(stacks: Stacks) -> list[tuple[str, float, float]]:
    """Return the functions that were running, each with its own share of the samples, and that with its callees."""
    own, total, everything = Counter[str](), Counter[str](), stacks.total()
    for stack, count in stacks.items():
        own[stack[-1]] += count
        total.update(dict.fromkeys(stack[1:] or stack, count))  # a recursive function counts once
    return [(name, count / everything, total[name] / everything) for name, count in own.most_common()]


def boxes(stacks: Stacks) -> Iterator[Box]:
    """Yield the boxes, with each caller's callees side by side in the order of their names."""
    opened: list[tuple[str, int]] = []
    at = 0
    for stack, count in (*sorted(stacks.items()), ((), 0)):
        pairs = zip(opened, stack, strict=False)
        shared = len(list(itertools.takewhile(lambda pair: pair[0][0] == pair[1], pairs)))
        while len(opened) > shared:
            name, start = opened.pop()
            yield Box(name, len(opened) + 1, start, at - start)
        opened += ((name, at) for name in stack[shared:])
        at += count
    yield Box("all", 0, 0, at)


def page(title: str, event: str, stacks: Stacks) -> str:
    total = stacks.total()
    shown = [box for box in boxes(stacks) if box.width >= _NARROWEST * total]
    rows = (
        f"<tr><td>{own:.1%}</td><td>{with_callees:.1%}</td><td>{escape(name)}</td></tr>"
        for name, own, with_callees in hottest(stacks)[:_LISTED]
    )
    return Template(Path(__file__).with_name("page.html").read_text(encoding="utf-8")).substitute(
        title=escape(title),
        samples=f"{total:,} samples of {escape(event)}",
        levels=max(box.depth for box in shown) + 1,
        boxes="\n".join(_element(box, total) for box in shown),
        rows="\n".join(rows),
    )


def _element(box: Box, total: int) -> str:
    name, hue = escape(box.name), 8 + zlib.crc32(box.name.encode()) % 44
    style = f"left:{box.start / total:.4%};width:{box.width / total:.4%};--level:{box.depth};--hue:{hue}"
    tip = f"{name}&#10;{box.width:,} samples, {box.width / total:.1%}"
    return f'<div data-start="{box.start}" data-width="{box.width}" style="{style}" title="{tip}">{name}</div>'
