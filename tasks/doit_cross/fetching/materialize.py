"""Making a source's files in an empty folder: fetched, unpacked and patched."""

import shutil
from pathlib import Path

from doit_cross.config.fetching import Downloads, Fetch
from doit_cross.fetching.download import download
from doit_cross.fetching.git import try_git
from doit_cross.fetching.repositories import Repository
from doit_cross.fetching.urls import base_name, public
from doit_cross.model.advice import install_advice
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import resolve
from doit_cross.system.processes import capture


def materialize(source: Fetch, version: str, staged: Path, downloads: Downloads, context: StepContext) -> str:
    """Fill `staged` from this digest or commit, or from the newest if it is empty. Return the version used."""
    for patch in source.patches:
        if not resolve(context.root, patch).is_file():
            raise UsageError(f"the patch {patch} is not a file", "fix `patches`; paths are relative to the project")
    if source.git:
        repository = Repository(source.git, downloads, context)
        version = repository.check_out(source.ref or "HEAD", version, staged, submodules=source.submodules)
    else:
        file = download(source, version, downloads, context)
        _unpack_or_copy(file, source, staged, downloads, context.root)
        version = file.name
    for patch in source.patches:
        _apply(patch, staged, context)
    return version


def _apply(patch: str, staged: Path, context: StepContext) -> None:
    """Apply a patch. Only git takes binary ones, and only patch takes loose headers and moved context."""
    file = str(resolve(context.root, patch))
    if not try_git(staged, "apply", "--whitespace=nowarn", "--", file).code:
        return
    program = context.machine.require("patch", f"git cannot apply {patch}, so {install_advice('patch')}")
    options = ("-p1", "--batch", "--forward", "--no-backup-if-mismatch", "--reject-file=-", f"--input={file}")
    if (answer := capture([str(program), *options], cwd=staged, env={"POSIXLY_CORRECT": None})).code:
        remedy = "refresh it for this version; its paths count from dest, after one leading folder such as a/"
        raise Unavailable(f"the patch {patch} does not apply: {' '.join((answer.out + answer.err).split())}", remedy)
    if "with fuzz" in answer.out:
        context.note(f"the patch {patch} fits only loosely: {' '.join(answer.out.split())}")


def _unpack_or_copy(file: Path, source: Fetch, staged: Path, downloads: Downloads, root: Path) -> None:
    from doit_cross.fetching.archives import is_archive
    from doit_cross.fetching.unpacking import unpack

    name = source.file_name or base_name(source.url[0], root)
    if source.unpack or (source.unpack is None and (source.strip_components or is_archive(file, name))):
        unpack(file, public(source.url[0], root), staged, source.strip_components, downloads)
        return
    copy = shutil.copyfile(file, staged / name)
    if source.executable:
        mode = copy.stat().st_mode
        copy.chmod(mode | (mode & 0o444) >> 2)
