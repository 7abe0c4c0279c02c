"""The `cmake` step, which configures a variant's build folder."""

import contextlib
import os
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.cmake import codemodel, configured
from doit_cross.cmake.build_tools import build_tool
from doit_cross.cmake.build_type import BUILD_TYPE
from doit_cross.cmake.configured import ConfigureRecord, load_configure_record
from doit_cross.cmake.defaults import CACHE_FILE, TOOLCHAIN_FILE, default_files
from doit_cross.cmake.folder import (
    COMPILE_COMMANDS,
    MARKER_FILE,
    BuildDirMarker,
    contents,
    is_our_link,
    read_marker,
    was_made_by_us,
    write_marker,
)
from doit_cross.cmake.inventory import Inventory
from doit_cross.cmake.presets import Preset, Presets, is_about_toolchain
from doit_cross.cmake.try_run import explaining_try_run_failures
from doit_cross.config.resolved import Build
from doit_cross.model.advice import install_advice
from doit_cross.model.command import Command
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.state.session import Session
from doit_cross.state.signature import Signature
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import Step
from doit_cross.system.files import display_path, is_within, resolve, write_if_changed
from doit_cross.system.secrets import is_secret_variable, redact
from doit_cross.toolchains import ToolchainSetup, toolchain_for
from doit_cross.toolchains.launchers import launcher_for

_COMPILER_VARIABLES = (
    "CC", "CXX", "ASM", "CUDACXX", "CFLAGS", "CXXFLAGS", "CPPFLAGS", "ASMFLAGS", "CUDAFLAGS", "LDFLAGS", "CPATH",
    "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "COMPILER_PATH", "SOURCE_DATE_EPOCH",
    "CMAKE_TOOLCHAIN_FILE",
)  # fmt: skip


def preset_of(session: Session, build: Build) -> Preset | None:
    """Return the preset that a build's toolchain and environment may come from."""
    owner = build.consumes or build
    if not owner.settings.cmake.preset:
        return None
    env: dict[str, str] = {}
    with contextlib.suppress(CrossError):  # the preset may bring a toolchain where this machine has no other
        env = toolchain_for(owner, session.machine).env
    return session.service(Presets).of(owner, env | owner.settings.cmake.env)


def with_preset(session: Session, build: Build) -> Build:
    preset = preset_of(session, build)
    return preset.applied_to(build) if preset else build


def build_environment(context: StepContext, build: Build) -> dict[str, str]:
    """Return the variables for the build tool. They include CMake's, since the build tool may run CMake."""
    build = with_preset(context.session, build)
    return _tool_environment(context, build) | build.settings.cmake.env


def _tool_environment(context: StepContext, build: Build) -> dict[str, str]:
    machine = context.machine
    # A generator in Python that walks a set then writes the same lines in the same order each time.
    steady = {} if "PYTHONHASHSEED" in os.environ else {"PYTHONHASHSEED": "0"}
    return steady | toolchain_for(build, machine).env | launcher_for(build, machine).env


def required_programs(build: Build) -> dict[str, str]:
    """Return the programs that a build calls besides its compilers, each with the remedy if it is missing."""
    tool = build_tool(build.settings.cmake.generator)
    programs = {"cmake": install_advice("cmake")}
    if "CMAKE_MAKE_PROGRAM" not in build.settings.cmake.defines:
        programs[tool.PROGRAM] = install_advice(tool.PACKAGE)
    return programs | {name: f"install {name}: the project's build calls it" for name in build.settings.cmake.requires}


def _cross_defines(toolchain: ToolchainSetup) -> dict[str, str]:
    """Return the defines for a toolchain file of ours, or none if the build needs no such file."""
    defines = toolchain.defines
    return defines if "CMAKE_SYSTEM_NAME" in defines and "CMAKE_TOOLCHAIN_FILE" not in defines else {}


