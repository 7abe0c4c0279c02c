"""How time and memory grow when a project is ten times the usual size."""

import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from benchmarks import projects
from benchmarks.bench import Bench, Sample, table, timed_doit, times
from doit_cross.reports.text import size
from support.devices import Phone

_FACTORS = (1, 10)


def tenfold(bench: Bench) -> str:
    def pair(name: str, make: Callable[[Path, int], Path]) -> list[Path]:
        roots = [make(bench.folder / f"{name}-{factor}", factor) for factor in _FACTORS]
        for root, factor in zip(roots, _FACTORS, strict=True):
            projects.write_node_modules(root, 5000 * factor)
        return roots

    data = pair("data", lambda root, factor: projects.many_files(root, 500 * factor, 2000 * factor))
    scripts = pair("scripts", lambda root, factor: projects.many_scripts(root, 500 * factor))
    sources = pair("sources", lambda root, factor: projects.small_sources(root, 2000 * factor))
    rows = [
        *_rows(bench, "tests and data, this host", data, "test_server"),
        *_rows(bench, "tests and data, adb", data, "test_arm", [bench.phone() for _ in data]),
        *_rows(bench, "script tests, this host", scripts, "test_server"),
        *_rows(bench, "sources", sources, "build_arm"),
    ]
    return table(["Project", "Scenario", "Usual size", "Ten times", "Growth", "Peak memory"], rows)


def _rows(
    bench: Bench, title: str, roots: list[Path], verb: str, phones: Sequence[Phone] = ()
) -> Iterator[list[object]]:
    def run(index: int, *flags: str) -> Sample:
        return timed_doit([verb, *flags], roots[index], phones[index : index + 1])

    def edit(index: int) -> Sample:
        with (roots[index] / "f7.c").open("a") as file:
            file.write("static int more;\n")
        return run(index)

    samples = {"first run": [run(0), run(1)]}
    samples["no change"] = bench.medians(functools.partial(run, 0), functools.partial(run, 1))
    if verb == "build_arm":
        samples["one source edited"] = bench.medians(functools.partial(edit, 0), functools.partial(edit, 1))
    else:
        samples["`--rerun`"] = [run(0, "--rerun"), run(1, "--rerun")]
    for scenario, (usual, large) in samples.items():
        seconds = (f"{each.seconds:.2f} s" for each in (usual, large))
        yield [title, scenario, *seconds, times(large.seconds / usual.seconds), size(large.memory)]
