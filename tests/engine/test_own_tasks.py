"""`doit_cross.variants()` and `doit_cross.on_device()` in a user's `dodo.py`."""

import json

import pytest

from support.cli import Checkout, need
from support.devices import adb_server, phone, start_phone  # noqa: F401

V8, V7 = "armlinux.armv8.gcc", "armlinux.armv7hf.gcc"
PROJECT = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(p C)
        add_library(base SHARED base.c)
        target_compile_definitions(base PRIVATE "EXTRA=${EXTRA}+0")
        add_executable(tool tool.c)
        target_link_libraries(tool base)
        enable_testing()
        add_test(NAME bad COMMAND tool exit 1)
    """,
    "base.c": "int answer(void) { return 40 + EXTRA; }",
    "tool.c": r"""
        #include <stdio.h>
        #include <stdlib.h>
        #include <string.h>
        int answer(void);
        int main(int argc, char **argv) {
          if (!strcmp(argv[1], "exit")) return fputs("giving up\n", stderr), atoi(argv[2]);
          if (!strcmp(argv[1], "crash")) abort();
          int added = 0;
          if (argc > 2) fscanf(fopen(argv[2], "r"), "%d", &added);
          printf("the answer is %d\n", answer() + added);
          return fprintf(fopen(argv[1], "w"), "%d", answer() + added) < 0;
        }
    """,
    "dodo.py": """
        from doit import create_after
        from doit_cross import on_device, variants

        def task_twice():
            for variant in variants():
                first = on_device(variant, ["tool", "first.txt"])
                second = on_device(variant, ["tool", variant.root / "second.txt", "first.txt"])
                check = lambda first=first: first.out.startswith("the answer is")
                yield {"name": variant.name, "actions": [first, second, check], "file_dep": ["dodo.py"],
                       "teardown": [on_device(variant, ["tool", "last.txt", "second.txt"])]}

        def running(*command):
            return {"actions": [on_device(variants()[0], command), "touch went-on"]}

        def task_fails(): return running("tool", "exit", "3")
        def task_crashes(): return running("tool", "crash")
        def task_prepared(): return {"actions": ["touch went-on"], "setup": ["fails"]}
        def task_tidies(): return {"actions": ["true"], "teardown": running("tool", "exit", "4")["actions"]}
        def task_typo(): return running("tol")
        def task_library(): return running("base")
        def task_nested(): return {"actions": [lambda: running("tool", "x") and None]}
        def task_compare(): return {"actions": ["grep 4 given.txt"], "task_dep": ["exec"]}

        @create_after(executed="build")
        def task_late(): return running("tool", "late.txt")

        @create_after(executed="cmake_arm")
        def task_too_soon(): return running("tool", "late.txt")
    """,
}
SHOWING = """
    import json, pathlib
    import doit_cross
    AT_IMPORT = doit_cross.variants()

    def show(created):
        assert AT_IMPORT == created == doit_cross.variants()
        pathlib.Path("seen.json").write_text(json.dumps({each.name: each.build.name for each in created}))

    def task_show():
        return {"actions": [(show, [doit_cross.variants()])]}

    def task_bench():
        own = [{"name": name, "long": name, "default": ""} for name in ("with", "arm_abi")]
        return task_show() | {"params": own}

    def task_run_it():
        for variant in doit_cross.variants():
            yield {"name": variant.name, "actions": [doit_cross.on_device(variant, ["tool", "a b"])]}
