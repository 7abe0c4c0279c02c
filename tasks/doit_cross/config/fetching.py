"""Third-party sources."""

import re
from typing import Literal

from doit_cross.config.section import Section


class Fetch(Section, frozen=True, kw_only=True):
    """One archive, file or git repository."""

    dest: str
    """The folder to fetch into. Archives are unpacked here with their own paths. Several sources may share a folder."""
    url: tuple[str, ...] = ()
    """An HTTP(S) or `file://` URL, or a list of mirrors. `file://x.tar.gz` is relative to the project."""
    sha256: str = ""
    """The download's digest. Without it, the first one seen is pinned in `doit-cross.lock`."""
    unpack: bool | None = None
    """Whether the download is an archive. By default its name and content decide."""
    strip_components: int = 0
    """How many leading folders to take off each path in the archive."""
    file_name: str = ""
    """What a plain file is called inside `dest`. By default the last part of the first URL."""
    executable: bool = False
    """Make a plain file executable."""
    git: tuple[str, ...] = ()
    """A repository's URL, or a list of mirrors."""
    ref: str = ""
    """A branch, tag or commit; by default the repository's HEAD. The commit is pinned in `doit-cross.lock`."""
    submodules: bool = False
    """Fetch the repository's submodules too."""
    patches: tuple[str, ...] = ()
    """Patch files, applied once and in order, as by `patch -p1`. Git's binary patches work too."""
    existing: Literal["refuse", "use"] = "refuse"
    """What to do if `dest` exists and doit-cross did not make it.

    `refuse` ends with exit code 2, and `use` takes the folder as it is and fetches nothing.
    """
    enabled: bool = True
    """Set this to false to skip a source that a profile or the project defines."""

    def __post_init__(self) -> None:
        if bool(self.url) == bool(self.git):
            raise ValueError("give either url or git")
        for_url = ("sha256", "unpack", "strip_components", "file_name", "executable")
        for key in ("ref", "submodules") if self.url else for_url:
            if getattr(self, key):
                raise ValueError(f"{key} goes with {'git' if self.url else 'url'}")
        if not self.dest:
            raise ValueError("dest must name a folder")
        if self.sha256 and not re.fullmatch(r"[0-9a-fA-F]{64}|.*\{.*\}.*", self.sha256):
            raise ValueError("sha256 must be 64 hexadecimal digits")
        if self.strip_components < 0:
            raise ValueError("strip_components must be 0 or more")
        if "/" in self.file_name or self.file_name in (".", ".."):
            raise ValueError("file_name must be a bare name; dest gives the folder")
        if "{" not in self.ref and re.search(r"^[-+]|[\s:*?^~\\\[]|\.\.", self.ref):
            raise ValueError(f"{self.ref} is not a branch, tag or commit")


class Downloads(Section, frozen=True, kw_only=True):
    """How things are fetched."""

    cache: str = ""
    """The download cache, which your checkouts share. The default is `$DOIT_CROSS_CACHE`, or else your cache folder."""
    cache_size_mb: float = 20480
    """The size to which the cache's downloads and repositories are trimmed. What was used longest ago goes first."""
    offline: bool = False
    """Use the cache alone, as `--offline` does."""
    submodules: bool = True
    """Fetch the project's own git submodules where they are missing."""
    retries: int = 4
    """How many times each mirror is retried after a temporary error."""
    backoff: float = 0.5
    """Seconds before a retry. The wait doubles each time."""
    timeout: float = 30
    """How many seconds to wait for a server that sends nothing."""
    max_size_mb: float = 65536
    """The size limit of one download in MB, whether packed or unpacked."""
    max_files: int = 1_000_000
    """The most entries that one archive may hold."""

    def __post_init__(self) -> None:
        if self.retries < 0 or self.backoff < 0:
            raise ValueError("retries and backoff must be 0 or more")
        if min(self.timeout, self.max_size_mb, self.cache_size_mb, self.max_files) <= 0:
            raise ValueError("timeout, max_size_mb, cache_size_mb and max_files must be more than 0")
