"""The state that all the steps of one run share."""

import contextlib
import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from doit_cross.model.console import Console
from doit_cross.model.options import Options
from doit_cross.model.results import TestResult
from doit_cross.state.digests import Digests
from doit_cross.state.machine import ThisMachine
from doit_cross.state.signature import Signature
from doit_cross.state.store import STATE_FOLDER, Store
from doit_cross.system.trimming import files_below, is_due, trim

Service = TypeVar("Service")
_GROWING = ("logs", "results", "passes")
"""The parts of the state folder that gain files with each new test and device. Each has this limit."""
_MOST_BYTES = 1e9


class Session:
    """One run's root folder, options, console, state store, digests and services."""

    def __init__(self, root: Path, options: Options, console: Console, *, read_only: bool = False) -> None:
        self.root = root
        self.options = options
        self.console = console
        self.read_only = read_only
        """True for a dry run, `why`, `list` and the like: nothing may be written, here or on a device."""
        self.state = root / STATE_FOLDER
        self.store = Store(self.state, console.note, read_only=read_only)
        self.digests = Digests(self.store)
        self.machine = ThisMachine(root, self.store, self.digests, placeholders=read_only)
        self.tests: list[TestResult] = []
        self.failures = 0
        """The number of those tests that failed."""
        self.began = time.monotonic()
        self._services: dict[object, Any] = {}
        self._noted: set[str] = set()
        self._lock, self._counting = threading.RLock(), threading.Lock()
        self._process = os.getpid()

    @property
    def is_main_process(self) -> bool:
        return os.getpid() == self._process

    def signature(self) -> Signature:
        return Signature(self.root, self.digests)

    def service(self, create: Callable[["Session"], Service]) -> Service:
        """Return this run's one instance of a service. If it has a `close` method, that is called when the run ends."""
        with self._lock:
            if create not in self._services:
                self._services[create] = create(self)
            service: Service = self._services[create]
            return service

    def add_test(self, result: TestResult) -> bool:
        """Report a test's final verdict. Return False if it is dropped, as a second one that involved no device."""
        with self._counting:
            if result.host_only and self.options.each_device and any(_are_alike(result, each) for each in self.tests):
                return False
            self.tests.append(result)
            self.failures += result.fails_the_run
        self.console.test_ended(result)
        return True

    def drop_test(self, result: TestResult) -> None:
        """Take back a verdict, because the test must run again."""
        with self._counting:
            self.tests.remove(result)
            self.failures -= result.fails_the_run

    def note_once(self, text: str) -> None:
        with self._counting:
            is_new = text not in self._noted
            self._noted.add(text)
        if is_new:
            self.console.note(text)

    def close(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.callback(self.digests.save)
            for service in self._services.values():
                if hasattr(service, "close"):
                    stack.callback(service.close)
            self._services = {}
        if not self.read_only and self.is_main_process and is_due(self.state):
            for name in _GROWING:
                trim(files_below(self.state / name), _MOST_BYTES)


def _are_alike(one: TestResult, other: TestResult) -> bool:
    return other.host_only and (one.name, one.variant, one.status) == (other.name, other.variant, other.status)
