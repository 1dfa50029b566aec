"""A job's worker processes on one machine."""

import os
import threading
import time
from collections.abc import Collection
from concurrent.futures import Future, ThreadPoolExecutor, wait
from pathlib import Path
from typing import Any

from filelock import BaseFileLock

from evohpo.cli.common.process_tree import SIGTERM_EXIT_CODE
from evohpo.cli.execution.job import CallResult, CallStatus, Job, WorkerMethod
from evohpo.cli.execution.process import WorkerExitedError, WorkerProcess
from evohpo.cli.execution.resources import (
    Slots,
    build_slot_environment,
    claim_gpus,
    get_slot_cores,
    list_visible_gpus,
)
from evohpo.cli.execution.worker import call_worker, initialize_worker
from evohpo.objectives.errors import InputError

EXIT_TIMEOUT_SECONDS = 30


class ProcessGroup:
    """Gives each call an idle process, and replaces those that have exited."""

    def __init__(
        self,
        job: Job,
        core_slots: Slots,
        gpu_slots: Slots,
        excluded_variables: Collection[str] = (),
    ) -> None:
        self.job, self._core_slots, self._gpu_slots = job, core_slots, gpu_slots
        slot_count = gpu_slots.total
        inherited = {k: v for k, v in os.environ.items() if k not in excluded_variables}
        self._environment = {**inherited, **job.source.environment}
        self._gpus = [] if job.source.has_fixed_gpu else list_visible_gpus()
        if (job.gpus_per_trial or 0) > len(self._gpus):
            raise InputError(
                f"--gpus-per-trial is {job.gpus_per_trial}, but {len(self._gpus)} GPUs are visible."
            )
        # A lone worker sees every GPU, and by default trains on the first.
        self._gpus_per_slot = job.gpus_per_trial or (1 if slot_count > 1 else len(self._gpus))
        self._gpu_locks: list[BaseFileLock] = []
        if len(self._gpus) > 1 and not job.is_on_cluster:
            self._gpus, self._gpu_locks = claim_gpus(
                self._gpus, slot_count * (job.gpus_per_trial or 1)
            )
        self._processes: dict[int, WorkerProcess] = {}
        self._busy: set[int] = set()
        self._initialized: set[int] = set()
        self._lock = threading.Lock()
        self._is_closed = False

    def start_process(self, index: int) -> None:
        job, (first_slot, slot_count) = self.job, self._core_slots
        process = self._processes[index] = WorkerProcess(
            build_slot_environment(
                self._gpu_slots.first + index,
                slot_count,
                self._gpus,
                self._gpus_per_slot,
                self._environment,
            ),
            job.working_directory if Path(job.working_directory).is_dir() else None,
            job.source.preload_module or call_worker.__module__,
        )
        process.set_affinity(get_slot_cores(first_slot + index, slot_count))
        self._initialized.discard(index)

    def call(self, method: WorkerMethod, arguments: Any, timeout: float | None) -> CallResult:
        with self._lock:
            if self._is_closed:
                return CallResult(CallStatus.INTERRUPTED, "The command was stopped.")
            index = min(set(range(len(self._busy) + 1)) - self._busy)
            self._busy.add(index)
            if index not in self._processes or not self._processes[index].is_alive:
                self.start_process(index)
            process = self._processes[index]
        try:
            result = CallResult(CallStatus.SUCCEEDED)
            if index not in self._initialized:  # Start-up does not count against `timeout`.
                result = process.call(initialize_worker, self.job)
            if result.status is CallStatus.SUCCEEDED:
                self._initialized.add(index)
                result = process.call(call_worker, method, *arguments, timeout=timeout)
        except WorkerExitedError as error:
            status = CallStatus.INTERRUPTED if error.is_external else CallStatus.CRASHED
            result = CallResult(
                status, str(error), is_preempted=error.exit_code == SIGTERM_EXIT_CODE
            )
        if result.needs_new_worker:
            process.kill()
        with self._lock:
            self._busy.remove(index)
        return result

    def request_stop(self) -> None:
        with self._lock:
            self._is_closed = True
            for index in self._busy:
                self._processes[index].terminate()

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
            # A framework is slow to shut down, so a worker with nothing to flush is killed.
            exiting = self._initialized - self._busy if self.job.source.needs_clean_exit else set()
            processes = dict(self._processes)
        try:
            for index, process in processes.items():
                if index in exiting:
                    process.request_exit()
                else:
                    process.kill()
            deadline = time.monotonic() + EXIT_TIMEOUT_SECONDS
            for index in exiting:
                processes[index].wait(max(deadline - time.monotonic(), 0))
        finally:
            for process in processes.values():
                process.kill()
            for lock in self._gpu_locks:
                lock.release()


class LocalPool:
    """Its first worker starts at once, and imports while the main process reads the data."""

    def __init__(self, job: Job, size: int) -> None:
        self.size = size
        self._group = ProcessGroup(job, Slots(0, size), Slots(0, size))
        self._group.start_process(0)
        self._threads = ThreadPoolExecutor(size)

    def set_job(self, job: Job) -> None:
        self._group.job = job

    def submit(
        self, method: WorkerMethod, *arguments: Any, timeout: float | None = None
    ) -> Future[CallResult]:
        return self._threads.submit(self._group.call, method, arguments, timeout)

    def wait_for_any(self, futures: list[Future[CallResult]], timeout: float) -> None:
        wait(futures, timeout, "FIRST_COMPLETED")

    def get_result(self, future: Future[CallResult]) -> CallResult:
        return future.result()

    def request_stop(self) -> None:
        self._group.request_stop()

    def close(self) -> None:
        self._group.close()
        self._threads.shutdown(cancel_futures=True)
