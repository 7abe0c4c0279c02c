"""The cmake and ninja stages, where CMake and the build tool alone would wrongly say that all is up to date."""

import os
import shutil
import subprocess

import pytest

from support.cli import Checkout, need
from support.tiny import ALL_PASS, tiny

SHOW = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(show C)
        option(LOUD "" OFF)
        file(READ word.txt WORD)
        string(STRIP "${WORD}" WORD)
        file(GLOB parts parts/*.c)
        add_custom_command(OUTPUT made.h COMMAND ${CMAKE_COMMAND} -E copy ${CMAKE_SOURCE_DIR}/made.in made.h)
        add_executable(show show.c made.h ${parts})
        target_include_directories(show PRIVATE ${CMAKE_BINARY_DIR})
        target_compile_definitions(show PRIVATE WORD="${WORD}" LOUD="${LOUD}" SEEN="$ENV{SEEN}")
        add_executable(extra EXCLUDE_FROM_ALL parts/none.c extra.c)
    """,
    "show.c": """
        #include <stdio.h>
        #include "show.h"
        #include "made.h"
        #ifndef FLAG
        #define FLAG "noflag"
        #endif
        int main(void) { puts("source1 " HEADER " " MADE " " WORD " " LOUD " " FLAG " " SEEN); }
    """,
    "show.h": '#define HEADER "header1"\n',
    "made.in": '#define MADE "made1"\n',
    "word.txt": "word1\n",
    "parts/none.c": "int none;\n",
    "extra.c": "int main(void) { return 0; }\n",
}
NEW_PART = '#include <stdio.h>\n__attribute__((constructor)) static void hello(void) { puts("newpart"); }\n'


@pytest.fixture(scope="module", params=["Ninja", "Unix Makefiles"])
def project(request, tmp_path_factory):
    need("cmake", "ninja", "make", "gcc")
    configuration = f'[default]\narm_os = "host"\n[cmake]\ngenerator = "{request.param}"\n'
    return Checkout(tmp_path_factory.mktemp("building") / "a project ü", SHOW | {"doit-cross.toml": configuration})


def shown(project, *flags, env=None):
    """Build, check that a second run has nothing to do, and return what the program prints."""
    project.doit("build", *flags, env=env)
    assert not project.doit("build", *flags, env=env).ran
    return subprocess.check_output([project.root / "build/host/show"], text=True).split()


def test_edits_under_an_old_mtime_are_built(project):
    assert shown(project) == ["source1", "header1", "made1", "word1", "OFF", "noflag"]
    for file, word in (("show.c", "source"), ("show.h", "header"), ("made.in", "made"), ("word.txt", "word")):
        project.edit(file, f"{word}1", f"{word}2", keep_mtime=True)
        assert f"{word}2" in shown(project)


def test_a_removed_define_or_variable_leaves_no_trace(project):
    assert {"ON", "seen"} < set(shown(project, "--define=LOUD=ON", env={"SEEN": "seen"}))
    assert "flag" in shown(project, env={"CFLAGS": r"-DFLAG=\"flag\""})
    assert shown(project)[-2:] == ["OFF", "noflag"]


def test_a_glob_sees_new_and_removed_files(project):
    project.write({"parts/new.c": NEW_PART})
    assert "newpart" in shown(project)
    (project.root / "parts/new.c").unlink()
    assert "newpart" not in shown(project)


def test_damaged_outputs_and_state_are_made_again(project):
    expected, folder = shown(project), project.root / "build/host"
    for name in ("show", "CMakeFiles/show.dir/show.c.o", "made.h", "CMakeCache.txt"):
        times = (folder / name).stat()
        os.truncate(folder / name, 3)
        os.utime(folder / name, ns=(times.st_atime_ns, times.st_mtime_ns))
    assert shown(project) == expected
    for path in (project.root / ".doit-cross").glob("*/*"):
        if path.is_file():
            path.write_bytes(path.read_bytes()[:-2])
    assert "damaged" in project.doit("build").output
    assert shown(project) == expected


def test_build_single_builds_only_what_is_named(project):
    project.doit("clean", "build")
    project.doit("build_single", "--test_name=extra")
    assert [(project.root / "build/host" / name).exists() for name in ("extra", "show")] == [True, False]
    assert "did you mean extra" in project.doit("build_single", "--test_name=exrta", code=3).output


def test_an_edit_during_the_compile_is_built_next_time(tmp_path):
    editing = '#!/bin/sh\n"$@" || exit\ncase "$*" in *show.c) sed -i s/header1/header2/ "$HEADER";; esac\n'
    project = Checkout(tmp_path / "project", SHOW | {"editing": editing})
    (project.root / "editing").chmod(0o755)
    project.env["HEADER"] = str(project.root / "show.h")
    words = ("build", "--arm_os=host", f"--define=CMAKE_C_COMPILER_LAUNCHER={project.root}/editing")
    project.doit(*words)
    assert "show.h" in project.doit(*words).steps["ninja:host"]["reason"]
    assert "header2" in subprocess.check_output([project.root / "build/host/show"], text=True)


def test_a_compiler_that_changes_in_place_rebuilds_everything(tmp_path):
    files = {
        "cc": '#!/bin/sh\nexec gcc -DFLAG=\\"one\\" "$@"\n',
        "toolchain.cmake": "set(CMAKE_C_COMPILER ${CMAKE_CURRENT_LIST_DIR}/cc)",
        "doit-cross.toml": '[default]\narm_os = "host"\n[toolchain]\nfile = "toolchain.cmake"',
    }
    project = Checkout(tmp_path / "project", SHOW | files)
    (project.root / "cc").chmod(0o755)
    assert "one" in shown(project)
    project.edit("cc", "one", "two", keep_mtime=True)
    assert "two" in shown(project)


def test_a_copied_checkout_builds_its_own_sources(project, tmp_path):
    shown(project)
    copy = Checkout(shutil.copytree(project.root, tmp_path / "copy", symlinks=True))
    shutil.copytree(copy.root, tmp_path / "cleaned", symlinks=True)
    Checkout(tmp_path / "cleaned").doit("clean")
    copy.write({"show.h": '#define HEADER "copied"\n'})
    assert "copied" in shown(copy)
    assert not project.doit("build").ran


def test_a_library_takes_the_place_of_its_link_when_it_loses_its_version(tmp_path):
    need("cmake", "ninja", "gcc")
    lists = "cmake_minimum_required(VERSION 3.20)\nproject(p C)\nadd_library(net SHARED net.c)\n"
    project = Checkout(tmp_path / "project", {"net.c": "int run;", "doit-cross.toml": 'default.arm_os = "host"'})
    for versions, files, links in (
        ("VERSION 1.2 SOVERSION 1", [".so.1.2"], [".so", ".so.1"]),
        ("FOLDER none", [".so"], []),
    ):
        project.write({"CMakeLists.txt": f"{lists}set_target_properties(net PROPERTIES {versions})"})
        project.doit("build")
        found = {path.name.removeprefix("libnet"): path.is_symlink() for path in project.root.glob("build/host/lib*")}
        assert found == dict.fromkeys(files, False) | dict.fromkeys(links, True)


def test_a_matrix_builds_side_by_side_under_one_job_limit(tmp_path):
    need("clang", "arm-linux-gnueabi-gcc", "arm-linux-gnueabihf-gcc", "qemu-arm")
    counting = '#!/bin/sh\necho + >> "$JOBS"\n"$@"; code=$?\necho - >> "$JOBS"\nexit $code\n'
    project = tiny(tmp_path / "project", {"counting": counting})
    (project.root / "counting").chmod(0o755)
    outcome = project.doit(
        "test_arm",
        "--arm_abi=armv8,armv7,armv7hf",
        "--arm_lang=gcc,clang",
        f"--define=CMAKE_C_COMPILER_LAUNCHER={project.root}/counting",
        env={"LITE_BUILD_THREADS": "2", "JOBS": str(tmp_path / "jobs")},
    )
    assert [test["status"] for test in outcome.summary["tests"]] == ["passed"] * 6 * len(ALL_PASS)
    signs = (tmp_path / "jobs").read_text().split()
    assert len(signs) >= 2 * 6 * 4
    assert max(signs[:end].count("+") - signs[:end].count("-") for end in range(len(signs))) <= 2


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_a_header_that_we_removed_is_back_before_a_compile_that_lacks_the_dependency(tmp_path, generator):
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(careless C)
            add_custom_command(OUTPUT stamp COMMAND sh ${CMAKE_SOURCE_DIR}/install.sh COMMAND touch stamp)
            add_custom_target(external ALL DEPENDS stamp)
            add_executable(main main.c)
            target_include_directories(main PRIVATE ${CMAKE_BINARY_DIR})
        """,
        "install.sh": "sleep 1; echo '#define CODE 0' >external.h",
        "main.c": '#include "external.h"\nint main(void) { return CODE; }',
        "doit-cross.toml": f'[cmake]\ngenerator = "{generator}"',
    }
    project = Checkout(tmp_path / "project", files)
    project.doit("build_single", "--test_name=external", "--arm_os=host")
    project.doit("build", "--arm_os=host")
    project.edit("install.sh", "CODE 0", "CODE 1")
    project.edit("main.c", "return", "return 10 +")
    project.doit("build", "--arm_os=host")
    assert subprocess.run([project.root / "build/host/main"], check=False).returncode == 11
