"""Verbs, flags and jobs to steps. Planning needs no tool and no project file."""

import io

import pytest

from doit_cross.config.project import Project
from doit_cross.engine.command_line import split
from doit_cross.engine.flags import parse_options
from doit_cross.model.errors import UsageError
from doit_cross.plan.ci_entries import ci_entries
from doit_cross.plan.planner import Planner
from doit_cross.reports.console import open_console
from doit_cross.state.session import Session
from support.cli import Checkout

NIGHTLY = """
[jobs.nightly]
shards = 2
steps = [
    { verbs = ["test_arm", "publish"], arm_abi = ["armv8", "armv7hf"] },
    { verbs = ["build_arm"], arm_os = "android", arm_abi = ["armv7", "armv7hf"] },
    { verbs = ["test_server"] },
]
"""


@pytest.fixture
def planner(tmp_path):
    def make(command, configuration=""):
        Checkout(tmp_path, {"doit-cross.toml": configuration})
        line = split(command.split(), [], {})
        options = parse_options(line.flags, tmp_path)
        session = Session(tmp_path, options, open_console(tmp_path, io.StringIO()), read_only=True)
        return Planner(Project(tmp_path), options, session.machine), line.names

    return make


@pytest.fixture
def plan(planner):
    def make(command, configuration=""):
        made, words = planner(command, configuration)
        return made.plan(words)

    return make


def variants(plan):
    return [build.name for build in plan.builds]


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("test_arm", ["armlinux.armv8.gcc"]),
        ("test_arm_android", ["android.armv8.clang"]),
        ("test_arm_android --arm_os=armlinux", ["android.armv8.clang"]),
        ("build --arm_os=host", ["host"]),
        ("build --arm_os=host --arm_abi=armv8,armv7 --arm_lang=clang", ["host.clang"]),
        ("test_server --arm_os=android --arm_abi=armv7", ["host"]),
        ("cmake_x86 cmake_cuda", ["host", "host.cuda"]),
        ("build_arm --arm_os=android --arm_abi=arm64-v8a,x86_64", ["android.armv8.clang", "android.x86_64.clang"]),
        ("--arm-abi armv7 build_arm --arm_lang gcc,clang", ["armlinux.armv7.gcc", "armlinux.armv7.clang"]),
        ("build_arm --arm_abi=armv7 --arm_abi=armv7,armv8", ["armlinux.armv7.gcc", "armlinux.armv8.gcc"]),
        ("build_opencl --with=jni", ["armlinux.armv8.gcc.jni.opencl"]),
        ("ninja:armlinux.armv7hf.clang", ["armlinux.armv7hf.clang"]),
    ],
)
def test_the_variants_of_a_command(plan, command, expected):
    assert variants(plan(command)) == expected


def test_a_flag_beats_the_verbs_own_variants_which_beat_the_default(plan):
    configuration = '[default]\narm_abi = "armv7"\narm_lang = "clang"\n[verbs.publish]\narm_abi = "armv7hf"\n'
    assert variants(plan("build_arm", configuration)) == ["armlinux.armv7.clang"]
    assert variants(plan("publish", configuration)) == ["armlinux.armv7hf.clang"]
    assert variants(plan("publish --arm_abi=armv8", configuration)) == ["armlinux.armv8.clang"]


def test_a_verb_brings_each_stage_once(plan):
    steps = plan("build_arm test_arm publish", 'cmake.defines.CMAKE_BUILD_TYPE = "Debug"').steps
    assert {
        name.partition(":")[0]: [each.partition(":")[0] for each in step.after] for name, step in steps.items()
    } == {
        "cmake": [],
        "ninja": ["cmake"],
        "push": ["ninja"],
        "run": ["push"],
        "publish": ["ninja"],
    }


@pytest.mark.parametrize(
    ("command", "devices"),
    [
        ("test_arm", ("qemu",)),
        ("test_arm_android", ("adb",)),
        ("test_server --device=adb", ("local",)),
        ("test_arm --arm_port=5554 --device ssh:pi", ("ssh:pi", "adb:emulator-5554")),
        ("test_arm --adb_port_number 5556", ("adb:emulator-5556",)),
    ],
)
def test_where_tests_run(plan, command, devices):
    assert [suite.devices for suite in plan(command).suites] == [devices]


