"""Reading the makefiles that CMake writes."""

import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path

from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.rules import LISTS_TESTS, Rule, StatusLine, absolute, reachable, target_folders
from doit_cross.observe.watcher import RULE_VARIABLE
from doit_cross.state.signature import fingerprint
from doit_cross.system.files import write_if_changed

PROGRAM = "make"
PACKAGE = "make"
JOBS_BELOW = ""
ALONE = "/fast"

_OUR_MAKEFILE, _FORCE = ".doit-cross.mk", ".doit-cross-force"
# Export each recipe's target. A nested make inherits that name, so its work is logged under the recipe.
_NAME_JOBS = f"""\
ifndef {RULE_VARIABLE}
export {RULE_VARIABLE} = $(if $(filter %/build.make,$(MAKEFILE_LIST)),$(filter-out %.dir/depend,$@))
endif
"""
# CMake's top Makefile walks the graph anew for each goal. This walks it once for all, and turns those walks off.
_ONE_WALK = """\
doit_cross_goals := $(foreach goal,$(MAKECMDGOALS),$(doit_cross_all_of_$(goal)))
ifeq ($(words $(doit_cross_goals)) $(if $(word 2,$(MAKECMDGOALS)),many),$(words $(MAKECMDGOALS)) many)
$(MAKECMDGOALS): private MAKE := :
$(MAKECMDGOALS): doit-cross-goals
.PHONY: doit-cross-goals
doit-cross-goals: cmake_check_build_system
\t$(CMAKE_COMMAND) -E cmake_progress_start CMakeFiles CMakeFiles/progress.marks
\t$(MAKE) $(MAKESILENT) -f CMakeFiles/Makefile2 $(doit_cross_goals)
\t$(CMAKE_COMMAND) -E cmake_progress_start CMakeFiles 0
endif
"""
_GENERATE = """\
%.dir/doit-cross-generate:
\t$(MAKE) $(MAKESILENT) -f "$*.dir/build.make" "$*.dir/depend"
"""
_LINKS = re.compile(r"cmake_(echo_color|link_script|symlink_|clean_target)")
_PLAIN_GOAL = re.compile(r"(?:[\w.+-]+/)*CMakeFiles/([\w.+-]+)\.dir/all(?=:)")
_CMAKES_OWN = (".dir/depend", ".dir/clean", "/edit_cache", "/rebuild_cache")
_RULE = re.compile(r"((?:\\.|[^\\:=])+?)\s*:(?:\s+(.*))?$")
_PATH = re.compile(r"(?:\\.|[^\\\s])+")
_STATUS = re.compile(r"\[ *(\d+)%\] (?:Built target (.*))?")


def split_paths(text: str) -> list[str]:
    """Split a list of paths in Make's syntax, and unescape them."""
    text = text.replace("$(EQUALS)", "=")
    return [re.sub(r"\\(.)", r"\1", path).replace("$$", "$") for path in _PATH.findall(text)]


def _lines(path: Path | str) -> list[str]:
    try:
        text = Path(path).read_text(encoding="utf-8", errors="surrogateescape")
    except FileNotFoundError:
        return []
    return text.replace("\\\n", " ").split("\n")


def _statements(path: Path | str) -> Iterator[tuple[str, list[str], str]]:
    """Yield a target with its prerequisites, and again with each line of its recipe."""
    target = ""
    for line in _lines(path):
        if line.startswith("\t"):
            yield target, [], line
        elif not line.startswith("#") and (match := _RULE.match(line)):
            target = " ".join(split_paths(match[1]))
            yield target, split_paths(match[2] or ""), ""


def rule_files(folder: Path) -> list[str]:
    makefiles = [f"{each}/build.make" for each in target_folders(folder)]
    flags = [f"{os.path.dirname(path)}/{name}" for path in makefiles for name in ("flags.make", "link.txt")]
    return [*absolute(folder, ["Makefile", "CMakeFiles/Makefile2"]), *makefiles, *flags]


