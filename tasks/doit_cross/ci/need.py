"""Decides whether a commit needs CI. Every configured filter must agree, and a filter in doubt says yes."""

import os
from fnmatch import fnmatchcase
from pathlib import Path
from typing import NamedTuple

from doit_cross.config.ci import Ci
from doit_cross.model.errors import UsageError
from doit_cross.state.signature import summarize
from doit_cross.system.processes import capture


class Answer(NamedTuple):
    """One filter's decision on whether CI is needed, with its reason."""

    is_needed: bool
    reason: str


def ci_is_needed(root: Path, ci: Ci, since: str) -> tuple[bool, str]:
    answers = []
    if ci.marker:
        answers.append(_by_marker(root, ci.marker))
    if ci.branches:
        answers.append(_by_branch(root, ci.branches, since))
    if since:
        answers.append(_by_paths(root, ci.ignore_paths, since))
    refusals = [answer.reason for answer in answers if not answer.is_needed]
    reasons = refusals or [answer.reason for answer in answers] or ["no marker, branch filter or --since applies"]
    return not refusals, "; ".join(reasons)


def _by_marker(root: Path, marker: str) -> Answer:
    commit = "HEAD"
    if _pull_request_target() and (_git(root, "cat-file", "commit", "HEAD") or "").count("\nparent ") > 1:
        commit = "HEAD^2"  # the CI system wrote the merge's message; the author wrote this one
    message = _git(root, "log", "-1", "--no-show-signature", "--format=%B", commit, "--")
    if message is None:
        return Answer(True, "the commit's message cannot be read")
    return Answer(marker in message, f"the commit's message {'holds' if marker in message else 'lacks'} {marker}")


def _by_branch(root: Path, patterns: tuple[str, ...], since: str) -> Answer:
    ref = _pull_request_target() or os.environ.get("GITHUB_REF") or os.environ.get("BUILD_SOURCEBRANCH")
    if not ref and not since:  # with --since, the work is on its way to some other branch
        ref = _git(root, "symbolic-ref", "--quiet", "HEAD")
    branch = (ref or "").removeprefix("refs/heads/")
    if not branch or branch.startswith("refs/"):
        return Answer(True, "the target branch is not known")
    is_listed = any(fnmatchcase(branch, pattern.removeprefix("refs/heads/")) for pattern in patterns)
    return Answer(is_listed, f"the branch {branch} is {'' if is_listed else 'not '}in ci.branches")


def _by_paths(root: Path, ignored: tuple[str, ...], since: str) -> Answer:
    if len(since) >= 40 and not since.strip("0"):  # how CI systems spell the state before a branch's first push
        return Answer(True, "the branch is new")
    if _git(root, "rev-parse", "--git-dir") is None:
        raise UsageError(f"--since needs a git repository, and git finds none at {root}", "try `git status` there")
    commit = _git(root, "rev-parse", "--verify", "--quiet", "--end-of-options", f"{since}^{{commit}}")
    if not commit or not commit.isalnum():
        raise UsageError(f"--since={since} names no commit", "check it, or fetch it: CI clones are often shallow")
    base = _git(root, "merge-base", commit, "HEAD")
    if not base:
        return Answer(True, f"no common history with {since} was fetched")
    # Without rename detection a move lists both of its ends, so moving a source into docs/ counts.
    options = ("--name-only", "-z", "--no-renames", "--no-relative", "--ignore-submodules=dirty")
    changed = _git(root, "diff", *options, base, "--", ":/", *_exclusions(ignored))
    if changed is None:
        return Answer(True, f"git cannot list the changes since {since}")
    if paths := [path for path in changed.split("\0") if path]:
        return Answer(True, f"changed since {since}: {summarize(paths)}")
    return Answer(False, f"nothing {'outside ci.ignore_paths ' if ignored else ''}has changed since {since}")


def _exclusions(patterns: tuple[str, ...]) -> list[str]:
    """Return git pathspecs that exclude what the patterns match, and everything below it."""
    globs = []
    for pattern in (pattern.removeprefix("./").lstrip("/") for pattern in patterns):
        globs += [f"{pattern}**"] if pattern.endswith("/") else [pattern, f"{pattern}/**"]
    return [f":(top,exclude,glob){glob}" for glob in globs]


def _pull_request_target() -> str:
    return os.environ.get("GITHUB_BASE_REF") or os.environ.get("SYSTEM_PULLREQUEST_TARGETBRANCH", "")


def _git(root: Path, *args: str) -> str | None:
    """Run git and return its output, or None if it fails."""
    answer = capture(["git", "--no-optional-locks", *args], cwd=root, env={"GIT_LITERAL_PATHSPECS": "0"})
    return None if answer.code else answer.out.rstrip("\n")
