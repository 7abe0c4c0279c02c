"""The options that were given on the command line."""

from pathlib import Path

from msgspec import Struct


class Selection(Struct, frozen=True, kw_only=True):
    """The tests that a verb selects. An empty selection means all tests that the configuration does not exclude."""

    names: tuple[str, ...] = ()
    """Exact names or globs. Each must match a test."""
    typed: tuple[str, ...] = ()
    """The values of `--test_name` that were split into `names`. A test's own name may hold commas."""
    list_file: str = ""
    """A file of further names, one a line."""
    labels: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()

    @property
    def is_everything(self) -> bool:
        return not (self.names or self.list_file or self.labels)


class Options(Struct, frozen=True, kw_only=True):
    """The parsed command-line flags of doit-cross."""

    arm_os: tuple[str, ...] = ()
    arm_abi: tuple[str, ...] = ()
    arm_lang: tuple[str, ...] = ()
    features: tuple[str, ...] = ()
    only_variants: tuple[str, ...] = ()
    preset: str = ""
    defines: dict[str, str] = {}
    selection: Selection = Selection()
    arguments: tuple[str, ...] = ()
    """What follows `--`."""
    wrapper: tuple[str, ...] = ()
    devices: tuple[str, ...] = ()
    each_device: bool = False
    rerun: bool = False
    always: bool = False
    """doit's `-a`, which implies `rerun`."""
    retries: int | None = None
    repeat: int = 1
    maxfail: int = 0
    """The number of failures after which no test starts, or 0 for no limit."""
    shard: tuple[int, int] | None = None
    """(I, N), with I counted from 1."""
    timings: Path | None = None
    """An earlier summary, whose times balance the shards."""
    list_tests: bool = False
    packages: Path | None = None
    """The folder of packages that `upload` sends instead of building any."""
    archive: Path | None = None
    """The file that `pack_tests` writes, or from which test verbs take their builds."""
    offline: bool = False
    dry_run: bool = False
    watch: bool = False
    summary: Path | None = None
    junit: Path | None = None
    report: Path | None = None
    program: str = ""
    baseline: str = ""
    typed_in: Path = Path()
    """The folder in which the command was typed."""
    since: str = ""
    print_answer: bool = False
    format: str = ""
    stage: tuple[int, int] | None = None
    update: bool = False
    install_prefix: str = ""
