"""Seeing which of this host's files a command touches, through strace or qemu's own trace."""

import codecs
import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping

from doit_cross.model.errors import Unavailable
from doit_cross.system.files import is_within
from doit_cross.system.processes import capture

# With -DD the test stays our own child, so its exit status is its own, and a daemon that it leaves holds up nobody.
STRACE_OPTIONS = ("-DD", "-f", "-qq", "-y", "--seccomp-bpf", "-e", "trace=%file,fchdir", "-e", "signal=none", "-o")
_CALL = re.compile(rb"(\d+) +(\w+)\((.*)")
_RESUMED = re.compile(rb"(\d+) +<\.\.\. \w+ resumed>(.*)")
_PADDING = re.compile(rb"\) +=")
_UNFINISHED = b" <unfinished ...>"
_STRING = rb'"((?:[^"\\]|\\.)*)"'
_PATH = re.compile(rb"(?:(AT_FDCWD|-?\d+)(?:<((?:[^>\\]|\\.)*)>)?, ?)?" + _STRING)
_FOLDER_ARGUMENT = re.compile(rb"\d+<((?:[^>\\]|\\.)*)>")
_QEMU_CALL = re.compile(rb"(?:^|\d+ )(\w+(?=\()|Unknown syscall )\(?((?:(?!\d+ \w+\().)*)")
_QEMU_PATH = re.compile(rb'(?:(AT_FDCWD|-?\d+),)?"([^"]*)"')
_QEMU_END = re.compile(rb"exit_group\(|--- SIG")
_NAMES_A_FILE = re.compile(
    rb"open.*|creat|(new|f)*l?stat(at|x|fs)(64)?|l?stat(64)?|f?access.*|readlink.*|f?chdir|chroot|execve.*|mkdir.*|rmdir"
    rb"|mknod.*|truncate.*|unlink.*|rename.*|(sym)?link(at)?|l?ch(mod|own).*|fch(mod|own)at.*|f?utime.*"
    rb"|l?(get|set|list|remove)xattr|inotify_add_watch|name_to_handle_at|bind|socketcall|io_uring.*|clone.*|v?fork"
)
_MEETS_TRACE = re.compile(
    rb"\b(close|dup.?|fcntl|f?stat\w*|newfstatat|ioctl|p?(read|write)v?|_?l?lseek)(64)?\(3[,)]|dup.\(\d+,3[,)]|close_range"
    rb'|"/(dev|proc/\w+)/fd'
)
_TRACE_MET = b"descriptor 3"
_NAMES_NO_FILE = (b"293", b"398", b"435")
"""rseq on both kinds of ARM, and clone3, which qemu prints as unknown and refuses."""
_MISSING = re.compile(rb'(?:AT_FDCWD(?:<(/[^>\\]*)>)?, ?)?"(/[^"\\]*)",[^"]*\) = -1 (?:ENOENT|errno=2) [^"]*')
_PROBE_CALLS = re.compile(rb"(new|f)*l?stat(at|x)?(64)?|f?access(at2?)?|readlink(at)?|chdir")
_WRITE_CALLS = re.compile(rb"creat|mkdir(at)?|mknod(at)?|truncate(64)?|unlink(at)?|rmdir")
_ON_LINK_ITSELF = re.compile(rb"unlink|rename|(sym|read)?link|mk|rmdir")
_MOST_LINKS = 40
_MOVE_CALLS = re.compile(rb"rename(at2?)?|(sym)?link(at)?")
_real_path = functools.cache(os.path.realpath)


@functools.cache
def strace_command(program: str) -> tuple[str, ...]:
    """Return the strace command, up to the trace file's name. Empty if strace is too old or tracing is forbidden."""
    try:
        answer = capture([program, *STRACE_OPTIONS, "/dev/stdout", "/bin/sh", "-c", ":"], timeout=20)
    except Unavailable:
        return ()
    return (program, *STRACE_OPTIONS) if not answer.code and "execve(" in answer.out else ()


