"""Collecting a test's inputs: its files, the paths in its arguments and environment, and their signature."""

import functools
import glob
import os
from collections.abc import Iterable, Mapping
from typing import Literal

from msgspec import Struct, to_builtins

from doit_cross.cmake.ctest_environment import parse_change
from doit_cross.cmake.prebuilt import PrebuiltLibraries
from doit_cross.devices.helpers import Helpers
from doit_cross.elf.binary import Binary
from doit_cross.elf.cache import ElfCache
from doit_cross.elf.closure import Libraries
from doit_cross.elf.variables import InheritedVariables
from doit_cross.executor.context import BuildContext
from doit_cross.executor.discovery.spec import NOT_BUILT, TestSpec
from doit_cross.executor.discovery.test_list import is_glob
from doit_cross.executor.inputs.data_filter import DataFilter
from doit_cross.executor.inputs.marks import MARKS
from doit_cross.executor.inputs.new_files import ExistingFiles
from doit_cross.executor.inputs.path_map import PathReference
from doit_cross.model.errors import Failed, Unavailable, UsageError
from doit_cross.system.digests import ABSENT, EXECUTABLE_MARK, FOLDER, SPECIAL
from doit_cross.system.files import display_path, is_within, walk
from doit_cross.system.signature import fingerprint
from doit_cross.system.test_outputs import TestOutputs

Role = Literal["program", "library", "data"]
LIBRARY_PATH = "LD_LIBRARY_PATH"


class DataFolder(Struct, eq=False):
    """The data files in one folder. Many tests share a folder, so it is hashed once, as a whole."""

    key: str
    path: str
    files: dict[str, str]
    folders: list[str]
    binaries: list[str]
    entries: dict[str, str]
    fingerprint: str


class TestInputs(Struct, eq=False):
    """The files and folders that one test needs, and its signature in `entries`."""

    test: TestSpec
    sees_host_files: bool
    is_beside_build: bool = False
    """Whether the files belong beside the build folder, and not in the root. See `PathMapper.origin`."""
    files: dict[str, Role] = {}
    libraries: list[str] = []
    folders: list[DataFolder] = []
    watched_folder: DataFolder | None = None
    """The working folder, if only the files that the test is seen to use there count as its inputs."""
    needed_folders: set[str] = set()
    """Folders that must exist."""
    references: dict[str, list[PathReference]] = {}
    inherited: dict[str, str] = {}
    """The variables of this host that the test gets on a phone or board."""
    entries: dict[str, str] = {}


