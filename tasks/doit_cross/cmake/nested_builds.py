"""Builds inside one rule, as of an ExternalProject, or a command that runs Make, Ninja or SCons.

Each of their compiles is watched by itself. If only sources and headers have changed, the objects of the other compiles
stay, with the inner tool's records of them. All else that the rule made is removed as usual, and must come back.
"""

import os
import re
from collections.abc import Collection, Iterable, Mapping

from doit_cross.cmake.build_graph import BuildGraph, InnerCompile, JobMatcher, LastRun, NestedBuild
from doit_cross.observe.inputs import CONTENT, EXISTENCE, LISTING
from doit_cross.observe.logs import ObservedJob
from doit_cross.state.digests import ABSENT
from doit_cross.system.files import display_path

_OBJECTS = (".o", ".os", ".obj", ".gch", ".pch")
_RECORDS = re.compile(r"/(\.ninja_(log|deps)|\.sconsign[^/]*|[^/]*\.Pl?o|(compiler_)?depend\.(make|internal))$")
_MAKE, _NINJA = {"make", "gmake"}, {"ninja", "ninja-build", "samu"}


class NestedRun:
    """One run of a rule, split into its compilers and the rest. `made` has all the rule's files but its outputs."""

    def __init__(self, job: ObservedJob, parts: Iterable[ObservedJob], made: set[str], root: str) -> None:
        self._job, self._made, self._root = job, made, root
        parts = iter(parts)
        self._outer = next(parts, job)
        self._parts = parts
        self.failed_by_itself = False
        """Whether a compile or link came to nothing, though it missed no file that we had removed."""

    def recorded(
        self, old: LastRun | None, graph: BuildGraph, matcher: JobMatcher, *, has_finished: bool
    ) -> NestedBuild | None:
        """Return what is known of the build after this run, or None if no object of it can be trusted by itself."""
        before = old.nested if old and old.nested else NestedBuild()
        if (own_inputs := self._own_inputs(before.awaited)) is None:
            return None
        steering, harmless = own_inputs
        touched = self._job.written | self._job.deleted
        compiles = [each for each in before.compiles if _are_untouched(each.products, touched)]
        local = graph.unpacked([before.local])
        steering |= graph.inputs([old]) - local if old else set()
        local |= harmless
        awaited = self._keys(EXISTENCE, (path for path in before.awaited if not is_object(path)))
        not_ours = self._outer.written
        for part in self._parts:
            local |= part.inputs
            products = part.written & self._made
            if any(map(is_object, products)):
                if has_finished and products.isdisjoint(not_ours):
                    compiles.append(InnerCompile(matcher.pack(part.inputs), tuple(sorted(products))))
            elif self._is_link(part):
                continue
            elif has_finished:  # it may be a probe, whose answer decides the flags of the others
                steering |= part.inputs
            elif any(path.startswith(f"{self._root}/") for path in part.opened):
                self.failed_by_itself |= awaited.isdisjoint(part.missing - self._keys(EXISTENCE, part.written))
        return NestedBuild(compiles, matcher.pack(local - steering), before.awaited) if compiles else None

    def _own_inputs(self, awaited: Iterable[str]) -> tuple[set[str], set[str]] | None:
        """Return the tool's inputs that may decide how a compile runs, and those that cannot. None if any may."""
        outer = self._outer
        programs = set(map(os.path.basename, outer.loaded))
        has_make = not programs.isdisjoint(_MAKE)
        has_scons = not has_make and any("/.sconsign" in path for path in outer.read | outer.written)
        if not (has_make or has_scons or programs & _NINJA):
            return None
        # SCons reads every source to scan it. For the others, a file that is read may give a compile its flags.
        only_checked = outer.statted | outer.read if has_scons else outer.statted - outer.read
        steering = outer.inputs - self._keys(CONTENT, only_checked)
        if has_make and not all("/CMakeFiles/" in path for path in self._made if is_object(path)):
            # A makefile that CMake did not write notices no changed command, and may use wildcards.
            return (steering, set()) if outer.loaded.isdisjoint(self._made) else None
        own_folders = outer.inputs & self._keys(LISTING, map(os.path.dirname, self._made.union(awaited)))
        return steering - own_folders, own_folders

    def _keys(self, kind: str, paths: Iterable[str]) -> set[str]:
        return {kind + display_path(path, self._root) for path in paths}

    def _is_link(self, part: ObservedJob) -> bool:
        has_objects = any(map(is_object, part.read & self._made))
        return has_objects and any(map(os.path.lexists, part.written))


def runs_build_tool(graph: BuildGraph, run: LastRun) -> bool:
    """Return whether a rule started a tool that goes by mtimes."""
    return any(key[0] == CONTENT and os.path.basename(key) in _MAKE | _NINJA for key in graph.inputs([run]))


def is_object(path: str) -> bool:
    return path.endswith(_OBJECTS)


def changed_keys(before: Mapping[str, str], now: Mapping[str, str], keys: Iterable[str]) -> tuple[set[str], set[str]]:
    """Split changed inputs into the files that came or went, which a build tool may act on, and the others."""
    moved = {key for key in keys if key[0] == CONTENT and ABSENT in (before.get(key), now.get(key))}
    return moved, set(keys) - moved


def spared(
    graph: BuildGraph, name: str, changed: set[str], root: str, remade: Collection[str] = ()
) -> NestedBuild | None:
    """Return the part of a stale rule's build that may stay, or None if it must start over.

    The compiles that wrote `remade` have seen the changes already.
    """
    run = graph.runs.get(name)
    if not (run and run.nested) or not graph.inputs([run]) & changed <= graph.unpacked([run.nested.local]):
        return None
    reads_changed = graph.has_any(changed)
    compiles = [each for each in run.nested.compiles if each.products[0] in remade or not reads_changed(each.inputs)]
    files = {path for path in graph.products(name) if not os.path.isdir(path)}
    while compiles:  # a compile goes with each generated header that it read
        going = files.difference(*(each.products for each in compiles))
        reads_going = graph.has_any({kind + display_path(path, root) for path in going for kind in CONTENT + EXISTENCE})
        staying = [each for each in compiles if not reads_going(each.inputs)]
        if len(staying) == len(compiles):
            return NestedBuild(compiles, run.nested.local, run.nested.awaited)
        compiles = staying
    return None


def was_unaffected(graph: BuildGraph, name: str, changed: set[str], remade: Collection[str]) -> bool:
    """Return whether the objects that were spared for a rule's last run have nothing to do with these inputs of its."""
    nested, reads_changed = graph.runs[name].nested, graph.has_any(changed)
    if not nested or not changed <= graph.unpacked([nested.local]):
        return False
    return not any(reads_changed(each.inputs) for each in nested.compiles if each.products[0] not in remade)


def spared_files(graph: BuildGraph, name: str, nested: NestedBuild) -> set[str]:
    """Return the objects that stay, and the tool's records of them. An install step may have written those last."""
    folders = "\0".join({f"{os.path.dirname(path)}/" for path in graph.products(name)})
    records = (path for run in graph.runs.values() for path in run.byproducts if _RECORDS.search(path))
    objects = {path for each in nested.compiles for path in each.products}
    return objects.union(path for path in records if f"{os.path.dirname(path)}/" in folders)


def _are_untouched(paths: Iterable[str], touched: set[str]) -> bool:
    return all(path not in touched and os.path.lexists(path) for path in paths)
