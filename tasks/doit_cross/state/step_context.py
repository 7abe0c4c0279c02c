"""One step's view of the run: its log, its commands and its result."""

import shlex
from collections.abc import Callable
from pathlib import Path

from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.model.results import StepResult
from doit_cross.state.made_files import MadeFiles
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import display_path
from doit_cross.system.processes import check_cancelled, spawn
from doit_cross.system.secrets import redact, redact_bytes

MAX_LOG_BYTES = 4 << 30
_LONGEST_LINE = 1 << 16


class StepContext:
    """The object through which a step runs commands, writes its log and reports its result."""

    def __init__(self, session: Session, task: str) -> None:
        self.session = session
        self.root = session.root
        self.machine = session.machine
        self.result = StepResult(task=task, status="fresh")
        self.log = session.state / "logs" / f"{file_name(task.replace(':', '.'))}.log"

    def start(self, reason: str) -> None:
        """Report that the step has work to do, and why. A step that never calls this is reported as fresh."""
        if self.result.status == "fresh":
            self.result.status, self.result.reason = "ran", reason
            self.session.console.step_started(self.result.task, reason)

    def note(self, text: str) -> None:
        self.session.console.note(text)

    def count(self, figure: str, amount: float) -> None:
        """Add to one of the figures in the step's result."""
        self.result.figures[figure] = self.result.figures.get(figure, 0) + amount

    def scratch(self) -> Path:
        """Return this step's own folder inside the state folder. It may not exist yet."""
        return self.session.state / "work" / file_name(self.result.task.replace(":", "."))

    def made_files(self) -> MadeFiles:
        """Return the record of the files that this step made. It outlives `doit forget` and a failed run."""
        return MadeFiles(self.session, self.session.store, self.result.task)

    def execute(
        self,
        command: Command,
        on_line: Callable[[str], None] | None = None,
        *,
        launcher: Command | None = None,
        edit: Callable[[bytes], bytes] = lambda line: line,
    ) -> None:
        """Run a command, streaming its output through `edit` to the step's log. A launcher is not shown."""
        launcher = launcher or Command(())
        # A program that is missing is started without the launcher, so that the error names it.
        prefix = launcher.argv if "=" not in command.argv[0] and self.machine.which(command.argv[0]) else ()
        argv = [redact(arg) for arg in command.argv]
        self.result.commands.append(argv)
        self.log.parent.mkdir(parents=True, exist_ok=True)
        disk_is_full = False
        with (
            self.log.open("ab" if self.result.log else "wb", buffering=0) as log,
            spawn((*prefix, *command.argv), cwd=command.cwd or self.root, env=command.env | launcher.env) as child,
        ):
            self.result.log = display_path(self.log, self.root)
            log.write(f"$ {shlex.join(argv)}\n".encode(errors="surrogateescape"))
            assert child.stdout
            logged = 0
            while line := child.stdout.readline(_LONGEST_LINE):
                logged += log.write(redact_bytes(edit(line)))
                if logged > MAX_LOG_BYTES:
                    raise Failed(f"{Path(argv[0]).name} printed over {MAX_LOG_BYTES >> 30} GB", "look for a loop")
                disk_is_full |= b"No space left on device" in line
                if on_line:
                    on_line(line.decode(errors="replace").rstrip("\r\n"))
            code = child.wait()
        check_cancelled()
        if code and disk_is_full:
            raise Unavailable(f"the disk filled up under {argv[0]}", "free some space, and run again")
        if code:
            ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            raise Failed(f"{Path(argv[0]).name} {ending}")
