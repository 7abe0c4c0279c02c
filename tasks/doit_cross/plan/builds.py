"""Resolves a variant into a build: its settings, and what its plugins add."""

import contextlib
import re
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec.structs import asdict, replace

from doit_cross.api import Additions, Plugin, Target, Unsupported
from doit_cross.cmake.build_type import BUILD_TYPE, BuildChoice
from doit_cross.config.building import Cmake
from doit_cross.config.generating import HostTool
from doit_cross.config.project import Project
from doit_cross.config.release import Publish
from doit_cross.config.resolved import Build
from doit_cross.config.settings import Settings
from doit_cross.config.testing import RunSettings
from doit_cross.model.errors import Unavailable, Unconfigured, UsageError, did_you_mean
from doit_cross.model.options import Options
from doit_cross.model.variant import Variant
from doit_cross.plan.variants import never_supported
from doit_cross.state.machine import ThisMachine
from doit_cross.system.files import display_path, is_within, resolve
from doit_cross.system.folders import DIST, HOST_TOOLS
from doit_cross.toolchains import toolchain_for

if TYPE_CHECKING:
    from doit_cross.archive.manifest import Manifest

_ABOUT_THE_TOOLCHAIN = re.compile(
    r"CMAKE_(TOOLCHAIN_FILE|SYSROOT|SYSTEM_\w+|\w+_COMPILER\w*|PREFIX_PATH|FIND_ROOT_PATH\w*|MAKE_PROGRAM|ANDROID_\w+)|ANDROID_\w+"
)


class Builds:
    """The resolved builds of a run. Each variant is resolved once, and each plugin is probed once."""

    def __init__(self, project: Project, options: Options, machine: ThisMachine) -> None:
        self._project, self._options, self._machine = project, options, machine
        self._resolved: dict[Variant, Build | Unsupported] = {}
        self._manifest: Manifest | None = None
        self._probed: dict[str, Any] = {}
        self.unconfigured: list[Unconfigured] = []
        """Missing settings that a dry run reports but does not fail on."""

    @contextlib.contextmanager
    def tolerate_in_dry_run(self) -> Iterator[None]:
        try:
            yield
        except Unconfigured as error:
            if not self._options.dry_run:
                raise
            self.unconfigured.append(error)

    def of(self, variant: Variant) -> Build | Unsupported:
        if variant not in self._resolved:
            self._resolved[variant] = self._resolve(variant, {}, None)
        return self._resolved[variant]

    def from_archive(self, variant: Variant, archive: Path) -> Build | Unsupported:
        """Return a variant as an archive has it. No plugin is asked, and no tool that the settings name is needed."""
        from doit_cross.archive.manifest import read_manifest
        from doit_cross.archive.relocation import Relocation

        if self._options.dry_run and not archive.exists():
            return self.of(variant)
        if self._options.defines:
            raise UsageError("--define cannot change a build that comes from an archive", "give it to pack_tests")
        own = self._configured(variant, self._machine.with_placeholders(), {}, None)
        if isinstance(own, Unsupported):
            return own
        manifest = self._manifest = self._manifest or read_manifest(archive)
        if variant.name in manifest.unsupported:
            return Unsupported(manifest.unsupported[variant.name])
        if own.name not in manifest.builds:
            problem = f"{archive.name} has no {own.name}, only {', '.join(manifest.builds)}"
            raise UsageError(problem, "give this verb the flags that chose the variants for pack_tests")
        build = Relocation(manifest, manifest.builds[own.name], own.root).build(own)
        if build.folder != own.folder:
            problem = (
                f"{archive.name} was built in {display_path(build.folder, own.root)}, which is not cmake.build_dir"
            )
            raise UsageError(problem, "use the same setting on both machines")
        return _with_vendor_libraries(build)

    def choice(self, own: Build) -> BuildChoice | None:
        """Return a build with its optimised counterpart, or None if the configuration shows that it needs none."""
        cmake, build_type = own.settings.cmake, own.settings.publish.build_type
        is_chosen = BUILD_TYPE in cmake.defines or BUILD_TYPE in own.additions.defines
        if is_chosen or not build_type or is_within(own.source, own.folder):
            return None
        release = self._resolve(own.variant, {BUILD_TYPE: build_type}, own.folder_for("release"))
        if isinstance(release, Unsupported):
            return None
        settings = replace(release.settings, publish=_moved(release.settings.publish, own, release.folder))
        return BuildChoice(own, replace(release, settings=settings, role="release"))

    def plugin(self, name: str, build: Build) -> Plugin:
        return self._project.plugin(name, build.settings)

    def probed(self, plugin: Plugin) -> Any:
        key = repr(plugin)  # a dataclass with a table among its fields has no hash
        if key not in self._probed:
            try:
                self._probed[key] = plugin.probe(self._machine)
            except Unavailable:
                if not self._machine.placeholders:
                    raise
                self._probed[key] = None
        return self._probed[key]

    def target(self, build: Build) -> Target:
        android = build.settings.android if build.variant.os == "android" else None
        return Target(
            **asdict(build.variant),
            root=build.root,
            source=build.source,
            build=build.folder,
            dist=build.root / DIST,
            api_level=android.api_level if android else None,
            stl=android.stl if android else "",
            install_prefix=self._options.install_prefix,
            baseline=self._options.baseline,
            shard=self._options.shard,
            vendor_libraries=build.additions.vendor_libraries,
        )

    def _configured(
        self, variant: Variant, machine: ThisMachine, defines: dict[str, str], folder: Path | None
    ) -> Build | Unsupported:
        """Return a variant with its settings, before any plugin has added to it."""
        project = self._project
        for feature in variant.features:
            if not project.is_feature(feature):
                problem = f"{feature} is neither a plugin nor one of [features]"
                raise UsageError(problem, did_you_mean(feature, project.features()))
        if reason := never_supported(variant) or project.written_for(variant).unsupported:
            return Unsupported(reason)
        options = self._options
        settings = project.settings_for(variant, machine, options.defines | defines, folder, options.preset)
        source, folder = Path(settings.cmake.source), Path(settings.cmake.build_dir)
        return Build(variant=variant, settings=settings, root=project.root, source=source, folder=folder)

    def _resolve(self, variant: Variant, defines: dict[str, str], folder: Path | None) -> Build | Unsupported:
        project, build = self._project, self._configured(variant, self._machine, defines, folder)
        if isinstance(build, Unsupported):
            return build
        if reason := self._refused_by_ndk(build):
            return Unsupported(reason)
        for name in variant.features:
            if project.is_plugin(name):
                plugin = self.plugin(name, build)
                more: Additions | Unsupported = Additions()
                with self.tolerate_in_dry_run():
                    more = plugin.plan(self.target(build), self.probed(plugin))
                if isinstance(more, Unsupported):
                    return more
                build = replace(build, additions=_joined(build.additions, more))
        return _with_vendor_libraries(build)

    def _refused_by_ndk(self, build: Build) -> str:
        if build.variant.os == "android" and build.variant.lang == "gcc":
            try:
                toolchain_for(build, self._machine)
            except UsageError as refusal:
                return str(refusal)
            except Unavailable:
                pass  # an earlier step may still install it
        return ""


