"""Reading the preload library's logs into what each job read and wrote. preload/preload.h lists the events."""

import functools
import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from doit_cross.observe import inputs
from doit_cross.observe.inputs import CONTENT, ENVIRONMENT, EXISTENCE, LINK, LISTING, PROGRAM, VARIABLE, InputStates
from doit_cross.observe.library import MAIN_JOB
from doit_cross.observe.paths import PathNames
from doit_cross.observe.watcher import Watcher
from doit_cross.system.digests import ABSENT
from doit_cross.system.files import changed_since, display_path

_KINDS = {"R": CONTENT, "S": CONTENT, "Q": CONTENT, "L": LISTING} | dict.fromkeys("PMTGK", EXISTENCE)
_WRITES = "WADFN"
_SHELL_VARIABLE = re.compile(rb"\$[{(]?#?([A-Za-z_]\w*)")
_COMPUTED_VARIABLE = re.compile(rb"\$\{!|\\\$\{?\$")
_UPPER_CASE_NAME = re.compile(rb"\b[A-Z][A-Z0-9_]+\b")
_DOWNLOAD = re.compile(rb"(?<=\0)[WA]([^\0]+)\0(?:[^WAC\0][^\0]*+\0)*+C\0")
_TOOLS_RECORD = re.compile(r"/(\.git/|CMakeFiles/|CMakeCache\.txt$|\.ninja_\w+$)")
_LAST_WRITE_NS = 5 * 10**9
_SCRIPT_BYTES = 1 << 20
_SHARED_EVENTS = 10_000  # several times what one compile logs; most of the rest are of one job alone
_READ_BY_LIBC = tuple(VARIABLE + name for name in ("LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH"))
_Event = tuple[str, str, dict[str, str]]
"""An event's letter, its path or text, and the inputs that it stands for, each with its path."""


class ObservedJob(Struct):
    """The files and variables that one command and its children used. Paths are absolute."""

    name: str = ""
    """The make target or shell command that it ran."""
    inputs: set[str] = set()
    """The input keys; see `inputs.py`. A file that the job wrote is left out, unless the job read it first."""
    read: set[str] = set()
    created: set[str] = set()
    """Files and folders that it made or replaced without reading them first. Some may be gone again."""
    updated: set[str] = set()
    """Files that it changed in place."""
    deleted: set[str] = set()
    examined: set[str] = set()
    """Files whose size and time a configuring CMake asked for."""
    used_network: bool = False
    downloaded: set[str] = set()
    """The files that may hold what came over the network."""
    unwatched: str = ""
    """Why some of what it did is unknown."""

    @property
    def written(self) -> set[str]:
        return self.created | self.updated

    def inputs_of_a_script(self) -> set[str]:
        """Return the inputs, with the variables that libc reads unseen. Those matter to `sort`, but to no compiler."""
        return self.inputs.union(_READ_BY_LIBC)


