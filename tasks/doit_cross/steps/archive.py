"""The steps that write a test archive, and that take builds from one."""

import os
import zipfile
from pathlib import Path
from typing import ClassVar, NamedTuple

from doit_cross.archive.checkout import check_checkout
from doit_cross.archive.extraction import Extraction
from doit_cross.archive.manifest import MANIFEST, PACK_AGAIN, read_manifest
from doit_cross.archive.packing import Packer
from doit_cross.cmake.source_outputs import own_sources
from doit_cross.config.placeholders import host_tool_path
from doit_cross.config.resolved import Suite
from doit_cross.executor.context import BuildContext
from doit_cross.executor.suite import SuiteRun
from doit_cross.model.errors import UsageError
from doit_cross.state.leftovers import Leftovers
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
        run.targets, test_list = wanted.targets, run.test_list()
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
        return [f"{name} is not as in {self.archive.name}" for name in self._extraction(context).changes()]

    def run(self, context: StepContext) -> None:
        extraction = self._extraction(context)
        if changes := extraction.changes():
            context.start(f"{self.archive.name} has another {summarize(changes, 1)}")
        extraction.put_in_place()
        extraction.take_records()

    def _extraction(self, context: StepContext) -> Extraction:
        manifest = read_manifest(self.archive)
        check_checkout(context.session, manifest.checkout, self.archive)
        for suite, targets, _ in self.wanted:
            packed = manifest.builds[suite.build.name]
            if lacking := sorted(packed.codemodel.built_by(targets) - packed.codemodel.built_by(packed.targets)):
                problem = f"{self.archive.name} was built without {summarize(lacking)}, which {suite.verb} builds"
                raise UsageError(problem, f"add that to the targets of [verbs.pack_tests], and {PACK_AGAIN}")
        return Extraction(context.session, self.archive, manifest, [each.suite.build for each in self.wanted])
