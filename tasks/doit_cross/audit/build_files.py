"""Reading the CMake and pkg-config files that describe a package to its users' builds."""

import posixpath
import re
from collections.abc import Iterator

PATH_START = r"""(?:(?<=[\s"'=;,(])|(?<=-[IL])|(?<=-isystem)|(?<=[A-Z>]:)|^)"""
"""A pattern for the place where a path may begin, such as after `=`, `-I` or `$<LINK_ONLY:`."""
PATH_END = r"""\s"';,:()>\\"""
"""The characters that end a path, for a character class."""
_ABSOLUTE_PATH = re.compile(f"{PATH_START}/[\\w.+-][^{PATH_END}]*")
_FOR_FIND_PACKAGE = re.compile(r"(?i)config|targets|export|depend")
_QUOTED = r'"(?:[^"\\]|\\.)*"'
_CMAKE_TOKEN = re.compile(
    rf"(?P<prose>#\[(?P<fence>=*)\[.*?\](?P=fence)\]|#[^\n]*|\b(?i:message)[ \t]*\((?:{_QUOTED}|[^()\"#])*\))"
    rf"|\\.|{_QUOTED}|\[(?P<inner>=*)\[.*?\](?P=inner)\]",
    re.DOTALL,
)
"""A comment or a message, or an argument or escape in which `#` starts no comment."""
_PC_TOKEN = re.compile(r"\\#|(?P<prose>#.*|^[ \t]*(Name|Description|URL|License|Copyright|Maintainer):.*)", re.M)


def is_package_description(name: str, text: str) -> bool:
    """Return whether a file says where a package's own files are. A find module searches for another package's."""
    base = posixpath.basename(name)
    if base.endswith(".cmake") and not re.match("Find[A-Z0-9a-z]", base):
        return bool(_FOR_FIND_PACKAGE.search(base)) or "IMPORTED" in text
    return base.endswith(".pc")


def split_prose(name: str, text: str) -> Iterator[tuple[str, str]]:
    """Split a package description into pairs: code, and the comment or message for people that follows it."""
    start = 0
    for token in (_PC_TOKEN if name.endswith(".pc") else _CMAKE_TOKEN).finditer(text):
        if token["prose"]:
            yield text[start : token.start()], token[0]
            start = token.end()
    yield text[start:], ""


def absolute_paths(name: str, text: str) -> list[str]:
    """Return the absolute paths in a package description, or nothing for any other file."""
    parts = split_prose(name, text) if is_package_description(name, text) else ()
    return [path for code, _ in parts for path in _ABSOLUTE_PATH.findall(code)]
