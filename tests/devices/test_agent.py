"""The agent by itself, built for this host with ASan and UBSan. Any report from those fails the test."""

import contextlib
import hashlib
import os
import random
import signal
import socket
import subprocess
import time
import zlib
from pathlib import Path

import pytest

from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.agent_source import SOURCE_FOLDER
from doit_cross.devices.remote.connection import Connection, RequestFailed
from doit_cross.model.errors import DeviceLost
from doit_cross.transports import protocol
from doit_cross.transports.channel import Channel, Liveness
from doit_cross.transports.protocol import ReplyKind, encode
from doit_cross.transports.protocol import RequestKind as Kind
from doit_cross.transports.shell import read_until
from support.cli import need
from support.devices import wait_until

MB = 1 << 20


@pytest.fixture(scope="module")
def program(tmp_path_factory):
    need("gcc")
    path = tmp_path_factory.mktemp("agent") / "agent"
    sanitizers = ["-fsanitize=address,undefined", "-fno-sanitize-recover=all"]
    subprocess.run(["gcc", "-std=gnu11", "-g", *sanitizers, "-o", path, *SOURCE_FOLDER.glob("*.c")], check=True)
    return path


class Agent(contextlib.AbstractContextManager):
    """A running agent that holds the lease of `folder`."""

    def __init__(self, program, folder, *, env=None, silence_ms=60_000):
        self.folder, self._errors = folder, folder.with_name("errors")
        ours, theirs = socket.socketpair()
        with theirs, self._errors.open("ab") as errors:
            self.process = subprocess.Popen(
                [program, "serve", folder], stdin=theirs, stdout=theirs, stderr=errors, env=env
            )
        channel = Channel(ours, Liveness("the agent", 60))
        assert read_until(channel, protocol.GREETING)[0]
        self.connection = Connection(channel)
        self.call = self.connection.call
        ((self.has_lease, self.holder),) = self.call(Kind.LEASE, "the first", silence_ms).result("nt")
        if self.has_lease:
            self.call(Kind.MKDIR, "scratch").result()

    def __exit__(self, *_):
        self.connection.close()
        self.process.wait(60)
        assert self._errors.read_text() == ""

    def upload(self, path, *instructions, md5=None):
        self.connection.send(b"".join([encode(Kind.BEGIN, md5 is not None), *instructions]))
        self.call(Kind.COMMIT, path, 0o644, 0, md5 or b"").result(file_requests.STATUS)
        return (self.folder / path).read_bytes()

    def start(self, script, flags=0):
        return self.call(Kind.RUN, flags, 0, 0, str(self.folder), 0, 3, "sh", "-c", script)


def next_reply(call):
    since = time.monotonic()
    return wait_until(lambda: call.next_reply(since))


def replies_to(call):
    """Return the bodies of its remaining frames, joined by kind."""
    bodies = dict.fromkeys(ReplyKind, b"")
    while True:
        kind, body = next_reply(call)
        bodies[kind] += body
        if kind == ReplyKind.DONE:
            return bodies


def is_alive(pid):
    with contextlib.suppress(OSError):
        return " Z " not in Path(f"/proc/{pid}/stat").read_text()
    return False


@pytest.fixture
def agent(program, tmp_path):
    with Agent(program, tmp_path / "ours") as running:
        yield running


def test_the_three_streams_stay_apart_and_are_live(agent):
    run = agent.start(
        "read -r line; echo out $line; read -r line; echo err $line >&2; wc -c; exit 3", protocol.RUN_STDIN
    )
    agent.call(Kind.STDIN, run.id, b"one\n").result()
    assert next_reply(run) == (ReplyKind.STDOUT, b"out one\n")
    for data in (b"two\n", bytes(MB), b""):
        agent.call(Kind.STDIN, run.id, data).result()
    bodies = replies_to(run)
    assert (bodies[ReplyKind.STDOUT], bodies[ReplyKind.STDERR]) == (b"%d\n" % MB, b"err two\n")
    assert protocol.decode(bodies[ReplyKind.EXITED], "nnnnnnb")[0][1] == 3 << 8


def test_time_and_peak_memory_are_the_programs(agent):
    def report(script):
        return protocol.decode(replies_to(agent.start(script))[ReplyKind.EXITED], "nnnnnnb")[0][3:5]

    microseconds, small_kb = report("sleep 0.2")
    assert microseconds >= 200_000
    assert small_kb < 100 << 10 <= report("exec dd if=/dev/zero of=/dev/null bs=100M count=1")[1]


