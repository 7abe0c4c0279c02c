"""The download cache that all of a user's checkouts share."""

import contextlib
import hashlib
import os
from pathlib import Path

from doit_cross.config.fetching import Downloads
from doit_cross.system.files import remove, resolve, sha256_of, write_atomically
from doit_cross.system.locks import locked, try_lock
from doit_cross.system.trimming import mark_used, trim
from doit_cross.system.user_cache import user_cache_folder

_FORMAT = "fetch-1"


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
                mark_used(path)
                return path
            path.unlink()
        return None

    def add(self, file: Path, sha256: str) -> Path:
        path = self.folder / "sha256" / sha256
        path.parent.mkdir(parents=True, exist_ok=True)
        file.replace(path)
        mark_used(path)
        self.trim()
        return path

    def trim(self) -> None:
        entries = (path for kind in ("sha256", "git", "partial") for path in (self.folder / kind).glob("*"))
        trim(entries, self._most_bytes, self._drop)

    def _drop(self, path: Path) -> None:
        with contextlib.ExitStack() as stack:
            if path.is_dir():  # a repository, whose fetch may take hours
                if (lock := try_lock(self.folder / "locks" / path.stem)) is None:
                    raise BlockingIOError
                stack.callback(os.close, lock)
            remove(path)

    def last_seen(self, name: str) -> str:
        """Return the digest or commit that a URL gave last time. Offline, that replaces a missing pin."""
        with contextlib.suppress(FileNotFoundError):
            seen = self.path_for("seen", name).read_bytes()
            return seen.decode() if seen.isalnum() else ""
        return ""

    def record_seen(self, name: str, version: str) -> None:
        write_atomically(self.path_for("seen", name), version.encode())
