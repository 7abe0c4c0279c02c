"""What a configured build targets, as CMake and the compiler that it chose report it."""

from msgspec import Struct


class Platform(Struct, frozen=True, kw_only=True):
    """The facts that a toolchain settles, wherever they were set. A field is empty where nothing was reported."""

    root: str = ""
    """The folder that holds a Linux target's C library and loader."""
    is_sysroot: bool = False
    """Whether `root` was given to the compiler as its sysroot, and so stands for the target's system."""
    loader_folders: tuple[str, ...] = ()
    """The folders below `root` in which the loader looks by itself."""
    runtime_folder: str = ""
    """A folder of links to the compiler's runtimes that lie elsewhere, such as a vendor's libstdc++."""
    api_level: int | None = None
    stl: str = ""
    ndk: str = ""
