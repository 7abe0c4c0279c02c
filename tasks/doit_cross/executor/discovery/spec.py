"""The description of a test, merged from CTest, the configuration and the plugins."""

from msgspec import Struct

from doit_cross.api import Evidence
from doit_cross.model.device import DeviceInfo

NOT_BUILT = "_NOT_BUILT"
"""The suffix of the placeholder test that CMake lists for a gtest program until it is built."""


class PassCriteria(Struct, frozen=True, kw_only=True):
    """The rules that decide a test's verdict. The patterns are CMake's regular expressions."""

    timeout: float | None = None
    timeout_after_match: float = 0.0
    timeout_match: tuple[str, ...] = ()
    will_fail: bool = False
    must_match: tuple[str, ...] = ()
    must_not_match: tuple[str, ...] = ()
    skip_match: tuple[str, ...] = ()
    skip_code: int | None = None
    evidence: tuple[Evidence, ...] = ()
    forbidden: tuple[str, ...] = ()


class TestSpec(Struct, frozen=True, kw_only=True):
    """The description of one test. Its paths are absolute paths on this host."""

    name: str
    argv: tuple[str, ...]
    cwd: str
    is_script: bool = False
    """True if its command is a host program, such as a shell."""
    emulator: tuple[str, ...] = ()
    """The qemu command that the test itself puts before its program."""
    wrapper: tuple[str, ...] = ()
    """The command of `--wrapper`. It goes before the program, or before each target program that a script starts."""
    env: dict[str, str] = {}
    env_changes: tuple[str, ...] = ()
    rules: PassCriteria = PassCriteria()
    disabled: bool = False
    labels: tuple[str, ...] = ()
    retries: int | None = None
    quarantine: str = ""
    may_be_cached: bool = True

    depends: tuple[str, ...] = ()
    """Tests that go first, if they run at all."""
    after: tuple[str, ...] = ()
    """Tests that are selected along with this one, and that must pass first."""
    sets_up: tuple[str, ...] = ()
    cleans_up: tuple[str, ...] = ()
    fixtures: tuple[str, ...] = ()

    locks: tuple[str, ...] = ()
    serial: bool = False
    processors: int = 1
    cost: float = 0.0
    cpu_features: tuple[str, ...] = ()

    data: tuple[str, ...] | None = None
    """The files, folders and globs to stage. With None, the data is guessed from the working folder."""
    required_files: tuple[str, ...] = ()
    build_first: tuple[str, ...] = ()
    libraries: tuple[str, ...] = ()
    outputs: dict[str, str] = {}
    """The path that the test writes for each output, keyed by the output's destination on this host."""
    is_bare: bool = False
    """True if it runs in a new folder with only its own files, on this host too."""
    is_isolated: bool = False
    """True if it gets only its data and the files that it names. No library is looked for on its behalf."""
    generates: bool = False
    """True if its outputs are sources for the build, as in `[gen_code]`."""

    def needs_sandbox(self, info: DeviceInfo) -> bool:
        """Return whether it runs among copies on this device, and not in the real folders."""
        return not self.is_script and (self.is_bare or not info.sees_host_files)
