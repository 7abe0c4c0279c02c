"""A variant's toolchain, before and after CMake has configured with it."""

from pathlib import Path

from msgspec import Struct


class ToolchainSetup(Struct, frozen=True, kw_only=True):
    """What CMake is given to select a toolchain. A toolchain file or the project may still choose otherwise."""

    defines: dict[str, str] = {}
    """The CMake defines that select the toolchain. Empty if that is left to the project."""
    env: dict[str, str] = {}
    link_flags: tuple[str, ...] = ()
    """The flags for every link, which go before the project's own."""
    files: tuple[Path, ...] = ()
    """The files that identify the toolchain. If one changes, the build folder is emptied."""
    emulator: tuple[str, ...] = ()
    """The qemu command, until the compiler has said where its C library is. Empty if qemu cannot be used."""
    description: str = ""
    """The name to show, such as `NDK 27.1.12297006`."""


class Toolchain(Struct, frozen=True, kw_only=True):
    """The toolchain that a build was configured with: where its libraries are, and how to run its programs here."""

    sysroot: Path | None = None
    """The target's root folder, for qemu and the debugger."""
    library_folders: tuple[Path, ...] = ()
    """The folders of its runtime libraries, such as `libc++_shared.so`."""
    system_libraries: frozenset[str] = frozenset()
    """Sonames that are never pushed or packed, as only the device's own will do."""
    listed_libraries: frozenset[str] = frozenset()
    """The libraries that the NDK says every device has. The audit trusts this list."""
    emulator: tuple[str, ...] = ()
    """The arguments that run a program under qemu-user. Empty if that is not possible."""
    description: str = ""
    """The name for manifests, such as `NDK 27.1.12297006`."""
    ndk: Path | None = None
