"""What a job may add to its log: the machine that it ran on, and what it built."""

import os
from collections.abc import Iterator, Sequence

from doit_cross.cmake.codemodel import load_codemodel
from doit_cross.config.resolved import Build
from doit_cross.explain.system import system_information
from doit_cross.model.errors import CrossError
from doit_cross.reports.text import size
from doit_cross.state.session import Session
from doit_cross.steps.configure import required_programs
from doit_cross.system.files import display_path


def _system(session: Session, builds: Sequence[Build]) -> Iterator[str]:
    for label, text in system_information(session.root):
        yield f"{label}: {text}"
    # The project's own programs are left out: `--version` may do anything in an unknown program.
    tools = [name for build in builds for name in required_programs(build) if name not in build.settings.cmake.requires]
    tools += ["ccache" for build in builds if build.settings.ccache.enabled]
    for name in dict.fromkeys(tools):
        try:
            version = session.machine.output([name, "--version"]).strip().partition("\n")[0]
        except CrossError as error:
            version = error.message
        yield f"{name}: {version}"


def _binaries(session: Session, builds: Sequence[Build]) -> Iterator[str]:
    for build in builds:
        if codemodel := load_codemodel(session.store, build.name):
            linked = (target for target in codemodel.targets.values() if target.type != "OBJECT_LIBRARY")
            for path in sorted({path for target in linked for path in target.artifacts if os.path.isfile(path)}):
                yield f"{size(os.path.getsize(path)):>10}  {display_path(path, session.root)}"


TOPICS = {"system": _system, "binaries": _binaries}
