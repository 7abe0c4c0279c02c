"""Plain lines in a pipe, and the logging commands of CI systems."""

import io
import re

import pytest
from msgspec.structs import replace

from doit_cross.reports.console import open_console

ARM = "armlinux.armv8.gcc"


def test_a_pipe_gets_no_control_codes(replay, summary):
    assert re.fullmatch(r"[\n -~]+", replay(summary))


def test_a_run_ends_with_what_ran_what_failed_and_the_time_saved(replay, summary):
    assert replay(summary).rpartition("\n\n")[2].splitlines() == [
        "steps    4 ran, 1 fresh, 2 failed, 1 skipped",
        "tests    2 passed (1 cached), 1 failed, 1 crashed, 1 timeout, 1 flaky, 1 skipped, 1 not run",
        "backends opencl (1 test)",
        "ccache   75% hits (3 of 4)",
        "data     50.0 MB downloaded, 2.5 MB pushed",
        "package  dist/tinynet-1.0.tar.gz (1.2 MB)",
        "audit    1 finding",
        f"flaky    test_race [{ARM}]",
        "not run  test_pool [host]",
        f"failed   test_conv [{ARM}]",
        f"crashed  test_dot [{ARM}]",
        f"timeout  test_hang [{ARM}]",
        "failed   ninja:host",
        "result   failed (exit 1) in 10.0 s",
    ]
    assert replay(replace(summary, exit_code=0)).endswith("result   ok in 10.0 s, 30.0 s saved\n")


def test_a_failure_on_one_of_several_devices_names_the_device(replay, summary):
    failed = next(test for test in summary.tests if test.status == "failed")
    summary.tests = [replace(failed, device="adb:old"), replace(failed, device="adb:new", status="passed")]
    assert f"failed   test_conv [{ARM} on adb:old]\n" in replay(summary)


def test_a_test_that_fails_on_many_variants_is_named_once(replay, summary):
    failed = next(test for test in summary.tests if test.status == "failed")
    summary.tests = [replace(failed, name=name, variant=each) for name in "ab" for each in (ARM, "host")]
    summary.tests.append(replace(failed, name="c"))
    assert f"\nfailed   a, b [{ARM}, host]\n         c [{ARM}]\n" in replay(summary)


def test_a_failure_shows_its_cause_its_log_and_how_to_repeat_it(replay, summary):
    output = replay(summary)
    assert "| ../../src/conv.c:12:10: error: 'stride' undeclared" in output
    assert "log: logs/ninja.log\n         repeat: doit ninja:host" in output
    assert "| src/conv.c:40: Failure" in output
    assert "log: logs/conv.log\n         repeat: doit test_arm --test_name=test_conv" in output
    assert "killed by SIGILL\n         hint: check -march" in output
    assert "pool.c.o" not in output and "Conv.Strided" not in output


def test_verbose_adds_whole_logs_and_what_was_fresh(replay, summary):
    for text in ("pool.c.o", "fresh    cmake:host", "cached   test_model"):
        assert text in replay(summary, verbose=True)
        assert text not in replay(summary)


def test_one_cause_that_stops_many_tests_does_not_flood_the_screen(replay, summary):
    summary.tests = [replace(summary.tests[-1], name=f"test_{number}") for number in range(500)]
    output = replay(summary)
    assert len(output.splitlines()) < 60
    assert "500 not run" in output and "and 490 more" in output


def test_a_closed_or_ascii_stream_does_not_end_the_run(root):
    stream = io.TextIOWrapper(io.BytesIO(), encoding="ascii")
    console = open_console(root, stream)
    console.note("größe")
    assert stream.buffer.getvalue() == b"note     gr\\xf6\\xdfe\n"
    stream.close()
    console.note("nobody listens")


def test_github_folds_logs_and_annotates_the_source_line(replay, summary, root, monkeypatch):
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    monkeypatch.setenv("GITHUB_WORKSPACE", str(root.parent))
    output = replay(summary)
    assert re.search(r"^::group::log of ninja:host\n[^:]*pool\.c\.o.*?^::endgroup::$", output, re.M | re.S)
    assert "\n::error file=tinynet/src/conv.c,line=12,title=ninja%3Ahost::cmake exited with 1%0A" in output
    assert f"\n::error file=tinynet/src/conv.c,line=40,title=test_conv [{ARM}]::exited with 1%0A" in output
    assert f"\n::warning title=test_race [{ARM}]::flaky" in output
    assert output.count("\n::error ") == 4  # three tests and a build: the run step only repeats its tests


def test_azure_folds_logs_and_annotates_the_source_line(replay, summary, monkeypatch):
    monkeypatch.setenv("TF_BUILD", "True")
    output = replay(summary)
    assert output.count("##[group]") == output.count("##[endgroup]") == 2
    assert "\n##vso[task.logissue type=error;sourcepath=src/conv.c;linenumber=12;]ninja:host: cmake exited" in output


@pytest.mark.parametrize("system", ["GITHUB_ACTIONS", "TF_BUILD"])
@pytest.mark.parametrize(
    "text", ["::notice::MINE", "a\n  ::notice::MINE", "a\r::notice::MINE", "a ##[warning]MINE", "##vso[task.debug]MINE"]
)
def test_a_ci_system_takes_no_output_for_a_command(replay, summary_saying, monkeypatch, system, text):
    monkeypatch.setenv(system, "true")
    output = replay(summary_saying(text))
    assert "MINE" in output
    commands = {*re.findall(r"(?m)^\s*::(\w+)", output), *re.findall(r"##(?:vso)?\[([\w.]+)", output)}
    assert commands - {"warning"} in ({"group", "endgroup", "error"}, {"group", "endgroup", "task.logissue"})
    assert "##[warning]" not in output and "\r" not in output
