"""Content checks on top of Ninja's and Make's mtime checks.

The build tool misses an edit under an old mtime, a damaged output, and every input that the project did not declare.
So each rule is watched as it runs. Before the next build, the outputs of the rules that have gone stale are removed.
The build tool still decides what to run.
"""

import contextlib
import functools
import gc
import glob
import os
import time
from collections.abc import Callable, Iterable, Mapping
from typing import Literal, NamedTuple

from doit_cross.cmake.branches import Servers
from doit_cross.cmake.build_graph import BuildGraph, JobMatcher, Snapshot
from doit_cross.cmake.build_recorder import UNFINISHED, BuildRecorder
from doit_cross.cmake.build_tools import build_tool
from doit_cross.cmake.codemodel import GENERATED, require_codemodel
from doit_cross.cmake.inventory import Inventory, is_hidden_from_listings
from doit_cross.cmake.nested_builds import changed_keys, is_object, spared
from doit_cross.cmake.rule_cleaner import RuleCleaner
from doit_cross.cmake.source_outputs import SourceOutputs
from doit_cross.cmake.unwatched import Repeats
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed
from doit_cross.observe.inputs import CHANGED_IN_USE, CONTENT, InputStates
from doit_cross.observe.logs import LogReader
from doit_cross.observe.watcher import HostTools, Watcher
from doit_cross.state.digests import ABSENT, StatKey, stat_key
from doit_cross.state.ownership import report_left_files
from doit_cross.state.session import Session
from doit_cross.state.signature import differences, fingerprint
from doit_cross.state.store import Store
from doit_cross.system.files import display_path, resolve
from doit_cross.system.version_control import committed

_SNAPSHOTS, _GRAPHS = "snapshots", "graphs"
_MANY_RULES = 5000
INSTALL_ALWAYS = {"CMAKE_INSTALL_ALWAYS": "1"}


def forget_build(store: Store, variant_name: str) -> None:
    for kind in (_SNAPSHOTS, _GRAPHS):
        store.remove(kind, variant_name)


def load_snapshot(store: Store, variant_name: str) -> Snapshot:
    return store.read(_SNAPSHOTS, variant_name, Snapshot) or Snapshot()


class BuildCommands(NamedTuple):
    """The ways to start the build tool, in the order in which a pass uses them. Each takes the watcher's launcher."""

    alone: Callable[[Command], None] | None
    """Runs only the targets that always run. None where that cannot be enough."""
    ahead: Callable[[Command, list[str]], None]
    """Builds these goals of the build tool's."""
    wanted: Callable[[], set[str]]
    """Returns the targets that the run needs, with all that they depend on."""
    first: Callable[[Command, set[str]], None]
    """Builds those of the given targets that the run needs. They remake files that compiles read."""
    rest: Callable[[Command], Iterable[list[str]]]
    """Builds the run's targets, and yields each batch once it is built."""


class PassResult(NamedTuple):
    """What one pass of the build tool came to."""

    did_work: bool = False
    """Whether an output changed, or a rule ran other than those that always do."""
    needs_another: bool = False
    """Whether the build changed a file too late for a rule that reads it."""


_Ending = Literal["failed", "built", "quiet", "enough"]
"""How a pass ended. After "quiet" and "enough", the targets that always run were run alone, and wrote nothing or
nothing that a rule reads."""


class _Pass(NamedTuple):
    """The facts about a pass that has ended, from which it is recorded."""

    began: int
    is_first: bool
    is_shared: bool
    cleaner: RuleCleaner | None
    """What removed the stale rules' files. None if nothing had changed."""
    tried_alone: bool
    built: list[str]
    ending: _Ending


