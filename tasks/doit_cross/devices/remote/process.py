"""Running a program on a phone or board, through its agent."""

import contextlib
import signal
import threading
import time
from collections.abc import Callable

from msgspec.structs import replace

from doit_cross.devices.base import LAST_SECONDS, Input, Launch, ProcessExit
from doit_cross.devices.remote.agent_source import AGENT_NAME
from doit_cross.devices.remote.connection import Connection, Health
from doit_cross.devices.remote.linker_warning import FIXED_IN_API_LEVEL, LinkerWarningFilter
from doit_cross.model.errors import CrossError, Unavailable
from doit_cross.system.processes import check_cancelled
from doit_cross.transports import protocol
from doit_cross.transports.protocol import ReplyKind, RequestKind

# In the order of Linux's signal numbers, which may differ from this host's.
_SIGNAL_NAMES = """HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN
TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS"""
_SIGNALS = dict(enumerate(_SIGNAL_NAMES.split(), start=1))
_DEVICE_NUMBERS = {getattr(signal, f"SIG{name}", None): number for number, name in _SIGNALS.items()}
_PROBES = {("exit", "42"): ProcessExit(code=42), ("raise", "15"): ProcessExit(signal="SIGTERM")}


class RemoteProcess:
    """A program that the agent has started as the leader of a new process group."""

    def __init__(self, connection: Connection, launch: Launch) -> None:
        self.pid = 0
        self.health = Health(has_lease=True, is_wanted=False, free_bytes=0)
        """The state of our folder when the program ended."""
        self._connection = connection
        self._launch = launch
        self._unacknowledged = 0
        is_android_7 = 0 < (connection.info.api_level or 0) < FIXED_IN_API_LEVEL
        self._filter = LinkerWarningFilter() if is_android_7 else None
        flags = (
            protocol.RUN_MERGE * (launch.streams.stderr is None)
            | protocol.RUN_STDIN * (launch.streams.stdin is not None)
            | protocol.RUN_KEEP * (launch.background_processes is not None)
            | protocol.RUN_NAMED * (launch.name is not None)
            | protocol.RUN_ASKS * (launch.on_question is not None)
        )
        env = {"PWD": launch.cwd, **launch.env}
        changes = (name if value is None else f"{name}={value}" for name, value in env.items())
        grace_ms, argv = round(launch.grace * 1000), launch.argv
        if launch.name is not None:
            argv = (argv[0], launch.name, *argv[1:])
        files = [f"{d.number} {d.access + 4 * d.appends} {d.offset} {d.path}" for d in launch.streams.descriptors]
        counts = len(files), len(argv)
        check_cancelled()
        kind = RequestKind.QUEUE if launch.queue else RequestKind.RUN
        self._call = connection.call(kind, flags, grace_ms, launch.cores, launch.cwd, *counts, *files, *argv, *changes)
        if launch.queue:
            launch.queue.callback(self._dequeue)

    def wait(self, output: Callable[[bytes], None]) -> ProcessExit:
        """Forward the program's output until it ends. A timeout or any exception kills its process group."""
        with contextlib.ExitStack() as stack:
            if stdin := self._launch.streams.stdin:
                sender = threading.Thread(target=self._send_input, args=[stdin], daemon=True)
                sender.start()
                stack.callback(sender.join)
                stack.callback(stdin.stop)
            try:
                queued_seconds = self._await_turn() if self._launch.queue else 0.0
                ended = replace(self._follow(output), queued_seconds=queued_seconds)
            except BaseException:
                self.kill()
                raise
        if ended.left_processes and (background := self._launch.background_processes):
            answerer = threading.Thread(target=self._answer_until_done, daemon=True)
            answerer.start()
            background.callback(answerer.join)
            background.callback(self.kill)
        return ended

    def kill(self) -> None:
        """Kill the process group and wait for it, even in a cancelled run.

        If the device is lost, the agent does this.
        """
        with contextlib.suppress(CrossError):
            self._connection.call(RequestKind.KILL, self._call.id).result(cleaning_up=True)

    def _await_turn(self) -> float:
        began = time.monotonic()
        try:
            while not self._call.next_reply(began):
                pass
        except BaseException:
            self._dequeue()
            raise
        return time.monotonic() - began

    def _dequeue(self) -> None:
        with contextlib.suppress(CrossError):
            self._connection.send(protocol.encode(RequestKind.DEQUEUE, self._call.id))

    def _answer_until_done(self) -> None:
        """Serve the processes that the program left running."""
        with contextlib.suppress(CrossError):  # the next test meets the same fault
            while (reply := self._call.next_reply(time.monotonic(), cleaning_up=True) or (None, b""))[
                0
            ] != ReplyKind.DONE:
                if reply[0] == ReplyKind.QUESTION:
                    self._answer(reply[1])

    def _answer(self, body: bytes) -> None:
        asker, question = self._connection.decode(body, "bt")[0]
        answer = self._launch.on_question(question) if self._launch.on_question else ""
        self._connection.send(protocol.encode(RequestKind.ANSWER, asker, answer))

    def _send_input(self, stdin: Input) -> None:
        with contextlib.suppress(CrossError):  # `_follow` meets the same fault
            while (data := stdin.peek()) is not None:
                count = sum(row[0] for row in self._connection.call(RequestKind.STDIN, self._call.id, data).result())
                stdin.consume(count)
                if not data or count < len(data):
                    return

    def _follow(self, output: Callable[[bytes], None]) -> ProcessExit:
        connection, began = self._connection, time.monotonic()
        ended, timed_out_at, killed_at = None, 0.0, 0.0
        last_seconds = LAST_SECONDS if self._launch.timeout_signal else 0
        receivers = {ReplyKind.STDOUT: output}
        if stderr := self._launch.streams.stderr:
            receivers[ReplyKind.STDERR] = stderr
        with_warnings = ReplyKind.STDERR if stderr else ReplyKind.STDOUT
        while True:
            kind, body = self._call.next_reply(began) or (None, b"")
            check_cancelled()
            for number in self._launch.streams.signals():
                connection.send(protocol.encode(RequestKind.SIGNAL, self._call.id, _DEVICE_NUMBERS.get(number, number)))
            if kind in receivers:
                if shown := self._filter.feed(body) if self._filter and kind == with_warnings else body:
                    receivers[kind](shown)
                self._acknowledge(len(body))
            elif kind == ReplyKind.QUESTION:
                asked = time.monotonic()
                self._answer(body)
                began += time.monotonic() - asked  # sending files is not the test's own time
            elif kind == ReplyKind.EXITED:
                self.pid, *report = connection.decode(body, "nnnnnnb")[0]
                ended = _exit_of(*report)
            elif kind in (ReplyKind.DONE, ReplyKind.KEPT) and ended:
                if self._filter and self._filter.held:
                    receivers[with_warnings](self._filter.held)
                self.health = Health(*connection.decode(body, "nnn")[0])
                if timed_out_at:
                    return ProcessExit(timed_out=True, seconds=ended.seconds, began_ns=ended.began_ns)
                return replace(ended, left_processes=kind == ReplyKind.KEPT)
            if ended is None and not timed_out_at and self._launch.is_overdue(began):
                timed_out_at = time.monotonic()
                if self._launch.timeout_signal:
                    connection.send(protocol.encode(RequestKind.SIGNAL, self._call.id, self._launch.timeout_signal))
            if ended is None and timed_out_at and not killed_at and time.monotonic() >= timed_out_at + last_seconds:
                killed_at = time.monotonic()
                connection.call(RequestKind.KILL, self._call.id)
            elif ended is None and killed_at and time.monotonic() - killed_at > connection.liveness.response_timeout:
                raise connection.liveness.mark_lost("a test that timed out could not be ended")

    def _acknowledge(self, count: int) -> None:
        """Acknowledge output. The agent limits unacknowledged output, so memory use stays bounded."""
        self._unacknowledged += count
        if self._unacknowledged >= protocol.CHUNK_SIZE:
            self._connection.send(protocol.encode(RequestKind.CONSUMED, self._call.id, self._unacknowledged))
            self._unacknowledged = 0


