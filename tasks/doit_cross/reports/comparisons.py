"""A package's changes since its baseline, for the console and for the HTML report."""

from collections.abc import Iterator, Sequence

from doit_cross.model.results import Comparison, Export, FileChange
from doit_cross.reports.markup import Html, joined, tag
from doit_cross.reports.text import counted, one_line, size

_MOST_FILES = 20
_MOST_EXPORTS = 8
_MOST_OPEN = 30
_LONGEST_NAME = 160


def comparison_lines(comparison: Comparison) -> Iterator[str]:
    whole = _sizes(comparison.baseline_size, comparison.size)
    yield one_line(f"{comparison.package} against {comparison.baseline}: {whole}")
    changed = _changed(comparison)
    width = max((len(one_line(each.file)) for each in changed[:_MOST_FILES]), default=0)
    for each in changed[:_MOST_FILES]:
        facts = "; ".join(filter(None, (_sizes(each.baseline_size, each.size), _renaming(each))))
        yield f"  {one_line(each.file):{width}}  {one_line(facts)}"
        yield from _export_lines("-", each.removed)
        yield from _export_lines("+", each.added)
    more = f"{len(changed) - _MOST_FILES} more changed, which --report shows" if changed[_MOST_FILES:] else ""
    if rest := "; ".join(filter(None, (more, _unchanged(comparison, changed)))):
        yield f"  {rest}"


def comparison_html(comparison: Comparison) -> Html:
    whole = _sizes(comparison.baseline_size, comparison.size)
    heading = tag("h3", comparison.package, tag("span", f"against {comparison.baseline}: {whole}", class_="quiet"))
    changed = _changed(comparison)
    numbers = (tag("th", each, class_="time") for each in ("Baseline", "Now", "Change"))
    table = tag("table", tag("tr", tag("th", "File, and its exports"), *numbers), *map(_row, changed))
    return joined(heading, table if changed else "", tag("p", _unchanged(comparison, changed), class_="quiet"))


def _changed(comparison: Comparison) -> list[FileChange]:
    """Return the files that differ: first those that lost or gained exports, and then by their change in size."""
    changed = (
        each
        for each in comparison.files
        if each.size != each.baseline_size or each.added or each.removed or _renaming(each)
    )
    return sorted(changed, key=lambda each: (not each.removed, not each.added, -abs(_growth(each)), each.file))


def _growth(change: FileChange) -> int:
    return (change.size or 0) - (change.baseline_size or 0)


def _unchanged(comparison: Comparison, changed: Sequence[FileChange]) -> str:
    count = len(comparison.files) - len(changed)
    return f"{counted(count, 'file')} with the same size and exports" if count else ""


def _sizes(old: int | None, new: int | None) -> str:
    if old is None or new is None:
        return f"{_difference(old, new)}, {size(old or new or 0)}"
    return f"{size(new)}, as before" if old == new else f"{size(old)} -> {size(new)}, {_difference(old, new)}"


def _difference(old: int | None, new: int | None) -> str:
    if old is None or new is None:
        return "new" if old is None else "gone"
    if old == new:
        return "none"
    share = f" ({(new - old) / old:+.1%})" if old else ""
    return f"{'+' if new > old else '-'}{size(abs(new - old))}{share}"


def _renaming(change: FileChange) -> str:
    if change.size is None or change.baseline_size is None:
        return ""
    if change.soname != change.baseline_soname:
        return f"SONAME {change.baseline_soname or 'none'} -> {change.soname or 'none'}"
    return f"was {change.baseline_file}" if change.baseline_file != change.file else ""


def _names(exports: Sequence[Export], *, are_inline: bool) -> list[str]:
    """A constructor has several symbols of one demangled name."""
    return sorted({each.demangled for each in exports if each.is_inline == are_inline})


def _export_lines(sign: str, exports: Sequence[Export]) -> Iterator[str]:
    names, inline = _names(exports, are_inline=False), _names(exports, are_inline=True)
    for name in names[:_MOST_EXPORTS]:
        yield f"    {sign} {one_line(name)[:_LONGEST_NAME]}{'...' if name[_LONGEST_NAME:] else ''}"
    if names[_MOST_EXPORTS:]:
        yield f"    {sign} {len(names) - _MOST_EXPORTS} more, which --report shows"
    if inline:
        yield f"    {sign} {counted(len(inline), 'inline or template symbol')}"


def _row(change: FileChange) -> Html:
    old, new = change.baseline_size, change.size
    renaming = tag("div", _renaming(change), class_="quiet")
    exports = (*_export_lists("removed", "-", change.removed), *_export_lists("added", "+", change.added))
    colour = "grown" if _growth(change) > 0 else "shrunk" if _growth(change) < 0 else "quiet"
    return tag(
        "tr",
        tag("td", tag("code", change.file), renaming, *exports),
        *(tag("td", "" if each is None else size(each), class_="time") for each in (old, new)),
        tag("td", _difference(old, new), class_=f"time {'removed' if new is None else colour}"),
    )


def _export_lists(what: str, sign: str, exports: Sequence[Export]) -> Iterator[Html]:
    for are_inline, noun in ((False, "export"), (True, "inline or template symbol")):
        if names := _names(exports, are_inline=are_inline):
            title = tag("summary", f"{counted(len(names), noun)} {what}", class_="quiet" if are_inline else what)
            items = tag("ul", *(tag("li", tag("code", f"{sign} {name}")) for name in names))
            is_open = not are_inline and len(names) <= _MOST_OPEN
            yield tag("details", title, items, **({"open": ""} if is_open else {}))
