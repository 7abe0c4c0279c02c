"""The records with which a plugin describes its additions to a variant."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from doit_cross.model.command import Command
from doit_cross.model.device import Requirement

RESULTS = "{results}"
"""In `Additions.env`, an empty folder of the test's own. `Finishing.results` has what the test wrote there."""


class Action(Struct, frozen=True, kw_only=True):
    """A step that a plugin adds. It reruns when an input, fact, command, tool or output changes."""

    name: str
    """The task's name, such as `jar:host.jni`."""
    inputs: tuple[Path, ...] = ()
    """Files and folders."""
    outputs: tuple[Path, ...] = ()
    facts: dict[str, str] = {}
    """Any other values that the result depends on."""
    commands: tuple[Command, ...] = ()
    then: Callable[[Any], None] | None = None
    """Called after the commands, with `Services`; for an action of the `package` hook, with `Packaging`."""
    after: tuple[str, ...] = ()
    """Other actions that must end first."""
    first: Callable[[Any], None] | None = None
    """Like `then`, but called before the commands."""
    receipt: Path | None = None
    """A file that the action writes to list further outputs, one a line, whose names are not known when planning."""
    requires: dict[Path, str] = {}
    """Files and folders that must exist when the action starts, each with the remedy. `doctor` looks for them too."""


class Evidence(Struct, frozen=True, kw_only=True):
    """A pattern that a test's output must show, so that a silent fallback to the CPU fails the test."""

    backend: str
    """The back end's name in the reports."""
    pattern: str
    """A regular expression that must match. Its first group, if any, is added to the name."""
    fallback: str = ""
    """A regular expression that must not match."""
    tests: tuple[str, ...] = ("*",)
    """Globs for the tests that must show this evidence."""


class Additions(Struct, frozen=True, kw_only=True):
    """The settings, actions and test files that a plugin adds to one variant."""

    defines: dict[str, str] = {}
    """CMake cache variables. The project's own defines override these."""
    build_type: str = ""
    """A CMake build type that replaces Debug, or none at all, whoever chose that."""
    compile_flags: tuple[str, ...] = ()
    clang_flags: tuple[str, ...] = ()
    """Further compile flags, for when the compiler that CMake finds is clang."""
    link_flags: tuple[str, ...] = ()
    link_libraries: tuple[Path, ...] = ()
    """Shared libraries that every program and library is linked to, if it uses any of their symbols."""
    actions: tuple[Action, ...] = ()
    """Actions that run after `fetch` and `gen_code`, and before CMake."""
    libraries: tuple[Path, ...] = ()
    """Libraries to stage on each test's library path, with their dependencies. A folder means all its files."""
    library_folders: tuple[Path, ...] = ()
    """Folders to search for the libraries that programs are linked to."""
    vendor_libraries: tuple[str, ...] = ()
    """The sonames of libraries that the device's vendor supplies. They are never packed, and an AAR declares them."""
    data: tuple[Path, ...] = ()
    """Files and folders that are staged for each test."""
    env: dict[str, str] = {}
    """Variables for each test. The paths of staged files in a value are rewritten, also in `:` and `;` lists."""
    requirements: tuple[Requirement, ...] = ()
    evidence: tuple[Evidence, ...] = ()
    forbidden: tuple[str, ...] = ()
    """Regular expressions that fail any test whose output matches. The first group is the message."""
    untestable: str = ""
    """The reason why the variant's tests would prove nothing. It still builds, but testing it exits with 3."""


class Unsupported(Struct, frozen=True):
    """A plugin's refusal of a variant."""

    reason: str
