"""What all the tests of one build share: its paths, its toolchain, and facts about its binaries."""

import functools
import glob
import mmap
import os
import re
from collections.abc import Iterable, Mapping
from pathlib import Path

from msgspec.structs import replace

from doit_cross.api import RESULTS
from doit_cross.cmake.prebuilt import PrebuiltLibraries
from doit_cross.elf.binary import Binary, string_ranges
from doit_cross.elf.cache import ElfCache
from doit_cross.elf.closure import Libraries, unversioned
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.executor.inputs.path_map import PathMapper
from doit_cross.executor.results import results_archive
from doit_cross.model.advice import install_advice
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import UsageError
from doit_cross.observe.logs import KnownEvents
from doit_cross.state.carried import as_on_builder, carried_folder
from doit_cross.state.digests import ABSENT, EXECUTABLE_MARK, FOLDER, SPECIAL
from doit_cross.state.file_state import ProjectPaths
from doit_cross.state.leftovers import Leftovers
from doit_cross.state.session import Session
from doit_cross.system.files import display_path, is_within
from doit_cross.toolchains import configured_toolchain

LIBRARY_PATH = "LD_LIBRARY_PATH"
SOURCE_SUFFIXES = (
    ".c",
    ".cc",
    ".cpp",
    ".cxx",
    ".h",
    ".hh",
    ".hpp",
    ".hxx",
    ".inc",
    ".inl",
    ".ipp",
    ".S",
    ".cu",
    ".go",
    ".rs",
)

# Strings in a program's code that say how it must be run.
CHECKS_LEAKS = ("__asan_init", "__lsan_init")
CHECKS_RACES = "__tsan_init"
STARTS_PROGRAMS = ("execv", "execl", "posix_spawn", "system\0", "popen\0", "wordexp\0")
BYPASSES_LIBC = ("Go build ID: ", "runtime.goexit", "/rustix-")
HOLDS_SANITIZER = "__sanitizer_on_print"
LOOKS_FOR_TRACER = "TracerPid"
READS_ENVIRON = "environ\0"
CATCH2_V2 = " is a Catch v"
_MARKS = (
    *(*CHECKS_LEAKS, *STARTS_PROGRAMS, *BYPASSES_LIBC),
    *(CHECKS_RACES, HOLDS_SANITIZER, LOOKS_FOR_TRACER, READS_ENVIRON, CATCH2_V2),
)


