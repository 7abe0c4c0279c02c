"""Bringing generated sources from a sandbox to this host."""

import contextlib
import os
import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from doit_cross.devices.base import Sandbox
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.path_map import in_sandbox
from doit_cross.model.errors import Unavailable
from doit_cross.state.leftovers import NO_TEST, Leftover, Leftovers
from doit_cross.state.ownership import protecting, remove_if_ours, report_left_files
from doit_cross.system.files import display_path


def pull_outputs(context: BuildContext, test: TestSpec, sandbox: Sandbox) -> list[str]:
    """Bring a generator's outputs here. Return those that it did not write."""
    missing = []
    for dest, written in test.outputs.items():
        with _pulled(context, sandbox, written) as copy:
            if not os.path.exists(copy):
                missing.append(display_path(written, context.root))
            _install(context, test, dict(_files(copy, dest)))
    return missing


@contextlib.contextmanager
def _pulled(context: BuildContext, sandbox: Sandbox, path: str) -> Iterator[str]:
    """Yield the path of a copy of what the sandbox has in a host path's place. It may not exist."""
    folder = context.session.state / "work"
    folder.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="pull.", dir=folder, ignore_cleanup_errors=True) as scratch:
        sandbox.pull(in_sandbox(path), Path(scratch, "pulled"))
        yield f"{scratch}/pulled"


def _files(source: str, dest: str) -> Iterator[tuple[str, str]]:
    """Yield where each pulled file belongs, and where it is."""
    if os.path.isfile(source):
        yield dest, source
    for folder, _, names in os.walk(source):
        paths = filter(os.path.isfile, (f"{folder}/{name}" for name in names))
        yield from ((dest + path.removeprefix(source), path) for path in paths)


def _install(context: BuildContext, test: TestSpec, files: Mapping[str, str]) -> None:
    """Copy outputs to their destinations, unless a user's file is in the way.

    A file that already has the right bytes keeps its mtime, so that nothing is rebuilt.
    """
    session, leftovers = context.session, context.session.service(Leftovers)
    digests = {path: session.digests.of(source) for path, source in files.items()}
    differing = [path for path in files if digests[path] != session.digests.of(path)]
    made = leftovers.digests_when_made(filter(os.path.lexists, differing))
    in_build = {path: made.pop(path) for path in list(made) if context.paths.is_in_build_folder(path)}
    left = remove_if_ours(session, in_build, [context.build.folder], set_aside=True)
    report_left_files(session, left, f"what {test.name} wrote was not copied there")
    if left:  # else the build would go on with the wrong file
        raise Unavailable(f"{display_path(min(left), context.root)} is in the way of {test.name}", "move it")
    with protecting(session, made):
        for path in differing:
            os.makedirs(os.path.dirname(path), exist_ok=True)
            shutil.copy(files[path], partial := f"{path}.{os.getpid()}.partial")
            os.replace(partial, path)  # a link is replaced, and not followed
    leftovers.add({path: Leftover(NO_TEST, digests[path], context.paths.is_in_build_folder(path)) for path in files})
