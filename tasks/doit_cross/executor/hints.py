"""Hints for the user about why a test may have failed."""

from doit_cross.executor.attempt import Attempt, Staged
from doit_cross.executor.context import SOURCE_SUFFIXES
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
    if not isinstance(place, DevicePlace) or place.can_ask(inputs):
        return ""
    sources = (
        path for each in filter(context.paths.is_inside, inputs.code) for path in context.compiled_in_paths(each)
    )
    if not (source := next((path for path in sources if path.endswith(SOURCE_SUFFIXES)), "")):
        return ""
    return (
        f"it cannot ask for files on a device, being static or under map_paths = false. If it looks for some beside"
        f" {source}, link it dynamically, or pass their path in an argument"
    )
