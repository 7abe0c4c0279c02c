"""Python wheels."""

import os
import re
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from doit_cross.api import Action, Additions, Machine, Plugin, Target, Unconfigured, UsageError, Verb, install_advice
from doit_cross_plugins.common import all_located, fill, fill_values, located, uses, workspace
from doit_cross_plugins.wheel.headers import checked_headers, stable_abi_headers
from doit_cross_plugins.wheel.libpython import SONAME, stub_libpython
from doit_cross_plugins.wheel.making import Recipe
from doit_cross_plugins.wheel.python import FIRST_FOR_ANDROID, HostPython, TargetPython

_DEFINES = {
    "Python_EXECUTABLE": "{host_python}",
    "Python_INCLUDE_DIR": "{include}",
    "Python3_EXECUTABLE": "{host_python}",
    "Python3_INCLUDE_DIR": "{include}",
}
_NO_HOST_HEADERS = f"{install_advice('python3-dev')}; or set plugins.wheel.host_python"


@dataclass(frozen=True)
class Host:
    """What the wheel plugin found on this host: its Python, protoc and the project's source files."""

    python: HostPython
    protoc: Path | None = None
    project_entries: tuple[Path, ...] = ()


@dataclass(frozen=True, kw_only=True)
class Wheel(Plugin):
    """A Python wheel of what CMake built.

    `defines`, `env`, `files` and `contains` may use the plugin's placeholders.
    """

    project: str = "."
    """The folder with `pyproject.toml` or `setup.py`."""
    inputs: tuple[str, ...] = ()
    """The files and folders that the wheel's build reads.

    The default is `project`, without hidden and build folders.
    """
    files: dict[str, str] = field(default_factory=dict)
    """Files to put into a copy of `project`, as destination = a CMake target or a path from the build folder."""
    made: str = ""
    """The wheel that the CMake build makes, such as `python/dist/*.whl` in the build folder.

    `project` is then not built.
    """
    runtimes: str = ""
    """A folder in the wheel for the libraries that its binaries need and the target's system lacks."""
    contains: tuple[str, ...] = ()
    """Globs for files that the wheel must hold."""
    check: tuple[str, ...] = ()
    """Arguments for a Python that has this host's wheel installed. Unless it succeeds, the wheel is not delivered."""
    host_python: str = ""
    """The Python that runs the build. By default the one that runs doit."""
    target_version: str = ""
    """The target's Python, such as `"3.12"`. By default the same as the host's."""
    target_prefix: str = ""
    """The folder that holds the target's `include/python3.X` and `lib/python3.X`."""
    stable_abi: str = ""
    """The oldest Python, such as `"3.9"`, if the modules use only the limited API. It needs no `target_prefix`."""
    platform: str = ""
    """The platform tag, such as `manylinux_2_28_aarch64`. The default is the variant's, such as `linux_aarch64`."""
    defines: dict[str, str] = field(default_factory=lambda: dict(_DEFINES))
    """The CMake variables that receive the two Pythons and protoc. The defaults suit `find_package(Python)`."""
    env: dict[str, str] = field(default_factory=dict)
    """Environment variables for the build back end."""
    install_prefix: str = ""
    """Where to install the wheel, as `--install_prefix` does."""
    device_prefix: str = ""
    """Where that prefix is on the target, for the `#!` lines of installed scripts. By default at the same path."""

    verbs = (Verb("build_wheel", "package", "pack a Python wheel into dist/"),)

    def __post_init__(self) -> None:
        for key in ("target_version", "stable_abi"):
            if not re.fullmatch(r"(3\.\d+|.*\{.*\}.*)?", getattr(self, key)):
                raise ValueError(f'{key} must be a version such as "3.12"')
        if not re.fullmatch(r"[a-z0-9_.]*|.*\{.*\}.*", self.platform):
            raise ValueError("platform must be a tag such as manylinux_2_28_aarch64")
        if self.device_prefix and not self.device_prefix.startswith(("/", "{")):
            raise ValueError("device_prefix must be an absolute path")
        if self.made and "/" not in self.made:
            raise ValueError("made must name a folder of the wheel's own too, as in dist/*.whl")
        if self.made and self.files:
            raise ValueError("give made or files, not both")
        if any(Path(name).is_absolute() or ".." in Path(name).parts for name in (*self.files, self.runtimes)):
            raise ValueError("runtimes, and each destination in files, must lie inside the project")

    def probe(self, machine: Machine) -> Host:
        program = machine.require(self.host_python or sys.executable, "check plugins.wheel.host_python")
        wants_protoc = uses(self.defines, "protoc") or uses(self.env, "protoc")
        protoc = machine.require("protoc", install_advice("protobuf-compiler")) if wants_protoc else None
        project = located(machine.root, self.project)
        entries = tuple(sorted(filter(_is_source, project.iterdir()))) if project.is_dir() else ()
        return Host(HostPython.ask(machine, program), protoc, entries)

    def plan(self, variant: Target, probed: Host | None) -> Additions:
        host = probed or self._placeholder_host()
        values, name = self._placeholder_values(variant, host), f"python_headers:{variant.name}"
        defines, include = fill_values(self.defines, values), values["include"]
        if variant.os == "android":
            defines = _library_defines(defines, values["library"], self.stable_abi) | defines
        flags = self._link_flags(variant)
        if not uses(self.defines, "include"):
            return Additions(defines=defines, link_flags=flags)
        if not isinstance(include, Path):
            raise Unconfigured(
                f"the host's Python headers do not describe {variant.name}",
                "set plugins.wheel.target_prefix to where the target's Python is, "
                "or plugins.wheel.stable_abi if the modules use only the limited API",
            )
        # Android's loader needs a module to name libpython, and in CMake 3 `Python::Module` does not bring it.
        library = values["library"]
        linked = (library,) if variant.os == "android" and isinstance(library, Path) else ()
        if variant.is_host:
            actions = [checked_headers(name, include, _NO_HOST_HEADERS)]
        elif self.target_prefix:
            remedy = "install the target's Python there, or check plugins.wheel.target_prefix and target_version"
            actions = [checked_headers(name, include, remedy, () if self.stable_abi else linked)]
        else:
            actions = [stable_abi_headers(name, host.python.include, include, _NO_HOST_HEADERS)]
        if self._links_to_stub(variant):
            stub = self._stub(variant, host)
            headers = include if self.target_prefix else host.python.include
            copies = (stub, stub.with_name(SONAME))
            actions.append(stub_libpython(f"python_library:{variant.name}", headers, variant.abi, copies))
        return Additions(defines=defines, link_flags=flags, link_libraries=linked, actions=tuple(actions))

    def package(self, variants: Sequence[Target], probed: Host | None) -> Sequence[Action]:
        host = probed or self._placeholder_host()
        recipes = [self._recipe(variant, host) for variant in variants]
        tags = [recipe.python.tag for recipe in recipes]
        if clashing := [recipe.variant.name for recipe in recipes if tags.count(recipe.python.tag) > 1]:
            raise UsageError(f"{' and '.join(clashing)} would give wheels of one name", "build one of them at a time")
        actions = [recipe.pack_action() for recipe in recipes]
        if prefix := variants[0].install_prefix or self.install_prefix:
            if len(variants) > 1:
                names = " and ".join(variant.name for variant in variants)
                raise UsageError(f"one prefix cannot hold the wheels of {names}", "choose with --arm_os and --arm_abi")
            actions.append(recipes[0].install_action(located(variants[0].root, prefix), self.device_prefix))
        return actions

    def _link_flags(self, variant: Target) -> tuple[str, ...]:
        # auditwheel tells glibc from musl by the C library that a module names, even if it calls nothing there.
        flags = [] if variant.os == "android" else ["-Wl,--push-state,--no-as-needed,-lc,--pop-state"]
        if self.runtimes:
            users = (self.runtimes, *(os.path.dirname(destination) or "." for destination in self.files))
            paths = dict.fromkeys(f"$ORIGIN/{os.path.relpath(self.runtimes, folder)}" for folder in users)
            flags += [f"-Wl,-rpath,{path.removesuffix('/.')}" for path in paths]
        return tuple(flags)

    def _links_to_stub(self, variant: Target) -> bool:
        return variant.os == "android" and bool(self.stable_abi) and uses(self.defines, "include")

    def _stub(self, variant: Target, host: Host) -> Path:
        """Return the path of the libpython stub. CMake requires its file name to have the headers' version."""
        version = self._version(variant, host) if self.target_prefix else host.python.version
        return workspace(variant, "wheel") / f"lib/libpython{version}.so"

    def _version(self, variant: Target, host: Host) -> str:
        if self.target_version and not variant.is_host:
            return self.target_version
        fits_any = self.stable_abi and not self.target_prefix
        return FIRST_FOR_ANDROID if fits_any and variant.os == "android" else host.python.version

    def _python(self, variant: Target, host: Host) -> TargetPython:
        return TargetPython(
            variant=variant,
            host=host.python,
            version=self._version(variant, host),
            stable_abi=self.stable_abi,
            platform=self.platform,
        )

    def _placeholder_values(self, variant: Target, host: Host) -> dict[str, object]:
        python = self._python(variant, host)
        version = python.version
        include = library = site = None
        if variant.is_host:
            include, site = host.python.include, host.python.site_packages
        elif self.target_prefix:
            prefix = located(variant.root, self.target_prefix)
            include, library = prefix / f"include/python{version}", prefix / f"lib/libpython{version}.so"
            site = prefix / f"lib/python{version}/site-packages"
        elif self.stable_abi:
            include = workspace(variant, "wheel") / "include"
        if self._links_to_stub(variant):
            library = self._stub(variant, host)
        return {
            "host_python": host.python.program,
            "protoc": host.protoc,
            "include": include,
            "library": library,
            "site_packages": site,
            "target_version": version,
            "extension_suffix": python.extension_suffix,
            "limited_api": python.limited_api,
        }

    def _recipe(self, variant: Target, host: Host) -> Recipe:
        values = self._placeholder_values(variant, host)
        ours = (variant.build, variant.dist)
        entries = [entry for entry in host.project_entries if not any(own.is_relative_to(entry) for own in ours)]
        return Recipe(
            python=self._python(variant, host),
            project=located(variant.root, self.project),
            sources=all_located(variant.root, self.inputs) if self.inputs or self.made else tuple(entries),
            files={fill(destination, values): source for destination, source in self.files.items()},
            made=self.made,
            runtimes=self.runtimes,
            env=fill_values(self.env, values),
            contains=tuple(fill(pattern, values) for pattern in self.contains),
            check=self.check,
            include=include if isinstance(include := values["include"], Path) else None,
        )

    def _placeholder_host(self) -> Host:
        version = f"3.{sys.version_info.minor}"
        program = Path(self.host_python or sys.executable)
        python = HostPython(program, version, "linux", ".so", Path("<include>"), Path("<site-packages>"), ())
        return Host(python, Path("<protoc>"))


def _library_defines(defines: dict[str, str], library: object, stable_abi: str) -> dict[str, str]:
    """Return the defines that give libpython to `find_package(Python)`. On Android a module must link to it."""
    found = {}
    for package in ("Python", "Python3"):
        if isinstance(library, Path) and f"{package}_INCLUDE_DIR" in defines:
            found[f"{package}_LIBRARY"] = str(library)
            if stable_abi:
                found[f"{package}_SABI_LIBRARY"] = str(library.with_name(SONAME))
    return found


def _is_source(entry: Path) -> bool:
    leftover = entry.name in ("build", "__pycache__") or entry.name.endswith(".egg-info")
    made = (entry / "CMakeCache.txt").exists() or (entry / "pyvenv.cfg").exists()
    return not (entry.name.startswith(".") or leftover or made)
