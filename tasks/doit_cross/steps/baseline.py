"""Building another git revision of the project, in a clone of its own. The user's checkout is only read."""

import itertools
import os
import re
import shutil
import sys
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict, replace

from doit_cross.cmake.codemodel import CodeModel, require_codemodel
from doit_cross.cmake.folder import BuildDirMarker, read_marker, write_marker
from doit_cross.config.building import Cmake
from doit_cross.config.layers import LOCAL_FILE, PROJECT_FILE
from doit_cross.config.project import Project
from doit_cross.config.resolved import Build, Suite
from doit_cross.model.command import Command
from doit_cross.model.device import is_this_host
from doit_cross.model.errors import Failed, Unavailable, UsageError
from doit_cross.state.machine import ThisMachine
from doit_cross.state.step_context import StepContext
from doit_cross.state.store import STATE_FOLDER, Store
from doit_cross.system.files import display_path, is_within
from doit_cross.system.processes import capture
from doit_cross.system.version_control import HOOK_VARIABLES

_OUR_FILES = (PROJECT_FILE, LOCAL_FILE, "dodo.py", "doit.cfg")
WITHOUT_HOOK_VARIABLES = Command(("env", *(word for name in HOOK_VARIABLES for word in ("-u", name))))


def build_baseline(context: StepContext, suite: Suite, revision: str) -> tuple[Suite, CodeModel]:
    """Build the suite's program at a revision. Return the suite as seen from our own root, so that data is shared."""
    build, options = suite.build, context.session.options
    root, cmake = check_out_baseline(context, [build], revision)
    store = Store(root / STATE_FOLDER, context.note, read_only=True)
    source, folder = Path(cmake.source), Path(cmake.build_dir)
    flags = [
        *suite.flags,
        *(f"--with={feature}" for feature in build.variant.features),
        *["--offline"] * options.offline,
    ]
    argv = (sys.executable, "-m", "doit", "build_single", *flags, f"--test_name={suite.program}")
    context.note(f"building the baseline {revision}; its log is {display_path(context.log, context.root)}")
    try:
        with context.session.console.progress(f"building the baseline {revision}", "time"):
            context.execute(Command(argv, cwd=root), launcher=WITHOUT_HOOK_VARIABLES)
    except Failed:
        raise Unavailable(f"the baseline {revision} does not build", "see the log, or choose another") from None
    lead = _path_replacer(_counterparts(context, build, root, folder), [build.root, options.typed_in])
    environ = dict(os.environ) if all(map(is_this_host, suite.devices)) else {}  # a phone must not be sent these
    inherited = {name: lead(value) for name, value in environ.items() if lead(value) != value and "PWD" not in name}
    additions, run = _with_texts(build.additions, lead), _with_texts(build.settings.run, lead)
    settings = replace(build.settings, cmake=cmake, run=run)
    additions = replace(additions, env=inherited | additions.env)
    theirs = replace(build, source=source, folder=folder, settings=settings, additions=additions)
    return replace(suite, build=theirs, arguments=tuple(map(lead, suite.arguments))), require_codemodel(
        store, theirs.name
    )


def check_out_baseline(context: StepContext, builds: Sequence[Build], revision: str) -> tuple[Path, Cmake]:
    """Check a revision out for these builds. Return the project's root there, and the first build's `[cmake]`."""
    home, options = builds[0].folder_for("baseline"), context.session.options
    root = _checked_out(context, home, revision, lent_files(builds[0]))
    machine = ThisMachine(root, Store(root / STATE_FOLDER, context.note, read_only=True), context.session.digests)
    project = Project(root)
    cmakes = [
        project.settings_for(each.variant, machine, options.defines, None, options.preset).cmake for each in builds
    ]
    for build, cmake in zip(builds, cmakes, strict=True):
        source, folder = Path(cmake.source), Path(cmake.build_dir)
        is_shared = not is_within(source.resolve(), home.resolve())
        if is_shared or build.folder in (folder, replace(build, root=root, folder=folder).folder_for("release")):
            problem = f"the baseline would use {display_path(source if is_shared else folder, build.root)} too"
            raise UsageError(problem, "write cmake.source and cmake.build_dir as relative paths inside the repository")
    return root, cmakes[0]


def lent_files(build: Build) -> list[str]:
    """Return the files that are copied from the user's checkout, unless the revision has its own."""
    presets = [display_path(build.source / "CMakeUserPresets.json", build.root)] * is_within(build.source, build.root)
    return [*_OUR_FILES, *presets]


