"""The cached list of tests depends on all that it was made from."""

import subprocess

import pytest

from doit_cross.cmake.ctest import _entry
from support.cli import REPOSITORY, Checkout
from support.ndk import make_ndk
from support.probes import VARIANT, probes

# Answers as a gtest program does, with one case for each file in MODELS and one more if $More_Cases is set.
CASES = r"""
    #include <glob.h>
    #include <stdio.h>
    #include <stdlib.h>
    #include <string.h>
    int main(int argc, char **argv) {
      glob_t found;
      if (strcmp(argv[1], "--gtest_list_tests") || glob(MODELS "/*", 0, 0, &found)) return 0;
      puts(getenv("More_Cases") ? "M.\n  more" : "M.");
      for (size_t at = 0; at < found.gl_pathc; at++) printf("  %s\n", strrchr(found.gl_pathv[at], '/') + 1);
    }
"""
DISCOVERY = """
    include(GoogleTest)
    add_executable(cases cases.c)
    target_compile_definitions(cases PRIVATE MODELS="{}")
    gtest_discover_tests(cases DISCOVERY_MODE PRE_TEST
                         DISCOVERY_TIMEOUT 60 WORKING_DIRECTORY ${{CMAKE_SOURCE_DIR}}/data)
"""


def test_what_discovery_reads_counts(tmp_path):
    tests = DISCOVERY.format(f"{tmp_path}/models")
    checkout = probes(tmp_path, tests, files={"cases.c": CASES, "models/a": "", "data/x": ""})
    checkout.doit("build_arm")
    subprocess.run(["ctest", "-N"], cwd=tmp_path / f"build/{VARIANT}", check=True)  # leaves a list of its own
    assert set(checkout.doit("test_arm").tests) == {"M.a"}
    record = tmp_path / f".doit-cross/ctest/{VARIANT}"
    listed_at = record.stat().st_mtime_ns
    assert "would run" not in checkout.doit("why", "test_arm").output
    assert (checkout.doit("test_arm").ran, record.stat().st_mtime_ns) == (set(), listed_at)
    (tmp_path / "models/a").rename(tmp_path / "models/b")
    assert "the list of files in models changed" in checkout.doit("why", "test_arm").output
    assert set(checkout.doit("test_arm").tests) == {"M.b"}
    assert set(checkout.doit("test_arm", env={"More_Cases": "1"}).tests) == {"M.b", "M.more"}


def test_discovery_on_a_device_counts_what_was_staged(tmp_path, phone):
    config = f'[android]\nndk = "{make_ndk(tmp_path / "ndk")}"\n'
    checkout = probes(tmp_path / "p", DISCOVERY.format("."), config, {"cases.c": CASES, "data/a": ""})
    words = ("test_arm", "--arm_os=android", f"--device={phone.spec}")
    assert set(checkout.doit(*words).tests) == {"M.a"}
    assert checkout.doit(*words).ran == set()
    checkout.write({"data/b": ""})
    assert set(checkout.doit(*words).tests) == {"M.a", "M.b"}


def test_another_build_folder_has_its_own_list(tmp_path):
    checkout = probes(tmp_path, "probe(answer)")
    checkout.doit("test_arm")
    checkout.write({"doit-cross.toml": '[cmake]\nbuild_dir = "out/{variant}"\n'})
    checkout.edit("probe.c", "  return 0;\n}", "  return 3;\n}")
    assert checkout.doit("test_arm", code=1).tests["answer"]["exit_code"] == 3


def test_timeout_zero_means_no_limit(tmp_path):
    tests = "probe(free sleep 700 WITH TIMEOUT 0)\nprobe(bound sleep 60000)"
    outcome = probes(tmp_path, tests, "[run]\ntimeout = 0.3\n").doit("test_arm", code=1)
    assert outcome.verdicts == {"free": "passed", "bound": "timeout"}


@pytest.mark.parametrize(("executor", "words"), [("", ()), ("qemu;-L;/r", ("qemu", "-L", "/r"))])
def test_a_case_that_cmake_starts_through_its_script_runs_directly(executor, words):
    defines = {"EXECUTABLE": "/b/t", "EXECUTOR": executor, "FILTER": "A.b", "XML_OUTPUT": "", "EXTRA_ARGS": "-x;y=1"}
    options = [word for name, value in defines.items() for word in ("-D", f"TEST_{name}={value}")]
    entry = _entry({"name": "A.b", "command": ["/cmake", *options, "-P", "/Modules/GoogleTest/LaunchTest.cmake"]})
    assert entry.command == (*words, "/b/t", "--gtest_filter=A.b", "--gtest_also_run_disabled_tests", "-x", "y=1")


