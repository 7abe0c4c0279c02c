"""The journal of what tests change in the real folders. It is on disk before each change, so a killed run is undone."""

import contextlib
import json
import os
import shutil
import stat
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from doit_cross.system import ownership
from doit_cross.system.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.system.file_state import LINK, UNKNOWN, FileState, ProjectPaths, all_below
from doit_cross.system.files import changed_since, display_path, is_folder, is_within, remove
from doit_cross.system.leftovers import NO_TEST, Leftover, Leftovers
from doit_cross.system.session import Session
from doit_cross.system.signature import summarize
from doit_cross.system.store import file_name
from doit_cross.system.version_control import held_by_git

_SMALL = 256 << 10
_LAST_WRITE_NS = 5 * 10**9
"""How long after its last sign of life a killed run's tests may still have written."""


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


class Snapshot(Struct):
    """What was there before programs ran that cannot announce their changes."""

    names: set[str] = set()
    skipped: set[str] = set()
    """The folders whose content is not in `names`."""
    saved: dict[str, Change] = {}

    def is_new(self, path: str) -> bool:
        return path not in self.names and not any(is_within(path, folder) for folder in self.skipped)


class _Line(Struct, omit_defaults=True):
    """One line of the journal's file."""

    paths: ProjectPaths | None = None
    change: Change | None = None
    undone: list[str] = []
    snapshot: Snapshot | None = None
    unannounced: tuple[Writer, int] | None = None
    """A test that runs such a program, and when it began. A time of 0 says that it has ended."""


