"""What one run of a test read and wrote, and how its inputs look from another moment."""

import functools
import os
import re
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from doit_cross.observe import inputs
from doit_cross.observe.inputs import CODE, CONTENT, EXISTENCE, LINK, LISTING, MODE, WRITABLE, InputStates
from doit_cross.observe.logs import ObservedJob
from doit_cross.observe.neighbours import above_keys
from doit_cross.observe.paths import PathNames
from doit_cross.state import file_state
from doit_cross.state.carried import as_on_builder
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.state.file_state import UNKNOWN, FileState, ProjectPaths
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.state.undo import Change
from doit_cross.state.unpacked import Unpacked
from doit_cross.system.files import changed_since, display_path, is_within

FILE_KINDS = CONTENT + CODE + EXISTENCE + LINK + LISTING + MODE + WRITABLE
_NOT_LISTED = re.compile(r"\.(git|hg|svn|ninja_.*|doit-cross.*)|__pycache__")
_SHARED_COUNTS = (".gcda", ".profraw")
"""Programs add their coverage counts to these, under a lock of their own."""
_DEVICE = "/(on the device)"
_INSTALLED = ("/usr/", "/lib/", "/lib64/", "/bin/", "/sbin/", "/etc/")


class Write(NamedTuple):
    """How a test left a path that it changed."""

    kind: Literal["replaced", "updated", "appended"]
    before: str
    """The digest that the path had."""
    after: FileState


class Footprint(Struct, frozen=True, omit_defaults=True):
    """The paths, variables and addresses that a test used. Paths in the project are relative to it."""

    inputs: dict[str, str] = {}
    """The state of each input key as the test found it. `inputs.py` describes the keys."""
    writes: dict[str, Write] = {}
    bound: tuple[str, ...] = ()
    connected: tuple[str, ...] = ()
    is_complete: bool = True
    """False if the test may have read anything."""
    asked: tuple[str, ...] = ()
    """What its programs used of this host's on a phone or board, each as a use's letter and a path or a variable."""
    on_device: dict[str, str] = {}
    """The states of that device's own files. `devices/remote/own_files.py` describes the keys."""
    is_joined: bool = False
    """Whether it ran there in step with this host's folders, as it shares files with other tests."""

    def followed_by(self, later: "Footprint") -> "Footprint":
        """Return the footprint of two runs of a test, one after the other."""
        writes = self.writes | later.writes
        for name in self.writes.keys() & later.writes.keys():
            writes[name] = self.writes[name]._replace(after=later.writes[name].after)
        addresses = (tuple({*self.bound, *later.bound}), tuple({*self.connected, *later.connected}))
        is_complete, asked = self.is_complete and later.is_complete, tuple({*self.asked, *later.asked})
        return Footprint(
            later.inputs | self.inputs, writes, *addresses, is_complete, asked, later.on_device, later.is_joined
        )


class DeviceUse(Struct):
    """What one attempt did on a phone or board, beyond the events that are about this host's files."""

    asked: dict[str, str] = {}
    """The strongest use of each host path. A variable is "V" and its name, with no use."""
    own: dict[str, str] = {}
    made: set[str] = set()
    """The device's own paths that it left there."""
    sought: dict[str, bool] = {}
    """Those that it looked at, each with whether an earlier test had made it."""
    after: dict[str, FileState] | None = None
    """How it left the host paths that it changed, if the changes stayed on the device."""
    unsteady: str = ""

    def added_to(self, footprint: Footprint) -> Footprint:
        """Return the whole footprint. The device's paths get a folder that no host has, so that order sees them too."""
        inputs = {f"{EXISTENCE}{_DEVICE}{path}": "file" if is_made else ABSENT for path, is_made in self.sought.items()}
        writes = {f"{_DEVICE}{path}": Write("replaced", ABSENT, FileState("on the device")) for path in self.made}
        return replace(
            footprint,
            inputs=footprint.inputs | inputs,
            writes=footprint.writes | writes,
            asked=tuple(use + name for name, use in self.asked.items()),
            on_device=self.own,
        )


