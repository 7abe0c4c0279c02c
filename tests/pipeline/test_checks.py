"""CMake's checks are answered from the last configure only while a clean one would give the same."""

import re
import shutil
import subprocess
import zlib

import pytest

from doit_cross.cmake.checks import Answers
from doit_cross.state.store import Store
from support.cli import Checkout, need

LISTS = """cmake_minimum_required(VERSION 3.20)
project(checked C)
include(CheckCSourceCompiles)
include(CheckIncludeFile)
option(FAST "" OFF)
set(CMAKE_REQUIRED_INCLUDES ${CMAKE_BINARY_DIR}/made/deep ${SDK}/include)
set(CMAKE_REQUIRED_FLAGS -DLEVEL=1)
check_include_file(extra.h INSTALLED)
check_include_file(made.h TOO_EARLY)
file(WRITE ${CMAKE_BINARY_DIR}/made/deep/other.h "")
check_include_file(made.h STILL_TOO_EARLY)
configure_file(made.in made/deep/made.h)
set(CMAKE_REQUIRED_LIBRARIES -L${SDK} -lextra)
check_c_source_compiles("int main(void) { return 0; }" LINKS)
unset(CMAKE_REQUIRED_LIBRARIES)
check_c_source_compiles("int flag[LEVEL - 2], main(void) { }" BROKEN)
check_c_source_compiles("int flag[LEVEL - 2]; int main(void) { }" FLAG)
check_c_source_compiles("int source[-1]; int main(void) { }" SOURCE)
check_c_source_compiles("#include <made.h>\\nint made[MADE]; int main(void) { }" GENERATED)
set(ENV{CPATH} ${CMAKE_SOURCE_DIR}/none)
check_include_file(local.h VARIABLE)
unset(ENV{CPATH})
try_run(EXIT COMPILES ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR}/run.c ARGS ${CMAKE_SOURCE_DIR}/number)
try_compile(STEADY ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR}/run.c COMPILE_DEFINITIONS -v OUTPUT_VARIABLE said)
file(WRITE ${CMAKE_BINARY_DIR}/said "${said}")
configure_file(answers.in answers)
"""
NAMES = "INSTALLED TOO_EARLY STILL_TOO_EARLY LINKS BROKEN FLAG SOURCE GENERATED VARIABLE EXIT CMAKE_SIZEOF_VOID_P"
FILES = {
    "CMakeLists.txt": LISTS,
    "answers.in": " ".join(f"{name}=@{name}@" for name in NAMES.split()),
    "made.in": "#cmakedefine01 FAST\n#define MADE (FAST - 1)\n",
    "run.c": '#include <stdio.h>\nint main(int count, char** words) { return fgetc(fopen(words[1], "r")) - 48; }',
    "number": "3",
    "local/local.h": "",
}


@pytest.mark.parametrize("generator", ["Ninja", "Unix Makefiles"])
def test_kept_answers_equal_those_of_a_clean_configure(tmp_path, generator):
    need("cmake", "ninja", "make", "gcc")
    sdk = tmp_path / "sdk"
    (sdk / "include").mkdir(parents=True)
    toml = f'[default]\narm_os = "host"\n[cmake]\ngenerator = "{generator}"\ndefines.SDK = "{sdk}"'
    project = Checkout(tmp_path / "project", FILES | {"doit-cross.toml": toml})

    def configure():
        """Return the answers that are not "no", and gcc's temporary file, which is a new one whenever gcc runs."""
        assert project.doit("cmake_arm").ran
        answers, said = ((project.root / "build/host" / name).read_text() for name in ("answers", "said"))
        return set(re.findall(r"\w+=\w+", answers)), re.search(r"/cc\w{6}\.s", said)[0]

    first, temporary = configure()
    assert first == {"EXIT=3", "CMAKE_SIZEOF_VOID_P=8"}
    project.edit("CMakeLists.txt", "option(", "set(UNUSED 1)\noption(")
    assert configure() == (first, temporary)

    # Only a check that was answered has looked for this.
    (sdk / "include/extra.h").touch()
    assert configure() == (first | {"INSTALLED=1"}, temporary)

    (sdk / "libextra.a").write_text("!<arch>\n")
    for old, new in (("source[-1]", "source[+1]"), ('"" OFF', '"" ON'), ("/none", "/local")):
        project.edit("CMakeLists.txt", old, new)
    project.edit("number", "3", "4", keep_mtime=True)
    changed = {"INSTALLED=1", "LINKS=1", "SOURCE=1", "GENERATED=1", "VARIABLE=1", "EXIT=4", "CMAKE_SIZEOF_VOID_P=8"}
    assert configure() == (changed, temporary)

    project.edit("CMakeLists.txt", "LEVEL=1", "LEVEL=3")
    project.edit("run.c", "48", "47", keep_mtime=True)
    shutil.rmtree(sdk / "include")
    last, other = configure()
    assert last == changed - {"INSTALLED=1", "EXIT=4"} | {"FLAG=1", "EXIT=5"}
    assert other != temporary
    assert not project.doit("cmake_arm").ran
    subprocess.run(["cmake", "-S", project.root, "-B", tmp_path / "clean", "-G", generator, f"-DSDK={sdk}"], check=True)
    assert (tmp_path / "clean/answers").read_text() == (project.root / "build/host/answers").read_text()


