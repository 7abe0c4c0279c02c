"""The two places where a program runs, this host and a sandbox on a device. Each makes the finished launch for it."""

import functools
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec.structs import replace

from doit_cross.api import RESULTS
from doit_cross.cmake.ctest_environment import modified, parse_change
from doit_cross.devices.base import Launch, ProcessExit, Sandbox
from doit_cross.devices.helpers import Helpers
from doit_cross.devices.host import run_on_host
from doit_cross.executor.archived import check_can_run_alone, moved_variables, with_carried_sysroot
from doit_cross.executor.context import (
    BYPASSES_LIBC,
    CHECKS_LEAKS,
    CHECKS_RACES,
    HOLDS_SANITIZER,
    LIBRARY_PATH,
    LOOKS_FOR_TRACER,
    STARTS_PROGRAMS,
    BuildContext,
)
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.inputs.path_map import OTHER_LIBRARY, PATH_LIBRARY, SPARE_LIBRARIES, TEMP_FOLDER, in_sandbox
from doit_cross.executor.results import RESULTS_FOLDER
from doit_cross.executor.watch import TestWatch
from doit_cross.model.device import DeviceInfo
from doit_cross.observe.inputs import WITHHELD
from doit_cross.observe.watcher import FIRST_PROGRAM, STACKS_VARIABLE, HostTools
from doit_cross.state.c_programs import plain_path
from doit_cross.state.session import Session

if TYPE_CHECKING:
    from doit_cross.executor.mirror.mirror import Asker, Mirror

DEVICE_ENV = {"PATH": "/usr/local/bin:/usr/bin:/bin:/system/bin:/system/xbin:/vendor/bin"}
_LEAK_CHECK_FAILED = b"LeakSanitizer has encountered a fatal error"
_NO_PTRACE = "they need ptrace, which it lacks"


