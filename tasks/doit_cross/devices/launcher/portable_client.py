"""Stands in for a target program on a host that cannot build native/client.c, which describes the messages.

python portable_client.py SOCKET PATH ARG...
"""

import os
import socket
import sys


def main() -> None:
    address, *argv = sys.argv[1:]
    strings = ("0 1 2", os.getcwd(), argv[0], str(len(argv)), *argv, *map("=".join, os.environ.items()))
    request = b"".join(os.fsencode(each) + b"\0" for each in strings)
    with socket.socket(socket.AF_UNIX) as server:
        server.connect(address)
        socket.send_fds(server, [len(request).to_bytes(4, "little")], [0, 1, 2])
        server.sendall(request)
        kind, status, *_ = server.makefile("rb").read().split(b"\0")
    sys.exit(os.waitstatus_to_exitcode(int(status)) if kind == b"status" else f"this host cannot run {argv[0]}")


if __name__ == "__main__":
    main()
