"""Running one program that is no test: live for `exec`, or timed for a plugin."""

import contextlib
import functools
import os
import re
import shlex
import signal
import subprocess
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from doit_cross.api import RESULTS, Measurement
from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.config.resolved import Build, Suite
from doit_cross.devices.base import Device, Launch, Meter, ProcessExit, SandboxSpec
from doit_cross.devices.helpers import Helpers
from doit_cross.devices.host import exit_of, run_on_host
from doit_cross.devices.launcher.caller import Caller
from doit_cross.executor.context import STARTS_PROGRAMS, BuildContext
from doit_cross.executor.device_choice import SuiteDevices
from doit_cross.executor.device_tools import through_starter
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.launcher.on_device import DeviceLauncher
from doit_cross.executor.launcher.server import Launcher
from doit_cross.executor.mirror.beforehand import new_files
from doit_cross.executor.mirror.mirror import Mirror
from doit_cross.executor.places import DevicePlace, HostPlace, Place
from doit_cross.executor.results import RESULTS_FOLDER, pull_results
from doit_cross.executor.stacks.recording import recorded
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Failed, Unavailable, UsageError, did_you_mean
from doit_cross.observe.inputs import WITHHELD
from doit_cross.observe.watcher import STACKS_VARIABLE
from doit_cross.state.c_programs import INSTALL_COMPILER
from doit_cross.state.session import Session
from doit_cross.system.files import is_within, remove, walk
from doit_cross.system.hosts import host_system
from doit_cross.system.processes import cancelled, passing_on_signals, signal_group, spawn
from doit_cross.system.secrets import redact

_MOST_OUTPUT = 16 << 20
_POLL_SECONDS = 0.05


