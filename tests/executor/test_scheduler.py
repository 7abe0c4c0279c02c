"""The scheduler's order and exclusions, with devices that only take notes."""

import random
import threading
import time
from types import SimpleNamespace

import pytest

from doit_cross.devices.base import SandboxSpec
from doit_cross.executor.job_queue import Job
from doit_cross.executor.scheduler import Scheduler
from doit_cross.model.device import DeviceInfo
from doit_cross.model.errors import DeviceLost, Unavailable

LONG = 30


class FakeDevice:
    """A device."""

    def __init__(self, name, slots=1, comes_back=False):
        self.info, self.slots, self.comes_back = DeviceInfo(name=name, kind="adb", identity=""), slots, comes_back
        self.was_prefetched = threading.Event()

    def stage(self, sandbox_specs, meter):
        self.was_prefetched.set()

    def reconnect(self):
        return self.comes_back


class FakeJob(Job):
    def __init__(self, devices, action=lambda device: None, **fields):
        super().__init__(devices, print)
        self.action, self.ran_on, self.given_up = action, [], None
        self.laid_out = threading.Event()
        vars(self).update(fields)

    def sandbox_spec(self, device):
        return SandboxSpec(())

    def run(self, device, on_staged):
        self.laid_out.set()
        on_staged()
        self.ran_on.append(device)
        self.action(device)

    def give_up(self, error):
        self.given_up = error


@pytest.fixture
def finish():
    scheduler = Scheduler(SimpleNamespace(console=SimpleNamespace(note=print)))

    def finish(*jobs):
        deadline = time.monotonic() + 2 * LONG

        def check_for_deadlock():
            assert time.monotonic() < deadline

        scheduler.submit(jobs)
        scheduler.wait(jobs, lambda job: False, check_for_deadlock)
        assert [job.error for job in jobs] == [None] * len(jobs)

    yield finish
    scheduler.close()


def fail_on(*devices, error=DeviceLost):
    def action(device):
        if device in devices:
            raise error("it is gone")

    return action


def test_the_lowest_rank_goes_first(finish):
    device, order = FakeDevice("a"), []
    ranks = [(2, -1), (2, -9), (0, 0), (1, -3)]
    finish(*(FakeJob([device], lambda _, rank=rank: order.append(rank), rank=rank) for rank in ranks))
    assert order == sorted(ranks)


def test_devices_work_side_by_side(finish):
    devices, both = [FakeDevice("a"), FakeDevice("b")], threading.Barrier(2, timeout=LONG)
    jobs = [FakeJob(devices, lambda _: both.wait()) for _ in range(4)]
    finish(*jobs)
    assert sorted(job.ran_on[0].info.name for job in jobs) == ["a", "a", "b", "b"]


@pytest.mark.parametrize(
    ("slots", "count", "fields"),
    [
        (1, 1, {}),
        (1, 1, {"can_prepare_early": True}),
        (2, 2, {"locks": frozenset("x")}),
        (2, 2, {"serial": True}),
        (3, 1, {"processors": 2}),
    ],
)
def test_what_must_not_overlap_does_not(finish, slots, count, fields):
    devices, alone, clash = [FakeDevice(str(n), slots) for n in range(count)], threading.Lock(), threading.Event()

    def action(device):
        if not alone.acquire(blocking=False):
            return clash.set()
        clash.wait(0.02)
        return alone.release()

    finish(*(FakeJob(devices, action, **fields) for _ in range(5)))
    assert not clash.is_set()


def test_the_next_jobs_files_are_sent_during_this_one(finish):
    device, seen = FakeDevice("a"), []
    finish(FakeJob([device], lambda _: seen.append(device.was_prefetched.wait(LONG))), FakeJob([device]))
    assert seen == [True]