class FileAccesses:
    """The files that a command and its children used, by absolute path."""

    def __init__(self, cwd: str) -> None:
        self.read: set[str] = set()
        """The files that were opened or run before the command wrote to them."""
        self.probed: set[str] = set()
        """The paths that were only examined, or were not found."""
        self.missing: set[str] = set()
        """Those of `probed` that were not found by their absolute path."""
        self.listed: set[str] = set()
        self.written: set[str] = set()
        self.moved_in: set[str] = set()
        """The new names of files that the command did not make."""
        self.named: set[str] = set()
        """The paths of all other calls, such as chmod or a failed unlink."""
        self.programs: list[str] = []
        self.refused_programs: set[str] = set()
        """The files that the kernel would not run because of their format."""
        self.exec_calls = 0
        """How often a program was started, or looked for in order to start it."""
        self.is_complete = True
        self.has_threads = False
        """Whether qemu's trace is of several threads or processes, whose lines may be mixed."""
        self.has_ended = True
        """Whether qemu's trace goes on to the program's end."""
        self.met_trace = False
        """Whether the program used or looked for descriptor 3, which qemu's trace takes."""
        self._cwd = cwd
        self._cwds: dict[bytes, str] = {}
        self._links: dict[str, str] = {}
        """The target of each symbolic link that the command has made."""

    def read_strace(self, lines: Iterable[bytes], elsewhere: Mapping[int, "FileAccesses"] | None = None) -> None:
        """Add the accesses in an strace log. `elsewhere` holds those that a device made on behalf of a process."""
        elsewhere = dict(elsewhere or {})
        for process, call, rest in _whole_calls(lines):
            if not self._links and (missing := _missing_file(call, rest)):
                self.missing.add(missing[1])
                if missing[0]:
                    self._cwds[process] = self._cwd = missing[0]
                continue
            if elsewhere and call == b"execve" and rest.startswith(b'"/proc/') and int(process) in elsewhere:
                self._add_all(elsewhere.pop(int(process)))
            if call == b"fchdir" and (folder := _FOLDER_ARGUMENT.match(rest)):
                self._cwds[process] = self._cwd = _unescaped(folder[1])
            else:
                named = _paths_in(rest[: rest.rfind(b'"') + 1])
                self._record_call(process, call, rest, [self._path(process, *each) for each in named])
        self.is_complete = bool(self.programs) and not elsewhere
        self.probed |= self.missing

    def read_qemu(self, lines: Iterable[bytes], sysroot: str) -> None:
        """Add the accesses in qemu's trace.

        The result is incomplete if the program started another, named a file in a way that qemu does not print, or took
        the trace's descriptor.
        """
        line = b""
        for line in lines:
            for call, rest, missing in _qemu_calls(line.partition(b" ")[2]):
                if missing and not self._links:
                    self.missing.add(missing)
                elif call == _TRACE_MET:
                    self.met_trace = True
                elif call.startswith((b"clone", b"fork", b"vfork")):
                    self.has_threads = True
                elif (names := _qemu_paths(call, rest)) is None:
                    self.is_complete = False
                else:
                    paths = (_joined(self._cwd, name) if name else "" for name in names)
                    found = [sysroot + path if path and os.path.exists(sysroot + path) else path for path in paths]
                    self._record_call(b"", call, rest, found)
        self.has_ended = bool(_QEMU_END.search(line))
        self.is_complete &= self.has_ended or self.has_threads
        self.probed |= self.missing

    def respell(self, folders: Iterable[str]) -> None:
        """Rewrite the paths below these folders to go through the folders, since a trace gives a link's target."""
        links = sorted(((_real_path(folder), folder) for folder in folders), reverse=True)
        if all(real == folder for real, folder in links):
            return

        def respelled(path: str) -> str:
            return next((folder + path[len(real) :] for real, folder in links if is_within(path, real)), path)

        self.read, self.probed = set(map(respelled, self.read)), set(map(respelled, self.probed))
        self.listed, self.written = set(map(respelled, self.listed)), set(map(respelled, self.written))
        self.named, self.missing = set(map(respelled, self.named)), set(map(respelled, self.missing))

    def _path(self, process: bytes, is_cwd: bool, folder: str, name: str) -> str:
        if is_cwd and folder:
            self._cwds[process] = self._cwd = folder
        return _joined(folder or self._cwds.get(process, self._cwd), name) if name else ""

    def _record_call(self, process: bytes, call: bytes, rest: bytes, paths: list[str]) -> None:
        if not paths or not (path := paths[0]):
            return
        flags, _, result = rest.rpartition(b") = ")
        has_failed = result.startswith(b"-1")
        flags = flags.rpartition(b'"')[2]
        if self._links:
            paths = [self._through_links(each, is_followed=not _ON_LINK_ITSELF.match(call)) for each in paths]
            path = paths[0]
        if not has_failed and (self._links or call.startswith(b"symlink")):
            self._note_link(call, rest, paths)
        if call.startswith(b"open"):
            self._open(path, flags, has_failed)
        elif call.startswith(b"execve"):
            self._add(self.probed if has_failed else self.read, path)
            self.exec_calls += 1
            self.programs += [] if has_failed else [path]
            self.refused_programs.update([path] if result.startswith(b"-1 ENOEXEC") else [])
        elif _PROBE_CALLS.fullmatch(call):
            self._add(self.probed, path)
            if call == b"chdir" and not has_failed:
                self._cwds[process] = self._cwd = path
        elif _WRITE_CALLS.fullmatch(call) and not has_failed:
            self.written.add(path)
        elif call.startswith(b"mkdir"):
            self._add(self.probed, path)
        elif _MOVE_CALLS.fullmatch(call) and not has_failed:
            if not call.startswith(b"symlink"):
                self._add(self.read, path)
                if path not in self.written or path in self.moved_in:
                    self.moved_in.update(paths[1:])
            self.written.update(paths if call.startswith(b"rename") else paths[1:])
        else:
            self.named.update(paths)

    def _note_link(self, call: bytes, rest: bytes, paths: list[str]) -> None:
        if call.startswith(b"symlink") and paths[1:]:
            self._links[paths[1]] = _joined(os.path.dirname(paths[1]), _paths_in(rest)[0][2] or ".")
        elif call.startswith((b"unlink", b"rename")):
            target, *_ = [self._links.pop(path, None) for path in paths]
            if target:
                self._links.update(dict.fromkeys(paths[1:], target))

    def _through_links(self, path: str, *, is_followed: bool) -> str:
        """Return where a path leads through the command's own links, which may be gone by now."""
        for _ in range(_MOST_LINKS):
            ends = [at for at, sign in enumerate(path) if sign == "/"] + [len(path)] * is_followed
            if (end := next((end for end in ends if path[:end] in self._links), None)) is None:
                break
            path = self._links[path[:end]] + path[end:]
        return path

    def _open(self, path: str, flags: bytes, has_failed: bool) -> None:
        if b"O_TMPFILE" in flags:
            return
        if has_failed:
            self._add(self.probed, path)
        elif b"O_DIRECTORY" in flags:
            self._add(self.listed, path)
        elif not (b"O_WRONLY" in flags or b"O_TRUNC" in flags or b"O_EXCL" in flags):
            self._add(self.read, path)
        if not has_failed and (b"O_WRONLY" in flags or b"O_RDWR" in flags):
            self.written.add(path)

    def _add_all(self, other: "FileAccesses") -> None:
        self.read |= other.read - self.written
        self.probed |= other.probed - self.written
        self.listed |= other.listed - self.written
        self.written |= other.written

    def _add(self, paths: set[str], path: str) -> None:
        if path not in self.written:
            paths.add(path)


