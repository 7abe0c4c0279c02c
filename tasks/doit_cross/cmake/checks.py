"""Keeping the answers of CMake's checks from one configure to the next.

CMake still writes each check's small project, as in a clean run. Only the commands that it then starts in that folder
are answered from the record: if the folder's files, the command, and all that it was seen to use are the same.
`observe/preload/checks.c` asks for each, and describes the packets.
"""

import contextlib
import hashlib
import os
import re
import stat
import time
import zlib
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.cmake.configured import CHECKS
from doit_cross.config.resolved import Build
from doit_cross.observe.inputs import CHANGED_IN_USE, EXISTENCE, PATH_KINDS, InputStates
from doit_cross.observe.logs import LogReader, ObservedJob
from doit_cross.observe.questions import LARGEST_PACKET, answering
from doit_cross.observe.watcher import MAIN_JOB, HostTools, Watcher
from doit_cross.state.digests import ABSENT, FOLDER
from doit_cross.state.session import Session
from doit_cross.system.files import changed_since, display_path, is_within, read_or_empty
from doit_cross.system.secrets import redact_bytes

_VARIABLE = "DOIT_CROSS_WATCH_CHECKS"
_ASK, _KNOWN, _RECORD, _RUN = b"?", b"K", b"R", b"-"
_CHECKS_FOLDER = re.compile(r".*/CMakeFiles/(CMakeScratch/TryCompile-\w+|CMakeTmp|[^/]+/CompilerId\w+)")
_RANDOM_NAME = re.compile(rb"cmTC_[0-9a-f]{5}|TryCompile-\w{6}")
_PASSING_TROUBLE = re.compile(
    rb"(?i)no space left|quota exceeded|cannot allocate|out of memory|memory exhausted|temporarily unavailable"
    rb"|too many open files|input/output error|text file busy|killed|(to|with) signal|interrupted|internal compiler"
    rb"|signal terminated"
)
_SOURCES = (".c", ".C", ".cc", ".cpp", ".cxx", ".cu", ".m", ".mm", ".S")
_DIFFERS_EACH_TIME = re.compile(rb"__((BASE_)?FILE|DATE|TIME|TIMESTAMP)__")
"""A check's source lies in a folder with a random name."""
_MOST_BYTES = 16 << 20


class Answer(Struct, array_like=True, gc=False):
    """What one command of a check used and gave. CMake's random names are blanked out in it."""

    inputs: list[int]
    """Indexes into `Answers.inputs`."""
    status: int
    output: bytes
    """The standard output, a NUL, and the standard error."""
    files: list[tuple[bytes, int, bytes]]
    """The name, mode and compressed content of each file that it left."""

    @property
    def size(self) -> int:
        return 8 * len(self.inputs) + len(self.output) + sum(len(content) for _, _, content in self.files)


class Answers(Struct):
    """One variant's answers, by a hash of their commands. The latest to be used come last."""

    inputs: list[tuple[str, str]] = []
    """Keys with their states. Most are shared by all checks."""
    commands: dict[str, Answer] = {}


class _Question(NamedTuple):
    folder: str
    names: set[bytes]
    """The random names that CMake chose this time."""
    anywhere: str
    """The hash that a command is kept under if it reads nothing in its folder, as `ninja --version` does."""
    here: str
    began: int


