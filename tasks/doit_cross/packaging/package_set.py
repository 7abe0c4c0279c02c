"""Collecting and auditing one step's packages before they go into `dist/`."""

import glob
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

import msgspec
from msgspec.structs import replace

from doit_cross.audit.auditor import add_verdicts, audit
from doit_cross.audit.inventory import PACKAGE_SUFFIXES
from doit_cross.audit.policy import Policy, Report
from doit_cross.config.release import Audit, Waiver, byte_count
from doit_cross.model.errors import Failed, UsageError
from doit_cross.model.results import Finding, Package
from doit_cross.packaging import dist
from doit_cross.packaging.baseline import Baseline
from doit_cross.packaging.built_variant import BuiltVariant
from doit_cross.packaging.manifest import (
    CHECKSUMS_SUFFIX,
    MANIFEST_SUFFIX,
    Manifest,
    ManifestFile,
    checksum_lines,
    package_of,
    source_of,
)
from doit_cross.packaging.reproducible import write_tar
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import display_path
from doit_cross.system.folders import DIST

REJECTED = "rejected"
"""The folder, in a step's scratch folder, of the files that failed the audit."""


class PackageSet:
    """The packages of one step, which are audited together and share a manifest."""

    def __init__(
        self, context: StepContext, builds: Sequence[BuiltVariant], label: str, uncommitted: list[str]
    ) -> None:
        self._context, self.builds, self._uncommitted = context, builds, uncommitted
        self.stem = f"{builds[0].name}-{builds[0].version}-{label}"
        """The prefix of the names of its archive, manifest, checksums and symbols."""
        self.symbols = context.scratch() / "symbols"
        self.read: set[Path] = set()
        """The inputs that were discovered while packing."""
        self.created: set[str] = set()
        """The files that the packing commands wrote themselves. Some may lie in a folder of inputs."""
        self.entries: list[ManifestFile] = []
        self.loadables: dict[str, dist.Loadable] = {}
        """The packages that `test_package` is to load, by their names in `dist/`."""
        self._files: dict[str, Path] = {}
        self._waivers: list[Waiver] = []
        self._symbols_name = f"symbols/{self.stem}.symbols.tar.gz"

    def manifest(self) -> Manifest:
        first = self.builds[0]
        return Manifest(
            name=first.name,
            version=first.version,
            build_type=", ".join(dict.fromkeys(each.codemodel.build_type for each in self.builds)),
            source=source_of(self._context.root, first.build.source),
            uncommitted=self._uncommitted,
            variants=[each.manifest_entry() for each in self.builds],
            third_party={name: source for each in self.builds for name, source in each.third_party().items()},
            files=self.entries,
        )

    def strip(self, built: BuiltVariant, copy: Path) -> None:
        """Strip a copy of a binary, unless that would harm it. The audit then accepts its debug information."""
        if why := built.strip(copy, self.symbols):
            self._context.note(f"{copy.name} is not stripped: {why}")
            self._waivers.append(Waiver(rule="debug-info", file=glob.escape(copy.name), reason=why))

    def add(self, file: Path, name: str) -> None:
        """Add a finished file, which will become `dist/NAME`."""
        dist.check_name(name)
        if not file.is_file():
            raise Failed(f"{display_path(file, self._context.root)} was not written, so it cannot become {DIST}/{name}")
        self._files[name] = file

    def audit_and_finish(self, baseline: Callable[[], Baseline] | None) -> dict[str, Path]:
        """Audit what was added. Return it with its symbols, manifest and checksums, by their names in `dist/`."""
        if not self._files:
            return {}
        result, scratch = self._context.result, self._context.scratch()
        for note in dict.fromkeys(note for each in self.builds for note in each.notes()):
            self._context.note(note)
        policy = self._policy()
        report = audit(self._files.items(), policy)
        if baseline and not any(finding.rule == "unreadable" for finding in report.findings):
            self._compare(baseline(), policy.settings, report)
        result.findings, result.unchecked = report.findings, report.unchecked
        if report.findings:
            for name, file in self._files.items():
                (scratch / REJECTED / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(file, scratch / REJECTED / name)
            rules = ", ".join(dict.fromkeys(finding.rule for finding in report.findings))
            raise Failed(
                f"the audit failed ({rules}), so nothing went into {DIST}/",
                "fix each finding or add it to audit.waive; "
                f"the files are in {display_path(scratch / REJECTED, self._context.root)}",
            )
        if report.waived:
            self._context.note(f"{result.task}: findings waived, and listed in the manifest: {len(report.waived)}")
        self._note_checkout_paths({Path(binary.file).name for binary in report.binaries})
        if self.symbols.exists():
            self._files[self._symbols_name] = scratch / "symbols.tar.gz"
            write_tar(self.symbols, self._files[self._symbols_name])
        packages = [package_of(name, file) for name, file in self._files.items()]
        manifest, checksums = scratch / "manifest.json", scratch / "checksums"
        replace(self.manifest(), packages=packages, waived=msgspec.to_builtins(report.waived)).write(manifest)
        listed = [*packages, package_of(self.stem + MANIFEST_SUFFIX, manifest)]
        checksums.write_bytes(checksum_lines({each.file: each.sha256 for each in listed}))
        # The manifest goes last: `upload` takes it to mean that the rest is there.
        files = {**self._files, self.stem + CHECKSUMS_SUFFIX: checksums, self.stem + MANIFEST_SUFFIX: manifest}
        to_report = [each for each in packages if each.file.endswith(PACKAGE_SUFFIXES)] or packages
        result.packages = [Package(f"{DIST}/{each.file}", each.size, each.sha256) for each in to_report]
        return files

    def _compare(self, baseline: Baseline, settings: Audit, report: Report) -> None:
        try:
            compared = baseline.compare(self._files, byte_count(settings.max_unpacked))
        except UsageError:
            self._context.result.log = ""  # the packing went well, so its log would only mislead
            raise
        for name, found in compared.items():
            if found:
                self._context.result.comparisons.append(found.result(f"{DIST}/{name}"))
                add_verdicts(report, found.verdicts(settings.max_growth_percent), name, name, settings.waive)
            else:
                report.unchecked.append(Finding("abi", name, f"the baseline {baseline.name} has no package like it"))

    def _note_checkout_paths(self, shipped: set[str]) -> None:
        if tied := sorted({name for each in self.builds for name in each.with_absolute_rpath(shipped)}):
            self._context.note(
                f"the checkout's path went into the linking of {summarize(tied)}, so another folder gives other bytes; "
                "release with --define=CMAKE_BUILD_WITH_INSTALL_RPATH=ON"
            )

    def _policy(self) -> Policy:
        """Return the audit policy. Lists are merged across variants; other settings come from the first."""
        builds, audits = self.builds, [each.build.settings.audit for each in self.builds]
        android = [each.build.settings for each in builds if each.is_android]
        supplied = [glob.escape(name) for each in builds for name in each.toolchain.listed_libraries]
        folders = [folder for each in builds for folder in each.toolchain.library_folders]
        systems = {each.build.variant.os for each in builds}
        settings = replace(
            audits[0],
            min_api=min((each.audit.min_api or each.android.api_level for each in android), default=audits[0].min_api),
            system_libraries=(*supplied, *(name for each in audits for name in each.system_libraries)),
            registered=tuple(name for each in audits for name in each.registered),
            waive=(*(waiver for each in audits for waiver in each.waive), *self._waivers),
        )
        return Policy(
            settings=settings,
            os=systems.pop() if len(systems) == 1 else "",
            abis=tuple(dict.fromkeys(abi for each in builds for abi in each.abis())),
            library_folders=tuple(folders),
            sysroot_glibc=max(each.sysroot_glibc() for each in builds),
            ndk_sysroot=next((folder.parents[2] for folder in folders if folder.match("sysroot/usr/lib/*")), None),
            modules=frozenset(name for each in builds for name in each.modules()),
            is_own_package=True,
        )
