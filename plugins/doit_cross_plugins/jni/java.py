"""The JDK, and compiling with it."""

import os
import platform
from dataclasses import dataclass
from pathlib import Path

from doit_cross.api import Action, Command, Machine, Services, Unavailable, UsageError, install_advice
from doit_cross_plugins.common import emptied, located, write

_REMEDY = f"{install_advice('default-jdk-headless')}; or set $JAVA_HOME or plugins.jni.jdk"


def host_system() -> str:
    """Return this host's system as a JDK's folders name it: `linux` or `darwin`."""
    return platform.system().lower()


def find_jdk(machine: Machine, configured: str) -> Path:
    if chosen := configured or machine.env("JAVA_HOME"):
        home = located(machine.root, chosen)
    elif javac := machine.which("javac"):
        home = javac.resolve().parents[1]
    else:
        raise Unavailable("no JDK was found", _REMEDY)
    if not (home / "bin" / "javac").is_file():
        raise Unavailable(f"{home} is not a JDK: it has no bin/javac", _REMEDY)
    return home


@dataclass(frozen=True, kw_only=True)
class Compilation:
    """The javac run for the project's Java sources. All variants share it, since classes do not depend on the ABI."""

    jdk: Path
    sources: tuple[Path, ...]
    classpath: tuple[Path, ...]
    release: int
    folder: Path

    @property
    def classes(self) -> Path:
        return self.folder / "classes"

    @property
    def headers(self) -> Path:
        return self.folder / "headers"

    def action(self) -> Action:
        # An empty class path of its own keeps $CLASSPATH and the working folder out.
        classpath = os.pathsep.join(map(str, self.classpath or (self.classes,)))
        options = ("--release", str(self.release), "-encoding", "UTF-8", "-cp", classpath)
        outputs = ("-d", str(self.classes), "-h", str(self.headers))
        return Action(
            name=f"javac:{self.folder.name}",
            inputs=(*self.sources, *self.classpath, self.jdk / "release"),
            outputs=(self.classes, self.headers),
            first=self._list_sources,
            commands=(Command((str(self.jdk / "bin" / "javac"), *options, *outputs, f"@{self._list}")),),
        )

    @property
    def _list(self) -> Path:
        return self.folder / "sources.txt"

    def _list_sources(self, services: Services) -> None:
        files = []
        for source in self.sources:
            if not (found := [source] if source.is_file() else sorted(source.rglob("*.java"))):
                raise UsageError(f"there is no Java source in {source}", "check plugins.jni.sources")
            files += found
        emptied(self.classes)
        emptied(self.headers)
        escaped = (str(file).replace("\\", "\\\\").replace('"', '\\"') for file in files)
        write(self._list, "".join(f'"{name}"\n' for name in escaped))
