"""Dividing a machine's cores and GPUs among its worker slots."""

import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import psutil
from filelock import BaseFileLock, FileLock

from evohpo.cli.common.files import slugify

THREAD_VARIABLES = (
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "MKL_NUM_THREADS",
    "TF_NUM_INTRAOP_THREADS",
)
WORKER_BYTES = 1_500_000_000


class Slots(NamedTuple):
    """`total` worker processes share a set of cores or GPUs. A group has those from `first` on."""

    first: int
    total: int


class Resources(NamedTuple):
    """What a process may use. A cgroup, or dask-cuda, gives each worker of a host its own."""

    cores: list[int]
    gpus: str | None


def read_resources() -> Resources:
    return Resources(_list_cores(), os.environ.get("CUDA_VISIBLE_DEVICES"))


def build_slot_environment(
    slot: int, slot_count: int, gpus: list[str], gpus_per_slot: int, inherited: dict[str, str]
) -> dict[str, str]:
    """A thread count in `inherited` is the user's, and stays."""
    environment = dict(inherited)
    if slot_count > 1:
        thread_count = max(1, len(_list_cores()) // slot_count)
        defaults = dict.fromkeys(THREAD_VARIABLES, str(thread_count))
        environment = {**defaults, "TF_FORCE_GPU_ALLOW_GROWTH": "true", **inherited}
    if gpus:
        indices = range(slot * gpus_per_slot, (slot + 1) * gpus_per_slot)
        environment["CUDA_VISIBLE_DEVICES"] = ",".join(gpus[i % len(gpus)] for i in indices)
    return environment


def get_slot_cores(slot: int, slot_count: int) -> list[int]:
    """Workers that are pinned to their own cores are about a tenth faster."""
    cores = _list_cores()
    return cores[slot % slot_count :: slot_count] if slot_count <= len(cores) else cores


def list_visible_gpus() -> list[str]:
    if "CUDA_VISIBLE_DEVICES" in os.environ:
        return list(filter(None, os.environ["CUDA_VISIBLE_DEVICES"].split(",")))
    if not shutil.which("nvidia-smi"):
        return []
    query = ["nvidia-smi", "--query-gpu=index", "--format=csv,noheader"]
    completed = subprocess.run(query, capture_output=True, text=True)
    return [] if completed.returncode else completed.stdout.split()


def claim_gpus(gpus: list[str], count: int) -> tuple[list[str], list[BaseFileLock]]:
    """Put first up to `count` GPUs that no other command of this user holds a lock on."""
    locks: dict[str, BaseFileLock] = {}
    for gpu in gpus:
        path = Path(
            tempfile.gettempdir(),
            f"evohpo-{slugify(psutil.Process().username())}-gpu-{slugify(gpu)}.lock",
        )
        lock = FileLock(path, thread_local=False)
        with suppress(OSError):  # Another command has it.
            if len(locks) < count:
                lock.acquire(blocking=False)
                locks[gpu] = lock
    return [*locks, *(gpu for gpu in gpus if gpu not in locks)], list(locks.values())


def _list_cores() -> list[int]:
    process = psutil.Process()
    if hasattr(process, "cpu_affinity"):
        return list(process.cpu_affinity())
    return list(range(psutil.cpu_count()))


def count_default_workers(task_count: int) -> int:
    """One for each core, as far as the free memory holds a framework for each."""
    affordable_count = psutil.virtual_memory().available // WORKER_BYTES
    return int(max(1, min(task_count, len(_list_cores()), affordable_count)))
