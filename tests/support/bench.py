"""Driving one device, as the executor does."""

import hashlib
import os
import subprocess
from pathlib import Path
from types import SimpleNamespace

import pytest

from doit_cross.cmake import file_api
from doit_cross.config.devices import Devices
from doit_cross.config.resolved import Build
from doit_cross.config.settings import Settings
from doit_cross.devices.base import Launch, Meter, SandboxSpec, StagedFile
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.model.options import Options
from doit_cross.model.variant import Variant
from doit_cross.state.session import Session
from support.cli import need

PROJECT = """cmake_minimum_required(VERSION 3.20)
project(bench {languages})
add_executable(main main.c)
set_source_files_properties(main.c PROPERTIES LANGUAGE {languages})
"""
ARM64_GCC = "CMAKE_C_COMPILER=aarch64-linux-gnu-gcc"

on_every_transport = pytest.mark.parametrize("device", ["adb", "adb-v1", "ssh"], indirect=True)


def ignore(_):
    pass


def configured(*defines, languages="C"):
    """Return a build folder, whose compiler will build the agent. One test session configures each only once."""
    need("cmake", "ninja", "aarch64-linux-gnu-gcc")
    key = hashlib.sha256(repr((defines, languages)).encode()).hexdigest()[:16]
    source = Path(os.environ["DOIT_CROSS_CACHE"], "configured", key)
    if not (source / "build/build.ninja").exists():
        source.mkdir(parents=True, exist_ok=True)
        (source / "main.c").write_text("int main(void) { return 0; }")
        (source / "CMakeLists.txt").write_text(PROJECT.format(languages=languages))
        file_api.write_queries(source / "build")
        argv = ["cmake", "-S", source, "-B", source / "build", "-GNinja", "-DCMAKE_SYSTEM_NAME=Linux"]
        subprocess.run([*argv, *(f"-D{define}" for define in defines)], check=True, capture_output=True)
    return source / "build"


class Bench:
    """A checkout with one device. `close` ends its run, and the next use begins another."""

    def __init__(self, root, device, *, build_folder=None, abi="armv8", **settings):
        root.mkdir(exist_ok=True)
        self.root, self.device = root, device
        self.settings = getattr(device, "settings", {}) | settings
        self.notes = []
        self._build_folder, self._abi = build_folder or configured(ARM64_GCC), abi
        self._session = None

    @property
    def session(self):
        self._session = self._session or Session(self.root, Options(), SimpleNamespace(note=self.notes.append))
        return self._session

    @property
    def build(self):
        settings, variant = Settings(devices=Devices(**self.settings)), Variant("armlinux", self._abi)
        return Build(variant=variant, settings=settings, root=self.root, source=self.root, folder=self._build_folder)

    @property
    def opened_devices(self):
        return self.session.service(DeviceRegistry).open(getattr(self.device, "spec", self.device), self.build)

    @property
    def opened_device(self):
        return self.opened_devices[0]

    def close(self):
        if self._session:
            self._session.close()
        self._session = None

    def sandbox_spec(self, files=None, folders=(), programs=()):
        """Write the files here, and return the spec that holds them."""
        staged = []
        for path, content in (files or {}).items():
            source = self.root / "sources" / path
            source.parent.mkdir(parents=True, exist_ok=True)
            source.write_bytes(os.fsencode(content))
            source.chmod(0o755 if path in programs else 0o644)
            role = "program" if path in programs else "data"
            staged.append(StagedFile(path, str(source), self.session.digests.of(source), role))
        return SandboxSpec(tuple(staged), tuple(folders))

    def run(self, argv, sandbox_spec=None, *, output=None, **launch):
        """Run a command, or a shell script, in a sandbox. Return its ProcessExit and what it printed."""
        said = []
        with self.opened_device.sandbox(sandbox_spec or SandboxSpec(()), Meter()) as sandbox:
            words = ("sh", "-c", argv) if isinstance(argv, str) else tuple(argv)
            ended = sandbox.run(Launch(argv=words, cwd=sandbox.path, **launch), output or said.append)
        return ended, os.fsdecode(b"".join(said))

    def says(self, argv, sandbox_spec=None, **launch):
        ended, text = self.run(argv, sandbox_spec, **launch)
        assert ended.code == 0, (ended, text)
        return text
