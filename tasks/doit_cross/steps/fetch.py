"""The `fetch` steps, which get third-party sources and the project's own submodules."""

from collections import deque
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from doit_cross.config.fetching import Downloads, Fetch
from doit_cross.fetching import submodules
from doit_cross.fetching.destination import Destination
from doit_cross.fetching.download import OFFLINE_REMEDY
from doit_cross.fetching.file_digests import holds_no_file, is_foreign
from doit_cross.fetching.git import error_text, git_command, settle_index, with_retries
from doit_cross.fetching.pins import LOCK_FILE, known_version, pin, stated_version
from doit_cross.fetching.urls import base_name, local_path, public, without_user
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.state import ownership
from doit_cross.state.digests import ABSENT, content_hash
from doit_cross.state.signature import Signature, differences, summarize
from doit_cross.state.step_context import StepContext
from doit_cross.steps.base import SelfCheckingStep
from doit_cross.system.files import display_path, resolve
from doit_cross.system.locks import locked
from doit_cross.system.processes import Captured
from doit_cross.system.secrets import redact

_DESTS_LOCK = "dests.lock"
"""The lock for moving files into a `dest`, since sources may share one, or one may lie inside another."""


class _FetchStatus(NamedTuple):
    """The differences between a `dest` folder and what it should hold."""

    outdated: list[str]
    missing: list[str]
    edited: list[str]

    @property
    def reasons(self) -> list[str]:
        return self.outdated or self.missing


class FetchStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that fetches one source. Its record is the marker file in `dest`, so it moves with the files."""

    key: str
    source: Fetch
    downloads: Downloads

    def describe(self) -> str:
        return f"fetch {redact(without_user((self.source.url or self.source.git)[0]))} into {self.source.dest}"

    def commands(self, context: StepContext) -> Sequence[Command]:
        if not self.source.git:
            return ()
        return [Command(("git", "fetch", "--depth=1", "--", redact(self.source.git[0]), self.source.ref or "HEAD"))]

    def add_inputs(self, signature: Signature, context: StepContext) -> None:
        signature.files(
            [*_local_files(self.source, context.root), *(resolve(context.root, patch) for patch in self.source.patches)]
        )

    def outputs(self, context: StepContext) -> Sequence[Path]:
        dest = self._dest(context)
        return () if _is_foreign(self.source, context.root) else [dest.marker_file]

    def reasons(self, context: StepContext) -> list[str]:
        dest = self._dest(context)
        if _is_foreign(self.source, context.root):
            return [] if self.source.existing == "use" else [f"{dest.name} is someone else's"]
        return self._status(dest, context).reasons

    def run(self, context: StepContext) -> None:
        dest = self._dest(context)
        with locked(context.session.state / _DESTS_LOCK):
            if self.source.existing == "use" and _is_foreign(self.source, context.root):
                context.note(f"{dest.name} was not fetched by doit-cross: using it as it is")
                return
            self._refuse_foreign(dest, context)
        status = self._status(dest, context)
        if status.reasons or context.session.options.always:
            context.start(summarize(status.reasons) or "-a was given")
            try:
                self._fetch(dest, context)
            except OSError as error:
                remedy = "check the free space and your rights, there and in the download cache"
                raise Unavailable(f"cannot fetch into {dest.name}: {error}", remedy) from None
            status = self._status(dest, context)
        if status.edited:
            context.note(f"{dest.name} holds edits, which are left alone and used: {summarize(status.edited)}")

    def clean(self, context: StepContext, *, dry_run: bool) -> list[Path]:
        """Remove the fetched files, unless some are edited or tracked, since those need the rest."""
        dest, session = self._dest(context), context.session
        if not (marker := dest.marker()):
            if _is_foreign(self.source, context.root):
                context.note(f"{dest.name} was not fetched by doit-cross, so it is left alone")
            return []
        survey = dest.survey(marker, session.digests)
        if survey.edited:
            context.note(f"{dest.name} holds edits ({summarize(survey.edited)}), so it is left alone")
            return []
        if "tracked" in dest.claims(session, survey.ours).values():
            context.note(f"{dest.name} holds files that version control tracks, so it is left alone")
            return []
        made = ownership.snapshot(session, dest.removable(survey))
        return ownership.clean(session, made, [dest.path], dry_run=dry_run)

    def forget(self, context: StepContext) -> None:
        context.session.store.write("forgotten", self.name, True)

    def _dest(self, context: StepContext) -> Destination:
        return Destination(context.root, self.source.dest, self.key)

    def _refuse_foreign(self, dest: Destination, context: StepContext) -> None:
        if _is_foreign(self.source, context.root):
            raise Unavailable(
                f"{dest.name} exists and was not fetched by doit-cross, so it is left alone",
                f'move it away, choose another dest, or set existing = "use" in [fetch.{self.key}]',
            )

    def _version(self, context: StepContext) -> str:
        """Return the required digest or commit, or an empty string if the newest is wanted."""
        return (
            stated_version(self.source) if context.session.options.update else known_version(context.root, self.source)
        )

    def _recipe(self, version: str, context: StepContext) -> dict[str, str]:
        """Return everything that decides the files' content. The URL is left out, so a new mirror fetches nothing."""
        source, signature = self.source, context.session.signature()
        signature.entries["the commit" if source.git else "the sha256"] = version
        name = source.url and (source.file_name or base_name(source.url[0], context.root))
        layout = (name, source.unpack, source.strip_components, source.executable, source.submodules)
        signature.value("how it is laid out", layout)
        for number, patch in enumerate(source.patches, 1):
            path = resolve(context.root, patch)
            signature.entries[f"patch {number} ({path.name})"] = content_hash(context.session.digests.of(path))
        return signature.entries

    def _status(self, dest: Destination, context: StepContext) -> _FetchStatus:
        marker, version, digests = dest.marker(), self._version(context), context.session.digests
        if not marker:
            origin = public((self.source.url or self.source.git)[0], context.root)
            problem = "has a damaged marker file" if dest.marker_file.exists() else f"is not fetched yet from {origin}"
            return _FetchStatus([f"{dest.name} {problem}"], [], [])
        if not marker.recipe:
            outdated = ["the last fetch was cut short"]
        elif not version:
            outdated = ["--update was given" if context.session.options.update else f"{LOCK_FILE} has no pin for it"]
        else:
            outdated = differences(marker.recipe, self._recipe(version, context))
        local = {content_hash(digests.of(path)) for path in _local_files(self.source, context.root)} - {ABSENT}
        if (
            version
            and local
            and version not in local
            and len(_local_files(self.source, context.root)) == len(self.source.url)
        ):
            outdated.append(f"{public(self.source.url[0], context.root)} changed")
        if context.session.store.path("forgotten", self.name).exists():
            outdated.append("it was forgotten")
        survey = dest.survey(marker, digests)
        return _FetchStatus(outdated, [f"{dest.name}/{name} is missing" for name in survey.missing], survey.edited)

    def _fetch(self, dest: Destination, context: StepContext) -> None:
        from doit_cross.fetching.materialize import materialize

        session, before = context.session, self._recipe("", context)
        with dest.staging(context.scratch()) as staged:
            version = materialize(
                self.source, self._version(context), staged, _with_offline_flag(self.downloads, context), context
            )
            if changed := differences(before, self._recipe("", context)):
                raise Unavailable(f"{summarize(changed)} while it was being applied", "run again")
            pin(context.root, self.source, version, move=session.options.update)
            with locked(session.state / _DESTS_LOCK):
                self._refuse_foreign(dest, context)
                dest.install(staged, self._recipe(version, context), session)
        if self.source.git:
            settle_index(dest.path)
        session.store.remove("forgotten", self.name)


