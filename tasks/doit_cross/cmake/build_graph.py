"""The build tool's rules, joined with what each was seen to read and write."""

import bisect
import sys
from array import array
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator

from msgspec import Struct

from doit_cross.cmake.branches import Branch
from doit_cross.cmake.rules import Rule
from doit_cross.observe.logs import ObservedJob


class Snapshot(Struct, kw_only=True):
    """The state of everything that the build read and wrote, when the build tool last stopped."""

    inputs: dict[str, str] = {}
    """The state of each input, by its key. See `observe/inputs.py`."""
    outputs: dict[str, str] = {}
    """The digest of each output, by its absolute path."""
    rules: str = ""
    """One digest for the build tool's own files."""
    targets: list[str] = []
    """The targets that were built since anything last changed."""
    forced: list[Rule] = []
    """The rules that the build tool must run, whatever their mtimes say."""
    guarded: list[str] = []
    """The generated files whose hand edits the build must not overwrite."""
    uncached: dict[str, str] = {}
    """The rules that start over in the next run, each with the reason."""
    always_run: list[str] = []
    """The rules of the last build that have no output, and so run every time."""
    is_complete: bool = False
    """Whether the build tool can have no reason of its own to run a rule again, for any target."""
    always_run_targets: list[str] = []
    """Where only rules that always run keep it from being complete, the targets that they belong to."""
    needs_whole_build: bool = False
    """Whether running those targets alone was in vain since anything last changed, because they led to more work."""
    never_settles: bool = False
    """Whether those rules caused more work in the last build that had no other cause, as a time stamp does."""
    strays: list[str] = []
    """The files that rules which could not be watched may have written."""
    failed_inputs: dict[str, str] = {}
    """After a failure, the inputs of the commands that wrote no output, for `--watch`."""
    branches: list[Branch] = []
    """The git branches that the rules' clones follow."""
    is_unwatched: bool = False
    """Whether it was built on a host where nothing could be watched."""
    writes_outside: bool | None = None
    """Whether a project's command has left a file outside our own folder. None before these rules were built."""


class InnerCompile(Struct, array_like=True, gc=False):
    """One compile of a nested build."""

    inputs: bytes
    """Packed as in `LastRun`, but with the files that the rule made itself."""
    products: tuple[str, ...]


class NestedBuild(Struct, array_like=True):
    """What is known of a build inside one rule. See `nested_builds.py`."""

    compiles: list[InnerCompile] = []
    local: bytes = b""
    """The inputs that matter only to the compiles and links that used them, packed."""
    awaited: tuple[str, ...] = ()
    """The files that were removed while objects stayed, until the rule has made them again."""


class LastRun(Struct, array_like=True, gc=False):
    """The inputs and extra outputs of a rule's last run."""

    inputs: bytes = b""
    """The starts and ends of ranges in `BuildGraph.keys`, packed. Compiles share long runs of headers."""
    byproducts: tuple[str, ...] = ()
    """The files that the rule wrote besides the outputs that the build tool knows of."""
    updated: tuple[str, ...] = ()
    """The files outside our own folder that the rule changed in place."""
    is_remote: bool = False
    """Whether it is a compile that used the network. Another process may then have read its headers."""
    nested: NestedBuild | None = None


