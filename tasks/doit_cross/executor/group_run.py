"""One pass through a group's tests on one device: staging, running and recording each of them."""

import contextlib
import functools
import os
import time
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from doit_cross.config.resolved import Suite
from doit_cross.devices.base import Device, Meter, remote_of
from doit_cross.devices.symbols import without_dump
from doit_cross.executor.attempt import Attempt, Staged, attempt
from doit_cross.executor.cache.result_cache import ResultCache
from doit_cross.executor.cache.runs import FLAKY, Reason, TestRun, flaky_note
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import NOT_BUILT, TestSpec
from doit_cross.executor.inputs.collect import InputCollector
from doit_cross.executor.outcome import Outcome, log_path, not_run, result_of
from doit_cross.executor.places import DevicePlace, HostPlace, Place
from doit_cross.executor.results import results_archive
from doit_cross.executor.verdict import Verdict
from doit_cross.executor.watch import JournalServer, OnFootprint, TestWatch
from doit_cross.model.errors import Cancelled, CrossError, DeviceLost, Failed, NotGiven, Unavailable
from doit_cross.model.results import DEVICE_LOG, FAILURES, FailedAttempt, TestResult
from doit_cross.state.leftovers import NO_TEST, Leftovers
from doit_cross.system.files import display_path, is_within
from doit_cross.system.secrets import redact


