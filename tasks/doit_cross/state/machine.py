"""Finding and running this machine's programs. A program's output is cached until the program changes."""

import os
import shutil
from collections.abc import Sequence
from pathlib import Path

from doit_cross.model.errors import Unavailable
from doit_cross.state.digests import Digests
from doit_cross.state.store import Store
from doit_cross.system.files import resolve
from doit_cross.system.processes import capture


class ThisMachine:
    """The implementation of `api.Machine` for the host."""

    def __init__(self, root: Path, store: Store, digests: Digests, *, placeholders: bool = False) -> None:
        self.root = root
        self.placeholders = placeholders
        """True in a dry run or a listing, where a missing program gives a placeholder instead of an error."""
        self._store = store
        self._digests = digests

    def with_placeholders(self) -> "ThisMachine":
        return ThisMachine(self.root, self._store, self._digests, placeholders=True)

    def env(self, name: str) -> str | None:
        return os.environ.get(name) or None

    def which(self, program: str) -> Path | None:
        found = shutil.which(resolve(self.root, program) if "/" in program else program)
        return Path(found).absolute() if found else None

    def require(self, program: str, remedy: str) -> Path:
        if found := self.which(program):
            return found
        if self.placeholders:
            return Path(f"<{program}>")
        raise Unavailable(f"{program} was not found", remedy)

    def output(self, argv: Sequence[str]) -> str:
        program = self.which(argv[0])
        if program is None:
            raise Unavailable(f"{argv[0]} was not found", f"install {argv[0]}, or put it on PATH")
        question = " ".join([str(program), *argv[1:]])
        identity = f"{program.resolve()} {self._digests.of(program)}"
        cached = self._store.read("answers", question, tuple[str, str])
        if cached and cached[0] == identity:
            return cached[1]
        answer = capture([str(program), *argv[1:]], timeout=60)
        if answer.code:
            raise Unavailable(f"{question} failed: {answer.err.strip()}", f"check how {argv[0]} is installed")
        with program.open("rb") as file:
            is_wrapper = file.read(2) == b"#!"
        if not is_wrapper:  # a script's content does not say which program it will start
            self._store.write("answers", question, (identity, answer.out or answer.err))
        return answer.out or answer.err
