"""Signals, time limits, two runs at once, and --watch."""

import json
import os
import signal
from pathlib import Path

import pytest

from doit_cross.engine.watch import SelfWriteFilter
from support.cli import Checkout
from support.devices import wait_until
from support.tiny import FILES, tiny

SLOW = """
    [gen_code.quick]
    command = ["touch", "quick.h"]
    outputs = "quick.h"
    [gen_code.slow]
    command = ["sh", "slow.sh"]
    outputs = "slow.h"
    [jobs.hurried]
    timeout_minutes = 0.02
    steps = [{ verbs = "gen_code" }]
"""
SCRIPT = "echo $$ > pid; mv pid started; until [ -e go ]; do sleep 0.05; done; echo x >> runs; touch slow.h"


def is_gone(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] == "Z"
    except OSError:
        return True


def started(checkout):
    wait_until((checkout.root / "started").exists)
    return int((checkout.root / "started").read_text())


@pytest.fixture
def slow(tmp_path):
    return Checkout(tmp_path / "project", {"doit-cross.toml": SLOW, "slow.sh": SCRIPT})


@pytest.mark.parametrize("runner", ["thread", "process"])
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_a_signal_ends_the_children_and_loses_only_the_step_in_flight(slow, number, runner):
    with slow.start("gen_code", "--summary=summary.json", "-P", runner, "-n", "2") as run:
        child = started(slow)
        run.send_signal(number)
        output = run.communicate(timeout=60)[0]
    wait_until(lambda: is_gone(child))
    if number != signal.SIGKILL:
        assert run.returncode == 128 + number == json.loads((slow.root / "summary.json").read_text())["exit_code"], (
            output
        )
    slow.write({"go": ""})
    assert slow.doit("gen_code").statuses == {"gen_code:quick": "fresh", "gen_code:slow": "ran"}


def test_a_signal_that_reaches_another_thread_is_heard(slow):
    dodo = """
        import signal, threading, time
        from doit_cross.system.processes import cancelled
        def signal_this_thread():
            time.sleep(0.1)
            signal.pthread_kill(threading.get_ident(), signal.SIGTERM)
            return cancelled.wait(60)
        def task_mine():
            return {"actions": [signal_this_thread]}
    """
    slow.write({"dodo.py": dodo})
    assert slow.doit("mine", code=143).statuses == {"mine": "ran"}


def test_sigterm_ends_a_users_command_too(slow):
    slow.write(
        {"dodo.py": "def task_mine():\n    return {'actions': ['sleep 600 & echo $! > pid; mv pid started; wait']}"}
    )
    with slow.start("mine") as run:
        child = started(slow)
        run.terminate()
        assert run.wait(60) == 143
    wait_until(lambda: is_gone(child))


def test_a_job_ends_at_its_time_limit(slow):
    assert "time limit" in slow.doit("hurried", code=2).output


def test_two_runs_take_turns(slow):
    # A file that appeared while the script waited for it would be a changed input, so it waits on a pipe.
    os.mkfifo(slow.root / "go")
    slow.edit("slow.sh", "until [ -e go ]; do sleep 0.05; done", "read -r line <go")
    with slow.start("gen_code") as first:
        started(slow)
        with slow.start("gen_code") as second:
            assert "waiting for another run" in second.stdout.readline()
            slow.write({"go": "\n"})
            assert (first.wait(60), second.wait(60)) == (0, 0)
    assert (slow.root / "runs").read_text() == "x\n"


def test_a_task_that_starts_doit_here_is_refused_and_does_not_hang(slow):
    slow.write({"dodo.py": "import sys\ndef task_mine():\n    return {'actions': [[sys.argv[0], 'fetch']]}"})
    assert "name the verb in task_dep" in slow.doit("mine", code=1).output


def test_watch_tells_edits_from_what_every_run_writes():
    echoes = SelfWriteFilter()
    echoes.edits_between_runs({"data.txt"})
    each_run = {"test.log", "data.txt", "main.c"}
    ignored = [each_run - echoes.edits_during_run(each_run) for _ in range(4)]
    assert ignored == [set(), set(), {"test.log"}, {"test.log"}]
    assert echoes.edits_between_runs({"test.log"}) == {"test.log"}


def next_run(run):
    return "".join(iter(lambda: "" if "watching" in (line := run.stdout.readline()) else line, ""))


def test_watch_runs_again_after_an_edit(tmp_path):
    checkout = tiny(tmp_path / "project")
    with checkout.start("test_server", "--watch", "--summary=summary.json") as run:
        try:
            assert "3 passed" in next_run(run)
            checkout.edit("answer.h", "42", "43")
            second = next_run(run)
            assert "changed: answer.h\n" in second and "1 failed" in second
        finally:
            os.kill(run.pid, signal.SIGINT)
        assert run.wait(60) == 130


def test_watch_follows_inputs_outside_the_project_and_ignores_what_a_run_writes(tmp_path):
    lists = """
        file(GLOB parts ../parts/*.c)
        target_sources(answer PRIVATE ${parts})
        target_include_directories(answer PRIVATE ../sdk)
        add_custom_target(stamp ALL sh -c "date +%N >${CMAKE_SOURCE_DIR}/stamp.h" VERBATIM)
        add_test(NAME outside COMMAND test_data ${CMAKE_SOURCE_DIR}/../data/value)
        add_test(NAME writes COMMAND sh -c "date +%N >left.py; : >gone.h; rm gone.h"
                 WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    """
    files = {
        "CMakeLists.txt": FILES["CMakeLists.txt"] + lists,
        "answer.h": "#include <sdk.h>",
        "../sdk/sdk.h": "#define ANSWER 42",
        "../parts/one.c": "int one;",
        "../data/value": "y",
    }
    checkout = tiny(tmp_path / "project", files)
    edits = [
        ("../data/value", "n", "data/value", "1 failed"),
        ("../sdk/sdk.h", "#define ANSWER 43", "sdk/sdk.h", "2 failed"),
        ("../parts/two.c", "#error new part", "parts", "#error new part"),
        ("../parts/two.c", "int two;", "parts/two.c", "2 failed"),
    ]
    with checkout.start("test_server", "--watch") as run:
        try:
            assert "5 passed" in next_run(run)
            for name, text, changed, shown in edits:
                checkout.write({name: text})
                output = next_run(run)
                assert f"changed: {tmp_path}/{changed}\n" in output
                assert shown in output
        finally:
            os.kill(run.pid, signal.SIGINT)
