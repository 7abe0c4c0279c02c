"""Making a packed build this checkout's: the builder's paths become those that its files have here."""

import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from msgspec.structs import replace

from doit_cross.archive.checkout import top_of
from doit_cross.archive.manifest import Manifest, PackedBuild, plain, typed
from doit_cross.cmake.codemodel import CodeModel
from doit_cross.cmake.ctest import CTestListing
from doit_cross.config.resolved import Archived, Build
from doit_cross.model.errors import UsageError
from doit_cross.state.carried import carried_folder
from doit_cross.system.files import is_within

T = TypeVar("T")


class Relocation:
    """The records of one packed build, as they hold in the project at `root`."""

    def __init__(self, manifest: Manifest, packed: PackedBuild, root: Path) -> None:
        self._packed, self._carried = packed, carried_folder(root)
        there, here = manifest.checkout.top, str(top_of(root))
        if there != here and (is_within(here, there) or is_within(there, here)):
            problem = f"the archive was built in {there} and this checkout is {here}, so their paths look alike"
            raise UsageError(problem, "use the same folder, or one that is neither above nor below it")
        rewritten = frozenset(f"{here}/{name}" for name in manifest.checkout.rewritten)
        untracked = tuple(f"{here}/{name}" for name in manifest.checkout.untracked)
        self.names = Archived(there=there, here=here, rewritten=rewritten, untracked=untracked)

    def build(self, own: Build) -> Build:
        """Return a variant with the archive's folder, toolchain and additions."""
        packed, here = self._packed, self.names.here
        folders = (*packed.library_folders, *(os.path.dirname(path) for path in packed.carried if ".so" in path))
        archived = replace(
            self.names,
            left_out=frozenset(f"{here}/{name}" for name in packed.left_out),
            sysroot=packed.sysroot,
            carried_sysroot=packed.sysroot and self._place(packed.sysroot),
            library_folders=tuple(dict.fromkeys(map(self._place, folders))),
            system_libraries=frozenset(packed.system_libraries),
        )
        additions, outside = packed.additions, (*packed.additions.libraries, *packed.additions.data)
        named = [Archived(there=str(path), here=self._place(str(path))) for path in outside]

        def moved(text: str) -> str:
            for each in (self.names, *named):
                text = each.moved(text)
            return text

        additions = _changed(additions, moved)
        additions = replace(
            additions, library_folders=tuple(Path(self._place(str(each))) for each in packed.additions.library_folders)
        )
        return replace(own, folder=Path(here, packed.folder), additions=additions, archived=archived)

    def codemodel(self) -> CodeModel:
        built = self._packed.codemodel
        moved = _changed(built, self.names.moved)

        def placed(paths: tuple[str, ...]) -> tuple[str, ...]:
            return tuple(map(self._place, paths))

        targets = {
            name: replace(
                moved.targets[name],
                shared_libraries=placed(each.shared_libraries),
                link_folders=placed(each.link_folders),
            )
            for name, each in built.targets.items()
        }
        compilers = {
            name: replace(each, link_folders=placed(each.link_folders)) for name, each in built.compilers.items()
        }
        return replace(moved, targets=targets, compilers=compilers)

    def listing(self) -> CTestListing:
        """Return the tests. One whose command is a tool that this machine has elsewhere gets it from PATH."""
        listing = _changed(self._packed.listing, self.names.moved)
        found: dict[str, str] = {}

        def on_this_machine(command: tuple[str, ...]) -> tuple[str, ...]:
            if not (command and os.path.isabs(tool := command[0])) or is_within(tool, listing.folder):
                return command
            if tool not in found:
                found[tool] = tool if os.path.exists(tool) else shutil.which(os.path.basename(tool)) or tool
            return (found[tool], *command[1:])

        entries = [replace(each, command=on_this_machine(each.command)) for each in listing.entries]
        return replace(listing, entries=entries, emulator=on_this_machine(listing.emulator))

    def generated(self) -> dict[str, list[str]]:
        return {self.names.moved(path): targets for path, targets in self._packed.generated.items()}

    def _place(self, path: str) -> str:
        """Return where a library or its folder is here."""
        if is_within(path, self.names.there) or not os.path.isabs(path):
            return self.names.moved(path)
        return self._carried + os.path.normpath(path).rstrip("/")


def _changed(record: T, change: Callable[[str], str]) -> T:
    def changed(value: Any) -> Any:
        if isinstance(value, dict):
            return {name: changed(item) for name, item in value.items()}
        if isinstance(value, list | tuple):
            return list(map(changed, value))
        return change(value) if isinstance(value, str) and "/" in value else value

    return typed(changed(plain(record)), type(record))
