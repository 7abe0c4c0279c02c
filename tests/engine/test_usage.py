"""What needs no compiler: init, dry runs, and mistakes."""

import json
import os
import subprocess

import pytest

from doit_cross.cli.init import set_up
from support.cli import BIN, Checkout
from support.sources import commit, git


@pytest.fixture
def empty(tmp_path):
    return Checkout(tmp_path / "a project ü")


def files(root):
    return {path.name: path.read_bytes() for path in root.rglob("*") if path.is_file()}


def test_init_overwrites_nothing(empty):
    empty.write({"dodo.py": "# mine\n", "doit-cross.toml": "# mine too\n"})
    before = files(empty.root)
    assert "kept your dodo.py" in empty.doit("init", program="doit-cross").output
    assert files(empty.root) == before


@pytest.mark.parametrize("own_list", [None, "*.o"])
def test_init_has_git_ignore_this_machines_files_and_names_the_next_step(tmp_path, own_list):
    root = tmp_path / "sub"
    commit(tmp_path, {"sub/CMakeLists.txt": "", **({"sub/.gitignore": own_list} if own_list else {})})
    assert "`doit test_arm`" in set_up(root)[-1]
    (root / "dist").mkdir()
    for name in ("doit-cross.local.toml", "dist/p.tar.gz"):
        (root / name).touch()
    new = {"doit-cross.toml", "dodo.py", "doit.cfg", *(() if own_list else [".gitignore"])}
    assert set(git(root, "status", "--short").splitlines()) == {f"?? {name}" for name in new}


@pytest.mark.parametrize(
    ("command", "code"),
    [("doit build", 3), ("doit why build --dry-run", 0), ("doit help", 0), ("doit-cross reference", 0)],
)
def test_a_closed_pipe_changes_no_exit_code(empty, command, code):
    reader, writer = os.pipe()
    os.close(reader)
    program, *words = command.split()
    env = os.environ | {"PYTHONUNBUFFERED": ""}
    done = subprocess.run(
        [BIN / program, *words], cwd=empty.root, env=env, stdout=writer, stderr=subprocess.PIPE, check=False
    )
    os.close(writer)
    assert (done.returncode, done.stderr) == (code, b"")


def test_ctrl_c_during_start_up_prints_no_traceback(empty, tmp_path):
    (tmp_path / "msgspec.py").write_text("import signal\nsignal.raise_signal(signal.SIGINT)")  # our first slow import
    assert empty.doit("build", env={"PYTHONPATH": str(tmp_path)}, code=130).output == ""
    (tmp_path / "msgspec.py").rename(tmp_path / "argparse.py")
    assert empty.doit("build", env={"PYTHONPATH": str(tmp_path)}, code=130, program="doit-cross").output == ""


def test_a_dry_run_needs_nothing_and_writes_only_the_summary(empty):
    empty.write({"doit-cross.toml": "[cmake]\ndefines = { A = true, B = [1, 2] }\ntargets = ['x']\n"})
    before = sorted(empty.root.rglob("*"))
    words = ("test_arm", "--dry-run", "publish", "--arm_os=android,armlinux", "--junit=j.xml", "--define", "C=d e")
    outcome = empty.doit(*words, env={"PATH": "/nowhere"})
    assert set(outcome.statuses.values()) == {"planned"} and len(outcome.steps) == 14
    (configure,), (build,) = (outcome.steps[f"{stage}:android.armv8.clang"]["commands"] for stage in ("cmake", "ninja"))
    assert {"-DA=ON", "-DB=1;2", "-DC=d e"} <= set(configure)
    assert configure[configure.index("-B") + 1] == "build/android.armv8.clang"
    assert build[-2:] == ["--target", "x"]
    assert sorted(empty.root.rglob("*")) == before


