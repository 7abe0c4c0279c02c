"""What CMake and the compiler really use reaches qemu, devices, packages and the audit, wherever it was set."""

import json
import shutil
import zipfile

import pytest

from support.cli import Checkout, need
from support.devices import adb_server, phone, start_phone  # noqa: F401
from support.ndk import make_ndk
from support.releases import library, read_tar

V = "armlinux.armv8.gcc"
DEBIAN = "/usr/aarch64-linux-gnu"
HEAD = "cmake_minimum_required(VERSION 3.10)\nproject(net VERSION 1 LANGUAGES C)\nenable_testing()\n"
TOOL = """
    set(CMAKE_C_FLAGS -Os)
    add_executable(tool tool.c)
    add_custom_command(TARGET tool POST_BUILD COMMAND tool)
    add_test(NAME tool COMMAND tool)
    install(TARGETS tool)
"""


def presets(**preset):
    return {"CMakePresets.json": json.dumps({"version": 3, "configurePresets": [{"name": "p", **preset}]})}


def shipped(project):
    (archive,) = (project.root / "dist").glob("*.tar.gz")
    return read_tar(archive)


@pytest.fixture(scope="module")
def board(tmp_path_factory):
    """A sysroot as a copy leaves it, with absolute paths. Its C library has `board` and its headers define BOARD."""
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    root = tmp_path_factory.mktemp("sysroot") / "the board"
    unneeded = shutil.ignore_patterns("c++", "*san.so*", "libstdc++*", "libatomic*", "libc.a")
    for folder in ("lib", "include"):
        shutil.copytree(f"{DEBIAN}/{folder}", root / "usr" / folder, symlinks=True, ignore=unneeded)
    (root / "lib").symlink_to("usr/lib")
    (root / "usr/include/sys/single_threaded.h").unlink()
    with (root / "usr/include/stdio.h").open("a") as header:
        header.write("#define BOARD 7\n")
    (root / "usr/lib/libm.so").unlink()
    (root / "usr/lib/libm.so").symlink_to("/lib/libm.so.6")
    library(root / "usr/lib/libm.so.6", "int board(void) { return 7; }")
    return root


@pytest.mark.parametrize("way", ["key", "file", "preset"])
def test_the_c_library_comes_from_the_sysroot(tmp_path, board, way):
    checks = """
        include(CheckIncludeFile)
        check_include_file(sys/single_threaded.h NEWER)
        try_run(CODE BUILT ${CMAKE_BINARY_DIR}/try ${CMAKE_SOURCE_DIR}/tool.c LINK_LIBRARIES m)
        if(NEWER OR NOT CODE EQUAL 0)
          message(FATAL_ERROR "the checks saw another C library")
        endif()
        link_libraries(m)
    """
    file = f'set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)\nset(CMAKE_SYSROOT "{board}")'
    files = {
        "key": {"doit-cross.toml": f'toolchain.sysroot = "{board}"'},
        "file": {"doit-cross.toml": 'toolchain.file = "board.cmake"', "board.cmake": file},
        "preset": {"doit-cross.toml": 'cmake.preset = "p"', **presets(cacheVariables={"CMAKE_SYSROOT": str(board)})},
    }[way]
    tool = "#include <stdio.h>\nint board(void); int main(void) { return board() != BOARD; }"
    project = Checkout(tmp_path / "net", {"CMakeLists.txt": HEAD + checks + TOOL, "tool.c": tool, **files})
    assert "glibc-floor" not in project.doit("publish").output  # the build runs the tool, and the sysroot is the limit


def test_a_sysroot_without_a_c_library_is_refused(tmp_path):
    files = {"CMakeLists.txt": HEAD, "doit-cross.toml": 'toolchain.sysroot = "libs"', "libs/usr/include/z.h": ""}
    assert "toolchain.find_root" in Checkout(tmp_path / "net", files).doit("cmake_arm", code=3).output


