"""Running commands with the preload library, and collecting their logs."""

import contextlib
import functools
import os
import shlex
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable
from doit_cross.state.c_programs import INSTALL_COMPILER, LIBRARY, built_once, plain_path
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.state.unpacked import Unpacked, host_program
from doit_cross.system.files import remove
from doit_cross.system.hosts import host_system
from doit_cross.system.processes import capture

SOURCES = sorted(Path(__file__).with_name("preload").glob("*.c"))
FOLDER_VARIABLE = "DOIT_CROSS_WATCH"
JOB_VARIABLE = "DOIT_CROSS_WATCH_JOB"
RULE_VARIABLE = "DOIT_CROSS_WATCH_RULE"
"""The variable that makes a process start a job of that name. Make sets it to the target."""
STACKS_VARIABLE = "DOIT_CROSS_STACKS"
"""The variable that names a folder for the snapshots of threads that crash or time out."""
MAIN_JOB = "0" * 16
"""The name of the log for processes that belong to no other job."""
PART = "p"
"""The start of the name of a compiler's log, and the event by which its job's log refers to that."""
COMPLETE = ".complete"
"""The marker file that the library removes if it fails to log an event."""
IN_STRACE = ".in-strace"
"""The file beside the logs that may name a library to preload into strace."""
FIRST_PROGRAM = ("/usr/bin/nice", "-n0")
"""This loads the library and changes nothing, so the library can tell whether the command itself needs strace."""

# With -DD the program stays our own child, so its exit status is its own, and a daemon that it leaves holds up nobody.
_CALLS = "trace=%file,fchdir,?getdents,getdents64,bind,connect"
STRACE_OPTIONS = ("-DD", "-f", "-qq", "-y", "--seccomp-bpf", "-e", "signal=none", "-e", _CALLS, "-o")
# The library starts this in place of a program that cannot load it. strace gets a stderr of its own, or a daemon that
# the program leaves behind would keep the build tool waiting for the pipe to close.
_TRACE_SCRIPT = """\
folder=${{0%/*}}
log=$folder/$1.strace
shift
[ -e "$folder/.probe" ] || {{ {strace} "$log" /bin/sh -c : && mv "$log" "$folder/.probe"; }} 2>/dev/null
[ -e "$folder/.probe" ] || exec "$@"
[ -e "$folder/.in-strace" ] && read -r LD_PRELOAD <"$folder/.in-strace" && export LD_PRELOAD
exec {strace} "$log" -E LD_PRELOAD /bin/sh -c 'exec "$@" 2>&9 9>&-' sh "$@" 9>&2 2>/dev/null
"""


class HostTools:
    """A session service with the library for this host, and strace."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self.strace = (str(session.machine.which("strace") or "strace"), *STRACE_OPTIONS)
        """The strace command, up to the log's name."""
        self.library = ""
        self.file: Path | None = None
        self.is_packed = False
        """Whether the library is a test archive's, whose programs therefore suit this host."""
        self.problem: Unavailable | None = None
        """Why nothing can be watched on this machine."""
        try:
            host_system.require_linux("watching commands", "use a Linux host")
            if not host_system.glibc_version():
                raise Unavailable("this host does not have glibc", "use a Linux host with glibc")
            what, packed = "the library that watches commands", _packed_library(session)
            self.is_packed = bool(packed)
            self.file = packed or built_once(session, what, SOURCES, LIBRARY, check=_check_loads)
            self.library = plain_path(self.file)
        except Unavailable as error:
            self.problem = error

    @functools.cached_property
    def can_trace(self) -> bool:
        """Whether strace is there, is new enough, and may trace."""
        if not host_system.is_linux:
            return False
        try:
            answer = capture([*self.strace, "/dev/stdout", "/bin/sh", "-c", ":"], timeout=20)
        except Unavailable:
            return False
        return not answer.code and "execve(" in answer.out


def _packed_library(session: Session) -> Path | None:
    with contextlib.suppress(Unavailable):  # the builder's C library may be newer than this host's
        if library := session.service(Unpacked).programs.get(host_program("library")):
            _check_loads(library)
            return library
    return None


