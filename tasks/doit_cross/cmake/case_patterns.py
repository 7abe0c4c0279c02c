"""Listing gtest's cases in two halves, for a builder that has no device and a test machine that has no CTest.

On the builder, `gtest_discover_tests` is answered with made-up cases, one of each shape. The tests that it makes of
them show how this CMake names a case, and with which command and properties. The other machine asks the real program,
and puts each case's words into the pattern of its shape.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

from msgspec.structs import replace

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest import CTestEntry, CTestListing, list_with_hook
from doit_cross.cmake.discovery_hook import find_discovery, needs_launcher
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Failed
from doit_cross.state.session import Session
from doit_cross.system.files import read_or_empty

_QUESTION, _SUITE = "DoitQuestion", "DoitSuite"
_TYPE_NUMBER, _VALUE_NUMBER = "918273645", "546372819"
_TYPES = (_TYPE_NUMBER, "DoitTypeName", f"DoitInner/{_TYPE_NUMBER}", "DoitInner/DoitTypeName")
_SHAPES = (
    ("", "DoitCase"),
    *(("", f"DoitCase/{last}") for last in (_VALUE_NUMBER, "DoitLabel")),
    *((f"/{rest}", "DoitCase") for rest in _TYPES),
)
"""What follows the first word of the suite's name, and the case's name."""
_WORD = re.compile(rf"{_SUITE}\d+x\d+x|Doit(?:Inner|TypeName|Case|Label|Type|Value)|{_TYPE_NUMBER}|{_VALUE_NUMBER}")
_SUITE_LINE = re.compile(r"(\S+)\.(?: +# TypeParam = (.*))?")
_CASE_LINE = re.compile(r"  (\S+)(?: +# GetParam\(\) = (.*))?")
_OFF = "DISABLED_"
_ANSWER = "".join(
    f"{_SUITE}${{number}}x{shape}x{rest}.{'  # TypeParam = DoitType' * bool(rest)}\\n"
    f"  {case}{'  # GetParam() = DoitValue' * ('/' in case)}\\n"
    for shape, (rest, case) in enumerate(_SHAPES)
)
_HOOK = f"""
function(execute_process)
  cmake_parse_arguments(PARSE_ARGV 0 hook "" "WORKING_DIRECTORY;TIMEOUT;OUTPUT_VARIABLE;RESULT_VARIABLE" "COMMAND")
  if(NOT hook_COMMAND MATCHES ";--gtest_list_tests")
    message(FATAL_ERROR "only a device can answer ${{hook_COMMAND}}")
  endif()
  get_property(number GLOBAL PROPERTY doit_cross_questions)
  math(EXPR number "0${{number}} + 1")
  set_property(GLOBAL PROPERTY doit_cross_questions ${{number}})
  list(FILTER hook_COMMAND EXCLUDE REGEX "^--gtest_output=json:")
  add_test({_QUESTION}${{number}} ${{hook_COMMAND}})
  set_tests_properties({_QUESTION}${{number}} PROPERTIES WORKING_DIRECTORY "${{hook_WORKING_DIRECTORY}}")
  set(${{hook_OUTPUT_VARIABLE}} "{_ANSWER}" PARENT_SCOPE)
  set(${{hook_RESULT_VARIABLE}} 0 PARENT_SCOPE)
endfunction()
"""


def list_patterns(session: Session, build: Build, codemodel: CodeModel) -> CTestListing | None:
    """Return the tests with patterns in place of gtest's cases, or None if that is of no use or would lose something.

    A file of the project's own that CTest includes may give a case properties by its name.
    """
    discovery = find_discovery(codemodel) if needs_launcher(build) else None
    if not (discovery and discovery.programs and all(b"_NOT_BUILT" in read_or_empty(each) for each in discovery.files)):
        return None
    try:
        listing = list_with_hook(session, build, codemodel, _HOOK)
    except Failed:
        return None
    asked = questions(listing)
    is_whole = len(asked) * len(_SHAPES) == len(_patterns(listing))
    return listing if is_whole and {each.command[0] for each in asked} == set(discovery.programs) else None


def questions(listing: CTestListing) -> list[CTestEntry]:
    """Return the commands that list cases."""
    return [entry for entry in listing.entries if entry.name.startswith(_QUESTION)]


def with_cases(listing: CTestListing, answers: Mapping[str, str]) -> CTestListing:
    """Return the tests with real cases. `answers` has the output of each question, by its name."""
    patterns = _patterns(listing)
    made_up, entries = {entry.name for entry in patterns.values()}, list[CTestEntry]()
    for entry in listing.entries:
        if entry.name in answers:
            for shape, words in _cases(answers[entry.name]):
                suite = f"{_SUITE}{entry.name.removeprefix(_QUESTION)}x{shape}x"
                entries.append(_filled(patterns[suite], words | {suite: words[_SUITE]}))
        elif entry.name not in made_up:
            entries.append(entry)
    return replace(listing, entries=entries)


def _patterns(listing: CTestListing) -> dict[str, CTestEntry]:
    found = ((re.search(rf"{_SUITE}\d+x\d+x", entry.name), entry) for entry in listing.entries)
    return {suite[0]: entry for suite, entry in found if suite}


def _cases(output: str) -> Iterator[tuple[int, dict[str, str]]]:
    """Yield each case's shape, and what it has in place of each made-up word."""
    suite = None
    for line in output.replace("\r\n", "\n").split("\n"):
        suite = _SUITE_LINE.fullmatch(line) or suite
        if not (suite and (case := _CASE_LINE.fullmatch(line))):
            continue
        words, rest, name = {_SUITE: suite[1], "DoitCase": case[1]}, "", "DoitCase"
        if suite[2] is not None and "/" in suite[1]:
            first, *inner, last = suite[1].split("/")
            word = _TYPE_NUMBER if last.isdecimal() else "DoitTypeName"
            words |= {_SUITE: first, "DoitInner": "/".join(inner), word: last, "DoitType": suite[2]}
            rest = f"{'/DoitInner' * bool(inner)}/{word}"
        elif case[2] is not None and "/" in case[1]:
            first, last = case[1].rsplit("/", 1)
            word = _VALUE_NUMBER if last.isdecimal() else "DoitLabel"
            words |= {"DoitCase": first, word: last, "DoitValue": case[2]}
            name = f"DoitCase/{word}"
        yield _SHAPES.index((rest, name)), words


def _filled(pattern: CTestEntry, words: Mapping[str, str]) -> CTestEntry:
    def filled(value: Any) -> Any:
        if isinstance(value, list | tuple):
            return type(value)(map(filled, value))
        return _WORD.sub(lambda word: words.get(word[0], word[0]), value) if isinstance(value, str) else value

    is_off = words[_SUITE].startswith(_OFF) or words["DoitCase"].startswith(_OFF)
    name = _WORD.sub(lambda word: words.get(word[0], word[0]).removeprefix(_OFF), pattern.name)
    properties = {key: filled(value) for key, value in pattern.properties.items()}
    return CTestEntry(name, filled(pattern.command), properties | ({"DISABLED": True} if is_off else {}))