def test_a_dry_run_takes_a_lists_names_for_targets(empty):
    empty.write({"list.txt": "a\nb\n"})
    (command,) = empty.doit("build_single", "--tests=list.txt", "--dry-run").steps["ninja:armlinux.armv8.gcc"][
        "commands"
    ]
    assert command[-3:] == ["--target", "a", "b"]


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["test_amr"], "did you mean test_arm?"),
        (["why", "biuld_arm"], "did you mean build_arm?"),
        (["doctor", "biuld_arm"], "did you mean build_arm?"),
        (["shell"], "doit exec --program"),
        (["upgrade"], "`doit list` names them"),
        (["lsit"], "did you mean list?"),
        (["audit"], "did you mean `doit-cross audit`?"),
        (["build_arm", "--arm_abi=ARMV7HF"], "did you mean armv7hf?"),
        (["build_arm", "arm_abi=armv7"], "write --arm_abi"),
        (["build_arm", "\u2013arm-abi=armv7"], "write --arm_abi"),
        (["nothing*"], "no verb or task"),
        (["ninja:armlinux.armv8.gc"], "did you mean ninja:armlinux.armv8.gcc?"),
        (["build_arm", "--arm_abi=armv6"], "did you mean armv"),
        (["build_arm", "--sumary=x"], "did you mean --summary?"),
        (["build_arm", "-n", "many"], "num_process"),
        (["build_arm", "-P", "threads"], "did you mean thread?"),
        (["-s", "test_arm"], "stale files"),
        (["build_arm"], "no CMakeLists.txt"),
    ],
)
def test_a_mistake_is_exit_3_and_is_in_the_summary(empty, words, message):
    outcome = empty.doit(*words, code=3)
    assert message in outcome.output and "repeat:" not in outcome.output
    assert outcome.summary["exit_code"] == 3


def test_a_variable_that_the_dodo_may_read_can_have_a_flags_name(empty):
    empty.write({"dodo.py": "from doit import get_var\nprint('got', get_var('device'))\n"})
    assert "got mine" in empty.doit("build", "device=mine", "--dry-run").output


def test_a_broken_doit_cfg_is_named(empty):
    empty.write({"doit.cfg": b"\xef\xbb\xbf[GLOBAL]\n"})
    assert "no BOM" in empty.doit("build", program="doit-cross", code=3).output


def test_an_empty_argument_is_refused(empty):
    assert "argument is empty" in empty.doit("test_arm", "--test_name", "", code=3).output


@pytest.mark.parametrize("line", ["import nothing_of_that_name", "def task_x(: pass", "def task_x(): return 1 / 0"])
def test_a_broken_dodo_gives_its_line(empty, line):
    empty.write({"dodo.py": f"# mine\n{line}\n"})
    assert "dodo.py, line 2" in empty.doit("build", code=3).output


def test_a_missing_tool_is_exit_2_with_its_remedy(empty):
    empty.write({"CMakeLists.txt": "project(x C)"})
    outcome = empty.doit("build_arm", code=2, env={"PATH": "/nowhere"})
    assert "apt-get install g++-aarch64-linux-gnu" in outcome.output
    assert outcome.statuses == {"cmake:armlinux.armv8.gcc": "failed", "ninja:armlinux.armv8.gcc": "skipped"}


def test_a_subfolder_works_or_says_where_to_run(empty):
    below = empty.root / "src"
    below.mkdir()
    refused = subprocess.run([BIN / "doit", "-k", "build"], cwd=below, capture_output=True, text=True, check=False)
    assert refused.returncode == 3 and f"run doit in {empty.root}" in refused.stderr
    subprocess.run([BIN / "doit-cross", "build", "--dry-run", "--summary=s.json"], cwd=below, check=True)
    assert json.loads((below / "s.json").read_text())["steps"][0]["task"] == "cmake:armlinux.armv8.gcc"


def test_list_has_a_line_of_help_for_each_verb_and_no_steps(empty):
    empty.write({"doit-cross.toml": '[jobs.nightly]\nsteps = [{ verbs = ["test_arm", "publish"] }]'})
    lines = dict(line.split(maxsplit=1) for line in empty.doit("--arm_os=android", "list").output.splitlines())
    assert lines["nightly"] == "job: test_arm, publish"
    assert {"test_npu", "why", "upload"} < lines.keys() and len(lines) < 40


def test_other_doit_projects_are_untouched(tmp_path):
    (tmp_path / "dodo.py").write_text("def task_hello():\n    return {'actions': ['true']}\n")
    for words, expected in (([], ".  hello"), (["list"], "hello")):
        done = subprocess.run([BIN / "doit", *words], cwd=tmp_path, capture_output=True, text=True, check=True)
        assert done.stdout.strip() == expected
    assert not (tmp_path / ".doit-cross").exists()
