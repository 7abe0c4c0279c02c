"""Running a script's target programs on a phone or board, all in one sandbox."""

import contextlib
import os
import re
import time
from pathlib import Path

from msgspec.structs import replace

from doit_cross.devices.base import Device, Launch, LiveStreams, Meter, ProcessExit, remote_of
from doit_cross.devices.launcher.caller import Caller
from doit_cross.devices.matching import program_incompatibility
from doit_cross.executor.context import LIBRARY_PATH
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.device_variables import stays_on_this_host
from doit_cross.executor.inputs.layout import sandbox_spec
from doit_cross.executor.launcher.script_files import ScriptFiles
from doit_cross.executor.launcher.shared_files import Question
from doit_cross.executor.places import DEVICE_ENV, DevicePlace
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Unavailable

_NOT_PASSED_ON = re.compile(r"_|(OLD)?PWD|SHLVL|CCACHE_NOINODECACHE|DOIT_CROSS_(WATCH.*|JOURNAL|LAUNCHER)")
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
    ) -> None:
        self.crash_log = ""
        self._context, self._test, self._device, self._watch = collector.context, test, device, watch
        remote, spec = remote_of(device), sandbox_spec(collector, [TestInputs(test, is_remote=True)])
        assert remote
        self._files = ScriptFiles(collector, stack.enter_context(remote.sandbox(spec, meter)), spec, watch)
        self._question = Question(test, watch.note if watch else lambda letter, path: None, is_hosts_path=True)
        self._left_running = stack.enter_context(contextlib.ExitStack())
        self.place = DevicePlace(self._context, device.info, self._files)

    def run(self, client: Caller, launch: Launch, output_copy: Path | None) -> ProcessExit:
        """Run a staged program with the caller's streams, and bring back what it wrote."""
        next_sync = time.monotonic() + _SYNC_SECONDS

        def write(stream: int, data: bytes) -> None:
            client.write(stream, data)
            if output_copy:
                with output_copy.open("ab") as copy:
                    copy.write(data)

        def signals() -> list[int]:
            nonlocal next_sync
            if time.monotonic() > next_sync:  # the script may be waiting for a file, as from a server
                self._files.bring_back(only_settled=True)
                next_sync = time.monotonic() + _SYNC_SECONDS
            return client.take_signals()

        with contextlib.ExitStack() as stack:
            path, offset = client.stdin_file() or ("", 0)
            there = self._files.send_file(self._question, self._context.paths.respelled(path)) if path else None
            if stdin := None if there else client.stdin():
                stack.callback(stdin.close)
            stderr = None if client.has_one_output else lambda data: write(2, data)
            launch = replace(
                launch,
                streams=LiveStreams(stdin=stdin, stdin_file=(there or "", offset), stderr=stderr, signals=signals),
                background_processes=self._left_running,
            )
            ended = self._files.sandbox.run(launch, lambda data: write(1, data))
        if there and not ended.timed_out:
            client.seek_stdin(ended.stdin_offset)
        self._files.bring_back()
        if self._files.conflicts and self._test.is_script:  # the script would judge the wrong version
            problem = f"{self._files.conflicts[0]} changed here while a program wrote it on {self._device.info.name}"
            raise Unavailable(problem, "let only one of them write it, or test under qemu")
        self.crash_log = ended.crash_log or self.crash_log
        return ended

    def stage(self, program: TestSpec, name: str) -> Launch:
        """Send the files of the program that a process asks for, and return its launch."""
        context, path_map = self._context, self._context.path_map
        cwd = context.paths.respelled(program.cwd)
        typed = program.argv[0]
        path = context.paths.respelled(os.path.normpath(os.path.join(cwd, typed)))
        binary = context.binary(path)
        if binary and (why := program_incompatibility(self._device.info, binary, program.cpu_features)):
            raise Unavailable(why, "attach a device that fits, or choose another variant")
        env = self._variables(program)
        program = replace(program, argv=(path, *program.argv[1:]), cwd=cwd, env=env, is_script=False)
        inputs = TestInputs(program, is_remote=True, libraries=context.libraries(self._test, path, env))
        maps_paths = self.place.can_map_paths(path)
        changed = (value for key, value in env.items() if value != os.environ.get(key))
        named = {text: path_map.references(text, cwd) for text in (*program.argv[1:], *changed)}
        # With the path library a program gets its arguments as they are, and asks for the files itself.
        rewritten = [env[key] for key in _FOR_THE_LOADER if key in env] if maps_paths else named
        inputs.references = {text: named.get(text, []) for text in rewritten}
        paths = {each.path for found in named.values() for each in found}
        outside = (each for each in (cwd, path, *paths) if not path_map.is_inside(each))
        self._files.script_folders.update(
            {each if os.path.isdir(each) else os.path.dirname(each) for each in outside} - {"/"}
        )
        eager = {each.path for found in inputs.references.values() for each in found if each.exists}
        declared = [*map(str, context.build.additions.data), *(self._test.data or ())]
        guessed = [] if maps_paths else [*eager, *filter(path_map.may_be_staged, [cwd])]
        self._files.prepare(
            self._question,
            [cwd, path, os.path.join(cwd, typed), *declared, *(eager if maps_paths else paths)],
            inputs.libraries,
            filter(os.path.isdir, [*declared, *guessed]),
        )
        is_named = maps_paths or not os.path.isabs(name)
        launch = replace(self.place.launch(inputs, self._watch, name if is_named else None), timeout=None)
        if "/" in typed and not os.path.isabs(typed) and path_map.is_inside(cwd) and path_map.is_inside(path):
            launch = replace(launch, argv=(typed, *launch.argv[1:]))  # binfmt would drop any other name
        return launch

    def _variables(self, program: TestSpec) -> dict[str, str]:
        """Return the script's variables, less those inherited ones that describe this host or hold a secret."""
        given = {name: value for name, value in program.env.items() if not _NOT_PASSED_ON.fullmatch(name)}
        own = (program.emulator[at + 1] for at, option in enumerate(program.emulator[:-1]) if option == "-E")
        given |= {name: value for each in own for name, _, value in (pair.partition("=") for pair in each.split(","))}
        additions = self._context.build.additions.env
        env = {
            name: value
            for name, value in given.items()
            if os.environ.get(name) != value or not stays_on_this_host(name)
        }
        env |= {name: value for name, value in additions.items() if given.get(name) == os.environ.get(name)}
        for name in env.keys() & _FOR_THE_LOADER:
            inherited = os.environ.get(name, "").split(":")
            added = [each for each in env[name].split(":") if each not in inherited]
            env[name] = ":".join(filter(None, [*added, DEVICE_ENV.get(name)]))
        return env
