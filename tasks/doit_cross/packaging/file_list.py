"""Listing the files of a package. A run with nothing to do needs this, so it imports nothing heavy."""

import glob
import os
from collections.abc import Iterator
from pathlib import Path

from doit_cross.model.errors import Failed, UsageError
from doit_cross.state.ownership import SAVED_FOLDER
from doit_cross.state.store import STATE_FOLDER
from doit_cross.system.files import VERSION_CONTROL, display_path, is_within, resolve

PackageFiles = dict[str, Path]
"""The source of each file, by its path in the package."""


def files_in(folder: Path) -> list[str]:
    """Return the files and links below a folder. A link to a folder is followed only if it leads outside."""
    top = os.path.realpath(folder)

    def descend(path: Path, parents: tuple[str, ...]) -> Iterator[str]:
        for each in sorted(path.iterdir()):
            if each.name in VERSION_CONTROL or each.name in (STATE_FOLDER, SAVED_FOLDER):
                continue
            if not each.is_dir():
                yield display_path(each, folder)
                continue
            real = os.path.realpath(each)
            if each.is_symlink() and (is_within(real, top) or any(is_within(parent, real) for parent in parents)):
                yield display_path(each, folder)
            else:
                yield from descend(each, (*parents, real))

    return list(descend(folder, (top,))) if folder.is_dir() else []


def folder_contents(folder: Path) -> PackageFiles:
    return {name: folder / name for name in files_in(folder)}


def installed_name(path: str, prefix: str, root: Path) -> str:
    """Return an installed file's path in the package. An absolute destination outside the prefix keeps its path."""
    base = next((each for each in (prefix, str(root)) if each.strip("/") and is_within(path, each)), "/")
    return os.path.relpath(path, base)


def installed_contents(staging: Path, prefix: str, root: Path) -> PackageFiles:
    return {installed_name(f"/{name}", prefix, root): path for name, path in folder_contents(staging).items()}


def listed_contents(files: dict[str, tuple[str, ...]], root: Path, *, must_match: bool) -> PackageFiles:
    """Return the files that `publish.files` names."""
    contents: PackageFiles = {}
    for folder, patterns in files.items():
        for pattern in patterns:
            found = sorted(glob.glob(display_path(os.path.expanduser(pattern), root), root_dir=root, recursive=True))
            if must_match and not found:
                remedy = "check the glob, and that cmake.targets or publish.targets builds it"
                raise UsageError(f"publish.files: nothing matches {display_path(pattern, root)}", remedy)
            for path in (resolve(root, each) for each in found):
                below = {f"{path.name}/{name}": path / name for name in files_in(path)}
                for name, source in (below if path.is_dir() else {path.name: path}).items():
                    inside = os.path.normpath(os.path.join(folder, name))
                    if contents.setdefault(inside, source) != source and must_match:
                        both = f"{display_path(contents[inside], root)} and {display_path(source, root)}"
                        raise UsageError(f"publish.files: {both} would both be {inside}", "give each its own folder")
    return contents


def links_within(contents: PackageFiles, staging: Path | None) -> dict[str, str]:
    """Return the links whose targets are packed too, each as a relative link. Other links are packed as copies."""
    names = {os.path.normpath(path): name for name, path in contents.items()}
    for name, path in contents.items():
        for inside, folder in zip(Path(name).parents[:-1], path.parents, strict=False):
            names.setdefault(str(folder), str(inside))
    links = {}
    for name, path in contents.items():
        if path.is_symlink():
            target = os.path.normpath(path.parent / os.readlink(path))
            if staging and is_within(path, staging) and not is_within(target, staging):
                target = f"{staging}{target}"
            if target in names:
                links[name] = os.path.relpath(f"/{names[target]}", os.path.dirname(f"/{name}"))
        if name not in links and not path.is_file():
            raise Failed(f"{name} is a link to nothing, or no regular file", "fix it, or add it to publish.exclude")
    return links
