"""Reading the build.ninja that CMake writes."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.rules import LISTS_TESTS, Rule, StatusLine, absolute, reachable, target_folders
from doit_cross.state.signature import fingerprint
from doit_cross.system.processes import capture

PROGRAM = "ninja"
PACKAGE = "ninja-build"
JOBS_BELOW = "[ns][ia][nm][ju]*"  # ninja, ninja-build or samu
ALONE = ""

_NOT_BUILDING = {"phony", "RERUN_CMAKE", "VERIFY_GLOBS", "CLEAN", "HELP"}
_TOKEN = re.compile(r"(?:[^ $:]++|\$.)++|:")
_ESCAPE = re.compile(r"\$(?:\{\w+\}|(.))")
_STATUS = re.compile(r"\[(\d+)/(\d+)\] (?:Linking \w+ executable (.*))?")
_LONGEST_JOB_NAME = 4096
_DEPENDENCIES = re.compile(r"^(\S.*): #deps .*\n((?:    .*\n)*)", re.MULTILINE)
_NAMES_AT_ONCE = 500


class Statement(NamedTuple):
    """One `build` statement."""

    outputs: list[str]
    rule: str
    inputs: list[str]
    variables: dict[str, str]
    order_only: list[str]


def unescape(text: str) -> str:
    """Remove Ninja's escapes. The only variable in CMake's paths is the build folder, so it is simply dropped."""
    return _ESCAPE.sub(lambda match: match[1] or "", text) if "$" in text else text


def parse_statement(line: str) -> Statement:
    """Parse what follows `build `. Inputs behind `||` only order the work."""
    tokens = _TOKEN.findall(line)
    colon = tokens.index(":")
    bars = tokens.index("||") if "||" in tokens else len(tokens)
    inputs = tokens[colon + 2 : bars]
    outputs = tokens[:colon]
    return Statement(
        [unescape(token) for token in outputs if token != "|"],
        tokens[colon + 1],
        [unescape(token) for token in inputs if token != "|"],
        {},
        [unescape(token) for token in tokens[bars + 1 :]],
    )


def _statements(folder: Path) -> Iterator[Statement]:
    statement = None
    with (folder / "build.ninja").open(encoding="utf-8", errors="surrogateescape") as file:
        for line in file:
            if line.startswith("build "):
                if statement:
                    yield statement
                statement = parse_statement(line[len("build ") :].rstrip("\n"))
            elif statement and line.startswith("  "):
                name, _, value = line.strip().partition(" = ")
                statement.variables[name] = value
    if statement:
        yield statement


def rule_files(folder: Path) -> list[str]:
    return [f"{folder}/build.ninja", f"{folder}/CMakeFiles/rules.ninja"]


def rules(folder: Path) -> list[Rule]:
    statements = list(_statements(folder))
    owners = _owners(statements, set(target_folders(folder).values()))
    return [
        Rule(
            name=each.outputs[0],
            outputs=tuple(dict.fromkeys(absolute(folder, each.outputs))),
            inputs=absolute(folder, each.inputs),
            command=fingerprint({**each.variables, "": " ".join(each.inputs)}),
            job=os.fsdecode(os.fsencode(unescape(each.variables.get("COMMAND", "")))[:_LONGEST_JOB_NAME]),
            is_custom=each.rule == "CUSTOM_COMMAND",
            targets=tuple(sorted(owners.get(each.outputs[0], ()))),
            is_compile="_COMPILER__" in each.rule,
            has_commands=any(_is_projects(each.variables.get(name, ":")) for name in ("PRE_LINK", "POST_BUILD")),
        )
        for each in statements
        if each.rule not in _NOT_BUILDING
    ]


def _is_projects(commands: str) -> bool:
    working = (each for each in commands.split(" && ") if each != ":" and not each.startswith("cd "))
    return not all(map(LISTS_TESTS.search, working))


def _owners(statements: list[Statement], targets: set[str]) -> dict[str, set[str]]:
    """Return the targets that need each custom command directly, by the command's first output."""
    roots: dict[str, list[str]] = defaultdict(list)
    producers: dict[str, Statement] = {}
    for each in statements:
        name = os.path.basename(each.variables.get("OBJECT_DIR", "")).removesuffix(".dir")
        if each.rule == "phony":
            name = os.path.basename(each.outputs[0]).removeprefix("cmake_object_order_depends_target_")
        if name in targets:
            roots[name] += (*each.inputs, *each.order_only)
        elif each.rule in ("phony", "CUSTOM_COMMAND"):
            producers.update(dict.fromkeys(each.outputs, each))
    needs = {output: [*each.inputs, *each.order_only] for output, each in producers.items()}
    owners = defaultdict(set)
    for name, inputs in roots.items():
        needs[""] = inputs
        for path in reachable("", needs) & producers.keys():
            owners[producers[path].outputs[0]].add(name)
    return owners


def prepare(folder: Path, forced: list[Rule]) -> dict[str, str]:
    """Force rules by logging a wrong command hash for each, which makes Ninja run it again."""
    if forced and (log := folder / ".ninja_log").exists():
        with log.open("ab") as file:
            file.writelines(b"0\t0\t0\t%s\t0\n" % os.fsencode(rule.name) for rule in forced)
    return {}


def dependencies(folder: Path, program: str, rules: Collection[Rule]) -> Iterator[tuple[Rule, list[str]]]:
    waiting = list(rules)
    for start in range(0, len(waiting), _NAMES_AT_ONCE):
        some = waiting[start : start + _NAMES_AT_ONCE]
        answer = capture([program, "-t", "deps", *(rule.name for rule in some)], cwd=folder, cleans_up=True)
        listed = dict(_DEPENDENCIES.findall(answer.out))
        for rule in some:
            yield rule, [line[4:] for line in listed.get(rule.name, "").splitlines()]


def generating(folder: Path, codemodel: CodeModel, rules: Mapping[str, list[Rule]]) -> list[list[str]]:
    return [sorted({rule.name for each in rules.values() for rule in each})]


def default_targets(folder: Path, codemodel: CodeModel) -> list[str]:
    needs = {each.outputs[0]: each.inputs for each in _statements(folder) if each.rule == "phony"}
    built = set(absolute(folder, reachable("all", needs)))
    names = {os.path.basename(path) for path in built}
    return [
        name
        for name, target in codemodel.targets.items()
        if (built.intersection(target.artifacts) if target.artifacts else name in names)
    ]


def read_line(line: str) -> StatusLine | None:
    if not (match := _STATUS.match(line)):
        return None
    is_check = line.endswith(("Re-checking globbed directories...", "Re-running CMake..."))
    return StatusLine(int(match[1]), int(match[2]), not is_check, match[3] or "")
