"""A test device in a sandbox: Google's adbd with Android 7's commands, or OpenSSH's sshd with Debian's.

It runs ARM programs through qemu-user. It is not Android: programs link against glibc, and there is no SELinux,
logcat or package manager.

    python tests/support/adb_device.py --dir /tmp/phone --rate 35

It prints `ready PORT`, then obeys lines on stdin (see `Link`) until that ends. DIR/data is the device's /data.
adbd asks for no key and listens everywhere, so it gets a network namespace of its own and a filter that denies
vsock: a relay on loopback is the only way in.

It needs Linux 6.7 and Debian's packages. adbd is unpacked into ~/.cache, never installed as a service.
"""

import argparse
import contextlib
import ctypes
import fcntl
import os
import platform
import re
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import threading
import time
from pathlib import Path
from typing import NamedTuple

DAEMON_PORT = 5555
ADBD_PACKAGES = ("adbd", "android-libbase", "android-libboringssl", "android-libcutils", "android-liblog")
HOST_TRIPLE = f"{platform.machine()}-linux-gnu"
API_24_COMMANDS = """
    base64 basename cat chgrp chmod chown cksum clear cmp comm cp cut date dd df dirname dmesg du echo egrep env
    expand expr fallocate false fgrep find flock free grep groups head hostname id kill ln logname ls md5sum mkdir
    mknod mktemp mv nice nl nohup od paste patch pgrep pidof printenv printf ps pwd readlink realpath rm rmdir sed
    seq setsid sha1sum sleep sort split stat strings sync tac tail tar taskset tee time timeout touch tr true
    truncate tty uniq uptime usleep wc which whoami xargs xxd yes
"""


class Abi(NamedTuple):
    uname: str
    qemu: str
    elf_class: int
    elf_machine: int
    triples: tuple[str, ...]


ABIS = {
    "arm64-v8a": Abi("aarch64", "qemu-aarch64", 2, 183, ("aarch64-linux-gnu",)),
    "armeabi-v7a": Abi("armv7l", "qemu-arm", 1, 40, ("arm-linux-gnueabihf", "arm-linux-gnueabi")),
    "native": Abi(platform.machine(), "", 0, 0, ()),  # for sshd; without qemu, its programs can be traced
}


