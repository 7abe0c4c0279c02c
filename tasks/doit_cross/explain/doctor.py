"""The `doctor` verb: every tool, SDK and device that the configuration needs, each with its remedy."""

import contextlib
import json
import re
import socket
from collections.abc import Iterable, Iterator, Sequence

import msgspec

from doit_cross.api import Machine
from doit_cross.config.resolved import Build, Suite
from doit_cross.config.settings import Settings
from doit_cross.explain.checklist import Check, exit_code, failed, say, say_row
from doit_cross.explain.devices import fitness, open_devices, summary_of
from doit_cross.explain.system import system_information
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import CrossError, UsageError
from doit_cross.observe.watcher import HostTools
from doit_cross.plan.sources import prepared_paths
from doit_cross.reports.text import counted
from doit_cross.state.machine import ThisMachine
from doit_cross.state.session import Session
from doit_cross.steps.configure import required_programs, with_preset
from doit_cross.system.android_sdk import sdk_folders, sdk_program
from doit_cross.system.files import display_path, is_within, resolve
from doit_cross.system.hosts import host_system
from doit_cross.toolchains import toolchain_for
from doit_cross.toolchains.launchers import launcher_for, servers_of
from doit_cross.transports import emulator

_CONNECT_SECONDS = 3


def doctor(
    session: Session,
    settings: Settings,
    builds: Sequence[Build],
    suites: Sequence[Suite],
    problems: Sequence[CrossError],
) -> int:
    say("This machine")
    for label, text in system_information(session.root):
        say_row(label, text)
    machine = ThisMachine(session.root, session.store, session.digests)  # the session's would give placeholders
    sections = {
        "Configuration": map(failed, problems),
        "Tools": _tools(machine, settings, builds),
        "Versions": (check for build in builds for check in _versions(machine, build)),
        "Toolchains": (check for build in builds for check in _toolchain(session, machine, build)),
        "Plugins": (check for build in builds for check in _required_files(build)),
        "Servers": _servers(builds),
        "Devices": (check for suite in suites for check in _devices(session, machine, suite)),
        "Caching": _watcher(session),
    }
    checks: list[Check] = []
    for title, section in sections.items():
        for number, check in enumerate(check for check in section if check not in checks):
            if not number:
                say(title)
            say_row(*check)
            checks.append(check)
    problem_count = sum(check.state in ("missing", "wrong") for check in checks)
    say(f"\n{counted(problem_count, 'problem')} to fix." if problem_count else "\nNothing is missing.")
    return exit_code(checks)


def _tools(machine: Machine, settings: Settings, builds: Sequence[Build]) -> Iterator[Check]:
    known = {name: remedy for build in builds for name, remedy in required_programs(build).items()}
    theirs = {name: known.pop(name) for build in builds for name in build.settings.cmake.requires if name in known}
    fetches = [fetch for each in (settings, *(build.settings for build in builds)) for fetch in each.fetch.values()]
    asks_git = settings.ci.marker or settings.ci.branches or settings.ci.ignore_paths
    if asks_git or any(fetch.git or fetch.patches for fetch in fetches) or (machine.root / ".gitmodules").exists():
        known["git"] = install_advice("git")
    for build in builds:
        if build.settings.ccache.enabled:
            known["ccache"] = f"{install_advice('ccache')}; or set ccache.enabled = false"
        if build.settings.distcc.hosts:
            known["distcc"] = f"{install_advice('distcc')}; or empty distcc.hosts"
    for name, remedy in known.items():
        yield _program(machine, name, remedy)
    for name, remedy in (theirs | dict(_named_programs(settings, builds))).items():
        if name not in known:
            yield _program(
                machine, name, remedy, ask_version=False
            )  # `--version` may do anything in an unknown program


def _named_programs(settings: Settings, builds: Sequence[Build]) -> Iterator[tuple[str, str]]:
    """Yield the programs that the configuration calls from PATH. One given by path may be made by an earlier step."""
    commands = {"style.command": settings.style.command}
    for build in builds:
        commands |= {f"[gen_code.{name}]": code.command for name, code in build.settings.gen_code.items()}
    for key, command in commands.items():
        if command and not set(command[0]) & set("/{<"):
            yield command[0], f"install {command[0]}: {key} calls it"
    filled = json.dumps(msgspec.to_builtins([build.settings for build in builds]))
    for name in re.findall(r"\{which:([^{}]+)\}", json.dumps(msgspec.to_builtins(settings))):
        if f"<{name}>" in filled or f"/{name}" in filled:
            yield name, f"install {name}: the configuration asks for {{which:{name}}}"


