"""Builds HTML, escaping every plain string."""

from doit_cross.reports.text import readable


class Html(str):
    """Markup that `tag` made, and that needs no more escaping."""


def tag(name: str, *children: str, **attributes: str) -> Html:
    """Return an HTML element. Write `class_` for the attribute `class`."""
    attribute_text = "".join(f' {key.rstrip("_")}="{_escaped(value)}"' for key, value in attributes.items())
    return Html(f"<{name}{attribute_text}>{joined(*children)}</{name}>")


def joined(*children: str) -> Html:
    return Html("".join(child if isinstance(child, Html) else _escaped(child) for child in children))


def _escaped(text: str) -> str:
    import html  # its table of entities is slow to load

    return html.escape(readable(text))