def _whole_calls(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, bytes]]:
    """Yield each call, joining the halves that strace prints when another process makes a call meanwhile."""
    begun: dict[bytes, tuple[bytes, bytes]] = {}
    for line in lines:
        if call := _CALL.match(line):
            if call[3].endswith(_UNFINISHED):
                begun[call[1]] = call[2], call[3].removesuffix(_UNFINISHED)
            else:
                yield call[1], call[2], _PADDING.sub(b") =", call[3]) if b")  " in call[3] else call[3]
        elif (resumed := _RESUMED.match(line)) and resumed[1] in begun:
            name, start = begun.pop(resumed[1])
            yield resumed[1], name, start + _PADDING.sub(b") =", resumed[2])
    yield from ((process, name, start + b") = ?") for process, (name, start) in begun.items())


@functools.lru_cache(4096)  # most calls are the loader's, and the same in every test
def _missing_file(call: bytes, rest: bytes) -> tuple[str, str] | None:
    """Return the working folder, if given, and the plain absolute path of a look for a file that is not there."""
    found = _MISSING.fullmatch(rest) if call.startswith(b"open") or _PROBE_CALLS.fullmatch(call) else None
    if not found or b"/.." in found[2]:
        return None
    return os.fsdecode(found[1] or b""), _joined("/", os.fsdecode(found[2]))


@functools.lru_cache(4096)
def _qemu_calls(line: bytes) -> list[tuple[bytes, bytes, str]]:
    """Return the calls in a line that may name a file, each with its path if that is simply missing."""
    return [(_TRACE_MET, b"", "")] * bool(_MEETS_TRACE.search(line)) + [
        (call, rest, (_missing_file(call, rest) or ("", ""))[1])
        for call, rest in _QEMU_CALL.findall(line)
        if _NAMES_A_FILE.fullmatch(call) or (call.startswith(b"Unknown") and not rest.startswith(_NAMES_NO_FILE))
    ]


def _qemu_paths(call: bytes, rest: bytes) -> list[str] | None:
    """Return the names in one of qemu's calls, or None if they do not tell which files it used."""
    found = _QEMU_PATH.findall(rest)
    count = 2 if _MOVE_CALLS.fullmatch(call) or call.endswith((b"etxattr", b"removexattr")) else 1
    if len(found) != count or rest.count(b'"') != 2 * count or call.startswith((b"execve", b"chroot")):
        return None  # qemu escapes no quote
    is_from_descriptor = any(base not in (b"", b"AT_FDCWD", b"-100") and name[:1] not in b"/" for base, name in found)
    return None if is_from_descriptor else [os.fsdecode(name) for _, name in found]


@functools.lru_cache(4096)
def _paths_in(arguments: bytes) -> list[tuple[bool, str, str]]:
    """Return a call's first two paths: whether each starts from the working folder, its folder, and its name."""
    found = _PATH.findall(arguments)[:2]
    return [(base == b"AT_FDCWD", _unescaped(folder), _unescaped(name)) for base, folder, name in found]


def _unescaped(text: bytes) -> str:
    return os.fsdecode(codecs.escape_decode(text)[0] if b"\\" in text else text)


def _joined(folder: str, name: str) -> str:
    if name[0] == "/" and name[-1] != "/" and "/." not in name and "//" not in name:
        return name
    path = os.path.join(folder, name)
    if "/.." in path:  # a link on the way can make `..` lead somewhere else
        parent, _, last = path.rpartition("/")
        path = os.path.join(os.path.realpath(parent or "/"), last)
    return "/" + os.path.normpath(path).lstrip("/")
