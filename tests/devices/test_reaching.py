"""Finding a device, saying what it is, and saying why it cannot be used."""

import socket
import subprocess
import sys

import pytest

from doit_cross.devices.matching import program_incompatibility
from doit_cross.elf.binary import read_binary
from doit_cross.model.device import Requirement
from doit_cross.model.errors import DeviceLost, Unavailable, UsageError
from doit_cross.transports import adb_server
from support.cli import REPOSITORY
from support.devices import AdbServer, Phone

LOGCAT = """#!/bin/sh
read -r pid </data/local/tmp/pid
for dump in "1 /system/bin/other" "$pid /data/local/tmp/doit-cross/format-1/sandboxes/0/kernel"; do
  echo '*** *** *** *** *** ***'
  echo "pid: ${{dump% *}}, tid: 7, name: kernel  >>> kernel <<<"
  echo "      #00 pc {address}  ${{dump#* }} (BuildId: 00)"
done
"""


def test_a_new_system_image_is_a_new_identity(start_phone, start_bench, arm_program):
    phone = start_phone()
    bench = start_bench(phone)
    first = bench.opened_device.info
    assert (first.name, first.machine, first.abis, first.api_level) == (phone.spec, "aarch64", ("arm64-v8a",), 24)
    assert program_incompatibility(first, read_binary(arm_program), ["unreadable"]) == ""
    for fingerprint, is_same in (("test/adb-device/1", True), ("test/adb-device/2", False)):
        phone.stop()
        phone = start_phone(phone.folder, port=phone.port, fingerprint=fingerprint)
        assert bench.opened_device.reconnect()
        assert (bench.opened_device.info.identity == first.identity) == is_same


def test_an_upgraded_board_is_a_new_identity(board, start_bench):
    before = start_bench(board).opened_device.info
    assert "/lib/ld-linux-aarch64.so.1" in before.interpreters
    assert start_bench(board).opened_device.info == before
    (board.folder / "etc/os-release").write_text("ID=board\nVERSION_ID=2\n")
    assert start_bench(board).opened_device.info.identity != before.identity


def test_a_32_bit_device_does_not_fit_a_64_bit_program(start_phone, start_bench, arm_program):
    why = program_incompatibility(
        start_bench(start_phone(abi="armeabi-v7a")).opened_device.info, read_binary(arm_program)
    )
    assert "arm64-v8a" in why
    assert "armeabi-v7a" in why


def test_requirements_are_held_against_the_device(any_bench):
    met = [Requirement(what="a loader", any_file=("/absent", "/usr/aarch64-*/li[b]/ld-*"))]
    unmet = [
        Requirement(what="text", any_file=("$(echo /usr)", "/absent /usr")),
        Requirement(what="a new Android", min_api=25),
        Requirement(what="a chip", properties={"ro.product.model": "other*"}),
    ]
    assert any_bench.opened_device.unmet(met + unmet) == unmet


def test_bare_adb_is_every_usable_device_of_the_server_that_the_environment_names(tmp_path, monkeypatch, start_bench):
    with AdbServer(tmp_path) as server, Phone(server, tmp_path / "1") as one, Phone(server, tmp_path / "2") as two:
        monkeypatch.setenv("ADB_SERVER_SOCKET", f"tcp:localhost:{server.port}")
        assert {opened.info.name for opened in start_bench("adb").opened_devices} == {one.spec, two.spec}
        two.unplug()
        bench = start_bench("adb")
        assert [opened.info.name for opened in bench.opened_devices] == [one.spec]
        opened = bench.opened_device
        assert two.spec in bench.notes[0]
        assert bench.says("echo there") == "there\n"
        assert server.process.poll() is None
        server.process.kill()
        server.process.wait()
        with pytest.raises(DeviceLost):
            opened.missing([bench.sandbox_spec({"f": ""})])


def test_a_tcp_device_is_attached_by_its_name(phone, start_bench):
    phone.server.adb("disconnect", phone.serial)
    assert start_bench(phone).says("echo attached") == "attached\n"


