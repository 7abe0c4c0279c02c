"""What is known of a test before it runs: its program, libraries and declared data, and what a sandbox gets."""

import contextlib
import functools
import glob
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal

from msgspec import Struct, to_builtins

from doit_cross.cmake.ctest_environment import parse_change
from doit_cross.elf.closure import Libraries
from doit_cross.executor.context import BYPASSES_LIBC, LIBRARY_PATH, BuildContext
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import is_glob
from doit_cross.executor.inputs.path_map import PathReference
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import CrossError, Unavailable, UsageError
from doit_cross.state.carried import as_on_builder
from doit_cross.state.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.signature import fingerprint
from doit_cross.system.files import display_path, is_within, walk

if TYPE_CHECKING:
    from doit_cross.executor.inputs.data_filter import DataFilter

Role = Literal["program", "library", "data"]
_READ_INSIDE_LIBC = ("TZDIR", "LOCPATH", "GCONV_PATH")
"""Variables that name folders whose files the C library opens by itself, unseen."""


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
    is_remote: bool = False
    files: dict[str, Role] = {}
    libraries: list[str] = []
    folders: list[DataFolder] = []
    references: dict[str, list[PathReference]] = {}
    """The host paths in each argument and value, which are rewritten for a sandbox."""
    rewritten: set[str] | None = None
    """The texts to rewrite, if not all of them."""
    inherited: dict[str, str] = {}
    """The variables of this host that the test gets on a phone or board."""
    entries: dict[str, str] = {}

    @property
    def code(self) -> list[str]:
        """The target program and its libraries."""
        test = self.test
        return [] if test.is_script else [os.path.join(test.cwd, test.argv[0]), *self.libraries]


