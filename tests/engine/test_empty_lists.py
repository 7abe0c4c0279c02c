"""A list of tests that names none."""

import pytest

from support.tiny import tiny


@pytest.mark.parametrize(
    ("words", "toml"),
    [
        (["test_server", "--tests=few"], ""),
        (["build_single", "--tests=few"], ""),
        (["test_server"], 'run.list_file = "few"'),
    ],
)
def test_it_is_refused_before_any_step(tmp_path, words, toml):
    project = tiny(tmp_path / "project", {"few": "\n# test_alone\n", "doit-cross.toml": toml})
    run = project.doit(*words, code=3)
    assert "few names no test" in run.output
    assert run.steps == {}


def test_it_may_be_filled_by_a_step(tmp_path):
    toml = '[gen_code.few]\ncommand = ["sh", "-c", "echo test_alone >few"]\noutputs = "few"'
    project = tiny(tmp_path / "project", {"few": "", "doit-cross.toml": toml})
    assert project.doit("test_server", "--tests=few").verdicts == {"test_alone": "passed"}
