"""`--wrapper`: starting a target program under a command such as strace, and checking that it did start."""

import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.devices.base import Launch
from doit_cross.devices.launcher.listener import SETTINGS
from doit_cross.executor.device_tools import WHERE_TOOLS_GO, DeviceTools, through_starter
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import NotGiven
from doit_cross.system.files import display_path

if TYPE_CHECKING:
    from doit_cross.executor.mirror.mirror import Asker
    from doit_cross.executor.places import DevicePlace, HostPlace

_IS_WRAPPED = "DOIT_CROSS_WRAPPED"
"""The variable that keeps the children of a wrapped program from being wrapped again."""
_LOG_START = r'printf "X%s\0" "$1" >>"$0"; shift; exec "$@"'


def wrapped_on_host(place: "HostPlace", launch: Launch, test: TestSpec, watch: TestWatch | None, logs: bool) -> Launch:
    """Return the launch under the test's wrapper. `logs` is whether the library will show that the program started."""
    if _IS_WRAPPED in test.env:
        return launch
    session, (name, *arguments) = place.context.session, test.wrapper
    if not (tool := session.machine.which(name)):
        raise NotGiven(f"this host has no {name}, which --wrapper names", "install it, or give its path")
    env = launch.env | {_IS_WRAPPED: "1"}
    if place.info.is_qemu:
        _refuse_valgrind(test.wrapper, "qemu", "use a board, or --arm_os=host")
        session.note_once(f"under qemu, {os.path.basename(name)} runs on this host and sees qemu, not the program")
    else:
        env[SETTINGS] = None  # or the launcher would be asked for the program again
    argv = launch.argv
    if watch:
        program = os.path.join(test.cwd, test.argv[0])
        log = watch.expect_start(program)
        if not logs:
            _refuse_valgrind(test.wrapper, "only what starts the program", "link it dynamically, on a Linux host")
            argv = ("/bin/sh", "-c", _LOG_START, log, program, *argv)
    return replace(launch, argv=(str(tool), *arguments, *argv), env=env)


def wrapped_on_device(place: "DevicePlace", launch: Launch, inputs: TestInputs, asker: "Asker") -> Launch:
    """Return the launch under the test's wrapper, which is the device's own or a file of the project's."""
    from doit_cross.executor.mirror.beforehand import LOG

    name, tools = inputs.test.wrapper[0], place.context.session.service(DeviceTools)
    tool = (os.path.isfile(name) and "/" in name and place.mirror.give(asker, name)) or tools.find(place, name)
    if not tool:
        raise NotGiven(f"{place.info.name} has no {name}, which --wrapper names", f"put it {WHERE_TOOLS_GO}")
    arguments = place.mirror.give_to_command(asker, launch.cwd, inputs.test.wrapper)[1:]
    if asker.watch:
        asker.watch.expect_start(inputs.code[0])
    ours, theirs = place.context.binary(inputs.code[0]), tools.binary(place, tool)
    asks = place.can_ask(inputs)
    # A static wrapper ignores our library, and hands it on.
    if not (
        asks and ours and theirs and theirs.machine == ours.machine and theirs.interpreter in ("", ours.interpreter)
    ):
        remedy = "it needs a dynamically linked program of its own ABI, and devices.map_paths"
        _refuse_valgrind(inputs.test.wrapper, "only what starts the program", remedy)
        launch = through_starter(place, launch, log="" if asks else f"{place.sandbox.path}/{LOG}")
    return replace(launch, argv=(tool, *arguments, *launch.argv), name=None)


def check_started(test: TestSpec, watch: TestWatch, output: bytes, root: str) -> None:
    """Raise if the wrapper ended without starting a program, as its exit status then says nothing about the test."""
    for program in watch.unstarted():
        said = output.decode(errors="replace").strip().splitlines()[-3:]
        problem = f"{os.path.basename(test.wrapper[0])} did not start {display_path(program, root)}"
        raise NotGiven(
            f"{problem}: {' '.join(said)}" if said else problem,
            "give --wrapper a command that runs the arguments after it",
        )


def named_files(tests: Iterable[TestSpec]) -> set[str]:
    """Return the files that a wrapper's arguments may name, as in `-o FILE`, `-oFILE` and `--log-file=FILE`."""
    paths = set()
    for wrapper, cwd in {(test.wrapper, test.cwd) for test in tests}:
        for word in wrapper[1:]:
            name = word.partition("=")[2] or (word[2:] if word.startswith("-") else word)
            paths.add(os.path.normpath(os.path.join(cwd, name)))
    return {path for path in paths if not os.path.isdir(path)}


def _refuse_valgrind(wrapper: Sequence[str], checked: str, remedy: str) -> None:
    """Unlike a tracer, valgrind leaves alone what its command goes on to run, and so would pass any program."""
    if any(os.path.basename(word) in ("valgrind", "valgrind.bin") for word in wrapper):
        raise NotGiven(f"valgrind would check {checked}, and not the program itself", remedy)