"""


@pytest.fixture(scope="module")
def built(tmp_path_factory, private_environment):
    need("cmake", "ninja", "aarch64-linux-gnu-gcc", "qemu-aarch64")
    return Checkout(tmp_path_factory.mktemp("own") / "project", PROJECT)


def text(project, name):
    return (project.root / name).read_text()


def test_a_task_builds_and_runs_its_program_every_time(built):
    run = built.doit("twice")
    assert text(built, "second.txt") == "80"
    assert "the answer is 40\nthe answer is 80" in run.output
    assert run.output.count("the answer is 120") == 1
    assert run.steps[f"twice:{V8}"]["commands"][0] == ["tool", "first.txt"]
    assert f"R twice:{V8}" in built.doit("list", "--all", "-s", with_summary=False).output
    assert "never cached" in built.doit("why", "twice").output
    assert built.doit("twice", "-n", "0").ran == {f"twice:{V8}"}
    built.doit("twice", "--define=EXTRA=1", "-P", "process")
    assert text(built, "second.txt") == "82"
    assert "stale files" in built.doit("twice", "--single", code=3).output


def test_a_task_runs_on_a_phone_after_the_tests_even_if_they_fail(built, phone):  # noqa: F811
    (built.root / "second.txt").unlink(missing_ok=True)
    run = built.doit("twice", "test_arm", "fails", f"--device={phone.spec}", "-P", "process", code=1)
    assert text(built, "second.txt") == "80"
    task, tests = run.steps[f"twice:{V8}"], run.steps[f"run:{V8}"]
    assert (task["status"], tests["status"]) == ("ran", "failed")
    assert f"run:{V8}" in task["after"]
    assert task["started"] >= tests["started"] + tests["seconds"]
    assert run.steps["fails"]["error"] == f"tool exited with 3 on {phone.spec}"


def test_each_failure_has_its_exit_code_and_stops_only_its_task(built):
    run = built.doit("fails", "prepared", "crashes", "nested", "twice", "--arm_abi=armv8", code=2)
    assert run.steps["nested"]["repeat"] == "doit nested --arm_abi=armv8"
    assert [run.steps[name]["exit_code"] for name in ("fails", "crashes", f"twice:{V8}")] == [1, 1, 0]
    assert "giving up" in text(built, run.steps["fails"]["log"])
    assert run.steps["fails"]["repeat"] == "doit fails --arm_os=armlinux --arm_abi=armv8 --arm_lang=gcc --device=qemu"
    assert "SIGABRT" in run.steps["crashes"]["error"]
    assert "where it would run nothing" in run.output
    assert run.steps["prepared"]["reason"] == "fails failed"
    assert "the teardown of tidies failed: tool exited with 4" in built.doit("tidies", code=1).output
    assert "did you mean tool?" in built.doit("typo", code=3).output
    assert "the target base is no program" in built.doit("library", code=3).output
    assert not (built.root / "went-on").exists()


def test_a_missing_device_is_exit_2(built, adb_server):  # noqa: F811
    assert built.doit("fails", "--device=adb:absent", code=2).steps["fails"]["exit_code"] == 2


def test_a_delayed_task_runs_only_what_the_run_has_built(built):
    assert 'executed="build"' in built.doit("too_soon", code=3).output
    assert not (built.root / "late.txt").exists()
    built.doit("late", "-P", "process")
    assert text(built, "late.txt") == "40"
    (built.root / "went-on").unlink()


def test_arguments_after_a_task_go_to_the_verbs(built):
    for words in (["exec", "compare"], ["compare"]):
        (built.root / "given.txt").unlink(missing_ok=True)
        built.doit(*words, "--program=tool", "--", "given.txt")
    assert "takes arguments" in built.doit("twice", "--", "x", code=3).output


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("show", [V7]),
        ("--arm_abi=armv8,x86 show --with=asan", [f"{V8}.asan"]),
        ("bench --with=cream --arm_abi=mine", [V7]),
        ("wide", ["armlinux.armv7.gcc", V8]),
        ("wide --variant=armlinux.armv8.gcc", [V8]),
        ("beside", ["android.armv8.clang"]),
        ("hiding", [V8]),
    ],
)
def test_variants_follow_the_flags_verbs_and_jobs(tmp_path, words, expected):
    toml = """
        default = { arm_abi = "armv7hf" }
        jobs.wide.steps = [{ verbs = ["show"], arm_abi = ["armv7", "armv8"] }]
        jobs.beside.steps = [{ verbs = ["fetch"], arm_os = "android", arm_abi = "armv8" }, { verbs = ["show"] }]
        jobs.hiding.steps = [{ verbs = ["bench"], arm_abi = "armv8" }]
    """
    project = Checkout(tmp_path / "project", {"dodo.py": SHOWING, "doit-cross.toml": toml})
    run = project.doit(*words.split())
    assert json.loads(text(project, "seen.json")) == {name: name for name in expected}
    assert ("skipped" in run.statuses.values()) == ("x86" in words)


def test_a_dry_run_and_a_matrix_show_each_variant_of_a_task(tmp_path):
    toml = 'jobs.ci.steps = [{ verbs = ["test_server"] }, { verbs = ["run_it"], arm_abi = "armv7hf" }]'
    project = Checkout(tmp_path / "project", {"dodo.py": SHOWING, "doit-cross.toml": toml}, env={"PATH": ""})
    run = project.doit("run_it", "--arm_abi=armv8,armv7hf", "--dry-run")
    assert run.steps[f"run_it:{V7}"]["commands"] == [["tool", "a b"]]
    assert run.steps[f"ninja:{V7}"]["commands"][0][-2:] == ["--target", "tool"]
    assert f"--variant={V7}" in project.doit("ci_matrix").output
    for words in (["ci", f"--variant={V7}"], [f"run_it:{V7}"]):
        assert set(project.doit(*words, "--dry-run").steps) == {f"{each}:{V7}" for each in ("cmake", "ninja", "run_it")}
    assert [path.name for path in project.root.iterdir() if path.is_dir()] == []
    assert "unsupported" in project.doit("run_it", "--arm_abi=x86", code=3).output


@pytest.mark.parametrize(
    ("call", "said"),
    [
        ("VARIANT, 'tool input.bin'", "takes a list"),
        ("'armv8', ['tool']", "one of doit_cross.variants()"),
        ("VARIANT, ['tool', None]", "not None"),
        ("VARIANT, ['build/tool']", "not the path"),
    ],
)
def test_a_wrong_call_is_refused_with_its_line(tmp_path, call, said):
    dodo = f"from doit_cross import *\nVARIANT = variants()[0]\non_device({call})"
    output = Checkout(tmp_path / "project", {"dodo.py": dodo}).doit("build", code=3).output
    assert "dodo.py, line 3: on_device" in output
    assert said in output
