"""CMake idioms from which a project is drawn.

Each idiom carries a number from a file, variable or link to a test, which passes while the number is even. So a stale
file shows in a verdict, and in the package too. SLOT stands for a name that is unique in the project, and OUTSIDE for
a folder beside the checkout. Idioms of one family make the same file, so swapping them shows what the old one left.
"""

import functools
import subprocess
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

HEAD = """\
cmake_minimum_required(VERSION 3.20)
project(drawn VERSION 1.0 LANGUAGES C)
enable_testing()
set(SRC ${CMAKE_SOURCE_DIR})
set(BIN ${CMAKE_BINARY_DIR})
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${BIN}/ship)
configure_file(readme ship/data/readme COPYONLY)
install(DIRECTORY ${BIN}/ship/data DESTINATION share)
add_executable(reader reader.c)
add_test(NAME always COMMAND reader ${SRC}/readme)
function(program name)
  add_executable(${name} ${name}/main.c ${ARGN})
  target_include_directories(${name} PRIVATE ${BIN}/${name}_made ${name})
  add_test(NAME ${name} COMMAND ${name})
  install(TARGETS ${name})
endfunction()
"""
COMMON_FILES = {
    "readme": "0\n",
    "reader.c": "int open(const char*, int, ...); long read(int, void*, unsigned long);\n"
    "int main(int count, char** words) { char digit = 1; read(open(words[1], 0), &digit, 1); return digit % 2; }\n",
}


@dataclass(frozen=True)
class Link:
    """A symbolic link, in place of a file's content."""

    target: str


@dataclass
class Part:
    """What one idiom adds to the project."""

    cmake: str
    files: dict = field(default_factory=dict)
    env: dict = field(default_factory=dict)
    toml: str = ""
    commit: str = ""
    """The subject that git's last commit must have."""
    generated: str = ""
    """A file that it generates among the sources."""
    always_builds: bool = False
    """Whether it has a rule that Ninja and Make run every time."""


FAMILIES = {}
IDIOMS = {}


def idiom(family):
    def register(function):
        FAMILIES[function.__name__], IDIOMS[function.__name__] = family, function
        return function

    return register


def define(number):
    return f"#define VALUE {number}\n"


def with_header(cmake, files, **more):
    return Part(cmake, {"SLOT/main.c": '#include "value.h"\nint main(void) { return VALUE % 2; }\n', **files}, **more)


def with_definition(cmake, files, **more):
    """The CMake code sets SLOT_VALUE."""
    cmake += "\nprogram(SLOT)\ntarget_compile_definitions(SLOT PRIVATE VALUE=${SLOT_VALUE})"
    return Part(cmake, {"SLOT/main.c": "int main(void) { return VALUE % 2; }\n", **files}, **more)


def with_function(cmake, files, **more):
    return Part(cmake, {"SLOT/main.c": "int value(void);\nint main(void) { return value() % 2; }\n", **files}, **more)


def with_folder(cmake, number, **more):
    """The folder holds a file that is renamed with each change. The test needs it under one of its two names."""
    files = {"SLOT/data/keep": "0", f"SLOT/data/{'odd' if number % 2 else 'even'}": str(number % 10)}
    return Part(f"{cmake}\nadd_test(NAME SLOT COMMAND reader ${{BIN}}/ship/data/SLOT/even)", files, **more)


def with_script(script, files, **more):
    return Part("add_test(NAME SLOT COMMAND sh ${SRC}/SLOT/test.sh ${SRC})", {"SLOT/test.sh": script, **files}, **more)


@functools.cache
def static_library(number):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "value.c").write_text(f"int value(void) {{ return {number}; }}\n")
        subprocess.run(["aarch64-linux-gnu-gcc", "-c", "value.c"], cwd=folder, check=True)
        subprocess.run(["aarch64-linux-gnu-ar", "rcsD", "value.a", "value.o"], cwd=folder, check=True)
        return Path(folder, "value.a").read_bytes()


@idiom("header")
def plain_header(number):
    return with_header("program(SLOT)", {"SLOT/value.h": define(number)})


@idiom("header")
def configured_header(number):
    return with_header(
        "configure_file(SLOT/value.in SLOT_made/value.h)\nprogram(SLOT)", {"SLOT/value.in": define(number)}
    )