class GroupRun:
    """The tests of a group, run once each and in order."""

    def __init__(
        self,
        cache: ResultCache,
        suite: Suite,
        group: TestGroup,
        device: Device,
        server: JournalServer | None,
        upstream: Mapping[str, str],
    ) -> None:
        """`upstream` has the fingerprints of the cached passes that these tests follow."""
        self.meter = Meter()
        self.can_move = False
        """Whether another device could take the group, if this one cannot run a script's program."""
        self.is_queued = False
        """Whether its one test may be sent while another runs, for the device to start."""
        self.failed_before: set[str] = set()
        """The tests that did not pass in an earlier pass through the group."""
        self.inputs_seen: dict[str, str] | None = {}
        """The state of all that the tests asked for, or None if some of it changed under them."""
        self._cache, self._context, self._session = cache, cache.context, cache.session
        self._suite, self._group, self._device, self._server = suite, group, device, server
        self._upstream = dict(upstream)
        self._failed: set[str] = set()
        self._uncached: set[str] = set()
        self._background = contextlib.ExitStack()
        """Ends the processes that fixtures left running, such as a server."""
        self.on_footprint: OnFootprint | None = None
        self._collector = InputCollector(self._context, hides=False) if server else cache.collector
        """With a journal, the tests see the real folders as they are."""

    def staged(self) -> Generator[tuple[TestSpec, Callable[[], Staged]], None, None]:
        """Yield each test, with a function that gives it ready to start. On a device they share a sandbox."""
        with self._background, contextlib.ExitStack() as stack:
            sandboxed: Place | None = None
            for test in self._group.tests:
                if test.needs_sandbox(self._device.info) and not sandboxed:
                    sandboxed = stack.enter_context(self._sandbox(test))
                    stack.callback(self._background.close)  # before the sandbox goes to another test
                yield test, functools.partial(self._staged, test, sandboxed)

    def run(self, test: TestSpec, staged: Callable[[], Staged], reason: Reason, log_suffix: str = "") -> Outcome:
        """Run a test with its retries, and record its verdict at once. A log that shows a failure gets the suffix."""
        try:
            if failed := sorted(self._group.dependencies[test.name].needs & self._failed):
                raise Failed(f"it needs {failed[0]}, which did not pass")
            entries = self._cache.entries(self._group, test, self._device.info, self._upstream)
            ready = staged()
        except (DeviceLost, Cancelled):
            raise
        except CrossError as error:
            return self.give_up(test, error)
        log = self._log_path(self._device.info.name, test)
        try:
            last, earlier, caveat = self._attempts(ready, log)
        except (DeviceLost, Cancelled):
            raise
        except CrossError as error:
            if (
                isinstance(error, Unavailable)
                and not isinstance(error, NotGiven)
                and (self.can_move or ready.place.sandbox)
            ):
                raise
            return self.give_up(test, error)
        device = "local" if last.host_only else self._device.info.name
        dest = self._log_path(device, test)
        if log_suffix and last.verdict.status != "passed":
            dest = dest.with_suffix(f"{log_suffix}.log")
        *logs, last_log = (display_path(each, self._session.root) for each in _move_logs(log, dest, len(earlier)))
        result = replace(
            self._result(ready, last, device),
            attempts=len(earlier) + 1,
            earlier_attempts=tuple(replace(each, log=path) for each, path in zip(earlier, logs, strict=True)),
            reason=str(reason),
            log=last_log,
        )
        if test.is_script and not last.host_only:
            entries |= self._cache.launcher_entries(test, self._device.info)
        self._record(ready, last, result, entries, caveat)
        return Outcome(result)

    def give_up(self, test: TestSpec, error: CrossError) -> Outcome:
        self._failed.add(test.name)
        self._uncached.add(test.name)
        return not_run(self._suite, test.name, error)

    def _log_path(self, device: str, test: TestSpec) -> Path:
        log = log_path(self._session, self._suite.build, device, test.name)
        is_unrecorded = test.name in self._cache.passes.frozen  # the log of its cached pass must stay
        return log.with_suffix(".wrapped.log") if is_unrecorded else log

    def _asked_last_time(self, test: TestSpec) -> Sequence[str]:
        return footprint.asked if (footprint := self._cache.last_footprint(test.name)) else ()

    @contextlib.contextmanager
    def _sandbox(self, first: TestSpec) -> Iterator[Place]:
        from doit_cross.executor.mirror import beforehand
        from doit_cross.executor.mirror.mirror import Mirror

        context, info, collector, tests = self._context, self._device.info, self._collector, self._group.tests
        files = beforehand.new_files(collector, info, tests)
        # On a device, the later tests get theirs when their turn comes.
        for inputs in self._cache.collector.for_sandbox(tests if info.sees_host_files else [first], info):
            with contextlib.suppress(CrossError):  # it is met again when the test runs
                used = self._asked_last_time(first)
                beforehand.give_inputs(files, collector, inputs, used, asks=collector.can_ask(inputs))
        if info.sees_host_files:
            with self._device.sandbox(files.take(), self.meter) as folder:
                yield HostPlace(context, info, folder)
            return
        with Mirror.opened(collector, self._device, self.meter, files, writes_back=bool(self._server)) as mirror:
            place = DevicePlace(context, info, mirror)
            place.asked_last_time = {test.name: self._asked_last_time(test) for test in tests}
            yield place

    def _staged(self, test: TestSpec, sandboxed: Place | None) -> Staged:
        info = self._device.info
        place = sandboxed if sandboxed and test.needs_sandbox(info) else HostPlace(self._context, info)
        # The paths that it names may have come or gone since the tests began.
        collector = (
            InputCollector(self._context, hides=False) if self._server and place.sandbox else self._cache.collector
        )
        inputs = collector.inputs_of(test, info)
        now = self._collector if place.sandbox or self._server else InputCollector(self._context, hides=False)
        queue = self._background if self.is_queued else None
        return Staged(inputs, place, self._device, now, self.meter, self._asked_last_time(test), queue)

    def _attempts(self, staged: Staged, log: Path) -> tuple[Attempt, list[FailedAttempt], str]:
        """Return the last attempt, the earlier ones, and its caveat. The earlier logs stay beside the last one."""
        earlier: list[FailedAttempt] = []
        while True:
            began = time.monotonic()
            last, caveat = self._attempt(staged, log)
            if last.verdict.status in ("passed", "skipped") or len(earlier) >= self._context.retries(
                staged.inputs.test
            ):
                break
            message, seconds = redact(last.verdict.message), round(last.end.seconds, 3)
            earlier.append(FailedAttempt(status=last.verdict.status, message=message, seconds=seconds))
            log.replace(log.with_suffix(f".attempt{len(earlier)}.log"))
        remote = remote_of(self._device) if last.verdict.status in FAILURES else None
        device_log = (
            without_dump(remote.log_since(began + last.end.queued_seconds), last.end.crash_log) if remote else ""
        )
        if parts := [part for part in (last.end.crash_log, device_log and f"{DEVICE_LOG}\n{device_log}") if part]:
            with log.open("a", errors="replace") as file:
                file.writelines(f"\n{redact(part)}\n" for part in parts)
        if last.verdict.status == "passed" and earlier:
            flaky = last.verdict._replace(status="flaky", message=f"it passed only at attempt {len(earlier) + 1}")
            last = replace(last, verdict=flaky)
        return last, earlier, caveat

    def _attempt(self, staged: Staged, log: Path) -> tuple[Attempt, str]:
        test = staged.inputs.test
        watch = TestWatch(self._context, test, self._server, self.on_footprint)
        watch.hidden = staged.collector.hidden_from_devices if staged.place.sandbox else set()
        with contextlib.ExitStack() as stack:
            stack.callback(watch.close)
            # What it did counts even if it was not run to its end.
            stack.callback(watch.read)
            self._check_ready(staged, watch)
            may_serve = test.sets_up or any(test.name in each.follows for each in self._group.dependencies.values())
            done = attempt(staged, watch, log, self._background if may_serve else None)
            unread = stack.pop_all()
        if done.end.left_processes:
            self._background.push(unread)
        else:
            watch.close()
        if done.verdict.status == "passed" and (missing := self._missing_outputs(staged, done)):
            done = replace(done, verdict=Verdict("failed", f"it did not write {missing[0]}"))
        return done, watch.caveat

    def _check_ready(self, staged: Staged, watch: TestWatch) -> None:
        """Raise a CrossError in the cases that CTest would report as Not Run."""
        test, root = staged.inputs.test, self._context.root

        def exists(path: str) -> bool:
            watch.note("P", path)
            return (os.path.exists(path) and path not in watch.hidden) or (test.is_bare and path == test.cwd)

        if not exists(test.cwd):
            raise Failed(f"its working folder {display_path(test.cwd, root)} does not exist")
        for path in test.required_files:
            if not exists(path):
                raise Failed(f"it requires {display_path(path, root)}, which does not exist")
        if not test.is_script:
            return
        arg = test.argv[0]
        if not (exists(arg) and os.path.isfile(arg) if "/" in arg else self._session.machine.which(arg)):
            if arg.endswith(NOT_BUILT):
                raise Failed(f"{arg.removesuffix(NOT_BUILT)} is not built, so its cases are not known")
            raise Unavailable(f"{display_path(arg, root)} was not found", f"install it: {test.name} runs it")
        if "/" in arg and not os.access(arg, os.X_OK):
            raise Failed(f"{display_path(arg, root)} is not executable", "give it the exec bit: chmod +x")

    def _missing_outputs(self, staged: Staged, done: Attempt) -> list[str]:
        test, sandbox = staged.inputs.test, staged.place.sandbox
        if sandbox and test.generates:  # they become sources, so they must not come from a failed run
            from doit_cross.executor.inputs.host_outputs import pull_outputs

            return pull_outputs(self._context, test, sandbox)
        paths = {display_path(path, self._context.root): path for path in test.outputs}
        unwritten = [path for name, path in paths.items() if name not in done.observed.footprint.writes]
        old = set(filter(os.path.isfile, unwritten))
        old -= self._session.service(Leftovers).tracked(old)
        return [name for name, path in paths.items() if path in old or not os.path.exists(path)]

    def _result(self, staged: Staged, last: Attempt, device: str) -> TestResult:
        test, verdict = staged.inputs.test, last.verdict
        result = replace(
            result_of(self._suite, test.name, device, verdict.status),
            seconds=round(last.end.seconds, 3),
            message=redact(verdict.message),
            host_only=last.host_only,
            exit_code=last.end.code,
            signal=last.end.signal,
            backend=verdict.backend,
            cases=last.cases,
        )
        if verdict.status not in FAILURES:
            return result
        from doit_cross.executor.hints import hint

        return replace(result, hint=hint(staged, last, self._group.dependencies[test.name].follows))

    def _record(self, staged: Staged, last: Attempt, result: TestResult, entries: dict[str, str], caveat: str) -> None:
        test, observed = staged.inputs.test, last.observed
        has_failed = result.status in (*FAILURES, "flaky")
        run = TestRun(
            entries=entries,
            footprint=observed.footprint,
            outputs=self._outputs(staged, last),
            identity="" if last.host_only else self._device.info.identity,
            device=result.device,
            doubt=Reason("failed") if has_failed else self._doubt(test, last),
            failed=has_failed and not observed.doubt,
            seconds=result.seconds,
            backend=result.backend,
            cases=last.cases,
            caveat=caveat,
            has_log=True,
        )
        run = self._cache.passes.record(test.name, run)
        if run.doubt == FLAKY:
            self._session.note_once(flaky_note(test.name))
        self._upstream[test.name] = run.fingerprint() if self._group.has_order else ""
        if run.doubt:
            self._uncached.add(test.name)
        if result.status in FAILURES:
            self._failed.add(test.name)
        if self.inputs_seen is not None:
            self.inputs_seen = self.inputs_seen | observed.footprint.inputs if observed.is_steady else None
        self._cache.passes.remember(self._cache.collector.inputs_of(test, self._device.info).folders)

    def _outputs(self, staged: Staged, last: Attempt) -> dict[str, str]:
        """Return the digests of a test's declared outputs. Its pass holds only while they do."""
        context, test = self._context, staged.inputs.test
        paths = [*test.outputs]
        if test.outputs:
            written = (os.path.join(context.root, name) for name in last.observed.footprint.writes)
            recorded = self._session.service(Leftovers).written_by(NO_TEST if test.generates else test.name)
            paths += (path for path in (*written, *recorded) if any(is_within(path, each) for each in test.outputs))
        if context.has_results:
            paths.append(str(results_archive(self._session, context.build, test.name)))
        return {
            display_path(path, context.root): digest for path, digest in self._session.digests.of_all(paths).items()
        }

    def _doubt(self, test: TestSpec, last: Attempt) -> Reason | None:
        """Return why a test that did not fail is not cached."""
        if last.verdict.status != "passed":
            return Reason("other", "it was skipped last time")
        if test.name in self.failed_before:
            return Reason("failed")
        if not test.may_be_cached:
            return Reason("other", "it had cache = false")
        if last.end.left_processes:
            return Reason("other", "it leaves a process running, which may read anything")
        if last.observed.doubt:
            return Reason("other", last.observed.doubt)
        before = sorted(self._group.dependencies[test.name].follows & self._uncached)
        return Reason("follows_uncached", before[0]) if before else None


def _move_logs(log: Path, dest: Path, earlier: int) -> list[Path]:
    """Move the logs of all attempts, and return their new paths in order."""
    suffixes = [*(f".attempt{number + 1}.log" for number in range(earlier)), ".log"]
    if dest != log:
        dest.parent.mkdir(parents=True, exist_ok=True)
        for suffix in suffixes:
            log.with_suffix(suffix).replace(dest.with_suffix(suffix))
    return [dest.with_suffix(suffix) for suffix in suffixes]
