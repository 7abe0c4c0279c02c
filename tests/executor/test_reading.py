"""The parsers: CMake's regular expressions, a test's output, traces, and paths in words."""

import os
import subprocess
import tracemalloc
from types import SimpleNamespace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from doit_cross.api import Additions, Evidence
from doit_cross.cmake.ctest_environment import parse_change
from doit_cross.cmake.ctest_regex import compiled
from doit_cross.devices.base import ProcessExit
from doit_cross.executor import output as output_module
from doit_cross.executor.discovery.spec import PassCriteria
from doit_cross.executor.inputs.path_map import PathMapper
from doit_cross.executor.output import Output
from doit_cross.executor.verdict import judge
from doit_cross.model.errors import Failed
from doit_cross.observe.strace import strace_events
from doit_cross.observe.watcher import STRACE_OPTIONS
from support.cli import need

PIECES = ["a", "b", "d", ".", ".*", "a+", "b?", "^", "$", "|", "(a|b)", "[ab]", "[^a]", "[]a]", "[a-c-]", "[\\d]"]
patterns = st.lists(st.sampled_from([*PIECES, "\\d", "\\.", "{2}", "\n"]), min_size=1, max_size=5).map("".join)
texts = st.text("abd.{2}]\\\n-", max_size=8)


def read(tmp_path, rules, *pieces):
    output = Output(tmp_path / "log", rules)
    for piece in pieces:
        output(piece)
    output.close()
    return output


@settings(max_examples=15)
@given(st.lists(st.tuples(patterns, texts), min_size=40, max_size=40))
def test_regular_expressions_mean_what_cmake_means(tmp_path_factory, cases):
    need("cmake")
    script = tmp_path_factory.mktemp("regex") / "ask.cmake"
    question = 'set(p [=[\n{}]=])\nset(t [=[\n{}]=])\nif(t MATCHES "${{p}}")\nmessage(1)\nelse()\nmessage(0)\nendif()\n'
    script.write_text("".join(question.format(*case) for case in cases))
    answers = subprocess.run(["cmake", "-P", script], capture_output=True, text=True, check=True).stderr.split()
    for (pattern, text), answer in zip(cases, answers, strict=True):
        assert bool(compiled(pattern).search(text.encode())) == (answer == "1"), (pattern, text)


@given(st.text(max_size=12))
def test_any_pattern_can_be_searched_for(tmp_path_factory, pattern):
    output = read(tmp_path_factory.getbasetemp(), PassCriteria(must_match=(pattern,)), b"text\n")
    assert output.cmake[pattern].found == bool(compiled(pattern).search(b"text\n"))


@given(patterns, st.lists(texts, max_size=30))
def test_windows_find_what_a_whole_search_would(tmp_path_factory, pattern, lines):
    pieces = [f"{line}\n".encode() for line in lines]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(output_module, "WINDOW", 64)
        output = read(tmp_path_factory.getbasetemp(), PassCriteria(must_match=(pattern,)), *pieces)
    assert output.cmake[pattern].found == bool(compiled(pattern).search(b"".join(pieces)))


def test_memory_does_not_grow_with_output(tmp_path):
    block = (b"x" * 63 + b"\n") * (1 << 14)
    tracemalloc.start()
    output = read(tmp_path, PassCriteria(must_not_match=("first.*last", "^x")), b"first\n", *[block] * 64, b"last")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert [search.found for search in output.cmake.values()] == [True, False]
    assert peak < 24 << 20 < (tmp_path / "log").stat().st_size


@given(st.integers(1, 50))
def test_gtest_cases_are_read_however_the_output_is_cut(tmp_path_factory, size):
    text = (
        b"[ RUN      ] A.b\r\nnoise\xff[       OK ] A.b (12 ms)\r\n"
        b"[ RUN      ] P/A.c/0\n[  FAILED  ] P/A.c/0, where GetParam() = 4 (0 ms)\n"
        b"[ RUN      ] A.d\n[  SKIPPED ] A.d (0 ms)\n[  FAILED  ] P/A.c/0\n[ RUN      ] A.crashes\n"
    )
    output = read(
        tmp_path_factory.getbasetemp(), PassCriteria(), *(text[at : at + size] for at in range(0, len(text), size))
    )
    expected = [("A.b", "passed"), ("P/A.c/0", "failed"), ("A.d", "skipped"), ("A.crashes", "failed")]
    assert [(case.name, case.status) for case in output.cases] == expected


