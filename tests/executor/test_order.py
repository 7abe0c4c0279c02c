"""Tests run side by side only while that cannot be told from CTest's order, and each starts once otherwise."""

import socket
import subprocess
from pathlib import Path

import pytest

from support.cli import Checkout
from support.probes import probes

THREE = {"CTEST_PARALLEL_LEVEL": "3"}


def scripts(root, config="", **bodies):
    tests = "".join(f"add_test(NAME {name} COMMAND sh ${{CMAKE_SOURCE_DIR}}/{name}.sh)\n" for name in bodies)
    files = {"CMakeLists.txt": f"cmake_minimum_required(VERSION 3.20)\nproject(p NONE)\nenable_testing()\n{tests}"}
    files |= {f"{name}.sh": f"echo {name} >>{root}.starts\n{body}" for name, body in bodies.items()}
    return Checkout(root, files | {"doit-cross.toml": config}, env=THREE)


def starts(checkout):
    log = checkout.root.with_suffix(".starts")
    names = log.read_text().split()
    log.unlink()
    return sorted(names)


def test_scripts_with_nothing_in_common_run_side_by_side(tmp_path):
    """Each waits until it sees the other's process, through /proc, which is no file of theirs."""
    meet = "sleep 30.{0} & until grep -qsa '^sleep.30.{1}' /proc/[0-9]*/cmdline; do sleep 0.02; done; sleep 0.5".format
    checkout = scripts(tmp_path / "p", "[run]\ntimeout = 20\n", one=meet(7351, 7352), two=meet(7352, 7351))
    checkout.doit("test_server")
    assert starts(checkout) == ["one", "two"]


def test_tests_that_share_only_what_the_first_one_makes_run_side_by_side_after_it(tmp_path):
    meet = "sleep 30.{0} & until grep -qsa '^sleep.30.{1}' /proc/[0-9]*/cmdline; do sleep 0.02; done; sleep 0.5".format
    later = {name: f"mkdir -p all/{name}; test -e data || exit 1; " for name in ("one", "two")}
    bodies = {"first": "sleep 0.3; mkdir -p all/first; : >data", "one": later["one"], "two": later["two"]}
    checkout = scripts(tmp_path / "p", "[run]\ntimeout = 20\n", **bodies)
    checkout.doit("test_server")
    starts(checkout)
    for name, numbers in (("one", (7354, 7355)), ("two", (7355, 7354))):
        checkout.write({f"{name}.sh": (checkout.root / f"{name}.sh").read_text() + meet(*numbers)})
    checkout.doit("test_server")
    assert starts(checkout) == ["first", "one", "two"]


@pytest.mark.parametrize(("env", "config"), [("1", ""), ("", "[devices]\nparallel = 1\n")])
def test_with_a_level_of_one_nothing_starts_twice(tmp_path, env, config):
    checkout = scripts(tmp_path / "p", config, writer="sleep 0.3; echo 1 >out", reader="grep 1 out")
    checkout.doit("test_server", env={"CTEST_PARALLEL_LEVEL": env})
    assert starts(checkout) == ["reader", "writer"]


def test_a_reader_runs_again_after_its_writer_and_that_is_remembered(tmp_path):
    checkout = scripts(tmp_path / "p", writer="sleep 0.5; echo 1 >out", reader="grep 1 out", other="true")
    first = checkout.doit("test_server")
    assert "running reader again, in CTest's order" in first.output
    assert "failed" not in first.output
    assert (len(first.summary["tests"]), starts(checkout)) == (3, ["other", "reader", "reader", "writer"])
    assert "again" not in checkout.doit("test_server", "--rerun").output
    assert starts(checkout) == ["other", "reader", "writer"]


def test_a_pass_that_came_too_early_is_taken_back(tmp_path):
    checkout = scripts(tmp_path / "p", writer="sleep 0.5; echo 1 >out", tidy="test ! -e out")
    for _ in range(2):
        assert checkout.doit("test_server", code=1).verdicts == {"writer": "passed", "tidy": "failed"}


