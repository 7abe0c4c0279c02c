"""The product with all that is Linux's switched off, as on a Mac. The compilers and build tools are still Linux's."""

import os
import re
import signal
import subprocess
import tarfile
from pathlib import Path

import pytest

from support.cli import BIN, REPOSITORY, Checkout, need
from support.devices import adb_server, phone, start_phone, wait_until  # noqa: F401
from support.http import Server
from support.ndk import make_ndk
from support.sources import tarball

MAC = {"PYTHONPATH": str(Path(__file__).with_name("as_on_a_mac"))}
HEAD = "cmake_minimum_required(VERSION 3.20)\nproject(app VERSION 1.0 LANGUAGES C)\nenable_testing()\n"
PLAIN = {
    "CMakeLists.txt": HEAD + "add_executable(app main.c)\nadd_test(NAME app COMMAND app)\ninstall(TARGETS app)\n",
    "main.c": """
        #include <stdio.h>
        #include "result.h"
        int main(void) { for (int each; (each = getchar()) != EOF;) putchar(each + 1); return RESULT; }
    """,
    "result.h": "#define RESULT 0\n",
}
# A generator feeds a library with a command of its own, and another generator feeds the program that links it.
LAYERED = {
    "CMakeLists.txt": HEAD
    + """
file(READ version.txt VERSION)
file(GLOB parts parts/*.c)
set(HERE ${CMAKE_SOURCE_DIR})
add_subdirectory(lib)
add_custom_command(OUTPUT top.h COMMAND sh ${HERE}/generate.sh ${HERE} TOP top.h VERBATIM)
add_executable(app main.c top.h ${parts})
target_compile_definitions(app PRIVATE VERSION=${VERSION})
target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})
target_link_directories(app PRIVATE prebuilt)
target_link_libraries(app low -lvendor)
""",
    "lib/CMakeLists.txt": """
        add_custom_command(OUTPUT low.h also.h COMMAND sh ${HERE}/generate.sh ${HERE} LOW low.h also.h loose.h VERBATIM)
        add_library(low SHARED low.c low.h also.h)
        set_target_properties(low PROPERTIES VERSION 1.2 SOVERSION 1)
        target_include_directories(low PRIVATE ${CMAKE_CURRENT_BINARY_DIR})
        add_custom_command(TARGET low POST_BUILD COMMAND cp -R ${HERE}/data ${CMAKE_BINARY_DIR})
    """,
    "generate.sh": 'value=$(cat "$1/$2.txt") name=$2; shift 2; for each; do echo "#define $name $value" >$each; done',
    "lib/low.c": '#include "low.h"\n#include "also.h"\n#include "loose.h"\nint low(void) { return LOW; }\n',
    "main.c": """
        #include <stdio.h>
        #include "top.h"
        #include "with space.h"
        int low(void), vendor(void);
        int main(void) { printf("%d%d%d%d%d", LOW_FIRST, low(), TOP, VERSION, vendor()); }
    """,
    "with space.h": "#define LOW_FIRST 1\n",
    "parts/one.c": "int one;\n",
    **dict.fromkeys(("LOW.txt", "TOP.txt", "version.txt", "data/kept", "data/dropped"), "1"),
}


def on_a_mac(tmp_path, files, toml=""):
    need("cmake", "ninja", "make", "gcc", "ps")
    return Checkout(tmp_path / "p", {**files, "doit-cross.toml": toml}, env=MAC)


def compiled_by(project, *words, **options):
    """Run doit, and return the outcome and the sources that were compiled."""

    def objects():
        return {(path.stem, path.stat().st_mtime_ns) for path in project.root.glob("build/*/**/*.dir/**/*.o")}

    before, outcome = objects(), project.doit(*words, **options)
    return outcome, {name for name, _ in objects() - before}


def write_vendor_library(project, value):
    project.write({"prebuilt/vendor.c": f"int vendor(void) {{ return {value}; }}"})
    script = "gcc -c vendor.c && ar rcs libvendor.a vendor.o && touch -t 200101010000 libvendor.a"
    subprocess.run(["sh", "-c", script], cwd=project.root / "prebuilt", check=True)


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_only_what_an_edit_affects_is_compiled(tmp_path, generator):
    project = on_a_mac(tmp_path, LAYERED, f'default.arm_os = "host"\ncmake.generator = "{generator}"')
    folder = project.root / "build/host"
    write_vendor_library(project, 1)

    def build():
        outcome, compiled = compiled_by(project, "build")
        printed = subprocess.run([folder / "app"], capture_output=True, text=True, check=True).stdout
        return printed, compiled, "cmake:host" in outcome.ran

    assert build() == ("11111", {"low.c", "main.c", "one.c"}, True)
    linked = (folder / "app").stat().st_mtime_ns
    assert build() == ("11111", set(), False)
    assert (folder / "app").stat().st_mtime_ns == linked

    project.edit("with space.h", "1", "2", keep_mtime=True)
    (project.root / "data/dropped").unlink()
    assert build() == ("21111", {"main.c"}, False)
    assert os.listdir(folder / "data") == ["kept"]

    project.edit("LOW.txt", "1", "3", keep_mtime=True)
    write_vendor_library(project, 4)
    assert build() == ("23114", {"low.c"}, False)

    project.edit("version.txt", "1", "5", keep_mtime=True)
    assert build() == ("23154", {"main.c", "one.c"}, True)
    project.write({"parts/two.c": "int two;\n"})
    assert build() == ("23154", {"two.c"}, True)

    project.env = {}  # what was only declared is not trusted once it can be watched
    assert build() == ("23154", {"low.c", "main.c", "one.c", "two.c"}, True)
    assert not project.doit("build").ran