def test_checks_that_cannot_be_answered_from_the_last_run(tmp_path):
    """The launcher stands for a compiler that is killed once, with or without a word."""
    need("cmake", "ninja", "gcc")
    lists = r"""cmake_minimum_required(VERSION 3.20)
        project(checked C)
        include(CheckCSourceRuns)
        check_c_source_runs("#include <unistd.h>\nint main(void) { return access(__FILE__, 0); }" OWN_SOURCE)
        try_compile(BUILT ${CMAKE_BINARY_DIR}/CMakeFiles/CMakeTmp ${CMAKE_SOURCE_DIR}/same same)
        file(GLOB_RECURSE OBJECT RELATIVE ${CMAKE_BINARY_DIR} ${CMAKE_BINARY_DIR}/CMakeFiles/CMakeTmp/*.o)
        try_compile(EDITED ${CMAKE_BINARY_DIR}/CMakeFiles/own ${CMAKE_SOURCE_DIR}/edited edited)
        foreach(name SILENT TERMINATED)
          set(ENV{CMAKE_C_COMPILER_LAUNCHER} "sh;${CMAKE_SOURCE_DIR}/launch;${name}")
          try_compile(${name} ${CMAKE_BINARY_DIR} ${CMAKE_SOURCE_DIR}/same/a.c)
        endforeach()
        file(WRITE ${CMAKE_BINARY_DIR}/answers "${OWN_SOURCE} ${EDITED} ${SILENT} ${TERMINATED} ${OBJECT}")
    """
    launch = """
        name=$1; shift
        [ -z "$CCACHE_KILLED" ] && exec "$@"
        [ $name = SILENT ] || echo "cc: fatal error: Terminated signal terminated program cc1"
        exit 1
    """
    inner = "cmake_minimum_required(VERSION 3.20)\nproject(inner C)\nadd_executable(a a.c)"
    files = {"CMakeLists.txt": lists, "launch": launch, "doit-cross.toml": 'default.arm_os = "host"'}
    for name in ("same", "edited"):
        files |= {f"{name}/CMakeLists.txt": inner, f"{name}/a.c": "int main(void) { return 0; }"}
    project = Checkout(tmp_path / "project", files)
    answers, made = project.root / "build/host/answers", "CMakeFiles/CMakeTmp/CMakeFiles/a.dir/a.c.o"
    project.doit("cmake_arm", env={"CCACHE_KILLED": "1"})  # such a variable is no input
    assert answers.read_text() == f"1 TRUE FALSE FALSE {made}"
    project.edit("edited/a.c", "0", "?", keep_mtime=True)
    project.doit("cmake_arm")
    assert answers.read_text() == f"1 FALSE TRUE TRUE {made}"


def test_a_command_with_an_unseen_input_or_an_effect_elsewhere_runs_again(tmp_path):
    """CMake reads the toolchain file in each check's folder."""
    need("cmake", "ninja", "gcc")
    toolchain = f"""
        get_property(is_check GLOBAL PROPERTY IN_TRY_COMPILE)
        if(is_check)
          execute_process(COMMAND sh -c "echo ran >{tmp_path}/effect")
          execute_process(COMMAND cat {tmp_path}/piped COMMAND tr a-z A-Z OUTPUT_FILE {tmp_path}/upper)
        endif()
    """
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(checked C)\n",
        "tools.cmake": toolchain,
        "doit-cross.toml": '[default]\narm_os = "host"\n[cmake.defines]\nCMAKE_TOOLCHAIN_FILE = "{root}/tools.cmake"',
    }
    project = Checkout(tmp_path / "project", files)
    for word in ("first", "second"):
        (tmp_path / "piped").write_text(word)
        project.doit("cmake_arm")
        assert (tmp_path / "upper").read_text() == word.upper()
        (tmp_path / "effect").unlink()


def test_no_answer_is_kept_that_holds_a_secret(tmp_path):
    need("cmake", "ninja", "gcc")
    lists = """cmake_minimum_required(VERSION 3.20)
        project(checked C)
        include(CheckCSourceCompiles)
        check_c_source_compiles("#error $ENV{API_TOKEN}" IN_OUTPUT)
        check_c_source_compiles("char token[] = \\"$ENV{API_TOKEN}\\"; int main(void) { return 0; }" IN_PROGRAM)
    """
    files = {"CMakeLists.txt": lists, "doit-cross.toml": 'default.arm_os = "host"'}
    project = Checkout(tmp_path / "project", files, {"API_TOKEN": "hunter2hunter2"})
    project.doit("cmake_arm")
    answers = Store(project.root / ".doit-cross", print).read("checks", "host", Answers).commands.values()
    programs = [zlib.decompress(content) for answer in answers for _, _, content in answer.files]
    assert programs
    assert b"hunter2" not in b"".join([*programs, *(answer.output for answer in answers)])
