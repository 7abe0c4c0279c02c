"""The record of what a run of CMake read and wrote."""

import functools
from collections.abc import Mapping

from msgspec import Struct

from doit_cross.cmake.branches import Branch, Servers
from doit_cross.cmake.installed import installed_paths, is_installed
from doit_cross.cmake.inventory import Inventory, is_hidden_from_listings
from doit_cross.config.resolved import Build
from doit_cross.observe.inputs import InputStates
from doit_cross.observe.watcher import HostTools
from doit_cross.state.session import Session
from doit_cross.state.signature import differences
from doit_cross.system.files import display_path, is_within

KIND = "configured"
CHECKS = "checks"
"""The kind of record that holds the answers of CMake's checks."""


class ConfigureRecord(Struct, kw_only=True):
    """The inputs and outputs of one variant's last configure. Paths are absolute."""

    inputs: dict[str, str] = {}
    """The state of each input, by its key. See `observe/inputs.py`."""
    unwatched: str = ""
    """Why the inputs are not all known."""
    is_traced: bool = False
    """Whether they come from CMake's own trace, because nothing could be watched on this host."""
    outputs: dict[str, str] = {}
    """The files that CMake wrote in the build folder, with their digests."""
    sources: dict[str, str] = {}
    """The files that CMake generated in the source tree, each with the path of this variant's copy."""
    downloads: list[str] = []
    """The topmost files and folders of CMake's making that hold downloads. They outlast a configure."""
    download_inputs: dict[str, str] = {}
    """The project files, such as patches, that the commands which filled `downloads` read."""
    branches: list[Branch] = []
    """The git branches that its clones follow."""

    def owns(self, path: str) -> bool:
        return path in self.outputs or self.is_download(path)

    def is_download(self, path: str) -> bool:
        return any(is_within(path, top) for top in self.downloads)

    def changes(self, session: Session, build: Build, env: Mapping[str, str]) -> list[str]:
        """Return the reasons why configuring now might give another result."""
        if self.unwatched:
            return [f"it is not cached: {self.unwatched}"]
        if self.is_traced and not session.service(HostTools).problem:
            return ["it was configured unwatched"]
        now = session.digests.of_all(self.outputs)
        damaged = [path for path in now if now[path] != self.outputs[path]]
        reasons = configure_states(session, build, env).changes(self.download_inputs | self.inputs)
        reasons += differences(
            *({display_path(p, build.root): side[p] for p in damaged} for side in (self.outputs, now))
        )
        # The build restores a file that another variant wrote. A hand edit needs CMake to run again.
        digest = session.digests.of
        if differing := [path for path, copy in self.sources.items() if digest(path) != digest(copy)]:
            made = Inventory(session, build).sources.digests()
            reasons += (
                f"{display_path(path, build.root)} changed" for path in differing if digest(path) != made.get(path)
            )
        return reasons or session.service(Servers).changes(build, self.branches)


def load_configure_record(session: Session, build: Build) -> ConfigureRecord:
    return session.store.read(KIND, build.name, ConfigureRecord) or ConfigureRecord()


def save_configure_record(session: Session, build: Build, record: ConfigureRecord) -> None:
    session.store.write(KIND, build.name, record, only_here=True)


def configure_states(session: Session, build: Build, env: Mapping[str, str]) -> InputStates:
    """Return the input states for a configure.

    Folder listings leave out generated and installed files, or a glob would be stale after each first build.
    """
    inventory = Inventory(session, build)
    generated = functools.cache(lambda: {path for path, digest in inventory.sources.digests().items() if digest})
    installed = functools.cache(lambda: installed_paths(session.store, build.variant.name))

    def is_hidden(path: str) -> bool:
        is_ours = inventory.is_in_source and (inventory.is_bookkeeping(path) or path.endswith("/CMakeCache.txt"))
        return is_ours or path in generated() or is_installed(path, installed()) or is_hidden_from_listings(path)

    return InputStates(session, env, is_hidden)


def accept_rewritten_outputs(session: Session, build: Build) -> None:
    """Record CMake's outputs as the build left them.

    The build fills CMake's placeholders, and reruns CMake when a file is merely touched.
    """
    record = load_configure_record(session, build)
    now = session.digests.of_all(record.outputs)
    if rewritten := [path for path in now if now[path] != record.outputs[path]]:
        record.outputs = now
        Inventory(session, build).add(rewritten)
        save_configure_record(session, build, record)
