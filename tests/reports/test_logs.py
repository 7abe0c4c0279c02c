"""Finding the part of a log that matters."""

import subprocess
import tracemalloc

import pytest
from hypothesis import given
from hypothesis import strategies as st

from doit_cross.model import results
from doit_cross.reports.logs import both_ends, excerpt
from support.cli import need

NOISE = "".join(f"[{number}/99] Building C object {number}.c.o\n" for number in range(40))


def excerpt_of(folder, log, status=None):
    (folder / "log").write_bytes(log if isinstance(log, bytes) else log.encode())
    if status:
        return excerpt(results.TestResult(name="t", variant="host", device="local", status=status, log="log"), folder)
    return excerpt(results.StepResult(task="ninja:host", status="failed", log="log"), folder)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
@pytest.mark.parametrize("colour", ["never", "always"])
@pytest.mark.parametrize(
    ("source", "cause", "line"),
    [
        ("int main(void) {\n  int unused;\n  return first;\n}\nint f(void) { return second; }\n", "first", 3),
        ('\n#include "absent.h"\n', "absent.h", 2),
        ("int nowhere(void);\nint main(void) { return nowhere(); }\n", "undefined reference to", 0),
    ],
    ids=["compile", "include", "link"],
)
def test_a_real_compilers_first_error(tmp_path, compiler, colour, source, cause, line):
    need(compiler)
    (tmp_path / "my net.c").write_text(source)
    argv = [compiler, "-Wall", f"-fdiagnostics-color={colour}", "my net.c"]
    said = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, check=False).stderr
    found = excerpt_of(tmp_path, NOISE + said + NOISE)
    assert cause in "".join(found.lines[:2])
    assert not any("Building" in each or "\x1b" in each for each in found.lines)
    assert found[1:] == (("my net.c", line) if line else ("", 0))


def test_a_real_cmake_error(tmp_path):
    need("cmake")
    (tmp_path / "CMakeLists.txt").write_text('project(x NONE)\nmessage(FATAL_ERROR "no DDK")\n')
    said = subprocess.run(["cmake", "-Wno-dev", "-B", "b"], cwd=tmp_path, capture_output=True, check=False).stderr
    assert excerpt_of(tmp_path, NOISE.encode() + said + NOISE.encode()) == (
        ["CMake Error at CMakeLists.txt:2 (message):", "  no DDK"],
        "CMakeLists.txt",
        2,
    )


@pytest.mark.parametrize(
    ("said", "file", "line"),
    [
        ("/src/conv_test.cc:40: Failure", "/src/conv_test.cc", 40),
        ("t: /src/t.c:7: main: Assertion `x == 1' failed.", "/src/t.c", 7),
        ("/src/t.cc:9: FAILED:", "/src/t.cc", 9),
        ("/src/t.cc:9: ERROR: CHECK( a == b ) is NOT correct!", "/src/t.cc", 9),
        ("F0829 10:00:00.1 77 tensor.cc:31] Check failed: size > 0", "tensor.cc", 31),
        ("test/t.c:12:test_pool:FAIL: Expected 1 Was 2", "test/t.c", 12),
        ('t.cc(9): error: in "pool": check a == b has failed', "", 0),
        ("FAIL conv 3x3: off by 0.2", "", 0),
        ("==7==ERROR: AddressSanitizer: heap-buffer-overflow", "", 0),
        ("./t: error while loading shared libraries: libnet.so: cannot open shared object file", "", 0),
    ],
)
def test_a_failed_assertion_among_other_output(tmp_path, said, file, line):
    chatter = "layer done\n" * 100
    found = excerpt_of(tmp_path, f"{chatter}{said}\n{chatter}", "failed")
    assert (found.lines[0], found.file, found.line) == (said, file, line)


def test_a_crash_also_shows_the_last_words(tmp_path):
    log = "t.cc:1: Failure\n" + "more\n" * 50 + "qemu: uncaught target signal 11\n"
    lines = excerpt_of(tmp_path, log, "crashed").lines
    assert (lines[0], lines[-1]) == ("t.cc:1: Failure", "qemu: uncaught target signal 11")


