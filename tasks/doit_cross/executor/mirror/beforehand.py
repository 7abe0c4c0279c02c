"""What a sandbox gets before a program starts: its code, its data, and what it asked for last time."""

import contextlib
import functools
import os
import re
import stat
from collections.abc import Callable, Iterable
from sys import intern
from typing import NamedTuple

from doit_cross.devices.base import MANY_FILES, Node, SharedData, StagedFile
from doit_cross.executor.context import SOURCE_SUFFIXES, BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.path_map import OTHER_LIBRARY, PATH_LIBRARY, TEMP_FOLDER, in_sandbox, is_systems
from doit_cross.executor.mirror.host_files import CHANGE, LOOK, READ, Given, HostFiles, Note, no_note, stamp_of
from doit_cross.executor.mirror.sharing import Sharing
from doit_cross.executor.results import RESULTS_FOLDER
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import NotGiven
from doit_cross.state.digests import ABSENT, SPECIAL
from doit_cross.system.files import display_path

LOG, COMPLETE, SERVED = "watch/log", "watch/.complete", "watch/.served"
"""The library's log, and the markers that it removes if it fails to log an event or to ask a question."""
MARKERS = (Node(COMPLETE, "placeholder"), Node(SERVED, "placeholder"))


def new_files(collector: InputCollector, info: DeviceInfo, tests: Iterable[TestSpec] = ()) -> HostFiles:
    """Return the files of a sandbox that holds only our own so far. It never gets what `tests` generate."""
    context, generated = collector.context, {path for test in tests if test.generates for path in test.outputs.values()}

    def is_hidden(path: str) -> bool:
        return path in generated or collector.is_hidden(path)

    files = HostFiles(context, is_hidden, has_links=not info.sees_host_files)
    if info.sees_host_files:
        return files
    files.add_own(TEMP_FOLDER, *[RESULTS_FOLDER] * context.has_results, Node(LOG, "placeholder"), *MARKERS)
    files.make_folder("/tmp")
    libraries = {PATH_LIBRARY: collector.path_library, OTHER_LIBRARY: collector.shells_library(info)}
    files.add_own(*(StagedFile(at, each, collector.digest(each), "library") for at, each in libraries.items() if each))
    return files


def give_inputs(
    files: HostFiles,
    collector: InputCollector,
    inputs: TestInputs,
    used: Iterable[str],
    note: Note = no_note,
    *,
    asks: bool,
) -> None:
    """Give a program its inputs. `used` is a footprint's `asked`. What a program that cannot ask gets is logged."""
    context, test, sharing = files.context, inputs.test, files.sharing
    note = no_note if asks else note
    references = [each for found in inputs.references.values() for each in found]
    named = [each.path for each in references if each.exists]
    declared = collector.declared_data(test)
    for path in (*named, *declared, *test.outputs.values(), *test.required_files):
        sharing.grant(path)
    if context.path_map.may_be_named(test.cwd):
        sharing.grant(test.cwd)
    sharing.pass_through(test.cwd)
    for reference in references:
        sharing.pass_through(reference.path)
    files.sends_libraries = not test.is_isolated and inputs.is_remote
    guessed = [test.cwd] if not asks and test.data is None and sharing.is_shared(test.cwd) else []
    named = [path for path in named if not collector.is_own_output(test, path)]
    for path in (*declared, *(() if asks else named), *guessed):
        if os.path.isdir(path):
            give_folder(files, collector, path, note, is_named=path not in guessed, asks=asks, is_data=path in declared)
    _give_code(files, inputs)
    for path in (test.cwd, *(each.path for each in references), *map(os.path.dirname, test.outputs.values())):
        if not collector.is_own_output(test, path):
            files.offer(path, LOOK)
    if test.is_bare:
        outputs = test.outputs.values()
        for path in (test.cwd, *map(os.path.dirname, outputs), *filter(os.path.isdir, outputs)):
            files.make_folder(path)
    with contextlib.suppress(NotGiven):  # it may not ask for that this time
        for use, path in ((each[0], os.path.join(context.root, each[1:])) for each in used if asks and each[0] != "V"):
            path = os.path.normpath(path)  # noqa: PLW2901
            if sharing.is_shared(path):
                files.offer(path, LOOK if _is_private(files, path) else use, may_borrow=True)
    for path in filter(os.path.isfile, (*declared, *named, *test.required_files)):
        if not (asks and path not in declared and _is_private(files, path)):
            files.offer(path, READ, may_borrow=asks and collector.hides)
        note("R", path)
    for reference in references:
        note("P", reference.path if reference.exists else reference.whole)


def _is_private(files: HostFiles, path: str) -> bool:
    return os.path.isfile(path) and files.sharing.must_be_asked_for(path, os.stat(path).st_mode)