def unpack_adbd():
    """Return a folder that holds adbd and its libraries. Debian 12 has it in backports only."""
    root = Path.home() / ".cache/adb-device/adbd"
    root.parent.mkdir(parents=True, exist_ok=True)
    with open(root.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if root.exists():
            return root
        sources = Path("/etc/apt/sources.list.d/debian.sources")
        if not sources.exists():
            sys.exit(f"adbd comes from Debian's archive, and there is no {sources}")
        codename = platform.freedesktop_os_release()["VERSION_CODENAME"]
        suite = "bookworm-backports" if codename == "bookworm" else codename
        stanza = re.sub(r"(?m)^Suites:.*", f"Suites: {suite}", sources.read_text().split("\n\n")[0])
        with tempfile.TemporaryDirectory(dir=root.parent) as name:
            work = Path(name)
            (work / "lists/partial").mkdir(parents=True)
            (work / "sources").mkdir()
            (work / "sources/adbd.sources").write_text(stanza)
            apt = ["apt-get", "-qq", "-oDir::Etc::SourceList=/dev/null", f"-oDir::Etc::SourceParts={work}/sources"]
            apt += [f"-oDir::State::Lists={work}/lists", f"-oDir::Cache={work}", "-oAPT::Sandbox::User=root"]
            for words in (["update"], ["download", *(f"{package}/{suite}" for package in ADBD_PACKAGES)]):
                if subprocess.run([*apt, *words], cwd=work, stdout=sys.stderr, check=False).returncode:
                    sys.exit("apt-get could not download adbd")
            for deb in work.glob("*.deb"):
                subprocess.run(["dpkg", "-x", deb, work / "root"], check=True)
            (work / "root").rename(root)
    return root


def write_tool(path, script):
    path.write_text(f"#!/bin/sh\n{script}\n")
    path.chmod(0o755)


def write_android_tools(tools, options):
    links = dict.fromkeys(API_24_COMMANDS.split(), "/bin/toybox") | {"sh": "/bin/mksh"}
    links |= {name: shutil.which(name, path="/usr/bin") for name in ("dd", "expr", "tr")}  # not in Debian's toybox
    for name, target in links.items():
        if not (tools / name).is_symlink():
            (tools / name).symlink_to(target)
    properties = {
        "ro.product.cpu.abi": options.abi,
        "ro.product.cpu.abilist": options.abi,
        "ro.product.model": "adb-device",
        "ro.build.version.sdk": options.api,
        "ro.build.fingerprint": options.fingerprint,
        "sys.boot_completed": 1,
    }
    listing = "".join(f"echo '[{key}]: [{value}]';" for key, value in properties.items())
    cases = "".join(f"{key}) echo '{value}';;\n" for key, value in properties.items())
    write_tool(tools / "getprop", f'case "$1" in\n{cases}"") {listing};\n*) echo;;\nesac')


def isolate(folder, abi):
    """Move this process into private user, mount and network namespaces that can run `abi`."""
    libc = ctypes.CDLL(None, use_errno=True)
    uid, gid = os.getuid(), os.getgid()
    if libc.unshare(0x10000000 | 0x00020000 | 0x40000000):  # CLONE_NEWUSER | NEWNS | NEWNET
        sys.exit(f"cannot create namespaces: {os.strerror(ctypes.get_errno())}")
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"0 {uid} 1")
    Path("/proc/self/gid_map").write_text(f"0 {gid} 1")
    with socket.socket() as control:
        fcntl.ioctl(control, 0x8914, struct.pack("16sH22x", b"lo", 0x41))  # SIOCSIFFLAGS: up
    (folder / "data/media").mkdir(exist_ok=True)
    libc.mount(b"none", bytes(folder / "data/media"), b"tmpfs", 8, None)  # noexec, as Android's shared storage is
    if HOST_TRIPLE in abi.triples:
        return
    binfmt = folder / "binfmt"
    binfmt.mkdir(exist_ok=True)
    if libc.mount(b"none", bytes(binfmt), b"binfmt_misc", 0, None):
        sys.exit("this kernel has no binfmt_misc in user namespaces (Linux 6.7 has)")
    magic = b"\x7fELF" + bytes([abi.elf_class, 1, 1]) + bytes(9) + struct.pack("<HH", 2, abi.elf_machine)
    mask = b"\xff" * 7 + bytes(9) + b"\xfe\xff\xff\xff"
    escaped = ["".join(f"\\x{byte:02x}" for byte in field) for field in (magic, mask)]
    if abi.qemu:
        (binfmt / "register").write_text(f":{abi.qemu}:M::{escaped[0]}:{escaped[1]}:/usr/bin/{abi.qemu}:")


def seccomp_filter():
    """Return a descriptor of a filter that denies vsock, and hard links as Android's policy does."""
    socket_call, link, linkat = {"x86_64": (41, 86, 265), "aarch64": (198, 37, 37)}[platform.machine()]
    program = [
        (0x20, 0, 0, 0),  # load the call's number
        (0x15, 6, 0, link),
        (0x15, 5, 0, linkat),
        (0x15, 0, 3, socket_call),
        (0x20, 0, 0, 16),  # load its first argument
        (0x15, 0, 1, socket.AF_VSOCK),
        (0x06, 0, 0, 0x00050000 | 97),  # EAFNOSUPPORT
        (0x06, 0, 0, 0x7FFF0000),  # allow
        (0x06, 0, 0, 0x00050000 | 13),  # EACCES
    ]
    read_end, write_end = os.pipe()
    os.write(write_end, b"".join(struct.pack("HBBI", *step) for step in program))
    os.close(write_end)
    return read_end


