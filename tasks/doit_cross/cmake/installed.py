"""The record of what a plugin installed after a variant was built, such as a wheel in the prefix that CMake searches.

A first configure does not see those files, so their arrival must not make it stale.
"""

import os
from collections.abc import Collection, Iterable, Sequence

from msgspec import Struct

from doit_cross.state.store import Store
from doit_cross.system.files import changed_since, is_folder

_KIND = "plugin-installs"


class _Installation(Struct):
    """The files and folders that one step created, and the variants that it made them from."""

    variants: list[str] = []
    paths: set[str] = set()


def record_installed(store: Store, step: str, variants: Sequence[str], files: Iterable[str], began_ns: int) -> None:
    """Record a step's files, and the folders that it may have created for them."""
    before = store.read(_KIND, step, _Installation) or _Installation()
    paths = set[str]()
    for file in files:
        path = file
        while path not in paths:
            paths.add(path)
            folder = os.path.dirname(path)
            if folder in before.paths or changed_since(os.path.dirname(folder), began_ns):
                path = folder
    store.write(_KIND, step, _Installation(list(variants), paths), only_here=True)


def installed_paths(store: Store, variant: str) -> set[str]:
    records = (store.read(_KIND, key, _Installation) for key in store.keys(_KIND))
    return {path for each in records if each and variant in each.variants for path in each.paths}


def is_installed(path: str, installed: Collection[str]) -> bool:
    """Return whether a path is an installed file, or a folder that holds nothing else."""
    if path not in installed:
        return False
    names = os.listdir(path) if is_folder(path) else []
    return all(name == "__pycache__" or is_installed(f"{path}/{name}", installed) for name in names)
