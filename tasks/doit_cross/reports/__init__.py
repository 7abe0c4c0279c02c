"""The output of a run: the console, and the JSON, JUnit and HTML reports."""

import json
from pathlib import Path

import msgspec

from doit_cross.model.errors import Unavailable
from doit_cross.model.options import Options
from doit_cross.model.results import Summary
from doit_cross.system.files import display_path, write_atomically
from doit_cross.system.secrets import redact


def write_reports(summary: Summary, options: Options, root: Path) -> None:
    """Write each requested report, even if writing another one fails."""
    failures = []
    for path, render in ((options.summary, _json), (options.junit, _junit), (options.report, _page)):
        if path is None:
            continue
        try:
            _write(root / path, render(summary, root).encode())
        except OSError as error:
            failures.append(f"cannot write {path}: {error.strerror}")
    if failures:
        raise Unavailable("; ".join(failures), "name a file in a folder that you can write to, with space left")


def _write(path: Path, content: bytes) -> None:
    if path.is_symlink() or (path.exists() and not path.is_file()):  # never replace /dev/stdout or a pipe
        path.write_bytes(content)
    else:
        write_atomically(path, content)


def _json(summary: Summary, root: Path) -> str:
    from doit_cross.reports.kept_output import with_output

    def publishable(value: object, key: str = "") -> object:
        if isinstance(value, str):
            return redact(display_path(value, root) if key == "log" else value) if value and key != "status" else value
        if isinstance(value, dict):
            return {name: publishable(each, name) for name, each in value.items()}
        if isinstance(value, list | tuple):
            return [publishable(each) for each in value]
        if isinstance(value, float):  # a benchmark may take nanoseconds
            return round(value, 6) if abs(value) >= 0.1 else float(f"{value:.6g}")
        return value

    # Only the standard library can escape a name that is not UTF-8.
    return json.dumps(publishable(msgspec.to_builtins(with_output(summary, root))), indent=1) + "\n"


def _junit(summary: Summary, root: Path) -> str:
    from doit_cross.reports.junit import junit

    return junit(summary, root)


def _page(summary: Summary, root: Path) -> str:
    from doit_cross.reports.html_report import html_report

    return html_report(summary, root)
