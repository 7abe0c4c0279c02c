"""A build tool's rules, in one form for both Ninja and Make."""

import os
import re
from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, Protocol

from msgspec import Struct

from doit_cross.cmake.codemodel import CodeModel

LISTS_TESTS = re.compile(r"(AddTests|_discovery)\.cmake")
"""What marks the commands of `gtest_discover_tests` and its like, which depend only on the program."""


class Rule(Struct, omit_defaults=True, gc=False):
    """One command of the build tool, with its inputs and outputs. Paths are absolute."""

    name: str
    """The rule's first output, as the build tool writes it."""
    outputs: tuple[str, ...] = ()
    inputs: tuple[str, ...] = ()
    """The inputs that the build tool knows of."""
    command: str = ""
    """A hash of everything that decides what the rule runs."""
    job: str = ""
    """The name that its job will have in the watcher's logs, where that is known."""
    is_custom: bool = False
    """True for a project's own command, whose output may be a file that is checked in."""
    targets: tuple[str, ...] = ()
    """For a custom command, the targets that it belongs to."""
    is_compile: bool = False
    has_commands: bool = False
    """True for a link to which the project has added commands of its own, as with POST_BUILD."""
    depfile: str = ""
    """Under Make, where the compiler or linker lists what it read. Ninja keeps those lists itself."""
    follows: str = ""
    """Under Make, a command's further output has a rule that only touches it. This names the command's rule."""


class StatusLine(NamedTuple):
    """The progress that one line of the build tool's output reports."""

    done: int
    total: int
    is_work: bool
    finished: str = ""
    """A target's name or its artifact, which is now ready."""


class BuildTool(Protocol):
    """The interface that the modules `ninja` and `make` implement."""

    PROGRAM: str
    PACKAGE: str
    JOBS_BELOW: str
    """The name of the process whose children are the jobs, if the watcher is to tell them apart that way."""
    ALONE: str
    """The suffix by which a target is built without what it depends on. Empty if the tool's walk is cheap anyway."""

    def rule_files(self, folder: Path) -> list[str]:
        """Return the files that define the rules."""

    def rules(self, folder: Path) -> list[Rule]:
        """Read the rules of a build folder."""

    def prepare(self, folder: Path, forced: list[Rule]) -> dict[str, str]:
        """Make the next build run these rules though their outputs stay. Return the variables that it needs."""

    def dependencies(self, folder: Path, program: str, rules: Collection[Rule]) -> Iterator[tuple[Rule, list[str]]]:
        """Yield each rule with the files that its compiler or linker reported. They may be relative to `folder`."""

    def generating(self, folder: Path, codemodel: CodeModel, rules: Mapping[str, list[Rule]]) -> list[list[str]]:
        """Return the goals, in turns, that run these targets' custom rules without compiling the targets."""

    def default_targets(self, folder: Path, codemodel: CodeModel) -> list[str]:
        """Return the CMake targets that `all` builds."""

    def read_line(self, line: str) -> StatusLine | None:
        """Parse a line of the tool's output. Return None if it reports no progress."""


def absolute(folder: Path | str, paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(os.path.normpath(path if path.startswith("/") else f"{folder}/{path}") for path in paths)


def target_folders(folder: Path) -> dict[str, str]:
    """Return the folder in CMakeFiles of each target, with that target's name."""
    try:
        lines = os.fsdecode((folder / "CMakeFiles/TargetDirectories.txt").read_bytes()).splitlines()
    except FileNotFoundError:
        return {}
    return {line: os.path.basename(line).removesuffix(".dir") for line in lines}


def reachable(start: str, needs: dict[str, list[str]]) -> set[str]:
    """Return `start` and everything that it needs, directly or not."""
    found, waiting = set(), [start]
    while waiting:
        if (name := waiting.pop()) not in found:
            found.add(name)
            waiting += needs.get(name, ())
    return found
