"""Writing a test archive."""

import contextlib
import hashlib
import json
import mmap
import os
import stat
import zipfile
from collections.abc import Iterable
from pathlib import Path

from msgspec.structs import replace

from doit_cross.archive.checkout import describe_checkout, top_of
from doit_cross.archive.contents import Contents
from doit_cross.archive.manifest import BLOBS, MANIFEST, Entry, Manifest, PackedBuild, c_sources, plain
from doit_cross.cmake.codemodel import generated_files
from doit_cross.config.resolved import Build
from doit_cross.devices.helpers import programs_for_tests
from doit_cross.elf.binary import is_elf
from doit_cross.executor.context import BuildContext
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.state.digests import content_hash
from doit_cross.state.session import Session
from doit_cross.system.files import display_path, is_folder, is_within
from doit_cross.system.processes import check_cancelled
from doit_cross.system.secrets import known_credentials, known_secrets

_CHUNK = 1 << 20


class Packer:
    """Streams builds into an open zip file."""

    def __init__(self, session: Session, file: zipfile.ZipFile) -> None:
        self._session, self._file, self._top = session, file, top_of(session.root)
        self._builds: list[Build] = []
        self._packed: dict[str, PackedBuild] = {}
        self._stored: set[str] = set()
        self._secrets = [*known_secrets(), *known_credentials()]

    def add(self, context: BuildContext, targets: Iterable[str], prepared: Iterable[Path]) -> None:
        build, test_list, toolchain, top = context.build, context.test_list, context.toolchain, self._top
        for key, folder in (("source", build.source), ("build_dir", build.folder)):
            if not is_within(folder, top):
                raise UsageError(f"{folder} is outside the checkout, so it cannot be packed", f"change cmake.{key}")
        contents, programs = Contents(context, top, prepared), programs_for_tests(self._session, build)
        self._session.digests.of_all(filter(os.path.isfile, (*contents.files, *contents.carried)))  # on all cores
        self._builds.append(build)
        self._packed[build.name] = PackedBuild(
            folder=display_path(build.folder, top),
            files={display_path(path, top): self._entry(path, follows) for path, follows in contents.files.items()},
            carried={
                path: self._store(path) if is_elf(path) else self._entry(path, True)
                for path in sorted(contents.carried)
            },
            left_out=tuple(sorted(display_path(path, top) for path in contents.left_out)),
            programs={name: self._store(str(path)) for name, path in programs.items()},
            targets=tuple(targets),
            codemodel=replace(test_list.codemodel, inputs=()),
            listing=replace(test_list.listing, inputs=None),
            generated=generated_files(self._session.store, build.name),
            additions=replace(build.additions, actions=(), defines={}),
            sysroot=str(toolchain.sysroot or ""),
            library_folders=tuple(map(str, toolchain.library_folders)),
            system_libraries=tuple(sorted(toolchain.system_libraries)),
        )

    def finish(self, unsupported: dict[str, str]) -> Manifest:
        made = {f"{self._top}/{name}" for each in self._packed.values() for name in each.files}
        checkout = describe_checkout(self._session, self._builds, made)
        # A build may write a tracked file. The other checkout has its own, which is never replaced.
        tracked = {*checkout.files, *checkout.rewritten}
        builds = {
            name: replace(each, files={path: entry for path, entry in each.files.items() if path not in tracked})
            for name, each in self._packed.items()
        }
        manifest = Manifest(c_sources=c_sources(), checkout=checkout, builds=builds, unsupported=unsupported)
        tests = json.dumps([plain((each.listing, each.additions, each.codemodel)) for each in builds.values()])
        if any(json.dumps(secret)[1:-1] in tests for secret in self._secrets):
            raise _holds_secret("a test's command or environment")
        self._file.writestr(MANIFEST, json.dumps(plain(manifest)))
        return manifest

    def _entry(self, path: str, follows: bool) -> Entry:
        if os.path.islink(path) and not follows:
            return Entry(link=os.readlink(path))
        if is_folder(path):
            return Entry()
        if self._secrets and os.path.getsize(path):
            with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                if any(content.find(os.fsencode(secret)) >= 0 for secret in self._secrets):
                    raise _holds_secret(display_path(path, self._session.root))
        return self._store(path)

    def _store(self, path: str) -> Entry:
        sha256 = content_hash(self._session.digests.of(path))
        if sha256 not in self._stored:
            self._stored.add(sha256)
            written = hashlib.sha256()
            with contextlib.ExitStack() as stack:
                source = stack.enter_context(open(path, "rb", buffering=0))
                blob = stack.enter_context(self._file.open(BLOBS + sha256, "w", force_zip64=True))
                while chunk := source.read(_CHUNK):
                    check_cancelled()
                    written.update(chunk)
                    blob.write(chunk)
            if written.hexdigest() != sha256:
                raise Unavailable(f"{display_path(path, self._session.root)} changed while it was packed", "pack again")
        return Entry(sha256, stat.S_IMODE(os.stat(path).st_mode) & 0o777)


def _holds_secret(what: str) -> UsageError:
    return UsageError(
        f"{what} holds the value of a secret variable or define, and an archive must not",
        "have the test read it from the environment when it runs, or pack where that variable is not set",
    )
