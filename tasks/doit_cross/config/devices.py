"""Phones and boards."""

from typing import Annotated, Literal

from msgspec import Meta

from doit_cross.config.section import Section


class Devices(Section, frozen=True, kw_only=True):
    """How devices are used."""

    folder: str = ""
    """The folder to use on a device.

    The default is `/data/local/tmp/doit-cross`, or `~/.cache/doit-cross-device` over ssh.
    """
    max_size_mb: Annotated[float, Meta(gt=0)] = 4096
    """The size limit of that folder, in MB. The least recently used files are removed first."""
    link_above_kb: Annotated[float, Meta(ge=0)] = 256
    """Data files above this size in kB are not copied into a sandbox while a test only reads them."""
    strip_debug: bool = True
    """Leave large debug sections out of the programs and libraries that are sent."""
    map_paths: bool = True
    """Preload a library that leads this host's paths into a test's sandbox, and asks for files and variables."""
    share: tuple[str, ...] = ()
    """Folders outside the project whose files a test on a phone or board may ask for."""
    withhold: tuple[str, ...] = ()
    """Variables and paths, or globs of them, that such a test must do without. It then finds them absent."""
    parallel: Annotated[int, Meta(ge=1)] | None = None
    """How many tests run at once on one device. The default is one on a phone or board, and one for each core on qemu
    and this host. There `CTEST_PARALLEL_LEVEL` overrides it.
    """
    wait: Annotated[float, Meta(ge=0)] = 30
    """Seconds to wait for a lost device."""
    patience: Annotated[float, Meta(gt=0)] = 15
    """Seconds without an answer after which a device counts as lost. A test that prints nothing does not cause this."""
    cpu_features: tuple[str, ...] = ()
    """The features that a device's CPU must have, as named in `/proc/cpuinfo`."""
    debugger: Literal["", "gdb", "lldb"] = ""
    """What `debug` uses on a phone or board. The default is gdb if the device has a gdbserver, and else lldb."""
    ssh_config: str = ""
    """A file that ssh reads in place of `~/.ssh/config`."""
