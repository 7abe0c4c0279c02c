"""Profiles: sampling a program on a device, with simpleperf on Android and perf elsewhere."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from doit_cross.api import ABIS, Additions, Finishing, Plugin, Target, Verb


@dataclass(frozen=True, kw_only=True)
class Profiler(Plugin):
    """Sampling the program of `--program`."""

    event: str = "cpu-clock:u"
    """The event to sample, as perf and simpleperf name it. The default is CPU time outside the kernel."""
    frequency: int = 997
    """The number of samples a second."""
    call_graph: Literal["", "fp", "dwarf"] = ""
    """How callers are found. The default is `dwarf` on Android and for 32 bits, and else `fp`, by frame pointers."""

    verbs = (
        Verb(
            "profile",
            "run",
            "sample the program that --program names, and write build/profile/",
            not_on_qemu="a profile under qemu would mean nothing, as its times are the emulator's",
        ),
    )

    def __post_init__(self) -> None:
        if self.frequency < 1 or not self.event:
            raise ValueError("frequency must be 1 or more, and event must not be empty")

    def plan(self, variant: Target, probed: None) -> Additions:
        if _has_32_bits(variant):  # its C code has no unwind tables by default
            return Additions(build_type="Release", compile_flags=("-g", "-funwind-tables"))
        frame_pointers = ("-fno-omit-frame-pointer", "-mno-omit-leaf-frame-pointer")
        return Additions(build_type="Release", compile_flags=("-g", *frame_pointers))

    def call_graph_for(self, variant: Target) -> str:
        return self.call_graph or ("dwarf" if variant.os == "android" or _has_32_bits(variant) else "fp")

    def finish(self, variants: Sequence[Target], probed: None, services: Finishing) -> None:
        from doit_cross_plugins.profiler.report import write_profile

        write_profile(self, variants, services)


def _has_32_bits(variant: Target) -> bool:
    return not variant.is_host and ABIS[variant.abi].bits == 32
