"""Our marker in a build folder, which says whether we created the folder and what its contents were made with."""

import contextlib
import os
from collections.abc import Sequence
from pathlib import Path

import msgspec

from doit_cross.state.ownership import SAVED_FOLDER
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import StrPath, is_within, read_or_empty, write_if_changed

MARKER_FILE = ".doit-cross-build"
COMPILE_COMMANDS = "compile_commands.json"
_OUR_LINK_ENDS = f"/././{COMPILE_COMMANDS}"
"""Nobody else would spell a link so, which marks it as ours."""
_IGNORE_ALL = b"# doit-cross made this folder.\n*\n"


class BuildDirMarker(msgspec.Struct, kw_only=True):
    """The content of the marker file: who created the folder, and the settings that its contents were made with."""

    is_ours: bool
    """Whether we created the folder, and so may move aside what is in the way there."""
    identity: dict[str, str] = {}


def read_marker(folder: Path) -> BuildDirMarker | None:
    try:
        return msgspec.json.decode((folder / MARKER_FILE).read_bytes(), type=BuildDirMarker)
    except (OSError, msgspec.MsgspecError):
        return None


def write_marker(folder: Path, marker: BuildDirMarker) -> None:
    write_if_changed(folder / MARKER_FILE, msgspec.json.encode(marker))
    if marker.is_ours:
        write_if_changed(folder / ".gitignore", _IGNORE_ALL)


def was_made_by_us(folder: StrPath) -> bool:
    """Return whether we created a build folder. This reads our `.gitignore`, so it works if the marker is damaged."""
    path = f"{folder}/.gitignore"
    return os.access(path, os.F_OK) and read_or_empty(path) == _IGNORE_ALL  # listings ask this of every entry


def is_generated_folder(path: StrPath) -> bool:
    """Return whether this is a build folder or the state folder, which globs and watchers must skip."""
    return os.path.basename(path) in (STATE_FOLDER, SAVED_FOLDER, "CMakeFiles", "__pycache__") or was_made_by_us(path)


def link_compile_commands(root: Path, folder: Path) -> None:
    """Lead `build/compile_commands.json` to this build folder's, unless a file of the user's is there."""
    link, target = root / "build" / COMPILE_COMMANDS, folder / COMPILE_COMMANDS
    relative = os.path.relpath(folder, link.parent) + _OUR_LINK_ENDS
    with contextlib.suppress(OSError):  # `build` may be a file, or another variant may be doing the same
        if (
            folder in (root, link.parent)
            or not target.is_file()
            or (link.is_symlink() and os.readlink(link) == relative)
        ):
            return
        if is_our_link(link):
            link.unlink()
        link.parent.mkdir(exist_ok=True)
        link.symlink_to(relative)


def is_our_link(path: StrPath) -> bool:
    return os.path.islink(path) and os.readlink(path).endswith(_OUR_LINK_ENDS)


def contents(folder: Path, keep: Sequence[Path]) -> list[Path]:
    """Return a folder's entries, except `keep`, its parent folders and other variants' build folders."""
    found = []
    for path in folder.iterdir() if folder.is_dir() else ():
        if path in keep or (path / MARKER_FILE).exists():
            continue
        if any(is_within(kept, path) for kept in keep):
            found += contents(path, keep)
        else:
            found.append(path)
    return found
