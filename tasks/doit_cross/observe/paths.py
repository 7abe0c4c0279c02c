"""Giving each path in a log one name, and dropping the paths that are no step's input or output."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePath

from doit_cross.model.errors import Unavailable
from doit_cross.observe.inputs import InputStates
from doit_cross.state.c_programs import programs_folder
from doit_cross.state.carried import carried_folder
from doit_cross.system.files import is_within
from doit_cross.system.processes import capture

_SYSTEM = re.compile(r"/(proc|sys|dev(?!/shm/)|run(?!/media/)|var/run|tmp/hsperfdata_[^/]*)(/|$)|/etc/ld\.so\.cache")
_KERNEL = re.compile(r"/(proc|sys)(/|$)")
# Python's bytecode follows its source, and an object of git's never changes.
_ANYWHERE = re.compile(
    r"/(__pycache__|\.git/(.*/)?objects|CMakeFiles/Progress|\.doit-cross(-saved)?)(/|$)|/\.doit-cross-ccache\.log"
)
_CACHES = ("pocl", "mesa_shader_cache", "mesa_shader_cache_db", "fontconfig", "sccache")
_MAX_LINKS = 40


@functools.cache
def _own_programs() -> str:
    return str(programs_folder())


class PathNames:
    """A translator from logged paths to the project's paths.

    It caches what is on disk, so create a new one after files change.
    """

    def __init__(self, states: InputStates, build_folders: Iterable[Path]) -> None:
        self._root, self._env = states.root, states.env
        self._build_folders = [str(folder) for folder in build_folders if not is_within(self._root, folder)]
        self._below_build_folders = tuple(f"{folder}/" for folder in self._build_folders)
        tops = map(PurePath, (self._root, *self._build_folders))
        self._ways_in = {str(each) for top in tops for each in (top, *top.parents)}
        self._carried = f"{carried_folder(self._root)}/"
        self._real = functools.cache(os.path.realpath)
        self._exists = functools.cache(os.path.lexists)
        self._aliases = {self._real(each): each for each in (*self._build_folders, self._root)}
        users_cache = self._env.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
        self._caches = [self._env.get("DISTCC_DIR") or os.path.expanduser("~/.distcc"), _own_programs()]
        """The folders of caches, which change no result."""
        self._caches += (f"{users_cache}/{name}" for name in _CACHES)
        self._caches += filter(None, map(self._env.get, ("POCL_CACHE_DIR", "SCCACHE_DIR")))
        self._temporary = {os.path.normpath(each) for each in ("/tmp", "/var/tmp", self._env.get("TMPDIR", "/tmp"))}
        self._has_asked_ccache = False

    @functools.cached_property
    def work_tree(self) -> Callable[[str], str]:
        return functools.cache(self._work_tree)

    def notice_tools(self, log: bytes) -> None:
        """Learn where ccache keeps its files, once a log shows that it ran."""
        if not self._has_asked_ccache and (found := re.search(rb"\0X([^\0]*/ccache)\0", log)):
            self._has_asked_ccache = True
            for key in ("cache_dir", "temporary_dir"):
                try:
                    answer = capture([os.fsdecode(found[1]), "--get-config", key], env=self._env, cleans_up=True)
                except Unavailable:
                    return
                self._caches += filter(None, [answer.out.strip()])

    def read(self, path: str) -> str:
        """Return the name of a path that was read, or an empty string. Links stay, since one may be repointed."""
        short = "/" + os.path.normpath(path).lstrip("/")
        if "/.." in path:
            folder, name = os.path.split(path.rstrip("/."))
            if path.rstrip("/").endswith("/.."):
                folder, name = path, ""
            if self._real(folder) != self._real(os.path.dirname(short) if name else short):
                short = path  # a link on the way makes `..` lead somewhere else
        return self._named(short)

    def written(self, path: str) -> str:
        """Return the name of the place where a written file really lies, or an empty string."""
        folder, name = os.path.split(path.rstrip("/"))
        return self._named(os.path.normpath(os.path.join(self._real(folder), name)))

    def first_missing(self, path: str) -> str:
        """Return a path's topmost missing part. Watching that covers every search below it."""
        while not self._exists(folder := os.path.dirname(path)):
            path = folder
        return path

    def links_on(self, path: str) -> Iterator[str]:
        """Yield each link that resolving a path passes, except those that lead to the project."""
        done, waiting, passed = "", path.split("/")[::-1], 0
        while waiting and passed < _MAX_LINKS:
            done = os.path.normpath(f"{done.rstrip('/')}/{waiting.pop()}")
            if os.path.islink(done):
                target, passed = os.readlink(done), passed + 1
                if (name := self._named(done)) and not self.leads_to_project(name):
                    yield name
                waiting += target.split("/")[::-1]
                done = "" if target.startswith("/") else os.path.dirname(done)

    def leads_to_kernel(self, path: str) -> bool:
        """Return whether links lead a path into /proc or /sys, as they do /etc/mtab."""
        real = os.path.realpath(path) if os.path.islink(path) else self._real(os.path.dirname(path))
        return bool(_KERNEL.match(real))

    def is_in_project(self, path: str) -> bool:
        return is_within(path, self._root)

    def is_in_build_folder(self, path: str) -> bool:
        return f"{path}/".startswith(self._below_build_folders)

    def leads_to_project(self, path: str) -> bool:
        return path in self._ways_in

    def _work_tree(self, path: str) -> str:
        """Return the top of the git work tree that holds a file, or an empty string."""
        folder = os.path.dirname(path)
        if folder == path or os.path.basename(path) == ".git":
            return ""
        return path if self._exists(f"{path}/.git") else self.work_tree(folder)

    def _named(self, path: str) -> str:
        if path.startswith(self._carried):
            return path
        for real, name in self._aliases.items():
            if path.startswith(real) and is_within(path, real):
                return "" if _ANYWHERE.search(path, len(real)) or self._is_cached(path) else name + path[len(real) :]
        # The temporary folder's listing changes all the time. Make lists it, for example, when GCC runs Make for LTO.
        is_dropped = path in self._temporary or _SYSTEM.match(path) or _ANYWHERE.search(path) or self._is_cached(path)
        return "" if is_dropped else path

    def _is_cached(self, path: str) -> bool:
        return path.startswith(tuple(self._caches)) and any(is_within(path, folder) for folder in self._caches)