class InputCollector:
    """Collects and hashes each test's files. It looks at each file once, so create a new one after files change.

    `also_data` lists files that tests wrote, but that should still count as data. With `earlier`, only tests have run
    since that collector was made.
    """

    def __init__(
        self, context: BuildContext, also_data: Iterable[str] = (), earlier: "InputCollector | None" = None
    ) -> None:
        self.context, session, test_list = context, context.session, context.test_list
        self._root, self._test_list, self._path_map = context.root, test_list, context.path_map
        self._tracked_outputs, untracked = self._split_outputs()
        outputs = session.service(TestOutputs)
        self.owners = outputs.owners_as_known() if earlier else outputs.owners()
        self.existing: ExistingFiles = earlier.existing if earlier else ExistingFiles(context, self.owners)
        self.hidden = outputs.reports.union(self.owners, untracked, test_list.unbuilt)
        self.hidden.difference_update(also_data)
        self.filter = DataFilter(test_list, self.hidden, untracked & self.hidden)
        self.digest = functools.cache(session.digests.of)
        self.folder = functools.cache(self._folder)
        self.binary = functools.cache(self._binary)
        self.signed = functools.cache(self._signed)
        self._references = functools.cache(self._find_references)
        self._elf_cache = session.service(ElfCache)
        self._compiler_folders = [
            os.path.normpath(folder) for each in test_list.codemodel.compilers.values() for folder in each.link_folders
        ]
        folders = (
            *context.build.additions.library_folders,
            *context.toolchain.library_folders,
            *self._compiler_folders,
        )
        built = {os.path.basename(path): path for path in test_list.target_of}
        prebuilt = PrebuiltLibraries(test_list.codemodel, context.build.settings.audit.system_libraries)
        search = functools.partial(prebuilt.folders, usual=list(map(str, folders)))
        self._new_search = functools.partial(
            Libraries, built=built, folders=search, system=context.toolchain.system_libraries
        )
        self._libraries = self._new_search(self.binary)

    def collect(self, test: TestSpec, *, sees_host_files: bool) -> TestInputs:
        """Return a test's inputs. Raise a CrossError if the test cannot be run as it is described."""
        inputs = TestInputs(test, sees_host_files or test.on_host)
        variables = [*test.env.items(), *((name, value) for name, _, value in map(parse_change, test.env_changes))]
        if test.on_host:
            self._add_host_program(inputs)
        else:
            self._add_program(inputs)
            self._add_references(inputs, variables)
        self._add_declared(inputs)
        if not (test.on_host or test.is_isolated):
            self._add_libraries(inputs, [value for name, value in variables if name == LIBRARY_PATH])
        if not inputs.sees_host_files:
            code = {path: self.digest(path) for path in self._own_code(inputs)}
            inputs.inherited = self.context.session.service(InheritedVariables).for_device(code)
        self._sign(inputs)
        return inputs

    def with_siblings(self, test: TestSpec, paths: Iterable[str]) -> list[TestInputs]:
        """Return inputs for files that a test looked for, and the others in their folders, which it may need."""
        both = [TestInputs(test, sees_host_files=True, is_beside_build=each) for each in (False, True)]
        for wanted in sorted(paths):
            path = self._path_map.origin(wanted)
            inputs, is_folder = both[path != wanted], self.digest(path) == FOLDER
            inputs.folders.append(self.folder(path if is_folder else os.path.dirname(path), False))
            if not is_folder:
                inputs.files |= dict.fromkeys([path, *self._libraries.closure([path])], "data")
        return both

    def is_stale(self, path: str, test: TestSpec) -> bool:
        """Return whether a clean run would start this test without the file."""
        if path in self.owners and self.context.is_stale_output(path, self.owners[path], test):
            return True
        unbuilt = self._test_list.unbuilt
        return bool(unbuilt) and (path in unbuilt or (".so" in path and os.path.realpath(path) in unbuilt))

    def is_listed(self, path: str) -> bool:
        """Return whether a test that lists a folder is given this file. Other tests' programs would cost too much."""
        return not (self.filter.is_bookkeeping(path) or path in self._test_programs)

    @functools.cached_property
    def library_folders(self) -> set[str]:
        """The folders that hold the project's shared libraries."""
        libraries = (path for path in self._test_list.target_of if ".so" in os.path.basename(path))
        return set(filter(os.path.isdir, map(os.path.dirname, libraries)))

    @functools.cached_property
    def _test_programs(self) -> set[str]:
        return {test.argv[0] for test in self._test_list.tests.values()}.intersection(self._test_list.target_of)

    @functools.cached_property
    def path_library(self) -> str:
        """The library that is preloaded into programs on a phone or board, or "" if there is none."""
        session, build = self.context.session, self.context.build
        is_wanted = build.settings.devices.map_paths and not session.read_only
        return str(session.service(Helpers).file("path library", build) or "") if is_wanted else ""

    def binary_now(self, path: str) -> Binary | None:
        """Return a binary's summary. Unlike `binary`, this sees what a script has built or changed meanwhile."""
        return self._read_binary(path, self.context.session.digests.of(path))

    def marks_now(self, program: str) -> set[str]:
        return set(self._elf_cache.find(program, self.context.session.digests.of(program), "marks", MARKS))

    def libraries_now(self, test: TestSpec | None, users: list[str], env: Mapping[str, str]) -> list[str]:
        """Return the libraries that these files need now, and those that are declared for `test`."""
        declared = self._declared_libraries(test) if test else []
        first = tuple(filter(os.path.isabs, env.get(LIBRARY_PATH, "").split(":")))
        return list(dict.fromkeys([*declared, *self._new_search(self.binary_now).closure([*users, *declared], first)]))

    def content_key(self, path: str, digest: str, *, is_code: bool = False) -> str:
        """Return a file's value in a signature.

        Binaries use their code hash, so a comment or moved line reruns nothing.
        """
        if digest in (ABSENT, FOLDER, SPECIAL):
            return digest
        owners = self._test_list.target_of
        is_code = is_code or path in owners or (".so" in path and os.path.realpath(path) in owners)
        binary = self._elf_cache.binary(path, digest) if is_code else None
        return binary.code_hash + EXECUTABLE_MARK * digest.endswith(EXECUTABLE_MARK) if binary else digest

    @functools.cached_property
    def unbuilt_files(self) -> set[str]:
        """The artifacts that this run does not build, but that are there. A test may build one itself."""
        present = set(filter(os.path.isfile, self._test_list.unbuilt))
        return present - self.context.session.service(TestOutputs).from_this_run

    def marks_in(self, inputs: TestInputs) -> set[str]:
        """Return the MARKS that are found in the test's program, or in the project's libraries that it loads."""
        code = self._own_code(inputs)
        return {mark for path in code for mark in self._elf_cache.find(path, self.digest(path), "marks", MARKS)}

    def _own_code(self, inputs: TestInputs) -> list[str]:
        return [path for path, role in inputs.files.items() if role != "data" and self._path_map.is_inside(path)]

    def _split_outputs(self) -> tuple[set[str], set[str]]:
        """Return the tracked files among tests' declared outputs, which are data like any other, and the rest."""
        declared = {path for test in self._test_list.tests.values() if not test.generates for path in test.outputs}
        files = {top: {*walk(top), *filter(os.path.isfile, [top])} for top in declared}
        tracked = self.context.session.service(TestOutputs).tracked(set[str]().union(*files.values()))
        mixed = {top for top in files if files[top] & tracked}
        return tracked, (self.context.outputs - mixed).union(*(files[top] - tracked for top in mixed))

    def _add_program(self, inputs: TestInputs) -> None:
        test = inputs.test
        is_unbuilt = self._test_list.unbuilt and os.path.realpath(test.argv[0]) in self._test_list.unbuilt
        if is_unbuilt or self.digest(test.argv[0]) in (ABSENT, FOLDER, SPECIAL):
            raise Unavailable(
                f"{display_path(test.argv[0], self._root)} is not built", "add its target to cmake.targets"
            )
        inputs.files[test.argv[0]] = "program"
        inputs.needed_folders.update([test.cwd, *map(os.path.dirname, test.outputs.values())])
        inputs.needed_folders.update(path for path in test.outputs.values() if os.path.isdir(path))
        if test.data is None and self._path_map.may_be_staged(test.cwd):
            inputs.folders.append(self.folder(test.cwd, False))
            shares_sandbox = test.depends or test.fixtures or test.after or test.sets_up or test.cleans_up
            if inputs.sees_host_files and self._path_map.is_inside(test.cwd) and not shares_sandbox:
                inputs.watched_folder = inputs.folders[-1]

    def _add_host_program(self, inputs: TestInputs) -> None:
        arg = inputs.test.argv[0]
        program = arg if "/" in arg else self.context.session.machine.which(arg)
        if not (program and os.path.isfile(program)):
            if arg.endswith(NOT_BUILT):
                raise Failed(f"{arg.removesuffix(NOT_BUILT)} is not built, so its cases are not known")
            raise Unavailable(
                f"{display_path(arg, self._root)} was not found", f"install it: {inputs.test.name} runs it"
            )
        if not os.access(program, os.X_OK):
            raise Failed(f"{display_path(arg, self._root)} is not executable", "give it the exec bit: chmod +x")
        inputs.files[str(program)] = "program"

    def _add_references(self, inputs: TestInputs, variables: list[tuple[str, str]]) -> None:
        test = inputs.test
        for arg in test.argv[1:]:
            inputs.references[arg] = self._references(arg, test.cwd)
        for name, value in variables:
            # A test's PATH often includes this host's PATH, whose programs are of no use on a device.
            found = self._references(value, None if name == "PATH" else test.cwd)
            inputs.references[value] = [each for each in found if name != "PATH" or self._path_map.is_inside(each.path)]
        for reference in (each for found in inputs.references.values() for each in found):
            if not reference.exists:
                inputs.needed_folders.add(reference.path)
            elif reference.path in self.hidden or self._is_own_output(test, reference.path):
                inputs.needed_folders.add(
                    reference.path if os.path.isdir(reference.path) else os.path.dirname(reference.path)
                )
            elif self._path_map.is_inside(reference.path) or not inputs.sees_host_files:
                self._add(inputs, reference.path)

    def _is_own_output(self, test: TestSpec, path: str) -> bool:
        holds_data = any(is_within(each, path) for each in self._tracked_outputs)
        return not holds_data and any(is_within(path, each) for each in test.outputs.values())

    def _find_references(self, arg: str, cwd: str | None) -> list[PathReference]:
        """Return the paths in an argument.

        A bare name is not a path just because a program or CMake file has that name.
        """
        found = self._path_map.references(arg, cwd)
        if "/" in arg:
            return found
        return [
            one for one in found if not (one.path in self._test_list.target_of or self.filter.is_bookkeeping(one.path))
        ]

    def _add_declared(self, inputs: TestInputs) -> None:
        test = inputs.test
        additional = () if test.on_host or test.is_isolated else self.context.build.additions.data
        for pattern in (*(test.data or ()), *map(str, additional)):
            found = [pattern] if os.path.exists(pattern) else self._globbed(pattern)
            if not found:
                raise UsageError(f"its data {display_path(pattern, self._root)} does not exist", "check the path")
            for path in found:
                self._add(inputs, path)
        for path in test.required_files:
            if path not in self.hidden:
                self._add(inputs, path)

    def _globbed(self, pattern: str) -> list[str]:
        found = (
            glob.glob(display_path(pattern, self._root), root_dir=self._root, recursive=True)
            if is_glob(pattern)
            else []
        )
        paths = (os.path.normpath(os.path.join(self._root, name)) for name in sorted(found))
        return [path for path in paths if path not in self.hidden]

    def _declared_libraries(self, test: TestSpec) -> list[str]:
        added = (sorted(path.iterdir()) if path.is_dir() else [path] for path in self.context.build.additions.libraries)
        declared = [*test.libraries, *(str(path) for paths in added for path in paths)]
        for path in declared:
            if not os.path.isfile(path):
                raise UsageError(
                    f"its library {display_path(path, self._root)} does not exist", "name a file or a target"
                )
        return declared

    def _add_libraries(self, inputs: TestInputs, own_paths: list[str]) -> None:
        declared = self._declared_libraries(inputs.test)
        named = [path for path in inputs.files if path in self._test_list.target_of or ".so" in os.path.basename(path)]
        users = [inputs.test.argv[0], *named, *declared, *(path for each in inputs.folders for path in each.binaries)]
        first = tuple(folder for paths in own_paths for folder in paths.split(":") if os.path.isabs(folder))
        inputs.libraries = list(dict.fromkeys([*declared, *self._libraries.closure(users, first)]))
        for path in inputs.libraries:
            inputs.files[path] = "library"

    def _add(self, inputs: TestInputs, path: str) -> None:
        digest = self.digest(path)
        if digest == FOLDER:
            inputs.folders.append(self.folder(path, True))
        elif digest != SPECIAL:
            inputs.files.setdefault(path, "data")

    def _sign(self, inputs: TestInputs) -> None:
        test, signature = inputs.test, self.context.session.signature()
        for path, role in inputs.files.items():
            signature.entries[display_path(path, self._root)] = self.signed(path, role != "data" and not test.on_host)
        for folder in inputs.folders:
            if folder is not inputs.watched_folder:
                signature.entries[folder.key] = folder.fingerprint
        if not (test.depends or test.fixtures or test.after) and self.digest(test.cwd) == ABSENT:
            signature.entries["its working folder"] = ABSENT
        if not inputs.sees_host_files:
            signature.value("devices.map_paths", self.context.build.settings.devices.map_paths)
        signature.environment(inputs.inherited.keys() - test.env.keys())
        signature.value("the command", "\0".join([*test.argv, test.cwd]))
        signature.value("the environment", "\0".join([*map("=".join, sorted(test.env.items())), *test.env_changes]))
        signature.value("what it is judged by", repr((to_builtins(test.rules), test.outputs, test.required_files)))
        inputs.entries = signature.entries

    def _signed(self, path: str, is_code: bool) -> str:
        return self.content_key(path, self.digest(path), is_code=is_code)

    def _binary(self, path: str) -> Binary | None:
        return self._read_binary(path, self.digest(path))

    def _read_binary(self, path: str, digest: str) -> Binary | None:
        return None if digest in (ABSENT, FOLDER, SPECIAL) else self._elf_cache.binary(path, digest)

    def _folder(self, path: str, is_named: bool) -> DataFolder:
        found = self.filter.contents(path, is_named=is_named)
        system = self.context.toolchain.system_libraries
        digests = self.context.session.digests.of_all(found.files)
        files = {
            each: digest
            for each, digest in digests.items()
            if digest not in (ABSENT, SPECIAL) and not (".so" in each and os.path.basename(each) in system)
        }
        cut = len(path.rstrip("/")) + 1
        entries = {each[cut:]: digest for each, digest in files.items()}
        entries |= {each[cut:]: self.signed(each, True) for each in found.binaries}
        entries |= {each[cut:]: FOLDER for each in found.folders if each != path}
        key = f"{display_path(path, self._root)}/{'' if is_named else '*'}"
        return DataFolder(key, path, files, [path, *found.folders], found.binaries, entries, fingerprint(entries))

    def is_standard_library_folder(self, folder: str) -> bool:
        """Return whether the loader looks there by itself."""
        sysroot = self.context.toolchain.sysroot
        return folder in self._compiler_folders or bool(sysroot and sysroot.name and is_within(folder, sysroot))
