"""Running commands with the preload library, and collecting their logs."""

import contextlib
import os
import shlex
from collections.abc import Iterator, Mapping
from pathlib import Path

from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable
from doit_cross.observe.library import FOLDER_VARIABLE, JOB_VARIABLE, MAIN_JOB, preload_library
from doit_cross.system.files import remove
from doit_cross.system.session import Session
from doit_cross.system.store import file_name
from doit_cross.system.tracing import STRACE_OPTIONS

RULE_VARIABLE = "DOIT_CROSS_WATCH_RULE"
"""The variable that makes a process start a job of that name. Make sets it to the target."""
COMPLETE = ".complete"
"""The marker file that the library removes if it fails to log an event."""

# The library starts this in place of a program that cannot load it. strace gets a stderr of its own, or a daemon that
# the program leaves behind would keep the build tool waiting for the pipe to close.
_TRACE_SCRIPT = """\
folder=${{0%/*}}
log=$folder/$1.strace
shift
[ -e "$folder/.probe" ] || {{ {strace} "$log" /bin/sh -c : && mv "$log" "$folder/.probe"; }} 2>/dev/null
[ -e "$folder/.probe" ] || exec "$@"
exec {strace} "$log" /bin/sh -c 'exec "$@" 2>&9 9>&-' sh "$@" 9>&2 2>/dev/null
"""


class Watcher:
    """The logs of one step's commands. They stay on disk until `clear`, so they outlast a kill."""

    def __init__(self, session: Session, step: str) -> None:
        self.folder = session.state / "watch" / file_name(step)
        self.problem = ""
        """Why nothing can be watched on this machine, once `watching` has found that."""
        self._session = session

    @contextlib.contextmanager
    def watching(self, env: Mapping[str, str], *, jobs_below: str = "", main_job: bool = True) -> Iterator[Command]:
        """Start new logs, and yield the launcher that makes a command with the variables `env` write to them.

        Each child of a process whose name matches the pattern `jobs_below` gets a log of its own.
        """
        self.clear()
        self.folder.mkdir(parents=True)
        try:
            library = preload_library(self._session)
        except Unavailable as error:
            self.problem = error.message
            yield Command(())
            return
        strace = shlex.join([str(self._session.machine.which("strace") or "strace"), *STRACE_OPTIONS])
        (self.folder / ".trace").write_bytes(os.fsencode(_TRACE_SCRIPT.format(strace=strace)))
        for name in (COMPLETE, *([MAIN_JOB] if main_job else [])):
            (self.folder / name).touch()
        with library.open("rb") as file:
            # The loader splits its list at spaces and colons.
            is_plain = not {" ", ":"} & set(str(library))
            ours = str(library) if is_plain else f"/proc/{os.getpid()}/fd/{file.fileno()}"
            theirs = env.get("LD_PRELOAD", os.environ.get("LD_PRELOAD"))
            variables = {
                "LD_PRELOAD": f"{ours}:{theirs}" if theirs else ours,
                FOLDER_VARIABLE: str(self.folder),
                JOB_VARIABLE: MAIN_JOB,
                RULE_VARIABLE: "",
                "DOIT_CROSS_WATCH_PARENT": jobs_below,
                "CCACHE_NOINODECACHE": "1",  # with that cache, ccache would not open the headers
            }
            # env has the library, and so can tell whether the command's own program needs strace.
            yield Command(("/usr/bin/env",) if main_job else (), env=variables)

    @property
    def incomplete(self) -> str:
        """Why the logs cannot be trusted, or an empty string."""
        return self.problem or ("" if (self.folder / COMPLETE).exists() else "its log could not be written")

    def logs(self) -> Iterator[Path]:
        names = os.listdir(self.folder) if self.folder.is_dir() else []
        return (self.folder / name for name in sorted(names) if len(name) == len(MAIN_JOB))

    def clear(self) -> None:
        remove(self.folder)