class BuildGraph(Struct):
    """The rules and their last runs, by rule name. The graph is large, so it is read only when there is work."""

    rules: dict[str, Rule] = {}
    runs: dict[str, LastRun] = {}
    """The last run of each rule. A rule is missing if it never ran, or has not run since it went stale."""
    forced: set[str] = set()
    """The stale rules whose outputs we may not remove."""
    suppliers: set[str] = set()
    """The custom rules whose byproducts we removed, though a compile or link had read them."""
    keys: list[str] = []

    def __post_init__(self) -> None:
        """Share one string for each name and path, where decoding made several. The log reader shares them too."""
        self.keys = list(map(sys.intern, self.keys))
        for rule in self.rules.values():
            rule.outputs, rule.inputs = tuple(map(sys.intern, rule.outputs)), tuple(map(sys.intern, rule.inputs))
        self.rules = {rule.name: rule for rule in self.rules.values()}
        self.runs = {name: self.runs[name] for name in self.rules if name in self.runs}

    def readers(self, keys: Collection[str]) -> set[str]:
        """Return the rules that used any of these inputs."""
        has_any = self.has_any(keys)
        return {name for name, run in self.runs.items() if has_any(run.inputs)} if keys else set()

    def has_any(self, keys: Collection[str]) -> Callable[[bytes], bool]:
        """Return a test of whether packed inputs hold any of these keys."""
        indexes = [index for index, key in enumerate(self.keys) if key in keys] if keys else []
        return lambda packed: bool(indexes) and _has_any(_bounds(packed), indexes)

    def inputs(self, runs: Iterable[LastRun]) -> set[str]:
        return self.unpacked(run.inputs for run in runs)

    def unpacked(self, packed: Iterable[bytes]) -> set[str]:
        ranges: set[tuple[int, int]] = set()
        for bounds in map(_bounds, packed):
            ranges.update(zip(bounds[::2], bounds[1::2], strict=True))
        found, done = set[str](), 0
        for start, end in sorted(ranges):
            found.update(self.keys[max(start, done) : end])
            done = max(done, end)
        return found

    def products(self, name: str) -> list[str]:
        """Return a rule's outputs and byproducts."""
        run = self.runs.get(name)
        return [*self.rules[name].outputs, *(run.byproducts if run else ())]

    def all_products(self) -> Iterator[str]:
        return (path for name in self.rules for path in self.products(name))

    def binaries(self) -> set[str]:
        """Return the files that are compiled or linked."""
        return {path for rule in self.rules.values() if not rule.is_custom for path in rule.outputs}

    def targets_needing(self, paths: set[str]) -> list[str]:
        """Return the targets whose rules make or declare these files, or none unless all are custom commands."""
        rules = (rule for rule in self.rules.values() if not paths.isdisjoint((*rule.outputs, *rule.inputs)))
        owners = [rule.targets for rule in rules]
        return sorted(set[str]().union(*owners)) if all(owners) else []

    def replace_rules(self, new: Iterable[Rule]) -> tuple[set[str], set[str]]:
        """Replace the rules. Return the names of the changed ones, and the products of the changed and dropped ones.

        A rule that takes over such a product counts as changed. A linker would write through a link in its place.
        """
        rules = {rule.name: rule for rule in new}
        changed = {name for name, rule in self.rules.items() if rules.get(name) != rule}
        made = {path for name in changed & self.runs.keys() for path in self.products(name)}
        self.rules, self.forced = rules, self.forced & rules.keys()
        self.runs = {name: run for name, run in self.runs.items() if name in rules}
        heirs = {name for name, rule in rules.items() if not made.isdisjoint(rule.outputs)}
        return (changed & rules.keys()) | heirs, made

    def producers(self) -> dict[str, list[str]]:
        """Return the rules that write each file."""
        found = defaultdict(list)
        for name in self.rules:
            for path in self.products(name):
                found[path].append(name)
        return dict(found)


class JobMatcher:
    """An index that finds the rules that a watched job ran for, and packs the job's inputs for the graph."""

    def __init__(self, graph: BuildGraph) -> None:
        self._graph = graph
        self._indexes = {key: index for index, key in enumerate(graph.keys)}
        self._by_job: dict[str, list[Rule]] = defaultdict(list)
        self._by_output: dict[str, Rule] = {}
        for rule in graph.rules.values():
            if rule.job:
                self._by_job[rule.job].append(rule)
            else:
                self._by_output.update(dict.fromkeys(rule.outputs, rule))

    def rules_of(self, job: ObservedJob) -> list[Rule]:
        if job.name in self._by_job:
            return self._by_job[job.name]
        found = {rule.name: rule for path in job.written if (rule := self._by_output.get(path))}
        # A POST_BUILD command may write what another rule linked.
        named = [rule for rule in found.values() if f"-o {rule.name}" in job.name]
        return named or list(found.values())

    def pack(self, keys: Iterable[str]) -> bytes:
        """Return input keys as `LastRun.inputs` holds them. `BuildGraph.keys` gains any new keys."""
        keys = set(keys)
        for key in sorted(keys.difference(self._indexes)):
            self._indexes[key] = len(self._graph.keys)
            self._graph.keys.append(key)
        indexes = set(map(self._indexes.__getitem__, keys))
        return array("I", sorted(indexes ^ {index + 1 for index in indexes})).tobytes()


def _bounds(packed: bytes) -> memoryview:
    return memoryview(packed).cast("I")


def _has_any(bounds: memoryview, indexes: list[int]) -> bool:
    """Return whether a range holds one of the sorted indexes. It searches for each item of the shorter sequence."""
    if len(indexes) < len(bounds):
        return any(bisect.bisect_right(bounds, index) % 2 for index in indexes)
    places = [bisect.bisect_left(indexes, bound) for bound in bounds]
    return places[::2] != places[1::2]
