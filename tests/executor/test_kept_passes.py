"""A change reruns exactly the tests that it can affect. The tests here share one checkout, and each leaves it green."""

import os
import shutil

import pytest

from support.cli import Checkout
from support.devices import wait_until
from support.probes import VARIANT, probes

TESTS = """
    add_executable(alone alone.c)
    add_test(NAME alone COMMAND alone)
    set(source ${CMAKE_SOURCE_DIR})
    probe(by_argument read ${source}/model.txt good)
    probe(by_folder read table.txt good WITH WORKING_DIRECTORY ${source}/tables)
    probe(declared read !../declared/a.txt good WITH WORKING_DIRECTORY ${source}/tables)
    probe(compiled_in read @secret.txt good absent @marker)
    probe(lists count @pictures 1)
    probe(relative read !../../near/file.txt good absent !../../near/marker)
    probe(only_writes append @log.txt line)
    probe(inherits mode)
    probe(opens dlopen libplugin.so)
    probe(tidy absent litter.txt absent host-litter.txt)
    probe(litters write litter.txt x)
    add_test(NAME script COMMAND sh ${source}/script.sh)
"""
CONFIG = """
    [tests.declared]
    data = ["declared"]
    [tests.opens]
    libraries = ["plugin"]
"""
FILES = {
    **dict.fromkeys(["model.txt", "tables/table.txt", "declared/a.txt", "private/secret.txt", "near/file.txt"], "good"),
    "private/pictures/one": "",
    "alone.c": "int main(void) { return 0; }\n",
    "script.sh": 'date +%N > host-litter.txt\n. "$(dirname "$0")/part.sh"\n',
    "part.sh": "true good\n",
}
WITH_PROBE = {
    "by_argument", "by_folder", "declared", "compiled_in", "lists", "relative", "only_writes", "inherits", "opens",
    "litters", "tidy",
}  # fmt: skip


@pytest.fixture(scope="module")
def shared(tmp_path_factory):
    env = {"CFLAGS": "-g"}
    checkout = probes(tmp_path_factory.mktemp("kept") / "project", TESTS, CONFIG, FILES)
    checkout.env |= env
    assert checkout.doit("test_arm").tests_run == WITH_PROBE | {"alone", "script"}
    return checkout


def failures(outcome):
    return {name for name, status in outcome.verdicts.items() if status != "passed"}


def test_nothing_reruns_after_a_touch_or_a_comment(shared):
    outcome = shared.doit("test_arm")
    assert (outcome.ran, outcome.tests_run) == (set(), set())
    assert (shared.root / outcome.tests["alone"]["log"]).exists()
    os.utime(shared.root / "model.txt")
    shared.edit("inner.c", "int inner", "/* moves\n every line */\nint inner")
    outcome = shared.doit("test_arm")
    assert (outcome.ran, outcome.tests_run) == ({f"ninja:{VARIANT}"}, set())


def test_code_reruns_its_users(shared):
    shared.edit("inner.c", "42", "43")
    outcome = shared.doit("test_arm")
    assert outcome.tests_run == WITH_PROBE
    assert "libinner.so.1 changed" in outcome.tests["inherits"]["reason"]
    shared.edit("alone.c", "return 0", "volatile int zero = 0; return zero")
    assert shared.doit("test_arm").tests_run == {"alone"}


def test_any_file_that_is_read_counts_and_failures_are_never_kept(shared):
    readers = {
        "model.txt": "by_argument",
        "tables/table.txt": "by_folder",
        "declared/a.txt": "declared",
        "private/secret.txt": "compiled_in",
        "near/file.txt": "relative",
    }
    for name in readers:
        shared.edit(name, "good", "evil", keep_mtime=True)
    shared.write({"part.sh": "false\n", "private/pictures/two": "", "private/log.txt": "only written"})
    broken = {*readers.values(), "script", "lists"}
    outcome = shared.doit("test_arm", code=1)
    assert outcome.tests_run == failures(outcome) == broken
    assert all(outcome.tests[test]["reason"] == f"{name} changed" for name, test in readers.items())
    assert shared.doit("test_arm", code=1).tests_run == broken
    shared.write(FILES | {"alone.c": (shared.root / "alone.c").read_text()})
    (shared.root / "private/pictures/two").unlink()
    assert shared.doit("test_arm").tests_run == set(), "the earlier passes hold again"


