"""The inputs that a command was seen to use, and their present state.

An input is a key: a letter for its kind, then a path (relative inside the project) or a name. A step stores the state
of each key, and is stale when one differs.
"""

import os
import re
import shutil
import stat
from collections.abc import Callable, Collection, Iterable, Mapping

from doit_cross.state.digests import ABSENT, FOLDER
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.ownership import SAVED_FOLDER
from doit_cross.state.session import Session
from doit_cross.state.signature import differences, fingerprint
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import VERSION_CONTROL
from doit_cross.system.version_control import modified_files

CONTENT, EXISTENCE, LISTING, LINK, MODIFIED = "R", "P", "L", "K", "G"
PROGRAM, VARIABLE, ENVIRONMENT = "X", "V", "E"
CODE, MODE, WRITABLE, IMPLICIT_VARIABLES = "C", "O", "W", "I"
"""Only tests have these: a binary that was only run, a file's mode, a path to write, and what is read past getenv."""
ABOVE = "U"
"""Where a path such as `../..` leads from the project's root. Only tests have it."""
PATH_KINDS = CONTENT + EXISTENCE + LISTING + LINK
CHANGED_IN_USE = "changed while it was in use"
"""The state of an input that changed during the command. It equals no real state, so the step runs again."""

_DESCRIPTIONS = {
    LISTING: "the list of files in {}",
    LINK: "the link {}",
    MODE: "the mode of {}",
    MODIFIED: "the list of modified files in {}",
    PROGRAM: "{} on PATH",
    ABOVE: "the folder that {} leads to",
    VARIABLE: "${}",
}
IGNORED_VARIABLES = re.compile(
    r"_|(OLD)?PWD|SHLVL|TERM|COLORTERM|COLUMNS|LINES|NO_COLOR|CLICOLOR(_FORCE)?|GCC_(COLORS|URLS)|TERM_URLS|TERMINFO.*"
    r"|TMP|TEMP|TE?MPDIR|VERBOSE|MAKEFLAGS|MAKEFILES|MAKELEVEL|NINJA_STATUS|CMAKE_BUILD_PARALLEL_LEVEL|LD_PRELOAD"
    r"|LITE_BUILD_THREADS|DOIT_CROSS_WATCH.*|(S?CCACHE|DISTCC)_.*"
)
"""Variables that only affect how output looks, where temporary files go, or parallelism. We set some of them."""
WITHHELD = re.compile(
    r"_|(OLD)?PWD|SHLVL|HOSTNAME|TERM|COLORTERM|COLUMNS|LINES|WINDOWID|TMUX.*|STY|ZELLIJ.*|VTE_VERSION|(SSH|GPG)_TTY"
    r"|(TERM|GNOME_TERMINAL|KONSOLE|KITTY|WT|ITERM|WEZTERM|ALACRITTY|GHOSTTY|TERMINATOR|TILIX|WARP)_.*|LC_TERMINAL.*"
)
"""The variables of a shell or terminal, which differ in each tab. No test inherits them."""
_SESSION_VARIABLES = re.compile(
    rf"{WITHHELD.pattern}|PATH|INVOCATION_ID|JOURNAL_STREAM|WSL_INTEROP|DOIT_CROSS_.*|EXECUTOR_NUMBER"
    r"|(PYTEST|SSH|XDG_SESSION|DBUS|VSCODE|GITHUB|RUNNER|ACTIONS|CI|GITLAB|AGENT|SYSTEM|PIPELINE|BUILDKITE|CIRCLE)_.*"
    r"|BUILD_(ID|NUMBER|TAG|URL|DISPLAY_NAME|BUILD.*|SOURCE.*|REQUESTED.*|QUEUED.*|CONTAINERID)"
    r"|LITE_BUILD_THREADS|CTEST_PARALLEL_LEVEL"
)
"""Variables that differ in each terminal or CI job. If a program reads all variables, these count only by name."""
_IMPLICIT = re.compile(
    r"(GTEST|GLOG|FLAGS|LD|LC|QEMU|G?OMP|MALLOC|GLIBC)_.*|.*SAN_OPTIONS|LANG(UAGE)?|TZ(DIR)?|LOCPATH"
)
_NEVER_LISTED = re.compile(
    rf"{'|'.join(map(re.escape, sorted({*VERSION_CONTROL, SAVED_FOLDER})))}|__pycache__|CMakeFiles"
    rf"|{re.escape(STATE_FOLDER)}.*|\.ninja_.*|\..*\.sw[a-p]|.*~"
)
_BATCH = 4000  # bounds the memory that hashing takes
_OUR_FOLDERS = ("build", "dist")
CMAKE_RECORDS = ("Testing/Temporary", ".cmake/api")
"""Where CTest and CMake keep records in a build folder. A project may have files of its own in the folders above."""
_RECORD_PARENTS = tuple(f"/{os.path.dirname(name)}" for name in CMAKE_RECORDS)


