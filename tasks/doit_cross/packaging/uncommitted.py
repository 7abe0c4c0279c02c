"""Finding what went into a package that no commit holds."""

import glob
import os
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from doit_cross.cmake.configured import load_configure_record
from doit_cross.cmake.content_tracker import load_snapshot
from doit_cross.cmake.inventory import Inventory
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable
from doit_cross.observe.inputs import CONTENT, EXISTENCE
from doit_cross.state.made_files import made_by_any_step
from doit_cross.state.session import Session
from doit_cross.system.files import display_path, is_within, resolve
from doit_cross.system.processes import capture
from doit_cross.system.version_control import held_by_git

_STATUS = ("git", "--no-optional-locks", "status", "--porcelain", "-z", "--no-renames", "--untracked-files=all")
_STATUS_OF_SUBMODULES = "--ignore-submodules=untracked"  # a build may leave files there


def uncommitted_files(session: Session, builds: Sequence[Build], packed: Collection[str]) -> list[str]:
    """Return the tracked files that were edited, and the untracked ones that were read or are among `packed`.

    What git ignores, what we fetched, and what the build itself generated does not count.
    """
    root, used, probed = session.root, set(packed), set[str]()
    fetched = [resolve(root, each.dest) for build in builds for each in build.settings.fetch.values()]
    tops = {_work_tree(folder) for folder in (root, *(build.source for build in builds))}
    own = (top for top in tops if top and not any(is_within(top, dest) for dest in fetched))
    if not (changes := [change for top in own for change in _changes(top)]):
        return []
    for build in builds:
        configured = load_configure_record(session, build).inputs
        probed.update(key[1:] for key in configured if key[0] == EXISTENCE)
        keys = (*configured, *load_snapshot(session.store, build.name).inputs)
        is_bookkeeping = Inventory(session, build).is_bookkeeping  # git sees the objects of an in-source build
        used.update(key[1:] for key in keys if key[0] == CONTENT and not is_bookkeeping(os.path.join(root, key[1:])))
    made, found = made_by_any_step(session), set()
    for is_tracked, path in changes:
        name = display_path(path, root)
        if is_tracked and name in probed and _was_moved_aside(path):
            continue
        is_used = is_tracked or (name in used and not any(is_within(path, dest) for dest in fetched))
        if is_used and session.digests.of(path) not in made.get(path, ()):
            found.add(os.path.relpath(path, root))
    return sorted(found)


def _was_moved_aside(path: str) -> bool:
    """Return whether a file only has a longer name now, as zlib's configure makes `zconf.h.included` of `zconf.h`."""
    copies = () if os.path.lexists(path) else glob.glob(f"{glob.escape(path)}?*")
    return any(os.path.isfile(copy) and held_by_git({path: copy}) for copy in copies)


def _work_tree(folder: Path) -> Path | None:
    return next((parent for parent in (folder, *folder.parents) if (parent / ".git").exists()), None)


def _changes(top: Path) -> Iterator[tuple[bool, str]]:
    """Yield whether each changed path is tracked, and the path. If git cannot say, the whole repository is in doubt."""
    try:
        status = capture((*_STATUS, _STATUS_OF_SUBMODULES), cwd=top)
    except Unavailable:
        status = None
    if status is None or status.code:
        yield True, str(top / ".git")
        return
    for entry in filter(None, status.out.split("\0")):
        yield not entry.startswith("??"), str(top / entry[3:])
