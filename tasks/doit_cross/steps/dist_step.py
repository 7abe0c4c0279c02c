"""The base of the steps that put packages in `dist/`, and their record of inputs and outputs."""

import os
from collections.abc import Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from msgspec import Struct

from doit_cross.cmake.codemodel import load_codemodel
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import UsageError
from doit_cross.model.options import Options
from doit_cross.model.results import Comparison, Finding, Package
from doit_cross.packaging import dist
from doit_cross.packaging.built_variant import BuiltVariant
from doit_cross.packaging.manifest import source_of
from doit_cross.packaging.uncommitted import uncommitted_files
from doit_cross.state import ownership
from doit_cross.state.digests import content_hash
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.signature import Signature, differences, fingerprint, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.files import display_path, is_within, remove
from doit_cross.system.folders import DIST

if TYPE_CHECKING:
    from doit_cross.packaging.package_set import PackageSet
    from doit_cross.steps.package_baseline import BaselineSource

_KIND = "receipts"
_REVISION = "the source revision"
BASELINE = "the baseline"
_OWN_CODE = ("audit/**/*.py", "elf/*.py", "packaging/*.py", "steps/publish.py")


class DistRecord(Struct, kw_only=True):
    """The record of what one step last put in `dist/`, and what that was made from."""

    signed: dict[str, str] = {}
    """The signature of inputs and outputs. Empty if it must not be trusted."""
    read: list[str] = []
    """The inputs that were discovered only while packing."""
    delivered: list[str] = []
    """The files that were made, as paths relative to `dist/`."""
    packages: list[Package] = []
    unchecked: list[Finding] = []
    comparisons: list[Comparison] = []
    loadables: dict[str, dist.Loadable] = {}


class _Inputs(NamedTuple):
    """A step's inputs at one moment."""

    entries: dict[str, str]
    uncommitted: list[str]
    """The files among them that no commit holds."""


def archive_of(session: Session, build: Build) -> Path | None:
    """Return the archive that `publish` last made for a variant."""
    record = session.store.read(_KIND, f"publish:{build.variant.name}", DistRecord) or DistRecord()
    return next((session.root / DIST / name for name in record.delivered if name.endswith(".tar.gz")), None)


def loadables_of(session: Session, step: str) -> dict[Path, dist.Loadable]:
    """Return those of the packages that a plugin's step last made which hold libraries to load."""
    record = session.store.read(_KIND, step, DistRecord) or DistRecord()
    return {session.root / DIST / name: each for name, each in record.loadables.items()}


def repeating_flags(builds: Sequence[Build], options: Options) -> list[str]:
    """Return the flags that give a step these variants again, even if a job chose them."""
    variants = [build.variant for build in builds]
    axes = {
        "arm_os": {each.os: None for each in variants},
        "arm_abi": {each.abi: None for each in variants if not each.is_host},
        "arm_lang": {each.lang: None for each in variants},
        "with": {feature: None for each in variants for feature in each.features},
        "variant": {each.name: None for each in variants},
    }
    flags = [f"--{name}={','.join(values)}" for name, values in axes.items() if values]
    flags += [f"--preset={options.preset}"] if options.preset else []
    flags += [f"--define={key}={value}" for key, value in options.defines.items()]
    flags += [f"--device={each}" for each in options.devices]
    return [*flags, "--offline"] if options.offline else flags


class _OutputOwners:
    """The step of this run that made each file in `dist/`, to catch two steps that make the same file."""

    def __init__(self, session: Session) -> None:
        self._owners: dict[str, str] = {}

    def add(self, step: str, names: Sequence[str]) -> None:
        for name in names:
            if (owner := self._owners.setdefault(name, step)) != step:
                raise UsageError(f"{owner} and {step} both make {DIST}/{name}", "pack only one of those variants")


def _relevant(inputs: dict[str, str], record: DistRecord) -> dict[str, str]:
    """Return the inputs that count. The source revision and the baseline do only if a package was written."""
    return {name: value for name, value in inputs.items() if record.delivered or name not in (_REVISION, BASELINE)}


