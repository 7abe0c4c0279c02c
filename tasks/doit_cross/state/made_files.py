"""The record of the files that commands made, which `ownership` needs before it removes one."""

import contextlib
import os
import time
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from doit_cross.state import ownership
from doit_cross.state.ownership import NOT_MADE, Claim
from doit_cross.state.session import Session
from doit_cross.state.store import Store, file_name
from doit_cross.system.files import StrPath, changed_since, display_path, is_within
from doit_cross.system.folders import DIST
from doit_cross.system.locks import locked

_KIND = "made"
_Entry = tuple[str, bool]
"""A file's digest, and whether a command updates the file in place, so that it may hold the user's work."""


class _Tables(dict[Path, tuple[bytes | None, Mapping[str, _Entry]]]):
    """A session service with the tables that were read, each with its record's checksum."""

    def __init__(self, session: Session) -> None:
        super().__init__()


class MadeFiles:
    """A stored table from absolute path to the digest that the file had when it was made.

    Paths are stored relative to the store's parent folder.
    """

    def __init__(self, session: Session, store: Store, key: str) -> None:
        self._session, self._store, self._key = session, store, key
        self._base = str(store.folder.parent)
        self._guarded: dict[str, str] = {}

    def digests(self) -> dict[str, str]:
        """Return the recorded digests. A file that is updated in place has NOT_MADE."""
        return {path: NOT_MADE if in_place else digest for path, (digest, in_place) in self._read().items()}

    def created(self) -> dict[str, str]:
        """Return the digest of each file that was created, leaving out those that were updated in place."""
        return {path: digest for path, (digest, in_place) in self._read().items() if not in_place}

    def edited(self, paths: Iterable[str]) -> list[str]:
        """Return those of the files that were made, and that somebody has changed since."""
        made = self.digests() if (paths := list(paths)) else {}
        now = self._session.digests.of_all(path for path in paths if made.get(path) and os.path.isfile(path))
        return [path for path, digest in now.items() if digest != made[path]]

    def add(self, written: Iterable[str], updated: Collection[str] = ()) -> None:
        """Record files as they are now. Those that are also in `updated` were changed in place."""
        now = self._session.digests.of_all(filter(os.path.lexists, written))
        if not now:
            return
        with self._locked():
            old = self._read()
            new = dict(old) | {path: (digest, path in updated) for path, digest in now.items()}
            for path in now.keys() & set(updated):
                if path in old and old[path][0] == now[path]:
                    new[path] = old[path]  # it read the file only to compare, and wrote the same as before
                elif path in self._guarded:
                    self._guarded[path] = NOT_MADE  # the command preserved the edit
            if new != old:
                self._write(new)

    def adopt(self, paths: Collection[str]) -> None:
        """Record that these files, if they were updated in place, held nothing of the user's before."""
        with self._locked():
            old = self._read() if paths else {}
            if adopted := {path: (old[path][0], False) for path in old.keys() & paths if old[path][1]}:
                self._write({**old, **adopted})

    def add_planned(self, digests: Mapping[str, str]) -> None:
        """Record files that are about to be written, with the digests that they will have."""
        with self._locked():
            self._write(_existing(self._read()) | {path: (digest, False) for path, digest in digests.items()})

    def remove(
        self, paths: Iterable[str], within: Iterable[StrPath], *, set_aside: bool, binaries: Iterable[str] = ()
    ) -> dict[str, Claim]:
        """Remove those of the files that are ours, and return the others.

        `binaries` are objects and the like, which nobody edits by hand: one that differs is damaged, and still ours.
        """
        if not (present := [path for path in paths if os.path.lexists(path)]):
            return {}
        known = self.digests() | self._session.digests.of_all(set(binaries).intersection(present))
        made = {path: known.get(path, NOT_MADE) for path in present}
        left = ownership.remove_if_ours(self._session, made, within, set_aside=set_aside)
        self.forget(path for path in present if not os.path.lexists(path))
        return left

    def forget(self, paths: Iterable[str]) -> None:
        with self._locked():
            files = self._read()
            if gone := files.keys() & set(paths):
                self._write({path: files[path] for path in files.keys() - gone})

    @contextlib.contextmanager
    def protecting(self, paths: Iterable[str]) -> Iterator[None]:
        """Guard hand edits of these files while a command runs. Call `add` inside the block."""
        began = time.time_ns() - int((time.monotonic() - self._session.began) * 1e9)
        files = list(filter(os.path.isfile, paths))
        known = self._read() if files else {}
        # An unknown file that changed during this run is an earlier step's work, such as a stub.
        files = [path for path in files if path in known or not changed_since(path, began)]
        self._guarded = _expected(known, self._session.digests.of_all(files))
        try:
            with ownership.protecting(self._session, self._guarded):
                yield
        finally:
            self._guarded = {}

    @contextlib.contextmanager
    def recording(self, outputs: Callable[[], Sequence[Path]]) -> Iterator[None]:
        """Record what a command that is not watched writes among its outputs, and guard a user's files there."""
        session = self._session

        def snapshot() -> dict[str, str]:
            return ownership.snapshot(session, (path for path in outputs() if not is_within(path, session.state)))

        files, before = dict(self._read()), snapshot()
        with ownership.protecting(session, _expected(files, before)):
            try:
                yield
            finally:
                for path, digest in snapshot().items():
                    old_digest, in_place = files.get(path, (NOT_MADE, True))
                    if path not in before or (not in_place and before[path] == old_digest):
                        files[path] = digest, False
                    elif in_place and digest != before[path]:
                        files[path] = digest, True
                with self._locked():
                    self._write(_existing(files))

    def clean(self, outputs: Sequence[Path], also_made: Mapping[str, str], *, dry_run: bool) -> list[Path]:
        """Remove what was created among `outputs` and in `dist/`, and report the other outputs. See `Step.clean`."""
        session = self._session
        found = ownership.snapshot(session, outputs)
        made = {path: digest if is_within(path, session.state) else NOT_MADE for path, digest in found.items()}
        within = [session.root / DIST, *outputs]
        return ownership.clean(session, made | dict(also_made) | self.created(), within, dry_run=dry_run)

    def _locked(self) -> contextlib.AbstractContextManager[int]:
        return locked(self._store.folder / f"{_KIND}.{file_name(self._key)}.lock")

    def _write(self, files: Mapping[str, _Entry]) -> None:
        self._store.write(_KIND, self._key, {display_path(path, self._base): files[path] for path in files})

    def _read(self) -> Mapping[str, _Entry]:
        """Return the table. It may have 20,000 entries and be asked for a dozen times, so it is decoded once."""
        tables, place = self._session.service(_Tables), self._store.path(_KIND, self._key)
        checksum, files = tables.get(place, (None, {}))
        if checksum != (now := self._store.checksum(_KIND, self._key)):
            stored, base = self._store.read(_KIND, self._key, dict[str, _Entry]) or {}, self._base.rstrip("/")
            files = {name if name[0] == "/" else f"{base}/{name}": entry for name, entry in stored.items()}
            if now == self._store.checksum(_KIND, self._key):  # else another variant has just written it
                tables[place] = now, files
        return files


def _expected(files: Mapping[str, _Entry], now: Mapping[str, str]) -> dict[str, str]:
    """Return the digest to guard each present file against. An edited file that is updated in place is NOT_MADE."""
    entries = {path: files.get(path, (NOT_MADE, False)) for path in now}
    return {path: NOT_MADE if in_place and made != now[path] else made for path, (made, in_place) in entries.items()}


def _existing(files: Mapping[str, _Entry]) -> dict[str, _Entry]:
    return {path: entry for path, entry in files.items() if os.path.lexists(path)}


def made_by_any_step(session: Session) -> dict[str, set[str]]:
    """Return the digests that each file had when a step or a build created it."""
    made: dict[str, set[str]] = {}
    for key in session.store.keys(_KIND):
        for path, digest in MadeFiles(session, session.store, key).created().items():
            made.setdefault(path, set()).add(digest)
    return made
