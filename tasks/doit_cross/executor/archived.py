"""Refusing the verdict of a test that cannot see, in a build from an archive, what it would see on the builder."""

import os
import re

from doit_cross.executor.context import SOURCE_SUFFIXES, BuildContext
from doit_cross.executor.inputs.collect import TestInputs
from doit_cross.model.errors import NotGiven
from doit_cross.observe.footprint import FILE_KINDS
from doit_cross.observe.inputs import CONTENT, LISTING
from doit_cross.observe.logs import ObservedJob
from doit_cross.state.unpacked import way_folder
from doit_cross.system.files import display_path, is_within

_SOUGHT_BY_RUNTIMES = re.compile(r"\.(so[.0-9]*|gcda)$")


def moved_variables(context: BuildContext) -> dict[str, str]:
    """Return what makes the library on this host, or in qemu, lead the builder's paths here."""
    archived = context.build.archived
    if not (archived and archived.is_moved):
        return {}
    return {"DOIT_CROSS_MOVED": "\n".join((archived.there, archived.here, way_folder(context.root)))}


def with_carried_sysroot(context: BuildContext, emulator: tuple[str, ...]) -> tuple[str, ...]:
    archived = context.build.archived
    if not (archived and archived.sysroot):
        return emulator
    return tuple(archived.carried_sysroot if os.path.normpath(each) == archived.sysroot else each for each in emulator)


def check_can_run_alone(context: BuildContext, inputs: TestInputs) -> None:
    """Raise if a program that runs without our library holds a path of the builder's, or is given one."""
    archived, test = context.build.archived, inputs.test
    if not (archived and archived.is_moved):
        return
    if test.is_script:
        raise _not_led(context, "it is a script, which may use", archived.there)
    pattern = re.compile(rb"%s(?:/[^\0\n%%]{0,4096})?(?=[\0\n%%])" % re.escape(os.fsencode(archived.there)))
    held = (
        path for binary in filter(context.paths.is_inside, inputs.code) for path in context.strings_in(binary, pattern)
    )
    name = os.path.basename(test.argv[0])
    if path := next((path for path in held if not path.endswith((*SOURCE_SUFFIXES, ".gcda"))), None):
        raise _not_led(context, f"{name} holds the path", path)
    if given := next((arg for arg in test.argv[1:] if archived.moved(arg) != arg), None):
        raise _not_led(context, f"{name} is given", given)


def check_uses(context: BuildContext, job: ObservedJob) -> None:
    """Raise if a test went past our library to the builder's folder, or looked for a file that was not packed."""
    if not (archived := context.build.archived):
        return
    absent = [path for path in archived.untracked if not os.path.lexists(path)]
    for key in sorted(key for key in job.uses if key[0] in FILE_KINDS):
        path = os.path.normpath(os.path.join(context.root, key[1:]))
        for other in absent:
            if is_within(path, other) or (key[0] == LISTING and path == os.path.dirname(other)):
                raise NotGiven(
                    f"on the builder it would find {display_path(other, context.root)}, which git does not track",
                    "commit it, have a [fetch] or [gen_code] entry make it, or pack from a checkout without it",
                )
        # A missing file is logged by its topmost missing folder.
        is_above = job.traced_programs and key in job.missing and is_within(archived.there, path)
        if archived.is_moved and (is_within(path, archived.there) or is_above):
            raise _not_led(context, "it used", archived.there if is_above else path)
        if key[0] == CONTENT and path in archived.rewritten:
            raise NotGiven(
                f"it reads {display_path(path, context.root)}, which git tracks and the builder's build changed",
                "commit that change, or stop tracking the file",
            )
        if archived.is_left_out(path) and not (os.path.lexists(path) or _SOUGHT_BY_RUNTIMES.search(path)):
            raise NotGiven(
                f"it looks for {display_path(path, context.root)}, which archives leave out as only building needs it",
                "run this test where the project is built. A static library is packed if the test's command names it",
            )


def _not_led(context: BuildContext, what: str, path: str) -> NotGiven:
    assert context.build.archived
    return NotGiven(
        f"{what} {path} of the machine that built it. Only our library can lead that to this checkout, and it cannot "
        "enter a static program or run on every host",
        f"link the program dynamically, or put the checkout at {context.build.archived.there}",
    )
