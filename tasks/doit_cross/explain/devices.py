"""The `devices` verb: what each device is, and which variants it can run."""

import os
from collections.abc import Sequence

from msgspec.structs import replace

from doit_cross.config.resolved import Build
from doit_cross.config.settings import Settings
from doit_cross.devices.base import Device
from doit_cross.devices.matching import program_incompatibility, variant_incompatibility
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.elf.binary import Binary
from doit_cross.explain.checklist import Check, exit_code, failed, say, say_row
from doit_cross.model.advice import install_advice
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import CrossError, Unavailable
from doit_cross.model.platform import Platform
from doit_cross.model.variant import ABIS, Variant
from doit_cross.state.session import Session
from doit_cross.system.hosts import host_system
from doit_cross.toolchains import Toolchain
from doit_cross.toolchains.linux import armlinux_toolchain

_ALWAYS_LISTED = ("local", "qemu", "adb")
_LABELS = {"ok": "runs", "warning": "may run", "missing": "cannot"}
_REMEDY = "use a device that fits, or another variant"
_LINUX_LOADERS = {
    "armv8": "/lib/ld-linux-aarch64.so.1",
    "armv7": "/lib/ld-linux.so.3",
    "armv7hf": "/lib/ld-linux-armhf.so.3",
}


def list_devices(session: Session, settings: Settings, builds: Sequence[Build], specs: Sequence[str]) -> int:
    """Print each device and the variants that it can run. An absent device is an error only if `specs` names it."""
    root = session.root
    opener = (
        builds[0] if builds else Build(variant=Variant("host"), settings=settings, root=root, source=root, folder=root)
    )
    absences, listed = [], set()
    for spec in dict.fromkeys(specs or (*_ALWAYS_LISTED, *_configured(settings, builds))):
        try:
            for device in open_devices(session, spec, opener):
                if device.info.name not in listed:
                    listed.add(device.info.name)
                    _describe(session, device, builds)
        except CrossError as error:
            absences.append(failed(error))
            say(spec)
            say_row(*absences[-1])
    return exit_code(absences) if specs else 0


def open_devices(session: Session, spec: str, build: Build) -> list[Device]:
    devices = session.service(DeviceRegistry).open(spec, build)
    if not devices:
        raise Unavailable(
            "adb knows of no usable device", "attach one with USB debugging on, or `adb connect HOST:PORT`"
        )
    return devices


def summary_of(info: DeviceInfo) -> str:
    facts = (info.model, ", ".join(info.abis) or info.machine, f"API level {info.api_level}" if info.api_level else "")
    return "; ".join(filter(None, facts))


def fitness(session: Session, device: Device, build: Build) -> Check:
    """Check whether a device can run a variant, before anything is built. The check's text is empty if it can."""
    info, variant = device.info, build.variant
    toolchain = Toolchain()
    if info.is_qemu and variant.os == "armlinux":
        toolchain = armlinux_toolchain(build, Platform())
    if why := variant_incompatibility(device, build, toolchain):
        return Check("missing", why, _REMEDY)
    if toolchain.emulator and not (host_system.is_linux and session.machine.which(toolchain.emulator[0])):
        return Check("missing", f"{toolchain.emulator[0]} was not found", install_advice("qemu-user"))
    if variant.is_host and (info.api_level or info.machine != os.uname().machine):
        return Check("missing", "its programs are for this host", "use --device=local")
    if variant.is_host:
        return Check("ok", "")
    abi, features = ABIS[variant.abi], build.settings.devices.cpu_features
    static = Binary(machine=abi.elf_machine, bits=abi.bits, type="ET_EXEC")
    dynamic = replace(static, interpreter=_LINUX_LOADERS[abi.name]) if variant.os == "armlinux" else static
    if not (why := program_incompatibility(info, dynamic, features)):
        return Check("ok", "")
    if program_incompatibility(info, static, features):
        return Check("missing", why, _REMEDY)
    return Check("warning", f"only static programs, as it lacks {dynamic.interpreter}", "link them with -static")


def _configured(settings: Settings, builds: Sequence[Build]) -> list[str]:
    steps = (step for job in settings.jobs.values() for step in job.steps)
    named = [spec for choices in (*settings.verbs.values(), *steps) for spec in choices.device]
    return [*(spec for build in builds for spec in build.settings.run.device), *(s for s in named if "{" not in s)]


def _describe(session: Session, device: Device, builds: Sequence[Build]) -> None:
    info = device.info
    say(f"{info.name}: {summary_of(info)}")
    if info.cpu_features and not info.sees_host_files:
        say_row("cpu", " ".join(sorted(info.cpu_features)))
    alike: dict[tuple[str, str], list[str]] = {}
    for build in builds:
        state, why, _ = fitness(session, device, build)
        alike.setdefault((_LABELS[state], why.replace(f"{build.name} ", "it ")), []).append(build.name)
    for (label, why), names in sorted(alike.items(), reverse=True):
        say_row(label, ", ".join(names) + (f": {why}" if why else ""))