def _program(machine: Machine, name: str, remedy: str, *, ask_version: bool = True) -> Check:
    try:
        path = machine.require(name, remedy)
        version = machine.output([str(path), "--version"]).strip().partition("\n")[0] if ask_version else ""
    except CrossError as error:
        return failed(error)
    return Check("ok", f"{path}: {version}" if version else str(path))


def _versions(machine: Machine, build: Build) -> Iterator[Check]:
    """Check `cmake.versions`. What is missing altogether is listed with the tools or the toolchains."""
    defines = build.additions.defines | build.settings.cmake.defines
    for name, wanted in build.settings.cmake.versions.items():
        if name == "ndk":
            with contextlib.suppress(CrossError):
                if (ndk := toolchain_for(build, machine).description).startswith("NDK"):
                    yield _version("the NDK", ndk, wanted, "android.ndk")
        elif path := machine.which(defines.get(name, name)):
            try:
                text = machine.output([str(path), "--version"])
            except CrossError:
                text = ""
            setting = f"the setting behind {name}, such as plugins.wheel.host_python" if name in defines else "PATH"
            yield _version(str(path), text, wanted, setting)


def _version(what: str, text: str, wanted: str, setting: str) -> Check:
    """A version matches all that start with it. With a `+` all later ones match too, and with a `-` all earlier."""
    found = re.search(r"\d+(\.\d+)+", text)
    version, limit = ([*map(int, re.findall(r"\d+", each))] for each in (found[0] if found else "", wanted))
    needed, fits = wanted, version[: len(limit)] == limit
    if wanted.endswith("+"):
        needed, fits = f"{wanted[:-1]} or later", fits or version > limit
    elif wanted.endswith("-"):
        needed, fits = f"{wanted[:-1]} or earlier", fits or [] < version < limit
    if fits:
        return Check("ok", f"{what} is {needed}")
    problem = f"{what} is version {found[0] if found else 'unknown'}, and the project needs {needed}"
    return Check("missing", problem, f"install that version, and choose it with {setting}")


def _toolchain(session: Session, machine: Machine, build: Build) -> Iterator[Check]:
    if not (build.source / "CMakeLists.txt").is_file() and not _is_fetched(build, str(build.source)):
        yield Check("wrong", f"there is no CMakeLists.txt in {build.source}", "set cmake.source in doit-cross.toml")
    try:
        build = with_preset(session, build) if build.source.is_dir() else build
        toolchain = toolchain_for(build, machine)
    except CrossError as error:
        yield failed(error, build.name)
        return
    try:
        launcher_for(build, machine)
    except UsageError as error:
        yield failed(error)
    except CrossError:
        pass  # a missing program is listed with the tools
    sysroot = build.settings.toolchain.sysroot
    for path in (*toolchain.files, *([resolve(build.root, sysroot)] if sysroot else [])):
        if not path.exists() and not _is_fetched(build, str(path)):
            yield Check(
                "missing", f"{build.name}: {display_path(path, build.root)} does not exist", "check [toolchain]"
            )
    defines = toolchain.defines | build.settings.cmake.defines
    if build.variant.is_host and "CMAKE_TOOLCHAIN_FILE" not in defines:
        for language, variable, usual in (("C", "CC", "cc"), ("CXX", "CXX", "c++")):
            argv = (build.settings.cmake.env.get(variable) or machine.env(variable) or "").split()
            defines.setdefault(f"CMAKE_{language}_COMPILER", argv[0] if argv else usual)
    compilers = [defines[key] for key in ("CMAKE_C_COMPILER", "CMAKE_CXX_COMPILER") if key in defines]
    for compiler in compilers:
        if not _is_fetched(build, compiler) or machine.which(compiler):
            check = _program(machine, compiler, "install it, or name another compiler")
            yield check._replace(text=f"{build.name}: {check.text}")
    if not compilers:
        chooser = defines.get("CMAKE_TOOLCHAIN_FILE", "the project")
        yield Check("ok", f"{build.name}: {toolchain.description or f'{chooser} chooses the compiler'}")


