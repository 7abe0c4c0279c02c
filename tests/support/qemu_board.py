"""An ARM board with a real kernel: Debian's arm64 Linux, BusyBox and Dropbear under qemu-system-aarch64.

    with QemuBoard(folder) as board:
        checkout.write({"doit-cross.local.toml": board.toml})
        checkout.doit("test_arm", f"--device={board.spec}")

The board can reach nothing, and one loopback port leads in. Its disk is in memory. `spec` logs in as a user with no
privileges, and `root_spec` as root. Its packages are unpacked into ~/.cache on first use, and never installed.
"""

import contextlib
import fcntl
import os
import shutil
import socket
import stat
import subprocess
import tempfile
from pathlib import Path

from support.cli import need, unavailable
from support.devices import wait_until

KERNEL = "linux-image-cloud-arm64"
USERLAND = "busybox dropbear-bin libc6 libcrypt1 libtomcrypt1 libtommath1 libgmp10 zlib1g libstdc++6 libgcc-s1"
TOOLS = {
    "usr/bin/gdbserver": "gdbserver",
    "usr/bin/strace": "strace",
    "usr/bin/perf": "linux-perf",
    "usr/lib/llvm-14/bin/lldb-server": "lldb-14",
}
TOOLS_LIBRARIES = """libbabeltrace1 libbsd0 libbz2-1.0 libcap2 libclang-cpp14 libdw1 libedit2 libelf1 libexpat1 libffi8
libglib2.0-0 libicu72 libllvm14 liblzma5 libmd0 libncurses6 libnuma1 libopencsd1 libpcre2-8-0 libperl5.36 libpython3.11
libslang2 libtinfo6 libunwind8 libuuid1 libxml2 libz3-4 libzstd1"""
MODULES = ("virtio_ring", "virtio", "virtio_mmio", "failover", "net_failover", "virtio_net")
READY = "the board is up"
INIT = f"""#!/bin/busybox sh
/bin/busybox mkdir -p /proc /sys /dev /tmp /usr/bin /usr/sbin /sbin
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s
mount -t devtmpfs dev /dev; mkdir /dev/pts; mount -t devpts pts /dev/pts; mount -t sysfs sys /sys
for module in /modules/*; do insmod $module; done
ip link set lo up; ip addr add 10.0.2.15/24 dev eth0; ip link set eth0 up || exit
chmod 755 /; chmod 1777 /tmp; chown -R user:user /home/user
dropbearconvert openssh dropbear /etc/host_key.openssh /etc/host_key && dropbear -s -r /etc/host_key || exit
echo {READY}
while :; do sleep 3600 & wait; done
"""
SSH_CONFIG = """\
Host board
    HostName 127.0.0.1
    Port {port}
    User user
    IdentityFile {folder}/key
    IdentitiesOnly yes
    IdentityAgent none
    HostKeyAlias board
    UserKnownHostsFile {folder}/known_hosts
    GlobalKnownHostsFile /dev/null
    KexAlgorithms curve25519-sha256
"""


def unpacked_packages(with_tools=False):
    """Return a folder with `vmlinuz` and the board's `root`. A private apt state keeps arm64 from this host's dpkg."""
    cache = Path.home() / ".cache/qemu-board" / ("arm64-tools" if with_tools else "arm64")
    cache.parent.mkdir(parents=True, exist_ok=True)
    with open(cache.parent / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not cache.exists():
            need("apt-get", "dpkg")
            with tempfile.TemporaryDirectory(dir=cache.parent) as work:
                download(Path(work), [*TOOLS.values(), *TOOLS_LIBRARIES.split()] if with_tools else [])
                board = unpack(Path(work))
                for tool in map(Path, TOOLS if with_tools else ()):
                    if not (link := board / "root/usr/bin" / tool.name).exists():
                        link.symlink_to("/" / tool)
                board.rename(cache)
    return cache


def download(work, more):
    (work / "lists/partial").mkdir(parents=True)
    (work / "status").touch()
    options = ["-oAPT::Architecture=arm64", "-oAPT::Architectures=arm64", "-oAPT::Sandbox::User=root"]
    options += [f"-oDir::State::Lists={work}/lists", f"-oDir::State::Status={work}/status", f"-oDir::Cache={work}"]

    def apt(program, *words):
        done = subprocess.run([program, *options, *words], cwd=work, capture_output=True, text=True, check=False)
        if done.returncode:
            unavailable(f"apt could not get the board's packages: {done.stderr}")
        return done.stdout

    apt("apt-get", "update")
    kernel = apt("apt-cache", "depends", KERNEL).partition("Depends: ")[2].split()[0]
    apt("apt-get", "download", kernel, *USERLAND.split(), *more)


def unpack(work):
    root = work / "board/root"
    (root / "modules").mkdir(parents=True)
    for deb in work.glob("*.deb"):
        subprocess.run(["dpkg", "-x", deb, work / "kernel" if "linux-image" in deb.name else root], check=True)
    for unused in ("usr/share", "usr/lib/aarch64-linux-gnu/gconv"):
        shutil.rmtree(root / unused)
    for number, name in enumerate(MODULES):  # the number gives the order in which they load
        for module in (work / "kernel").rglob(f"{name}.ko*"):
            shutil.copy(module, root / "modules" / f"{number}-{module.name}")
    shutil.copy(next(work.glob("kernel/boot/vmlinuz-*")), work / "board/vmlinuz")
    return work / "board"


def entries_of(root):
    """Yield the name, mode and content of all that is in a folder."""
    for path in sorted(root.rglob("*")):
        content = os.fsencode(os.readlink(path)) if path.is_symlink() else path.read_bytes() if path.is_file() else b""
        yield str(path.relative_to(root)), path.lstat().st_mode, content


def write_cpio(entries, archive):
    """Write the "newc" format, which the kernel unpacks as its first file system."""
    with archive.open("wb") as file:
        for inode, (name, mode, content) in enumerate([*entries, ("TRAILER!!!", 0, b"")], start=1):
            numbers = (inode, mode, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name.encode()) + 1, 0)
            header = b"070701" + b"".join(b"%08x" % number for number in numbers) + name.encode() + b"\0"
            file.writelines(part + bytes(-len(part) % 4) for part in (header, content))


