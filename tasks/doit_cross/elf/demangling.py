"""Turning C++ symbols into the names that the source code has."""

import re
import shutil
from collections.abc import Iterable

from doit_cross.system.processes import capture

_PROGRAMS = ("c++filt", "llvm-cxxfilt", "aarch64-linux-gnu-c++filt", "arm-linux-gnueabihf-c++filt")
_AT_ONCE = 100
_STRING = re.compile(
    r"std::(__\w+::)?basic_string<char, std::\1?char_traits<char>, std::\1?allocator<char> ?>( (?=>))?"
)


def demangled(symbols: Iterable[str]) -> dict[str, str]:
    """Return the name of each C++ symbol. Without a program that can tell, there are none."""
    mangled = sorted({each for each in symbols if each.startswith("_Z") and each.isprintable()})
    program = next(filter(None, map(shutil.which, _PROGRAMS)), None) if mangled else None
    if not program:
        return {}
    names: dict[str, str] = {}
    for start in range(0, len(mangled), _AT_ONCE):
        batch = mangled[start : start + _AT_ONCE]
        lines = capture([program, "-n", *batch]).out.splitlines()
        if len(lines) == len(batch):
            names.update(zip(batch, (_STRING.sub("std::string", line) for line in lines), strict=True))
    return names
