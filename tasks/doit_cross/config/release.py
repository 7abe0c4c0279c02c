"""The `[publish]`, `[audit]` and `[upload]` sections."""

import re
from pathlib import PurePosixPath
from typing import Literal

from doit_cross.config.section import Section

Rule = Literal[
    "abi", "page-size", "soname", "needed", "unresolved", "textrel", "rpath", "exec-stack", "api-floor",
    "glibc-floor", "stl", "duplicate", "jni", "debug-info", "relocatable", "size", "unreadable",
]  # fmt: skip
_UNITS = {"": 1, "b": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9, "kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}


def byte_count(size: str) -> int:
    """Read `2 MB`, `1.5MiB` or `4096`."""
    match = re.fullmatch(r"([0-9]{1,15}(?:\.[0-9]+)?) *([a-z]*)", size.strip().lower())
    if not match or match[2] not in _UNITS:
        raise ValueError(f"{size!r} is not a size such as 400 kB, 2 MB or 1 MiB")
    return round(float(match[1]) * _UNITS[match[2]])


def glibc_version(text: str) -> tuple[int, ...]:
    """Parse a version such as `2.17` into numbers, so that 2.9 sorts before it. `2.17.0` equals `2.17`."""
    if not re.fullmatch(r"[0-9]{1,4}(\.[0-9]{1,4}){1,2}", text):
        raise ValueError(f"{text!r} is not a glibc version such as 2.17")
    major, minor, *patch = map(int, text.split("."))
    return (major, minor, *filter(None, patch))


class Publish(Section, frozen=True, kw_only=True):
    """The archive that `publish` packs."""

    name: str = ""
    """The package's name. The default is `CPACK_PACKAGE_NAME`, or else the CMake project's name."""
    version: str = ""
    """The package's version. The default is CPack's, or else the top CMake project's, or else `git describe`'s."""
    build_type: str = "Release"
    """The build type of packages if nothing else chooses one. With `""`, the build that the tests use is packed."""
    consumer: str = ""
    """The folder of a CMake project that uses the package. `test_package` builds it, and runs its tests."""
    targets: tuple[str, ...] = ()
    """Targets to build after `cmake.targets`, only for `publish`."""
    folder: str = ""
    """A folder that the build fills, packed in place of what `cmake --install` gives."""
    refill: bool = False
    """Empty `folder` before `targets` are built, for targets that copy all of it and never delete."""
    components: tuple[str, ...] = ()
    """Install only these components."""
    files: dict[str, tuple[str, ...]] = {}
    """Further files and folders, as globs, by their folder in the archive: `{ lib = "{build}/*.so" }`."""
    exclude: tuple[str, ...] = ()
    """Globs for paths in the archive that are left out."""
    unstripped: tuple[str, ...] = ()
    """Globs for binaries that are shipped byte for byte, such as signed ones."""

    def __post_init__(self) -> None:
        for key, value in (("name", self.name), ("version", self.version)):
            if "/" in value or value.startswith("."):
                raise ValueError(f"{key} becomes part of a file's name, so it cannot be {value!r}")
        if self.refill and not (self.folder and self.targets):
            raise ValueError("refill needs a folder, and the targets that fill it")
        for folder in self.files:
            if folder.startswith("/") or ".." in PurePosixPath(folder).parts:
                raise ValueError(f"files: {folder} is not a folder inside the archive")


class Waiver(Section, frozen=True, kw_only=True):
    """A finding that is accepted. The manifest records it."""

    rule: Rule
    """The rule's name."""
    file: str
    """A glob for the file's path in its package, or for the last parts of that path."""
    package: str = "*"
    """A glob for the package's name."""
    reason: str = ""
    """Why the finding is harmless."""


class Audit(Section, frozen=True, kw_only=True):
    """The checks that every package must pass."""

    min_api: int | None = None
    """The oldest Android API level that must load the binaries. By default `android.api_level`."""
    max_glibc: str = ""
    """The newest glibc that the binaries may need, such as `"2.28"`. It limits libstdc++ and libgcc too."""
    system_libraries: tuple[str, ...] = ()
    """Globs for further sonames that your devices have. They are never packed."""
    registered: tuple[str, ...] = ()
    """Globs for the `native` methods that `RegisterNatives` binds, such as `org.example.Net.*`."""
    max_size: dict[str, str] = {}
    """Size limits for packages and the files in them, by glob: `{ "libnet.so" = "400 kB" }`."""
    max_growth_percent: float | None = None
    """With `--baseline`, the most that a binary or a whole package may grow. By default there is no limit."""
    max_unpacked: str = "8 GB"
    """The most that the audit unpacks from one package. A larger package is reported as unreadable."""
    waive: tuple[Waiver, ...] = ()
    """Findings that are accepted."""

    def __post_init__(self) -> None:
        if self.min_api is not None and self.min_api < 1:
            raise ValueError("min_api is an API level, such as 24")
        if self.max_growth_percent is not None and not self.max_growth_percent >= 0:
            raise ValueError("max_growth_percent is a number, 0 or more")
        if self.max_glibc and "{" not in self.max_glibc:  # a placeholder is checked once it is filled in
            glibc_version(self.max_glibc)
        for size in (*self.max_size.values(), self.max_unpacked):
            if "{" not in size:
                byte_count(size)


class Upload(Section, frozen=True, kw_only=True):
    """Where `upload` sends packages."""

    to: str = ""
    """A folder, or an HTTP(S) URL that takes PUT. Each file goes below it, at its path in `dist/`."""
    token_env: str = "DOIT_CROSS_UPLOAD_TOKEN"
    """The variable that holds a bearer token."""
    user_env: str = "DOIT_CROSS_UPLOAD_USER"
    """The variable that holds a user's name, where there is no token."""
    password_env: str = "DOIT_CROSS_UPLOAD_PASSWORD"
    """The variable that holds that user's password."""
    replace: tuple[str, ...] = ()
    """Globs for files that may be overwritten because they belong to no single version, such as an index."""
    allow_dirty: bool = False
    """Upload packages even if they were made from uncommitted edits."""
    retries: int = 3
    """How many times to retry after a temporary error."""
    timeout: float = 60
    """Seconds to wait for a silent server."""

    def __post_init__(self) -> None:
        if re.match(r"\w+://[^/]*@", self.to):
            raise ValueError(f"to must not hold credentials: put them in ${self.user_env} and ${self.password_env}")
        if self.retries < 0 or not 0 < self.timeout < 1e6:
            raise ValueError("retries cannot be negative, and timeout is a number of seconds above 0")
