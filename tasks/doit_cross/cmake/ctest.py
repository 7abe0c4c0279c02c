"""Asking CTest which tests there are.

CTest is watched, and its answer is cached until something changes that it, or a program that it asked, used.
"""

import contextlib
import itertools
import os
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, Protocol, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest_lister import CTestLister
from doit_cross.cmake.defaults import EMULATOR_FILE, quoted
from doit_cross.cmake.discovery_hook import WITHOUT_DISCOVERY, discovery_hook, find_discovery, needs_launcher
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Failed
from doit_cross.observe.footprint import View
from doit_cross.state.session import Session
from doit_cross.state.store import Store, file_name
from doit_cross.system.files import read_or_empty, remove, write_atomically
from doit_cross.system.locks import locked
from doit_cross.system.secrets import is_secret_variable, redact

KIND = "ctest"
_LIST = "CTestTestfile.cmake"
_CUSTOM = ("CTestCustom.cmake", "CTestCustom.ctest")
_DASHBOARD = "DartConfiguration.tcl"
_PLACEHOLDER = "/bin/sh"
_NO_LIMIT = 1_000_000_000

# CTest leaves out the command of a program that is not built yet, so each gets a first argument that exists.
_WRAPPER = r"""
function(add_test)
  set(args "")
  math(EXPR last "${ARGC} - 1")
  foreach(index RANGE 1 ${last})
    string(APPEND args " \"\${ARGV${index}}\"")
  endforeach()
  cmake_language(EVAL CODE "_add_test(\"\${ARGV0}\" /bin/sh ${args})")
endfunction()
if(CMAKE_VERSION VERSION_LESS 3.27) # its list leaves TIMEOUT 0 out, which means no limit
  function(set_tests_properties)
    set(args "")
    math(EXPR last "${ARGC} - 1")
    foreach(index RANGE ${last})
      if(index AND "${previous}" MATCHES "^TIMEOUT$" AND "${ARGV${index}}" MATCHES "^0+(\\.0*)?$")
        string(APPEND args " 1000000000")
      else()
        string(APPEND args " \"\${ARGV${index}}\"")
      endif()
      set(previous "${ARGV${index}}")
    endforeach()
    cmake_language(EVAL CODE "_set_tests_properties(${args})")
  endfunction()
endif()
subdirs("$ENV{DOIT_CROSS_BUILD}")
"""
# CTest would run these commands even to list the tests, and on this host.
_WITHOUT_HOOKS = """
foreach(when PRE POST)
  list(JOIN CTEST_CUSTOM_${when}_TEST "\\n" commands)
  file(WRITE "${CMAKE_CURRENT_LIST_DIR}/${when}" "${commands}")
  unset(CTEST_CUSTOM_${when}_TEST)
endforeach()
"""
T = TypeVar("T")


class ProgramLauncher(Protocol):
    """What runs the target programs that CTest starts on a device."""

    identity: str

    def has_device(self, identity: str) -> bool: ...

    def patiently(self, run_tool: Callable[[], T]) -> T: ...

    def serving(self) -> AbstractContextManager[dict[str, str]]: ...


class CTestEntry(Struct, frozen=True):
    """One test, as CTest lists it."""

    name: str
    command: tuple[str, ...]
    properties: dict[str, Any]


class CTestListing(Struct, frozen=True, kw_only=True):
    """The tests of one build folder."""

    folder: str = ""
    entries: list[CTestEntry] = []
    emulator: tuple[str, ...] = ()
    """The arguments that the project puts before its programs."""
    timeout: float | None = None
    """The project's default timeout for a test."""
    pre_test: list[str] = []
    """The commands of CTEST_CUSTOM_PRE_TEST."""
    post_test: list[str] = []
    unasked: list[str] = []
    """Programs whose cases are missing, because only a device can list them."""
    needs_launcher: bool = False
    """Whether it was made without the launcher, though CTest might have started a target program."""
    device: str = ""
    """The identity of the device on which programs listed their cases."""
    inputs: dict[str, str] | None = None
    """The files and variables behind the list. None if they could not be watched."""


def load_test_listing(session: Session, build: Build) -> CTestListing | None:
    """Return the stored list of this build folder's tests, which may be out of date."""
    stored = (store.read(KIND, build.name, CTestListing) for store in _stores(session, build))
    return next((each for each in stored if each and each.folder == str(build.folder)), None)


def forget_test_listing(session: Session, build: Build) -> None:
    for store in _stores(session, build):
        store.remove(KIND, build.name)


def listing_changes(session: Session, listing: CTestListing) -> list[str]:
    """Return what has changed on this host since the list was made."""
    if listing.inputs is None:
        return ["what its list of tests is made from could not be watched"]
    return View.of_clean_run(session).changes(listing.inputs)


def list_tests(
    session: Session, build: Build, codemodel: CodeModel, launcher: ProgramLauncher | None = None
) -> CTestListing:
    """Return the build's tests. Without a launcher, cases that only a device can list may be missing."""
    cached = load_test_listing(session, build)
    if cached and build.archived:
        return cached
    if cached and not listing_changes(session, cached) and not (launcher and _needs_device_again(cached, launcher)):
        return cached
    scratch = session.state / "work" / file_name(f"ctest.{build.name}")
    with locked(Path(f"{scratch}.lock")):
        try:
            listing = _list_anew(CTestLister(session, build, codemodel, scratch), launcher)
        finally:
            remove(scratch)
        save_test_listing(session, build, listing)
    return listing


