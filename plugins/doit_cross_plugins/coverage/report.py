"""From the tests' counts to the files in `build/coverage/`."""

import hashlib
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from doit_cross.api import Command, Failed, Finishing, Target, Unavailable
from doit_cross_plugins.common import all_located, write
from doit_cross_plugins.coverage.counts import Counts

if TYPE_CHECKING:
    from doit_cross_plugins.coverage import Coverage

_FOLDER = "build/coverage"
_SOURCES_KEY = "doit-cross/sources"
_KINDS = (("line", "lines"), ("function", "functions"), ("branch", "branches"))


def write_reports(plugin: "Coverage", variants: Sequence[Target], services: Finishing) -> None:
    out, folder, shard = services.scratch / "out", services.root / _FOLDER, variants[0].shard
    out.mkdir()
    traces = [_trace(plugin, variant, services) for variant in variants]
    if shard:
        traces = [each for pair in zip(variants, traces, strict=True) for each in _with_other_shards(*pair, services)]
    formats = {"--lcov": "lcov.info", "--cobertura": "cobertura.xml", "--html-details": "index.html"}
    totals = services.scratch / "totals.json"
    outputs = (f"{option}={out / name}" for option, name in formats.items())
    _gcovr(services, *(f"--add-tracefile={each}" for each in traces), *outputs, f"--json-summary={totals}")
    figures = json.loads(totals.read_bytes())
    if not figures["line_total"]:
        raise Unavailable("the counts cover no source file", "check plugins.coverage.include and exclude")
    services.install({folder / path.name: path for path in out.iterdir()})
    said = (f"{figures[f'{kind}_percent'] or 0:.1f}% of {figures[f'{kind}_total']} {name}" for kind, name in _KINDS)
    services.note(f"coverage: {', '.join(said)}; see {_FOLDER}/index.html")
    is_whole = not shard or len(traces) == shard[1] * len(variants)
    if is_whole and 100 * figures["line_covered"] < plugin.fail_under * figures["line_total"]:
        raise Failed(f"less than {plugin.fail_under:g}% of the lines ran", "add tests, or lower fail_under")


def _trace(plugin: "Coverage", variant: Target, services: Finishing) -> Path:
    """Return gcovr's JSON for one variant. Files that no test ran are in it too."""
    objects, trace = services.scratch / "objects" / variant.name, services.scratch / f"{variant.name}.json"
    for notes in variant.build.rglob("*.gcno"):
        is_probe = re.search(r"/CMakeFiles/(\d|CMakeScratch|CMakeTmp)[^/]*(?<!\.dir)/", str(notes))
        if not is_probe and (notes.with_suffix(".o").exists() or notes.with_suffix(".obj").exists()):
            write(objects / notes.relative_to(variant.build), notes.read_bytes())
    for name, counts in _summed(variant, services).items():
        if (objects / name).with_suffix(".gcno").exists():
            write(objects / name, bytes(counts))
    included = all_located(variant.root, plugin.include) or (variant.source,)
    everything = trace.with_suffix(".all")
    builds = [
        each for each in (variant.build, variant.root / "build") if not any(p.is_relative_to(each) for p in included)
    ]
    _gcovr(
        services,
        str(objects),
        f"--gcov-executable={plugin.gcov or _gcov(variant, services)}",
        f"--gcov-object-directory={objects}",
        "--gcov-ignore-parse-errors=negative_hits.warn_once_per_file",  # threads race for the counters
        "--gcov-suspicious-hits-threshold=0",
        *(f"--filter={_pattern(path)}" for path in (variant.root, variant.source, *included)),
        f"--json={everything}",
        f"-j={os.cpu_count() or 1}",
    )
    _gcovr(
        services,
        f"--add-tracefile={everything}",
        *(f"--filter={_pattern(path)}" for path in included),
        *(f"--exclude={_pattern(path)}" for path in (*all_located(variant.root, plugin.exclude), *builds)),
        f"--json={trace}",
    )
    return trace


