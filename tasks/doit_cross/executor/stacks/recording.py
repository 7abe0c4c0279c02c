"""Getting a program that cannot load our library, such as a static one, to show where it crashes or times out."""

import contextlib
import os
from pathlib import Path

from msgspec.structs import replace

from doit_cross.devices.base import Launch
from doit_cross.devices.helpers import Helpers
from doit_cross.executor.context import CHECKS_LEAKS, LOOKS_FOR_TRACER
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.places import DevicePlace, HostPlace, Place
from doit_cross.observe.watcher import IN_STRACE, STACKS_VARIABLE, HostTools
from doit_cross.state.c_programs import plain_path
from doit_cross.state.signature import fingerprint

_FOR_QEMU_ALONE = "LD_PRELOAD,DOIT_CROSS_CORE,QEMU_UNSET_ENV"


def recorded(launch: Launch, place: Place, inputs: TestInputs) -> Launch:
    if isinstance(place, DevicePlace):
        return launch if place.can_ask(inputs) else _with_tracer(launch, place, inputs)
    folder = launch.env.get(STACKS_VARIABLE)
    if not folder:
        return launch
    context, is_script = place.context, inputs.test.is_script
    if place.info.is_qemu:
        binary = None if is_script else context.binary(inputs.code[0])
        return _with_qemus_core(launch, place, inputs, folder) if binary and not binary.interpreter else launch
    library = context.session.service(HostTools).library
    if library and context.build.variant.is_host and (is_script or not context.can_preload(library, inputs.code[0])):
        _preload_in_strace(place, folder)
    return launch


def _preload_in_strace(place: HostPlace, folder: str) -> None:
    if library := place.context.session.service(Helpers).file("strace library", place.context.build):
        Path(folder, IN_STRACE).write_bytes(os.fsencode(f"{plain_path(library)}\n"))


def _with_tracer(launch: Launch, place: DevicePlace, inputs: TestInputs) -> Launch:
    context = place.context
    # A process has only one tracer, and Android's own dump needs to be that one.
    if inputs.test.wrapper or context.build.variant.os == "android":
        return launch
    if not context.marks(inputs.code).isdisjoint((LOOKS_FOR_TRACER, *CHECKS_LEAKS)):
        return launch
    return replace(launch, env=launch.env | {"DOIT_CROSS_TRACE": f"{place.sandbox.path}/watch"})


def _with_qemus_core(launch: Launch, place: HostPlace, inputs: TestInputs, folder: str) -> Launch:
    context = place.context
    chosen = context.emulator(inputs.test, place.info)[0]
    usual = chosen.removesuffix("-static")  # only a dynamically linked qemu can load a library
    qemu = context.binary(usual)
    library = qemu and qemu.interpreter and context.session.service(Helpers).file("qemu library", context.build)
    if not library:
        return launch
    program = os.path.join(launch.cwd, inputs.code[0])
    link = os.path.join(folder, f"core-{fingerprint({'': program})}")
    with contextlib.suppress(OSError):  # it has run before
        os.symlink(os.path.realpath(program), link)
    own = launch.env.get("QEMU_UNSET_ENV", os.environ.get("QEMU_UNSET_ENV"))
    hidden = ",".join(filter(None, (_FOR_QEMU_ALONE, own)))
    preloads = ":".join(filter(None, (plain_path(library), launch.env.get("LD_PRELOAD", os.environ.get("LD_PRELOAD")))))
    env = {"LD_PRELOAD": preloads, "DOIT_CROSS_CORE": link, "QEMU_UNSET_ENV": hidden}
    at = launch.argv.index(chosen)
    return replace(launch, argv=(*launch.argv[:at], usual, *launch.argv[at + 1 :]), env=launch.env | env)