def test_downloads_and_external_projects_are_kept_and_a_configure_script_is_repeated(tmp_path):
    files = {
        "sub/CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(sub C)\nadd_library(sub sub.c)",
        "sub/sub.c": "int one;",
        "script.sh": 'cat in.txt >"$1"',
        "in.txt": "1",
    }
    with Server() as server:
        url = server.offer("dep.tar.gz", tarball({"dep/CMakeLists.txt": "", "dep/file": "text"}))
        lists = f"""
            include(FetchContent)
            include(ExternalProject)
            FetchContent_Declare(dep URL {url})
            FetchContent_MakeAvailable(dep)
            ExternalProject_Add(sub SOURCE_DIR ${{CMAKE_SOURCE_DIR}}/sub INSTALL_COMMAND "")
            execute_process(COMMAND sh script.sh ${{CMAKE_BINARY_DIR}}/out WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}})
        """
        project = on_a_mac(tmp_path, {**files, "CMakeLists.txt": HEAD + lists}, 'default.arm_os = "host"')
        assert compiled_by(project, "build")[1] == {"sub.c"}
    project.edit("in.txt", "1", "2", keep_mtime=True)
    outcome, compiled = compiled_by(project, "build")
    assert "script.sh, which CMake runs, cannot be watched" in outcome.steps["cmake:host"]["reason"]
    assert (compiled, (project.root / "build/host/out").read_text()) == (set(), "2")
    project.edit("sub/sub.c", "one", "two")
    assert compiled_by(project, "build")[1] == {"sub.c"}


def test_android_is_built_tested_and_published(tmp_path, phone):  # noqa: F811
    toml = f"""
        default.arm_os = "android"
        android.ndk = "{make_ndk(tmp_path / "ndk")}"
        cmake.defines.CMAKE_BUILD_TYPE = "Release"
    """
    project = on_a_mac(tmp_path, PLAIN, toml)
    assert project.doit("test_arm", "publish").tests["app"]["device"] == phone.spec
    with tarfile.open(next(project.root.glob("dist/*.tar.gz"))) as package:
        assert any(name.endswith("/bin/app") for name in package.getnames())
    again = project.doit("test_arm", "publish")
    assert (again.ran, again.tests_run) == (set(), set())

    argv, env = [BIN / "doit", "exec", "--program=app"], os.environ | MAC
    done = subprocess.run(argv, cwd=project.root, env=env, input=b"HAL", capture_output=True, check=True)
    assert done.stdout == b"IBM"

    project.edit("result.h", "0", "1", keep_mtime=True)
    project.edit("CMakeLists.txt", "install(", "add_test(NAME script COMMAND touch ${CMAKE_SOURCE_DIR}/ran)\ninstall(")
    outcome = project.doit("test_arm", code=2)
    assert outcome.verdicts == {"app": "failed", "script": "not_run"}
    assert "use a Linux host" in outcome.output and not (project.root / "ran").exists()


def test_tests_on_this_host_run_every_time(tmp_path):
    project = on_a_mac(tmp_path, PLAIN)
    project.doit("test_server")
    again = project.doit("test_server")
    assert (again.verdicts, again.tests_run) == ({"app": "passed"}, {"app"})
    assert again.statuses["cmake:host"] == again.statuses["ninja:host"] == "fresh"


@pytest.mark.parametrize(
    ("words", "remedy"),
    [
        ("test_arm", "use a phone or board"),
        ("exec --program=app --device=qemu:cortex-a53", "use a phone or board"),
        ("bench --program=app --arm_os=host", "use a phone or board"),
        ("publish --arm_os=host", "--arm_os"),
    ],
)
def test_what_needs_linux_is_refused_before_anything_is_built(tmp_path, words, remedy):
    project = on_a_mac(tmp_path, PLAIN)
    output = project.doit(*words.split(), code=2).output
    assert "needs Linux, and this is macOS" in output and remedy in output
    assert not (project.root / "build").exists()


def test_doctor_names_the_limits_and_its_advice_fits(tmp_path):
    project = on_a_mac(tmp_path, PLAIN, "ccache.enabled = true")
    output = project.doit("doctor", code=2, env={"PATH": str(BIN)}).output
    for advice in ("brew install ninja", "brew install ccache", "--arm_os=android", "macOS has no qemu", "a script"):
        assert advice in output
    assert "apt-get" not in output
    assert "cmake:armlinux.armv8.gcc" in project.doit("test_arm", "--dry-run").statuses


def test_sigterm_reaches_the_command_of_a_users_task(tmp_path):
    project = on_a_mac(tmp_path, PLAIN)
    command = "trap 'touch ended; exit' TERM; touch begun; while sleep 0.1; do :; done; touch ended"
    with (project.root / "dodo.py").open("a") as dodo:
        dodo.write(f"def task_wait():\n    return {{'actions': [{command!r}]}}\n")
    with project.start("wait") as process:
        wait_until((project.root / "begun").exists)
        process.send_signal(signal.SIGTERM)
        assert process.wait() == 143
    assert (project.root / "ended").exists()


def test_only_one_module_gives_advice_for_debian():
    sources = (path for top in ("tasks", "plugins") for path in (REPOSITORY / top).rglob("*.py"))
    assert [path.name for path in sources if re.search(r"apt(-get)? install", path.read_text())] == ["advice.py"]
