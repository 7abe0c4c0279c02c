"""Running a script's target programs on a phone or board, all in one sandbox."""

import contextlib
import os
import re
import time
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.devices.base import Device, Launch, LiveStreams, Meter, ProcessExit
from doit_cross.devices.launcher.caller import Caller
from doit_cross.devices.matching import program_incompatibility
from doit_cross.executor.context import LIBRARY_PATH
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.launcher.descriptors import Descriptors
from doit_cross.executor.mirror.beforehand import new_files
from doit_cross.executor.mirror.mirror import Asker, Mirror
from doit_cross.executor.mirror.sharing import Variables
from doit_cross.executor.places import DEVICE_ENV, DevicePlace
from doit_cross.executor.stacks.recording import recorded
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Unavailable

_NOT_PASSED_ON = re.compile(r"_|(OLD)?PWD|SHLVL|CCACHE_NOINODECACHE|DOIT_CROSS_(WATCH.*|JOURNAL|LAUNCHER|MARK|STACKS)")
_FOR_THE_LOADER = ("PATH", LIBRARY_PATH, "LD_PRELOAD")
_SYNC_SECONDS = 0.2


class DeviceLauncher:
    """The sandbox in which one attempt at a script runs its programs. `stack` closes it."""

    def __init__(
        self,
        collector: InputCollector,
        test: TestSpec,
        device: Device,
        meter: Meter,
        stack: contextlib.ExitStack,
        watch: TestWatch | None,
        used: Sequence[str] = (),
    ) -> None:
        """`used` is what its programs asked for last time."""
        self.crash_log = ""
        self._context, self._test, self._device, self._watch = collector.context, test, device, watch
        files = new_files(collector, device.info)
        files.sharing.map("/tmp")
        opened = Mirror.opened(collector, device, meter, files, writes_back=True, of_a_script=True)
        self._mirror = stack.enter_context(opened)
        self._left_running = stack.enter_context(contextlib.ExitStack())
        self.place = DevicePlace(self._context, device.info, self._mirror, is_masked=True)
        self._used = {test.name: used}

    def launch(self, program: TestSpec, name: str) -> tuple[TestInputs, Asker, Launch]:
        """Send what a program starts with, and return its launch. `name` is the argv[0] that it sees."""
        inputs = self._inputs(program)
        asker = self.place.asker(inputs, self._watch, program.env)
        asks = self.place.can_ask(inputs)
        self.place.asked_last_time, self._used = self._used, {} if asks else self._used
        is_named = asks or not os.path.isabs(name)
        launch = replace(self.place.launch(inputs, self._watch, name if is_named else None, asker=asker), timeout=None)
        typed, is_inside = program.argv[0], self._context.paths.is_inside
        is_relative = "/" in typed and not os.path.isabs(typed) and not program.wrapper
        if is_relative and is_inside(inputs.test.cwd) and is_inside(inputs.code[0]):
            self._mirror.give(asker, os.path.join(inputs.test.cwd, typed))
            launch = replace(launch, argv=(typed, *launch.argv[1:]))  # binfmt would drop any other name
        return inputs, asker, launch

    def run(self, program: TestSpec, name: str, client: Caller, output_copy: Path | None) -> ProcessExit:
        """Run the program that a process asks for, with the caller's streams, and bring back what it wrote."""
        inputs, asker, launch = self.launch(program, name)
        asks = self.place.can_ask(inputs) and not program.wrapper  # a wrapper may never have started it
        descriptors = Descriptors(self._mirror, asker, client, program.argv)
        ended = self._follow(recorded(launch, self.place, inputs), client, descriptors, output_copy)
        self._mirror.collect(self._watch, ended, asks=asks, has_unseen=bool(descriptors.there))
        descriptors.finish(ended.offsets)
        if self._mirror.conflicts and self._test.is_script:  # the script would judge the wrong version
            problem = f"{self._mirror.conflicts[0]} changed here while a program wrote it on {self._device.info.name}"
            raise Unavailable(problem, "let only one of them write it, or test under qemu")
        self.crash_log = ended.crash_log or self.crash_log
        return ended

    def _follow(
        self, launch: Launch, client: Caller, descriptors: Descriptors, output_copy: Path | None
    ) -> ProcessExit:
        next_sync = time.monotonic() + _SYNC_SECONDS

        def write(stream: int, data: bytes) -> None:
            client.write_to(client.streams[stream], data)
            if output_copy:
                with output_copy.open("ab") as copy:
                    copy.write(data)

        def signals() -> list[int]:
            nonlocal next_sync
            if time.monotonic() > next_sync:  # the script may be waiting for a file, as from a server
                self._mirror.bring_back_settled(self._watch)
                next_sync = time.monotonic() + _SYNC_SECONDS
            return client.take_signals()

        with contextlib.ExitStack() as stack:
            if stdin := None if descriptors.has_stdin else client.stdin():
                stack.callback(stdin.close)
            stderr = None if client.has_one_output else lambda data: write(2, data)
            streams = LiveStreams(stdin=stdin, descriptors=tuple(descriptors.there), stderr=stderr, signals=signals)
            launch = replace(launch, streams=streams, background_processes=self._left_running)
            return self.place.run(launch, lambda data: write(1, data))

    def _inputs(self, program: TestSpec) -> TestInputs:
        context, path_map = self._context, self._context.path_map
        cwd = context.paths.respelled(program.cwd)
        path = context.paths.respelled(os.path.normpath(os.path.join(cwd, program.argv[0])))
        binary = context.binary(path)
        if binary and (why := program_incompatibility(self._device.info, binary, program.cpu_features)):
            raise Unavailable(why, "attach a device that fits, or choose another variant")
        env = self._variables(program)
        program = replace(program, argv=(path, *program.argv[1:]), cwd=cwd, env=env, is_script=False, outputs={})
        inputs = TestInputs(program, is_remote=True, libraries=context.libraries(self._test, path, env))
        inputs.references = {text: path_map.references(text, cwd) for text in (*program.argv[1:], *env.values())}
        if self.place.can_ask(inputs):  # it gets its arguments as they are, and the library maps them
            inputs.rewritten = {env[key] for key in _FOR_THE_LOADER if key in env}
        paths = {each.path for found in inputs.references.values() for each in found}
        for each in (each for each in (cwd, path, *paths) if not path_map.is_inside(each)):
            if (folder := each if os.path.isdir(each) else os.path.dirname(each)) != "/":
                self._mirror.files.sharing.map(folder)
        return inputs

    def _variables(self, program: TestSpec) -> dict[str, str]:
        """Return the variables that CTest, the configuration or the script has set, and those that always count."""
        given = {name: value for name, value in program.env.items() if not _NOT_PASSED_ON.fullmatch(name)}
        own = (program.emulator[at + 1] for at, option in enumerate(program.emulator[:-1]) if option == "-E")
        given |= {name: value for each in own for name, _, value in (pair.partition("=") for pair in each.split(","))}
        additions = self._context.build.additions.env
        env = Variables(self._context, given).always_sent()
        env |= {name: value for name, value in given.items() if os.environ.get(name) != value or name in self._test.env}
        env |= {name: value for name, value in additions.items() if given.get(name) == os.environ.get(name)}
        for name in env.keys() & _FOR_THE_LOADER:
            inherited = os.environ.get(name, "").split(":")
            added = [each for each in env[name].split(":") if each not in inherited]
            env[name] = ":".join(filter(None, [*added, DEVICE_ENV.get(name)]))
        return env
