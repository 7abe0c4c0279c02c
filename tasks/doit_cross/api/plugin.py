"""The hooks of a plugin."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, ClassVar, Literal

from msgspec import Struct

from doit_cross.api.additions import Action, Additions, Unsupported
from doit_cross.api.services import Finishing, Machine
from doit_cross.model.variant import Variant

Goal = Literal["configure", "build", "test", "run", "package"]


class Verb(Struct, frozen=True):
    """A command-line verb that switches this plugin on, and takes the variants as far as `goal`.

    The goal `run` builds the target of `--program`, and leaves the rest to the `finish` hook.
    """

    name: str
    goal: Goal
    help: str
    not_on_qemu: str = ""
    """The reason why the verb needs real hardware. Under qemu it then exits with 3, before anything is built."""


class Target(Variant, frozen=True, kw_only=True):
    """A variant, with where and how this project builds it."""

    root: Path
    source: Path
    build: Path
    dist: Path
    api_level: int | None = None
    """For Android, the oldest API level that must load the binaries."""
    stl: str = ""
    install_prefix: str = ""
    """The value of `--install_prefix`."""
    baseline: str = ""
    """The value of `--baseline`. If that names a file, this is its absolute path."""
    shard: tuple[int, int] | None = None
    """The I and N of `--shard`."""
    vendor_libraries: tuple[str, ...] = ()
    """The `Additions.vendor_libraries` of the variant's plugins. It is complete only in the `package` hook."""


class Plugin:
    """The base class of plugins. Subclass it as a frozen dataclass, whose fields are the keys of `[plugins.NAME]`."""

    verbs: ClassVar[Sequence[Verb]] = ()

    def probe(self, machine: Machine) -> Any:
        """Look for an SDK or a tool, and raise `Unavailable` without it. A dry run then gets None."""
        return None

    def plan(self, variant: Target, probed: Any) -> Additions | Unsupported:
        """Return what this variant needs. This must do no I/O."""
        return Additions()

    def package(self, variants: Sequence[Target], probed: Any) -> Sequence[Action]:
        """Return the actions that pack these variants, once all are built. No I/O."""
        return ()

    def finish(self, variants: Sequence[Target], probed: Any, services: Finishing) -> None:
        """Do the rest of a verb with the goal `test` or `run`. This is never cached.

        It is called once the tests have ended, even if some failed, or with nothing else running for `run`.
        """
