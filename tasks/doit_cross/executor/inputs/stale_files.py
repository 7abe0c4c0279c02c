"""Hiding stale files, which a clean run would not have, from a test on this host.

Stale files are the outputs of tests in earlier runs, and the artifacts of targets that this run does not build.
Removing them all before every run would invalidate other tests' cached passes. So if a test can be traced, only the
stale files that it touches are removed, and it then runs again.
"""

import contextlib
import os
import shutil
import threading
from collections.abc import Iterable

from doit_cross.executor.cache.pass_store import PassStore
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.system.files import display_path, paths_in, remove
from doit_cross.system.ownership import claims, report_left_files
from doit_cross.system.session import Session
from doit_cross.system.store import file_name
from doit_cross.system.test_outputs import TestOutputs
from doit_cross.system.tracing import FileAccesses


class HiddenArtifacts:
    """A session service that moves build artifacts aside until the run ends."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._moved: dict[str, str] = {}
        self._lock = threading.Lock()

    def hide(self, paths: Iterable[str], build_folder: str) -> None:
        existing = list(filter(os.path.isfile, paths))
        tracked = self._session.service(TestOutputs).tracked(existing)
        with self._lock:
            for path in existing:
                if path not in tracked and os.path.isfile(path):
                    place = f"{build_folder}/CMakeFiles/doit-cross-hidden/{file_name(path)}"
                    os.makedirs(os.path.dirname(place), exist_ok=True)
                    self._moved[path] = shutil.move(path, place)

    @property
    def paths(self) -> set[str]:
        with self._lock:
            return set(self._moved)

    def close(self) -> None:
        for path, place in self._moved.items():
            with contextlib.suppress(OSError):  # the build can make it again
                if os.path.lexists(path):  # a test has built it
                    remove(place)
                else:
                    shutil.move(place, path)


class StaleFiles:
    """The stale files that one attempt at a test could see. Create it before the attempt."""

    def __init__(self, collector: InputCollector, passes: PassStore, test: TestSpec) -> None:
        self._context = collector.context
        self._passes, self._test = passes, test
        self._outputs = self._context.session.service(TestOutputs)
        self._hidden = self._context.session.service(HiddenArtifacts)
        self._owners = self._outputs.recorded_owners()
        self._from_this_run = self._outputs.from_this_run.copy()
        self._unbuilt = collector.unbuilt_files - self._hidden.paths

    def remove_all(self) -> None:
        """Remove all stale files, for a test that cannot be traced."""
        self._remove(self._owners.keys() | self._unbuilt)

    def remove_accessed(self, accesses: FileAccesses) -> bool:
        """Remove the stale files that the test touched, and report those that must stay.

        Return whether any was removed.
        """
        used = accesses.read | accesses.probed
        if self._unbuilt:  # a library is opened by the name of a link
            used |= {os.path.join(os.path.dirname(path), os.path.basename(os.path.realpath(path))) for path in used}
        touched = used.union(accesses.written, *map(paths_in, accesses.listed if self._owners or self._unbuilt else ()))
        has_removed = self._remove({path for path in touched if path in self._owners or path in self._unbuilt})
        for path in used & self._owners.keys():
            if self._context.test_list.runs_before(self._owners[path], self._test.name):
                self._passes.note_shared_output(self._owners[path], display_path(path, self._context.root))
        self._name_left((accesses.read & self._owners.keys()) - self._unbuilt - self._from_this_run)
        return has_removed

    def _remove(self, paths: set[str]) -> bool:
        test = self._test
        unbuilt = paths & self._unbuilt
        self._hidden.hide(unbuilt, str(self._context.build.folder))
        stale = {path for path in paths - unbuilt if self._context.is_stale_output(path, self._owners[path], test)}
        if not test.on_host:  # the test that wrote it may be running beside this one
            stale = stale - self._from_this_run
        stale = set(filter(os.path.lexists, stale))
        stale.update([path for folder in stale for path in paths_in(folder) if path in self._owners])
        self._outputs.remove(stale, self._context.output_areas)
        gone = {path for path in stale if not os.path.lexists(path)}
        for owner in {self._owners[path] for path in gone}:
            self._passes.drop_passes(owner)  # a later test may need its files again
        return bool(gone) or not unbuilt.isdisjoint(self._hidden.paths)

    def _name_left(self, read: set[str]) -> None:
        test = self._test
        unexpected = (path for path in read if not self._context.test_list.runs_before(self._owners[path], test.name))
        if made := self._outputs.digests_when_made(unexpected):
            left = claims(self._context.session, made, self._context.output_areas)
            left = {path: claim for path, claim in left.items() if claim != "tracked"}
            consequence = f"a test wrote it in an earlier run and {test.name} read it, so a fresh clone may differ"
            report_left_files(self._context.session, left, consequence)
