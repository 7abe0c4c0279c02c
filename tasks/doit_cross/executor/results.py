"""The files that tests write for a plugin, such as coverage counts.

Each test's are kept in one archive, which is an output of the test: a pass holds only while its archive does.
"""

import contextlib
import zipfile
from collections.abc import Iterator
from pathlib import Path

from doit_cross.config.resolved import Build
from doit_cross.devices.base import GrowingSandbox, SandboxSpec
from doit_cross.state.session import Session
from doit_cross.state.store import file_name
from doit_cross.system.files import remove, walk

RESULTS_FOLDER = "results"
"""Their place in a sandbox on a phone or board."""


def results_archive(session: Session, build: Build, test: str) -> Path:
    return session.state / "results" / file_name(build.name) / f"{file_name(test)}.zip"


@contextlib.contextmanager
def collecting(folder: Path) -> Iterator[None]:
    """Provide an empty folder, and afterwards turn it into the archive beside it."""
    archive = folder.with_suffix(".zip")
    remove(archive)
    remove(folder)
    folder.mkdir(parents=True)
    yield
    with zipfile.ZipFile(archive, "w", zipfile.ZIP_DEFLATED, compresslevel=1, strict_timestamps=False) as packed:
        for path in walk(folder):
            packed.write(path, Path(path).relative_to(folder))
    remove(folder)


def pull_results(sandbox: GrowingSandbox, folder: Path) -> None:
    """Bring the files from a phone or board, and leave an empty folder there for the next run."""
    sandbox.pull(RESULTS_FOLDER, folder)
    sandbox.remove([RESULTS_FOLDER])
    sandbox.add(SandboxSpec((), (RESULTS_FOLDER,)))


def read_results(archive: Path) -> dict[str, bytes]:
    with zipfile.ZipFile(archive) as packed:
        return {name: packed.read(name) for name in packed.namelist()}
