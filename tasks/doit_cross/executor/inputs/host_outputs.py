"""Bringing what tests wrote from a sandbox to this host."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from doit_cross.devices.base import Sandbox
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.layout import sandbox_spec
from doit_cross.executor.watch import TestWatch
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.state.digests import ABSENT
from doit_cross.state.leftovers import NO_TEST, Leftover, Leftovers
from doit_cross.state.ownership import protecting, remove_if_ours, report_left_files
from doit_cross.system.files import display_path, is_within


def pull_outputs(context: BuildContext, test: TestSpec, sandbox: Sandbox, watch: TestWatch) -> list[str]:
    """Bring a test's declared outputs here. Return those that it did not write."""
    missing = []
    for dest, written in test.outputs.items():
        with _pulled(context, sandbox, written) as copy:
            if not os.path.exists(copy):
                missing.append(display_path(written, context.root))
            _install(context, test, dict(_files(copy, dest)), watch)
    return missing


def is_in_sandbox(context: BuildContext, sandbox: Sandbox, path: str) -> bool:
    with _pulled(context, sandbox, path) as copy:
        return os.path.exists(copy)


def sync_to_host(
    collector: InputCollector, all_inputs: Sequence[TestInputs], sandbox: Sandbox, watch: TestWatch
) -> None:
    """Repeat here what tests changed in their sandbox, for a script that follows them. The journal undoes it later."""
    context, digests = collector.context, collector.context.session.digests
    named = {
        path for each in all_inputs for path in (*each.needed_folders, *each.files, *(f.path for f in each.folders))
    }
    named = set(filter(context.paths.is_inside, named))
    staged = sandbox_spec(collector, all_inputs).by_source()
    for top in (path for path in named if not any(path != other and is_within(path, other) for other in named)):
        with _pulled(context, sandbox, top) as copy:
            for folder in (top + folder.removeprefix(copy) for folder, _, _ in os.walk(copy)):
                _make_folder(folder, watch)
            found = dict(_files(copy, top))
            changed = [path for path, source in found.items() if digests.of(source) != staged.get(path)]
            deleted = [path for path in staged if is_within(path, top) and path not in found]
            for path in (*changed, *deleted):
                is_edited = path in staged and digests.of(path) not in (staged[path], ABSENT)
                if is_edited or not context.paths.is_inside(context.paths.resolved(path, follow=False)):
                    name = display_path(path, context.root)
                    raise Failed(f"it changed {name} on the device, and the file here must stay as it is")
                _replace(path, found.get(path), watch)


@contextlib.contextmanager
def _pulled(context: BuildContext, sandbox: Sandbox, path: str) -> Iterator[str]:
    """Yield the path of a copy of what the sandbox has in a host path's place. It may not exist."""
    folder = context.session.state / "work"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pull.", dir=folder, ignore_cleanup_errors=True) as scratch:
        sandbox.pull(context.path_map.in_sandbox(path), Path(scratch, "pulled"))
        yield f"{scratch}/pulled"


def _files(source: str, dest: str) -> Iterator[tuple[str, str]]:
    """Yield where each pulled file belongs, and where it is."""
    if os.path.isfile(source):
        yield dest, source
    for folder, _, names in os.walk(source):
        paths = filter(os.path.isfile, (f"{folder}/{name}" for name in names))
        yield from ((dest + path.removeprefix(source), path) for path in paths)


def _install(context: BuildContext, test: TestSpec, files: Mapping[str, str], watch: TestWatch) -> None:
    """Copy outputs to their destinations, unless a user's file is in the way.

    A file that already has the right bytes keeps its mtime, so that nothing is rebuilt.
    """
    session, leftovers = context.session, context.session.service(Leftovers)
    digests = {path: session.digests.of(source) for path, source in files.items()}
    differing = [path for path in files if digests[path] != session.digests.of(path)]
    made = leftovers.digests_when_made(filter(os.path.lexists, differing))
    in_build = {path: made.pop(path) for path in list(made) if context.paths.is_in_build_folder(path)}
    left = remove_if_ours(session, in_build, [context.build.folder], set_aside=True)
    if not test.generates:
        left |= remove_if_ours(session, made, context.output_areas)
    report_left_files(session, left, f"what {test.name} wrote was not copied there")
    if left and (test.generates or watch.has_journal):  # else a step or a script would go on with the wrong file
        raise Unavailable(f"{display_path(min(left), context.root)} is in the way of {test.name}", "move it")
    with protecting(session, made if test.generates else {}):
        for path in (path for path in differing if path not in left):
            _replace(path, files[path], watch)
    owner, is_in_build = NO_TEST if test.generates else test.name, context.paths.is_in_build_folder
    leftovers.add({path: Leftover(owner, digests[path], is_in_build(path)) for path in files.keys() - left})


def _make_folder(folder: str, watch: TestWatch) -> None:
    if not os.path.lexists(folder):
        _make_folder(os.path.dirname(folder), watch)
        watch.announce("W", folder)
        os.mkdir(folder)


def _replace(path: str, source: str | None, watch: TestWatch) -> None:
    """Replace a file by a copy of `source`, or delete it. A link is replaced, and not followed."""
    if source is None:
        watch.announce("D", path)
        Path(path).unlink(missing_ok=True)
        return
    _make_folder(os.path.dirname(path), watch)
    watch.announce("W", path)
    partial = f"{path}.{os.getpid()}.partial"
    shutil.copy(source, partial)
    os.replace(partial, path)