def test_a_vendors_toolchain_needs_only_its_prefix(tmp_path, board, phone):  # noqa: F811
    """Like conda-forge's, it has a sysroot, keeps its runtimes outside that, and gives each binary an RPATH."""
    home = tmp_path / "vendor"
    runtime = library(home / "runtimes/libatomic.so.1", "int vendor(void) { return 0; }")
    runtime.with_name("libatomic.so").symlink_to(runtime.name)
    (home / "bin").mkdir()
    for name in ("gcc", "g++"):
        flags = f"--sysroot='{board}' -B{home}/runtimes -Wl,-rpath,{home}/lib"
        (home / f"bin/v-{name}").write_text(f'#!/bin/sh\nexec aarch64-linux-gnu-{name} {flags} "$@"\n')
        (home / f"bin/v-{name}").chmod(0o755)
    files = {
        "CMakeLists.txt": f"{HEAD}link_libraries(atomic)\n{TOOL}",
        "tool.c": "#include <stdio.h>\nint vendor(void); int main(void) { return vendor() * BOARD; }",
        "doit-cross.toml": f'toolchain.prefix = "{home}/bin/v-"',
    }
    project = Checkout(tmp_path / "net", files)
    assert project.doit("test_arm", "test_package").verdicts == {"tool": "passed"}
    assert "lib/libatomic.so.1" in shipped(project)
    assert project.doit("test_arm", "test_package").ran == set()
    assert project.doit("test_arm", f"--device={phone.spec}").verdicts == {"tool": "passed"}


def test_a_presets_environment_and_toolchain_reach_the_build_the_tests_and_the_consumer(tmp_path):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    rules = """
        file(WRITE ${CMAKE_BINARY_DIR}/configured "$ENV{WORD}")
        add_custom_target(built ALL COMMAND printenv WORD > built.txt)
        install(FILES ${CMAKE_BINARY_DIR}/configured ${CMAKE_BINARY_DIR}/built.txt DESTINATION .)
        add_test(NAME tested COMMAND sh -c "test $WORD = a+b")
    """
    files = {
        "CMakeLists.txt": HEAD + rules,
        "use/CMakeLists.txt": HEAD + "add_test(NAME used_${MINE} COMMAND true)",
        "mine.cmake": "set(CMAKE_SYSTEM_NAME Linux)\nset(CMAKE_C_COMPILER aarch64-linux-gnu-gcc)\nset(MINE mine)",
        "doit-cross.toml": 'toolchain.prefix = "absent-"\npublish = { consumer = "use", build_type = "" }',
        **presets(toolchainFile="mine.cmake", environment={"WORD": "$penv{WORD}+b", "API_TOKEN": "correct-horse"}),
    }
    project = Checkout(tmp_path / "net", files, {"WORD": "a"})
    project.doit("doctor", "test_arm", "--preset=p", with_summary=False)
    assert project.doit("test_arm", "test_package", "--preset=p").verdicts == {
        "tested": "passed",
        "used_mine": "passed",
    }
    assert (shipped(project)["configured"], shipped(project)["built.txt"]) == (b"a+b", b"a+b\n")
    state = (path for path in (project.root / ".doit-cross").rglob("*") if path.is_file())
    assert not [path for path in state if b"correct-horse" in path.read_bytes()]


@pytest.mark.parametrize("way", ["file", "preset"])
def test_the_api_level_and_stl_are_those_that_cmake_used(tmp_path, phone, way):  # noqa: F811
    need("javac")
    ndk = make_ndk(tmp_path / "ndk", "28.1.0")
    chosen = {"ANDROID_ABI": "arm64-v8a", "ANDROID_PLATFORM": "android-35", "ANDROID_STL": "c++_shared"}
    file = "".join(f"set({name} {value})\n" for name, value in chosen.items())
    files = {
        "CMakeLists.txt": f"{HEAD}set(CMAKE_C_FLAGS -Os)\nadd_library(net SHARED net.c)\nadd_executable(tool net.c)\n"
        "add_test(NAME tool COMMAND tool)",
        "net.c": "int main(void) { return 0; }",
        "Net.java": "class Net {}",
        "doit-cross.toml": 'plugins.jni = { sources = "Net.java", libraries = "net" }',
        "mine.cmake": f"{file}include({ndk}/build/cmake/android.toolchain.cmake)",
        "doit-cross.local.toml": {"file": 'toolchain.file = "mine.cmake"', "preset": 'cmake.preset = "p"'}[way],
        **presets(cacheVariables=chosen),
    }
    project = Checkout(tmp_path / "net", files, {"ANDROID_NDK_ROOT": str(ndk)} if way == "preset" else {})
    project.doit("mobile_publish", "--arm_os=android")
    (manifest,) = (project.root / "dist").glob("*.manifest.json")
    (variant,) = json.loads(manifest.read_text())["variants"]
    assert (variant["api_level"], variant["stl"], variant["toolchain"]) == (35, "c++_shared", "NDK 28.1.0")
    with zipfile.ZipFile(project.root / "dist/net-1.aar") as aar:
        assert b'minSdkVersion="35"' in aar.read("AndroidManifest.xml")
    assert "needs API level 35" in project.doit("test_arm_android", f"--device={phone.spec}", code=2).output