def test_a_failure_is_remembered_when_a_later_verdict_is_taken_back(tmp_path):
    """The kernel's name for a process is no input, and stands for luck."""
    lucky = "grep -qsa '^sleep.30.7353' /proc/[0-9]*/cmdline || exit 1; : >mine"
    checkout = scripts(tmp_path / "p", first="true", flaky=lucky)
    assert checkout.doit("test_server", code=1).verdicts["flaky"] == "failed"
    checkout.write({"first.sh": "sleep 0.5; test ! -e mine"})
    with subprocess.Popen(["sleep", "30.7353"]) as luck:
        assert "again, in CTest's order" in checkout.doit("test_server").output
        third = checkout.doit("test_server")
        luck.kill()
    assert not third.tests["flaky"]["cached"]


def test_a_later_test_does_not_spoil_an_earlier_ones_input(tmp_path):
    data = tmp_path / "p/data"
    checkout = scripts(tmp_path / "p", reader=f"sleep 0.5; grep good {data}", spoiler=f"echo evil >{data}")
    checkout.write({"data": "good"})
    checkout.doit("test_server")
    assert data.read_text() == "evil\n"


def test_tests_that_share_a_scratch_file_take_turns_and_stay_independent(tmp_path):
    body = f"echo NAME >{tmp_path}/scratch; sleep 0.3; grep NAME {tmp_path}/scratch"
    checkout = scripts(tmp_path / "p", **{name: body.replace("NAME", name) for name in ("one", "two", "three")})
    checkout.doit("test_server")
    checkout.edit("three.sh", "0.3", "0.1")
    assert checkout.doit("test_server").tests_run == {"three"}


def test_an_edited_test_that_comes_to_read_a_cached_tests_file_gets_it(tmp_path):
    checkout = scripts(tmp_path / "p", writer="echo 1 >out", reader="true")
    checkout.doit("test_server")
    checkout.edit("reader.sh", "true", "grep 1 out")
    assert checkout.doit("test_server").tests_run == {"writer", "reader"}


def test_a_cached_test_runs_when_an_earlier_one_comes_to_write_what_it_looked_for(tmp_path):
    checkout = scripts(tmp_path / "p", writer="true", tidy="test ! -e out")
    checkout.doit("test_server")
    checkout.edit("writer.sh", "true", "touch out")
    assert checkout.doit("test_server", code=1).verdicts == {"writer": "passed", "tidy": "failed"}


def test_variants_do_not_meet_in_a_shared_file(tmp_path):
    tests = (
        f"probe(one write {tmp_path}/t ${{CMAKE_SIZEOF_VOID_P}} sleep 700 read {tmp_path}/t ${{CMAKE_SIZEOF_VOID_P}})"
    )
    assert len(probes(tmp_path / "p", tests).doit("test_arm", "--arm_abi=armv8,armv7hf").summary["tests"]) == 2


def test_each_variant_reads_its_own_copy_of_a_source_that_the_build_generates(tmp_path):
    tests = """
        add_custom_command(OUTPUT ${CMAKE_SOURCE_DIR}/private/bytes VERBATIM
                           COMMAND sh -c "echo ${CMAKE_SIZEOF_VOID_P} >${CMAKE_SOURCE_DIR}/private/bytes")
        add_custom_target(generate ALL DEPENDS ${CMAKE_SOURCE_DIR}/private/bytes)
        probe(reads read @bytes ${CMAKE_SIZEOF_VOID_P})
    """
    checkout = probes(tmp_path, tests, files={"private/other": ""})
    checkout.doit("build_arm", "--arm_abi=armv8,armv7hf")
    assert checkout.doit("test_arm", "--arm_abi=armv8,armv7hf").tests_run == {"reads"}
    assert checkout.doit("test_arm", "--arm_abi=armv8,armv7hf").tests_run == set()


