"""Choosing the build that is packaged. Only configuring shows whether a project chooses its own build type."""

from msgspec import Struct

from doit_cross.cmake.codemodel import CodeModel, load_codemodel
from doit_cross.config.resolved import Build
from doit_cross.state.store import Store
from doit_cross.system.files import is_within

BUILD_TYPE = "CMAKE_BUILD_TYPE"


class BuildChoice(Struct, frozen=True):
    """A variant's own build, and the optimised one that replaces it in packages if nothing chose a build type."""

    own: Build
    release: Build

    def needs_release(self, store: Store) -> bool:
        """Return the answer of the own build's last configure, or False if there was none."""
        codemodel = load_codemodel(store, self.own.name)
        if codemodel is None or codemodel.build_type or codemodel.is_optimised:
            return False
        return not shared_outputs(self.own, codemodel)


def shared_outputs(build: Build, codemodel: CodeModel) -> list[str]:
    """Return the artifacts among the sources, which a second build would overwrite under the tests."""
    is_in_source = is_within(build.source, build.folder)
    return [path for path in codemodel.artifacts() if is_in_source or not is_within(path, build.folder)]