def rules(folder: Path) -> list[Rule]:
    found: dict[str, Rule] = {}
    for target_folder, owner in target_folders(folder).items():
        makefile = f"{target_folder}/build.make"
        inputs, recipes = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
        for target, prerequisites, line in _statements(makefile):
            inputs[target] += (each for each in prerequisites if "CMakeFiles/" not in each or each.endswith(".o"))
            recipes[target] += [line] if line else []
        for target, recipe in recipes.items():
            if recipe and not target.endswith(_CMAKES_OWN):
                rule = _rule(folder, makefile, target, inputs[target], recipe)
                if rule.is_custom:
                    rule.targets = (*(found[target].targets if target in found else ()), owner)
                found[target] = rule
    return list(found.values())


def _rule(folder: Path, makefile: str, target: str, inputs: list[str], recipe: list[str]) -> Rule:
    echoes = " ".join(line for line in recipe if "cmake_echo_color" in line)
    commands = "\n".join(line for line in recipe if "cmake_echo_color" not in line)
    if "cmake_link_script" in commands:
        commands += "\n".join(_lines(f"{os.path.dirname(makefile)}/link.txt"))
    is_compile, is_link = '"Building ' in echoes, '"Linking ' in echoes
    depfile = f"{folder}/{target}.d" if is_compile else f"{os.path.dirname(makefile)}/link.d" if is_link else ""
    only_touches = all("-E touch_nocreate " in line for line in recipe)
    return Rule(
        name=target,
        outputs=absolute(folder, [target]),
        inputs=absolute(folder, (each for each in inputs if each != "cmake_force")),
        command=fingerprint({"": commands}),
        job=target,
        is_custom=not (is_compile or is_link),
        is_compile=is_compile,
        has_commands=is_link and not all(_LINKS.search(line) or LISTS_TESTS.search(line) for line in recipe),
        depfile=depfile,
        follows=inputs[0] if only_touches and inputs else "",
    )


def prepare(folder: Path, forced: list[Rule]) -> dict[str, str]:
    """Write a makefile that Make reads first.

    It gives each forced rule a prerequisite that is newer than all others.
    """
    names = (rule.name for rule in forced if os.path.lexists(rule.outputs[0]))
    targets = [re.sub(r"[ #:%=]", r"\\\g<0>", name).replace("$", "$$") for name in names]
    if targets:
        (folder / _FORCE).touch()
    goals = {goal[1]: goal[0] for goal in map(_PLAIN_GOAL.match, _lines(folder / "CMakeFiles/Makefile2")) if goal}
    names_of_goals = "".join(f"doit_cross_all_of_{name} := {goal}\n" for name, goal in goals.items())
    text = _NAME_JOBS + "".join(f"{target}: {_FORCE}\n" for target in targets)
    text += f"ifeq ($(MAKELEVEL),0)\n{names_of_goals}{_ONE_WALK}{_GENERATE}endif\n"
    write_if_changed(folder / _OUR_MAKEFILE, os.fsencode(text))
    return {"MAKEFILES": _OUR_MAKEFILE}


def dependencies(folder: Path, program: str, rules: Collection[Rule]) -> Iterator[tuple[Rule, list[str]]]:
    for rule in rules:
        listed = [path for _, paths, _ in _statements(rule.depfile) for path in paths] if rule.depfile else []
        cwd = rule.depfile.rpartition("/CMakeFiles/")[0]  # each target is made in its own directory
        yield rule, [os.path.join(cwd, path) for path in listed]


def generating(folder: Path, codemodel: CodeModel, rules: Mapping[str, list[Rule]]) -> list[list[str]]:
    needed = {each for name in rules for each in codemodel.targets[name].dependencies}
    folders = (os.path.relpath(path, folder) for path, name in target_folders(folder).items() if name in rules)
    return [sorted(needed), [f"{each}/doit-cross-generate" for each in folders]]


def default_targets(folder: Path, codemodel: CodeModel) -> list[str]:
    needs: dict[str, list[str]] = {}
    for target, inputs, _ in _statements(folder / "CMakeFiles/Makefile2"):
        needs.setdefault(target, []).extend(inputs)
    built = {os.path.basename(name.removesuffix(".dir/all")) for name in reachable("all", needs) if ".dir/" in name}
    return [name for name in codemodel.targets if name in built]


def read_line(line: str) -> StatusLine | None:
    match = _STATUS.match(line)
    return StatusLine(int(match[1]), 100, not match[2], match[2] or "") if match else None