def test_output_waits_until_the_host_has_consumed_it(agent):
    run, count = agent.start("yes"), 0
    while count < MB:
        count += len(next_reply(run)[1])
    for _ in range(20):
        agent.connection.ping()
    assert run.replies.empty()
    agent.connection.send(encode(Kind.CONSUMED, run.id, count))
    assert next_reply(run)[0] == ReplyKind.STDOUT
    agent.call(Kind.KILL, run.id).result()
    assert protocol.decode(replies_to(run)[ReplyKind.EXITED], "nnnnnnb")[0][1] == signal.SIGKILL


@pytest.mark.parametrize("end", ["the stream closes", "the agent is killed"])
def test_what_it_started_ends_with_it(agent, end):
    run = agent.start("trap '' HUP TERM; sleep 98766 & child=$!; env -i setsid sleep 98767 & echo $$ $child $!; wait")
    pids = next_reply(run)[1].decode().split()
    assert all(map(is_alive, pids))
    agent.connection.close() if end == "the stream closes" else agent.process.kill()
    wait_until(lambda: not any(map(is_alive, pids)))


def test_a_silent_host_loses_the_lease_only_once_another_wants_it(program, tmp_path):
    with Agent(program, tmp_path / "ours", silence_ms=1000) as first:
        time.sleep(1.3)
        assert first.connection.ping().has_lease
        with Agent(program, tmp_path / "ours") as second:
            assert (second.has_lease, second.holder) == (False, "the first")
            with pytest.raises(RequestFailed):
                second.call(Kind.REMOVE, "scratch").result()
            wait_until(lambda: second.call(Kind.LEASE, "the second", 60_000).result("nt")[0][0])
        with pytest.raises(DeviceLost):
            first.connection.ping()


def test_md5_is_right_at_every_padding(agent):
    for size in (*range(130), MB + 1):
        (agent.folder / "file").write_bytes(content := random.Random(size).randbytes(size))
        assert file_requests.md5_of(agent.connection, "file") == hashlib.md5(content).digest()


def deflated(content, level=1, strategy=zlib.Z_DEFAULT_STRATEGY):
    packer = zlib.compressobj(level, wbits=-15, strategy=strategy)
    return packer.compress(content) + packer.flush()


@pytest.mark.parametrize(("level", "strategy"), [(0, 0), (1, 0), (9, 0), (6, zlib.Z_FIXED), (6, zlib.Z_RLE)])
def test_it_inflates_what_zlib_deflates(agent, program, level, strategy):
    far_repeats = random.Random(0).randbytes(32_000) * 3
    for content in (b"", b"a", bytes(protocol.CHUNK_SIZE), far_repeats, program.read_bytes()[: protocol.CHUNK_SIZE]):
        assert agent.upload("file", encode(Kind.INFLATE, deflated(content, level, strategy))) == content


def test_a_file_is_made_from_copies_and_insertions_and_kept_only_if_it_is_right(agent):
    (agent.folder / "old").write_bytes(b"0123456789")
    recipe = encode(Kind.COPY, "old", 7, 3), encode(Kind.INSERT, b"new"), encode(Kind.COPY, "old", 1, 2)
    right = hashlib.md5(b"789new12").digest()
    assert agent.upload("file", *recipe, md5=right) == b"789new12"
    too_long = encode(Kind.INFLATE, deflated(bytes(protocol.CHUNK_SIZE + 1)))
    for instructions, md5 in ((recipe[:2], right), ([encode(Kind.COPY, "absent", 0, 1)], None), ([too_long], None)):
        with pytest.raises(RequestFailed) as caught:
            agent.upload("file", *instructions, md5=md5)
        assert caught.value.errno == protocol.EBADMSG
    assert (agent.folder / "file").read_bytes() == b"789new12"
    assert os.listdir(agent.folder / "scratch") == []


def test_it_changes_nothing_outside_its_folder(agent, tmp_path):
    (tmp_path / "theirs").write_text("kept")
    for path in ("../theirs", str(tmp_path / "theirs"), "scratch/../../theirs", "scratch/..", ".", "", "scratch\0"):
        with pytest.raises(RequestFailed, match="Protocol error"):
            agent.call(Kind.REMOVE, path).result()
    (agent.folder / "link").symlink_to(tmp_path)
    agent.call(Kind.REMOVE, "link").result()
    assert (tmp_path / "theirs").read_text() == "kept"


