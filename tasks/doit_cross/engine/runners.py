"""doit's runners, extended to support cancellation and our steps."""

import contextlib
import multiprocessing
import os
import pickle
import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from doit.exceptions import BaseFail, UnmetDependency
from doit.runner import JobHold, MRunner, MThreadRunner, Runner

from doit_cross.engine.on_device import acting, device_actions
from doit_cross.engine.tasks import StepTask
from doit_cross.model.errors import Unavailable, UsageError, did_you_mean
from doit_cross.system.processes import cancelled

_WAKE_SECONDS = 0.2


class SerialRunner(Runner):
    """A doit runner that runs one task at a time, and starts none after the run is cancelled."""

    turns: Mapping[str, Sequence[str]] = {}
    """For a task, those of its `task_dep` that it only lets go first."""
    with_device: Callable[[Any, Callable[[Any], BaseFail | None]], BaseFail | None]
    """The function that runs a task with `on_device` actions."""

    def select_task(self, node: Any, tasks_dict: Any) -> bool:
        if first := self.turns.get(node.task.name):
            node.task.task_dep = [name for name in node.task.task_dep if name not in first]
            node.bad_deps = [each for each in node.bad_deps if each.task.name not in first]
            node.ignored_deps = [each for each in node.ignored_deps if each.task.name not in first]
        if cancelled.is_set():
            self._handle_task_error(node, UnmetDependency(""))
            return False
        if node.run_status and node.bad_deps:  # doit would go on after a `setup` task has failed
            self._handle_task_error(node, UnmetDependency(""))
            return False
        if not super().select_task(node, tasks_dict):
            return False
        if node.task.actions:
            self.dep_manager.task_starts(node.task)
        return True

    def execute_task(self, task: Any) -> BaseFail | None:
        execute = super().execute_task
        acting.task = task.name
        try:
            return self.with_device(task, execute) if device_actions(task) else execute(task)
        finally:
            acting.task = ""

    def _handle_task_error(self, node: Any, base_fail: BaseFail) -> None:
        if not isinstance(base_fail, UnmetDependency):
            super()._handle_task_error(node, base_fail)
            return
        # A task that never started keeps its record: once the failure is fixed, it may be up to date.
        node.run_status = "failure"
        self.reporter.add_failure(node.task, base_fail)


class _PollingQueue(queue.Queue[Any]):
    """A queue that the main thread polls.

    Only that thread handles signals, and a signal sent to another does not wake it.
    """

    def get(self, block: bool = True, timeout: float | None = None) -> Any:
        while threading.current_thread() is threading.main_thread():
            with contextlib.suppress(queue.Empty):
                return super().get(timeout=_WAKE_SECONDS)
        return super().get()


class ThreadRunner(SerialRunner, MThreadRunner):
    """A doit runner that runs tasks in threads."""

    Queue = _PollingQueue

    def teardown(self) -> None:
        if threading.current_thread() is threading.main_thread():  # doit would run every teardown in each thread too
            super().teardown()


class _CloudQueue:
    """A queue that uses cloudpickle. doit's plain pickle hangs the run on a closure in a task or a plugin's step."""

    def __init__(self) -> None:
        self._queue: multiprocessing.Queue[bytes] = multiprocessing.Queue()
        self.empty = self._queue.empty

    def put(self, item: object) -> None:
        import cloudpickle

        self._queue.put(cloudpickle.dumps(item))

    def get(self) -> Any:
        while True:
            try:
                return pickle.loads(self._queue.get(timeout=_WAKE_SECONDS))
            except queue.Empty:
                self.check()

    def check(self) -> None:
        """Do nothing. `get` calls this while it waits, and the runner replaces it to detect dead workers."""


class ProcessRunner(SerialRunner, MRunner):
    """A doit runner that forks workers. Tasks that need the devices run in threads of this process instead."""

    Queue = _CloudQueue

    def run_tasks(self, task_dispatcher: Any) -> None:
        multiprocessing.set_start_method("fork", force=True)
        self._workers: list[multiprocessing.Process] = []
        try:
            super().run_tasks(task_dispatcher)
        finally:
            for worker in self._workers:  # idle workers remain only if the run was aborted
                worker.kill()

    def get_next_job(self, completed: Any) -> Any:
        job = super().get_next_job(completed)
        task = self.tasks.get(getattr(job, "name", ""))
        if task and (task.step.in_main_process if isinstance(task, StepTask) else device_actions(task)):
            threading.Thread(target=self._execute_here, args=(task,), daemon=True).start()
            return JobHold()
        return job

    def _execute_here(self, task: Any) -> None:
        try:
            failure = self.execute_task(task)
        except (SystemExit, Exception) as error:  # as a worker reports it
            self._results.put({"exit": type(error), "exception": str(error)})
        else:
            self._results.put({"name": task.name, "failure": failure, "task": {}, "out": [], "err": []})

    def _run_start_processes(self, job_q: _CloudQueue, result_q: _CloudQueue) -> list[multiprocessing.Process]:
        """Fork every worker before any thread starts."""
        self._results = result_q
        workers = [multiprocessing.Process(target=self._work, args=(job_q, result_q)) for _ in range(self.num_process)]
        for worker in workers:
            worker.start()
        self._workers = workers

        def check_workers() -> None:
            if any(worker.exitcode for worker in workers):
                raise Unavailable("a worker process died", "look for a lack of memory, and run again")

        result_q.check = check_workers  # type: ignore[method-assign]
        jobs = [self.get_next_job(None) for _ in workers]
        for job in jobs:
            job_q.put(job)
        return workers[: sum(job is not None for job in jobs)]  # doit counts the jobs in flight by this list

    def _work(self, job_q: _CloudQueue, result_q: _CloudQueue) -> None:
        def end_with_parent() -> None:
            if parent := multiprocessing.parent_process():
                parent.join()
                os._exit(1)

        threading.Thread(target=end_with_parent, daemon=True).start()
        self.execute_task_subprocess(job_q, result_q, type(self.reporter))


def make_runner(workers: int, kind: str, *arguments: Any) -> SerialRunner:
    parallel: dict[str, type[SerialRunner]] = {"thread": ThreadRunner, "process": ProcessRunner}
    if kind not in parallel:
        raise UsageError(f"-P cannot be {kind}", did_you_mean(kind, parallel))
    if workers < 0:
        raise UsageError(f"-n cannot be {workers}", "give 0 or more")
    return parallel[kind](*arguments, workers) if workers else SerialRunner(*arguments)
