"""Watching one attempt at a test: its log, its part in the journal, and the footprint that they give."""

import contextlib
import os
import socket
import tempfile
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.executor.context import READS_ENVIRON, SOURCE_SUFFIXES, BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.observe.footprint import DeviceUse, Footprint, FootprintReader, View
from doit_cross.observe.inputs import CONTENT, ENVIRONMENT, IMPLICIT_VARIABLES, VARIABLE
from doit_cross.observe.logs import LogReader, ObservedJob
from doit_cross.observe.watcher import MAIN_JOB, STACKS_VARIABLE, Watcher
from doit_cross.state.digests import ABSENT
from doit_cross.state.file_state import UNKNOWN, FileState
from doit_cross.state.journal import Journal
from doit_cross.state.undo import Change, Writer
from doit_cross.system.files import display_path, remove
from doit_cross.system.hosts import host_system

_LONGEST_SOCKET_FOLDER = 60
_LARGEST_REQUEST = 1 << 15


OnFootprint = Callable[[str, Footprint, int], None]
"""A callback that gets a test's name, its footprint and when it began."""


class Observed(NamedTuple):
    """What one attempt was seen to do."""

    job: ObservedJob
    footprint: Footprint
    doubt: str
    """Why a pass must not be cached, if there is a reason."""
    is_steady: bool


class JournalServer:
    """Hears from the library before each change, so that the journal saves the file first. preload.h has the format."""

    def __init__(self, journal: Journal) -> None:
        self.journal = journal
        self.watches: dict[str, TestWatch] = {}
        """The open ones, by token."""
        short = tempfile.gettempdir() if len(tempfile.gettempdir()) < _LONGEST_SOCKET_FOLDER else "/tmp"
        self.address = f"{tempfile.mkdtemp(prefix='doit-cross-', dir=short)}/journal"
        # Only Linux has packets on a local socket, and elsewhere there is no library to send any.
        self._kind = socket.SOCK_SEQPACKET if host_system.is_linux else socket.SOCK_STREAM
        self._listener = socket.socket(socket.AF_UNIX, self._kind)
        self._listener.bind(self.address)
        self._listener.listen(socket.SOMAXCONN)
        self._listener.settimeout(1)
        self._thread = threading.Thread(target=self._serve, daemon=True)
        self._is_closed = False
        self._thread.start()

    def close(self) -> None:
        self._is_closed = True
        with socket.socket(socket.AF_UNIX, self._kind) as waker, contextlib.suppress(OSError):
            waker.connect(self.address)
        self._thread.join()
        self._listener.close()
        remove(os.path.dirname(self.address))

    def _serve(self) -> None:
        while not self._is_closed:
            self.journal.show_life()
            with contextlib.suppress(OSError), self._listener.accept()[0] as connection:  # a timeout, or it was killed
                connection.settimeout(5)
                token, how, path, second, *_ = f"{os.fsdecode(connection.recv(_LARGEST_REQUEST))}\0\0\0".split("\0")
                # With no answer, the library ends the process before it changes anything.
                if (watch := self.watches.get(token)) and watch.answer(how, path, second):
                    connection.send(b".")