def _check_loads(library: Path) -> None:
    log = library.with_name(MAIN_JOB)
    log.touch()
    env = {"LD_PRELOAD": f"./{library.name}", FOLDER_VARIABLE: str(library.parent), JOB_VARIABLE: MAIN_JOB}
    answer = capture(["/bin/sh", "-c", ":"], cwd=library.parent, env=env)
    events = log.read_bytes()
    log.unlink()
    if not events:
        problem = f"/bin/sh does not load the library that watches commands. {answer.err}"
        raise Unavailable(problem.strip(), INSTALL_COMPILER)


class Watcher:
    """The logs of one step's commands, or of one test. They stay on disk until `clear`, so they outlast a kill."""

    def __init__(self, session: Session, name: str, build_folder: Path | None = None) -> None:
        self.folder = session.state / "watch" / file_name(name)
        self.problem = ""
        """Why nothing can be watched on this machine, once `start` has found that."""
        self._session, self._build_folder = session, build_folder

    @contextlib.contextmanager
    def watching(self, env: Mapping[str, str], *, jobs_below: str = "", main_job: bool = True) -> Iterator[Command]:
        """Start new logs, and yield the launcher that makes a step's command with the variables `env` write to them.

        Each child of a process whose name matches the pattern `jobs_below` gets a log of its own. The command sees
        nothing that tests write, or have left in the build folder.
        """
        with self._session.service(Leftovers).hidden_in(filter(None, [self._build_folder])):
            if not (variables := self.start(main_job=main_job)):
                yield Command(())
                return
            preloads = (self._session.service(HostTools).library, env.get("LD_PRELOAD", os.environ.get("LD_PRELOAD")))
            variables |= {"LD_PRELOAD": ":".join(filter(None, preloads)), "DOIT_CROSS_WATCH_PARENT": jobs_below}
            yield Command(FIRST_PROGRAM if main_job else (), env=variables)

    def start(self, *, main_job: bool = True) -> dict[str, str]:
        """Start new logs, and return the variables that lead the library to them, or none if there is no library."""
        self.clear()
        self.folder.mkdir(parents=True)
        tools = self._session.service(HostTools)
        if tools.problem:
            self.problem = tools.problem.message
            return {}
        host_system.reap_orphans()
        (self.folder / ".trace").write_bytes(os.fsencode(_TRACE_SCRIPT.format(strace=shlex.join(tools.strace))))
        for name in (COMPLETE, MAIN_JOB) if main_job else (COMPLETE,):
            os.close(os.open(self.folder / name, os.O_CREAT | os.O_WRONLY, 0o666))
        # With its inode cache, ccache would not open the headers.
        return {
            FOLDER_VARIABLE: str(self.folder),
            JOB_VARIABLE: MAIN_JOB,
            RULE_VARIABLE: "",
            "CCACHE_NOINODECACHE": "1",
        }

    def log(self, letter: str, text: str) -> None:
        """Add an event to the main log, for what we did on a program's behalf."""
        with contextlib.suppress(FileNotFoundError), open(self.folder / MAIN_JOB, "ab", buffering=0) as log:
            log.write(os.fsencode(f"{letter}{text}\0"))

    def use_instead(self, logs: Iterable[Iterable[str]]) -> None:
        """Take another account of a command that could not be watched: the events of each job, the main one first."""
        for number, events in enumerate(logs):
            text = "".join(f"{event}\0" for event in events)
            (self.folder / str(number).zfill(len(MAIN_JOB))).write_bytes(os.fsencode(text))
        (self.folder / COMPLETE).touch()
        self.problem = ""

    def traced(self, argv: tuple[str, ...], cwd: str) -> tuple[str, ...]:
        """Return a command that the library cannot enter under strace, and have the main log refer to its trace."""
        tools, name = self._session.service(HostTools), os.urandom(len(MAIN_JOB) // 2).hex()
        self.log("O", name + cwd)
        return (*tools.strace, f"{self.folder}/{name}.strace", "--", *argv) if tools.can_trace else argv

    @property
    def incomplete(self) -> str:
        """Why the logs cannot be trusted, or an empty string."""
        return self.problem or ("" if (self.folder / COMPLETE).exists() else "its log could not be written")

    def read_main_log(self) -> bytes:
        try:
            return (self.folder / MAIN_JOB).read_bytes()
        except FileNotFoundError:
            return b""

    def logs(self) -> Iterator[Path]:
        """Yield the log of each job."""
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return (self.folder / name for name in sorted(names) if len(name) == len(MAIN_JOB) and name[0] != PART)

    def clear(self) -> None:
        remove(self.folder)