class View(InputStates):
    """The files as a test finds them: those on disk, with some laid over them. What is on disk is looked at once."""

    def __init__(
        self, session: Session, overlay: Mapping[str, FileState], code_digest: Callable[[str], str] | None = None
    ) -> None:
        super().__init__(session, {}, lambda path: False)
        self.env = {name: value for name, value in self.env.items() if not inputs.WITHHELD.fullmatch(name)}
        self._code_digest = code_digest or session.digests.of
        self._unpacked = session.service(Unpacked)
        self._overlay: dict[str, FileState] = {}
        self._in_folder: dict[str, set[str]] = {}
        self._on_disk: dict[str, str] = {}
        self._names: dict[str, set[str] | None] = {}
        for path, state in (
            dict.fromkeys(session.service(Leftovers).reports, FileState(ABSENT)) | dict(overlay)
        ).items():
            self._lay(path, state)

    @classmethod
    def of_clean_run(
        cls, session: Session, hidden: Iterable[str] | None = None, code_digest: Callable[[str], str] | None = None
    ) -> "View":
        """Return the view before any test has run. By default, all that tests left in build folders is hidden."""
        if hidden is None:
            hidden = (path for path, each in session.service(Leftovers).recorded().items() if each.is_in_build_folder)
        return cls(session, dict.fromkeys(hidden, FileState(ABSENT)), code_digest)

    def path(self, key: str) -> str:
        return self._unpacked.place_of(key[1:]) if key[1:2] == "/" else super().path(key)

    def counts(self, variable: str) -> bool:
        return not (inputs.WITHHELD.fullmatch(variable) or variable.startswith(("DOIT_CROSS_", "CCACHE_NOINODE")))

    def apply(self, writes: Mapping[str, Write]) -> None:
        """Lay a test's writes over the files. A change to other content than last time has no known result."""
        for name, write in writes.items():
            path = self.path(f" {name}")
            is_known = write.kind == "replaced" or self.digest(path) == write.before
            self._lay(path, write.after if is_known else FileState(UNKNOWN))

    def digest(self, path: str) -> str:
        laid = self._overlay.get(path)
        return laid.digest if laid else FileState.of(path, self.session.digests).digest

    def of(self, keys: Collection[str]) -> dict[str, str]:
        states = {}
        for key in keys:
            path = self.path(key) if key[0] in FILE_KINDS else ""
            if key[0] == LISTING:
                states[key] = self._listing(path)
            elif laid := self._overlay.get(path):
                states[key] = self._state_of(key[0], laid)
            else:
                states[key] = self._on_disk.get(key) or self._on_disk.setdefault(key, self._read(key, path))
        return states

    def names_in(self, folder: str) -> set[str] | None:
        """Return the names in a folder on disk that a test may depend on, or None if it cannot be listed."""
        if folder not in self._names:
            try:
                names = {name for name in os.listdir(folder) if not _NOT_LISTED.fullmatch(name)}
                self._names[folder] = names - {"build", "dist"} if folder == self.root else names
            except OSError:
                self._names[folder] = None
        return self._names[folder]

    def _lay(self, path: str, state: FileState) -> None:
        self._overlay[path] = state
        self._in_folder.setdefault(os.path.dirname(path), set()).add(os.path.basename(path))

    def _listing(self, folder: str) -> str:
        laid = self._overlay.get(folder)
        names = None if laid and os.path.islink(folder) else self.names_in(folder)
        if (laid.digest != FOLDER) if laid else names is None:
            return ABSENT
        changed = self._in_folder.get(folder, set())
        present = (name for name in changed if self._overlay[f"{folder}/{name}"].digest != ABSENT)
        return self.hashed("\0".join(sorted(((names or set()) - changed).union(present))))

    def _read(self, key: str, path: str) -> str:
        if key[0] == CONTENT:
            return self.session.digests.of(path)
        if key[0] == CODE:
            return self._code_digest(path)
        if key[0] in (MODE, WRITABLE):
            return self._state_of(key[0], FileState.of(path, None))
        return self.state(key, ())

    def _state_of(self, kind: str, state: FileState) -> str:
        if kind == WRITABLE:
            return state.digest if state.digest in (FOLDER, file_state.LINK) else "a file may go there"
        if state.digest == ABSENT or kind in (CONTENT, CODE):
            return state.digest
        if kind == MODE:
            return f"{state.mode:o}"
        if kind == LINK:
            return self.hashed(state.link) if state.link else ABSENT
        if state.digest in (FOLDER, UNKNOWN, file_state.LINK):
            return state.digest
        return "program" if state.mode & 0o100 else "file"


