"""Answering the questions that the preload library sends over a socket, one packet each way."""

import contextlib
import os
import socket
import struct
import threading
from collections.abc import Callable, Iterator

LARGEST_PACKET = 1 << 17
_CREDENTIALS = struct.Struct("iII")
_PATIENCE_SECONDS = 5


@contextlib.contextmanager
def answering(answer: Callable[[bytes], bytes]) -> Iterator[str]:
    """Answer in a thread during the block, and yield the socket's name. After an OSError the asker gets no answer."""
    name = f"doit-cross-{os.urandom(16).hex()}"
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(f"\0{name}")
        listener.listen(socket.SOMAXCONN)
        thread = threading.Thread(target=_serve, args=(listener, answer), daemon=True)
        thread.start()
        try:
            yield f"@{name}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()


def _serve(listener: socket.socket, answer: Callable[[bytes], bytes]) -> None:
    try:
        while True:
            with listener.accept()[0] as connection, contextlib.suppress(OSError):
                peer = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, _CREDENTIALS.size)
                connection.settimeout(_PATIENCE_SECONDS)
                if _CREDENTIALS.unpack(peer)[1] == os.geteuid() and (question := connection.recv(LARGEST_PACKET)):
                    connection.send(answer(question))
    except OSError:  # the block has ended
        return
    finally:
        listener.shutdown(socket.SHUT_RDWR)  # nobody may wait for a thread that is gone
