"""The scheduler, which assigns waiting jobs to devices. All the variants of a run share it."""

import functools
import itertools
import threading
import time
from collections.abc import Callable, Iterable, Iterator, Sequence

from doit_cross.devices.base import Device, SourceChanged, remote_of
from doit_cross.executor.job_queue import Job, JobQueue
from doit_cross.model.errors import Cancelled, CrossError, DeviceLost, Unavailable
from doit_cross.state.session import Session
from doit_cross.system.processes import cancelled, pause

_MOST_LOSSES = 3
_LARGEST_BATCH = 16
_LOOK_AHEAD = 128
"""The number of waiting jobs whose files may be sent ahead. The search for them is repeated at every event."""
_POLL_SECONDS = 0.1
_RECONNECT_SECONDS = 0.25


class _Requeue(Exception):
    """Raised to send a job that was prepared early back to the queue."""


class Scheduler:
    """A session service that runs jobs on devices, with one thread for each slot of a device.

    A phone or board gets two more threads: one sends the files of upcoming jobs, and one fills the next job's sandbox.
    """

    def __init__(self, session: Session) -> None:
        self._note = session.console.note
        self._changed = threading.Condition()
        self._waiting = JobQueue()
        self._running: dict[Job, Device] = {}
        self._prepared: set[Job] = set()
        """The jobs in `_running` that were prepared early, and still wait for a slot."""
        self._threads: dict[Device, list[threading.Thread]] = {}
        self._reconnecting: set[Device] = set()
        self._lost: dict[Device, CrossError] = {}
        self._is_closed = False

    def submit(self, jobs: Sequence[Job]) -> None:
        with self._changed:
            for job in jobs:
                self._waiting.add(job)
            for device in dict.fromkeys(device for job in jobs for device in job.devices):
                if device not in self._threads:
                    loops = [self._work] * device.slots
                    if remote_of(device):
                        loops += (self._work, self._prefetch)
                    self._threads[device] = [threading.Thread(target=each, args=[device]) for each in loops]
                    for thread in self._threads[device]:
                        thread.daemon = True
                        thread.start()
            self._fail_unrunnable()

    def wait(self, jobs: Iterable[Job], until: Callable[[Job], bool], tick: Callable[[], None] | None = None) -> None:
        """Wait until each job is done or satisfies `until`. A cancelled run gives up the jobs that have not started."""
        next_tick = 0.0
        with self._changed:
            for job in jobs:
                while not (job.is_done or until(job)):
                    if cancelled.is_set() and self._waiting:
                        self._withdraw(self._waiting.matching(), Cancelled("interrupted"))
                        continue
                    self._changed.wait(_POLL_SECONDS)
                    if tick and time.monotonic() > next_tick:
                        next_tick = time.monotonic() + _POLL_SECONDS
                        tick()

    def withdraw(self, jobs: Iterable[Job], error: CrossError) -> None:
        """Give up those of the jobs that have not started."""
        with self._changed:
            self._withdraw((job for job in jobs if job in self._waiting), error)

    def close(self) -> None:
        with self._changed:
            self._is_closed = True
            self._fail_unrunnable()
        for thread in (thread for threads in self._threads.values() for thread in threads):
            thread.join()

    def _work(self, device: Device) -> None:
        while job := self._take(device):
            try:
                job.run(device, functools.partial(self._await_slot, job, device))
            except _Requeue:
                with self._changed:
                    self._requeue(job)
                    self._fail_unrunnable()
            except DeviceLost as error:
                self._lose(job, device, error)
            except CrossError as error:
                self._refuse(job, device, error)
            except OSError as error:
                self._refuse(job, device, Unavailable(str(error), "check this host's disk, and its free space"))
            except BaseException as error:
                job.error = error
                self._end(job)
            else:
                self._end(job)

    def _take(self, device: Device) -> Job | None:
        with self._changed:
            while not self._is_closed and device not in self._lost:
                if device not in self._reconnecting and not cancelled.is_set() and (job := self._next(device)):
                    self._waiting.remove(job)
                    self._prepared.update([] if self._free(device) > 0 else [job])
                    self._running[job] = device
                    job.is_staged = job.is_staged and job.prefetched_to is device
                    self._changed.notify_all()
                    return job
                self._changed.wait()
        return None

    def _next(self, device: Device) -> Job | None:
        """Return the first job that may start here. A job whose files went to another device is the last choice."""
        if any(job.serial for job in self._running):
            return None
        held = {lock for job in self._running for lock in job.locks}
        free = self._free(device)
        may_prepare = not free and self._may_prepare(device)

        def may_start(job: Job) -> bool:
            has_room = held.isdisjoint(job.locks) and min(job.processors, device.slots) <= free + may_prepare
            must_wait = (job.serial and self._running) or (job.after and not job.after.is_done)
            return has_room and device in job.devices and not must_wait

        spare = None
        for job in self._waiting.matching(may_start) if free > 0 or may_prepare else ():
            if job.prefetched_to in (None, device):
                must_wait = may_prepare and (not job.can_prepare_early or self._other_device_idle(job, device))
                return None if must_wait else job
            spare = spare or job
        return None if may_prepare else spare

    def _jobs_on(self, device: Device) -> list[Job]:
        """Return the jobs on a device's machine.

        qemu and local share one, as does a device opened with two settings.
        """
        name, here = device.info.name, device.info.sees_host_files
        return [
            job for job, each in self._running.items() if each.info.name == name or (here and each.info.sees_host_files)
        ]

    def _free(self, device: Device) -> int:
        return device.slots - sum(min(job.processors, device.slots) for job in self._jobs_on(device))

    def _may_prepare(self, device: Device) -> bool:
        is_one_at_a_time = device.slots == 1 and not device.info.sees_host_files
        jobs = self._jobs_on(device)
        return is_one_at_a_time and all(
            job.can_prepare_early and job.is_staged and job not in self._prepared and self._running[job] is device
            for job in jobs
        )

    def _other_device_idle(self, job: Job, device: Device) -> bool:
        """Return whether another device could start the job now, and has nothing else to do."""
        others = (each for each in job.devices if each is not device and each not in {*self._reconnecting, *self._lost})
        idle = (each for each in others if self._free(each) > 0)
        return any(all(other is job for other in self._waiting_for(each)) for each in idle)

    def _waiting_for(self, device: Device) -> Iterator[Job]:
        return self._waiting.matching(lambda job: device in job.devices)

    def _await_slot(self, job: Job, device: Device) -> None:
        with self._changed:
            if not job.is_staged:
                self._mark_staged([job])
            while job in self._prepared:
                if self._is_closed or cancelled.is_set() or device in {*self._reconnecting, *self._lost}:
                    raise _Requeue
                jobs = self._jobs_on(device)
                if jobs == [job] or all(each.is_queued for each in jobs):
                    self._prepared.remove(job)
                    self._changed.notify_all()
                elif self._other_device_idle(job, device):
                    raise _Requeue
                else:
                    self._changed.wait()

    def _end(self, job: Job) -> None:
        with self._changed:
            del self._running[job]
            self._prepared.discard(job)
            job.is_done = True
            self._changed.notify_all()

    def _requeue(self, job: Job) -> None:
        del self._running[job]
        self._prepared.discard(job)
        job.can_prepare_early = False
        job.prefetched_to, job.is_staged = None, False
        self._waiting.add(job, first=True)
        self._changed.notify_all()

    def _refuse(self, job: Job, device: Device, error: CrossError) -> None:
        """Requeue a job for other devices, because this one cannot take it, as when its disk is full."""
        with self._changed:
            was_prepared_early = job in self._prepared
            if was_prepared_early and not self._is_closed:  # there may be room for it alone
                self._requeue(job)
                return
            job.devices.remove(device)
            self._requeue(job)
            if self._is_closed or not isinstance(error, Unavailable) or self._lost.keys() >= set(job.devices):
                self._withdraw([job], error)

    def _lose(self, job: Job, device: Device, error: DeviceLost) -> None:
        """Requeue a job whose device was lost, and try to reconnect unless another thread is doing so."""
        with self._changed:
            is_first_report = device not in self._reconnecting and device not in self._lost
            self._reconnecting.add(device)
            job.losses += job not in self._prepared
            self._requeue(job)
            if job.losses >= _MOST_LOSSES or self._is_closed:
                self._withdraw([job], DeviceLost(f"{error.message}, {job.losses} times over", error.remedy))
            self._fail_unrunnable()
        if not is_first_report:
            return
        self._note(
            f"{error.message}: its tests move to another device, or wait up to {job.reconnect_timeout:g} s for it"
        )
        failure: CrossError | None = error
        try:
            if self._reconnect(device, job.reconnect_timeout):
                failure = None
                self._note(f"{device.info.name} is back")
        except Exception as cause:  # whatever it is, the jobs that wait for this device must hear of it
            why = cause.message if isinstance(cause, CrossError) else repr(cause)
            failure = DeviceLost(f"{error.message}, and reconnecting failed: {why}", error.remedy)
        with self._changed:
            self._reconnecting.discard(device)
            if failure:
                self._lost[device] = failure
            self._fail_unrunnable()

    def _reconnect(self, device: Device, seconds: float) -> bool:
        deadline, remote = time.monotonic() + seconds, remote_of(device)
        assert remote
        while not (is_back := remote.reconnect()) and time.monotonic() < deadline and not self._is_closed:
            pause(_RECONNECT_SECONDS)
        return is_back

    def _fail_unrunnable(self) -> None:
        if self._is_closed:
            self._withdraw(self._waiting.matching(), Cancelled("the run ended"))
        stranded = self._waiting.matching(lambda job: self._lost.keys() >= set(job.devices)) if self._lost else ()
        for job in list(stranded):
            self._withdraw([job], Cancelled("interrupted") if cancelled.is_set() else self._lost[job.devices[-1]])
        self._changed.notify_all()

    def _withdraw(self, jobs: Iterable[Job], error: CrossError) -> None:
        leaving = dict.fromkeys(jobs)
        for job in leaving:
            self._waiting.remove(job)
        for job in leaving:
            try:
                job.give_up(error)
            finally:
                job.is_done = True
        self._changed.notify_all()

    def _prefetch(self, device: Device) -> None:
        """Send the files of waiting jobs.

        Batches start small, so that the first tests do not wait for later ones' files.
        """
        size, remote = 1, remote_of(device)
        while remote and (batch := self._claim(device, size)):
            try:
                remote.stage([job.sandbox_spec(device) for job in batch], batch[0].meter)
            except (CrossError, SourceChanged, OSError):
                continue  # the job meets the same fault when it starts, and deals with it
            self._mark_staged(batch)
            size = min(size * 2, _LARGEST_BATCH)

    def _claim(self, device: Device, size: int) -> list[Job]:
        with self._changed:
            while not self._is_closed and device not in self._lost:
                if device not in self._reconnecting and (batch := self._to_prefetch(device)[:size]):
                    for job in batch:
                        job.prefetched_to = device
                    return batch
                self._changed.wait()
        return []

    def _to_prefetch(self, device: Device) -> list[Job]:
        """Return the next jobs that only this device can run, or else the next job that other devices could run too."""
        running = self._jobs_on(device)
        if not running or not all(job.is_staged for job in running) or cancelled.is_set():
            return []
        soon = list(itertools.islice(self._waiting_for(device), _LOOK_AHEAD))
        unsent = [job for job in soon if job.prefetched_to is None]
        batch = [job for job in unsent if len(job.devices) == 1 and job.meter == unsent[0].meter]
        return batch or ([] if any(job.prefetched_to is device for job in soon) else unsent[:1])

    def _mark_staged(self, jobs: Iterable[Job]) -> None:
        with self._changed:
            for job in jobs:
                job.is_staged = True
            self._changed.notify_all()
