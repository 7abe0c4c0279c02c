"""A device's description: plain data, apart from any connection."""

import re
from collections.abc import Iterable

from msgspec import Struct

from doit_cross.model.errors import did_you_mean

TRANSPORTS = {"adb": "doit_cross.transports.adb:AdbTransport", "ssh": "doit_cross.transports.ssh:SshTransport"}
"""The class behind each scheme of `--device=SCHEME:ADDRESS`."""
_SPELLINGS = ("qemu", "qemu:CPU", "local", "adb", "adb:SERIAL", "ssh:HOST")


def added_transports() -> dict[str, str]:
    """Return the schemes that installed packages add. The search is slow, so call this only for an unknown scheme."""
    from importlib.metadata import entry_points

    found = {each.name: each.value for each in entry_points(group="doit_cross.transports")}
    return {scheme: target for scheme, target in found.items() if scheme not in ("qemu", "local")}


def invalid_device(devices: Iterable[str]) -> tuple[str, str] | None:
    """Return the first name that is not a valid device, with a suggestion, or None if all are valid."""
    for name in devices:
        scheme, _, address = name.partition(":")
        has_address = re.fullmatch(r"[^-\s].*", address)
        is_known = has_address and (scheme in ("qemu", *TRANSPORTS) or scheme in added_transports())
        if not (is_known or name in ("qemu", "local", "adb")):
            return name, did_you_mean(name, [*_SPELLINGS, *(f"{each}:ADDRESS" for each in added_transports())])
    return None


def is_this_host(name: str) -> bool:
    """Return whether a device runs its programs on this host, natively or under qemu."""
    return name.partition(":")[0] in ("qemu", "local")


class DeviceInfo(Struct, frozen=True, kw_only=True):
    """The description of a device: its name, system and CPU."""

    name: str
    """The name that `--device` and the reports use: `qemu`, `qemu:CPU`, `local`, `adb:SERIAL` or `ssh:HOST`."""
    kind: str
    """`qemu`, `local`, the scheme of its transport, or `none` where no device was found."""
    identity: str
    """A hash that changes with the system image. A cached pass is valid only for the same identity."""
    model: str = ""
    machine: str = ""
    """What `uname -m` says. Empty if that is not known yet."""
    abis: tuple[str, ...] = ()
    """Android's ABI list, best first."""
    api_level: int | None = None
    cpu_features: frozenset[str] | None = None
    """The CPU's features, or None if they cannot be read."""
    interpreters: tuple[str, ...] = ()
    """The ELF interpreters that exist on it."""
    properties: dict[str, str] = {}

    @property
    def is_qemu(self) -> bool:
        return self.kind == "qemu"

    @property
    def qemu_cpu(self) -> str:
        return self.name.partition(":")[2] if self.is_qemu else ""

    @property
    def sees_host_files(self) -> bool:
        return self.kind in ("qemu", "local", "none")


class Requirement(Struct, frozen=True, kw_only=True):
    """A requirement on a device. Every condition that is given must hold."""

    what: str
    """The requirement's name in messages, such as `an OpenCL driver`."""
    any_file: tuple[str, ...] = ()
    """Paths or globs on the device, of which one must exist."""
    properties: dict[str, str] = {}
    """Android properties, each with a glob for its value."""
    min_api: int | None = None
    remedy: str = ""
