"""Asking CMake what it configured, through its File API."""

import itertools
import json
import os
import re
import shlex
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from doit_cross.cmake.codemodel import CMakeTarget, CodeModel, Compiler
from doit_cross.elf.closure import unversioned
from doit_cross.model.errors import Unavailable
from doit_cross.model.platform import Platform
from doit_cross.system.files import read_or_empty, remove, write_if_changed

_API = ".cmake/api/v1"
_REPORT = "CMakeFiles/doit-cross-report.txt"
_CLIENT = "client-doit-cross"
_QUERIES = ("codemodel-v2", "cache-v2", "cmakeFiles-v1", "toolchains-v1")
_TOOLS = ("AR", "RANLIB", "LINKER", "STRIP", "OBJCOPY", "ADDR2LINE", "READELF", "CTEST_COMMAND", "MAKE_PROGRAM")
_SHARED_LIBRARY = re.compile(r"[^-].*\.so(\.[^/]*)?")
_OPTIMISATION = re.compile(r"(?<!\S)-O(\w*)")
_FOLDER_OPTION = re.compile(r"(-L|--library-path|--?rpath-link|--?rpath)=?(.*)")


def write_queries(folder: Path) -> None:
    """Write the queries that the next configure answers."""
    remove(folder / _API / "reply")
    remove(folder / _REPORT)
    for query in _QUERIES:
        write_if_changed(folder / _API / "query" / _CLIENT / query, b"")


def read_reply(folder: Path, name: str) -> Any:
    """Read one reply file, by the name that the index or another reply gives."""
    return json.loads((folder / _API / "reply" / name).read_bytes().decode(errors="surrogateescape"))


def read_answer(folder: Path, query: str) -> Any:
    """Read the reply to one query."""
    indexes = sorted((folder / _API / "reply").glob("index-*.json"))
    answer = read_reply(folder, indexes[-1].name)["reply"].get(_CLIENT, {}).get(query, {}) if indexes else {}
    if "jsonFile" not in answer:
        raise Unavailable(f"CMake's File API gave no {query}", "install CMake 3.20 or later")
    return read_reply(folder, answer["jsonFile"])


def read_codemodel(folder: Path) -> CodeModel:
    """Read the replies of a configured build folder into a `CodeModel`."""
    model = read_answer(folder, "codemodel-v2")["configurations"][0]
    cache = {entry["name"]: entry["value"] for entry in read_answer(folder, "cache-v2")["entries"]}
    files = read_answer(folder, "cmakeFiles-v1")
    names = {target["id"]: target["name"] for target in model["targets"]}
    tools = {name: cache.get(name, "") for name in (f"CMAKE_{tool}" for tool in _TOOLS)}
    targets = {each["name"]: read_reply(folder, each["jsonFile"]) for each in model["targets"]}
    groups = [group for reply in targets.values() for group in reply.get("compileGroups", ())]
    includes = {each["path"] for group in groups for each in group.get("includes", ())}
    uses_make = "Makefiles" in cache.get("CMAKE_GENERATOR", "")
    found = {name: _target(reply, folder, names, uses_make=uses_make) for name, reply in targets.items()}
    built = {unversioned(path) for target in found.values() for path in target.artifacts}
    report = read_report(folder)
    return CodeModel(
        project=report.get("package_name") or cache.get("CMAKE_PROJECT_NAME", ""),
        version=report.get("package_version") or report.get("version", ""),
        platform=Platform(
            root=report.get("root", ""),
            is_sysroot="is_sysroot" in report,
            loader_folders=tuple(filter(None, report.get("loader_folders", "").split(";"))),
            runtime_folder=report.get("runtime_folder", ""),
            api_level=int(report.get("api_level") or 0) or None,
            stl=report.get("stl", ""),
            ndk=report.get("ndk", ""),
        ),
        build_type=model["name"],
        is_optimised=_is_optimised(groups) if groups else not targets,
        targets={name: _without(built, target) for name, target in found.items()},
        include_folders=tuple(sorted({_absolute(folder, path) for path in includes})),
        folders=tuple(_absolute(folder, each["build"]) for each in model["directories"]),
        compilers={
            each["language"]: _compiler(each["compiler"])
            for each in read_answer(folder, "toolchains-v1")["toolchains"]
            if each["compiler"].get("path")
        },
        tools={name: path for name, path in tools.items() if path and not path.endswith("NOTFOUND")},
        inputs=tuple(
            dict.fromkeys(
                _absolute(files["paths"]["source"], each["path"]) for each in files["inputs"] if not each.get("isCMake")
            )
        ),
    )


def read_report(folder: Path) -> dict[str, str]:
    """Read what `report.cmake` wrote during the last configure."""
    lines = (line.partition("=") for line in os.fsdecode(read_or_empty(folder / _REPORT)).split("\n"))
    return {name: value for name, _, value in lines}


def _is_optimised(groups: list[Any]) -> bool:
    """Return whether the last `-O` option of each compile group, assembly aside, switches optimisation on."""
    compiled = (group for group in groups if not group["language"].startswith("ASM"))
    lines = (" ".join(each["fragment"] for each in group.get("compileCommandFragments", ())) for group in compiled)
    return all(["0", *_OPTIMISATION.findall(line)][-1] != "0" for line in lines)


def _absolute(base: Path | str, path: str) -> str:
    return os.path.normpath(os.path.join(base, path))


def _target(reply: Any, folder: Path, names: dict[str, str], *, uses_make: bool) -> CMakeTarget:
    # Make links in the target's own build folder, and Ninja in the top one.
    link_cwd = folder / reply["paths"]["build"] if uses_make else folder
    args = _linker_args(reply)
    return CMakeTarget(
        type=reply["type"],
        artifacts=tuple(_absolute(folder, each["path"]) for each in reply.get("artifacts", ())),
        dependencies=tuple(names[each["id"]] for each in reply.get("dependencies", ()) if each["id"] in names),
        shared_libraries=_unique(link_cwd, filter(_SHARED_LIBRARY.fullmatch, args)),
        link_folders=_unique(link_cwd, _search_folders(args)),
    )


def _without(built: set[str], target: CMakeTarget) -> CMakeTarget:
    prebuilt = (path for path in target.shared_libraries if unversioned(path) not in built)
    return replace(target, shared_libraries=tuple(prebuilt))


def _unique(base: Path, paths: Iterable[str]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(_absolute(base, path) for path in paths))


def _linker_args(reply: Any) -> list[str]:
    """Split a target's link line, which is quoted for a shell, into the arguments that the linker gets."""
    # Static libraries are most of a long link line, and splitting is slow.
    fragments = (each["fragment"] for each in reply.get("link", {}).get("commandFragments", ()))
    try:
        args = shlex.split(" ".join(each for each in fragments if " " in each or not each.endswith(".a")))
    except ValueError:  # the link will fail too, and say why
        return []
    split = (arg.split(",")[1:] if arg.startswith("-Wl,") else [arg] for arg in args)
    return [arg for parts in split for arg in parts if arg != "-Xlinker"]


def _search_folders(args: list[str]) -> Iterator[str]:
    for arg, following in itertools.zip_longest(args, args[1:], fillvalue=""):
        if option := _FOLDER_OPTION.fullmatch(arg):
            yield from (path for path in (option[2] or following).split(":") if path and "$" not in path)


def _compiler(reply: Any) -> Compiler:
    return Compiler(
        path=reply["path"],
        id=reply.get("id", ""),
        version=reply.get("version", ""),
        link_folders=tuple(reply.get("implicit", {}).get("linkDirectories", ())),
    )
