"""Archives and git repositories to fetch, and a project that runs single steps without starting doit."""

import contextlib
import gzip
import hashlib
import io
import os
import subprocess
import tarfile
import zipfile
from pathlib import Path

from doit_cross.config.decoding import decode, normalise
from doit_cross.config.fetching import Downloads, Fetch
from doit_cross.model.options import Options
from doit_cross.state.session import Session
from doit_cross.state.step_context import StepContext
from doit_cross.steps.fetch import FetchStep


def sha256(content):
    return hashlib.sha256(content).hexdigest()


def tarball(entries):
    """A .tar.gz. An entry is its content, or the fields of a header."""
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w") as archive:
        for name, entry in entries.items():
            header, fields = tarfile.TarInfo(name), dict(entry) if isinstance(entry, dict) else {"content": entry}
            content = os.fsencode(fields.pop("content", ""))
            for field, value in {"size": len(content), **fields}.items():
                setattr(header, field, value)
            archive.addfile(header, io.BytesIO(content))
    return gzip.compress(packed.getvalue(), 1, mtime=0)


def link(target, kind=tarfile.SYMTYPE):
    return {"type": kind, "linkname": target}


def zipped(entries, mode=0o100644):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w") as archive:
        for name, content in entries.items():
            header = zipfile.ZipInfo(name)
            header.external_attr = mode << 16
            archive.writestr(header, content)
    return packed.getvalue()


def texts(folder):
    """The text of each file below a folder, less ours and git's."""
    paths = (path.relative_to(folder) for path in folder.rglob("*") if path.is_file())
    plain = (path for path in paths if not any(part.startswith((".git", ".doit-cross")) for part in path.parts))
    return {str(path): (folder / path).read_text() for path in plain}


def git(folder, *words):
    argv = ["git", "-c", "protocol.file.allow=always", "-c", "commit.gpgsign=false", "-c", "tag.gpgsign=false"]
    return subprocess.run([*argv, *words], cwd=folder, check=True, capture_output=True, text=True).stdout.strip()


def commit(folder, files, tag=None):
    """Commit files, in a new repository if need be. Return the commit."""
    if not (folder / ".git").exists():
        folder.mkdir(parents=True, exist_ok=True)
        git(folder, "init", "--initial-branch=main", "--template=")
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    git(folder, "add", ".")
    git(folder, "commit", "--allow-empty", "-m", "change")
    if tag:
        git(folder, "tag", "-a", "-m", tag, tag)
    return git(folder, "rev-parse", "HEAD")


class Notes(list):
    """A console that keeps what it is told."""

    note = list.append
    furthest = None

    def step_started(self, task, reason):
        pass

    def progress(self, label, unit, total=None):
        return contextlib.nullcontext(self.move_to)

    def move_to(self, done, total):
        self.furthest = done, total


class Bench:
    """A project's folder. Each call is one run, with a session of its own."""

    def __init__(self, root):
        self.root = Path(root)
        self.root.mkdir(parents=True, exist_ok=True)
        self.dest, self.lock = self.root / "lib", self.root / "doit-cross.lock"
        self.downloads = {"backoff": 0, "retries": 2}
        self.notes = Notes()

    def session(self, read_only=False, **options):
        self.notes = Notes()
        return contextlib.closing(Session(self.root, Options(**options), self.notes, read_only=read_only))

    def step(self, key="lib", **keys):
        source = decode(normalise({"dest": "lib", **keys}, Fetch, ()), Fetch)
        return FetchStep(name=f"fetch:{key}", key=key, source=source, downloads=Downloads(**self.downloads))

    def run(self, step, **options):
        with self.session(**options) as session:
            work = StepContext(session, step.name)
            step.run(work)
        return work.result

    def fetch(self, *, offline=False, update=False, **keys):
        return self.run(self.step(**keys), offline=offline, update=update)

    def reasons(self, step):
        with self.session(read_only=True) as session:
            return step.reasons(StepContext(session, step.name))

    def clean(self, step):
        with self.session() as session:
            step.clean(StepContext(session, step.name), dry_run=False)
