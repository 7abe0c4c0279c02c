"""What an unmodified project needs of an Android build: its prebuilt libraries, true checks and its own commands."""

import os
import shutil
import subprocess
import zipfile
from types import SimpleNamespace

import pytest

from doit_cross.devices.compiler import variant_compiler
from doit_cross.model.variant import Variant
from support.cli import Checkout, need
from support.devices import adb_server, phone, start_phone  # noqa: F401
from support.ndk import PREBUILT, make_ndk
from support.releases import read_tar, readelf

ANDROID, VARIANT = "--arm_os=android", "android.armv8.clang"
HEAD = "cmake_minimum_required(VERSION 3.18)\nproject(app VERSION 1.0 LANGUAGES C)\nenable_testing()\n"


@pytest.fixture(scope="module")
def ndk(tmp_path_factory):
    return make_ndk(tmp_path_factory.mktemp("ndk"))


@pytest.fixture
def project(tmp_path, ndk):
    return lambda files: Checkout(tmp_path / "a project", files, env={"ANDROID_NDK_ROOT": str(ndk)})


@pytest.fixture
def prebuild(tmp_path, ndk):
    """Build a vendor's library, whose one function returns an expression."""

    def build(path, function, value, *flags):
        path = tmp_path / "a project" / path
        path.parent.mkdir(parents=True, exist_ok=True)
        source = f"int near(void), far(void), deep(void); int {function}(void) {{ return {value}; }}"
        options = ("--target=aarch64-linux-android24", "-shared", f"-Wl,-z,max-page-size=16384,-soname,{path.name}")
        argv = [ndk / PREBUILT / "bin/clang", *options, "-xc", "-", "-xnone", *flags, "-o", path]
        subprocess.run(argv, input=source.encode(), check=True)
        return path

    return build


PREBUILT_RULES = """
    add_library(far SHARED IMPORTED)
    set_target_properties(far PROPERTIES IMPORTED_LOCATION "${CMAKE_SOURCE_DIR}/elsewhere/libfar.so")
    add_library(vendor SHARED IMPORTED)
    set_target_properties(vendor PROPERTIES IMPORTED_LOCATION "${CMAKE_SOURCE_DIR}/vendor/libvendor.so"
                          IMPORTED_LINK_DEPENDENT_LIBRARIES far)
    add_library(engine SHARED engine.c)
    target_link_libraries(engine PRIVATE vendor)
    install(TARGETS engine)
    add_subdirectory(tests)
"""
PREBUILT_TESTS = """
    add_executable(through_engine main.c)
    target_compile_definitions(through_engine PRIVATE CALL=engine EXPECTED=111)
    target_link_libraries(through_engine engine)
    add_test(NAME through_engine COMMAND through_engine)

    add_executable(by_name main.c)
    target_compile_definitions(by_name PRIVATE CALL=vendor EXPECTED=7)
    target_link_directories(by_name PRIVATE ../other)
    target_link_libraries(by_name -lvendor)
    add_test(NAME by_name COMMAND by_name)
"""


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_prebuilt_libraries_and_theirs_reach_the_device_and_the_package(project, prebuild, phone, generator):  # noqa: F811
    """One lies beside its user, one is known to CMake, one is on a RUNPATH, and two share a name."""
    deep = prebuild("vendor/private/libdeep.so", "deep", 100)
    near = prebuild("vendor/libnear.so", "near", "1 + deep()", deep, "-Wl,-rpath,$ORIGIN/private")
    far = prebuild("elsewhere/libfar.so", "far", 10)
    prebuild("vendor/libvendor.so", "vendor", "near() + far()", near, far)
    prebuild("other/libvendor.so", "vendor", 7)
    checkout = project(
        {
            "CMakeLists.txt": HEAD + PREBUILT_RULES,
            "engine.c": "int vendor(void); int engine(void) { return vendor(); }",
            "tests/CMakeLists.txt": PREBUILT_TESTS,
            "tests/main.c": "int CALL(void); int main(void) { return CALL() != EXPECTED; }",
            "doit-cross.toml": f'cmake.generator = "{generator}"',
        }
    )
    words = ("test_arm", ANDROID, f"--device={phone.spec}")
    assert checkout.doit(*words, "publish").verdicts == {"through_engine": "passed", "by_name": "passed"}
    assert "PATH" not in readelf("-d", checkout.root / f"build/{VARIANT}/libengine.so")
    packed = read_tar(checkout.root / f"dist/app-1.0-{VARIANT}.tar.gz")
    libraries = {f"lib/lib{name}.so" for name in ("engine", "vendor", "near", "far", "deep")}
    assert packed.keys() == {"manifest.json", *libraries}

    prebuild("vendor/private/libdeep.so", "deep", 200)
    assert checkout.doit(*words, code=1).verdicts == {"through_engine": "failed", "by_name": "passed"}


