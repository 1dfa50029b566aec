"""The same worker processes, started by the workers of a Dask cluster."""

import os
import threading
from contextlib import suppress
from functools import partial
from typing import Any
from urllib.parse import urlsplit

import dask.config
import distributed
import psutil

from evohpo.cli.execution.job import CallResult, CallStatus, Job, WorkerMethod
from evohpo.cli.execution.local_pool import ProcessGroup
from evohpo.cli.execution.resources import Resources, Slots, read_resources
from evohpo.objectives.errors import InputError

CONNECT_TIMEOUT_SECONDS = 10

# By address, each Dask worker's thread count and resources.
Workers = dict[str, tuple[int, Resources | None]]

# In a Dask worker, its processes by job id.
_groups: dict[str, ProcessGroup] = {}
_groups_lock = threading.Lock()


class ClusterPool:
    def __init__(self, job: Job, address: str, max_size: int | None) -> None:
        self._job, self._max_size = job, max_size
        try:
            self._client = distributed.Client(
                address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot reach a Dask scheduler at {address}: {error}") from None
        self._thread_counts: dict[str, int] = self._client.nthreads()
        self._resources: dict[str, Resources] = {}

    @property
    def size(self) -> int:
        """The cluster's current thread count. One task waits even while there is no worker."""
        self._thread_counts = self._client.nthreads()
        return self._max_size or max(1, sum(self._thread_counts.values()))

    def submit(
        self, method: WorkerMethod, *arguments: Any, timeout: float | None = None, **placement: Any
    ) -> Any:
        if new_addresses := list(self._thread_counts.keys() - self._resources.keys()):
            with suppress(Exception):  # The task reports a worker that cannot run our code.
                self._resources |= self._client.run(read_resources, workers=new_addresses)
        workers = {a: (self._thread_counts[a], self._resources.get(a)) for a in self._thread_counts}
        task = partial(_call_process, self._job, workers, method, arguments, timeout)
        return self._client.submit(task, pure=False, **placement)

    def call_each_worker(self, method: WorkerMethod) -> list[CallResult]:
        futures = [
            self.submit(method, workers=[address], allow_other_workers=True)
            for address in self._thread_counts
        ]
        return list(map(self.get_result, futures))

    def wait_for_any(self, futures: list[Any], timeout: float) -> None:
        with suppress(TimeoutError, distributed.CancelledError), self._client.as_current():
            distributed.wait(futures, timeout, "FIRST_COMPLETED")

    def get_result(self, future: Any) -> CallResult:
        try:
            result: CallResult = future.result()
        except distributed.KilledWorker:
            return CallResult(CallStatus.INTERRUPTED, "Its worker left the cluster.")
        except Exception as error:
            raise InputError(
                f"The cluster cannot run trials ({type(error).__name__}: {error}). It must stay "
                "up, with this version of evohpo installed on its scheduler and workers."
            ) from None
        return result

    def request_stop(self) -> None:
        with suppress(Exception):  # The cluster may be gone.
            self._client.run(_stop_group, self._job.id)

    def close(self) -> None:
        with suppress(Exception):  # The cluster may be gone.
            self._client.run(_close_group, self._job.id)
        self._client.close()


def _call_process(
    job: Job,
    workers: Workers,
    method: WorkerMethod,
    arguments: Any,
    timeout: float | None,
) -> CallResult:
    with _groups_lock:
        if job.id not in _groups:
            _groups[job.id] = _create_group(job, workers)
    return _groups[job.id].call(method, arguments, timeout)


def _create_group(job: Job, workers: Workers) -> ProcessGroup:
    worker = distributed.get_worker()
    workers = workers | {worker.address: (worker.state.nthreads, read_resources())}
    nanny_variables = _find_nanny_variables() if worker.nanny else []
    core_slots, gpu_slots = (
        assign_slots(workers, worker.address, kind) for kind in ("cores", "gpus")
    )
    return ProcessGroup(job, core_slots, gpu_slots, nanny_variables)


def assign_slots(workers: Workers, own_address: str, kind: str) -> Slots:
    """The Dask workers of one host share its "cores" or "gpus" only if they see the same ones."""
    own_resources = workers[own_address][1]
    counts = {
        address: count
        for address, (count, resources) in workers.items()
        if urlsplit(address).hostname == urlsplit(own_address).hostname
        and getattr(resources or own_resources, kind) == getattr(own_resources, kind)
    }
    return Slots(
        sum(n for address, n in counts.items() if address < own_address), sum(counts.values())
    )


def _find_nanny_variables() -> list[str]:
    """Dask's nanny sets OMP_NUM_THREADS=1 and others, unless it was started with the user's own."""
    try:
        user_variables = psutil.Process(os.getppid()).environ()
    except psutil.Error:
        user_variables = {}
    names = dask.config.get("distributed.nanny.pre-spawn-environ")
    return [name for name in names if name not in user_variables]


def _stop_group(job_id: str) -> None:
    if job_id in _groups:
        _groups[job_id].request_stop()


def _close_group(job_id: str) -> None:
    if job_id in _groups:
        _groups[job_id].close()
