"""What a test archive has put in the state folder: our C programs, and the carried files."""

import os
from collections.abc import Mapping
from pathlib import Path

from doit_cross.state.carried import carried_folder
from doit_cross.state.session import Session
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import StrPath


def way_folder(root: StrPath) -> str:
    """Return the folder that stands in for those above the builder's checkout. `observe/preload/moved.c` uses it."""
    return f"{root}/{STATE_FOLDER}/work/way"


def host_program(name: str) -> str:
    return f"{name} for {os.uname().sysname} on {os.uname().machine}"


class Unpacked:
    """A session service that is empty unless the run takes its builds from an archive."""

    def __init__(self, session: Session) -> None:
        self.programs: dict[str, Path] = {}
        self._root, self._carried = session.root, ""

    def use(self, programs: Mapping[str, Path]) -> None:
        self.programs, self._carried = dict(programs), carried_folder(self._root)

    def place_of(self, path: str) -> str:
        """Return the carried copy that stands for an absolute path, or else that path."""
        if not self._carried or not os.path.exists(copy := self._carried + path):
            return path
        return path if os.path.isdir(copy) and os.path.isdir(path) else copy
