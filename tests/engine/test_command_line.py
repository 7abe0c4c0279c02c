import contextlib
from pathlib import Path

import pytest
from doit.cmd_run import Run
from doit.cmdparse import CmdOption
from doit.task import Task
from hypothesis import given
from hypothesis import strategies as st

from doit_cross.engine.command_line import refuse_unknown, split
from doit_cross.engine.flags import FLAGS, parse_options
from doit_cross.model.errors import UsageError

DOITS = [CmdOption(option) for option in Run.cmd_options]
HERE = Path("/project")
VALUES = {
    "arm_os": "android", "arm_abi": "armv7,armv8", "define": "A=b c", "test_name": "a*,b", "device": "adb:X",
    "retries": "2", "shard": "1/3", "summary": "ü/x=1.json", "rerun": None, "dry_run": None,
}  # fmt: skip


def read(words, tasks=()):
    line = split(words, DOITS, {task.name: task for task in tasks})
    refuse_unknown(line, DOITS)
    return line, parse_options(line.flags, HERE)


@given(st.data())
def test_spelling_and_position_change_nothing(data):
    names = data.draw(st.lists(st.sampled_from(sorted(VALUES)), unique=True))
    groups = [["build_arm"], ["-n", "2"], ["-a"]]
    for name in names:
        flag, value = "--" + data.draw(st.sampled_from([name, name.replace("_", "-")])), VALUES[name]
        groups.append([flag] if value is None else data.draw(st.sampled_from([[flag, value], [f"{flag}={value}"]])))
    line, options = read([word for group in data.draw(st.permutations(groups)) for word in group])
    assert options == parse_options([(name, VALUES[name]) for name in names], HERE)
    assert line.names == ["build_arm"]
    assert dict(line.doit_options) == {"num_process": ["-n", "2"], "always": ["-a"]}


flags = st.sampled_from([f"--{name}" for name in FLAGS])


@given(
    st.lists(
        st.text(min_size=1) | flags | st.tuples(flags, st.text()).map("=".join) | st.sampled_from(["-n", "-ac", "-"])
    )
)
def test_any_words_are_read_or_refused(words):
    with contextlib.suppress(UsageError):
        line, _ = read(words)
        assert set(line.names) <= set(words)


def test_values_mean_what_they_say():
    _, options = read(
        ["--shard=2/3", "--define=A=B=C", "--tests", "l.txt", "--test_name=a,b", "--test_name=b,c", "--retries=0"]
    )
    assert (options.shard, options.defines, options.retries) == ((2, 3), {"A": "B=C"}, 0)
    assert (options.selection.names, options.selection.list_file) == (("a", "b", "c"), "/project/l.txt")


def test_a_users_task_keeps_its_own_options():
    mine = Task("mine", None, params=[{"name": "format", "long": "format", "short": "n", "default": ""}])
    line, options = read(["--format=dot", "mine", "--format", "x", "-n", "y", "--rerun", "graph", "-n", "3"], [mine])
    assert line.calls == [("mine", ["--format", "x", "-n", "y"]), ("graph", [])]
    assert (options.format, options.rerun, line.doit_options) == ("dot", True, [("num_process", ["-n", "3"])])


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--arm_ab=armv8", "did you mean --arm_abi"),
        ("--dryrun", "did you mean --dry-run"),
        ("--dry", "did you mean --dry-run"),
        ("--abi=armv7", "did you mean --arm_abi"),
        ("--no-build", "--archive=FILE"),
        ("-j4", "LITE_BUILD_THREADS"),
        ("--quickly", "`doit help run` lists the flags"),
        ("-DX=1", "--define=X=1"),
        ("--test_name=", "needs a value"),
        ("--test_name=,", "needs a value"),
        ("--test_name --rerun", "needs a value"),
        ("--rerun=no", "takes no value"),
        ("--shard=0/2", "from 1 to N"),
        ("--shard=3/2", "from 1 to N"),
        ("--retries=-1", "whole number"),
        ("--device=qemo", "did you mean qemu"),
        ("--device=ssh:-oProxyCommand", "cannot be"),
        ("--define=X", "NAME=VALUE"),
        ("--tests=a --tests=b", "twice"),
    ],
)
def test_mistakes_are_named(words, message):
    with pytest.raises(UsageError, match=message):
        read(words.split())
