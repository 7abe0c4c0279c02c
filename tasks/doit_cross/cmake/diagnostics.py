"""Makes the paths in a compiler's messages absolute. ccache makes them relative to where the compiler runs."""

import os
import re
from pathlib import Path

_PLACE = re.compile(rb"(In file included from | +from |)([^\s/:][^:]*)(?=:\d+[:,]|: (?:In|At) )")


def with_absolute_path(build_folder: Path, line: bytes) -> bytes:
    """Return a line of a build's output, with the file that it begins with named in full."""
    if not (found := _PLACE.match(line)):
        return line
    name = found[2]
    while not os.path.isfile(path := os.path.normpath(os.path.join(os.fsencode(build_folder), name))):
        if not name.startswith(b"../"):
            return line
        name = name[3:]  # Make runs the compiler in a folder further down
    return found[1] + path + line[found.end() :]
