"""The `doit-cross` command."""

import argparse
import configparser
import json
import os
import sys
from pathlib import Path

from doit_cross.model.errors import CrossError, UsageError, did_you_mean
from doit_cross.system.encoding import restart_in_utf8
from doit_cross.system.quiet_endings import ignore_closed_pipes

_COMMANDS = {
    "init": "write doit-cross.toml, dodo.py and doit.cfg here, overwriting nothing",
    "audit": "check binaries and packages; needs no project",
    "merge": "join the summaries of shards and jobs; needs no project",
    "reference": "describe every key of doit-cross.toml",
    "schema": "print the JSON Schema of doit-cross.toml",
}
_EPILOG = "Other arguments go to doit in the project's folder, so `doit-cross test_arm` works from a subfolder."


class _Parser(argparse.ArgumentParser):
    """An argument parser that raises `UsageError`, and suggests the nearest flag."""

    def error(self, message: str) -> None:  # type: ignore[override]
        known = [spelling for action in self._actions for spelling in action.option_strings]
        flag = message.rpartition("unrecognized arguments: ")[2].split("=")[0].split()[0]
        raise UsageError(message, did_you_mean(flag, known) if flag.startswith("-") else f"see {self.prog} --help")


def main() -> int:
    restart_in_utf8()
    ignore_closed_pipes()
    try:
        return _run_command(sys.argv[1:])
    except (CrossError, OSError) as error:
        from doit_cross.reports.text import complain

        return complain(error)
    except KeyboardInterrupt:
        return 130


def _run_command(args: list[str]) -> int:
    if args[:1] == ["--version"]:
        from importlib.metadata import version

        print(f"doit-cross {version('doit-cross')}")
        return 0
    if not args or args[0] in ("-h", "--help"):
        commands = "\n".join(f"  {name:10} {text}" for name, text in _COMMANDS.items())
        print(f"usage: doit-cross COMMAND [--help]\n\n{commands}\n\n{_EPILOG}")
        return 0 if args else UsageError.exit_code
    if args[0] not in _COMMANDS:
        return _pass_to_doit(args)
    parser = _Parser(prog=f"doit-cross {args[0]}", description=_COMMANDS[args[0]], allow_abbrev=False)
    if args[0] == "audit":
        from doit_cross.cli import audit

        audit.add_arguments(parser)
        return audit.run(parser.parse_intermixed_args(args[1:]))
    if args[0] == "merge":
        from doit_cross.cli import merge

        merge.add_arguments(parser)
        return merge.run(parser.parse_intermixed_args(args[1:]))
    if args[0] == "init":
        from doit_cross.cli.init import set_up

        parser.add_argument("--profile", default="", metavar="NAME", help="start from a bundled configuration")
        print("\n".join(set_up(Path.cwd(), parser.parse_args(args[1:]).profile)))
        return 0
    from doit_cross.config.reference import reference
    from doit_cross.config.schema import json_schema

    parser.parse_args(args[1:])
    print(reference().rstrip("\n") if args[0] == "reference" else json.dumps(json_schema(), indent=1))
    return 0


def _pass_to_doit(args: list[str]) -> int:
    here = Path.cwd()
    root = next((folder for folder in (here, *here.parents) if (folder / "doit.cfg").is_file()), None)
    if root is None:
        remedy = f"for a verb, run `doit-cross init` in your project first; else, {did_you_mean(args[0], _COMMANDS)}"
        raise UsageError(f"there is no command {args[0]}, and no project here or above", remedy)
    from doit.doit_cmd import DoitMain

    # Stay in this folder, so that paths in flags are relative to it. The loader moves to the project later.
    settings = {"GLOBAL": {"dodoFile": os.fspath(root / "dodo.py")}}
    files = [os.fspath(root / "doit.cfg")]
    try:
        doit = DoitMain(config_filenames=files, extra_config=settings)
    except (configparser.Error, UnicodeError) as error:
        remedy = "save it as UTF-8 with no BOM, or delete it and run `doit-cross init`"
        raise UsageError(f"doit cannot read {files[0]}: {error}", remedy) from None
    if root != here:
        print(f"doit-cross: working in {root}", file=sys.stderr)  # what follows is relative to it
    return int(doit.run(args) or 0)
