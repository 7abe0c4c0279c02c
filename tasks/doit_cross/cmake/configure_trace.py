"""What a configure read and wrote, by CMake's own account. A host on which nothing can be watched uses this.

CMake's trace and its File API are turned into the events that the library would have logged. They cannot show what a
program that CMake starts reads, beyond the files in its arguments. So a configure that runs a script of the project's
is not cached.
"""

import contextlib
import itertools
import json
import os
import re
import time
from collections.abc import Iterable, Iterator
from pathlib import Path

from doit_cross.cmake.file_api import read_answer
from doit_cross.cmake.inventory import Inventory, is_hidden_from_listings
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable
from doit_cross.observe.watcher import Watcher
from doit_cross.system.files import changed_since, is_within
from doit_cross.system.processes import capture

_TRACING = 'exec "$@" --trace-expand --trace-format=json-v1 "--trace-redirect=$0"'
_NOT_THE_PROJECTS = re.compile(rb'"file":"[^"]*/(share/cmake[^/"]*/Modules/|doit-cross-\w+\.cmake")')
_READING = re.compile(r"READ|STRINGS|MD5|SHA\w+|SIZE|TIMESTAMP|COPY|INSTALL|ARCHIVE_EXTRACT")
_SCRIPTS = (".sh", ".bash", ".py", ".pl", ".rb", ".js", ".cmake")
_GIT_POSITION = ("HEAD", "logs/HEAD", "packed-refs", "refs/tags")


@contextlib.contextmanager
def tracing(watcher: Watcher, build: Build, inventory: Inventory) -> Iterator[tuple[str, ...]]:
    """Yield the words to put before CMake's command. Where it cannot be watched, they make it write a trace."""
    if not watcher.problem:
        yield ()
        return
    trace, account = watcher.folder / ".cmake-trace", _Account(build, inventory)
    try:
        yield ("/bin/sh", "-c", _TRACING, str(trace))
    finally:
        if trace.exists():
            watcher.use_instead(account.logs(trace))


