"""One watched run of CMake: removing what the last one wrote, and recording what this one reads and writes."""

import os
import re
import time
from collections.abc import Callable, Container, Iterable, Mapping
from pathlib import Path

from doit_cross.cmake.branches import Branch, Servers, clones_in, followed_in
from doit_cross.cmake.build_tools import build_tool
from doit_cross.cmake.checks import Checks
from doit_cross.cmake.configure_trace import tracing
from doit_cross.cmake.configured import (
    KIND,
    ConfigureRecord,
    configure_states,
    load_configure_record,
    save_configure_record,
)
from doit_cross.cmake.content_tracker import load_snapshot
from doit_cross.cmake.folder import is_generated_folder
from doit_cross.cmake.inventory import Inventory
from doit_cross.config.resolved import Build
from doit_cross.model.command import Command
from doit_cross.observe.inputs import CONTENT, EXISTENCE, LISTING, PATH_KINDS
from doit_cross.observe.logs import LogReader, ObservedJob
from doit_cross.observe.watcher import HostTools, Watcher
from doit_cross.state.ownership import report_left_files
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import display_path, is_within, read_or_empty, resolve

_CMAKES_TEMPORARY = re.compile(r"\.tmp[0-9a-f]{0,5}$")
_ASKS_SIZE_OR_TIME = re.compile(rb"(?i)\bfile\s*\(\s*(SIZE|TIMESTAMP)\b|\bIS_NEWER_THAN\b")


