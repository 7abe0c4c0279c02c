"""`check_updates`: whether a git source has a newer release tag, and moving its pin there."""

import re
from collections.abc import Mapping
from pathlib import Path

from msgspec.structs import replace

from doit_cross.config.fetching import Downloads, Fetch
from doit_cross.config.layers import LOCAL_FILE, PROJECT_FILE
from doit_cross.config.project import Project
from doit_cross.fetching.git import error_text, try_remote_git
from doit_cross.fetching.pins import known_version, pin, stated_version
from doit_cross.fetching.tags import is_version, newest_release
from doit_cross.fetching.urls import local_path, public
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.session import Session
from doit_cross.system.text_files import read_text, rewrite_text

_ONE_VARIABLE = re.compile(r"([^{}]*)\{var:([^{}]+)\}([^{}]*)")


def check_updates(session: Session, fetches: Mapping[str, Fetch], *, move: bool = False) -> None:
    """Report whether each git source has an update. An unreachable source does not stop the other checks."""
    project = Project(session.root)
    downloads = project.filled(session.machine, "downloads").downloads
    downloads = replace(downloads, offline=downloads.offline or session.options.offline)
    sources = {name: source for name, source in fetches.items() if source.git and not stated_version(source)}
    if not sources:
        session.console.note("no source follows a git tag or branch, so there is nothing to check")
    errors = []
    for name, source in sources.items():
        try:
            refs = _remote_refs(source, downloads, session.root)
            session.console.note(f"{name}: {_check(name, source, refs, project, move=move and not session.read_only)}")
        except Unavailable as error:
            errors.append(f"{name}: {error.message}")
    if errors:
        raise Unavailable("\n".join(errors), "check the URL, the ref, the network and your access")


def _check(name: str, source: Fetch, refs: Mapping[str, str], project: Project, *, move: bool) -> str:
    tags = {ref.removeprefix("refs/tags/"): commit for ref, commit in refs.items() if ref.startswith("refs/tags/")}
    current = source.ref.removeprefix("refs/tags/") or "HEAD"
    if current not in tags or not is_version(current):
        tip = tags.get(current) or refs.get(current) or refs.get(f"refs/heads/{current}")
        if tip is None:
            raise Unavailable(f"the repository has no tag or branch {current}")
        if known_version(project.root, source) in ("", tip):
            return f"{current} has not moved"
        if move:
            pin(project.root, source, tip, move=True)
            return f"moved the pin of {current} to {tip[:12]}"
        return f"{current} has moved on to {tip[:12]}; --update moves the pin"
    newest = newest_release(current, tags)
    if newest == current:
        return f"{current} is the newest release"
    if not move:
        return f"{newest} is newer than {current}; --update moves the pin"
    moved = replace(source, ref=source.ref.removesuffix(current) + newest)
    file = _write_ref(project, name, moved.ref)
    pin(project.root, moved, tags[newest], move=True, instead_of=source)
    return f"moved from {current} to {newest} in {file}"


def _remote_refs(source: Fetch, downloads: Downloads, root: Path) -> dict[str, str]:
    """Return each ref with its commit, from the first mirror that answers."""
    errors = []
    for url in source.git:
        path = local_path(url, root)
        if downloads.offline and not path:
            errors.append(f"cannot ask {public(url, root)}: this run is offline")
            continue
        args = ("ls-remote", "--", str(path or url), "HEAD", "refs/heads/*", "refs/tags/*")
        result = try_remote_git(root, *args, downloads=downloads)
        if not result.code:
            # An annotated tag is listed twice, the second time with the commit that it stands for.
            lines = (line.partition("\t") for line in result.out.splitlines())
            return {ref.removesuffix("^{}"): commit for commit, _, ref in lines}
        errors.append(f"cannot ask {public(url, root)}: {error_text(result)}")
    raise Unavailable("; ".join(errors))


def _write_ref(project: Project, name: str, ref: str) -> str:
    """Write a source's new ref, and return the file's name.

    If the ref uses a variable, as in `v{var:version}`, the variable is changed instead.
    """
    written = project.settings.fetch.get(name)
    if written is None or any("ref" in each.get("fetch", {}).get(name, {}) for each in project.settings.when.values()):
        raise UsageError(f"the ref of {name} is not set by [fetch.{name}] alone", f"change it to {ref} by hand")
    template = _ONE_VARIABLE.fullmatch(written.ref)
    if template and ref.startswith(template[1]) and ref.endswith(template[3]):
        return _set(project.root, ("vars",), template[2], ref.removeprefix(template[1]).removesuffix(template[3]))
    return _set(project.root, ("fetch", name), "ref", ref)


def _set(root: Path, section: tuple[str, ...], key: str, value: str) -> str:
    """Set a key in the local file if that holds it, else in the project's. Return the file's name."""
    import tomlkit

    for name in (LOCAL_FILE, PROJECT_FILE):
        path = (root / name).resolve()
        document = table = tomlkit.parse(read_text(path) if path.exists() else "")
        for part in section:
            table = table.setdefault(part, tomlkit.table(is_super_table=part != section[-1]))
        if key in table or name == PROJECT_FILE:
            table[key] = value
            rewrite_text(path, tomlkit.dumps(document))
            break
    return name
