"""Which tests there are, and how they run."""

from doit_cross.config.section import Section
from doit_cross.model.device import invalid_device


class RunSettings(Section, frozen=True, kw_only=True):
    """Running tests."""

    device: tuple[str, ...] = ()
    """The devices that tests run on, written as for `--device`."""
    list_file: str = ""
    """A file that names the tests, one a line, in place of CTest's whole list. CMake may write it."""
    exclude: tuple[str, ...] = ()
    """Names or globs of tests that run only when asked for by name."""
    timeout: float = 1500
    """The time limit in seconds for a test that sets none of its own."""
    retries: int = 0
    """How many times to retry a failed test, as with `--retries`."""
    env: dict[str, str] = {}
    """Variables to add to every test's environment."""

    def __post_init__(self) -> None:
        if self.timeout < 0 or self.retries < 0:
            raise ValueError("timeout and retries must be 0 or more")
        if typo := invalid_device(self.device):
            raise ValueError("device cannot be {}: {}".format(*typo))


class Test(Section, frozen=True, kw_only=True):
    """Extra settings for the tests that match this name or glob, added to those from CTest."""

    data: tuple[str, ...] | None = None
    """Files and folders that a phone or board gets beforehand, instead of the test's working folder."""
    env: dict[str, str] = {}
    """Variables to add to the test's environment."""
    timeout: float | None = None
    """The test's time limit in seconds."""
    retries: int | None = None
    """How many times to retry the test if it fails, in place of `run.retries`. `--retries` overrides it."""
    quarantine: str | None = None
    """Why the test cannot fail the run, such as a bug's number. It still runs, and is reported."""
    args: tuple[str, ...] | None = None
    """The arguments to use instead of CTest's."""
    command: tuple[str, ...] = ()
    """A command that defines a test unknown to CTest. Its first argument is a CMake target or a host program."""
    after: tuple[str, ...] = ()
    """Tests that must pass first, and whose files this test reads."""
    build_first: tuple[str, ...] = ()
    """CMake targets that the test needs and its program does not depend on, such as one that downloads a model."""
    libraries: tuple[str, ...] = ()
    """Files or CMake targets that the test opens with dlopen."""
    outputs: tuple[str, ...] = ()
    """Files or folders that the test writes, and that are kept. They are copied back from a phone or board."""
    cpu_features: tuple[str, ...] = ()
    """The features that the device's CPU must have, as named in `/proc/cpuinfo`."""
    cache: bool | None = None
    """With false, the test runs each time."""

    def __post_init__(self) -> None:
        if self.timeout is not None and self.timeout < 0:
            raise ValueError("timeout must be 0 or more")
        if self.retries is not None and self.retries < 0:
            raise ValueError("retries must be 0 or more")
