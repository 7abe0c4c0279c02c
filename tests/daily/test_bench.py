"""`doit bench`. The programs here state their times, so that no test depends on this machine's speed."""

import json
import random
import subprocess

import pytest

from doit_cross_plugins.bench.intervals import ratio_of
from support.cli import Checkout, need

FILES = {
    "CMakeLists.txt": """
        cmake_minimum_required(VERSION 3.20)
        project(timed C)
        add_library(cost SHARED cost.c)
        add_executable(stated stated.c)
        target_link_libraries(stated cost)
        add_executable(plain plain.c)
    """,
    "cost.c": "int cost(void) { return 100; }",
    "stated.c": r"""
        #include <stdio.h>
        #include <stdlib.h>
        int cost(void);
        int main(int argc, char **argv) {
          int scale = 0;
          if (fscanf(fopen(argv[1], "r"), "%d", &scale) != 1) return 1;
          fprintf(fopen(getenv("BENCHMARK_OUT"), "w"), "{\"benchmarks\": ["
                  "{\"name\": \"conv<8>\", \"real_time\": %d, \"time_unit\": \"us\"},"
                  "{\"name\": \"pool\", \"real_time\": 7, \"time_unit\": \"ns\"}]}", scale * cost());
        }
    """,
    "plain.c": r"""
        #define _GNU_SOURCE
        #include <sched.h>
        #include <stdlib.h>
        #include <string.h>
        char *volatile kept;
        int main(int argc, char **argv) {
        #ifndef __OPTIMIZE__
          return 9;
        #endif
          cpu_set_t cores;
          sched_getaffinity(0, sizeof cores, &cores);
          kept = malloc(64 << 20);
          memset(kept, 1, 64 << 20);
          return argc > 1 && CPU_COUNT(&cores) != atoi(argv[1]);
        }
    """,
    ".gitignore": "build/\nscale.txt\ndoit-cross.local.toml\n",
    "scale.txt": "2",
}


def git(project, *args):
    return subprocess.run(["git", *args], cwd=project.root, check=True, capture_output=True, text=True).stdout


def timed(tmp_path, local=""):
    need("git")
    toml = "[plugins.bench]\nrepeats = 6\ncores = [0]\n[cmake.defines]\nCMAKE_BUILD_TYPE = 'Debug'"
    project = Checkout(tmp_path / "project", FILES | {"doit-cross.toml": toml, "doit-cross.local.toml": local})
    git(project, "init")
    git(project, "add", "*.c", "CMakeLists.txt", ".gitignore")  # a revision from before doit-cross
    git(project, "commit", "-m", "first")
    return project


def benchmarks(run):
    return {each["name"]: each for each in run.summary["benchmarks"]}


def test_a_whole_program_is_timed_optimised_and_pinned(tmp_path, device):
    project = timed(tmp_path, device.toml)
    run = project.doit("bench", "--program=plain", device.flag, "--", "1")
    (found,) = benchmarks(run).values()
    assert (found["name"], found["device"], found["status"]) == ("plain", device.spec, "measured")
    assert len(found["samples"]) == 6
    assert min(found["samples"]) <= found["seconds"] <= max(found["samples"])
    assert 64 << 10 < found["peak_memory_kb"] < 128 << 10
    assert found["emulated"] == (device.spec == "qemu") == ("emulated" in run.output)
    assert "plain exited with 1" in project.doit("bench", "--program=plain", device.flag, "--", "2", code=1).output
    project.edit("doit-cross.toml", "[0]", "[0, 63]")
    assert "core" in project.doit("bench", "--program=plain", device.flag, code=None).steps["finish:bench"]["error"]


def test_a_slowdown_against_a_revision_fails_and_the_checkout_is_untouched(tmp_path, device):
    project, page = timed(tmp_path, device.toml), tmp_path / "report.html"
    words = ("bench", "--program=stated", "--baseline=HEAD", device.flag, f"--report={page}", "--", "scale.txt")
    project.edit("cost.c", "100", "104")
    before = git(project, "status", "--porcelain"), git(project, "reflog"), git(project, "worktree", "list")
    assert benchmarks(project.doit(*words))["conv<8>"]["status"] == "unchanged"

    project.edit("cost.c", "104", "120")
    run = project.doit(*words, code=1)
    conv, pool = benchmarks(run).values()
    assert (conv["status"], conv["seconds"], conv["baseline_seconds"]) == ("slower", 240e-6, 200e-6)
    assert (conv["ratio"], conv["interval"]) == (1.2, [1.2, 1.2])
    assert (pool["status"], pool["seconds"]) == ("unchanged", 7e-9)
    assert "slower than HEAD: conv<8> by 20%" in run.output
    assert "building the baseline HEAD; its log is .doit-cross/logs/finish.bench.log" in run.output
    assert "conv&lt;8&gt;" in page.read_text()
    assert 'class="track ratio slower"' in page.read_text()
    assert (git(project, "status", "--porcelain"), git(project, "reflog"), git(project, "worktree", "list")) == before

    git(project, "commit", "-am", "slower")
    assert benchmarks(project.doit(*words))["conv<8>"]["ratio"] == 1


