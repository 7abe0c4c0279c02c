"""Archives whose bytes depend only on the names, contents and exec bits of their files."""

import calendar
import os
import shutil
import stat
import tarfile
import zipfile
from pathlib import Path
from typing import IO, cast

from doit_cross.packaging.file_list import files_in
from doit_cross.packaging.parallel_gzip import GzipWriter
from doit_cross.system.processes import check_cancelled

_DATE = (2000, 1, 1, 0, 0, 0)  # zip has no date before 1980, in any time zone


def _mode(path: Path) -> int:
    return 0o755 if path.stat().st_mode & stat.S_IXUSR else 0o644


def write_tar(folder: Path, archive: Path, top: str = "") -> None:
    """Pack a folder's files and links as a .tar.gz, below `top`."""
    members = {Path(top, name): folder / name for name in files_in(folder)}
    folders = {parent for name in members for parent in name.parents[:-1]}
    archive.parent.mkdir(parents=True, exist_ok=True)
    with (
        archive.open("wb") as file,
        GzipWriter(file) as packed,
        tarfile.open(fileobj=cast("IO[bytes]", packed), mode="w", format=tarfile.GNU_FORMAT, encoding="utf-8") as tar,
    ):
        for name in sorted({*members, *folders}):
            check_cancelled()
            info = tarfile.TarInfo(str(name))
            info.mtime, info.mode = calendar.timegm(_DATE), 0o755
            if name in folders:
                info.type = tarfile.DIRTYPE
                tar.addfile(info)
            elif members[name].is_symlink():
                info.type, info.linkname = tarfile.SYMTYPE, os.readlink(members[name])
                tar.addfile(info)
            else:
                info.mode, info.size = _mode(members[name]), members[name].stat().st_size
                with members[name].open("rb") as content:
                    tar.addfile(info, content)


def write_zip(folder: Path, archive: Path) -> None:
    """Pack a folder's files as a zip.

    A link becomes a copy, because readers of AARs and wheels do not support links.
    """
    names = sorted(files_in(folder), key=_place_in_zip)
    archive.parent.mkdir(parents=True, exist_ok=True)
    with zipfile.ZipFile(archive, "w") as packed:
        for name in names:
            check_cancelled()
            info = zipfile.ZipInfo(name, _DATE)
            info.compress_type, info.file_size = zipfile.ZIP_DEFLATED, (folder / name).stat().st_size
            info.external_attr = (stat.S_IFREG | _mode(folder / name)) << 16
            with (folder / name).open("rb") as content, packed.open(info, "w") as member:
                shutil.copyfileobj(content, member)


def _place_in_zip(name: str) -> tuple[bool, bool, str]:
    """Return a sort key that puts a jar's manifest first and a wheel's metadata last."""
    return name != "META-INF/MANIFEST.MF", ".dist-info/" in name, name