class QemuBoard(contextlib.AbstractContextManager):
    """A running board. `spec` is its name for `--device`, and `toml` or `settings` lead to it."""

    spec, root_spec = "ssh:board", "ssh:root@board"

    def __init__(self, folder, with_tools=False):
        """`with_tools` adds the `TOOLS`, which take 250 MB."""
        need("qemu-system-aarch64", "ssh", "ssh-keygen")
        self.folder, packages = Path(folder), unpacked_packages(with_tools)
        self.folder.mkdir(parents=True, exist_ok=True)
        write_cpio([*entries_of(packages / "root"), *self._own_files()], self.folder / "initrd")
        with socket.create_server(("127.0.0.1", 0)) as probe:
            port = probe.getsockname()[1]
        config = self.folder / "ssh_config"
        config.write_text(SSH_CONFIG.format(port=port, folder=self.folder))
        self.settings = {"ssh_config": str(config)}
        self.toml = f'[devices]\nssh_config = "{config}"\n'
        self._boot(packages / "vmlinuz", port)

    def __exit__(self, *_):
        self._qemu.kill()
        self._qemu.wait()

    def _own_files(self):
        for key in ("key", "host_key"):
            subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key], check=True)
        (self.folder / "known_hosts").write_text(f"board {(self.folder / 'host_key.pub').read_text()}")
        for name in ("etc", "root", "root/.ssh", "home", "home/user", "home/user/.ssh"):
            yield name, stat.S_IFDIR | 0o755, b""
        files = {
            "etc/passwd": "root:x:0:0::/root:/bin/sh\nuser:x:1000:1000::/home/user:/bin/sh\n",
            "etc/group": "root:x:0:\nuser:x:1000:\n",
            "etc/host_key.openssh": (self.folder / "host_key").read_text(),
            "root/.ssh/authorized_keys": (self.folder / "key.pub").read_text(),
            "home/user/.ssh/authorized_keys": (self.folder / "key.pub").read_text(),
        }
        yield from ((name, stat.S_IFREG | 0o644, text.encode()) for name, text in files.items())
        yield "init", stat.S_IFREG | 0o755, INIT.encode()

    def _boot(self, kernel, port):
        console = self.folder / "console.log"
        argv = [
            "qemu-system-aarch64", "-M", "virt", "-cpu", "cortex-a53", "-m", "1536", "-nodefaults", "-no-reboot",
            "-display", "none", "-serial", "stdio", "-kernel", kernel, "-initrd", self.folder / "initrd",
            "-append", "console=ttyAMA0 quiet panic=-1 cryptomgr.notests", "-device", "virtio-net-device,netdev=net",
            "-netdev", f"user,id=net,restrict=on,ipv6=off,hostfwd=tcp:127.0.0.1:{port}-:22",
        ]  # fmt: skip
        with console.open("wb") as log:
            self._qemu = subprocess.Popen(argv, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        try:
            wait_until(lambda: READY in console.read_text(errors="replace") or self._qemu.poll() is not None, 180)
            assert self._qemu.poll() is None, console.read_text(errors="replace")
        except BaseException:
            self.__exit__()
            raise
