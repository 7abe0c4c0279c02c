"""`doit-cross.lock`: the digest or commit that each source gave when it was first fetched."""

import re
from pathlib import Path
from typing import Annotated, Literal

import msgspec

from doit_cross.config.fetching import Fetch
from doit_cross.config.settings import Settings
from doit_cross.fetching.file_digests import is_foreign
from doit_cross.fetching.urls import public
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import resolve, write_if_changed
from doit_cross.system.locks import locked
from doit_cross.system.text_files import read_text

LOCK_FILE = "doit-cross.lock"
_WHOLE_HASH = r"^([0-9a-f]{40}|[0-9a-f]{64})$"
_Hash = Annotated[str, msgspec.Meta(pattern=_WHOLE_HASH)]


class _Lock(msgspec.Struct):
    """The content of the lock file."""

    format: Literal[1]
    sha256: dict[str, _Hash] = {}
    """The digest of each download, by URL."""
    commits: dict[str, _Hash] = {}
    """The commit of each git source, by `URL#REF`."""


def pin_names(root: Path, source: Fetch) -> list[str]:
    """Return a source's keys in the lock file, one per mirror. Variants with other URLs thus get their own pins."""
    if source.git:
        return [f"{public(url, root)}#{source.ref or 'HEAD'}" for url in source.git]
    return [public(url, root) for url in source.url]


def stated_version(source: Fetch) -> str:
    """Return the digest or commit that the configuration itself gives, if any."""
    written = (source.sha256 or source.ref).lower()
    return written if source.sha256 or re.match(_WHOLE_HASH, written) else ""


def known_version(root: Path, source: Fetch) -> str:
    """Return the digest or commit that a source must have. Empty before its first use."""
    return stated_version(source) or _pinned(_read(root), root, source)


def pin(root: Path, source: Fetch, version: str, *, move: bool = False, instead_of: Fetch | None = None) -> None:
    """Record what a source gave. Only with `move` does that replace another pin."""
    if stated_version(source):
        return
    with locked(root / STATE_FOLDER / "pins.lock"):
        lock, names = _read(root), pin_names(root, source)
        pinned = _pinned(lock, root, source)
        if pinned and pinned != version and not move:
            raise Unavailable(f"{names[0]} gave {version}, but {pinned} a moment before", "run again")
        table = lock.commits if source.git else lock.sha256
        if pinned != version:
            table.update(dict.fromkeys([name for name in names if name in table] or names[:1], version))
        for name in pin_names(root, instead_of) if instead_of else ():
            table.pop(name, None)
        lock.sha256, lock.commits = dict(sorted(lock.sha256.items())), dict(sorted(lock.commits.items()))
        write_if_changed((root / LOCK_FILE).resolve(), msgspec.json.format(msgspec.json.encode(lock)) + b"\n")


def versions(root: Path, settings: Settings) -> dict[str, dict[str, str]]:
    """Return each source's origin and exact version, in a form that is safe to publish."""
    described = {}
    for name, source in sorted(settings.fetch.items()):
        if source.existing == "use" and is_foreign(resolve(root, source.dest)):
            described[name] = {"existing": "used as it was found"}
        elif source.git:
            origin = {"git": public(source.git[0], root), "ref": source.ref or "HEAD"}
            described[name] = origin | {"commit": known_version(root, source)}
        else:
            described[name] = {"url": public(source.url[0], root), "sha256": known_version(root, source)}
    return described


def _pinned(lock: _Lock, root: Path, source: Fetch) -> str:
    table = lock.commits if source.git else lock.sha256
    return next((table[name] for name in pin_names(root, source) if name in table), "")


def _read(root: Path) -> _Lock:
    path = root / LOCK_FILE
    text = read_text(path) if path.exists() else ""
    try:
        return msgspec.json.decode(text, type=_Lock) if text.strip() else _Lock(format=1)
    except msgspec.MsgspecError as error:
        remedy = "restore it from version control, or delete it to pin every source afresh"
        raise UsageError(f"{LOCK_FILE} is damaged or from a newer version: {error}", remedy) from None
