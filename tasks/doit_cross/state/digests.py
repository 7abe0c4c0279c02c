"""File digests. A file is hashed again only if its size, inode, mtime or ctime changed."""

import contextlib
import hashlib
import os
import stat
import time
from collections.abc import Callable, Iterable, Iterator

from doit_cross.state.store import Store
from doit_cross.system.files import StrPath, changed_since, is_within, walk
from doit_cross.system.processes import core_count
from doit_cross.system.trimming import trim
from doit_cross.system.user_cache import user_cache_folder

ABSENT = "absent"
FOLDER = "folder"
SPECIAL = "special"
EXECUTABLE_MARK = "+x"

StatKey = tuple[int, int, int, int]
_LARGE = 256 << 10
_MOST_SHARED_BYTES = 1e6
_INSTALLED = ("/usr/", "/lib/", "/lib64/", "/opt/")


def stat_key(status: os.stat_result) -> StatKey:
    return status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def content_hash(digest: str) -> str:
    """Return a digest's sha256, without the mark for an executable."""
    return digest.removesuffix(EXECUTABLE_MARK)


class Digests:
    """A cache of file digests.

    A digest is a file's sha256, with `+x` if it is executable; or ABSENT, FOLDER or SPECIAL.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._known = store.read("digests", "files", dict[str, tuple[StatKey, str]]) or {}
        self._changed = False
        self._same_since: dict[str, tuple[int, int]] = {}
        """For a file of which only the ctime has changed: the new ctime, and the old one."""

    def of(self, path: StrPath) -> str:
        return self.of_all([os.fspath(path)]).popitem()[1]

    def of_all(self, paths: Iterable[str]) -> dict[str, str]:
        """Return the digests of many files, hashing in parallel if there is enough to hash."""
        digests: dict[str, str] = {}
        unknown: dict[str, int] = {}
        for path in paths:
            try:
                status = os.stat(path)
            except (OSError, ValueError):
                digests[path] = ABSENT
                continue
            known = self._known.get(path)
            if known and known[0] == stat_key(status):
                digests[path] = known[1]
            elif stat.S_ISREG(status.st_mode):
                digests[path], unknown[path] = "", status.st_size
            else:
                digests[path] = FOLDER if stat.S_ISDIR(status.st_mode) else SPECIAL
        large = [path for path, size in unknown.items() if size >= _LARGE]
        digests.update((path, self._hash(path)) for path, size in unknown.items() if size < _LARGE)
        if len(large) > 1:  # for small files, threads only wait for one another
            from concurrent.futures import ThreadPoolExecutor

            with ThreadPoolExecutor(core_count()) as pool:
                digests.update(zip(large, pool.map(self._hash_large, large), strict=True))
        else:
            digests.update((path, self._hash_large(path)) for path in large)
        return digests

    def known(self) -> dict[str, str]:
        """Return the digest that each file had when it was last hashed."""
        return {path: digest for path, (_, digest) in self._known.items()}

    def cached(self, path: str, status: os.stat_result) -> str | None:
        """Return the cached digest, if the file has not changed since it was last hashed."""
        known = self._known.get(path)
        return known[1] if known and known[0] == stat_key(status) else None

    def was_only_linked(self, path: str, moment_ns: int) -> bool:
        """Return whether a file that was just hashed has the inode, mtime and content that it had before a moment.

        A new hard link changes the ctime of a file, and package managers make many.
        """
        new, old = self._same_since.get(path, (0, moment_ns))
        return old < moment_ns and not changed_since(path, new + 1)

    @contextlib.contextmanager
    def keeping_mtimes(self, paths: Iterable[StrPath]) -> Iterator[None]:
        """Restore the mtime of each file that the block rewrites with the same bytes, so that nothing recompiles."""
        restore = self.mtime_keeper(paths)
        yield
        restore()

    def mtime_keeper(self, paths: Iterable[StrPath]) -> Callable[[], None]:
        """Return a function that gives each of these files its present mtime again, if it has its present bytes."""
        files = [file for path in map(str, paths) for file in (path, *walk(path)) if os.path.isfile(file)]
        before = {path: (digest, os.stat(path)) for path, digest in self.of_all(files).items()}

        def restore() -> None:
            for path, digest in self.of_all(before).items():
                old_digest, old = before[path]
                if digest == old_digest and not os.path.islink(path) and os.stat(path).st_mtime_ns != old.st_mtime_ns:
                    os.utime(path, ns=(old.st_atime_ns, old.st_mtime_ns))

        return restore

    def _hash_large(self, path: str) -> str:
        """Hash an installed tool once for all of a user's checkouts. A linker's plugins alone can be 300 MB."""
        if not path.startswith(_INSTALLED) or is_within(path, self._store.folder.parent):
            return self._hash(path)
        shared = Store(user_cache_folder(), lambda _: None, read_only=self._store.read_only)
        with contextlib.suppress(OSError):
            if (known := shared.read("digests", path, tuple[StatKey, str])) and known[0] == stat_key(os.stat(path)):
                self._compare(path, *known)
                self._known[path], self._changed = known, True
                return known[1]
        digest = self._hash(path)
        with contextlib.suppress(OSError):
            if known := self._known.get(path):
                shared.write("digests", path, known)
                trim(shared.folder.glob("digests/_*-" + "[0-9a-f]" * 8), _MOST_SHARED_BYTES)  # only our own names
        return digest

    def _hash(self, path: str) -> str:
        began = time.time_ns()
        try:
            with open(path, "rb", buffering=0) as file:
                status = os.fstat(file.fileno())
                digest = hashlib.file_digest(file, "sha256").hexdigest()
        except FileNotFoundError:
            return ABSENT
        except PermissionError:
            return SPECIAL
        if status.st_mode & stat.S_IXUSR:
            digest += EXECUTABLE_MARK
        self._compare(path, stat_key(status), digest)
        # A second write within one tick of the file system's clock would leave the same stat.
        tick = 20_000_000 if status.st_ctime_ns % 1_000_000_000 else 2_000_000_000
        if status.st_ctime_ns < began - tick:
            self._known[path] = stat_key(status), digest
            self._changed = True
        return digest

    def _compare(self, path: str, key: StatKey, digest: str) -> None:
        """Note if a file differs from its cached entry in nothing but the ctime."""
        if (known := self._known.get(path)) and (known[0][:3], known[1]) == (key[:3], digest):
            new, old = self._same_since.get(path, (0, 0))
            self._same_since[path] = key[3], old if new == known[0][3] else known[0][3]

    def save(self) -> None:
        if self._changed:
            self._changed = False
            for path in [path for path in list(self._known) if not os.access(path, os.F_OK)]:
                self._known.pop(path, None)
            self._store.write("digests", "files", self._known)
