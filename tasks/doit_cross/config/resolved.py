"""Builds and test suites with their settings resolved, as steps use them."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec import Struct

from doit_cross.api import Additions
from doit_cross.config.settings import Settings
from doit_cross.model.options import Selection
from doit_cross.model.variant import Variant
from doit_cross.system.secrets import redact


class Archived(Struct, frozen=True, kw_only=True):
    """What sets a build from a test archive apart."""

    there: str
    """The top of the builder's checkout."""
    here: str
    left_out: frozenset[str] = frozenset()
    """The files and folders that the builder had, and that are not packed."""
    rewritten: frozenset[str] = frozenset()
    """The tracked files that the build changed there."""
    untracked: tuple[str, ...] = ()
    """What lay among the builder's sources that neither git nor the archive has."""
    sysroot: str = ""
    """The builder's name for `carried_sysroot`."""
    carried_sysroot: str = ""
    library_folders: tuple[str, ...] = ()
    system_libraries: frozenset[str] = frozenset()

    @property
    def is_moved(self) -> bool:
        return self.there != self.here

    def moved(self, text: str) -> str:
        """Return a text with the builder's paths in it led to this checkout."""
        start = r"(?:(?<![\w./+-])|(?<=^-[A-Za-z])|(?<=file://))"
        pattern = rf"{start}{re.escape(self.there)}(?![\w.+-])"
        return re.sub(pattern, lambda _: self.here, text) if self.there in text else text

    def is_left_out(self, path: str) -> bool:
        return path in self.left_out or (len(path) > len(self.here) and self.is_left_out(os.path.dirname(path)))


class Build(Struct, frozen=True, kw_only=True):
    """One variant, with its resolved settings and folders."""

    variant: Variant
    settings: Settings
    """The settings, with `[when]` applied and placeholders filled in."""
    root: Path
    source: Path
    folder: Path
    additions: Additions = Additions()
    """The combined additions of the variant's plugins."""
    role: Literal["", "release", "consumer", "tool"] = ""
    """Which of the variant's builds this is: its own, the one for packages, `publish.consumer`'s or a host tool's."""
    consumes: "Build | None" = None
    """For `publish.consumer`, the build whose package it uses. It takes the toolchain of that one's preset."""
    archived: Archived | None = None
    """Set if it is not built here, but taken from a test archive."""

    @property
    def name(self) -> str:
        """The variant's name, with the role and the preset if there are any: `host-release@debug`."""
        role = "" if self.role in ("", "tool") else f"-{self.role}"  # a tool's variant is named after it
        return f"{self.variant.name}{role}{self.settings.cmake.preset_suffix}"

    def folder_for(self, purpose: str) -> Path:
        """Return a further folder for the variant, such as `build/armlinux.armv8.gcc-release`."""
        preset = self.settings.cmake.preset_suffix
        if self.variant.name in self.folder.name and self.folder != self.root:
            return self.folder.with_name(f"{self.folder.name.removesuffix(preset)}-{purpose}{preset}")
        return self.root / "build" / f"{self.variant.name}-{purpose}{preset}"  # a plain build-release may be the user's


class Suite(Struct, frozen=True, kw_only=True):
    """The tests that a run wants of one build, and where they run."""

    build: Build
    selections: tuple[Selection, ...] = (Selection(),)
    """The selections. A test is selected if any of them matches it."""
    arguments: tuple[str, ...] = ()
    """Further arguments for each selected test."""
    wrapper: tuple[str, ...] = ()
    """The command under which each of them starts on its device."""
    devices: tuple[str, ...]
    """The devices, written as for `--device`. There is always at least one."""
    program: str = ""
    """For `exec` and the like, the target that runs in place of any test."""
    verb: str = "test_arm"
    """The verb that, with `flags`, repeats this suite."""
    flags: tuple[str, ...] = ()
    runs: bool = False
    """Whether its tests are to run, and not only to be pushed."""

    def command_line(self, devices: Sequence[str], *flags: str) -> str:
        """Return a command that repeats this suite on these devices, with further flags."""
        own = [*(f"--device={each}" for each in devices), *([f"--program={self.program}"] if self.program else [])]
        if self.wrapper:
            own.append(f"--wrapper={shlex.join(self.wrapper)}")
        arguments = ["--", *self.arguments] if self.arguments else []
        return redact(shlex.join(["doit", self.verb, *self.flags, *own, *flags, *arguments]))