class InputStates:
    """A reader of the current state of inputs. `is_hidden` picks further paths that count as absent."""

    def __init__(self, session: Session, env: Mapping[str, str], is_hidden: Callable[[str], bool]) -> None:
        self.session, self.root = session, str(session.root)
        self.env = {**os.environ, **env}
        self._is_hidden = is_hidden

    def path(self, key: str) -> str:
        """Return the absolute path in a key."""
        if key[1:2] == "/":
            return key[1:]
        return self.root if key[1:] == "." else f"{self.root}/{key[1:]}"

    def of(self, keys: Collection[str]) -> dict[str, str]:
        """Return the current state of each key."""
        states, files = dict.fromkeys(keys, ""), [key for key in keys if key[0] == CONTENT]
        for start in range(0, len(files), _BATCH):
            paths = {key: self.path(key) for key in files[start : start + _BATCH]}
            digests = self.session.digests.of_all(paths.values())
            states.update({key: digests[path] for key, path in paths.items()})
        lists = any(key[0] == LISTING for key in keys)
        hidden = self.session.service(Leftovers).paths() if lists else set()
        states.update({key: self.state(key, hidden) for key in keys if key[0] != CONTENT})
        return states

    def changes(self, recorded: Mapping[str, str]) -> list[str]:
        """Return how the inputs differ from their recorded states."""
        return describe(recorded, self.of(recorded))

    def listing(self, folder: str, hidden: Collection[str] = ()) -> list[str]:
        """Return the paths in a folder, except our own files and those of version control, tests and editors."""
        names = [name for name in os.listdir(folder) if not _NEVER_LISTED.fullmatch(name)]
        paths = (os.path.join(folder, name) for name in names if folder != self.root or name not in _OUR_FOLDERS)
        return [path for path in paths if not (path in hidden or self._is_hidden(path) or _holds_only_records(path))]

    def counts(self, variable: str) -> bool:
        """Return whether a variable can be an input."""
        return not IGNORED_VARIABLES.fullmatch(variable)

    def state(self, key: str, hidden: Collection[str]) -> str:
        kind, name = key[0], key[1:]
        if kind == EXISTENCE:
            state = _existence(self.path(key))
            return ABSENT if state != ABSENT and name[0] != "/" and self._is_hidden(self.path(key)) else state
        if kind == VARIABLE:
            return self.hashed(self.env[name]) if name in self.env else ABSENT
        if kind == ABOVE:
            return self.hashed(os.path.normpath(self.path(key)))
        if kind == PROGRAM:
            found = shutil.which(name, path=self.env.get("PATH"))
            return self.hashed(found) if found else ABSENT
        if kind in (ENVIRONMENT, IMPLICIT_VARIABLES):
            names = filter(_IMPLICIT.fullmatch, self.env) if kind == IMPLICIT_VARIABLES else self.env
            counted = (each for each in sorted(names) if self.counts(each) and not _SESSION_VARIABLES.fullmatch(each))
            return " ".join(f"{each}={self.hashed(self.env[each])[:12]}" for each in counted)
        if kind == MODIFIED:
            return self.hashed("\0".join(modified_files(self.path(key))))
        try:
            if kind == LINK:
                return self.hashed(os.readlink(self.path(key)))
            return self.hashed("\0".join(sorted(self.listing(self.path(key), hidden))))
        except OSError:
            return ABSENT

    def hashed(self, text: str) -> str:
        """Only a hash is stored, since a variable may hold a secret."""
        return fingerprint({"": text.replace(self.root, "{root}")})


def describe(recorded: Mapping[str, str], now: Mapping[str, str]) -> list[str]:
    """Return a description of each difference between two sets of states, with the project's files first."""
    keys = sorted((key for key in recorded if recorded[key] != now[key]), key=lambda key: (key[1:2] == "/", key[1:]))
    reasons: list[str] = []
    for key in keys:
        if key in (ENVIRONMENT, IMPLICIT_VARIABLES):
            reasons += differences(_variables(recorded[key]), _variables(now[key]))
        else:
            name = _DESCRIPTIONS.get(key[0], "{}").format(os.path.normpath(key[1:]))
            reasons += differences({name: recorded[key]}, {name: now[key]})
    return list(dict.fromkeys(reasons))


def session_variables(names: Iterable[str]) -> list[str]:
    """Return the names that ENVIRONMENT leaves out, and that have to be inputs of their own."""
    return [name for name in names if _SESSION_VARIABLES.fullmatch(name)]


def _holds_only_records(path: str) -> bool:
    if not path.endswith(_RECORD_PARENTS) or not os.path.isdir(path) or not os.access(path, os.R_OK):
        return False
    return all(f"{os.path.basename(path)}/{name}" in CMAKE_RECORDS for name in os.listdir(path))


def _variables(state: str) -> dict[str, str]:
    return {f"${name}": value for name, _, value in (each.rpartition("=") for each in state.split())}


def _existence(path: str) -> str:
    # Most of these were looked for in vain, and access is the cheapest call for that.
    if not os.access(path, os.F_OK):
        return ABSENT
    try:
        mode = os.stat(path).st_mode
    except OSError:
        return ABSENT
    return FOLDER if stat.S_ISDIR(mode) else "program" if mode & stat.S_IXUSR else "file"
