"""Support for tests whose command is a host program. They run as under CTest: on this host, among the real files."""

from collections.abc import Callable
from pathlib import Path

from doit_cross.devices.base import Launch, ProcessExit
from doit_cross.devices.local_process import run_on_host


class InPlace:
    """A `Sandbox` with no folder of its own, which runs a program directly on this host."""

    path = ""

    def run(self, launch: Launch, output: Callable[[bytes], None]) -> ProcessExit:
        return run_on_host(launch, output)

    def pull(self, path: str, dest: Path) -> bool:
        return False