def _own_code_fingerprint(session: Session) -> str:
    """Hash the code that packs and audits, because a newer audit may reject a package that an older one passed."""
    package = Path(__file__).parents[1]
    found = {pattern: list(package.glob(pattern)) for pattern in _OWN_CODE}
    assert all(found.values()), f"a pattern of _OWN_CODE matches no file: {found}"
    digests = session.digests.of_all(str(path) for paths in found.values() for path in paths)
    return fingerprint({display_path(path, package): digest for path, digest in digests.items()})


class DistStep(SelfCheckingStep, frozen=True, kw_only=True):
    """A step that packs, audits and installs packages.

    It stores its own record, because its file names contain a version that only CMake knows.
    """

    def builds(self) -> Sequence[Build]:
        """Return the variants that go into the packages."""
        raise NotImplementedError

    def label(self) -> str:
        """Return the part of the manifest's name that distinguishes it from those of other steps."""
        raise NotImplementedError

    def add_content_inputs(self, signature: Signature, context: StepContext, builds: Sequence[BuiltVariant]) -> None:
        """Add the inputs that decide the packages' contents."""
        raise NotImplementedError

    def pack(self, context: StepContext, package_set: "PackageSet") -> None:
        """Make the packages, and add them to `package_set`."""
        raise NotImplementedError

    def must_deliver(self) -> bool:
        """Return whether it is an error to make no package."""
        return False

    def other_outputs(self) -> Sequence[Path]:
        """Return the outputs whose paths are known before packing."""
        return ()

    def named_files(self, context: StepContext) -> set[str]:
        """Return the files that the user names exactly. They are packed even if a test wrote them."""
        return set()

    def without_leftovers(self, context: StepContext) -> AbstractContextManager[None]:
        """Hide what tests wrote, which a clean run would not pack."""
        folders = [build.folder for build in self.builds()]
        return context.session.service(Leftovers).hidden_in(folders, sources_except=self.named_files(context))

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        if self._is_configured(context):
            self.add_content_inputs(signature, context, [BuiltVariant(context, build) for build in self.builds()])

    def baseline_commands(self, context: StepContext) -> Sequence[Command]:
        source = self._baseline_source(context)
        return source.commands() if source else ()

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return self._outputs(context, self._record(context))

    def reasons(self, context: StepContext) -> list[str]:
        if not self._is_configured(context):
            return ["it has not been configured"]
        return self._changes(context, self._inputs(context).entries)

    def run(self, context: StepContext) -> None:
        inputs, record = self._inputs(context), self._record(context)
        if changes := self._changes(context, inputs.entries) or ["-a was given"] * context.session.options.always:
            context.start(summarize(changes))
            if baseline := self._baseline_source(context):
                baseline.read_files()
            left = self._remove_from_dist(context)
            with self.without_leftovers(context):
                self._make(context, inputs, baseline)
            current = set(ownership.snapshot(context.session, self.outputs(context)))
            old = {path: claim for path, claim in left.items() if path not in current}
            ownership.report_left_files(context.session, old, "it belongs to an earlier package")
        else:
            context.result.packages, context.result.unchecked = record.packages, record.unchecked
            context.result.comparisons = record.comparisons
        context.session.service(_OutputOwners).add(self.name, self._record(context).delivered)

    def forget(self, context: StepContext) -> None:
        context.session.store.remove(_KIND, self.name)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        return context.made_files().clean(self.outputs(context), self._listed_in_manifests(context), dry_run=dry_run)

    def _make(self, context: StepContext, before: _Inputs, baseline: "BaselineSource | None") -> None:
        from doit_cross.packaging.package_set import PackageSet

        builds = [BuiltVariant(context, build) for build in self.builds()]
        package_set = PackageSet(context, builds, self.label(), before.uncommitted)
        remove(context.scratch())
        context.scratch().mkdir(parents=True)
        try:
            dist.make_room(context.session, self._declared_in_dist(context))
            self.pack(context, package_set)
            record = DistRecord(read=sorted(display_path(path, context.root) for path in package_set.read))
            inputs = before.entries | self._digests(context, [context.root / path for path in record.read])
            files = package_set.audit_and_finish(baseline.baseline if baseline else None)
            self._install(context, files)
            record.delivered = list(files)
        except BaseException:
            self._remove_from_dist(context)
            raise
        remove(context.scratch())
        record.packages, record.unchecked = context.result.packages, context.result.unchecked
        record.comparisons, record.loadables = context.result.comparisons, package_set.loadables
        now, created = self._inputs(context).entries, {display_path(path, context.root) for path in package_set.created}
        inputs |= {name: now[name] for name in created & now.keys()}
        if now.items() <= inputs.items():  # otherwise an input changed meanwhile
            record.signed = _relevant(inputs, record) | self._digests(context, self._outputs(context, record))
        context.session.store.write(_KIND, self.name, record)

    def _install(self, context: StepContext, files: dict[str, Path]) -> None:
        """Record the files before they are copied, so that they are known to be ours after a kill."""
        copies = {context.root / DIST / name: file for name, file in files.items()}
        digest = context.session.digests.of
        context.made_files().add_planned(
            {str(copy): content_hash(digest(file)) for copy, file in copies.items() if copy != file}
        )
        dist.place(context.session, files)

    def _remove_from_dist(self, context: StepContext) -> dict[str, ownership.Claim]:
        """Remove the step's old files from `dist/`, even if no new ones follow. Return those that were left."""
        made, folder = self._listed_in_manifests(context) | context.made_files().created(), context.root / DIST
        context.session.store.remove(_KIND, self.name)
        in_dist = {path: digest for path, digest in made.items() if is_within(path, folder)}
        if baseline := self._baseline_source(context):
            # The user has a use for the baseline, and so it is theirs from now on.
            named = set(map(os.path.realpath, baseline.files.values()))
            theirs = [path for path in in_dist if os.path.realpath(path) in named]
            context.made_files().forget(theirs)
            in_dist = {path: digest for path, digest in in_dist.items() if path not in theirs}
        return ownership.remove_if_ours(context.session, in_dist, [folder])

    def _baseline_source(self, context: StepContext) -> "BaselineSource | None":
        if not context.session.options.baseline:
            return None
        from doit_cross.steps.package_baseline import BaselineSource

        return BaselineSource(context, self.builds())

    def _listed_in_manifests(self, context: StepContext) -> dict[str, str]:
        if not self._is_configured(context):
            return {}
        return dist.listed_files(context.root / DIST, BuiltVariant(context, self.builds()[0]).name, self.label())

    def _declared_in_dist(self, context: StepContext) -> list[Path]:
        return [path for path in self.other_outputs() if context.root / DIST in path.parents]

    def _changes(self, context: StepContext, inputs: dict[str, str]) -> list[str]:
        record = self._record(context)
        if not record.signed or (self.must_deliver() and not record.delivered):
            return ["it has not been packed"]
        files = [*(context.root / path for path in record.read), *self._outputs(context, record)]
        return differences(record.signed, _relevant(inputs, record) | self._digests(context, files))

    def _inputs(self, context: StepContext) -> _Inputs:
        builds = [BuiltVariant(context, build) for build in self.builds()]
        signature = context.session.signature()
        self.add_content_inputs(signature, context, builds)
        for build in builds:
            build.add_inputs(signature)
        source = builds[0].build.source
        is_apart = source != context.root and (not is_within(source, context.root) or (source / ".git").exists())
        revisions = [source_of(context.root, source), source_of(source) if is_apart else None]
        uncommitted = uncommitted_files(context.session, self.builds(), signature.entries)
        signature.value(_REVISION, [revisions, uncommitted])
        signature.value("doit-cross", _own_code_fingerprint(context.session))
        if baseline := self._baseline_source(context):
            baseline.add_inputs(signature)
        return _Inputs(signature.entries, uncommitted)

    def _digests(self, context: StepContext, paths: Sequence[Path]) -> dict[str, str]:
        signature = context.session.signature()
        signature.files(paths)
        return signature.entries

    def _outputs(self, context: StepContext, record: DistRecord) -> list[Path]:
        return list(dict.fromkeys([*(context.root / DIST / name for name in record.delivered), *self.other_outputs()]))

    def _record(self, context: StepContext) -> DistRecord:
        return context.session.store.read(_KIND, self.name, DistRecord) or DistRecord()

    def _is_configured(self, context: StepContext) -> bool:
        return all(
            load_codemodel(context.session.store, build.name) and build.folder.is_dir() for build in self.builds()
        )
