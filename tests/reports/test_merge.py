"""`doit-cross merge`, on summaries that are written by hand."""

import json
import shutil
import sys
from xml.etree import ElementTree

import pytest

from doit_cross.cli.main import main
from doit_cross.model import results
from doit_cross.model.options import Options
from doit_cross.model.results import ALL_SKIPPED, FailedAttempt, StepResult, Summary
from doit_cross.reports import write_reports

ARM = "armlinux.armv8.gcc"


def result(name, status="passed", **fields):
    return results.TestResult(**{"name": name, "status": status, "variant": ARM, "device": "qemu", **fields})


def shard(part, *tests, variant=ARM, selected=("a", "b"), kinds=(), **fields):
    step = StepResult(task=f"run:{variant}", status="ran", all_shards={variant: list(selected)}, device_kinds=kinds)
    tests = [result(each, variant=variant) if isinstance(each, str) else each for each in tests]
    return Summary(**{"shard": part, "commit": "c0ffee", "steps": [step], "tests": tests, **fields})


@pytest.fixture
def merge(root, tmp_path, monkeypatch, capsys):
    """Write summaries in a project, delete the project, and merge them in another folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("doit_cross.cli.main.restart_in_utf8", lambda: None)

    def run(*summaries, also=()):
        names = [f"{number}.json" for number in range(len(summaries))]
        for name, summary in zip(names, summaries, strict=True):
            if isinstance(summary, Summary):
                write_reports(summary, Options(summary=tmp_path / name), root)
            elif summary is not None:
                (tmp_path / name).write_text(summary)
        shutil.rmtree(root, ignore_errors=True)
        outputs = ["--summary=all.json", "--junit=all.xml", "--report=all.html"]
        monkeypatch.setattr(sys, "argv", ["doit-cross", "merge", *names, *also, *outputs])
        return main(), "".join(capsys.readouterr())

    return run


SKIPPED = {"exit_code": 2, "errors": [f"{ALL_SKIPPED}\n  remedy: select one"]}
CASES = {
    "whole": ([shard("1/2", "a"), shard("2/2", "b")], 0, "2 passed"),
    "an empty shard": ([shard("1/2", "a", "b"), shard("2/2")], 0, "2 passed"),
    "a file given twice": ([shard("1/2", "a"), shard("1/2", "a"), shard("2/2", "b")], 0, "2 passed"),
    "a failure": ([shard("1/2", "a"), shard("2/2", result("b", "failed"), exit_code=1)], 1, "1 failed"),
    "a quarantine": ([shard("1/1", "a", result("b", "failed", quarantined="B-1"))], 0, "1 failed (1 quarantined)"),
    "a signal": ([shard("1/2", "a", exit_code=143), shard("2/2", "b", exit_code=1)], 143, "terminated"),
    "a lost shard": ([shard("1/2", "a")], 2, f"shard 2/2 of {ARM} is missing"),
    "a lost empty shard": ([shard("1/2", "a", "b")], 2, "shard 2/2"),
    "a lost file": ([shard("1/1", "a", "b"), None], 2, "1.json is missing"),
    "a lost test": ([shard("1/2", "a"), shard("2/2", "a")], 2, "no shard reports 1 test: b"),
    "another variant's": ([shard("1/2", "a", "b"), shard("2/2", "a", "b", variant="host")], 2, "1/2 of host"),
    "another job's": ([shard("1/2", "a", jobs=["x"]), shard("2/2", "b", jobs=["y"])], 2, "2/2 of x"),
    "another device's": (
        [shard("1/2", "a"), shard("2/2", "b"), shard("1/2", result("a", device="adb:1"))], 2, "1/2 is there 2 times"
    ),
    "one shard skips": ([shard("1/2", "a"), shard("2/2", result("b", "skipped"), **SKIPPED)], 0, "1 skipped"),
    "all shards skip": (
        [shard("1/2", result("a", "skipped"), **SKIPPED), shard("2/2", result("b", "skipped"), **SKIPPED)],
        2, ALL_SKIPPED,
    ),
    "a dry run": ([Summary(steps=[StepResult(task="run:host", status="planned")])], 2, "only planned"),
    "a listing": ([shard("1/1", selected=(), command="doit test_arm --list")], 2, "only listed"),
    "a lost model": ([shard("1/2", "a", kinds=["x", "y"]), shard("2/2", "b", kinds=["x"])], 2, "did not run on y"),
    "two commits": ([shard("1/2", "a"), shard("2/2", "b", commit="decade")], 3, "1.json is of decade"),
    "cut short": (['{"format": 1, "tests": ['], 3, "0.json is damaged"),
    "no summary": (["{}"], 3, "is not a summary"),
    "a bad shard": (['{"format": 1, "tests": [], "shard": "3/2"}'], 3, "its shard is 3/2"),
    "a newer format": (['{"format": 2, "tests": []}'], 3, "upgrade doit-cross"),
}  # fmt: skip


@pytest.mark.parametrize(("summaries", "code", "said"), CASES.values(), ids=CASES)
def test_it_ends_as_one_run_would(merge, tmp_path, summaries, code, said):
    exit_code, output = merge(*summaries)
    assert (exit_code, json.loads((tmp_path / "all.json").read_text())["exit_code"]) == (code, code), output
    assert said in output
    document = ElementTree.parse(tmp_path / "all.xml").getroot()
    assert (document.get("failures") == document.get("errors") == "0") == (code == 0)


def test_a_failure_keeps_its_output_and_its_attempts(merge, summary, root, tmp_path):
    (root / "logs/long.log").write_text("noise\n" * 50_000 + "a.c:1: Failure\nin the middle\n" + "noise\n" * 50_000)
    (root / "logs/first.log").write_text("lost the race\n")
    first = FailedAttempt(status="crashed", message="killed by SIGSEGV", log="logs/first.log")
    summary.tests += [
        result("long", "failed", log="logs/long.log"),
        result("racy", "flaky", attempts=2, earlier_attempts=(first,)),
    ]
    (tmp_path / "logs").mkdir()
    (tmp_path / "logs/ok.log").write_text("another run's log")
    code, output = merge(summary)
    assert code == 1
    for report in (output, (tmp_path / "all.xml").read_text(), (tmp_path / "all.html").read_text()):
        assert all(text in report for text in ("Which is: 3", "undeclared", "in the middle", "killed by SIGSEGV"))
        assert "another run" not in report
    attempt = ElementTree.parse(tmp_path / "all.xml").find(".//testcase[@name='racy']/flakyFailure")
    assert (attempt.get("type"), attempt.findtext("system-out")) == ("crashed", "lost the race")
    assert "lost the race" in (tmp_path / "all.html").read_text()
    assert (tmp_path / "all.json").stat().st_size < 100_000


def test_its_last_result_is_not_merged_again_and_no_input_is_overwritten(merge, tmp_path):
    merge(shard("1/2", "a"))
    assert merge(shard("1/2", "a"), shard("2/2", "b"), also=["all.json"])[0] == 0
    own = (tmp_path / "0.json").read_text()
    (tmp_path / "all.json").write_text(own)
    assert merge(also=["all.json", "1.json"])[0] == 3
    assert (tmp_path / "all.json").read_text() == own


def test_a_summary_of_the_first_release_opens(merge):
    old = """{"format": 1, "findings": [],
        "steps": [{"task": "ninja:host", "status": "ran", "reason": "", "seconds": 1, "commands": [["cmake"]]}],
        "tests": [{"name": "old", "variant": "host", "device": "local", "status": "failed", "cached": false,
                   "seconds": 0.2, "log": "old.log", "exit_code": null, "attempts": 2}]}"""
    code, output = merge(old, shard("1/1", "a", "b"))
    assert code == 1
    assert "2 passed, 1 failed" in output


def test_the_page_has_a_grid_of_models_and_says_where_all_came_from(merge, tmp_path):
    pixel = [result(name, device="adb:1", model="Pixel", cached=True, source="redis://cache") for name in "ab"]
    moto = [result("a", device="adb:2", model="Moto"), result("b", "crashed", device="adb:2", model="Moto")]
    facts = {"commit": "c0ffee", "date": "2025-01-31T12:00:00Z", "project": "net"}
    _, output = merge(Summary(tests=pixel, command="doit pixel", **facts), Summary(tests=moto, exit_code=1, **facts))
    page = (tmp_path / "all.html").read_text()
    grid = ElementTree.fromstring(page[page.index('<section id="models"') :].partition("</section>")[0] + "</section>")
    rows = [["".join(cell.itertext()) for cell in row] for row in grid.iter("tr")]
    assert rows == [["Test", "Moto", "Pixel"], ["b", "crashed", "passed"], ["a", "passed", "passed"]]
    assert all(text in page for text in (*facts.values(), "doit pixel", "cached from redis://cache"))
    assert "cached from redis://cache" in (tmp_path / "all.xml").read_text()
    assert "2 from redis://cache" in output
    merge(shard("1/2", pixel[0]), shard("2/2", moto[1]))
    assert 'id="models"' not in (tmp_path / "all.html").read_text()