def library_links(abi):
    """Return bwrap's arguments for a /lib laid out as on an ARM Debian board."""
    folders = {triple: Path(f"/usr/{triple}/lib") for triple in abi.triples}
    folders[HOST_TRIPLE] = Path("/usr/lib", HOST_TRIPLE)
    links = {f"/lib/{triple}": folder for triple, folder in folders.items()}
    links |= {f"/lib/{loader.name}": loader for folder in folders.values() for loader in folder.glob("ld-linux*")}
    return [word for link, target in links.items() for word in ("--symlink", str(target), link)]


def adbd_arguments(adbd):
    libraries = next(adbd.glob("usr/lib/*/android")).relative_to(adbd)
    loader = next(Path("/usr/lib", HOST_TRIPLE).glob("ld-linux-*.so.*"))
    return [
        "--ro-bind", "/bin/toybox", "/bin/toybox", "--ro-bind", "/bin/mksh", "/bin/mksh",
        "--symlink", "mksh", "/bin/sh", "--ro-bind", "/etc/passwd", "/etc/passwd", "--ro-bind", adbd, "/adbd",
        "--setenv", "PATH", "/system/bin", "--setenv", "TMPDIR", "/data/local/tmp",
        "--setenv", "ADBD_PORT", str(DAEMON_PORT), "--remount-ro", "/",
        loader, "--library-path", f"/adbd/{libraries}", "/adbd/usr/lib/android-sdk/platform-tools/adbd",
    ]  # fmt: skip


def sshd_arguments(folder):
    """As an ordinary user, since root's sshd would need users of its own. DIR/etc is written by `sshd.py`."""
    return [
        "--unshare-user", "--uid", "1000", "--gid", "1000", "--symlink", "usr/bin", "/bin",
        "--ro-bind", folder / "etc", "/etc", "--remount-ro", "/",
        "/usr/sbin/sshd", "-D", "-e", "-p", str(DAEMON_PORT), "-f", "/etc/sshd_config",
    ]  # fmt: skip


def start_daemon(folder, options, arguments):
    """Start it with the host's /usr read-only and nothing else of the host in sight."""
    seccomp = seccomp_filter()
    small = ["--size", str(options.disk_mb << 20), "--tmpfs", "/data/local/tmp"] if options.disk_mb else []
    command = [
        "bwrap", "--die-with-parent", "--unshare-pid", "--unshare-ipc", "--new-session", "--clearenv",
        "--cap-drop", "ALL", "--seccomp", str(seccomp), "--chdir", "/", "--proc", "/proc", "--dev", "/dev",
        "--ro-bind", "/usr", "/usr", *library_links(ABIS[options.abi]), "--symlink", "usr/lib64", "/lib64",
        "--ro-bind", folder / "system", "/system", "--bind", folder / "data", "/data", *small, *arguments,
    ]  # fmt: skip
    with open(folder / "daemon.log", "wb") as log:
        return subprocess.Popen(command, pass_fds=[seccomp], stdin=subprocess.DEVNULL, stdout=log, stderr=log)


