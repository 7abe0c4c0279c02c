"""The steps that write a test archive, and that take builds from one."""

import os
import zipfile
from pathlib import Path
from typing import ClassVar, NamedTuple

from doit_cross.archive.checkout import check_checkout
from doit_cross.archive.extraction import Extraction
from doit_cross.archive.manifest import MANIFEST, PACK_AGAIN, Manifest, read_manifest
from doit_cross.archive.packing import Packer
from doit_cross.archive.relocation import Relocation
from doit_cross.cmake.case_patterns import list_patterns, questions, with_cases
from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.cmake.ctest import CTestListing, save_test_listing
from doit_cross.cmake.source_outputs import own_sources
from doit_cross.config.placeholders import host_tool_path
from doit_cross.config.resolved import Suite
from doit_cross.executor.command_run import DeviceCommandRun
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.suite import SuiteRun
from doit_cross.model.errors import UsageError
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.files import display_path

_FAST_DEFLATE = 1


class Wanted(NamedTuple):
    """One variant's tests, with the targets that are built besides their programs."""

    suite: Suite
    targets: tuple[str, ...]
    prepared: tuple[Path, ...] = ()
    """The paths that the steps before CMake write."""


class PackStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that writes the archive of all the run's variants."""

    archive: Path
    wanted: tuple[Wanted, ...]
    unsupported: dict[str, str]

    in_main_process: ClassVar[bool] = True

    def describe(self) -> str:
        return f"pack what the tests need into {self.archive.name}"

    def reasons(self, context: StepContext) -> list[str]:
        return ["an archive is written each time"]

    def run(self, context: StepContext) -> None:
        context.start(self.reasons(context)[0])
        if os.path.lexists(self.archive) and not _may_replace(self.archive):
            raise UsageError(f"{self.archive} exists, and is no test archive", "give --archive another name")
        self.archive.parent.mkdir(parents=True, exist_ok=True)
        partial = self.archive.with_name(f".doit-cross.{os.getpid()}.partial")
        try:
            with zipfile.ZipFile(partial, "w", zipfile.ZIP_DEFLATED, compresslevel=_FAST_DEFLATE) as file:
                packer = Packer(context.session, file)
                for each in self.wanted:
                    self._add(context, packer, each)
                checkout = packer.finish(self.unsupported).checkout
            partial.replace(self.archive)
        finally:
            partial.unlink(missing_ok=True)
        if checkout.uncommitted:
            context.note(f"the archive needs a checkout with the same uncommitted {summarize([*checkout.uncommitted])}")
        context.note(f"wrote {display_path(self.archive, context.root)}, {self.archive.stat().st_size / 1e6:.1f} MB")

    def _add(self, context: StepContext, packer: Packer, wanted: Wanted) -> None:
        session, build, run = context.session, wanted.suite.build, SuiteRun(context.session, wanted.suite)
        codemodel, run.targets = require_codemodel(session.store, build.name), wanted.targets
        needs_names = build.settings.run.list_file or not all(each.is_everything for each in wanted.suite.selections)
        patterns = None if needs_names else list_patterns(session, build, codemodel)
        test_list = TestList(build, codemodel, patterns) if patterns else run.test_list()
        run.select(test_list)
        with own_sources(session, build), session.service(Leftovers).hidden_in([build.folder]):
            tools = [host_tool_path(build.root, name) for name in build.settings.host_tools]
            packer.add(
                BuildContext(session, test_list), wanted.targets, (*wanted.prepared, *tools, *map(Path.resolve, tools))
            )


def _may_replace(path: Path) -> bool:
    try:
        with zipfile.ZipFile(path) as file:
            return MANIFEST in file.namelist()
    except (OSError, zipfile.BadZipFile):
        return path.is_file() and not path.stat().st_size  # as mktemp leaves it


class ExtractStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that stands for all those from fetch to compile, where the builds come from an archive."""

    archive: Path
    wanted: tuple[Wanted, ...]

    in_main_process: ClassVar[bool] = True

    def describe(self) -> str:
        return f"take the builds from {self.archive.name}"

    def reasons(self, context: StepContext) -> list[str]:
        changes = self._extraction(context, read_manifest(self.archive)).changes()
        return [f"{name} is not as in {self.archive.name}" for name in changes]

    def run(self, context: StepContext) -> None:
        manifest = read_manifest(self.archive)
        extraction = self._extraction(context, manifest)
        if changes := extraction.changes():
            context.start(f"{self.archive.name} has another {summarize(changes, 1)}")
            extraction.put_in_place()
        extraction.take_records()
        for suite, *_ in self.wanted:
            listing = Relocation(manifest, manifest.builds[suite.build.name], context.root).listing()
            save_test_listing(context.session, suite.build, _with_cases(context.session, suite, listing))

    def _extraction(self, context: StepContext, manifest: Manifest) -> Extraction:
        check_checkout(context.session, manifest.checkout, self.archive)
        for suite, targets, _ in self.wanted:
            packed = manifest.builds[suite.build.name]
            if lacking := sorted(packed.codemodel.built_by(targets) - packed.codemodel.built_by(packed.targets)):
                problem = f"{self.archive.name} was built without {summarize(lacking)}, which {suite.verb} builds"
                raise UsageError(problem, f"add that to the targets of [verbs.pack_tests], and {PACK_AGAIN}")
        return Extraction(context.session, self.archive, manifest, [each.suite.build for each in self.wanted])


def _with_cases(session: Session, suite: Suite, listing: CTestListing) -> CTestListing:
    """Ask the programs whose cases the builder could not list, on a device."""
    if not (asked := questions(listing)):
        return listing
    test_list = TestList(suite.build, require_codemodel(session.store, suite.build.name), CTestListing())
    commands = {
        each.name: test_list.command(
            f"list {number} of cases, from {os.path.basename(each.command[0])}",
            each.command,
            each.properties.get("WORKING_DIRECTORY") or str(suite.build.folder),
        )
        for number, each in enumerate(asked, 1)
    }
    run = DeviceCommandRun(session, suite)
    run.start(test_list, list(map(TestGroup.alone, commands.values())))
    run.finish()
    logs = {name: session.root / run.outcomes[command.name].result.log for name, command in commands.items()}
    return with_cases(listing, {name: os.fsdecode(log.read_bytes()) for name, log in logs.items()})
