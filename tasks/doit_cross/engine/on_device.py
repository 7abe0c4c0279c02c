"""`doit_cross.on_device()`: the action by which a user's task runs a program on the device."""

import os
import shlex
import threading
from collections.abc import Callable, Sequence

from doit.action import BaseAction
from doit.exceptions import BaseFail, TaskError, TaskFailed
from doit.task import Task

from doit_cross.model.errors import CrossError, UsageError
from doit_cross.model.variant import Variant

_USAGE = 'write doit_cross.on_device(variant, ["TARGET", "ARGUMENT"])'
acting = threading.local()
"""Its attribute `task` names the task whose actions this thread is running."""


class ExplainedFailure(TaskFailed):
    """A doit failure that keeps the exit code of one of our errors."""

    def __init__(self, error: CrossError, repeat: str = "") -> None:
        super().__init__(str(error))
        self.exit_code, self.repeat = error.exit_code, repeat


class OnDevice(BaseAction):
    """The doit action that runs one CMake target. Afterwards `out` and `err` hold what the program printed."""

    def __init__(self, variant: Variant, command: Sequence[str | os.PathLike[str]]) -> None:
        if task := getattr(acting, "task", ""):  # nobody would run it, and the task would pass
            problem = f"on_device was called inside an action of {task}, where it would run nothing"
            raise UsageError(problem, 'put what it returns in the task\'s "actions"')
        if not isinstance(variant, Variant):
            raise UsageError(f"on_device takes a variant, not {variant!r}", "give it one of doit_cross.variants()")
        if not isinstance(command, list | tuple) or not command or not command[0]:
            raise UsageError(f"on_device takes a list that begins with a CMake target, not {command!r}", _USAGE)
        for word in command:
            if not isinstance(word, str | os.PathLike):
                raise UsageError(f"on_device takes strings and paths as arguments, not {word!r}", _USAGE)
        self.variant = Variant(variant.os, variant.abi, variant.lang, tuple(sorted(variant.features)))
        self.argv = tuple(map(os.fspath, command))
        if "/" in self.argv[0]:
            raise UsageError(f"on_device takes the name of a CMake target, not the path {self.argv[0]}", _USAGE)
        self.out: str | None = None
        self.err: str | None = None
        self.result: str | None = None
        self.values: dict[str, object] = {}
        self.run: Callable[[OnDevice, bool], BaseFail | None] | None = None
        """Set by `DeviceTasks` when the task's turn comes. Its second argument says whether to show the output."""

    def execute(self, out: object = None, err: object = None) -> BaseFail | None:
        if self.run is None:
            return TaskError(f"{self} can run only among a task's actions or teardown")
        return self.run(self, err is not None)  # doit gives no stream at verbosity 0

    def __str__(self) -> str:
        return f"on_device({self.variant.name}, {shlex.join(self.argv)})"


def device_actions(task: Task) -> list[OnDevice]:
    return [action for action in (*task.actions, *task.teardown) if isinstance(action, OnDevice)]
