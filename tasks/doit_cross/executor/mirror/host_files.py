"""The host files in one sandbox, and what each use of a path adds to them."""

import fnmatch
import os
import stat
from collections import ChainMap, Counter, defaultdict
from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

from doit_cross.devices.base import SANDBOX, Node, SandboxSpec, SharedData, StagedFile
from doit_cross.elf.binary import is_elf
from doit_cross.executor.context import BuildContext
from doit_cross.executor.inputs.path_map import SPARE_LIBRARIES, in_sandbox, is_systems
from doit_cross.executor.mirror.sharing import Sharing
from doit_cross.model.errors import NotGiven
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.system.files import display_path, is_within

LOOK, READ, CHANGE, LIST, TREE, MOVE, GLOB = "PRFLTMG"
"""The uses of a path. The library's device_paths.h describes them."""
MAPPED_LINK = f"{SANDBOX}/./host"
STAND_IN = "private/name it in the test's data"
"""The text of the link that takes a private file's place. Nothing can be created through it."""
_MOST_LINKS = 40
_MAGIC = set("*?[{\\")
_READ_AHEAD_AFTER, _READ_AHEAD_FILE, _READ_AHEAD_TOTAL = 3, 1 << 20, 32 << 20

Note = Callable[[str, str], None]
"""A callback that logs an event of the test's, given its letter and its path."""
Stamp = tuple[int, ...]


class Given(NamedTuple):
    """What the sandbox got for a path, and the stamp that the path had here at that time."""

    kind: Literal["absent", "folder", "link", "placeholder", "borrowed", "file"]
    """A borrowed file may be a link to its blob."""
    stamp: Stamp = ()
    mode: int = 0o755
    text: str = ""


def stamp_of(status: os.stat_result | None) -> Stamp:
    if status is None or stat.S_ISDIR(status.st_mode):
        return (status.st_mode,) if status else ()
    return status.st_mode, status.st_size, status.st_ino, status.st_mtime_ns, status.st_ctime_ns


def no_note(letter: str, path: str) -> None:
    """Take the place of a `Note` where no test is watched."""


