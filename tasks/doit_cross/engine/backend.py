"""Storage for doit's task records that survives a kill: one file for each task, written when the task ends."""

import os
import sys
from pathlib import Path
from typing import Any

from doit.dependency import FileChangedChecker

from doit_cross.state.digests import Digests
from doit_cross.state.store import Store

NAME = "doit-cross"
_KIND = "tasks"
_LAST_KEYS = ("deps:", "ignore:")  # doit sets nothing after these


class Backend:
    """A doit storage backend that writes each task's record to its own file."""

    desc = "a file for each task, in .doit-cross"

    def __init__(self, name: str | Store, codec: Any, *, module_name: str | None = None) -> None:
        self._store = name if isinstance(name, Store) else Store(Path(name), lambda text: print(text, file=sys.stderr))
        self.name = str(self._store.folder)
        self._codec = codec
        self._records: dict[str, dict[str, Any]] = {}
        self._on_disk: dict[str, str | None] = {}

    def get(self, task: str, key: str) -> Any:
        return self._record(task).get(key)

    def set(self, task: str, key: str, value: Any) -> None:
        record = self._record(task)
        record[key] = value
        if key in _LAST_KEYS and (text := self._codec.encode(record)) != self._on_disk.get(task):
            self._store.write(_KIND, task, text)
            self._on_disk[task] = text

    def in_(self, task: str) -> bool:
        return bool(self._record(task))

    def remove(self, task: str) -> None:
        self._records[task], self._on_disk[task] = {}, None
        self._store.remove(_KIND, task)

    def remove_from_disk(self, task: str) -> None:
        """Remove a task's record from disk while the task runs, so that a kill cannot leave an old one."""
        self._record(task)
        self._on_disk[task] = None
        self._store.remove(_KIND, task)

    def remove_all(self) -> None:
        self._records, self._on_disk = {}, {}
        self._store.remove(_KIND)

    def dump(self) -> None:
        """Do nothing, since `set` has already written every record."""

    def _record(self, task: str) -> dict[str, Any]:
        if task not in self._records:
            text = self._on_disk[task] = self._store.read(_KIND, task, str)
            self._records[task] = self._codec.decode(text) if text else {}
        return self._records[task]


def content_checker(digests: Digests) -> type[FileChangedChecker]:
    """Return a file checker that compares content, for users' tasks too. doit's own trusts an unchanged mtime."""

    class ContentChecker(FileChangedChecker):
        """A doit file checker that compares content digests."""

        def check_modified(self, file_path: str, file_stat: os.stat_result, state: object) -> bool:
            return digests.of(os.path.abspath(file_path)) != state

        def get_state(self, dep: str, current_state: object) -> str:
            return digests.of(os.path.abspath(dep))

    return ContentChecker
