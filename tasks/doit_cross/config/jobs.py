"""The `[default]`, `[verbs]` and `[jobs]` sections."""

from typing import Literal

from doit_cross.config.section import Section
from doit_cross.model.device import invalid_device


class Axes(Section, frozen=True, kw_only=True):
    """The default variants, used when neither flags nor `[verbs]` choose any."""

    arm_os: tuple[str, ...] = ()
    """The systems, as with `--arm_os`."""
    arm_abi: tuple[str, ...] = ()
    """The ABIs, as with `--arm_abi`."""
    arm_lang: tuple[str, ...] = ()
    """The compilers, as with `--arm_lang`."""


class VerbChoices(Axes, frozen=True, kw_only=True):
    """The defaults of one verb, which flags override."""

    features: tuple[str, ...] = ()
    """Plugins and `[features]` to switch on."""
    targets: tuple[str, ...] | None = None
    """The targets to build instead of `cmake.targets`."""
    test_name: tuple[str, ...] = ()
    """The names or globs of the tests to select, as with `--test_name`."""
    label: tuple[str, ...] = ()
    """The CTest labels to select, as with `--label`."""
    exclude: tuple[str, ...] = ()
    """Names or globs of tests to leave out."""
    device: tuple[str, ...] = ()
    """The devices to run tests on, as with `--device`."""
    program: str = ""
    """The CMake target that `exec` and `bench` run, as with `--program`."""
    generate: tuple[str, ...] = ()
    """`[gen_code]` entries to run on the device, whatever their `needed_by` says."""

    def __post_init__(self) -> None:
        if typo := invalid_device(self.device):
            raise ValueError("device cannot be {}: {}".format(*typo))


class JobStep(VerbChoices, frozen=True, kw_only=True):
    """Some verbs, and the variants and tests that they take."""

    verbs: tuple[str, ...]
    """Verbs, other jobs, or tasks of your `dodo.py`."""


class JobSettings(Section, frozen=True, kw_only=True):
    """A named list of verbs and variants. It becomes a verb."""

    steps: tuple[JobStep, ...]
    """The job's steps. They all run as one task graph."""
    help: str = ""
    """The job's description in `doit list`."""
    timeout_minutes: float | None = None
    """The time limit in minutes, after which the run ends with exit code 2."""
    show: tuple[Literal["system", "binaries"], ...] = ()
    """Extra output for the log.

    `system` describes this machine and its tools at the start, and `binaries` lists the built programs and libraries at
    the end.
    """
    shards: int = 1
    """How many shards `ci_matrix` splits the job's tests into."""
    needs: tuple[str, ...] = ()
    """The jobs that must pass first. `ci_matrix` puts this one in a later stage; `doit JOB` does not run them."""
    runner: str = ""
    """The label of the CI machines that run the job, which `ci_matrix` passes on."""

    def __post_init__(self) -> None:
        if not self.steps or not all(step.verbs for step in self.steps):
            raise ValueError("a job needs steps, each with at least one verb")
        if self.shards < 1:
            raise ValueError("shards must be 1 or more")