class HostPlace:
    """This host, natively or under qemu. Programs run in the real folders, unless a bare `sandbox` is given."""

    def __init__(self, context: BuildContext, info: DeviceInfo, sandbox: Sandbox | None = None) -> None:
        self.context, self.info, self.sandbox = context, info, sandbox

    def launch(self, inputs: TestInputs, watch: TestWatch | None = None, name: str | None = None) -> Launch:
        """Return the launch, with qemu and the library that watches it. `name` is the argv[0] that it sees."""
        context, test = self.context, inputs.test
        launch = _plain_launch(context, inputs, self.sandbox.path if self.sandbox else "")
        if watch:
            launch = replace(launch, env=dict.fromkeys(_withheld()) | launch.env | watch.variables())
        launch = replace(launch, env=launch.env | moved_variables(context))
        marks = context.marks(inputs.code)
        if not marks.isdisjoint(CHECKS_LEAKS):
            launch = _for_sanitizers(self, launch, watch, _NO_PTRACE if self.info.is_qemu else "")
        if self.info.is_qemu and not test.is_script:
            return self._under_qemu(launch, inputs, marks, watch, name)
        library = context.session.service(HostTools).library if watch or STACKS_VARIABLE in launch.env else ""
        if library and not (watch or context.can_preload(library, inputs.code[0])):
            library = ""
        if test.wrapper and not test.is_script:
            launch = self._wrapped(launch, inputs, watch, logs=context.can_preload(library, inputs.code[0]))
        if not library:
            check_can_run_alone(context, inputs)
            return launch
        if context.build.archived and not (test.is_script or context.can_preload(library, inputs.code[0])):
            check_can_run_alone(context, inputs)
        preloads = _joined(library, launch.env.get("LD_PRELOAD", os.environ.get("LD_PRELOAD")))
        first = FIRST_PROGRAM if watch else ()
        return replace(launch, argv=(*first, *launch.argv), env=launch.env | {"LD_PRELOAD": preloads})

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        return run_on_host(launch, output)

    def _under_qemu(
        self, launch: Launch, inputs: TestInputs, marks: set[str], watch: TestWatch | None, name: str | None
    ) -> Launch:
        context, env = self.context, dict(launch.env)
        emulator = with_carried_sysroot(context, context.emulator(inputs.test, self.info))
        options = ["-0", name] if name else []
        # This is for a qemu command without -L, and for the system's binfmt.
        if context.toolchain.sysroot and not env.get("QEMU_LD_PREFIX", os.environ.get("QEMU_LD_PREFIX")):
            env["QEMU_LD_PREFIX"] = str(context.toolchain.sysroot)
        library = context.session.service(Helpers).file("guest library", context.build)
        can_enter = context.can_preload(str(library or ""), inputs.code[0]) and marks.isdisjoint(BYPASSES_LIBC)
        if not can_enter:
            check_can_run_alone(context, inputs)
        # They are for the program, and qemu's own loader rejects them.
        is_needed = watch or STACKS_VARIABLE in env or context.build.archived or not marks.isdisjoint(STARTS_PROGRAMS)
        if preloads := _joined(
            plain_path(library) if library and can_enter and is_needed else "", env.get("LD_PRELOAD")
        ):
            options += ["-E", f"LD_PRELOAD={preloads}"]
            env["LD_PRELOAD"] = None
        if watch and can_enter and HOLDS_SANITIZER in context.marks(inputs.code[:1]):
            for variable in ("UBSAN_OPTIONS", "LSAN_OPTIONS"):  # the library hears a linked-in runtime through syslog
                env[variable] = f"{env.get(variable, os.environ.get(variable)) or ''}:log_to_syslog=1"
        argv = (*emulator, *options, *launch.argv)
        if watch:
            given = emulator[emulator.index("-L") + 1] if "-L" in emulator[:-1] else env.get("QEMU_LD_PREFIX")
            watch.sysroot = os.path.normpath(given or os.environ.get("QEMU_LD_PREFIX", "/")).rstrip("/")
            if not can_enter:
                may_trace = not (LOOKS_FOR_TRACER in marks or inputs.test.wrapper)  # a process has only one tracer
                argv = watch.from_outside(inputs.test, argv, launch.cwd, may_trace=may_trace)
        if CHECKS_RACES in marks:  # it would start itself again for fixed addresses, which qemu cannot do
            argv = ("setarch", "--addr-no-randomize", *argv)
        return self._wrapped(replace(launch, argv=argv, env=env), inputs, watch, logs=can_enter)

    def _wrapped(self, launch: Launch, inputs: TestInputs, watch: TestWatch | None, *, logs: bool) -> Launch:
        if not inputs.test.wrapper:
            return launch
        from doit_cross.executor.wrapper import wrapped_on_host

        return wrapped_on_host(self, launch, inputs.test, watch, logs)