def test_a_stub_of_a_devices_own_library_stays_behind(project, prebuild, phone):  # noqa: F811
    for name in ("libOpenCL.so", "libcamera.so", "libvendor.so"):
        prebuild(f"stubs/{name}", "vendor", 0)
    rules = """
        add_executable(tool main.c)
        target_link_directories(tool PRIVATE stubs)
        target_link_libraries(tool vendor OpenCL camera)
        add_test(NAME tool COMMAND tool)
        install(TARGETS tool)
    """
    config = 'audit.system_libraries = ["libcamera.so", "libOpenCL.so"]'
    checkout = project({"CMakeLists.txt": HEAD + rules, "main.c": "int main(void) {}", "doit-cross.toml": config})
    checkout.doit("publish", ANDROID)
    packed = read_tar(checkout.root / f"dist/app-1.0-{VARIANT}.tar.gz")
    assert packed.keys() == {"manifest.json", "bin/tool", "lib/libvendor.so"}
    checkout.write({"doit-cross.toml": ""})  # a driver is left behind unasked
    outcome = checkout.doit("test_arm", ANDROID, f"--device={phone.spec}", code=1)
    assert "libOpenCL.so" in (checkout.root / outcome.tests["tool"]["log"]).read_text()


def test_a_versioned_library_of_the_project_is_found_without_a_runpath_and_not_packed_unasked(project):
    rules = """
        set(CMAKE_SKIP_RPATH ON)
        add_library(engine SHARED engine.c)
        set_target_properties(engine PROPERTIES VERSION 1.2.3 SOVERSION 1 LIBRARY_OUTPUT_DIRECTORY lib)
        add_executable(tool main.c)
        target_link_libraries(tool engine)
        add_test(NAME tool COMMAND tool)
        install(TARGETS tool)
    """
    sources = {"engine.c": "int engine(void) { return 0; }", "main.c": "int engine(); int main() { return engine(); }"}
    checkout = project({"CMakeLists.txt": HEAD + rules, **sources})
    assert checkout.doit("test_arm").verdicts == {"tool": "passed"}
    assert "it needs libengine.so.1" in checkout.doit("publish", code=1).output


RUN_CHECK = """
    include(CheckCSourceRuns)
    check_c_source_runs("int main(void) { return 0; }" RUNS)
    file(WRITE "${CMAKE_BINARY_DIR}/answer" "${RUNS}")
"""


def test_try_run_gets_cmakes_own_error_or_the_projects_answer(project):
    checkout = project({"CMakeLists.txt": HEAD + RUN_CHECK})
    output = checkout.doit("cmake_arm", ANDROID, code=1).output
    assert 'RUNS_EXITCODE = "0" and RUNS_EXITCODE__TRYRUN_OUTPUT = ""' in output
    checkout.write({"doit-cross.toml": 'cmake.defines = { RUNS_EXITCODE = "0", RUNS_EXITCODE__TRYRUN_OUTPUT = "" }'})
    checkout.doit("cmake_arm", ANDROID)
    assert (checkout.root / f"build/{VARIANT}/answer").read_text() == "1"

    preset = 'set(RUNS_EXITCODE 0 CACHE STRING "")\nset(RUNS_EXITCODE__TRYRUN_OUTPUT "" CACHE STRING "")'
    checkout.write({"CMakeLists.txt": HEAD + preset + RUN_CHECK, "doit-cross.toml": ""})
    checkout.doit("cmake_arm", ANDROID)
    assert (checkout.root / f"build/{VARIANT}/answer").read_text() == "1"


