"""A sanitizer's report is logged wherever stderr goes, and the program behaves as it would unwatched."""

import re
import subprocess

import pytest

from support.cli import need, unavailable
from support.googletest import SOURCES

OVERFLOW = "((volatile char *)malloc(4))[4] = 0;"
FAULTS = {
    "address": (OVERFLOW, "heap-buffer-overflow"),
    "leak": ("for (int at = 0; at < 9; at++) { void *volatile lost = malloc(99); }", "detected memory leaks"),
    "undefined": ("volatile int most = 2147483647; most += argc", "signed integer overflow"),
    "thread": ("pthread_t one; pthread_create(&one, 0, count, 0); while (!seen()); total++", "data race"),
}
RACE = """
    int total, done;
    void *count(void *unused) { total++; __atomic_store_n(&done, 1, __ATOMIC_RELAXED); pause(); }
    int seen(void) { return __atomic_load_n(&done, __ATOMIC_RELAXED); }
"""
HOOKS = """
    const char *__asan_default_options(void) { return "exitcode=42"; }
    void __sanitizer_on_print(const char *text) { static int once; if (!once++) syscall(SYS_write, 1, "own hook", 8); }
"""


def outline(done):
    return done.returncode, done.stdout, re.findall(r"^(?:SUMMARY: \w+: \S+|.*runtime error.*)", done.stderr, re.M)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("sanitizer", FAULTS)
def test_a_report_is_logged_and_printed_as_before(watch, compiler, sanitizer):
    fault, words = FAULTS[sanitizer]
    source = f'{RACE} int main(int argc) {{ CHECK(!getenv("UBSAN_OPTIONS")); {fault}; return 0; }}'
    program = watch.compile(source, f"-fsanitize={sanitizer}", compiler=compiler)
    command = ["setarch", "--addr-no-randomize", program]  # older runtimes cannot cope with some layouts
    assert outline(watch.run(*command, code=None)) == outline(watch.run_unwatched(*command, code=None))
    report = "".join(watch.events("Z"))
    assert words in report
    assert sanitizer == "undefined" or "SUMMARY: " in report


@pytest.mark.parametrize(("compiler", "place"), [("gcc", "program"), ("gcc", "library"), ("clang", "program")])
def test_a_project_keeps_its_own_hooks(watch, compiler, place):
    source, preload = f"int main() {{ {OVERFLOW} }}", watch.library()
    if place == "library":  # it must come before the runtime, as it would have to without us
        preload += ":" + watch.compile(HOOKS, "-shared", "-fPIC", name="hooks.so")
    else:
        source += HOOKS
    program = watch.compile(source, "-fsanitize=address", compiler=compiler)
    assert watch.run("setarch", "-R", program, code=42, LD_PRELOAD=preload).stdout == "own hook"
    assert "heap-buffer-overflow" in "".join(watch.events("Z"))


def test_a_report_in_a_guest_is_logged(watch):
    compiler = "aarch64-linux-gnu-gcc"
    watch.run_guest(compiler, watch.main(FAULTS["undefined"][0], "-fsanitize=undefined", compiler=compiler))
    assert "signed integer overflow" in "".join(watch.events("Z"))


@pytest.fixture(scope="module")
def death_test(tmp_path_factory):
    need("g++")
    if not SOURCES.is_dir():
        unavailable("googletest's sources not found")
    folder, gtest = tmp_path_factory.mktemp("gtest"), SOURCES / "googletest"
    (folder / "test.cc").write_text("""
        #include "src/gtest-all.cc"
        extern "C" void overflow();
        TEST(Checks, Dies) { EXPECT_DEATH(overflow(), "heap-buffer-overflow"); }
        TEST(Checks, Survives) { EXPECT_DEATH((void)0, ""); }
        TEST(Checks, HidesAChild) { if (fork()) wait(NULL); else close(2), overflow(); }
        int main(int argc, char **argv) { testing::InitGoogleTest(&argc, argv); return RUN_ALL_TESTS(); }
    """)
    (folder / "overflow.c").write_text(f"#include <stdlib.h>\nvoid overflow(void) {{ {OVERFLOW} }}")
    for command in (
        ["g++", "-c", f"-I{gtest}", f"-I{gtest}/include", "test.cc"],
        ["gcc", "-c", "-fsanitize=address", "overflow.c"],
        ["g++", "-fsanitize=address", "test.o", "overflow.o", "-pthread", "-o", "test"],
    ):
        subprocess.run(command, cwd=folder, check=True)
    return str(folder / "test")


@pytest.mark.parametrize("style", ["fast", "threadsafe"])
def test_a_death_test_reports_nothing_and_keeps_its_verdict(watch, death_test, style):
    command = ["setarch", "-R", death_test, f"--gtest_death_test_style={style}"]
    watch.run(*command, "--gtest_filter=*.Dies")
    watch.run(*command, "--gtest_filter=*.Survives", code=1)
    assert not watch.events("Z")
    watch.run(*command, "--gtest_filter=*.HidesAChild")
    assert watch.events("Z")
