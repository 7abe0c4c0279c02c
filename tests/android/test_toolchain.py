"""Finding the NDK, and what CMake is told."""

import re
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doit_cross.config.project import Project
from doit_cross.config.resolved import Build
from doit_cross.model.errors import Unavailable, UsageError
from doit_cross.model.platform import Platform
from doit_cross.model.variant import Variant
from doit_cross.toolchains import configured_toolchain, toolchain_for
from doit_cross.toolchains.ndk import NDK_VARIABLES, revision
from support.ndk import PREBUILT, describe_ndk, make_ndk
from support.releases import readelf
from support.sources import Bench


@pytest.fixture
def toolchain(tmp_path):
    def find(text="", abi="armv8", lang="clang", dry_run=False, configured=False):
        (tmp_path / "doit-cross.toml").write_text(text)
        settings, variant = Project(tmp_path).settings, Variant("android", abi, lang)
        build = Build(variant=variant, settings=settings, root=tmp_path, source=tmp_path, folder=tmp_path / "build")
        with Bench(tmp_path).session(read_only=dry_run) as session:
            if configured:
                return configured_toolchain(build, Platform(), session.machine)
            return toolchain_for(build, session.machine)

    return find


@pytest.mark.parametrize("variable", NDK_VARIABLES)
def test_the_order_of_the_search(toolchain, tmp_path, sdk, monkeypatch, variable):
    describe_ndk(sdk / "ndk-bundle", "22.1.7")
    assert toolchain().description == "NDK 22.1.7"
    for version in ("26.9.1", "26.10.1"):
        describe_ndk(sdk / "ndk" / version, version)
    (sdk / "ndk/29.0.0").mkdir()  # an install that was cut short
    assert toolchain().description == "NDK 26.10.1"
    monkeypatch.setenv(variable, str(describe_ndk(tmp_path / "named", "25.0.1")))
    assert toolchain().description == "NDK 25.0.1"
    for pin, found in (("26.9.1", "26.9.1"), ("26", "26.10.1"), ("25.0.1", "25.0.1"), ("ndk-bundle", "22.1.7")):
        assert toolchain(f'android.ndk_version = "{pin}"').description == f"NDK {found}"
    describe_ndk(tmp_path / "own", "24.0.1")
    assert toolchain('android.ndk = "own"').description == "NDK 24.0.1"
    with pytest.raises(Unavailable, match=r"is NDK 24\.0\.1, but android\.ndk_version is 26"):
        toolchain('android = { ndk = "own", ndk_version = "26" }')


def test_a_missing_ndk_has_a_remedy_and_no_other_takes_its_place(toolchain, sdk, monkeypatch):
    with pytest.raises(Unavailable, match=r"(?s)NDK was not found.*ANDROID_NDK_ROOT"):
        toolchain()
    describe_ndk(sdk / "ndk/27.1.0")
    with pytest.raises(Unavailable, match="misspelt holds no NDK"):
        toolchain('android.ndk = "misspelt"')
    monkeypatch.setenv("NDK_ROOT", "misspelt")
    with pytest.raises(Unavailable, match=r"\$NDK_ROOT is .*misspelt"):
        toolchain()


def test_a_dry_run_differs_from_a_real_one_only_in_its_placeholder(toolchain, sdk):
    planned = toolchain(dry_run=True).defines
    ndk = describe_ndk(sdk / "ndk-bundle")
    assert planned != toolchain().defines
    assert {name: value.replace("<NDK>", str(ndk)) for name, value in planned.items()} == toolchain().defines


@pytest.mark.parametrize(
    ("abi", "triple"),
    [("armv8", "aarch64-linux-android"), ("armv7", "arm-linux-androideabi"), ("x86_64", "x86_64-linux-android")],
)
def test_runtimes_are_looked_for_among_the_abis_own_and_never_among_the_stubs(toolchain, sdk, abi, triple):
    ndk = describe_ndk(sdk / "ndk/27.1.0")
    runtimes = [f"sysroot/usr/lib/{triple}", f"lib/clang/18/lib/linux/{triple.split('-')[0]}", "lib/clang/18/lib/linux"]
    for folder in (*runtimes, f"sysroot/usr/lib/{triple}/29", "sysroot/usr/lib/i686-linux-android"):
        (ndk / PREBUILT / folder).mkdir(parents=True, exist_ok=True)
    found = toolchain("", abi, configured=True)
    assert found.library_folders == tuple(ndk / PREBUILT / folder for folder in runtimes)
    assert {"libneuralnetworks.so", "libc++_shared.so"} & found.system_libraries == {"libneuralnetworks.so"}


REPORT = """
cmake_minimum_required(VERSION 3.18)
project(report CXX)
add_library(report SHARED report.cc)
file(WRITE ${CMAKE_BINARY_DIR}/told "${CMAKE_ANDROID_ARCH_ABI} ${ANDROID_STL}${CMAKE_ANDROID_STL_TYPE} "
                                    "${CMAKE_CXX_COMPILER_TARGET}")
"""


