"""Choosing a device and its transport."""

import contextlib
import socket
import threading

import pytest
from msgspec.structs import replace

from doit_cross.config.devices import Devices
from doit_cross.devices.base import Meter
from doit_cross.devices.registry import DeviceRegistry
from doit_cross.model.errors import DeviceLost, UsageError
from doit_cross.transports import adb_server
from support.bench import configured
from support.cli import unavailable

TRANSPORT = """
import shutil, socket, subprocess
from doit_cross.transports.channel import Channel

class Loopback:
    def __init__(self, address, settings, root):
        self.default_folder = f"{root}/{address}"

    def connect(self, liveness):
        pass

    def open(self, script, liveness):
        ours, theirs = socket.socketpair()
        with theirs:
            shell = subprocess.Popen(["sh", "-c", script], stdin=theirs, stdout=theirs, stderr=theirs)
        return Channel(ours, liveness, shell.wait)

    def copy(self, source, dest, liveness):
        return bool(shutil.copy(source, dest))

    def close(self):
        pass
"""


def test_an_entry_point_adds_a_transport(start_bench, tmp_path, monkeypatch):
    with pytest.raises(UsageError, match="is not a device"):
        start_bench("loop:rack").says("true")
    (metadata := tmp_path / "site/loop-1.dist-info").mkdir(parents=True)
    (metadata / "METADATA").write_text("Name: loop\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[doit_cross.transports]\nloop = loop_transport:Loopback\n")
    (tmp_path / "site/loop_transport.py").write_text(TRANSPORT)
    monkeypatch.syspath_prepend(tmp_path / "site")
    bench = start_bench("loop:rack", build_folder=configured())
    assert bench.says("cat f; pwd", bench.sandbox_spec({"f": "in "})) == f"in {bench.root}/rack/format-1/sandboxes/0\n"
    assert (bench.opened_device.info.name, bench.opened_device.info.kind) == ("loop:rack", "loop")


def test_android_serial_confines_bare_adb(start_phone, start_bench, monkeypatch):
    theirs, ours = start_phone(), start_phone()
    monkeypatch.setenv("ANDROID_SERIAL", ours.serial)
    assert [opened.info.name for opened in start_bench("adb").opened_devices] == [ours.spec]
    assert start_bench(theirs).opened_device.info.name == theirs.spec
    monkeypatch.setenv("ANDROID_SERIAL", "absent")
    with pytest.raises(DeviceLost, match="adb:absent is not attached"):
        start_bench("adb").says("true")


def test_each_variant_keeps_its_own_device_settings(shelf, start_bench):
    bench = start_bench(shelf("adb"))

    def opened(**keys):
        build = replace(bench.build, settings=replace(bench.build.settings, devices=Devices(**keys)))
        return bench.session.service(DeviceRegistry).open(bench.device.spec, build)[0]

    for folder in ("/data/local/tmp/one", "/data/local/tmp/two"):
        with opened(folder=folder).sandbox(bench.sandbox_spec(), Meter()) as sandbox:
            assert sandbox.path.startswith(folder)
    assert opened(cpu_features=("sve",), wait=1) is opened()


@contextlib.contextmanager
def listing_server(monkeypatch, host, devices):
    """Stand in for an adb server with these (serial, details). No test can attach real USB devices."""
    listings = {
        b"host:devices": "".join(f"{serial}\tdevice\n" for serial, _ in devices),
        b"host:devices-l": "".join(f"{serial}   device {details}\n" for serial, details in devices),
    }

    def serve():
        with contextlib.suppress(OSError):
            while True:
                with listener.accept()[0] as client:
                    if size := client.recv(4, socket.MSG_WAITALL):
                        listing = listings[client.recv(int(size, 16), socket.MSG_WAITALL)].encode()
                        client.sendall(b"OKAY%04x%s" % (len(listing), listing))

    try:
        listener = socket.create_server(
            (host.strip("[]"), 0), family=socket.AF_INET6 if ":" in host else socket.AF_INET
        )
    except OSError as error:
        unavailable(f"cannot listen on {host}: {error}")
    with listener:
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:{host}:{listener.getsockname()[1]}")
        threading.Thread(target=serve, daemon=True).start()
        yield
        listener.shutdown(socket.SHUT_RDWR)


def test_devices_that_share_a_serial_are_named_by_their_ports(monkeypatch):
    devices = [("0123", "usb:1-1 transport_id:1"), ("0123", "usb:1-2.4 transport_id:2"), ("own", "usb:2-1")]
    with listing_server(monkeypatch, "127.0.0.1", [*devices, ("twin", "transport_id:4"), ("twin", "transport_id:5")]):
        assert adb_server.states() == {"usb:1-1": "device", "usb:1-2.4": "device", "own": "device", "twin": "ambiguous"}


def test_a_server_may_have_an_ipv6_address(monkeypatch):
    """A shared serial makes both our own socket and that of adbutils reach it."""
    with listing_server(monkeypatch, "[::1]", [("0123", "usb:1-1"), ("0123", "usb:1-2")]):
        assert list(adb_server.states()) == ["usb:1-1", "usb:1-2"]