def test_a_long_listing_comes_in_parts(agent):
    names = {f"{number:0200}" for number in range(2000)}
    for name in names:
        (agent.folder / "scratch" / name).touch()
    assert file_requests.listing(agent.connection, "scratch").keys() == {"", *names}


# Damage cannot turn one of these into a real program or a path outside the folder: none has a slash at its start, and
# the agent's PATH is an empty folder.
WELL_FORMED = {
    Kind.DESCRIBE: ["scratch/u*"],
    Kind.PING: [],
    Kind.LEASE: ["holder", 60_000],
    Kind.STAT: ["a", "a/b"],
    Kind.LIST: ["a", protocol.LIST_SHALLOW],
    Kind.HASH: ["file"],
    Kind.READ: ["file", 1],
    Kind.REMOVE: ["a/copy", "a/link"],
    Kind.MKDIR: ["a", "a/b"],
    Kind.PLACE: ["file", "a/copy", 0, 0o644, 0, 0, "file", "a/link", 1, 0, 0, 0],
    Kind.BEGIN: [0],
    Kind.INSERT: [b"some bytes"],
    Kind.INFLATE: [deflated(" ".join(f"word{number**3 % 97}" for number in range(200)).encode())],
    Kind.COPY: ["file", 2, 5],
    Kind.COMMIT: ["file", 0o644, 0, bytes(16)],
    Kind.RUN: [protocol.RUN_STDIN, 0, 1, "no-such-folder", 1, 2, "3 0 0 &1", "no-such-program", "argument", "A=b", "C"],
    Kind.EXAMINE: ["/", "file"],
    Kind.READ_LINK: ["a/link", "file"],
    Kind.STDIN: [1, b"input"],
    Kind.CONSUMED: [1, 10],
    Kind.KILL: [1],
    Kind.XOR: ["file", 1, deflated(b"bits")],
    Kind.SIGNAL: [1, 15],
    Kind.ANSWER: [b"asker", b"answer"],
    Kind.WATCH: [0, "a", "file"],
    Kind.CHANGES: [0],
}


def damaged(dice, body):
    body = bytearray(body)
    for _ in range(dice.choice([0, 1, 1, 2, 5])):
        at, byte = dice.randrange(len(body) + 1), dice.choice([0, 1, 255, ord("."), dice.randrange(48, 256)])
        body[at : at + dice.choice([0, 1, 1, 1, 1, 4, len(body)])] = bytes([byte]) * dice.choice([0, 1, 1, 1, 1, 4])
    return bytes(body)


@pytest.mark.parametrize("seed", range(3))
def test_no_request_however_damaged_harms_it(program, tmp_path, seed):
    dice, outcomes = random.Random(seed), {"done": 0, "malformed": 0, "failed": 0}
    (tmp_path / "empty").mkdir()
    with Agent(program, tmp_path / "ours", env={"PATH": str(tmp_path / "empty")}) as agent:
        for _ in range(40):
            calls = []
            for kind in dice.choices(list(WELL_FORMED), k=100):
                body = damaged(dice, encode(kind, *WELL_FORMED[kind])[protocol.HEADER.size :])
                calls.append(agent.connection.prepare(kind))
                sent_as = kind if dice.random() < 0.9 else dice.choice([0, 255, *range(Kind.STAT, Kind.KILL + 2)])
                agent.connection.send(protocol.HEADER.pack(len(body), calls[-1].id, sent_as) + body)
            assert agent.call(Kind.LEASE, "holder", 60_000).result("nt")[0][0]
            for call in (call for call in calls if not call.replies.empty()):
                try:
                    next_reply(call)
                    outcomes["done"] += 1
                except RequestFailed as error:
                    outcomes["malformed" if "Protocol error" in error.cause else "failed"] += 1
        assert agent.process.poll() is None
    assert min(outcomes.values()) > 50, outcomes
    assert sorted(os.listdir(tmp_path)) == ["empty", "errors", "ours"]


def test_a_frame_that_is_too_large_ends_it(agent):
    agent.connection.send(protocol.HEADER.pack(protocol.MAX_BODY_SIZE + 1, 1, Kind.PING))
    assert agent.process.wait(60) == 1
