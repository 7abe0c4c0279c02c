"""Staging and running tests while the build goes on.

This cannot cause a wrong result: files on a device are identified by content, and an early verdict counts only if the
test's signature is the same once the build has ended.
"""

import contextlib
import queue
import threading
import time
from collections import defaultdict

from doit_cross.devices.base import SourceChanged, remote_of
from doit_cross.elf.binary import preload_reader
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.selection import selected_groups
from doit_cross.executor.group_job import GroupJob
from doit_cross.executor.suite import SuiteRun, known_test_list
from doit_cross.model.errors import CrossError

_HEAD_START_SECONDS = 2
"""The head start of tests with little data, so that the device has work while large files are sent."""


class EarlyStarter:
    """Starts each test once its program is linked.

    It uses only phones and boards, as the build keeps this host busy.
    """

    def __init__(self, run: SuiteRun) -> None:
        self._run = run
        self._linked: queue.SimpleQueue[str | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._is_over = False
        self._delayed: list[GroupJob] = []
        self._delayed_until = 0.0

    def linked(self, target: str) -> None:
        """Note that a target has been linked. An empty name means only that the build has work to do."""
        self._linked.put(target)
        if self._thread is None:
            self._thread = threading.Thread(target=self._follow, daemon=True)
            self._thread.start()

    def close(self) -> None:
        self._is_over = True
        self._linked.put(None)
        if self._thread:
            self._thread.join()
            self._run.devices.forget_absence()

    def _follow(self) -> None:
        with contextlib.suppress(CrossError, SourceChanged, OSError):  # the push step meets any real fault again
            test_list = known_test_list(self._run.session, self._run.suite)
            if test_list is None or test_list.listing.pre_test:
                return
            by_target = defaultdict(list)
            for group in selected_groups(test_list, self._run.suite, self._run.session.options):
                if len(group.tests) == 1 and not group.tests[0].disabled and not group.tests[0].is_script:
                    by_target[test_list.target_of.get(group.tests[0].argv[0])].append(group)
            cache = ResultCache(self._run.session, test_list)
            # While the compiler is at work: load the parser that its first program will need, and check the devices.
            preload_reader()
            self._run.devices.get_ready()
            while (target := self._next_linked()) is not None and not self._is_over:
                for group in by_target.pop(target, ()):
                    self._start(cache, group)

    def _next_linked(self) -> str | None:
        """Wait for the next linked target, and meanwhile submit the delayed jobs when they are due."""
        while self._delayed:
            if (left := self._delayed_until - time.monotonic()) <= 0:
                self._submit(self._delayed)
                self._delayed = []
            else:
                with contextlib.suppress(queue.Empty):
                    return self._linked.get(timeout=left)
        return self._linked.get()

    def _submit(self, jobs: list[GroupJob]) -> None:
        self._run.early.update((job.group.tests[0].name, job) for job in jobs)
        self._run.scheduler.submit(jobs)

    def _start(self, cache: ResultCache, group: TestGroup) -> None:
        run, test = self._run, group.tests[0]
        if test.name in run.early:  # from the build's first pass; it runs again later if its files have changed
            return
        fitting = run.devices.compatible(cache.context, group.tests)
        lookup, devices = run.look_up(cache, group, fitting), list(filter(None, map(remote_of, fitting)))
        if not devices or (run.suite.runs and not lookup.reasons):
            return
        inputs = cache.collector.inputs_of(test, devices[0].info)
        # A path that does not exist may be one that the build has yet to make.
        awaits_files = any(not each.exists for found in inputs.references.values() for each in found)
        shares_files = (footprint := cache.last_footprint(test.name)) and footprint.is_joined
        must_wait = shares_files or test.outputs or test.serial or test.required_files or run.session.options.maxfail
        if run.suite.runs and not (awaits_files or must_wait or test.wrapper):
            job = run.job(cache, group, lookup, list(devices), None)
            if job.can_prepare_early:
                self._submit([job])
            else:
                self._delayed_until = self._delayed_until if self._delayed else time.monotonic() + _HEAD_START_SECONDS
                self._delayed.append(job)
        elif len(devices) == 1 or not run.suite.runs:
            for device in devices:
                device.stage([cache.first_spec(group.tests, device.info)], run.meter)
