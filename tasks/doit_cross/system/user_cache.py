"""The cache folder that all of a user's checkouts share."""

import contextlib
import os
from pathlib import Path

_PARTS = ("programs", "digests", "fetch-1")


def named_cache_folder() -> Path:
    """Return the cache's folder, which other users may have named too."""
    named = os.environ.get("DOIT_CROSS_CACHE")
    return Path(named).expanduser().absolute() if named else _usual_folder()


def user_cache_folder(named: Path | None = None) -> Path:
    """Return where this user writes. A later user cannot write the first one's files, and must not run its programs."""
    named = named or named_cache_folder()
    if named.exists() and not os.access(named, os.W_OK):
        return _usual_folder()
    for part in _PARTS:
        with contextlib.suppress(OSError):
            if (named / part).stat().st_uid != os.geteuid():
                return named / f"user-{os.geteuid()}"
    return named


def all_users_folders(named: Path) -> list[Path]:
    return [named, *sorted(named.glob("user-*"))]


def _usual_folder() -> Path:
    import platformdirs

    return Path(platformdirs.user_cache_dir("doit-cross"))