def _exit_of(
    status: int, start_errno: int, microseconds: int, peak_memory_kb: int, now: int, offsets: bytes
) -> ProcessExit:
    ended = ProcessExit(is_started=not start_errno, seconds=microseconds / 1e6, peak_memory_kb=peak_memory_kb)
    ended = replace(
        ended, began_ns=1000 * (now - microseconds), offsets=tuple(n for (n,) in protocol.decode(offsets, "n"))
    )
    if number := status & 0x7F:
        return replace(ended, signal=f"SIG{_SIGNALS.get(number, number)}")
    return replace(ended, code=status >> 8 & 0xFF)


def check_reporting(connection: Connection) -> None:
    """Raise unless a known exit code and a known signal come back right. No verdict is trusted before this."""
    agent, timeout = f"{connection.folder}/{AGENT_NAME}", connection.liveness.response_timeout
    probes = [RemoteProcess(connection, Launch(argv=(agent, *args), cwd="/", timeout=timeout)) for args in _PROBES]
    for probe, expected in zip(probes, _PROBES.values(), strict=True):
        ended = probe.wait(lambda _: None)
        if ended.timed_out:
            raise connection.liveness.mark_silent()
        if not ended.is_started and ended.code == 127:
            raise connection.liveness.mark_lost(f"{connection.folder} was wiped")
        if (ended.code, ended.signal) != (expected.code, expected.signal):
            raise Unavailable(
                f"{connection.name} cannot be trusted with verdicts: {_ending(expected)} came back as {_ending(ended)}",
                f"delete {connection.folder} there, so that its agent is copied anew, or use another device",
            )


def _ending(ended: ProcessExit) -> str:
    return ended.signal or f"exit code {ended.code}"
