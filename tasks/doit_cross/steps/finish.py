"""The steps that finish a verb: `exec`, and a plugin's `finish` hook."""

import contextlib
import math
import os
import re
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from fnmatch import fnmatchcase
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from doit_cross.api import Benchmark, Evidence, Finishing, Machine, Measurement, Variant
from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.config.resolved import Suite
from doit_cross.executor.program import DeviceProgram
from doit_cross.executor.results import read_results, results_archive
from doit_cross.executor.suite import SuiteRuns
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, ProgramFailed, Unavailable
from doit_cross.state import ownership
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.steps.baseline import build_baseline
from doit_cross.system.files import display_path, remove
from doit_cross.system.processes import check_cancelled

_INSTALLED, _LASTING = "installed", "installed-lasting"


class _UncachedStep(SelfCheckingStep, frozen=True, kw_only=True):
    """A step that always runs, and uses the devices of these suites."""

    suites: tuple[Suite, ...]

    in_main_process: ClassVar[bool] = True

    def reasons(self, context: StepContext) -> list[str]:
        return ["it always runs"]


class ExecStep(_UncachedStep, frozen=True, kw_only=True):
    """The step that runs a program live, for each variant in turn."""

    def describe(self) -> str:
        return f"run {self.suites[0].program} on {', '.join(self.suites[0].devices)}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return [Command((suite.program, *suite.arguments)) for suite in self.suites]

    def run(self, context: StepContext) -> None:
        for suite in self.suites:
            context.result.repeat = suite.command_line(suite.devices)
            codemodel = require_codemodel(context.session.store, suite.build.name)
            with contextlib.ExitStack() as stack:
                program = DeviceProgram(context.session, suite, suite.build, codemodel, stack)
                context.start(f"{suite.program} on {program.device}")
                end = program.run_live()
            check_cancelled()
            if end.crash_log:
                context.note(end.crash_log)
            if not end.is_started:
                raise Unavailable(f"{suite.program} could not be started on {program.device}", "see its error above")
            status = context.result.figures["exit_status"] = end.code if end.code is not None else 128 + end.wait_status
            if status:
                raise ProgramFailed(f"{suite.program} {end.ending}", status)


class FinishStep(_UncachedStep, frozen=True, kw_only=True):
    """The step that calls a plugin's `finish` hook. It waits for the tests itself, so no failed test skips it."""

    hook: Callable[[Finishing], None]

    def describe(self) -> str:
        return f"finish {self.suites[0].verb}"

    def run(self, context: StepContext) -> None:
        suite = self.suites[0]
        baseline = [f"--baseline={context.session.options.baseline}"] if context.session.options.baseline else []
        context.result.repeat = _command_line(self.suites, *baseline)
        for each in self.suites if not suite.program else ():
            context.session.service(SuiteRuns).of(each).wait()
        check_cancelled()
        context.start("it always runs")
        with contextlib.ExitStack() as stack:
            services = _Services(context, self.suites, stack)
            remove(services.scratch)
            services.scratch.mkdir(parents=True)
            stack.callback(remove, services.scratch)
            self.hook(services)

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        made = _installed(context, _INSTALLED) | _installed(context, _LASTING)
        return ownership.clean(context.session, made, set(map(os.path.dirname, made)), dry_run=dry_run)


def _command_line(suites: Sequence[Suite], *flags: str) -> str:
    """Return one command that repeats the suites of several variants."""
    values: dict[str, dict[str, None]] = {name: {} for name in ("--arm_os", "--arm_abi", "--arm_lang")}
    for name, _, value in (flag.partition("=") for suite in suites for flag in suite.flags):
        values.get(name, {})[value] = None
    matrix = [f"{name}={','.join(each)}" for name, each in values.items() if each]
    if math.prod(len(each) or 1 for each in values.values()) > len(suites):
        matrix.append(f"--variant={','.join(suite.build.variant.name for suite in suites)}")
    first = suites[0]
    others = (flag for flag in first.flags if flag.partition("=")[0] not in values)
    devices = first.devices if all(suite.devices == first.devices for suite in suites) else ()
    return replace(first, flags=(*matrix, *others)).command_line(devices, *flags)


def _installed(context: StepContext, kind: str) -> dict[str, str]:
    record = context.session.store.read(kind, context.result.task, dict[str, str]) or {}
    return {str(context.root / name): digest for name, digest in record.items()}


