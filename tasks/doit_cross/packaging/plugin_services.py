"""The implementation of `api.Packaging`."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.api import Machine, Packaging, Target
from doit_cross.audit.policy import matches
from doit_cross.cmake.content_tracker import load_snapshot
from doit_cross.cmake.source_outputs import SourceOutputs
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable, UsageError, did_you_mean
from doit_cross.model.variant import Variant
from doit_cross.packaging.built_variant import BuiltVariant
from doit_cross.packaging.dist import Loadable
from doit_cross.packaging.package_set import PackageSet
from doit_cross.packaging.reproducible import write_zip
from doit_cross.packaging.search_paths import drop_from_search_path, lead_to_neighbours
from doit_cross.packaging.strip import copy_file
from doit_cross.state import ownership
from doit_cross.state.digests import content_hash
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import display_path, is_within


class PackagingServices(Packaging):
    """The services that a plugin's `package` action receives. `api.Packaging` documents the methods."""

    def __init__(self, context: StepContext, builds: Sequence[Build], package_set: PackageSet) -> None:
        self._context, self._packages = context, package_set
        self._builds = {build.variant.name: build for build in builds}
        self._packed = [each.build.variant.name for each in package_set.builds]
        self._in_place = self._packed[0]
        self.scratch.mkdir()

    @property
    def root(self) -> Path:
        return self._context.root

    @property
    def machine(self) -> Machine:
        return self._context.machine

    @property
    def scratch(self) -> Path:
        return self._context.scratch() / "action"

    def execute(self, command: Command) -> None:
        self._context.execute(command)

    def note(self, text: str) -> None:
        self._context.note(text)

    def name(self, variant: Variant) -> str:
        return self._built(variant).name

    def version(self, variant: Variant) -> str:
        return self._built(variant).version

    def toolchain(self, variant: Variant) -> str:
        return self._built(variant).manifest_entry().toolchain

    def configured(self, variant: Target) -> Target:
        android = self._built(variant).build.settings.android
        return replace(variant, api_level=android.api_level, stl=android.stl) if variant.os == "android" else variant

    def artifact(self, variant: Variant, target: str) -> Path:
        self.put_in_place(variant)
        return self._read(self._built(variant).artifact(target))

    def runtimes(self, variant: Variant, binaries: Sequence[Path]) -> Sequence[Path]:
        self.put_in_place(variant)
        built = self._built(variant)
        added = (sorted(path.iterdir()) if path.is_dir() else [path] for path in built.build.additions.libraries)
        opened = [path for paths in added for path in paths if path.name not in {each.name for each in binaries}]
        return [self._read(path) for path in (*opened, *built.runtimes([*binaries, *opened], from_anywhere=True))]

    def ship(self, variant: Variant, binary: Path, destination: Path) -> None:
        self.put_in_place(variant)
        built = self._built(variant)
        if binary != destination:
            copy_file(self._read(binary), destination)
        if not matches(str(destination), built.build.settings.publish.unstripped):
            drop_from_search_path(destination, built.compiler_homes)
            lead_to_neighbours(destination, binary, self.root, built.build.folder)
            self._packages.strip(built, destination)

    def write_zip(self, folder: Path, archive: Path) -> None:
        write_zip(folder, archive)

    def discard(self, files: Mapping[Path, str]) -> None:
        session = self._context.session
        now = session.digests.of_all(map(str, files))
        made = {
            path: digest if content_hash(digest) == files[Path(path)] else ownership.NOT_MADE
            for path, digest in now.items()
        }
        if left := ownership.claims(session, made, files):
            names = summarize(sorted(display_path(path, self.root) for path in left))
            why = "version control tracks it" if "tracked" in left.values() else "it is not as it was installed"
            raise Unavailable(f"{names} is in the way, and was left because {why}", "delete or move it")
        ownership.remove_if_ours(session, made, files)

    def deliver(
        self, file: Path, name: str, *, loads_on: Sequence[Variant] = (), python_symbols: Collection[str] = ()
    ) -> None:
        self._packages.add(file, name)
        if loads_on:
            variants = tuple(each.name for each in loads_on)
            self._packages.loadables[name] = Loadable(variants, tuple(sorted(python_symbols)))

    def put_in_place(self, variant: Variant) -> None:
        """Bring back what a variant generated or linked among the sources, where another has written since."""
        if variant.name != self._in_place and variant.name in self._packed:
            session, build = self._context.session, self._builds[variant.name]
            SourceOutputs(session, build).put_back(load_snapshot(session.store, build.name))
            self._in_place = variant.name

    def _built(self, variant: Variant) -> BuiltVariant:
        if variant.name not in self._builds:
            raise UsageError(
                f"{variant.name} is not among the variants being packed", did_you_mean(variant.name, self._builds)
            )
        return BuiltVariant(self._context, self._builds[variant.name])

    def _read(self, path: Path) -> Path:
        if not is_within(path, self._context.scratch()):
            self._packages.read.add(path)
        return path