@pytest.mark.parametrize("by", ["auto", "variables"])
@pytest.mark.parametrize(
    ("abi", "ndk_abi", "machine"), [("armv8", "arm64-v8a", "AArch64"), ("armv7", "armeabi-v7a", "ARM")]
)
def test_cmake_builds_for_the_abi_api_level_and_runtime_that_were_asked_for(
    toolchain, sdk, tmp_path, by, abi, ndk_abi, machine
):
    make_ndk(sdk / "ndk-bundle")
    found = toolchain(f'toolchain.by = "{by}"\nandroid = {{ api_level = 29, stl = "c++_shared" }}', abi)
    (tmp_path / "CMakeLists.txt").write_text(REPORT)
    (tmp_path / "report.cc").write_text("int value;")
    build, defines = tmp_path / "build", [f"-D{name}={value}" for name, value in found.defines.items()]
    subprocess.run(["cmake", "-S", tmp_path, "-B", build, "-GNinja", *defines], check=True)
    subprocess.run(["cmake", "--build", build], check=True)
    told_abi, stl, target = (build / "told").read_text().split()
    assert (told_abi, stl, target[-2:]) == (ndk_abi, "c++_shared", "29")
    assert re.search(rf"Machine: +{machine}$", readelf("-h", build / "libreport.so"), re.MULTILINE)


@pytest.mark.parametrize("level", [19, 36])
def test_an_api_level_that_the_ndk_lacks(toolchain, sdk, level):
    describe_ndk(sdk / "ndk-bundle")
    with pytest.raises(UsageError, match=f"21 to 35, but android.api_level is {level}"):
        toolchain(f"android.api_level = {level}")


@pytest.mark.parametrize("by", ["auto", "project"])
def test_gcc_needs_an_old_ndk(toolchain, sdk, by):
    with pytest.raises(UsageError, match=r"(?s)NDK 18 has no gcc.*--arm_lang=clang.*r17"):
        toolchain(f'toolchain.by = "{by}"\nandroid.ndk_version = "18"', lang="gcc")
    describe_ndk(sdk / "ndk-bundle", "17.2.4988734")
    found = toolchain(f'toolchain.by = "{by}"', lang="gcc")
    assert found.defines.get("ANDROID_TOOLCHAIN") == ("gcc" if by == "auto" else None)


def test_a_project_that_chooses_is_only_told_where_the_ndk_is(toolchain, sdk, tmp_path):
    assert toolchain('toolchain.file = "standalone.cmake"').files == (tmp_path / "standalone.cmake",)
    with pytest.raises(Unavailable):
        toolchain('toolchain.by = "project"')
    ndk = describe_ndk(sdk / "ndk-bundle")
    found = toolchain('toolchain.by = "project"')
    assert (found.defines, found.env["NDK_ROOT"]) == ({}, str(ndk))
    describe_ndk(tmp_path / "own", "24.0.1")
    for text in ('cmake.defines.ANDROID_NDK = "own"', 'toolchain.file = "own/build/cmake/android.toolchain.cmake"'):
        assert toolchain(text).description == "NDK 24.0.1"


@given(st.tuples(*[st.integers(0, 10**8)] * 3), st.sampled_from(["", "-beta1", "\r"]), st.text())
def test_any_revision_is_read(version, ending, rest):
    text = f"Pkg.BaseRevision = 1.0.0\nPkg.Revision = {'.'.join(map(str, version))}{ending}\n{rest}"
    assert revision(text) == version


def test_an_ndk_that_lists_no_libraries_still_ships_no_c_library(toolchain, sdk):
    (describe_ndk(sdk / "ndk-bundle") / "meta/system_libs.json").unlink()
    found = toolchain(configured=True)
    assert {"libc.so", "libvulkan.so", "libc.so.6", "ld-linux-aarch64.so.1"} <= found.system_libraries
    assert not found.listed_libraries


@pytest.mark.parametrize(
    ("defines", "expected"),
    [
        ({"ANDROID_PLATFORM": "android-21", "ANDROID_STL": "c++_shared"}, (21, "c++_shared")),
        ({"ANDROID_NATIVE_API_LEVEL": "29"}, (29, "c++_static")),
        ({"ANDROID_PLATFORM": "latest", "ANDROID_STL": "gnustl_static"}, (24, "c++_static")),
    ],
)
def test_the_projects_own_defines_say_what_is_built(tmp_path, defines, expected):
    (tmp_path / "doit-cross.toml").touch()
    with Bench(tmp_path).session() as session:
        android = Project(tmp_path).settings_for(Variant("android", "armv8"), session.machine, defines).android
    assert (android.api_level, android.stl) == expected