def _counterparts(context: StepContext, build: Build, root: Path, folder: Path) -> dict[Path, Path]:
    """Return each folder that holds what we built, with the baseline's. A project may link into its source tree."""
    artifacts = require_codemodel(context.session.store, build.name).artifacts()
    folders = {Path(path).parent for path in artifacts if not is_within(path, build.folder)}
    inside = (each for each in folders if build.root in each.parents)
    return {each: root / each.relative_to(build.root) for each in inside} | {build.folder: folder}


def _path_replacer(places: Mapping[Path, Path], bases: Sequence[Path]) -> Callable[[str], str]:
    """Return a function that replaces these folders in a text, whether written in full or from one of `bases`."""
    spellings = {str(ours): theirs for ours, theirs in places.items()}
    for ours, base in itertools.product(places, bases):
        relative = os.path.relpath(ours, base)
        spellings[f"./{relative}"] = places[ours]
        if "/" in relative:  # a bare word may mean anything
            spellings[relative] = places[ours]
    either = "|".join(map(re.escape, sorted(spellings, key=len, reverse=True)))
    pattern = re.compile(rf"(?<![^\s:;,=])(?:{either})(?![^\s:;,/])")
    return lambda text: pattern.sub(lambda found: str(spellings[found[0]]), text)


def _with_texts(value: Any, change: Callable[[str], str]) -> Any:
    """Return a copy of some settings in which every text and path is changed."""
    if isinstance(value, str | Path):
        return type(value)(change(str(value)))
    if isinstance(value, tuple):
        return tuple(_with_texts(each, change) for each in value)
    if isinstance(value, dict):
        return {key: _with_texts(each, change) for key, each in value.items()}
    if isinstance(value, Struct):
        return replace(value, **_with_texts(asdict(value), change))
    return value


def _checked_out(context: StepContext, home: Path, revision: str, lent: list[str]) -> Path:
    """Check a revision out below `home`, and return the project's root there. The clone stays, to build faster."""

    def git(folder: Path, *args: str, may_fail: bool = False) -> str:
        done = capture(["git", *args], cwd=folder, env=dict.fromkeys(HOOK_VARIABLES))
        if done.code and not may_fail:
            verb = next(arg for arg in args if arg != "-c" and "=" not in arg)
            remedy = f"save any work of yours in {home}, and remove that folder"
            raise Unavailable(f"git {verb} failed for the baseline: {done.err.strip()}", remedy)
        return "" if done.code else done.out.strip()

    ours, clone = context.root, home / "checkout"
    if not (commit := git(ours, "rev-parse", "--verify", "--end-of-options", f"{revision}^{{commit}}", may_fail=True)):
        remedy = "name a commit that this clone has (in CI, fetch it first), or a file that --summary wrote"
        raise UsageError(f"the baseline {revision} is neither a git revision nor a file", remedy)
    if home.exists() and read_marker(home) is None:
        raise Unavailable(f"{display_path(home, ours)} is yours, and is in the way of the baseline", "move it")
    write_marker(home, BuildDirMarker(is_ours=True))
    if not (clone / ".git").is_dir():
        git(home, "init", "--quiet", clone.name)
        if origin := git(ours, "remote", "get-url", "origin", may_fail=True):  # submodules may be relative to it
            git(clone, "remote", "add", "origin", origin)
    top = git(ours, "rev-parse", "--show-toplevel")
    git(clone, "-c", "protocol.version=2", "fetch", "--quiet", "--depth=1", "--no-recurse-submodules", top, commit)
    if git(clone, "rev-parse", "--verify", "HEAD", may_fail=True):  # whoever edited it can use `git stash list`
        git(clone, "-c", "user.name=doit-cross", "-c", "user.email=doit-cross@localhost", "stash")
    root, made = clone / git(ours, "rev-parse", "--show-prefix"), context.made_files()
    copies, digest = {str(root / name): ours / name for name in lent}, context.session.digests.of
    made.remove(copies, copies, set_aside=True, binaries=[p for p in copies if digest(p) == digest(copies[p])])
    git(clone, "-c", "core.hooksPath=/dev/null", "checkout", "--quiet", "--no-overwrite-ignore", "--detach", commit)
    if not root.is_dir():
        raise UsageError(f"the baseline {revision} has no folder {display_path(root, clone)}", "choose a later one")
    for copy, original in copies.items():
        if original.is_file() and not os.path.lexists(copy) and Path(copy).parent.is_dir():
            made.add([shutil.copyfile(original, copy)])
    return root
