"""Real suites: hundreds of short tests, an edit to a library that every test links, and many small sources."""

import functools
import os
import random
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed, timed_doit, times

_HEAD = ["Scenario", "Against", "Its time", "doit-cross", "Ratio"]
_QEMU = "'-DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64;-L;/usr/aarch64-linux-gnu'"
_BUILD = f"set -e; [ -d build ] || cmake -B build -G Ninja {' '.join(projects.CROSS)} {_QEMU}; ninja -C build"


def _row(bench: Bench, title: str, against: str, theirs, ours) -> list[object]:
    other, own = bench.medians(theirs, ours)
    return [title, against, other, own, times(other.seconds / own.seconds)]


def _tuned(root: Path, phone) -> Sample:
    script = str(Path(__file__).with_name("tuned.sh"))
    return timed(["env", f"ANDROID_SERIAL={phone.serial}", "sh", script, *projects.CROSS], root, [phone])


def _against_ctest(bench: Bench, title: str, make: Callable[[Path], Path]) -> list[object]:
    theirs, ours = (make(bench.folder / name) for name in ("theirs", "ours"))
    runs = (
        functools.partial(timed, ["sh", "-c", f"{_BUILD}; ctest --test-dir build -j {os.cpu_count()}"], theirs),
        functools.partial(timed_doit, ["test_arm", "--rerun"], ours),
    )
    for run in runs:
        run()
    return _row(bench, title, "Ninja and CTest", *runs)


def empty_tests(bench: Bench) -> str:
    under_qemu = _against_ctest(bench, "300 empty tests, qemu", lambda root: projects.empty_tests(root, 300))
    runs = (
        functools.partial(_tuned, bench.folder / "theirs", bench.phone()),
        functools.partial(timed_doit, ["test_arm", "--rerun"], bench.folder / "ours", [bench.phone()]),
    )
    for run in runs:
        run()
    return table(_HEAD, [under_qemu, _row(bench, "the same over adb", "tuned", *runs)])


def script_tests(bench: Bench) -> str:
    return table(
        _HEAD, [_against_ctest(bench, "200 script tests, qemu", lambda root: projects.script_tests(root, 200))]
    )


def branch_protection(bench: Bench) -> str:
    return table(_HEAD, [_against_ctest(bench, "a test with branch protection, qemu", projects.protected_calls)])


def library_edit(bench: Bench) -> str:
    theirs, ours = (projects.static_library(bench.folder / name) for name in ("theirs", "ours"))
    phones = bench.phone(), bench.phone()

    def after_edit(root: Path) -> Sample:
        projects.grow_one_function(root, random.randrange(8, 200))
        return _tuned(root, phones[0]) if root == theirs else timed_doit(["test_arm"], root, phones[1:])

    runs = [functools.partial(after_edit, root) for root in (theirs, ours)]
    for run in runs:
        run()
    return table(_HEAD, [_row(bench, "one function grows in a static library under 30 empty tests", "tuned", *runs)])


def cold_build(bench: Bench) -> str:
    root = projects.small_sources(bench.folder / "sources", 600)

    def cold(ours: bool) -> Sample:
        for folder in ("build", ".doit-cross"):
            shutil.rmtree(root / folder, ignore_errors=True)
        return timed_doit(["build_arm"], root) if ours else timed(["sh", "-c", _BUILD], root)

    runs = (functools.partial(cold, ours) for ours in (False, True))
    return table(_HEAD, [_row(bench, "cold build of 600 small sources", "CMake and Ninja", *runs)])
