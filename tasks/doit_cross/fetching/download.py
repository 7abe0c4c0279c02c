"""Getting one verified file into the cache, from the first mirror that has it."""

import shutil
from pathlib import Path

from doit_cross.config.fetching import Downloads, Fetch
from doit_cross.fetching.download_cache import DownloadCache
from doit_cross.fetching.pins import LOCK_FILE
from doit_cross.fetching.urls import base_name, local_path, public
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import sha256_of

OFFLINE_REMEDY = "run `doit fetch` once with the network, without --offline or downloads.offline"


class _ChecksumMismatch(Unavailable):
    """The error for a download whose sha256 is not the expected one."""


def download(source: Fetch, expected: str, downloads: Downloads, context: StepContext) -> Path:
    """Return the file in the cache, whose name is its sha256. With `expected` empty, any content will do."""
    cache, name = DownloadCache(context.root, downloads), public(source.url[0], context.root)
    paths = {url: local_path(url, context.root) for url in source.url}
    for url in (url for url, path in paths.items() if not path):
        if not url.lower().startswith(("http://", "https://")):
            raise UsageError(f"cannot fetch {public(url, context.root)}", "give an http://, https:// or file:// URL")
    # A local file is always read again, because the cache must not hide that it changed.
    has_local_copy = any(path and path.is_file() for path in paths.values())
    is_local = has_local_copy and all(paths.values())
    if downloads.offline and not has_local_copy and not all(paths.values()):
        expected = expected or cache.last_seen(name)
    errors: list[Unavailable] = []
    with cache.lock(name):
        if expected and not is_local and (cached := cache.find(expected)):
            return cached
        for url in source.url:
            partial = cache.path_for("partial", f"{name} {public(url, context.root)}")
            try:
                sha256 = _verified(url, partial, expected, downloads, context)
            except Unavailable as error:
                errors.append(type(error)(f"{public(url, context.root)}: {error.message}"))
                continue
            for earlier in errors:
                context.note(f"took the next mirror after {earlier.message}")
            cache.record_seen(name, sha256)
            return cache.add(partial, sha256)
    raise Unavailable("\n".join(error.message for error in errors), _remedy(source, downloads, errors))


def _verified(url: str, partial: Path, expected: str, downloads: Downloads, context: StepContext) -> str:
    partial.parent.mkdir(parents=True, exist_ok=True)
    if not expected:  # nothing could tell whether an earlier run's bytes still belong
        partial.unlink(missing_ok=True)
    resumes = partial.exists()
    _transfer(url, partial, downloads, context)
    sha256 = sha256_of(partial)
    if expected in ("", sha256):
        return sha256
    partial.unlink()
    if resumes:
        return _verified(url, partial, expected, downloads, context)
    raise _ChecksumMismatch(f"wrong content\n  expected sha256 {expected}\n  actual   sha256 {sha256}")


def _transfer(url: str, partial: Path, downloads: Downloads, context: StepContext) -> None:
    if path := local_path(url, context.root):
        if not path.is_file():
            raise Unavailable("it is a folder, not a file" if path.is_dir() else "there is no such file")
        shutil.copyfile(path, partial)
    elif downloads.offline:
        raise Unavailable("it is not in the cache, and this run is offline")
    else:
        from doit_cross.fetching.http import Transfer

        with context.session.console.progress(base_name(public(url, context.root), context.root), "bytes") as progress:
            Transfer(url, partial, downloads, context).complete(progress)


def _remedy(source: Fetch, downloads: Downloads, errors: list[Unavailable]) -> str:
    if any(isinstance(error, _ChecksumMismatch) for error in errors):
        accept = "change sha256" if source.sha256 else f"`doit fetch --update` moves the pin in {LOCK_FILE}"
        return f"add a mirror that has the expected bytes; or, if you trust the new ones, {accept}"
    return OFFLINE_REMEDY if downloads.offline else "check the URL, the network and the proxy, or add a mirror"