class Checks:
    """The keeper of answers for one run of CMake."""

    def __init__(self, session: Session, build: Build, watcher: Watcher, env: Mapping[str, str]) -> None:
        self._session, self._build, self._watcher = session, build, watcher
        self._states = InputStates(session, env, lambda _: False)
        self._usual_variables = {os.fsencode(f"{name}={value}") for name, value in self._states.env.items()}
        self._reader = self._new_reader()
        self._answers = session.store.read(CHECKS, build.name, Answers) or Answers()
        self._indexes = {each: index for index, each in enumerate(self._answers.inputs)}
        self._running: dict[bytes, _Question] = {}
        self._has_news = False
        self.inputs: dict[str, str] = {}
        """The inputs of the commands that were answered, with their states."""

    @contextlib.contextmanager
    def answering(self) -> Iterator[dict[str, str]]:
        """Answer during the block, and yield the variables that CMake needs to ask."""
        if self._session.service(HostTools).problem:
            yield {}
            return
        with answering(self._answer) as address:
            yield {_VARIABLE: address}
        # Nothing is kept of a configure that failed, since the next must try anew what may have made it fail.
        if self._has_news:
            self._session.store.write(CHECKS, self._build.name, self._pruned(), only_here=True)

    def _new_reader(self) -> LogReader:
        return LogReader(self._watcher, self._states, [self._build.folder])

    def _answer(self, packet: bytes) -> bytes:
        if not packet.startswith(_ASK):
            self._keep(packet[2:], status=packet[1])
            return _RUN
        real_folder, program, count, *rest = packet[1:-1].split(b"\0")
        folder = self._reader.names.written(os.fsdecode(real_folder))
        if not (_CHECKS_FOLDER.fullmatch(folder) and is_within(folder, self._build.folder)):
            return _RUN
        argv, variables = rest[: int(count)], set(rest[int(count) :])
        # The variables that it asks for are among its inputs. Only those that the project changed are not seen there.
        changed = sorted(each for each in variables ^ self._usual_variables if self._counts(each))
        command = b"\0".join([real_folder, program, count, *argv, *changed])
        names = set(_RANDOM_NAME.findall(command))
        anywhere = _hash(command)
        if known := self._repeat(anywhere, folder, names):
            return known
        here = _hash(b"\0".join([command, *_contents(folder)]))
        if known := self._repeat(here, folder, names):
            return known
        job = f"c{len(self._running):0{len(MAIN_JOB) - 1}x}"
        log = self._watcher.folder / job
        log.write_bytes(b"J" + program + b"\0")
        self._running[job.encode()] = _Question(folder, names, anywhere, here, time.time_ns())
        return _RECORD + job.encode()

    def _counts(self, variable: bytes) -> bool:
        return self._states.counts(os.fsdecode(variable.partition(b"=")[0]))

    def _repeat(self, key: str, folder: str, names: set[bytes]) -> bytes:
        """Put a command's files in place and return its packet, or nothing if it has no answer that still holds."""
        commands = self._answers.commands
        if (answer := commands.get(key)) is None:
            return b""
        inputs = dict(map(self._answers.inputs.__getitem__, answer.inputs))
        if self._states.of(inputs) != inputs:
            return b""
        for name, mode, content in answer.files:
            path = os.path.join(os.fsencode(folder), _filled(name, names))
            with open(path, "wb") as file:
                file.write(zlib.decompress(content))
            os.chmod(path, mode)
        commands[key] = commands.pop(key)
        self.inputs |= inputs
        return _KNOWN + bytes([answer.status]) + _filled(answer.output, names)

    def _keep(self, name: bytes, status: int) -> None:
        """Record a command that has just ended, if another run with the same inputs must give the same."""
        question, log = self._running[name], self._watcher.folder / name.decode()
        folder, job = question.folder, self._job(log.read_bytes())
        left = [path for path in job.written if os.path.lexists(path)]
        if question.names:  # CMake removes such a folder, and looks only at the program
            left = [path for path in left if not is_within(path, f"{folder}/CMakeFiles")]
        if self._watcher.incomplete or not _is_plain(job, left, folder):
            return
        if any(_DIFFERS_EACH_TIME.search(read_or_empty(path)) for path in job.opened if path.endswith(_SOURCES)):
            return
        output = b"\0".join(read_or_empty(f"{log}.{stream}") for stream in ("out", "err"))
        if output.count(b"\0") > 1 or len(output) + 2 > LARGEST_PACKET or (status and not _is_refusal(output)):
            return
        files = {path: read_or_empty(path) for path in left if not _is_ninjas(path)}
        if any(redact_bytes(text) != text for text in (output, *files.values())):  # CI caches the state folder
            return
        inside = {key for key in job.inputs if key[0] in PATH_KINDS and is_within(self._states.path(key), folder)}
        inputs = self._reader.states(job.inputs_of_a_script() - inside, question.began)
        others = job.read - job.written - job.deleted
        if CHANGED_IN_USE in inputs.values() or any(changed_since(path, question.began) for path in others):
            return
        has_written = any(is_within(path, folder) for path in job.written)
        uses_folder = has_written or inside - {EXISTENCE + display_path(folder, self._states.root)}
        key = question.here if uses_folder else question.anywhere
        packed = [_packed(path, content) for path, content in files.items()]
        self._answers.commands.pop(key, None)
        self._answers.commands[key] = Answer(list(map(self._index, inputs.items())), status, _blanked(output), packed)
        self._has_news = True

    def _job(self, events: bytes) -> ObservedJob:
        job = self._reader.job(events)
        # The reader remembers which folders were missing, and CMake may have made one since.
        if any(self._states.state(key, ()) == FOLDER for key in job.missing & job.inputs):
            self._reader = self._new_reader()
            job = self._reader.job(events)
        self._reader.note_inputs(dict.fromkeys(job.missing & job.inputs, ABSENT))
        return job

    def _index(self, state: tuple[str, str]) -> int:
        if state not in self._indexes:
            self._indexes[state] = len(self._answers.inputs)
            self._answers.inputs.append(state)
        return self._indexes[state]

    def _pruned(self) -> Answers:
        """Return the latest answers that fit the limit, with only their own inputs."""
        kept, room = [], _MOST_BYTES
        for key, answer in reversed(self._answers.commands.items()):
            if answer.size <= room:
                kept.append((key, answer))
                room -= answer.size
        used = sorted({index for _, answer in kept for index in answer.inputs})
        places = {index: place for place, index in enumerate(used)}
        commands = {key: replace(each, inputs=[places[index] for index in each.inputs]) for key, each in kept[::-1]}
        return Answers([self._answers.inputs[index] for index in used], commands)


