"""Tests that start during the build, with jobs that only take notes."""

import threading
from types import SimpleNamespace

from doit_cross.devices.base import SandboxSpec
from doit_cross.executor.cache.result_cache import CacheLookup
from doit_cross.executor.discovery.groups import TestGroup
from doit_cross.executor.discovery.spec import TestSpec
from doit_cross.executor.early_start import EarlyStarter
from doit_cross.executor.job_queue import Job
from doit_cross.executor.scheduler import Scheduler
from doit_cross.executor.suite import SuiteRun
from doit_cross.model.device import DeviceInfo
from doit_cross.model.options import Options
from doit_cross.steps.run import RunStep

TEST = TestSpec(name="t", argv=("/t",), cwd="/")


class Phone:
    info, slots = DeviceInfo(name="phone", kind="adb", identity=""), 1

    def stage(self, sandbox_specs, meter):
        pass


class HeldJob(Job):
    group = TestGroup.alone(TEST)

    def __init__(self):
        super().__init__([Phone()], print)
        self.can_prepare_early, self.started, self.may_end = True, threading.Event(), threading.Event()

    def sandbox_spec(self, device):
        return SandboxSpec(())

    def run(self, device, on_staged):
        self.started.set()
        self.may_end.wait(30)


def test_a_failed_build_does_not_wait_for_an_early_test():
    scheduler, job, given_up = Scheduler(SimpleNamespace(console=SimpleNamespace(note=print))), HeldJob(), []
    run = SuiteRun.__new__(SuiteRun)
    run.session = SimpleNamespace(service=lambda _: scheduler)
    run.jobs, run.early, run.groups, run._turn = [], {"t": job}, [TestGroup.alone(TEST)], None
    run.give_up = lambda tests, error: given_up.extend(tests)
    work = SimpleNamespace(session=SimpleNamespace(service=lambda _: SimpleNamespace(of=lambda *_: run)))
    scheduler.submit([job])
    assert job.started.wait(30)
    RunStep(name="run", suite=None, targets=()).skipped(work, "the build failed")
    assert (given_up, job.is_done) == ([TEST], False)
    job.may_end.set()
    scheduler.close()


def test_a_second_build_pass_leaves_no_early_job_unaccounted_for():
    submitted = []
    run = SimpleNamespace(
        early={}, suite=SimpleNamespace(runs=True), scheduler=SimpleNamespace(submit=submitted.extend)
    )
    run.session = SimpleNamespace(options=Options())
    run.devices = SimpleNamespace(compatible=lambda *_: [Phone()])
    run.look_up, run.job = lambda *_: CacheLookup(reasons={"t": "new"}), lambda *_: HeldJob()
    cache = SimpleNamespace(
        last_footprint=lambda name: None,
        context=None,
        collector=SimpleNamespace(inputs_of=lambda *_: SimpleNamespace(references={})),
    )
    for _ in range(2):
        EarlyStarter(run)._start(cache, TestGroup.alone(TEST))
    assert submitted == [run.early["t"]]
