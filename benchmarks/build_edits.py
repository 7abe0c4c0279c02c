"""Edits that CMake and Ninja get over quickly: a line in a CMakeLists.txt, and a source of an ExternalProject."""

import functools
import random
from collections.abc import Callable
from pathlib import Path

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed, timed_doit, times

_COLUMNS = ["Scenario", "CMake and Ninja", "doit-cross", "Ratio"]
_HEAD = "cmake_minimum_required(VERSION 3.20)\nproject(workload C)\n"
_HEADERS = "stdio stdlib string unistd fcntl errno signal time math limits stdint dlfcn poll pthread locale io windows"
_FUNCTIONS = "open read mmap fork strdup strndup snprintf asprintf getline setenv uselocale strlcpy arc4random stricmp"
_TYPES = ("int", "long", "long long", "short", "size_t", "void *", "double", "int64_t")
_FLAGS = ("-Wall", "-Wextra", "-Wshadow", "-fno-common", "-fvisibility=hidden", "-mavx2")
_CHECKS = 60
_EXTERNAL = """include(ExternalProject)
ExternalProject_Add(inner SOURCE_DIR ${CMAKE_SOURCE_DIR}/inner INSTALL_DIR ${CMAKE_BINARY_DIR}/prefix BUILD_ALWAYS ON
  CMAKE_ARGS -DCMAKE_INSTALL_PREFIX=<INSTALL_DIR> %s BUILD_BYPRODUCTS ${CMAKE_BINARY_DIR}/prefix/lib/libinner.a)
add_executable(app app.c)
add_dependencies(app inner)
target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR}/prefix/include)
target_link_libraries(app ${CMAKE_BINARY_DIR}/prefix/lib/libinner.a)
"""


def with_checks(root: Path) -> Path:
    """A program whose configure asks about headers, functions, types and flags. Some answers are no."""
    checks = [f"check_include_file({name}.h HAVE_#)" for name in _HEADERS.split()]
    checks += (f"check_function_exists({name} HAVE_#)" for name in _FUNCTIONS.split())
    checks += (f'check_type_size("{name}" HAVE_#)' for name in _TYPES)
    checks += (f"check_c_compiler_flag({flag} HAVE_#)" for flag in _FLAGS)
    while len(checks) < _CHECKS:
        checks.append(f'check_c_source_compiles("int main(void) {{ return {len(checks)}; }}" HAVE_#)')
    modules = ("IncludeFile", "FunctionExists", "TypeSize", "CCompilerFlag", "CSourceCompiles")
    lines = [_HEAD, *(f"include(Check{name})" for name in modules)]
    lines += (check.replace("#", str(number)) for number, check in enumerate(checks))
    lines += ["configure_file(config.in config.h)", "add_executable(app app.c)"]
    lines.append("target_include_directories(app PRIVATE ${CMAKE_BINARY_DIR})\n")
    files = {
        "CMakeLists.txt": "\n".join(lines),
        "config.in": "".join(f"#cmakedefine HAVE_{number}\n" for number in range(_CHECKS)),
        "app.c": '#include "config.h"\nint main(void) { return 0; }\n',
    }
    return projects.write(root, files)


def with_external_project(root: Path, count: int = 150) -> Path:
    """A program that links the library of an ExternalProject, and includes its installed header."""
    (root / "inner").mkdir(parents=True)
    text = '#include <stdio.h>\n#include "inner.h"\nint f{0}(const char* s) {{ return puts(s) * {0}; }}\n'
    files = {f"inner/f{number}.c": text.format(number) for number in range(count)}
    library = f"add_library(inner {' '.join(Path(name).name for name in files)})\n"
    files["inner/CMakeLists.txt"] = f"{_HEAD}{library}install(TARGETS inner)\ninstall(FILES inner.h TYPE INCLUDE)\n"
    files["inner/inner.h"] = "int f7(const char*);\n"
    files["app.c"] = '#include <inner.h>\nint main(void) { return f7(""); }\n'
    return projects.write(root, files | {"CMakeLists.txt": _HEAD + _EXTERNAL % " ".join(projects.CROSS)})


def checks(bench: Bench) -> str:
    samples = _after_edits(bench, with_checks, "CMakeLists.txt", "set(UNUSED_{} 1)\n")
    return table(_COLUMNS, [_row(f"a line added to a CMakeLists.txt with {_CHECKS} checks", *samples)])


def external(bench: Bench) -> str:
    samples = _after_edits(bench, with_external_project, "inner/f7.c", "int added_{};\n")
    (log,) = (bench.folder / "ours/.doit-cross/logs").glob("ninja.*.log")
    compiles = log.read_text().count("Building C object")
    return table(
        [*_COLUMNS, "Compiles"], [[*_row("one of 150 sources edited in an ExternalProject", *samples), compiles]]
    )


def _after_edits(bench: Bench, make: Callable[[Path], Path], edited: str, line: str) -> list[Sample]:
    theirs, ours = (make(bench.folder / name) for name in ("theirs", "ours"))
    timed(["cmake", "-B", "build", "-G", "Ninja", *projects.CROSS], theirs)

    def after_edit(root: Path) -> Sample:
        with (root / edited).open("a") as file:
            file.write(line.format(random.randrange(1 << 30)))
        return timed_doit(["build_arm"], root) if root == ours else timed(["ninja", "-C", "build"], root)

    runs = [functools.partial(after_edit, root) for root in (theirs, ours)]
    for run in runs:
        run()
    return bench.medians(*runs)


def _row(title: str, theirs: Sample, ours: Sample) -> list[object]:
    return [title, theirs, ours, times(theirs.seconds / ours.seconds)]
