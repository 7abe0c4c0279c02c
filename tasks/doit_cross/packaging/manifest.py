"""The manifest that describes a release. This format is published, so fields are only ever added."""

import json
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct

from doit_cross.model.errors import Unavailable
from doit_cross.model.results import Package
from doit_cross.system.files import sha256_of
from doit_cross.system.processes import capture

MANIFEST_SUFFIX = ".manifest.json"
CHECKSUMS_SUFFIX = ".sha256"


class Source(Struct, frozen=True):
    """The state of the git repository that a release was built from."""

    revision: str | None = None
    """The commit, or None outside a repository."""
    dirty: bool = False
    """Whether tracked files differ from that commit."""


class ManifestVariant(Struct, frozen=True, kw_only=True):
    """One variant that went into a release."""

    name: str
    os: str
    abi: str
    toolchain: str
    compilers: dict[str, str]
    api_level: int | None = None
    stl: str | None = None
    build_type: str = ""
    """CMAKE_BUILD_TYPE, or an empty string if the build had none."""


class ManifestFile(Struct, frozen=True, omit_defaults=True):
    """A file in an archive, or a link."""

    file: str
    size: int | None = None
    sha256: str | None = None
    link: str | None = None
    build_id: str | None = None


class Manifest(Struct, frozen=True, kw_only=True):
    """The description of one release: its sources, variants, files, packages and waived findings."""

    format: Literal[1] = 1
    name: str
    version: str
    build_type: str = ""
    """The build type of the variants. If they differ, their build types are joined by commas."""
    source: Source
    uncommitted: list[str] | None = None
    """The edited and the untracked files that it may have been made from. None in an older release's manifest."""
    variants: list[ManifestVariant]
    third_party: dict[str, dict[str, str]]
    files: list[ManifestFile] = []
    packages: list[Package] = []
    """The packages, by their paths in `dist/`. Empty in the copy inside an archive."""
    waived: list[dict[str, str]] = []

    def write(self, path: Path) -> None:
        # Only the standard library can escape a name that is not UTF-8.
        path.write_text(json.dumps(msgspec.to_builtins(self), indent=1) + "\n")


def package_of(name: str, path: Path) -> Package:
    return Package(name, path.stat().st_size, sha256_of(path))


def checksum_lines(digests: Mapping[str, str]) -> bytes:
    """Return a checksum file in the form that `sha256sum --check` reads."""
    return os.fsencode("".join(f"{digest}  {name}\n" for name, digest in digests.items()))


def source_of(*folders: Path) -> Source:
    """Return the state of the first of these folders that is in a git repository."""
    for folder in folders:
        if not any((parent / ".git").exists() for parent in (folder, *folder.parents)):
            continue
        try:
            status = capture(["git", "--no-optional-locks", "status", "--porcelain=v2", "-b", "-uno"], cwd=folder)
        except Unavailable:
            continue
        lines = status.out.splitlines()
        commits = [line.split()[2] for line in lines if line.startswith("# branch.oid ") and "(initial)" not in line]
        if commits:
            return Source(commits[0], any(not line.startswith("#") for line in lines))
    return Source()