class ContentTracker:
    """The tracker of one variant's build. It says what changed, and wraps each pass of the build tool."""

    def __init__(self, session: Session, build: Build, env: Mapping[str, str]) -> None:
        self._session, self._build = session, build
        self._tool = build_tool(build.settings.cmake.generator)
        self._states = InputStates(session, env, is_hidden_from_listings)
        self._watcher = Watcher(session, f"ninja.{build.name}", build.folder)
        self._inventory = Inventory(session, build)
        self.sources = SourceOutputs(session, build)
        self.snapshot = load_snapshot(session.store, build.name)
        self.may_pass_now = False
        """Whether the last pass may have failed only because a nested build's objects stayed. They are gone now."""

    @functools.cached_property
    def graph(self) -> BuildGraph:
        graph = self._session.store.read(_GRAPHS, self._build.name, BuildGraph)
        if graph is None or not self.snapshot.rules:  # neither is of use without the other
            graph, self.snapshot = BuildGraph(), Snapshot()
        return graph

    def changes(self, *, is_first_pass: bool = True) -> list[str]:
        """Return what differs from the snapshot. This changes nothing."""
        snapshot, root = self.snapshot, self._build.root
        if not snapshot.rules:
            return ["it has not been built"]
        if self._watcher.folder.exists():
            return ["the last build was cut short"]
        if self._can_be_watched_now():
            return ["it was built unwatched"]
        stored = self.sources.displaced(snapshot).keys()  # these are put back before a build
        inputs = {key: state for key, state in snapshot.inputs.items() if self._states.path(key) not in stored}
        now = self._session.digests.of_all(snapshot.outputs.keys() - stored)
        damaged = sorted(path for path in now if now[path] != snapshot.outputs[path])
        reasons = differences(*({display_path(p, root): side[p] for p in damaged} for side in (snapshot.outputs, now)))
        reasons = self._states.changes(inputs) + reasons
        reasons += ["the build rules changed"] if self.has_new_rules() else []
        if is_first_pass:
            reasons += (f"{display_path(name, root)} is not cached: {why}" for name, why in snapshot.uncached.items())
            reasons = reasons or self._session.service(Servers).changes(self._build, snapshot.branches)
        return list(dict.fromkeys(reasons))

    def has_new_rules(self) -> bool:
        return self._rules_digest() != self.snapshot.rules

    def writes_sources(self) -> bool:
        """Return whether the build was seen to write in the source tree, or has a new rule that says it will."""
        is_new = self.has_new_rules()
        declared = [path for rule in self._tool.rules(self._build.folder) for path in rule.outputs] if is_new else []
        return bool(self.sources.of(self.snapshot) or self.sources.among(declared))

    def run_pass(self, commands: BuildCommands, *, has_changes: bool, is_first: bool, is_shared: bool) -> PassResult:
        """Remove the stale rules' outputs, start the build tool, and record what it did, however it ends.

        With `is_shared`, other variants may be building too, so a file that it writes in the source tree is made again.
        """
        began, built = time.time_ns(), list[str]()
        with contextlib.ExitStack() as same_text:
            cleaner, repeats = None, self._repeats(commands) if has_changes and is_first else None
            restore_times = self._session.digests.mtime_keeper(self._remade_by(repeats.names) if repeats else ())
            if has_changes:
                # If one of `cmake.source_outputs` comes back with the same text, nothing is compiled for it.
                declared = (resolve(self._build.root, name) for name in self._build.settings.cmake.source_outputs)
                same_text.enter_context(self._session.digests.keeping_mtimes(declared))
                cleaner = self._clean_stale_rules(is_first, repeats)
            generators = self._generators(cleaner) if has_changes or not is_first else set()
            env = self._tool.prepare(self._build.folder, self.snapshot.forced)
            if self.snapshot.writes_outside is not False:
                # CMake misses a file that is made twice within a second, and only in our own folder can we remove its
                # installed copy. The price is a new mtime for each installed header.
                env |= INSTALL_ALWAYS
            with (
                self._inventory.guarded(self.snapshot.guarded),
                self._watcher.watching(self._states.env, jobs_below=self._tool.JOBS_BELOW, main_job=False) as watching,
            ):
                launcher = Command(watching.argv, env=watching.env | env)
                ending: _Ending = "failed"
                try:
                    ending = self._run_alone(commands.alone, launcher) if commands.alone else "failed"
                    if ending == "failed":
                        for goals in repeats.batches(self.graph) if repeats else ():
                            commands.ahead(launcher, goals)
                            restore_times()
                        commands.first(launcher, generators)
                        same_text.close()
                        for batch in commands.rest(launcher):
                            built += batch
                        ending = "built"
                finally:
                    restore_times()
                    result = self._record(
                        _Pass(began, is_first, is_shared, cleaner, bool(commands.alone), built, ending)
                    )
                    self._watcher.clear()
        return result

    def _can_be_watched_now(self) -> bool:
        return self.snapshot.is_unwatched and not self._session.service(HostTools).problem

    def _repeats(self, commands: BuildCommands) -> Repeats | None:
        if not self.snapshot.is_unwatched or self._can_be_watched_now():
            return None
        codemodel = require_codemodel(self._session.store, self._build.name)
        rules = (rule for name, rule in self.graph.rules.items() if name in self.snapshot.uncached)
        return Repeats(self._build, codemodel, rules, commands.wanted())

    def _remade_by(self, repeated: set[str]) -> set[str]:
        """Return the files that these rules may write, declared or not, and that other rules read."""
        if not repeated:
            return set()
        read = {self._states.path(key) for key in self.snapshot.inputs if key[0] == CONTENT}
        undeclared = read.difference(self.graph.producers()) & self._inventory.files()
        return set(filter(os.path.isfile, undeclared.union(*map(self.graph.products, repeated))))

    def _generators(self, cleaner: RuleCleaner | None) -> set[str]:
        """Return the targets to build first. A project may lack the dependency on them, and have passed by luck."""
        done = {name for name, run in self.graph.runs.items() if not (run.nested and run.nested.awaited)}
        names = self.graph.suppliers.intersection(self.graph.rules) - done
        if cleaner:
            names |= cleaner.generators
        return {target for name in names for target in self.graph.rules[name].targets}

    def _run_alone(self, run: Callable[[Command], None], launcher: Command) -> _Ending:
        """Run the targets that always run. It has "failed" if the whole build must follow.

        A file that is only touched counts: projects do that to have `__DATE__` compiled, or CMake run, again.
        """
        before = self.snapshot
        read = {self._states.path(key) for key in before.inputs if key[0] == CONTENT}
        read.update(require_codemodel(self._session.store, self._build.name).inputs)
        read.update(self._tool.rule_files(self._build.folder))
        stats = {path: _stat_key(path) for path in read.union(before.outputs)}
        try:
            run(launcher)
        except Failed:  # perhaps for want of a rule that the whole build runs in between
            return "failed"
        touched = {path for path, old in stats.items() if _stat_key(path) != old}
        if touched & read or not self._session.digests.of_all(touched).items() <= before.outputs.items():
            return "failed"
        jobs = LogReader(self._watcher, self._states, [self._build.folder]).jobs()
        if touched or any(job.written or job.deleted or job.unwatched for job in jobs) or self._watcher.incomplete:
            return "enough"
        return "quiet"

    def _clean_stale_rules(self, is_first_pass: bool, repeats: Repeats | None) -> RuleCleaner:
        cleaner = RuleCleaner(self._session, self._build, self.graph, self._inventory)
        graph, snapshot, was_killed = self.graph, self.snapshot, self._watcher.folder.exists()
        uncached = snapshot.uncached if is_first_pass and not repeats else {}
        stale = {name for name, why in uncached.items() if why != UNFINISHED}
        orphans = set(snapshot.strays) if is_first_pass else set()
        starts_over = self._can_be_watched_now()
        if starts_over:
            stale |= graph.runs.keys()
        if was_killed:
            stale |= self._recover(cleaner)
        if was_killed and snapshot.is_unwatched:  # any of these may have made the files that are removed next
            stale.update(name for name in graph.runs if not graph.rules[name].is_compile)
        if was_killed or starts_over or not snapshot.rules:
            orphans |= self._inventory.files()
        if not snapshot.rules:  # it is not known what these were made from
            cleaner.age(filter(is_object, self._inventory.sources.digests()))
        if (rules := self._rules_digest()) != snapshot.rules:
            changed, dropped = graph.replace_rules(self._tool.rules(self._build.folder))
            stale, orphans = stale | changed, orphans | dropped
        outdated = self._session.service(Servers).outdated(self._build, snapshot.branches) if is_first_pass else ()
        # Cloning again deletes the folder, so any other is left to the project's own update step.
        given_up = [branch for branch in outdated if self._inventory.is_in_own_folder(branch.clone)]
        stale.update(branch.rule for branch in given_up)
        producers = graph.producers()
        inputs, outputs = self._states.of(snapshot.inputs), self._session.digests.of_all(producers)
        moved, edits = changed_keys(snapshot.inputs, inputs, [k for k in inputs if inputs[k] != snapshot.inputs[k]])
        stale |= graph.readers(moved)
        edited = set(self._inventory.sources.edited(snapshot.guarded))
        edited -= committed(edited)
        differing = {path for path in outputs if outputs[path] != snapshot.outputs.get(path, ABSENT)}
        declared = self._declared_leftovers()
        stale.update(name for path in (differing - edited) | declared for name in producers.get(path, ()))
        # Without an edit, a rule that failed gets a clean start.
        affected = graph.readers(edits) | uncached.keys()
        parts = {name: spared(graph, name, edits, str(self._build.root)) for name in affected - stale if edits}
        staying = {name: nested for name, nested in parts.items() if nested}
        left = cleaner.remove(stale | affected, staying, (orphans | declared) - producers.keys())
        cleaner.repeat(repeats.names & graph.runs.keys() if repeats else ())
        report_left_files(self._session, left, "the build no longer makes it")
        report_left_files(self._session, dict.fromkeys(edited & differing, "edited"), "a clean build may overwrite it")
        self.snapshot = Snapshot(
            inputs=inputs,
            outputs=self._session.digests.of_all(graph.all_products()),
            rules=rules,
            forced=[graph.rules[name] for name in sorted(graph.forced | cleaner.started_over)],
            guarded=cleaner.guarded(),
            uncached=snapshot.uncached,
            never_settles=snapshot.never_settles,
            is_unwatched=snapshot.is_unwatched,
            writes_outside=snapshot.writes_outside or (snapshot.writes_outside if rules == snapshot.rules else None),
            strays=[] if is_first_pass else snapshot.strays,
            branches=[branch for branch in snapshot.branches if branch not in given_up],
        )
        return cleaner

    def _recover(self, cleaner: RuleCleaner) -> set[str]:
        """Record what a build that was killed wrote, so that it can be removed. Return the rules that it started."""
        jobs, created, updated = LogReader(self._watcher, self._states, [self._build.folder]).recover()
        self._inventory.add(created, updated)
        cleaner.age(created)
        matcher = JobMatcher(self.graph)
        return {rule.name for job in jobs for rule in matcher.rules_of(job)}

    def _declared_leftovers(self) -> set[str]:
        root = self._build.root
        patterns = (display_path(pattern, root) for pattern in self._build.settings.cmake.stale_outputs)
        return {str(resolve(root, p)) for each in patterns for p in glob.glob(each, root_dir=root, recursive=True)}

    def _record(self, ended: _Pass) -> PassResult:
        if ended.ending == "quiet":
            return PassResult()
        before, store, name, cleaner = self.snapshot, self._session.store, self._build.name, ended.cleaner
        changed = {
            path for path, now in self._session.digests.of_all(before.outputs).items() if now != before.outputs[path]
        }
        targets = sorted({*before.targets, *ended.built})
        has_cause = cleaner or targets != before.targets
        has_run = changed or any(self._watcher.logs()) or self._watcher.incomplete
        if not (has_cause or has_run or before.always_run):
            return PassResult()
        old_runs = dict(self.graph.runs)
        if self.snapshot is not before:  # the graph was damaged, so the next build starts over
            forget_build(store, name)
            return PassResult(did_work=bool(changed))
        pass_cleaner = cleaner or RuleCleaner(self._session, self._build, self.graph, self._inventory)
        recorder = BuildRecorder(pass_cleaner, self._watcher, self._states)
        whole = ended.built or (before.targets if ended.ending == "enough" else ())
        built = require_codemodel(store, name).built_by(whole) if self._watcher.problem else set()
        after = recorder.record(before, changed, ended.began, built, has_passed=ended.ending != "failed")
        result = PassResult(bool(changed or recorder.ran.difference(after.always_run)), recorder.needs_another_pass)
        self.may_pass_now = recorder.may_pass_now
        del recorder, changed, has_run  # storing a large graph is the peak of memory
        if len(self.graph.rules) > _MANY_RULES:
            gc.collect()  # the log reader's caches refer back to it
        after.never_settles = bool(after.always_run) and (before.never_settles if has_cause else result.did_work)
        after.needs_whole_build = before.needs_whole_build or (ended.tried_alone and ended.ending != "enough")
        if old_runs.keys() - self.graph.runs.keys():  # it made a rule stale, which may belong to an earlier target
            targets = sorted(set(ended.built))
        after.rules, after.targets = self._rules_digest(), [] if result.needs_another else targets
        if not ended.is_first:
            after.uncached = before.uncached | after.uncached
        for path in self.sources.of(after) if ended.is_shared else ():
            after.outputs[path] = after.inputs[CONTENT + display_path(path, self._build.root)] = CHANGED_IN_USE
        self.snapshot = after
        if cleaner or after != before or self.graph.runs != old_runs:
            store.remove(_SNAPSHOTS, name)  # a kill between the two writes must not leave a pair that disagrees
            store.write(_GRAPHS, name, self.graph, only_here=True)
            store.write(GENERATED, name, pass_cleaner.generated(), only_here=True)
            store.write(_SNAPSHOTS, name, after, only_here=True)
        return result

    def _rules_digest(self) -> str:
        return fingerprint(self._session.digests.of_all(self._tool.rule_files(self._build.folder)))


def _stat_key(path: str) -> StatKey | None:
    try:
        return stat_key(os.stat(path))
    except OSError:
        return None
