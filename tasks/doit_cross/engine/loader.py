"""Loading a user's `dodo.py`, with our defaults for doit."""

import atexit
import gc
import os
import sys
import traceback
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, ClassVar, TypeVar

from doit.cmd_base import DodoTaskLoader
from doit.exceptions import InvalidCommand, InvalidDodoFile, InvalidTask
from doit.task import Task

from doit_cross.engine import backend
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.encoding import restart_in_utf8
from doit_cross.system.quiet_endings import ignore_closed_pipes

T = TypeVar("T")
DEFAULT_VERB = "test_arm"
# Steps mostly wait for other processes, and compile jobs have a limit of their own.
_DEFAULTS = {"continue": True, "par_type": "thread", "num_process": 8, "default_tasks": [DEFAULT_VERB]}


class Loader(DodoTaskLoader):
    """The doit task loader that `doit.cfg` names. It loads `dodo.py`, and adds our tasks and defaults."""

    is_in_use: ClassVar[bool] = False
    namespace: Any

    def __init__(self) -> None:
        restart_in_utf8()
        ignore_closed_pipes()
        super().__init__()
        Loader.is_in_use = True
        # A short run allocates little except modules, which the garbage collector would scan repeatedly.
        gc.freeze()
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
        self._user_tasks: list[Task] | None = None
        if "" in sys.argv[1:]:  # doit itself fails on an empty argument
            print("error: an argument is empty\n  remedy: look for an unset shell variable", file=sys.stderr)
            raise SystemExit(UsageError.exit_code)

    @property
    def config(self) -> Any:
        return self._config

    @config.setter
    def config(self, config: Any) -> None:
        """Register our backend. doit sets this before any command reads it, so every command gets the backend."""
        self._config = config
        if config is not None:
            config.setdefault("BACKEND", {})[backend.NAME] = f"{backend.__name__}:Backend"

    def setup(self, opt_values: dict[str, Any]) -> None:
        if self.namespace is None:
            writes_bytecode, sys.dont_write_bytecode = not sys.dont_write_bytecode, True  # none in the user's tree
            try:
                _users_code(lambda: DodoTaskLoader.setup(self, opt_values))
            finally:
                sys.dont_write_bytecode = not writes_bytecode

    def unload(self, modules: Iterable[str]) -> None:
        """Forget `dodo.py` and these modules that it imported, so that `setup` loads them again."""
        for name in {self.namespace["__name__"], *modules} - {"__main__"}:
            sys.modules.pop(name, None)
        self.namespace = self._user_tasks = None

    def load_doit_config(self) -> dict[str, Any]:
        configured = {key for section in ("GLOBAL", "run") for key in self.config.get(section, ())}
        defaults = {key: value for key, value in _DEFAULTS.items() if key not in configured}
        return {**defaults, **super().load_doit_config(), "backend": backend.NAME, "dep_file": STATE_FOLDER}

    def user_tasks(self, command: Any, args: list[str]) -> list[Task]:
        if self._user_tasks is None:
            self._user_tasks = _users_code(lambda: DodoTaskLoader.load_tasks(self, command, args))
        return self._user_tasks

    def load_tasks(self, cmd: Any, pos_args: list[str]) -> list[Task]:
        if hasattr(cmd, "graph"):
            return list(cmd.graph.tasks.values())
        from doit_cross.engine.task_graph import for_doits_own_commands

        try:
            return for_doits_own_commands(Path.cwd(), self.user_tasks(cmd, pos_args), pos_args)
        except CrossError as error:
            raise InvalidCommand(str(error)) from None


def _users_code(load: Callable[[], T]) -> T:
    try:
        return load()
    except (InvalidCommand, InvalidDodoFile, InvalidTask):
        raise
    except SyntaxError as error:
        raise InvalidDodoFile(f"{error.filename}, line {error.lineno}: {error.msg}") from None
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        frame = [frames[-1], *(each for each in frames if os.path.dirname(each.filename) == os.getcwd())][-1]
        if isinstance(error, CrossError) and not any(each.name == "on_device" for each in frames):
            raise  # about the configuration, which `variants` has read
        kind = "" if isinstance(error, CrossError) else f"{type(error).__name__}: "
        raise InvalidDodoFile(f"{frame.filename}, line {frame.lineno}: {kind}{error}") from None


def check_loaded(dodo_file: str) -> None:
    """Raise an error if doit is loading `dodo_file` without our loader."""
    if Loader.is_in_use or "doit.cmd_base" not in {
        frame.f_globals["__name__"] for frame, _ in traceback.walk_stack(None)
    }:
        return
    folder = Path(dodo_file).resolve().parent
    raise InvalidDodoFile(
        f"doit reads doit.cfg only in the folder that it starts in, and found none there that loads doit-cross\n"
        f"  remedy: run doit in {folder} (`doit-cross init` writes that file),"
        " or use `doit-cross VERB` from any subfolder"
    )