def test_an_unsupported_variant_is_a_skip_in_a_matrix_and_an_error_by_name(plan):
    matrix = plan("build_arm --arm_os=android --arm_abi=armv7,armv7hf")
    assert variants(matrix) == ["android.armv7.clang"]
    assert list(matrix.unsupported) == ["ninja:android.armv7hf.clang"]
    with pytest.raises(UsageError, match="no hard-float"):
        plan("build_arm --arm_os=android --arm_abi=armv7hf")
    with pytest.raises(UsageError, match="too slow"):
        plan("build_arm --arm_lang=gcc,clang", '[when.armlinux]\nunsupported = "too slow"')


def test_a_flag_picks_from_a_jobs_matrix_or_replaces_the_axis(plan):
    assert variants(plan("nightly", NIGHTLY)) == [
        "armlinux.armv8.gcc", "armlinux.armv7hf.gcc", "android.armv7.clang", "host",
    ]  # fmt: skip
    assert variants(plan("nightly --arm_abi=armv8", NIGHTLY)) == ["armlinux.armv8.gcc", "host"]
    assert variants(plan("nightly --arm_lang=clang --arm_abi=armv8", NIGHTLY)) == ["armlinux.armv8.clang", "host"]
    with pytest.raises(UsageError, match="no variant"):
        plan("nightly --variant=armlinux.armv7.gcc", NIGHTLY)


def test_the_entries_of_a_ci_matrix_do_what_the_job_does(planner, plan):
    entries = list(ci_entries(planner("", NIGHTLY)[0], []))
    assert [entry.shards for entry in entries] == [2, 2, 1, 2]
    parts = [name for entry in entries for name in plan(f"{entry.job} {' '.join(entry.flags)}", NIGHTLY).steps]
    assert sorted(parts) == sorted(plan("nightly", NIGHTLY).steps)


def test_jobs_nest_and_may_wrap_a_verb(plan):
    configuration = """
        [jobs.build]
        steps = [{ verbs = ["build"], arm_os = "host", targets = ["a", "b"] }]
        [jobs.all]
        steps = [{ verbs = ["build", "mine"] }]
    """
    made = plan("all", configuration)
    assert made.steps["ninja:host"].targets == ("a", "b")
    assert made.final_steps["all"] == ["mine", "ninja:host"]


def test_an_upload_waits_for_everything_and_nothing_brings_it(plan):
    steps = plan("test_arm upload").steps
    assert set(steps["upload:dist"].after) == steps.keys() - {"upload:dist"} > {"publish:armlinux.armv8.gcc"}
    assert "upload:dist" not in plan("test_arm publish").steps


def test_what_variants_share_is_one_step(plan):
    configuration = """
        [fetch.shared]
        url = "file://a.tar.gz"
        dest = "third_party/a"
        [fetch.own]
        url = "file://b-{abi}.tar.gz"
        dest = "third_party/b/{abi}"
    """
    assert list(plan("fetch --arm_abi=armv8,armv7 --arm_lang=gcc,clang", configuration).steps) == [
        "fetch:shared", "fetch:own.armlinux.armv8.gcc", "fetch:own.armlinux.armv7.gcc",
    ]  # fmt: skip


@pytest.mark.parametrize(
    ("command", "configuration", "message"),
    [
        ("build --arm_abi=armv9", "", "did you mean armv"),
        ("build --with=opncl", "", "did you mean opencl"),
        ("build_single", "", "--test_name"),
        ("build --arm_abi=armv8,armv7", '[cmake]\nbuild_dir = "out"', "both build in out"),
        ("build --arm_abi=armv8,armv7", '[gen_code.x]\ncommand = ["a", "{abi}"]\noutputs = "x.h"', "both write x.h"),
        ("a", '[jobs.a]\nsteps = [{ verbs = "b" }]\n[jobs.b]\nsteps = [{ verbs = "a" }]', "a > b > a"),
        ("build", "[verbs.biuld]", "did you mean build"),
        ("build", '[jobs."a:b"]\nsteps = [{ verbs = "build" }]', "cannot be called a:b"),
        ("build", '[verbs.build]\ngenerate = "x"', "no .gen_code. with on_device"),
    ],
)
def test_mistakes_are_named(plan, command, configuration, message):
    with pytest.raises(UsageError, match=message):
        plan(command, configuration)
