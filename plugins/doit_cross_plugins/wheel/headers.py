"""The target's Python headers."""

import re
import shutil
from collections.abc import Iterable
from functools import partial
from pathlib import Path

from doit_cross.api import Action, Services
from doit_cross_plugins.common import emptied

_PORTABLE_CONFIG = Path(__file__).with_name("pyconfig.h")


def checked_headers(name: str, include: Path, remedy: str, libraries: Iterable[Path] = ()) -> Action:
    return Action(name=name, requires=dict.fromkeys((include / "Python.h", *libraries), remedy))


def stable_abi_headers(name: str, host_include: Path, include: Path, remedy: str) -> Action:
    """Return an action that pairs the host's headers with a portable `pyconfig.h`, the only machine-specific one."""
    return Action(
        name=name,
        inputs=(host_include, _PORTABLE_CONFIG),
        outputs=(include,),
        then=partial(_copy, host_include, include),
        requires={host_include / "Python.h": remedy},
    )


def python_symbols(include: Path) -> set[str]:
    """Return every name of Python's that the headers mention."""
    texts = (header.read_text(encoding="ascii", errors="replace") for header in include.rglob("*.h"))
    return {name for text in texts for name in re.findall(r"\b_?Py\w+", text)}


def _copy(host_include: Path, include: Path, services: Services) -> None:
    emptied(include)
    for header in (*host_include.glob("*.h"), _PORTABLE_CONFIG):
        shutil.copyfile(header, include / header.name)
    shutil.copytree(host_include / "cpython", include / "cpython")
