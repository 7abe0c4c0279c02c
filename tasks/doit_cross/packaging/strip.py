"""Preparing the shipped copy of a binary: stripping it, saving its symbols and fixing its RPATH."""

import contextlib
import mmap
import shutil
import stat
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

from doit_cross.elf.binary import MAGIC, read_binary
from doit_cross.elf.linkage import PARSING_ERRORS, SHT_PROGBITS, DamagedElf, Linkage, Reader, read_linkage
from doit_cross.elf.static_library import ARCHIVE_MAGIC, read_objects
from doit_cross.model.command import Command
from doit_cross.model.errors import Failed, Unavailable
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import display_path, remove, sha256_of

_LTO_SECTIONS = (b".gnu.lto_", b".llvm.lto\0", b".llvmbc\0")
_ALLOCATED = 0x2


def copy_file(source: Path, destination: Path) -> None:
    """Copy a file with its exec bit. The copy is writable even if the source is not."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    remove(destination)
    shutil.copyfile(source, destination)
    destination.chmod(0o755 if source.stat().st_mode & stat.S_IXUSR else 0o644)


def contains(path: Path, *texts: bytes) -> bool:
    """Return whether a file holds any of these byte strings."""
    if not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return any(content.find(text) >= 0 for text in texts)


def objects_of(path: Path) -> list[Linkage]:
    """Return the ELF object that a file is. Any other file has none, nor has a damaged one, which the audit reports."""
    with path.open("rb") as file:
        try:
            return [read_linkage(file)] if file.read(len(MAGIC)) == MAGIC else []
        except DamagedElf:
            return []


class Stripper:
    """A wrapper around objcopy that strips binaries and saves their debug information."""

    def __init__(self, context: StepContext, objcopy: Callable[[], Path], machine: str, symbols: Path) -> None:
        self._context, self._objcopy, self._machine, self._symbols = context, objcopy, machine, symbols

    def strip(self, path: Path) -> str:
        """Strip a file in place, or return why that would harm it. Code for another processor is left as it is."""
        members = _members_of(path)
        objects = [each for each in members if each]
        if not objects or objects[0].is_debug_file or any(each.machine != self._machine for each in objects):
            return ""
        elf, has_debug = objects[0], any(each.debug_bytes for each in objects)
        if not (has_debug or (elf.is_loadable and elf.has_symbol_table)):
            return ""
        if appended := max(each.appended_bytes for each in objects):
            return f"that would lose the {appended} bytes after its end"
        if not elf.is_loadable:
            # objcopy cannot index the symbols of such code, and removes the debug information that it refers to.
            if contains(path, *_LTO_SECTIONS) or None in members:
                return "it holds code for link-time optimisation, which would no longer link"
            self._run(path, "--strip-debug", "--enable-deterministic-archives", path)
            return ""
        original, before = self._context.scratch() / "unstripped", _as_loaded(path)
        shutil.copy(path, original)
        binary = read_binary(path)
        if binary and binary.build_id:
            self._split(path, self._symbols / ".build-id" / binary.build_id[:2] / f"{binary.build_id[2:]}.debug")
        else:
            self._context.note(f"{path.name} has no build id, so its symbols go by name: link with -Wl,--build-id")
            debug_file = self._symbols / f"{path.name}.{sha256_of(path)[:16]}.debug"
            self._split(path, debug_file, f"--add-gnu-debuglink={debug_file}")
        if _as_loaded(path) == before:
            return ""
        shutil.copy(original, path)  # objcopy lays the file out anew, which can damage one that patchelf has edited
        return f"{self._objcopy().name} would change how it loads"

    def _split(self, path: Path, debug_file: Path, *options: str) -> None:
        debug_file.parent.mkdir(parents=True, exist_ok=True)
        self._run(path, "--only-keep-debug", path, debug_file)
        debug_file.chmod(0o644)
        self._run(path, "--strip-unneeded", *options, path)

    def _run(self, binary: Path, *args: str | Path) -> None:
        tool = self._objcopy()
        try:
            self._context.execute(Command((str(tool), *(display_path(arg, self._context.root) for arg in args))))
        except Failed:
            remedy = "set CMAKE_OBJCOPY to the target's own, or add the file to publish.unstripped"
            raise Unavailable(f"{tool} could not strip {binary.name}", remedy) from None


def _members_of(path: Path) -> Sequence[Linkage | None]:
    """Return what `objects_of` does, or a static library's members. None stands for one such as clang's bitcode."""
    with path.open("rb") as file, contextlib.suppress(DamagedElf):
        if file.read(len(ARCHIVE_MAGIC)) == ARCHIVE_MAGIC:
            return list(read_objects(file))
    return objects_of(path)


def _as_loaded(path: Path) -> object:
    """Return what a loader sees of a file, for comparison: the bytes of its sections where it maps them."""
    with path.open("rb") as file:
        try:
            reader = Reader(file)
            loads = [each for each in reader.segments if each.p_type == "PT_LOAD"]
            mapped = {}
            for _, section in reader.sections:
                if section.sh_flags & _ALLOCATED and section.sh_size and section.sh_type == SHT_PROGBITS:
                    load = next(each for each in loads if 0 <= section.sh_addr - each.p_vaddr < each.p_filesz)
                    file.seek(load.p_offset + section.sh_addr - load.p_vaddr)
                    mapped[section.sh_addr] = zlib.crc32(file.read(section.sh_size))
            elf = reader.linkage()
        except (*PARSING_ERRORS, StopIteration):
            return None
    is_aligned = all((each.p_vaddr - each.p_offset) % max(each.p_align, 1) == 0 for each in loads)
    return mapped, is_aligned, reader.entries, elf.interpreter, elf.needed, elf.imports, elf.exports
