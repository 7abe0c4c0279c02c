"""Calling git, with no prompts and no repository inherited from a hook."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from doit_cross.config.fetching import Downloads
from doit_cross.model.command import Command
from doit_cross.model.errors import Unavailable
from doit_cross.system.processes import Captured, capture, pause
from doit_cross.system.retries import wait_before_retry
from doit_cross.system.secrets import redact
from doit_cross.system.version_control import HOOK_VARIABLES

BARE = ".git"
"""The suffix of a bare repository's folder."""
_LARGE_INDEX = 100_000  # bytes, for about 1,000 files
_GITLINK = "160000 "
_TRANSIENT_ERROR = re.compile(
    r"error: (408|429|5\d\d)|HTTP (408|429|5\d\d)|timed out|too slow|reset by peer|early EOF|Empty reply|RPC failed"
    r"|(Could not|Couldn't|Failed to|unable to) (resolve|connect)",
    re.IGNORECASE,
)


def git_command(folder: Path, *args: str, downloads: Downloads | None = None) -> Command:
    """Return a git command. Pass `downloads` for one that may use the network."""
    unset = [arg for name in HOOK_VARIABLES if name in os.environ for arg in ("-u", name)]
    env = {"GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C"}
    if downloads:
        env |= {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": str(max(1, round(downloads.timeout)))}
    return Command((*(["env", *unset] if unset else []), "git", *args), cwd=folder, env=env)


def try_git(folder: Path, *args: str, downloads: Downloads | None = None) -> Captured:
    """Run git in `folder`, which it never leaves to look for a repository above."""
    is_bare = folder.suffix == BARE and not (folder / ".git").exists()
    command = git_command(folder, f"--git-dir={'.' if is_bare else '.git'}", *args, downloads=downloads)
    return capture(command.argv, cwd=folder, env=command.env)


def settle_index(folder: Path) -> None:
    """Spare each later `git status` in a large new checkout from reading its files.

    Git distrusts those that were written in the same second as its index, and we never let it renew that afterwards.
    """
    index = folder / ".git/index"
    if index.is_file() and index.stat().st_size > _LARGE_INDEX:
        pause(1.1)
        try_git(folder, "update-index", "-q", "--refresh", "--force-write-index")


def try_remote_git(folder: Path, *args: str, downloads: Downloads) -> Captured:
    return with_retries(lambda: try_git(folder, *args, downloads=downloads), downloads)


def with_retries(call: Callable[[], Captured], downloads: Downloads) -> Captured:
    """Make a call to git that uses the network, and repeat it after each transient error."""
    for failures in range(downloads.retries + 1):
        wait_before_retry(downloads.backoff, failures)
        result = call()
        if not result.code or not _TRANSIENT_ERROR.search(result.err):
            break
    return result


def git(folder: Path, *args: str) -> str:
    result = try_git(folder, *args)
    if result.code:
        raise Unavailable(error_text(result))
    return result.out.removesuffix("\n")


def error_text(result: Captured) -> str:
    lines = [line for line in result.err.splitlines() if line.startswith(("fatal:", "error:", "ssh:"))]
    return redact("; ".join(lines[:4]) or result.err.strip() or f"git exited with {result.code}")


def gitlinks(repository: Path) -> dict[str, str]:
    """Return the commit that a repository records for each submodule, by path. Empty outside a repository."""
    command = git_command(repository, "ls-files", "--stage", "-z")
    entries = capture(command.argv, cwd=repository, env=command.env).out.split("\0")
    return {entry.partition("\t")[2]: entry.split()[1] for entry in entries if entry.startswith(_GITLINK)}


def declared_submodules(repository: Path) -> dict[str, dict[str, str]]:
    """Return the settings in `.gitmodules` by path, except for submodules with `update = none`."""
    sections: dict[str, dict[str, str]] = {}
    for entry in try_git(repository, "config", "--file", ".gitmodules", "--list", "-z").out.split("\0"):
        key, _, value = entry.partition("\n")
        section, _, name = key.rpartition(".")
        sections.setdefault(section, {})[name] = value
    return {keys["path"]: keys for keys in sections.values() if "path" in keys and keys.get("update") != "none"}
