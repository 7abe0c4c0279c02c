"""The whole configuration."""

from typing import Any, Literal

from doit_cross.config.android import Android, Emulator
from doit_cross.config.building import Ccache, Cmake, Distcc, ToolchainChoice
from doit_cross.config.ci import Ci, Style
from doit_cross.config.devices import Devices
from doit_cross.config.fetching import Downloads, Fetch
from doit_cross.config.generating import GenCode, HostTool
from doit_cross.config.jobs import Axes, JobSettings, VerbChoices
from doit_cross.config.release import Audit, Publish, Upload
from doit_cross.config.results import Results
from doit_cross.config.section import Section
from doit_cross.config.testing import RunSettings, Test


class Settings(Section, frozen=True, kw_only=True):
    """`doit-cross.toml`, `doit-cross.local.toml` and every profile."""

    format: Literal[1] = 1
    """The version of this file format."""
    profile: str = ""
    """A bundled configuration that this one adds to."""
    vars: dict[str, str] = {}
    """Your own placeholders: `{var:NAME}` in any value stands for these."""
    features: dict[str, str] = {}
    """Your own features for variants, each with a line of help. Use `[when]` to say what they change."""
    when: dict[str, dict[str, Any]] = {}
    """Settings for the variants that a selector matches, such as `[when."android.!clang".cmake]`."""
    unsupported: str = ""
    """The reason why the variants that a `[when]` selects cannot be built."""
    default: Axes = Axes()
    verbs: dict[str, VerbChoices] = {}
    jobs: dict[str, JobSettings] = {}
    fetch: dict[str, Fetch] = {}
    downloads: Downloads = Downloads()
    gen_code: dict[str, GenCode] = {}
    host_tools: dict[str, HostTool] = {}
    cmake: Cmake = Cmake()
    toolchain: ToolchainChoice = ToolchainChoice()
    android: Android = Android()
    ccache: Ccache = Ccache()
    distcc: Distcc = Distcc()
    run: RunSettings = RunSettings()
    tests: dict[str, Test] = {}
    results: Results = Results()
    devices: Devices = Devices()
    emulators: dict[str, Emulator] = {}
    publish: Publish = Publish()
    audit: Audit = Audit()
    upload: Upload = Upload()
    ci: Ci = Ci()
    style: Style = Style()
    plugins: dict[str, dict[str, Any]] = {}
    """Each plugin's own section, as `[plugins.npu]`."""
