"""Real projects under qemu: Ninja with CTest, and doit-cross."""

import functools
import os
import random
import shlex
import shutil
import tomllib
from collections.abc import Callable, Sequence
from pathlib import Path

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed, timed_doit, times
from support.googletest import CONFIGURATION, SOURCES, TESTS, WITH_QEMU

_OURS = ("build", ".doit-cross")
_CTEST = f"QEMU_LD_PREFIX=/usr/aarch64-linux-gnu ctest --test-dir build -j {os.cpu_count()} --no-tests=error"


def googletest(bench: Bench) -> str:
    source = Path(shutil.copytree(SOURCES, bench.folder / "googletest"))
    projects.write(source, {"doit-cross.toml": CONFIGURATION})
    script = (
        f"[ -d build ] || {{ {_configure(source)}; sed -i '{WITH_QEMU}' build/googletest/CTestTestfile.cmake; }}; "
        f"ninja -C build {' '.join(TESTS)}; {_CTEST} -R '^({'|'.join(TESTS)})$'"
    )
    edit = "googletest/test/gtest_main_unittest.cc", "TEST(Edit, Number{}) {{}}\n"
    return _compare(bench, source, script, [f"--test_name={','.join(TESTS)}"], *edit)


def given_project(bench: Bench, source: Path, edited: str) -> str:
    """CTest can run the project's scripts only where binfmt hands ARM programs to qemu."""
    script = f"[ -d build ] || {_configure(source)}; ninja -C build; {_CTEST}"
    return _compare(bench, source, script, [], edited, "volatile int edit_number_{};\n")


def _configure(source: Path) -> str:
    defines = tomllib.loads((source / "doit-cross.toml").read_text()).get("cmake", {}).get("defines", {})
    flags = [
        *projects.CROSS,
        "-DCMAKE_CXX_COMPILER=aarch64-linux-gnu-g++",
        *map("-D{0[0]}={0[1]}".format, defines.items()),
    ]
    return shlex.join(["cmake", "-B", "build", "-G", "Ninja", *flags])


def _compare(bench: Bench, source: Path, script: str, selection: Sequence[str], edited: str, addition: str) -> str:
    theirs, ours = bench.folder / "ctest", bench.folder / "doit-cross"
    for root in (theirs, ours):
        shutil.copytree(
            source, root, symlinks=True, ignore=lambda folder, names: _OURS if Path(folder) == source else ()
        )

    def go_cold(root: Path) -> None:
        for folder in _OURS:
            shutil.rmtree(root / folder, ignore_errors=True)

    def edit(root: Path) -> None:
        with (root / edited).open("a") as file:
            file.write(addition.format(random.randrange(1 << 30)))

    def after(root: Path, change: Callable[[Path], object], *flags: str) -> Sample:
        change(root)
        if root == theirs:
            return timed(["sh", "-ec", script], root)
        return timed_doit(["test_arm", *selection, *flags], root)

    scenarios = {
        "cold": (go_cold,),
        "no change": (lambda root: None,),
        f"`{Path(edited).name}` edited": (edit,),
        "`--rerun`": (lambda root: None, "--rerun"),
    }
    rows = []
    for title, scenario in scenarios.items():
        ctest, doit = bench.medians(*(functools.partial(after, root, *scenario) for root in (theirs, ours)))
        rows.append([source.name, title, ctest, doit, f"{doit.tests_run:.0f}", times(ctest.seconds / doit.seconds)])
    return table(["Project", "Scenario", "Ninja and CTest", "doit-cross", "Tests run", "Against CTest"], rows)
