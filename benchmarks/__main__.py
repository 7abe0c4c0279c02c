"""Run the benchmarks, and print their tables as Markdown."""

import argparse
import functools
import os
import platform
import re
import tempfile
from pathlib import Path

from benchmarks import build_edits, edit_loop, growth, limits, real_projects, sharing, short_tests
from benchmarks.bench import Bench
from support.devices import AdbServer

PARTS = {
    "loop": edit_loop.four_ways,
    "pool": edit_loop.two_devices,
    "short": short_tests.empty_tests,
    "scripts": short_tests.script_tests,
    "protection": short_tests.branch_protection,
    "library": short_tests.library_edit,
    "cold": short_tests.cold_build,
    "checks": build_edits.checks,
    "external": build_edits.external,
    "files": limits.small_files,
    "growth": growth.tenfold,
    "memory": limits.memory,
    "shared": sharing.shared_passes,
    "googletest": real_projects.googletest,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="benchmarks/run", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; all by default")
    parser.add_argument("--repeats", type=int, default=3, help="runs behind each median")
    parser.add_argument(
        "--project",
        nargs=2,
        metavar=("FOLDER", "SOURCE"),
        help="time a copy of a project, and an edit to a source in it",
    )
    arguments = parser.parse_args()
    for name in set(arguments.parts) - PARTS.keys():
        parser.error(f"there is no part {name}")
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(f"{os.cpu_count()} cores of {model[1] if model else platform.machine()}, Python {platform.python_version()}")
    parts = {name: PARTS[name] for name in arguments.parts or (() if arguments.project else PARTS)}
    if arguments.project:
        source, edited = Path(arguments.project[0]).resolve(), arguments.project[1]
        if not ((source / "doit-cross.toml").is_file() and (source / edited).is_file()):
            parser.error(f"{source} must hold doit-cross.toml and {edited}; give its absolute path")
        parts["project"] = functools.partial(real_projects.given_project, source=source, edited=edited)
    for name, part in parts.items():
        with tempfile.TemporaryDirectory(prefix="benchmark-") as folder, AdbServer(Path(folder, "adb")) as server:
            os.environ.update(server.env, DOIT_CROSS_CACHE=f"{folder}/cache")
            print(f"\n{name}\n", flush=True)
            with Bench(Path(folder), server, arguments.repeats) as bench:
                print(part(bench), flush=True)


main()
