"""A worker's view of the storage, in which `report` and `should_prune` rarely reach the disk."""

import copy
import os
import threading
import time
from collections.abc import Container, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

# The longest that a reported value waits, and the age at which a pruner's trials are read again.
BUFFER_SECONDS = 1.0


class BufferedStorage:
    """Delegates everything else. A worker runs one trial at a time."""

    def __init__(self, storage: Any, backend: Any) -> None:
        self._storage, self._bulk_backend = storage, backend
        self._lock, self._process_id = threading.Lock(), os.getpid()
        self._pending: dict[int, dict[int, float]] = {}
        self._timer: threading.Timer | None = None
        self._is_pruning = False
        self._snapshot: list[FrozenTrial] = []
        self._snapshot_deadline = 0.0
        self._system_attributes: dict[int, dict[str, Any]] = {}

    def __getattr__(self, name: str) -> Any:
        return getattr(self._storage, name)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """Lightning's pruning callback tests the storage's type under DDP."""
        return type(self._storage)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """An objective may pickle its study."""
        return copy.copy, (self._storage,)

    @classmethod
    def install(cls, study: optuna.Study, backend: Any) -> "BufferedStorage":
        buffered_storage = cls(study._storage, backend)
        study._storage = buffered_storage  # type: ignore[assignment]
        return buffered_storage

    @contextmanager
    def use_snapshot(self) -> Iterator[None]:
        self._is_pruning = True
        try:
            yield
        finally:
            self._is_pruning = False

    def set_trial_intermediate_value(self, trial_id: int, step: int, value: float) -> None:
        if os.getpid() != self._process_id:  # A forked child exits without a flush.
            self._storage.set_trial_intermediate_value(trial_id, step, value)
            return
        with self._lock:
            self._pending.setdefault(trial_id, {})[step] = value
            if self._timer is None:
                self._timer = threading.Timer(BUFFER_SECONDS, self._flush_in_background)
                self._timer.daemon = True
                self._timer.start()

    def flush(self) -> None:
        with self._lock:
            if self._timer:
                self._timer.cancel()
                self._timer = None
            for trial_id in list(self._pending):
                with suppress(optuna.exceptions.UpdateFinishedTrialError):
                    self._bulk_backend.add_intermediate_values(trial_id, self._pending[trial_id])
                del self._pending[trial_id]

    def get_trial(self, trial_id: int) -> FrozenTrial:
        self.flush()
        trial: FrozenTrial = self._storage.get_trial(trial_id)
        return trial

    def set_trial_state_values(self, trial_id: int, *arguments: Any, **keywords: Any) -> Any:
        self.flush()
        self._snapshot_deadline = 0
        self._system_attributes.clear()
        return self._storage.set_trial_state_values(trial_id, *arguments, **keywords)

    def get_all_trials(
        self, study_id: int, deepcopy: bool = True, states: Container[TrialState] | None = None
    ) -> list[FrozenTrial]:
        if not self._is_pruning or time.monotonic() > self._snapshot_deadline:
            self.flush()
            self._snapshot = self._storage.get_all_trials(study_id, deepcopy=False)
            self._snapshot_deadline = time.monotonic() + BUFFER_SECONDS
        trials = [trial for trial in self._snapshot if states is None or trial.state in states]
        return copy.deepcopy(trials) if deepcopy else trials

    def get_trial_system_attrs(self, trial_id: int) -> dict[str, Any]:
        if not self._is_pruning or trial_id not in self._system_attributes:
            self._system_attributes[trial_id] = self._storage.get_trial_system_attrs(trial_id)
        return self._system_attributes[trial_id]

    def set_trial_system_attr(self, trial_id: int, key: str, value: Any) -> None:
        self._system_attributes.pop(trial_id, None)
        self._storage.set_trial_system_attr(trial_id, key, value)

    def _flush_in_background(self) -> None:
        with suppress(Exception):  # The values stay pending, and the trial's end raises the error.
            self.flush()
