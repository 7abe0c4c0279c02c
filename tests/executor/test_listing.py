"""The cached list of tests depends on all that it was made from."""

import subprocess

import pytest

from doit_cross.cmake.ctest import _entry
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
