"""`--watch`, which repeats the command whenever a source changes."""

import contextlib
import itertools
import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import watchfiles
from doit import cmd_run

from doit_cross.cmake.folder import is_generated_folder, is_our_link
from doit_cross.engine.command import CrossCommand
from doit_cross.engine.command_line import ParsedArgs
from doit_cross.engine.recorded_inputs import Reading, RecordedInputs
from doit_cross.model.options import Options
from doit_cross.state.session import Session
from doit_cross.state.signature import summarize
from doit_cross.system.files import display_path, is_within
from doit_cross.system.folders import DIST

_Batch = set[tuple[watchfiles.Change, str]]
_BATCHES_PER_POLL = 10
_MOST_IN_A_ROW = 2
_SOURCES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".cl", ".S", ".h", ".hpp", ".py", ".toml", ".cmake", "CMakeLists.txt")


class WatchCommand(CrossCommand, cmd_run.Run):
    """The `run` command under `--watch`.

    Each run is a new process, so that it reloads the configuration and `dodo.py`.
    """

    name = "run"

    def parse_execute(self, in_args: list[str]) -> int:
        self._typed_in = Path.cwd()
        return super().parse_execute(in_args)

    def run_command(self, parsed: ParsedArgs, options: Options, params: Any) -> int:
        with self.open_session(options, params, read_only=True) as (session, planner):
            builds = self.build_graph(planner, session, parsed.names or params["default_tasks"]).plan.builds
        root = session.root
        folders = {
            root,
            *(build.source for build in builds if not is_within(build.source, root) and build.source.is_dir()),
        }
        written = [root / DIST, *filter(None, (options.summary, options.junit, options.report))]
        written += [build.folder for build in builds if not is_within(build.source, build.folder)]
        written += [Path(os.path.realpath(f"/dev/fd/{stream}")) for stream in (1, 2)]
        signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` leaves it ignored
        signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
        batches = watchfiles.watch(
            *sorted(folders),
            watch_filter=_is_source(root, written),
            yield_on_timeout=True,
            rust_timeout=100,
            ignore_permission_denied=True,
        )
        next(batches)  # the watch is set up, so no edit during the first run is missed
        self_writes = SelfWriteFilter()

        def recorded_inputs() -> RecordedInputs:
            reader = Session(root, options, session.console, read_only=True)
            return RecordedInputs(reader, builds, lambda path: any(is_within(path, each) for each in written))

        inputs = recorded_inputs()
        while True:
            before, began = inputs.read(), time.time_ns()
            self._run_once()
            inputs = recorded_inputs()
            after = inputs.read()
            print("watching for changes; Ctrl-C ends it", flush=True)
            edited = {path for path in _lasting_changes(next(batches), began) if path not in inputs.written}
            edited.update(each.path for each in after - before if each.is_stale)
            paths = self_writes.edits_during_run(edited)
            paths = paths or self_writes.edits_between_runs(_next_changes(batches, inputs, after))
            print(f"\nchanged: {summarize([display_path(path, root) for path in sorted(paths)])}", flush=True)
            if new := [display_path(path, root) for path in self_writes.newly_ignored()]:
                print(f"every run changes {summarize(new)}: from now on only a change between runs counts", flush=True)

    def _run_once(self) -> None:
        argv = [
            sys.executable,
            *sys.orig_argv[1 : -len(sys.argv) + 1],
            *(arg for arg in sys.argv[1:] if arg != "--watch"),
        ]
        with subprocess.Popen(argv, cwd=self._typed_in) as child:
            try:
                child.wait()
            finally:
                with contextlib.suppress(ProcessLookupError):
                    child.terminate()
                child.wait()


class SelfWriteFilter:
    """A filter for the files that every run writes among the sources, which would otherwise restart it for ever."""

    def __init__(self) -> None:
        self._runs_in_a_row: dict[str, int] = {}
        self._edited: set[str] = set()

    def edits_during_run(self, paths: set[str]) -> set[str]:
        suspects = (path for path in paths - self._edited if not path.endswith(_SOURCES))
        self._runs_in_a_row = {path: self._runs_in_a_row.get(path, 0) + 1 for path in suspects}
        return {path for path in paths if self._runs_in_a_row.get(path, 0) <= _MOST_IN_A_ROW}

    def edits_between_runs(self, paths: set[str]) -> set[str]:
        self._edited |= paths - self._runs_in_a_row.keys()
        return paths

    def newly_ignored(self) -> list[str]:
        return sorted(path for path, runs in self._runs_in_a_row.items() if runs == _MOST_IN_A_ROW)


def _next_changes(batches: Iterator[_Batch], inputs: RecordedInputs, before: set[Reading]) -> set[str]:
    """Wait until a file in the watched folders changes, or a recorded input anywhere."""
    while True:
        for batch in itertools.islice(batches, _BATCHES_PER_POLL):
            if paths := _lasting_changes(batch, 0):
                return paths
        if paths := {each.path for each in inputs.read() - before}:
            return paths


def _lasting_changes(batch: _Batch, since_ns: int) -> set[str]:
    """Return the changed paths, except temporary files and those that a test changed and that were put back."""
    added = {path for change, path in batch if change == watchfiles.Change.added}

    def has_lasted(path: str) -> bool:
        try:
            return os.lstat(path).st_mtime_ns >= since_ns
        except OSError:
            return path not in added

    return {path for _, path in batch if has_lasted(path)}


def _is_source(root: Path, written: Sequence[Path]) -> Callable[[watchfiles.Change, str], bool]:
    usual = watchfiles.DefaultFilter()

    def is_source(change: watchfiles.Change, path: str) -> bool:
        if not usual(change, path) or path.endswith(".partial") or os.path.isdir(path) or is_our_link(path):
            return False
        around = (folder for folder in Path(path).parents if root in folder.parents)
        return not any(is_within(path, each) for each in written) and not any(map(is_generated_folder, around))

    return is_source
