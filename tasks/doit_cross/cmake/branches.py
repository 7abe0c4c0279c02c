"""The git branches that CMake follows, as with FetchContent and ExternalProject, and asking whether they moved."""

import os
import re
from collections.abc import Iterable, Mapping

from msgspec import Struct

from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable
from doit_cross.state.session import Session
from doit_cross.system.files import display_path
from doit_cross.system.processes import Captured, capture
from doit_cross.system.secrets import redact
from doit_cross.system.version_control import HOOK_VARIABLES

_CHECKOUT = re.compile(r"^checkout: moving from \S+ to (\S+)$", re.MULTILINE)
_REMOTE_BRANCH = re.compile(r"refs/remotes/([^/]+)/(.+)")


class Branch(Struct, frozen=True):
    """A server's branch that a clone has checked out."""

    clone: str
    remote: str
    name: str
    commit: str
    """Where the branch was when the clone last fetched it."""
    rule: str
    """The rule that made the clone, unless configuring did."""


def clones_in(paths: Iterable[str]) -> set[str]:
    """Return the clones that were made or fetched into by writing these files."""
    found = (path.rpartition("/.git/")[0] for path in paths if path.endswith(("/.git/HEAD", "/.git/FETCH_HEAD")))
    return {clone for clone in found if os.path.isdir(f"{clone}/.git")}


def followed_in(clones: Mapping[str, str]) -> list[Branch]:
    """Return the branches that clones follow, given each with its rule. A clone at a tag or a commit follows none."""
    return [branch for clone, rule in sorted(clones.items()) if (branch := _followed(clone, rule))]


def _followed(clone: str, rule: str) -> Branch | None:
    name = "HEAD"
    if _git(clone, "symbolic-ref", "HEAD").code:  # only the reflog tells origin/main from its commit
        checkout = _CHECKOUT.search(_git(clone, "reflog", "--format=%gs").out)
        name = checkout[1] if checkout else name
    ref = _git(clone, "rev-parse", "--symbolic-full-name", name).out.strip()
    if ref.startswith("refs/heads/"):
        ref = _git(clone, "for-each-ref", "--format=%(upstream)", ref).out.strip()
    if not (found := _REMOTE_BRANCH.fullmatch(ref)):
        return None
    return Branch(clone, found[1], found[2], _git(clone, "rev-parse", ref).out.strip(), rule)


class Servers:
    """The git servers' answers. Each branch is asked for once in a run."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._answers: dict[Branch, Captured] = {}

    def moved(self, build: Build, branches: Iterable[Branch]) -> list[Branch]:
        """Return the branches that have moved, or none if the run is offline. Raise Unavailable without an answer."""
        if self._session.options.offline or build.settings.downloads.offline:
            return []
        present = (branch for branch in branches if os.path.isdir(f"{branch.clone}/.git"))
        return [branch for branch in present if self._tip(build, branch) != branch.commit]

    def outdated(self, build: Build, branches: Iterable[Branch]) -> list[Branch]:
        """Return the branches that are known to have moved, and name those that cannot be asked."""
        found = []
        for branch in branches:
            try:
                found += self.moved(build, [branch])
            except Unavailable as error:  # the project may be about to drop it
                self._session.note_once(error.message)
        return found

    def changes(self, build: Build, branches: Iterable[Branch]) -> list[str]:
        return [f"{_described(build, branch)} has moved" for branch in self.outdated(build, branches)]

    def require_answers(self, build: Build, branches: Iterable[Branch]) -> None:
        self.moved(build, branches)

    def require_current(self, build: Build, branches: Iterable[Branch]) -> None:
        if moved := self.moved(build, branches):
            raise Unavailable(
                f"{_described(build, moved[0])} has moved, and CMake did not update that clone",
                "move the clone away and run `doit clean`, or pass --offline to build it as it is",
            )

    def _tip(self, build: Build, branch: Branch) -> str:
        ref = f"refs/heads/{branch.name}"
        if branch not in self._answers:
            try:
                self._answers[branch] = _git(branch.clone, "ls-remote", "--", branch.remote, ref, build=build)
            except Unavailable as error:
                self._answers[branch] = Captured(1, "", error.message)
        answer = self._answers[branch]
        if answer.code:
            why = redact(" ".join(answer.err.split()))
            remedy = "check the network and your access, or pass --offline to build the clone as it is"
            raise Unavailable(f"cannot ask whether {_described(build, branch)} has moved: {why}", remedy)
        return next((line.split()[0] for line in answer.out.splitlines() if line.endswith(f"\t{ref}")), "")


def _described(build: Build, branch: Branch) -> str:
    return f"the branch {branch.name} of {display_path(branch.clone, build.root)}"


def _git(clone: str, *args: str, build: Build | None = None) -> Captured:
    """Run git in a clone. Pass `build` for a command that uses the network."""
    env: dict[str, str | None] = {**dict.fromkeys(HOOK_VARIABLES), "GIT_TERMINAL_PROMPT": "0"}
    argv = ("git", "--git-dir=.git", *args)
    if build is None:  # a cancelled step is recorded too
        return capture(argv, cwd=clone, env=env, cleans_up=True)
    return capture(argv, cwd=clone, env=env | build.settings.cmake.env, timeout=build.settings.downloads.timeout)
