"""A step's signature. The same entries decide whether it reruns and say why."""

import hashlib
import json
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from doit_cross.model.command import Command
from doit_cross.state.carried import as_on_builder
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL, Digests
from doit_cross.system.files import StrPath, display_path, walk


class Signature:
    """A table from the name of each input to its hash.

    Paths in the project are relative to it, so that a checkout can move.
    """

    def __init__(self, root: Path, digests: Digests) -> None:
        self.entries: dict[str, str] = {}
        self.paths: list[str] = []
        """The files that were added and exist."""
        self._root = str(root)
        self._digests = digests

    def files(self, paths: Iterable[StrPath]) -> None:
        """Add each file's content and exec bit, or its absence. A folder adds everything below it."""
        for path, digest in self._digests.of_all(map(str, paths)).items():
            self.entries[display_path(as_on_builder(path, self._root), self._root)] = digest
            if digest == FOLDER:
                self.files(walk(path))
            elif digest not in (ABSENT, SPECIAL):
                self.paths.append(path)

    def value(self, name: str, value: object) -> None:
        """Add any value, such as `value("define X", "ON")`. Only its hash is stored, because it may be a secret."""
        text = value if isinstance(value, str) else json.dumps(value, sort_keys=True, default=str)
        self.entries[name] = _hash(as_on_builder(text, self._root).replace(self._root, "{root}"))

    def location(self) -> None:
        """Tie the step to the checkout's absolute path."""
        self.entries["the checkout's path"] = _hash(self._root)

    def environment(self, names: Iterable[str]) -> None:
        for name in names:
            if name in os.environ:
                self.value(f"${name}", os.environ[name])

    def tool(self, name: str, path: StrPath | None) -> None:
        """Add a program by its content, wherever it is installed."""
        self.entries[f"the tool {name}"] = self._digests.of(path) if path else ABSENT

    def commands(self, commands: Iterable[Command]) -> None:
        self.value("the command", [(each.argv, each.cwd, each.env) for each in commands])


def _hash(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogateescape")).hexdigest()[:32]


def fingerprint(entries: Mapping[str, str]) -> str:
    """Return one hash for a whole table."""
    return _hash(json.dumps(entries, sort_keys=True))


def differences(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """Return a description of each difference between two signatures. An empty list means up to date."""
    if old == new:
        return []
    reasons = []
    for name in {**new, **old}:
        before, now = old.get(name), new.get(name)
        if before == now:
            continue
        if now is None:
            reasons.append(f"{name} was removed")
        elif now == ABSENT:
            reasons.append(f"{name} is missing")
        else:
            reasons.append(f"{name} {'is new' if before in (None, ABSENT) else 'changed'}")
    return reasons


def summarize(reasons: list[str], most: int = 3) -> str:
    """Join the first few reasons, and count the rest."""
    more = f", and {len(reasons) - most} more" if len(reasons) > most else ""
    return ", ".join(reasons[:most]) + more
