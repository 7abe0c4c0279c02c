"""What only the newest tools show. scripts/test-newest installs those, and runs this."""

import os
import re
import shutil
import socket
import subprocess

import pytest

from support.cli import Checkout, need, unavailable

HEAD = "cmake_minimum_required(VERSION 3.20)\nproject(app C)\nenable_testing()\n"
BOTH_GENERATORS = pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
NAMES = ("one", "two", "three")
SOURCES = {
    **{f"{name}.c": '#include "result.h"\nint main(void) { return RESULT; }\n' for name in NAMES},
    "result.h": "#define RESULT 0\n",
}
PROGRAMS = "".join(f"add_executable({name} {name}.c)\nadd_test(NAME {name} COMMAND {name})\n" for name in NAMES)
EXTERNAL = """
include(ExternalProject)
ExternalProject_Add(sub SOURCE_DIR ${CMAKE_SOURCE_DIR}/sub BINARY_DIR sub INSTALL_COMMAND ""
    CMAKE_ARGS -DCMAKE_C_COMPILER_LAUNCHER=${CMAKE_C_COMPILER_LAUNCHER})
add_test(NAME nested COMMAND ${CMAKE_BINARY_DIR}/sub/one)
"""
NESTED = {f"sub/{name}": text for name, text in (SOURCES | {"CMakeLists.txt": HEAD + PROGRAMS}).items()}


@pytest.fixture
def sccache(tmp_path):
    """The variables for a server of this test's own, which is stopped afterwards."""
    need("sccache")
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        env = {"SCCACHE_SERVER_PORT": str(free.getsockname()[1]), "SCCACHE_DIR": str(tmp_path / "sccache")}
    yield env
    subprocess.run(["sccache", "--stop-server"], env=os.environ | env, capture_output=True, check=False)


def project_with(tmp_path, lists, files, generator, toml="", env=None):
    settings = f'default.arm_os = "host"\ncmake.generator = "{generator}"\n{toml}'
    return Checkout(tmp_path / "p", {**files, "CMakeLists.txt": HEAD + lists, "doit-cross.toml": settings}, env)


@BOTH_GENERATORS
def test_sccache_compiles_are_cached_and_see_an_edit_under_an_old_mtime(tmp_path, sccache, generator):
    toml = 'cmake.defines.CMAKE_C_COMPILER_LAUNCHER = "sccache"'
    project = project_with(tmp_path, PROGRAMS, SOURCES, generator, toml, sccache)
    project.doit("test_server")  # a compile starts the server, which keeps that compile's log
    assert not project.doit("test_server").ran
    for old, new, verdict in (("0", "1", "failed"), ("1", "0", "passed")):  # the second comes from sccache's cache
        project.edit("result.h", old, new, keep_mtime=True)
        assert project.doit("test_server", code=int(new)).verdicts == dict.fromkeys(NAMES, verdict)
        assert not project.doit("build").ran


def test_a_nested_build_through_sccache_is_not_cached(tmp_path, sccache):
    subprocess.run(["sccache", "--start-server"], env=os.environ | sccache, capture_output=True, check=True)
    toml = 'cmake.defines.CMAKE_C_COMPILER_LAUNCHER = "sccache"'
    project = project_with(tmp_path, EXTERNAL, NESTED, "Ninja", toml, sccache)
    project.doit("test_server")
    project.edit("sub/result.h", "0", "1", keep_mtime=True)
    outcome = project.doit("test_server", code=1)
    assert outcome.verdicts == {"nested": "failed"}
    assert "sccache's server compiles for it" in outcome.steps["ninja:host"]["reason"]


@BOTH_GENERATORS
def test_makes_jobserver_is_no_input(tmp_path, generator):
    version = subprocess.run(["gmake", "--version"], capture_output=True, text=True, check=True).stdout
    if [*map(int, re.findall(r"\d+", version)[:2])] < [4, 4]:
        unavailable("make 4.4 is not first on PATH")
    lists = """
        add_executable(whole one.c other.c)
        target_compile_options(whole PRIVATE -flto -O2)
        target_link_options(whole PRIVATE -flto=auto -flto-partition=max)
    """
    files = SOURCES | NESTED | {"other.c": "__attribute__((used)) int other(void) { return 2; }"}
    project = project_with(tmp_path, lists + EXTERNAL, files, generator)
    project.doit("build")
    again = project.doit("build")
    assert not again.ran, again.output


def test_a_vendors_compiler_builds_and_a_script_starts_its_program(tmp_path):
    need("aarch64-conda-linux-gnu-g++", "qemu-aarch64")
    prefix = shutil.which("aarch64-conda-linux-gnu-g++").removesuffix("g++")
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(app CXX)
            enable_testing()
            add_executable(app main.cc)
            add_test(NAME program COMMAND app)
            add_test(NAME script COMMAND sh -c $<TARGET_FILE:app>)
        """,
        "main.cc": '#include <iostream>\nint main() { std::cout << "hello" << std::endl; return 0; }\n',
        "doit-cross.toml": f'toolchain.prefix = "{prefix}"',
    }
    project = Checkout(tmp_path / "p", files)
    outcome = project.doit("test_arm")
    assert [(test["status"], test["device"]) for test in outcome.tests.values()] == [("passed", "qemu")] * 2
    assert not project.doit("test_arm").ran
    project.edit("main.cc", "return 0", "return 1", keep_mtime=True)
    assert set(project.doit("test_arm", "-n2", "-P", "process", code=1).verdicts.values()) == {"failed"}
