"""Putting files back as they were before tests changed them."""

import contextlib
import os
import shutil
import stat
import time
from collections.abc import Collection, Iterator, Mapping, Sequence

from msgspec import Struct

from doit_cross.state import ownership
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.state.file_state import LINK, UNKNOWN, FileState, ProjectPaths
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.system.files import display_path


class Writer(Struct, frozen=True):
    """A test, as the journal knows it. What a script writes among the sources stays."""

    name: str
    is_script: bool


class Change(Struct):
    """One test's change to one path."""

    path: str
    writer: Writer
    before: FileState
    copy: str = ""
    """The saved content. It is empty if an earlier change holds what would be restored."""
    folder_mtime_ns: int = 0
    after: FileState | None = None
    is_guessed: bool = False
    """Whether the path merely changed while an unwatched test ran. The user may have done that."""


class Undo:
    """Takes paths back to their state before a change. `history` has all the changes to each."""

    def __init__(self, session: Session, paths: ProjectPaths, history: Mapping[str, Sequence[Change]]) -> None:
        self._session, self._paths, self._history = session, paths, history
        self._left: set[str] = set()
        self._displaced: list[str] = []

    def restore(self, changes: Collection[Change], *, keeps_new_files: bool = False) -> None:
        """Undo these changes, and name the paths that must stay."""
        by_path = sorted(filter(self._may_restore, changes), key=lambda change: change.path)
        for change in by_path:
            if self._state(change).digest == FOLDER:
                os.chmod(change.path, os.stat(change.path).st_mode | 0o700)
        for change in reversed(by_path):
            with self._or_leave(change):
                self._clear(change, keeps_new_files)
        for change in by_path:
            with self._or_leave(change):
                self._put_back(change)
        for change in reversed(by_path):
            with contextlib.suppress(OSError):
                _set_mtime(os.path.dirname(change.path), change.folder_mtime_ns)
                self._set_attributes(change)
        note = self._session.console.note
        if self._displaced:
            note(f"undid changes to {self._names(self._displaced)}; what was there is in {ownership.SAVED_FOLDER}")
        if self._left:
            note(f"left {self._names(self._left)}: what a test did there could not be undone")

    def _names(self, paths: Collection[str]) -> str:
        return summarize([display_path(path, self._session.root) for path in sorted(paths)])

    @contextlib.contextmanager
    def _or_leave(self, change: Change) -> Iterator[None]:
        try:
            yield
        except OSError:
            self._leave(change)

    def _state(self, change: Change) -> FileState:
        return self._paths.state(change.path, self._session.digests)

    def _may_restore(self, change: Change) -> bool:
        """Return whether a path's earlier state is at hand, and nobody has changed the path since the tests did."""
        before = change.before
        is_at_hand = before.digest not in (UNKNOWN, SPECIAL) and bool(change.copy or not before.is_file)
        if self._paths.is_in_build_folder(change.path):
            return is_at_hand  # if not, the build makes it again
        ends = {each.after.digest for each in self._history[change.path] if each.after}
        if is_at_hand and self._state(change).digest in (*ends, before.digest):
            return True
        self._leave(change)
        return False

    def _leave(self, change: Change) -> None:
        self._left.add(change.path)
        if change.copy and not self._paths.is_in_build_folder(change.path):
            ownership.keep_copy(self._session, change.path, change.copy, "was changed by a test; its old content")

    def _clear(self, change: Change, keeps_new_files: bool) -> None:
        """Remove what is in the way. Among the sources it is kept, as it may be an edit made while the test ran."""
        path, before, now = change.path, change.before, self._state(change)
        if now.digest == ABSENT or (now.digest, now.link) == (before.digest, before.link):
            return
        if now.digest == FOLDER:
            with contextlib.suppress(OSError):  # it holds a file that stays
                os.rmdir(path)
            return
        if now.is_file and not self._paths.is_in_build_folder(path):
            if any(each.is_guessed for each in self._history[path]):
                ownership.keep_copy(self._session, path, path, "was written while an unwatched test ran; its content")
            elif keeps_new_files or before.digest != ABSENT:
                ownership.keep_displaced(self._session, path)
                self._displaced.append(path)
        if now.is_file and before.is_file and now.inode == before.inode:  # it keeps its owner and its other names
            if not os.access(path, os.W_OK):
                os.chmod(path, stat.S_IRUSR | stat.S_IWUSR)
            shutil.copyfile(change.copy, path)
        else:
            os.unlink(path)

    def _put_back(self, change: Change) -> None:
        path, before = change.path, change.before
        if before.digest == ABSENT or (os.path.lexists(path) and self._state(change).digest not in (ABSENT, FOLDER)):
            return
        if self._paths.resolved(path, follow=False) != path:
            raise NotADirectoryError(path)
        os.makedirs(path if before.digest == FOLDER else os.path.dirname(path), exist_ok=True)
        if before.digest == LINK:
            os.symlink(before.link, path)
        elif before.is_file:
            shutil.copyfile(change.copy, path)
            copy_owner(change.copy, path)

    def _set_attributes(self, change: Change) -> None:
        if change.before.digest != ABSENT and change.path not in self._left:
            if change.before.digest != LINK and self._state(change).mode != change.before.mode:
                os.chmod(change.path, change.before.mode)
            _set_mtime(change.path, change.before.mtime_ns)


def copy_owner(source: str, target: str) -> None:
    with contextlib.suppress(PermissionError):  # only root may give a file away
        status = os.stat(source)
        os.chown(target, status.st_uid, status.st_gid)


def _set_mtime(path: str, mtime_ns: int) -> None:
    if mtime_ns and os.lstat(path).st_mtime_ns != mtime_ns:
        os.utime(path, ns=(time.time_ns(), mtime_ns), follow_symlinks=False)
