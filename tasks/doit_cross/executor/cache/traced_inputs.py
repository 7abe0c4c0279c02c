"""The undeclared inputs of a test that runs on this host: the files that it opens, and inherited variables."""

import functools
import os
import re
from collections.abc import Iterable, Mapping
from typing import Literal

from doit_cross.elf.binary import machine_number
from doit_cross.elf.variables import InheritedVariables
from doit_cross.executor.cache.pass_store import Footprint
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.inputs.collect import InputCollector, TestInputs
from doit_cross.executor.inputs.marks import READS_ENVIRON
from doit_cross.system.digests import ABSENT, FOLDER, SPECIAL
from doit_cross.system.files import VERSION_CONTROL, changed_since, display_path, is_within, paths_in
from doit_cross.system.signature import fingerprint
from doit_cross.system.test_outputs import TestOutputs
from doit_cross.system.tracing import FileAccesses

_LISTING = "the files in "
_PLACE = "its working folder's "
_WHOLE = f"{_PLACE}content"
_NO_INPUT = re.compile(
    r"/(proc|sys|dev(?!/shm/))(/|$)|/etc/ld\.so\.cache|.*/(__pycache__|\.cache/(pocl|mesa_shader_cache.*))(/|$)"
)
_C_LIBRARY = re.compile(r"(libc|ld)[-.]")
_LOADERS_GUESS = re.compile(r"/(tls|atomics|aarch64|v7l|neon|vfp|x86.64(-v.)?|haswell|avx512_1)$")
_dirname = functools.lru_cache(4096)(os.path.dirname)


