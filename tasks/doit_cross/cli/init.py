"""`doit-cross init`: the three files that turn a CMake project into a doit-cross one."""

import contextlib
from pathlib import Path

from doit_cross.cmake.presets import preset_names
from doit_cross.config.layers import LOCAL_FILE, PROJECT_FILE, profile_file
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.system.files import display_path, read_or_empty
from doit_cross.system.processes import capture

CONFIGURATION = """\
# doit-cross works with this file empty. `doit-cross reference` describes every key.
{profile}
# [cmake.defines]
# BUILD_TESTING = true
"""
DODO = '''\
"""doit-cross adds its tasks by itself. Yours go here, and may depend on its verbs and steps."""

import doit_cross

doit_cross.require_loader(__file__)
'''
DOIT_CFG = """\
[GLOBAL]
loader = cross

[LOADER]
cross = doit_cross.engine:Loader

[COMMAND]
run = doit_cross.engine:Run
list = doit_cross.engine:List
info = doit_cross.engine:Info
clean = doit_cross.engine:Clean
forget = doit_cross.engine:Forget
"""
_IGNORED = (LOCAL_FILE, "dist/", "build/compile_commands.json")
"""The build folders and the state folder have a `.gitignore` of their own."""


def set_up(root: Path, profile: str = "") -> list[str]:
    """Do all of `init`, and return its messages."""
    is_new = not (root / PROJECT_FILE).exists()
    lines = initialise(root, profile)
    if is_new:
        lines += _ignore(root)
    if is_new and not (profile or (root / "CMakeLists.txt").exists()):
        return [*lines, f"next: there is no CMakeLists.txt here, so name its folder as cmake.source in {PROJECT_FILE}"]
    return [*lines, "next: `doit doctor test_arm` checks the tools, and `doit test_arm` builds and runs the tests"]


def _ignore(root: Path) -> list[str]:
    """Have git ignore this machine's files. An existing `.gitignore` is the project's, and is not edited."""
    names = [name for name in _IGNORED if name == LOCAL_FILE or not (root / name).exists()]
    with contextlib.suppress(FileExistsError), (root / ".gitignore").open("x", encoding="utf-8") as file:
        file.writelines(f"/{name}\n" for name in names)
        return ["wrote .gitignore"]
    with contextlib.suppress(Unavailable, OSError):  # there is no git, or the clone is read-only
        ignored = capture(["git", "check-ignore", *names], cwd=root).out.splitlines()
        names = [name for name in names if name not in ignored]
        found = capture(["git", "rev-parse", "--git-path", "info/exclude", "--show-prefix"], cwd=root)
        if names and not found.code:
            place, prefix = found.out.split("\n")[:2]
            exclude = root / place
            exclude.parent.mkdir(exist_ok=True)
            start = "\n" if read_or_empty(exclude)[-1:] not in (b"", b"\n") else ""
            with exclude.open("a", encoding="utf-8") as file:
                file.write(start + "".join(f"/{prefix}{name}\n" for name in names))
            listed, shown = ", ".join(names), display_path(exclude, root)
            return [f"added {listed} to {shown}; for other clones, add them to your .gitignore"]
    return [f"kept your .gitignore; add to it {', '.join(names)}"] if names else []


def initialise(root: Path, profile: str = "") -> list[str]:
    """Write the files that are missing, and return a message for each file."""
    if profile:
        profile_file(profile)
    configuration = CONFIGURATION.format(profile=f'profile = "{profile}"\n' if profile else "")
    lines = []
    for name, text in {PROJECT_FILE: configuration, "dodo.py": DODO, "doit.cfg": DOIT_CFG}.items():
        try:
            with (root / name).open("x", encoding="utf-8") as file:
                file.write(text)
            lines.append(f"wrote {name}")
        except FileExistsError:
            lines.append(f"kept your {name}")
            if name == PROJECT_FILE and profile:
                lines.append(f'  to use the profile, make its first line: profile = "{profile}"')
    if b"doit_cross.engine:Loader" not in (root / "doit.cfg").read_bytes():
        raise UsageError("your doit.cfg does not load doit-cross, and was left as it is", f"add to it:\n\n{DOIT_CFG}")
    if presets := preset_names(root):
        lines.append(f"found the CMake presets {', '.join(presets)}: choose one with --preset=NAME, or cmake.preset")
    return lines
