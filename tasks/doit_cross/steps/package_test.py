"""The steps of `test_package`, which unpack a variant's packages and have a device load what they ship."""

import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, NamedTuple

from msgspec.structs import replace

from doit_cross.cmake.codemodel import load_codemodel, require_codemodel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.cmake.folder import BuildDirMarker, write_marker
from doit_cross.config.resolved import Build, Suite
from doit_cross.devices.compiler import variant_compiler
from doit_cross.devices.helpers import Helper, Helpers
from doit_cross.elf.binary import machine_of
from doit_cross.executor.command_run import DeviceCommandRun
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.model.results import DEVICE_LOG, Output, TestResult
from doit_cross.model.variant import ABIS
from doit_cross.reports.logs import both_ends, excerpt
from doit_cross.reports.text import counted
from doit_cross.state import ownership
from doit_cross.state.c_programs import LIBRARY, built_once
from doit_cross.state.session import Session
from doit_cross.state.signature import Signature, fingerprint, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep, Step
from doit_cross.steps.dist_step import archive_of, loadables_of
from doit_cross.system.files import display_path, remove, write_if_changed

if TYPE_CHECKING:
    from doit_cross.packaging.loading import HostStub, Load

_RESOLVED = "the loader resolved it"
_OWN_FILES = "doit-cross-load"
_MOST_OUTPUT = 8000


def unpacked_folder(build: Build, packers: Sequence[str] = ()) -> Path:
    return build.folder_for("packages" if packers else "package") / "unpacked"


class _Package(NamedTuple):
    """A file in `dist/`, and where it is unpacked."""

    file: Path
    folder: Path
    python_symbols: tuple[str, ...] = ()


def _packages(session: Session, build: Build, packers: Sequence[str]) -> list[_Package]:
    """Return what these steps of plugins made for a variant, or without any, `publish`'s archive."""
    folder = unpacked_folder(build, packers)
    if not packers:
        archive = archive_of(session, build)
        return [_Package(archive, folder)] if archive else []
    return [
        _Package(file, folder / file.name, loadable.python_symbols)
        for step in packers
        for file, loadable in loadables_of(session, step).items()
        if build.variant.name in loadable.variants
    ]


class UnpackStep(Step, frozen=True, kw_only=True):
    """The step that unpacks a variant's packages, away from where they were built and from their install prefix."""

    build: Build
    packers: tuple[str, ...] = ()
    """The plugins' steps whose packages it takes. Without any, it takes `publish`'s archive."""

    @property
    def folder(self) -> Path:
        return unpacked_folder(self.build, self.packers)

    def describe(self) -> str:
        return (
            f"unpack the {'packages' if self.packers else 'archive'} into {display_path(self.folder, self.build.root)}"
        )

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        signature.files(each.file for each in _packages(context.session, self.build, self.packers))

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return [self.folder]

    def run(self, context: StepContext) -> None:
        from doit_cross.fetching.unpacking import unpack

        packages, folder = _packages(context.session, self.build, self.packers), self.folder
        made, top_folders = context.made_files(), 0 if self.packers else 1
        write_marker(folder.parent, BuildDirMarker(is_ours=True))
        with context.session.digests.keeping_mtimes([folder]):
            left = made.remove(ownership.snapshot(context.session, [folder]), [folder], set_aside=True)
            if left or folder.exists():
                raise Unavailable(f"{display_path(folder, context.root)} holds files that must stay", "move them away")
            with made.recording(lambda: [folder]):
                folder.mkdir()
                for each in packages:
                    each.folder.mkdir(exist_ok=True)
                    unpack(each.file, each.file.name, each.folder, top_folders, self.build.settings.downloads)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        return context.made_files().clean(self.outputs(context), {}, dry_run=dry_run)


class LoadStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that has a device's loader resolve each unpacked program and library. Each result is cached."""

    suite: Suite
    packers: tuple[str, ...] = ()
    """As for `UnpackStep`."""
    repeat: str = ""
    """The command line that repeats it, where its name does not suffice."""

    in_main_process: ClassVar[bool] = True

    @property
    def folder(self) -> Path:
        return unpacked_folder(self.suite.build, self.packers)

    def describe(self) -> str:
        return f"load each shipped program and library on {', '.join(self.suite.devices)}"

    def reasons(self, context: StepContext) -> list[str]:
        if not (load_codemodel(context.session.store, self.suite.build.name) and self.folder.is_dir()):
            return ["it has not been unpacked"]
        run, test_list = DeviceCommandRun(context.session, self.suite), self._test_list(context)
        groups = [self._group(test_list, *each) for each in self._loads(context, test_list)]
        try:
            return [f"{name}: {why}" for name, why in run.reasons_to_run(test_list, groups).items()]
        except Unavailable as error:
            return [error.message]

    def run(self, context: StepContext) -> None:
        build, test_list = self.suite.build, self._test_list(context)
        if not (loads := self._loads(context, test_list)):
            if _packages(context.session, build, self.packers):
                context.note(f"the package of {build.name} has no shared library or dynamically linked program to load")
            elif self.packers:
                context.note(f"nothing is loaded for {build.name}, since its plugin names no package to load")
            return
        context.result.repeat = self.repeat
        self._build_own_files(context, {load.host for _, load in loads if load.host})
        run = DeviceCommandRun(context.session, self.suite, is_cached=not context.session.options.rerun)
        run.start(test_list, [self._group(test_list, *each) for each in loads])
        if run.jobs:
            context.start(f"{counted(len(run.jobs), 'file')} to load")
        try:
            run.finish()
        except Failed:
            failed = [each.result for each in run.outcomes.values() if each.result.status != "passed"]
            causes = [f"{each.name} on {each.device}: {_cause(each, context.root)}" for each in failed]
            if crashed := next((each for each in failed if each.status != "failed"), None):
                context.result.log = crashed.log
                lines = tuple(excerpt(crashed, context.root).lines)  # as a test's log, it is searched for the stack
                context.result.output = Output(lines, both_ends(crashed.log, context.root, _MOST_OUTPUT))
                raise Failed(f"cannot {summarize(causes)}", "check its constructors, which run as it loads") from None
            raise Failed(f"cannot {summarize(causes)}", "ship what it needs, where its search path leads") from None

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        present = [path for path in (*self._checkers().values(), *self._stubs()) if path.exists()]
        for path in () if dry_run else present:
            remove(path)
        return present

    def _checkers(self) -> dict[Helper, Path]:
        folder = self.folder.parent
        return {"load check": folder / _OWN_FILES, "load check library": folder / f"{_OWN_FILES}.so"}

    def _stub(self, host: "HostStub") -> Path:
        return self.folder.parent / f"{_OWN_FILES}-{fingerprint({host.soname: host.source()})}.so"

    def _stubs(self) -> list[Path]:
        return sorted(self.folder.parent.glob(f"{_OWN_FILES}-{'[0-9a-f]' * 32}.so"))

    def _build_own_files(self, context: StepContext, hosts: "set[HostStub]") -> None:
        build, session, files = self.suite.build, context.session, {}
        for helper, path in self._checkers().items():
            if not (built := session.service(Helpers).file(helper, build)):
                problem = f"the program that loads {build.name}'s package cannot be built"
                raise Unavailable(problem, "see the note above")
            files[path] = built
        for host in hosts:
            source, flags = context.scratch() / "host.c", (*LIBRARY, f"-Wl,-soname,{host.soname}")
            write_if_changed(source, host.source().encode())
            what = f"the stand-in for the host of {build.name}'s modules"
            files[self._stub(host)] = built_once(session, what, [source], flags, variant_compiler(build))
        for path in set(self._stubs()) - files.keys():
            remove(path)
        for path, built in files.items():
            write_if_changed(path, built.read_bytes())
            if not os.access(path, os.X_OK):
                path.chmod(0o755)

    def _test_list(self, context: StepContext) -> TestList:
        build = self.suite.build
        return TestList(build, require_codemodel(context.session.store, build.name), CTestListing())

    def _loads(self, context: StepContext, test_list: TestList) -> "list[tuple[Path, Load]]":
        """Return each load, with the folder of its package."""
        from doit_cross.packaging.loading import loads_of

        variant, targets = self.suite.build.variant, test_list.codemodel.targets.values()
        machine = machine_of("/bin/sh") if variant.is_host else ABIS[variant.abi].elf_machine
        files = (file for each in targets if each.type == "MODULE_LIBRARY" for file in each.artifacts)
        modules, is_android = set(map(os.path.basename, files)), variant.os == "android"
        return [
            (folder, load)
            for file, folder, python in _packages(context.session, self.suite.build, self.packers)
            for load in loads_of(folder, file.name, machine, is_android=is_android, modules=modules, python=set(python))
        ]

    def _group(self, test_list: TestList, folder: Path, load: "Load") -> TestGroup:
        build, data = self.suite.build, [str(folder)]
        program, preloaded = map(str, self._checkers().values())
        argv, env = [program, load.path], {"LD_BIND_NOW": "1"}
        if not load.is_library:
            argv, env["LD_PRELOAD"] = [load.path], preloaded
        elif load.host:
            argv[1:1] = ["--host", str(self._stub(load.host))]
            data.append(str(self._stub(load.host)))
        elif load.has_unknown_host:
            argv[1:1] = ["--module"]
        if load.search_path:
            env["LD_LIBRARY_PATH"] = ":".join(load.search_path)
        test = test_list.command(f"load {display_path(load.path, self.folder)}", argv, str(folder))
        build_folders = (each for each in (build.folder, build.folder_for("release")) if each not in folder.parents)
        outside = tuple(f"loaded {_escaped(str(each))}/" for each in build_folders)
        return TestGroup.alone(
            replace(
                test,
                env=env,
                env_changes=() if load.search_path else ("LD_LIBRARY_PATH=unset:",),
                data=tuple(data),
                rules=replace(test.rules, must_match=(_RESOLVED,), must_not_match=outside),
                is_bare=True,
                is_isolated=True,
            )
        )


def _cause(result: TestResult, root: Path) -> str:
    """Return the loader's complaint, if it made one."""
    lines = both_ends(result.log, root, _MOST_OUTPUT).partition(DEVICE_LOG)[0].strip().splitlines()
    return lines[-1] if result.status == "failed" and lines and _RESOLVED not in lines else result.message


def _escaped(text: str) -> str:
    return re.sub(r"[][\\^$.|?*+()]", r"\\\g<0>", text)
