"""Reading the preload library's logs into what each job read and wrote. preload/preload.h lists the events."""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path

from msgspec import Struct

from doit_cross.observe import inputs
from doit_cross.observe.inputs import CONTENT, ENVIRONMENT, EXISTENCE, LINK, LISTING, PROGRAM, VARIABLE, InputStates
from doit_cross.observe.paths import PathNames
from doit_cross.observe.watcher import MAIN_JOB, PART, Watcher
from doit_cross.state.digests import ABSENT
from doit_cross.state.file_state import all_below
from doit_cross.system.files import changed_since, display_path, is_within, read_or_empty

_KINDS = dict.fromkeys("RSQX", CONTENT) | {"L": LISTING} | dict.fromkeys("PMTGK", EXISTENCE)
_WRITES = "WAaIiHDFN"
_SHELL_VARIABLE = re.compile(rb"(?:\$[{(]*#?| -v +|printenv +)([A-Za-z_]\w*)")
_ARITHMETIC_VARIABLE = re.compile(rb"\b(?=[^\n]{0,200}\)\))([A-Za-z_]\w*)")
_ALL_VARIABLES = re.compile(
    rb"\$\{!|\\\$\{?\$|compgen|(?:^|[\s;&|(`])(?:export|set|declare|typeset|readonly)(?: +-[px]+)? *(?:$|[|>;)`])"
    rb"|\beval +\"?(?:\$\(|`)|(?:declare|typeset|local) +-n|\| *(?:ba|da)?sh\b|[\s=]~/|cmake\S* +-E +environment",
    re.MULTILINE,
)
"""Shell code that computes a variable's name, runs code that is not in its text, or lists all variables."""
_UPPER_CASE_NAME = re.compile(rb"\b[A-Z][A-Z0-9_]+\b")
_DOWNLOAD = re.compile(rb"(?<=\0)[WAaIi]([^\0]+)\0(?:(?![WAaIi]|C(?:tcp|udp))[^\0]++\0)*+C(?:tcp|udp)")
_PART = re.compile(rf"(?<=\0){PART}({PART}[0-9a-f]{{15}})\0".encode())
_TOOLS_RECORD = re.compile(r"/(\.git/|CMakeFiles/|CMakeCache\.txt$|\.ninja_\w+$)")
_LAST_WRITE_NS = 5 * 10**9
_SCRIPT_BYTES = 1 << 20
_MOST_LINKS = 40
_SHARED_EVENTS = 10_000  # several times what one compile logs; most of the rest are of one job alone
_PIECE = 1 << 16
_LARGE_LOG = 2 << 20  # the events of such a log would only push the shared ones out
_READ_BY_LIBC = tuple(VARIABLE + name for name in ("LANG", "LC_ALL", "LC_COLLATE", "LC_CTYPE", "TZ", "LD_LIBRARY_PATH"))
_Event = tuple[str, str, dict[str, str], tuple[str, ...]]
"""An event's letter, its path or text, the inputs that it stands for, each with its path, and those of them whose files
it found or missed."""
KnownEvents = dict[bytes, _Event]


