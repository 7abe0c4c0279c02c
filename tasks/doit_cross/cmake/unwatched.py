"""Judging rules that were not watched: all of them on a Mac, and anywhere a compile that a server made.

A compile or link is judged by the build tool's own dependencies, and their content. A project's own command may read
anything, so it runs in every build. If it writes the same bytes again, nothing is compiled for it.
"""

import functools
import glob
import os
import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from doit_cross.cmake.build_graph import BuildGraph
from doit_cross.cmake.build_tools import build_tool
from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.rules import Rule
from doit_cross.config.resolved import Build
from doit_cross.observe.inputs import CONTENT
from doit_cross.observe.logs import ObservedJob
from doit_cross.observe.paths import PathNames
from doit_cross.system.files import display_path, is_within

_EXTERNAL_STEP = re.compile(r"-(mkdir|download|(update|patch)(_disconnected)?|configure|build|install|done|complete)$")
_ON_REQUEST = re.compile(r"\.dir/.*\.[is]$")
"""Make's rules for a preprocessed or assembly file. No target needs them."""


def is_external_step(rule: Rule) -> bool:
    """Return whether a rule is a step of an ExternalProject, whose files cannot be told from the other steps'."""
    return rule.is_custom and bool(_EXTERNAL_STEP.search(rule.name))


def is_repeated(rule: Rule) -> bool:
    """Return whether a rule must run in every build. Of an ExternalProject only the build does, by its own tool."""
    if is_external_step(rule):
        return rule.name.endswith("-build")
    return rule.has_commands or (rule.is_custom and not rule.follows)


def declared_jobs(
    build: Build, codemodel: CodeModel, graph: BuildGraph, names: PathNames, rules: Collection[Rule]
) -> Iterator[tuple[Rule, ObservedJob | None]]:
    """Yield each rule with the job that the build tool's records describe, or None for a compile that has no record."""
    tool = build_tool(build.settings.cmake.generator)
    compilers = [each.path for each in codemodel.compilers.values()]
    systems = {os.path.normpath(folder) for each in codemodel.compilers.values() for folder in each.link_folders}
    link_folders = {path: target.link_folders for target in codemodel.targets.values() for path in target.artifacts}
    followers = defaultdict[str, list[str]](list)
    for rule in graph.rules.values():
        followers[rule.follows] += rule.outputs if rule.follows else ()

    @functools.cache
    def key(path: str) -> str:
        name = names.read(os.path.join(build.folder, path))
        return name and CONTENT + display_path(name, build.root)

    @functools.cache
    def libraries_in(folder: str) -> list[str]:
        found = glob.glob(f"{glob.escape(folder)}/lib*") if folder not in systems else []
        return [path for path in found if path.endswith((".a", ".so")) and path not in link_folders]

    for rule, read in tool.dependencies(build.folder, codemodel.tools.get("CMAKE_MAKE_PROGRAM", tool.PROGRAM), rules):
        tools = () if rule.is_custom else compilers
        # A library that is linked by name is no dependency to the build tool.
        searched = (folder for folder in link_folders.get(rule.outputs[0], ()) if not is_within(folder, build.folder))
        libraries = (path for folder in searched for path in libraries_in(folder))
        keys = set(filter(None, map(key, (*read, *tools, *libraries))))
        job = ObservedJob(inputs=keys, created=set(followers[rule.name]))
        yield rule, job if read or not rule.is_compile else None


def due_without_output(graph: BuildGraph, built: Collection[str]) -> Iterator[Rule]:
    """Yield the custom rules that a successful build of these targets has run, though no file may show it."""
    for rule in graph.rules.values():
        if any(target in built for target in rule.targets) and not _ON_REQUEST.search(rule.name):  # noqa: SIM102
            if rule.name in graph.forced or not all(map(os.path.lexists, rule.outputs)):
                yield rule


def may_be_removed(graph: BuildGraph, undeclared: Iterable[str], root: str) -> set[str]:
    """Return the undeclared files that the repeated rules must have made, and that no compile or link reads.

    They are removed before the next build, so that a deleted source's old copy does not stay.
    """
    rules = [graph.rules[name] for name in graph.runs]
    if any(map(is_external_step, rules)) or not any(map(is_repeated, rules)):
        return set()
    # A link may write a map or a list of tests beside its output.
    links = (rule for rule in rules if not (rule.is_custom or rule.is_compile or rule.has_commands))
    stems = tuple({os.path.splitext(rule.outputs[0])[0] for rule in links})
    read = graph.inputs(graph.runs.values())
    loose = (path for path in undeclared if not path.startswith(stems) and not path.endswith(".map"))
    return {path for path in loose if CONTENT + display_path(path, root) not in read}


class Repeats:
    """The rules that a build of the `wanted` targets must repeat, and the order that hides a mere new time."""

    def __init__(self, build: Build, codemodel: CodeModel, rules: Iterable[Rule], wanted: Collection[str]) -> None:
        self._build, self._codemodel, self._wanted = build, codemodel, wanted
        linked = {path: name for name, target in codemodel.targets.items() for path in target.artifacts}
        self._of_target = defaultdict[str, list[str]](list)
        self.names: set[str] = set()
        for rule in rules:
            owners = rule.targets if rule.is_custom else [linked.get(rule.outputs[0], "")]
            for target in (owner for owner in owners if owner in wanted):
                self._of_target[target].append(rule.name)
            if any(owner in wanted or owner not in codemodel.targets for owner in owners or [""]):
                self.names.add(rule.name)

    def batches(self, graph: BuildGraph) -> Iterator[list[str]]:
        """Yield goals to build ahead of the rest. No batch holds a compile or link that reads its repeated rules."""
        codemodel, tool = self._codemodel, build_tool(self._build.settings.cmake.generator)
        compiled = {name for name in self._wanted if codemodel.targets[name].type != "UTILITY"}
        feeding = codemodel.built_by(each for name in compiled for each in codemodel.targets[name].dependencies)
        waiting = self._of_target.keys() & (compiled | feeding)
        below = {name: codemodel.built_by(codemodel.targets[name].dependencies) for name in waiting}
        while waiting:
            ready = sorted(name for name in waiting if waiting.isdisjoint(below[name])) or sorted(waiting)
            waiting.difference_update(ready)
            generating, whole = defaultdict[str, list[Rule]](list), set[str]()
            for name in ready:
                for rule in filter(None, map(graph.rules.get, self._of_target[name])):
                    if rule.is_custom and name in compiled:
                        generating[name].append(rule)
                    elif name in feeding:
                        whole.add(name)
            yield from filter(None, [*tool.generating(self._build.folder, codemodel, generating), sorted(whole)])
