"""The CMake projects that are timed. Their bytes are random, so compression gains nothing."""

import os
import random
from pathlib import Path

from doit_cross.cli.init import initialise

MB = 1_000_000
TESTS, TESTS_OF_MODEL, MODEL_BYTES = 30, 3, 50 * MB
CROSS = ("-DCMAKE_SYSTEM_NAME=Linux", "-DCMAKE_SYSTEM_PROCESSOR=aarch64", "-DCMAKE_C_COMPILER=aarch64-linux-gnu-gcc")

_HEAD = "cmake_minimum_required(VERSION 3.20)\nproject(workload C)\nenable_testing()\n"
_LIBRARY = """
#include <stdio.h>
long read_all(const char* path) {
  static char block[1 << 16];
  long total = 0, count;
  FILE* file = fopen(path, "rb");
  while (file && (count = fread(block, 1, sizeof block, file)) > 0) total += count;
  return total;
}
"""
_TEST = """
#include <unistd.h>
__asm__(".section .rodata\\n.incbin \\"%s\\"\\n.text");
volatile int edition = 0;
long read_all(const char* path);
int main(int count, char** words) { usleep(200000); return count > 1 && read_all(words[1]) != %d; }
"""


def write(root: Path, files: dict[str, str]) -> Path:
    root.mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / name).write_text(text)
    initialise(root)
    return root


def write_noise(path: Path, count: int) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        for start in range(0, count, MB):
            file.write(os.urandom(min(MB, count - start)))


def inference(root: Path) -> Path:
    """Tests of 1 MB and 0.2 s each, one shared library, and a model that three of them take."""
    files, lists = {"engine.c": _LIBRARY}, [_HEAD, "add_library(engine SHARED engine.c)"]
    for number in range(TESTS):
        name = f"test_{number:02}"
        write_noise(root / f"{name}.bin", MB)
        files[f"{name}.c"] = _TEST % (root / f"{name}.bin", MODEL_BYTES)
        model = "${CMAKE_SOURCE_DIR}/model.bin" if number < TESTS_OF_MODEL else ""
        lists += [_program(name), f"target_link_libraries({name} engine)", _test(name, model)]
    write_noise(root / "model.bin", MODEL_BYTES)
    return write(root, files | {"CMakeLists.txt": "\n".join(lists)})


def edit_one_test(root: Path) -> None:
    path = root / "test_17.c"
    before, _, rest = path.read_text().partition("edition = ")
    path.write_text(f"{before}edition = {random.randrange(1 << 30)};{rest.partition(';')[2]}")


def edit_the_model(root: Path) -> None:
    with (root / "model.bin").open("r+b") as file:
        file.seek(random.randrange(MODEL_BYTES - 1000))
        file.write(os.urandom(1000))


def empty_tests(root: Path, tests: int) -> Path:
    """Programs that do nothing. Each differs from the others."""
    names = [f"test_{number:03}" for number in range(tests)]
    sources = {f"{name}.c": f'const char* name = "{name}";\nint main(void) {{ return 0; }}\n' for name in names}
    lists = [_HEAD, *(line for name in names for line in (_program(name), _test(name)))]
    return write(root, sources | {"CMakeLists.txt": "\n".join(lists)})


def script_tests(root: Path, tests: int) -> Path:
    """Scripts that start one program, and compare what it prints with a file."""
    command = "sh ${CMAKE_SOURCE_DIR}/check.sh %d ${CMAKE_CROSSCOMPILING_EMULATOR} $<TARGET_FILE:greet>"
    runs = (f"add_test(NAME test_{number} COMMAND {command % number})" for number in range(tests))
    files = {
        "greet.c": '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }\n',
        "expected.txt": "hello\n",
        "check.sh": 'out=$1.txt; shift; "$@" >"$out" && cmp "$out" "$(dirname "$0")/expected.txt"\n',
    }
    return write(root, files | {"CMakeLists.txt": "\n".join([_HEAD, _program("greet"), *runs])})


def protected_calls(root: Path) -> Path:
    """One test of ten million calls, each of which signs and checks its return address."""
    source = """int leaf(int number) { return number + 1; }
int inner(int number) { return leaf(number); }
int main(void) { int sum = 0; while (sum < 10000000) sum = inner(sum); return 0; }
"""
    lists = [_HEAD, "add_compile_options(-mbranch-protection=standard)", _program("calls"), _test("calls")]
    return write(root, {"calls.c": source, "CMakeLists.txt": "\n".join(lists)})


