"""The journal of what tests change in the real folders. It is on disk before each change, so a killed run is undone."""

import contextlib
import json
import os
import shutil
import threading
import time
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import msgspec
from msgspec import Struct

from doit_cross.state import ownership
from doit_cross.state.digests import ABSENT, FOLDER
from doit_cross.state.file_state import LINK, UNKNOWN, FileState, ProjectPaths, all_below
from doit_cross.state.leftovers import NO_TEST, Leftover, Leftovers
from doit_cross.state.session import Session
from doit_cross.state.snapshot import Snapshot, is_worth_saving
from doit_cross.state.store import file_name
from doit_cross.state.undo import Change, Undo, Writer, copy_owner
from doit_cross.system.files import changed_since, display_path, is_folder, is_within, remove
from doit_cross.system.version_control import held_by_git

_FOLDER = "journal"
_LAST_WRITE_NS = 5 * 10**9
"""How long after its last sign of life a killed run's tests may still have written."""


class _Line(Struct, omit_defaults=True):
    """One line of the journal's file."""

    paths: ProjectPaths | None = None
    change: Change | None = None
    undone: list[str] = []
    snapshot: Snapshot | None = None
    unannounced: tuple[Writer, int] | None = None
    """A test that runs a program which cannot announce its changes, and when it began. It has ended if that is 0."""