class _CheckedProgram:
    """A program whose run fails if it fell back from an accelerator, as a test's does."""

    def __init__(self, program: DeviceProgram, evidence: Sequence[Evidence]) -> None:
        self._program, self._evidence = program, evidence
        self.name, self.device, self.read = program.name, program.device, program.read

    def run(self, cores: Sequence[int] = (), wrapper: Sequence[str] = ()) -> Measurement:
        measured = self._program.run(cores, wrapper)
        for each in self._evidence:
            if each.fallback and re.search(each.fallback, measured.output):
                raise Failed(f"{self.name} fell back from {each.backend}: its output matches {each.fallback}")
            must_show = any(fnmatchcase(self.name, glob) for glob in each.tests)
            if must_show and not re.search(each.pattern, measured.output):
                problem = f"nothing shows that {self.name} ran on {each.backend}: no output matches {each.pattern}"
                raise Failed(problem, "have it print that, or leave it out of evidence_tests")
        return measured


class _Services:
    """The implementation of `api.Finishing`."""

    def __init__(self, context: StepContext, suites: Sequence[Suite], stack: contextlib.ExitStack) -> None:
        self._context, self._session, self._stack = context, context.session, stack
        self._suites = {suite.build.variant.name: suite for suite in suites}
        self._programs: dict[str, DeviceProgram] = {}
        self.root, self.scratch = context.root, context.scratch()
        self.machine: Machine = context.machine
        self.note = context.note

    def execute(self, command: Command) -> None:
        self._context.execute(command)

    def compiler(self, variant: Variant) -> Path:
        compilers = require_codemodel(self._session.store, self._suites[variant.name].build.name).compilers
        if not (found := compilers.get("C") or compilers.get("CXX")):
            raise Unavailable(f"{variant.name} has no C or C++ compiler", "enable one in the project() call")
        return Path(found.path)

    def results(self, variant: Variant) -> Iterator[tuple[str, dict[str, bytes]]]:
        suite = self._suites[variant.name]
        for name, (result, _) in sorted(self._session.service(SuiteRuns).of(suite).outcomes.items()):
            if result.log and not result.host_only:
                yield name, read_results(results_archive(self._session, suite.build, name))

    def program(self, variant: Variant, revision: str = "") -> "_CheckedProgram":
        return _CheckedProgram(self._staged(variant, revision), self._suites[variant.name].build.additions.evidence)

    def _staged(self, variant: Variant, revision: str = "") -> DeviceProgram:
        suite = self._suites[variant.name]
        if revision:
            device = self._staged(variant).opened_device
            theirs, codemodel = build_baseline(self._context, suite, revision)
            return DeviceProgram(self._session, theirs, theirs.build, codemodel, self._stack, device)
        if variant.name not in self._programs:
            codemodel = require_codemodel(self._session.store, suite.build.name)
            if suite.build.additions.build_type and not codemodel.is_optimised:
                self.note(f"the project compiles part of {suite.build.name} without optimisation")
            self._programs[variant.name] = DeviceProgram(self._session, suite, suite.build, codemodel, self._stack)
        return self._programs[variant.name]

    def install(self, files: Mapping[Path, Path], *, lasting: bool = False) -> None:
        session, kind = self._session, _LASTING if lasting else _INSTALLED
        made = _installed(self._context, kind)
        staying = {path: made.pop(path) for path in list(made) if lasting and Path(path) not in files}
        in_the_way = {str(path): ownership.NOT_MADE for path in files if os.path.lexists(path)} | made
        left = ownership.remove_if_ours(session, in_the_way, set(map(os.path.dirname, in_the_way)), set_aside=True)
        if blocked := [path for path in files if str(path) in left]:
            raise Unavailable(f"{display_path(blocked[0], self.root)} is yours, and is in the way", "move it")
        for dest, source in files.items():
            dest.parent.mkdir(parents=True, exist_ok=True)
            shutil.move(source, dest)
        digests = staying | session.digests.of_all(map(str, files))
        record = {display_path(path, self.root): digest for path, digest in digests.items()}
        session.store.write(kind, self._context.result.task, record)

    def report(self, benchmark: Benchmark) -> None:
        self._context.result.benchmarks.append(benchmark)