@idiom("header")
def written_header(number):
    cmake = 'file(READ SLOT/value.in text)\nfile(WRITE ${BIN}/SLOT_made/value.h "${text}")\nprogram(SLOT)'
    return with_header(cmake, {"SLOT/value.in": define(number)})


@idiom("header")
def generated_header(number):
    cmake = "file(GENERATE OUTPUT SLOT_made/value.h INPUT ${SRC}/SLOT/value.in)\nprogram(SLOT)"
    return with_header(cmake, {"SLOT/value.in": define(number)})


COPY_SCRIPT = {"SLOT/make.sh": 'mkdir -p "$1" && cp "$(dirname "$0")/value.in" "$1/value.h"\n'}


@idiom("header")
def header_from_a_configure_script(number):
    cmake = "execute_process(COMMAND sh ${SRC}/SLOT/make.sh ${BIN}/SLOT_made)\nprogram(SLOT)"
    return with_header(cmake, {"SLOT/value.in": define(number), **COPY_SCRIPT})


def header_from_a_rule(rule, number):
    cmake = f"add_custom_command(OUTPUT ${{BIN}}/SLOT_made/value.h {rule})\nprogram(SLOT ${{BIN}}/SLOT_made/value.h)"
    return with_header(cmake, {"SLOT/value.in": define(number), **COPY_SCRIPT})


@idiom("header")
def rule_with_a_declared_input(number):
    return header_from_a_rule("COMMAND sh ${SRC}/SLOT/make.sh SLOT_made DEPENDS SLOT/value.in", number)


@idiom("header")
def rule_with_an_undeclared_input(number):
    return header_from_a_rule("COMMAND sh ${SRC}/SLOT/make.sh SLOT_made", number)


@idiom("header")
def rule_with_a_relative_input(number):
    rule = "COMMAND ${CMAKE_COMMAND} -E copy value.in ${BIN}/SLOT_made/value.h WORKING_DIRECTORY ${SRC}/SLOT"
    return header_from_a_rule(rule, number)


def header_from_gen_code(number, inputs):
    cmake = "program(SLOT)\ntarget_include_directories(SLOT PRIVATE generated/SLOT)"
    toml = '[gen_code.SLOT]\ncommand = ["sh", "SLOT/make.sh", "generated/SLOT"]\noutputs = "generated/SLOT/value.h"\n'
    files = {"SLOT/value.in": define(number), **COPY_SCRIPT}
    return with_header(cmake, files, toml=toml + inputs, generated="generated/SLOT/value.h")


@idiom("header")
def gen_code_with_a_declared_input(number):
    return header_from_gen_code(number, 'inputs = "SLOT/value.in"')


@idiom("header")
def gen_code_with_an_undeclared_input(number):
    return header_from_gen_code(number, "")


@idiom("header")
def repointed_include_folder(number):
    files = {f"OUTSIDE/SLOT/{each}/value.h": define(each) for each in (0, 1)}
    cmake = "program(SLOT)\ntarget_include_directories(SLOT PRIVATE SLOT/current)"
    return with_header(cmake, files | {"SLOT/current": Link(f"OUTSIDE/SLOT/{number % 2}")})


@idiom("definition")
def found_package(number):
    files = {f"OUTSIDE/SLOT/{each}/SLOTConfig.cmake": f"set(SLOT_VALUE {each})\n" for each in (0, 1)}
    cmake = "find_package(SLOT REQUIRED NO_CMAKE_FIND_ROOT_PATH)"
    return with_definition(cmake, files, env={"SLOT_ROOT": f"OUTSIDE/SLOT/{number % 2}"})


@idiom("definition")
def package_that_appears(number):
    files = {"OUTSIDE/SLOT/new/SLOTExtraConfig.cmake": "\n"} if number % 2 else {}
    cmake = 'find_package(SLOTExtra QUIET PATHS "OUTSIDE/SLOT/new" NO_CMAKE_FIND_ROOT_PATH)'
    return with_definition(cmake + "\nset(SLOT_VALUE ${SLOTExtra_FOUND})", files)


