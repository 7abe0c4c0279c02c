"""The connection to one run of native/client.c, which describes the messages."""

import contextlib
import os
import signal
import socket
import struct
from collections.abc import Iterable, Mapping, Sequence

from doit_cross.devices.launcher.caller import Caller

_MOST_DESCRIPTORS = 32


class Client(Caller):
    """A request to start a program, with the standard streams of whoever asked."""

    def __init__(self, connection: socket.socket) -> None:
        """Read the request. Raise OSError if the client has gone."""
        self._connection = connection
        self.has_reply = False
        """Whether it was still there to get the reply."""
        flags = getattr(socket, "MSG_CMSG_CLOEXEC", 0)
        header, streams, _, _ = socket.recv_fds(connection, 4, _MOST_DESCRIPTORS, flags)
        super().__init__(streams[:3], self._sent_signals)
        self._received = streams
        size = int.from_bytes(header, "little")
        request = connection.recv(size, socket.MSG_WAITALL) if size else b""
        if not size or len(request) < size:
            self.close()
            raise ConnectionResetError
        numbers, self.cwd, self.path, count, *rest = os.fsdecode(request).split("\0")[:-1]
        self.others = dict(zip(map(int, numbers.split()[3:]), streams[3:], strict=False))
        self.argv = tuple(rest[: int(count)])
        self.env = dict(each.split("=", 1) for each in rest[int(count) :] if "=" in each[1:])

    def close(self) -> None:
        for stream in self._received:
            os.close(stream)

    def become(self, argv: Sequence[str], env: Mapping[str, str], log: str = "") -> None:
        """Have the client replace itself with a command, and append that command's output to `log`."""
        self._reply(["exec", log, str(len(argv)), *argv, *(f"{name}={value}" for name, value in env.items())])

    def end_with(self, wait_status: int) -> None:
        self._reply(["status", str(wait_status), "", ""])

    def _sent_signals(self) -> Sequence[int]:
        """Return the signals that the client has passed on, or SIGKILL once it has gone."""
        try:
            return self._connection.recv(signal.NSIG, socket.MSG_DONTWAIT) or [signal.SIGKILL]
        except BlockingIOError:
            return []
        except OSError:
            return [signal.SIGKILL]

    def _reply(self, strings: Iterable[str]) -> None:
        with contextlib.suppress(OSError):  # it was killed
            self._connection.sendall(b"".join(os.fsencode(each) + b"\0" for each in strings))
            self.has_reply = True
            self._connection.shutdown(socket.SHUT_WR)


def user_of(connection: socket.socket) -> int:
    """Return the user id at the other end."""
    _, user, _ = struct.unpack("3i", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return int(user)