class DeviceProgram:
    """The target of `--program` on one device. It works in the folder where the command was typed.

    `build` and `codemodel` may be another revision's. `stack` releases the sandbox. `cwd` overrides the folder.
    """

    def __init__(
        self,
        session: Session,
        suite: Suite,
        build: Build,
        codemodel: CodeModel,
        stack: contextlib.ExitStack,
        device: Device | None = None,
        cwd: Path | None = None,
    ) -> None:
        test_list, self.name = TestList(build, codemodel, CTestListing()), suite.program
        if not (path := test_list.program(self.name)):
            programs = filter(test_list.program, codemodel.targets)
            raise UsageError(f"the target {self.name} is no program", did_you_mean(self.name, programs))
        typed_in = session.options.typed_in
        cwd = cwd or (typed_in if is_within(typed_in, session.root) else session.root)
        self._test = replace(test_list.command(self.name, [path, *suite.arguments], str(cwd)), wrapper=suite.wrapper)
        self._session, self._stack = session, stack
        self._context = BuildContext(session, test_list)
        self._collector = InputCollector(self._context, hides=False)
        self.opened_device = device or SuiteDevices(session, suite).compatible(self._context, [self._test])[0]
        self._info = self.opened_device.info
        self.device = self._info.name

    def run_live(self, streams: Sequence[int] = (0, 1, 2)) -> ProcessExit:
        """Run the program with these streams and our signals. What it writes on a phone or board comes back."""
        with contextlib.ExitStack() as stack:
            # Only the log shows whether a wrapper has started the program.
            watch = TestWatch(self._context, self._test, None) if self._test.wrapper else None
            if watch:
                stack.callback(watch.close)
            if self._info.sees_host_files:
                folder = watch.folder if watch else Path(stack.enter_context(TemporaryDirectory(prefix="doit-cross-")))
                with self._in_place(folder, watch) as launch, passing_on_signals() as new_signals:
                    end = _run_with_streams(launch, streams, new_signals)
                end = self._with_stacks(end, folder, None)
            else:
                launcher, program = self._on_device(streams[1], watch)
                with passing_on_signals() as new_signals:
                    end = launcher.run(program, program.argv[0], Caller(streams, new_signals), None)
                end = self._with_stacks(end, None, launcher.place)
            if watch and not cancelled.is_set():
                from doit_cross.executor.wrapper import check_started

                check_started(self._test, watch, b"", self._context.root)
            return end

    def ready_to_start(self) -> tuple[TestInputs, Place, Launch]:
        """Return the launch that `run_live` would make, for a debugger to start."""
        if self._info.sees_host_files:
            return self._host_inputs, HostPlace(self._context, self._info), self._stack.enter_context(self._in_place())
        launcher, program = self._on_device(1)
        inputs, _, launch = launcher.launch(program, program.argv[0])
        return inputs, launcher.place, launch

    def run(self, cores: Sequence[int] = (), wrapper: Sequence[str] = ()) -> Measurement:
        output, results = bytearray(), self._context.results_folder(self.name)

        def keep(data: bytes) -> None:
            output.extend(data)
            del output[:-_MOST_OUTPUT]

        with contextlib.ExitStack() as stack:
            # Nothing may stay here. A profiler that is cut short leaves copies of the program's memory.
            remove(results)
            results.mkdir(parents=True)
            stack.callback(remove, results)
            if self._info.sees_host_files:
                end = self._timed_in_place(cores, [word.replace(RESULTS, str(results)) for word in wrapper], keep)
            else:
                place, launch = self._staged
                launch = _under(wrapper, place, launch) if wrapper else launch
                end = place.run(replace(launch, cores=sum({1 << core for core in cores})), keep)
                place.mirror.collect(None, end, asks=False)
                pull_results(place.sandbox, results)
                end = self._with_stacks(end, None, place)
            paths = map(Path, walk(results)) if end.code == 0 else ()
            files = {path.relative_to(results).as_posix(): path.read_bytes() for path in paths}
        text = output.decode(errors="replace")
        if end.code != 0:
            lines = "".join(f"\n| {line}" for line in redact(text + end.crash_log).splitlines()[-15:])
            raise Failed(f"{self.name} {end.ending} on {self.device}{lines}")
        return Measurement(seconds=end.seconds, peak_memory_kb=end.peak_memory_kb, output=text, results=files)

    def read(self, pattern: str) -> list[str]:
        quoted = "*".join(map(shlex.quote, pattern.split("*")))
        script = f'for file in {quoted}; do read -r line <"$file" && echo "<$line>"; done 2>/dev/null'
        output = bytearray()
        run = run_on_host if self._info.sees_host_files else self._staged[0].run
        run(Launch(argv=("sh", "-c", script), cwd="/", timeout=60), output.extend)
        return re.findall(r"^<(.*)>$", output.decode(errors="replace"), re.MULTILINE)

    def _with_stacks(self, end: ProcessExit, folder: Path | None, place: DevicePlace | None) -> ProcessExit:
        if end.code == 0 or cancelled.is_set():
            return end
        from doit_cross.executor.stacks.report import stacks

        return replace(end, crash_log=f"{end.crash_log}\n{stacks(self._context, end, folder, place)}".strip())

    def _on_device(self, output: int, watch: TestWatch | None = None) -> tuple[DeviceLauncher, TestSpec]:
        test = self._test
        env = {**os.environ, **test.env, **({"DOIT_CROSS_TERMINAL": "1"} if os.isatty(output) else {})}
        launcher = DeviceLauncher(self._collector, test, self.opened_device, Meter(), self._stack, watch)
        return launcher, replace(test, env=env)

    @functools.cached_property
    def _host_inputs(self) -> TestInputs:
        test = self._test
        return TestInputs(test, libraries=self._context.libraries(test, test.argv[0], test.env))

    @contextlib.contextmanager
    def _in_place(self, stacks_folder: Path | None = None, watch: TestWatch | None = None) -> Iterator[Launch]:
        """Yield the launch among this host's own files. Under qemu, the launcher serves the program's children."""
        test, context, inputs = self._test, self._context, self._host_inputs
        if watch:  # unlike a test, it keeps the terminal's variables
            kept = {name: value for name, value in os.environ.items() if WITHHELD.fullmatch(name) and name != "PWD"}
            inputs = replace(inputs, test=replace(test, env=kept | test.env))
        elif stacks_folder:
            inputs = replace(inputs, test=replace(test, env=test.env | {STACKS_VARIABLE: str(stacks_folder)}))
        place = HostPlace(context, self._info)
        launch = recorded(place.launch(inputs, watch), place, inputs)
        if not self._info.is_qemu or context.marks(inputs.code).isdisjoint(STARTS_PROGRAMS):
            yield launch
            return
        launcher = Launcher(self._collector, test, self.opened_device, Meter(), watch, self._session.state)
        with launcher.serving(launch) as served:
            yield served

    def _timed_in_place(
        self, cores: Sequence[int], wrapper: Sequence[str], output: Callable[[bytes], None]
    ) -> ProcessExit:
        stopwatch = self._session.service(Helpers).file("stopwatch", self._context.build)
        if not stopwatch:
            raise Unavailable("nothing here can time a program on this host", INSTALL_COMPILER)
        allowed, report = host_system.cores(), self._session.state / "results" / "stopwatch"
        if lacking := set(cores) - allowed:
            raise UsageError(f"this host has no core {min(lacking)} for us", f"choose from {sorted(allowed)}")
        with self._in_place() as launch, host_system.pinned_to(cores or allowed):
            end = run_on_host(replace(launch, argv=(str(stopwatch), str(report), *wrapper, *launch.argv)), output)
        if end.code != 0:
            return end
        status, microseconds, memory = map(int, report.read_text().split())
        return replace(exit_of(os.waitstatus_to_exitcode(status)), seconds=microseconds / 1e6, peak_memory_kb=memory)

    @functools.cached_property
    def _staged(self) -> tuple[DevicePlace, Launch]:
        """A sandbox on a phone or board that lasts for all the runs. Files that no argument names come on request."""
        collector, device = self._collector, self.opened_device
        opened = Mirror.opened(collector, device, Meter(), new_files(collector, self._info), writes_back=False)
        place = DevicePlace(self._context, self._info, self._stack.enter_context(opened))
        return place, place.launch(collector.inputs_of(replace(self._test, data=()), self._info))


def _under(wrapper: Sequence[str], place: DevicePlace, launch: Launch) -> Launch:
    """Return the launch under a plugin's wrapper, which gets none of the program's variables."""
    place.sandbox.add(SandboxSpec((), (RESULTS_FOLDER,)))
    words = (word.replace(RESULTS, f"{place.sandbox.path}/{RESULTS_FOLDER}") for word in wrapper)
    starter = through_starter(place, launch)
    return replace(starter, argv=(*words, *starter.argv))


def _run_with_streams(launch: Launch, streams: Sequence[int], new_signals: Callable[[], list[int]]) -> ProcessExit:
    env = {"PWD": launch.cwd, **launch.env}
    stdin, stdout, stderr = (None if own == number else own for number, own in enumerate(streams))
    with spawn(launch.argv, cwd=Path(launch.cwd), env=env, stdin=stdin, stdout=stdout, stderr=stderr) as child:
        while child.returncode is None:
            for number in new_signals():
                signal_group(child.pid, number)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(_POLL_SECONDS)
        signal_group(child.pid, signal.SIGKILL)  # what it left running, as on a device
    return exit_of(child.returncode)
