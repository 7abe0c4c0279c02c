"""One incremental graph from fetch to publish.

A `dodo.py` may call the functions here, and plugins import `doit_cross.api`. The rest is private.
"""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from doit_cross.api import Target, Variant
    from doit_cross.engine.on_device import OnDevice


def require_loader(dodo_file: str) -> None:
    """Call this in `dodo.py`. It says what to do where doit was started without doit-cross's tasks."""
    from doit_cross.engine.loader import check_loaded

    check_loaded(dodo_file)


def variants() -> "list[Target]":
    """Return the variants of this run, as its flags, verbs and jobs choose them."""
    from doit_cross.engine.run_variants import run_variants

    return run_variants.targets()


def on_device(variant: "Variant", command: Sequence[str | os.PathLike[str]]) -> "OnDevice":
    """Return a doit action that builds a CMake target and runs it as `exec` does. `command` is [target, *arguments]."""
    from doit_cross.engine.on_device import OnDevice

    return OnDevice(variant, command)
