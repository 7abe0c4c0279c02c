"""One attempt at a test, with its file accesses traced where that is possible."""

import functools
import os
import re
import signal
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.devices.base import Device, ProcessExit, Sandbox
from doit_cross.devices.symbols import symbolise_log
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.frameworks import FrameworkReport, is_plain_run
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.launch import (
    NoLeakChecks,
    can_map_paths,
    for_sanitizers,
    launch_for,
    under_qemu,
    with_path_library,
)
from doit_cross.executor.inputs.marks import CATCH2_V2, CHECKS_LEAKS, STARTS_PROGRAMS, TRACES_ITSELF
from doit_cross.executor.inputs.new_files import NewFileDetector
from doit_cross.executor.inputs.stale_files import StaleFiles
from doit_cross.executor.launcher.shared_files import SharedFiles
from doit_cross.executor.output import Output
from doit_cross.executor.results import collecting, pull_results
from doit_cross.executor.verdict import Verdict, judge
from doit_cross.model.results import FAILURES, CaseResult
from doit_cross.system.files import remove
from doit_cross.system.tracing import FileAccesses

_REFUSES_TRACER = b"does not work under ptrace"
_TRAPPED = (b"Trace/breakpoint trap", b"SIGTRAP")
_NAMES_TRACER = re.compile(r"/proc/.*/status")
_LONGEST_QEMU_TRACE = 1 << 20
_LEAK_CHECK_FAILED = b"LeakSanitizer has encountered a fatal error"
_GRACE_SECONDS = 1.0


class Attempt(Struct, frozen=True):
    """The result of running a test once."""

    verdict: Verdict
    end: ProcessExit
    cases: tuple[CaseResult, ...]
    began_ns: int
    accesses: FileAccesses | None
    """The files that the test accessed. None on a phone or board, and where no tracer could be used."""
    asked_for: FileAccesses
    """The host files that a program on a phone or board asked for."""
    starts_programs: bool
    host_only: bool
    """Whether the test is a script that started no target program."""
    met_stale_files: bool = False
    """Whether the test used stale files. They have now been removed, and the test must run again."""
    was_cut_off: bool = False
    """Whether we ended the test because qemu's trace grew too long."""
    spared_strace: bool = False
    wants_strace: bool = False
    """Whether qemu's own trace fell short, so that the test must run again."""


class Place(Struct, frozen=True):
    """Where a test runs."""

    device: Device
    sandbox: Sandbox
    shared_files: SharedFiles | None
    """On a phone or board, what serves the sandbox."""
    on_bytes: Callable[[int], None]


def attempt(
    cache: ResultCache,
    inputs: TestInputs,
    place: Place,
    log: Path,
    background_processes: ExitStack | None,
    *,
    spares_strace: bool,
) -> Attempt:
    """Run a test once in its sandbox, write its log, and judge it.

    Raise a CrossError if the test starts a target program that cannot be run on the device.
    """
    collector, test = cache.collector, inputs.test
    has_qemu_trace = place.device.info.kind == "qemu" and not test.on_host
    may_trace = inputs.sees_host_files and collector.marks_in(inputs).isdisjoint(TRACES_ITSELF)
    is_shortcut = may_trace and has_qemu_trace and spares_strace and not _may_start_programs(collector, inputs)
    strace = cache.strace if may_trace and not is_shortcut else ()
    stale = StaleFiles(collector, cache.passes, test) if inputs.sees_host_files else None
    if stale and not (strace or has_qemu_trace):
        stale.remove_all()
    run = functools.partial(_run, cache, inputs, place, background_processes)
    done, output = run(log, strace, is_shortcut=is_shortcut)
    began_ns = done.began_ns
    # A fault that does not come again is the test's own, and a pass without the tracer must not hide it.
    if stale and strace and _may_be_tracer_fault(done, output):
        is_repeated = _may_be_tracer_fault(*run(again := log.with_suffix(".again.log"), strace))
        remove(again)
        if is_repeated:
            stale.remove_all()
            done, output = run(log, ())
    if _LEAK_CHECK_FAILED in output.tail:
        cache.session.service(NoLeakChecks).add(place.device.info.name)
        if not (output.report.failure or any(output.python[pattern].found for pattern in test.rules.forbidden)):
            done, output = run(log, ())
    met_stale_files = bool(stale and done.accesses and stale.remove_accessed(done.accesses))
    wants_strace = is_shortcut and _is_too_much_for_qemu(done)
    return replace(
        done, began_ns=began_ns, met_stale_files=met_stale_files, spared_strace=is_shortcut, wants_strace=wants_strace
    )


