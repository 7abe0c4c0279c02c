"""The `run` step, which waits for the tests that `steps/push.py` started and turns their results into an exit code."""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, ClassVar

from doit_cross.cmake import ctest
from doit_cross.config.resolved import Suite
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.model.errors import Cancelled, CrossError, Failed, Unavailable
from doit_cross.reports.text import counted
from doit_cross.state.signature import Signature, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.steps.test_targets import add_test_programs, known_tests, suite_runs
from doit_cross.system.processes import check_cancelled

if TYPE_CHECKING:
    from doit_cross.executor.cache.runs import Reason
    from doit_cross.executor.outcome import Outcome
    from doit_cross.executor.suite import SuiteRun


class RunStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that waits for a suite's tests. It starts them itself if no push step has."""

    suite: Suite
    targets: tuple[str, ...]
    """The targets that are built besides the tests' programs."""

    in_main_process: ClassVar[bool] = True

    def describe(self) -> str:
        return f"run the tests on {', '.join(self.suite.devices)}"

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        add_test_programs(signature, context, self.suite)

    def reasons(self, context: StepContext) -> list[str]:
        test_list = known_tests(context, self.suite)
        if test_list is None or test_list.unlisted:
            return ["its tests are not known yet"]
        runs = suite_runs(context).for_each_device(self.suite, self.targets).values()
        listing = test_list.listing
        changes = ctest.listing_changes(context.session, listing) if listing.inputs else []
        try:
            return [f"its list of tests may differ: {change}" for change in changes] + [
                f"{name}: {why}"
                for run in runs
                for name, why in run.reasons_to_run(test_list, run.select(test_list)).items()
            ]
        except Unavailable as error:
            return [error.message]

    def run(self, context: StepContext) -> None:
        by_kind = suite_runs(context).for_each_device(self.suite, self.targets)
        runs, context.result.device_kinds = list(by_kind.values()), sorted(filter(None, by_kind))
        try:
            for run in runs:
                if not run.is_started:
                    run.start_selected(run.test_list())
                if run.reasons:  # before their verdicts, which may come while the next kind of device is looked up
                    context.start(_why_they_run(run.reasons.values()))
            if runs[0].listed and context.session.options.shard:
                from doit_cross.executor.discovery.selection import in_all_shards

                context.result.all_shards = {self.suite.build.name: sorted(in_all_shards(runs[0].listed, self.suite))}
            if any(run.reasons for run in runs):
                self._follow(context, runs)
        except CrossError as error:
            for run in runs:
                run.stop(error)
            raise
        check_cancelled()
        for run in runs:
            run.run_post_test_hooks()
            run.share_results()
        self._raise_failures(context, [outcome for run in runs for outcome in run.outcomes.values()])

    def skipped(self, context: StepContext, reason: str) -> None:
        """Cancel the tests, and report a result for each one that would have been selected."""
        run, error = suite_runs(context).of(self.suite, self.targets), Cancelled(reason)
        run.stop(error)
        with contextlib.suppress(CrossError):
            for group in run.groups or run.last_known_groups():
                run.give_up(group.tests, error)

    def forget(self, context: StepContext) -> None:
        from doit_cross.executor.cache.pass_store import forget_passes

        forget_passes(context.session.store, self.suite.build.name)
        ctest.forget_test_listing(context.session, self.suite.build)

    def _follow(self, context: StepContext, runs: Sequence[SuiteRun]) -> None:
        from doit_cross.executor.discovery.selection import unknown_sections

        due = [(run, name) for run in runs for name in run.reasons]
        context.result.reason = _why_they_run(run.reasons[name] for run, name in due)
        for typo in unknown_sections(runs[0].listed) if runs[0].listed else ():
            context.note(typo)
        try:
            with context.session.console.progress(self.name, "tests", len(due)) as move_bar:
                for run in runs:
                    run.wait(lambda: move_bar(sum(name in each.outcomes for each, name in due), len(due)))
        finally:
            if count := sum(run.take_bytes() for run in runs):
                context.count("bytes_pushed", count)

    def _raise_failures(self, context: StepContext, outcomes: Sequence[Outcome]) -> None:
        """Raise the error with the highest exit code, if any test failed or could not run."""
        # Under --each_device, a script that started no target program counts once.
        results = {(result.name, result.device, result.status): result for result, _ in outcomes}.values()
        failed = [result.name for result in results if result.fails_the_run]
        has_any_run = any(result.status != "not_run" for result, _ in outcomes)
        errors = [error for result, error in outcomes if error and not (result.quarantined and has_any_run)]
        if context.session.options.each_device:
            errors += context.session.service(DeviceRegistry).left_out
        if failed:
            errors.insert(
                0, Failed(f"{len(failed)} of {len(results)} tests failed: {summarize(list(dict.fromkeys(failed)))}")
            )
        if errors:
            raise max(errors, key=lambda error: error.exit_code)
        if not outcomes and (shard := context.session.options.shard):
            context.note(f"shard {shard[0]}/{shard[1]} of {self.suite.build.name} is empty")


def _why_they_run(reasons: Iterable[Reason]) -> str:
    """Summarise the tests' reasons to run as one reason for the step."""
    of_many = {"new": "with no pass yet", "failed": "that failed last time"}
    counts = Counter(reasons).items()
    texts = (f"{counted(n, 'test')} {of_many[why.kind]}" if why.kind in of_many else str(why) for why, n in counts)
    return summarize(list(dict.fromkeys(texts)))
