"""Takes from Python what macOS lacks, and has the system call itself Darwin. Put this folder in PYTHONPATH."""

import errno
import fcntl
import os
import resource
import select
import socket
import sys

LINUX_ONLY = {
    os: "memfd_create pidfd_open sched_getaffinity sched_setaffinity pipe2 splice eventfd copy_file_range waitid "
    "posix_fadvise posix_fallocate fdatasync getxattr setxattr listxattr O_PATH O_TMPFILE SPLICE_F_NONBLOCK",
    socket: "SO_PEERCRED MSG_CMSG_CLOEXEC SOCK_CLOEXEC TCP_QUICKACK TCP_KEEPIDLE TCP_USER_TIMEOUT",
    fcntl: "F_SETPIPE_SZ F_GETPIPE_SZ",
    select: "epoll",
    resource: "prlimit",
}
for module, names in LINUX_ONLY.items():
    for name in names.split():
        vars(module).pop(name, None)
os.confstr_names = {}
DARWIN = os.uname_result(("Darwin", *os.uname()[1:]))
os.uname = lambda: DARWIN


def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir") and f"{arguments[0]}/".startswith(("/proc/", "/sys/")):
        raise FileNotFoundError(errno.ENOENT, "macOS has no such folder", arguments[0])
    if event == "socket.__new__" and arguments[2] == socket.SOCK_SEQPACKET:
        raise OSError(errno.EPROTONOSUPPORT, "macOS has no such socket")
    if event == "subprocess.Popen" and os.path.basename(os.fspath(arguments[0])).startswith(("strace", "qemu-")):
        raise AssertionError(f"macOS has no {arguments[0]}")


sys.addaudithook(refuse)
