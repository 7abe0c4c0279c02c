"""Removing what stale rules made, so that the build tool runs them again as it would in a clean build."""

import functools
import os
from collections.abc import Collection, Iterable, Mapping

from msgspec.structs import replace

from doit_cross.cmake.build_graph import BuildGraph, NestedBuild
from doit_cross.cmake.configured import load_configure_record
from doit_cross.cmake.inventory import Inventory
from doit_cross.cmake.nested_builds import runs_build_tool, spared_files
from doit_cross.cmake.unwatched import is_external_step
from doit_cross.config.resolved import Build
from doit_cross.observe.inputs import CONTENT
from doit_cross.state.ownership import Claim, claims
from doit_cross.state.session import Session
from doit_cross.system.files import display_path, resolve


class RuleCleaner:
    """The cleaner for one pass of the build tool.

    It removes stale rules' products, and forces the rules whose outputs must stay.
    """

    def __init__(self, session: Session, build: Build, graph: BuildGraph, inventory: Inventory) -> None:
        self.graph, self.inventory, self.build = graph, inventory, build
        self._session = session
        self.configured = load_configure_record(session, build)
        self.removed: set[str] = set()
        self.aged: set[str] = set()
        self.started_over: set[str] = set()
        """The rules that had run, and were found stale."""
        self.generators: set[str] = set()
        """The stale rules that write `cmake.source_outputs`. They run first, and may write the same text again."""
        self._source_outputs = {str(resolve(build.root, name)) for name in build.settings.cmake.source_outputs}
        self.updated_before = {name: run.updated for name, run in graph.runs.items() if run.updated}
        self._old_binaries = graph.binaries()

    def remove(
        self,
        stale: set[str],
        spared: Mapping[str, NestedBuild],
        orphans: Collection[str] = (),
        *,
        all_readers: bool = False,
    ) -> dict[str, Claim]:
        """Remove the products of stale rules, and the `orphans`, which no rule makes. Return the orphans that stay.

        A compile or link that reads a removed output is stale too, and with `all_readers` so is a custom command.
        `spared` has the parts of stale rules' nested builds that stay.
        """
        graph = self.graph
        kept = {path for name, nested in spared.items() for path in spared_files(graph, name, nested)}
        stale = stale.union(*map(self._installs_of, spared)) & graph.rules.keys()
        stale = self._with_dependents(stale, kept, all_readers)
        graph.suppliers = (graph.suppliers & graph.rules.keys()).union(filter(self._supplies_compiles, stale))
        outputs = {path for name in stale for path in graph.rules[name].outputs}
        others = {*orphans, *(path for name in stale for path in graph.products(name))} - kept
        to_remove = set(filter(os.path.lexists, outputs.union(p for p in others if not self.configured.owns(p))))
        left = self.inventory.remove(to_remove, self._old_binaries | graph.binaries())
        self.removed |= to_remove - left.keys()
        runs = (run for name in stale if (run := graph.runs.get(name)) and not left.keys().isdisjoint(run.byproducts))
        self.age(path for run in runs if runs_build_tool(graph, run) for path in run.byproducts if path in left)
        for name in stale:
            rule, has_run = graph.rules[name], name in graph.runs
            if nested := spared.get(name):
                run = graph.runs[name]
                awaited = {*nested.awaited, *(path for path in run.byproducts if not os.path.lexists(path))}
                graph.runs[name] = replace(run, nested=replace(nested, awaited=tuple(sorted(awaited))))
            else:
                graph.runs.pop(name, None)
            self.started_over.update([name] if has_run else [])
            # A checked-in output of a rule that we never saw run is left to the build tool.
            is_checked_in = rule.is_custom and not has_run and self._may_be_checked_in(rule.outputs[0])
            if all(map(os.path.lexists, rule.outputs)) and not is_checked_in:
                graph.forced.add(name)
        return {path: claim for path, claim in left.items() if path in orphans and not os.path.isdir(path)}

    def age(self, paths: Iterable[str]) -> None:
        """Have a nested build make its files among the sources again. We may not remove those."""
        files = [path for path in paths if os.path.isfile(path) and not os.path.islink(path)]
        known = self.inventory.sources.digests() if files else {}
        made = {path: known[path] for path in files if path in known and not self.configured.owns(path)}
        for path in made.keys() - claims(self._session, made, made).keys():
            os.utime(path, (1, 1))
            self.aged.add(path)

    def repeat(self, names: Collection[str]) -> None:
        """Have unwatched rules run again. Their readers stay fresh, unless the new outputs turn out to differ."""
        graph = self.graph
        kept = {name for name in names if is_external_step(graph.rules[name])}  # its outputs may be another step's
        products = {path for name in names if name not in kept for path in graph.products(name)}
        to_remove = {path for path in products if os.path.lexists(path) and not self.configured.owns(path)}
        self.removed |= to_remove - self.inventory.remove(to_remove, graph.binaries()).keys()
        graph.forced.update(name for name in names if all(map(os.path.lexists, graph.rules[name].outputs)))

    def guarded(self) -> list[str]:
        """Return the generated files outside our own folder, which a user may edit by hand."""
        paths = {*self.graph.all_products(), *(path for run in self.graph.runs.values() for path in run.updated)}
        return sorted(path for path in paths - self.graph.binaries() if not self.inventory.is_in_own_folder(path))

    def generated(self) -> dict[str, list[str]]:
        """Return the files in our own folder that only custom commands wrote, each with the targets that make it."""
        found = {}
        for path, names in self.graph.producers().items():
            owners = [self.graph.rules[name].targets for name in names]
            if all(owners) and self.inventory.is_in_own_folder(path) and os.path.isfile(path):
                found[path] = sorted(set[str]().union(*owners))
        return {path: targets for path, targets in found.items() if not self.configured.owns(path)}

    def _may_be_checked_in(self, path: str) -> bool:
        return self.inventory.is_among_sources(path) and path not in self._written_by_any_variant

    @functools.cached_property
    def _written_by_any_variant(self) -> Collection[str]:
        return self.inventory.sources.digests().keys()

    def _supplies_compiles(self, name: str) -> bool:
        graph = self.graph
        byproducts = graph.runs[name].byproducts if name in graph.runs and graph.rules[name].is_custom else ()
        readers = graph.readers({CONTENT + display_path(path, self.build.root) for path in byproducts})
        return any(not graph.rules[each].is_custom for each in readers)

    def _installs_of(self, name: str) -> set[str]:
        """Return the next steps of a nested build. Their old copies would cost a second pass, and newer headers."""
        graph, root = self.graph, self.build.root
        own = graph.rules[name].outputs
        readers = graph.readers({CONTENT + display_path(path, root) for path in graph.runs[name].byproducts})
        return {each for each in readers if graph.rules[each].is_custom and set(own) & set(graph.rules[each].inputs)}

    def _with_dependents(self, waiting: set[str], kept: set[str], all_readers: bool) -> set[str]:
        """Add the rules that are sure to run after these. Their byproducts must be gone before they do."""
        graph, stale = self.graph, set[str]()
        producers = graph.producers() if waiting else {}
        while waiting:
            stale |= waiting
            products = {path for name in waiting for path in graph.products(name)} - kept
            products = {path for path in products if not os.path.isdir(path)}
            outputs = products if all_readers else {path for name in waiting for path in graph.rules[name].outputs}
            if not all_readers:
                self.generators.update(name for name in waiting if self._source_outputs & {*graph.products(name)})
                outputs -= self._source_outputs
            readers = graph.readers({CONTENT + display_path(path, self.build.root) for path in outputs})
            following = {name for name in readers if all_readers or not graph.rules[name].is_custom}
            shared = (path for path in products if self.inventory.is_inside(path) and not self.configured.owns(path))
            following.update(name for path in shared for name in producers[path] if name in graph.runs)
            waiting = following - stale
        return stale