@pytest.mark.parametrize("way", ["setting", "relative", "inherited", "among the sources", "argument"])
def test_the_baseline_never_loads_the_new_build(tmp_path, way):
    folder = "build/host.bench"
    named = {"setting": "{build}", "relative": f"/nowhere:{folder}", "among the sources": "{source}/lib"}
    project = timed(tmp_path, f'run.env.LD_LIBRARY_PATH = "{named[way]}"' if way in named else "")
    if way == "among the sources":
        project.edit("CMakeLists.txt", "add_library", "set(LIBRARY_OUTPUT_PATH ${CMAKE_SOURCE_DIR}/lib)\nadd_library")
    if way == "argument":
        project.edit("stated.c", "scale * cost()", '((int (*)(void))dlsym(dlopen(argv[2], RTLD_NOW), "cost"))()')
        project.edit("stated.c", "int cost(void);", "#include <dlfcn.h>")
    git(project, "commit", "--allow-empty", "-am", "second")
    project.edit("cost.c", "100", "200")
    words = ("bench", "--program=stated", "--arm_os=host", "--baseline=HEAD", "--", "scale.txt", f"{folder}/libcost.so")
    env = {"LD_LIBRARY_PATH": str(project.root / folder)} if way == "inherited" else {}
    assert benchmarks(project.doit(*words, env=env, code=1))["conv<8>"]["ratio"] == 2


def test_work_in_the_baselines_clone_is_never_lost(tmp_path):
    project = timed(tmp_path)
    words = ("bench", "--program=stated", "--arm_os=host", "--baseline=HEAD", "--", "scale.txt")
    project.doit(*words)
    clone = next(project.root.glob("build/*-baseline/checkout"))
    (clone / "doit-cross.local.toml").write_text("# mine")
    project.doit(*words)
    assert [each.read_text() for each in project.root.glob(".doit-cross-saved/*.saved")] == ["# mine"]

    (clone / "cost.c").write_text("mine")
    (clone / ".git/refs/stash.lock").touch()
    assert "git stash failed" in project.doit(*words, code=2).output
    assert (clone / "cost.c").read_text() == "mine"

    (clone / ".git/refs/stash.lock").unlink()
    (clone / "notes.txt").write_text("mine")
    project.write({"notes.txt": "theirs"})
    git(project, "add", "notes.txt")
    git(project, "commit", "-m", "notes")
    assert "notes.txt" in project.doit(*words, code=2).output
    assert (clone / "notes.txt").read_text() == "mine"


def test_a_baseline_needs_sources_of_its_own(tmp_path):
    project, outside = timed(tmp_path), Checkout(tmp_path / "outside", FILES)
    project.write({"doit-cross.toml": f'[cmake]\nsource = "{outside.root}"'})
    run = project.doit("bench", "--program=stated", "--arm_os=host", "--baseline=HEAD", "--", "scale.txt", code=3)
    assert f"the baseline would use {outside.root}" in run.output


def test_in_a_git_hook_the_baseline_sees_its_own_repository(tmp_path):
    project = timed(tmp_path)
    with (project.root / "CMakeLists.txt").open("a") as lists:
        lists.write("execute_process(COMMAND git log -1 --format=%s OUTPUT_FILE ${CMAKE_BINARY_DIR}/subject)\n")
    git(project, "commit", "-am", "old")
    git(project, "commit", "--allow-empty", "-m", "new")
    words = ("bench", "--program=stated", "--arm_os=host", "--baseline=HEAD~", "--", "scale.txt")
    project.doit(*words, env={"GIT_DIR": str(project.root / ".git")})
    assert sorted(each.read_text() for each in project.root.rglob("subject")) == ["new\n", "old\n"]


def test_a_failure_in_a_matrix_is_repeated_for_all_its_variants(tmp_path):
    run = timed(tmp_path).doit("bench", "--program=plain", "--arm_os=host,armlinux", "--", "2", code=1)
    flags = "--arm_os=host,armlinux --arm_abi=armv8 --arm_lang=gcc --program=plain"
    assert run.steps["finish:bench"]["repeat"] == f"doit bench {flags} -- 2"


def test_an_earlier_summary_is_a_baseline(tmp_path):
    project, words = timed(tmp_path), ("bench", "--program=stated", "--arm_os=host")
    project.write({"old.json": json.dumps(project.doit(*words, "--", "scale.txt").summary), "scale.txt": "1"})
    assert benchmarks(project.doit(*words, "--baseline=old.json", "--", "scale.txt"))["conv<8>"]["status"] == "faster"
    project.write({"scale.txt": "3", "empty.json": "{}"})
    project.doit(*words, "--baseline=old.json", "--", "scale.txt", code=1)
    assert "no summary with benchmarks" in project.doit(*words, "--baseline=empty.json", code=3).output
    assert "neither a git revision nor a file" in project.doit(*words, "--baseline=nowhere", code=3).output