class TracedInputs:
    """Computes signature entries from a test's trace.

    File digests are cached, so create a new one after files change.
    """

    def __init__(self, collector: InputCollector) -> None:
        self._context = collector.context
        self._collector, self._root = collector, self._context.root
        self._outputs = self._context.session.service(TestOutputs)
        self._owners = collector.owners
        self._path = functools.cache(lambda key: os.path.normpath(os.path.join(self._root, key)))
        # Every test meets the same hundred paths of qemu and the loader.
        self._is_input = functools.cache(self._may_be_input)
        self._search_kind = functools.lru_cache(4096)(self._kind_of_search)
        self._machine = functools.lru_cache(4096)(lambda path, digest: machine_number(path))
        self._content_key = functools.lru_cache(4096)(collector.content_key)

    def current_value(self, key: str, test: TestSpec) -> str:
        """Return the current value of an entry of `observed`.

        A file that a clean run would not have counts as absent.
        """
        collector, path = self._collector, self._path(key.removeprefix(_LISTING))
        if key.startswith(_PLACE):
            folder = collector.folder(test.cwd, False)
            return folder.fingerprint if key == _WHOLE else folder.entries.get(key.removeprefix(f"{_PLACE}./"), ABSENT)
        if key.startswith(_LISTING):
            return self._listing(path, test, self._owners)
        return ABSENT if collector.is_stale(path, test) else collector.signed(path, False)

    def drop_search_attempts(self, accesses: FileAccesses) -> None:
        """Forget the dozens of places where the loader tried each library, and qemu's tries in the sysroot."""
        kinds = {path: self._search_kind(path) for path in accesses.missing}
        # A missing folder stands for the libraries that were tried in it, as those may be a test's own plugins.
        guesses = {path for path, kind in kinds.items() if kind == "guess" and _dirname(path) in kinds}
        system = {path for path, kind in kinds.items() if kind == "system"}
        folders = (kinds.keys() & map(_dirname, system)).difference(map(_dirname, guesses))
        accesses.probed.difference_update(guesses, system, (each for each in folders if _LOADERS_GUESS.search(each)))

    def uses_working_folder(self, accesses: FileAccesses, sandbox: str, inputs: TestInputs) -> bool:
        """Return whether a test could have told if its working folder had held only its other inputs."""
        assert inputs.watched_folder
        folder = inputs.watched_folder
        named = accesses.read | accesses.probed | accesses.written | accesses.named | accesses.listed
        for inside, path in self._on_host(named, sandbox).items():
            is_only_seen = inside in accesses.probed and not any(
                inside in each for each in (accesses.named, accesses.written)
            )
            if inside in accesses.listed or (is_within(folder.path, path) and not is_only_seen):
                return True
            if is_within(path, folder.path) and not any(is_within(each, path) for each in inputs.files):
                name = path[len(folder.path) + 1 :]
                if name in folder.entries or name.rpartition("/")[0] in folder.entries:
                    return True
        return False

    def asked_for(self, accesses: FileAccesses, test: TestSpec) -> dict[str, str]:
        """Return signature entries for the host files that a program on a phone or board asked for."""
        keys = [display_path(path, self._root) for path in accesses.read | accesses.probed]
        keys += (_LISTING + display_path(path, self._root) for path in accesses.listed)
        return {key: self.current_value(key, test) for key in keys}

    def files_read(
        self, accesses: FileAccesses, sandbox: str, inputs: TestInputs, observed: Mapping[str, str]
    ) -> tuple[str, ...]:
        """Return the files that may name the variables that a test reads."""
        paths = {path for path, role in inputs.files.items() if role != "data"}
        paths.update(self._on_host(accesses.read, sandbox).values())
        # Python only looks at a source whose compiled form it reads.
        seen = accesses.read | {path for path in accesses.probed if path.endswith(".py")}
        others = set(filter(os.path.isfile, seen.intersection(map(self._path, observed))))
        if not inputs.test.on_host and len(accesses.programs) < 2:  # leave qemu and its libraries out
            own = (0, machine_number(inputs.test.argv[0]))
            others = {
                path for path in others if self._machine(path, observed.get(display_path(path, self._root))) in own
            }
        is_signed = self._collector.hidden.isdisjoint
        return tuple(sorted(display_path(path, self._root) for path in paths | others if is_signed([path])))

    def footprint(self, accesses: FileAccesses, sandbox: str) -> Footprint:
        """Return the paths through which a test may interact with the others in its group."""

        def keys(paths: set[str]) -> tuple[str, ...]:
            on_host = self._on_host(paths, sandbox)
            files = (on_host.get(path, path) for path in paths if not _NO_INPUT.match(path))
            return tuple(sorted(display_path(path, self._root) for path in files))

        used = accesses.read | accesses.probed | accesses.listed | accesses.written
        return Footprint(keys(accesses.written), keys(used), keys(accesses.listed))

    def variables(self, inputs: TestInputs, files_read: Iterable[str], *, starts_programs: bool) -> dict[str, str]:
        """Return the inherited variables that a test can read."""
        if not inputs.sees_host_files:
            return {}
        collector, test = self._collector, inputs.test
        files = {path: collector.digest(path) for path in map(self._path, files_read)}
        reads_all = starts_programs or READS_ENVIRON in collector.marks_in(inputs)
        args = (*test.argv[1:], *test.env.values(), *test.env_changes)
        inherited = self._context.session.service(InheritedVariables)
        found = inherited.readable(files, args, reads_all=reads_all)
        if "$PATH" in found and not reads_all:  # the C library reads it only to start a program
            others = {path: digest for path, digest in files.items() if not _C_LIBRARY.match(os.path.basename(path))}
            if "$PATH" not in inherited.readable(others, args, reads_all=False):
                del found["$PATH"]
        return {key: value for key, value in found.items() if key[1:] not in test.env}

    def observed(
        self, test: TestSpec, accesses: FileAccesses, began_ns: int, made_before: Iterable[str]
    ) -> dict[str, str] | None:
        """Return signature entries for the files that a test used, or None if one changed meanwhile or the trace has
        gaps.

        `made_before` lists the files that earlier tests of its group wrote. Those tests' signatures cover them.
        """
        if not accesses.is_complete:
            return None
        made = {*made_before}
        own = made | accesses.written
        files = [path for path in (accesses.read - made) | (accesses.probed - own) if self._is_input(path)]
        entries = {}
        for path, digest in self._context.session.digests.of_all(files).items():
            if digest == ABSENT and path in accesses.read:
                return None
            if digest not in (FOLDER, SPECIAL) and changed_since(path, began_ns):
                return None
            entries[display_path(path, self._root)] = self._content_key(path, digest)
        for path in filter(self._is_input, accesses.listed - own):
            if changed_since(path, began_ns) and not any(os.path.dirname(each) == path for each in accesses.written):
                return None
            entries[_LISTING + display_path(path, self._root)] = self._listing(
                path, test, self._outputs.owners(paths_in(path))
            )
        return entries

    def missed(self, accesses: FileAccesses, sandbox: str, inputs: TestInputs) -> set[str]:
        """Return the unstaged project files that a test looked for, or that belong in a folder that it listed."""
        collector, context, found = self._collector, self._context, set()
        folders = tuple(f"{folder.path}/" for folder in inputs.folders)
        wanted = self._on_host(accesses.probed - accesses.written, sandbox)
        for inside, folder in self._on_host(accesses.listed, sandbox).items():
            names = os.listdir(source) if os.path.isdir(source := context.path_map.origin(folder)) else ()
            wanted |= {
                f"{inside}/{each}": f"{folder}/{each}" for each in names if collector.is_listed(f"{source}/{each}")
            }
        for inside, path in wanted.items():
            source = context.path_map.origin(path)
            is_there = os.path.lexists(inside) or inside in accesses.written
            if is_there or not os.path.exists(source) or collector.filter.is_bookkeeping(source):
                continue
            artifacts = context.test_list.target_of
            holds_artifacts = os.path.isdir(source) and any(is_within(each, source) for each in artifacts)
            if holds_artifacts or os.path.realpath(source) in artifacts or not path.startswith(folders):
                found.add(path)
        return found and found - self._outputs.paths(found)

    def in_sandbox(
        self, accesses: FileAccesses, sandbox: str, inputs: TestInputs, staged: Mapping[str, str]
    ) -> dict[str, str]:
        """Return signature entries for what a test looked for in its sandbox besides its own data, as staged."""
        collector, entries = self._collector, {}
        folders = tuple(f"{folder.path}/" for folder in inputs.folders)
        for inside, wanted in self._on_host(accesses.read | accesses.probed | accesses.listed, sandbox).items():
            if (path := self._context.path_map.origin(wanted)) != wanted:
                entries[display_path(wanted, self._root)] = ABSENT
            if inside in accesses.listed:
                entries[_LISTING + display_path(path, self._root)] = self._listing(path, inputs.test, self._owners)
            if path in inputs.files or (
                f"{path}/".startswith(folders) and path not in self._context.test_list.target_of
            ):
                continue
            if path in staged:
                entries[display_path(path, self._root)] = collector.content_key(path, staged[path])
            elif not (inside in accesses.written or os.path.lexists(path)):
                entries[display_path(path, self._root)] = ABSENT
        return entries | (self._in_working_folder(accesses, sandbox, inputs) if inputs.watched_folder else {})

    def _in_working_folder(self, accesses: FileAccesses, sandbox: str, inputs: TestInputs) -> dict[str, str]:
        """Return an entry for each path that a test named in its working folder, even if only to write there."""
        assert inputs.watched_folder
        folder, entries = inputs.watched_folder, {}
        used = accesses.read | accesses.probed | accesses.written | accesses.named
        used |= set(map(os.path.dirname, accesses.written | accesses.named))
        for inside, path in self._on_host(used | accesses.listed, sandbox).items():
            if not is_within(path, folder.path) or path in inputs.files:
                continue
            name = path[len(folder.path) + 1 :]
            is_whole = (inside in accesses.written or inside in accesses.named) and folder.entries.get(name) == FOLDER
            if inside in accesses.listed or is_whole:  # it may have moved the folder, or removed it as empty
                entries[_WHOLE] = folder.fingerprint
            elif path in folder.files:
                entries[display_path(path, self._root)] = self._content_key(path, folder.files[path])
            elif name:
                entries[f"{_PLACE}./{name}"] = folder.entries.get(name, ABSENT)
        return entries

    def _on_host(self, paths: Iterable[str], sandbox: str) -> dict[str, str]:
        back = self._context.path_map.on_host
        below = (path for path in paths if path.startswith(f"{sandbox}/"))
        return {path: original for path in below if (original := back(path.removeprefix(f"{sandbox}/")))}

    def _listing(self, folder: str, test: TestSpec, owners: Mapping[str, str]) -> str:
        """Hash the names in a folder.

        A file that a test wrote counts only for a host program that runs after that test.
        """

        def counts(path: str) -> bool:
            if path in owners:
                return test.on_host and self._context.test_list.runs_before(owners[path], test.name)
            return not self._collector.filter.is_bookkeeping(path)

        try:
            names = set(os.listdir(folder)) - VERSION_CONTROL
        except OSError:
            return ABSENT
        return fingerprint({name: "" for name in names if counts(f"{folder}/{name}")})

    def _may_be_input(self, path: str) -> bool:
        if is_within(path, self._context.session.state) or (path != self._root and is_within(self._root, path)):
            return False
        return (self._context.path_map.is_inside(path) and "/__pycache__" not in path) or not _NO_INPUT.match(path)

    def _kind_of_search(self, path: str) -> Literal["system", "guess", ""]:
        """Tell whether a missing path is a try for the system's own files, or for a library in a folder for a CPU."""
        toolchain, (folder, name) = self._context.toolchain, os.path.split(path)
        sysroot = toolchain.sysroot
        is_in_sysroot = sysroot and sysroot.name and is_within(path, sysroot)
        if name in toolchain.system_libraries or (is_in_sysroot and not self._context.path_map.is_inside(path)):
            return "system"
        return "guess" if ".so" in name and _LOADERS_GUESS.search(folder) else ""
