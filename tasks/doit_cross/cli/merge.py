"""`doit-cross merge`, which joins the summaries of shards and jobs."""

import argparse
import shlex
import sys
from pathlib import Path

from doit_cross.model.errors import CrossError, Unavailable, UsageError
from doit_cross.model.options import Options
from doit_cross.model.results import Summary
from doit_cross.reports import write_reports
from doit_cross.reports.console import open_console
from doit_cross.reports.merge import add_error, merge
from doit_cross.reports.summary_file import read_summary


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("files", nargs="+", type=Path, metavar="SUMMARY", help="a file that --summary wrote")
    for name, kind in (("summary", "JSON"), ("junit", "JUnit XML"), ("report", "one HTML page")):
        parser.add_argument(f"--{name}", type=Path, metavar="FILE", help=f"write the results as {kind}")


def run(arguments: argparse.Namespace) -> int:
    """Write the reports even if a summary cannot be read, so that no older, green one stays in their place."""
    reports = Options(summary=arguments.summary, junit=arguments.junit, report=arguments.report)
    runs, errors = _read(arguments.files, reports)
    summary = merge(runs)
    summary.command = shlex.join(["doit-cross", *sys.argv[1:]])
    for error in errors:
        add_error(summary, error)
    try:
        write_reports(summary, reports, Path.cwd())
    except CrossError as error:
        add_error(summary, error)
    console = open_console(Path.cwd(), sys.stdout)
    for test in summary.tests:
        if test.status not in ("passed", "skipped"):
            console.test_ended(test)
    for step in summary.steps:
        if step.status == "failed":
            console.step_ended(step)
    console.run_ended(summary)
    return summary.exit_code


def _read(files: list[Path], reports: Options) -> tuple[dict[str, Summary], list[CrossError]]:
    outputs = {path.resolve() for path in (reports.summary, reports.junit, reports.report) if path}
    runs: dict[str, Summary] = {}
    errors: list[CrossError] = []
    for path in files:
        if not path.exists():
            errors.append(Unavailable(f"{path} is missing", "check that its job ran, and that its files were copied"))
            continue
        try:
            summary = read_summary(path)
        except CrossError as error:
            errors.append(error)
            continue
        if path.resolve() in outputs:
            if not summary.command.startswith("doit-cross merge"):  # else `*.json` has caught our last result
                raise UsageError(f"{path} would be overwritten by the result", "write the result to another file")
        elif summary not in runs.values():
            runs[str(path)] = summary
    if not (runs or errors):
        raise UsageError("there is nothing to merge but the last result", "name the summaries of the shards")
    return runs, errors