def test_a_comparison_that_cannot_be_decided_is_no_success(tmp_path):
    project, words = timed(tmp_path), ("bench", "--program=stated", "--arm_os=host")
    summary = project.doit(*words, "--", "scale.txt").summary
    summary["benchmarks"][0]["samples"] = [100e-6, 400e-6] * 3
    project.write({"old.json": json.dumps(summary)})
    run = project.doit(*words, "--baseline=old.json", "--", "scale.txt", code=2)
    assert [each["status"] for each in run.summary["benchmarks"]] == ["unclear", "unchanged"]
    assert "scatter too much to compare with old.json: conv<8>" in run.output


@pytest.mark.parametrize(
    ("printed", "tests", "error"),
    [
        ("on the GPU", "*", ""),
        ("on the GPU, then on the CPU", "test_*", "fell back from OpenCL"),
        ("nothing", "*", "nothing shows that says ran on OpenCL"),
        ("nothing", "test_*", ""),
    ],
)
def test_a_benchmark_must_run_on_its_accelerator(tmp_path, printed, tests, error):
    files = {
        "CMakeLists.txt": "cmake_minimum_required(VERSION 3.20)\nproject(says C)\nadd_executable(says says.c)",
        "says.c": f'#include <stdio.h>\nint main(void) {{ return puts("{printed}") < 0; }}',
        "gpu.icd": "",
        "doit-cross.toml": f"""
            [plugins.opencl]
            defines = {{}}
            drivers = ["{{root}}/gpu.icd"]
            evidence = "on the GPU"
            fallback = "on the CPU"
            evidence_tests = ["{tests}"]
        """,
    }
    project = Checkout(tmp_path / "project", files)
    run = project.doit("bench", "--program=says", "--arm_os=host", "--with=opencl", code=1 if error else 0)
    assert error in run.output
    assert list(benchmarks(run)) == ([] if error else ["says"])


def test_a_users_own_preset_builds_both_sides_with_its_build_type(tmp_path):
    project, preset = timed(tmp_path), {"name": "small", "cacheVariables": {"CMAKE_BUILD_TYPE": "MinSizeRel"}}
    project.write(
        {"CMakeUserPresets.json": json.dumps({"version": 3, "configurePresets": [preset]}), "doit-cross.toml": ""}
    )
    project.doit("bench", "--program=stated", "--arm_os=host", "--preset=small", "--baseline=HEAD", "--", "scale.txt")
    assert ["=MinSizeRel\n" in each.read_text() for each in project.root.rglob("CMakeCache.txt")] == [True, True]


def test_the_real_google_benchmark_is_read(tmp_path):
    files = {
        "CMakeLists.txt": """
            cmake_minimum_required(VERSION 3.20)
            project(real CXX)
            find_package(benchmark REQUIRED)
            add_executable(real real.cc)
            target_link_libraries(real benchmark::benchmark_main)
        """,
        "real.cc": """
            #include <benchmark/benchmark.h>
            static void loop(benchmark::State &state) { for (auto _ : state) benchmark::ClobberMemory(); }
            static void broken(benchmark::State &state) { state.SkipWithError("no model"); }
            BENCHMARK(loop)->Arg(1)->Arg(2)->Iterations(1000);
            BENCHMARK(broken);
        """,
    }
    project, words = Checkout(tmp_path / "project", files), ("bench", "--program=real", "--arm_os=host", "--")
    run = project.doit(*words, "--benchmark_filter=loop", "--benchmark_repetitions=2")
    assert list(benchmarks(run)) == ["loop/1/iterations:1000", "loop/2/iterations:1000"]
    assert "the benchmark broken failed: no model" in project.doit(*words, "--benchmark_filter=.", code=1).output
    assert "ran no benchmark" in project.doit(*words, "--benchmark_filter=nothing", code=1).output


@pytest.mark.parametrize("are_paired", [True, False])
def test_the_interval_holds_the_true_ratio_as_often_as_it_claims(are_paired):
    dice = random.Random(1)

    def times(scale):
        return [scale * dice.lognormvariate(0, 0.03) * (3 if dice.random() < 0.05 else 1) for _ in range(20)]

    ratios = [ratio_of(times(1.2), times(1), are_paired=are_paired, confidence=0.95) for _ in range(400)]
    assert 0.92 < sum(each.low <= 1.2 <= each.high for each in ratios) / len(ratios) < 0.985
    assert sum(each.low > 1 for each in ratios) / len(ratios) > 0.9
    assert not ratio_of([2, 2], [1, 1], are_paired=are_paired, confidence=0.95).is_certain
