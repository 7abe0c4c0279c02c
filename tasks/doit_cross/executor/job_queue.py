"""The jobs that wait for a device."""

import bisect
import heapq
import itertools
from collections.abc import Callable, Iterator, Sequence

from doit_cross.devices.base import Device, Meter, SandboxSpec
from doit_cross.model.errors import CrossError


class Job:
    """A unit of work for one device. The scheduler owns the fields after `reconnect_timeout`."""

    def __init__(self, devices: Sequence[Device], meter: Meter) -> None:
        self.devices = list(devices)
        self.meter = meter
        self.rank: tuple[float, ...] = ()
        """The sort key. The job with the lowest rank starts first."""
        self.locks: frozenset[str] = frozenset()
        self.after: Job | None = None
        """A job that must have ended before this one starts."""
        self.serial = False
        self.processors = 1
        self.can_prepare_early = False
        """Whether the job's sandbox may be filled while another such job runs on the device."""
        self.can_queue = False
        """Whether such a job may also leave it to the device to start it after another that may."""
        self.reconnect_timeout = 0.0
        """Seconds to wait for a lost device."""
        self.prefetched_to: Device | None = None
        self.is_staged = False
        self.is_done = False
        self.losses = 0
        self.error: BaseException | None = None

    @property
    def is_queued(self) -> bool:
        return self.can_queue and self.can_prepare_early

    def sandbox_spec(self, device: Device) -> SandboxSpec:
        """Return the files that may be sent to the device before the job starts."""
        raise NotImplementedError

    def run(self, device: Device, on_staged: Callable[[], None]) -> None:
        """Do the work.

        Call `on_staged` before anything runs; it may wait or raise. A CrossError may lead to a retry.
        """
        raise NotImplementedError

    def give_up(self, error: CrossError) -> None:
        """Report that the job will not run."""
        raise NotImplementedError


class JobQueue:
    """Jobs in the order of their ranks. Those that need the same are kept together, and are passed over together."""

    def __init__(self) -> None:
        self._alike: dict[object, list[Job]] = {}
        self._places: dict[Job, tuple[tuple[float, ...], int]] = {}
        self._count = itertools.count()

    def __contains__(self, job: Job) -> bool:
        return job in self._places

    def __len__(self) -> int:
        return len(self._places)

    def add(self, job: Job, *, first: bool = False) -> None:
        """Add a job. What it needs must not change while it waits."""
        self._places[job] = ((), -next(self._count)) if first else (job.rank, next(self._count))
        bisect.insort(self._alike.setdefault(_needs(job), []), job, key=self._places.__getitem__)

    def remove(self, job: Job) -> None:
        alike = self._alike[_needs(job)]
        del alike[bisect.bisect_left(alike, self._places[job], key=self._places.__getitem__)]
        del self._places[job]
        if not alike:
            del self._alike[_needs(job)]

    def matching(self, suits: Callable[[Job], bool] = bool) -> Iterator[Job]:
        """Yield the jobs whose needs suit, in order."""
        return heapq.merge(*(jobs for jobs in self._alike.values() if suits(jobs[0])), key=self._places.__getitem__)


def _needs(job: Job) -> object:
    return tuple(job.devices), job.locks, job.serial, job.processors, job.after
