"""Where a test's inputs go in its sandbox."""

import functools
import os
from collections.abc import Sequence
from sys import intern

from doit_cross.devices.base import MANY_FILES, SandboxSpec, SharedData, StagedFile
from doit_cross.executor.inputs.collect import DataFolder, InputCollector, TestInputs
from doit_cross.executor.inputs.path_map import PathMapper
from doit_cross.executor.results import RESULTS_FOLDER
from doit_cross.system.digests import ABSENT
from doit_cross.system.files import is_within

TEMP_FOLDER = "tmp"
SPARE_LIBRARIES = "lib"
"""The sandbox folder in which the loader looks last."""
PATH_LIBRARY = f"{SPARE_LIBRARIES}/libdoit-cross-paths.so"


def sandbox_spec(
    collector: InputCollector, all_inputs: Sequence[TestInputs], without: DataFolder | None = None
) -> SandboxSpec:
    """Return the contents of a sandbox that serves all of these tests."""
    context, path_map = collector.context, collector.context.path_map
    inside, moved = path_map.is_inside, path_map.in_sandbox
    files: dict[str, StagedFile] = {}
    folders: set[str] = set()
    large: dict[DataFolder, None] = {}
    for inputs in all_inputs:
        everything = not inputs.sees_host_files
        folders.update([TEMP_FOLDER, *[RESULTS_FOLDER] * context.has_results] * everything)
        if everything and (library := collector.path_library):
            files[library] = StagedFile(PATH_LIBRARY, library, collector.digest(library), "library")
            # glibc's loader looks only once for a folder, so it must be there before a library is asked for.
            folders.update(map(moved, ("/tmp", *collector.library_folders)))
        for folder in (each for each in inputs.folders if each is not without and (everything or inside(each.path))):
            if len(folder.files) > MANY_FILES:
                large[folder] = None
            else:
                files |= _staged(path_map, folder)
                folders.update(map(moved, folder.folders))
        folders.update(moved(path) for path in inputs.needed_folders if everything or inside(path))
    for inputs in all_inputs:
        for path, role in inputs.files.items():
            if (digest := collector.digest(path)) != ABSENT and (inside(path) or not inputs.sees_host_files):
                files[path] = StagedFile(moved(path), path, digest, role)
    for inputs in (each for each in all_inputs if each.is_beside_build):
        for path in filter(inside, [*inputs.files, *(path for each in inputs.folders for path in each.files)]):
            place = moved(os.path.dirname(context.build.folder) + path.removeprefix(context.root))
            if not is_within(place, moved(str(context.build.folder))):
                files[place] = StagedFile(place, path, collector.digest(path), "data")
    shared = _shared(path_map, tuple(large)) if large else None
    own = (file for file in files.values() if not (shared and shared.files.get(file.path) == file))
    return SandboxSpec(tuple(own), tuple(sorted(folders)), shared)


@functools.lru_cache(64)
def _staged(path_map: PathMapper, folder: DataFolder) -> dict[str, StagedFile]:
    moved = path_map.in_sandbox
    return {
        path: StagedFile(intern(moved(path)), path, intern(digest), "data") for path, digest in folder.files.items()
    }


@functools.lru_cache(8)
def _shared(path_map: PathMapper, folders: tuple[DataFolder, ...]) -> SharedData:
    files = (file for folder in folders for file in _staged(path_map, folder).values())
    return SharedData(files, (path_map.in_sandbox(path) for folder in folders for path in folder.folders))
