"""The two rules that are stricter than CTest's: no case ran, and a case failed or was cut short."""

from xml.etree import ElementTree

import pytest

from doit_cross.devices.base import ProcessExit
from doit_cross.executor.discovery.spec import PassCriteria
from doit_cross.executor.frameworks import FrameworkReport
from doit_cross.executor.output import Output
from doit_cross.executor.verdict import judge
from support.cli import Checkout, need
from support.googletest import SOURCES
from support.probes import probes

START, END = "[==========] Running 1 test from 1 test suite.\n", "[==========] 1 test from 1 test suite ran.\n"
RUN, OK, FAILED = "[ RUN      ] A.b\n", "[       OK ] A.b (0 ms)\n", "[  FAILED  ] A.b (0 ms)\n"
GTEST_FAILS = f"{START}{RUN}{FAILED}{END}[  FAILED  ] 1 test, listed below:\n[  FAILED  ] A.b\n"
CATCH, CATCH_PASSES = "Randomness seeded to: 1\n", "All tests passed (1 assertion in 1 test case)\n"
CATCH_FAILS = "test cases: 2 | 1 passed | 1 failed\n"
DOCTEST = '[doctest] run with "--help" for options\n'
DOCTEST_END = "[doctest] test cases: {} | {} passed | {} failed | 3 skipped\n".format


def status(tmp_path, text, code=0, *, starts_silently=False, **rules):
    output = Output(tmp_path / "log", PassCriteria(**rules), report=FrameworkReport(starts_silently=starts_silently))
    output(text.encode())
    output.close()
    return judge(PassCriteria(**rules), ProcessExit(code=code), output).status


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (f"{START}{RUN}{GTEST_FAILS}{OK}{END}", "passed"),
        (f"{START}{RUN}{START}{RUN}{OK}{END}", "passed"),
        (f"{START}{RUN}{CATCH}{CATCH_FAILS}{OK}{END}", "passed"),
        (f"{GTEST_FAILS}PASS\n", "failed"),
        (f"{GTEST_FAILS}{START}{RUN}{OK}{END}", "failed"),
        (START, "failed"),
        (CATCH + CATCH_PASSES, "passed"),
        (CATCH, "failed"),
        (CATCH + CATCH_FAILS + CATCH + CATCH_PASSES, "failed"),
        (CATCH + CATCH + CATCH_FAILS + CATCH_PASSES, "passed"),
        (f"{CATCH}test cases: 1 | 1 failed as expected\n", "passed"),
        (f"{CATCH}No tests ran\n", "skipped"),
        ("Failed 1 test case, failed 1 assertion.\n", "failed"),
        (DOCTEST, "failed"),
        (DOCTEST + DOCTEST_END(0, 0, 0), "skipped"),
        (DOCTEST + DOCTEST_END(10, 10, 0), "passed"),
        (DOCTEST + DOCTEST_END(10, 0, 10), "failed"),
    ],
)
def test_a_program_that_exits_with_zero(tmp_path, text, expected):
    assert status(tmp_path, text) == expected


def test_catch2_v2_owes_a_summary_unless_it_uses_another_reporter(tmp_path):
    texts = ("", CATCH_PASSES, '<?xml version="1.0"?>\n', CATCH_FAILS + CATCH_PASSES, CATCH_FAILS)
    statuses = [status(tmp_path, text, starts_silently=True) for text in texts]
    assert statuses == ["failed", "passed", "passed", "passed", "failed"]


def test_a_failure_stands_unless_the_project_asks_for_it(tmp_path):
    assert status(tmp_path, GTEST_FAILS, 1, will_fail=True) == "passed"
    assert status(tmp_path, GTEST_FAILS, 1, must_match=("FAILED.*A.b",)) == "passed"
    assert status(tmp_path, f"ERROR: it threw\n{GTEST_FAILS}", 1, must_match=("ERROR: it threw",)) == "passed"
    assert status(tmp_path, GTEST_FAILS, 1, must_match=("1 test from",)) == "failed"
    assert status(tmp_path, DOCTEST_END(10, 0, 10), 1, must_match=("0 failed",)) == "failed"
    assert status(tmp_path, GTEST_FAILS, 1, skip_match=("RUN",)) == "failed"
    assert status(tmp_path, START + RUN, 77, skip_code=77) == "skipped"


def test_a_program_that_takes_the_tracer_for_a_debugger_runs_without_it(tmp_path):
    files = {"traps.sh": "grep -q 'TracerPid:.0' /proc/$$/status || kill -TRAP $$"}
    checkout = probes(tmp_path, "add_test(NAME traps COMMAND sh ${CMAKE_SOURCE_DIR}/traps.sh)", files=files)
    assert checkout.doit("test_arm").verdicts == {"traps": "passed"}


CASES = """
    #include <gtest/gtest.h>
    TEST(A, Good) {}
    TEST(A, Bad) { FAIL(); }
    TEST(A, Quits) { exit(0); }
    TEST(A, Skips) { GTEST_SKIP(); }
    TEST(A, Dies) { EXPECT_DEATH(abort(), "");
                    EXPECT_EXIT(exit(0), testing::ExitedWithCode(0), ""); }
    TEST(A, FailsOnce) { static int runs; EXPECT_NE(runs++, 0); }
    int main(int argc, char **argv) { testing::InitGoogleTest(&argc, argv); return RUN_ALL_TESTS() * 0; }
"""
GTESTS = {
    "Good": "passed", "Bad": "failed", "Quits": "failed", "Skips": "passed", "Dies": "passed", "None": "skipped",
    "Dies --gtest_death_test_style=threadsafe": "passed", "FailsOnce --gtest_repeat=2": "failed",
    "Good --gtest_repeat=2 --gtest_print_time=0": "passed", "Bad --gtest_brief=1": "failed",
    "Bad --gtest_color=yes": "failed", "Good --gtest_color=yes": "passed", "Bad --gtest_list_tests": "passed",
}  # fmt: skip


def test_real_gtest_and_its_junit(tmp_path):
    need("cmake", "ninja", "g++")
    lists = f"""
        cmake_minimum_required(VERSION 3.20)
        project(p CXX)
        enable_testing()
        include_directories({SOURCES}/googletest {SOURCES}/googletest/include)
        add_executable(cases cases.cc {SOURCES}/googletest/src/gtest-all.cc)
    """ + "".join(f'add_test(NAME "{words}" COMMAND cases --gtest_filter=A.{words})\n' for words in GTESTS)
    checkout = Checkout(tmp_path, {"CMakeLists.txt": lists, "cases.cc": CASES})
    assert checkout.doit("test_server", "--junit=j.xml", code=1).verdicts == GTESTS
    cases = ElementTree.parse(tmp_path / "j.xml").iter("testcase")
    marks = {(case.get("classname"), case.get("name")): {each.tag for each in case} for case in cases}
    assert "failure" in marks["host", "Quits"] & marks["host.Quits", "A.Quits"] & marks["host.Bad", "A.Bad"]
    assert "skipped" in marks["host", "None"]
