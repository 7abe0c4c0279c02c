"""Recording what one pass of the build tool did in the build graph."""

import os
import re
from collections.abc import Collection

from doit_cross.cmake import unwatched
from doit_cross.cmake.branches import Branch, clones_in, followed_in
from doit_cross.cmake.build_graph import JobMatcher, LastRun, NestedBuild, Snapshot
from doit_cross.cmake.codemodel import require_codemodel
from doit_cross.cmake.nested_builds import NestedRun, changed_keys, spared, was_unaffected
from doit_cross.cmake.rule_cleaner import RuleCleaner
from doit_cross.cmake.rules import Rule
from doit_cross.observe.inputs import (
    CHANGED_IN_USE,
    CONTENT,
    EXISTENCE,
    LISTING,
    MODIFIED,
    PATH_KINDS,
    VARIABLE,
    InputStates,
)
from doit_cross.observe.logs import LogReader, ObservedJob
from doit_cross.observe.watcher import Watcher
from doit_cross.state.digests import ABSENT
from doit_cross.system.files import changed_since, display_path

UNFINISHED = "it did not finish"
_SEARCH_PATH = VARIABLE + "PATH"
_NETWORK_SETTINGS = re.compile(
    rf"[{PATH_KINDS}]/etc/(hosts|(resolv|host|nsswitch|gai)\.conf|(ssl|pki)(/.*)?)"
    rf"|{VARIABLE}(?i:\w+_proxy|SSH_AUTH_SOCK)"
)