def test_a_second_cpu_does_not_see_what_the_first_left(tmp_path):
    steps = ", ".join(f'{{ verbs = ["test_arm"], device = ["qemu:{cpu}"] }}' for cpu in ("cortex-a53", "cortex-a72"))
    checkout = probes(tmp_path, "probe(litters absent note write note x sleep 300)", f"[jobs.both]\nsteps = [{steps}]")
    assert len(checkout.doit("both").summary["tests"]) == 2


def test_a_scripts_daemon_ends_with_it(tmp_path):
    daemon = f"setsid sh -c 'echo $$ >{tmp_path}/pid; touch up; exec sleep 99' >/dev/null 2>&1 &"
    scripts(tmp_path / "p", starts=f"{daemon}\nuntil [ -e up ]; do sleep 0.02; done").doit("test_server")
    command = Path("/proc", (tmp_path / "pid").read_text().strip(), "cmdline")
    assert not (command.exists() and command.read_bytes())


NETWORK = r"""
#include <arpa/inet.h>
#include <stdlib.h>
#include <unistd.h>
int main(int argc, char **argv) {
  struct sockaddr_in at = {AF_INET, htons(atoi(argv[2])), {htonl(INADDR_LOOPBACK)}};
  int server = socket(AF_INET, SOCK_STREAM, 0), on = 1;
  setsockopt(server, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (argv[1][0] == 's' && (bind(server, (void *)&at, sizeof at) || listen(server, 1) || usleep(400000))) return 1;
  return connect(socket(AF_INET, SOCK_STREAM, 0), (void *)&at, sizeof at);
}
"""


def test_a_port_is_shared_like_a_file_and_an_outside_server_keeps_no_pass(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as outside, socket.create_server(("127.0.0.1", 0)) as free:
        ports = outside.getsockname()[1], free.getsockname()[1]
        free.close()
        tests = f"""
            add_executable(net net.c)
            add_test(NAME asks COMMAND net client {ports[0]})
            add_test(NAME one COMMAND net server {ports[1]})
            add_test(NAME two COMMAND net server {ports[1]})
        """
        checkout = probes(tmp_path, tests, files={"net.c": NETWORK})
        checkout.doit("test_arm", env=THREE)
    outcome = checkout.doit("test_arm", env=THREE, code=1)
    assert outcome.tests_run == {"asks"}
    assert "a server outside itself" in outcome.tests["asks"]["reason"]


def test_a_flaky_failure_is_not_hidden_by_a_second_start(tmp_path):
    checkout = probes(tmp_path / "p", f"probe(flaky absent !../settings second_time {tmp_path}/was-here)")
    assert checkout.doit("test_arm", code=1).tests["flaky"]["attempts"] == 1


@pytest.mark.parametrize("code", ["exit $((5 - LIMIT))", "cat ${0%/*}/hidden | sh", 'eval "$(cat ${0%/*}/hidden)"'])
def test_a_variable_that_a_shell_reads_without_naming_it_plainly_counts(tmp_path, code):
    files = {"check.sh": code, "hidden": "test $LIMIT = 5"}
    checkout = probes(tmp_path, "add_test(NAME a COMMAND sh ${CMAKE_SOURCE_DIR}/check.sh)", files=files)
    checkout.doit("test_server", env={"LIMIT": "5"})
    checkout.doit("test_server", env={"LIMIT": "4"}, code=1)


def test_a_server_outlives_its_test_for_the_tests_that_depend_on_it(tmp_path):
    tests = """
        add_test(NAME start COMMAND sh -c "sleep 60 >/dev/null 2>&1 & echo $! >pid")
        add_test(NAME client COMMAND sh -c "sleep 0.2 && grep -q 'State:.S' /proc/`cat pid`/status")
        set_tests_properties(client PROPERTIES DEPENDS start)
    """
    assert probes(tmp_path, tests).doit("test_server").tests_run == {"start", "client"}
