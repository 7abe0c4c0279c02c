"""What we read from devices, and what we compute for them, on any input."""

import os
import re
import struct
import subprocess
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st
from msgspec.structs import replace

from doit_cross.devices.matching import program_incompatibility
from doit_cross.devices.remote import delta
from doit_cross.devices.remote.agent_source import SOURCE_FOLDER
from doit_cross.devices.symbols import symbolise, without_dump
from doit_cross.elf import strip_debug
from doit_cross.elf.binary import Binary
from doit_cross.model.device import DeviceInfo
from doit_cross.transports import description, protocol
from doit_cross.transports.adb import Packets
from doit_cross.transports.channel import Liveness
from doit_cross.transports.shell import Reply, Sentinel
from support.cli import need

PHONE = DeviceInfo(
    name="adb:phone",
    kind="adb",
    identity="",
    machine="aarch64",
    abis=("arm64-v8a",),
    api_level=28,
    cpu_features=frozenset({"asimd"}),
    interpreters=("/system/bin/linker64",),
)
BOARD = DeviceInfo(
    name="ssh:board", kind="ssh", identity="", machine="aarch64", interpreters=("/lib/ld-linux-aarch64.so.1",)
)
ANDROID = Binary(machine="EM_AARCH64", bits=64, type="ET_DYN", interpreter="/system/bin/linker64", android_api=24)
LINUX = Binary(machine="EM_AARCH64", bits=64, type="ET_DYN", interpreter="/lib/ld-linux-aarch64.so.1")
HARD_FLOAT = Binary(machine="EM_ARM", bits=32, type="ET_DYN", interpreter="/lib/ld-linux-armhf.so.3")


@pytest.mark.parametrize(
    ("device", "program", "features", "named"),
    [
        (PHONE, ANDROID, ["asimd"], []),
        (PHONE, replace(LINUX, interpreter=""), [], []),
        (BOARD, LINUX, ["cannot-be-read"], []),
        (replace(BOARD, interpreters=(HARD_FLOAT.interpreter,)), HARD_FLOAT, [], []),
        (replace(BOARD, abis=("x86_64",)), LINUX, [], []),
        (PHONE, replace(ANDROID, android_api=29), [], ["29", "28"]),
        (PHONE, ANDROID, ["i8mm"], ["i8mm", "asimd"]),
        (PHONE, replace(ANDROID, machine="EM_X86_64"), [], ["x86_64", "arm64-v8a"]),
        (PHONE, replace(HARD_FLOAT, interpreter="/system/bin/linker"), [], ["armeabi-v7a", "arm64-v8a"]),
        (PHONE, LINUX, [], [LINUX.interpreter, "linker64"]),
        (BOARD, ANDROID, [], ["linker64", LINUX.interpreter]),
        (BOARD, HARD_FLOAT, [], ["armhf", "aarch64"]),
        (BOARD, replace(HARD_FLOAT, interpreter=""), [], ["armeabi-v7a", "aarch64"]),
    ],
)
def test_a_mismatch_names_both_sides(device, program, features, named):
    why = program_incompatibility(device, program, features)
    assert bool(why) == bool(named)
    assert all(word in why for word in named)


def test_a_cpu_has_only_what_every_core_has():
    assert description.cpu_features("Features\t: fp sve\nprocessor: 1\nFeatures\t: fp\n") == {"fp"}
    assert "neon" in description.cpu_features("Features : asimd")
    assert description.cpu_features("processor: 0") is None


def cut(data, size):
    return [data[start : start + size] for start in range(0, len(data), size)]


@given(st.lists(st.tuples(st.sampled_from([1, 2, 5]), st.binary())), st.integers(1, 20))
def test_packets_give_their_output_however_they_are_cut(packets, size):
    stream = b"".join(struct.pack("<BI", kind, len(body)) + body for kind, body in [*packets, (3, b"\0")])
    reader = Packets()
    assert b"".join(map(reader.unwrap, cut(stream, size))) == b"".join(body for kind, body in packets if kind != 5)
    assert reader.ended


@given(st.data(), st.integers(1, 40))
def test_the_sentinel_is_found_however_it_is_cut(data, size):
    sentinel = Sentinel()
    line = sentinel.after("").rpartition("echo ")[2].replace('"', "").replace("$?", "17").encode() + b"\n"
    near_misses = st.integers(0, 25).map(lambda length: line[:length] + b" ")
    text = b"".join(data.draw(st.lists(st.binary() | st.just(b"<") | near_misses))).replace(b"\r", b"")
    channel = SimpleNamespace(liveness=Liveness("adb:x", 60), receive=iter(cut(text + line, size)).__next__)
    assert sentinel.read(channel) == Reply(17, os.fsdecode(text))


