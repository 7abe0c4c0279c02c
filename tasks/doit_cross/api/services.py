"""The services that a plugin is handed."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Protocol

from msgspec import Struct

from doit_cross.model.command import Command
from doit_cross.model.results import Benchmark
from doit_cross.model.variant import Variant

if TYPE_CHECKING:
    from doit_cross.api.plugin import Target


class Machine(Protocol):
    """Read-only access to this machine's environment and programs."""

    @property
    def root(self) -> Path:
        """The project's folder."""

    def env(self, name: str) -> str | None: ...

    def which(self, program: str) -> Path | None: ...

    def require(self, program: str, remedy: str) -> Path:
        """Find a program or raise `Unavailable`. In a dry run a missing one gets a placeholder."""

    def output(self, argv: Sequence[str]) -> str:
        """Return the output of a query such as `javac -version`. It is cached until the program changes."""


class Services(Protocol):
    """The services that a running action can use."""

    @property
    def root(self) -> Path: ...

    @property
    def machine(self) -> Machine: ...

    def execute(self, command: Command) -> None:
        """Run a command, with its output in the step's log. Raise `Failed` if it fails."""

    def note(self, text: str) -> None: ...


class Packaging(Services, Protocol):
    """The services that an action from the `package` hook can use.

    Such an action reruns by itself when a variant's artifacts, name, version, toolchain or audit settings change.
    Where variants generate the same file among the sources, the one in place is that of the variant that was last
    given to `artifact`, `runtimes` or `ship`.
    """

    @property
    def scratch(self) -> Path:
        """A folder of the action's own, empty when it starts."""

    def name(self, variant: Variant) -> str:
        """Return `publish.name`, or else CPack's or the CMake project's name."""

    def version(self, variant: Variant) -> str:
        """Return `publish.version`, or else the version from CPack, the CMake project or git, or else `0.0.0`."""

    def toolchain(self, variant: Variant) -> str:
        """Return the toolchain's name and version, such as `NDK 27.1.12297006` or `GNU 12.2.0`."""

    def configured(self, variant: "Target") -> "Target":
        """Return a variant with the API level and STL that CMake used. A preset or a toolchain file may set those."""

    def artifact(self, variant: Variant, target: str) -> Path:
        """Return the file that a CMake target built. Raise `UsageError` if there is no such target."""

    def runtimes(self, variant: Variant, binaries: Sequence[Path]) -> Sequence[Path]:
        """Return the libraries that these binaries need, directly or not, and that the target's system lacks.

        Each file is named by its soname. The `libraries` of the variant's plugins are included, since programs open
        those by name.
        """

    def ship(self, variant: Variant, binary: Path, destination: Path) -> None:
        """Copy a binary, stripped and with no build folder in its search path. Its symbols are saved by build id."""

    def write_zip(self, folder: Path, archive: Path) -> None:
        """Write a folder's contents to a zip archive. The same files always give the same bytes."""

    def discard(self, files: Mapping[Path, str]) -> None:
        """Remove files that an earlier run installed, each given with the sha256 that it had then.

        Raise `Unavailable`, and remove none, if one has other content or is tracked by version control.
        """

    def deliver(
        self, file: Path, name: str, *, loads_on: Sequence[Variant] = (), python_symbols: Collection[str] = ()
    ) -> None:
        """Install a file as `dist/NAME`, once the action has ended and all its deliveries have passed the audit.

        The file need not be among `outputs`, so its name may hold a version. `outputs` under `dist/` are audited too.
        If it is an archive, `test_package` loads its libraries for each variant in `loads_on`. A wheel's modules may
        take the `python_symbols` from the interpreter; by default, whatever is named as Python's are.
        """


class Measurement(Struct, frozen=True, kw_only=True):
    """One run of a program that ended with status 0."""

    seconds: float
    """The time from its start to its end, as the device measured it."""
    peak_memory_kb: int
    output: str
    results: dict[str, bytes]
    """The files that it wrote in `RESULTS`, by their paths there."""


class Program(Protocol):
    """The target of `--program`, staged on a device with the arguments after `--`."""

    @property
    def name(self) -> str: ...

    @property
    def device(self) -> str:
        """The device's name, such as `qemu` or `adb:SERIAL`."""

    def run(self, cores: Sequence[int] = (), wrapper: Sequence[str] = ()) -> Measurement:
        """Run it once, on only these cores if any are given. Raise `Failed` unless it exits with 0.

        Its output must also agree with the variant's `Evidence`.

        `wrapper` is a command of the device's, which gets further arguments that start the program. It must run those
        as a command. `RESULTS` in its words stands for that folder, and the exit status is then the wrapper's.
        """

    def read(self, pattern: str) -> list[str]:
        """Return the first line of each readable file on the device that matches a glob."""


class Finishing(Services, Protocol):
    """The services that the `finish` hook can use."""

    @property
    def scratch(self) -> Path:
        """A folder of the hook's own, empty when it starts."""

    def compiler(self, variant: Variant) -> Path:
        """Return the C or C++ compiler that CMake chose."""

    def results(self, variant: Variant) -> Iterator[tuple[str, dict[str, bytes]]]:
        """Yield each selected test that ran target code, with the files that it wrote in `RESULTS`.

        A cached pass has those of the run that passed.
        """

    def program(self, variant: Variant, revision: str = "") -> Program:
        """Stage the program. With a git revision, that is built apart first, and staged on the same device."""

    def install(self, files: Mapping[Path, Path], *, lasting: bool = False) -> None:
        """Move files to their destinations, which are the keys, in place of those that the last run installed.

        A `lasting` file stays until another takes its name. A file that a user has edited or put there is never
        overwritten.
        """

    def report(self, benchmark: Benchmark) -> None:
        """Add a benchmark to the console, the summary and the HTML report."""
