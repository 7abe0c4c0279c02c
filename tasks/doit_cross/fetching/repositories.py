"""Checking out one commit of a git source, by way of a bare repository in the cache."""

import re
from collections.abc import Sequence
from pathlib import Path

from doit_cross.config.fetching import Downloads
from doit_cross.fetching.download import OFFLINE_REMEDY
from doit_cross.fetching.download_cache import DownloadCache
from doit_cross.fetching.file_digests import MARKER_PREFIX
from doit_cross.fetching.git import BARE, declared_submodules, error_text, git, gitlinks, try_git, try_remote_git
from doit_cross.fetching.urls import local_path, public, without_user
from doit_cross.model.errors import Unavailable
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import remove
from doit_cross.system.processes import Captured
from doit_cross.system.secrets import redact
from doit_cross.system.trimming import mark_used

_INCOMING = "refs/incoming"
_FETCH = ("-c", "gc.auto=0", "-c", "maintenance.auto=false", "fetch", "--quiet", "--no-tags", "--no-write-fetch-head")
_NEEDS_HISTORY = re.compile(r"unadvertised|not our ref|shallow|couldn't find remote ref [0-9a-f]{4,}\s", re.IGNORECASE)


def submodule_url(parent: str, written: str) -> str:
    """Resolve `../lib.git` against the parent's URL, as git does."""
    if not written.startswith(("./", "../")):
        return written
    base = parent.rstrip("/") + "/"
    while written.startswith(("./", "../")):
        step, _, written = written.partition("/")
        if step == "..":
            base = re.sub(r"[^/:]+/$", "", base)
    return base + written


class Repository:
    """A git source, with its mirrors and its bare copy in the download cache."""

    def __init__(self, mirrors: Sequence[str], downloads: Downloads, context: StepContext) -> None:
        self._mirrors = [str(local_path(url, context.root) or url) for url in mirrors]
        self._downloads, self._context = downloads, context
        self._cache = DownloadCache(context.root, downloads)
        self._name = redact(without_user(self._mirrors[0]))
        self._bare = self._cache.path_for("git", self._name).with_suffix(BARE)

    def check_out(self, ref: str, commit: str, folder: Path, *, submodules: bool) -> str:
        """Check out `commit`, or without one whatever `ref` now names. Return the commit."""
        with self._cache.lock(self._name):
            commit = self._obtain(ref, commit)
            try:
                self._clone(commit, folder)
            except Unavailable:  # git checks each object that it copies, so the cache may be damaged
                remove(self._bare)
                remove(folder)
                self._clone(self._obtain(ref, commit), folder)
            mark_used(self._bare)
            self._cache.trim()
        if submodules:
            self._check_out_submodules(folder)
        return commit

    def _obtain(self, ref: str, commit: str) -> str:
        is_remote = not any(local_path(url, self._context.root) for url in self._mirrors)
        if self._downloads.offline and is_remote:
            commit = commit or self._cache.last_seen(f"{self._name}#{ref}")
        self._prepare()
        if commit and self._commit(f"refs/kept/{commit}") == commit:
            return commit
        errors = []
        for url in self._mirrors:
            try:
                found = self._fetch(url, commit or ref)
            except Unavailable as error:
                errors.append(f"{public(url, self._context.root)} at {commit or ref}: {error.message}")
                continue
            git(self._bare, "update-ref", f"refs/kept/{found}", found)
            self._cache.record_seen(f"{self._name}#{ref}", found)
            return found
        remedy = "check the URL, the ref and your access; if history was rewritten, `doit fetch --update` pins anew"
        raise Unavailable("\n".join(errors), OFFLINE_REMEDY if self._downloads.offline else remedy)

    def _prepare(self) -> None:
        if not self._bare.is_dir() or try_git(self._bare, "for-each-ref", "--count=1").code:
            remove(self._bare)
            self._bare.mkdir(parents=True)
            git(self._bare, "init", "--quiet", "--bare", "--template=")
        for lock in (*self._bare.glob("*.lock"), *self._bare.glob("refs/**/*.lock")):
            lock.unlink()  # left by a kill, since we hold the cache's lock

    def _commit(self, name: str) -> str:
        return try_git(self._bare, "rev-parse", "--quiet", "--verify", f"{name}^{{commit}}").out.strip()

    def _fetch(self, url: str, wanted: str) -> str:
        if self._downloads.offline and not local_path(url, self._context.root):
            raise Unavailable("it is not in the cache, and this run is offline")
        result = self._run_fetch("--depth=1", "--", url, f"+{wanted}:{_INCOMING}")
        found = "" if result.code else self._commit(_INCOMING)
        if result.code and _NEEDS_HISTORY.search(result.err):  # a short commit, or a server that gives only refs
            whole = ["--unshallow"] if (self._bare / "shallow").exists() else []
            everything = (f"+refs/{kind}/*:refs/{kind}/*" for kind in ("heads", "tags"))
            result = self._run_fetch(*whole, "--prune", "--", url, *everything, "+HEAD:refs/remotes/origin/HEAD")
            found = "" if result.code else self._commit("origin" if wanted == "HEAD" else wanted)
        if not found:
            raise Unavailable(error_text(result) if result.code else "there is no such commit")
        return found

    def _run_fetch(self, *args: str) -> Captured:
        self._context.result.commands.append(["git", "fetch", *map(redact, args)])
        return try_remote_git(self._bare, *_FETCH, *args, downloads=self._downloads)

    def _clone(self, commit: str, folder: Path) -> None:
        (folder / ".git/info").mkdir(parents=True)
        (folder / ".git/info/exclude").write_text(f"/{MARKER_PREFIX}*\n")
        git(folder, "init", "--quiet", "--template=")
        git(folder, "config", "remote.origin.url", without_user(self._mirrors[0]).partition("?")[0])
        git(folder, "config", "remote.origin.fetch", "+refs/heads/*:refs/remotes/origin/*")
        git(folder, *_FETCH, "--depth=1", "--", str(self._bare), f"refs/kept/{commit}")
        git(folder, "-c", "core.autocrlf=false", "checkout", "--quiet", "--detach", commit)

    def _check_out_submodules(self, folder: Path) -> None:
        if not (folder / ".gitmodules").is_file():
            return
        commits = gitlinks(folder)
        for path, keys in declared_submodules(folder).items():
            if path not in commits:
                continue
            mirrors = list(dict.fromkeys(submodule_url(url, keys.get("url", "")) for url in self._mirrors))
            is_local = [any(local_path(url, self._context.root) for url in urls) for urls in (mirrors, self._mirrors)]
            if not keys.get("url") or is_local == [True, False]:
                raise Unavailable(
                    f"{self._name} takes its submodule {path} from {redact(keys.get('url') or 'nowhere')}",
                    "only a repository on this machine may name a folder on this machine; set submodules = false",
                )
            inner = Repository(mirrors, self._downloads, self._context)
            inner.check_out(commits[path], commits[path], folder / path, submodules=True)
            git(folder, "submodule", "--quiet", "init", "--", path)
