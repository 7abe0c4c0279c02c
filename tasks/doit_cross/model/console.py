"""The interface through which a run reports its progress. Every method may be called from any thread."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Literal, Protocol

from doit_cross.model.results import StepResult, Summary, TestResult

Unit = Literal["bytes", "files", "tests", "time"]
Progress = Callable[[int, int | None], None]
"""A function that moves one progress bar, given how much is done and the total."""


class Console(Protocol):
    """The receiver of a run's messages, progress bars and results."""

    def note(self, text: str) -> None:
        """Say one thing that the user should know."""

    def progress(self, label: str, unit: Unit, total: int | None = None) -> AbstractContextManager[Progress]:
        """Show a live bar, where there is a terminal. With the unit `time`, it is only the label and a clock."""

    def step_started(self, task: str, reason: str) -> None:
        """Report that a step has work to do, and why."""

    def step_ended(self, result: StepResult) -> None: ...

    def test_printed(self, name: str, lines: bytes) -> None:
        """Show whole lines of a running test's output, if the user asked for that."""

    def test_ended(self, result: TestResult) -> None: ...

    def run_ended(self, summary: Summary) -> None: ...