@idiom("definition")
def found_program(number):
    files = {f"OUTSIDE/SLOT/{each}/SLOT-tool": f"#!/bin/sh\nprintf {each}\n" for each in (0, 1)}
    cmake = (
        "find_program(SLOT_TOOL SLOT-tool REQUIRED)\nexecute_process(COMMAND ${SLOT_TOOL} OUTPUT_VARIABLE SLOT_VALUE)"
    )
    return with_definition(cmake, files, env={"PATH": f"OUTSIDE/SLOT/{number % 2}"})


@idiom("definition")
def pc_file(number):
    files = {"OUTSIDE/SLOT/pc/SLOT.pc": f"Name: SLOT\nDescription: a library\nVersion: {number}\n"}
    cmake = "find_package(PkgConfig REQUIRED)\npkg_check_modules(SLOT REQUIRED SLOT)\nset(SLOT_VALUE ${SLOT_VERSION})"
    return with_definition(cmake, files, env={"PKG_CONFIG_PATH": "OUTSIDE/SLOT/pc"})


@idiom("definition")
def variable_of_a_configure_script(number):
    cmake = "execute_process(COMMAND sh ${SRC}/SLOT/ask.sh OUTPUT_VARIABLE SLOT_VALUE)"
    return with_definition(cmake, {"SLOT/ask.sh": 'printf "$SLOT_number"\n'}, env={"SLOT_number": str(number)})


@idiom("definition")
def git_position(number):
    cmake = "execute_process(COMMAND git log -1 --format=format:%s WORKING_DIRECTORY ${SRC} OUTPUT_VARIABLE SLOT_VALUE)"
    return with_definition(cmake, {}, commit=str(number))


@idiom("definition")
def check_of_a_header(number):
    cmake = """include(CheckSymbolExists)
set(CMAKE_REQUIRED_INCLUDES "OUTSIDE/SLOT/include")
check_symbol_exists(ODD value.h SLOT_IS_ODD)
set(SLOT_VALUE 0${SLOT_IS_ODD})"""
    return with_definition(cmake, {"OUTSIDE/SLOT/include/value.h": f"#define {'ODD' if number % 2 else 'EVEN'} 1\n"})


@idiom("function")
def external_project(number):
    cmake = """include(ExternalProject)
ExternalProject_Add(SLOT_inner SOURCE_DIR ${SRC}/SLOT/inner BINARY_DIR ${BIN}/SLOT_inner INSTALL_COMMAND ""
  CMAKE_ARGS -DCMAKE_TOOLCHAIN_FILE=${CMAKE_TOOLCHAIN_FILE} BUILD_BYPRODUCTS ${BIN}/SLOT_inner/libinner.a)
program(SLOT)
add_dependencies(SLOT SLOT_inner)
target_link_libraries(SLOT ${BIN}/SLOT_inner/libinner.a)"""
    inner = "cmake_minimum_required(VERSION 3.20)\nproject(inner C)\nadd_library(inner value.c other.c)\n"
    sources = {"value.c": f"int value(void) {{ return {number}; }}\n", "other.c": "int other;\n"}
    files = {f"SLOT/inner/{name}": text for name, text in (sources | {"CMakeLists.txt": inner}).items()}
    return with_function(cmake, files)


@idiom("function")
def globbed_sources(number):
    files = {f"SLOT/more/{number}.c": f"int value(void) {{ return {number}; }}\n"}
    return with_function("file(GLOB sources SLOT/more/*.c)\nprogram(SLOT ${sources})", files)


@idiom("function")
def incbin(number):
    source = """__asm__(".section .rodata\\nbyte: .incbin \\"value.bin\\"\\n.text");
extern const char byte[] __attribute__((visibility("hidden")));
int value(void) { return byte[0]; }
"""
    cmake = "program(SLOT SLOT/value.c)\ntarget_compile_options(SLOT PRIVATE -Wa,-I${SRC}/SLOT)"
    return with_function(cmake, {"SLOT/value.c": source, "SLOT/value.bin": bytes([number])})


@idiom("function")
def static_library_by_path(number):
    cmake = "program(SLOT)\ntarget_link_libraries(SLOT ${SRC}/SLOT/libvalue.a)"
    return with_function(cmake, {"SLOT/libvalue.a": static_library(number % 2)})


