"""A pass belongs to its inputs, and not to a branch, a checkout or one phone."""

import resource
import shutil
import socket
import zlib

import msgspec
import pytest

from doit_cross.observe.neighbours import above_keys
from support.servers import results_store
from support.tiny import ALL_PASS, FILES, tiny

SCRIPTS = """
    add_test(NAME script COMMAND sh -c "! grep -q n data.txt" WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    add_test(NAME beside COMMAND test_data ../beside.txt WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
    add_executable(moody moody.c)
    add_test(NAME wrapped COMMAND bash -c [=[test $(ulimit -q) != 1234 && "$0"]=] $<TARGET_FILE:test_alone>)
    add_test(NAME moody COMMAND moody)
    add_test(NAME secretive COMMAND moody API_TOKEN)
"""
# Its luck is the limit on message queues, which is no input of ours.
MOODY = """
    #include <stdlib.h>
    #include <sys/resource.h>
    int main(int count, char** words) {
      struct rlimit limit;
      return count > 1 ? !getenv(words[1]) : getrlimit(RLIMIT_MSGQUEUE, &limit) || limit.rlim_cur == 1234;
    }
"""
MORE = {"CMakeLists.txt": FILES["CMakeLists.txt"] + SCRIPTS.replace("\n", "\n    "), "moody.c": MOODY}
EVERY = {*ALL_PASS, "script", "beside", "moody", "wrapped", "secretive"}


@pytest.fixture(scope="module")
def machines(tmp_path_factory):
    """Two checkouts of one project, at different depths."""
    top = tmp_path_factory.mktemp("team")
    ci, laptop = tiny(top / "ci/project", MORE), tiny(top / "home/ann/work", MORE)
    for each in (ci, laptop):
        each.env |= {"API_TOKEN": "made-up-value", "HOME": str(each.root.parent)}
    return ci, laptop


@pytest.fixture
def team(machines):
    def with_store(address, more=""):
        for each, writes in zip(machines, ("true", "false"), strict=True):
            shutil.rmtree(each.root / ".doit-cross/passes", ignore_errors=True)
            each.write({"data.txt": "y\n", "../beside.txt": "y\n", "test_alone.c": FILES["test_alone.c"]})
            each.write(
                {"doit-cross.toml": f'{more}\nresults = {{remote = "{address}", write = {writes}, timeout = 60}}'}
            )
        return machines

    return with_store


@pytest.fixture
def unlucky():
    """Return a function that runs a checkout's tests so that `moody` fails."""

    def run(checkout, *flags):
        limits = resource.getrlimit(resource.RLIMIT_MSGQUEUE)
        resource.setrlimit(resource.RLIMIT_MSGQUEUE, (1234, limits[1]))
        try:
            return checkout.doit("test_arm", "--test_name=moody,wrapped", *flags, code=1)
        finally:
            resource.setrlimit(resource.RLIMIT_MSGQUEUE, limits)

    return run


@pytest.mark.parametrize("kind", ["folder", "nginx", "redis"])
def test_another_checkout_runs_only_what_differs_there(team, kind, port, tmp_path):
    with results_store(kind, port, tmp_path) as address:
        ci, laptop = team(address)
        assert ci.doit("test_arm").tests_run == EVERY
        laptop.write({"test_alone.c": "int main(int count, char** words) { return count > 5; }", "../beside.txt": "n"})
        outcome = laptop.doit("test_arm", code=1)
        assert outcome.tests_run == {"test_alone", "wrapped", "beside", "secretive"}
        assert outcome.verdicts["beside"] == "failed"
        assert outcome.tests["test_answer"]["source"] == address.replace(":hunter2x", "***")
        assert "hunter2x" not in outcome.output + str(outcome.summary)
        if kind == "folder":  # the laptop wrote nothing
            ci.write({"test_alone.c": (laptop.root / "test_alone.c").read_text()})
            assert ci.doit("test_arm").tests_run == {"test_alone", "wrapped"}
    assert laptop.doit("test_arm", "--test_name=test_*").tests_run == set()


def test_a_store_that_is_damaged_down_or_silent_costs_no_verdict(team, tmp_path, port):
    ci, laptop = team(tmp_path)
    ci.doit("test_arm")
    for at, path in enumerate(sorted(tmp_path.glob("*/[!.]*"))):
        bucket = msgspec.msgpack.decode(path.read_bytes())
        assert not any(b"made-up" in zlib.decompress(each) or name == b"secretive" for name, each in bucket.items())
        cut = msgspec.msgpack.encode({name: each[:-2] for name, each in bucket.items()})
        path.write_bytes(cut if at % 2 else b"<html>")
    outcome = laptop.doit("test_arm")
    assert (outcome.tests_run, outcome.output.count("are damaged")) == (EVERY, 1)
    with socket.create_server(("127.0.0.1", 0)) as silent:
        for address in (f"redis://127.0.0.1:{port}", f"http://127.0.0.1:{silent.getsockname()[1]}"):
            ci, _ = team(address)
            ci.edit("doit-cross.toml", "timeout = 60", "timeout = 1")
            outcome = ci.doit("test_arm")
            assert (outcome.tests_run, outcome.output.count("going on without")) == (EVERY, 1)


