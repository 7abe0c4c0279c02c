"""Blobs: the bytes that are sent for a staged file, and their name on the device."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.devices.base import SourceChanged, StagedFile, mode_of, read_checked, size_of
from doit_cross.elf import strip_debug
from doit_cross.model.errors import Unavailable
from doit_cross.system.files import sha256_of

BLOBS = "contents"
"""The blob store's subfolder on the device."""
_STRIPPED = "s"


class Blob(NamedTuple):
    """A file that is ready to be sent."""

    path: str
    """The destination, relative to our folder on the device."""
    file: StagedFile
    """The file to read: the staged file, or a stripped copy of it."""
    size: int
    mode: int
    origin: str
    """The staged file's host path, which is the key for finding its previous version."""

    def chunks(self) -> Iterator[bytes]:
        return read_checked(self.file, self.size)

    def md5(self) -> bytes:
        """Return the MD5, as the agent computes it. This guards against accidents, not against attack."""
        digest = hashlib.md5(usedforsecurity=False)
        for chunk in self.chunks():
            digest.update(chunk)
        return digest.digest()


def blob_path(file: StagedFile, *, strip: bool) -> str:
    is_stripped = strip and file.role != "data" and size_of(file) >= strip_debug.WORTH_IT
    return f"{BLOBS}/{file.digest[:32]}{'x' if mode_of(file) & 0o100 else ''}{_STRIPPED if is_stripped else ''}"


@contextlib.contextmanager
def prepare_blobs(files: Mapping[str, StagedFile]) -> Iterator[list[Blob]]:
    """Yield a blob for each file, stripped if need be. `files` is keyed by `blob_path`."""
    with contextlib.ExitStack() as stack:
        blobs = []
        for path, file in files.items():
            sent = file
            if path.endswith(_STRIPPED):
                sent = _stripped(file, Path(stack.enter_context(tempfile.TemporaryDirectory()), "stripped"))
            blobs.append(Blob(path, sent, size_of(sent), mode_of(file), file.source))
        yield blobs


def _stripped(file: StagedFile, copy: Path) -> StagedFile:
    try:
        if not strip_debug.strip_debug(file.source, copy):
            return file
    except FileNotFoundError:
        raise SourceChanged(file.source) from None
    except OSError as error:
        remedy = "free some space there, or set [devices] strip_debug = false"
        raise Unavailable(f"cannot strip {file.source} into {copy.parent}: {error.strerror}", remedy) from None
    for _ in read_checked(file, size_of(file)):
        pass
    return replace(file, source=str(copy), digest=sha256_of(copy))
