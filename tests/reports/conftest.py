"""One run with every kind of result, for each report to describe."""

import pytest

from doit_cross.model import results
from doit_cross.model.results import CaseResult, Finding, Package, StepResult, Summary

ARM = "armlinux.armv8.gcc"
COMPILE_LOG = """\
$ cmake --build build/host -j2 --target all
[1/3] Building C object CMakeFiles/net.dir/pool.c.o
[2/3] Building C object CMakeFiles/net.dir/conv.c.o
FAILED: CMakeFiles/net.dir/conv.c.o
../../src/conv.c: In function 'conv':
../../src/conv.c:12:10: error: 'stride' undeclared (first use in this function)
   12 |   return stride;
      |          ^~~~~~
ninja: build stopped: subcommand failed.
"""
GTEST_LOG = """\
[ RUN      ] Conv.Plain
[       OK ] Conv.Plain (3 ms)
[ RUN      ] Conv.Padded
src/conv.c:40: Failure
Expected equality of these values:
  out[0]
    Which is: 3
  4
[  FAILED  ] Conv.Padded (1 ms)
[ RUN      ] Conv.Strided
[       OK ] Conv.Strided (1 ms)
"""


@pytest.fixture
def root(tmp_path):
    folder = tmp_path / "tinynet"
    files = {"logs/ninja.log": COMPILE_LOG, "logs/conv.log": GTEST_LOG, "logs/ok.log": "all well\n", "src/conv.c": ""}
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return folder


def result_of(name, status, **fields):
    return results.TestResult(**{"name": name, "status": status, "variant": ARM, "device": "qemu", **fields})


@pytest.fixture
def summary():
    cases = (CaseResult("Conv.Plain", "passed", 0.25), CaseResult("Conv.Padded", "failed", 0.25))
    repeat = "doit test_arm --test_name=test_conv"
    return Summary(
        exit_code=1,
        seconds=10,
        steps=[
            StepResult(task="fetch:model", status="ran", seconds=1, figures={"bytes_downloaded": 50e6}),
            StepResult(task="cmake:host", status="fresh", saved_seconds=20),
            StepResult(task=f"cmake:{ARM}", status="ran", started=1, seconds=2, after=["fetch:model"]),
            StepResult(
                task=f"ninja:{ARM}", status="ran", reason="src/conv.c changed", started=3, seconds=4,
                after=[f"cmake:{ARM}"], figures={"ccache_hits": 3, "ccache_misses": 1},
            ),
            StepResult(
                task="ninja:host", status="failed", error="cmake exited with 1", exit_code=1, started=1, seconds=3,
                after=["cmake:host"], log="logs/ninja.log", repeat="doit ninja:host",
            ),
            StepResult(task="run:host", status="skipped", reason="ninja:host failed"),
            StepResult(task=f"push:{ARM}", status="ran", started=3, seconds=1, figures={"bytes_pushed": 2.5e6}),
            StepResult(
                task=f"run:{ARM}", status="failed", error="3 tests failed", exit_code=1, started=7, seconds=3,
                after=[f"push:{ARM}", f"ninja:{ARM}"],
            ),
        ],
        tests=[
            result_of("test_pool", "passed", seconds=0.2, log="logs/ok.log"),
            result_of("test_model", "passed", cached=True, seconds=10, device="adb:phone", backend="opencl"),
            result_of("test_conv", "failed", seconds=1, exit_code=1, log="logs/conv.log", cases=cases, repeat=repeat),
            result_of("test_dot", "crashed", signal="SIGILL", hint="check -march"),
            result_of("test_hang", "timeout", message="no end after 2 s", seconds=2),
            result_of("test_race", "flaky", attempts=2),
            result_of("test_off", "skipped", message="DISABLED"),
            result_of("test_pool", "not_run", variant="host", device="", message="ninja:host failed"),
        ],
        findings=[Finding("page-size", "jni/arm64-v8a/libx.so", "aligned to 4 kB: link with -z max-page-size=16384")],
        packages=[Package("dist/tinynet-1.0.tar.gz", 1_200_000, "ab" * 32)],
    )  # fmt: skip


@pytest.fixture
def summary_saying(root):
    """Make a summary with the same text wherever a user's text can stand, logs included."""

    def make(text):
        (root / "logs/said.log").write_bytes(f"before\n{text}\nafter\n".encode(errors="surrogateescape"))
        shared = {"reason": text, "repeat": text, "log": "logs/said.log"}
        findings = [Finding(text, text, text)]
        step = StepResult(task=text, status="failed", error=text, commands=[[text]], findings=findings, **shared)
        words = dict.fromkeys(("variant", "device", "message", "hint", "backend"), text)
        tests = [
            result_of(text, status, cases=(CaseResult(text, "failed"),), **words, **shared)
            for status in ("failed", "flaky", "skipped", "not_run", "passed")
        ]
        packages = [Package(text, 1, "0")]
        return Summary(exit_code=1, steps=[step], tests=tests, findings=findings, packages=packages, errors=[text])

    return make


@pytest.fixture
def replay(root):
    """Tell a console of a whole run, and return what it wrote to a pipe."""
    import io

    from doit_cross.reports.console import open_console

    def tell(summary, **options):
        stream = io.StringIO()
        console = open_console(root, stream, **options)
        for test in summary.tests:
            console.test_ended(test)
        for step in summary.steps:
            if step.status in ("ran", "failed"):
                console.step_started(step.task, step.reason)
                with console.progress(step.task, "files", 2) as move_bar:
                    move_bar(1, 2)
            console.step_ended(step)
        console.run_ended(summary)
        return stream.getvalue()

    return tell
