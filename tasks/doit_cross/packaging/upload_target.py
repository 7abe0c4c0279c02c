"""The destinations that packages can be uploaded to."""

import errno
import os
import re
import shutil
import tempfile
from pathlib import Path
from typing import Protocol

from doit_cross.config.release import Upload
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.system.files import resolve, sha256_of


class UploadTarget(Protocol):
    """A destination for packages: a folder or an HTTP server."""

    def digest(self, name: str) -> str | None:
        """Return the sha256 of the file with this name, or None if there is none."""

    def send(self, name: str, file: Path, *, replace: bool) -> None:
        """Upload a file. Without `replace`, a file that somebody else put there in the meantime stays."""

    def close(self) -> None: ...


def is_http(upload: Upload) -> bool:
    return upload.to.lower().startswith(("http://", "https://"))


def open_target(upload: Upload, root: Path) -> UploadTarget:
    if is_http(upload):
        from doit_cross.packaging.upload_http import HttpTarget

        return HttpTarget(upload)
    if scheme := re.match(r"(?!file:)(\w+)://", upload.to):
        raise UsageError(f"upload.to is a {scheme[1]} URL", "give a folder, or an HTTP(S) URL that takes PUT")
    return FolderTarget(resolve(root, upload.to.removeprefix("file://")))


class FolderTarget:
    """An `UploadTarget` that is a folder on this machine."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def digest(self, name: str) -> str | None:
        try:
            return sha256_of(self._folder / name)
        except FileNotFoundError:
            return None
        except OSError as error:
            raise self._unusable(name, error) from None

    def send(self, name: str, file: Path, *, replace: bool) -> None:
        path = self._folder / name
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(prefix=".partial-", dir=path.parent) as folder:
                partial = Path(shutil.copyfile(file, Path(folder, path.name)))
                if replace or not _linked(partial, path):
                    partial.replace(path)
        except OSError as error:
            raise self._unusable(name, error) from None

    def close(self) -> None:
        pass

    def _unusable(self, name: str, error: OSError) -> Unavailable:
        return Unavailable(f"{self._folder / name}: {error.strerror}", "check upload.to, its permissions and its space")


def _linked(partial: Path, path: Path) -> bool:
    """Create `path` as a hard link, which unlike a rename never replaces a file.

    Return False if links are unsupported.
    """
    try:
        os.link(partial, path)
    except OSError as error:
        return error.errno == errno.EEXIST
    return True
