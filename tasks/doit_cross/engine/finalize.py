"""Gives every run an exit code, its reports and a final summary, however it ends."""

import re
import shlex
import sys
import time
from collections.abc import Callable
from pathlib import Path

from doit.cmdparse import CmdParseError
from doit.exceptions import InvalidCommand, InvalidDodoFile, InvalidTask

from doit_cross.engine.interrupts import Interrupts
from doit_cross.engine.tasks import explain
from doit_cross.model.errors import CrossError, Unavailable, UsageError
from doit_cross.model.options import Options
from doit_cross.model.results import DATE_FORMAT, Summary
from doit_cross.reports import write_reports
from doit_cross.reports.console import open_console
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.system.secrets import MASK, is_secret_variable
from doit_cross.system.version_control import head_commit


class Finalizer:
    """The outermost wrapper of a run. It turns errors and signals into an exit code, and writes the reports."""

    def __init__(self) -> None:
        self.summary, self.interrupts = Summary(), Interrupts()
        self.session: Session | None = None
        self.shows_final_summary = False
        """False for a query, which prints only its answer and any errors."""
        self._has_reports = False

    def identify(self, root: Path, options: Options) -> None:
        """Name the project, commit and shard in the summary, before any step can change the checkout."""
        self.summary.project = root.name
        self.summary.shard = "{}/{}".format(*options.shard) if options.shard else ""
        if self._has_reports:
            self.summary.commit = head_commit(root)

    def run(self, run: Callable[[], int], reports: Options) -> int:
        """Call `run`, write the reports whatever happens, and return the exit code."""
        began, summary = time.monotonic(), self.summary
        self._has_reports = bool(reports.summary or reports.junit or reports.report)
        summary.date = time.strftime(DATE_FORMAT, time.gmtime())
        summary.command = shlex.join(["doit", *map(_masked, sys.argv[1:])])
        self._guarded(run)
        summary.seconds, summary.tests = time.monotonic() - began, self.session.tests if self.session else []
        if self.interrupts.exit_code:
            self._fail(self.interrupts.reason, self.interrupts.exit_code)
        self._guarded(lambda: write_reports(summary, reports, Path.cwd()))
        if self.session and self.shows_final_summary:
            self.session.console.run_ended(summary)
        elif summary.errors:
            open_console(Path.cwd(), sys.stderr).run_ended(summary)
        return summary.exit_code

    def _guarded(self, action: Callable[[], int | None]) -> None:
        try:
            self._raise_exit_code(action() or 0)
        except CrossError as error:
            self._fail(str(error), error.exit_code)
        except (CmdParseError, InvalidCommand, InvalidDodoFile, InvalidTask) as error:
            self._fail(str(error).partition(" (parsing options")[0].strip(), UsageError.exit_code)
        except KeyboardInterrupt:
            if not self.interrupts.exit_code:
                self._fail("ended by SIGINT", 130)
        except SystemExit as error:
            self._fail(f"a task called sys.exit({error.code})", Unavailable.exit_code)
        except Exception as error:
            root = Path.cwd()
            session = self.session or Session(root, Options(), open_console(root, sys.stderr), read_only=True)
            self._fail(str(explain(error, StepContext(session, "doit"))), Unavailable.exit_code)

    def _fail(self, message: str, exit_code: int) -> None:
        self.summary.errors.append(message)
        self._raise_exit_code(exit_code)

    def _raise_exit_code(self, exit_code: int) -> None:
        self.summary.exit_code = max(self.summary.exit_code, exit_code)


def _masked(argument: str) -> str:
    """Mask a secret such as `--define=API_TOKEN=...`, since a run may end before it learns its secrets."""
    for name in re.finditer(r"([\w-]+)(?::\w+)?=", argument):
        if is_secret_variable(name[1].replace("-", "_")):
            return argument[: name.end()] + MASK
    return argument
