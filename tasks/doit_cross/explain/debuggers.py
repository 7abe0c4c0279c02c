"""Finding gdb and lldb on this host, and telling them where the symbols, libraries and sources are."""

import contextlib
import os
import posixpath
from collections.abc import Sequence
from pathlib import Path

from doit_cross.executor.context import BuildContext
from doit_cross.explain.debuggee import Debuggee
from doit_cross.model.variant import ABIS
from doit_cross.system.hosts import host_system

_SYSTEM_FOLDERS = {32: "/system/lib", 64: "/system/lib64"}


def find_gdb(context: BuildContext) -> Path | None:
    """Debian's plain gdb knows only its own processor, and Homebrew's knows them all."""
    machine = context.session.machine
    native = machine.which("gdb") if context.build.variant.is_host or not host_system.is_linux else None
    return native or machine.which("gdb-multiarch")


def find_lldb(context: BuildContext) -> Path | None:
    """The NDK's own comes first. Its script tells it where its Python is."""
    return in_ndk(context, "bin/lldb.sh") or in_ndk(context, "bin/lldb") or context.session.machine.which("lldb")


def in_ndk(context: BuildContext, pattern: str) -> Path | None:
    """Return a file of the LLVM in the NDK that the variant was built with."""
    ndk = context.toolchain.ndk
    return max(ndk.glob(f"toolchains/llvm/prebuilt/*/{pattern}"), default=None) if ndk else None


def gdb_command(gdb: Path, debuggee: Debuggee, scratch: Path, start: Sequence[str]) -> list[str]:
    context, is_here = debuggee.place.context, debuggee.place.info.sees_host_files
    # A device's system libraries are read from there, unless the user has a sysroot.
    sysroot = (context.toolchain.sysroot or "/") if is_here or context.build.settings.toolchain.sysroot else "target:"
    commands = [f"set sysroot {sysroot}", f"set solib-search-path {':'.join(_library_folders(debuggee))}"]
    if not is_here:
        _link_by_build_id(debuggee, scratch)
        commands += [f"set debug-file-directory {scratch}", "set remotetimeout 60"]
    options = [arg for command in (*commands, *start) for arg in ("-ex", command)]
    # Debug information names sources relative to the project.
    return [str(gdb), "-q", "-d", context.root, *options, debuggee.program]


def lldb_command(lldb: Path, debuggee: Debuggee, address: Path) -> list[str]:
    context, system = debuggee.place.context, address.with_name("system")
    _pull_system_libraries(debuggee, system)
    compiled_in = os.path.relpath(context.build.folder, context.root)
    commands = [
        f"settings append target.exec-search-paths {_quoted(str(system), *_library_folders(debuggee))}",
        # lldb puts the build folder before a source's name, which is relative to the project.
        f"settings append target.source-map {_quoted(compiled_in, context.root)}",
        "settings set plugin.process.gdb-remote.packet-timeout 60",
        f"target create {_quoted(debuggee.program)}",
        f"process connect --plugin gdb-remote {_quoted(f'unix-connect://{address}')}",
    ]
    return [str(lldb), "--source-quietly", *(arg for command in commands for arg in ("-o", command))]


def _library_folders(debuggee: Debuggee) -> list[str]:
    """Return the folders of the libraries that the program needs, and of the modules that it may load."""
    context = debuggee.place.context
    folders = map(os.path.dirname, _libraries(debuggee))
    return list(dict.fromkeys((*folders, *map(str, context.toolchain.library_folders))))


def _libraries(debuggee: Debuggee) -> list[str]:
    built = (path for path in debuggee.place.context.test_list.target_of if ".so" in os.path.basename(path))
    return [*debuggee.inputs.libraries, *filter(os.path.isfile, built)]


def _link_by_build_id(debuggee: Debuggee, folder: Path) -> None:
    """The copies on a device may lack their debug sections."""
    for library in _libraries(debuggee):
        if (binary := debuggee.place.context.binary(library)) and binary.build_id:
            link = folder / ".build-id" / binary.build_id[:2] / f"{binary.build_id[2:]}.debug"
            link.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileExistsError):
                link.symlink_to(library)


def _pull_system_libraries(debuggee: Debuggee, folder: Path) -> None:
    """Unlike gdb, lldb does not get them through its server. It needs them to follow loading, and to unwind."""
    context, sandbox = debuggee.place.context, debuggee.place.sandbox
    binaries = list(filter(None, map(context.binary, debuggee.inputs.code)))
    assert sandbox
    folder.mkdir()
    loader, variant = binaries[0].interpreter, context.build.variant
    if variant.os == "android":
        places = [_SYSTEM_FOLDERS[binaries[0].bits]]
    else:
        triple = f"{os.uname().machine}-linux-gnu" if variant.is_host else ABIS[variant.abi].gnu_triple
        places = [f"{top}/{folder}" for folder in (f"lib/{triple}", "lib64", "lib") for top in ("/usr", "")]
    sent = set(map(os.path.basename, debuggee.inputs.libraries))
    for name in {name for binary in binaries for name in binary.needed} - sent:
        any(sandbox.pull(f"{place}/{name}", folder / name) for place in places)
    if loader:
        sandbox.pull(loader, folder / posixpath.basename(loader))


def _quoted(*words: str) -> str:
    escapes = {ord(each): f"\\{each}" for each in '"\\`'}
    return " ".join(f'"{word.translate(escapes)}"' for word in words)
