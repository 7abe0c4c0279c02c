"""One sandbox on a phone or board, with the answers to its programs' questions."""

import contextlib
import os
import threading
import time
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from doit_cross.devices.base import Device, GrowingSandbox, Meter, ProcessExit, SandboxSpec, remote_of
from doit_cross.devices.remote.connection import RequestFailed
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.path_map import in_sandbox
from doit_cross.executor.mirror import beforehand
from doit_cross.executor.mirror.commands import NEITHER, Command
from doit_cross.executor.mirror.device_log import DeviceLog
from doit_cross.executor.mirror.host_files import CHANGE, LOOK, HostFiles, Note, no_note
from doit_cross.executor.mirror.sharing import Variables, describes_this_host
from doit_cross.executor.mirror.write_back import Changes, WriteBack
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import NotGiven
from doit_cross.observe.footprint import DeviceUse
from doit_cross.system.files import display_path, is_within

_DRIVER_FOLDERS = ("/vendor/lib64", "/vendor/lib", "/system/lib64", "/system/lib", "/usr/lib", "/usr/local/lib", "/lib")
_MOST_SNAPSHOTS = 128


class Asker(NamedTuple):
    """A program that we started, along with all that it starts."""

    watch: TestWatch | None
    variables: Variables
    named: Sequence[str] = ()
    """The paths in its arguments and variables."""
    search_path: Sequence[str] = ()
    library_path: Sequence[str] = ()

    @property
    def note(self) -> Note:
        return self.watch.note if self.watch else no_note


