"""Turning strace's log into the library's events, for a program that the library cannot enter."""

import codecs
import functools
import os
import re
from collections.abc import Iterable, Iterator

Event = tuple[str, str]
"""A letter and its text. preload/preload.h lists them."""

REFUSED = "x"
"""The one event that only a trace has: the kernel would not run a program, because of its format."""

_CALL = re.compile(rb"(\d+) +(\w+)\((.*)")
_RESUMED = re.compile(rb"(\d+) +<\.\.\. \w+ resumed>(.*)")
_RESULT = re.compile(rb"(.*)\) += (.*)", re.DOTALL)
_UNFINISHED = b" <unfinished ...>"
_PATH = re.compile(rb'(?:(AT_FDCWD|-?\d+)(?:<((?:[^>\\]|\\.)*)>)?, ?)?"((?:[^"\\]|\\.)*)"')
_DESCRIPTOR = re.compile(rb"\d+<((?:[^>\\]|\\.)*)>")
_PORT = re.compile(rb"sin6?_port=htons\((\d+)\)")
_THIS_HOST = re.compile(rb'"((::ffff:)?127\.[\d.]+|0\.0\.0\.0|::1?)"')
_SOCKET_PATH = re.compile(rb'sun_path=(@?)"((?:[^"\\]|\\.)*)"')
_ON_SUCCESS = {
    re.compile(calls): letters
    for calls, letters in {
        rb"mk(dir|nod)(at)?": "MW",
        rb"creat": "W",
        rb"unlink(at)?|rmdir": "PD",
        rb"truncate(64)?": "I",
        rb"readlink(at)?|chdir": "K",
        rb"[fl]?ch(mod|own).*|f?utime.*|l?(set|remove)xattr": "H",
    }.items()
}


def strace_events(lines: Iterable[bytes], cwd: str) -> Iterator[Event]:
    """Yield the events in a log. `cwd` is the folder in which the first program started."""
    folders: dict[bytes, str] = {}
    for process, call, arguments, result in _whole_calls(lines):
        if call.startswith((b"getdents", b"fchdir")) and (found := _DESCRIPTOR.match(arguments)):
            if call == b"fchdir":
                folders[process] = cwd = _unescaped(found[1])
            yield "P" if call == b"fchdir" else "L", _unescaped(found[1])
        elif call in (b"bind", b"connect"):
            yield from _address(call, arguments, folders.get(process, cwd))
        else:
            paths = []
            for is_from_cwd, folder, name in _paths_in(arguments):
                if is_from_cwd and folder:
                    folders[process] = cwd = folder
                paths.append(os.path.join(folder or folders.get(process, cwd), name) if name else "")
            if paths and paths[0]:
                yield from _events(call, arguments, result, paths)
                if call == b"chdir" and result == b"0":
                    folders[process] = cwd = paths[0]


def _events(call: bytes, arguments: bytes, result: bytes, paths: list[str]) -> Iterator[Event]:
    path, flags = paths[0], arguments.rpartition(b'"')[2]
    if call.startswith(b"symlink"):
        if result == b"0":
            yield "Y", _paths_in(arguments)[0][2]
        call, path = b"mknod", paths[-1]
    if call == b"rmdir" or b"AT_REMOVEDIR" in flags:
        yield "L", path  # it must be empty
    if result.startswith(b"-1"):
        is_missing = result.startswith(b"-1 ENOENT") and not call.startswith((b"rename", b"link", b"execve"))
        yield from (("M" if is_missing else "P", each) for each in (paths if b"at" in call[4:] else [path]) if each)
        if call.startswith((b"rename", b"link")):
            yield "P", paths[-1]
        if result.startswith(b"-1 ENOEXEC"):
            yield REFUSED, path
    elif call.startswith(b"open"):
        yield from _opened(path, flags, result)
    elif call.startswith(b"execve"):
        yield "X", path
    elif call.startswith(b"rename"):
        yield from (("F", path), ("N", paths[-1]))
    elif call.startswith(b"link"):
        yield from (("R", path), ("H", path), ("M", paths[-1]), ("W", paths[-1]))
    else:
        letters = next((each for calls, each in _ON_SUCCESS.items() if calls.fullmatch(call)), None)
        yield from ((letter, path) for letter in letters or ("Q" if b"S_IFREG" in flags else "P"))


def _opened(path: str, flags: bytes, result: bytes) -> Iterator[Event]:
    if b"O_TMPFILE" in flags or b"O_DIRECTORY" in flags or b"O_PATH" in flags:
        yield "P", path
        return
    is_emptied = b"O_TRUNC" in flags or b"O_EXCL" in flags
    if b"O_WRONLY" not in flags and not is_emptied:
        yield "R", path
    if b"O_RDONLY" in flags and b"O_CREAT" not in flags:
        return
    if b"O_EXCL" in flags:
        yield "M", path
    elif b"O_CREAT" not in flags:
        yield "P", path
    if opened := _DESCRIPTOR.match(result):
        folder, name = os.path.split(path)
        if (real := _unescaped(opened[1])) != os.path.join(os.path.realpath(folder), name):
            yield "K", path
        path = real
    yield "W" if is_emptied else "A" if b"O_APPEND" in flags and b"O_WRONLY" in flags else "I", path


def _address(call: bytes, arguments: bytes, cwd: str) -> Iterator[Event]:
    letter = "B" if call == b"bind" else "C"
    if port := _PORT.search(arguments):
        if letter == "C" or port[1] != b"0":
            yield letter, f"tcp:{port[1].decode()}" if letter == "B" or _THIS_HOST.search(arguments) else "tcp:far"
    elif (name := _SOCKET_PATH.search(arguments)) and b"/nscd/" not in name[2]:  # the C library always asks there
        yield letter, f"unix:@{_unescaped(name[2])}" if name[1] else f"unix:{os.path.join(cwd, _unescaped(name[2]))}"


def _whole_calls(lines: Iterable[bytes]) -> Iterator[tuple[bytes, bytes, bytes, bytes]]:
    """Yield each call, joining the halves that strace prints when another process makes a call meanwhile."""
    begun: dict[bytes, tuple[bytes, bytes]] = {}
    for line in lines:
        if call := _CALL.match(line):
            process, name, rest = call.groups()
        elif (resumed := _RESUMED.match(line)) and resumed[1] in begun:
            process, (name, start) = resumed[1], begun.pop(resumed[1])
            rest = start + resumed[2]
        else:
            continue
        if rest.endswith(_UNFINISHED):
            begun[process] = name, rest.removesuffix(_UNFINISHED)
        elif parts := _RESULT.match(rest):
            yield process, name, parts[1], parts[2]
    yield from ((process, name, start, b"?") for process, (name, start) in begun.items())


@functools.lru_cache(4096)  # most calls are the loader's, and the same in every test
def _paths_in(arguments: bytes) -> list[tuple[bool, str, str]]:
    """Return a call's first two paths: whether each starts from the working folder, its folder, and its name."""
    found = _PATH.findall(arguments)[:2]
    return [(base == b"AT_FDCWD", _unescaped(folder), _unescaped(name)) for base, folder, name in found]


def _unescaped(text: bytes) -> str:
    return os.fsdecode(codecs.escape_decode(text)[0] if b"\\" in text else text)