class ConfigureRun:
    """One run of CMake, in a build folder from which all of the last run's files but its downloads are removed."""

    def __init__(self, session: Session, build: Build, env: Mapping[str, str], keep: Iterable[Path]) -> None:
        self._session, self._build, self._env = session, build, env
        self._keep = [path for path in keep if path != build.folder]
        """What other steps put in the build folder. A folder that is fetched whole is an ordinary source tree."""
        self._folder = str(build.folder)
        self._inventory = Inventory(session, build)
        self._watcher = Watcher(session, f"cmake.{build.name}", build.folder)
        self._before = load_configure_record(session, build)
        self._old_branches = self._before.branches
        self._build_products: set[str] = set()
        """The files that the last build made and this configure looked at."""
        self._looked_at: set[str] = set()

    def run(self, configure: Callable[[Command], None]) -> ConfigureRecord:
        """Call `configure` with the launcher that watches CMake, and return the new record."""
        if self._watcher.folder.exists():  # a configure was killed
            self._record(0, {})
        self._run_once(configure)
        if self._build_products:  # a first configure would not have found them
            self._inventory.remove(self._build_products)
            self._run_once(configure)
        # CMake's own update fetches a branch that has moved, unless the project has switched that off.
        if any(self._before.is_download(branch.clone) for branch in self._unfetched()):
            self._remove_downloads()
            self._run_once(configure)
        self._session.service(Servers).require_current(self._build, self._unfetched())
        return self._before

    def _unfetched(self) -> list[Branch]:
        unchanged = (branch for branch in self._before.branches if branch in self._old_branches)
        return self._session.service(Servers).outdated(self._build, unchanged)

    def _remove_downloads(self) -> None:
        before = self._before
        self._inventory.remove_downloads(before.downloads)
        before.downloads, before.download_inputs, before.branches = [], {}, []

    def _run_once(self, configure: Callable[[Command], None]) -> None:
        session, before, inventory = self._session, self._before, self._inventory
        if configure_states(session, self._build, self._env).changes(before.download_inputs):
            self._remove_downloads()
        cache = f"{self._folder}/CMakeCache.txt"
        rules = {cache, *build_tool(self._build.settings.cmake.generator).rule_files(self._build.folder)}
        old = [path for path in before.outputs if path not in rules and not before.is_download(path)]
        generated = [*before.sources, *before.outputs, *load_snapshot(session.store, self._build.name).guarded]
        generated += () if inventory.is_ours else inventory.made_below(before.downloads)
        # CMake never deletes, and copies by mtime. With the old cache, a check's result would outlive its cause.
        with session.digests.keeping_mtimes(path for path in old if not os.path.isdir(path)):
            inventory.remove([*old, cache], binaries=[] if inventory.is_ours else [cache])
            with inventory.guarded(generated), self._watcher.watching(self._env, jobs_below="cmake*") as launcher:
                if self._watcher.problem:
                    session.note_once(f"{self._watcher.problem}, so the build is judged by what it declares")
                began, checks = time.time_ns(), Checks(session, self._build, self._watcher, self._env)
                try:
                    with tracing(self._watcher, self._build, inventory) as words, checks.answering() as variables:
                        configure(Command(words, env=launcher.env | variables))
                finally:
                    self._record(began, checks.inputs)
        gone = (path for path in before.sources.keys() - self._before.sources.keys() if path not in self._looked_at)
        report_left_files(session, inventory.remove(gone), "configuring no longer writes it")

    def _record(self, began: int, of_checks: Mapping[str, str]) -> None:
        """Record the run. `of_checks` has the inputs of the checks that were answered without running."""
        session, before, inventory = self._session, self._before, self._inventory
        states = configure_states(session, self._build, self._env)
        reader = LogReader(self._watcher, states, [self._build.folder])
        jobs = list(reader.jobs())
        whole = _joined(jobs)
        whole.inputs.update(of_checks)
        reader.note_inputs(of_checks)
        record = ConfigureRecord(unwatched=whole.unwatched or self._watcher.incomplete)
        record.is_traced = bool(session.service(HostTools).problem)
        if record.unwatched and began:
            whole.created |= inventory.written_since(began)
        self._looked_at = {states.path(key) for key in whole.inputs if key[0] in PATH_KINDS} | reader.touched
        generated = whole.created | self._compared_outputs(whole, jobs)
        generated = {path for path in generated if inventory.is_in_project(path) and os.path.lexists(path)}
        ours = inventory.sources.digests() if whole.deleted else {}
        # CMake keeps records among its downloads, and updates those in place.
        refreshed = whole.updated & inventory.made_below(before.downloads)
        inventory.add(generated | refreshed, whole.updated - generated - refreshed)
        record.downloads = self._downloads(jobs, generated)
        fetched = clones_in(whole.written)
        kept = (each for each in before.branches if record.is_download(each.clone) and each.clone not in fetched)
        record.branches = [*kept, *followed_in(dict.fromkeys(fetched, ""))]
        record.outputs = session.digests.of_all(self._outputs(generated, record))
        swapped = {str(resolve(self._build.root, path)) for path in self._build.settings.cmake.source_outputs}
        sources = (path for path in generated - swapped if not inventory.is_inside(path) and os.path.isfile(path))
        record.sources = {
            path: f"{self._folder}/.doit-cross-configured/{file_name(path)}"
            for path in sorted(sources)
            if not (os.path.islink(path) or self._is_in_other_build(path))
        }
        own = generated | whole.created | swapped | (whole.deleted - whole.read)
        keys = {key: states.path(key) if key[0] in PATH_KINDS else "" for key in self._input_keys(whole)}
        keys = {key: path for key, path in keys.items() if path not in own}
        self._build_products = self._seen_build_products(keys)
        downloaded = inventory.made_below(record.downloads)
        reader.touched |= downloaded  # CMake sets the mode of a script there that it leaves as it is, unseen
        made = inventory.files() | downloaded | load_snapshot(session.store, self._build.name).outputs.keys()
        counted = [key for key, path in keys.items() if not path or self._is_input(key, path, made, record)]
        record.inputs = reader.states(counted, began) | states.of(self._removed_sources(whole, ours))
        filling = [job for job in jobs if job.name and any(map(record.is_download, job.written))]
        read = {path for job in filling for path in job.read if self._is_users(path)}
        read = {path for path in read if not (record.owns(path) or inventory.is_bookkeeping(path))}
        record.download_inputs = before.download_inputs if record.downloads else {}
        record.download_inputs |= states.of([CONTENT + display_path(path, states.root) for path in read])
        self._before = record
        save_configure_record(session, self._build, record)
        self._watcher.clear()

    def _removed_sources(self, whole: ObservedJob, generated: Container[str]) -> list[str]:
        """Return input keys for the user's files that CMake removed or renamed. If one comes back, CMake must run."""
        paths = (path for path in whole.deleted - whole.created if self._is_users(path) and path not in generated)
        gone = (path for path in paths if not (os.path.lexists(path) or self._inventory.is_bookkeeping(path)))
        return [EXISTENCE + display_path(path, self._build.root) for path in gone]

    def _compared_outputs(self, whole: ObservedJob, jobs: list[ObservedJob]) -> set[str]:
        """Return the generated files that CMake first compared with their new text, and perhaps left alone."""
        beside = {_CMAKES_TEMPORARY.sub("", path) for job in jobs if not job.name for path in job.created}
        made = self._inventory.sources.digests()
        known = [path for path in self._looked_at & self._configured_sources() if made.get(path)] if made else []
        now = self._session.digests.of_all(known)
        return beside.union(path for path in known if path in whole.updated or now[path] == made[path])

    def _configured_sources(self) -> set[str]:
        """Return what any variant's configure has generated outside our own folders."""
        store = self._session.store
        records = (store.read(KIND, key, ConfigureRecord) for key in store.keys(KIND))
        return {path for each in records if each for path in (*each.sources, *each.outputs)}

    def _outputs(self, generated: set[str], record: ConfigureRecord) -> list[str]:
        inventory = self._inventory
        # A nested build folder is removed whole, or its stamp files would claim that removed files are up to date.
        nested = [os.path.dirname(path) for path in generated if path.endswith("/CMakeCache.txt")]
        nested = [top for top in nested if top != self._folder]
        written = [
            path
            for path in generated
            if inventory.is_inside(path)
            and not record.is_download(path)
            and (not inventory.is_bookkeeping(path) or any(is_within(path, top) for top in nested))
        ]
        folders = filter(os.path.isdir, self._before.outputs)  # not empty when we removed the rest
        rules = build_tool(self._build.settings.cmake.generator).rule_files(self._build.folder)
        return sorted({*written, *folders, *rules})

    def _downloads(self, jobs: list[ObservedJob], generated: set[str]) -> list[str]:
        """Return the files and folders that hold downloads, and remove those that the project no longer uses."""
        inventory, before = self._inventory, self._before
        made = generated.union(before.outputs, before.downloads)

        def top(path: str) -> str:
            """Return the first part of a path that configuring made. The folders above it may hold sources."""
            place = self._folder
            for name in display_path(path, self._folder).split("/"):
                place = f"{place}/{name}"
                if inventory.is_ours or place in made:
                    return place
            return ""

        fetched = (path for job in jobs for path in job.downloaded if inventory.is_inside(path))
        found = {top(path) for path in fetched if path != self._folder}
        found = {path for path in found if path and not inventory.is_bookkeeping(path)}
        used = {top(path) for path in self._looked_at if inventory.is_inside(path)}
        inventory.remove_downloads(set(before.downloads) - used)
        return sorted(filter(os.path.lexists, found | used.intersection(before.downloads)))

    def _input_keys(self, whole: ObservedJob) -> set[str]:
        keys = whole.inputs_of_a_script()
        lists = (path for path in whole.read if path.endswith((".cmake", "/CMakeLists.txt")) and self._is_users(path))
        if any(_ASKS_SIZE_OR_TIME.search(read_or_empty(path)) for path in lists):
            keys.update(CONTENT + display_path(path, self._build.root) for path in whole.examined)
        return keys

    def _is_input(self, key: str, path: str, made: set[str], record: ConfigureRecord) -> bool:
        inventory = self._inventory
        if not inventory.is_inside(path):
            return key[0] == CONTENT or not self._is_in_other_build(path)
        if inventory.is_bookkeeping(path):
            return False
        if any(is_within(path, kept) for kept in self._keep):
            return True
        if path in record.outputs:
            return False
        if inventory.is_in_source and not record.is_download(path):
            return key[0] == LISTING or path not in made
        return key[0] == CONTENT and (path not in made or record.is_download(path))

    def _seen_build_products(self, keys: Mapping[str, str]) -> set[str]:
        if not self._inventory.is_ours:
            return set()
        products = {
            path for path in load_snapshot(self._session.store, self._build.name).outputs if os.path.isfile(path)
        }
        products = {path for path in products if self._inventory.is_inside(path) and not self._before.owns(path)}
        listed = {path for key, path in keys.items() if key[0] == LISTING}
        if os.path.dirname(self._folder) in listed:  # a recursive glob of the sources only passes through
            listed = set()
        seen = set(keys.values())
        found = (path for path in products if path in seen or os.path.dirname(path) in listed)
        return {path for path in found if not self._inventory.is_bookkeeping(path)}

    def _is_users(self, path: str) -> bool:
        return self._inventory.is_in_project(path) and not self._inventory.is_in_own_folder(path)

    def _is_in_other_build(self, path: str) -> bool:
        return (
            path != "/"
            and is_within(path, self._build.root)
            and (is_generated_folder(path) or self._is_in_other_build(os.path.dirname(path)))
        )


def _joined(jobs: list[ObservedJob]) -> ObservedJob:
    whole = ObservedJob(unwatched=next((job.unwatched for job in jobs if job.unwatched), ""))
    for name in ("inputs", "read", "created", "updated", "deleted", "examined"):
        getattr(whole, name).update(*(getattr(job, name) for job in jobs))
    whole.updated -= whole.created
    return whole
