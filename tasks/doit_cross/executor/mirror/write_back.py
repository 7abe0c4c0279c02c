"""What programs changed in a mirror, and repeating that in this host's folders."""

import contextlib
import os
import shutil
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from doit_cross.devices.base import GrowingSandbox, Status
from doit_cross.executor.inputs.path_map import in_sandbox
from doit_cross.executor.mirror.host_files import MAPPED_LINK, STAND_IN, Given, HostFiles, stamp_of
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import NotGiven
from doit_cross.state.digests import ABSENT, FOLDER
from doit_cross.state.file_state import LINK, UNKNOWN, FileState
from doit_cross.state.ownership import NOT_MADE, keep_copy, protecting, remove_if_ours, report_left_files
from doit_cross.system.files import changed_since, display_path, is_folder

Changes = dict[str, Status | None]
"""The status that each changed host path has in the sandbox, or None if it is gone."""
_COARSE_CLOCK_NS = 50_000_000


class WriteBack:
    """Keeps track of the sandbox's state from when it was last the same as this host's."""

    def __init__(
        self, files: HostFiles, sandbox: GrowingSandbox, is_hosts: Callable[[str], bool], logged: set[str]
    ) -> None:
        """`logged` has the paths whose changes the library has logged."""
        self._logged = logged
        self._files, self._sandbox, self._is_hosts, self._context = files, sandbox, is_hosts, files.context
        self._in_step: dict[str, Status] | None = None
        self._last_seen: dict[str, Status] = {}
        self._pulled: dict[str, str] = {}
        """The digest of each file that came back, by its real path."""
        self.began_ns = self.device_began_ns = 0
        """When the last program started, here and there."""
        self.conflicts: list[str] = []
        """The files that changed both here and on the device, and were left as they are here."""

    def note_placed(self, placed: Mapping[str, Status]) -> None:
        if self._in_step is not None:
            self._in_step |= _by_host_path(placed)

    def note_removed(self, paths: list[str]) -> None:
        for path in paths:
            (self._in_step or {}).pop(path, None)

    def changes(self, *, only_settled: bool = False) -> Changes:
        """Return what has changed there. `only_settled` leaves out what differs from the last look."""
        if self._in_step is None:
            self._in_step = _by_host_path(self._sandbox.as_placed())
        now, given = _by_host_path(self._sandbox.snapshot("host")), self._files.given
        earlier, self._last_seen = self._last_seen, now
        closed = tuple(f"{path}/" for path, each in now.items() if stat.S_ISDIR(each.mode) and ~each.mode & 0o500)
        known = {*self._in_step, *(path for path, each in given.items() if each.kind == "folder")}
        found: Changes = dict.fromkeys(path for path in known - now.keys() if not path.startswith(closed))
        found |= {path: status for path, status in now.items() if self._has_changed(path, status)}
        if only_settled:
            found = {path: each for path, each in found.items() if each and _same(each, earlier.get(path))}
        return {path: status for path, status in sorted(found.items()) if self._is_hosts(path)}

    def logged_changes(self) -> Changes:
        """Return what has changed, for a complete log. While only files have, the rest of the sandbox is not listed."""
        there = {in_sandbox(path): path for path in self._logged}
        found = {there[path]: status for path, status in self._sandbox.changed_among(list(there)).items()}
        were_files = all(self._real(path) == path and not os.path.isdir(path) for path in self._logged)
        are_files = all(stat.S_ISREG(each.mode) for path, each in found.items() if each)
        return found if were_files and are_files else self.changes()

    def states_after(self, changes: Changes) -> dict[str, FileState]:
        """Return the changes as a footprint has them, for a test whose files stay on the device."""

        def state(status: Status | None) -> FileState:
            kind = status and {stat.S_IFDIR: FOLDER, stat.S_IFLNK: LINK}.get(stat.S_IFMT(status.mode), UNKNOWN)
            return FileState(kind or ABSENT, stat.S_IMODE(status.mode) if status else 0)

        return {self._real(path): state(status) for path, status in changes.items()}

    def guessed_events(self, path: str, status: Status | None) -> list[tuple[str, str]]:
        """Return the events for a change that the library did not see."""
        here = self._files.status(path)
        if not here:
            return [("W", path)] if status else []
        return [("R" if stat.S_ISREG(here.st_mode) else "P", path), ("I" if status else "D", path)]

    def apply(self, changes: Changes, watch: TestWatch | None, begun_empty: set[str]) -> None:
        """Make the same changes here. The journal, or else a saved copy, keeps what they replace."""
        assert self._in_step is not None
        places = [in_sandbox(path) for path, each in changes.items() if each and stat.S_ISLNK(each.mode)]
        texts = self._sandbox.read_links(places) if places else {}
        self._check_nothing_is_lost(changes, texts, begun_empty)
        changes = {path: status for path, status in changes.items() if not self._is_contested(path, status)}
        folders = {path: status for path, status in changes.items() if status and stat.S_ISDIR(status.mode)}
        for path in changes:
            if watch:
                watch.announce(self._real(path))
            if is_folder(self._real(path)) and not os.access(self._real(path), os.R_OK | os.W_OK | os.X_OK):
                os.chmod(self._real(path), 0o700)
        for path, status in reversed(changes.items()):
            if not (status and _is_same_type(self._real(path), status)):
                self._delete(self._real(path), watch)
        for path, status in changes.items():
            if status:
                self._write(path, status, texts.get(in_sandbox(path), ""), watch)
        for path, status in reversed(folders.items()):
            self._set_attributes(self._real(path), status)
        for path, status in changes.items():
            self._record(path, status)

    def _check_nothing_is_lost(self, changes: Changes, texts: Mapping[str, str], begun_empty: set[str]) -> None:
        """Raise if a change was made without the file that this host has at its path."""
        root = self._context.root
        for path in changes:
            if texts.get(in_sandbox(path)) == STAND_IN:
                problem = f"it moves or copies a private file to {display_path(path, root)}, without asking for it"
                raise NotGiven(problem, "name the file in the test's `data`, or let others read it")
            given, real = self._files.given.get(path), self._real(path)
            is_needed = path in begun_empty or self._files.sharing.is_withheld(real)
            is_missed = (not given or given.kind == "absent") and not changed_since(real, self.began_ns)
            if is_needed and is_missed and os.path.isfile(real):
                problem = f"it changes {display_path(real, root)}, which this host has and the device was not given"
                raise NotGiven(problem, "name it in the test's `data`, and not in devices.withhold; or remove it")

    def _has_changed(self, path: str, status: Status) -> bool:
        assert self._in_step is not None
        if not stat.S_ISDIR(status.mode):
            return status != self._in_step.get(path)
        given, here = self._files.given.get(path), self._files.status(path)
        if not given or given.kind != "folder":
            return True
        if not (given.stamp and here):
            return False
        return stat.S_IMODE(status.mode) != given.mode or path in self._logged

    def _has_own_time(self, status: Status) -> bool:
        """Return whether a program set a file's mtime. Any other comes from the device's clock, which may be wrong."""
        return not self.device_began_ns - _COARSE_CLOCK_NS <= status.mtime_ns <= status.ctime_ns

    def _real(self, path: str) -> str:
        folder, name = os.path.split(path)
        return self._context.paths.resolved(f"{self._context.path_map.origin(folder)}/{name}", follow=False)

    def _is_contested(self, path: str, status: Status | None) -> bool:
        """Return whether a file has changed here too. The device's version is then saved, and ours stays."""
        real, given, session = self._real(path), self._files.given.get(path), self._context.session
        if not os.path.lexists(real) or is_folder(real):
            return False
        is_known = given and given.kind != "absent"
        if not (self._files.outdated([path]) if is_known else changed_since(real, self.began_ns)):
            return False
        self.conflicts.append(display_path(real, session.root))
        if status and stat.S_ISREG(status.mode):
            with self._copy_of(path) as pulled:
                keep_copy(session, real, pulled, "changed here while a program wrote it on the device, whose version")
        self._record(path, status, is_in_step=False)
        return True

    def _record(self, path: str, status: Status | None, *, is_in_step: bool = True) -> None:
        assert self._in_step is not None
        self._in_step.pop(path, None)
        if status and not stat.S_ISDIR(status.mode):
            self._in_step[path] = status
        self._files.forget([path])
        here = self._files.status(path) if is_in_step else None
        if not status:
            self._files.given[path] = Given("absent")
        elif stat.S_ISDIR(status.mode):
            self._files.given[path] = Given("folder", stamp_of(here) or (0,), stat.S_IMODE(status.mode))
        elif here and stat.S_ISLNK(here.st_mode):
            self._files.given[path] = Given(
                "link", stamp_of(here), text=self._files.link_text(path).removeprefix(MAPPED_LINK)
            )
        else:
            self._files.given[path] = Given("file", stamp_of(here) or (0,))

    def _is_users(self, real: str, watch: TestWatch | None) -> bool:
        """Return whether a copy must be kept of a file that is about to change. The journal does so in the project."""
        paths = self._context.paths
        if os.path.islink(real) or not os.path.isfile(real):
            return False
        if self._pulled.get(real) == self._context.session.digests.of(real):
            return False
        if os.stat(real).st_nlink > 1:
            return True
        if watch and watch.has_journal and (paths.is_inside(real) or watch.has_created(real)):
            return False
        return not paths.is_in_build_folder(real)

    def _delete(self, real: str, watch: TestWatch | None) -> None:
        session = self._context.session
        if is_folder(real):
            with contextlib.suppress(OSError):  # it holds a file that the program did not see
                os.rmdir(real)
        elif self._is_users(real, watch):
            left = remove_if_ours(session, {real: NOT_MADE}, [os.path.dirname(real)], set_aside=True)
            report_left_files(session, left, "a program deleted it only on the device")
        elif os.path.lexists(real):
            os.unlink(real)

    def _write(self, path: str, status: Status, text: str, watch: TestWatch | None) -> None:
        assert self._in_step is not None
        real, old = self._real(path), self._in_step.get(path)
        if os.path.lexists(real) and not _is_same_type(real, status):
            return  # a file that version control tracks was not deleted
        if stat.S_ISDIR(status.mode):
            os.makedirs(real, exist_ok=True)
        elif stat.S_ISLNK(status.mode):
            Path(real).unlink(missing_ok=True)
            inside = (
                text.removeprefix(self._sandbox.path).removeprefix("/.") if text.startswith(self._sandbox.path) else ""
            )
            os.symlink(inside.removeprefix("/host") if inside.startswith("/host/") else text, real)
        elif stat.S_ISFIFO(status.mode) and not os.path.lexists(real):
            os.mkfifo(real, stat.S_IMODE(status.mode))
        elif stat.S_ISREG(status.mode):
            if not (old and old[1:4] == status[1:4] and old.mode != status.mode and os.path.exists(real)):
                self._copy_back(path, real, watch, in_place=not old or old.inode == status.inode)
            self._set_attributes(real, status)

    def _copy_back(self, path: str, real: str, watch: TestWatch | None, *, in_place: bool) -> None:
        session = self._context.session
        with (
            self._copy_of(path) as pulled,
            protecting(session, {real: NOT_MADE} if self._is_users(real, watch) else {}),
        ):
            if pulled.exists():  # a program that is still running may have removed it
                if not (in_place and os.access(real, os.W_OK)):
                    Path(real).unlink(missing_ok=True)
                os.close(os.open(real, os.O_WRONLY | os.O_CREAT, 0o600))
                shutil.copyfile(pulled, real)
        self._pulled[real] = session.digests.of(real)

    def _set_attributes(self, real: str, status: Status) -> None:
        with contextlib.suppress(FileNotFoundError, PermissionError):  # it may be another user's, and open to all
            if self._has_own_time(status):
                os.utime(real, ns=(status.mtime_ns, status.mtime_ns))
            os.chmod(real, stat.S_IMODE(status.mode))

    @contextlib.contextmanager
    def _copy_of(self, path: str) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self._context.session.state) as scratch:
            self._sandbox.pull(in_sandbox(path), pulled := Path(scratch, "pulled"))
            yield pulled


def _by_host_path(statuses: Mapping[str, Status]) -> dict[str, Status]:
    return {place.removeprefix("host"): status for place, status in statuses.items() if place.startswith("host/")}


def _same(status: Status, other: Status | None) -> bool:
    return status == other or bool(other and stat.S_ISDIR(status.mode) and status.mode == other.mode)


def _is_same_type(real: str, status: Status) -> bool:
    return os.path.lexists(real) and stat.S_IFMT(os.lstat(real).st_mode) == stat.S_IFMT(status.mode)
