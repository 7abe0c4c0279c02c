"""OpenCL."""

import os
import shutil
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from doit_cross.api import (
    ABIS,
    Action,
    Additions,
    Machine,
    Requirement,
    Services,
    Target,
    Unavailable,
    Verb,
    install_advice,
)
from doit_cross_plugins.accelerator import Accelerator
from doit_cross_plugins.common import all_located, emptied, fill_values, located, uses, workspace

_ANDROID_DRIVERS = tuple(
    f"{partition}/lib{{bits}}/{name}"
    for partition in ("/vendor", "/system/vendor", "/system")
    for name in ("libOpenCL.so", "libOpenCL-pixel.so", "libmali.so", "egl/libGLES_mali.so")
)
_LINUX_VENDORS = "/etc/OpenCL/vendors"
# The loader's list of vendors is not used: many boards have none, and under qemu it would be this host's.
_BOARD_DRIVERS = tuple(
    f"{folder}/{name}.so*"
    for folder in ("/usr/lib/{triple}", "/usr/lib", "/usr/lib64", "/usr/local/lib")
    for name in ("libOpenCL", "libmali*")
)
_LOADER_CHOICES = ("OCL_ICD_VENDORS", "OCL_ICD_FILENAMES")


@dataclass(frozen=True)
class Installed:
    """The OpenCL that this machine has."""

    headers: Path | None = None
    loaders: dict[str, Path] = field(default_factory=dict)
    """The OpenCL loader for each ABI. This host's is under `native`."""
    loader_env: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class OpenCl(Accelerator):
    """Building with OpenCL, and testing on a driver."""

    headers: str = ""
    """The folder that holds `CL/cl.h`, which `[fetch]` may fill. By default this machine's."""
    loader: str = ""
    """The target's `libOpenCL.so`, to link with. By default this machine's, if it has one for the target."""
    kernels: tuple[str, ...] = ()
    """Files and folders that tests read at run time. Editing them reruns the tests without compiling anything."""
    drivers: tuple[str, ...] = ()
    """Globs, of which one must exist where the tests run. By default the usual places of drivers."""
    defines: dict[str, str] = field(
        default_factory=lambda: {"OpenCL_INCLUDE_DIR": "{include}", "OpenCL_LIBRARY": "{loader}"}
    )
    """The CMake variables that receive `{include}` and `{loader}`. The defaults suit `find_package(OpenCL)`."""

    verbs = (
        Verb("cmake_opencl", "configure", "configure with OpenCL"),
        Verb("build_opencl", "build", "compile with OpenCL"),
        Verb("test_opencl", "test", "run the tests on an OpenCL driver"),
    )

    def probe(self, machine: Machine) -> Installed:
        here = os.uname().machine
        folders = {name: [f"/usr/lib/{abi.gnu_triple}"] for name, abi in ABIS.items()}
        folders["native"] = [f"/usr/lib/{here}-linux-gnu", "/usr/lib64", "/usr/lib", "/usr/local/lib"]
        loaders = {abi: Path(folder, "libOpenCL.so") for abi in folders for folder in folders[abi] if _links(folder)}
        loader_env = {name: value for name in _LOADER_CHOICES if (value := machine.env(name))}
        return Installed(self._find_headers(machine), loaders, loader_env)

    def plan(self, variant: Target, probed: Installed | None) -> Additions:
        installed = probed or Installed(headers=Path("<opencl-headers>"))
        include = workspace(variant, "opencl") / "include"
        loader = installed.loaders.get(variant.abi) if variant.os != "android" else None
        placeholders = {"include": include, "loader": located(variant.root, self.loader) if self.loader else loader}
        env = {**(installed.loader_env if variant.is_host else {}), **fill_values(self.env, placeholders)}
        return Additions(
            defines=fill_values(self.defines, placeholders),
            actions=(_headers_action(variant, installed.headers, include),) if installed.headers else (),
            vendor_libraries=("libOpenCL.so",) if variant.os == "android" else (),
            data=all_located(variant.root, self.kernels),
            env=env,
            requirements=(self._driver(variant, env),),
            evidence=self.proof("OpenCL"),
            untestable=self.lack_of_proof("opencl"),
        )

    def _find_headers(self, machine: Machine) -> Path | None:
        if not uses(self.defines, "include"):
            return None
        if self.headers:
            return located(machine.root, self.headers)
        for folder in (Path("/usr/local/include"), Path("/usr/include")):
            if (folder / "CL" / "cl.h").is_file():
                return folder
        remedy = f"{install_advice('opencl-headers')}; or set plugins.opencl.headers"
        raise Unavailable("the OpenCL headers were not found", remedy)

    def _driver(self, variant: Target, env: dict[str, str]) -> Requirement:
        remedy = "use a device that has one, or name its file in plugins.opencl.drivers"
        if variant.os == "android":
            usual = tuple(path.format(bits=64 if ABIS[variant.abi].bits == 64 else "") for path in _ANDROID_DRIVERS)
        elif variant.is_host:
            usual, remedy = _host_drivers(env), f"PoCL needs no GPU; {install_advice('pocl-opencl-icd')}"
        else:
            usual = tuple(path.format(triple=ABIS[variant.abi].gnu_triple) for path in _BOARD_DRIVERS)
        return Requirement(what="an OpenCL driver", any_file=self.drivers or usual, remedy=remedy)


def _links(folder: str) -> bool:
    return Path(folder, "libOpenCL.so").is_file()


def _host_drivers(env: dict[str, str]) -> tuple[str, ...]:
    """Return where the loader looks for drivers.

    OCL_ICD_VENDORS replaces its folder, and OCL_ICD_FILENAMES adds libraries.
    """
    vendors = env.get("OCL_ICD_VENDORS", _LINUX_VENDORS)
    if vendors.endswith(".icd") or ".so" in Path(vendors).name:
        listed = vendors if "/" in vendors else f"{_LINUX_VENDORS}/*.icd"
    else:
        listed = f"{vendors.rstrip('/')}/*.icd"
    return (listed, *filter(None, env.get("OCL_ICD_FILENAMES", "").split(":")))


def _headers_action(variant: Target, headers: Path, include: Path) -> Action:
    """Return an action that copies `CL/` alone.

    It suits any target, but a cross build must not see the host's other headers.
    """
    return Action(
        name=f"opencl_headers:{variant.name}",
        inputs=(headers / "CL",),
        outputs=(include,),
        then=partial(_copy_headers, headers, include),
        requires={headers / "CL" / "cl.h": "check plugins.opencl.headers"},
    )


def _copy_headers(headers: Path, include: Path, services: Services) -> None:
    shutil.copytree(headers / "CL", emptied(include) / "CL")
