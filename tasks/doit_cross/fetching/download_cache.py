"""The download cache that all of a user's checkouts share."""

import contextlib
import hashlib
import os
import shutil
import threading
from pathlib import Path

from doit_cross.config.fetching import Downloads
from doit_cross.system.files import read_or_empty, remove, resolve, sha256_of, write_atomically
from doit_cross.system.locks import locked, try_lock
from doit_cross.system.trimming import mark_used, trim
from doit_cross.system.user_cache import all_users_folders, named_cache_folder, user_cache_folder

_FORMAT = "fetch-1"


class DownloadCache:
    """A store of files by their sha256, which is verified on every use."""

    def __init__(self, root: Path, downloads: Downloads) -> None:
        named = resolve(root, downloads.cache) if downloads.cache else named_cache_folder()
        self.folder = user_cache_folder(named) / _FORMAT
        self._others = [each / _FORMAT for each in all_users_folders(named) if each != self.folder.parent]
        """The caches of other users who have named the same folder. They are only read."""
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
        return self._copied_from_others(sha256)

    def _copied_from_others(self, sha256: str) -> Path | None:
        """Copy another user's file before it is verified, since that user could change it afterwards."""
        for theirs in filter(os.path.isfile, (folder / "sha256" / sha256 for folder in self._others)):
            copy = self.path_for("partial", f"{os.getpid()} {threading.get_ident()} {theirs}")
            with contextlib.suppress(OSError):
                copy.parent.mkdir(parents=True, exist_ok=True)
                if sha256_of(shutil.copyfile(theirs, copy)) == sha256:
                    return self.add(copy, sha256)
            remove(copy)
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
        record = self.path_for("seen", name).relative_to(self.folder)
        seen = (read_or_empty(folder / record) for folder in (self.folder, *self._others))
        return next((each.decode() for each in seen if each.isalnum()), "")

    def record_seen(self, name: str, version: str) -> None:
        write_atomically(self.path_for("seen", name), version.encode())
