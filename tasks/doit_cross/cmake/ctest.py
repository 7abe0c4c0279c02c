"""Asking CTest which tests there are.

CTest is watched, and its answer is cached until something changes that it, or a program that it asked, used.
"""

import hashlib
import itertools
import os
import re
import shlex
from collections.abc import Callable
from pathlib import Path
from typing import Any

from msgspec import Struct

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest_lister import CTestLister
from doit_cross.cmake.defaults import EMULATOR_FILE, quoted
from doit_cross.cmake.discovery_hook import discovery_hook
from doit_cross.config.resolved import Build
from doit_cross.observe.footprint import View
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import read_or_empty, remove, write_atomically
from doit_cross.system.locks import locked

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
# This replaces the emulator while CTest lists a program's cases. It prints the device's answer, or saves the command.
_EMULATOR_STUB = r"""#!/bin/sh
name=%s/$(printf '%%s\0' "$PWD" "$@" | cksum | tr ' ' -)
[ -f "$name.answer" ] && exec cat "$name.answer"
printf '%%s\0' "$PWD" "$@" >"$name.question"
"""

Ask = Callable[[str, list[str]], bytes]
"""A function that runs a command in a working folder on a device, and returns what it printed."""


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
    answers: list[tuple[list[str], str]] = []
    """Each working folder and command that a device ran for the list, with a digest of what it printed."""
    inputs: dict[str, str] | None = None
    """The files and variables behind the list. None if they could not be watched."""


def load_test_listing(session: Session, build: Build) -> CTestListing | None:
    """Return the stored list of this build folder's tests, which may be out of date."""
    cached = session.store.read(KIND, build.name, CTestListing)
    return cached if cached and cached.folder == str(build.folder) else None


def listing_changes(session: Session, listing: CTestListing) -> list[str]:
    """Return what has changed on this host since the list was made."""
    if listing.inputs is None:
        return ["what its list of tests is made from could not be watched"]
    return View.of_clean_run(session).changes(listing.inputs)


def list_tests(session: Session, build: Build, codemodel: CodeModel, ask: Ask | None = None) -> CTestListing:
    """Return the build's tests. Without `ask`, cases that only a device can list may be missing or out of date."""
    cached = load_test_listing(session, build)
    if cached and not listing_changes(session, cached) and not (ask and _needs_device_again(cached, ask)):
        return cached
    scratch = session.state / "work" / file_name(f"ctest.{build.name}")
    with locked(Path(f"{scratch}.lock")):
        try:
            return _list_anew(CTestLister(session, build, codemodel, scratch), ask)
        finally:
            remove(scratch)


def _needs_device_again(cached: CTestListing, ask: Ask) -> bool:
    """Return whether a device's answers are missing or changed. `ask` caches them by their inputs, so this is cheap."""
    return bool(cached.unasked) or any(_digest(ask(cwd, argv)) != digest for (cwd, *argv), digest in cached.answers)


def _list_anew(ctest: CTestLister, ask: Ask | None) -> CTestListing:
    session, build, answers = ctest.session, ctest.build, []
    _prepare(ctest.scratch, build, ctest.codemodel)
    settings = [f"{build.folder}/{name}" for name in (*_CUSTOM, _DASHBOARD, EMULATOR_FILE)]
    tests, questions = ctest.list_tests(settings)
    if questions and ask:
        for path, (cwd, *argv) in questions.items():
            path.with_suffix(".answer").write_bytes(answer := ask(cwd, argv))
            answers.append(([cwd, *argv], _digest(answer)))
        tests, questions = ctest.list_tests(settings)
    timeout = re.search(r"(?m)^TimeOut: *([0-9]+)", _text(build.folder / _DASHBOARD))
    listing = CTestListing(
        folder=str(build.folder),
        entries=[_entry(test) for test in tests],
        emulator=tuple(filter(None, _text(build.folder / EMULATOR_FILE).split(";"))),
        timeout=float(timeout[1]) if timeout else None,
        pre_test=list(filter(None, _text(ctest.scratch / "PRE").splitlines())),
        post_test=list(filter(None, _text(ctest.scratch / "POST").splitlines())),
        unasked=[question[1] for question in questions.values()],
        answers=answers,
        inputs=ctest.inputs,
    )
    session.store.write(KIND, build.name, listing, only_here=True)
    return listing


def _digest(answer: bytes) -> str:
    return hashlib.sha256(answer).hexdigest()


def _prepare(scratch: Path, build: Build, codemodel: CodeModel) -> None:
    remove(scratch)
    hook = ""
    if not (build.variant.is_host or _text(build.folder / EMULATOR_FILE)):
        stub = scratch / "stand-in"
        write_atomically(stub, os.fsencode(_EMULATOR_STUB % shlex.quote(str(scratch))))
        stub.chmod(0o755)
        hook = discovery_hook(codemodel, str(stub))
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
