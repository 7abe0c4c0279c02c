"""The steps that make packages: `publish`'s own archive, and the actions of a plugin's `package` hook."""

import contextlib
import os
import shlex
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from doit_cross.api import Action
from doit_cross.cmake.content_tracker import load_snapshot
from doit_cross.cmake.install import SCRIPT, InstallRules, install_prefix, install_rules
from doit_cross.cmake.installed import record_installed
from doit_cross.cmake.source_outputs import SourceOutputs
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, UsageError
from doit_cross.observe.inputs import InputStates
from doit_cross.observe.logs import LogReader
from doit_cross.observe.watcher import Watcher
from doit_cross.packaging.built_variant import BuiltVariant, safe_file_name
from doit_cross.packaging.file_list import PackageFiles, folder_contents, installed_contents, listed_contents
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.signature import Signature
from doit_cross.state.step_context import StepContext
from doit_cross.steps.configure import build_environment
from doit_cross.steps.dist_step import DistStep, repeating_flags
from doit_cross.steps.plugin_action import ActionStep, outputs_of, run_action
from doit_cross.system.files import display_path, is_within, remove, resolve, sha256_of, walk
from doit_cross.system.folders import DIST
from doit_cross.system.secrets import redact

if TYPE_CHECKING:
    from doit_cross.packaging.package_set import PackageSet

_INSTALLED = "opaque-installs"
"""The kind of the records of what install rules with unknown inputs last installed."""


class PublishStep(DistStep, frozen=True, kw_only=True):
    """The step that packs one variant's installed files, or its `publish.folder`, into an audited archive."""

    build: Build
    is_optional: bool = False
    """Whether the project may have nothing to publish, as when `test_package` is there for an AAR."""

    def describe(self) -> str:
        return (
            f"pack {display_path(self._folder() or 'what CMake installs', self.build.root)} into {DIST}/, and audit it"
        )

    def commands(self, context: StepContext) -> Sequence[Command]:
        installing = () if self._folder() else self._install_commands(context, self._staging(context))
        return [*installing, *self.baseline_commands(context)]

    def builds(self) -> Sequence[Build]:
        return [self.build]

    def label(self) -> str:
        return safe_file_name(self.build.variant.name)

    def must_deliver(self) -> bool:
        return not self.is_optional

    def run(self, context: StepContext) -> None:
        """Pack if anything changed. Install rules with unknown inputs are run first, and their results compared."""
        self._check_folder(context)
        session = context.session
        with SourceOutputs(session, self.build).in_place(load_snapshot(session.store, self.build.name), is_shared=True):
            if self._is_opaque(context):
                with self.without_leftovers(context), self._installed(context) as (_, contents):
                    session.store.write(_INSTALLED, self.name, {name: _digest(path) for name, path in contents.items()})
            super().run(context)

    def add_content_inputs(self, signature: Signature, context: StepContext, variants: Sequence[BuiltVariant]) -> None:
        folder = self._folder()
        contents = folder_contents(folder) if folder else {}
        contents |= listed_contents(self.build.settings.publish.files, context.root, must_match=False)
        contents = self._without_test_outputs(context, contents)
        signature.files(path for path in contents.values() if not path.is_dir())
        links = {name: os.readlink(path) for name, path in contents.items() if path.is_symlink()}
        signature.value("the list of files", (list(contents), links))
        if folder:
            return
        if self._is_opaque(context):
            installed = context.session.store.read(_INSTALLED, self.name, dict[str, str]) or {}
            signature.entries |= {f"the installed {name}": digest for name, digest in installed.items()}
        else:
            signature.files(self._rules().inputs)
            signature.environment(["CMAKE_INSTALL_MODE"])
            scripts = (Path(each, SCRIPT) for each in variants[0].codemodel.folders)
            signature.value(
                "the install rules", "".join(os.fsdecode(each.read_bytes()) for each in scripts if each.exists())
            )

    def pack(self, context: StepContext, package_set: "PackageSet") -> None:
        from doit_cross.packaging.tarball import pack_archive

        listed = listed_contents(self.build.settings.publish.files, context.root, must_match=True)
        if folder := self._folder():
            if not (contents := folder_contents(folder)):
                remedy = "name the target that fills it in publish.targets"
                raise Failed(f"the build left nothing in publish.folder, {display_path(folder, context.root)}", remedy)
            pack_archive(context, package_set, contents | listed, None)
        else:
            with self._installed(context) as (staging, contents):
                if contents or listed or not self.is_optional:
                    pack_archive(context, package_set, contents | listed, staging)

    def _without_test_outputs(self, context: StepContext, contents: PackageFiles) -> PackageFiles:
        """Drop the files that tests wrote, which a clean `publish` lacks, unless `publish.files` names them exactly."""
        left = context.session.service(Leftovers).of_tests().keys() - self.named_files(context) if contents else set()
        return {name: path for name, path in contents.items() if str(path) not in left}

    def named_files(self, context: StepContext) -> set[str]:
        patterns = self.build.settings.publish.files.values()
        return {str(resolve(context.root, each)) for group in patterns for each in group}

    def _folder(self) -> Path | None:
        folder = self.build.settings.publish.folder
        return resolve(self.build.root, folder) if folder else None

    def _check_folder(self, context: StepContext) -> None:
        if (folder := self._folder()) and is_within(context.root / DIST, folder):
            raise UsageError(f"publish.folder holds {DIST}/ itself", "name the folder that the build fills")

    def _rules(self) -> InstallRules:
        return InstallRules() if self._folder() else install_rules(self.build.folder)

    def _is_opaque(self, context: StepContext) -> bool:
        rules = self._rules()
        return rules.are_opaque or self._installs_parent_of(rules, context.session.state, self.build.folder)

    def _installs_parent_of(self, rules: InstallRules, *folders: Path) -> bool:
        """Return whether a rule installs a folder that contains one of these, as `install(DIRECTORY . ...)` does."""
        return any(is_within(folder, path) for path in rules.inputs for folder in folders)

    def _staging(self, context: StepContext) -> Path:
        return context.scratch() / "installed"

    def _install_commands(self, context: StepContext, staging: Path) -> list[Command]:
        # DESTDIR, unlike --prefix, also keeps an absolute destination inside the staging tree.
        env = {**build_environment(context, self.build), "DESTDIR": str(staging)}
        argv = ("cmake", "--install", display_path(self.build.folder, context.root))
        components = self.build.settings.publish.components
        return [Command((*argv, "--component", each), env=env) for each in components] or [Command(argv, env=env)]

    @contextlib.contextmanager
    def _installed(self, context: StepContext) -> Iterator[tuple[Path, PackageFiles]]:
        rules = self._rules()
        remove(context.scratch())  # a rule may install a folder that contains it
        inside_its_source = self._installs_parent_of(rules, context.session.state)
        staging = Path(tempfile.mkdtemp(prefix="doit-cross-")) if inside_its_source else self._staging(context)
        try:
            if rules.exist:
                staging.mkdir(mode=0o700, parents=True, exist_ok=True)
                for command in self._install_commands(context, staging):
                    context.execute(command)
            yield staging, installed_contents(staging, install_prefix(self.build.folder), context.root)
        finally:
            remove(staging)


