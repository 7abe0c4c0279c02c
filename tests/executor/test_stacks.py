"""A test that crashes or times out shows where it was."""

import re
import shutil
from pathlib import Path

import pytest

from support.cli import Checkout, need
from support.devices import wait_until
from support.qemu_board import QemuBoard

PROJECT = Path(__file__).with_name("projects") / "crashes"
WITH_LINES = "--define=CMAKE_BUILD_TYPE=RelWithDebInfo"
NULL = ["store", "kernel", "use_null", "main"]
# For each test, its status, its signal, the cause, and functions that its stacks have in this order.
EXPECTED = {
    "null": ("crashed", "SIGSEGV", "a null pointer was used", NULL),
    "bus": ("crashed", "SIGBUS", "beyond the end of a mapped file", ["read_past_file", "main"]),
    "trap": ("crashed", "SIGTRAP|SIGILL", "", ["hit_trap", "main"]),
    "divide": ("crashed", "SIGFPE", "", ["divide", "main"]),
    "assert": ("crashed", "SIGABRT", "", ["check_size", "main"]),
    "throws": ("crashed", "SIGABRT", "", ["net::Layer::check", "main"]),
    "overflow": ("crashed", "SIGSEGV", "stack overflow", ["recurse"]),
    "thread_overflow": ("crashed", "SIGSEGV", "stack overflow", ["recurse"]),
    "call_null": ("crashed", "SIGSEGV", "a call through a null pointer", ["call_back", "main"]),
    "call_data": ("crashed", "SIGSEGV", "#00 [no known code]", ["call_data", "main"]),
    "heap": ("crashed", "SIGABRT", "", ["damage_heap"]),
    "one_shot": ("crashed", "SIGSEGV", "", ["store", "handle_and_crash", "main"]),
    "raises_again": ("crashed", "SIGSEGV", "", ["raise_again", "store", "handle_and_crash", "main"]),
    "spin": ("timeout", "", "when its time was up", ["spin", "main"]),
    "deadlock": ("timeout", "", "main thread", ["run_threads", "main", "lock_forwards", "lock_backwards"]),
    "script": ("failed", "", "SIGSEGV", NULL),
    "script_waits": ("timeout", "", "was still running", ["spin", "main"]),
    "static_null": ("crashed", "SIGSEGV", "SIGSEGV", NULL),
    "static_assert": ("crashed", "SIGABRT", "", ["check_size", "main"]),
    "static_script": ("failed", "", "SIGSEGV", NULL),
    "static_deadlock": ("timeout", "", "main thread", ["run_threads", "main", "lock_forwards", "lock_backwards"]),
}
PASSING = ["expected", "script_expects", "static_expected"]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    need("gdb-multiarch")
    return Checkout(shutil.copytree(PROJECT, tmp_path_factory.mktemp("stacks") / "the project"))


def check(project, names, *words, frame=r"{} at \w+\.cc?:\d+", env=None):
    """Run some tests, and return the outcome once each has shown its stack in its log and on the console."""
    before = {path.name for path in project.root.iterdir()}
    outcome = project.doit(*words, f"--test_name={','.join(names)}", code=1, env=env)
    assert outcome.tests.keys() == set(names)
    for name, test in outcome.tests.items():
        log = (project.root / test["log"]).read_text()
        if name.endswith(("expected", "expects")):
            assert (test["status"], "#" in log) == ("passed", False), log
            continue
        status, signal, cause, functions = EXPECTED[name]
        assert test["status"] == status, outcome.output
        assert re.fullmatch(signal, test.get("signal", ""))
        shown = re.search(rf"(?ms)^{status} +{name} .*?^ +log:", outcome.output)[0]
        frames = ".*".join(r"#\d+ " + frame.format(function) for function in functions)
        for text in (log, shown):
            assert cause in text
            assert re.search(frames, text, re.DOTALL), text
    assert {path.name for path in project.root.iterdir()} - before <= {"build", ".doit-cross", "__pycache__"}
    return outcome


def test_every_kind_of_crash_and_timeout_under_qemu(project):
    outcome = check(project, [*EXPECTED, *PASSING], "test_arm", WITH_LINES)
    assert "#00 store at kernels.c:2\n" in outcome.output
    assert "the same up to #99" in outcome.output
    assert not [*project.root.glob("build/*/core"), *project.root.glob("build/*/*.core")]


def test_on_this_host(project):
    names = ["null", "thread_overflow", "raises_again", "expected", "static_script", "static_assert", "static_deadlock"]
    check(project, names, "test_server", WITH_LINES)


@pytest.mark.parametrize(("program", "variant"), [("faults", "host"), ("faults", "armlinux"), ("static", "armlinux")])
def test_exec_shows_the_stack_and_keeps_the_status(project, program, variant):
    outcome = project.doit("exec", f"--program={program}", f"--arm_os={variant}", WITH_LINES, "--", "null", code=139)
    assert re.search(r"#00 store at kernels.c:2\s+#01 kernel at kernels.c:6\s+#02 use_null at faults", outcome.output)


def test_on_a_board(project, board):
    project.write({"doit-cross.local.toml": board.toml})
    names = ["assert", "deadlock", "script", "script_waits", "expected"]
    check(project, names, "test_arm", WITH_LINES, f"--device={board.spec}")
    outcome = project.doit("exec", "--program=faults", f"--device={board.spec}", WITH_LINES, "--", "null", code=139)
    assert "#00 store at kernels.c:2" in outcome.output
    late = project.doit("test_arm", WITH_LINES, f"--device={board.spec}", "--test_name=sigwait", code=1)
    assert late.verdicts == {"sigwait": "timeout"} and "too late" not in late.output


@pytest.mark.parametrize("is_remote", [False, True])
def test_a_killed_run_leaves_no_snapshot(project, request, is_remote):
    board = request.getfixturevalue("board") if is_remote else None
    project.write({"doit-cross.local.toml": board.toml if board else ""})
    folder = board.data if board else project.root / ".doit-cross"
    words = ("test_arm", WITH_LINES, f"--device={board.spec if board else 'qemu'}")
    (crashed := project.root / "build/armlinux.armv8.gcc/crashed").unlink(missing_ok=True)
    with project.start(*words, "--test_name=stays") as process:
        wait_until(crashed.exists, 300)
        snapshots = list(folder.rglob("stack.*"))
        process.kill()
    assert snapshots
    if not is_remote:
        project.doit("fetch")
    wait_until(lambda: not any(path.exists() for path in snapshots))


@pytest.mark.slow
def test_static_programs_on_a_real_kernel(project, tmp_path):
    with QemuBoard(tmp_path) as board:
        project.write({"doit-cross.local.toml": board.toml})
        names = [name for name in (*EXPECTED, *PASSING) if name.startswith("static")]
        check(project, names, "test_arm", WITH_LINES, f"--device={board.spec}")


def test_without_gdb_it_follows_frame_pointers(project, tmp_path):
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("gdb"):
            (tmp_path / program.name).symlink_to(program)
    outcome = check(project, ["assert", "call_null"], "test_arm", WITH_LINES, env={"PATH": str(tmp_path)})
    assert "without gdb" in outcome.output


def test_32_bit_arm_without_debug_information_or_unwind_tables(project):
    names = ["assert", "heap", "call_null", "deadlock"]
    outcome = check(project, names, "test_arm", "--arm_abi=armv7hf", frame="{} in faults")
    assert "for files and lines, build with -g" in outcome.output
