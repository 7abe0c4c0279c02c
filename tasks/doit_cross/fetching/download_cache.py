"""The download cache that all of a user's checkouts share."""

import contextlib
import hashlib
import os
import time
from pathlib import Path

from doit_cross.config.fetching import Downloads
from doit_cross.system.files import resolve, sha256_of, write_atomically
from doit_cross.system.locks import locked
from doit_cross.system.user_cache import user_cache_folder

_FORMAT = "fetch-1"
_IN_USE_SECONDS = 3600
"""A file that was used this recently may still be needed by a run, and is never removed."""


class DownloadCache:
    """A store of files by their sha256, which is verified on every use."""

    def __init__(self, root: Path, downloads: Downloads) -> None:
        self.folder = resolve(root, downloads.cache or user_cache_folder()) / _FORMAT
        self._most_bytes = downloads.cache_size_mb * 1e6

    def path_for(self, kind: str, name: str) -> Path:
        return self.folder / kind / hashlib.sha256(os.fsencode(name)).hexdigest()[:32]

    def lock(self, name: str) -> contextlib.AbstractContextManager[int]:
        return locked(self.path_for("locks", name))

    def find(self, sha256: str) -> Path | None:
        """Return the file with this content, or None. A damaged copy is removed."""
        path = self.folder / "sha256" / sha256
        with contextlib.suppress(FileNotFoundError):
            if sha256_of(path) == sha256:
                with contextlib.suppress(OSError):  # a shared cache may be read-only
                    os.utime(path)
                return path
            path.unlink()
        return None

    def add(self, file: Path, sha256: str) -> Path:
        path = self.folder / "sha256" / sha256
        path.parent.mkdir(parents=True, exist_ok=True)
        file.replace(path)
        os.utime(path)
        self._trim(path.parent)
        return path

    def _trim(self, folder: Path) -> None:
        with contextlib.suppress(FileNotFoundError):  # another run is doing the same
            files = sorted(((each.stat(), each) for each in folder.iterdir()), key=lambda each: each[0].st_mtime)
            excess = sum(status.st_size for status, _ in files) - self._most_bytes
            for status, path in files:
                if excess > 0 and status.st_mtime < time.time() - _IN_USE_SECONDS:
                    path.unlink()
                    excess -= status.st_size

    def last_seen(self, name: str) -> str:
        """Return the digest or commit that a URL gave last time. Offline, that replaces a missing pin."""
        with contextlib.suppress(FileNotFoundError):
            seen = self.path_for("seen", name).read_bytes()
            return seen.decode() if seen.isalnum() else ""
        return ""

    def record_seen(self, name: str, version: str) -> None:
        write_atomically(self.path_for("seen", name), version.encode())
