"""The project's own git submodules. If all are present and unchanged, checking them starts no process."""

import os
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from doit_cross.fetching.file_digests import markers
from doit_cross.fetching.git import declared_submodules, gitlinks, try_git
from doit_cross.state.session import Session
from doit_cross.system.files import display_path, is_within

_PATH = re.compile(r'^[ \t]*path[ \t]*=[ \t]*(?:"([^"\n]*)"|([^#;\n]*))', re.MULTILINE | re.IGNORECASE)


class Submodule(NamedTuple):
    """A submodule's parent repository, and its path in that repository."""

    repository: Path
    name: str

    @property
    def path(self) -> Path:
        return self.repository / self.name


def listed_paths(gitmodules: str) -> list[str]:
    paths = (quoted or bare.strip() for quoted, bare in _PATH.findall(gitmodules))
    return [path for path in paths if not {"", ".", ".."} & set(path.split("/")) and "\0" not in path]


def submodules(repository: Path, taken: Sequence[Path]) -> Iterator[Submodule]:
    """Yield the submodules of `repository` recursively, except those that a `[fetch]` section supplies."""
    if not (repository / ".gitmodules").is_file():
        return
    for name in listed_paths(os.fsdecode((repository / ".gitmodules").read_bytes())):
        path = repository / name
        is_fetched = any(markers(repository / folder) for folder in (Path(name), *Path(name).parents[:-1]))
        if not is_fetched and not any(is_within(path, dest) for dest in taken):
            yield Submodule(repository, name)
            if (path / ".git").exists() and not path.is_symlink():
                yield from submodules(path, taken)


def is_empty(submodule: Submodule) -> bool:
    """Return whether a submodule has no checkout. An interrupted clone leaves only `.git`, without an index."""
    if not submodule.path.is_dir():
        return not os.path.lexists(submodule.path)
    names = os.listdir(submodule.path)
    return not names or (names == [".git"] and not (_git_folder(submodule.path) / "index").exists())


def missing(listed: Sequence[Submodule]) -> dict[Path, list[str]]:
    """Return the empty submodules that git really records, by repository."""
    empty = [submodule for submodule in listed if is_empty(submodule)]
    found = {}
    for repository in dict.fromkeys(submodule.repository for submodule in empty):
        recorded = gitlinks(repository).keys() & declared_submodules(repository).keys()
        if names := [each.name for each in empty if each.repository == repository and each.name in recorded]:
            found[repository] = names
    return found


def at_other_commits(listed: Sequence[Submodule], session: Session) -> list[str]:
    """Return the submodules that are at another commit than their repository records."""
    present = [submodule for submodule in listed if (submodule.path / ".git").exists()]
    repositories = {submodule.repository for submodule in present}
    signature = session.signature()
    signature.files(_git_folder(repository) / "index" for repository in repositories)
    signature.files(_git_folder(each.path) / name for each in present for name in ("HEAD", "index"))
    cached = session.store.read("submodules", "elsewhere", tuple[dict[str, str], list[str]])
    if cached and cached[0] == signature.entries:
        return cached[1]
    recorded = {repository: gitlinks(repository) for repository in repositories}
    moved = [
        display_path(each.path, session.root)
        for each in present
        if recorded[each.repository].get(each.name) not in (None, try_git(each.path, "rev-parse", "HEAD").out.strip())
    ]
    session.store.write("submodules", "elsewhere", (signature.entries, moved))
    return moved


def _git_folder(checkout: Path) -> Path:
    link = checkout / ".git"
    return checkout / os.fsdecode(link.read_bytes()).removeprefix("gitdir:").strip() if link.is_file() else link
