"""Keeping a sandbox on a phone or board in step with the host folders in which a script works."""

import os
import shutil
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from doit_cross.devices.base import GrowingSandbox, SandboxSpec
from doit_cross.devices.remote.file_requests import FOLDER as FOLDER_KEY
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.executor.launcher.shared_files import Note, Question, SharedFiles
from doit_cross.executor.watch import TestWatch
from doit_cross.state.digests import ABSENT, SPECIAL
from doit_cross.state.ownership import NOT_MADE, keep_copy, protecting, remove_if_ours, report_left_files
from doit_cross.system.files import changed_since, display_path, is_within


class ScriptFiles(SharedFiles):
    """The files of a script's programs. They see the host's files as those are now, and their changes come back."""

    def __init__(
        self, collector: InputCollector, sandbox: GrowingSandbox, spec: SandboxSpec, watch: TestWatch | None
    ) -> None:
        super().__init__(collector, sandbox, spec)
        self.script_folders = {"/tmp"}
        self._watch = watch
        self._in_step = sandbox.snapshot()
        """The stat key of each path in the sandbox, from when it was last the same as on the host."""
        self._last_seen: dict[str, str] = {}
        self._program_began_ns = 0
        self.conflicts: list[str] = []
        """The files that changed both here and on the device, and were left as they are here."""
        self._pulled: dict[str, str] = {}
        """The digest of each file that came back, by its real path."""

    def answer(self, test: TestSpec, note: Note, text: str) -> str:
        """Send what a question asks for. No path is settled, since the script may still create it."""
        answer = super().answer(test, note, text)
        return answer if text.startswith("C") else ""

    def prepare(self, asked: Question, paths: Iterable[str], libraries: Iterable[str], folders: Iterable[str]) -> None:
        """Bring the script's changes into the sandbox, and add these files and folders."""
        with self._lock:
            self._program_began_ns = time.time_ns()
            self._refresh()
            for library in libraries:
                if (place := self._path_map.in_sandbox(library)) not in self._sent:
                    self._send(place, library, self._digest(asked, library))
                asked.note("X", library)
            for path in paths:
                self._path(asked, "F", self._path_map.in_sandbox(path))
            for folder in folders:
                found = self.collector.filter.contents(folder, is_named=False)
                for path in (*found.folders, *found.files):
                    self._offer(asked, path)
            self._flush()

    def send_file(self, asked: Question, path: str) -> str | None:
        """Send one more file, and return its path on the device, or None if it is not one that is shared."""
        place = self._path_map.in_sandbox(path)
        with self._lock:
            self._path(asked, "F", place)
            self._flush()
            return f"{self.sandbox.path}/{place}" if place in self._in_step else None

    def bring_back(self, *, only_settled: bool = False) -> None:
        """Apply the sandbox's changes to the host. `only_settled` leaves a file that is still changing."""
        with self._lock:
            now, earlier = self.sandbox.snapshot(), self._last_seen
            self._last_seen = now
            changed = {place for place in now if now[place] != self._in_step.get(place)}
            changed -= {place for place in changed if only_settled and now[place] != earlier.get(place)}
            # A file that has become a folder, or the reverse, must go first.
            retyped = {p for p in changed & self._in_step.keys() if FOLDER_KEY in (now[p], self._in_step[p])}
            self._delete(retyped | (self._in_step.keys() - now.keys()), is_final=not only_settled)
            for place in sorted(changed):
                self._in_step[place] = now[place]
                if (path := self._on_host(place)) and self._pull(place, path, is_folder=now[place] == FOLDER_KEY):
                    self._sent[place] = self._context.session.digests.of(path)

    def _digest(self, asked: Question, path: str) -> str:
        return self._context.session.digests.of(path)

    def _is_shared(self, path: str) -> bool:
        return any(is_within(path, folder) for folder in self.script_folders) or super()._is_shared(path)

    def _is_listed(self, path: str) -> bool:
        return os.path.dirname(path) != "/tmp" and not is_within(path, self._context.session.state)

    def _flush(self) -> dict[str, str]:
        added = super()._flush()
        self._in_step |= added
        return added

    def _on_host(self, place: str) -> str | None:
        path = self._path_map.from_sandbox(place) if place.startswith(("project/", "host/")) else None
        return path if path and self._is_shared(os.path.dirname(path)) else None

    def _refresh(self) -> None:
        paths = {place: path for place in self._sent if (path := self._on_host(place))}
        sources = {place: self._path_map.origin(path) for place, path in paths.items()}
        now = self._context.session.digests.of_all(sources.values())
        outdated = [place for place, source in sources.items() if now[source] != self._sent[place]]
        self.sandbox.remove(outdated)
        for place in outdated:
            del self._sent[place]
            self._in_step.pop(place, None)

    def _is_users(self, path: str) -> bool:
        """Return whether a real path is a user's file, of which a copy must be kept."""
        if not os.path.isfile(path) or self._pulled.get(path) == self._context.session.digests.of(path):
            return False
        paths, watch = self._context.paths, self._watch
        named = paths.respelled(path)
        if os.stat(path).st_nlink > 1:
            return True
        if watch and watch.has_journal and (paths.is_inside(named) or watch.has_created(named)):
            return False  # the journal keeps what a test overwrites in the project
        return not paths.is_in_build_folder(named)

    def _announce(self, letter: str, path: str) -> None:
        if self._watch:
            self._watch.announce(letter, path)

    def _has_changed_here(self, place: str, path: str) -> bool:
        """Return whether a file is no longer the one that the program was given, or that it set out to replace."""
        sent, now = self._sent.get(place, ABSENT), self._context.session.digests.of(path)
        if now in (sent, ABSENT, self._pulled.get(path)):
            return False
        return sent != ABSENT or changed_since(path, self._program_began_ns)

    def _pull(self, place: str, path: str, *, is_folder: bool) -> bool:
        session = self._context.session
        if is_folder:
            is_new = not os.path.isdir(path)
            if is_new:
                self._announce("W", path)
                os.makedirs(path, exist_ok=True)
            return is_new
        with tempfile.TemporaryDirectory(dir=session.state) as scratch:
            pulled = Path(scratch, "pulled")
            if not (self.sandbox.pull(place, pulled) and pulled.is_file()) or session.digests.of(path) == SPECIAL:
                return False
            path = os.path.realpath(path)
            if self._has_changed_here(place, path):
                self.conflicts.append(display_path(path, session.root))
                keep_copy(session, path, pulled, "changed here while a program wrote it on the device, whose version")
                return False
            # It is written in place, as the program would have done here. A user's old content is kept.
            self._announce("W", path)
            with protecting(session, {path: NOT_MADE} if self._is_users(path) else {}):
                shutil.copyfile(pulled, path)
                if os.access(pulled, os.X_OK):
                    os.chmod(path, os.stat(path).st_mode | 0o111)
        self._pulled[path] = session.digests.of(path)
        return True

    def _delete(self, places: set[str], *, is_final: bool) -> None:
        """Delete what is gone from the sandbox. A link went there as a folder, and only the link is deleted here."""
        paths = {place: path for place in places if (path := self._on_host(place))}
        below_links = tuple(f"{path}/" for path in paths.values() if os.path.islink(path))
        made = {}
        for place in places:
            path = paths.get(place, "")
            real = os.path.join(os.path.realpath(os.path.dirname(path)), os.path.basename(path))
            if path and not is_final and self._context.paths.respelled(real) != path:
                continue  # the link may be deleted next
            del self._in_step[place]
            digest = self._sent.pop(place, ABSENT)
            if path and digest != ABSENT and not path.startswith(below_links):
                made[real] = NOT_MADE if self._is_users(real) and not os.path.islink(real) else digest
        for path in made:
            self._announce("D", path)
        session = self._context.session
        left = remove_if_ours(session, made, map(os.path.dirname, made), set_aside=True) if made else {}
        report_left_files(session, left, "a program deleted it only on the device")