class DevicePlace:
    """A phone or board, where programs run in a mirror of this host's folders."""

    def __init__(self, context: BuildContext, info: DeviceInfo, mirror: "Mirror", *, is_masked: bool = False) -> None:
        """If it `is_masked`, programs are shown this host's paths in place of the sandbox's."""
        self.context, self.info, self.mirror, self.sandbox = context, info, mirror, mirror.sandbox
        self._is_masked = is_masked
        self.asked_last_time: Mapping[str, Sequence[str]] = {}
        """For each test, the `asked` of its last footprint."""

    def can_ask(self, inputs: TestInputs) -> bool:
        is_plain = not {" ", ":"} & set(self.sandbox.path)  # the loader splits its list at these
        return is_plain and self.mirror.collector.can_ask(inputs)

    def asker(self, inputs: TestInputs, watch: TestWatch | None, env: Mapping[str, str] = os.environ) -> "Asker":
        """Return who asks on behalf of a program. It may have the variables of `env`."""
        from doit_cross.executor.mirror.mirror import Asker
        from doit_cross.executor.mirror.sharing import Variables

        test = inputs.test
        own = modified(test.env, map(parse_change, test.env_changes), {})

        def folders(name: str) -> list[str]:
            return [os.path.normpath(os.path.join(test.cwd, each)) for each in (own.get(name) or "").split(":") if each]

        named = [each.path for found in inputs.references.values() for each in found if each.exists]
        libraries = [*folders(LIBRARY_PATH), *_library_folders(self.context, inputs)]
        return Asker(watch, Variables(self.context, env), named, folders("PATH"), libraries)

    def launch(
        self,
        inputs: TestInputs,
        watch: TestWatch | None = None,
        name: str | None = None,
        *,
        asker: "Asker | None" = None,
    ) -> Launch:
        """Send a program's inputs, and return its launch. `name` is the argv[0] that it sees."""
        context, test, asker = self.context, inputs.test, asker or self.asker(inputs, watch)
        maps_paths, used = self.can_ask(inputs), self.asked_last_time.get(test.name, ())
        if not (maps_paths or test.is_isolated):
            check_can_run_alone(context, inputs)
            self.mirror.check_can_run_blind(inputs.code)
        self.mirror.prepare(asker, inputs, used, asks=maps_paths)
        launch = _plain_launch(context, inputs, self.sandbox.path)
        env = {"TMPDIR": f"{self.sandbox.path}/{TEMP_FOLDER}", **self._inherited(inputs, asker, used, maps_paths)}
        launch = replace(launch, env=env | launch.env, name=name)
        if maps_paths:
            launch = replace(
                self._with_library(launch, inputs, asker), on_question=functools.partial(self.mirror.answer, asker)
            )
        elif launch.env.get("LD_PRELOAD"):  # the agent knows how to preload under a translator
            launch = replace(launch, on_question=lambda question: "")
        if not context.marks(inputs.code).isdisjoint(CHECKS_LEAKS):
            launch = _for_sanitizers(self, launch, watch, self._why_no_leak_checks(launch, maps_paths))
        if not test.wrapper:
            return launch
        from doit_cross.executor.wrapper import wrapped_on_device

        return wrapped_on_device(self, launch, inputs, asker)

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        return self.sandbox.run(launch, output)

    def _why_no_leak_checks(self, launch: Launch, maps_paths: bool) -> str:
        if self.context.build.variant.os == "android":
            return "the NDK's runtime has none"
        has_ptrace = not maps_paths or self.context.session.service(_LeakChecks).work_on(self, launch)
        return "" if has_ptrace else _NO_PTRACE

    def _inherited(self, inputs: TestInputs, asker: "Asker", used: Sequence[str], asks: bool) -> dict[str, str]:
        """Return the variables that a program asked for last time, or else those that its code names."""
        offered, test = asker.variables.offered, inputs.test
        if asks:
            names = [name for each in used if each[0] == "V" and not asker.variables.is_secret(name := each[1:])]
            return {name: self.mirror.variable(asker, name) or "" for name in names if name in offered}
        asker.note("E", "")
        own_code = filter(self.context.paths.is_inside, inputs.code)
        named = {name for path in own_code for name in self.context.strings_among(path, "variables", tuple(offered))}
        names = sorted(named - test.env.keys() - {name for name, _, _ in map(parse_change, test.env_changes)})
        return {name: self.mirror.variable(asker, name) or "" for name in names}

    def _with_library(self, launch: Launch, inputs: TestInputs, asker: "Asker") -> Launch:
        sandbox, binary = self.sandbox.path, self.context.binary(inputs.code[0])
        assert binary
        lines = [
            sandbox,
            str(int(self._is_masked)),
            self.sandbox.blobs,
            binary.interpreter,
            f"{sandbox}/{PATH_LIBRARY}",
        ]
        has_other = bool(self.mirror.collector.shells_library(self.info))
        lines += ("/system/bin/linker64", f"{sandbox}/{OTHER_LIBRARY}") if has_other else lines[-2:]
        lines += (text for pair in self.mirror.pairs() for text in pair)
        env = launch.env | {
            "DOIT_CROSS_PATHS": "\n".join(lines),
            "DOIT_CROSS_OFFERS": asker.variables.hashes(launch.env),
        }
        env["LD_PRELOAD"] = _joined(f"{sandbox}/{PATH_LIBRARY}", env.get("LD_PRELOAD"))
        env[LIBRARY_PATH] = _joined(env.get(LIBRARY_PATH), f"{sandbox}/{SPARE_LIBRARIES}")
        return replace(launch, env=env)


Place = HostPlace | DevicePlace


