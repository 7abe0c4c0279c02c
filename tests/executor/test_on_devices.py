"""Pushing and running on real adbd: what is sent, what fits, and what happens when a device goes."""

import json
import signal

import pytest

from support.devices import wait_until
from support.ndk import make_ndk
from support.probes import VARIANT, probes

TESTS = """
    probe(model read ${CMAKE_SOURCE_DIR}/model.txt good)
    probe(plain count $TMPDIR 0)
    probe(hidden_path read @secret.txt good)
    probe(reports write ${CMAKE_BINARY_DIR}/report.txt fine)
    probe(waits write /data/local/tmp/started x await /data/local/tmp/go)
"""
CONFIG = """
    [run]
    exclude = ["hidden_path", "waits"]
    [tests.reports]
    outputs = ["report.txt"]
"""
PUSH, RUN = f"push:{VARIANT}", f"run:{VARIANT}"


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    files = {"model.txt": "good", "private/secret.txt": "good"}
    checkout = probes(tmp_path_factory.mktemp("devices") / "project", TESTS, CONFIG, files)
    checkout.doit("build_arm")
    return checkout


@pytest.fixture
def project(built):
    yield built
    (built.root / "doit-cross.local.toml").unlink(missing_ok=True)


def on(*devices):
    return [f"--device={device.spec}" for device in devices]


def has_started(device):
    return (device.data / "local/tmp/started").exists()


def release(*devices):
    for device in devices:
        (device.data / "local/tmp/go").touch()


def test_only_what_changed_is_sent_and_run(project, phone):
    pushed = project.doit("push", *on(phone))
    assert (pushed.ran, pushed.tests) == ({PUSH}, {})
    assert pushed.steps[PUSH]["figures"]["bytes_pushed"] > 0
    assert project.doit("test_arm", *on(phone)).ran == {RUN}
    assert project.doit("test_arm", *on(phone)).ran == set()
    report = project.root / f"build/{VARIANT}/report.txt"
    assert report.read_text() == "fine"
    report.unlink()
    project.write({"model.txt": "good again"})
    outcome = project.doit("test_arm", *on(phone))
    assert (outcome.ran, outcome.tests_run, report.exists()) == ({PUSH, RUN}, {"model", "reports"}, True)


def test_last_failures_go_first_and_then_the_longest(project, phone):
    def order(settings, code):
        project.write({"doit-cross.local.toml": '[tests.reports]\nargs = ["sleep", "600"]\noutputs = []\n' + settings})
        return list(project.doit("test_arm", "--rerun", *on(phone), code=code).tests)

    order('[tests.plain]\nargs = ["exit", "1"]', 1)
    assert order("", 0) == ["plain", "reports", "model"]


def test_tests_that_the_device_queues_take_turns_whatever_their_end(tmp_path, phone):
    """They are queued because they were short last time. A test's wait for its turn is not its own time."""
    checkout = probes(tmp_path / "p", "".join(f"probe({name} exit 0)\n" for name in ("slow", "b", "c", "d")))
    checkout.write({"doit-cross.toml": '[tests.slow]\nargs = ["exit", "1"]'})
    checkout.doit("test_arm", *on(phone), code=1)
    alone = (
        "absent /data/local/tmp/busy write /data/local/tmp/busy x sleep {} remove /data/local/tmp/busy exit {}".format
    )
    ends = {"slow": alone(3500, 0), "b": alone(50, 1), "c": alone(50, 0), "d": alone(50, 0)}
    limits = "[run]\ntimeout = 3\n[tests.'slo?']\ntimeout = 60\n"
    sections = (f"[tests.{name}]\nargs = {words.split()}\n" for name, words in ends.items())
    checkout.write({"doit-cross.toml": limits + "".join(sections)})
    outcome = checkout.doit("test_arm", *on(phone), code=1)
    assert outcome.verdicts == {"slow": "passed", "b": "failed", "c": "passed", "d": "passed"}
    assert "again" not in outcome.output


def test_a_path_into_the_checkout_is_not_run_where_paths_are_not_mapped(project, phone):
    project.doit("test_arm", "--test_name=hidden_path", *on(phone))
    project.write({"doit-cross.local.toml": "devices.map_paths = false"})
    test = project.doit("test_arm", "--test_name=hidden_path", *on(phone), code=2).tests["hidden_path"]
    assert test["status"] == "not_run"
    assert f"{project.root}/private" in test["message"]
    assert "devices.map_paths" in test["message"]


def test_each_variant_goes_to_the_devices_that_fit(project, phone, start_phone):
    small = start_phone(abi="armeabi-v7a")
    outcome = project.doit("test_arm", "--test_name=plain", *on(small), code=2)
    assert outcome.verdicts == {"plain": "not_run"}
    assert "arm64-v8a" in outcome.output
    assert "armeabi-v7a" in outcome.output
    assert not small.ours.exists()
    tests = project.doit("test_arm", "--arm_abi=armv8,armv7", "--device=adb").summary["tests"]
    assert {test["device"] for test in tests if test["variant"] == VARIANT} == {phone.spec}
    assert len(tests) == 6


