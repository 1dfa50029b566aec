"""What the main process and its workers send each other."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any, Protocol

from evohpo.cli.problems.protocol import Problem, ProblemSource
from evohpo.cli.studies.database import Database

# After most CUDA errors, such as a device-side assert, every later call in that process fails.
CUDA_ERROR = re.compile(r"CUDA[ _]error|CUBLAS_STATUS_|CUDNN_STATUS_", re.IGNORECASE)


@dataclass(frozen=True)
class Job:
    """One runner's work."""

    id: str
    database: Database
    source: ProblemSource
    working_directory: str
    is_on_cluster: bool
    gpus_per_trial: int | None = None
    fingerprint: str = ""
    # Without it, a worker loads the problem itself.
    problem: Problem | None = None


class CallStatus(Enum):
    # The worker has stored the trial.
    SUCCEEDED = auto()
    FAILED = auto()
    # The main process must end the trial.
    CRASHED = auto()
    INTERRUPTED = auto()
    STORAGE_ERROR = auto()
    # The trial ran, but the user must say which number is its score.
    UNSCORED = auto()
    # No other trial could succeed either.
    FATAL = auto()


@dataclass(frozen=True)
class CallResult:
    status: CallStatus
    message: str = ""
    # Whether the objective called `study.stop()`.
    is_stop_requested: bool = False
    traceback: str = ""
    # Whether a SIGTERM interrupted it, which unlike a SIGKILL no configuration brings about.
    is_preempted: bool = False

    @property
    def is_external_failure(self) -> bool:
        return self.status in (CallStatus.INTERRUPTED, CallStatus.STORAGE_ERROR)

    @property
    def needs_new_worker(self) -> bool:
        return bool(CUDA_ERROR.search(self.message))


WorkerMethod = Callable[..., CallResult]


class Pool(Protocol):
    """Calls methods of Worker, and returns a future for each call."""

    @property
    def size(self) -> int: ...

    def submit(
        self, method: WorkerMethod, *arguments: Any, timeout: float | None = None
    ) -> Any: ...

    def wait_for_any(self, futures: list[Any], timeout: float) -> None: ...

    def get_result(self, future: Any) -> CallResult: ...

    def request_stop(self) -> None:
        """Send the busy workers a SIGTERM."""

    def close(self) -> None: ...
