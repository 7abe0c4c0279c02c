"""How the project is configured and compiled."""

from typing import Literal

from doit_cross.config.section import Defines, Section
from doit_cross.state.store import file_name


class Cmake(Section, frozen=True, kw_only=True):
    """The CMake project."""

    source: str = "."
    """The folder that holds the top `CMakeLists.txt`."""
    build_dir: str = "build/{variant}"
    """Where a variant builds. No two variants of one run may share it."""
    generator: Literal["Ninja", "Unix Makefiles"] = "Ninja"
    """The build tool."""
    preset: str = ""
    """A configure preset, as with `--preset`. Its name is added to the build folder's."""
    defines: Defines = {}
    """CMake variables, passed as `-DNAME=VALUE`. A value is a string, boolean, number or list."""
    env: dict[str, str] = {}
    """The environment of CMake and the build tool."""
    compile_flags: tuple[str, ...] = ()
    """Flags to add to every C and C++ compile."""
    link_flags: tuple[str, ...] = ()
    """Flags to add to every link."""
    targets: tuple[str, ...] = ("all",)
    """The targets to build, one after another. A test's program is built too if these leave it out."""
    first_targets: tuple[str, ...] = ()
    """Targets to build before any others, for a project whose rules omit a dependency on them."""
    build_named_tests_only: bool = False
    """With `--test_name`, build only those tests instead of `targets`."""
    inputs: tuple[str, ...] = ()
    """Files or folders that CMake reads in a way that cannot be watched, such as through a server or a container."""
    stale_outputs: tuple[str, ...] = ()
    """Globs for outputs whose inputs cannot be watched. They are made again whenever any source changes."""
    source_outputs: tuple[str, ...] = ()
    """Files and folders that the build writes in the source tree, from which doit-cross may remove what was made."""
    relative_file_macro: bool = False
    """Make `__FILE__` relative too, so that a project that uses it builds the same bytes in any folder."""
    requires: tuple[str, ...] = ()
    """Programs that the project's build calls. doit-cross checks that they exist before it builds."""
    versions: dict[str, str] = {}
    """The versions that `doctor` checks, such as `cmake = "3.28+"`, or `ndk = "22-"` for r22 and earlier.

    A key is `ndk`, a program, or a define that names a program.
    """

    @property
    def preset_suffix(self) -> str:
        """What the preset adds to the names of a build and its folder."""
        return f"@{file_name(self.preset)}" if self.preset else ""


class ToolchainChoice(Section, frozen=True, kw_only=True):
    """How the compiler is chosen."""

    by: Literal["auto", "variables", "file", "project"] = "auto"
    """How CMake is told the compiler.

    `auto` uses `file` if it is set, the NDK's toolchain file for Android, and otherwise `variables`. `project` passes
    nothing, and leaves the choice to the project.
    """
    file: str = ""
    """A CMake toolchain file."""
    prefix: str = ""
    """The text before `gcc` in the cross compiler's name. The default is Debian's, such as `aarch64-linux-gnu-`."""
    sysroot: str = ""
    """The target's root folder, with its C library, for the compiler and for qemu. By default the compiler's own."""
    find_root: tuple[str, ...] = ()
    """Prefixes that hold the target's headers and libraries. Programs are never taken from them."""


class Ccache(Section, frozen=True, kw_only=True):
    """Sharing compiles through ccache. Compilers are identified by content."""

    enabled: bool = False
    """Run every compile through ccache."""
    dir: str = ""
    """The cache's folder, if not ccache's own."""
    max_size: str = ""
    """The cache's size limit, such as `50G`."""
    base_dir: str = "."
    """The folder below which paths are made relative, so that different checkouts share results."""
    remote: str = ""
    """Shared storage, such as `redis://HOST:6379`. An unreachable server only slows the build."""


class Distcc(Section, frozen=True, kw_only=True):
    """Spreading compiles over machines through distcc."""

    hosts: tuple[str, ...] = ()
    """The compile servers, written as in `DISTCC_HOSTS`. An unreachable host only slows the build."""