def _required_files(build: Build) -> Iterator[Check]:
    """Check the files that plugins need, except those that an earlier step may still make."""
    prepared = prepared_paths(build)
    for action in build.additions.actions:
        for path, remedy in action.requires.items():
            if path.exists():
                yield Check("ok", f"{build.name}: {display_path(path, build.root)}")
            elif not any(is_within(path, each) for each in prepared):
                yield Check("missing", f"{build.name}: {display_path(path, build.root)} does not exist", remedy)


def _is_fetched(build: Build, path: str) -> bool:
    """Return whether `doit fetch` may still create a path."""
    dests = [resolve(build.root, fetch.dest) for fetch in build.settings.fetch.values()]
    return any(is_within(path, dest) for dest in dests)


def _servers(builds: Iterable[Build]) -> Iterator[Check]:
    for user, host, port in dict.fromkeys(server for build in builds for server in servers_of(build)):
        try:
            socket.create_connection((host, port), _CONNECT_SECONDS).close()
            yield Check("ok", f"{user} reaches {host}:{port}")
        except (OSError, UnicodeError) as error:
            remedy = "start that server, or take it out; until then builds are only slower"
            yield Check("warning", f"{user} cannot reach {host}:{port}: {error}", remedy)


def _devices(session: Session, machine: Machine, suite: Suite) -> Iterator[Check]:
    """Check that each named device answers, and that at least one of them can run the variant."""
    build, incompatible, fits = suite.build, [], False
    for spec in suite.devices:
        try:
            for device in open_devices(session, spec, build):
                state, why, remedy = fitness(session, device, build)
                check = Check(state, f"{build.name} on {device.info.name}: {why or summary_of(device.info)}", remedy)
                if state == "missing":
                    incompatible.append(check)
                else:
                    fits = True
                    yield check
        except CrossError as error:
            absence = failed(error, f"{build.name} on {spec}")
            if _may_be_emulated(spec):
                incompatible.append(absence)
            else:
                yield absence
    name = emulator.choose(build.variant, build.settings)
    if name and not fits and any(map(_may_be_emulated, suite.devices)):
        yield _emulator(machine, build, name)
    else:
        yield from (check._replace(state="warning") if fits else check for check in incompatible)


def _watcher(session: Session) -> Iterator[Check]:
    tools = session.service(HostTools)
    if error := tools.problem:
        consequence = "CMake and the build are judged by what they declare, and custom commands always run"
        yield Check("warning", f"{error.message}, so nothing can watch what is read: {consequence}", error.remedy)
        scripts = "a test that is a script cannot run for a phone or board, and no pass on this host is cached"
        yield Check("warning", scripts, f"{error.remedy}; or leave the scripts out with run.exclude")
        if not host_system.is_linux:
            yield Check("warning", f"{host_system.name} cannot use qemu, or time or package its own programs")
        return
    yield Check("ok", "a preloaded library sees what cmake, the build, gen_code and the tests read")
    if not session.machine.which("gdb-multiarch"):
        problem = "gdb-multiarch was not found, so the stack of a crash on ARM may lack frames"
        yield Check("warning", problem, install_advice("gdb-multiarch"))
    if tools.can_trace:
        yield Check("ok", f"{tools.strace[0]} sees what statically linked programs read")
    elif session.machine.which("strace"):
        problem = "strace cannot trace here, so whatever runs a static program will run every time"
        yield Check("warning", problem, "allow ptrace, and use strace 5.3 or later")
    else:
        problem = "strace was not found, so whatever runs a static program will run every time"
        yield Check("warning", problem, install_advice("strace"))


def _may_be_emulated(spec: str) -> bool:
    return spec == "adb" or spec.startswith("adb:emulator-")


def _emulator(machine: Machine, build: Build, name: str) -> Check:
    sdk = sdk_folders(build.settings.android.sdk, machine)[0]
    try:
        for program in ("avdmanager", "emulator"):
            sdk_program(program, sdk, machine)
    except CrossError as error:
        return failed(error, f"{build.name} on the emulator {name}")
    return Check("ok", f"{build.name} on the emulator {name}, which a run will start")