# As Catch2 does, it has the program write its list to a file with a new name, and as gtest does, it does not wait long.
DISCOVER = """
    string(RANDOM name)
    execute_process(COMMAND ${WRAPPER} ${PROGRAM} ${OUT}.${name} RESULT_VARIABLE code TIMEOUT ${SECONDS})
    if(NOT code EQUAL 0)
      message(FATAL_ERROR "cannot list: ${code}")
    endif()
    file(STRINGS ${OUT}.${name} cases)
    file(REMOVE ${OUT}.${name})
    file(WRITE ${OUT} "")
    foreach(case IN LISTS cases)
      file(APPEND ${OUT} "add_test(${PREFIX}${case} ${PROGRAM})\\n")
    endforeach()
"""
LISTS_TO_A_FILE = """
    #include <stdio.h>
    int main(int argc, char **argv) {
      char name[99] = "";
      if (argc > 1 && fscanf(fopen(NAMES, "r"), "%98s", name)) fputs(name, fopen(argv[1], "w"));
    }
"""
BEFORE_AND_AFTER = """
    add_executable(cases cases.c)
    target_compile_definitions(cases PRIVATE NAMES="${CMAKE_SOURCE_DIR}/names.txt")
    set(script ${CMAKE_SOURCE_DIR}/discover.cmake)
    if(AFTER_LINK)
      add_custom_command(TARGET cases POST_BUILD BYPRODUCTS linked.cmake COMMAND ${CMAKE_COMMAND} -DPREFIX=linked.
                         -DSECONDS=${AFTER_LINK} -DPROGRAM=$<TARGET_FILE:cases> -DOUT=${CMAKE_BINARY_DIR}/linked.cmake
                         -P ${script})
      set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_BINARY_DIR}/linked.cmake)
    endif()
    file(GENERATE OUTPUT ask.cmake CONTENT "
      set(PROGRAM $<TARGET_FILE:cases>)
      set(WRAPPER ${WRAPPER})
      set(PREFIX asked.)
      set(SECONDS ${SECONDS})
      set(OUT ${CMAKE_BINARY_DIR}/asked.cmake)
      include(${script})
      include(${CMAKE_BINARY_DIR}/asked.cmake)")
    set_property(DIRECTORY APPEND PROPERTY TEST_INCLUDE_FILES ${CMAKE_BINARY_DIR}/ask.cmake)
"""


def discovering(tmp_path, defines):
    files = {
        "CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\nproject(p C)\nenable_testing()\n{BEFORE_AND_AFTER}",
        "cases.c": LISTS_TO_A_FILE,
        "discover.cmake": DISCOVER,
        "names.txt": "adds",
        "doit-cross.toml": f'android.ndk = "{make_ndk(tmp_path / "ndk")}"\ncmake.defines = {{ {defines} }}',
    }
    return Checkout(tmp_path / "p", files)


def test_any_discovery_runs_on_the_device_after_the_link_and_before_the_tests(tmp_path, phone):
    checkout = discovering(tmp_path, 'AFTER_LINK = "60", SECONDS = "60", WRAPPER = "env"')
    absent = checkout.doit("build_arm", "--arm_os=android", "--device=adb:absent", code=2)
    assert "the project runs cases while it builds" in absent.output
    words = ("test_arm", "--arm_os=android", f"--device={phone.spec}")
    assert checkout.doit(*words, "-P", "process", "-n2").verdicts == {"linked.adds": "passed", "asked.adds": "passed"}
    assert checkout.doit(*words).ran == set()
    checkout.write({"names.txt": "sums"})
    assert set(checkout.doit(*words).tests) == {"linked.sums", "asked.sums"}


def test_discovery_before_the_tests_needs_no_device_to_build_and_gets_time_to_reach_one(tmp_path, phone):
    checkout = discovering(tmp_path, 'SECONDS = "0.001"')
    checkout.doit("build_single", "--arm_os=android", "--device=adb:absent", "--test_name=asked.adds")
    words = ("test_arm", "--arm_os=android", f"--device={phone.spec}")
    assert checkout.doit(*words).verdicts == {"asked.adds": "passed"}
    checkout.write({"names.txt": "sums"})
    on_a_mac = {"PYTHONPATH": str(REPOSITORY / "tests/hosts/as_on_a_mac")}
    assert checkout.doit(*words, env=on_a_mac).verdicts == {"asked.sums": "passed"}


def test_a_list_that_holds_a_secret_is_kept_outside_the_state_folder(tmp_path):
    tests = """
        probe(given say "--token=$ENV{API_TOKEN}")
        probe(written WITH ENVIRONMENT DB_PASSWORD=made-up-password)
        target_compile_definitions(probe PRIVATE TOKEN="$ENV{API_TOKEN}")
    """
    checkout, env = probes(tmp_path, tests), {"API_TOKEN": "made-up-token"}
    assert set(checkout.doit("test_arm", env=env).verdicts.values()) == {"passed"}
    assert [
        path for path in tmp_path.glob(".doit-cross/**/*") if path.is_file() and b"made-up" in path.read_bytes()
    ] == []
    assert "would run" not in checkout.doit("why", "test_arm", env=env).output
    assert checkout.doit("test_arm", env=env).ran == set()