class TestWatch:
    """The watch on one attempt. Without a server there is no journal, and what the attempt writes stays."""

    def __init__(
        self,
        context: BuildContext,
        test: TestSpec,
        server: JournalServer | None,
        on_footprint: OnFootprint | None = None,
    ) -> None:
        self.on_device = DeviceUse()
        self.hidden: set[str] = set()
        """The files that a test in a sandbox is not given."""
        self._on_footprint = on_footprint
        self.began_ns = time.time_ns()
        self.sysroot = ""
        """The folder in which qemu looks first for each path."""
        self.caveat = ""
        """What to say whenever this pass is shown."""
        self.error: Exception | None = None
        """Why a file could not be saved."""
        self._expected: dict[str, int] = {}
        """The programs that were handed to `--wrapper`, each with the log's size at the last time."""
        self._context, self._test, self._server = context, test, server
        self._journal = server.journal if server else None
        self._writer = Writer(test.name, test.is_script)
        self._token = os.urandom(8).hex()
        self._watcher = Watcher(context.session, f"test.{self._token}")
        self.folder = self._watcher.folder
        self._variables: dict[str, str] | None = None
        self._events = bytearray()
        self._has_unannounced = False

    def variables(self) -> dict[str, str]:
        """Start the log, and return the variables that lead the library on this host to it and to the journal."""
        if self._variables is None:
            self._variables = self._watcher.start()
            if self._variables:
                self._variables[STACKS_VARIABLE] = str(self.folder)
            if not self._variables:
                self._prepare_for_unannounced(self._test)
            elif self._server:
                self._server.watches[self._token] = self
                self._variables["DOIT_CROSS_JOURNAL"] = f"{self._token}:{self._server.address}"
        return self._variables

    def note(self, letter: str, text: str) -> None:
        """Log an event of the test's that the library cannot see, such as a file that a device asked for."""
        self.note_all([(letter, text)])

    def note_all(self, events: Iterable[tuple[str, str]]) -> None:
        log = "\0".join(letter + text for letter, text in events)
        if log and self._variables:
            self._watcher.log(log[0], log[1:])
        elif log:
            self._events += os.fsencode(f"{log}\0")

    def expect_start(self, program: str) -> str:
        """Note that a wrapper is about to start a program. Return the log on this host, which must then show that."""
        log = self._watcher.folder / MAIN_JOB
        self._expected[os.path.realpath(program)] = log.stat().st_size if log.exists() else len(self._events)
        return str(log)

    def unstarted(self) -> Iterator[str]:
        """Yield the expected programs that did not start. An earlier event may be only a script's request for one."""
        for program, offset in self._expected.items():
            events = (self._watcher.read_main_log() or bytes(self._events))[offset:].split(b"\0")
            if not any(each[:1] == b"X" and os.path.realpath(os.fsdecode(each[1:])) == program for each in events):
                yield program

    @property
    def has_journal(self) -> bool:
        return self._journal is not None

    def announce(self, path: str) -> None:
        """Save a resolved path that we are about to change on the test's behalf."""
        if self._journal:
            self._journal.announce(self._writer, path)

    def was_made(self, path: str) -> bool:
        """Return whether a test of this run has created a path."""
        return bool(self._journal and self._journal.was_made(path))

    def has_created(self, path: str) -> bool:
        return bool(self._journal and self._journal.has_created(self._test.name, path))

    def answer(self, how: str, path: str, second: str) -> bool:
        """Do what the library asks for before a change. Return whether the change may go ahead."""
        assert self._journal
        resolved = self._context.paths.resolved
        try:
            if how == "t":
                self._prepare_for_unannounced(self._test)
            elif how == "c":
                self._journal.note_created(self._writer, resolved(path, follow=False))
            else:
                moves_to = resolved(second, follow=False) if how == "m" else ""
                self._journal.announce(self._writer, resolved(path, follow=how == "f"), moves_to=moves_to)
        except Exception as error:  # whatever it is, the server must go on
            self.error = error
        return self.error is None

    def from_outside(self, program: TestSpec, argv: tuple[str, ...], cwd: str, *, may_trace: bool) -> tuple[str, ...]:
        """Return the command for a program that the library cannot enter. It runs under strace, or else unwatched."""
        self._prepare_for_unannounced(program)
        self.note("X", os.path.join(cwd, program.argv[0]))
        if may_trace:
            return self._watcher.traced(argv, cwd)
        self.note("U", f"{os.path.basename(program.argv[0])}, which is static and looks for a debugger,")
        return argv

    def read(self) -> Observed:
        """Return what the attempt has done so far."""
        context, hidden, is_here = self._context, self.hidden, self._variables is not None
        reader = LogReader(self._watcher, View(context.session, {}), [context.build.folder])
        log = self._watcher.read_main_log()
        job = reader.job(bytes(self._events) + log, context.known_events)
        if is_here:
            job.unwatched = job.unwatched or self._watcher.incomplete or ("" if job.loaded else "it cannot be watched")
            self._add_variables(job)
        job.uses.difference_update(VARIABLE + name for name in self._test.env)
        changes, shared = self._changes(job)
        before = dict.fromkeys(hidden, FileState(ABSENT))
        view = View(context.session, before | {each.path: each.before for each in changes}, context.code_digest)
        footprints = FootprintReader(view, reader.names, context.paths, changes)
        footprint = self.on_device.added_to(footprints.read(job, self.began_ns, self.sysroot, reader.climbed_to))
        footprint = replace(footprint, is_joined=self.has_journal and not is_here)
        if self._on_footprint:
            self._on_footprint(self._test.name, footprint, self.began_ns)
        unsteady = footprints.unsteady or self.on_device.unsteady or min(shared & job.rewritten, default="")
        return Observed(job, footprint, self._doubt(job, unsteady), is_steady=not unsteady)

    def close(self) -> None:
        if self._variables is not None:
            self._watcher.clear()
        if self._server:
            self._server.watches.pop(self._token, None)

    def _doubt(self, job: ObservedJob, unsteady: str) -> str:
        if job.unwatched:
            return job.unwatched
        if servers := job.connected - job.bound:
            return f"it used a server outside itself ({min(servers)})"
        return f"{display_path(unsteady, self._context.root)} changed while it ran" if unsteady else ""

    def _add_variables(self, job: ObservedJob) -> None:
        own_code = filter(self._context.paths.is_inside, job.loaded)
        if ENVIRONMENT not in job.uses and READS_ENVIRON in self._context.marks(own_code):
            job.uses.add(ENVIRONMENT)
        if ENVIRONMENT in job.uses:
            job.uses.add(f"{VARIABLE}PATH")
        job.uses.add(IMPLICIT_VARIABLES)

    def _changes(self, job: ObservedJob) -> tuple[list[Change], set[str]]:
        """Return the attempt's changes, and the paths among them that a running test has changed too."""
        written = {
            self._context.paths.resolved(path, follow=False) for path in job.rewritten | job.appended | job.deleted
        }
        if (after := self.on_device.after) is not None:
            digests, changes = self._context.session.digests, []
            for path in sorted(written | after.keys()):
                state = FileState(ABSENT) if path in self.hidden else self._context.paths.state(path, digests)
                changes.append(Change(path, self._writer, state, after=after.get(path, state)))
            return changes, set()
        if not (journal := self._journal):
            made = (path for path in written if CONTENT + display_path(path, self._context.root) not in job.uses)
            before = dict.fromkeys(written, FileState(UNKNOWN)) | dict.fromkeys(made, FileState(ABSENT))
            return [Change(path, self._writer, before[path], after=FileState(UNKNOWN)) for path in written], set()
        if self._has_unannounced:
            journal.add_unannounced(self._writer, written, job.moved, is_all=not job.unwatched)
        return journal.end(self._test.name)

    def _prepare_for_unannounced(self, program: TestSpec) -> None:
        if self._journal:
            context, self._has_unannounced = self._context, True
            texts = (*program.argv[1:], *self._test.env.values())
            named = (each.path for text in texts for each in context.path_map.references(text, program.cwd))
            compiled_in = context.compiled_in_paths(os.path.join(program.cwd, program.argv[0]))
            # A path may be put together from __FILE__.
            beside = (os.path.dirname(path) if path.endswith(SOURCE_SUFFIXES) else path for path in compiled_in)
            areas = set(map(context.paths.resolved, {program.cwd, *(program.data or ()), *named, *beside}))
            self._journal.prepare_for_unannounced(self._writer, self.began_ns, areas)