class LogReader:
    """A reader of one watched command's logs, for use after the command has ended."""

    def __init__(self, watcher: Watcher, states: InputStates, folders: Iterable[Path] = ()) -> None:
        """Prepare to read. If one of `folders` is a link, paths in it are named through the link, as in the project."""
        self._watcher, self._states = watcher, states
        self._names = PathNames(states, folders)
        self._search_path = {os.path.normpath(each) for each in states.env.get("PATH", "").split(":") if each}
        self._missing: set[str] = set()
        self._found: set[str] = set()
        self._rewritten_sources: set[str] = set()
        self.touched: set[str] = set()
        """The paths that the jobs read so far have written or deleted."""

    def jobs(self) -> Iterator[ObservedJob]:
        parse = functools.lru_cache(_SHARED_EVENTS)(self._parse)
        for log in self._watcher.logs():
            events = log.read_bytes()
            self._names.notice_tools(events)
            job = ObservedJob(unwatched=self._watcher.incomplete)
            self._read(job, map(parse, self._with_traces(job, dict.fromkeys(events.split(b"\0")[:-1]))))
            if log.name != MAIN_JOB:
                job.downloaded = job.written if job.used_network else set()
            else:  # CMake opens a file, and then connects to fill it
                opened = (found[1] for found in _DOWNLOAD.finditer(events)) if job.used_network else ()
                job.downloaded = {self._names.written(os.fsdecode(path)) for path in opened}
                job.unwatched = job.unwatched or ("" if events else "it did not load the library that watches it")
            self.touched.update(job.created, job.updated, job.deleted)
            sources = (path for path in job.updated & job.read if not self._names.is_in_build_folder(path))
            self._rewritten_sources.update(
                CONTENT + display_path(path, self._states.root) for path in sources if not _TOOLS_RECORD.search(path)
            )
            yield job

    def recover(self) -> tuple[list[ObservedJob], set[str], set[str]]:
        """Return the jobs of a command that was killed, the files that they created, and those that they updated.

        A file that changed well after the last event may have been edited since, and is left out.
        """
        jobs = list(self.jobs())
        end = max((log.stat().st_mtime_ns for log in self._watcher.logs()), default=0) + _LAST_WRITE_NS
        created = {path for job in jobs for path in job.created if not changed_since(path, end)}
        return jobs, created, {path for job in jobs for path in job.updated if not changed_since(path, end)}

    def states(self, keys: Collection[str], began_ns: int, before: Mapping[str, str] | None = None) -> dict[str, str]:
        """Return the state of each input. One that another process changed during the command is CHANGED_IN_USE.

        Given the states `before` the command, so is a source that it changed itself after reading it.
        """
        states = self._states.of(keys)
        if before is not None:
            rewritten = self._rewritten_sources & states.keys()
            states |= {key: inputs.CHANGED_IN_USE for key in rewritten if before.get(key) != states[key]}
        for key, state in states.items():
            if key[0] in inputs.PATH_KINDS and self._changed_meanwhile(key, state, began_ns):
                states[key] = inputs.CHANGED_IN_USE
        return states

    def _changed_meanwhile(self, key: str, state: str, began_ns: int) -> bool:
        path = self._states.path(key)
        if key[0] == LISTING:
            entries = self._states.listing(path) if state != ABSENT and changed_since(path, began_ns) else []
            return any(changed_since(each, began_ns) and self._is_others_file(each) for each in entries)
        if key in (self._found if state == ABSENT else self._missing):
            return not self._is_touched(path) and key not in (self._missing if state == ABSENT else self._found)
        return key[0] == CONTENT and changed_since(path, began_ns) and self._is_others_file(path)

    def _is_others_file(self, path: str) -> bool:
        return os.path.isfile(path) and not self._is_touched(path) and not self._names.is_in_build_folder(path)

    def _is_touched(self, path: str) -> bool:
        return path in self.touched or os.path.realpath(path) in self.touched or self._names.is_in_build_folder(path)

    def _read(self, job: ObservedJob, events: Iterable[_Event]) -> None:
        paths: dict[str, str] = {}
        origins: dict[str, str] = {}  # for each written file, the user's file that it was renamed or copied from
        source = ""
        for letter, path, keys in events:
            paths.update(keys)
            if letter in "RS" and path:
                job.read.add(path)
                source = path
            elif letter in "DF" and path:
                job.deleted.add(path)
                source = path if letter == "F" else source
            elif letter in _WRITES and path:
                origin = origins.get(source) or ("" if self._is_made(job, source) else source)
                origins |= dict.fromkeys(_note_write(job, letter, path), origin)
                source = ""
            elif letter == "T" and path:
                job.examined.add(path)
            elif letter == "J":
                job.name = path
            elif letter == "C":
                job.used_network = True
            elif letter == "U":
                job.unwatched = f"{path} cannot be watched"
        moved = {path for path, origin in origins.items() if origin in job.deleted}  # these are still the user's
        job.created -= moved
        job.updated |= moved
        own = job.created | (job.deleted | job.updated) - job.read
        job.inputs = {key for key, path in paths.items() if path not in own}
        job.inputs.difference_update([EXISTENCE + key[1:] for key in job.inputs if key[0] == CONTENT])
        if ENVIRONMENT in job.inputs:
            names = (
                name
                for path in job.read
                if self._names.is_in_project(path)
                for name in _names_in(path, _UPPER_CASE_NAME)
            )
            job.inputs.update(VARIABLE + name for name in inputs.session_variables(names))

    def _is_made(self, job: ObservedJob, path: str) -> bool:
        return path in job.created or path in self.touched or self._names.is_in_build_folder(path)

    def _with_traces(self, job: ObservedJob, events: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the events, replacing each that names an strace log with the accesses in that log."""
        for event in events:
            if not event.startswith(b"O"):
                yield event
                continue
            from doit_cross.system.tracing import FileAccesses

            name, cwd = os.fsdecode(event[1 : 1 + len(MAIN_JOB)]), os.fsdecode(event[1 + len(MAIN_JOB) :])
            seen, trace = FileAccesses(cwd), self._watcher.folder / f"{name}.strace"
            if trace.exists():
                with trace.open("rb") as lines:
                    seen.read_strace(lines)
            if not seen.programs:
                job.unwatched = "it runs a static, Go or emulated program, and strace is not at hand to watch that"
            yield b"E"
            probes = (("Q" if os.path.isfile(path) else "P", path) for path in seen.probed)
            others = (("R", seen.read), ("L", seen.listed), ("W", seen.written))
            for letter, path in (*probes, *((letter, path) for letter, paths in others for path in paths)):
                yield os.fsencode(letter + path)

    def _parse(self, event: bytes) -> _Event:
        letter, text = chr(event[0]), os.fsdecode(event[1:])
        if letter in "VE":
            return letter, "", _variable_keys([text]) if letter == "V" else {ENVIRONMENT: ""}
        if letter not in _KINDS and letter not in _WRITES:
            return letter, text, {}
        path = self._names.written(text) if letter in _WRITES else self._names.read(text)
        if not path or letter in _WRITES:
            return letter, path, {}
        return letter, path, self._keys(letter, path, text)

    def _keys(self, letter: str, path: str, spelling: str) -> dict[str, str]:
        root, keys = self._states.root, {}
        folder, name = os.path.split(path)
        if letter in "MPQ" and folder in self._search_path:
            # What counts is the program that a search finds, not the folders that it passed.
            keys[PROGRAM + name] = ""
            if letter == "M":
                return keys
        if letter == "K":
            keys |= {LINK + display_path(link, root): link for link in self._names.links_on(spelling)}
        elif letter == "G" and (top := self._names.work_tree(path)):
            return {inputs.MODIFIED + display_path(top, root): ""}
        elif letter == "S":
            keys |= _variable_keys(_names_in(path, _SHELL_VARIABLE))
            keys |= {ENVIRONMENT: ""} if _COMPUTED_VARIABLE.search(_start_of(path)) else {}
        elif letter == "M":
            path = self._names.first_missing(path)
        kind = _KINDS[letter]
        if kind != EXISTENCE or not self._names.leads_to_project(path):
            key = kind + display_path(path, root)
            keys[key] = path
            if letter in "MRS":
                (self._missing if letter == "M" else self._found).add(key)
        return keys


def _note_write(job: ObservedJob, letter: str, path: str) -> list[str]:
    """Add a write to the job. Return the paths that it wrote, which are many if it renamed a folder."""
    paths = [path, *_all_below(path)] if letter == "N" else [path]
    for each in paths:
        if each not in job.created:
            (job.updated if letter == "A" or each in job.read else job.created).add(each)
    return paths


def _variable_keys(names: Iterable[str]) -> dict[str, str]:
    return {VARIABLE + name: "" for name in names if name and not inputs.IGNORED_VARIABLES.fullmatch(name)}


def _start_of(path: str) -> bytes:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_SCRIPT_BYTES)
    except OSError:
        pass
    return b""


def _names_in(path: str, pattern: re.Pattern[bytes]) -> set[str]:
    return {name.decode() for name in set(pattern.findall(_start_of(path)))}


def _all_below(folder: str) -> list[str]:
    if os.path.islink(folder):
        return []
    return [os.path.join(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files)]
