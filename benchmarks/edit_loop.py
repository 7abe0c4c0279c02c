"""From an edit to a verdict on a device: three scripts, and doit-cross."""

import functools
import os
import shutil
from collections.abc import Callable
from pathlib import Path

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed, timed_doit, times, wipe

WAYS = ("script", "ctest", "tuned", "doit-cross")


class Way:
    """One way of doing the job, with a checkout and a device of its own."""

    def __init__(self, name: str, bench: Bench) -> None:
        self.name, self.root, self.phone = name, projects.inference(bench.folder / name), bench.phone()

    def after(self, change: Callable[["Way"], object], *flags: str) -> Sample:
        change(self)
        if self.name == "doit-cross":
            return timed_doit(["test_arm", *flags], self.root, [self.phone])
        script = Path(__file__).with_name(f"{self.name}.sh")
        argv = ["env", f"ANDROID_SERIAL={self.phone.serial}", "sh", str(script), *projects.CROSS]
        return timed(argv, self.root, [self.phone])

    def go_cold(self) -> None:
        for folder in ("build", ".doit-cross"):
            shutil.rmtree(self.root / folder, ignore_errors=True)
        wipe(self.phone)

    def start_afresh(self) -> None:
        self.go_cold()
        shutil.rmtree(os.environ["DOIT_CROSS_CACHE"], ignore_errors=True)


SCENARIOS: dict[str, tuple[Callable[[Way], object], tuple[str, ...]]] = {
    "first run ever: cold, and an empty user cache": (Way.start_afresh, ()),
    "cold: no build folder, empty device": (Way.go_cold, ()),
    "no change": (lambda way: None, ()),
    "one test edited": (lambda way: projects.edit_one_test(way.root), ()),
    "1 KB of the model edited": (lambda way: projects.edit_the_model(way.root), ()),
    "`--rerun` of everything": (lambda way: None, ("--rerun",)),
}


def four_ways(bench: Bench) -> str:
    ways, rows = [Way(name, bench) for name in WAYS], []
    for title, (change, flags) in SCENARIOS.items():
        *_, tuned, ours = samples = bench.medians(*(functools.partial(way.after, change, *flags) for way in ways))
        rows.append([title, *samples, f"{ours.tests_run:.0f}", times(tuned.seconds / ours.seconds)])
    return table(["Scenario", *WAYS, "Tests run", "Against tuned"], rows)


def two_devices(bench: Bench) -> str:
    root, phones = projects.inference(bench.folder / "pool"), [bench.phone(), bench.phone()]
    for phone in phones:
        timed_doit(["test_arm", "--rerun"], root, [phone])
    pools = (phones[:1], phones)
    one, two = bench.medians(*(functools.partial(timed_doit, ["test_arm", "--rerun"], root, pool) for pool in pools))
    return table(
        ["Scenario", "One device", "Two devices", "Gain"], [["`--rerun`", one, two, times(one.seconds / two.seconds)]]
    )
