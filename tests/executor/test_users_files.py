"""Running tests removes or overwrites no file of the user's."""

import subprocess
from pathlib import Path

import pytest

from support.probes import VARIANT, probes


def commit_all(checkout):
    for words in (["init", "-q"], ["add", "-A"], ["commit", "-qm", "all"]):
        subprocess.run(["git", *words], cwd=checkout.root, check=True)


def test_what_a_script_wrote_among_the_sources_stays(tmp_path):
    tests = """
        probe(setup WITH FIXTURES_SETUP f)
        add_test(NAME snapshot COMMAND sh snapshot.sh WORKING_DIRECTORY ${CMAKE_SOURCE_DIR})
        set_tests_properties(snapshot PROPERTIES FIXTURES_REQUIRED f)
        probe(reader read !answer 42 WITH WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/golden)
    """
    script = "if [ -f golden/answer ]; then cmp answer golden/answer; else cp answer golden; fi"
    checkout = probes(tmp_path, tests, files={"snapshot.sh": script, "answer": "42", "golden/other": ""})
    checkout.doit("test_arm", "--test_name=snapshot")
    checkout.write({"answer": "43"})
    assert checkout.doit("test_arm", code=1).verdicts == {"setup": "passed", "snapshot": "failed", "reader": "passed"}
    assert (tmp_path / "golden/answer").read_text() == "42"


@pytest.mark.parametrize("device", ["qemu", "phone"])
def test_an_output_keeps_a_copy_of_what_was_not_the_tests(tmp_path, device, request):
    flag = f"--device={device if device == 'qemu' else request.getfixturevalue('phone').spec}"
    config = '[tests.writer]\nargs = ["write", "result", "{}"]\noutputs = ["result"]\n'.format
    checkout = probes(tmp_path, "probe(writer WITH WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/out)", files={"out/x": ""})
    for text in ("one", "two", "three"):
        checkout.write({"doit-cross.toml": config(text)} | ({"out/result": "edited"} if text == "three" else {}))
        checkout.doit("test_arm", flag)
        assert (tmp_path / "out/result").read_text() == text
    assert [path.read_text() for path in tmp_path.glob(".doit-cross-saved/*.saved")] == ["edited"]


@pytest.mark.parametrize("device", ["qemu", "phone"])
def test_a_script_sees_what_a_program_wrote_over_a_users_file_until_the_run_ends(tmp_path, device, request):
    tests = """
        probe(writer write result wrong WITH WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/out)
        add_test(NAME check COMMAND grep wrong result WORKING_DIRECTORY ${CMAKE_SOURCE_DIR}/out)
        set_tests_properties(check PROPERTIES DEPENDS writer)
    """
    flag = f"--device={device if device == 'qemu' else request.getfixturevalue('phone').spec}"
    checkout = probes(tmp_path / "p", tests, files={"out/result": "right"})
    checkout.doit("test_arm", flag)
    assert (checkout.root / "out/result").read_text() == "right"
    assert checkout.doit("test_arm", flag).tests_run == set()


def test_an_edit_of_code_from_the_device_survives(tmp_path):
    config = """
        [gen_code.main]
        stubs = { "{build}/stubbed.c" = "" }
        on_device = [["probe", "write", "a", "pulled"]]
        pull = { "{build}/stubbed.c" = "a", "generated.c" = "a" }
    """
    checkout = probes(tmp_path, "probe(any)", config)
    checkout.doit("test_arm")
    assert not (tmp_path / ".doit-cross-saved").exists()
    checkout.write({"generated.c": "mine", f"build/{VARIANT}/stubbed.c": "mine too"})
    assert "generated.c was edited" in checkout.doit("test_arm", code=2).output
    assert (tmp_path / "generated.c").read_text() == "mine"
    assert {path.read_text() for path in tmp_path.glob(".doit-cross-saved/*.saved")} == {"mine too", "pulled"}


@pytest.mark.parametrize("put_aside", ["mv $1 backup", "cp $1 backup; echo defaults >$1"])
@pytest.mark.parametrize("place", ["p", "elsewhere"])
def test_a_file_that_a_failed_script_had_put_aside_survives(tmp_path, put_aside, place):
    settings = tmp_path / place / "settings.ini"
    tests = f"add_test(NAME defaults COMMAND sh ${{CMAKE_SOURCE_DIR}}/check.sh {settings})"
    checkout = probes(tmp_path / "p", tests, files={"check.sh": f"{put_aside}; exit 1", settings: "my only copy"})
    for _ in range(3):
        checkout.doit("test_server", code=1)
    files = (path for path in tmp_path.rglob("*") if path.is_file() and ".doit-cross" not in path.parts)
    assert b"my only copy" in map(Path.read_bytes, files)