class FootprintReader:
    """Turns a test's log, and the journal's account of its changes, into its footprint. Use it as the test ends."""

    def __init__(self, view: View, names: PathNames, paths: ProjectPaths, changes: Collection[Change]) -> None:
        """`view` has each changed path as it was before the test."""
        self._view, self._names, self._paths = view, names, paths
        self._changes = {change.path: change for change in changes}
        self.unsteady = ""
        """A path that changed under the test, so that what the test read there is not known."""

    def read(self, job: ObservedJob, began_ns: int, sysroot: str, climbed_to: Collection[str]) -> Footprint:
        writes = dict(self._writes(job))
        keys: set[str] = set()
        for key in job.uses:
            keys.update(self._resolved(key, job, sysroot) if key[0] in FILE_KINDS else [key])
        for path in writes:
            keys.update(self._needed_to_write(path, job))
        keys.update(self._key(EXISTENCE, path) for path in job.rewritten - job.emptied)
        for source in job.moved:
            below = (path for path in self._changes if is_within(path, source)) if source in self._changes else [source]
            keys.update(self._key(self._kind_of_content(path), path) for path in below)
        keys.update(self._key(LISTING, path) for path, each in self._changes.items() if each.before.digest == FOLDER)
        outside = [key[1:] for key in keys if key[0] in FILE_KINDS and key[1:2] == "/"]
        keys.update(above_keys(self._view.root, outside, climbed_to))
        states = self._view.of([key for key in keys if not key.endswith(_SHARED_COUNTS)])
        for key, state in states.items():
            if key[0] in FILE_KINDS and self._is_unsteady(key, state, began_ns, job):
                self.unsteady = key[1:]
        relative = {display_path(path, self._view.root): write for path, write in writes.items()}
        return Footprint(states, relative, tuple(sorted(job.bound)), tuple(sorted(job.connected)), not job.unwatched)

    def _writes(self, job: ObservedJob) -> Iterator[tuple[str, Write]]:
        for path, change in self._changes.items():
            before, after = change.before, change.after or FileState(UNKNOWN)
            is_written = path in job.emptied or path in job.deleted or path in job.appended
            if (before == after and not is_written) or not self._names.read(path):
                continue
            if path.endswith(_SHARED_COUNTS) or (path in job.appended and path not in job.rewritten):
                yield path, Write("appended", before.digest, after)
            elif (path in job.emptied or after.digest == ABSENT) and path not in job.appended:
                yield path, Write("replaced", before.digest, after)
            else:
                yield path, Write("updated", before.digest, after)

    def _needed_to_write(self, path: str, job: ObservedJob) -> Iterator[str]:
        """Yield the keys that decide whether a write works. Inside a folder of the test's own, none does."""
        folder = os.path.dirname(path)
        if folder not in job.emptied:
            yield self._key(WRITABLE, path)
            if not self._names.leads_to_project(folder) and self._names.read(folder):
                yield self._key(EXISTENCE, folder)

    def _kind_of_content(self, path: str) -> str:
        before = self._changes[path].before if path in self._changes else None
        if before and before.digest == FOLDER:
            return LISTING
        return LINK if before and before.link else CONTENT

    def _resolved(self, key: str, job: ObservedJob, sysroot: str) -> Iterator[str]:
        """Yield the keys for where a path really leads, and for each link on the way."""
        kind, path = key[0], self._view.path(key)
        is_installed = path.startswith(_INSTALLED) and not self._paths.is_inside(path)
        if kind == CONTENT and path in job.loaded and path not in job.opened:
            kind = CODE
        if kind == LINK:
            yield key
            return
        if sysroot and not self._paths.is_inside(path) and os.path.lexists(sysroot + path):  # qemu looks there first
            yield self._key(kind, sysroot + path)
            job.found.discard(key)
            job.missing.discard(key)
        if is_installed:  # no test changes these, so only the content counts
            yield self._key(kind, path)
            return
        if (change := self._changes.get(path)) and change.before.link:
            yield self._key(LINK, path)
            if kind == EXISTENCE:
                return
        real = path if change else self._paths.resolved(path)
        if real != path:
            yield from (self._key(LINK, link) for link in self._names.links_on(path))
        if self._names.read(real):
            yield (resolved := self._key(kind, real))
            job.found.update([resolved] if key in job.found else [])
            job.missing.update([resolved] if key in job.missing else [])
            if path in job.statted:
                yield self._key(MODE, real)

    def _is_unsteady(self, key: str, state: str, began_ns: int, job: ObservedJob) -> bool:
        path = self._view.path(key)
        if key[0] == WRITABLE:
            return False
        if state in (UNKNOWN, file_state.LINK):
            return True
        if path in self._changes and key[0] != LISTING:
            return False
        is_carried = as_on_builder(path, self._view.root) != path  # the loader may have missed it at its first place
        if key in (job.found if state == ABSENT else job.missing) and not is_carried:
            return True
        if key[0] == LISTING and changed_since(path, began_ns):
            others = (f"{path}/{name}" for name in self._view.names_in(path) or ())
            has_new = any(changed_since(each, began_ns) and self._is_others_file(each) for each in others)
            return has_new or not (path in self._own_folders or os.path.isdir(f"{path}/__pycache__"))
        return key[0] in (CONTENT, CODE) and state not in (FOLDER, SPECIAL) and changed_since(path, began_ns)

    def _is_others_file(self, path: str) -> bool:
        return path not in self._changes and not os.path.isdir(path)

    @functools.cached_property
    def _own_folders(self) -> set[str]:
        """The folders whose times the test changed, or we did to save a file."""
        return {*self._changes, *map(os.path.dirname, self._changes), self._view.root}

    def _key(self, kind: str, path: str) -> str:
        return kind + display_path(as_on_builder(path, self._view.root) or "/", self._view.root)