def _digest(path: Path) -> str:
    link = os.readlink(path) if path.is_symlink() else ""
    return f"{link} {sha256_of(path)} {os.access(path, os.X_OK)}" if path.is_file() else link


class PluginPackageStep(DistStep, frozen=True, kw_only=True):
    """The step that runs a plugin's `package` action, and audits what it made."""

    action: Action
    all_builds: tuple[Build, ...]

    def describe(self) -> str:
        return "pack and audit"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return [*self.action.commands, *(() if self.action.receipt else self.baseline_commands(context))]

    def builds(self) -> Sequence[Build]:
        """Return the variant whose name the action ends in, or all variants if there is none."""
        return [build for build in self.all_builds if self.name.endswith(f":{build.variant.name}")] or self.all_builds

    def label(self) -> str:
        return safe_file_name(self.name)

    def other_outputs(self) -> Sequence[Path]:
        return outputs_of(self.action, self.all_builds[0].root)

    def run(self, context: StepContext) -> None:
        """Pack with the first variant's generated sources in place. The services swap in the others' as needed."""
        session, (first, *others) = context.session, self.builds()
        if not self.name.endswith(f":{first.variant.name}"):
            flags = repeating_flags(self.builds(), session.options)
            flags += [f"--baseline={session.options.baseline}"] if session.options.baseline else []
            context.result.repeat = redact(shlex.join(["doit", self.name, *flags]))
        with SourceOutputs(session, first).in_place(load_snapshot(session.store, first.name), is_shared=not others):
            super().run(context)

    def add_content_inputs(self, signature: Signature, context: StepContext, variants: Sequence[BuiltVariant]) -> None:
        ActionStep(name=self.name, action=self.action).add_inputs(signature, context)
        for other in self.builds()[1:]:
            snapshot = load_snapshot(context.session.store, other.name)
            signature.files(SourceOutputs(context.session, other).out_of_place(snapshot).values())
        for build in variants:
            signature.files(build.codemodel.artifacts())
            signature.value(f"the targets of {build.build.name}", sorted(build.codemodel.targets))

    def pack(self, context: StepContext, package_set: "PackageSet") -> None:
        from doit_cross.packaging.plugin_services import PackagingServices

        services, watcher = (
            PackagingServices(context, self.all_builds, package_set),
            Watcher(context.session, self.name),
        )
        began = time.time_ns()
        with watcher.watching({}) if self.action.commands else contextlib.nullcontext() as launcher:
            run_action(self.action, context, services, launcher)
        services.put_in_place(self.builds()[0].variant)
        if self.action.receipt:
            variants = [build.variant.name for build in self.builds()]
            record_installed(context.session.store, self.name, variants, context.made_files().created(), began)
        for job in LogReader(watcher, InputStates(context.session, {}, lambda path: False)).jobs():
            package_set.created |= job.created
        watcher.clear()
        for output in self.action.outputs:
            if context.root / DIST in output.parents:
                for file in map(Path, walk(output)) if output.is_dir() else [output]:
                    package_set.add(file, display_path(file, context.root / DIST))
