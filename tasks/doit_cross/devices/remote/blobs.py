"""Blobs: the bytes that are sent for a staged file, and their name on the device."""

import contextlib
import hashlib
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.devices.base import MTIME_NS, SourceChanged, StagedFile, mode_of, read_checked, size_of
from doit_cross.elf import strip_debug
from doit_cross.model.errors import Unavailable
from doit_cross.system.files import sha256_of

BLOBS = "contents"
"""The blob store's subfolder on the device."""
_STRIPPED = "s"
PRIVATE = "p"
"""The end of a private blob's name. The agent's guard.c knows it too."""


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
    mtime_ns: int = MTIME_NS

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
    marks = "x" * bool(mode_of(file) & 0o100) + _STRIPPED * is_stripped + PRIVATE * file.is_private
    return f"{BLOBS}/{file.digest[:32]}{marks}"


@contextlib.contextmanager
def prepare_blobs(files: Mapping[str, StagedFile]) -> Iterator[list[Blob]]:
    """Yield a blob for each file, stripped if need be. `files` is keyed by `blob_path`."""
    with contextlib.ExitStack() as stack:
        blobs = []
        for path, file in files.items():
            sent = file
            if path.removesuffix(PRIVATE).endswith(_STRIPPED):
                sent = _stripped(file, Path(stack.enter_context(tempfile.TemporaryDirectory()), "stripped"))
            mode = (0o755 if mode_of(file) & 0o100 else 0o644) & (0o700 if file.is_private else 0o777)
            blobs.append(Blob(path, sent, size_of(sent), mode, file.source))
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