@pytest.mark.parametrize(
    ("text", "status", "backend"),
    [(b"on Mali G78\n", "passed", "opencl Mali G78"), (b"", "failed", ""), (b"on Mali\nCPU now\n", "failed", "")],
)
def test_a_pass_needs_evidence_of_the_accelerator(tmp_path, text, status, backend):
    rules = PassCriteria(evidence=(Evidence(backend="opencl", pattern="on (.*)", fallback="CPU"),))
    verdict = judge(rules, ProcessExit(code=0), read(tmp_path, rules, text))
    assert (verdict.status, verdict.backend) == (status, backend)


@settings(max_examples=15)
@given(st.text(st.sampled_from('a é"\\<>,)=\n\udcff'), min_size=1, max_size=8))
def test_a_real_trace_gives_the_real_paths(tmp_path_factory, name):
    need("strace")
    root = tmp_path_factory.mktemp("trace")
    (folder := root / name).mkdir()
    (folder / name).touch()
    script = 'cd "$1"; cat "$1" >"new $1" & test -e "no $1"; wait; cat "new $1"; echo *'
    subprocess.run(["strace", *STRACE_OPTIONS, root / "t", "sh", "-c", script, "sh", name], cwd=root, check=True)
    with (root / "t").open("rb") as lines:
        events = {(letter, os.path.normpath(path)) for letter, path in strace_events(lines, str(root))}
    new = f"{folder}/new {name}"
    inside = {(letter, path) for letter, path in events if path.startswith(str(folder)) and letter in "RWLM"}
    assert inside == {
        ("R", str(folder / name)),
        ("W", new),
        ("R", new),
        ("L", str(folder)),
        ("M", f"{folder}/no {name}"),
    }


@given(st.lists(st.sampled_from([b"1 ", b"openat(", b'"a', b"\\", b"\\x", b'"', b", ", b"3</", b">", b") = ", b"\n"])))
def test_a_damaged_trace_is_never_taken_for_a_whole_one(parts):
    assert "X" not in dict(strace_events(b"".join(parts).split(b"\n"), "/"))


@pytest.fixture(scope="module")
def places(tmp_path_factory):
    top = tmp_path_factory.mktemp("places")
    for name in ("my project/data/a b,c.txt", "my project/data/d", "my project2/d", "far/model"):
        (top / name).parent.mkdir(parents=True, exist_ok=True)
        (top / name).touch()
    root = top / "my project"
    return top, PathMapper(
        SimpleNamespace(root=root, source=root, folder=root / "build", additions=Additions(), archived=None)
    )


@pytest.mark.parametrize(
    ("word", "expected"),
    [
        ("--in=ROOT/data/a b,c.txt", "--in=/box/hostROOT/data/a b,c.txt"),
        ("ROOT/data/d:ROOT/data/:/system/lib", "/box/hostROOT/data/d:/box/hostROOT/data/:/system/lib"),
        ("xml:ROOT/data/new/out.xml", "xml:/box/hostROOT/data/new/out.xml"),
        ("ROOT/new;ROOT/data/d", "/box/hostROOT/new;/box/hostROOT/data/d"),
        ("-IROOT", "-I/box/hostROOT"),
        ("ROOT/../far/model", "/box/hostTOP/far/model"),
        ("ROOT2/d", "/box/hostROOT2/d"),
        ("/tmp/no-such-output.txt", "/box/host/tmp/no-such-output.txt"),
        *((word, word) for word in ("/", "/tmp", "/dev/null", "/usr/lib", "/no/such", "http://a/b", "a/b", "data/d")),
    ],
)
def test_host_paths_are_rewritten(places, word, expected):
    top, places = places
    word, expected = (each.replace("ROOT", "TOP/my project").replace("TOP", str(top)) for each in (word, expected))
    found = places.references(word, f"{top}/my project")
    assert places.rewritten(word, found, "/box") == expected


@given(st.lists(st.sampled_from(["ROOT", "/data", "/d", "/..", "/", " ", ":", "=", ",", "x", "\0", "é"]), max_size=8))
def test_mentions_are_apart_and_exist(places, parts):
    top, places = places
    found = places.references("".join(parts).replace("ROOT", f"{top}/my project"), str(top))
    assert all(os.path.exists(each.path) for each in found)
    assert all(one.end <= other.start for one, other in zip(found, found[1:], strict=False))  # noqa: RUF007


def test_a_misspelt_modification_is_named():
    with pytest.raises(Failed, match="did you mean path_list_append"):
        parse_change("A=pathlist_append:x")