def test_try_run_for_linux_gets_a_true_answer_from_qemu_and_none_without_it(project, tmp_path):
    need("qemu-aarch64")
    checkout = project({"CMakeLists.txt": HEAD + RUN_CHECK})
    checkout.doit("cmake_arm")
    assert (checkout.root / "build/armlinux.armv8.gcc/answer").read_text() == "1"
    (tmp_path / "bin").mkdir()
    for name in ("cmake", "ninja", "aarch64-linux-gnu-gcc", "aarch64-linux-gnu-g++", "aarch64-linux-gnu-ld"):
        (tmp_path / "bin" / name).symlink_to(shutil.which(name))
    assert "RUNS_EXITCODE" in checkout.doit("cmake_arm", code=1, env={"PATH": str(tmp_path / "bin")}).output


def test_a_custom_command_that_names_a_target_runs_the_hosts_program(project):
    rules = """
        add_executable(generate main.c)
        add_custom_command(OUTPUT made.txt COMMAND generate > made.txt)
        add_custom_target(made ALL DEPENDS made.txt)
    """
    files = {"CMakeLists.txt": HEAD + rules, "main.c": "int main(void) {}", "bin/generate": "#!/bin/sh\necho host"}
    checkout = project(files)
    (checkout.root / "bin/generate").chmod(0o755)
    checkout.doit("build_arm", ANDROID, env={"PATH": f"{checkout.root}/bin:{os.environ['PATH']}"})
    assert (checkout.root / f"build/{VARIANT}/made.txt").read_text() == "host\n"


@pytest.mark.parametrize(
    ("config", "alignment"),
    [
        ("", "0x4000"),
        ('toolchain.by = "variables"', "0x4000"),
        ("cmake.defines.ANDROID_SUPPORT_FLEXIBLE_PAGE_SIZES = false", "0x1000"),
    ],
)
def test_r27_aligns_for_16_kb_pages_and_keeps_the_page_size_macro(project, config, alignment):
    source = "#ifdef __BIONIC_NO_PAGE_SIZE_MACRO\n#error\n#endif\nint counter = 1;"
    checkout = project({"CMakeLists.txt": HEAD + "add_library(a SHARED a.c)", "a.c": source, "doit-cross.toml": config})
    checkout.doit("build_arm", ANDROID)
    segments = readelf("-l", checkout.root / f"build/{VARIANT}/liba.so")
    assert {line.split()[-1] for line in segments.splitlines() if " LOAD " in line} == {alignment}
    assert "GNU_RELRO" in segments


MODULE = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.18)
        project(demo C)
        add_library(core MODULE core.c)
        target_include_directories(core PRIVATE ${Python_INCLUDE_DIR})
        target_link_libraries(core ${Python_LIBRARY})
    """,
    "core.c": """
        #define Py_LIMITED_API 0x03090000
        #include <Python.h>
        PyObject *PyInit__core(void) { return PyErr_Occurred() ? PyExc_TypeError : NULL; }
    """,
    "python/demo/__init__.py": "",
    "python/setup.py": """
        from setuptools import setup
        setup(name="demo", version="1.0", packages=["demo"], package_data={"demo": ["*.so"]})
    """,
}
WHEEL = '[plugins.wheel]\nproject = "python"\nfiles = { "demo/_core.so" = "core" }\nruntimes = "demo"\n'


def needs_of_module(checkout, tag):
    with zipfile.ZipFile(checkout.root / f"dist/demo-1.0-{tag}.whl") as wheel:
        assert [name for name in wheel.namelist() if ".so" in name] == ["demo/_core.so"]
        return readelf("-d", wheel.extract("demo/_core.so", checkout.root.parent))


def test_a_wheel_for_the_stable_abi_links_to_libpython3(project):
    checkout = project(MODULE | {"doit-cross.toml": WHEEL + 'stable_abi = "3.9"'})
    checkout.doit("build_wheel", ANDROID, "--arm_abi=armv8,armv7")
    for abi in ("arm64_v8a", "armeabi_v7a"):
        assert "[libpython3.so]" in needs_of_module(checkout, f"cp39-abi3-android_24_{abi}")


def test_a_wheel_links_to_the_targets_libpython_and_leaves_it_out(project, prebuild):
    prebuild("prefix/lib/libpython3.13.so", "Py_IsInitialized", 1)
    files = {
        "core.c": "#include <Python.h>\nint PyInit__core(void) { return Py_IsInitialized(); }",
        "prefix/include/python3.13/Python.h": "int Py_IsInitialized(void);",
        "doit-cross.toml": WHEEL + 'target_prefix = "prefix"\ntarget_version = "3.13"',
    }
    checkout = project(MODULE | files)
    checkout.doit("build_wheel", ANDROID)
    assert "[libpython3.13.so]" in needs_of_module(checkout, "cp313-cp313-android_24_arm64_v8a")


OWN_NAMES = """
    add_library(z SHARED z.c)
    add_executable(tool main.c)
    target_link_libraries(tool z ${CMAKE_SOURCE_DIR}/vendor/libsync.so)
    add_test(NAME tool COMMAND tool)
    add_executable(with_stub asan.c)
    target_link_libraries(with_stub ${CMAKE_SOURCE_DIR}/vendor/liblog.so)
    add_executable(with_asan asan.c)
    add_test(NAME with_asan COMMAND with_asan)
    install(TARGETS tool with_stub)
