"""Choosing the files that one variant's tests need beyond the checkout."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

from doit_cross.archive.manifest import PLUGINS_FOLDER
from doit_cross.cmake.folder import MARKER_FILE
from doit_cross.cmake.inventory import Inventory
from doit_cross.elf.binary import is_elf
from doit_cross.executor.context import LIBRARY_PATH, BuildContext
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import VERSION_CONTROL, is_folder, is_within, walk

_FOR_BUILDING = re.compile(
    r"CMakeCache\.txt|CTestTestfile\.cmake|(build|rules)\.ninja|compile_commands\.json|CPack.*Config\.cmake"
)
"""Besides being of no use to a test, these hold the values of defines, which may be secrets."""
_LIBRARY_NAME = re.compile(rb"(?<![\w.+-])lib[\w.+-]{1,100}?\.so(?:\.[0-9]+)*(?=\0)")


class Contents:
    """The paths to pack for one build. `prepared` are those that the steps before CMake wrote."""

    def __init__(self, context: BuildContext, top: Path, prepared: Iterable[Path]) -> None:
        self._context, self._top, self._build = context, str(top), context.build
        self._inventory = Inventory(context.session, context.build)
        self.files: dict[str, bool] = {}
        """The paths in the checkout, each with whether a link there is packed as the file that it leads to."""
        self.carried: set[str] = set()
        self.left_out: set[str] = set()
        self._among_sources: set[str] = set()
        """Needed files of the checkout that no step made, such as a prebuilt library. Git may ignore them."""
        self._unwanted = self._static_libraries()
        self._add_made(prepared)
        additions = context.build.additions
        for path in (*additions.libraries, *additions.data):
            for file in walk(path) if path.is_dir() else [str(path)]:
                self._add_by_content(file)
        self._add_libraries()
        tracked = context.session.service(Leftovers).tracked(self._among_sources)
        self.files |= dict.fromkeys(sorted(self._among_sources - tracked), True)

    def _static_libraries(self) -> set[str]:
        """Return those that no test names. They are often most of a build."""
        test_list = self._context.test_list
        named = {name for test in test_list.tests.values() for name in test_list.targets_behind(test)}
        targets = (each for name, each in test_list.codemodel.targets.items() if name not in named)
        return {path for target in targets if target.type == "STATIC_LIBRARY" for path in target.artifacts}

    def _add_made(self, prepared: Iterable[Path]) -> None:
        codemodel, folder = self._context.test_list.codemodel, str(self._build.folder)
        compilers = [each.path for each in codemodel.compilers.values()]
        if not self._inventory.is_in_source:
            self._add_tree(folder)
        for path in map(str, prepared):
            if any(is_within(compiler, path) for compiler in compilers):
                self.left_out.add(path)
            elif is_within(path, self._build.root / PLUGINS_FOLDER):  # it may have links into an SDK
                self.files |= dict.fromkeys(filter(os.path.isfile, (path, *walk(path))), True)
            else:
                self._add_tree(path)
        for path in (*self._inventory.sources.created(), *codemodel.artifacts()):
            if not (is_folder(path) or VERSION_CONTROL.intersection(path.split("/"))):
                self._add_tree(path)

    def _add_tree(self, path: str) -> None:
        context, name, folder = self._context, os.path.basename(path), str(self._build.folder)
        own = (f"{folder}/{each}" for each in (".gitignore", MARKER_FILE, STATE_FOLDER))
        is_ours = path in own or is_within(path, context.session.state)
        is_skipped = is_ours or path in context.not_in_a_clean_run or path == str(context.session.options.archive)
        if is_skipped or path in self.files or not (is_within(path, self._top) and os.path.lexists(path)):
            return
        is_for_building = self._inventory.is_inside(path) and _FOR_BUILDING.fullmatch(name)
        if is_for_building or name in VERSION_CONTROL or path in self._unwanted or self._inventory.is_bookkeeping(path):
            self.left_out.add(path)
        elif is_folder(path) or path == folder:
            if path != folder:
                self.files[path] = False
            for each in sorted(os.listdir(path)):
                if not os.path.exists(f"{path}/{each}/{MARKER_FILE}"):  # another variant's
                    self._add_tree(f"{path}/{each}")
        elif os.path.islink(path) or os.path.isfile(path):
            self.files[path] = False

    def _add_by_content(self, path: str) -> None:
        """Add a file under the name by which it was found, unless version control or the archive has it already."""
        if not os.path.isfile(path):
            return
        if not is_within(path, self._top):
            self.carried.add(path)
        elif path in self.files:
            self.files[path] |= self._context.paths.resolved(path) not in self.files
        elif self._context.paths.resolved(path) not in self.files or self._is_left_out(path):
            self._among_sources.add(path)

    def _is_left_out(self, path: str) -> bool:
        return any(is_within(path, each) for each in self.left_out)

    def _add_libraries(self) -> None:
        """Add what the binaries are linked to, and for qemu the C library and what they may load by name."""
        context, tests = self._context, self._context.test_list.tests.values()
        declared = (path for test in tests for path in (*test.libraries, *test.argv[: not test.is_script]))
        waiting = [path for path in {*self.files, *self.carried, *declared} if os.path.isfile(path) and is_elf(path)]
        waiting = [path for path in waiting if ".so" in path or context.test_list.is_for_target(path)]
        own_paths = (folder for test in tests for folder in test.env.get(LIBRARY_PATH, "").split(":"))
        first, search = tuple(dict.fromkeys(filter(os.path.isabs, own_paths))), context.library_search()
        sysroot, seen = context.toolchain.sysroot, set(waiting)
        if sysroot:
            self._add_by_content(os.path.join(sysroot, "etc/ld.so.cache"))
        for path in waiting:
            self._add_by_content(path)
            if not (binary := context.binary(path)):
                continue
            found = {*search.closure([path]), *(search.closure([path], first) if first else ())}
            if sysroot:
                names = {*binary.needed, *context.strings_in(path, _LIBRARY_NAME)}
                found.update(f"{folder}/{name}" for folder in context.toolchain.library_folders for name in names)
                found.add(os.path.join(sysroot, binary.interpreter.lstrip("/")))
            waiting += (each for each in found - seen if os.path.isfile(each) and is_elf(each))
            seen |= found