def _is_plain(job: ObservedJob, left: list[str], folder: str) -> bool:
    """Return whether all of a job was seen, and its only effect is the files that it left in `folder`."""
    if job.unwatched or job.traced_programs or job.connected or job.bound:
        return False
    if job.deleted - job.created or job.rewritten - job.written:
        return False
    return all(os.path.dirname(path) == folder and stat.S_ISREG(os.lstat(path).st_mode) for path in left)


def _is_refusal(output: bytes) -> bool:
    """Return whether a command failed for its input. One that was killed may say nothing."""
    return b"error:" in output and not _PASSING_TROUBLE.search(output)


def _contents(folder: str) -> Iterator[bytes]:
    """Yield the name, size and content of each file below a folder."""
    with os.scandir(folder) as listing:
        entries = sorted(listing, key=lambda entry: entry.name)
    for entry in entries:
        if entry.is_dir(follow_symlinks=False):
            yield from _contents(entry.path)
        elif not _is_ninjas(entry.path):
            with open(entry.path, "rb", buffering=0) as file:
                content = file.read()
            yield from (os.fsencode(entry.path), b"%d" % len(content), content)


def _is_ninjas(path: str) -> bool:
    return os.path.basename(path).startswith(".ninja_")


def _packed(path: str, content: bytes) -> tuple[bytes, int, bytes]:
    name = _blanked(os.fsencode(os.path.basename(path)))
    return name, stat.S_IMODE(os.stat(path).st_mode), zlib.compress(content, 1)


def _hash(text: bytes) -> str:
    return hashlib.sha256(_blanked(text)).hexdigest()


def _blank(name: bytes) -> bytes:
    return name[:-5] + b"?????" if name.startswith(b"cmTC") else name[:-6] + b"??????"


def _blanked(text: bytes) -> bytes:
    return _RANDOM_NAME.sub(lambda found: _blank(found[0]), text)


def _filled(text: bytes, names: set[bytes]) -> bytes:
    for name in names:
        text = text.replace(_blank(name), name)
    return text
