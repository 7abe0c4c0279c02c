"""The `gen_code` step on a device, which runs programs in order in one folder and pulls the sources they write."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from msgspec.structs import replace

from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.config.generating import GenCode
from doit_cross.config.resolved import Suite
from doit_cross.executor.cache.pass_store import PassStore
from doit_cross.executor.cache.runs import Reason
from doit_cross.executor.command_run import DeviceCommandRun
from doit_cross.executor.discovery.groups import TestGroup, groups_of
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable, UsageError, did_you_mean
from doit_cross.state.leftovers import NO_TEST, Leftover, Leftovers
from doit_cross.state.ownership import claims
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.files import resolve, walk
from doit_cross.system.secrets import redact


class DeviceCodeStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that generates sources on a device.

    Its result is cached like that of a test group, and its folder on the device corresponds to the project's root.
    """

    suite: Suite
    code: GenCode

    in_main_process: ClassVar[bool] = True

    def describe(self) -> str:
        return f"generate sources on {', '.join(self.suite.devices)}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return [Command(argv, env=self.code.env) for argv in self.code.on_device]

    def outputs(self, context: StepContext) -> Sequence[Path]:
        return [resolve(context.root, dest) for dest in self.code.pull]

    def removable(self, context: StepContext) -> Sequence[Path]:
        """Return the files that are still as they were pulled, and are not tracked."""
        outputs = self.outputs(context)
        files = [file for path in outputs for file in (str(path), *walk(path)) if os.path.isfile(file)]
        made = context.session.service(Leftovers).digests_when_made(files)
        return [Path(path) for path in sorted(made.keys() - claims(context.session, made, outputs).keys())]

    def forget(self, context: StepContext) -> None:
        PassStore(context.session, self.suite.build.name).forget(self._program_name(1))

    def reasons(self, context: StepContext) -> list[str]:
        try:
            test_list = self._test_list(context)
            reasons = DeviceCommandRun(context.session, self.suite).reasons_to_run(test_list, [self._group(test_list)])
        except Unavailable as error:
            return [error.message]
        return self._causes(reasons)

    def run(self, context: StepContext) -> None:
        test_list, device_run = self._test_list(context), DeviceCommandRun(context.session, self.suite)
        self._record_stubs(context)
        device_run.start(test_list, [self._group(test_list)])
        for job in device_run.jobs:
            context.start(summarize(self._causes(job.lookup.reasons)))
            context.result.commands += [[redact(arg) for arg in argv] for argv in self.code.on_device]
        try:
            device_run.finish()
        finally:
            logs = [result.log for result, _ in device_run.outcomes.values() if result.log and not result.cached]
            context.result.log = logs[-1] if logs else ""
            if count := device_run.take_bytes():
                context.count("bytes_pushed", count)

    def _record_stubs(self, context: StepContext) -> None:
        """Note the stubs that are still as the configuration gives them, since those are ours to replace."""
        entries = self.suite.build.settings.gen_code.values()
        stubs = {resolve(context.root, name): text.encode() for code in entries for name, text in code.stubs.items()}
        intact = [str(path) for path, content in stubs.items() if path.is_file() and path.read_bytes() == content]
        digests = context.session.digests.of_all(intact)
        context.session.service(Leftovers).add({path: Leftover(NO_TEST, digest) for path, digest in digests.items()})

    def _program_name(self, number: int) -> str:
        return f"{self.code.on_device[number - 1][0]} ({self.name}, {number})"

    def _causes(self, reasons: dict[str, Reason]) -> list[str]:
        """Return the programs' own reasons to run, worded for a step."""
        wording = {"new": "it has not run", "failed": "it failed last time"}
        derived = ("needed", "follows", "follows_uncached")
        own = (why for why in reasons.values() if why.kind not in derived)
        return [wording.get(why.kind, str(why)) for why in own]

    def _test_list(self, context: StepContext) -> TestList:
        build = self.suite.build
        codemodel = require_codemodel(context.session.store, build.name)
        test_list = TestList(build, codemodel, CTestListing())
        test_list.tests |= {each.name: each for each in self._programs(test_list)}
        return test_list

    def _group(self, test_list: TestList) -> TestGroup:
        names = {self._program_name(number) for number, _ in enumerate(self.code.on_device, 1)}
        return groups_of(test_list.tests, names)[0]

    def _programs(self, test_list: TestList) -> list[TestSpec]:
        root, code = self.suite.build.root, self.code
        programs: list[TestSpec] = []
        for number, (target, *arguments) in enumerate(code.on_device, 1):
            if not (path := test_list.program(target)):
                known = filter(test_list.program, test_list.codemodel.targets)
                raise UsageError(
                    f"{self.name} runs {target}, which is no program's target", did_you_mean(target, known)
                )
            program = test_list.command(self._program_name(number), [path, *arguments], str(root))
            data = tuple(str(resolve(root, written)) for written in code.inputs)
            after = tuple(each.name for each in programs[-1:])
            programs.append(replace(program, env={**program.env, **code.env}, data=data, after=after, is_bare=True))
        outputs = {str(resolve(root, dest)): os.path.normpath(root / name) for dest, name in code.pull.items()}
        return [*programs[:-1], replace(programs[-1], outputs=outputs, generates=True)]
