"""Noticing that the `file_dep` of a user's own task changed while the task ran.

doit records a file as it is when the task ends, so it would miss such an edit for good.
"""

import os
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from doit_cross.state.digests import Digests


class FileState(NamedTuple):
    """A file's content and time. The time shows an edit that was undone before the task ended."""

    digest: str
    mtime_ns: int


def file_states(names: Iterable[str], digests: Digests) -> dict[str, FileState]:
    return {name: FileState(digests.of(os.path.abspath(name)), _mtime_ns(name)) for name in names}


def edited_by_others(before: Mapping[str, FileState], changed: Iterable[str], last_run: Mapping[str, str]) -> list[str]:
    """Return those of the changed files that the task may not have written itself.

    `last_run` gives the files that changed during the task's previous run, with their digests at its end. A file that
    changes in two runs in a row, and not between them, is taken to be one that the task updates.
    """
    return sorted(name for name in changed if last_run.get(name) != before[name].digest)


def _mtime_ns(name: str) -> int:
    try:
        return os.stat(name).st_mtime_ns
    except OSError:
        return 0
