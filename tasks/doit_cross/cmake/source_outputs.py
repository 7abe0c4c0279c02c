"""Files that configuring or building writes into the source tree, whose content may differ between variants.

Each variant keeps its own copies in its build folder, and puts them in place before it builds.
"""

import contextlib
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

from doit_cross.cmake.build_graph import Snapshot
from doit_cross.cmake.configured import ConfigureRecord, load_configure_record, save_configure_record
from doit_cross.cmake.inventory import Inventory
from doit_cross.config.resolved import Build
from doit_cross.state.ownership import NOT_MADE, protecting
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import display_path, remove, resolve
from doit_cross.system.locks import locked

_LOCK = "generated-sources.lock"
_GATE, _CONFIGURING, _FIRST_BUILDS = "phases.lock", "configuring.lock", "first-builds.lock"
_SEEN = ("facts", "configuring-writes-sources")


def configure_with_lock(
    session: Session, build: Build, configure: Callable[[], ConfigureRecord], *, is_alone: bool
) -> None:
    """Configure in parallel with other variants until one writes into the source tree, and one at a time after that."""
    if not is_alone and not session.store.read(*_SEEN, bool):
        with _phase(session, _CONFIGURING, after=_FIRST_BUILDS), locked(session.state / _LOCK, shared=True):
            if not configure().sources:
                return
            session.store.write(*_SEEN, True)
    with locked(session.state / _LOCK):
        record = configure()
        if record.sources:
            _store(record.sources)
            record.outputs |= session.digests.of_all(record.sources.values())
            save_configure_record(session, build, record)


def apart_from_configures(session: Session) -> contextlib.AbstractContextManager[None]:
    """Keep other variants from configuring during a build that may turn out to write among the sources.

    Until it is recorded, such a file cannot be told from an edit, and the configure would have to run again.
    """
    return _phase(session, _FIRST_BUILDS, after=_CONFIGURING)


@contextlib.contextmanager
def _phase(session: Session, name: str, *, after: str) -> Iterator[None]:
    """Run the block beside others of its phase, once none of the other phase is left."""
    with contextlib.ExitStack() as stack:
        with locked(session.state / _GATE), locked(session.state / after):
            stack.enter_context(locked(session.state / name, shared=True))
        yield


class SourceOutputs:
    """One variant's copies of the files that it generates in the source tree."""

    def __init__(self, session: Session, build: Build) -> None:
        self._session, self._build, self._inventory = session, build, Inventory(session, build)
        self._declared = {str(resolve(build.root, name)) for name in build.settings.cmake.source_outputs}

    def among(self, written: Iterable[str]) -> set[str]:
        """Return those of a build's files that other variants can see, with `cmake.source_outputs`."""
        outside = (path for path in written if not self._inventory.is_inside(path))
        return self._declared.union(path for path in outside if "/.git/" not in path)  # `git status` writes there

    def of(self, snapshot: Snapshot) -> set[str]:
        """Return the same for all that a build wrote. Programs and libraries may be linked there too."""
        return self.among((*snapshot.guarded, *snapshot.outputs))

    def displaced(self, snapshot: Snapshot) -> dict[str, str]:
        """Return the files from the last build that another variant has written since, each with our copy."""
        digest = self._session.digests.of
        copies = {path: self._copy(path) for path in self.of(snapshot)}
        differing = [path for path, copy in copies.items() if os.path.isfile(copy) and self._differ(path, copy)]
        replaceable = self._declared | self._as_generated(differing)
        return {
            path: copies[path]
            for path in replaceable.intersection(differing)
            if path not in snapshot.outputs or snapshot.outputs[path] == digest(copies[path])
        }

    @contextlib.contextmanager
    def in_place(self, snapshot: Snapshot, *, is_shared: bool) -> Iterator[None]:
        """Put this variant's files in place for the block. With `is_shared`, others that agree may run meanwhile."""
        session = self._session
        with contextlib.ExitStack() as lock:
            lock.enter_context(locked(session.state / _LOCK, shared=is_shared))
            if is_shared and self.out_of_place(snapshot):
                lock.close()
                lock.enter_context(locked(session.state / _LOCK))
            self.put_back(snapshot)
            yield

    def out_of_place(self, snapshot: Snapshot) -> dict[str, str]:
        """Return what `displaced` does, and the same for the files that configuring generated."""
        digest, configured = self._session.digests.of, load_configure_record(self._session, self._build).sources
        differing = {path: copy for path, copy in configured.items() if digest(path) != digest(copy)}
        return self.displaced(snapshot) | differing

    def put_back(self, snapshot: Snapshot) -> None:
        """Put this variant's files in place. The caller must be in a block of `in_place` that is not shared."""
        self._restore(self.out_of_place(snapshot))

    @contextlib.contextmanager
    def keeping_copies(self, snapshot: Callable[[], Snapshot]) -> Iterator[None]:
        """Copy what a build in the block generates. No other variant may build meanwhile."""
        self._inventory.remove(path for path in self._declared if not os.path.exists(self._copy(path)))
        sources = self._inventory.sources
        generated_before = self._as_generated(self.among(sources.created()))
        try:
            yield
        finally:
            written = self.of(snapshot())
            sources.adopt(written & generated_before)  # a generator may read the old file, to compare
            configured = load_configure_record(self._session, self._build).sources  # the build may fill placeholders
            kept = self._declared | self._as_generated(written)
            for path in written:
                copy = configured.get(path, self._copy(path))
                if path in kept and os.path.isfile(path):
                    _store({path: copy} if self._differ(path, copy) else {})
                elif path not in configured:
                    remove(copy)

    def _copy(self, path: str) -> str:
        return f"{self._build.folder}/.doit-cross-sources/{file_name(display_path(path, self._build.root))}"

    def _differ(self, path: str, copy: str) -> bool:
        """Compare two files. The time counts too, since the build tool goes by it."""
        if self._session.digests.of(path) != self._session.digests.of(copy):
            return True
        return os.stat(path).st_mtime_ns != os.stat(copy).st_mtime_ns

    def _as_generated(self, paths: Iterable[str]) -> set[str]:
        """Return the files that hold what some variant generated, and nothing of the user's."""
        now = self._session.digests.of_all(path for path in paths if os.path.isfile(path) and not os.path.islink(path))
        made = self._inventory.sources.created() if now else {}
        return {path for path, digest in now.items() if digest == made.get(path)}

    def _restore(self, copies: Mapping[str, str]) -> None:
        sources = self._inventory.sources
        made = sources.digests() if copies else {}
        with protecting(self._session, {path: made.get(path, NOT_MADE) for path in copies}):
            for path, copy in copies.items():
                Path(path).parent.mkdir(parents=True, exist_ok=True)
                partial = Path(path).with_name(f".{os.urandom(8).hex()}.partial")
                shutil.copy2(copy, partial)
                partial.replace(path)
            sources.add(copies)


def own_sources(session: Session, build: Build) -> contextlib.AbstractContextManager[None]:
    """Put a variant's generated sources in place for its tests. Most projects have none, and pay nothing."""
    if not any((build.folder / name).exists() for name in (".doit-cross-sources", ".doit-cross-configured")):
        return contextlib.nullcontext()
    from doit_cross.cmake.content_tracker import load_snapshot

    return SourceOutputs(session, build).in_place(load_snapshot(session.store, build.name), is_shared=True)


def _store(copies: Mapping[str, str]) -> None:
    for path, copy in copies.items():
        remove(copy)
        Path(copy).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy2(path, copy)