class _LeakChecks:
    """A session service that knows on which devices LeakSanitizer works."""

    def __init__(self, session: Session) -> None:
        self._works: dict[str, bool] = {}

    def work_on(self, place: DevicePlace, launch: Launch) -> bool:
        """Find out once for each device. The library checks for leaks, and ends the program before it starts."""
        if place.info.name not in self._works:
            options = dict.fromkeys(("ASAN_OPTIONS", "LSAN_OPTIONS"), "verify_asan_link_order=0:detect_leaks=1")
            output = bytearray()
            place.run(replace(launch, env=launch.env | options | {"DOIT_CROSS_LEAK_PROBE": "1"}), output.extend)
            self._works[place.info.name] = _LEAK_CHECK_FAILED not in output
        return self._works[place.info.name]


def _plain_launch(context: BuildContext, inputs: TestInputs, sandbox: str) -> Launch:
    """Return a test's own command and variables. With a sandbox, host paths are rewritten to lead into it."""
    test, inherited = inputs.test, DEVICE_ENV if inputs.is_remote else os.environ

    def rewritten(text: str) -> str:
        is_kept = not sandbox or (inputs.rewritten is not None and text not in inputs.rewritten)
        return text if is_kept else context.path_map.rewritten(text, inputs.references.get(text, ()), sandbox)

    def staged(path: str) -> str:
        is_staged = inputs.is_remote or (sandbox and context.paths.is_inside(path))
        return f"{sandbox}/{in_sandbox(path)}" if is_staged else path

    given = inputs.inherited | {name: rewritten(value) for name, value in test.env.items()}
    if context.has_results:
        results = f"{sandbox}/{RESULTS_FOLDER}" if inputs.is_remote else str(context.results_folder(test.name))
        given |= {name: given[name].replace(RESULTS, results) for name in given.keys() & context.build.additions.env}
    changes = [(name, operation, rewritten(value)) for name, operation, value in map(parse_change, test.env_changes)]
    env = modified(given, changes, inherited)
    if folders := list(map(staged, _library_folders(context, inputs))):
        users = None if LIBRARY_PATH in env else inherited.get(LIBRARY_PATH)
        env[LIBRARY_PATH] = _joined(env.get(LIBRARY_PATH), *folders, users)
    argv = (staged(test.argv[0]), *map(rewritten, test.argv[1:]))
    return Launch(argv=argv, cwd=staged(test.cwd), env=env, timeout=test.rules.timeout)


def _library_folders(context: BuildContext, inputs: TestInputs) -> Iterable[str]:
    folders = dict.fromkeys(map(os.path.dirname, inputs.libraries))
    if not inputs.is_remote:
        return (folder for folder in folders if not context.is_standard_library_folder(folder))
    if not inputs.test.is_isolated and (program := context.binary(inputs.test.argv[0])):
        folders |= dict.fromkeys(filter(context.paths.is_inside, program.search_path))  # these lead nowhere there
    return folders


def _for_sanitizers(place: Place, launch: Launch, watch: TestWatch | None, why_no_leak_checks: str) -> Launch:
    """Let AddressSanitizer start after our library, and switch off a leak check that cannot work on the device."""
    inherited = os.environ if isinstance(place, HostPlace) else {}

    def options(name: str) -> str | None:
        return launch.env.get(name, inherited.get(name))

    env = {"ASAN_OPTIONS": _joined("verify_asan_link_order=0", options("ASAN_OPTIONS"))}
    if why_no_leak_checks:
        caveat = f"leak checks are switched off on {place.info.name}: {why_no_leak_checks}"
        place.context.session.note_once(caveat)
        if watch:
            watch.caveat = caveat
        env["ASAN_OPTIONS"] += ":detect_leaks=0"
        env["LSAN_OPTIONS"] = _joined(options("LSAN_OPTIONS"), "detect_leaks=0")
    return replace(launch, env=launch.env | env)


@functools.cache
def _withheld() -> list[str]:
    return [name for name in os.environ if WITHHELD.fullmatch(name) and name != "PWD"]


def _joined(*parts: str | None) -> str:
    return ":".join(filter(None, parts))