def test_the_word_fail_gives_way_to_an_assertion_and_keeps_the_end(tmp_path):
    assert excerpt_of(tmp_path, f"FAIL, as expected\n{NOISE}t.cc:1: Failure\n", "failed").line == 1
    assert excerpt_of(tmp_path, f"FAIL\n{NOISE}it broke\n", "failed").lines[-1] == "it broke"
    assert excerpt_of(tmp_path, "got 2\nFAIL\n", "failed").lines == ["got 2", "FAIL"]


def test_an_unknown_failure_shows_the_end(tmp_path):
    assert excerpt_of(tmp_path, NOISE + "it broke\n").lines[-1] == "it broke"


def test_a_huge_log_is_read_in_flat_memory(tmp_path):
    (tmp_path / "log").write_bytes(b"start\n" + b"fine\n" * 4_000_000 + b"a.c:1:1: error: late\n" + b"x" * 8_000_000)
    tracemalloc.start()
    found = excerpt(results.StepResult(task="ninja:host", status="failed", log="log"), tmp_path)
    ends = both_ends("log", tmp_path, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.lines[0] == "a.c:1:1: error: late"
    assert ends.startswith("start\n") and "28.0 MB left out" in ends
    assert peak < 8_000_000


PIECES = [b"a.c:1:2: error: ", b": Failure\n", b"\x1b[31m", b"\xff", b"\r", b"\n", b"\0", b"x" * 500, b"9" * 5000]


@given(
    pieces=st.lists(st.sampled_from(PIECES) | st.binary(max_size=9), max_size=30),
    status=st.sampled_from([None, "failed", "crashed", "timeout"]),
)
def test_any_bytes_give_a_short_printable_excerpt(tmp_path_factory, pieces, status):
    lines = excerpt_of(tmp_path_factory.getbasetemp(), b"".join(pieces), status).lines
    assert len(lines) < 25
    assert all(len(line) < 410 and not set(line) & set("\x1b\r\n\0") for line in lines)


DUMP = """
Build fingerprint: 'maker/phone/phone:13/TP1A/1:user/release-keys'
Revision: '0'
pid: 214, tid: 214, name: t  >>> /data/local/tmp/t <<<
signal 6 (SIGABRT), code -1 (SI_QUEUE), fault addr --------
Abort message: 'the pool is empty'
    x0  0000000000000000  x1  0000ffffc31a4148
backtrace:
  NOTE: Function names and BuildId information is missing for some frames due
      #00 pc 000000000004b630  /apex/com.android.runtime/lib64/bionic/libc.so (abort+96) (BuildId: 929118c4)
      #01 pc 00000000000007d8  /data/local/tmp/t
        take(int) at src/pool.cc:2
""" + "".join(f"      #{number:02} pc 0000000000000800  /data/local/tmp/t\n" for number in range(2, 40))
ESSENCE = [
    "signal 6 (SIGABRT), code -1 (SI_QUEUE), fault addr --------",
    "Abort message: 'the pool is empty'",
    "  #00 libc.so (abort+96)",
    "  #01 take(int) at src/pool.cc:2",
    "  #02 t",
]


@pytest.mark.parametrize("status", ["crashed", "failed"])
def test_androids_dump_is_shown_from_its_cause_after_the_tests_last_words(tmp_path, status):
    lines = excerpt_of(tmp_path, f"{NOISE}taking one\n{DUMP}\n{results.DEVICE_LOG}\n{NOISE}", status).lines
    assert lines[3:9] == ["taking one", *ESSENCE]
    assert len(lines) < 25


def test_an_error_before_androids_dump_is_shown_too_and_a_sanitizers_report_alone(tmp_path):
    found = excerpt_of(tmp_path, f"t.cc:7: Failure\n{NOISE}{DUMP}", "crashed")
    assert (found.lines[:6], found.file, found.line) == (["t.cc:7: Failure", *ESSENCE], "t.cc", 7)
    assert (
        ESSENCE[0] not in excerpt_of(tmp_path, f"==7==ERROR: AddressSanitizer: overflow\n{NOISE}{DUMP}", "failed").lines
    )