@given(
    st.lists(st.lists(st.tuples(st.binary().map(os.fsdecode), st.integers(0, 2**64 - 1), st.binary()))),
    st.integers(1, 40),
)
def test_frames_keep_any_name_however_they_are_cut(frames, size):
    stream = b"".join(protocol.encode(1, *(field for row in rows for field in row), request_id=7) for rows in frames)
    reader = protocol.FrameReader()
    found = [frame for part in cut(stream, size) for frame in reader.feed(part)]
    assert [list(map(tuple, protocol.decode(body, "tnb"))) for _, _, body in found] == frames


def test_a_reply_that_is_cut_short_is_refused():
    body = protocol.encode(1, "name", 1, b"bytes")[protocol.HEADER.size :]
    for size in range(1, len(body)):
        with pytest.raises(ValueError):
            protocol.decode(body[:size], "tnb")


@pytest.mark.parametrize(("prefix", "kinds"), [("REQUEST", protocol.RequestKind), ("REPLY", protocol.ReplyKind)])
def test_the_host_and_the_agent_number_their_frames_alike(prefix, kinds):
    names = re.findall(rf"(?m)^    {prefix}_(?!KINDS)(\w+)", (SOURCE_FOLDER / "protocol.h").read_text())
    assert {name: number for number, name in enumerate(names, start=1)} == {kind.name: kind for kind in kinds}


@given(st.lists(st.text() | st.sampled_from(["\n--doit-cross--\n", "[ro.build.version.sdk]: [", "]\n", "Features:"])))
def test_any_answer_is_a_description_and_any_log_is_kept(parts):
    text = "".join(parts)
    assert description.parse_probe("adb:x", text).identity
    assert symbolise(text, {}.get) == text


@given(
    st.randoms(use_true_random=True),
    st.lists(st.tuples(st.integers(0, 700), st.integers(0, 40), st.binary(max_size=40)), max_size=3),
)
def test_pieces_make_the_new_version(tmp_path_factory, random, edits):
    path = tmp_path_factory.getbasetemp() / "versions"

    def version(content):
        path.write_bytes(content)
        starts = range(0, len(content), delta.BLOCK)
        return delta.Blocks("", len(content), [delta.block_hash(content[at : at + delta.BLOCK]) for at in starts])

    new = old = random.randbytes(random.randrange(600, 700))
    for start, size, inserted in edits:
        new = new[:start] + inserted + new[start + size :]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(delta, "BLOCK", 16)
        earlier = version(old)
        pieces = delta.pieces(path, version(new), earlier)
    assert pieces or len(edits) > 1
    assert (
        not pieces or b"".join((old if piece.is_old else new)[piece.start :][: piece.size] for piece in pieces) == new
    )


@given(st.lists(st.tuples(st.integers(-2400, 700), st.integers(0, 255)), max_size=4))
def test_a_damaged_program_is_sent_as_it_is(arm_program, damage):
    content, path = bytearray(arm_program.read_bytes()), arm_program.with_name("damaged")
    for place, byte in damage:
        content[place] = byte
    path.write_bytes(content + b"a payload")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strip_debug, "WORTH_IT", 0)
        assert not strip_debug.strip_debug(path, path.with_suffix(".stripped"))


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_a_frames_source_is_named_from_the_projects_root(tmp_path, compiler):
    need(compiler, "llvm-addr2line")
    (tmp_path / "my src").mkdir()
    (tmp_path / "build/a b").mkdir(parents=True)
    (tmp_path / "my src/t.c").write_text("\nint culprit(int *p) { return *p; }")
    argv = [
        compiler,
        "-g",
        "-shared",
        f"-fdebug-prefix-map={tmp_path}=.",
        tmp_path / "my src/t.c",
        "-o",
        tmp_path / "t",
    ]
    subprocess.run(argv, cwd=tmp_path / "build/a b", check=True)
    symbols = subprocess.run(["nm", tmp_path / "t"], capture_output=True, text=True, check=True).stdout
    frame = f"    #00 pc {re.search(r'([0-9a-f]+) T culprit', symbols)[1]}  /data/t"
    assert symbolise(frame, {"/data/t": str(tmp_path / "t")}.get) == f"{frame}\n        culprit at my src/t.c:2"
    named = "    #1 0x55 in operator/(A, A) {}:3:9"
    assert symbolise(named.format("build/host/./src/t.c"), {}.get) == named.format("src/t.c")
    assert symbolise(outside := named.format(f"{tmp_path}/./my src/t.c"), {}.get) == outside


def test_the_devices_log_loses_only_the_dump_that_is_shown_already():
    lines = [
        "01-01 01:46:05.266   214   214 I app     : starting",
        "01-01 01:46:06.746   217   217 F DEBUG   : Build fingerprint: 'x'",
        "01-01 01:46:06.760   217   217 F DEBUG   : pid: 214, tid: 214, name: t",
        "01-01 01:46:06.770   217   217 I crash_dump64: done",
        "01-01 01:46:07.760   230   230 F DEBUG   : pid: 2140, tid: 2140, name: child",
    ]
    assert without_dump("\n".join(lines), "ABI: 'arm64'\npid: 214, tid: 214").split("\n") == [lines[0], *lines[3:]]
    assert without_dump("\n".join(lines), "").split("\n") == lines
