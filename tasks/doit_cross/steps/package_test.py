"""The steps of `test_package`, which unpack a variant's archive and have a device load what it ships."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from doit_cross.audit.systems import GCC_RUNTIMES, host_symbols
from doit_cross.cmake.codemodel import load_codemodel, require_codemodel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.cmake.folder import BuildDirMarker, write_marker
from doit_cross.config.resolved import Build, Suite
from doit_cross.devices.helpers import Helper, Helpers
from doit_cross.elf.binary import machine_of
from doit_cross.elf.cache import ElfCache
from doit_cross.executor.command_run import DeviceCommandRun
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.model.variant import ABIS
from doit_cross.reports.logs import both_ends
from doit_cross.reports.text import counted
from doit_cross.state import ownership
from doit_cross.state.signature import Signature, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep, Step
from doit_cross.steps.dist_step import archive_of
from doit_cross.system.files import display_path, remove, walk, write_if_changed

_RESOLVED = "the loader resolved it"


def unpacked_folder(build: Build) -> Path:
    return build.folder_for("package") / "unpacked"


class UnpackStep(Step, frozen=True, kw_only=True):
    """The step that unpacks `publish`'s archive, away from where it was built and from its install prefix."""

    build: Build

    def describe(self) -> str:
        return f"unpack the archive into {display_path(unpacked_folder(self.build), self.build.root)}"

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        signature.files(filter(None, [archive_of(context.session, self.build)]))

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return [unpacked_folder(self.build)]

    def run(self, context: StepContext) -> None:
        from doit_cross.fetching.unpacking import unpack

        archive, folder, made = (
            archive_of(context.session, self.build),
            unpacked_folder(self.build),
            context.made_files(),
        )
        if archive is None:
            raise Unavailable(f"{self.build.name} has no archive", "run the verb again")
        write_marker(folder.parent, BuildDirMarker(is_ours=True))
        with context.session.digests.keeping_mtimes([folder]):
            left = made.remove(ownership.snapshot(context.session, [folder]), [folder], set_aside=True)
            if left or folder.exists():
                raise Unavailable(f"{display_path(folder, context.root)} holds files that must stay", "move them away")
            with made.recording(lambda: [folder]):
                folder.mkdir()
                unpack(archive, archive.name, folder, 1, self.build.settings.downloads)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        return context.made_files().clean(self.outputs(context), {}, dry_run=dry_run)


class LoadStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that has a device's loader resolve each unpacked program and library. Each result is cached."""

    suite: Suite

    in_main_process: ClassVar[bool] = True

    def describe(self) -> str:
        return f"load each shipped program and library on {', '.join(self.suite.devices)}"

    def reasons(self, context: StepContext) -> list[str]:
        build = self.suite.build
        if not (load_codemodel(context.session.store, build.name) and unpacked_folder(build).is_dir()):
            return ["it has not been unpacked"]
        run, test_list = DeviceCommandRun(context.session, self.suite), self._test_list(context)
        try:
            return [
                f"{name}: {why}"
                for name, why in run.reasons_to_run(test_list, self._groups(context, test_list)).items()
            ]
        except Unavailable as error:
            return [error.message]

    def run(self, context: StepContext) -> None:
        build, test_list = self.suite.build, self._test_list(context)
        if not (groups := self._groups(context, test_list)):
            context.note(f"the package of {build.name} has no shared library or dynamically linked program to load")
            return
        for helper, path in self._checkers().items():
            built = context.session.service(Helpers).file(helper, build)
            if built is None:
                raise Unavailable(
                    f"the program that loads {build.name}'s package cannot be built", "see the note above"
                )
            write_if_changed(path, built.read_bytes())
            if not os.access(path, os.X_OK):
                path.chmod(0o755)
        run = DeviceCommandRun(context.session, self.suite, is_cached=not context.session.options.rerun)
        run.start(test_list, groups)
        if run.jobs:
            context.start(f"{counted(len(run.jobs), 'file')} to load")
        try:
            run.finish()
        except Failed:
            failed = [each.result for each in run.outcomes.values() if each.result.status != "passed"]
            said = (both_ends(each.log, context.root, 2000).strip().splitlines() for each in failed)
            causes = [
                f"{each.name} on {each.device}: {_cause(lines) or each.message}"
                for each, lines in zip(failed, said, strict=True)
            ]
            raise Failed(f"cannot {summarize(causes)}", "ship what it needs, where its search path leads") from None

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        present = [path for path in self._checkers().values() if path.exists()]
        for path in () if dry_run else present:
            remove(path)
        return present

    def _checkers(self) -> dict[Helper, Path]:
        folder = unpacked_folder(self.suite.build).parent
        return {"load check": folder / "doit-cross-load", "load check library": folder / "doit-cross-load.so"}

    def _test_list(self, context: StepContext) -> TestList:
        build = self.suite.build
        return TestList(build, require_codemodel(context.session.store, build.name), CTestListing())

    def _groups(self, context: StepContext, test_list: TestList) -> list[TestGroup]:
        build, session, folder = self.suite.build, context.session, unpacked_folder(self.suite.build)
        machine = machine_of("/bin/sh") if build.variant.is_host else ABIS[build.variant.abi].elf_machine
        files = [path for path in walk(folder) if not os.path.islink(path) and machine_of(path) == machine]
        binaries = {path: session.service(ElfCache).binary(path, session.digests.of(path)) for path in files}
        dynamic = {
            path: each
            for path, each in binaries.items()
            if each and each.type != "ET_REL" and (each.needed or each.soname)
        }
        libraries = [path for path, each in dynamic.items() if each.soname or not each.interpreter]
        # CMake writes no search path for Android, where an app's libraries are found in their one folder.
        search_path = ":".join(sorted(set(map(os.path.dirname, libraries)))) if build.variant.os == "android" else ""
        program, preloaded = map(str, self._checkers().values())
        build_folders = (build.folder, build.folder_for("release"))

        def check(path: str) -> TestSpec:
            argv, env = (program, *["--module"] * self._is_module(path, test_list), path), {"LD_BIND_NOW": "1"}
            if path not in libraries:
                argv, env["LD_PRELOAD"] = (path,), preloaded
            test = test_list.command(f"load {display_path(path, folder)}", argv, str(folder))
            outside = tuple(f"loaded {_escaped(str(each))}/" for each in build_folders if each not in folder.parents)
            return replace(
                test,
                env=env | ({"LD_LIBRARY_PATH": search_path} if search_path else {}),
                env_changes=() if search_path else ("LD_LIBRARY_PATH=unset:",),
                data=(str(folder),),
                rules=replace(test.rules, must_match=(_RESOLVED,), must_not_match=outside),
                is_bare=True,
                is_isolated=True,
            )

        # A compiler's runtime has no search path of its own. It is loaded, and so checked, with the file that needs it.
        indirect = GCC_RUNTIMES.intersection(name for each in dynamic.values() for name in each.needed)
        return [TestGroup.alone(check(path)) for path, each in dynamic.items() if each.soname not in indirect]

    def _is_module(self, path: str, test_list: TestList) -> bool:
        """Return whether a library takes symbols from the program that loads it."""
        from doit_cross.elf.linkage import DamagedElf, read_linkage

        targets = test_list.codemodel.targets.values()
        modules = {
            os.path.basename(file) for each in targets if each.type == "MODULE_LIBRARY" for file in each.artifacts
        }
        with contextlib.suppress(DamagedElf), open(path, "rb") as file:
            return os.path.basename(path) in modules or bool(host_symbols(path, read_linkage(file).exports))
        return False


def _cause(lines: list[str]) -> str:
    """Return the loader's complaint, if it made one."""
    return "" if not lines or _RESOLVED in lines else lines[-1]


def _escaped(text: str) -> str:
    return re.sub(r"[][\\^$.|?*+()]", r"\\\g<0>", text)
