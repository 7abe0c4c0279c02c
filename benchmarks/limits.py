"""Many files, and large data."""

import functools

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed, timed_doit, times, wipe
from doit_cross.reports.text import size


def small_files(bench: Bench) -> str:
    root, phone = projects.many_files(bench.folder / "files", tests=1, files=2000), bench.phone()
    timed_doit(["build_arm"], root)

    def cold(ours: bool) -> Sample:
        projects.write_data(root, 2000)  # new bytes, so that no hash is known
        wipe(phone)
        if ours:
            return timed_doit(["test_arm"], root, [phone])
        return timed(["adb", "-s", phone.serial, "push", "data", "/data/local/tmp"], root, [phone])

    adb, ours = bench.medians(functools.partial(cold, False), functools.partial(cold, True))
    row = ["2,000 files of 1 KB, empty device", adb, ours, times(adb.seconds / ours.seconds)]
    return table(["Scenario", "`adb push`", "doit-cross, with one test", "Against `adb push`"], [row])


def memory(bench: Bench) -> str:
    root, phone = projects.gigabyte(bench.folder / "memory"), bench.phone()
    timed_doit(["build_arm"], root)
    samples = {name: timed_doit(["test_arm", f"--test_name={name}"], root, [phone]) for name in ("model", "output")}
    return table(
        ["Scenario", "One run", "Peak memory"],
        [[f"1 GB of {name}", its, size(its.memory)] for name, its in samples.items()],
    )
