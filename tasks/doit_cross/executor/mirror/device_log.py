"""Reading the library's log from a device: events about this host's files, and the use of the device's own."""

import os
import re
from collections.abc import Iterator

from doit_cross.devices.base import Status
from doit_cross.devices.remote.own_files import OwnFiles
from doit_cross.executor.inputs.path_map import TEMP_FOLDER, is_systems
from doit_cross.executor.mirror.host_files import CHANGE, LIST, LOOK, READ, HostFiles
from doit_cross.executor.mirror.sharing import describes_this_host
from doit_cross.observe.footprint import DeviceUse
from doit_cross.system.files import display_path, is_within

_USES = dict.fromkeys("RSX", READ) | dict.fromkeys("AIH", CHANGE) | {"L": LIST} | dict.fromkeys("QPMKWaiDFN", LOOK)
_WRITES = "WAaIiHDFN"
_FOUND = frozenset("RSXQPL")
_VOLATILE = re.compile(r"/(proc|sys|dev|run|var/run|linkerconfig)(/|$)")
_STRENGTH = (LOOK, READ, LIST, CHANGE)


class DeviceLog:
    """Translates the events of one sandbox."""

    def __init__(self, files: HostFiles, sandbox: str, *, of_a_script: bool) -> None:
        self._files, self._sandbox, self._of_a_script = files, sandbox, of_a_script
        self.written: set[str] = set()
        """The host paths whose changes it has shown, since the caller last cleared this."""
        self.begun_empty: set[str] = set()
        """Those that a program created only because it found nothing there to add to."""
        self.snapshots: list[str] = []
        """The names of the threads' snapshots that it has shown, since the caller last cleared this."""
        self._made: set[str] = set()
        """The device's own paths that tests have written."""
        self._first: dict[str, tuple[str, str]] = {}
        """For each of the device's own paths, the first event's letter and the key of the strongest use."""
        self._link_target = ""

    def translated(self, log: bytes, use: DeviceUse) -> Iterator[tuple[str, str]]:
        """Yield the events that concern this host, and add the rest to `use`."""
        for event in map(os.fsdecode, log.split(b"\0")[:-1]):
            letter, text = event[0], event[1:]
            if letter == "Y":
                self._link_target = self._in_mirror(text) or text
            elif letter == "!":
                self.snapshots.append(text)
            elif letter == "V" and not describes_this_host(text):
                use.asked.setdefault(f"V{text}", "")
                yield letter, text
            elif letter in "ZU" or (letter in "BC" and text.startswith(("tcp:", "udp:"))):
                yield letter, text
            elif letter in _USES:
                yield from self._path_event(letter, text, use)
                self._link_target = self._link_target if letter == "M" else ""

    def add_own_files(self, use: DeviceUse, own_files: OwnFiles, found: dict[str, Status], began_ns: int) -> None:
        """Add the states of the device's files that were used. `found` has the status of `own_paths`."""
        use.own |= own_files.states([key for _, key in self._first.values()], found)
        for path, (letter, key) in self._first.items():
            status = found.get(path)
            has_changed = bool(status) if letter == "M" else letter in _FOUND and not status
            if has_changed or (status and key[0] != "P" and status.ctime_ns >= began_ns):
                use.unsteady = use.unsteady or f"{path} on the device"
        self._first = {}

    @property
    def own_paths(self) -> list[str]:
        return list(self._first)

    def note_own(self, path: str) -> None:
        self._first.setdefault(path, ("", f"P{path}"))

    def is_hosts(self, path: str) -> bool:
        """Return whether a path in the mirror stands for this host's. Any other is the device's own, as /tmp is."""
        files = self._files
        is_given = path in files.given and files.given[path].kind == "file"
        return is_given or files.sharing.is_shared(path) or (self._of_a_script and files.sharing.is_mapped(path))

    def _in_mirror(self, there: str) -> str:
        rest = there.removeprefix(self._sandbox).removeprefix("/.") if is_within(there, self._sandbox) else ""
        return (rest.removeprefix("/host") or "/") if is_within(rest or "/", "/host") else ""

    def _path_event(self, letter: str, there: str, use: DeviceUse) -> Iterator[tuple[str, str]]:
        files, context = self._files, self._files.context
        path = self._in_mirror(there) or files.spare.get(there.removeprefix(f"{self._sandbox}/"), "")
        short = os.path.normpath(path or there)
        if not path or not self.is_hosts(short):
            if not is_within(there, self._sandbox):
                self._own_event(letter, short, use, is_own=True)
            elif path or is_within(there, f"{self._sandbox}/{TEMP_FOLDER}"):
                self._own_event(letter, short.replace(self._sandbox, "/$TMPDIR"), use, is_own=False)
            return
        if letter in _WRITES:
            self.begun_empty.update([short] if letter in "ai" and short not in self.written else [])
            self.written.add(short)
            files.concealed.discard(short)
        elif files.concealed and any(is_within(short, each) for each in files.concealed if short.startswith(each)):
            return
        name = display_path(short, context.root)
        wanted = CHANGE if letter == "Q" and use.asked.get(name) == READ else _USES[letter]  # a link would show
        if wanted == READ and use.asked.get(name) == LOOK:
            wanted = CHANGE
        use.asked[name] = max(use.asked.get(name, LOOK), wanted, key=_STRENGTH.index)
        if self._link_target and letter == "M":
            yield "Y", self._link_target
        if (source := context.path_map.origin(short)) != short:
            yield "P", short
        yield letter, path if source == short else source

    def _own_event(self, letter: str, path: str, use: DeviceUse, *, is_own: bool) -> None:
        if _VOLATILE.match(path):
            return
        is_made = any(is_within(path, each) for each in use.made if path.startswith(each))
        if letter in _WRITES:
            if letter in "DF":
                use.made -= {path}
            elif not is_made:
                use.made.add(path)
            self._made.add(path)
        elif not is_made:
            if not is_systems(path) or is_within(path, "/data") or is_within(path, "/sdcard"):
                use.sought.setdefault(path, path in self._made)
            if is_own and path not in self._made:
                first, key = self._first.get(path, (letter, f"P{path}"))
                self._first[path] = first, f"L{path}" if letter == "L" else f"R{path}" if letter in "RSXQ" else key
