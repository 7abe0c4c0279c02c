"""Many files that test after test gets. They are not listed again, yet nothing that one test does reaches the next."""

import os
import random

import pytest
from msgspec.structs import replace

from doit_cross.devices.base import Meter, SharedData
from doit_cross.devices.remote import file_requests
from doit_cross.devices.remote.connection import DiskFull
from doit_cross.devices.remote.sandbox_dirs import SandboxDir

LOOK = "find . | sort; find . -type d -o -type f | sort | xargs stat -c %a; cat data/*/* big own/* | md5sum"
DEEDS = [
    "true",
    "echo more >>data/1/1",
    "cp -p data/2/2 data/1/1",
    "chmod 600 data/1/1",
    "rm data/1/1",
    "mv data/1/1 data/1/moved",
    "mv data/1/1 data/2/2",
    "touch data/1/new 'data/new line\n'",
    "mkdir -p data/new/deep; touch data/new/deep/file",
    "ln data/1/1 ../../out 2>/dev/null; echo spoilt >../../out; rm ../../out",
    "ln -s data/1/1 link; echo spoilt >link; rm link",
    "echo spoilt 1<>big",
    "rm big; echo mine >big",
    "rm data/1/1; mkdir data/1/1",
    "rm -r data/1",
    "mv data/1 data/one; mkdir data/1",
    "mv data/1 data/one; ln -s one data/1",
    "chmod 500 data/2",
    "rmdir empty",
    "touch empty/file",
    "rm -r own; touch own",
    "mkdir later; touch later/leftover",
]


@pytest.fixture(params=["adb", "ssh"])
def bench(request, shelf, start_bench):
    return start_bench(shelf(request.param))


@pytest.fixture
def spec_with(bench):
    files = {f"data/{number % 3}/{number}": str(number) for number in range(250)}
    data = bench.sandbox_spec(files | {"big": random.Random(0).randbytes(1 << 20)}, folders=["empty"])
    shared = SharedData(data.files, data.folders)
    return lambda own: replace(bench.sandbox_spec(own), shared=shared)


@pytest.fixture
def listings(monkeypatch):
    calls = []
    monkeypatch.setattr(SandboxDir, "survey", lambda *args, real=SandboxDir.survey: calls.append(args) or real(*args))
    return calls


def test_nothing_that_a_test_does_reaches_the_next(bench, spec_with):
    specs = [spec_with({"own/a": "a"}), spec_with({"own/b": "its own", "later/c": "c"})]
    specs[1] = replace(specs[1], files=(*specs[1].files, replace(specs[1].files[0], path="data/2/5")))
    expected = [bench.says(LOOK, spec) for spec in specs]
    assert bench.says("cat data/2/5", specs[1]) == "its own"
    for deed in DEEDS:
        for following in (0, 1):
            assert bench.says(f"{LOOK}; {deed}", specs[0]) == expected[0], deed
            assert bench.says(LOOK, specs[following]) == expected[following], deed


def test_the_folder_is_listed_once_though_each_test_writes_in_it(bench, spec_with, listings):
    for number in range(5):
        spec = spec_with({f"own/{number}/program": str(number)})
        assert bench.says("cat data/1/1 own/*/*; echo x >data/1/1; mkdir out; touch out/log", spec) == f"1{number}"
    assert len(listings) == 1


@pytest.mark.parametrize("bench", ["adb"], indirect=True)
def test_more_changes_than_inotify_can_queue(bench):
    data = bench.sandbox_spec({f"data/{number}": "good" for number in range(250)})
    spec = replace(bench.sandbox_spec(), shared=SharedData(data.files, ()))
    with open("/proc/sys/fs/inotify/max_queued_events") as limit, bench.opened_device.sandbox(spec, Meter()) as sandbox:
        folder = bench.device.data / sandbox.path.removeprefix("/data/") / "data"
        for number in range(int(limit.read())):
            os.utime(folder / str(number % 2))
        os.truncate(folder / "7", 0)
    assert bench.says("cat data/7", spec) == "good"


@pytest.mark.parametrize("bench", ["adb"], indirect=True)
def test_without_enough_watches_the_folder_is_listed(bench, spec_with, listings, monkeypatch):
    def run_out(*args):
        raise DiskFull("the board", "our folder")

    monkeypatch.setattr(file_requests, "watch", run_out)
    for _ in range(3):
        assert bench.says("cat data/1/1; echo x >data/1/1", spec_with({})) == "1"
    assert len(listings) == 3


@pytest.mark.parametrize("bench", ["adb"], indirect=True)
def test_a_wiped_device_and_a_new_run_get_the_files_again(bench, spec_with):
    spec = spec_with({})
    expected = bench.says(LOOK, spec)
    bench.device.shell("rm -r /data/local/tmp/*/format-1/sandboxes/0/data/1 /data/local/tmp/*/format-1/contents/*")
    assert bench.says(f"{LOOK}; touch data/leftover", spec) == expected
    bench.close()
    assert not list(bench.device.ours.rglob("leftover"))
    assert bench.opened_device.missing([spec]) == []
    assert bench.says(LOOK, spec) == expected
