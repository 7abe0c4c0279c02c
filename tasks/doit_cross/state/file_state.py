"""A path's state at one moment, and its place in the project."""

import functools
import os
import re
import stat

from msgspec import Struct

from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL, Digests
from doit_cross.system.files import is_within

LINK, UNKNOWN = "link", "unknown"
_LARGE = 16 << 20
_OURS = re.compile(r"/\.doit-cross(-saved)?(/|$)")
_CHECKOUTS = re.compile(r"/\.(git|hg|svn)(/|$)")
_real_path = functools.cache(os.path.realpath)


class FileState(Struct, frozen=True, array_like=True):
    """What lies at a path, which is not followed if it is a link."""

    digest: str
    """A digest from `Digests`, or LINK or UNKNOWN."""
    mode: int = 0
    link: str = ""
    mtime_ns: int = 0
    inode: int = 0

    @classmethod
    def of(cls, path: str, digests: Digests | None, *, is_hashed_if_large: bool = True) -> "FileState":
        """Return a path's state now. Without `digests`, a file's content is UNKNOWN."""
        try:
            status = os.lstat(path)
            link = os.readlink(path) if stat.S_ISLNK(status.st_mode) else ""
        except OSError:
            return cls(ABSENT)
        if link:
            digest = LINK
        elif stat.S_ISDIR(status.st_mode):
            digest = FOLDER
        elif not digests or (status.st_size > _LARGE and not is_hashed_if_large):
            digest = UNKNOWN
        else:
            digest = digests.of(path)
        return cls(digest, stat.S_IMODE(status.st_mode), link, status.st_mtime_ns, status.st_ino)

    @property
    def is_file(self) -> bool:
        return self.digest not in (ABSENT, FOLDER, SPECIAL, LINK, UNKNOWN)


class ProjectPaths(Struct, frozen=True):
    """The folders of one build. Paths below them are spelled as the project does, even if it is behind a link."""

    bases: tuple[str, ...]
    """The root, the source folder and the build folder."""
    build: str
    """The build folder, or "" if it holds the sources."""
    outputs: tuple[str, ...] = ()
    """The paths that the configuration names as tests' outputs."""

    @property
    def outermost(self) -> list[str]:
        """The bases from which a walk that follows no link reaches all of them."""
        real = {_real_path(base): base for base in self.bases}
        return [base for path, base in real.items() if not any(path != each and is_within(path, each) for each in real)]

    def is_inside(self, path: str) -> bool:
        return any(is_within(path, base) for base in self.bases)

    def is_in_build_folder(self, path: str) -> bool:
        return bool(self.build) and is_within(path, self.build)

    def is_output(self, path: str) -> bool:
        return any(is_within(path, output) for output in self.outputs)

    def is_ignored(self, path: str) -> bool:
        """Return whether a path is our own, or the checkout's version control. Those are never undone."""
        base = max((base for base in self.bases if is_within(path, base)), key=len, default="")
        is_checkouts = base != self.build and _CHECKOUTS.match(path, len(base))
        return bool(is_checkouts or _OURS.search(path, len(base)))

    def respelled(self, real: str) -> str:
        for target, base in _targets(self.bases):
            if is_within(real, target):
                return base + real[len(target) :]
        return real

    def state(self, path: str, digests: Digests) -> FileState:
        """Return the state of a resolved path. It is absent if a folder on its way has become a link."""
        if self.resolved(path, follow=False) != path:
            return FileState(ABSENT)
        return FileState.of(path, digests, is_hashed_if_large=self.is_inside(path))

    def resolved(self, path: str, *, follow: bool = True) -> str:
        """Return where a path really leads. Without `follow`, its last part may be a link."""
        folder, name = os.path.split(path.rstrip("/") or "/")
        if follow or name in ("", ".", "..") or path in self.bases:
            return self.respelled(os.path.realpath(path))
        return self.respelled(os.path.join(os.path.realpath(folder), name))


@functools.cache
def _targets(bases: tuple[str, ...]) -> list[tuple[str, str]]:
    return sorted(((_real_path(base), base) for base in bases), reverse=True)


def all_below(folder: str) -> list[str]:
    """Return the files, links and folders below a folder. No link is followed."""
    if os.path.islink(folder):
        return []
    return [os.path.join(parent, name) for parent, folders, files in os.walk(folder) for name in (*folders, *files)]