def test_a_lost_devices_test_moves_to_another(project, start_phone):
    phones = [start_phone(), start_phone()]
    with project.start("test_arm", "--test_name=waits", *on(*phones)) as process:
        lost = wait_until(lambda: next(filter(has_started, phones), None))
        (other,) = (each for each in phones if each is not lost)
        release(other)
        lost.unplug()
        output = process.communicate()[0]
    assert process.returncode == 0, output
    assert f"waits ({VARIANT} on {other.spec}" in output


@pytest.mark.parametrize(("fault", "code"), [("unplug", 2), ("interrupt", 130)])
def test_finished_results_outlive_the_run(project, phone, tmp_path, fault, code):
    project.write({"doit-cross.local.toml": '[devices]\nwait = 0.2\n[tests.waits]\nafter = ["plain"]\n'})
    with project.start("test_arm", "--test_name=waits", f"--summary={tmp_path}/summary.json", *on(phone)) as process:
        wait_until(lambda: has_started(phone))
        phone.unplug() if fault == "unplug" else process.send_signal(signal.SIGINT)
        output = process.communicate()[0]
    assert process.returncode == code, output
    tests = json.loads((tmp_path / "summary.json").read_text())["tests"]
    assert {test["name"]: test["status"] for test in tests} == {"plain": "passed", "waits": "not_run"}
    phone.plug()
    assert project.doit("test_arm", "--test_name=plain", *on(phone)).tests_run == set()


def test_a_device_that_is_attached_during_the_build_is_used(tmp_path, phone):
    tests = f"""
        probe(plain)
        add_custom_target(last ALL COMMAND sleep 0.3 COMMAND adb connect {phone.serial})
        add_dependencies(last probe)
    """
    phone.server.adb("disconnect", phone.serial)
    assert probes(tmp_path, tests).doit("test_arm", "--device=adb").verdicts == {"plain": "passed"}


def test_a_test_starts_during_the_build_but_counts_only_if_nothing_changed(tmp_path, phone):
    """The build's last command waits for both tests to have run, and then spoils the data of one."""
    tests = f"""
        probe(steady append /data/local/tmp/steady x)
        probe(spoilt read ${{CMAKE_SOURCE_DIR}}/late.txt good append /data/local/tmp/spoilt x)
        add_custom_target(last ALL COMMAND sh ${{CMAKE_SOURCE_DIR}}/last.sh "{phone.data}/local/tmp")
        add_dependencies(last probe)
    """
    script = """
        for try in $(seq 600); do [ -f "$1/steady" ] && [ -f "$1/spoilt" ] && break; sleep 0.1; done
        [ -f "$1/spoilt" ] && echo evil > "$(dirname "$0")/late.txt"
    """
    checkout = probes(tmp_path, tests, files={"late.txt": "good", "last.sh": script})
    outcome = checkout.doit("test_arm", *on(phone), code=1)
    assert outcome.verdicts == {"steady": "passed", "spoilt": "failed"}
    assert outcome.tests_run == {"steady", "spoilt"}
    assert (phone.data / "local/tmp/steady").read_text() == "x"


GTEST_LOOKALIKE = r"""
    #include <stdio.h>
    #include <string.h>
    int main(int argc, char **argv) {
      if (!strcmp(argv[1], "--gtest_list_tests")) return puts("Math.\n  Adds\n  DISABLED_Old") < 0;
      const char *name = strchr(argv[1], '=') + 1;
      return printf("[ RUN      ] %s\n[       OK ] %s (7 ms)\n", name, name) < 0;
    }
"""


@pytest.mark.parametrize("system", ["armlinux", "android"])
def test_gtest_discovery_in_a_cross_build(tmp_path, phone, system):
    tests = "include(GoogleTest)\nadd_executable(cases cases.c)\ngtest_discover_tests(cases)\n"
    config = f'[cmake]\ntargets = ["inner"]\n[android]\nndk = "{make_ndk(tmp_path / "ndk")}"\n'
    checkout = probes(tmp_path / "project", tests, config, {"cases.c": GTEST_LOOKALIKE})
    words = ("test_arm", f"--arm_os={system}", *on(phone))
    outcome = checkout.doit(*words)
    assert outcome.verdicts == {"Math.Adds": "passed", "Math.Old": "skipped"}
    assert outcome.tests["Math.Adds"]["cases"] == [{"name": "Math.Adds", "status": "passed", "seconds": 0.007}]
    assert checkout.doit(*words).ran == set()
    checkout.edit("cases.c", "Adds", "Sums")
    assert checkout.doit(*words, "--test_name=Math.Sums").verdicts == {"Math.Sums": "passed"}