class BuildContext:
    """One build, as its tests need it. It caches nothing that a change to a file would make wrong."""

    def __init__(self, session: Session, test_list: TestList) -> None:
        self.session, self.test_list, self.build = session, test_list, test_list.build
        build, codemodel = self.build, test_list.codemodel
        self.root = str(session.root)
        self.toolchain = configured_toolchain(build, codemodel.platform, session.machine)
        self.paths = ProjectPaths(
            bases=tuple(sorted({str(build.root), str(build.source), str(build.folder)})),
            build="" if is_within(build.source, build.folder) else str(build.folder),
            outputs=tuple({path: None for test in test_list.tests.values() for path in test.outputs}),
        )
        self.output_areas = list(filter(None, [self.paths.build, *self.paths.outputs]))
        """The places where files that tests wrote may be removed."""
        self.has_results = any(RESULTS in value for value in build.additions.env.values())
        """Whether a plugin gives each test a folder for results."""
        self.known_events: KnownEvents = {}
        self._carried = carried_folder(self.root)
        self._elf_cache = session.service(ElfCache)
        self._qemu = functools.cache(self._find_qemu)
        self._default_cpu = functools.cache(self._find_default_cpu)
        compilers = codemodel.compilers.values()
        self._compiler_folders = [os.path.normpath(folder) for each in compilers for folder in each.link_folders]
        self._runtime_folder = codemodel.platform.runtime_folder
        usual = (*build.additions.library_folders, *self.toolchain.library_folders, *self._compiler_folders)
        prebuilt = PrebuiltLibraries(codemodel, build.settings.audit.system_libraries)
        self._folders_for = functools.partial(prebuilt.folders, usual=list(map(str, usual)))
        self._in_place_of_system = prebuilt.in_place_of_system
        self._built = {os.path.basename(path): path for path in test_list.target_of}

    @functools.cached_property
    def path_map(self) -> PathMapper:
        return PathMapper(self.build)

    def retries(self, test: TestSpec) -> int:
        given = (self.session.options.retries, test.retries, self.build.settings.run.retries)
        return next(each for each in given if each is not None)

    def results_folder(self, test: str) -> Path:
        return results_archive(self.session, self.build, test).with_suffix(".d")

    def binary(self, path: str) -> Binary | None:
        digest = self.session.digests.of(path)
        binary = None if digest in (ABSENT, FOLDER, SPECIAL) else self._elf_cache.binary(path, digest)
        if binary and binary.search_path and self.build.archived:
            return replace(binary, search_path=tuple(map(self.moved, binary.search_path)))
        return binary

    def moved(self, text: str) -> str:
        """Return a text with the paths of an archive's builder in it led to this checkout."""
        return self.build.archived.moved(text) if self.build.archived else text

    def marks(self, files: Iterable[str]) -> set[str]:
        """Return the marks in these programs and libraries, leaving out the toolchain's own."""
        own = (path for path in files if not self._is_toolchains(os.path.dirname(path)))
        return {
            mark for path in own for mark in self._elf_cache.find(path, self.session.digests.of(path), "marks", _MARKS)
        }

    def compiled_in_paths(self, path: str) -> list[str]:
        """Return the project's paths that a binary holds, apart from its debug information and search path."""
        bases = b"|".join(re.escape(os.fsencode(base)) for base in self.paths.bases)
        return self.strings_in(path, re.compile(rb"(?:%s)(?:/[^\0\n%%]{0,4096})?(?=[\0\n%%])" % bases))

    def strings_in(self, path: str, pattern: re.Pattern[bytes]) -> list[str]:
        """Return the paths that match in the constants of a binary."""
        if not (binary := self.binary(path)):
            return []
        with open(path, "rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            ranges = string_ranges(file) or [(0, len(content) - binary.debug_bytes)]
            held = {os.fsdecode(each): None for at, size in ranges for each in pattern.findall(content, at, at + size)}
        search_path = ":".join(binary.search_path)
        return [os.path.normpath(each) for each in held if self.moved(each) not in search_path]

    def strings_among(self, path: str, purpose: str, texts: tuple[str, ...]) -> list[str]:
        return self._elf_cache.find(path, self.session.digests.of(path), purpose, texts)

    @functools.cached_property
    def not_in_a_clean_run(self) -> set[str]:
        """The files that earlier runs' tests left, and the artifacts that this run does not build."""
        paths, leftovers = self.paths, self.session.service(Leftovers)
        unbuilt = set(filter(os.path.isfile, self.test_list.unbuilt))
        unbuilt.update(*(glob.glob(f"{glob.escape(path)}.*") for path in list(unbuilt) if path.endswith(".so")))
        left = (path for path in leftovers.of_tests() if paths.is_in_build_folder(path) or paths.is_output(path))
        return (unbuilt - leftovers.tracked(unbuilt)).union(left)

    def code_digest(self, path: str) -> str:
        """Return the digest of a file that is only run. A comment or a moved line does not change a built binary's."""
        digest, built = self.session.digests.of(path), self.test_list.target_of
        is_built = path in built or unversioned(path) in built
        if not (binary := self.binary(path) if is_built else None):
            return digest
        return binary.code_hash + (EXECUTABLE_MARK if digest.endswith(EXECUTABLE_MARK) else "")

    def library_search(self) -> Libraries:
        """Return a new search, which caches what it finds."""
        read = functools.cache(self.binary)
        return Libraries(
            read, self._built, self._folders_for, self.toolchain.system_libraries, self._in_place_of_system
        )

    def libraries(self, test: TestSpec | None, program: str, env: Mapping[str, str]) -> list[str]:
        """Return the libraries that a file needs now, and those that are declared for `test`."""
        declared = self.declared_libraries(test) if test else []
        first = tuple(filter(os.path.isabs, env.get(LIBRARY_PATH, "").split(":")))
        return list(dict.fromkeys([*declared, *self.library_search().closure([program, *declared], first)]))

    def declared_libraries(self, test: TestSpec) -> list[str]:
        added = (sorted(path.iterdir()) if path.is_dir() else [path] for path in self.build.additions.libraries)
        declared = [*test.libraries, *(str(path) for paths in added for path in paths)]
        for path in declared:
            if not os.path.isfile(path):
                name = display_path(path, self.root)
                raise UsageError(f"its library {name} does not exist", "name a file or a target")
        return declared

    def is_standard_library_folder(self, folder: str) -> bool:
        """Return whether the loader looks there by itself."""
        sysroot = self.toolchain.sysroot
        if sysroot and sysroot.name and is_within(folder, sysroot) and str(sysroot) != self._carried:
            return True
        if is_within(folder, self._carried):
            return False
        # A cross compiler's folders are not the loader's. One that holds a C library must not displace the sysroot's.
        return folder in self._compiler_folders and (not sysroot or os.path.exists(f"{folder}/libc.so.6"))

    def _is_toolchains(self, folder: str) -> bool:
        return folder in (self._runtime_folder, *self._compiler_folders) or self.is_standard_library_folder(folder)

    def can_preload(self, library: str, program: str) -> bool:
        """Return whether a program is linked dynamically, and with the same C library as our library."""
        ours, theirs = self.binary(library) if library else None, self.binary(program)
        if not (ours and theirs and theirs.interpreter and ours.machine == theirs.machine):
            return False
        return not set(ours.needed).isdisjoint(theirs.needed)

    def emulator(self, test: TestSpec, info: DeviceInfo) -> tuple[str, ...]:
        """Return the qemu command: the test's own, or else the project's, or else the toolchain's.

        The CPU of `--device=qemu:CPU` comes last, and so wins: the verdict is that device's. A sysroot from an
        archive has the builder's name here, as this command is part of a pass.
        """
        own = test.emulator or self.test_list.listing.emulator
        is_qemu = bool(own) and os.path.basename(own[0]).startswith("qemu-")
        program, *options = own if is_qemu else self.toolchain.emulator
        if self.build.archived:  # a script names the builder's qemu
            program = program if os.path.exists(program) else os.path.basename(program)
            options = [as_on_builder(self.moved(each), self.root) or "/" for each in options]
        if options[-2:] == ["-E", f"{LIBRARY_PATH}={self._runtime_folder}"]:  # it would hide the test's own search path
            del options[-2:]
        qemu = self._qemu(program)
        changed = (*test.env, *(each.partition("=")[0] for each in test.env_changes))
        names_cpu = "QEMU_CPU" in changed or "QEMU_CPU" in os.environ or not {"-cpu", "--cpu"}.isdisjoint(options)
        cpu = info.qemu_cpu or ("" if names_cpu else self._default_cpu(qemu))
        return (qemu, *options, *(("-cpu", cpu) if cpu else ()))

    def _find_default_cpu(self, qemu: str) -> str:
        """Return qemu's own default with its fast pointer authentication, if it has that."""
        is_arm64 = self.build.variant.abi == "armv8"
        return "max,pauth-impdef=on" if is_arm64 and self.strings_among(qemu, "cpu", ("pauth-impdef",)) else ""

    def _find_qemu(self, name: str) -> str:
        """Return a qemu program. Its static build starts sooner, and is of the same version if it lies beside it."""
        machine = self.session.machine
        usual = machine.require(name, install_advice("qemu-user"))
        return str(machine.which(f"{usual}-static") or usual)