def test_a_serial_that_is_not_attached_is_named_with_the_nearest(phone, start_bench):
    with pytest.raises(DeviceLost, match=f"(?s)not attached.*did you mean {phone.serial}"):
        start_bench(f"adb:{phone.serial.replace(':', '-')}").says("true")


def test_describing_a_device_does_not_load_adbutils(phone, tmp_path):
    program = f"""if True:
        import pathlib, sys
        from support.bench import Bench
        assert Bench(pathlib.Path({str(tmp_path)!r}), {phone.spec!r}).opened_device.info.api_level == 24
        assert "adbutils" not in sys.modules"""
    subprocess.run([sys.executable, "-c", program], cwd=REPOSITORY / "tests", check=True)


def test_a_device_without_a_command_that_we_need_says_which(phone, start_bench):
    (phone.folder / "system/bin/chmod").unlink()
    with pytest.raises(Unavailable, match=r"cannot start the device agent.*chmod: .*not found"):
        start_bench(phone).says("true")


@pytest.mark.parametrize("spec", ["qmeu", "adb:", "ssh:", "ssh:-oProxyCommand=x", ""])
def test_what_is_no_device_is_a_usage_error(spec, start_bench):
    with pytest.raises(UsageError, match="is not a device"):
        start_bench(spec).says("true")


@pytest.mark.parametrize(
    ("name", "value"), [("ADB_SERVER_SOCKET", "localfilesystem:x"), ("ANDROID_ADB_SERVER_PORT", "x")]
)
def test_a_server_that_is_misnamed_is_a_usage_error(name, value, monkeypatch):
    monkeypatch.setenv(name, value)
    with pytest.raises(UsageError, match=name):
        adb_server.address()


def test_a_server_that_is_not_running_is_started_with_the_users_adb(tmp_path, monkeypatch):
    (tmp_path / "adb").write_text(f'#!/bin/sh\necho "$@" >{tmp_path}/called\n')
    (tmp_path / "adb").chmod(0o755)
    with socket.socket() as nobody:
        nobody.bind(("127.0.0.1", 0))
        port = nobody.getsockname()[1]
        monkeypatch.setenv("PATH", str(tmp_path))
        monkeypatch.setenv("ANDROID_ADB_SERVER_PORT", str(port))
        with pytest.raises(Unavailable, match="cannot reach the adb server"):
            adb_server.states()
    assert (tmp_path / "called").read_text() == f"-L tcp:{port} start-server\n"


def test_ssh_makes_one_connection_and_ignores_a_talkative_login(board, start_bench):
    (board.data / "local/tmp/.bashrc").write_text("echo welcome; echo aboard >&2")
    bench = start_bench(board)
    for _ in range(3):
        assert bench.says("cat f", bench.sandbox_spec({"f": "only this"})) == "only this"
    assert (board.folder / "daemon.log").read_text().count("Accepted publickey") == 1


def test_ssh_refuses_a_host_key_that_it_does_not_know(board, start_bench):
    (board.folder / "etc/known_hosts").write_text("")
    with pytest.raises(DeviceLost, match="Host key verification failed"):
        start_bench(board).says("true")


def test_a_crash_brings_its_own_dump_with_source_lines(phone, start_bench, arm_program):
    symbols = subprocess.run(["aarch64-linux-gnu-nm", arm_program], capture_output=True, text=True, check=True).stdout
    address = next(line.split()[0] for line in symbols.splitlines() if line.endswith(" faulty_kernel"))
    (phone.folder / "system/bin/logcat").write_text(LOGCAT.format(address=address))
    (phone.folder / "system/bin/logcat").chmod(0o755)
    bench = start_bench(phone)
    sandbox_spec = bench.sandbox_spec({"kernel": arm_program.read_bytes()}, programs=["kernel"])
    ended, _ = bench.run("echo $$ >/data/local/tmp/pid; exec ./kernel crash", sandbox_spec)
    assert f"faulty_kernel at {arm_program}.c:3" in ended.crash_log
    assert "other" not in ended.crash_log