class ObservedJob(Struct):
    """The files and variables that one command and its children used. Paths are absolute."""

    name: str = ""
    """The make target or shell command that it ran."""
    uses: set[str] = set()
    """The keys that it used before it replaced or deleted their paths; see `inputs.py`."""
    inputs: set[str] = set()
    """Those of `uses` that a step depends on. A file that the job wrote is left out, unless the job read it first."""
    found: set[str] = set()
    missing: set[str] = set()
    """The keys whose files it read, and those that it looked for in vain."""
    read: set[str] = set()
    loaded: set[str] = set()
    """The programs and libraries among `read`."""
    opened: set[str] = set()
    """The files that it read or examined as data."""
    statted: set[str] = set()
    created: set[str] = set()
    """Files and folders that it made or replaced without reading them first. Some may be gone again."""
    updated: set[str] = set()
    """Files that it changed in place."""
    emptied: set[str] = set()
    """The paths whose whole content is its own."""
    appended: set[str] = set()
    rewritten: set[str] = set()
    """The paths that it changed in any way but by appending."""
    deleted: set[str] = set()
    moved: set[str] = set()
    """The paths that it renamed, and had not made."""
    examined: set[str] = set()
    """Files whose size and time a configuring CMake asked for."""
    bound: set[str] = set()
    connected: set[str] = set()
    reports: list[str] = []
    """What sanitizers reported in any of its processes."""
    traced_programs: dict[str, bool] = {}
    """The programs that were started under strace, each with whether the kernel ran it."""
    downloaded: set[str] = set()
    """The files that may hold what came over the network."""
    unwatched: str = ""
    """Why some of what it did is unknown."""
    log: Path | None = None

    @property
    def used_network(self) -> bool:
        return any(address.startswith(("tcp:", "udp:")) for address in self.connected)

    @property
    def ran_sccache(self) -> bool:
        return any(path.endswith("/sccache") for path in self.loaded)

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
        self.names = PathNames(states, folders)
        self.climbed_to: set[str] = set()
        """The paths outside the project that were reached from inside it."""
        self._search_path = {os.path.normpath(each) for each in states.env.get("PATH", "").split(":") if each}
        self._search_path -= {each for each in self._search_path if self.names.is_in_project(each)}  # data lies there
        self._missing: set[str] = set()
        self._found: set[str] = set()
        self._rewritten_sources: set[str] = set()
        self.touched: set[str] = set()
        """The paths that the jobs read so far have written or deleted."""

    @functools.cached_property
    def _parsed(self) -> Callable[[bytes], _Event]:
        return functools.lru_cache(_SHARED_EVENTS)(self._parse)

    def jobs(self) -> Iterator[ObservedJob]:
        for log in self._watcher.logs():
            events = log.read_bytes()
            job = self.job(events)
            job.log = log
            job.unwatched = job.unwatched or self._watcher.incomplete
            if log.name != MAIN_JOB:
                job.downloaded = job.written if job.used_network else set()
            else:  # CMake opens a file, and then connects to fill it
                opened = (found[1] for found in _DOWNLOAD.finditer(events)) if job.used_network else ()
                job.downloaded = {self.names.written(os.fsdecode(path)) for path in opened}
                job.unwatched = job.unwatched or ("" if events else "it did not load the library that watches it")
            del events
            self._found |= job.found
            self._missing |= job.missing
            self.touched.update(job.created, job.updated, job.deleted)
            sources = (path for path in job.updated & job.read if not self.names.is_in_build_folder(path))
            self._rewritten_sources.update(
                CONTENT + display_path(path, self._states.root) for path in sources if not _TOOLS_RECORD.search(path)
            )
            yield job

    def job(self, log: bytes, known: KnownEvents | None = None) -> ObservedJob:
        """Read the events of one job, with those of the compilers that it started.

        Readers with the same folders and variables may share `known`.
        """
        log = _PART.sub(lambda found: self._part(found[1]), log) if f"\0{PART}".encode() in log else log
        self.names.notice_tools(log)
        job = ObservedJob()
        events: Iterable[bytes] = _events_in(log)
        if b"\0Y" in log or b"\0O" in log or log.startswith(b"O"):
            events = _through_own_links(self._with_traces(job, events))
        else:
            events = dict.fromkeys(events) if len(log) < _LARGE_LOG else _without_repeats(events)
        if known is not None:
            self._read(job, (known.get(event) or self._parse_into(known, event) for event in events))
        else:
            self._read(job, map(self._parsed if len(log) < _LARGE_LOG else self._parse, events))
        return job

    def parts(self, job: ObservedJob) -> Iterator[ObservedJob]:
        """Yield what a job did outside its compilers, and then what each of those did. Yield nothing if it ran none."""
        log = read_or_empty(job.log) if job.log else b""
        if names := _PART.findall(log):
            yield self.job(_PART.sub(b"", log))
            yield from (self.job(self._part(name)) for name in names)

    def _part(self, name: bytes) -> bytes:
        with open(f"{self._watcher.folder}/{name.decode()}", "rb", buffering=0) as file:
            return file.read()

    def note_inputs(self, states: Mapping[str, str]) -> None:
        """Hear of inputs that no log holds, with the states in which they were used."""
        self._found.update(key for key, state in states.items() if state != ABSENT and key[0] == CONTENT)
        self._missing.update(key for key, state in states.items() if state == ABSENT and key[0] == EXISTENCE)

    def count_as_created(self, job: ObservedJob, paths: Iterable[str]) -> None:
        """Take these paths, if the job replaced them whole, as its products even though it opened the old files."""
        replaced = job.emptied.intersection(paths) & job.updated
        job.updated -= replaced
        job.created |= replaced
        self._rewritten_sources.difference_update(CONTENT + display_path(path, self._states.root) for path in replaced)

    def recover(self) -> tuple[list[ObservedJob], set[str], set[str]]:
        """Return the jobs of a command that was killed, the files that they created, and those that they updated.

        A file that changed well after the last event may have been edited since, and is left out.
        """
        jobs = list(self.jobs())
        end = max((log.stat().st_mtime_ns for log in self._watcher.folder.glob("*")), default=0) + _LAST_WRITE_NS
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
        if key[0] != CONTENT or not changed_since(path, began_ns) or not self._is_others_file(path):
            return False
        # A source may have been edited and restored, mtime and all.
        return self.names.is_in_project(path) or not self._states.session.digests.was_only_linked(path, began_ns)

    def _is_others_file(self, path: str) -> bool:
        return os.path.isfile(path) and not self._is_touched(path) and not self.names.is_in_build_folder(path)

    def _is_touched(self, path: str) -> bool:
        return path in self.touched or os.path.realpath(path) in self.touched or self.names.is_in_build_folder(path)

    def _read(self, job: ObservedJob, events: Iterable[_Event]) -> None:
        paths: dict[str, str] = {}
        origins: dict[str, str] = {}  # for each written file, the user's file that it was renamed or copied from
        source = ""
        for letter, path, keys, proven in events:  # this runs some 200 times for the smallest compile
            if path not in job.emptied and path not in job.deleted:
                paths |= keys
            if letter == "M":
                job.missing.update(proven)
            elif letter in "PKVLG":
                continue
            elif letter in "RSX" and path:
                job.read.add(path)
                job.found.update(proven)
                (job.loaded if letter == "X" else job.opened).add(path)
                source = source if letter == "X" else path
            elif letter in "DF" and path:
                if letter == "F" and path not in job.emptied:
                    job.moved.add(path)
                job.deleted.add(path)
                source = path if letter == "F" else source
            elif letter == "H" and path:
                job.rewritten.add(path)
            elif letter in _WRITES and path:
                origin = origins.get(source) or ("" if self._is_made(job, source) else source)
                origins |= dict.fromkeys(_note_write(job, letter, path), origin)
                source = ""
            else:
                _note_other(job, letter, path)
        moved = {path for path, origin in origins.items() if origin in job.deleted}  # these are still the user's
        job.created -= moved
        job.updated |= moved
        own = job.created | (job.deleted | job.updated) - job.read
        job.inputs = {key for key, path in paths.items() if path not in own}
        job.inputs.difference_update([EXISTENCE + key[1:] for key in job.inputs if key[0] == CONTENT])
        job.uses = set(paths)
        if ENVIRONMENT in job.inputs:
            files = (path for path in job.read if self.names.is_in_project(path) and os.path.isfile(path))
            digests = self._states.session.digests.of_all(files)
            named = set[str]().union(*(_session_keys(path, digest) for path, digest in digests.items()))
            job.inputs |= named
            job.uses |= named

    def _is_made(self, job: ObservedJob, path: str) -> bool:
        return path in job.created or path in self.touched or self.names.is_in_build_folder(path)

    def _with_traces(self, job: ObservedJob, events: Iterable[bytes]) -> Iterator[bytes]:
        """Yield the events, replacing each that names an strace log with the accesses in that log."""
        for event in events:
            if not event.startswith(b"O"):
                yield event
                continue
            from doit_cross.observe.strace import REFUSED, strace_events

            name, cwd = os.fsdecode(event[1 : 1 + len(MAIN_JOB)]), os.fsdecode(event[1 + len(MAIN_JOB) :])
            has_started = is_qemu = False
            yield b"E"
            with contextlib.suppress(FileNotFoundError), (self._watcher.folder / f"{name}.strace").open("rb") as lines:
                for letter, text in strace_events(lines, cwd):
                    if letter in ("X", REFUSED):
                        job.traced_programs[os.path.normpath(text)], has_started = letter == "X", True
                        is_qemu = os.path.basename(text).startswith("qemu-")
                    is_qemus = is_qemu and letter in "RQ" and self.names.read(text) in job.loaded
                    yield os.fsencode(("X" if is_qemus else letter) + text)  # qemu reads the program that it runs
            if not has_started:
                job.unwatched = "it runs a static, Go or emulated program, and strace is not at hand to watch that"

    def _parse_into(self, known: KnownEvents, event: bytes) -> _Event:
        """Parse an event, and keep the result if no file's state has a part in it."""
        letter, parsed = chr(event[0]), self._parse(event)
        is_search = letter == "M" and os.path.dirname(os.fsdecode(event[1:])) in self._search_path
        if (letter in "VXP" or is_search) and b"/.." not in event and len(known) < _SHARED_EVENTS:
            known[event] = parsed
        return parsed

    def _parse(self, event: bytes) -> _Event:
        letter, text = chr(event[0]), os.fsdecode(event[1:])
        if letter in "VE":
            return letter, "", self._variable_keys([text]) if letter == "V" else {ENVIRONMENT: ""}, ()
        if letter == "$":
            return letter, "", self._shell_keys(event[1:]), ()
        if letter not in _KINDS and letter not in _WRITES:
            return letter, text, {}, ()
        path = self.names.written(text) if letter in _WRITES else self.names.read(text)
        if not path or letter in _WRITES:
            return letter, path, {}, ()
        if "/.." in text and is_within(text, self._states.root) and not is_within(path, self._states.root):
            self.climbed_to.add(path)
        path = sys.intern(path)  # a link of 20,000 objects has several events for each
        keys = {sys.intern(key): each for key, each in self._keys(letter, path, text).items()}
        return letter, path, keys, tuple(key for key in keys if key[0] == (EXISTENCE if letter == "M" else CONTENT))

    def _keys(self, letter: str, path: str, spelling: str) -> dict[str, str]:
        root, keys = self._states.root, {}
        folder, name = os.path.split(path)
        if letter in "MPQ" and folder in self._search_path:
            # What counts is the program that a search finds, not the folders that it passed.
            keys[PROGRAM + name] = ""
            if letter == "M":
                return keys
        if letter in "RQL" and self.names.leads_to_kernel(path):  # only where the links lead counts
            return keys | self._link_keys(spelling)
        if letter == "K":
            keys |= self._link_keys(spelling)
        elif letter == "G" and (top := self.names.work_tree(path)):
            return {inputs.MODIFIED + display_path(top, root): ""}
        elif letter == "S":
            keys |= self._shell_keys(_start_of(path))
        elif letter == "M":
            path = self.names.first_missing(path)
        kind = _KINDS[letter]
        if kind != EXISTENCE or not self.names.leads_to_project(path):
            keys[kind + display_path(path, root)] = path
        return keys

    def _link_keys(self, spelling: str) -> dict[str, str]:
        return {LINK + display_path(link, self._states.root): link for link in self.names.links_on(spelling)}

    def _shell_keys(self, code: bytes) -> dict[str, str]:
        """A shell never calls getenv, so the variables that its code names count."""
        names, reads_all = _shell_variables(code)
        return self._variable_keys(names) | ({ENVIRONMENT: ""} if reads_all else {})

    def _variable_keys(self, names: Iterable[str]) -> dict[str, str]:
        return {VARIABLE + name: "" for name in names if name and self._states.counts(name)}


