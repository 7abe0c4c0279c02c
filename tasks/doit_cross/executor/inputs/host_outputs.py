"""Bringing what tests wrote from a sandbox to this host."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct

from doit_cross.devices.base import Sandbox
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.layout import sandbox_spec
from doit_cross.model.errors import Unavailable
from doit_cross.system.files import display_path, is_within
from doit_cross.system.ownership import protecting, remove_if_ours, report_left_files
from doit_cross.system.test_outputs import NO_TEST, TestOutputs


class HostChanges(Struct):
    """The changes that the tests of one group have made to this host's files."""

    made: set[str] = set()
    blocked: set[str] = set()
    """A user's files that a test changed in its sandbox, and that were left as they are here."""


def pull_outputs(
    collector: InputCollector, inputs: TestInputs, sandbox: Sandbox, changes: HostChanges
) -> tuple[list[str], list[str]]:
    """Return the files that the test's outputs consist of, and the outputs that it did not write."""
    context = collector.context
    test, missing = inputs.test, []
    arrived: list[str] = []
    for dest, written in test.outputs.items():
        in_place = test.on_host or (inputs.sees_host_files and not context.path_map.is_inside(written))
        with _scratch(collector) as scratch:
            copy = Path(written if in_place else f"{scratch}/pulled")
            if not (copy.exists() if in_place else sandbox.pull(context.path_map.in_sandbox(written), copy)):
                missing.append(display_path(written, context.root))
            files = dict(_files(str(copy), dest))
            if str(copy) != dest:
                changes.blocked |= _copy_to_host(collector, test, files, [])
            arrived += files
    changes.made.update(arrived)
    return arrived, missing


def is_in_sandbox(collector: InputCollector, sandbox: Sandbox, path: str) -> bool:
    context = collector.context
    with _scratch(collector) as scratch:
        return sandbox.pull(context.path_map.in_sandbox(path), Path(scratch, "pulled"))


def sync_to_host(
    collector: InputCollector, all_inputs: Sequence[TestInputs], sandbox: Sandbox, changes: HostChanges
) -> None:
    """Copy the changes that tests made in their sandbox to this host, for a host program that follows them."""
    context = collector.context
    path_map, test, session = context.path_map, all_inputs[0].test, context.session
    outputs = session.service(TestOutputs)
    named = {
        path
        for inputs in all_inputs
        for path in (*inputs.needed_folders, *inputs.files, *(f.path for f in inputs.folders))
    }
    named = set(filter(path_map.is_inside, named))
    staged = sandbox_spec(collector, all_inputs).by_source()
    # A group may change any file that it has just created, wherever that is.
    own = sorted(changes.made & outputs.from_this_run)
    for top in (path for path in named if not any(path != other and is_within(path, other) for other in named)):
        with _scratch(collector) as scratch:
            sandbox.pull(path_map.in_sandbox(top), Path(scratch, "pulled"))
            found = dict(_files(f"{scratch}/pulled", top))
            folders = (top + folder.removeprefix(f"{scratch}/pulled") for folder, _, _ in os.walk(f"{scratch}/pulled"))
            new_folders = [path for path in folders if not os.path.exists(path)]
            for path in new_folders:
                os.makedirs(path)
            outputs.add(test.name, new_folders)
            changed = {path: source for path, source in found.items() if session.digests.of(source) != staged.get(path)}
            changes.blocked |= _copy_to_host(collector, test, changed, own)
        changes.made.update(new_folders, changed)
        deleted = [path for path in changes.made.intersection(staged).difference(found) if is_within(path, top)]
        changes.blocked.update(outputs.remove(deleted, [*context.output_areas, *own]))


def _scratch(collector: InputCollector) -> tempfile.TemporaryDirectory[str]:
    context = collector.context
    folder = context.session.state / "work"
    folder.mkdir(parents=True, exist_ok=True)
    return tempfile.TemporaryDirectory(prefix="pull.", dir=folder, ignore_cleanup_errors=True)


def _files(source: str, dest: str) -> Iterator[tuple[str, str]]:
    """Yield where each pulled file belongs, and where it is."""
    if os.path.isfile(source):
        yield dest, source
    for folder, _, names in os.walk(source):
        paths = filter(os.path.isfile, (f"{folder}/{name}" for name in names))
        yield from ((dest + path.removeprefix(source), path) for path in paths)


def _copy_to_host(collector: InputCollector, test: TestSpec, files: Mapping[str, str], own: Sequence[str]) -> set[str]:
    """Copy each file to its destination, unless a user's file is in the way. Return the blocked destinations.

    A file that already has the right bytes keeps its mtime, so that nothing is rebuilt.
    """
    context = collector.context
    session, outputs = context.session, context.session.service(TestOutputs)
    differing = [path for path, source in files.items() if session.digests.of(source) != session.digests.of(path)]
    made = outputs.digests_when_made(filter(os.path.lexists, differing))
    was_data = {path for path in made.keys() - outputs.paths() if not context.is_output(path)}
    in_build = {path: made.pop(path) for path in list(made) if context.is_in_build_folder(path)}
    left = remove_if_ours(session, in_build, [context.build.folder], set_aside=True)
    if not test.generates:
        left |= remove_if_ours(session, made, [*context.output_areas, *own])
    report_left_files(session, left, f"what {test.name} wrote was not copied there")
    if left and test.generates:
        raise Unavailable(
            f"{display_path(min(left), context.root)} is in the way of {test.name}", "move it, or change pull"
        )
    with protecting(session, made if test.generates else {}):
        for path in differing:
            if path not in left:
                os.makedirs(os.path.dirname(path), exist_ok=True)
                partial = f"{path}.{os.getpid()}.partial"
                shutil.copy(files[path], partial)
                os.replace(partial, path)
    if test.generates:
        outputs.add(NO_TEST, files)
    else:
        outputs.add(NO_TEST, was_data - left.keys())
        outputs.add(test.name, {*differing, *filter(context.is_output, files)} - was_data - left.keys())
    return set(left)