def _with_vendor_libraries(build: Build) -> Build:
    settings = build.settings
    supplied = (*settings.audit.system_libraries, *build.additions.vendor_libraries)
    return replace(build, settings=replace(settings, audit=replace(settings.audit, system_libraries=supplied)))


def host_tool_build(name: str, tool: HostTool, user: Build) -> Build:
    """Return a host tool's build. It shares only the build tool and compiler caches with the variant that needs it."""
    source, folder = resolve(user.root, tool.source), user.root / HOST_TOOLS / name
    cmake = Cmake(
        source=str(source), build_dir=str(folder), generator=user.settings.cmake.generator, defines=tool.defines
    )
    settings = Settings(cmake=cmake, ccache=user.settings.ccache, distcc=user.settings.distcc)
    variant = Variant("host", features=(f"tool-{name}",))
    return Build(variant=variant, settings=settings, root=user.root, source=source, folder=folder, role="tool")


def consumer_build(own: Build, package: Path) -> Build:
    """Return the build of `publish.consumer`. It has the variant's toolchain, and of the project only the package."""
    settings, source, folder = (
        own.settings,
        resolve(own.root, own.settings.publish.consumer),
        own.folder_for("consumer"),
    )
    defines = {name: value for name, value in settings.cmake.defines.items() if _ABOUT_THE_TOOLCHAIN.fullmatch(name)}
    defines["CMAKE_PREFIX_PATH"] = ";".join(filter(None, [str(package), defines.get("CMAKE_PREFIX_PATH")]))
    toolchain = replace(settings.toolchain, by="auto") if settings.toolchain.by == "project" else settings.toolchain
    if own.variant.os == "android" or toolchain.find_root:  # CMake then looks only below these
        toolchain = replace(toolchain, find_root=(str(package), *toolchain.find_root))
    cmake = Cmake(
        source=str(source),
        build_dir=str(folder),
        generator=settings.cmake.generator,
        defines=defines,
        env=settings.cmake.env,
        inputs=(str(package),),
    )
    run = RunSettings(device=settings.run.device, timeout=settings.run.timeout, retries=settings.run.retries)
    settings = replace(settings, cmake=cmake, toolchain=toolchain, run=run, tests={}, gen_code={}, publish=Publish())
    additions = Additions(requirements=own.additions.requirements, data=own.additions.data, env=own.additions.env)
    return replace(
        own, settings=settings, source=source, folder=folder, additions=additions, role="consumer", consumes=own
    )


def _moved(publish: Publish, own: Build, folder: Path) -> Publish:
    """Return `[publish]` with the paths that spell out the own build folder, in place of `{build}`, led to `folder`."""

    def moved(written: str) -> str:
        path = resolve(own.root, written)
        is_in_own = written and is_within(path, own.folder) and not is_within(path, folder)
        return str(folder / path.relative_to(own.folder)) if is_in_own else written

    files = {place: tuple(map(moved, patterns)) for place, patterns in publish.files.items()}
    return replace(publish, folder=moved(publish.folder), files=files)


def _joined(first: Additions, second: Additions) -> Additions:
    more = asdict(second)
    return Additions(
        **{
            key: value | more[key] if isinstance(value, dict) else value + more[key]
            for key, value in asdict(first).items()
        }
    )