@functools.lru_cache(64)  # a suite's scripts include the same few files
def _shell_variables(code: bytes) -> tuple[set[str], bool]:
    sums = b"\n".join(line for line in code.split(b"\n") if b"))" in line)
    return _names_in(code, _SHELL_VARIABLE) | _names_in(sums, _ARITHMETIC_VARIABLE), bool(_ALL_VARIABLES.search(code))


@functools.lru_cache(1024)
def _session_keys(path: str, digest: str) -> set[str]:
    """Return the keys of the session's variables that a file names. The digest tells its versions apart."""
    return {VARIABLE + name for name in inputs.session_variables(_names_in(_start_of(path), _UPPER_CASE_NAME))}


def _events_in(log: bytes) -> Iterator[bytes]:
    """Yield a log's events, splitting a piece at a time to save memory."""
    start = 0
    while (end := log.find(b"\0", start + _PIECE)) >= 0:
        yield from log[start:end].split(b"\0")
        start = end + 1
    yield from log[start:].split(b"\0")[:-1]


def _without_repeats(events: Iterable[bytes]) -> Iterator[bytes]:
    seen: set[int] = set()  # 64-bit hashes take a third of the events' memory
    for event in events:
        if hash(event) not in seen:
            seen.add(hash(event))
            yield event


