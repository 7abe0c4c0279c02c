"""Each fault is caused for real, on adbd and on sshd."""

import os
import shutil
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from doit_cross.devices.base import Meter
from doit_cross.model.errors import DeviceLost, Unavailable
from support.bench import on_every_transport
from support.cli import REPOSITORY
from support.devices import Sandboxed, wait_until

MB = 1 << 20
STUBBORN = "trap '' HUP TERM; echo started; sleep 98764 & sleep 98764"
HOLDER = """
import pathlib, types
from support.bench import Bench
bench = Bench(pathlib.Path({root!r}), types.SimpleNamespace(spec={spec!r}, settings={settings!r}), patience=1)
bench.run({script!r}, output=lambda _: print("running", flush=True))
"""


def recovers(bench):
    bench.device.plug()
    wait_until(bench.opened_device.reconnect)
    assert bench.says("cat f", bench.sandbox_spec({"f": "back"})) == "back"


@on_every_transport
def test_unplugged_in_mid_push(bench):
    model = os.urandom(6 * MB)
    sandbox_spec = bench.sandbox_spec({"model": model})
    bench.says("true")
    bench.device.unplug(after_bytes=3 * MB)
    with pytest.raises(DeviceLost, match=bench.device.spec):
        bench.opened_device.stage([sandbox_spec], Meter())
    assert not bench.opened_device.reconnect()
    recovers(bench)
    assert bench.opened_device.missing([sandbox_spec]) == list(sandbox_spec.files)
    assert os.fsencode(bench.says("cat model", sandbox_spec)) == model


@on_every_transport
def test_unplugged_in_mid_test(bench):
    with pytest.raises(DeviceLost):
        bench.run(STUBBORN, output=lambda _: bench.device.unplug())
    wait_until(lambda: not bench.device.running("98764"))
    recovers(bench)


def test_a_device_that_is_back_is_used_though_the_server_has_it_as_offline(shelf, start_bench):
    phone = shelf("adb")
    phone.unplug()
    wait_until(lambda: f"{phone.serial}\toffline" in phone.server.adb("devices"))
    Sandboxed.plug(phone)  # and the server is not told
    assert start_bench(phone).says("echo back") == "back\n"


def test_a_device_that_hangs_before_a_shell_opens_gives_no_answer(phone, start_bench):
    bench = start_bench(phone, patience=0.5)
    assert bench.opened_device.info.api_level == 24
    phone.hang()
    with pytest.raises(DeviceLost, match="no answer"):
        bench.says("true")


def test_a_device_that_hangs_is_lost_and_a_quiet_test_is_not(shelf, start_bench):
    device = shelf("adb")
    bench = start_bench(device, patience=1.5)
    assert bench.says("sleep 1.8; echo done") == "done\n"
    with pytest.raises(DeviceLost, match="no answer"):
        bench.run(STUBBORN, output=lambda _: device.hang())
    recovers(bench)
    wait_until(lambda: not device.running("98764"))


def test_wiped_between_tests(bench):
    sandbox_spec = bench.sandbox_spec({"small": "1", "model": "m" * MB})
    bench.says("cat small", sandbox_spec)
    shutil.rmtree(bench.device.ours)
    assert bench.says("cat small model", sandbox_spec) == "1" + "m" * MB


def test_wiped_in_mid_test_gives_no_verdict(bench):
    with pytest.raises(DeviceLost, match="wiped"):
        bench.run("rm -rf $PWD/../../../format-1; cat f", bench.sandbox_spec({"f": "1"}))
    recovers(bench)


@pytest.mark.parametrize("kind", ["adb", "adb-v1", "ssh"])
def test_a_full_disk_is_reported_as_one(kind, request, start_bench):
    start = request.getfixturevalue("start_board" if kind == "ssh" else "start_phone")
    bench = start_bench(start(disk_mb=5, **({"shell_v1": True} if kind == "adb-v1" else {})))
    with pytest.raises(Unavailable, match="is full") as caught:
        bench.says("true", bench.sandbox_spec({"model": os.urandom(6 * MB)}))
    assert not isinstance(caught.value, DeviceLost)
    for _ in range(4):  # our own old contents make way
        assert bench.says("wc -c <model", bench.sandbox_spec({"model": os.urandom(2 * MB)})).strip() == str(2 * MB)
    with pytest.raises(Unavailable, match="is full"):
        bench.run("cat /dev/zero >output")
    bench.close()
    bench.device.shell("rm -rf /data/local/tmp/* /data/local/tmp/.cache; cat /dev/zero >/data/local/tmp/theirs")
    with pytest.raises(Unavailable, match="is full"):
        bench.says("true", bench.sandbox_spec({"f": "1"}))


@pytest.fixture
def holder(device, tmp_path):
    """Another process, in the middle of a test on the device."""
    program = HOLDER.format(root=str(tmp_path / "other"), spec=device.spec, settings=device.settings, script=STUBBORN)
    argv = [sys.executable, "-c", program]
    with subprocess.Popen(argv, cwd=REPOSITORY / "tests", stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"running\n"
            yield process
        finally:
            process.kill()


@on_every_transport
def test_a_holder_that_is_killed_loses_its_lease_and_its_test(bench, holder):
    with ThreadPoolExecutor(1) as pool:
        ours = pool.submit(bench.says, "echo ours")
        wait_until(lambda: bench.notes)
        assert f"process {holder.pid}" in bench.notes[0]
        assert not ours.done()
        holder.kill()
        assert ours.result(60) == "ours\n"
    wait_until(lambda: not bench.device.running("98764"))


def test_a_holder_that_falls_silent_loses_them_too(bench, holder):
    holder.send_signal(signal.SIGSTOP)
    assert bench.says("echo ours") == "ours\n"
    wait_until(lambda: not bench.device.running("98764"))


def test_two_jobs_that_each_want_the_device_of_the_other_both_finish(shelf, start_bench):
    devices = [shelf("adb"), shelf("ssh")]
    holders = [start_bench(device, f"holder{n}", patience=2) for n, device in enumerate(devices)]
    for bench in holders:
        bench.says("true")
    waiters = [start_bench(device, f"waiter{n}", patience=2) for n, device in enumerate(devices)]
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(lambda bench: bench.says("echo turn"), waiters, timeout=60)) == ["turn\n"] * 2
    waiters[0].close()
    assert holders[0].says("echo again") == "again\n"


def test_threads_that_all_saw_the_loss_reconnect_once(bench):
    bench.says("true")
    bench.device.unplug()
    with pytest.raises(DeviceLost):
        bench.says("true")
    recovers(bench)
    again = threading.Thread(target=bench.opened_device.reconnect)
    assert bench.run("echo a; sleep 0.2", output=lambda _: again.start())[0].code == 0
    again.join()
