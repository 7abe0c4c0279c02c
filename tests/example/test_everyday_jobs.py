"""The everyday jobs of the example's README, as written there."""

import re

import pytest

from support.cli import REPOSITORY

SECTION = (REPOSITORY / "examples/tinynet/README.md").read_text().partition("## Everyday jobs")[2].partition("\n## ")[0]
SHOWS = {
    "misuse": "tinynet_run at examples/tinynet/src/engine.cc:",
    "exec": "7 reads as 7",
    "accuracy": "20 of 20 digits agree with the reference",
    "--repeat": "5 runs",
    "cortex": "on qemu:cortex-a53",
    "--preset": "ninja:armlinux.armv8.gcc@strict",
    "--with": "leak checks are switched off",
    "coverage": "% of",
    "--wrapper": "+++ exited with 0 +++",
    "debug": "tinynet_classify waits on qemu",
    "profile": "%  tinynet::",
    "publish": "against HEAD: ",
    "bench": "times the baseline's",
}


@pytest.mark.parametrize("command", re.findall(r"(?m)^\| `(?!scripts)(.*?)`", SECTION))
def test_a_job_goes_as_written(clone, command):
    # The load of other tests can make one side a few times slower.
    with clone.configured("[plugins.bench]\nthreshold_percent = 1000"):
        run = clone.doit(
            *command.replace("$M", "examples/tinynet/models/digits").split(), code=139 if "misuse" in command else 0
        )
    assert next(text for word, text in SHOWS.items() if word in command) in run.output
    assert clone.git("status", "--porcelain") == ""