class Journal:
    """The changes that one suite's tests have made. Thread-safe."""

    def __init__(self, session: Session, paths: ProjectPaths) -> None:
        self.paths = paths
        self._session = session
        self._changes: dict[str, list[Change]] = {}
        self._open: dict[str, dict[str, Change]] = {}
        """The changes of each test that is still running."""
        self._snapshot = Snapshot()
        self._saved_areas: set[tuple[str, bool]] = set()
        self._unannounced: set[Writer] = set()
        self._file = _journal_file(session)
        self._descriptor = -1
        self._left: list[str] = []
        self._lock = threading.RLock()

    def announce(self, writer: Writer, path: str, *, moves_to: str = "") -> None:
        """Save a resolved path that a test is about to change. A folder that it moves is saved whole."""
        with self._lock:
            below = all_below(path) if moves_to else []
            moved = [moves_to + each.removeprefix(path) for each in (path, *below)] if moves_to else []
            for each in (path, *below, *moved):
                self._add(writer, each, None)

    def note_created(self, writer: Writer, path: str) -> None:
        """Add a path whose name was not known until it existed."""
        with self._lock:
            self._add(writer, path, Change(path, writer, FileState(ABSENT)))

    def has_created(self, test: str, path: str) -> bool:
        change = self._open.get(test, {}).get(path)
        return bool(change and change.before.digest == ABSENT)

    def prepare_for_unannounced(self, writer: Writer, began_ns: int, areas: Iterable[str]) -> None:
        """Note what exists, and save the files in these areas, for a program that the library cannot enter."""
        with self._lock:
            new = Snapshot() if self._snapshot.names else self._list_project()
            names = self._snapshot.names or new.names
            for area in filter(self.paths.is_inside, areas):
                known = self._changes if (area, writer.is_script) in self._saved_areas else names.union(self._changes)
                self._saved_areas.add((area, writer.is_script))
                for path in (path for path in known if is_within(path, area) and path not in new.saved):
                    if self._lacks_copy(path) and self._is_worth_saving(path, writer):
                        new.saved[path] = self._saved(writer, path)
            self._unannounced.add(writer)
            self._apply(_Line(snapshot=new, unannounced=(writer, began_ns)), is_new=True)

    def add_unannounced(self, writer: Writer, paths: Iterable[str]) -> None:
        """Add the changes that such a program was found to have made."""
        with self._lock:
            for path in paths:
                self._add(writer, path, self._from_snapshot(writer, path) or Change(path, writer, FileState(UNKNOWN)))
            self._unannounced.discard(writer)
            self._write(_Line(unannounced=(writer, 0)))

    def known_below(self, folder: str) -> list[str]:
        """Return the paths that were in a folder before such a program moved it."""
        with self._lock:
            return [path for path in (*self._snapshot.names, *self._changes) if path.startswith(f"{folder}/")]

    def changed_since(self, began_ns: int) -> set[str]:
        """Compare the build folder and the saved files with what was there. This is for a test that nothing watched."""
        with self._lock:
            snapshot, build = self._snapshot, self.paths.build
            folders = {os.path.dirname(path) for path in snapshot.saved} | set(filter(is_folder, snapshot.saved))
            found = set(filter(os.path.lexists, snapshot.saved)).union(self._list_project(build).names if build else ())
            for folder in filter(is_folder, folders):
                new = (f"{folder}/{name}" for name in os.listdir(folder) if snapshot.is_new(f"{folder}/{name}"))
                found.update(each for path in new for each in (path, *all_below(path)))
            known = {*snapshot.saved, *self._changes, *filter(self.paths.is_in_build_folder, snapshot.names)}
            gone = {path for path in known if not os.path.lexists(path) and not self._was_absent(path)}
            made = {path for path in found if self._was_absent(path)}
            return gone | made | {path for path in found if changed_since(path, began_ns) and not is_folder(path)}

    def end(self, test: str) -> tuple[list[Change], set[str]]:
        """Return a test's changes, now that it has ended, and those paths that a running test has changed too."""
        with self._lock:
            changes = list(self._open.pop(test, {}).values())
            for change in changes:
                change.after = self._state(change.path)
            self._write(*(_Line(change=change) for change in changes if self.paths.is_inside(change.path)))
            return changes, {each.path for each in changes if any(each.path in other for other in self._open.values())}

    def originals(self) -> dict[str, FileState]:
        """Return how each changed path was before any test ran."""
        with self._lock:
            return {path: changes[0].before for path, changes in self._changes.items()}

    def undo(self, tests: Collection[str]) -> None:
        """Put back the originals of the project's paths that only these tests changed, so that they can run again."""

        def is_only_theirs(changes: list[Change]) -> bool:
            others = [each for each in changes if each.writer.name not in tests]
            return len(others) < len(changes) and all(each.before == each.after for each in others)

        with self._lock:
            inside = [
                path for path, each in self._changes.items() if self.paths.is_inside(path) and is_only_theirs(each)
            ]
            self._restore([self._changes[path][0] for path in inside], keeps_all=False)
            self._apply(_Line(undone=inside), is_new=True)

    def close(self, *, was_killed: bool = False) -> None:
        """Undo what must not stay, and record what stays as leftovers."""
        with self._lock:
            for test in list(self._open):
                self.end(test)
            inside = {path: each for path, each in self._changes.items() if self.paths.is_inside(path)}
            targets = {path: self._target(changes) for path, changes in inside.items()}
            self._keep_last_copies(targets)
            self._restore([target for target in targets.values() if target], keeps_all=was_killed)
            self._record_leftovers([inside[path] for path, target in targets.items() if not target])
            if self._left:
                names = summarize([display_path(path, self._session.root) for path in sorted(self._left)])
                self._session.console.note(f"left {names}: what a test wrote there could not be undone")
            if self._descriptor >= 0:
                os.close(self._descriptor)
            remove(self._file.parent)
            if self._descriptor >= 0 or was_killed:
                remove(self._session.root / ownership.SAVED_FOLDER / "journal")
                ownership.remove_empty_saved_folder(self._session)

    def show_life(self) -> None:
        """Call this every second, so that after a kill a test's change can be told from a later edit."""
        if self._descriptor >= 0:
            os.utime(self._descriptor)

    def _is_worth_saving(self, path: str, writer: Writer) -> bool:
        """A user's file always is, unless a change to it would stay. The build can make its binaries again."""
        if not (writer.is_script or self.paths.is_in_build_folder(path)):
            return os.access(path, os.R_OK) or os.path.islink(path)
        if os.path.islink(path) or not os.path.isfile(path):
            return True
        is_binary = os.access(path, os.X_OK) or path.endswith((".o", ".a")) or "/.ninja_" in path
        return not is_binary and os.path.getsize(path) < _SMALL and os.access(path, os.R_OK)

    def _lacks_copy(self, path: str) -> bool:
        saved = self._snapshot.saved.get(path)
        if earlier := self._changes.get(path):
            return earlier[-1].writer.is_script and not (saved and saved.before == earlier[-1].after)
        return not saved and not (self._snapshot.names and self._snapshot.is_new(path))

    def _from_snapshot(self, writer: Writer, path: str) -> Change | None:
        """Return a change to a path that may have been made already, if the path's earlier state is known."""
        saved, earlier = self._snapshot.saved.get(path), self._changes.get(path)
        if saved and (not earlier or saved.before == earlier[-1].after):
            return msgspec.structs.replace(saved, writer=writer, after=None)
        if earlier:
            return Change(path, writer, earlier[-1].after) if earlier[-1].after else None
        is_new = self.paths.is_inside(path) and self._snapshot.is_new(path)
        return Change(path, writer, FileState(ABSENT)) if is_new else None

    def _add(self, writer: Writer, path: str, known: Change | None) -> None:
        if path in self._open.get(writer.name, ()) or self.paths.is_ignored(path):
            return
        earlier = self._changes.get(path)
        # Only a path's original is ever restored, or else what a script left for a compiled test to change.
        needs_copy = not earlier or (earlier[-1].writer.is_script and not writer.is_script)
        if not earlier and not known and self._unannounced:  # one of those may have been first
            known = self._from_snapshot(writer, path)
        if known:
            change = known
        elif needs_copy and self.paths.is_inside(path):
            change = self._saved(writer, path)
        else:
            change = Change(path, writer, self._state(path))
        self._apply(_Line(change=change), is_new=self.paths.is_inside(path))

    def _saved(self, writer: Writer, path: str) -> Change:
        change = Change(path, writer, self._state(path))
        with contextlib.suppress(OSError):
            change.folder_mtime_ns = os.stat(os.path.dirname(path)).st_mtime_ns
        if change.before.is_file:
            if self.paths.is_in_build_folder(path):
                folder = self._file.parent
            else:  # the state folder is only a cache
                folder = ownership.saved_folder(self._session) / "journal"
            folder.mkdir(parents=True, exist_ok=True)
            change.copy = f"{folder}/{file_name(display_path(path, self._session.root))}.{time.time_ns()}.saved"
            shutil.copy2(path, change.copy)
        return change

    def _apply(self, line: _Line, *, is_new: bool) -> None:
        if is_new:
            self._write(line)
        if change := line.change:
            running = self._open.setdefault(change.writer.name, {})
            if change.after and change.path in running:
                running.pop(change.path).after = change.after
            else:
                running[change.path] = change
                self._changes.setdefault(change.path, []).append(change)
        for path in line.undone:
            first = self._changes.pop(path)[0]
            if self._snapshot.names and first.before.digest == ABSENT:
                self._snapshot.names.discard(path)
                self._snapshot.saved.pop(path, None)
            elif self._snapshot.names:
                self._snapshot.names.add(path)
                self._snapshot.saved[path] = first
        if line.snapshot:
            self._snapshot.names |= line.snapshot.names
            self._snapshot.skipped |= line.snapshot.skipped
            self._snapshot.saved |= line.snapshot.saved

    def _write(self, *lines: _Line) -> None:
        if lines and self._descriptor < 0:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
            lines = (_Line(paths=self.paths), *lines)
        text = "".join(f"{json.dumps(msgspec.to_builtins(line))}\n" for line in lines).encode()
        while text:
            text = text[os.write(self._descriptor, text) :]

    def _state(self, path: str) -> FileState:
        if self.paths.resolved(path, follow=False) != path:  # a folder on its way has become a link
            return FileState(ABSENT)
        return FileState.of(path, self._session.digests, is_hashed_if_large=self.paths.is_inside(path))

    def _was_absent(self, path: str) -> bool:
        if changes := self._changes.get(path):
            return bool(changes[-1].after and changes[-1].after.digest == ABSENT)
        return self._snapshot.is_new(path)

    def _list_project(self, *tops: str) -> Snapshot:
        found = Snapshot(names=set(tops or self.paths.bases))
        for top in tops or self.paths.outermost:
            for folder, folders, files in os.walk(top):
                is_foreign = folder not in self.paths.bases and not {"CMakeCache.txt", "pyvenv.cfg"}.isdisjoint(files)
                if is_foreign or folder.endswith("/CMakeFiles") or self.paths.is_ignored(folder):
                    found.skipped.add(folder)
                    folders.clear()
                else:
                    found.names.update(f"{folder}/{name}" for name in (*folders, *files))
        return found

    def _target(self, changes: list[Change]) -> Change | None:
        """Return the change whose earlier state a path goes back to, or None if the path stays as it is."""
        path, first = changes[0].path, changes[0]
        if self.paths.is_output(path):
            return None
        if self.paths.is_in_build_folder(path):
            return None if first.before.digest == ABSENT else first
        after_scripts = max((at + 1 for at, each in enumerate(changes) if each.writer.is_script), default=0)
        return changes[after_scripts] if after_scripts < len(changes) else None

    def _keep_last_copies(self, targets: dict[str, Change | None]) -> None:
        """Save a user's file that is overwritten for good. A test may have meant to put it back, and failed first."""
        made = self._session.service(Leftovers).digests_when_made(self._changes) if self._changes else {}
        firsts = (each[0] for path, each in self._changes.items() if targets.get(path) is not each[0])
        lost = [each for each in firsts if each.before.is_file and each.before.digest != made[each.path]]
        lost = [each for each in lost if self._state(each.path).digest != each.before.digest]
        ends = {each[-1].after.digest: path for path, each in self._changes.items() if each[-1].after}
        in_git = held_by_git({each.path: each.copy for each in lost if each.copy})
        for each in lost:
            backup = ends.get(each.before.digest, "")
            content = each.copy or (backup if self.paths.is_inside(backup) and os.path.isfile(backup) else "")
            if content and each.path not in in_git:
                what = f"was changed by the test {each.writer.name}; its old content"
                ownership.keep_copy(self._session, each.path, content, what)

    def _record_leftovers(self, staying: list[list[Change]]) -> None:
        leftovers, new = self._session.service(Leftovers), {}
        earlier = leftovers.recorded() if staying else {}
        for first, last in ((changes[0], changes[-1]) for changes in staying):
            if last.after and os.path.lexists(last.path):
                was_leftover = last.path in earlier and earlier[last.path].digest == first.before.digest
                is_made = first.before.digest == ABSENT or was_leftover
                digest = self._session.digests.of(last.path) if last.after.digest == LINK else last.after.digest
                owner = last.writer.name if is_made else NO_TEST
                new[last.path] = Leftover(owner, digest, self.paths.is_in_build_folder(last.path))
        leftovers.add(new)

    def _restore(self, targets: Collection[Change], *, keeps_all: bool) -> None:
        targets = sorted((each for each in targets if self._may_restore(each)), key=lambda each: each.path)
        for each in targets:
            if self._state(each.path).digest == FOLDER:
                os.chmod(each.path, os.stat(each.path).st_mode | 0o700)
        for each in reversed(targets):
            self._clear(each, keeps_all=keeps_all)
        for each in targets:
            try:
                self._put_back(each)
            except OSError:
                self._leave(each)
        for each in reversed(targets):
            with contextlib.suppress(OSError):
                if each.before.digest != ABSENT and each.path not in self._left:
                    self._set_times(each)
        folders = {os.path.dirname(each.path): each.folder_mtime_ns for each in reversed(self._in_order(targets))}
        for folder, mtime_ns in folders.items():
            with contextlib.suppress(OSError):
                if mtime_ns and os.stat(folder).st_mtime_ns != mtime_ns:
                    os.utime(folder, ns=(time.time_ns(), mtime_ns))

    def _in_order(self, targets: Collection[Change]) -> list[Change]:
        paths = {each.path: each for each in targets}
        return [paths[path] for path in self._changes if path in paths]

    def _may_restore(self, target: Change) -> bool:
        """Return whether a path is as a test left it, and its original is at hand."""
        path, now = target.path, self._state(target.path)
        ends = {each.after.digest for each in self._changes[path] if each.after}
        is_at_hand = target.before.digest not in (UNKNOWN, SPECIAL) and (target.copy or not target.before.is_file)
        if self.paths.is_in_build_folder(path):
            return bool(is_at_hand)  # the build makes it again, if not
        if is_at_hand and (now.digest in ends or now.digest == target.before.digest):
            return True
        self._leave(target)
        return False

    def _leave(self, target: Change) -> None:
        self._left.append(target.path)
        if target.copy and not self.paths.is_in_build_folder(target.path):
            ownership.keep_copy(self._session, target.path, target.copy, "was changed by a test; its old content")

    def _clear(self, target: Change, *, keeps_all: bool) -> None:
        """Remove what is in the way of a path's earlier state. It may be an edit that was made while the test ran."""
        path, before, now = target.path, target.before, self._state(target.path)
        if now.digest == ABSENT or (now.digest, now.link) == (before.digest, before.link):
            return
        if now.digest == FOLDER:
            with contextlib.suppress(OSError):  # it holds a file that stays
                os.rmdir(path)
            return
        if now.is_file and not self.paths.is_in_build_folder(path) and (keeps_all or before.digest != ABSENT):
            ownership.keep_displaced(self._session, path)
        if not (now.is_file and before.is_file and now.inode == before.inode and os.stat(path).st_nlink > 1):
            os.unlink(path)

    def _put_back(self, target: Change) -> None:
        path, before, now = target.path, target.before, self._state(target.path)
        if before.digest in (ABSENT, now.digest):
            return
        if self.paths.resolved(path, follow=False) != path or now.digest == FOLDER:
            raise FileExistsError(path)
        os.makedirs(os.path.dirname(path), exist_ok=True)
        if before.digest == FOLDER:
            os.mkdir(path)
        elif before.digest == LINK:
            os.symlink(before.link, path)
        else:
            with contextlib.suppress(FileNotFoundError):
                os.chmod(path, stat.S_IWUSR)  # it has other names, which get their content back too
            shutil.copyfile(target.copy, path)

    def _set_times(self, target: Change) -> None:
        before, now = target.before, self._state(target.path)
        if before.digest != LINK and now.mode != before.mode:
            os.chmod(target.path, before.mode)
        if now.mtime_ns != before.mtime_ns:
            os.utime(target.path, ns=(time.time_ns(), before.mtime_ns), follow_symlinks=False)

    def replay(self, lines: Iterable[_Line], died_ns: int) -> None:
        """Take up the journal of a killed run. What changed well after the kill is no test's work."""
        running: dict[Writer, int] = {}
        for line in lines:
            self._apply(line, is_new=False)
            running.update([line.unannounced] if line.unannounced else [])
        for writer, began_ns in running.items():
            if began_ns:
                paths = self.changed_since(began_ns)
                self.add_unannounced(writer, (path for path in paths if not changed_since(path, died_ns)))
        for change in (change for changes in self._open.values() for change in changes.values()):
            is_edited = changed_since(change.path, died_ns) and not is_folder(change.path)
            change.after = FileState(ownership.NOT_MADE) if is_edited else self._state(change.path)
        self._open = {}


def recover(session: Session) -> None:
    """Undo what the tests of a killed run did, and bring back what it had hidden."""
    file = _journal_file(session)
    lines = list(_read(file)) if file.exists() else []
    paths = lines[0].paths if lines else None
    if paths and str(session.root) in paths.bases:  # a copy of the checkout must not reach into the original
        session.console.note("the last run was killed during its tests: undoing what they wrote")
        journal = Journal(session, paths)
        journal.replay(lines, file.stat().st_mtime_ns + _LAST_WRITE_NS)
        journal.close(was_killed=True)
    remove(file.parent)
    if (copies := session.root / ownership.SAVED_FOLDER / "journal").is_dir():  # the state folder was deleted
        copies.rename(kept := copies.with_name(f"killed-{time.time_ns()}"))
        session.console.note(f"a killed run's tests had changed the files in {display_path(kept, session.root)}")
    session.service(Leftovers).recover()


def _journal_file(session: Session) -> Path:
    return session.state / "journal" / "log"


def _read(file: Path) -> Iterator[_Line]:
    with file.open("rb") as lines, contextlib.suppress(ValueError, msgspec.ValidationError):  # the kill cut it short
        yield from (msgspec.convert(json.loads(line), _Line) for line in lines)
