"""Building the `DeviceInfo` of a phone or board.

The agent answers seven questions about its device. Until it is installed, a read-only probe script gives the same
answers, as far as the device has the commands. The probe decides whether the agent may be installed, and serves the
verbs that must write nothing. No verdict is recorded against the probe's answers.
"""

import hashlib
import re
from collections.abc import Sequence

from doit_cross.model.device import DeviceInfo

INTERPRETERS = ("/lib/ld-*.so*", "/lib64/ld-*.so*", "/system/bin/linker", "/system/bin/linker64")
_DIVIDER = "--doit-cross--"
_QUESTIONS = (
    "uname -srvm",
    "getprop",
    "cat /proc/cpuinfo",
    f'for path in {" ".join(INTERPRETERS)}; do [ -e "$path" ] && echo "0 0 $path"; done',
    "cat /etc/os-release",
    "cat /proc/device-tree/model",
    "id -u",
)
PROBE_SCRIPT = "{ " + "".join(f"echo; echo {_DIVIDER}; {question}; " for question in _QUESTIONS) + "} 2>/dev/null"

# A 64-bit kernel names these differently, or not at all, though its 32-bit programs have them.
_IMPLIED_FEATURES = {"asimd": ("neon", "vfp", "vfpv3", "vfpv4", "idiva", "idivt")}


def cpu_features(cpuinfo: str) -> frozenset[str] | None:
    """Return the features that every core has. An emulated CPU may show its host's list, which says nothing of ARM."""
    cores = [frozenset(line.split()) for line in re.findall(r"(?m)^(?:Features|flags)\s*:(.*)", cpuinfo)]
    if not cores:
        return None
    common = frozenset.intersection(*cores)
    return common.union(*(implied for feature, implied in _IMPLIED_FEATURES.items() if feature in common)) or None


def identity(*facts: object) -> str:
    return hashlib.sha256(ascii(facts).encode()).hexdigest()[:16]


def image_of(identity: str) -> str:
    """Return the part of an identity that the probe can see. Only the agent knows the loaders and the user."""
    return identity.partition("-")[0]


def parse_probe(name: str, output: str) -> DeviceInfo:
    """Read what PROBE_SCRIPT printed. Whatever a login prints before it is ignored."""
    answers = output.split(f"\n{_DIVIDER}\n")[1:] + [""] * len(_QUESTIONS)
    return parse(name, answers[: len(_QUESTIONS)])


def parse(name: str, answers: Sequence[str]) -> DeviceInfo:
    """Return the description of a device from its answers."""
    kernel, listing, cpuinfo, found, release, board, user = (
        answer.encode(errors="replace").decode().strip() for answer in answers
    )
    loaders = sorted((line.split(" ", 2)[-1], line) for line in found.splitlines())
    properties = dict(re.findall(r"(?m)^\[([^]\n]+)\]: \[(.*)\]$", listing))
    machine = kernel.rpartition(" ")[2]
    is_foreign_list = machine.startswith(("arm", "aarch")) and not re.search(r"(?m)^Features", cpuinfo)
    features = None if is_foreign_list else cpu_features(cpuinfo)
    abis = properties.get("ro.product.cpu.abilist") or properties.get("ro.product.cpu.abi", "")
    api_level = properties.get("ro.build.version.sdk", "")
    model = properties.get("ro.product.model") or board.strip("\0")
    images = [value for key, value in sorted(properties.items()) if re.fullmatch(r"ro\..*build\.fingerprint", key)]
    image = identity(images, api_level, abis, model, kernel, release, sorted(features or ()))
    return DeviceInfo(
        name=name,
        kind=name.partition(":")[0],
        identity=f"{image}-{identity(loaders, user == '0')}",
        model=model,
        machine=machine,
        abis=tuple(filter(None, abis.split(","))),
        api_level=int(api_level) if re.fullmatch("[0-9]{1,4}", api_level) else None,
        cpu_features=features,
        interpreters=tuple(path for path, _ in loaders),
        properties=properties,
    )
