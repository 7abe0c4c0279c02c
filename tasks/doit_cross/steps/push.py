"""The `push` step, which stages files on the devices and starts the tests. `steps/run.py` waits for them."""

import contextlib
import os
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, ClassVar

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Meter, SandboxSpec, SourceChanged
from doit_cross.model.command import Command
from doit_cross.model.console import Progress
from doit_cross.model.device import is_this_host
from doit_cross.model.errors import Unavailable
from doit_cross.state.signature import Signature, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.steps.test_targets import add_test_programs, known_tests, suite_runs
from doit_cross.system.files import display_path, is_within
from doit_cross.system.processes import check_cancelled

if TYPE_CHECKING:
    from doit_cross.devices.remote.device import RemoteDevice
    from doit_cross.executor.discovery.test_list import TestList
    from doit_cross.executor.suite import SuiteRun


class PushStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that stages a suite's files and, if a run step follows, starts its tests."""

    suite: Suite
    for_run: bool
    """Whether a run step follows. Then only the tests that must run are sent, and each starts once it is staged."""
    targets: tuple[str, ...]
    """The targets that are built besides the tests' programs."""

    in_main_process: ClassVar[bool] = True

    def describe(self) -> str:
        return f"stage the tests on {', '.join(self.suite.devices)}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        """Return no commands, but let a dry run check the selected names against the known tests."""
        from doit_cross.executor.discovery.selection import MissingListFile, match_selection, reject_unmatched

        test_list = known_tests(context, self.suite)
        if test_list and not test_list.unlisted:
            with contextlib.suppress(MissingListFile):
                reject_unmatched(test_list, match_selection(test_list, self.suite)[1])
        return ()

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        add_test_programs(signature, context, self.suite)

    def reasons(self, context: StepContext) -> list[str]:
        test_list = known_tests(context, self.suite)
        if all(map(is_this_host, self.suite.devices)):
            return []
        if test_list is None:
            return ["its tests are not known yet"]
        try:
            specs = self._layouts(suite_runs(context).of(self.suite, self.targets), test_list)
            return [
                f"{device.info.name} lacks {display_path(file.source, context.root)}"
                for device, wanted in specs.items()
                for file in device.missing(wanted)
            ]
        except Unavailable as error:
            return [error.message]

    def run(self, context: StepContext) -> None:
        if self.for_run and context.session.options.each_device:
            return  # the run step starts the tests on each kind of device
        run = suite_runs(context).of(self.suite, self.targets)
        test_list = run.test_list()
        with self._showing_progress(context, run) as tick:
            if self.for_run:
                run.start_selected(test_list)
                run.wait_until_staged(tick)
                check_cancelled()
            else:
                self._send_all(context, run, test_list, tick)

    def _send_all(self, context: StepContext, run: "SuiteRun", test_list: "TestList", tick: Callable[[], None]) -> None:
        def on_bytes(count: int) -> None:
            run.count_bytes(count)
            tick()

        for device, specs in self._layouts(run, test_list).items():
            try:
                if missing := device.missing(specs):
                    context.start(
                        f"{device.info.name} lacks {summarize([display_path(f.source, context.root) for f in missing])}"
                    )
                    device.stage(specs, Meter(on_bytes, run.plan_bytes), whole=True)
            except SourceChanged as changed:
                raise Unavailable(f"{changed} changed while it was sent", "push again") from None

    def _layouts(self, run: "SuiteRun", test_list: "TestList") -> dict["RemoteDevice", list[SandboxSpec]]:
        from doit_cross.executor.pushing import sandbox_specs

        return sandbox_specs(run, test_list, only_due=self.for_run)

    @contextlib.contextmanager
    def _showing_progress(self, context: StepContext, run: "SuiteRun") -> Iterator[Callable[[], None]]:
        """Yield a callback that updates the progress bar. The step counts as started once it has sent a byte."""
        with contextlib.ExitStack() as stack:
            bars: list[Progress] = []

            def tick() -> None:
                if count := run.take_bytes():
                    announce()
                    context.count("bytes_pushed", count)
                    if not bars:
                        bars.append(stack.enter_context(context.session.console.progress(self.name, "bytes")))
                    bars[0](int(context.result.figures["bytes_pushed"]), run.bytes_planned)

            def announce() -> None:
                if run.files_sent and context.result.status == "fresh":
                    context.start(self._lacking(context, run))

            announce()  # for what was sent during the build, whose tests' verdicts are about to be shown
            run.on_sending = announce
            stack.callback(setattr, run, "on_sending", lambda: None)
            stack.callback(tick)
            yield tick

    def _lacking(self, context: StepContext, run: "SuiteRun") -> str:
        from doit_cross.state.c_programs import programs_folder

        ours = programs_folder()
        names = [
            display_path(path, context.root) for path in dict.fromkeys(run.files_sent) if not is_within(path, ours)
        ]
        named = summarize(sorted(names, key=os.path.isabs)) or "doit-cross's own files"
        return f"{', '.join(self.suite.devices)} lacks {named}"
