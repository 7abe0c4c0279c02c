"""The socket on which the launcher's clients ask to have a target program started."""

import contextlib
import os
import signal
import socket
import tempfile
import threading
from collections.abc import Callable, Iterator

from doit_cross.config.resolved import Build
from doit_cross.devices.helpers import Helpers
from doit_cross.devices.launcher.client import Client, user_of
from doit_cross.elf.binary import MACHINES, machine_number
from doit_cross.model.variant import ABIS
from doit_cross.observe.watcher import HostTools
from doit_cross.state.c_programs import plain_path
from doit_cross.state.session import Session

SETTINGS = "DOIT_CROSS_LAUNCHER"


def machine_of(build: Build) -> int | None:
    """Return the ELF machine number of a build's programs."""
    return machine_number("/bin/sh") if build.variant.is_host else MACHINES[ABIS[build.variant.abi].elf_machine]


class Listener:
    """Hands each client to `start`, in a thread of its own."""

    def __init__(self, session: Session, build: Build, start: Callable[[Client], None]) -> None:
        self.error: BaseException | None = None
        """The first error of `start`. Its client was killed."""
        self.address = ""
        self._build, self._start = build, start
        self._library = session.service(HostTools).library
        self._client = session.service(Helpers).file("client", build) if self._library else None
        self._connections: dict[threading.Thread, socket.socket] = {}
        self._is_closed = False

    @property
    def intercepts(self) -> bool:
        """Whether the library on this host can put the client in the place of a target program."""
        return self._client is not None

    @contextlib.contextmanager
    def serving(self) -> Iterator[dict[str, str]]:
        """Yield the variables that lead the library here, and serve until the context ends."""
        with contextlib.ExitStack() as stack, socket.socket(socket.AF_UNIX) as listener:
            # Only Linux has sockets without a path. $TMPDIR may be too long for one that has.
            folder = "" if self.intercepts else stack.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))
            listener.bind(folder and f"{folder}/launcher")
            listener.listen(socket.SOMAXCONN)
            self.address, self._is_closed = os.fsdecode(listener.getsockname()), False
            accepting = threading.Thread(target=self._accept, args=[listener], daemon=True)
            accepting.start()
            try:
                yield self._variables()
            finally:
                self._is_closed = True
                with socket.socket(socket.AF_UNIX) as waker, contextlib.suppress(OSError):
                    waker.connect(self.address)
                accepting.join()
                while self._connections:
                    thread, connection = self._connections.popitem()
                    with contextlib.suppress(OSError):
                        connection.shutdown(socket.SHUT_RDWR)
                    thread.join()

    def _variables(self) -> dict[str, str]:
        if not self._client:
            return {}
        machine = machine_of(self._build)
        folder = "/" if machine != machine_number("/bin/sh") else f"{os.path.realpath(self._build.folder)}/"
        return {SETTINGS: "\n".join((str(machine), self._library, plain_path(self._client), self.address[1:], folder))}

    def _accept(self, listener: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while not self._is_closed:
                connection = listener.accept()[0]
                thread = threading.Thread(target=self._serve, args=[connection], daemon=True)
                self._connections[thread] = connection
                thread.start()

    def _serve(self, connection: socket.socket) -> None:
        with connection:
            try:
                if self.intercepts and user_of(connection) != os.geteuid():  # a socket with a path has a private folder
                    return
                client = Client(connection)
            except OSError:
                return
            with contextlib.closing(client):
                try:
                    self._start(client)
                except BaseException as error:
                    self.error = self.error or error
                    client.end_with(signal.SIGKILL)