class Journal:
    """The changes that one suite's tests have made. Thread-safe."""

    def __init__(self, session: Session, paths: ProjectPaths) -> None:
        self._session, self._paths = session, paths
        self._history: dict[str, list[Change]] = {}
        self._running: dict[str, dict[str, Change]] = {}
        """The changes of each test that has not ended."""
        self._folder_mtimes: dict[str, int] = {}
        self._snapshot = Snapshot()
        self._saved_areas: set[tuple[str, bool]] = set()
        self._unannounced: dict[Writer, int] = {}
        self._file = session.state / _FOLDER / "log"
        self._descriptor = -1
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
        change = self._running.get(test, {}).get(path)
        return bool(change and change.before.digest == ABSENT)

    def was_made(self, path: str) -> bool:
        changes = self._history.get(path)
        return bool(changes and changes[0].before.digest == ABSENT)

    def prepare_for_unannounced(self, writer: Writer, began_ns: int, areas: Iterable[str]) -> None:
        """Note what exists, and save the files in these areas, for a program that the library cannot enter."""
        with self._lock:
            new = Snapshot() if self._snapshot.names else Snapshot.of(self._paths, self._paths.outermost)
            for area in filter(self._paths.is_inside, areas):
                is_known = (area, writer.is_script) in self._saved_areas
                self._saved_areas.add((area, writer.is_script))
                names = () if is_known else self._snapshot.names or new.names
                inside = {path for path in (*self._history, *names) if is_within(path, area)} - new.saved.keys()
                for path in inside:
                    if self._snapshot.lacks_copy(path, self._history) and is_worth_saving(path, writer, self._paths):
                        new.saved[path] = self._saved(writer, path)
            self._log(_Line(snapshot=new, unannounced=(writer, began_ns)))

    def add_unannounced(self, writer: Writer, written: Iterable[str], moved: Iterable[str], *, is_all: bool) -> None:
        """Add the changes that a trace shows. Unless that `is_all`, look for more."""
        with self._lock:
            paths = set(written)
            for folder in moved:
                paths.update(path for path in (*self._snapshot.names, *self._history) if is_within(path, folder))
            began_ns = self._unannounced.get(writer, 0)
            guessed = set() if is_all else self._snapshot.changed_since(began_ns, self._paths, self._history) - paths
            for path in sorted(paths | guessed):
                change = self._from_snapshot(writer, path) or Change(path, writer, FileState(UNKNOWN))
                change.is_guessed = path in guessed
                self._add(writer, path, change)
            self._log(_Line(unannounced=(writer, 0)))

    def end(self, test: str) -> tuple[list[Change], set[str]]:
        """Return a test's changes, now that it has ended, and those paths that a running test has changed too."""
        with self._lock:
            changes = list(self._running.pop(test, {}).values())
            for change in changes:
                change.after = self._state(change.path)
            self._write(*(_Line(change=change) for change in changes if self._paths.is_inside(change.path)))
            others = self._running.values()
            return changes, {change.path for change in changes if any(change.path in other for other in others)}

    def originals(self) -> dict[str, FileState]:
        """Return how each changed path was before any test ran."""
        with self._lock:
            return {path: changes[0].before for path, changes in self._history.items()}

    def undo(self, tests: Collection[str]) -> None:
        """Put back the originals of the project's paths that only these tests changed, so that they can run again."""

        def is_only_theirs(changes: list[Change]) -> bool:
            others = [each for each in changes if each.writer.name not in tests]
            return len(others) < len(changes) and all(each.before == each.after for each in others)

        with self._lock:
            firsts = [changes[0] for changes in self._in_project() if is_only_theirs(changes)]
            outside = [each for path, each in self._history.items() if not self._paths.is_inside(path)]
            outside = list(filter(is_only_theirs, outside))
            for changes in outside:
                self._mend_race(changes)
            self._keep_last_copies([changes[0] for changes in outside])
            self._keep_moved(firsts)
            Undo(self._session, self._paths, self._history).restore(firsts)
            self._log(_Line(undone=[change.path for change in firsts]))

    def show_life(self) -> None:
        """Call this every second, so that after a kill a test's change can be told from a later edit."""
        if self._descriptor >= 0:
            os.utime(self._descriptor)

    def close(self, *, was_killed: bool = False) -> None:
        """Undo what must not stay, and record what stays as leftovers."""
        with self._lock:
            for test in list(self._running):
                self.end(test)
            if self._history:
                targets = {changes[0].path: self._target(changes) for changes in self._in_project()}
                firsts = [changes[0] for changes in self._history.values()]
                self._keep_last_copies([each for each in firsts if targets.get(each.path) is not each])
                self._keep_moved(firsts)
                undo = Undo(self._session, self._paths, self._history)
                undo.restore(list(filter(None, targets.values())), keeps_new_files=was_killed)
                self._record_leftovers([path for path, target in targets.items() if not target])
            if self._descriptor >= 0:
                os.close(self._descriptor)
            if self._descriptor >= 0 or self._history or was_killed:
                remove(self._file.parent)
                remove(self._session.root / ownership.SAVED_FOLDER / _FOLDER)
                ownership.remove_empty_saved_folder(self._session)

    def replay(self, lines: Iterable[_Line], died_ns: int) -> None:
        """Take up the journal of a killed run. What changed well after the kill is no test's work."""
        for line in lines:
            self._apply(line)
        for writer, began_ns in list(self._unannounced.items()):
            paths = self._snapshot.changed_since(began_ns, self._paths, self._history)
            self.add_unannounced(writer, (path for path in paths if not changed_since(path, died_ns)), (), is_all=True)
        for change in (change for changes in self._running.values() for change in changes.values()):
            is_edited = changed_since(change.path, died_ns) and not is_folder(change.path)
            change.after = FileState(ownership.NOT_MADE) if is_edited else self._state(change.path)
        self._running = {}

    def _in_project(self) -> Iterator[list[Change]]:
        return (changes for path, changes in self._history.items() if self._paths.is_inside(path))

    def _state(self, path: str) -> FileState:
        return self._paths.state(path, self._session.digests)

    def _from_snapshot(self, writer: Writer, path: str) -> Change | None:
        return self._snapshot.change(writer, path, self._history) if self._paths.is_inside(path) else None

    def _add(self, writer: Writer, path: str, change: Change | None) -> None:
        if path in self._running.get(writer.name, ()) or self._is_ignored(path):
            return
        earlier = self._history.get(path)
        if not (change or earlier) and self._unannounced:  # one of those tests may have been first
            change = self._from_snapshot(writer, path)
        # Only a path's original is ever restored, or else what a script left for a compiled test to change.
        needs_copy = not earlier or (earlier[-1].writer.is_script and not writer.is_script)
        if not self._paths.is_inside(path):
            with contextlib.suppress(OSError):  # it is not ours to read, or has just gone
                change = change or (None if earlier else self._saved(writer, path))
            self._apply(_Line(change=change or Change(path, writer, self._state(path))))
            return
        change = change or (self._saved(writer, path) if needs_copy else Change(path, writer, self._state(path)))
        change.folder_mtime_ns = self._first_mtime(os.path.dirname(path))
        self._log(_Line(change=change))

    def _is_ignored(self, path: str) -> bool:
        """Python's bytecode follows its source. It counts only where it would keep a test's own folder in place."""
        folder, is_bytecode, _ = path.partition("/__pycache__")
        changes = self._history.get(folder)
        is_in_new_folder = changes and changes[0].before.digest == ABSENT
        return self._paths.is_ignored(path) or bool(is_bytecode and not is_in_new_folder)

    def _first_mtime(self, folder: str) -> int:
        """Return a folder's time from before any test changed what is in it."""
        if folder not in self._folder_mtimes:
            saved = self._snapshot.saved.get(folder)
            self._folder_mtimes[folder] = (saved.before if saved else FileState.of(folder, None)).mtime_ns
        return self._folder_mtimes[folder]

    def _saved(self, writer: Writer, path: str) -> Change:
        change = Change(path, writer, self._state(path))
        if change.before.digest == FOLDER:
            change.before = msgspec.structs.replace(change.before, mtime_ns=self._first_mtime(path))
        if change.before.is_file:
            # The state folder is only a cache.
            is_users = self._paths.is_inside(path) and not self._paths.is_in_build_folder(path)
            folder = ownership.saved_folder(self._session) / _FOLDER if is_users else self._file.parent
            folder.mkdir(parents=True, exist_ok=True)
            change.copy = f"{folder}/{file_name(display_path(path, self._session.root))}.{time.time_ns()}.saved"
            shutil.copy2(path, change.copy)
            copy_owner(path, change.copy)
        return change

    def _log(self, line: _Line) -> None:
        self._write(line)
        self._apply(line)

    def _write(self, *lines: _Line) -> None:
        if lines and self._descriptor < 0:
            self._file.parent.mkdir(parents=True, exist_ok=True)
            self._descriptor = os.open(self._file, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o666)
            lines = (_Line(paths=self._paths), *lines)
        text = "".join(f"{json.dumps(msgspec.to_builtins(line))}\n" for line in lines).encode()
        while text:
            text = text[os.write(self._descriptor, text) :]

    def _apply(self, line: _Line) -> None:
        if change := line.change:
            running = self._running.setdefault(change.writer.name, {})
            if change.after and change.path in running:
                running.pop(change.path).after = change.after
            else:
                running[change.path] = change
                self._history.setdefault(change.path, []).append(change)
        for path in line.undone:
            self._snapshot.go_back_to(self._history.pop(path)[0])
        if line.snapshot:
            self._snapshot.add(line.snapshot)
        if line.unannounced:
            writer, began_ns = line.unannounced
            if began_ns:
                self._unannounced[writer] = began_ns
            else:
                self._unannounced.pop(writer, None)

    def _target(self, changes: list[Change]) -> Change | None:
        """Return the change before which a path's final state lies, or None if the path stays as it is."""
        first = changes[0]
        if self._paths.is_output(first.path):
            return None
        if self._paths.is_in_build_folder(first.path):
            return None if first.before.digest == ABSENT else first
        after_scripts = max((at + 1 for at, each in enumerate(changes) if each.writer.is_script), default=0)
        return changes[after_scripts] if after_scripts < len(changes) else None

    def _mend_race(self, changes: list[Change]) -> None:
        """Put back a file outside the project that tests changed side by side, as serial CTest never lets them."""
        first = changes[0]
        is_shared = len({each.writer for each in changes}) > 1
        if is_shared and first.copy and self._state(first.path).digest != first.before.digest:
            try:
                if os.path.lexists(first.path):  # it may be an edit made while the tests ran
                    what = "was put back for tests to run again; what was there"
                    ownership.keep_copy(self._session, first.path, first.path, what)
                if os.path.islink(first.path):
                    os.unlink(first.path)
                shutil.copy2(first.copy, first.path)
            except OSError:
                ownership.keep_copy(self._session, first.path, first.copy, "was changed by tests; its old content")

    def _keep_moved(self, firsts: list[Change]) -> None:
        """Save what a test wrote, if a source that had no copy is gone. The test may have renamed it."""
        sources = (each for each in firsts if self._paths.is_inside(each.path))
        unsaved = (each for each in sources if each.before.digest == UNKNOWN)
        gone = (each for each in unsaved if not os.path.lexists(each.path))
        writers = {each.writer for each in gone if not self._paths.is_in_build_folder(each.path)}
        for each in firsts:
            if each.writer in writers and self._paths.is_inside(each.path) and self._state(each.path).is_file:
                what = f"may be a source that the test {each.writer.name} moved; its content"
                ownership.keep_copy(self._session, each.path, each.path, what)

    def _keep_last_copies(self, firsts: list[Change]) -> None:
        """Save a user's file that is changed for good. A test may have meant to put it back, and failed first."""
        made = self._session.service(Leftovers).digests_when_made(self._history)
        users = [each for each in firsts if each.before.is_file and each.before.digest != made[each.path]]
        lost = [each for each in users if self._state(each.path).digest != each.before.digest]
        # Changes outside the project stay, but the test's own backup may lie among what is about to go.
        backups = {each[-1].after.digest: each[-1].path for each in self._in_project() if each[-1].after}
        in_git = held_by_git({each.path: each.copy for each in lost if each.copy and self._paths.is_inside(each.path)})
        for change in lost:
            content = (self._paths.is_inside(change.path) and change.copy) or backups.get(change.before.digest, "")
            if change.path not in in_git and os.path.isfile(content) and os.path.getsize(content):
                what = f"was changed by the test {change.writer.name}; its old content"
                ownership.keep_copy(self._session, change.path, content, what)

    def _record_leftovers(self, staying: list[str]) -> None:
        leftovers, new = self._session.service(Leftovers), {}
        earlier = leftovers.recorded()
        for path in filter(os.path.lexists, staying):
            first, last = self._history[path][0], self._history[path][-1]
            assert last.after
            is_made = first.before.digest == ABSENT or (path in earlier and earlier[path].digest == first.before.digest)
            digest = self._session.digests.of(path) if last.after.digest == LINK else last.after.digest
            new[path] = Leftover(last.writer.name if is_made else NO_TEST, digest, self._paths.is_in_build_folder(path))
        leftovers.add(new)


def recover(session: Session) -> None:
    """Undo what the tests of a killed run did, and bring back what it had hidden."""
    file = session.state / _FOLDER / "log"
    lines = list(_read(file)) if file.exists() else []
    paths = lines[0].paths if lines else None
    if paths and str(session.root) in paths.bases:  # a copy of the checkout must not reach into the original
        session.console.note("the last run was killed during its tests: undoing what they wrote")
        journal = Journal(session, paths)
        journal.replay(lines, file.stat().st_mtime_ns + _LAST_WRITE_NS)
        journal.close(was_killed=True)
    remove(file.parent)
    if (copies := session.root / ownership.SAVED_FOLDER / _FOLDER).is_dir():  # the state folder was deleted
        kept = copies.rename(copies.with_name(f"killed-{time.time_ns()}"))
        session.console.note(f"files that a killed run's tests changed are saved in {display_path(kept, session.root)}")
    session.service(Leftovers).recover()


def _read(file: Path) -> Iterator[_Line]:
    with file.open("rb") as lines, contextlib.suppress(ValueError, msgspec.ValidationError):  # the kill cut it short
        yield from (msgspec.convert(json.loads(line), _Line) for line in lines)
