"""The passes that a team shares, through `[results] remote`.

The tests of one project, variant and kind of device are spread over a few buckets, so that all can be fetched at once.
A bucket is a MessagePack map from a test's name to its runs, as compressed JSON.
"""

import hashlib
import multiprocessing
import os
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from doit_cross.config.resolved import Build
from doit_cross.executor.cache.remote import LARGEST_VALUE, Remote, in_threads, open_remote
from doit_cross.executor.cache.runs import TestRun, has_failed, with_run
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.discovery.test_list import TestList
from doit_cross.observe.inputs import ENVIRONMENT, VARIABLE
from doit_cross.state.digests import ABSENT
from doit_cross.state.session import Session
from doit_cross.state.store import FORMAT
from doit_cross.system.secrets import is_secret_variable, redact

_BUCKETS = 64
_LARGEST_RUNS = 32 << 20
_MOST_WRITES = 3
Bucket = dict[bytes, bytes]
T = TypeVar("T")


class SharedPasses:
    """A session service. Whatever goes wrong with a store, it is noted once and then left alone."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._remotes: dict[str, Remote] = {}
        self._down: set[str] = set()
        self._buckets: dict[str, Bucket] = {}
        self._lock = threading.Lock()

    def find(self, test_list: TestList, name: str, identity: str) -> list[TestRun]:
        """Return a test's shared passes and failures, newest first."""
        build, key = test_list.build, _key(test_list, identity, _index(name))
        with self._lock:
            if key not in self._buckets:
                # After an edit, one bucket is often all that is needed.
                keys = [_key(test_list, identity, index) for index in range(_BUCKETS)]
                missing = [each for each in keys if each not in self._buckets]
                wanted = missing if len(missing) < _BUCKETS else [key]
                found = self._with_remote(build, lambda remote: self._get(build, remote, wanted))
                self._buckets |= found or {each: {} for each in keys}
        runs = self._runs(build, self._buckets[key].get(os.fsencode(name)))
        source = redact(build.settings.results.remote)
        return [replace(run, source=source, has_log=False) for run in reversed(runs)]

    def add(self, test_list: TestList, runs: Mapping[str, TestRun]) -> list[str]:
        """Share passes and failures. Return the tests that the store knows to have ended otherwise on these inputs."""
        build, waiting = test_list.build, defaultdict[str, dict[str, TestRun]](dict)
        for name, run in runs.items():
            if (run.failed or not run.doubt) and not _has_secret(test_list.tests[name], run):
                waiting[_key(test_list, run.identity, _index(name))][name] = replace(run, has_log=False)
        flaky: list[str] = []
        # A plain cache has no locks, so a job that writes at the same moment may undo our write. Then we repeat it.
        for _ in range(_MOST_WRITES):
            began = time.monotonic()
            if not (waiting and self._write(build, waiting, flaky)):
                break
            time.sleep(min(time.monotonic() - began, 1))
        return list(dict.fromkeys(flaky))

    def _write(self, build: Build, runs: Mapping[str, Mapping[str, TestRun]], flaky: list[str]) -> bool:
        """Add runs to their buckets. Return whether any was missing there."""
        buckets = self._with_remote(build, lambda remote: self._get(build, remote, list(runs))) or {}
        values = {key: self._merged(build, bucket, runs[key], flaky) for key, bucket in buckets.items()}
        if changed := {key: value for key, value in values.items() if value}:
            self._with_remote(build, lambda remote: remote.put(changed))
        return bool(changed)

    def _merged(self, build: Build, bucket: Bucket, new: Mapping[str, TestRun], flaky: list[str]) -> bytes:
        """Return a bucket with these runs, or no bytes if it has them already."""
        is_changed = False
        for name, run in new.items():
            old = self._runs(build, bucket.get(os.fsencode(name)))
            same = [each for each in old if each.has_inputs_of(run)]
            if any(each.failed != run.failed for each in same):
                flaky.append(name)
            if not (has_failed(same, run) or any(_says_the_same(each, run) for each in same)):
                bucket.pop(os.fsencode(name), None)
                bucket[os.fsencode(name)] = zlib.compress(msgspec.json.encode(with_run(old, run)))
                is_changed = True
        while len(value := msgspec.msgpack.encode(bucket)) > LARGEST_VALUE:
            del bucket[next(iter(bucket))]
        return value if is_changed else b""

    def _get(self, build: Build, remote: Remote, keys: Sequence[str]) -> dict[str, Bucket]:
        buckets: dict[str, Bucket] = {}
        for key, value in zip(keys, remote.get(keys), strict=True):
            try:
                buckets[key] = msgspec.msgpack.decode(value, type=Bucket) if value else {}
            except msgspec.MsgspecError:
                buckets[key] = {}
                self._note_damage(build)
        return buckets

    def _runs(self, build: Build, value: bytes | None) -> list[TestRun]:
        if not value:
            return []
        try:
            unpacker = zlib.decompressobj()
            text = unpacker.decompress(value, _LARGEST_RUNS)
            if unpacker.eof:  # only then was the checksum compared
                return msgspec.json.decode(text, type=list[TestRun])
        except (zlib.error, msgspec.MsgspecError):
            pass
        self._note_damage(build)
        return []

    def _note_damage(self, build: Build) -> None:
        self._session.note_once(f"some records in {redact(build.settings.results.remote)} are damaged, and are ignored")

    def _with_remote(self, build: Build, exchange: Callable[[Remote], T]) -> T | None:
        address, timeout = build.settings.results.remote, build.settings.results.timeout
        if address in self._down:
            return None
        try:
            if address not in self._remotes:
                self._remotes[address] = open_remote(address, build.root, timeout)
            return in_threads(exchange, [self._remotes[address]], timeout)[0]
        except Exception as error:  # no fault of a cache, or of its client, may cost a verdict
            why = f"no answer in {timeout:g} s" if isinstance(error, multiprocessing.TimeoutError) else str(error)
            self._down.add(address)
            self._session.console.note(redact(f"going on without the shared passes in {address}: {why}"))
            return None


def _index(name: str) -> int:
    return zlib.crc32(os.fsencode(name)) % _BUCKETS


def _key(test_list: TestList, identity: str, index: int) -> str:
    parts = ("passes", FORMAT, test_list.codemodel.project, test_list.build.name, identity, index)
    return hashlib.sha256(ascii(parts).encode()).hexdigest()


def _says_the_same(one: TestRun, other: TestRun) -> bool:
    return (one.failed, one.outputs) == (other.failed, other.outputs)


def _has_secret(test: TestSpec, run: TestRun) -> bool:
    """A record has only the hashes of variables and commands, but a short secret can be found from its hash."""
    inputs = run.footprint.inputs
    names = (
        *(key[1:] for key, state in inputs.items() if key[0] == VARIABLE and state != ABSENT),
        *(each.rpartition("=")[0] for each in inputs.get(ENVIRONMENT, "").split()),
        *(key[1:] for key in run.entries if key[0] == "$"),
        *test.env,
    )
    values = (*test.argv, *test.env.values(), *test.env_changes, *(os.environ.get(name, "") for name in names))
    try:
        text = "\n".join((msgspec.json.encode(run).decode(), *values))
    except UnicodeEncodeError:  # a file name that is not UTF-8 has no place in JSON
        return True
    return any(map(is_secret_variable, names)) or redact(text) != text