def _give_code(files: HostFiles, inputs: TestInputs) -> None:
    context, test = files.context, inputs.test
    if test.is_script:
        return
    program = os.path.normpath(os.path.join(test.cwd, test.argv[0]))
    for library in inputs.libraries:
        if inputs.is_remote or context.paths.is_inside(library):
            files.give_library(library)
    if inputs.is_remote or context.paths.is_inside(program):
        files.sharing.grant(program)
        files.offer(program, CHANGE)
    # glibc's loader looks only once for a folder, so it must be there before a library is asked for.
    for folder in _library_folders(context) if inputs.is_remote else ():
        if folder not in files.given:
            files.offer(folder, LOOK)


@functools.lru_cache(8)
def _library_folders(context: BuildContext) -> set[str]:
    libraries = (path for path in context.test_list.target_of if ".so" in os.path.basename(path))
    return set(filter(context.paths.is_inside, map(os.path.dirname, libraries)))


class _Folder(NamedTuple):
    """The data below a folder. If there is much, most of it is in `shared`, which test after test gets."""

    folders: list[str]
    files: list[str]
    links: list[str]
    shared: SharedData | None = None
    given: dict[str, Given] = {}


def give_folder(
    files: HostFiles,
    collector: InputCollector,
    folder: str,
    note: Note,
    *,
    is_named: bool,
    asks: bool = False,
    is_data: bool = False,
) -> None:
    """Give the data below a folder. Its private files go only if it `is_data` of the test's."""
    files.offer(folder, LOOK)
    found = (_cached_contents if collector.hides else _contents)(collector, folder, is_named, asks)
    is_shared = found.shared and files.add_shared(found.shared, found.given)
    many = [] if is_shared else [path for path, each in found.given.items() if each.kind != "folder"]
    for path in found.folders:
        if not is_shared or path not in found.given:
            files.offer(path, LOOK)
        note("L", path)
    for path in (*many, *found.files):
        if _is_private(files, path) and not is_data:
            files.conceal(files.context.paths.resolved(path))
        else:
            files.offer(path, READ, may_borrow=asks and collector.hides)
            note("R", path)
    for path in found.links:
        files.offer(path, LOOK)
        note("K", path)


def _contents(collector: InputCollector, folder: str, is_named: bool, may_link: bool) -> _Folder:
    context, found = collector.context, collector.device_filter.contents(folder, is_named=is_named)
    system, built = context.toolchain.system_libraries, context.test_list.target_of
    paths = [path for path in found.files if not (".so" in path and os.path.basename(path) in system) or path in built]
    is_plain = not found.links and context.paths.resolved(folder) == folder and collector.has_folder(folder, is_named)
    if len(paths) <= MANY_FILES or not (is_plain and collector.hides):
        return _Folder(found.folders, paths, found.links)
    sharing, signed = Sharing(context), collector.folder(folder, is_named).files
    sharing.grant(folder)
    staged, given, rest = [], dict.fromkeys(found.folders, Given("folder")), []
    largest = context.build.settings.devices.link_above_kb * 1024
    for path in paths:
        digest, status = signed.get(path, ABSENT), os.lstat(path) if path in signed else None
        if not status or digest == SPECIAL or path in found.binaries or sharing.is_private(path, status.st_mode):
            rest.append(path)
        elif not sharing.is_withheld(path):
            mode, place = stat.S_IMODE(status.st_mode), intern(in_sandbox(path))
            staged.append(StagedFile(place, path, intern(digest), "data", mode, status.st_mtime_ns, may_link=may_link))
            given[path] = Given("borrowed" if may_link and status.st_size > largest else "file", stamp_of(status), mode)
    return _Folder(found.folders, rest, [], SharedData(staged, map(in_sandbox, found.folders)), given)


_cached_contents = functools.lru_cache(8)(_contents)
_PATH = re.compile(rb"/(?<=\0/)[\w.+-]+/[^\0\n%]{1,4096}(?=[\0%])")  # a search is fast if a literal comes first


def _leads_somewhere(path: str) -> bool:
    """A string may be only the start of a path, or a pattern."""
    return os.path.exists(path) or (path.count("/") > 2 and os.path.isdir(os.path.dirname(path)))


def check_compiled_in_paths(files: HostFiles, code: Iterable[str], is_on_device: Callable[[str], bool]) -> None:
    """Raise if a program that cannot ask holds a path that only this host has."""
    context = files.context
    for binary in filter(context.paths.is_inside, code):
        held = context.strings_in(binary, _PATH)
        strings = (path for path in held if not is_systems(path))
        outside = (path for path in strings if not path.startswith(("/tmp/", "/var/")) and _leads_somewhere(path))
        of_builder = (path for path in held if context.moved(path) != path)
        for path in (*context.compiled_in_paths(binary), *outside, *of_builder):
            is_needed = not path.endswith((*SOURCE_SUFFIXES, ".gcda")) and not files.sharing.is_withheld(path)
            if is_needed and not is_on_device(path):
                name = display_path(path, context.root)
                raise NotGiven(
                    f"{os.path.basename(binary)} holds the path {path}, which it cannot open on a device: it is "
                    "linked statically, or devices.map_paths is off, or our library cannot be built for it",
                    f'link it dynamically, or pass the path in an argument. If it is not used, add "{name}" to '
                    "devices.withhold",
                )