class SubmodulesStep(SelfCheckingStep, frozen=True, kw_only=True):
    """The step that initialises the project's missing submodules. It never moves one that is checked out."""

    downloads: Downloads
    sources: tuple[Fetch, ...] = ()
    """The `[fetch]` sections. A submodule inside a `dest` is skipped, unless the user made that folder."""

    def describe(self) -> str:
        return "fetch the project's missing git submodules"

    def commands(self, context: StepContext) -> Sequence[Command]:
        return [Command(("git", "submodule", "update", "--init", "--recursive"))]

    def reasons(self, context: StepContext) -> list[str]:
        return self._reasons(submodules.missing(self._listed(context)), context)

    def run(self, context: StepContext) -> None:
        listed = self._listed(context)
        if missing := submodules.missing(listed):
            context.start(summarize(self._reasons(missing, context)))
            for repository, names in missing.items():
                self._update(repository, names, context)
            listed = self._listed(context)
        if moved := submodules.at_other_commits(listed, context.session):
            context.note(f"left alone at another commit than the project records: submodule {summarize(moved)}")

    def _listed(self, context: StepContext) -> list[submodules.Submodule]:
        taken = [resolve(context.root, each.dest) for each in self.sources if not _is_foreign(each, context.root)]
        return list(submodules.submodules(context.root, taken)) if self.downloads.submodules else []

    def _reasons(self, missing: dict[Path, list[str]], context: StepContext) -> list[str]:
        paths = (repository / name for repository, names in missing.items() for name in names)
        return [f"the submodule {display_path(path, context.root)} is missing" for path in paths]

    def _update(self, repository: Path, names: list[str], context: StepContext) -> None:
        downloads = _with_offline_flag(self.downloads, context)
        offline = ("-c", "protocol.allow=never") if downloads.offline else ()
        # These folders are empty, so --force only completes a checkout that was cut short.
        update = ("submodule", "update", "--init", "--recursive", "--checkout", "--force", "--", *names)

        def attempt() -> Captured:
            last_lines: deque[str] = deque(maxlen=20)
            try:
                context.execute(git_command(repository, *offline, *update, downloads=downloads), last_lines.append)
            except Failed:
                return Captured(1, "", "\n".join(last_lines))
            return Captured(0, "", "")

        if (result := with_retries(attempt, downloads)).code:
            remedy = OFFLINE_REMEDY if downloads.offline else "check .gitmodules, the network and your access"
            raise Unavailable(f"git could not fetch the submodule {summarize(names)}: {error_text(result)}", remedy)


def _local_files(source: Fetch, root: Path) -> list[Path]:
    return [path for url in source.url if (path := local_path(url, root))]


def _is_foreign(source: Fetch, root: Path) -> bool:
    """Return whether a `dest` is someone else's. A clone's empty submodules give way to an archive that is at hand."""
    dest = resolve(root, source.dest)
    return is_foreign(dest) and not (any(map(Path.is_file, _local_files(source, root))) and holds_no_file(dest))


def _with_offline_flag(downloads: Downloads, context: StepContext) -> Downloads:
    return replace(downloads, offline=downloads.offline or context.session.options.offline)