class InputCollector:
    """Collects and hashes each test's files. It looks at each file once, so create a new one after files change.

    Without `hides`, it takes the files as they are, which is right while tests run in the real folders.
    """

    def __init__(self, context: BuildContext, *, hides: bool = True) -> None:
        self.context, self.hides = context, hides
        self._root, self._test_list = context.root, context.test_list
        self.digest = functools.cache(context.session.digests.of)
        self._folders: dict[tuple[str, bool], DataFolder] = {}
        self._code_digest = functools.cache(context.code_digest)
        self._inputs: dict[tuple[str, bool], TestInputs] = {}

    @functools.cached_property
    def _references(self) -> Callable[[str, str | None], list[PathReference]]:
        return functools.cache(self._find_references)

    @functools.cached_property
    def _libraries(self) -> Libraries:
        return self.context.library_search()

    @functools.cached_property
    def hidden(self) -> set[str]:
        """The files that a clean run would not have."""
        leftovers = self.context.session.service(Leftovers)
        if not self.hides:
            return leftovers.reports
        return leftovers.paths().union(self._outputs[1], self._test_list.unbuilt)

    @functools.cached_property
    def filter(self) -> "DataFilter":
        from doit_cross.executor.inputs.data_filter import DataFilter

        return DataFilter(self._test_list, self.hidden, self._outputs[1] & self.hidden)

    @functools.cached_property
    def hidden_from_devices(self) -> set[str]:
        """Those of them that a test in the real folders does not see either."""
        reports = self.context.session.service(Leftovers).reports
        return reports | self.context.not_in_a_clean_run if self.hides else reports

    @functools.cached_property
    def device_filter(self) -> "DataFilter":
        from doit_cross.executor.inputs.data_filter import DataFilter

        return DataFilter(self._test_list, self.hidden_from_devices, set())

    @functools.cached_property
    def path_library(self) -> str:
        """The library that is preloaded into programs on a phone or board, or "" if there is none."""
        from doit_cross.devices.helpers import Helpers

        session, build = self.context.session, self.context.build
        is_wanted = build.settings.devices.map_paths and not session.read_only
        return str(session.service(Helpers).file("device library", build) or "") if is_wanted else ""

    def shells_library(self, info: DeviceInfo) -> str:
        """Return that library for a phone's own programs, if those have 64 bits and the variant has 32."""
        from doit_cross.devices.helpers import Helpers

        ours, build = self.context.binary(self.path_library) if self.path_library else None, self.context.build
        is_needed = ours and ours.bits == 32 and build.variant.os == "android" and any("64" in abi for abi in info.abis)
        return str(self.context.session.service(Helpers).file("64-bit library", build) or "") if is_needed else ""

    def can_ask(self, inputs: TestInputs) -> bool:
        """Return whether a program on a phone or board can ask for its files, through our library."""
        return self._may_ask(inputs) and self.context.can_preload(self.path_library, inputs.code[0])

    def _may_ask(self, inputs: TestInputs) -> bool:
        """The same, by what is known without building the library."""
        context, test = self.context, inputs.test
        if not (inputs.is_remote and context.build.settings.devices.map_paths) or test.is_isolated or test.is_script:
            return False
        binary = context.binary(inputs.code[0])
        return bool(binary and binary.interpreter) and context.marks(inputs.code[:1]).isdisjoint(BYPASSES_LIBC)

    def inputs_of(self, test: TestSpec, info: DeviceInfo) -> TestInputs:
        """Return a test's inputs. Raise a CrossError if the test cannot be run as it is described."""
        key = test.name, not (info.sees_host_files or test.is_script)
        if key not in self._inputs:
            self._inputs[key] = self._collect(TestInputs(test, is_remote=key[1]), test.needs_sandbox(info))
        return self._inputs[key]

    def for_sandbox(self, tests: Sequence[TestSpec], info: DeviceInfo) -> list[TestInputs]:
        """Return the inputs of those tests that need a sandbox. An error is met again when its test runs."""
        all_inputs = []
        for test in (test for test in tests if test.needs_sandbox(info)):
            with contextlib.suppress(CrossError):
                all_inputs.append(self.inputs_of(test, info))
        return all_inputs

    def is_hidden(self, path: str) -> bool:
        return path in self.hidden_from_devices

    def folder(self, path: str, is_named: bool) -> DataFolder:
        if (path, is_named) not in self._folders:
            self._folders[path, is_named] = self._folder(path, is_named)
        return self._folders[path, is_named]

    def has_folder(self, path: str, is_named: bool) -> bool:
        """Return whether a folder is part of some test's signature."""
        return (path, is_named) in self._folders

    def _collect(self, inputs: TestInputs, is_staged: bool) -> TestInputs:
        test = inputs.test
        variables = [*test.env.items(), *((name, value) for name, _, value in map(parse_change, test.env_changes))]
        if not test.is_script:
            self._add_program(inputs)
        if is_staged:
            self._find_named(inputs, variables)
        if is_staged and not self._may_ask(inputs):
            self._add_guessed(inputs)
        for path in self.declared_data(test):
            self._add(inputs, path)
        if not (test.is_script or test.is_isolated):
            self._add_libraries(inputs, [value for name, value in variables if name == LIBRARY_PATH])
        if inputs.is_remote:
            from doit_cross.executor.mirror.sharing import Variables

            inherited, changed = Variables(self.context), (name for name, _ in variables if name not in test.env)
            inputs.inherited = inherited.always_sent()
            inputs.inherited |= {name: inherited.offered[name] for name in changed if name in inherited.offered}
        self._sign(inputs, is_staged)
        return inputs

    @functools.cached_property
    def _outputs(self) -> tuple[set[str], set[str]]:
        """The tracked files among tests' declared outputs, which are data like any other, and the rest."""
        declared = {path for test in self._test_list.tests.values() if not test.generates for path in test.outputs}
        files = {top: {*walk(top), *filter(os.path.isfile, [top])} for top in declared}
        tracked = self.context.session.service(Leftovers).tracked(set[str]().union(*files.values()))
        mixed = {top for top in files if files[top] & tracked}
        return tracked, (set(self.context.paths.outputs) - mixed).union(*(files[top] - tracked for top in mixed))

    def _add_program(self, inputs: TestInputs) -> None:
        program, unbuilt = inputs.test.argv[0], self._test_list.unbuilt
        if (unbuilt and os.path.realpath(program) in unbuilt) or self.digest(program) in (ABSENT, FOLDER, SPECIAL):
            raise Unavailable(f"{display_path(program, self._root)} is not built", "add its target to cmake.targets")
        inputs.files[program] = "program"

    def _find_named(self, inputs: TestInputs, variables: list[tuple[str, str]]) -> None:
        test, context = inputs.test, self.context
        for arg in test.argv[1:]:
            inputs.references[arg] = self._references(arg, test.cwd)
        for name, value in variables:
            # A test's PATH often includes this host's PATH, whose programs are of no use on a device.
            found = self._references(value, None if name == "PATH" else test.cwd)
            inputs.references[value] = [each for each in found if name != "PATH" or context.paths.is_inside(each.path)]

    def _add_guessed(self, inputs: TestInputs) -> None:
        """Add what a program gets that cannot ask: its working folder, and the folders that it names."""
        test = inputs.test
        if test.data is None and self.context.path_map.may_be_named(test.cwd):
            inputs.folders.append(self.folder(test.cwd, False))
        for path in (each.path for found in inputs.references.values() for each in found if each.exists):
            if path not in self.hidden and not self.is_own_output(test, path):
                self._add(inputs, path)

    def is_own_output(self, test: TestSpec, path: str) -> bool:
        return test.generates and any(is_within(path, each) for each in test.outputs.values())

    def _find_references(self, arg: str, cwd: str | None) -> list[PathReference]:
        """Return the paths in an argument. The bare name of a program or a CMake file is not one."""
        found = self.context.path_map.references(arg, cwd)
        if "/" in arg:
            return found
        built = self._test_list.target_of
        return [each for each in found if not (each.path in built or self.filter.is_bookkeeping(each.path))]

    def declared_data(self, test: TestSpec) -> list[str]:
        """Return the files and folders that a test's `data` and the plugins name."""
        paths = []
        additional = () if test.is_script or test.is_isolated else self.context.build.additions.data
        for pattern in (*(test.data or ()), *map(str, additional)):
            found = [pattern] if os.path.exists(pattern) else self._globbed(pattern)
            if not found:
                raise UsageError(f"its data {display_path(pattern, self._root)} does not exist", "check the path")
            paths += found
        named = (path for name in _READ_INSIDE_LIBC for path in test.env.get(name, "").split(":"))
        return paths + [path for path in named if self.context.paths.is_inside(path) and os.path.isdir(path)]

    def _globbed(self, pattern: str) -> list[str]:
        if not is_glob(pattern):
            return []
        found = glob.glob(display_path(pattern, self._root), root_dir=self._root, recursive=True)
        paths = (os.path.normpath(os.path.join(self._root, name)) for name in sorted(found))
        return [path for path in paths if path not in self.hidden]

    def _add_libraries(self, inputs: TestInputs, own_paths: list[str]) -> None:
        declared = self.context.declared_libraries(inputs.test)
        files = (*inputs.files, *(each.path for found in inputs.references.values() for each in found))
        named = [path for path in files if path in self._test_list.target_of or ".so" in os.path.basename(path)]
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

    def _sign(self, inputs: TestInputs, is_staged: bool) -> None:
        test, signature = inputs.test, self.context.session.signature()
        for path in inputs.files:
            signature.entries[display_path(as_on_builder(path, self._root), self._root)] = self._code_digest(path)
        for folder in inputs.folders:
            signature.entries[folder.key] = folder.fingerprint
        if is_staged and not (test.depends or test.fixtures or test.after) and self.digest(test.cwd) == ABSENT:
            signature.entries["its working folder"] = ABSENT
        if inputs.is_remote:
            settings = self.context.build.settings.devices
            signature.value("what devices are given", (settings.map_paths, settings.share, settings.withhold))
        signature.environment(inputs.inherited.keys() - test.env.keys())
        signature.value("the command", "\0".join([*test.argv, test.cwd]))
        signature.value("the environment", "\0".join([*map("=".join, sorted(test.env.items())), *test.env_changes]))
        signature.value("what it is judged by", repr((to_builtins(test.rules), test.outputs, test.required_files)))
        inputs.entries = signature.entries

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
        entries |= {each[cut:]: self._code_digest(each) for each in found.binaries}
        entries |= {each[cut:]: FOLDER for each in found.folders if each != path}
        key = f"{display_path(as_on_builder(path, self._root), self._root)}/{'' if is_named else '*'}"
        return DataFolder(key, path, files, [path, *found.folders], found.binaries, entries, fingerprint(entries))
