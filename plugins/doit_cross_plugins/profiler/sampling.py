"""Running a program under perf or simpleperf, and reading the stacks that they print.

Both name the functions on the device, where the system's libraries are. So this host needs neither.
"""

import io
import itertools
import posixpath
import re
import shlex
from collections import Counter
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from doit_cross.api import RESULTS, Failed, Program, Target, Unavailable, install_advice
from doit_cross_plugins.profiler import Profiler

Stacks = Counter[tuple[str, ...]]
"""The number of samples of each stack. It begins with the thread's name, and ends with the running function."""

# simpleperf does not pass on the program's exit status, so a shell notes it.
_SCRIPT = """\
out=$1; shift
tool=$(PATH=/data/local/tmp:$PATH; command -v {tool}) || exit 0
: >"$out/found"
"$tool" record {record} -o "$out/data" sh -c '"$@"; echo $? $$ >"$0/status"' "$out" "$@"
[ -s "$out/status" ] && "$tool" {show} -i "$out/data" >"$out/part" && mv "$out/part" "$out/samples"
rm -f "$out/data" "$out/part"
"""
_PERF_HEADER = re.compile(r"(.*?) +(-?\d+) *")
_PERF_FRAME = re.compile(r"\t *[0-9a-f]+ (.*?) \(([/\[].*)\)")
_STARTER = re.compile(r"agent-[0-9a-f]{9,}")
"""The name that the process has on a phone or board, until it has become the program."""
_NO_NAME = re.compile(r"\[?unknown\]?|.*\[\+[0-9a-f]+\]")


class Sample(NamedTuple):
    """One sample, with its functions from the innermost outwards."""

    thread: str
    thread_id: str
    functions: list[str]


def sample(plugin: Profiler, variant: Target, program: Program) -> Stacks:
    """Run the program once, and return its stacks."""
    is_android, frequency = variant.os == "android", str(plugin.frequency)
    record = ["-e", plugin.event, "--call-graph", plugin.call_graph_for(variant)]
    if is_android:
        tool, show = "simpleperf", "report-sample --show-callchain"
        record += ("-f", frequency)
    else:
        tool, show = "perf", "script --no-inline -F comm,tid,ip,sym,dso"
        record += ("-F", frequency, "--no-buildid-cache")  # which would keep a copy of each binary in ~/.debug
    script = _SCRIPT.format(tool=tool, record=shlex.join(record), show=show)
    measured = program.run(wrapper=("sh", "-c", script, "sh", RESULTS))
    files, said = measured.results, "".join(f"\n| {line}" for line in measured.output.splitlines()[-15:])
    if "found" not in files:
        raise Unavailable(f"{program.device} has no {tool}", _how_to_get(tool, program.device))
    if "samples" not in files:
        allow = "adb shell setprop security.perf_harden 0" if is_android else "sysctl kernel.perf_event_paranoid=2"
        remedy = f"if it was not allowed to, run `{allow}`; else check [plugins.profiler]"
        raise Unavailable(f"{tool} could not sample {program.name} on {program.device}{said}", remedy)
    status, shell = files["status"].decode().split()
    if status != "0":
        raise Failed(f"{program.name} exited with {status} on {program.device}{said}")
    lines = (line.rstrip("\n") for line in io.TextIOWrapper(io.BytesIO(files["samples"]), "utf-8", "replace"))
    samples = read_simpleperf(lines) if is_android else read_perf(lines)
    own = (each for each in samples if each.thread_id != shell and not _STARTER.fullmatch(each.thread))
    stacks = Counter((each.thread, *each.functions[::-1]) for each in own)
    if not stacks:
        raise Unavailable(f"{program.name} ended before {tool} took a sample", "give it more work, after --")
    return stacks


def read_perf(lines: Iterable[str]) -> Iterator[Sample]:
    """Read the output of `perf script`."""
    current = None
    for line in lines:
        if current and (frame := _PERF_FRAME.fullmatch(line)):
            current.functions.append(_function(*frame.groups()))
        elif not line.startswith("\t") and (header := _PERF_HEADER.fullmatch(line)):
            if current:
                yield current
            current = Sample(header[1].strip(), header[2], [])
    if current:
        yield current


def read_simpleperf(lines: Iterable[str]) -> Iterator[Sample]:
    """Read the output of `simpleperf report-sample`."""
    fields: dict[str, str] = {}
    functions: list[str] = []
    for line in itertools.chain(lines, ["sample:"]):
        key, _, value = line.strip().partition(": ")
        if line == "sample:":
            if functions:
                yield Sample(posixpath.basename(fields.get("thread_name", "?")), fields.get("thread_id", ""), functions)
            fields, functions = {}, []
        elif key == "symbol":
            functions.append(_function(value, fields.get("file", "")))
        else:
            fields[key] = value


def _function(symbol: str, file: str) -> str:
    """Return a symbol without its version. Code that has none goes by the name of its file."""
    return (
        f"[{posixpath.basename(file).strip('[]')}]"
        if _NO_NAME.fullmatch(symbol)
        else re.sub(r"@@?[A-Z][\w.]*$", "", symbol)
    )


def _how_to_get(tool: str, device: str) -> str:
    if tool == "simpleperf":
        return "push the NDK's, from its simpleperf/bin/android/, to /data/local/tmp"
    return install_advice("linux-perf") if device == "local" else "install it there; Debian calls it linux-perf"
