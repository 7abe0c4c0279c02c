"""The facts about a built variant that packaging needs."""

import functools
import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from doit_cross.audit.policy import matches
from doit_cross.audit.systems import (
    COMMON_ON_LINUX,
    GCC_RUNTIMES,
    is_python_library,
    is_python_module,
    is_system_library,
)
from doit_cross.cmake.build_type import shared_outputs
from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.cmake.prebuilt import DEVICE_DRIVERS, PrebuiltLibraries
from doit_cross.config.release import glibc_version
from doit_cross.config.resolved import Build
from doit_cross.fetching.pins import versions
from doit_cross.model.errors import Unavailable, UsageError, did_you_mean
from doit_cross.model.variant import ABIS
from doit_cross.packaging.manifest import ManifestVariant
from doit_cross.packaging.version import tagged_version
from doit_cross.state.signature import Signature
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import display_path, is_within
from doit_cross.toolchains import as_configured, configured_toolchain

_NO_VERSION = "0.0.0"
_OPTIMISED = ("Release", "RelWithDebInfo", "MinSizeRel")
_COMPILER_RUNTIME = re.compile(r"lib(c\+\+|gnustl|stlport|unwind|g?omp|gfortran|quadmath|clang_rt|(a|hwa|l|t|ub)san)")


def safe_file_name(text: str) -> str:
    """Return text with the characters that are unsafe in a file name replaced."""
    return re.sub(r"[^\w.+-]+", "-", text).lstrip(".-")


