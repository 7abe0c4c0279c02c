"""Sending a program on a phone or board the host files that it looks for. preload.h describes its questions."""

import glob
import os
import re
import threading
from collections.abc import Callable
from typing import NamedTuple

from doit_cross.devices.base import GrowingSandbox, SandboxSpec, StagedFile
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.executor.inputs.path_map import SPARE_LIBRARIES
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.system.files import VERSION_CONTROL, is_within

_WORD = re.compile(r"""[^\s'";|&<>()=]+""")


Note = Callable[[str, str], None]
"""A callback that logs an event of the test's, given its letter and its path."""


class Question(NamedTuple):
    """Who asks for a file, and how."""

    test: TestSpec
    note: Note
    is_hosts_path: bool
    """Whether the program used the host's own path, and not one that leads into its sandbox."""


class SharedFiles:
    """The host files in one sandbox, and those that it was found to lack.

    A file is sent at most once, so one that a test changes or deletes stays that way.
    """

    def __init__(self, collector: InputCollector, sandbox: GrowingSandbox, spec: SandboxSpec) -> None:
        self.sandbox = sandbox
        self.collector, self._context, self._path_map = collector, collector.context, collector.context.path_map
        self.script_folders: set[str] = set()
        """The folders outside the project that a script shares with its programs."""
        self._sent = spec.by_place()
        """The digest of what was put at each path in the sandbox."""
        self._files: dict[str, StagedFile] = {}
        self._folders: set[str] = set()
        self._lock = threading.RLock()

    def answer(self, test: TestSpec, note: Note, text: str) -> str:
        """Send what a question asks for, and note the host's paths with `note`."""
        use, (subject, _, command) = text[:1], text[1:].partition("\0")
        with self._lock:
            asked = Question(test, note, is_hosts_path=use.islower())
            answer = ""
            if use == "C":
                answer = self._command(asked, self._path_map.from_sandbox(subject.lstrip("/")), command)
            elif use == "D":
                for path in self._context.test_list.libraries_named(subject):
                    self._offer(asked._replace(is_hosts_path=True), path)
            else:
                answer = self._path(asked, use.upper(), subject)
            self._flush()
        return answer

    def _digest(self, asked: Question, path: str) -> str:
        """Return the digest of a host path, as this test may see it."""
        collector = self.collector
        is_withheld = not asked.is_hosts_path and (
            asked.test.data is not None or (collector.filter.is_bookkeeping(path) and path not in collector.hidden)
        )
        return ABSENT if is_withheld or collector.is_hidden(path) else collector.digest(path)

    def _is_shared(self, path: str) -> bool:
        return self._path_map.may_be_staged(path)

    def _is_listed(self, path: str) -> bool:
        return self.collector.filter.is_listed(path)

    def _path(self, asked: Question, use: str, inside: str) -> str:
        """Follow a path in the sandbox. Return its start, if nothing at or below that will ever be sent."""
        parts = inside.split("/")
        for count in range(1, len(parts) + 1):
            start, is_last = "/".join(parts[:count]), count == len(parts)
            place = os.path.normpath(start.lstrip("/") or ".")
            if place in (".", "host") or (not is_last and self._sent.get(place) == FOLDER):
                continue
            if not (path := self._path_map.from_sandbox(start.lstrip("/"))):
                return start
            if use == "G" and glob.has_magic(parts[count - 1]):
                self._match(asked, os.path.dirname(path), parts[count - 1 :])
                return ""
            if not (is_last or self._is_shared(path)) and os.path.isdir(path):
                continue  # it may lead to a folder that is shared
            if is_last and use == "W":
                self._sent.setdefault(place, ABSENT)
                return start
            if (digest := self._offer(asked, path, place)) != FOLDER:
                return "" if digest == ABSENT and not asked.is_hosts_path and os.path.exists(path) else start
            if is_last and use in "LT":
                self._list(asked, path, recursive=use == "T")
        return ""

    def _offer(self, asked: Question, path: str, place: str = "") -> str:
        """Send one file with its libraries, or create one folder. Return its digest."""
        place, source = place or self._path_map.in_sandbox(path), self._path_map.origin(path)
        if not self._is_shared(source) and (os.path.lexists(source) or not self._is_shared(os.path.dirname(source))):
            return SPECIAL
        digest = self._digest(asked, source)
        if path != source:
            asked.note("P", path)
        if digest in (ABSENT, FOLDER, SPECIAL):
            asked.note("P", source)
        else:
            asked.note("X" if source in self._context.test_list.target_of else "R", source)
        if digest in (ABSENT, SPECIAL):
            return digest
        if place not in self._sent:
            self._send(place, source, digest)
            for library in self._context.libraries(None, source, {}) if digest != FOLDER else ():
                self._send_library(asked, library)
        return digest

    def _send_library(self, asked: Question, library: str) -> None:
        """Send a library. The loader's search path is set by now, so a copy goes where it will look last."""
        digest, place = self._context.session.digests.of(library), self._path_map.in_sandbox(library)
        asked.note("X", library)
        if place not in self._sent:
            self._send(place, library, digest)
            if self._context.build.variant.os == "android" or not self._path_map.is_inside(library):
                self._send(f"{SPARE_LIBRARIES}/{os.path.basename(library)}", library, digest)

    def _list(self, asked: Question, folder: str, *, recursive: bool) -> None:
        source = self._path_map.origin(folder)
        asked.note("L", source)
        try:
            names = sorted(set(os.listdir(source)) - VERSION_CONTROL)
        except OSError:
            return
        for name in names:
            is_folder = self._is_listed(f"{source}/{name}") and self._offer(asked, f"{folder}/{name}") == FOLDER
            if is_folder and recursive and not os.path.islink(f"{source}/{name}"):
                self._list(asked, f"{folder}/{name}", recursive=True)

    def _match(self, asked: Question, folder: str, parts: list[str]) -> None:
        """Send what a glob matches below a folder."""
        if not self._is_shared(folder):
            return
        for count in range(len(parts)):
            above = glob.glob("/".join(parts[:count]), root_dir=folder) if count else ["."]
            for listed in filter(os.path.isdir, (os.path.normpath(f"{folder}/{each}") for each in above)):
                asked.note("L", listed)
        for name in glob.glob("/".join(parts), root_dir=folder):
            self._offer(asked, os.path.normpath(f"{folder}/{name}"))

    def _command(self, asked: Question, cwd: str | None, text: str) -> str:
        """Send the files that a command names, and return it with the sandbox's paths."""
        path_map = self._path_map
        references = path_map.references(text)
        words = (each for word in _WORD.findall(text) for each in path_map.references(word, cwd) if cwd)
        for reference in (*references, *words):
            is_whole = reference.exists and not any(is_within(base, reference.path) for base in path_map.bases)
            self._path(asked._replace(is_hosts_path=True), "FT"[is_whole], path_map.in_sandbox(reference.path))
        return path_map.rewritten(text, references, self.sandbox.path)

    def _send(self, place: str, source: str, digest: str) -> None:
        self._sent[place] = digest
        if digest == FOLDER:
            self._folders.add(place)
        else:
            is_code = source in self._context.test_list.target_of
            self._files[place] = StagedFile(place, source, digest, "program" if is_code else "data")

    def _flush(self) -> dict[str, str]:
        """Put all that is to be sent into the sandbox, and return the stat keys of the files."""
        files, folders = tuple(self._files.values()), tuple(self._folders)
        self._files, self._folders = {}, set()
        return self.sandbox.add(SandboxSpec(files, folders)) if files or folders else {}