@idiom("function")
def static_library_by_name(number):
    cmake = 'program(SLOT)\ntarget_link_directories(SLOT PRIVATE "OUTSIDE/SLOT")\ntarget_link_libraries(SLOT -lvalue)'
    cmake += "\nset_target_properties(SLOT PROPERTIES SKIP_BUILD_RPATH ON)"
    return with_function(cmake, {"OUTSIDE/SLOT/libvalue.a": static_library(number % 2)})


COPY_FOLDER = "COMMAND ${CMAKE_COMMAND} -E copy_directory ${SRC}/SLOT/data ${BIN}/ship/data/SLOT"


@idiom("folder")
def folder_copied_after_a_build(number):
    return with_folder(f"add_custom_command(TARGET reader POST_BUILD {COPY_FOLDER})", number)


@idiom("folder")
def folder_copied_by_a_target(number):
    return with_folder(f"add_custom_target(SLOT_copy ALL {COPY_FOLDER})", number, always_builds=True)


@idiom("folder")
def folder_copied_by_configure(number):
    return with_folder("file(COPY SLOT/data/ DESTINATION ship/data/SLOT)", number)


@idiom("folder")
def folder_globbed_through_a_link(number):
    return with_folder("file(CREATE_LINK ${SRC}/SLOT/data ${BIN}/SLOT_link SYMBOLIC)\n" + GLOB_AND_COPY, number)


GLOB_AND_COPY = """file(GLOB names RELATIVE ${BIN}/SLOT_link ${BIN}/SLOT_link/*)
foreach(name ${names})
  configure_file(${BIN}/SLOT_link/${name} ship/data/SLOT/${name} COPYONLY)
endforeach()"""


@idiom("test")
def installed_folder(number):
    cmake = "install(DIRECTORY SLOT/data/ DESTINATION SLOT)\nadd_test(NAME SLOT COMMAND reader ${SRC}/SLOT/value)"
    return Part(cmake, {f"SLOT/data/{number}": "data", "SLOT/value": str(number % 10)})


@idiom("test")
def install_script(number):
    cmake = "install(SCRIPT SLOT/install.cmake)\nadd_test(NAME SLOT COMMAND reader ${SRC}/SLOT/value)"
    script = 'file(INSTALL "${CMAKE_CURRENT_LIST_DIR}/value" DESTINATION "${CMAKE_INSTALL_PREFIX}/SLOT")\n'
    return Part(cmake, {"SLOT/install.cmake": script, "SLOT/value": str(number % 10)})


@idiom("test")
def script_with_an_undeclared_input(number):
    return with_script('exit $(($(cat "$1/SLOT/value") % 2))\n', {"SLOT/value": str(number)})


@idiom("test")
def script_that_reads_a_variable(number):
    return with_script("exit $((SLOT_Number % 2))\n", {}, env={"SLOT_Number": str(number)})


@idiom("test")
def script_that_checks_its_own_output(number):
    files = {"SLOT/tool.sh": "true\n" if number % 2 else "echo done >SLOT.out\n"}
    return with_script('sh "$1/SLOT/tool.sh" && test -e SLOT.out\n', files)


@idiom("test")
def fixture(number):
    cmake = """add_test(NAME SLOT_setup COMMAND ${CMAKE_COMMAND} -E copy ${SRC}/SLOT/value ${BIN}/SLOT.prepared)
add_test(NAME SLOT COMMAND reader SLOT.prepared)
set_tests_properties(SLOT_setup PROPERTIES FIXTURES_SETUP SLOT)
set_tests_properties(SLOT PROPERTIES FIXTURES_REQUIRED SLOT)"""
    return Part(cmake, {"SLOT/value": str(number % 10)})


@idiom("test")
def golden_file_with_an_update_target(number):
    """The user edits by hand a file that a target outside `all` can generate."""
    cmake = """add_custom_command(OUTPUT ${SRC}/SLOT/golden COMMAND cp ${SRC}/SLOT/input ${SRC}/SLOT/golden
                   DEPENDS SLOT/input)
add_custom_target(SLOT_update DEPENDS ${SRC}/SLOT/golden)
add_test(NAME SLOT COMMAND reader ${SRC}/SLOT/golden)"""
    return Part(cmake, {"SLOT/input": f"input {number}", "SLOT/golden": f"{number % 10} by hand"})