"""


@pytest.fixture
def own_names(project, prebuild):
    prebuild("vendor/libsync.so", "near", 2)
    prebuild("vendor/liblog.so", "far", 0, "-nostdlib")
    files = {
        "CMakeLists.txt": HEAD + OWN_NAMES,
        "z.c": "int deflate(void) { return 1; }",
        "main.c": "int deflate(void), near(void); int main(void) { return deflate() + near() != 3; }",
        "asan.c": '#include <stdlib.h>\nint main(void) { return getenv("__asan_init") || !getenv("LSAN_OPTIONS"); }',
    }
    return project(files)


def test_a_library_with_the_name_of_a_system_library_is_pushed_and_packed_but_a_stub_is_not(own_names, phone, tmp_path):  # noqa: F811
    words, env = ("test_arm", ANDROID, f"--device={phone.spec}"), {"DOIT_CROSS_CACHE": str(tmp_path / "cache")}
    outcome = own_names.doit(*words, "publish", env=env)
    assert outcome.verdicts == {"tool": "passed", "with_asan": "passed"}
    assert f"leak checks are switched off on {phone.spec}: the NDK's runtime has none" in outcome.output
    packed = read_tar(own_names.root / f"dist/app-1.0-{VARIANT}.tar.gz")
    assert packed.keys() == {"manifest.json", "bin/tool", "bin/with_stub", "lib/libz.so", "lib/libsync.so"}

    ours = [path for path in tmp_path.glob("cache/programs/*/[!.]*") if "AArch64" in readelf("-h", path)]
    alignments = [{line.split()[-1] for line in readelf("-l", path).splitlines() if " LOAD " in line} for path in ours]
    assert alignments == [{"0x4000"}] * 2  # the agent and the library

    own_names.edit("z.c", "1", "0")
    assert own_names.doit(*words, code=1, env=env).verdicts["tool"] == "failed"


def test_our_code_needs_no_cxx_runtime_in_a_project_without_c(tmp_path):
    """The NDK's C++ driver links to libc++_shared.so, which a project with the static runtime never sends."""
    ndk = make_ndk(tmp_path / "ndk")
    driver, runtime = ndk / PREBUILT / "bin/clang++", ndk / PREBUILT / "sysroot/usr/lib/aarch64-linux-android"
    links = f'case " $* " in *" -c "* | *" -nostdlib++ "*) ;; *) set -- -Wl,{runtime}/libc++_shared.so "$@" ;; esac\n'
    driver.write_text(driver.read_text().replace("\n", f"\n{links}", 1))
    files = {"CMakeLists.txt": HEAD.replace("LANGUAGES C", "LANGUAGES CXX")}
    checkout = Checkout(tmp_path / "app", files, env={"ANDROID_NDK_ROOT": str(ndk)})
    checkout.doit("cmake_arm", ANDROID)
    folder, settings = checkout.root / "build" / VARIANT, SimpleNamespace(cmake=SimpleNamespace(env={}))
    ours = variant_compiler(
        SimpleNamespace(folder=folder, variant=Variant("android", "armv8", "clang"), settings=settings)
    )

    def needed(*compiler):
        subprocess.run([*compiler, "-shared", "-xc", "/dev/null", "-o", tmp_path / "lib.so"], check=True)
        return readelf("-d", tmp_path / "lib.so")

    assert "libc++_shared.so" in needed(driver, "--target=aarch64-linux-android24")
    assert "libc++_shared.so" not in needed(*ours.argv)