class _Account:
    """The events of one configure. preload/preload.h has their letters."""

    def __init__(self, build: Build, inventory: Inventory) -> None:
        self._build, self._inventory, self._began = build, inventory, time.time_ns()
        self._events: dict[str, None] = {}
        self._folders = [str(build.source)]
        """The source folders that a relative path may start from. The trace does not tell which, inside a function."""
        self._downloads = {f"{build.folder}/_deps"}
        self._download_inputs: set[str] = set()

    def logs(self, trace: Path) -> list[list[str]]:
        """Return the events of CMake itself, and then those of its downloads."""
        with trace.open("rb") as lines:
            for line in itertools.filterfalse(_NOT_THE_PROJECTS.search, lines):
                with contextlib.suppress(ValueError):  # CMake was interrupted in mid-line
                    call = json.loads(line.decode(errors="surrogateescape"))
                    if "cmd" in call:
                        words = [word for arg in call["args"] for word in arg.split(";") if word]
                        self._note_call(call["cmd"].lower(), words, call["file"], call["frame"])
        with contextlib.suppress(Unavailable):  # a configure that failed has no answers, and is not cached
            self._note_answers()
        written = self._inventory.written_since(self._began)
        fetched = {path for path in written if any(is_within(path, top) for top in self._downloads)}
        download = [*(f"R{path}" for path in self._download_inputs), *(f"W{path}" for path in fetched)]
        own = [*(f"W{path}" for path in written - fetched), "E", "VPATH", *self._events]
        return [own, ["Jdownload", *download, "Ctcp:far"]]

    def _note_call(self, command: str, words: list[str], file: str, frame: int) -> None:
        if frame == 1 and file.endswith("/CMakeLists.txt"):
            self._folders[0] = os.path.dirname(file)
        if command == "add_subdirectory" and frame > 1 and self._folders[0] not in self._folders[1:]:
            self._folders.append(self._folders[0])
        elif command == "file" and words[1:]:
            self._note_file_command(words[0], words[1:])
        elif command == "configure_file" and words[1:] and self._files(words[:1]):
            self._note_generated(words[1])
        elif command == "aux_source_directory":
            self._note("L", self._paths(words[:1]))
        elif command in ("if", "elseif"):
            asked = (word for before, word in itertools.pairwise(words) if before in ("EXISTS", "IS_DIRECTORY"))
            self._note("P", self._paths(asked))
        elif command == "include" and "OPTIONAL" in words:
            self._note("P", self._paths(words[:1]))
        elif command in ("try_compile", "try_run"):
            self._note("R", self._files(words))
        elif command == "fetchcontent_declare":
            self._download_inputs.update(self._files(words))
        elif command == "execute_process":
            self._note_program(words)

    def _note_file_command(self, verb: str, words: list[str]) -> None:
        following = dict(itertools.pairwise(words))
        if verb in ("GLOB", "GLOB_RECURSE"):
            options = {following.get("RELATIVE"), following.get("LIST_DIRECTORIES")}
            for pattern in self._paths(word for word in words[1:] if word not in options):
                fixed = os.path.dirname(re.split(r"[*?[]", pattern)[0])
                is_deep = verb == "GLOB_RECURSE" or fixed != os.path.dirname(pattern)
                self._note("L", self._folders_below(fixed) if is_deep else [fixed])
        elif verb in ("WRITE", "APPEND", "TOUCH"):
            changed = (path for path in self._files(words[:1]) if changed_since(path, self._began))
            self._note("W" if verb == "WRITE" else "A", changed)
        elif verb in ("CONFIGURE", "GENERATE"):
            self._note_generated(following.get("OUTPUT", ""))
        elif verb == "COPY_FILE":
            self._note("R", self._files(words[:1]))
        elif verb == "DOWNLOAD":
            self._downloads.update(filter(os.path.isabs, words[1:2]))
        elif _READING.fullmatch(verb):
            sources = list(itertools.takewhile("DESTINATION".__ne__, words))
            self._note("R", self._files(sources))
            self._note_copied(sources if verb in ("COPY", "INSTALL") else [])

    def _note_generated(self, path: str) -> None:
        """CMake writes such a file beside its place first, and leaves the old one if that is the same."""
        if os.path.isabs(path) and os.path.isfile(path) and not self._inventory.is_in_own_folder(path):
            self._note("W", [f"{path}.tmp"])

    def _note_program(self, words: list[str]) -> None:
        files = self._files(words)
        self._note("R", files)
        own = (path for path in files if self._inventory.is_in_project(path))
        scripts = (path for path in own if path.endswith(_SCRIPTS) or os.access(path, os.X_OK))
        self._note("U", (f"{os.path.basename(path)}, which CMake runs," for path in scripts))
        if any(word.startswith("copy_directory") for word in words):
            self._note_copied(words)
        if any(os.path.basename(word) == "git" for word in words):
            folder = dict(itertools.pairwise(words)).get("WORKING_DIRECTORY", str(self._build.source))
            question = [word for name in _GIT_POSITION for word in ("--git-path", name)]
            with contextlib.suppress(Unavailable):
                answer = capture(["git", "rev-parse", *question], cwd=folder, cleans_up=True)
                for name in answer.out.splitlines() if not answer.code else ():
                    path = os.path.join(folder, name)
                    self._note("L" if os.path.isdir(path) else "R" if os.path.exists(path) else "M", [path])
                self._note("G", [f"{folder}/CMakeLists.txt"])

    def _note_copied(self, words: list[str]) -> None:
        folders = (path for path in self._paths(words) if os.path.isdir(path))
        for folder in (each for path in folders for each in self._folders_below(path)):
            self._note("L", [folder])
            self._note("R", self._files(f"{folder}/{name}" for name in os.listdir(folder)))

    def _note_answers(self) -> None:
        files, folder = read_answer(self._build.folder, "cmakeFiles-v1"), self._build.folder
        read = (each["path"] for each in files["inputs"] if not each.get("isCMake"))
        self._note("R", (os.path.join(files["paths"]["source"], path) for path in read))
        compilers = (each["compiler"] for each in read_answer(folder, "toolchains-v1")["toolchains"])
        self._note("X", (each["path"] for each in compilers if each.get("path")))
        found = (each["value"] for each in read_answer(folder, "cache-v2")["entries"] if each["type"] == "FILEPATH")
        self._note("P", filter(os.path.isabs, found))

    def _note(self, letter: str, paths: Iterable[str]) -> None:
        self._events |= dict.fromkeys(letter + path for path in paths)

    def _paths(self, words: Iterable[str]) -> list[str]:
        return [os.path.join(folder, word) for word in words if "\0" not in word for folder in self._folders]

    def _files(self, words: Iterable[str]) -> list[str]:
        return list(filter(os.path.isfile, self._paths(words)))

    def _folders_below(self, top: str) -> Iterator[str]:
        yield top
        for parent, names, _ in os.walk(top):
            names[:] = [name for name in names if not self._is_skipped(f"{parent}/{name}")]
            yield from (f"{parent}/{name}" for name in names)

    def _is_skipped(self, path: str) -> bool:
        is_record = os.path.basename(path).startswith((".git", ".doit-cross"))
        return is_record or self._inventory.is_inside(path) or is_hidden_from_listings(path)
