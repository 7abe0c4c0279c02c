"""Running a program and its baseline in turn, and deciding whether it has become slower."""

import json
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import TYPE_CHECKING, Literal

from doit_cross.api import Benchmark, Failed, Finishing, Target, Unavailable, UsageError
from doit_cross_plugins.bench.intervals import Ratio, ratio_of
from doit_cross_plugins.bench.sampling import Samples

if TYPE_CHECKING:
    from doit_cross_plugins.bench import Bench

Times = Mapping[str, Sequence[float]]
_MOST_BATCHES = 4


def run_benchmarks(plugin: "Bench", variants: Sequence[Target], services: Finishing) -> None:
    found = []
    for variant in variants:
        for benchmark in _measure(plugin, variant, services):
            services.report(benchmark)
            found.append(benchmark)
    baseline, problems = os.path.basename(variants[0].baseline), []
    if slower := [f"{each.name} by {(each.ratio or 1) - 1:.0%}" for each in found if each.status == "slower"]:
        problems.append(f"slower than {baseline}: {_first_few(slower)}")
    if unclear := [each.name for each in found if each.status == "unclear"]:
        problems.append(f"the times scatter too much to compare with {baseline}: {_first_few(unclear)}")
        remedy = "use a quieter device, or set cores, repeats or threshold_percent under [plugins.bench]"
        raise Unavailable("; ".join(problems), remedy)
    if problems:
        raise Failed(problems[0])


def _first_few(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 5 else [*names[:5], "..."])


def _measure(plugin: "Bench", variant: Target, services: Finishing) -> list[Benchmark]:
    new = Samples(services.program(variant), plugin.cores)
    sides = [new]
    old: Times | None = None
    if os.path.isabs(variant.baseline) and os.path.isfile(variant.baseline):
        old = _earlier_times(variant, new.program.device, services)
    elif variant.baseline:
        sides.append(Samples(services.program(variant, variant.baseline), plugin.cores))
        old = sides[1].times
    for side in sides * plugin.warm_up:
        side.warm_up()
    ratios: dict[str, Ratio] = {}
    for _ in range(_MOST_BATCHES):
        for _ in range(plugin.repeats):
            for side in sides:
                side.take()
            sides.reverse()  # neither always runs on the other's warm caches
        if old is not None:
            ratios = _ratios(plugin, variant, new.times, old, are_paired=len(sides) == 2)
        if all(_is_settled(ratio, plugin.threshold_percent) for ratio in ratios.values()):
            break
    if old and (gone := sorted(old.keys() - new.times.keys())):
        services.note(f"only the baseline has {_first_few(gone)}")
    return [_benchmark(plugin, variant, new, name, old or {}, ratios.get(name)) for name in new.times]


def _ratios(plugin: "Bench", variant: Target, new: Times, old: Times, *, are_paired: bool) -> dict[str, Ratio]:
    if not (names := [name for name in new if name in old]):
        raise UsageError(f"the baseline {variant.baseline} has none of these benchmarks", "choose another")
    confidence = 1 - (1 - plugin.confidence_percent / 100) / len(names)  # many benchmarks must not mean many alarms
    return {
        name: ratio_of(
            new[name], old[name], are_paired=are_paired and len(new[name]) == len(old[name]), confidence=confidence
        )
        for name in names
    }


def _is_settled(ratio: Ratio, threshold_percent: float) -> bool:
    return ratio.is_certain and not ratio.low <= 1 + threshold_percent / 100 <= ratio.high


def _status(ratio: Ratio, threshold_percent: float) -> Literal["slower", "faster", "unchanged", "unclear"]:
    limit = 1 + threshold_percent / 100
    if ratio.is_certain and ratio.low > 1 and ratio.estimate > limit:
        return "slower"
    if ratio.is_certain and ratio.high < 1 and ratio.estimate < 1 / limit:
        return "faster"
    return "unchanged" if _is_settled(ratio, threshold_percent) else "unclear"


def _benchmark(plugin: "Bench", variant: Target, new: Samples, name: str, old: Times, ratio: Ratio | None) -> Benchmark:
    return Benchmark(
        name=name,
        variant=variant.name,
        device=new.program.device,
        emulated=new.is_emulated,
        seconds=median(new.times[name]),
        samples=tuple(new.times[name]),
        peak_memory_kb=new.peak_memory_kb,
        clock_mhz=(min(new.clocks_mhz), max(new.clocks_mhz)) if new.clocks_mhz else None,
        temperature_celsius=(min(new.temperatures), max(new.temperatures)) if new.temperatures else None,
        baseline=variant.baseline if ratio else "",
        baseline_seconds=median(old[name]) if ratio else None,
        baseline_samples=tuple(old.get(name, ())),
        ratio=ratio.estimate if ratio else None,
        interval=(ratio.low, ratio.high) if ratio else None,
        status=_status(ratio, plugin.threshold_percent) if ratio else "measured",
    )


def _earlier_times(variant: Target, device: str, services: Finishing) -> Times:
    """Return this variant's times from an earlier summary."""
    remedy = "name a file that `doit bench --summary=FILE` wrote for this variant"
    try:
        rows = [row for row in json.loads(Path(variant.baseline).read_bytes())["benchmarks"] if row["samples"]]
        rows = [row for row in rows if row["variant"] == variant.name and min(row["samples"]) > 0]
        times, devices = {row["name"]: row["samples"] for row in rows}, {str(row["device"]) for row in rows}
    except (ValueError, KeyError, TypeError):
        remedy += ", or write refs/heads/NAME for a branch that is named like this file"
        raise UsageError(f"{variant.baseline} is no summary with benchmarks", remedy) from None
    if not times:
        raise UsageError(f"{variant.baseline} has no benchmark of {variant.name}", remedy)
    for other in devices - {device}:
        if other.partition(":")[0] != device.partition(":")[0]:
            raise UsageError(f"{variant.baseline} was measured on {other}, and this run is on {device}", remedy)
        services.note(f"the baseline was measured on {other}, and this run is on {device}")
    return times