def static_library(root: Path) -> Path:
    """Tests of 2.3 MB that end at once. Their code is real: all of libstdc++, behind a function of ours that grows."""
    files = {"engine.c": ""}
    lists = [_HEAD, "add_library(engine STATIC engine.c)"]
    for number in range(TESTS):
        name = f"test_{number:02}"
        own = " ".join(f"sum += count * {number + step};" for step in range(number))
        body = f"volatile int sum = engine(count); {own} return 0;"
        files[f"{name}.c"] = f"int engine(int);\nint main(int count, char** words) {{ {body} }}\n"
        libraries = "engine -static -s -Wl,--whole-archive -lstdc++ -Wl,--no-whole-archive -lm"
        lists += [_program(name), f"target_link_libraries({name} {libraries})", _test(name)]
    return write(root, files | {"CMakeLists.txt": "\n".join(lists)})


def grow_one_function(root: Path, statements: int) -> None:
    body = " ".join(f"sum = sum * {random.randrange(1 << 15)} + count;" for _ in range(statements))
    (root / "engine.c").write_text(f"int engine(int count) {{ volatile int sum = 0; {body} return sum; }}\n")


def small_sources(root: Path, count: int) -> Path:
    text = "#include <stdio.h>\n#include <string.h>\nint f{0}(const char* s) {{ return puts(s) + strlen(s) * {0}; }}\n"
    files = {f"f{number}.c": text.format(number) for number in range(count)}
    return write(root, files | {"CMakeLists.txt": f"{_HEAD}add_library(small {' '.join(files)})\n"})


def many_files(root: Path, tests: int, files: int) -> Path:
    """Tests that run in a folder of data. Each is given all of it, reads one file, and writes one."""
    source = """#include <stdio.h>
int main(int count, char** words) {
  char name[99];
  sprintf(name, "000/%05d.bin", count);
  return !fopen(name, "r") || !fopen("result.txt", "w");
}
"""
    runs = (
        f"add_test(NAME test_{number} COMMAND reader {number}x WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}/data)"
        for number in range(tests)
    )
    write_data(root, files)
    lists = "\n".join([_HEAD, _program("reader"), *runs])
    return write(root, {"reader.c": source, "CMakeLists.txt": lists, "doit-cross.toml": '[tests."*"]\ndata = "data"\n'})


def many_scripts(root: Path, tests: int) -> Path:
    """Scripts that run in the source folder. Each reads `script.sh`, and writes a file in the build folder."""
    command = "sh script.sh ${{CMAKE_BINARY_DIR}}/{}.txt WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}"
    runs = (f"add_test(NAME test_{number} COMMAND {command.format(number)})" for number in range(tests))
    return write(root, {"script.sh": 'echo done >"$1"\n', "CMakeLists.txt": "\n".join([_HEAD, *runs])})


def write_node_modules(root: Path, files: int) -> None:
    for number in range(files):
        write_noise(root / f"node_modules/package_{number // 20}/{number}.js", 100)


def write_data(root: Path, files: int) -> None:
    for number in range(files):
        write_noise(root / f"data/{number // 100:03}/{number:05}.bin", 1000)


def gigabyte(root: Path) -> Path:
    """One test that reads a 1 GB model, and one that prints 1 GB and is held to a regular expression."""
    write_noise(root / "model.bin", 1000 * MB)
    printing = 'for (long line = 0; line < 10000000; line++) printf("%099ld\\n", line);\nputs("the end");'
    lists = [
        _HEAD,
        _program("model"),
        _test("model", "${CMAKE_SOURCE_DIR}/model.bin"),
        _program("output"),
        _test("output"),
    ]
    lists.append('set_tests_properties(output PROPERTIES PASS_REGULAR_EXPRESSION "the end")')
    files = {
        "model.c": f"{_LIBRARY}int main(int count, char** words) {{ return read_all(words[1]) != {1000 * MB}; }}",
        "output.c": f"#include <stdio.h>\nint main(void) {{ {printing} }}",
    }
    return write(root, files | {"CMakeLists.txt": "\n".join(lists)})


def _program(name: str) -> str:
    return f"add_executable({name} {name}.c)"


def _test(name: str, argument: str = "") -> str:
    return f"add_test(NAME {name} COMMAND {name} {argument})"