class ConfigureStep(Step, frozen=True, kw_only=True):
    """The step that runs CMake for one variant."""

    build: Build
    keep: tuple[Path, ...] = ()
    """The paths that other steps put in the build folder, which must not be removed."""
    is_alone: bool = True
    """Whether the run has no other variant."""

    def describe(self) -> str:
        cmake, additions = self.build.settings.cmake, self.build.additions
        flags = " ".join((*additions.compile_flags, *cmake.compile_flags, *additions.link_flags, *cmake.link_flags))
        return f"configure in {display_path(self.build.folder, self.build.root)}{f', adding {flags}' if flags else ''}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        build = self.build
        source, folder = display_path(build.source, build.root), display_path(build.folder, build.root)
        defines = (f"-D{name}={value}" for name, value in self._defines(context).items())
        preset = [f"--preset={build.settings.cmake.preset}"] if build.settings.cmake.preset else []
        argv = ("cmake", "-S", source, *preset, "-B", folder, "-G", build.settings.cmake.generator, *defines)
        return [Command((*argv, "-C", f"{folder}/{CACHE_FILE}"), env=self._environment(context))]

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        build, toolchain = self.build, self._toolchain(context)
        self._add_identity(signature, context, toolchain)
        for name, value in self._defines(context).items():
            signature.value(f"the define {name}", value)
        signature.value("the flags", list(self._default_files(context, toolchain).values()))
        signature.files(
            [build.source / "CMakeLists.txt", *(resolve(build.root, p) for p in build.settings.cmake.inputs)]
        )

    def observed_changes(self, context: StepContext) -> list[str]:
        record = load_configure_record(context.session, self.build)
        if not record.outputs or codemodel.load_codemodel(context.session.store, self.build.name) is None:
            return ["the record of the build folder is missing"]
        return record.changes(context.session, self.build, self._environment(context))

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return [self.build.folder / MARKER_FILE, *self._default_files(context, self._toolchain(context))]

    def run(self, context: StepContext) -> None:
        from doit_cross.cmake import file_api
        from doit_cross.cmake.source_outputs import configure_with_lock

        build, session = self.build, context.session
        toolchain = self._toolchain(context)
        self._check_ready(context, toolchain)
        session.store.remove(codemodel.KIND, build.name)
        self._prepare_folder(context, toolchain)
        for path, text in self._default_files(context, toolchain).items():
            write_if_changed(path, os.fsencode(text))
        configure_with_lock(session, build, lambda: self._configure(context), is_alone=self.is_alone)
        found = file_api.read_codemodel(build.folder)
        default_targets = build_tool(build.settings.cmake.generator).default_targets(build.folder, found)
        found = replace(found, default_targets=tuple(default_targets), preset_env=self._public_preset_env(session))
        session.store.write(codemodel.KIND, build.name, found, only_here=True)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        if read_marker(self.build.folder) is None:
            return []
        if not dry_run:
            self.forget(context)
        removed = Inventory(context.session, self.build).clean_folder(self.keep, dry_run=dry_run)
        link = self.build.root / "build" / COMPILE_COMMANDS
        if is_our_link(link) and not (dry_run or link.exists()):
            link.unlink()
        return removed

    def forget(self, context: StepContext) -> None:
        context.session.store.remove(configured.CHECKS, self.build.name)

    def _configure(self, context: StepContext) -> ConfigureRecord:
        from doit_cross.cmake import file_api
        from doit_cross.cmake.compiler_check import check_compilers
        from doit_cross.cmake.configure_run import ConfigureRun

        (command,) = self.commands(context)

        def configure(launcher: Command) -> None:
            file_api.write_queries(self.build.folder)
            began = time.time_ns()
            try:
                with explaining_try_run_failures(self.build.folder):
                    context.execute(command, launcher=launcher)
            finally:  # the wrong compiler may be why it failed
                check_compilers(self.build.variant, self.build.folder, began)

        return ConfigureRun(context.session, self.build, command.env, self.keep).run(configure)

    def _toolchain(self, context: StepContext) -> ToolchainSetup:
        return toolchain_for(with_preset(context.session, self.build), context.machine)

    def _environment(self, context: StepContext) -> dict[str, str]:
        """Return CMake's variables. It adds its preset's itself, and those may extend the ones that it is given."""
        cmake, applied = self.build.settings.cmake, with_preset(context.session, self.build)
        return _tool_environment(context, applied) | (cmake.env if cmake.preset else applied.settings.cmake.env)

    def _public_preset_env(self, session: Session) -> dict[str, str]:
        env = preset.env if (preset := preset_of(session, self.build)) else {}
        return {name: value for name, value in env.items() if not is_secret_variable(name) and redact(value) == value}

    def _defines(self, context: StepContext) -> dict[str, str]:
        build, toolchain = with_preset(context.session, self.build), self._toolchain(context)
        ours = {**toolchain.defines, **launcher_for(build, context.machine).defines}
        if _cross_defines(toolchain):
            ours["CMAKE_TOOLCHAIN_FILE"] = str(build.folder / TOOLCHAIN_FILE)
        preset = preset_of(context.session, self.build) if build.settings.cmake.preset else None
        variables = preset.variables if preset else {}
        defaults = (ours | build.additions.defines).items()
        # A -D would override the preset. What it says of the toolchain has been weighed already.
        defines = {name: value for name, value in defaults if name not in variables or is_about_toolchain(name)}
        defines |= build.settings.cmake.defines
        if build.additions.build_type and (variables | defines).get(BUILD_TYPE, "").lower() in ("", "none", "debug"):
            defines[BUILD_TYPE] = build.additions.build_type
        return defines | {name: ours[name] for name in ours.keys() & {"CMAKE_TOOLCHAIN_FILE"}}

    def _default_files(self, context: StepContext, toolchain: ToolchainSetup) -> dict[Path, str]:
        build = with_preset(context.session, self.build)
        return default_files(build, toolchain.emulator, toolchain.link_flags, _cross_defines(toolchain))

    def _add_identity(self, signature: Signature, context: StepContext, toolchain: ToolchainSetup) -> None:
        """Add the inputs whose change invalidates everything in the build folder."""
        cmake = self.build.settings.cmake
        signature.location()
        signature.value("the variant", (self.build.name, str(self.build.source), str(self.build.folder)))
        signature.value("the generator", cmake.generator)
        signature.value("the toolchain", (toolchain.defines, toolchain.env))
        signature.value("cmake.env", cmake.env)
        if preset := preset_of(context.session, self.build):
            chosen = [each for each in preset.variables.items() if is_about_toolchain(each[0])]
            signature.value("the preset's toolchain", (chosen, list(map(preset.env.get, _COMPILER_VARIABLES))))
        signature.environment(_COMPILER_VARIABLES)
        signature.files(toolchain.files)
        signature.tool("cmake", context.machine.which("cmake"))

    def _check_ready(self, context: StepContext, toolchain: ToolchainSetup) -> None:
        build = self.build
        if not (build.source / "CMakeLists.txt").is_file():
            raise UsageError(f"there is no CMakeLists.txt in {build.source}", "set cmake.source in doit-cross.toml")
        for path in toolchain.files:
            if not path.exists():
                raise UsageError(f"the toolchain's file {path} does not exist", "check toolchain.file or the preset")
        for program, remedy in required_programs(build).items():
            context.machine.require(program, remedy)

    def _prepare_folder(self, context: StepContext, toolchain: ToolchainSetup) -> None:
        from doit_cross.cmake.content_tracker import forget_build

        build, session, old = self.build, context.session, read_marker(self.build.folder)
        is_ours = not is_within(build.source, build.folder) and not is_within(build.root, build.folder)
        is_ours = is_ours and (
            old.is_ours if old else was_made_by_us(build.folder) or not contents(build.folder, self.keep)
        )
        identity = session.signature()
        self._add_identity(identity, context, toolchain)
        if old is None or old.identity != identity.entries or not load_configure_record(session, build).outputs:
            forget_build(session.store, build.name)
            session.store.remove(configured.KIND, build.name)
            self.forget(context)
            write_marker(build.folder, BuildDirMarker(is_ours=is_ours))
            Inventory(session, build).empty_folder(self.keep)
        write_marker(build.folder, BuildDirMarker(is_ours=is_ours, identity=identity.entries))