class Mirror:
    """A sandbox in use. With `writes_back` it is kept in step with this host's folders, in both directions."""

    def __init__(
        self,
        collector: InputCollector,
        device: Device,
        files: HostFiles,
        sandbox: GrowingSandbox,
        *,
        writes_back: bool,
        of_a_script: bool,
    ) -> None:
        self.collector, self.files, self.sandbox, self.writes_back = collector, files, sandbox, writes_back
        remote = remote_of(device)
        own_files = remote.own_files() if remote else None
        assert own_files
        self._context, self._own_files, self._of_a_script = collector.context, own_files, of_a_script
        self._log = DeviceLog(files, sandbox.path, of_a_script=of_a_script)
        self._write_back = WriteBack(files, sandbox, self._log.is_hosts, self._log.written)
        self._log_size = 0
        self.snapshots: list[bytes] = []
        """The latest snapshots of threads that crashed or timed out, since the caller last cleared this."""
        self._has_unseen = False
        """Whether a program has run whose changes are not in the log."""
        self._refusal: NotGiven | None = None
        self._lock = threading.RLock()

    @classmethod
    @contextlib.contextmanager
    def opened(
        cls,
        collector: InputCollector,
        device: Device,
        meter: Meter,
        files: HostFiles,
        *,
        writes_back: bool,
        of_a_script: bool = False,
    ) -> Iterator["Mirror"]:
        """Provide a mirror that starts with what `files` has gathered."""
        remote = remote_of(device)
        assert remote
        with remote.sandbox(files.take(), meter) as sandbox:
            yield cls(collector, device, files, sandbox, writes_back=writes_back, of_a_script=of_a_script)

    @property
    def conflicts(self) -> list[str]:
        return self._write_back.conflicts

    def prepare(self, asker: Asker, inputs: TestInputs, used: Iterable[str], *, asks: bool) -> None:
        """Bring in what has changed here, and give a program its inputs."""
        with self._lock:
            self._write_back.began_ns = time.time_ns()
            if asker.watch:
                self.files.sharing.was_made = asker.watch.was_made
            if self.writes_back:
                self._refresh()
            if not asks:
                self.expect_unseen(asker)
            beforehand.give_inputs(self.files, self.collector, inputs, used, asker.note, asks=asks)
            self._flush()

    def give(self, asker: Asker, path: str) -> str | None:
        """Send one more file, and return its path on the device, or None if it is not one that is shared."""
        with self._lock:
            if not self.files.sharing.is_shared(path):
                return None
            self.files.offer(path, CHANGE, asker.note)
            self._flush()
            return f"{self.sandbox.path}/{in_sandbox(path)}" if self.files.status(path) else None

    def give_to_command(self, asker: Asker, cwd: str, argv: Sequence[str]) -> list[str]:
        """Send what a command's words name, and return them as they must be on the device. It need not ask or log."""
        with self._lock:
            words = Command(self, asker, NEITHER, cwd).answer("", argv, is_for_system=False).split("\0")
            self._flush()
        return words[words.index("") + 1 : -1]

    def answer(self, asker: Asker, question: str) -> str:
        """Send what a question of the library's asks for, and return the answer."""
        use, (first, _, second) = question[:1], question[1:].partition("\0")
        with self._lock:
            try:
                answer = self._answer(asker, use, first, second)
            except NotGiven as error:
                self._refusal, answer = self._refusal or error, ""
            self._flush()
        return answer

    def pairs(self) -> list[tuple[str, str]]:
        """Return the folders whose paths always lead into the sandbox, each with its place."""
        paths = self._context.paths
        folders = {*paths.bases, *map(os.path.realpath, paths.bases), *self.files.sharing.mapped}
        pairs = [(each, in_sandbox(paths.respelled(each))) for each in sorted(folders, key=len, reverse=True)]
        archived = self._context.build.archived
        return [(archived.there, in_sandbox(archived.here)), *pairs] if archived and archived.is_moved else pairs

    def host_path(self, there: str) -> str:
        """Return the host path that a path on the device mirrors, or ""."""
        top = f"{self.sandbox.path}/host"
        return os.path.normpath(there.removeprefix(top) or "/") if is_within(there, top) else ""

    def device_has(self, path: str) -> bool:
        return bool(self._own_files.examine([path]))

    def variable(self, asker: Asker, name: str) -> str | None:
        """Return an inherited variable's value. The paths in it are shared from now on."""
        if not describes_this_host(name):
            asker.note("V", name)
        if (value := asker.variables.value(name)) is not None:
            for reference in self._context.path_map.references(value):
                (self.files.sharing.grant if reference.exists else self.files.sharing.pass_through)(reference.path)
        return value

    def expect_unseen(self, asker: Asker) -> None:
        """Get ready for a program that cannot ask. It would take a placeholder for the file."""
        files, self._has_unseen = self.files, True
        modes = {path: files.given[path].mode for path in files.placeholders()}
        private = [path for path, mode in modes.items() if files.sharing.must_be_asked_for(path, mode)]
        self._flush()
        self._remove(private)
        for path in private:
            files.conceal(path)
        for path in files.placeholders():
            with contextlib.suppress(NotGiven):
                files.offer(path, CHANGE)
            asker.note("R", path)

    def check_can_run_blind(self, code: Iterable[str]) -> None:
        beforehand.check_compiled_in_paths(self.files, code, self.device_has)

    def bring_back_settled(self, watch: TestWatch | None) -> None:
        """Bring back the files that a running program has finished with."""
        with self._lock:
            self._read_log(watch)
            if self._log.written or self._has_unseen:
                self._apply(self._write_back.changes(only_settled=True), watch, is_final=False)

    def collect(self, watch: TestWatch | None, end: ProcessExit, *, asks: bool, has_unseen: bool = False) -> None:
        """Read what a program did, now that it has ended. Raise NotGiven if it ran on less than it asked for."""
        use = watch.on_device if watch else DeviceUse()
        with self._lock:
            self._write_back.device_began_ns = min(self._write_back.device_began_ns or end.began_ns, end.began_ns)
            self._read_log(watch)
            markers = [f"{self.sandbox.path}/{name}" for name in (beforehand.COMPLETE, beforehand.SERVED)]
            found = self._own_files.examine([*markers, *self._log.own_paths])
            self._log.add_own_files(use, self._own_files, found, end.began_ns)
            is_complete, is_served = (marker in found for marker in markers)
            if not (is_complete and is_served):
                self._has_unseen = True
                self.sandbox.add(SandboxSpec((), nodes=beforehand.MARKERS))
                use.unsteady = use.unsteady or "its log"
            if not self.writes_back:
                use.unsteady = use.unsteady or self._changed_since_sent(use)
            if self._has_unseen or has_unseen or (self._log.written and self.writes_back):
                self._apply(self._write_back.changes(), watch)
            elif self._log.written:
                self._apply(self._write_back.logged_changes(), watch)
            refusal, self._refusal = self._refusal, None
        if refusal:
            raise refusal
        if not is_served:
            raise NotGiven("a file that it asked for could not be sent", "name the file in the test's `data`")
        if asks and not self._log_size and end.code == 0:
            raise NotGiven(
                "the device did not load the library that asks for its files", "set devices.map_paths = false"
            )

    def _answer(self, asker: Asker, use: str, first: str, second: str) -> str:
        if use == "V":
            value = self.variable(asker, first)
            return "" if value is None else f"{first}={value}"
        if use == "C":
            program, *argv = second.split("\0")[:-1]
            return Command(self, asker, first[0], first[2:]).answer(program, argv, is_for_system=first[1] == "c")
        if use == "D":
            in_folders = (f"{folder}/{first}" for folder in asker.library_path)
            for path in (*self._context.test_list.libraries_named(first), *in_folders):
                if self.files.sharing.is_shared(path):
                    self.files.offer(path, CHANGE)
                    asker.note("P", path)
            for folder in _DRIVER_FOLDERS:  # if it finds none, one may be installed later
                self._log.note_own(f"{folder}/{first}")
            return ""
        settled = self.files.offer(first or "/", use, asker.note)
        return "" if self._of_a_script else settled  # the script may still create it

    def _read_log(self, watch: TestWatch | None) -> None:
        log = self.sandbox.read(beforehand.LOG, self._log_size)
        log = log[: log.rfind(b"\0") + 1]
        self._log_size += len(log)
        events = list(self._log.translated(log, watch.on_device if watch else DeviceUse()))
        if watch:
            watch.note_all(events)
        names, self._log.snapshots = self._log.snapshots[-_MOST_SNAPSHOTS:], []
        for name in names:
            with contextlib.suppress(RequestFailed):  # no verdict depends on it
                self.snapshots.append(self.sandbox.read(f"{os.path.dirname(beforehand.LOG)}/{name}"))
        del self.snapshots[:-_MOST_SNAPSHOTS]

    def _apply(self, changes: Changes, watch: TestWatch | None, *, is_final: bool = True) -> None:
        """Repeat the changes here, or else only put them in the footprint."""
        written = self._log.written
        for path, status in changes.items() if watch else ():
            if watch and path not in written:
                watch.note_all(self._write_back.guessed_events(path, status))
        if self.writes_back:
            for path in written if watch and is_final else ():  # a temporary file is part of the footprint too
                assert watch
                watch.announce(self._context.paths.resolved(path, follow=False))
            try:
                self._write_back.apply(changes, watch, self._log.begun_empty)
            except NotGiven as error:
                self._refusal = self._refusal or error
        elif watch:
            watch.on_device.after = (watch.on_device.after or {}) | self._write_back.states_after(changes)
        if is_final and self.writes_back:
            written.clear()

    def _changed_since_sent(self, use: DeviceUse) -> str:
        """Return a path that the program used, and that this host no longer has as it was sent."""
        root, files = self._context.root, self.files
        paths = (os.path.normpath(os.path.join(root, name)) for name, how in use.asked.items() if how)
        changed = files.outdated(files.given.maps[0] if self._has_unseen else paths)
        for folder, names in files.listed.items():
            with contextlib.suppress(OSError):
                changed += [folder] * (sorted(os.listdir(folder)) != names)
        return next((display_path(path, root) for path in changed if path not in files.concealed), "")

    def _refresh(self) -> None:
        given, outdated = self.files.given, self.files.outdated(list(self.files.given))
        still_folders = [
            path
            for path in outdated
            if given[path].kind == "folder" and os.path.isdir(path) and not os.path.islink(path)
        ]
        gone = set(outdated).difference(still_folders)
        below = tuple(f"{path}/" for path in gone)
        self._remove([*gone, *(path for path in given if path.startswith(below))] if gone else [])
        self.files.forget(still_folders)
        for path in still_folders:
            self.files.offer(path, LOOK)

    def _remove(self, paths: list[str]) -> None:
        if paths:
            self.sandbox.remove(list(map(in_sandbox, paths)))
            self.files.forget(paths)
            self._write_back.note_removed(paths)

    def _flush(self) -> None:
        spec = self.files.take()
        if spec.files or spec.folders or spec.nodes or spec.shared:
            if shared := spec.shared:
                spec = SandboxSpec(tuple(spec.all_files), (*spec.folders, *shared.folders), None, spec.nodes)
            self._write_back.note_placed(self.sandbox.add(spec))