def _summed(variant: Target, services: Finishing) -> dict[str, Counts]:
    """Return the counts of all tests, by their paths in the build folder."""
    summed: dict[str, Counts] = defaultdict(Counts)
    prefixes = {f"{str(folder).lstrip('/')}/" for folder in (variant.build, variant.build.resolve())}
    silent, tests = [], 0
    for test, files in services.results(variant):
        tests += 1
        own = {name.removeprefix(each): files[name] for name in files for each in prefixes if name.startswith(each)}
        silent += [] if own else [test]
        for name, content in own.items():
            try:
                summed[name].add(content)
            except ValueError as error:
                raise Unavailable(f"{test} left a bad {name}: {error}", "run again with --rerun") from None
    if not summed and (tests or not variant.shard):
        remedy = "a program writes them when it exits by itself, if it was compiled and linked with --coverage"
        raise Unavailable(f"no test of {variant.name} wrote any counts", remedy)
    if silent:
        more = f" and {len(silent) - 3} more" if silent[3:] else ""
        services.note(f"{', '.join(silent[:3])}{more} wrote no counts, as happens after a crash or _exit")
    return summed


def _with_other_shards(variant: Target, trace: Path, services: Finishing) -> list[Path]:
    """Store this shard's trace, and return it with the other shards' that were made from the same sources."""
    assert variant.shard
    own, total = variant.shard
    folder = services.root / _FOLDER / "shards"
    files = {number: folder / f"{variant.name}.{number}-of-{total}.json" for number in range(1, total + 1)}
    content = json.loads(trace.read_bytes())
    content[_SOURCES_KEY] = _sources_now(variant, trace.with_suffix(".all"))
    write(trace, json.dumps(content))
    services.install({files[own]: trace}, lasting=True)
    usable = {number: path for number, path in files.items() if _sources_of(path) == content[_SOURCES_KEY]}
    if lacking := sorted(files.keys() - usable.keys()):
        services.note(f"the report lacks shard {', '.join(map(str, lacking))} of {total} for {variant.name}")
    return list(usable.values())


def _sources_now(variant: Target, unfiltered: Path) -> str:
    """Hash all the compiled sources, the tests' too. Git's state stands for the tests' list, scripts and data."""
    sources = sorted(variant.root / each["file"] for each in json.loads(unfiltered.read_bytes())["files"])
    parts = [path.read_bytes() for path in sources if not path.is_relative_to(variant.root / "build")]
    for args in (
        (("rev-parse", "HEAD^{tree}"), ("diff", "--binary", "--no-ext-diff", "HEAD")) if shutil.which("git") else ()
    ):
        parts.append(subprocess.run(["git", *args], cwd=variant.source, capture_output=True, check=False).stdout)
    return hashlib.sha256(b"\0".join(parts)).hexdigest()


def _sources_of(trace: Path) -> str | None:
    try:
        return str(json.loads(trace.read_bytes())[_SOURCES_KEY])
    except (OSError, ValueError, KeyError):
        return None


def _pattern(path: Path) -> str:
    """Return gcovr's filter for a file, a folder, or a path with `*` in it. It matches real paths."""
    return ".*".join(map(re.escape, os.path.realpath(path).split("*"))) + "(/|$)"


def _gcov(variant: Target, services: Finishing) -> str:
    """Return the command that reads this compiler's counts. Another version's would misread them."""
    compiler = services.compiler(variant)
    real = compiler.resolve() if compiler.resolve().name != "ccache" else compiler
    if "clang" in services.machine.output([str(compiler), "--version"]):
        name, args = "llvm-cov", ["gcov"]
    else:
        name, args = re.sub(r"(gcc|g\+\+|cc|c\+\+)(?=(-[\d.]+)?$)", "gcov", real.name), []
    if not (program := shutil.which(real.with_name(name)) or shutil.which(name)):
        raise Unavailable(f"there is no {name} beside {real}", "install it, or set plugins.coverage.gcov")
    return shlex.join([str(program), *args])


def _gcovr(services: Finishing, *args: str) -> None:
    common = (f"--root={services.root}", f"--config={os.devnull}", "--merge-mode-functions=merge-use-line-min")
    try:
        services.execute(Command((sys.executable, "-m", "gcovr", *common, *args)))
    except Failed:
        raise Unavailable("gcovr could not make the report", "see the log") from None
