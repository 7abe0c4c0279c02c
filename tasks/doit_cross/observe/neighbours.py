"""Files beside the checkout. The way to them through `..` leads elsewhere from another checkout."""

import os
import tempfile
from collections.abc import Collection
from pathlib import PurePath

from doit_cross.observe.inputs import ABOVE


def above_keys(root: str, used: Collection[str], climbed_to: Collection[str]) -> list[str]:
    """Return the key for the nearest folder that holds both the checkout and one of these paths, if that matters.

    `climbed_to` has those that were spelled with `..`. The others may have been worked out from the checkout's path.
    """
    outside = [path for path in used if not f"{root}/".startswith(f"{path.rstrip('/')}/")]
    # Tools are installed in these, and are found by their absolute paths.
    general = ("/", "/usr", "/opt", "/home", os.path.expanduser("~"), tempfile.gettempdir())
    for levels, folder in enumerate(map(str, PurePath(root).parents), 1):
        suspects = [*climbed_to, *(outside if folder != "/" and (levels == 1 or folder not in general) else ())]
        if any(f"{path}/".startswith(f"{folder.rstrip('/')}/") for path in suspects):
            return [ABOVE + "/".join([".."] * levels)]
    return []
