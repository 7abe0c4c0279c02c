"""The results of a run. These records make up the summary file, so fields are only ever added."""

from typing import Literal

from msgspec import Struct

StepStatus = Literal["ran", "fresh", "failed", "skipped", "planned"]
TestStatus = Literal["passed", "failed", "crashed", "timeout", "flaky", "skipped", "not_run"]
FAILURES = ("failed", "crashed", "timeout")
WORST_FIRST = (*FAILURES, "not_run", "flaky", "skipped", "passed")
DEVICE_LOG = "----- the device's log while the test ran -----"
"""The line in a failed test's log after which Android's log follows."""
STACKS = "----- where the test was -----"
"""The line in a failed test's log after which its stacks follow, up to an empty line."""
DATE_FORMAT = "%Y-%m-%dT%H:%M:%SZ"
ALL_SKIPPED = "every selected test was skipped, so nothing was tested"


class Finding(Struct, frozen=True):
    """One defect that the audit found."""

    rule: str
    file: str
    message: str


class Package(Struct, frozen=True):
    """One file in `dist/`."""

    file: str
    size: int
    sha256: str


class Export(Struct, frozen=True):
    """A symbol that a library gained or lost."""

    symbol: str
    """Its name, with `@` and its version if it has one."""
    demangled: str
    is_inline: bool = False
    """True for a weak C++ symbol, such as an inline function or a template's instance."""


class FileChange(Struct, frozen=True, kw_only=True):
    """One file of a package, beside its counterpart in the baseline."""

    file: str
    """Its path below the top folder. For a file that is gone, that is the baseline's path."""
    baseline_file: str = ""
    size: int | None = None
    """None if the file is gone."""
    baseline_size: int | None = None
    """None if the file is new."""
    soname: str = ""
    baseline_soname: str = ""
    added: tuple[Export, ...] = ()
    removed: tuple[Export, ...] = ()


class Comparison(Struct, frozen=True, kw_only=True):
    """One package, beside the one that `--baseline` gave."""

    package: str
    baseline: str
    """The revision, or the name of the file."""
    size: int
    baseline_size: int
    files: tuple[FileChange, ...]


class Benchmark(Struct, frozen=True, kw_only=True):
    """The times of one benchmark on one device, and how they compare with a baseline's."""

    name: str
    variant: str
    device: str
    emulated: bool = False
    """True under qemu, where a time says little about any real processor."""
    seconds: float
    """The median of `samples`."""
    samples: tuple[float, ...]
    peak_memory_kb: int | None = None
    """The most that the whole program used."""
    clock_mhz: tuple[float, float] | None = None
    """The lowest and highest clock of the fastest core in use, read after each run."""
    temperature_celsius: tuple[float, float] | None = None
    """The lowest and highest reading of the hottest sensor."""
    baseline: str = ""
    baseline_seconds: float | None = None
    baseline_samples: tuple[float, ...] = ()
    ratio: float | None = None
    """The time over the baseline's, so that 1.2 is 20% slower."""
    interval: tuple[float, float] | None = None
    """The confidence interval of `ratio`."""
    status: Literal["measured", "unchanged", "faster", "slower", "unclear"] = "measured"


class Output(Struct, frozen=True):
    """What a summary file keeps of a failure's log, so that it can be read on another machine."""

    excerpt: tuple[str, ...]
    """The lines that explain the failure."""
    text: str
    """The whole log, or both ends of a long one."""


class StepResult(Struct, kw_only=True):
    """The result of one step."""

    task: str
    status: StepStatus
    reason: str = ""
    seconds: float = 0.0
    commands: list[list[str]] = []
    started: float = 0.0
    """Seconds since the run began."""
    after: list[str] = []
    saved_seconds: float = 0.0
    """For a step that was up to date, the time that it took when it last ran."""
    log: str = ""
    output: Output | None = None
    error: str = ""
    exit_code: int = 0
    repeat: str = ""
    """A command line that repeats just this step."""
    figures: dict[str, float] = {}
    """Counts such as `bytes_pushed`, `bytes_downloaded`, `ccache_hits` and `ccache_misses`."""
    findings: list[Finding] = []
    unchecked: list[Finding] = []
    """What the audit could not decide."""
    packages: list[Package] = []
    comparisons: list[Comparison] = []
    benchmarks: list[Benchmark] = []
    all_shards: dict[str, list[str]] = {}
    """For the `run` step of a shard: its variant, with the tests that all the shards together must report."""
    device_kinds: list[str] = []
    """For a `run` step with `--each_device`: the kinds of device that it found."""
    shard: str = ""
    """In a merged summary, the shard that ran the step."""


class CaseResult(Struct, frozen=True):
    """One of the cases inside a test program, as gtest prints them."""

    name: str
    status: Literal["passed", "failed", "skipped"]
    seconds: float = 0.0


class FailedAttempt(Struct, frozen=True, kw_only=True):
    """An attempt at a test that failed, and was retried."""

    status: TestStatus
    message: str = ""
    seconds: float = 0.0
    log: str = ""
    output: Output | None = None


class TestResult(Struct, frozen=True, kw_only=True):
    """The result of one test, for one variant on one device."""

    name: str
    variant: str
    device: str
    model: str = ""
    """The device's model, which twin devices share."""
    status: TestStatus
    quarantined: str = ""
    """Why the test cannot fail the run. Its status is still the true one."""
    cached: bool = False
    source: str = ""
    """Where a cached pass came from, if this checkout did not run it."""
    seconds: float = 0.0
    """The running time. For a cached pass, this is the time of the original run."""
    log: str = ""
    output: Output | None = None
    reason: str = ""
    """Why the test ran."""
    message: str = ""
    """Why the test did not pass."""
    hint: str = ""
    brought: bool = False
    """True if the test was not selected, but a selected test needs it, as with a fixture."""
    host_only: bool = False
    """True if the test is a script that started no target program. Its device is then `local`."""
    exit_code: int | None = None
    signal: str = ""
    attempts: int = 1
    earlier_attempts: tuple[FailedAttempt, ...] = ()
    runs: int = 1
    """How many times `--repeat` ran the test."""
    failed_runs: int = 0
    """With `--repeat`, how many of those runs failed."""
    backend: str = ""
    """The accelerator that the output shows to have run."""
    cases: tuple[CaseResult, ...] = ()
    repeat: str = ""
    """A command line that repeats just this test."""

    @property
    def fails_the_run(self) -> bool:
        return self.status in FAILURES and not self.quarantined


class MergedRun(Struct, frozen=True, kw_only=True):
    """One of the runs in a merged summary."""

    file: str
    command: str = ""
    exit_code: int = 0
    seconds: float = 0.0


class Summary(Struct, kw_only=True):
    """The results of a whole run, as written to the summary file."""

    format: int = 1
    project: str = ""
    """The name of the project's folder."""
    command: str = ""
    date: str = ""
    """When the run began, in UTC, as in `2025-01-31T12:00:00Z`."""
    commit: str = ""
    """The revision that was checked out. It is empty outside version control."""
    shard: str = ""
    """`I/N`, as given to `--shard`."""
    jobs: list[str] = []
    """The `[jobs]` that the command names."""
    merged: list[MergedRun] = []
    exit_code: int = 0
    seconds: float = 0.0
    steps: list[StepResult] = []
    tests: list[TestResult] = []
    findings: list[Finding] = []
    unchecked: list[Finding] = []
    packages: list[Package] = []
    comparisons: list[Comparison] = []
    benchmarks: list[Benchmark] = []
    errors: list[str] = []
    """What went wrong outside any step."""
