"""One attempt at a test: make its launch, run it, read its log, and judge it."""

import functools
import os
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.devices.base import TIME_IS_UP, Device, Meter, ProcessExit
from doit_cross.executor.archived import check_uses
from doit_cross.executor.context import CATCH2_V2, STARTS_PROGRAMS
from doit_cross.executor.frameworks import FrameworkReport, is_plain_run
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.output import Output
from doit_cross.executor.places import DevicePlace, Place
from doit_cross.executor.results import collecting, pull_results
from doit_cross.executor.stacks.recording import recorded
from doit_cross.executor.verdict import Verdict, judge
from doit_cross.executor.watch import Observed, TestWatch
from doit_cross.model.errors import Unavailable
from doit_cross.model.results import FAILURES, CaseResult
from doit_cross.observe.watcher import FIRST_PROGRAM, STACKS_VARIABLE

if TYPE_CHECKING:
    from doit_cross.executor.launcher.server import Launcher

_GRACE_SECONDS = 1.0


class Attempt(Struct, frozen=True):
    """The result of running a test once."""

    verdict: Verdict
    end: ProcessExit
    cases: tuple[CaseResult, ...]
    observed: Observed
    host_only: bool
    """Whether the test is a script that started no target program."""


class Staged(Struct, frozen=True):
    """A test that is ready to start."""

    inputs: TestInputs
    place: Place
    device: Device
    collector: InputCollector
    meter: Meter
    asked_last_time: Sequence[str] = ()
    queue: ExitStack | None = None
    """See `Launch.queue`."""


def attempt(staged: Staged, watch: TestWatch, log: Path, background: ExitStack | None) -> Attempt:
    """Run a test once and write its log. What it leaves running lasts until `background` closes, if that is given.

    Raise a CrossError if the test starts a target program that cannot be run on the device.
    """
    test, place, context = staged.inputs.test, staged.place, staged.place.context
    marks = context.marks(staged.inputs.code)
    launcher = launcher_for(staged, marks, watch, log)
    report = FrameworkReport(starts_silently=CATCH2_V2 in marks and is_plain_run(test.argv))
    host_paths = context.path_map.host_paths(place.sandbox.path) if place.sandbox else {}
    show = functools.partial(context.session.console.test_printed, test.name)
    with ExitStack() as stack:
        output = stack.enter_context(closing(Output(log, test.rules, host_paths, report, show)))
        if context.has_results:
            stack.enter_context(collecting(context.results_folder(test.name)))
        serving = stack.enter_context(ExitStack())
        grace = _GRACE_SECONDS if output.is_searched else 0.0
        launch = recorded(place.launch(staged.inputs, watch), place, staged.inputs)
        launch = replace(launch, new_deadline=lambda: output.deadline, grace=grace, background_processes=background)
        if isinstance(place, DevicePlace):
            place.mirror.snapshots.clear()
            launch = replace(launch, queue=staged.queue)
        if isinstance(place, DevicePlace) or STACKS_VARIABLE in launch.env:
            launch = replace(launch, timeout_signal=TIME_IS_UP)
        end = place.run(serving.enter_context(launcher.serving(launch)) if launcher else launch, output)

        remote = place if isinstance(place, DevicePlace) else launcher.device_place if launcher else None
        if remote and context.has_results:
            pull_results(remote.sandbox, context.results_folder(test.name))
        if background and end.left_processes:
            background.push(serving.pop_all())
        serving.close()
        if isinstance(place, DevicePlace):
            place.mirror.collect(watch, end, asks=place.can_ask(staged.inputs) and not test.wrapper)
        observed = watch.read()
        if launcher and launcher.output_copy:
            output.search_for_evidence(launcher.output_copy)
        output.add_reports(observed.job.reports)

    if watch.error:
        raise Unavailable(f"cannot save a file that it changes: {watch.error}", "free some space, or let it be read")
    if launcher:
        end = launcher.checked(end, observed.job)
    if test.wrapper:
        from doit_cross.executor.wrapper import check_started

        check_started(test, watch, output.tail, context.root)
    check_uses(context, observed.job)
    if any(output.python[pattern].found for pattern in test.rules.forbidden):
        from doit_cross.devices.symbols import symbolise_log

        symbolise_log(log, context.path_map.host_paths(remote.sandbox.path) if remote else host_paths | {"/": "/"})
    if end.code in (126, 127) and output.tail.startswith(os.fsencode(FIRST_PROGRAM[0])):
        end = replace(end, is_started=False)
    host_only = test.is_script and not _has_started_target(staged, launcher, observed)
    verdict = judge(replace(test.rules, evidence=()) if host_only else test.rules, end, output)
    if verdict.status in FAILURES and not output.sanitizer_report:
        from doit_cross.executor.stacks.report import add_stacks

        add_stacks(log, context, end, watch.folder, remote)
    return Attempt(verdict, end, tuple(output.cases), observed, host_only)


def launcher_for(staged: Staged, marks: set[str], watch: TestWatch, log: Path) -> "Launcher | None":
    """Return what starts a script's target programs on the device, or a program's children under qemu."""
    info, test = staged.device.info, staged.inputs.test
    if test.is_script and info.kind == "local" and not test.wrapper:
        return None
    if not test.is_script and (not info.is_qemu or marks.isdisjoint(STARTS_PROGRAMS)):
        return None
    from doit_cross.executor.launcher.server import Launcher

    return Launcher(staged.collector, test, staged.device, staged.meter, watch, log, staged.asked_last_time)


def _has_started_target(staged: Staged, launcher: "Launcher | None", observed: Observed) -> bool:
    if launcher:
        return launcher.has_started_target
    return bool(observed.job.unwatched) or any(map(staged.place.context.test_list.is_for_target, observed.job.loaded))
