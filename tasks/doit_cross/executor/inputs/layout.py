"""Where a test's inputs go in its sandbox."""

import functools
import os
from collections.abc import Sequence
from sys import intern

from doit_cross.devices.base import MANY_FILES, SandboxSpec, SharedData, StagedFile
from doit_cross.executor.context import BuildContext
from doit_cross.executor.inputs.collect import DataFolder, InputCollector, TestInputs
from doit_cross.executor.inputs.path_map import PATH_LIBRARY, TEMP_FOLDER, PathMapper
from doit_cross.executor.results import RESULTS_FOLDER
from doit_cross.state.digests import ABSENT


def sandbox_spec(collector: InputCollector, all_inputs: Sequence[TestInputs]) -> SandboxSpec:
    """Return the contents of a sandbox that serves all of these tests."""
    context, path_map = collector.context, collector.context.path_map
    inside, moved = path_map.is_inside, path_map.in_sandbox
    files: dict[str, StagedFile] = {}
    folders: set[str] = set()
    large: dict[DataFolder, None] = {}
    for inputs in all_inputs:
        if inputs.is_remote:
            folders.update([TEMP_FOLDER, RESULTS_FOLDER] if context.has_results else [TEMP_FOLDER])
        if inputs.is_remote and (library := collector.path_library):
            files[library] = StagedFile(PATH_LIBRARY, library, collector.digest(library), "library")
            # glibc's loader looks only once for a folder, so it must be there before a library is asked for.
            folders.update(map(moved, ("/tmp", *_library_folders(context))))
        for folder in inputs.folders:
            if len(folder.files) > MANY_FILES:
                large[folder] = None
            else:
                files |= _staged(path_map, folder)
                folders.update(map(moved, folder.folders))
        folders.update(map(moved, inputs.needed_folders))
    for inputs in all_inputs:
        for path, role in inputs.files.items():
            if (digest := collector.digest(path)) != ABSENT and (inputs.is_remote or role == "data" or inside(path)):
                files[path] = StagedFile(moved(path), path, digest, role)
    shared = _shared(path_map, tuple(large)) if large else None
    own = (file for file in files.values() if not (shared and shared.files.get(file.path) == file))
    return SandboxSpec(tuple(own), tuple(sorted(folders)), shared)


@functools.lru_cache(8)
def _library_folders(context: BuildContext) -> set[str]:
    libraries = (path for path in context.test_list.target_of if ".so" in os.path.basename(path))
    return set(filter(os.path.isdir, map(os.path.dirname, libraries)))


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