def test_a_light_job_is_laid_out_early_but_leaves_for_a_device_that_falls_idle(finish):
    slow, quick, has_run = FakeDevice("slow"), FakeDevice("quick"), threading.Event()
    last = FakeJob([slow, quick], lambda _: has_run.set(), can_prepare_early=True, rank=(1,), prefetched_to=slow)
    long = FakeJob([slow], lambda _: has_run.wait(LONG), can_prepare_early=True, rank=(0,))
    short = FakeJob([quick], lambda _: last.laid_out.wait(LONG), rank=(0,))
    finish(long, short, last)
    assert last.ran_on == [quick]


@pytest.mark.parametrize("can_prepare_early", [False, True])
@pytest.mark.parametrize("error", [DeviceLost, Unavailable])
def test_jobs_leave_a_device_that_fails_them(finish, error, can_prepare_early):
    bad, good = FakeDevice("bad"), FakeDevice("good")
    jobs = [FakeJob([bad, good], fail_on(bad, error=error), can_prepare_early=can_prepare_early) for _ in range(5)]
    bound = FakeJob([bad], fail_on(bad, error=error), can_prepare_early=can_prepare_early)
    finish(bound, *jobs)
    assert [(job.ran_on[-1], job.given_up) for job in jobs] == [(good, None)] * 5
    assert isinstance(bound.given_up, error)


def test_later_jobs_do_not_wait_for_a_device_that_was_given_up(finish):
    device = FakeDevice("a")
    finish(FakeJob([device], fail_on(device)))
    finish(late := FakeJob([device]))
    assert (late.ran_on, type(late.given_up)) == ([], DeviceLost)


def test_a_job_that_keeps_bringing_its_device_down_is_given_up(finish):
    device = FakeDevice("a", comes_back=True)
    killer, other = FakeJob([device], fail_on(device)), FakeJob([device])
    finish(killer, other)
    assert (len(killer.ran_on), other.ran_on, other.given_up) == (3, [device], None)


@pytest.mark.parametrize("seed", range(12))
def test_any_mix_of_jobs_and_faults_ends_with_each_job_accounted_for(finish, seed):
    dice, active, guard = random.Random(seed), [], threading.Lock()
    devices = [FakeDevice(str(n), dice.choice([1, 1, 2]), dice.random() < 0.7) for n in range(dice.randint(1, 3))]

    def errand():
        faults = [dice.choice([DeviceLost, Unavailable]) for _ in range(dice.random() < 0.1)]

        def action(device):
            with guard:
                assert sum(place is device for _, place in active) < device.slots
                assert not any(job.serial or other.serial or job.locks & other.locks for other, _ in active)
                active.append((job, device))
            time.sleep(0.001)
            with guard:
                active.remove((job, device))
            if faults:
                raise faults.pop()("a fault")
            job.endings += 1

        fields = dice.choice([{"serial": True}, {"locks": frozenset("x")}, {}, *[{"can_prepare_early": True}] * 5])
        job = FakeJob(dice.sample(devices, dice.randint(1, len(devices))), action, endings=0, **fields)
        return job

    jobs = [errand() for _ in range(60)]
    finish(*jobs)
    assert [job.endings + bool(job.given_up) for job in jobs] == [1] * len(jobs)


@pytest.mark.parametrize("fault", [OSError(28, "No space left on device"), RuntimeError("a transport's own fault")])
def test_a_reconnect_that_raises_gives_the_device_up(finish, fault):
    def fail(error):
        raise error

    device = FakeDevice("a")
    device.reconnect = lambda: fail(fault)
    jobs = [FakeJob([device], lambda _: fail(DeviceLost("a was lost", ""))) for _ in range(2)]
    finish(*jobs)
    assert all(isinstance(job.given_up, DeviceLost) and fault.args[-1] in job.given_up.message for job in jobs)


def test_a_device_that_is_open_twice_still_runs_one_test_at_a_time(finish):
    alone, overlaps = threading.Lock(), []

    def run(_):
        overlaps.append(alone.locked())
        with alone:
            time.sleep(0.02)

    finish(*(FakeJob([device], run, can_prepare_early=True) for device in [FakeDevice("a"), FakeDevice("a")] * 3))
    assert overlaps == [False] * 6
