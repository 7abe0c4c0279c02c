"""The summary, JUnit and HTML files, and what must hold in all of them."""

import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from junitparser import JUnitXml

from doit_cross.model.errors import Unavailable
from doit_cross.model.options import Options
from doit_cross.model.results import Summary
from doit_cross.reports import write_reports
from doit_cross.reports.junit import junit
from doit_cross.system import secrets

ALL = Options(summary=Path("out/s.json"), junit=Path("out/j.xml"), report=Path("out/r.html"))
ARM = "armlinux.armv8.gcc"


def outcomes(xml):
    return {
        (case.classname, case.name): "".join(type(each).__name__ for each in case.result)
        for suite in JUnitXml.fromstring(xml.encode())
        for case in suite
    }


def test_a_junit_reader_gets_every_verdict(summary, root):
    assert outcomes(junit(summary, root)) == {
        (ARM, "test_pool"): "",
        (ARM, "test_model"): "",
        (ARM, "test_race"): "",
        (ARM, "test_conv"): "Failure",
        (f"{ARM}.test_conv", "Conv.Plain"): "",
        (f"{ARM}.test_conv", "Conv.Padded"): "Failure",
        (ARM, "test_dot"): "Failure",
        (ARM, "test_hang"): "Failure",
        (ARM, "test_off"): "Skipped",
        ("host", "test_pool"): "Error",
        ("doit-cross", "ninja:host"): "Error",
    }


def test_junit_totals_are_those_that_a_reader_counts(summary, root):
    document = JUnitXml.fromstring(junit(summary, root).encode())
    stated = [(suite.tests, suite.failures, suite.errors, suite.skipped, suite.time) for suite in document]
    assert (document.tests, document.failures, document.errors) == (11, 4, 2)
    document.update_statistics()
    assert stated == [(suite.tests, suite.failures, suite.errors, suite.skipped, suite.time) for suite in document]


@pytest.mark.parametrize("code", [1, 2, 3, 130, 143])
def test_junit_is_never_green_for_a_red_run(root, code):
    assert list(outcomes(junit(Summary(exit_code=code), root)).values()) == ["Error"]


AWKWARD = ["<b>", "]]>", "&amp;", '"', "'", "$(id)", "\x1b[31m", "\x1b]0;t\x07", "\0", "\r", "\n", "\udcff", "\ufffe"]


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.sampled_from(AWKWARD) | st.text(max_size=4), min_size=1, max_size=6).map("".join))
def test_any_text_stays_text(summary_saying, replay, root, text):
    summary = summary_saying(text)
    write_reports(summary, ALL, root)
    assert json.loads((root / ALL.summary).read_text())["tests"][0]["name"] == text
    tags = {element.tag for element in ElementTree.parse(root / ALL.junit).iter()}
    assert tags == {"testsuites", "testsuite", "testcase", "failure", "error", "skipped", "system-out"}
    assert "<b>" not in (root / ALL.report).read_text()
    assert not set(replay(summary, verbose=True)) & set("\x1b\x07\0\r\udcff")


@pytest.mark.parametrize(
    "text",
    ["https://me:hunter2x@example.org/a.zip", "redis://:hunter2x@cache", "https://h/a?sig=hunter2x", "got hunter2y"],
)
def test_credentials_reach_no_report(summary_saying, replay, root, monkeypatch, request, text):
    monkeypatch.setenv("UPLOAD_TOKEN", "hunter2y")
    monkeypatch.setenv("GITHUB_ACTIONS", "true")
    secrets._secret_pattern.cache_clear()
    request.addfinalizer(secrets._secret_pattern.cache_clear)
    summary = summary_saying(text)
    write_reports(summary, ALL, root)
    for report in (replay(summary), *(path.read_text() for path in (root / "out").iterdir())):
        assert "hunter2" not in report
        assert "***" in report


@pytest.mark.parametrize(
    ("name", "value", "text", "masked"),
    [
        ("DEPLOY_KEY", "-----BEGIN\nhunter2x\n-----END", "line hunter2x", "line ***"),
        ("DB_PASS", "it's secret", shlex.join(["it's secret"]), "'***'"),
        ("TOKENIZER", "wordpiece", "test_wordpiece", "test_wordpiece"),
        ("MAX_TOKENS", "1048576", "read 1048576", "read 1048576"),
        ("EOS_TOKEN", "<|end|>", "a <|end|>", "a <|end|>"),
        ("TOKEN_LIMIT", "1048576", "read 1048576", "read 1048576"),
        ("DB_PASSWORD", "a$b c'd\\e", r"-DP=\"a\$b\ c'\''d\\e\" a$$b$ c'd\e a%24b%20c%27d%5Ce", r"-DP=\"***\" *** ***"),
        ("SECRETS_DIR", "/home/me", "/home/me/net", "/home/me/net"),
    ],
)
def test_which_variables_are_masked(monkeypatch, request, name, value, text, masked):
    monkeypatch.setenv(name, value)
    secrets._secret_pattern.cache_clear()
    request.addfinalizer(secrets._secret_pattern.cache_clear)
    assert secrets.redact(text) == masked


def test_one_unwritable_report_does_not_cost_the_others(summary, root):
    with pytest.raises(Unavailable, match="cannot write logs"):
        write_reports(summary, Options(summary=Path("logs"), junit=ALL.junit), root)
    assert len(outcomes((root / ALL.junit).read_text())) == 11
