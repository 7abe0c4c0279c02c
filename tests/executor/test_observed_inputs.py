"""A pass depends on all that the test was seen to use, and on nothing else."""

import pytest

from support.cli import Checkout, need

LISTS = """
    cmake_minimum_required(VERSION 3.20)
    project(p C)
    enable_testing()
    add_compile_options(-g -O2)
    add_library(one STATIC one.c)
    add_executable(tool tool.c)
    add_test(NAME checks_mode COMMAND tool ${CMAKE_SOURCE_DIR}/key)
    add_test(NAME no_terminal COMMAND sh -c "test -z \\"$TERM$KITTY_WINDOW_ID\\"")
    add_test(NAME reads_all COMMAND env)
    file(GLOB scripts *.sh)
    foreach(script IN LISTS scripts)
      get_filename_component(name ${script} NAME_WE)
      add_test(NAME ${name} COMMAND bash -e ${script} ${CMAKE_SOURCE_DIR})
    endforeach()
"""
FILES = {
    "one.c": "int one(void) { return 1; }",
    "tool.c": r"""
        #include <stdlib.h>
        #include <sys/stat.h>
        int main(int argc, char **argv) {
          struct stat status;
          volatile char name[] = {'H', 'I', 'D', 'D', 'E', 'N', 0};
          return argc > 1 ? stat(argv[1], &status) || status.st_mode & 077 : getenv((char *)name) != 0;
        }
    """,
    "key": "",
    "note": "good",
    "packed/a": "",
    "runs.sh": "./tool",
    "weighs.sh": "wc -c <tool",
    "touches.sh": 'touch "$1/note"; grep good "$1/note"',
    "packs.sh": 'test "$(tar cf - -C "$1" packed | tar tf - | wc -l)" = 2',
    "lists_libraries.sh": 'test "$(echo *.a)" = libone.a',
    "lists_variables.sh": "! export -p | grep 'NET[_]'",
}


@pytest.fixture(scope="module")
def checkout(tmp_path_factory):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    checkout = Checkout(tmp_path_factory.mktemp("observed") / "p", FILES | {"CMakeLists.txt": LISTS})
    (checkout.root / "key").chmod(0o600)
    (checkout.root / "loop").symlink_to("loop")
    checkout.env |= {"TERM": "xterm", "KITTY_WINDOW_ID": "1"}
    checkout.doit("test_arm")
    return checkout


def failed(checkout, **env):
    verdicts = checkout.doit("test_arm", env=env, code=1).verdicts
    return {name for name, status in verdicts.items() if status != "passed"}


def test_another_terminal_reruns_nothing(checkout):
    outcome = checkout.doit("test_arm", env={"TERM": "vt100", "KITTY_WINDOW_ID": "2", "WT_SESSION": "x"})
    assert (outcome.ran, outcome.tests_run) == (set(), set())


def test_a_binary_counts_by_all_its_bytes_only_where_it_is_read_as_data(checkout):
    checkout.edit("tool.c", "int main", "\n\nint main")
    assert checkout.doit("test_arm").tests_run == {"weighs"}


def test_variables_count_however_they_are_found(checkout):
    assert failed(checkout, HIDDEN="1", NET_BITS="8") == {"runs", "lists_variables"}
    checkout.doit("test_arm")


def test_modes_folders_and_touched_files_count(checkout):
    (checkout.root / "key").chmod(0o644)
    checkout.write({"note": "evil", "packed/b": "", "CMakeLists.txt": f"{LISTS}    add_library(two STATIC one.c)"})
    assert failed(checkout) == {"checks_mode", "touches", "packs", "lists_libraries"}
