"""Child processes. Each gets its own group, and none outlives the run, however that ends."""

import contextlib
import os
import signal
import subprocess
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import IO, NamedTuple

from doit_cross.model.errors import Cancelled, Unavailable
from doit_cross.system.hosts import host_system

Stream = int | IO[bytes] | None
GRACE_SECONDS = 3

# Nothing of ours runs after SIGKILL, so a shell waits for our end of a pipe to close and then ends the
# groups that are left. It holds the folder's lock until they are gone.
_WATCHDOG = """
groups=' '
while read -r sign id; do
  if [ "$sign" = + ]; then groups="$groups$id "; else groups="${groups%% $id *} ${groups#* $id }"; fi
done
for id in $groups; do kill -s TERM -- "-$id"; done
for id in $groups; do
  tries=60
  while [ $((tries -= 1)) -gt 0 ] && kill -s 0 -- "-$id"; do sleep 0.05; done
  kill -s KILL -- "-$id"
done
"""


class _CancelFlag:
    """An event that a signal handler may set. `threading.Event` takes a lock, which the interrupted code may hold."""

    _is_set = False

    def set(self) -> None:
        self._is_set = True

    def clear(self) -> None:
        self._is_set = False

    def is_set(self) -> bool:
        return self._is_set

    def wait(self, seconds: float) -> bool:
        deadline = time.monotonic() + seconds
        while not self._is_set and (left := deadline - time.monotonic()) > 0:
            time.sleep(min(left, 0.02))
        return self._is_set


cancelled = _CancelFlag()
"""The flag that is set when the run must end. All code that waits or loops has to check it."""
# `nohup` and a shell's `&` start us with signals ignored. A test must not inherit that, or its verdict could differ.
# Python ignores SIGPIPE and SIGXFSZ itself, and `subprocess` restores those two.
_IGNORED_SIGNALS = [
    number
    for number in signal.valid_signals() - {signal.SIGPIPE, signal.SIGXFSZ}
    if signal.getsignal(number) == signal.SIG_IGN
]
_groups: set[int] = set()
_put_off: list[tuple[int, float]] | None = None
_watchdog: subprocess.Popen[bytes] | None = None


class Captured(NamedTuple):
    """The exit code, standard output and standard error of a finished command."""

    code: int
    out: str
    err: str


def start_watchdog(lock: int) -> None:
    """Start the shell that ends our children if we are killed. It holds `lock` until they are gone."""
    global _watchdog  # noqa: PLW0603
    _watchdog = subprocess.Popen(
        ["/bin/sh", "-c", _WATCHDOG],
        bufsize=0,
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        pass_fds=[lock],
        start_new_session=True,
    )


def stop_watchdog() -> None:
    if _watchdog and _watchdog.stdin:
        _watchdog.stdin.close()
        with contextlib.suppress(subprocess.TimeoutExpired):  # in a container, nobody else may reap it
            _watchdog.wait(0.5)


def _tell_watchdog(sign: bytes, group: int) -> None:
    if _watchdog and _watchdog.stdin:
        with contextlib.suppress(OSError, ValueError):
            _watchdog.stdin.write(b"%s %d\n" % (sign, group))


def signal_group(group: int, number: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(group, number)


@contextlib.contextmanager
def passing_on_signals() -> Iterator[Callable[[], list[int]]]:
    """Put off `cancel` until the block ends, so that a program may end in its own way and its files come back.

    Yield a function that returns the new signals for the program: the user's, and SIGKILL if it then goes on running.
    """
    global _put_off  # noqa: PLW0603
    due: list[tuple[int, float]] = []
    _put_off = due
    taken = 0

    def new_signals() -> list[int]:
        nonlocal taken
        numbers = [number for number, moment in due[taken:] if moment <= time.monotonic()]
        taken += len(numbers)
        return numbers

    check_cancelled()
    try:
        yield new_signals
    finally:
        _put_off = None
        if due:
            cancel()


def cancel(number: int = signal.SIGTERM) -> None:
    """Ask every child to end, and start no more. `number` is the signal that we were sent."""
    if (due := _put_off) is not None:
        due += [(number, 0.0), (signal.SIGKILL, time.monotonic() + GRACE_SECONDS)]
        return
    cancelled.set()
    for group in list(_groups):
        signal_group(group, signal.SIGTERM)


def check_cancelled() -> None:
    if cancelled.is_set():
        raise Cancelled("interrupted")


def pause(seconds: float) -> None:
    """Sleep, unless the run is cancelled."""
    cancelled.wait(seconds)
    check_cancelled()


def _restore_signals() -> None:
    for number in _IGNORED_SIGNALS:
        signal.signal(number, signal.SIG_DFL)


def core_count() -> int:
    """Return the number of cores that this process may use."""
    return len(host_system.cores())


@contextlib.contextmanager
def spawn(
    argv: Sequence[str],
    *,
    cwd: Path | str | None = None,
    env: Mapping[str, str | None] | None = None,
    stdin: Stream = subprocess.DEVNULL,
    stdout: Stream = subprocess.PIPE,
    stderr: Stream = subprocess.STDOUT,
    cleans_up: bool = False,
) -> Iterator[subprocess.Popen[bytes]]:
    """Start a child with `env` added to ours (None unsets), and end its group if it still runs when the block ends.

    A child that `cleans_up` is neither refused nor ended by `cancel`: it ends a test on a device, say.
    """
    if not cleans_up:
        check_cancelled()
    try:
        child = subprocess.Popen(
            argv,
            cwd=cwd,
            env={name: value for name, value in {**os.environ, **env}.items() if value is not None} if env else None,
            stdin=stdin,
            stdout=stdout,
            stderr=stderr,
            start_new_session=True,
            preexec_fn=_restore_signals if _IGNORED_SIGNALS else None,  # noqa: PLW1509 (it takes no lock)
        )
    except OSError as error:
        if cwd and not os.path.isdir(cwd):
            raise Unavailable(f"cannot run {argv[0]} in {cwd}, which is no folder", "check the path") from None
        raise Unavailable(f"cannot run {argv[0]}: {error.strerror}", f"install {argv[0]}, or put it on PATH") from None
    _tell_watchdog(b"+", child.pid)
    try:
        if not cleans_up:
            _groups.add(child.pid)
            check_cancelled()
        yield child
    finally:
        if child.poll() is None:
            signal_group(child.pid, signal.SIGTERM)
            with contextlib.suppress(subprocess.TimeoutExpired):
                child.wait(GRACE_SECONDS)
            signal_group(child.pid, signal.SIGKILL)
            child.wait()
        _groups.discard(child.pid)
        _tell_watchdog(b"-", child.pid)
        for pipe in (child.stdin, child.stdout, child.stderr):
            if pipe:
                with contextlib.suppress(OSError):
                    pipe.close()


def capture(
    argv: Sequence[str],
    *,
    cwd: Path | str | None = None,
    env: Mapping[str, str | None] | None = None,
    timeout: float | None = None,
    cleans_up: bool = False,
) -> Captured:
    """Run a command whose output is small enough to hold."""
    with spawn(argv, cwd=cwd, env=env, stderr=subprocess.PIPE, cleans_up=cleans_up) as child:
        try:
            out, err = child.communicate(timeout=timeout)
        except subprocess.TimeoutExpired:
            raise Unavailable(f"{argv[0]} gave no answer in {timeout:g} s", "try it by hand") from None
    if not cleans_up:
        check_cancelled()
    return Captured(child.returncode, os.fsdecode(out), err.decode(errors="replace"))