def test_earlier_passes_come_back_with_their_inputs(team):
    ci, _ = team("", "tests.test_answer.cache = false")
    ci.doit("test_arm")
    for content, code in (("yes", 0), ("no", 1), ("yeah", 0)):
        ci.write({"data.txt": content})
        assert ci.doit("test_arm", code=code).tests_run == {"test_data", "script", "test_answer"}
    ci.write({"data.txt": "y\n"})
    outcome = ci.doit("test_arm")
    assert outcome.tests_run == {"test_answer"}
    assert outcome.tests["test_data"]["log"] == ""


def test_a_test_that_has_failed_and_passed_on_the_same_inputs_is_not_cached(team, unlucky, tmp_path):
    def moody(checkout):
        outcome = checkout.doit("test_arm", "--test_name=moody")
        return bool(outcome.tests_run), "both failed and passed" in outcome.output

    ci, laptop = team(tmp_path)
    assert moody(ci) == (True, False)
    assert moody(laptop) == (False, False)
    assert "both failed and passed" in unlucky(laptop, "--rerun").output
    assert [moody(laptop), moody(laptop)] == [(True, True)] * 2
    team(tmp_path)
    unlucky(ci, "--rerun")
    team(tmp_path)
    assert moody(ci) == (True, True)
    assert moody(laptop) == (True, False)


def test_a_scripts_failure_before_its_program_withdraws_its_shared_pass(team, unlucky, tmp_path):
    ci, laptop = team(tmp_path)
    laptop.env["HOME"] = ci.env["HOME"]  # bash reads it
    ci.doit("test_arm", "--test_name=wrapped")
    assert laptop.doit("test_arm", "--test_name=wrapped").tests_run == set()
    unlucky(ci, "--rerun")
    team(tmp_path)
    assert laptop.doit("test_arm", "--test_name=wrapped").tests_run == {"wrapped"}


def test_a_path_that_climbs_out_of_the_checkout_ties_the_pass_to_its_place():
    def keys(path, *, climbed):
        return above_keys("/opt/ci/project", [path], [path] * climbed)

    assert (keys("/opt/ndk/libc.so", climbed=False), keys("/opt/data", climbed=True)) == ([], ["U../.."])
    assert (keys("/opt/ci", climbed=False), keys("/opt/ci/data", climbed=False)) == ([], ["U.."])


def test_twins_share_a_pass_and_each_device_runs_once_on_every_model(tmp_path, start_phone):
    one, twin, other = start_phone(), start_phone(), start_phone(fingerprint="test/other/1")
    checkout = tiny(tmp_path / "project")
    before_any_verdict = checkout.doit("test_arm", f"--device={one.spec}").output.partition("\npassed ")[0]
    assert f"start    push:armlinux.armv8.gcc: {one.spec} lacks build/armlinux.armv8.gcc/" in before_any_verdict
    outcome = checkout.doit("test_arm", f"--device={twin.spec}")
    assert {(each["cached"], each["device"], each["source"]) for each in outcome.tests.values()} == {
        (True, twin.spec, one.spec)
    }
    pool = [f"--device={each.spec}" for each in (one, twin, other)]
    tests = checkout.doit("test_arm", "--each_device", *pool).summary["tests"]
    assert sorted((each["name"], each["device"], each["cached"]) for each in tests) == sorted(
        (name, phone.spec, phone is one) for name in ALL_PASS for phone in (one, other)
    )
    script = "add_test(NAME script COMMAND true)\ninstall("
    checkout.edit("CMakeLists.txt", "install(", script)
    outcome = checkout.doit("test_arm", "--each_device", *pool, f"--report={tmp_path}/page.html")
    assert [each["device"] for each in outcome.summary["tests"] if each["name"] == "script"] == ["local"]
    grid = (tmp_path / "page.html").read_text().partition('id="models"')[2].partition("</section>")[0]
    assert f"<th>adb-device ({other.spec})</th>" in grid and "script" not in grid
    checkout.edit("CMakeLists.txt", script, "install(")
    other.unplug()
    for devices in (pool, ["--device=adb"]):
        outcome = checkout.doit("test_arm", "--each_device", *devices, code=2)
        assert (outcome.verdicts, other.serial in str(outcome.summary["steps"])) == (ALL_PASS, True)
    checkout.write({"doit-cross.toml": 'tests."*".quarantine = "BUG-1"'})
    checkout.doit("test_arm", pool[2], code=2)
