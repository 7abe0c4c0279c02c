"""Serving a program on a device that starts a shell, or another program that cannot ask for files."""

import contextlib
import glob
import os
import re
import shlex
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING

from doit_cross.executor.inputs.path_map import is_systems
from doit_cross.executor.mirror.beforehand import give_folder
from doit_cross.executor.mirror.host_files import CHANGE, LOOK
from doit_cross.system.files import is_within

if TYPE_CHECKING:
    from doit_cross.executor.mirror.mirror import Asker, Mirror

NEITHER, ONLY_CHILDREN, ITSELF = "012"
"""Who can load the library. Its device_programs.c describes the question and the answer."""
_WORD = re.compile(r"""[^\s'"`;|&<>()=]+""")
_ABSOLUTE = re.compile(r"""(?<![^\s'"`;|&<>()=:])/[^\s'"`;|&<>()=:]+""")
_VARIABLE = re.compile(r"\$\{?#?([A-Za-z_]\w*)")
_COMPUTES_NAMES = re.compile(r"\$\(|`|\b(xargs|read)\b")
_LISTS_ITS_FOLDER = {"ls", "find", "du"}
_LARGEST_SCRIPT = 1 << 20


class Command:
    """One start of a program."""

    def __init__(self, mirror: "Mirror", asker: "Asker", reach: str, cwd: str) -> None:
        self._mirror, self._asker, self._files, self._reach = mirror, asker, mirror.files, reach
        self._cwd = mirror.host_path(cwd)
        self._seen: set[str] = set()

    def answer(self, program: str, argv: Sequence[str], *, is_for_system: bool) -> str:
        texts = list(argv if is_for_system else argv[1:])
        paths = [path for text in (program, *texts) for path in self._paths_in(text)]
        scripts = [script for path in paths if (script := self._script(path))]
        names = dict.fromkeys(name for text in (*texts, *scripts) for name in _VARIABLE.findall(text))
        names |= dict.fromkeys(name for path in paths for name in self._variables_named_by(path))
        values = {name: value for name in names if (value := self._mirror.variable(self._asker, name)) is not None}
        if self._reach != ITSELF:
            self._mirror.expect_unseen(self._asker)
            for path in (*paths, *(path for script in scripts for path in self._paths_in(script))):
                self._give(path)
            if self._cwd and any(map(_COMPUTES_NAMES.search, (*texts, *scripts))):
                self._give(self._cwd)
            for path in self._asker.named if names else ():
                self._give(path)
            texts = list(map(self._rewritten, texts))
            values = {name: self._rewritten(value) for name, value in values.items()}
        if is_for_system:
            exports = (
                f'[ -n "${{{name}+x}}" ] || export {name}={shlex.quote(each)}; ' for name, each in values.items()
            )
            return f"\0{''.join(exports)}{texts[0]}"
        return "".join(f"{each}\0" for each in (*map("=".join, values.items()), "", *argv[:1], *texts))

    def _paths_in(self, text: str) -> Iterator[str]:
        """Yield the host path that each word may mean."""
        text = self._files.context.moved(text)
        words = [text, *_WORD.findall(text)]
        with contextlib.suppress(ValueError):
            words += shlex.shlex(text, posix=True, punctuation_chars=True)
            words += shlex.split(text)
        for word in dict.fromkeys("." if word in _LISTS_ITS_FOLDER else word for word in words):
            if word.startswith("/"):
                yield self._mirror.host_path(word) or self._files.context.paths.respelled(os.path.normpath(word))
            elif word and len(word) < os.pathconf("/", "PC_PATH_MAX"):
                folders = (*filter(None, [self._cwd]), *(() if "/" in word else self._asker.search_path))
                yield from (os.path.normpath(f"{folder}/{word}") for folder in folders)

    def _variables_named_by(self, path: str) -> list[str]:
        """Return the variables that a built program may read, if it cannot ask for them."""
        context = self._files.context
        if not self._is_blind(path):
            return []
        self._asker.note("E", "")
        return sorted(context.strings_among(path, "variables", tuple(self._asker.variables.offered)))

    def _is_blind(self, path: str) -> bool:
        context = self._files.context
        is_program = path in context.test_list.target_of and ".so" not in path and os.access(path, os.X_OK)
        binary = context.binary(path) if is_program else None
        return bool(binary and (self._reach == NEITHER or not binary.interpreter))

    def _script(self, path: str) -> str:
        if not (self._files.sharing.is_shared(path) and os.path.isfile(path) and os.access(path, os.R_OK)):
            return ""
        with open(path, "rb") as file:
            start = file.read(2)
            is_script = start == b"#!" or path.endswith(".sh")
            return os.fsdecode(start + file.read(_LARGEST_SCRIPT)).replace("\0", "") if is_script else ""

    def _give(self, path: str) -> None:
        files, note = self._files, self._asker.note
        if path in self._seen:
            return
        self._seen.add(path)
        if not files.sharing.is_shared(path):
            if not (is_systems(path) or self._mirror.device_has(path)):
                files.offer(path, LOOK, note)
            return
        if glob.has_magic(path) and not os.path.lexists(path):
            note("L", _before_magic(path))
            for each in glob.glob(path):
                self._give(each)
        elif os.path.isdir(path):
            is_named = not any(is_within(base, path) for base in files.context.paths.bases)
            give_folder(files, self._mirror.collector, path, note, is_named=is_named)
        else:
            files.offer(path, CHANGE, note)
            is_code = path in files.context.test_list.target_of
            note("X" if is_code else "R" if files.status(path) and os.path.exists(path) else "P", path)
            if self._is_blind(path):
                self._mirror.check_can_run_blind([path])
                self._give(self._cwd or path)

    def _rewritten(self, text: str) -> str:
        """Return a text with this host's paths led into the sandbox."""
        mirror, sandbox, text = self._mirror, self._mirror.sandbox.path, self._files.context.moved(text)

        def moved(found: re.Match[str], is_moved: Callable[[str], bool]) -> str:
            return f"{sandbox}/host{found[0]}" if not is_within(found[0], sandbox) and is_moved(found[0]) else found[0]

        def is_only_in_sandbox(path: str) -> bool:
            given = self._files.given.get(os.path.normpath(path))
            is_in_missing_tmp = is_within(path, "/tmp") and not mirror.device_has("/tmp")
            return is_in_missing_tmp or bool(given and given.kind != "absent" and not mirror.device_has(path))

        folders = "|".join(re.escape(folder) for folder, _ in mirror.pairs())
        text = re.sub(rf"""(?<![\w./-])(?:{folders})(?![\w.+-])""", lambda found: moved(found, bool), text)
        return _ABSOLUTE.sub(lambda found: moved(found, is_only_in_sandbox), text)


def _before_magic(pattern: str) -> str:
    while glob.has_magic(pattern):
        pattern = os.path.dirname(pattern)
    return pattern