def _run(
    cache: ResultCache,
    inputs: TestInputs,
    place: Place,
    background_processes: ExitStack | None,
    log: Path,
    strace: tuple[str, ...],
    *,
    is_shortcut: bool = False,
) -> tuple[Attempt, Output]:
    context, collector, test, kind = cache.context, cache.collector, inputs.test, place.device.info.kind
    marks, trace, asked_for = collector.marks_in(inputs), log.with_suffix(".trace"), FileAccesses("/")
    launch = launch_for(collector, inputs, place.sandbox.path)
    if not marks.isdisjoint(CHECKS_LEAKS):
        launch = for_sanitizers(context, launch, place.device.info)
    emulator = cache.emulator(test, place.device.info) if kind == "qemu" and not test.on_host else ()
    needs_launcher = kind != "local" if test.on_host else emulator and not marks.isdisjoint(STARTS_PROGRAMS)
    launcher = None
    if needs_launcher:
        from doit_cross.executor.launcher.server import Launcher

        launcher = Launcher(cache, inputs, place.device, place.on_bytes, log)
    detector = (
        NewFileDetector(context, collector.existing, test, is_traced=bool(strace)) if inputs.sees_host_files else None
    )
    report = FrameworkReport(starts_silently=CATCH2_V2 in marks and is_plain_run(test.argv))
    host_paths, show = context.path_map.host_paths(place.sandbox.path), context.session.console.test_printed
    results = context.results_folder(test.name) if context.has_results else None
    remove(trace)
    began = time.time_ns()
    try:
        with (
            ExitStack() as serving,
            collecting(results) if results else nullcontext(),
            closing(Output(log, test.rules, host_paths, report, functools.partial(show, test.name))) as output,
        ):
            grace = _GRACE_SECONDS * output.is_searched
            launch = replace(
                launch,
                new_deadline=lambda: (is_shortcut and _cut_off(trace)) or output.deadline,
                grace=grace,
                background_processes=background_processes,
            )
            if launcher:
                launch = serving.enter_context(launcher.serving(launch))
            if emulator:
                own_trace = () if strace else ("-strace", "-D", str(trace))
                hook = launcher.guest_hook() if launcher else ""
                launch = under_qemu(launch, (*emulator, *own_trace), context.toolchain.sysroot, marks, hook)
            files = place.shared_files
            if (
                files
                and not test.is_isolated
                and can_map_paths(collector, collector.binary(test.argv[0]), files.sandbox.path)
            ):
                launch = with_path_library(collector, launch, files.sandbox.path)
                launch = replace(launch, on_question=functools.partial(files.answer, test, asked_for))
            elif files and launch.env.get("LD_PRELOAD"):  # the agent knows how to preload under a translator
                launch = replace(launch, on_question=lambda question: "")
            argv = (*strace, str(trace), "--", *launch.argv) if strace else launch.argv
            end = place.sandbox.run(replace(launch, argv=argv), output)
            remote = launcher.on_device.sandbox if launcher and launcher.on_device else files and files.sandbox
            if remote and results:
                pull_results(remote, results)
            if background_processes and end.left_processes:
                background_processes.push(serving.pop_all())
            if launcher and launcher.output_copy:
                output.search_for_evidence(launcher.output_copy)
            was_cut_off = is_shortcut and end.timed_out and bool(_cut_off(trace))
    finally:  # what an interrupted test wrote is on record too
        accesses = _read_trace(
            cache, test, trace, launch.cwd, () if strace else emulator, launcher.accesses if launcher else {}
        )
        if detector:
            detector.note_outputs(accesses)
    if launcher:
        launcher.check(accesses if strace else None)
        end = replace(end, crash_log=launcher.on_device.crash_log) if launcher.on_device else end
    if any(output.python[pattern].found for pattern in test.rules.forbidden):
        symbolise_log(log, context.path_map.host_paths(remote.path) if remote else host_paths | {"/": "/"})
    if strace and accesses and not accesses.programs and end.code:  # the status is strace's own
        end = replace(end, is_started=False)
    if accesses and end.left_processes:
        accesses.is_complete = False  # they may read more
    has_started_target = (
        launcher.has_started_target
        if launcher
        else not accesses or any(map(context.test_list.is_for_target, accesses.programs))
    )
    host_only = test.on_host and not has_started_target
    done = Attempt(
        verdict=judge(replace(test.rules, evidence=()) if host_only else test.rules, end, output),
        end=end,
        cases=tuple(output.cases),
        began_ns=began,
        accesses=accesses,
        asked_for=asked_for,
        starts_programs=test.on_host or bool(accesses and accesses.exec_calls > 1),
        host_only=host_only,
        was_cut_off=was_cut_off,
    )
    return done, output