class HostFiles:
    """Gathers what is to be sent, until `take` hands that over.

    A path is given once, so one that a test changes or deletes stays that way. A folder is listed before a test can
    remove it, so a path that has not been given still has all its folders there.
    """

    def __init__(self, context: BuildContext, is_hidden: Callable[[str], bool], *, has_links: bool = True) -> None:
        """Without `has_links`, a link is given as the file that it leads to."""
        self.context, self.sharing = context, Sharing(context)
        self.given: ChainMap[str, Given] = ChainMap()
        self.concealed: set[str] = set()
        """The paths that this host may have, and the sandbox must not."""
        self.listed: dict[str, list[str]] = {}
        self.spare: dict[str, str] = {}
        """The source of each library that was put where the loader looks last."""
        self.sends_libraries = True
        self.is_hidden, self._has_links = is_hidden, has_links
        self._placeholders = defaultdict[str, set[str]](set)
        self._followed: set[str] = set()
        self._filled = Counter[str]()
        self._files: dict[str, StagedFile] = {}
        self._nodes: dict[str, Node] = {}
        self._folders: set[str] = set()
        self._shared: SharedData | None = None

    def take(self) -> SandboxSpec:
        spec = SandboxSpec(
            tuple(self._files.values()), tuple(sorted(self._folders)), self._shared, tuple(self._nodes.values())
        )
        self._files, self._nodes, self._folders, self._shared = {}, {}, set(), None
        return spec

    def add_own(self, *items: StagedFile | Node | str) -> None:
        """Add files, nodes and folders of ours, which mirror no path of this host."""
        for item in items:
            if isinstance(item, StagedFile):
                self._files[item.path] = item
            elif isinstance(item, Node):
                self._nodes[item.path] = item
            else:
                self._folders.add(item)

    def add_shared(self, shared: SharedData, given: dict[str, Given]) -> bool:
        """Add many files that were worked out for an earlier test. A sandbox has room for one such set."""
        if len(self.given.maps) > 1:
            return self.given.maps[1] is given
        self._shared = shared
        self.given.maps.append(given)
        return True

    def make_folder(self, folder: str) -> None:
        """Have a folder exist, with no mode or time of its own."""
        while folder != "/" and folder not in self.given:
            self.given[folder] = Given("folder")
            self._folders.add(in_sandbox(folder))
            folder = os.path.dirname(folder)

    def offer(self, path: str, use: str, note: Note = no_note, *, may_borrow: bool = False) -> str:
        """Give what this use of a path needs. Return a start of it below which this host has nothing, or ""."""
        done, waiting, links = "", _parts(path), 0
        while waiting:
            name = waiting.pop()
            if name == "..":
                done = done.rpartition("/")[0]
                continue
            if use == GLOB and _MAGIC.intersection(name):
                self._match(done, name, waiting, note)
                return ""
            here = f"{done}/{name}"
            if here not in self.given and not self.sharing.is_shared(here):
                if not (self.sharing.is_above(here) or (waiting and os.path.isdir(here))):
                    return self._not_shared(os.path.normpath("/".join([here, *reversed(waiting)])), here, note)
                if not waiting:
                    self.make_folder(here)
                done = here
                continue
            given = self._give(here, LOOK if waiting else use, may_borrow)
            if given.kind == "link" and (waiting or use != MOVE) and (links := links + 1) < _MOST_LINKS:
                waiting += _parts(given.text)
                done = "" if given.text.startswith("/") else done
            elif given.kind == "folder":
                done = here
            else:
                return here if given.kind == "absent" else ""
        if use in (LIST, TREE, MOVE):
            self._list(done or "/", use, note)
        return ""

    def give_library(self, library: str, *, is_late: bool = False) -> None:
        """Give a library. If the loader's search path is set by now, a copy goes where it will look last."""
        is_projects = self.context.paths.is_inside(library)
        if is_projects:
            self.offer(library, CHANGE)
        elif library not in self.given and (status := _status(library, follows=True)):
            self._send(library, library, status, role="library")
        place = f"{SPARE_LIBRARIES}/{os.path.basename(library)}"
        if is_late and place not in self.spare and (self.context.build.variant.os == "android" or not is_projects):
            self.spare[place], status = library, os.stat(library)
            is_private = self.sharing.is_private(library, status.st_mode)
            digest, mode = self.context.session.digests.of(library), 0o700 if is_private else None
            self._files[place] = StagedFile(place, library, digest, "library", mode, is_private=is_private)

    def conceal(self, path: str) -> None:
        """Show only a file's name to a program that cannot ask for it."""
        given = self.given.get(path)
        if given is None or given.kind == "placeholder":
            self.offer(os.path.dirname(path), LOOK)
            self._placeholders[os.path.dirname(path)].discard(path)
            self._nodes[in_sandbox(path)] = Node(in_sandbox(path), "link", text=STAND_IN)
            self.given[path] = Given("absent", (0,))  # no file has this stamp, so the next program starts anew
            self.concealed.add(path)

    def placeholders(self) -> list[str]:
        return [path for paths in self._placeholders.values() for path in paths]

    def outdated(self, paths: Iterable[str]) -> list[str]:
        """Return those of these paths that have changed here since they were given."""
        given = ((path, self.given[path]) for path in paths if path in self.given)
        known = ((path, each) for path, each in given if each.stamp or each.kind == "absent")
        return [path for path, each in known if each.stamp != stamp_of(self.status(path))]

    def forget(self, paths: Iterable[str]) -> None:
        for path in paths:
            self.given.pop(path, None)
            self.concealed.discard(path)
            self._placeholders[os.path.dirname(path)].discard(path)

    def status(self, path: str) -> os.stat_result | None:
        """Return the status of the file that a test is to find at this path."""
        source, paths = self.context.path_map.origin(path), self.context.paths
        if self.is_hidden(source) or self.sharing.is_withheld(source):
            return None
        # The project may lie behind a link, and a library outside it goes alone.
        is_followed = (
            not self._has_links or path in paths.bases or (self.sharing.is_above(path) and not paths.is_inside(path))
        )
        return _status(source, follows=is_followed or not self.sharing.is_shared(path))

    def _not_shared(self, path: str, start: str, note: Note) -> str:
        if is_systems(path) or path.startswith("/tmp/"):
            self.concealed.add(start)
            return "" if start.startswith("/tmp/") or os.path.isdir(start) else start
        self.sharing.check_absence(path)
        if not self.sharing.is_withheld(path):
            note("P", path)
        self.concealed.add(start)
        return ""

    def _give(self, path: str, use: str, may_borrow: bool = False) -> Given:
        given = self.given.get(path)
        needs_content = use in (READ, CHANGE, MOVE)
        lacks = given and (
            (given.kind == "placeholder" and needs_content) or (given.kind == "borrowed" and use != READ)
        )
        if given and not lacks:
            return given
        status, place, source = self.status(path), in_sandbox(path), self.context.path_map.origin(path)
        if status is None:
            self.concealed.update([path] if self.sharing.is_withheld(source) else [])
            return given or self.given.setdefault(path, Given("absent"))
        mode = stat.S_IMODE(status.st_mode)
        self.make_folder(os.path.dirname(path))
        if stat.S_ISREG(status.st_mode) and (needs_content or given or not self._has_links):
            may_borrow &= use == READ and not given
            if self._send(path, source, status, may_borrow=may_borrow, replaces=bool(given)):
                if given and given.kind == "placeholder":
                    self._read_ahead(path)
                return self.given[path]
        elif needs_content and use != MOVE and not (stat.S_ISDIR(status.st_mode) or stat.S_ISLNK(status.st_mode)):
            problem = f"it opens {display_path(path, self.context.root)}, a pipe or socket that only this host has"
            raise NotGiven(problem, "use a file or a standard stream, or test under qemu")
        if given:
            return given
        if stat.S_ISDIR(status.st_mode):
            node = Node(place, "folder", mode, status.st_mtime_ns)
        elif stat.S_ISLNK(status.st_mode):
            node = Node(place, "link", mode, status.st_mtime_ns, text=self.link_text(path))
        else:
            node = Node(place, "placeholder", mode, status.st_mtime_ns, status.st_size)
            self._placeholders[os.path.dirname(path)].add(path)
        self._nodes[place] = node
        self.given[path] = Given(node.kind, stamp_of(status), mode, node.text.removeprefix(MAPPED_LINK))
        return self.given[path]

    def _send(
        self,
        path: str,
        source: str,
        status: os.stat_result,
        *,
        role: Literal["library", "data"] = "data",
        may_borrow: bool = False,
        replaces: bool = False,
    ) -> bool:
        """Send a file's content, with the libraries that it needs. Return False if we may not read it."""
        context, place, mode = self.context, in_sandbox(path), stat.S_IMODE(status.st_mode)
        if (digest := context.session.digests.of(source)) in (ABSENT, FOLDER, SPECIAL):
            return False
        is_built = source in context.test_list.target_of
        is_large = status.st_size > context.build.settings.devices.link_above_kb * 1024
        is_unsent = bool(self._nodes.pop(place, None) or (place in self._files and not self._files[place].replaces))
        self._files[place] = StagedFile(
            place,
            source,
            digest,
            ("library" if ".so" in os.path.basename(source) else "program") if is_built else role,
            mode,
            status.st_mtime_ns,
            is_private=self.sharing.is_private(source, mode),
            may_link=may_borrow,
            replaces=replaces and not is_unsent,
        )
        self.make_folder(os.path.dirname(path))
        self.given[path] = Given("borrowed" if may_borrow and is_large else "file", stamp_of(status), mode)
        self._placeholders[os.path.dirname(path)].discard(path)
        if self.sends_libraries and role == "data" and is_elf(source):
            for library in context.libraries(None, source, {}):
                if library not in self.given:
                    self.give_library(library, is_late=True)
        return True

    def link_text(self, path: str) -> str:
        """Return a link's text for the sandbox. What it leads to is shared too, unless that is the device's own."""
        paths, text = self.context.paths, os.readlink(self.context.path_map.origin(path))
        target = paths.respelled(os.path.normpath(os.path.join(os.path.dirname(path), text)))
        if not self.sharing.is_shared(target) and self.context.path_map.may_be_named(target):
            self.sharing.grant(target)
        if not text.startswith("/") or (is_systems(target) and not self.sharing.is_shared(target)):
            return text
        return MAPPED_LINK + paths.respelled(text)

    def _read_ahead(self, path: str) -> None:
        """A test that has opened several of a listed folder's files will want the others of their kind."""
        folder, suffix = os.path.dirname(path), os.path.splitext(path)[1]
        self._filled[f"{folder}/*{suffix}"] += 1
        if not suffix or self._filled[f"{folder}/*{suffix}"] != _READ_AHEAD_AFTER:
            return
        room = _READ_AHEAD_TOTAL
        for other in sorted(each for each in self._placeholders[folder] if each.endswith(suffix)):
            mode, size, *_ = self.given[other].stamp
            is_small = stat.S_ISREG(mode) and size <= min(room, _READ_AHEAD_FILE)
            if is_small and not self.sharing.is_private(other, mode):
                room -= size
                self._give(other, READ)

    def _names(self, folder: str, note: Note) -> list[str]:
        source = self.context.path_map.origin(folder)
        if not self.sharing.is_shared(folder):
            names = os.listdir(folder) if os.access(folder, os.R_OK) and folder != "/tmp" else []
            for path in (os.path.join(folder, name) for name in names):
                if not (self.sharing.is_shared(path) or self.sharing.is_above(path)):
                    self.sharing.check_absence(path)
            return [name for name in names if self.sharing.is_shared(os.path.join(folder, name))]
        note("L", source)
        try:
            self.listed[source] = sorted(os.listdir(source))
        except OSError:
            return []
        return self.listed[source]

    def _list(self, folder: str, use: str, note: Note) -> None:
        for path in (os.path.join(folder, name) for name in self._names(folder, note)):
            kind = self._give(path, MOVE if use == MOVE else LOOK).kind
            if use == TREE and kind != "absent":  # the C library examines each entry, where the log does not see it
                note("Q" if kind in ("placeholder", "file") else "K", path)
            if kind == "link":
                self._follow(path, use, note)
            elif kind == "folder" and use != LIST and not is_within(path, self.context.session.state):
                self._list(path, use, note)

    def _follow(self, link: str, use: str, note: Note) -> None:
        """Give what a listed link leads to. A walk may enter a folder there, and may come back to this link."""
        if use != TREE or link in self._followed:
            self.offer(link, LOOK)
            return
        self._followed.add(link)
        try:
            self.offer(link, TREE, note)
        finally:
            self._followed.remove(link)

    def _match(self, folder: str, pattern: str, waiting: list[str], note: Note) -> None:
        """Give what a glob may match. A pattern that we read otherwise than the C library gets the whole listing."""
        self._list(folder or "/", LIST if pattern.count("{") == pattern.count("}") else TREE, note)
        for name in self._names(folder or "/", no_note) if waiting else ():
            if fnmatch.fnmatchcase(name, pattern) or set(pattern) & set("[{\\"):
                rest = "/".join([folder, name, *reversed(waiting)])
                self.offer(rest, GLOB, note)
                if _MAGIC.isdisjoint(rest):
                    note("P", rest)


def _parts(path: str) -> list[str]:
    """Return a path's names, the last first."""
    return [name for name in reversed(path.split("/")) if name not in ("", ".")]


def _status(path: str, *, follows: bool) -> os.stat_result | None:
    try:
        return os.stat(path, follow_symlinks=follows)
    except (OSError, ValueError):
        return None
