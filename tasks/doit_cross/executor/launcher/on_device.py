"""Running a script's target programs on a phone or board, all in one sandbox."""

import contextlib
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import cast

from msgspec.structs import replace

from doit_cross.devices.base import Device, GrowingSandbox, Launch, LiveStreams, ProcessExit
from doit_cross.devices.launcher.caller import Caller
from doit_cross.devices.matching import program_incompatibility
from doit_cross.elf.variables import WITHHELD, stays_on_this_host
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import LIBRARY_PATH, TestInputs
from doit_cross.executor.inputs.launch import DEVICE_ENV, can_map_paths, for_sanitizers, launch_for, with_path_library
from doit_cross.executor.inputs.layout import sandbox_spec
from doit_cross.executor.inputs.marks import CHECKS_LEAKS
from doit_cross.executor.launcher.script_files import ScriptFiles
from doit_cross.executor.launcher.shared_files import Request
from doit_cross.model.errors import Unavailable
from doit_cross.system.tracing import FileAccesses

_FOR_THE_LOADER = ("PATH", LIBRARY_PATH, "LD_PRELOAD")
_SYNC_SECONDS = 0.2


class DeviceLauncher:
    """The sandbox in which one attempt at a script runs its programs. `stack` closes it."""

    def __init__(
        self,
        cache: ResultCache,
        test: TestSpec,
        device: Device,
        on_bytes: Callable[[int], None],
        stack: contextlib.ExitStack,
        began_ns: int,
    ) -> None:
        self.accesses: dict[int, FileAccesses] = {}
        self.crash_log = ""
        self._collector, self._context, self._test, self._device = cache.collector, cache.context, test, device
        spec = sandbox_spec(self._collector, [TestInputs(test, sees_host_files=False)])
        sandbox = cast("GrowingSandbox", stack.enter_context(device.sandbox(spec, on_bytes)))
        self._files = ScriptFiles(self._collector, sandbox, spec, began_ns)
        self._left_running = stack.enter_context(contextlib.ExitStack())

    @property
    def sandbox(self) -> GrowingSandbox:
        return self._files.sandbox

    def run(self, client: Caller, pid: int, launch: Launch, output_copy: Path | None) -> ProcessExit:
        """Run a staged program with the caller's streams, and bring back what it wrote."""
        accesses = self.accesses[pid]
        next_sync = time.monotonic() + _SYNC_SECONDS

        def write(stream: int, data: bytes) -> None:
            client.write(stream, data)
            if output_copy:
                with output_copy.open("ab") as copy:
                    copy.write(data)

        def signals() -> list[int]:
            nonlocal next_sync
            if time.monotonic() > next_sync:  # the script may be waiting for a file, as from a server
                self._files.bring_back(accesses, only_settled=True)
                next_sync = time.monotonic() + _SYNC_SECONDS
            return client.take_signals()

        with contextlib.ExitStack() as stack:
            path, offset = client.stdin_file() or ("", 0)
            request = Request(self._test, accesses, is_hosts_path=True)
            there = self._files.send_file(request, self._context.respelled(path)) if path else None
            if stdin := None if there else client.stdin():
                stack.callback(stdin.close)
            stderr = None if client.has_one_output else lambda data: write(2, data)
            launch = replace(
                launch,
                streams=LiveStreams(stdin=stdin, stdin_file=(there or "", offset), stderr=stderr, signals=signals),
                on_question=lambda question: self._files.answer(self._test, accesses, question),
                background_processes=self._left_running,
            )
            ended = self._files.sandbox.run(launch, lambda data: write(1, data))
        if there and not ended.timed_out:
            client.seek_stdin(ended.stdin_offset)
        self._files.bring_back(accesses)
        if self._files.conflicts and self._test.on_host:  # the script would judge the wrong version
            problem = f"{self._files.conflicts[0]} changed here while a program wrote it on {self._device.info.name}"
            raise Unavailable(problem, "let only one of them write it, or test under qemu")
        self.crash_log = ended.crash_log or self.crash_log
        return ended

    def stage(self, pid: int, program: TestSpec, name: str) -> Launch:
        """Send the files of the program that a process asks for, and return its launch."""
        accesses = self.accesses.setdefault(pid, FileAccesses(program.cwd))
        collector, context, path_map = self._collector, self._context, self._context.path_map
        cwd = context.respelled(program.cwd)
        typed = program.argv[0]
        path = context.respelled(os.path.normpath(os.path.join(cwd, typed)))
        binary = collector.binary_now(path)
        if binary and (why := program_incompatibility(self._device.info, binary, program.cpu_features)):
            raise Unavailable(why, "attach a device that fits, or choose another variant")
        env = self._variables(program)
        program = replace(program, argv=(path, *program.argv[1:]), cwd=cwd, env=env, on_host=False)
        inputs, sandbox = TestInputs(program, sees_host_files=False), self._files.sandbox.path
        maps_paths = can_map_paths(collector, binary, sandbox)
        inputs.libraries = collector.libraries_now(self._test, [path], env)
        changed = (value for key, value in env.items() if value != os.environ.get(key))
        named = {text: path_map.references(text, cwd) for text in (*program.argv[1:], *changed)}
        # With the path library a program gets its arguments as they are, and asks for the files itself.
        rewritten = [env[key] for key in _FOR_THE_LOADER if key in env] if maps_paths else named
        inputs.references = {text: named.get(text, []) for text in rewritten}
        paths = {each.path for found in named.values() for each in found}
        outside = (each for each in (cwd, path, *paths) if not path_map.is_inside(each))
        self._files.folders.update({each if os.path.isdir(each) else os.path.dirname(each) for each in outside} - {"/"})
        eager = {each.path for found in inputs.references.values() for each in found if each.exists}
        declared = [*map(str, context.build.additions.data), *(self._test.data or ())]
        guessed = [] if maps_paths else [*eager, *filter(path_map.may_be_staged, [cwd])]
        self._files.prepare(
            Request(self._test, accesses, is_hosts_path=True),
            [cwd, path, os.path.join(cwd, typed), *declared, *(eager if maps_paths else paths)],
            inputs.libraries,
            filter(os.path.isdir, [*declared, *guessed]),
        )
        launch = replace(launch_for(collector, inputs, sandbox), timeout=None)
        if not collector.marks_now(path).isdisjoint(CHECKS_LEAKS):
            launch = for_sanitizers(context, launch, self._device.info)
        if "/" in typed and not os.path.isabs(typed) and path_map.is_inside(cwd) and path_map.is_inside(path):
            launch = replace(launch, argv=(typed, *launch.argv[1:]))  # binfmt would drop any other name
        if not maps_paths:
            return replace(launch, name=None if os.path.isabs(name) else name)
        return replace(with_path_library(collector, launch, sandbox, self._files.folders), name=name)

    def _variables(self, program: TestSpec) -> dict[str, str]:
        """Return the script's variables, less those inherited ones that describe this host or hold a secret."""
        given = {name: value for name, value in program.env.items() if name not in (*WITHHELD, "PWD")}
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
