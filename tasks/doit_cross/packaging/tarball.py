"""Making a variant's archive from the files that `publish` chose."""

import os
from collections import defaultdict
from pathlib import Path

from doit_cross.audit.inventory import MANIFEST_NAMES
from doit_cross.audit.policy import matches
from doit_cross.cmake.install import install_prefix
from doit_cross.elf.binary import read_binary
from doit_cross.model.errors import UsageError
from doit_cross.packaging.file_list import PackageFiles, links_within
from doit_cross.packaging.manifest import ManifestFile
from doit_cross.packaging.package_set import PackageSet
from doit_cross.packaging.relocate import Relocator
from doit_cross.packaging.reproducible import write_tar
from doit_cross.packaging.search_paths import drop_from_search_path, lead_to_shipped_libraries
from doit_cross.packaging.strip import contains, copy_file, objects_of
from doit_cross.state.signature import summarize
from doit_cross.state.step_context import StepContext
from doit_cross.system.files import is_within, sha256_of
from doit_cross.system.processes import check_cancelled


def pack_archive(context: StepContext, package_set: PackageSet, contents: PackageFiles, staging: Path | None) -> None:
    """Copy and strip the files, add their runtime libraries and a manifest, and add the archive to the set."""
    built = package_set.builds[0]
    publish, folder_to_pack = built.build.settings.publish, context.scratch() / "tree"
    contents = {name: path for name, path in contents.items() if not _is_excluded(name, publish.exclude)}
    if not contents:
        remedy = "add install() rules to the project, or set publish.folder or publish.files"
        raise UsageError(f"{built.build.name} has nothing to publish", remedy)
    links = links_within(contents, staging)
    contents |= _runtimes(package_set, contents)
    prefix = install_prefix(built.build.folder)
    relocator = Relocator(built.name, contents, prefix, context.root)
    folders_of = defaultdict[str, list[str]](list)
    for name in sorted(contents):
        folders_of[os.path.basename(name)].append(os.path.dirname(name))
    for name, source in sorted(contents.items()):
        check_cancelled()
        copy = folder_to_pack / name
        if name in links:
            copy.parent.mkdir(parents=True, exist_ok=True)
            copy.symlink_to(links[name])
            package_set.entries.append(ManifestFile(name, link=links[name]))
            continue
        copy_file(source, copy)
        relocator.relocate(copy, name)
        if not matches(name, publish.unstripped):
            is_installed = staging and is_within(source, staging)
            replaceable = (prefix,) * (prefix != "/") if is_installed else (str(context.root), str(built.build.folder))
            drop_from_search_path(copy, built.compiler_homes)
            lead_to_shipped_libraries(copy, name, folders_of, replaceable)
            package_set.strip(built, copy)
        binary = read_binary(copy)
        package_set.entries.append(
            ManifestFile(name, copy.stat().st_size, sha256_of(copy), None, (binary and binary.build_id) or None)
        )
    checkout = os.fsencode(f"{context.root}/")
    if tied := [name for name in contents if name not in links and contains(folder_to_pack / name, checkout)]:
        context.note(
            f"the checkout's path is in {summarize(tied)}, so another folder gives other bytes; "
            "where __FILE__ is the cause, set cmake.relative_file_macro"
        )
    package_set.manifest().write(folder_to_pack / MANIFEST_NAMES[os.path.lexists(folder_to_pack / MANIFEST_NAMES[0])])
    write_tar(folder_to_pack, context.scratch() / "archive.tar.gz", package_set.stem)
    package_set.add(context.scratch() / "archive.tar.gz", f"{package_set.stem}.tar.gz")


def _is_excluded(name: str, globs: tuple[str, ...]) -> bool:
    return any(matches(str(path), globs) for path in (name, *Path(name).parents[:-1]))


def _runtimes(package_set: PackageSet, contents: PackageFiles) -> PackageFiles:
    """Return the libraries to add. Each goes beside what needs it, or into `lib/` if that program may look there."""
    names = {path: name for name, path in sorted(contents.items()) if path.is_file()}
    built = package_set.builds[0]
    added = {}
    libraries_first = sorted(names, key=lambda path: ".so" not in path.name)
    for runtime, user in built.runtimes(libraries_first, from_anywhere=False).items():
        elf = objects_of(user)[0]
        is_beside = elf.is_library or set(elf.runpath or elf.rpath) - {""} == {"$ORIGIN"}
        name = os.path.join(os.path.dirname(names[user]) if is_beside else "lib", runtime.name)
        if not _is_excluded(name, built.build.settings.publish.exclude):
            added[name] = runtime
            package_set.read.add(runtime)
    return added