class Link:
    """The cable. It takes `unplug`, `unplug-after BYTES`, `hang` and `plug`, and answers with the bytes sent so far."""

    def __init__(self, options):
        self.rate = options.rate * 1e6
        self.shell_v1 = options.shell_v1
        self.sent = 0
        self.breaks_at = float("inf")
        self.plugged = True
        self.flowing = threading.Event()
        self.flowing.set()
        self.ends = []

    def obey(self, verb, count="0"):
        if verb == "unplug":
            self.plugged, self.breaks_at = False, float("inf")
            while self.ends:
                self.hang_up(self.ends.pop())
        elif verb == "unplug-after":
            self.breaks_at = self.sent + int(count)
        elif verb == "hang":
            self.flowing.clear()
        elif verb == "plug":
            self.plugged = True
            self.flowing.set()
        return self.sent

    def serve(self, listener):
        while True:
            host, _ = listener.accept()
            if not self.plugged:
                host.close()
                continue
            device = socket.create_connection(("127.0.0.1", DAEMON_PORT))
            self.ends += [host, device]
            for route in ((host, device, True), (device, host, False)):
                threading.Thread(target=self.relay, args=route, daemon=True).start()

    def relay(self, source, sink, inbound):
        free_at = 0.0
        with contextlib.suppress(OSError):
            sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            while data := source.recv(1 << 18):
                if self.shell_v1 and inbound and data[-24:-20] == b"OPEN":  # the service's name comes apart
                    data += source.recv(1 << 18)
                self.flowing.wait()
                if self.rate:
                    free_at = max(free_at, time.monotonic() - 0.005) + len(data) / self.rate
                    time.sleep(max(0.0, free_at - time.monotonic()))
                if inbound:
                    self.sent += len(data)
                    if self.sent > self.breaks_at:
                        self.obey("unplug")
                    if self.shell_v1:
                        data = self.without_exec(data)
                elif self.shell_v1 and b"device::" in data:
                    data = data.replace(b"shell_v2", b"shell_2v")  # the checksum stays the same
                sink.sendall(data)
        self.flowing.wait()
        self.hang_up(sink)

    @staticmethod
    def without_exec(data):
        """Rename the service in each OPEN message, whose header has 24 bytes. The checksum stays the same."""
        return re.sub(rb"(?s)(OPEN.{20})exec:", rb"\1cexe:", data)

    @staticmethod
    def hang_up(end):
        with contextlib.suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--dir", type=Path, required=True, help="folder that holds the device's state")
    parser.add_argument("--port", type=int, default=0, help="loopback port (default: a free one)")
    parser.add_argument("--daemon", choices=("adbd", "sshd"), default="adbd")
    parser.add_argument("--abi", choices=ABIS, default="arm64-v8a")
    parser.add_argument("--api", type=int, default=24)
    parser.add_argument("--fingerprint", default="test/adb-device/1")
    parser.add_argument("--rate", type=float, default=0, help="link speed in MB/s (USB 2 is about 35)")
    parser.add_argument("--disk-mb", type=int, default=0, help="make /data/local/tmp a disk of this size")
    parser.add_argument("--shell-v1", action="store_true", help="offer neither adb's shell v2 nor exec:, as in 2013")
    parser.add_argument("--bare", action="store_true", help="leave only sh, cat and chmod on adbd's PATH")
    options = parser.parse_args()
    folder, abi = options.dir.resolve(), ABIS[options.abi]
    tools = folder / "system/bin"
    tools.mkdir(parents=True, exist_ok=True)
    (folder / "data/local/tmp").mkdir(parents=True, exist_ok=True)
    write_tool(tools / "uname", f'/usr/bin/uname "$@" | sed s/{platform.machine()}/{abi.uname}/')
    if options.daemon == "adbd":
        write_android_tools(tools, options)
    if options.bare:
        for tool in tools.iterdir():
            if tool.name not in ("sh", "cat", "chmod"):
                tool.unlink()
    arguments = adbd_arguments(unpack_adbd()) if options.daemon == "adbd" else sshd_arguments(folder)
    listener = socket.create_server(("127.0.0.1", options.port))  # stays in the host's namespace
    isolate(folder, abi)
    daemon = start_daemon(folder, options, arguments)
    while True:
        if daemon.poll() is not None:
            sys.exit(f"{options.daemon} ended: {(folder / 'daemon.log').read_text()}")
        with contextlib.suppress(OSError), socket.create_connection(("127.0.0.1", DAEMON_PORT)):
            break
        time.sleep(0.01)
    link = Link(options)
    threading.Thread(target=link.serve, args=[listener], daemon=True).start()
    print("ready", listener.getsockname()[1], flush=True)
    for line in sys.stdin:
        print(link.obey(*line.split()), flush=True)


if __name__ == "__main__":
    main()
