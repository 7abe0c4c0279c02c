"""Hints for the user about why a test may have failed."""

import os

from doit_cross.executor.attempt import Attempt, Staged
from doit_cross.executor.context import SOURCE_SUFFIXES, BuildContext
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.executor.places import DevicePlace
from doit_cross.state.leftovers import Leftovers
from doit_cross.system.files import display_path


def hint(staged: Staged, last: Attempt, follows: set[str]) -> str:
    """Return advice for a failed test, or ""."""
    inputs, place, context = staged.inputs, staged.place, staged.place.context
    if last.end.signal == "SIGILL":
        return "the CPU lacks an instruction: check -march and -mcpu, and name what it needs in devices.cpu_features"
    depends = () if inputs.test.cleans_up else inputs.test.depends
    tests = context.test_list.tests
    if absent := [name for name in depends if name in tests and name not in follows and not tests[name].disabled]:
        return f"it DEPENDS on {absent[0]}, which is not selected. If it reads that test's files, select both"
    missing = {key[1:] for key in last.observed.job.missing}
    for path, leftover in context.session.service(Leftovers).recorded().items():
        name = display_path(path, context.root)
        if name in missing and leftover.owner in tests and leftover.owner not in context.test_list.selected:
            return f"it looked for {name}, which {leftover.owner} writes. That test is not selected: select both"
    if not isinstance(place, DevicePlace) or place.can_map_paths(inputs.test.argv[0]):
        return ""
    program, paths = context.binary(inputs.test.argv[0]), _paths_into_checkout(context, inputs)
    if not (program and paths):
        return ""
    why = "its paths are not mapped here (see devices.map_paths)" if program.interpreter else "it is linked statically"
    remedy = "" if program.interpreter else "link it dynamically, or "
    return (
        f"its binary holds the path {paths[0]}, which it cannot open on the device, because {why}:"
        f" {remedy}pass the path in an argument or a variable"
    )


def _paths_into_checkout(context: BuildContext, inputs: TestInputs) -> list[str]:
    """Return the existing project paths in the test's binaries, except sources, which `__FILE__` names."""
    held = (path for each in filter(context.paths.is_inside, inputs.code) for path in context.compiled_in_paths(each))
    paths = (path for path in held if os.path.exists(path) and not path.endswith(SOURCE_SUFFIXES))
    return sorted(paths, key=lambda path: not os.path.isfile(path))
