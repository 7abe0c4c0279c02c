"""Files beside the checkout. A test may have reached them through `..`, which leads elsewhere from another checkout."""

import os
import tempfile
from pathlib import PurePath

from doit_cross.observe.footprint import FILE_KINDS, Footprint


def shared_folder(root: str, footprint: Footprint) -> tuple[str, int] | None:
    """Return the nearest folder that holds both the checkout and a file that the test used, and its distance."""
    outside = [f"{key[1:]}/" for key in footprint.inputs if key[0] in FILE_KINDS and key[1:2] == "/"]
    outside = [path for path in outside if not f"{root}/".startswith(path)]
    # Tools are installed in these, and are found by their absolute paths.
    general = ("/", "/usr", "/opt", "/home", os.path.expanduser("~"), tempfile.gettempdir())
    for levels, folder in enumerate(map(str, PurePath(root).parents), 1):
        if (levels == 1 or folder not in general) and any(path.startswith(f"{folder}/") for path in outside):
            return folder, levels
    return None


def is_below(root: str, folder: str, levels: int) -> bool:
    return [str(each) for each in PurePath(root).parents[levels - 1 : levels]] == [folder]
