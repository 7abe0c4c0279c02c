"""Telling the files that a test creates on this host from those that were there before."""

import functools
import os
from collections.abc import Callable, Collection, Iterator

from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.system.files import VERSION_CONTROL, is_within
from doit_cross.system.ownership import snapshot
from doit_cross.system.store import STATE_FOLDER
from doit_cross.system.test_outputs import TestOutputs
from doit_cross.system.tracing import FileAccesses

_NOT_WATCHED = {*VERSION_CONTROL, STATE_FOLDER, "CMakeFiles"}


class ExistingFiles:
    """The paths that are no test's work. Each folder is listed once, before the first test that may write there."""

    def __init__(self, context: BuildContext, outputs: Collection[str]) -> None:
        self._context, self.outputs = context, outputs
        self.among_sources = functools.cache(self._among_sources)

    @functools.cached_property
    def in_build_folder(self) -> set[str]:
        """The paths in the build folder, less CMake's own."""
        context, top = self._context, str(self._context.build.folder)
        found = {top}
        for folder, folders, files in os.walk(top) if context.is_in_build_folder(top) else ():
            found.update(f"{folder}/{name}" for name in (*folders, *files))
            if folder in context.test_list.codemodel.folders:
                folders[:] = (name for name in folders if name != "CMakeFiles")
        return found

    def _among_sources(self, top: str) -> set[str]:
        return set(_below(top, self._context.is_in_build_folder))


class NewFileDetector:
    """Detects the files that a test creates on this host. Create it before the test starts."""

    def __init__(self, context: BuildContext, existing: ExistingFiles, test: TestSpec, *, is_traced: bool) -> None:
        self._context, self._existing, self._test = context, existing, test
        self._outputs = context.session.service(TestOutputs)
        self._folders: list[str] = []
        if test.on_host:
            args = (*test.argv[1:], *test.env.values())
            named = {test.cwd, *(each.path for arg in args for each in context.path_map.references(arg))}
            self._folders = list(filter(context.path_map.is_inside, named))
        self._in_build_folder = existing.in_build_folder
        self._among_sources = {top: existing.among_sources(top) for top in self._folders if is_traced}
        self._before = None if is_traced else self._listing()

    def note_outputs(self, accesses: FileAccesses | None) -> None:
        """Record what the test created. Without a trace, a new file among the sources may be the user's work."""
        context = self._context
        if accesses is None:
            new = set() if self._before is None else self._listing() - self._before
            created = set(filter(context.is_in_build_folder, new)) - self._outputs.from_this_run
        else:
            written = {path for path in accesses.written if not is_within(path, context.session.state)}
            created = set(filter(context.is_in_build_folder, written - self._in_build_folder))
            created.update(self._new_among_sources(written))
            if folders := [path for path in created if os.path.isdir(path) and not os.path.islink(path)]:
                # A folder may have been filled under another name. What it holds is no input either.
                inside = snapshot(context.session, folders).keys() - written
                created |= inside
                accesses.read -= inside
                accesses.written |= inside
            created = {path for path in created if not any(is_within(path, each) for each in accesses.moved_in)}
            created.update(path for path in written if path in self._existing.outputs)
            created.update(self._outputs.recorded_owners(written & self._outputs.from_this_run))
        self._outputs.add(self._test.name, (path for path in created if not self._is_the_builds(path)))

    def _new_among_sources(self, written: set[str]) -> Iterator[str]:
        """Yield the written paths that the listing of a folder would have held, had they been there."""
        for top, before in self._among_sources.items():
            real = os.path.realpath(top)
            for rest in (each[len(base) :] for each in written for base in {top, real} if each.startswith(f"{base}/")):
                path, is_watched = top + rest, _NOT_WATCHED.isdisjoint(rest.split("/"))
                if is_watched and path not in before and not self._context.is_in_build_folder(path):
                    has_no_link = os.path.realpath(os.path.dirname(path)) == os.path.dirname(real + rest)
                    yield from [path] * has_no_link

    def _is_the_builds(self, path: str) -> bool:
        """Return whether a test made this by running the project's own build."""
        test_list = self._context.test_list
        return path in test_list.target_of or f"{path}/".partition("/CMakeFiles/")[0] in test_list.codemodel.folders

    def _listing(self) -> set[str]:
        return {path for top in self._folders for path in _below(top, lambda folder: False)}


def _below(top: str, is_left_out: Callable[[str], bool]) -> Iterator[str]:
    for folder, folders, files in os.walk(top):
        folders[:] = () if is_left_out(folder) else (name for name in folders if name not in _NOT_WATCHED)
        yield from (f"{folder}/{name}" for name in (*folders, *files))