def test_a_file_that_was_missing_counts(shared):
    shared.write({"private/marker": "", "near/marker": ""})
    outcome = shared.doit("test_arm", code=1)
    assert outcome.tests_run == failures(outcome) == {"compiled_in", "relative"}
    for name in ("private/marker", "near/marker"):
        (shared.root / name).unlink()
    shared.doit("test_arm")


def test_inherited_variables_count_where_a_program_asks_for_them(shared):
    assert shared.doit("test_arm", env={"UNRELATED_THING": "1"}).tests_run == set()
    outcome = shared.doit("test_arm", env={"PROBE_MODE": "broken"}, code=1)
    assert failures(outcome) == {"inherits"}
    assert "alone" not in outcome.tests_run
    shared.doit("test_arm")


def test_settings_count(shared):
    shared.write({"doit-cross.local.toml": '[tests.alone]\nenv = { A = "1" }\n[tests."by_*"]\ntimeout = 99\n'})
    assert shared.doit("test_arm").tests_run - {"script"} == {"alone", "by_argument", "by_folder"}
    (shared.root / "doit-cross.local.toml").unlink()
    shared.doit("test_arm")


def test_why_names_the_file_and_changes_nothing(shared):
    shared.write({"model.txt": "good, and more"})
    assert "by_argument: model.txt changed" in shared.doit("why", "test_arm").output
    assert "by_argument" in shared.doit("test_arm").tests_run


def test_rerun_and_forget(shared):
    assert shared.doit("test_arm", "--test_name=alone", "--rerun").tests_run == {"alone"}
    shared.doit("forget", f"run:{VARIANT}", with_summary=False)
    assert shared.doit("test_arm").tests_run >= WITH_PROBE


def test_passes_survive_a_copied_checkout(shared, tmp_path):
    shutil.copytree(shared.root, tmp_path / "copy", symlinks=True)
    outcome = Checkout(tmp_path / "copy", env=shared.env).doit("test_arm")
    assert "alone" not in outcome.tests_run
    assert outcome.tests_run >= WITH_PROBE  # these hold the new path in their program


def test_no_strace_is_needed(shared, tmp_path):
    (tmp_path / "strace").write_text("#!/bin/sh\nexit 1\n")
    (tmp_path / "strace").chmod(0o755)
    words, env = ("test_arm", "--test_name=compiled_in,script"), {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    shared.doit(*words, "--rerun", env=env)
    assert shared.doit(*words, env=env).tests_run == set()
    shared.write({"private/secret.txt": "evil"})
    assert failures(shared.doit(*words, env=env, code=1)) == {"compiled_in"}
    shared.write({"private/secret.txt": "good"})


def test_a_file_edited_while_the_test_runs_leaves_no_pass(tmp_path):
    checkout = probes(
        tmp_path, "probe(slow read @a.txt good write @has-read x await @go)", files={"private/a.txt": "good"}
    )
    with checkout.start("test_arm") as process:
        wait_until((tmp_path / "private/has-read").exists)
        checkout.write({"private/a.txt": "evil", "private/go": ""})
        assert process.wait() == 0
    checkout.doit("test_arm", code=1)


def test_old_outputs_are_nobodys_data_and_never_pass_for_new_work(tmp_path):
    tests = """
        file(MAKE_DIRECTORY ${CMAKE_BINARY_DIR}/out)
        probe(bystander absent !out/result.txt)
        probe(writer count out 0 write ${CMAKE_BINARY_DIR}/out/result.txt fine)
    """
    checkout = probes(tmp_path, tests, '[tests.writer]\noutputs = ["out"]\n')
    checkout.doit("test_arm")
    assert (tmp_path / f"build/{VARIANT}/out/result.txt").read_text() == "fine"
    assert checkout.doit("test_arm").tests_run == set()
    checkout.doit("test_arm", "--rerun")
    checkout.write({"doit-cross.toml": '[tests.writer]\nargs = []\noutputs = ["out/result.txt"]\n'})
    assert "did not write" in checkout.doit("test_arm", code=1).tests["writer"]["message"]