class BuildRecorder:
    """The recorder of one pass, which reads its logs, updates the graph and takes the new snapshot."""

    def __init__(self, cleaner: RuleCleaner, watcher: Watcher, states: InputStates) -> None:
        self._cleaner, self._graph, self._inventory = cleaner, cleaner.graph, cleaner.inventory
        self._watcher, self._states = watcher, states
        self._reader = LogReader(watcher, states, [cleaner.build.folder])
        self._old_runs = dict(self._graph.runs)
        self.ran: set[str] = set()
        self._uncached: dict[str, str] = {}
        self._with_leftovers: dict[str, set[str]] = {}
        """The rules that ran while old byproducts of theirs existed, and did not write those again. Each comes with the
        inputs that it may have compared them with."""
        self._without_rule: set[str] = set()
        """The inputs of the jobs that match no rule, as a compile that failed does."""
        self._cloners: dict[str, str] = {}
        """For each clone that was made or fetched into, the rule that did it."""
        self._wrongly_spared: set[str] = set()
        """The rules whose nested builds did not make all again that we had removed."""
        self._has_passed = self._writes_outside = False
        self.needs_another_pass = False

    @property
    def may_pass_now(self) -> bool:
        return bool(self._wrongly_spared)

    def record(
        self, before: Snapshot, changed_outputs: set[str], began: int, built: Collection[str], *, has_passed: bool
    ) -> Snapshot:
        """Record each rule that ran, and return the new snapshot. `built` are the targets that were built whole."""
        graph, self._has_passed = self._graph, has_passed
        if self._watcher.problem:
            strays = self._record_unwatched(before, changed_outputs, began, built)
        else:
            strays = self._record_jobs(before, changed_outputs, began).union(before.strays)
        without_output = sorted(name for name in self.ran if not all(map(os.path.lexists, graph.rules[name].outputs)))
        if has_passed:
            graph.forced -= self.ran
        else:  # what a failed command left must not help it to pass next time
            self._uncached = {
                name: UNFINISHED for name in without_output if graph.runs[name].byproducts
            } | self._uncached
        # A rule may only touch its output, as ExternalProject does with its stamps, and no log shows that.
        self._reader.touched.update(path for name in self.ran for path in graph.rules[name].outputs)
        self._reader.touched |= self._cleaner.aged
        inputs = self._input_states(before, began)
        for key in inputs.keys() - graph.inputs(graph.runs.values()):
            del inputs[key]
        outputs = self._states.session.digests.of_all(graph.all_products())
        missing = {path for name in graph.runs for path in graph.rules[name].outputs if outputs[path] == ABSENT}
        is_local = not any(run.is_remote for run in graph.runs.values())
        return Snapshot(
            inputs=inputs,
            outputs=outputs,
            is_complete=is_local and not missing,
            always_run_targets=graph.targets_needing(missing) if has_passed and is_local and missing else [],
            forced=[graph.rules[name] for name in sorted(graph.forced)],
            guarded=self._cleaner.guarded(),
            uncached=self._uncached,
            always_run=without_output if has_passed else [],
            strays=sorted(strays),
            failed_inputs={} if has_passed else self._reader.states(self._without_rule, began),
            branches=self._branches(before.branches),
            is_unwatched=bool(self._watcher.problem),
            writes_outside=bool(before.writes_outside or self._writes_outside or self._watcher.incomplete),
        )

    def _branches(self, before: list[Branch]) -> list[Branch]:
        kept = {each.clone: each for each in before if each.rule in self._graph.rules}
        rules = self._cloners | {clone: each.rule for clone, each in kept.items() if clone in self._cloners}
        return [*(each for clone, each in kept.items() if clone not in rules), *followed_in(rules)]

    def _record_jobs(self, before: Snapshot, changed_outputs: set[str], began: int) -> set[str]:
        """Record the rules that ran and the files that they made. Return the files whose maker is unknown."""
        matcher, created, updated = JobMatcher(self._graph), set[str](), set[str]()
        for job in self._reader.jobs():
            if not (rules := [rule for rule in matcher.rules_of(job) if not _is_served(rule, job)]):
                self._without_rule |= job.inputs
            # lld opens its old output, to have it freed in the background.
            self._reader.count_as_created(job, (path for rule in rules if not rule.is_custom for path in rule.outputs))
            created |= job.created
            updated |= job.updated
            for rule in rules:
                self._record_rule(rule, job, matcher)
        if not self._watcher.incomplete:
            served = self._compiles_by_others(began)
            self._record_declared(served, matcher)
            created.update(path for rule in served for path in rule.outputs)
        unseen = self._record_unseen(changed_outputs, before)
        strays = self._inventory.written_since(began) - self._reader.touched if self._uncached else set()
        created.update(unseen, strays)
        self._inventory.add(created, updated)
        strays.difference_update(self._graph.producers() if strays else ())
        return {path for path in strays if not self._inventory.is_bookkeeping(path)}

    def _compiles_by_others(self, began: int) -> list[Rule]:
        """Return the compiles whose objects are new, though their own jobs were not seen to make them."""
        graph = self._graph
        others = (rule for name, rule in graph.rules.items() if rule.is_compile and name not in self.ran)
        others = (rule for rule in others if rule.name not in graph.runs or rule.outputs[0] not in self._reader.touched)
        return [rule for rule in others if changed_since(rule.outputs[0], began)]

    def _record_unwatched(
        self, before: Snapshot, changed_outputs: set[str], began: int, built: Collection[str]
    ) -> set[str]:
        """Record a pass on a host where nothing can be watched. Return the files to remove before the next build."""
        graph, inventory = self._graph, self._inventory
        written = changed_outputs | {path for path in before.outputs if changed_since(path, began)}
        ran = {name: rule for name, rule in graph.rules.items() if not written.isdisjoint(rule.outputs)}
        ran |= {rule.name: rule for rule in unwatched.due_without_output(graph, built)}
        self._record_declared(ran.values(), JobMatcher(graph))
        for name, rule in ran.items():
            if unwatched.is_repeated(rule) and all(map(os.path.lexists, rule.outputs)):  # else it always runs
                self._uncached[name] = self._watcher.problem
        self._uncached = {name: why for name, why in before.uncached.items() if name in graph.runs} | self._uncached
        new = {path for path in inventory.written_since(began) if not self._cleaner.configured.owns(path)}
        inventory.add(new.union(path for rule in ran.values() for path in changed_outputs.intersection(rule.outputs)))
        undeclared = {path for path in new.difference(graph.producers()) if not inventory.is_bookkeeping(path)}
        return unwatched.may_be_removed(graph, undeclared.union(before.strays), self._states.root)

    def _record_declared(self, rules: Collection[Rule], matcher: JobMatcher) -> None:
        """Record rules that ran unseen, by what the build tool knows of them."""
        if not rules:
            return
        build = self._cleaner.build
        codemodel = require_codemodel(self._states.session.store, build.name)
        for rule, job in unwatched.declared_jobs(build, codemodel, self._graph, self._reader.names, rules):
            self._record_rule(rule, job or ObservedJob(), matcher)
            self._reader.touched.update(rule.outputs)
            if job is None and self._watcher.problem:
                self._graph.runs[rule.name].is_remote = True  # only the build tool can tell whether it is stale
            elif job is None:
                self._uncached[rule.name] = "it was compiled unseen, and its compiler listed no headers"

    def _record_rule(self, rule: Rule, job: ObservedJob, matcher: JobMatcher) -> None:
        inventory, root = self._inventory, self._states.root
        updated = {path for path in job.updated if inventory.is_in_project(path)}
        updated = {path for path in updated if not inventory.is_in_own_folder(path)}
        # A file that it wrote before, and has now only compared with its new text, is still one that it writes.
        updated |= job.read.intersection(self._cleaner.updated_before.get(rule.name, ()))
        byproducts = {path for path in job.written - updated if inventory.is_in_project(path) and os.path.lexists(path)}
        if not rule.is_custom:
            byproducts = {path for path in byproducts if not inventory.is_bookkeeping(path)}
        keys = job.inputs_of_a_script() if rule.is_custom else set(job.inputs)
        keys.update(CONTENT + display_path(path, root) for path in rule.inputs)
        keys.discard(_SEARCH_PATH)  # the programs that were found on it count instead
        if job.used_network:  # a download is not repeated on another network
            keys = {key for key in keys if not _NETWORK_SETTINGS.fullmatch(key)}
        if (old := self._graph.runs.get(rule.name)) and old.byproducts:
            # It may have skipped work that was done before, even in this pass, and so have read and written less.
            left = {path for path in old.byproducts if os.path.lexists(path)}
            unwritten = {path for path in left - job.written if not os.path.isdir(path)}
            if (old.nested or unwritten) and rule.name in self._old_runs:
                # An install opens its old copy, but compares it with the original by the mtimes alone.
                may_compare = not old.nested and unwritten <= job.read
                others = {key for key in keys if key[0] != CONTENT}
                read = {CONTENT + display_path(path, root) for path in job.read}
                self._with_leftovers[rule.name] = others | read if may_compare else set()
            keys, byproducts = keys | self._graph.inputs([old]), byproducts | left
        own = (display_path(path, root) for path in (*rule.outputs, *byproducts))
        keys.difference_update(kind + name for name in own for kind in (CONTENT, EXISTENCE, LISTING))
        run = LastRun(matcher.pack(keys), tuple(sorted(byproducts.difference(rule.outputs))), tuple(sorted(updated)))
        run.is_remote = job.used_network and not rule.is_custom
        if not rule.is_compile and not self._writes_outside:
            outside = (path for path in job.written if not inventory.is_in_own_folder(path))
            self._writes_outside = bool(job.unwatched) or any(map(os.path.isfile, outside))
        if rule.is_custom:
            run.nested = self._nested_build(rule, job, set(run.byproducts), matcher)
        self._graph.runs[rule.name] = run
        self.ran.add(rule.name)
        for clone in clones_in(job.written):
            if clone not in self._cloners or f"{clone}/.git" in job.created:
                self._cloners[clone] = rule.name
        if job.unwatched:
            self._uncached[rule.name] = job.unwatched
        elif rule.is_custom and job.connected and job.ran_sccache:
            self._uncached[rule.name] = "sccache's server compiles for it, and cannot be watched"

    def _nested_build(self, rule: Rule, job: ObservedJob, made: set[str], matcher: JobMatcher) -> NestedBuild | None:
        old = self._graph.runs.get(rule.name)
        awaited = old.nested.awaited if old and old.nested else ()
        is_whole = all(map(os.path.lexists, awaited))
        has_finished = self._has_passed or all(map(os.path.lexists, rule.outputs)) or bool(awaited and is_whole)
        run = NestedRun(job, self._reader.parts(job), made, self._states.root)
        nested = run.recorded(old, self._graph, matcher, has_finished=has_finished)
        if not is_whole and (has_finished or not run.failed_by_itself):
            self._wrongly_spared.add(rule.name)
        if nested and is_whole:
            nested.awaited = ()
        return nested

    def _record_unseen(self, changed_outputs: set[str], before: Snapshot) -> set[str]:
        """Record the rules whose outputs changed though no log shows it, and return those outputs."""
        graph, touched = self._graph, self._reader.touched
        unseen = {path for path in changed_outputs - touched if os.path.isfile(path) and not os.path.islink(path)}
        # Outside our own folder the writer may as well be the user, or another variant.
        unseen = {path for path in unseen if self._watcher.incomplete or self._inventory.is_in_own_folder(path)}
        why = self._watcher.incomplete or "a process that cannot be watched, such as a server, wrote it"
        names = {name for name, rule in graph.rules.items() if not unseen.isdisjoint(rule.outputs)} if unseen else set()
        if self._watcher.incomplete:
            names |= before.uncached.keys() & graph.rules.keys()
        for name in names:
            graph.runs.setdefault(name, LastRun())
            self.ran.add(name)
            self._uncached.setdefault(name, why)
        return {path for name in names for path in graph.rules[name].outputs if path in unseen}

    def _input_states(self, before: Snapshot, began: int) -> dict[str, str]:
        """Return the state of every input, and remove the products of the rules that the build itself made stale."""
        graph = self._graph
        used = graph.inputs(graph.runs[name] for name in self.ran)
        states = self._reader.states(used, began, before.inputs)
        states |= self._states.of(graph.inputs(graph.runs.values()) - used)
        changed = {key for key, state in states.items() if before.inputs.get(key, state) != state}
        by_build = self._changed_by_build(changed)
        # An edit in mid-build keeps its old state here, so that the next run sees it.
        states |= {key: before.inputs[key] for key in changed - by_build if key not in used}
        states |= dict.fromkeys((changed - by_build) & used, CHANGED_IN_USE)
        stale = graph.readers(by_build) - self.ran
        outputs = {path for rule in graph.rules.values() for path in rule.outputs} if stale else set()
        for name in stale:
            # The build tool would have run it for an output that it declares, so it is outside this build's targets.
            paths = {self._states.path(key) for key in graph.inputs([graph.runs[name]]) & by_build}
            self.needs_another_pass |= not paths <= outputs.intersection(graph.rules[name].inputs) and any(
                os.path.lexists(path) or path not in outputs for path in paths
            )
        misled = {name for name, seen in self._with_leftovers.items() if self._was_misled(name, by_build - seen)}
        unclean = misled | self._wrongly_spared
        self.needs_another_pass |= bool(unclean)
        if stale or unclean:
            moved, edits = changed_keys(before.inputs, states, by_build)
            unseen = {name for name, why in self._uncached.items() if why != UNFINISHED}
            names = (stale | unclean) - self._wrongly_spared - unseen - graph.readers(moved)
            parts = {name: spared(graph, name, edits, self._states.root, self._reader.touched) for name in names}
            staying = {name: nested for name, nested in parts.items() if nested}
            self._cleaner.remove(stale | unclean, staying, all_readers=True)
        for name in self._wrongly_spared:
            self._uncached.pop(name, None)
        return states

    def _was_misled(self, name: str, changed: set[str]) -> bool:
        """Return whether a rule found files of its last run that these inputs may have gone into."""
        old = self._old_runs[name]
        changed = changed & self._graph.inputs([old])
        if changed and old.nested and old.nested.awaited:  # it found only objects
            return not was_unaffected(self._graph, name, changed, self._reader.touched)
        return bool(changed)

    def _changed_by_build(self, keys: set[str]) -> set[str]:
        """Return the inputs that the build or our own removals changed."""
        touched = self._reader.touched | self._cleaner.removed
        folders = set(map(os.path.dirname, touched))

        def is_touched(key: str) -> bool:
            path = self._states.path(key)
            places = folders if key[0] == LISTING else touched
            return self._inventory.is_in_own_folder(path) or path in places or os.path.realpath(path) in places

        return {key for key in keys if key[0] == MODIFIED or (key[0] in PATH_KINDS and is_touched(key))}


def _is_served(rule: Rule, job: ObservedJob) -> bool:
    """Return whether a compile's log may lack its own work, or hold that of others, because of a server."""
    return rule.is_compile and (rule.outputs[0] not in job.written or bool(job.bound) or job.ran_sccache)