class BuiltVariant:
    """A configured and built variant, with its package name, version, artifacts and toolchain."""

    def __init__(self, context: StepContext, build: Build) -> None:
        codemodel = require_codemodel(context.session.store, build.name)
        self._context, self.build, self.codemodel = context, as_configured(build, codemodel.platform), codemodel
        self.toolchain = configured_toolchain(build, codemodel.platform, context.machine)
        self.is_android = build.variant.os == "android"
        self.name = build.settings.publish.name or safe_file_name(codemodel.project) or "package"

    @property
    def version(self) -> str:
        return self._known_version or _NO_VERSION

    def notes(self) -> Iterator[str]:
        """Yield what the user should know about how the version and the build type were chosen."""
        build, codemodel = self.build, self.codemodel
        if not self._known_version:
            yield f"the top project has no version and git has no tag, so it is {_NO_VERSION}: set publish.version"
        if build.role == "release":
            yield (
                f"no build type was chosen, so {build.variant.name} is packed from an optimised {codemodel.build_type} "
                f"build in {display_path(build.folder, build.root)}; the tests keep their own build and its asserts"
            )
        elif codemodel.compilers and not codemodel.is_optimised:
            why = f"its build type is {codemodel.build_type or 'not set'}"
            if not codemodel.build_type and (shared := shared_outputs(build, codemodel)):
                why += f", and a second build would overwrite {display_path(shared[0], build.root)}"
            remedy = "" if codemodel.build_type in _OPTIMISED else "; release with --define=CMAKE_BUILD_TYPE=Release"
            yield f"{build.name} is packed with code that is not optimised: {why}{remedy}"

    def manifest_entry(self) -> ManifestVariant:
        variant, android = self.build.variant, self.build.settings.android
        compilers = {
            name: f"{each.id} {each.version}".strip() for name, each in sorted(self.codemodel.compilers.items())
        }
        return ManifestVariant(
            name=variant.name,
            os=variant.os,
            abi=variant.abi,
            toolchain=self.toolchain.description or compilers.get("CXX") or compilers.get("C", ""),
            compilers=compilers,
            api_level=android.api_level if self.is_android else None,
            stl=android.stl if self.is_android else None,
            build_type=self.codemodel.build_type,
        )

    def third_party(self) -> dict[str, dict[str, str]]:
        return versions(self._context.root, self.build.settings)

    def add_inputs(self, signature: Signature) -> None:
        """Add what every package of this variant depends on, besides its files."""
        build = self.build
        for name, value in {
            "the name and version": (self.name, self.version),
            "the toolchain": self.manifest_entry(),
            "the third-party versions": self.third_party(),
            "[audit]": build.settings.audit,
            "[publish]": build.settings.publish,
            "the library folders": [str(each) for each in (*self._vendor_folders(), *build.additions.libraries)],
        }.items():
            signature.value(f"{name} of {build.name}", msgspec.to_builtins(value))
        signature.tool(f"objcopy of {build.name}", self._find_objcopy())

    def artifact(self, target: str) -> Path:
        """Return the file that a CMake target built."""
        with_files = {name: each.artifacts for name, each in self.codemodel.targets.items() if each.artifacts}
        if target not in with_files:
            raise UsageError(f"no CMake target {target} builds a file", did_you_mean(target, with_files))
        path = Path(with_files[target][0])
        if not path.exists():
            raise UsageError(f"{target} was not built for {self.build.name}", "add it to cmake.targets")
        return path

    def modules(self) -> set[str]:
        """Return the file names of the MODULE libraries, which are only loaded by path."""
        targets = (each for each in self.codemodel.targets.values() if each.type == "MODULE_LIBRARY")
        return {Path(path).name for target in targets for path in target.artifacts}

    def with_absolute_rpath(self, names: set[str]) -> list[str]:
        """Return those of the named artifacts whose RPATH holds the checkout's path.

        CMake uses `$ORIGIN` only for libraries that it builds.
        """
        from doit_cross.elf.binary import read_binary

        paths = (path for path in map(Path, self.codemodel.artifacts()) if path.name in names and path.is_file())
        return sorted(
            path.name
            for path in paths
            if (binary := read_binary(path)) and any(is_within(each, self._context.root) for each in binary.search_path)
        )

    @functools.cached_property
    def compiler_homes(self) -> set[str]:
        """The `lib` folder of each cross compiler that is installed apart from the system."""
        compilers = () if self.build.variant.is_host else self.codemodel.compilers.values()
        paths = (path for each in compilers for path in (Path(each.path), Path(each.path).resolve()))
        return {str(path.parent.parent / "lib") for path in paths} - {"/lib", "/usr/lib", "/usr/local/lib"}

    def abis(self) -> tuple[str, ...]:
        from doit_cross.audit.targets import host_abis

        return (self.build.variant.abi,) if self.build.variant.abi in ABIS else host_abis()

    def strip(self, copy: Path, symbols: Path) -> str:
        """Strip a copy of a binary, and save its debug information in `symbols`. Return why not, if that is unsafe."""
        from doit_cross.packaging.strip import Stripper

        machine = "".join(ABIS[abi].elf_machine for abi in self.abis()[:1])
        return Stripper(self._context, self._objcopy, machine, symbols).strip(copy)

    def runtimes(self, binaries: Sequence[Path], *, from_anywhere: bool) -> dict[Path, Path]:
        """Return the libraries to ship with these binaries, each with the binary that needs it.

        The project's own libraries and the system's are included only with `from_anywhere`. One of its own that has
        the name of a system library always is, or the system's would take its place unnoticed.
        """
        from doit_cross.packaging.runtime_libs import find_runtimes, search_folders
        from doit_cross.packaging.strip import objects_of

        linked = [Path(folder) for each in self.codemodel.compilers.values() for folder in each.link_folders]
        compilers = [*self.toolchain.library_folders, *linked]
        own = [*search_folders(binaries), *sorted({Path(path).parent for path in self.codemodel.artifacts()})]
        prebuilt = PrebuiltLibraries(self.codemodel, self.build.settings.audit.system_libraries)

        def places(soname: str, users: Sequence[Path]) -> list[Path]:
            if is_supplied(soname):
                instead = prebuilt.in_place_of_system(soname, list(map(str, users)))
                if not instead and not self.is_android and soname in COMMON_ON_LINUX:
                    instead = prebuilt.folders(soname, list(map(str, users)))  # the tests got this copy too
                if not instead and soname in GCC_RUNTIMES and self._target_lacks(soname, users[-1]):
                    instead = [self.codemodel.platform.runtime_folder]
                return [Path(folder, soname) for folder in instead]
            folders = [*(own if from_anywhere else ()), *search_folders(users[1:]), *self._vendor_folders()]
            folders += compilers if from_anywhere or _COMPILER_RUNTIME.match(soname) else ()
            found = prebuilt.folders(soname, list(map(str, users)), list(map(str, folders)))
            return [Path(folder, soname) for folder in found]

        system = "android" if self.is_android else "linux"
        further = (*self.build.settings.audit.system_libraries, *self.toolchain.system_libraries, *DEVICE_DRIVERS)

        def is_supplied(soname: str) -> bool:
            modules = (is_python_module(elf.exports) for binary in binaries for elf in objects_of(binary))
            if is_python_library(soname) and any(modules):
                return True  # the Python that imports them has it
            return is_system_library(soname, system, further)

        return find_runtimes(binaries, places)

    def sysroot_glibc(self) -> tuple[int, ...]:
        """Return the newest symbol version that the sysroot's glibc has. Empty without a sysroot, or for musl."""
        versions = self._versions_on_target("libc.so.6") if self.codemodel.platform.is_sysroot else None
        numbers = (found[1] for name in versions or () if (found := re.fullmatch(r"GLIBC_(\d+\.[\d.]+)", name)))
        return max(map(glibc_version, numbers), default=())

    def _target_lacks(self, soname: str, user: Path) -> bool:
        """Return whether a binary needs the compiler's own runtime, as the target has none or an older one."""
        from doit_cross.packaging.strip import objects_of

        if not self.codemodel.platform.runtime_folder or matches(soname, self.build.settings.audit.system_libraries):
            return False
        versions = self._versions_on_target(soname)
        needed = {version for elf in objects_of(user) for version in elf.versions_needed.get(soname, ())}
        return versions is None or not needed <= versions

    def _versions_on_target(self, soname: str) -> frozenset[str] | None:
        """Return the symbol versions of the library that the target's loader finds, or None if it finds none."""
        from doit_cross.packaging.strip import objects_of

        copies = (Path(folder, soname) for folder in self.codemodel.platform.loader_folders)
        return next((elf.versions_defined for copy in copies if copy.is_file() for elf in objects_of(copy)), None)

    @functools.cached_property
    def _known_version(self) -> str:
        build = self.build
        return build.settings.publish.version or safe_file_name(
            self.codemodel.version or tagged_version(build.source, build.root)
        )

    def _vendor_folders(self) -> list[Path]:
        additions = self.build.additions
        return [*additions.library_folders, *(library.parent for library in additions.libraries)]

    def _find_objcopy(self) -> Path | None:
        """Find the target's objcopy.

        If a project chooses its compiler late, CMake has found the host's, which cannot read the target's files.
        """
        found, abi = self.codemodel.tools.get("CMAKE_OBJCOPY", ""), ABIS.get(self.build.variant.abi)
        choices = [found, "objcopy", "llvm-objcopy"]
        if abi:
            beside = [str(Path(each.path).with_name("llvm-objcopy")) for each in self.codemodel.compilers.values()]
            choices = [*beside, f"{abi.gnu_triple}-objcopy", "llvm-objcopy", found]
            choices[:0] = [found] if Path(found).name != "objcopy" else []
        return next(filter(None, (self._context.machine.which(choice) for choice in choices if choice)), None)

    def _objcopy(self) -> Path:
        if found := self._find_objcopy():
            return found
        raise Unavailable(f"no objcopy was found for {self.build.name}", "install llvm, or set CMAKE_OBJCOPY")