def _note_write(job: ObservedJob, letter: str, path: str) -> list[str]:
    """Add a write to the job. Return the paths that it wrote, which are many if it renamed a folder."""
    paths = [path, *all_below(path)] if letter == "N" else [path]
    (job.appended if letter in "Aa" else job.rewritten).update(paths)
    if letter in "WN":
        job.emptied.update(paths)
    for each in paths:
        if each not in job.created:
            (job.updated if letter in "AI" or each in job.read else job.created).add(each)
    return paths


def _note_other(job: ObservedJob, letter: str, text: str) -> None:
    if letter == "Q" and text:
        job.statted.add(text)
        job.opened.add(text)
    elif letter == "T" and text:
        job.examined.add(text)
    elif letter == "J":
        job.name = text
    elif letter == "B":
        job.bound.add(text)
    elif letter == "C":
        job.connected.add(text)
    elif letter == "Z":
        job.reports.append(text)
    elif letter == "U":
        job.unwatched = f"{text} cannot be watched"


def _through_own_links(events: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the events with their paths led through the links that the job made, which may be gone by now."""
    links: dict[str, str] = {}
    target, source = "", ""
    for event in events:
        letter = chr(event[0])
        if letter == "Y":
            target = os.fsdecode(event[1:])
        if not (links or target) or not (letter in _KINDS or letter in _WRITES):
            yield event
            continue
        path = _followed(os.fsdecode(event[1:]), links, is_whole=letter not in "DFN" and not target)
        if letter == "W" and target:
            links[path], target = target, ""
        elif letter == "D":
            links.pop(path, None)
        elif letter == "F":
            source = path
        elif letter == "N":
            links.pop(path, None)
            links |= {path + each[len(source) :]: links.pop(each) for each in list(links) if is_within(each, source)}
        yield os.fsencode(letter + path)


def _followed(path: str, links: Mapping[str, str], *, is_whole: bool) -> str:
    done, waiting, passed = "", path.split("/")[::-1], 0
    while waiting:
        name = waiting.pop()
        if name in ("", "."):
            continue
        here = os.path.dirname(done).rstrip("/") if name == ".." and not os.path.islink(done) else f"{done}/{name}"
        if here in links and (waiting or is_whole) and (passed := passed + 1) < _MOST_LINKS:
            waiting += links[here].split("/")[::-1]
            done = "" if links[here].startswith("/") else done
        else:
            done = here
    return done or "/"


def _start_of(path: str) -> bytes:
    try:
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read(_SCRIPT_BYTES)
    except OSError:
        pass
    return b""


def _names_in(text: bytes, pattern: re.Pattern[bytes]) -> set[str]:
    return {name.decode() for name in set(pattern.findall(text))}