def list_with_hook(session: Session, build: Build, codemodel: CodeModel, hook: str) -> CTestListing:
    """Return what CTest lists after `hook`. Neither that nor the lists of cases that it writes are kept."""
    ctest = CTestLister(session, build, codemodel, session.state / "work" / file_name(f"hooked.{build.name}"))
    try:
        _prepare(ctest.scratch, build, hook)
        return _listing(ctest, ctest.list_tests((), {}))
    finally:
        ctest.drop_case_lists()
        remove(ctest.scratch)


def save_test_listing(session: Session, build: Build, listing: CTestListing) -> None:
    in_state, in_build = _stores(session, build)
    chosen, other = (in_build, in_state) if not build.archived and _holds_secret(listing) else (in_state, in_build)
    other.remove(KIND, build.name)
    chosen.write(KIND, build.name, listing, only_here=True)


def _stores(session: Session, build: Build) -> tuple[Store, Store]:
    """Return the usual store, and that for a list with a secret. CI saves the state, and the build has it anyway."""
    in_build = Store(build.folder / "CMakeFiles/doit-cross", session.console.note, read_only=session.read_only)
    return session.store, in_build


def _holds_secret(listing: CTestListing) -> bool:
    texts = [*listing.emulator, *listing.pre_test, *listing.post_test]
    for entry in listing.entries:
        texts += (entry.name, *entry.command)
        for value in entry.properties.values():
            texts += map(str, value if isinstance(value, list) else [value])
    text = "\n".join(texts)
    return redact(text) != text or any(map(is_secret_variable, set(re.findall(r"(?m)^(\w+)=.", text))))


def _needs_device_again(cached: CTestListing, launcher: ProgramLauncher) -> bool:
    return cached.needs_launcher or bool(cached.device and not launcher.has_device(cached.device))


def _list_anew(ctest: CTestLister, launcher: ProgramLauncher | None) -> CTestListing:
    build, codemodel = ctest.build, ctest.codemodel
    settings = [f"{build.folder}/{name}" for name in (*_CUSTOM, _DASHBOARD, EMULATOR_FILE)]
    discovery = find_discovery(codemodel) if needs_launcher(build) else None

    def run(hook: str, serving: AbstractContextManager[dict[str, str]] | None = None) -> Any:
        _prepare(ctest.scratch, build, hook)
        with serving or contextlib.nullcontext({}) as variables:
            return ctest.list_tests([*settings, *(discovery.files if discovery and not launcher else ())], variables)

    if not discovery:
        tests = run("")
    elif launcher:
        tests = launcher.patiently(lambda: run(discovery_hook(codemodel), launcher.serving()))
    else:
        try:
            tests = run(WITHOUT_DISCOVERY if discovery.programs else "")
        except Failed:  # it has started a program after all; any other fault shows again with the launcher
            tests = run(WITHOUT_DISCOVERY)
    return replace(
        _listing(ctest, tests),
        unasked=discovery.programs if discovery and not launcher else [],
        needs_launcher=bool(discovery and not launcher),
        device=launcher.identity if launcher else "",
    )


def _listing(ctest: CTestLister, tests: Any) -> CTestListing:
    build = ctest.build
    timeout = re.search(r"(?m)^TimeOut: *([0-9]+)", _text(build.folder / _DASHBOARD))
    return CTestListing(
        folder=str(build.folder),
        entries=[_entry(test) for test in tests],
        emulator=tuple(filter(None, _text(build.folder / EMULATOR_FILE).split(";"))),
        timeout=float(timeout[1]) if timeout else None,
        pre_test=list(filter(None, _text(ctest.scratch / "PRE").splitlines())),
        post_test=list(filter(None, _text(ctest.scratch / "POST").splitlines())),
        inputs=ctest.inputs,
    )


def _prepare(scratch: Path, build: Build, hook: str) -> None:
    remove(scratch)
    write_atomically(scratch / _LIST, os.fsencode(hook + _WRAPPER))
    if custom := next(filter(Path.exists, (build.folder / name for name in _CUSTOM)), None):
        write_atomically(scratch / _CUSTOM[0], os.fsencode(f"include({quoted(str(custom))}){_WITHOUT_HOOKS}"))


def _entry(test: Any) -> CTestEntry:
    properties = {each["name"]: each["value"] for each in test.get("properties", ())}
    if properties.get("TIMEOUT") == _NO_LIMIT:
        properties["TIMEOUT"] = 0
    command = tuple(test.get("command", ()))
    # CTest's own `discover_tests` adds tests without `add_test`.
    return CTestEntry(test["name"], _without_launch_script(command[command[:1] == (_PLACEHOLDER,) :]), properties)


def _without_launch_script(command: tuple[str, ...]) -> tuple[str, ...]:
    """Return a test's own command, where CMake 4.4.0 to 4.4.2 start a gtest case through a script."""
    if not (command[-2:-1] == ("-P",) and command[-1].endswith("/GoogleTest/LaunchTest.cmake")):
        return command
    given = dict(arg.split("=", 1) for flag, arg in itertools.pairwise(command) if flag == "-D" and "=" in arg)
    executor, extra = (
        given[name].split(";") if given.get(name) else [] for name in ("TEST_EXECUTOR", "TEST_EXTRA_ARGS")
    )
    xml = [f"--gtest_output=xml:{given['TEST_XML_OUTPUT']}"] if given.get("TEST_XML_OUTPUT") else []
    selection = (f"--gtest_filter={given.get('TEST_FILTER', '')}", "--gtest_also_run_disabled_tests")
    return (*executor, given.get("TEST_EXECUTABLE", ""), *selection, *xml, *extra)


def _text(path: Path | str) -> str:
    return os.fsdecode(read_or_empty(path))
