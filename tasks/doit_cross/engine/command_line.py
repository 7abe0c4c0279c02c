"""Splits a command line, in any order, into our flags, doit's options, and tasks with their arguments."""

import sys
from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from doit.cmdparse import CmdOption
from doit.task import Task
from msgspec import Struct

from doit_cross.engine.flags import FLAGS, flag_name
from doit_cross.model.errors import UsageError

_TYPESET_DASHES = "\u2010\u2011\u2012\u2013\u2014\u2212"


class TaskCall(NamedTuple):
    """A task named on the command line, with its own arguments."""

    name: str
    arguments: list[str]


class ParsedArgs(Struct):
    """A command line, split by the kind of each argument."""

    flags: list[tuple[str, str | None]] = []
    doit_options: list[tuple[str, list[str]]] = []
    """The name of each doit option, with its arguments as typed."""
    calls: list[TaskCall] = []
    variables: list[str] = []
    unknown: list[str] = []
    arguments: list[str] = []
    """What follows `--`: further arguments for the tests or the program."""

    @property
    def names(self) -> list[str]:
        return [call.name for call in self.calls]


def is_variable(arg: str) -> bool:
    """Return whether an argument is a `NAME=VALUE` variable, which doit removes and saves for `get_var`."""
    return "=" in arg and not arg.startswith("-")


def as_typed(args: Sequence[str]) -> list[str]:
    """Restore the arguments that doit removed as variables, since one may be a flag's value: `--define A=B`."""
    typed = sys.argv[1:]
    for start in range(len(typed)):
        if [arg for arg in typed[start:] if not is_variable(arg)] == list(args):
            return typed[start:]
    return list(args)


def split(args: Sequence[str], doit_options: Iterable[CmdOption], user_tasks: Mapping[str, Task]) -> ParsedArgs:
    """Split a command line. After a user's task, that task's options take precedence over our flags."""
    parsed, left, doits = ParsedArgs(), deque(args), _by_spelling(doit_options)
    task: Task | None = None
    while left:
        arg = left.popleft()
        own = _by_spelling(map(CmdOption, (*task.params, *task.creator_params))) if task else {}
        spelling = arg.partition("=")[0] if arg.startswith("--") else arg[:2]
        ours = spelling[2:].replace("-", "_") if arg.startswith("--") else ""
        if arg == "--":
            if _begins_arguments(parsed, task, left, user_tasks):
                parsed.arguments = list(left)
                break
        elif is_variable(arg):
            parsed.variables.append(arg)
        elif spelling in own:
            parsed.calls[-1].arguments.extend(_with_value(arg, own, left))
        elif spelling in doits:
            parsed.doit_options.append((doits[spelling].name, _with_value(arg, doits, left)))
        elif ours in FLAGS:
            takes_next = FLAGS[ours].value and left and not left[0].startswith("--")
            parsed.flags.append((ours, arg.partition("=")[2] if "=" in arg else left.popleft() if takes_next else None))
        elif task and task.pos_arg:
            parsed.calls[-1].arguments.append(arg)
        elif arg.startswith("-"):
            parsed.unknown.append(arg)
        else:
            parsed.calls.append(TaskCall(arg, []))
            task = user_tasks.get(arg)
    return parsed


def _begins_arguments(parsed: ParsedArgs, task: Task | None, left: Iterable[str], users: Mapping[str, Task]) -> bool:
    """Return whether a `--` begins our arguments. Before any verb, or among a user's tasks, it is doit's."""
    if not parsed.calls or (task and task.pos_arg):
        return False
    return not all(name in users for name in (*parsed.names, *left))


def refuse_unknown(parsed: ParsedArgs, doit_options: Iterable[CmdOption]) -> None:
    _refuse_dashless(parsed)
    for arg in parsed.unknown:
        from doit_cross.engine.suggestions import for_flag

        known = [*map(flag_name, FLAGS), *(spelling for spelling in _by_spelling(doit_options) if len(spelling) > 2)]
        raise UsageError(f"there is no flag {arg.partition('=')[0]}", for_flag(arg, known))


def _refuse_dashless(parsed: ParsedArgs) -> None:
    """Reject a flag without its dashes. doit would read `arm_abi=armv7` as a variable, and test the wrong variant."""
    for arg in parsed.variables:
        name = arg.partition("=")[0].lstrip(_TYPESET_DASHES).replace("-", "_")
        if arg[0] in _TYPESET_DASHES or (name in FLAGS and not _reads_variables()):
            remedy = f"write {flag_name(name)}, with two plain dashes"
            raise UsageError(f"{arg.partition('=')[0]} is no flag", remedy)


def _reads_variables() -> bool:
    return any(b"get_var" in path.read_bytes() for path in Path.cwd().glob("*.py") if path.is_file())


def _by_spelling(options: Iterable[CmdOption]) -> dict[str, CmdOption]:
    return {
        f"{dashes}{name}": option
        for option in options
        for dashes, name in (("-", option.short), ("--", option.long), ("--", option.inverse))
        if name
    }


def _with_value(arg: str, options: Mapping[str, CmdOption], left: deque[str]) -> list[str]:
    """Return an option with its value, which is the next argument unless it is attached or the option is a switch."""
    if arg.startswith("--"):
        takes_next = "=" not in arg and options[arg].type is not bool
    else:
        valued = [letter for letter in arg[1:] if f"-{letter}" in options and options[f"-{letter}"].type is not bool]
        takes_next = bool(valued) and arg.index(valued[0], 1) == len(arg) - 1
    return [arg, left.popleft()] if takes_next and left else [arg]
