"""The command line and environment with which a test starts in its sandbox."""

import os
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from doit_cross.api import RESULTS
from doit_cross.cmake.ctest_environment import modified, parse_change
from doit_cross.devices.base import Launch
from doit_cross.elf.binary import Binary
from doit_cross.elf.variables import WITHHELD
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import LIBRARY_PATH, InputCollector, TestInputs
from doit_cross.executor.inputs.layout import PATH_LIBRARY, SPARE_LIBRARIES, TEMP_FOLDER
from doit_cross.executor.inputs.marks import CHECKS_RACES
from doit_cross.executor.results import RESULTS_FOLDER
from doit_cross.model.device import DeviceInfo
from doit_cross.system.session import Session

DEVICE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin:/system/bin:/system/xbin:/vendor/bin"}


def launch_for(collector: InputCollector, inputs: TestInputs, sandbox: str) -> Launch:
    """Return the test's command, with host paths rewritten for the sandbox. A host program's stay as they are."""
    test, here, path_map = inputs.test, inputs.sees_host_files, collector.context.path_map

    def rewrite(text: str) -> str:
        return path_map.rewritten(text, inputs.references.get(text, ()), sandbox, sees_host_files=here)

    def path(text: str) -> str:
        stays = test.on_host or (here and not path_map.is_inside(text))
        return text if stays else f"{sandbox}/{path_map.in_sandbox(text)}"

    inherited = os.environ if here else DEVICE_ENV
    changes = [(name, operation, rewrite(value)) for name, operation, value in map(parse_change, test.env_changes)]
    given = {name: rewrite(value) for name, value in test.env.items()}
    given = inputs.inherited | with_results(collector.context, given, test, "" if here else sandbox)
    env = modified(given, changes, inherited)
    if here:
        env = dict.fromkeys(WITHHELD) | env
    else:
        env.setdefault("TMPDIR", f"{sandbox}/{TEMP_FOLDER}")
    folders = dict.fromkeys(map(os.path.dirname, inputs.libraries))
    if (
        program := None if here or test.is_isolated else collector.binary_now(test.argv[0])
    ):  # its own absolute paths lead nowhere there
        folders |= dict.fromkeys(filter(path_map.is_inside, program.search_path))
    if ours := [path(folder) for folder in folders if not (here and collector.is_standard_library_folder(folder))]:
        own, users = env.get(LIBRARY_PATH), None if LIBRARY_PATH in env else inherited.get(LIBRARY_PATH)
        env[LIBRARY_PATH] = _joined(own, *ours, users)
    argv = (path(test.argv[0]), *map(rewrite, test.argv[1:]))
    return Launch(argv=argv, cwd=path(test.cwd), env=env, timeout=test.rules.timeout)


def with_results(context: BuildContext, env: dict[str, str], test: TestSpec, remote_sandbox: str) -> dict[str, str]:
    """Fill in the test's results folder where the plugins' variables name it."""
    if not context.has_results:
        return env
    folder = f"{remote_sandbox}/{RESULTS_FOLDER}" if remote_sandbox else str(context.results_folder(test.name))
    return env | {name: env[name].replace(RESULTS, folder) for name in env.keys() & context.build.additions.env}


def for_sanitizers(context: BuildContext, launch: Launch, info: DeviceInfo) -> Launch:
    """Let AddressSanitizer start after a library of ours, and switch off a leak check that cannot work there."""
    inherited = os.environ if info.sees_host_files else {}

    def options(name: str) -> str | None:
        return launch.env.get(name, inherited.get(name))

    env = {"ASAN_OPTIONS": _joined("verify_asan_link_order=0", options("ASAN_OPTIONS"))}
    if info.kind == "qemu" or info.name in context.session.service(NoLeakChecks):
        context.session.note_once(f"leak checks are switched off on {info.name}: they need ptrace, which it lacks")
        env["ASAN_OPTIONS"] += ":detect_leaks=0"
        env["LSAN_OPTIONS"] = _joined(options("LSAN_OPTIONS"), "detect_leaks=0")
    return replace(launch, env=launch.env | env)


class NoLeakChecks(set[str]):
    """A session service with the names of the devices on which LeakSanitizer was seen to fail."""

    def __init__(self, session: Session) -> None:
        super().__init__()


def can_map_paths(collector: InputCollector, program: Binary | None, sandbox: str) -> bool:
    """Return whether the path library can be preloaded into a program in this sandbox."""
    is_plain = not {" ", ":"} & set(sandbox)  # the loader splits its list at these
    library = collector.binary(collector.path_library) if is_plain and collector.path_library else None
    if not (program and library and program.interpreter and library.machine == program.machine):
        return False
    return not set(library.needed).isdisjoint(program.needed)  # they have the same C library


def with_path_library(
    collector: InputCollector, launch: Launch, sandbox: str, script_folders: Iterable[str] | None = None
) -> Launch:
    """Add the path library to a launch on a phone or board. A script's program also shares `script_folders`."""
    path_map = collector.context.path_map
    bases = sorted({*path_map.bases, *map(os.path.realpath, path_map.bases)}, key=len, reverse=True)
    pairs = (
        (each, path_map.in_sandbox(collector.context.respelled(each)))
        for each in (*bases, *sorted(script_folders or ()))
    )
    lines = [sandbox, str(int(script_folders is not None)), *(line for pair in pairs for line in pair)]
    env = launch.env | {"DOIT_CROSS_PATHS": "\n".join(lines)}
    env["LD_PRELOAD"] = _joined(f"{sandbox}/{PATH_LIBRARY}", env.get("LD_PRELOAD"))
    env[LIBRARY_PATH] = _joined(env.get(LIBRARY_PATH), f"{sandbox}/{SPARE_LIBRARIES}")
    return replace(launch, env=env)


def under_qemu(launch: Launch, emulator: tuple[str, ...], sysroot: Path | None, marks: set[str], hook: str) -> Launch:
    """Put qemu before a launch. `hook` is the library that lets the program start others, if it needs that."""
    env, options = dict(launch.env), ["-0", launch.name] if launch.name else []
    # This is for a qemu command without -L, and for the system's binfmt.
    if sysroot and not env.get("QEMU_LD_PREFIX", os.environ.get("QEMU_LD_PREFIX")):
        env["QEMU_LD_PREFIX"] = str(sysroot)
    if preloads := _joined(hook, env.get("LD_PRELOAD")):  # they are for the program, and qemu's own loader rejects them
        options += ["-E", f"LD_PRELOAD={preloads}"]
        env["LD_PRELOAD"] = None
    if CHECKS_RACES in marks:  # it would start itself again for fixed addresses, which qemu cannot do
        emulator = ("setarch", "--addr-no-randomize", *emulator)
    return replace(launch, argv=(*emulator, *options, *launch.argv), env=env, name=None)


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))
