"""A configured build folder, as CMake's File API describes it. Paths are absolute."""

from collections.abc import Iterable

from msgspec import Struct

from doit_cross.model.errors import Unavailable
from doit_cross.model.platform import Platform
from doit_cross.state.store import Store

KIND, GENERATED = "trees", "generated"


class CMakeTarget(Struct, frozen=True, kw_only=True):
    """One CMake target, with its artifacts and what it links to."""

    type: str
    """EXECUTABLE, SHARED_LIBRARY, MODULE_LIBRARY, STATIC_LIBRARY, OBJECT_LIBRARY or UTILITY."""
    artifacts: tuple[str, ...] = ()
    dependencies: tuple[str, ...] = ()
    """The names of the targets that it needs directly."""
    shared_libraries: tuple[str, ...] = ()
    """The shared libraries that its link line names by path, other than the project's own."""
    link_folders: tuple[str, ...] = ()
    """The folders in which its link line has the linker look for libraries."""


class Compiler(Struct, frozen=True, kw_only=True):
    """The compiler that CMake found for one language."""

    path: str
    id: str = ""
    version: str = ""
    link_folders: tuple[str, ...] = ()


class CodeModel(Struct, frozen=True, kw_only=True):
    """The targets, folders, compilers and tools of a configured build folder."""

    project: str
    """The name that the top project gives CPack, or else its own."""
    version: str
    """The version that the top project gives CPack, or else its own, or else an empty string."""
    build_type: str = ""
    """CMAKE_BUILD_TYPE as the top CMakeLists.txt left it."""
    is_optimised: bool = False
    """Whether all the C and C++ code is compiled with optimisation, by a build type or by other flags."""
    targets: dict[str, CMakeTarget]
    folders: tuple[str, ...]
    """The build folder of each CMake directory. Each may hold a CTestTestfile.cmake and a cmake_install.cmake."""
    compilers: dict[str, Compiler]
    """The compiler of each language."""
    tools: dict[str, str]
    """CMAKE_STRIP, CMAKE_OBJCOPY, CMAKE_ADDR2LINE, CMAKE_CTEST_COMMAND and so on, where they were found."""
    inputs: tuple[str, ...]
    """The files that configuring read."""
    include_folders: tuple[str, ...] = ()
    default_targets: tuple[str, ...] = ()
    """The targets that `all` builds directly."""
    platform: Platform = Platform()
    preset_env: dict[str, str] = {}
    """The variables that the preset sets, less those that hold a secret."""

    def built_by(self, targets: Iterable[str]) -> set[str]:
        """Return these targets and all that they depend on."""
        waiting = [name for target in targets for name in (self.default_targets if target == "all" else [target])]
        built: set[str] = set()
        while waiting:
            name = waiting.pop()
            if name in self.targets and name not in built:
                built.add(name)
                waiting += self.targets[name].dependencies
        return built

    def artifacts_built_by(self, targets: Iterable[str]) -> list[str]:
        return [path for name in sorted(self.built_by(targets)) for path in self.targets[name].artifacts]

    def artifacts(self) -> list[str]:
        return [path for target in self.targets.values() for path in target.artifacts]


def load_codemodel(store: Store, variant_name: str) -> CodeModel | None:
    """Return the code model from the last configure step, or None if that did not succeed."""
    return store.read(KIND, variant_name, CodeModel)


def generated_files(store: Store, variant_name: str) -> dict[str, list[str]]:
    """Return what custom commands have written in the build folder, each file with the targets that make it."""
    return store.read(GENERATED, variant_name, dict[str, list[str]]) or {}


def require_codemodel(store: Store, variant_name: str) -> CodeModel:
    """Return the code model, or raise Unavailable if the variant is not configured."""
    codemodel = load_codemodel(store, variant_name)
    if codemodel is None:
        raise Unavailable(f"{variant_name} is not configured", "run the verb again")
    return codemodel
