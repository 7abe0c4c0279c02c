"""`--with=asan`, `ubsan` and `tsan`."""

import pytest

from support.cli import Checkout, need

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(faults C)
        enable_testing()
        add_executable(fault fault.c)
        target_link_libraries(fault pthread)
        foreach(name none overflow leak signed race)
          add_test(NAME ${name} COMMAND fault ${name})
        endforeach()
        add_test(NAME expected_to_fail COMMAND fault overflow)
        set_tests_properties(expected_to_fail PROPERTIES WILL_FAIL ON)
        add_test(NAME silenced COMMAND sh -c "./fault overflow 2>/dev/null; ./fault signed 2>/dev/null; true")
        add_test(NAME script_first COMMAND sh -c "./fault none 2>errors | cat")
    """,
    "fault.c": """\
        #include <limits.h>
        #include <pthread.h>
        #include <stdlib.h>
        #include <string.h>
        int shared; char *volatile kept;
        static void *bump(void *unused) { shared++; return 0; }
        static int peek(char *text) { return text[8]; }
        static int more(int count) { return INT_MAX - 1 + count; }
        int main(int argc, char **argv) {
          pthread_t threads[2];
          if (!strcmp(argv[1], "overflow")) peek(kept = malloc(8));
          if (!strcmp(argv[1], "leak")) for (int i = 0; i < 9; i++) kept = malloc(99);
          if (!strcmp(argv[1], "signed")) shared = more(argc);
          if (!strcmp(argv[1], "race")) for (int i = 0; i < 2; i++) pthread_create(&threads[i], 0, bump, 0);
          if (!strcmp(argv[1], "race")) for (int i = 0; i < 2; i++) pthread_join(threads[i], 0);
          return 0;
        }
    """,
}


def failures(run):
    return {name: test["message"] for name, test in run.tests.items() if test["status"] != "passed"}


def log_of(project, run, name):
    return (project.root / run.tests[name]["log"]).read_text()


def test_a_report_fails_the_test_and_names_the_line(tmp_path, device):
    project = Checkout(tmp_path / "project", FILES | {"doit-cross.toml": device.toml})
    run = project.doit("test_arm", "--with=asan", device.flag, code=1)
    overflow = "AddressSanitizer: heap-buffer-overflow"
    assert failures(run) == dict.fromkeys(("overflow", "expected_to_fail", "silenced"), overflow)
    assert all("fault.c:7" in log_of(project, run, name) for name in failures(run))
    assert run.output.count("leak checks are switched off") == 1  # the test devices run their programs under qemu
    cached = project.doit("test_arm", "--with=asan", device.flag, "--test_name=leak")
    assert (cached.tests_run, cached.output.count("leak checks are switched off")) == (set(), 1)

    run = project.doit("test_arm", "--with=ubsan", device.flag, "--test_name=none,signed,silenced", code=1)
    assert failures(run).keys() == {"signed", "silenced"}
    assert "signed integer overflow" in failures(run)["signed"]
    assert "fault.c:13" in log_of(project, run, "signed")


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_leaks_and_races_are_found_on_this_host(tmp_path, compiler):
    need(compiler)
    project, flags = Checkout(tmp_path / "project", FILES), ("test_arm", "--arm_os=host", f"--arm_lang={compiler}")
    run = project.doit(*flags, "--with=asan", "--test_name=none,script_first,leak,silenced", code=1)
    overflow = "AddressSanitizer: heap-buffer-overflow"
    assert failures(run) == {"leak": "LeakSanitizer: detected memory leaks", "silenced": overflow}
    assert "fault.c:12" in log_of(project, run, "leak")
    project.doit(*flags, "--with=asan", "--test_name=leak", env={"ASAN_OPTIONS": "detect_leaks=0"})
    run = project.doit(*flags, "--with=tsan", "--test_name=none,race", code=1)
    assert failures(run) == {"race": "ThreadSanitizer: data race"}
    assert "fault.c:6" in log_of(project, run, "race")


@pytest.mark.parametrize("verb", ["test_server", "test_arm"])
def test_a_report_in_a_child_whose_output_the_test_hides_fails_it(tmp_path, verb):
    source = '#include <stdlib.h>\nint main(void) { return !system("./fault overflow 2>/dev/null"); }'
    lists = (
        f"{FILES['CMakeLists.txt']}    add_executable(parent parent.c)\n        add_test(NAME parent COMMAND parent)"
    )
    project = Checkout(tmp_path / "project", FILES | {"CMakeLists.txt": lists, "parent.c": source})
    run = project.doit(verb, "--with=asan", "--test_name=parent", code=1)
    assert failures(run) == {"parent": "AddressSanitizer: heap-buffer-overflow"}
    assert "fault.c:7" in log_of(project, run, "parent")


@pytest.mark.slow  # qemu takes many seconds to map its shadow memory
def test_a_race_is_found_under_qemu(tmp_path):
    run = Checkout(tmp_path / "project", FILES).doit("test_arm", "--with=tsan", "--test_name=none,race", code=1)
    assert failures(run) == {"race": "ThreadSanitizer: data race"}


def test_what_tsan_cannot_do_is_refused(tmp_path):
    project = Checkout(tmp_path / "project", FILES)
    assert "64-bit" in project.doit("test_arm", "--with=tsan", "--arm_abi=armv7", code=3).output
    assert "one by one" in project.doit("test_arm", "--with=tsan,asan", code=3).output
