"""The `upload` step, which sends the packages in `dist/` to a folder or an HTTP server."""

import contextlib
from fnmatch import fnmatchcase
from pathlib import Path

from doit_cross.config.release import Upload
from doit_cross.model.errors import Failed, Unavailable, UsageError
from doit_cross.packaging.dist import releases
from doit_cross.packaging.manifest import Manifest, source_of
from doit_cross.packaging.upload_target import UploadTarget, is_http, open_target
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.folders import DIST
from doit_cross.system.secrets import redact


class UploadStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that uploads packages. It stores no record, because only the destination knows what it has."""

    upload: Upload
    packages: Path | None = None
    """The folder that `--packages` names."""

    @property
    def folder(self) -> Path:
        return self.packages or Path(DIST)

    def describe(self) -> str:
        return f"send the packages in {self.folder}/ to {self._where() or 'upload.to'}"

    def reasons(self, context: StepContext) -> list[str]:
        return ["the destination is asked each time what it lacks"]

    def run(self, context: StepContext) -> None:
        if not self.upload.to:
            raise UsageError("upload has nowhere to send to", "set upload.to to a folder or an HTTP(S) URL")
        if is_http(self.upload) and context.session.options.offline:
            raise Unavailable(f"{self._where()} cannot be reached offline", "leave out --offline")
        files = self._files(context)
        with contextlib.closing(open_target(self.upload, context.root)) as target:
            there = {name: target.digest(name) for name in files}
            due = [name for name in files if there[name] != files[name]]
            # All are compared before any is sent, so that a refusal leaves no partial release.
            if taken := [name for name in due if there[name] and not self._may_replace(name)]:
                raise self._refusal(taken)
            if not due:
                return
            context.start(f"{self._where()} lacks {summarize(due)}")
            with context.session.console.progress(self.name, "files", len(due)) as move_bar:
                for count, name in enumerate(due, 1):
                    self._send(context, target, name, files[name])
                    move_bar(count, len(due))

    def _files(self, context: StepContext) -> dict[str, str]:
        files: dict[str, str] = {}
        source = source_of(context.root)
        for manifest, digests in releases(context.root / self.folder):
            if self.packages and source.revision and manifest.source.revision != source.revision:
                commit = manifest.source.revision or "no commit"
                problem = f"{next(iter(digests))} was packed from {commit}, and this checkout is at {source.revision}"
                raise UsageError(problem, "check out the commit that it was packed from")
            if not self.packages and source.revision and manifest.source != source:
                remedy = f"run the verb that packed it again, or delete it and its manifest from {DIST}/"
                raise Failed(f"{DIST}/{next(iter(digests))} was packed from other sources than these", remedy)
            self._check_committed(manifest, next(iter(digests)))
            files |= digests
        if not files and self.packages:
            remedy = f"give it all that another job left in {DIST}/, with the manifests and checksums"
            raise UsageError(f"there is no audited package in {self.packages}", remedy)
        if not files:
            raise UsageError(f"there is no package in {DIST}/", "run publish, mobile_publish or build_wheel first")
        return files

    def _check_committed(self, manifest: Manifest, name: str) -> None:
        is_dirty = manifest.source.dirty if manifest.uncommitted is None else bool(manifest.uncommitted)
        if is_dirty and not self.upload.allow_dirty:
            changed = summarize(manifest.uncommitted or ["files"])
            raise UsageError(
                f"{self.folder}/{name} was packed with uncommitted changes to {changed}",
                "a published version can never be replaced: commit or undo them, or set upload.allow_dirty",
            )

    def _send(self, context: StepContext, target: UploadTarget, name: str, digest: str) -> None:
        file = context.root / self.folder / name
        target.send(name, file, replace=self._may_replace(name))
        arrived = target.digest(name)
        if arrived is None:
            remedy = "check that upload.to takes PUT, and gives back by GET what was put"
            raise Unavailable(f"{name} was sent, but is not at {self._where()}", remedy)
        if arrived != digest:
            raise self._refusal([name])
        context.count("bytes_uploaded", file.stat().st_size)

    def _may_replace(self, name: str) -> bool:
        return any(fnmatchcase(each, glob) for glob in self.upload.replace for each in (name, Path(name).name))

    def _refusal(self, names: list[str]) -> Failed:
        remedy = "a published version must not change: give this one a new number"
        return Failed(f"{self._where()} already has a different file named {summarize(names)}", remedy)

    def _where(self) -> str:
        return redact(self.upload.to.partition("?")[0])