def _may_be_tracer_fault(done: Attempt, output: Output) -> bool:
    """Return whether strace may be why a test failed. LeakSanitizer refuses it, and doctest takes it for a debugger."""
    end = done.end
    if end.code != 0 and _REFUSES_TRACER in output.tail:
        return True
    has_trapped = end.signal == "SIGTRAP" or end.code == 128 + signal.SIGTRAP
    has_trapped |= end.code != 0 and any(text in output.tail for text in _TRAPPED)
    return has_trapped and any(map(_NAMES_TRACER.fullmatch, done.accesses.read if done.accesses else ()))


def _is_too_much_for_qemu(done: Attempt) -> bool:
    """Return whether to run again under strace. A failure stands, unless qemu's trace may be its cause."""
    seen = done.accesses
    if seen is None or seen.met_trace or done.was_cut_off:
        return True
    if done.verdict.status in FAILURES:
        return done.end.code is not None and not (seen.has_ended or seen.has_threads)  # it closed the trace
    return seen.has_threads or not seen.is_complete


def _may_start_programs(collector: InputCollector, inputs: TestInputs) -> bool:
    """Return whether a test may have children, which qemu's trace would not follow. A static program has no marks."""
    program = collector.binary(inputs.test.argv[0])
    return not (program and program.interpreter and collector.marks_in(inputs).isdisjoint(STARTS_PROGRAMS))


def _read_trace(
    cache: ResultCache,
    test: TestSpec,
    trace: Path,
    cwd: str,
    qemu: tuple[str, ...],
    on_device: Mapping[int, FileAccesses],
) -> FileAccesses | None:
    """Read the trace, and remove it. It is from `qemu` if that is given, and otherwise from strace."""
    context, accesses = cache.context, FileAccesses(cwd)
    try:
        lines = trace.open("rb")
    except FileNotFoundError:
        return None
    with lines:
        trace.unlink()
        if qemu:
            given = qemu[qemu.index("-L") + 1] if "-L" in qemu[:-1] else context.toolchain.sysroot
            sysroot = os.path.normpath(given or "/").rstrip("/")
            accesses.read_qemu(lines, sysroot)
            if (program := cache.collector.binary(test.argv[0])) and (loader := program.interpreter):
                accesses.read.add(sysroot + loader if os.path.exists(sysroot + loader) else loader)  # qemu opens it
        else:
            accesses.read_strace(lines, on_device)
    accesses.respell([*context.path_map.bases, str(context.session.state)])
    cache.traced.drop_search_attempts(accesses)
    return accesses


def _cut_off(trace: Path) -> float | None:
    """Return a past deadline once qemu's trace shows that a test is no longer short, so that it fills no disk."""
    try:
        return 1.0 if trace.stat().st_size > _LONGEST_QEMU_TRACE else None
    except FileNotFoundError:
        return None
