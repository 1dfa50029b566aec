"""Heartbeats, and ending the trials that their workers could not end."""

import copy
import time
from collections.abc import Collection

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.studies import optuna_private
from evohpo.cli.studies.rescoring import UNSCORED_KEY
from evohpo.cli.studies.storage import Storage, find_stale_trial_ids, get_grace_seconds
from evosampler import INTERRUPTED

HEARTBEATS_PER_GRACE_PERIOD = 5
# System attributes, which a retry inherits.
KILLS_KEY, PREEMPTIONS_KEY = "evohpo:kills", "evohpo:preemptions"
MAX_PREEMPTIONS = 5


class TrialRecovery:
    """The main process records the heartbeats, so an objective that holds the GIL stays alive."""

    def __init__(self, study: optuna.Study, storage: Storage) -> None:
        self._study, self._storage = study, storage
        self._next_heartbeat_time = 0.0
        self._observed_ids: set[int] = set()

    def update_heartbeats(self, own_ids: Collection[int], others: list[FrozenTrial]) -> None:
        """Record the heartbeats of `own_ids`, and interrupt the stale trials among `others`."""
        if time.monotonic() < self._next_heartbeat_time:
            return
        interval = get_grace_seconds() / HEARTBEATS_PER_GRACE_PERIOD
        self._next_heartbeat_time = time.monotonic() + interval
        for trial_id in own_ids:
            self._storage.record_heartbeat(trial_id)
        owned = [trial for trial in others if optuna_private.OWNER_KEY in trial.system_attrs]
        evohpo_ids = set(map(optuna_private.get_trial_id, owned))
        stale_ids = find_stale_trial_ids(self._storage, self._study, others)
        for trial_id in stale_ids:
            self.interrupt_trial(trial_id, "Its command stopped without ending it.")
        # Optuna never expires a trial without a heartbeat. Recording one when the trial is first
        # observed starts its clock in the database's time, so the hosts' clocks need not agree.
        for trial_id in evohpo_ids - stale_ids - self._observed_ids:
            self._storage.record_heartbeat(trial_id)
        self._observed_ids = evohpo_ids

    def remove_heartbeat(self, trial_id: int) -> None:
        self._storage.remove_heartbeat(trial_id)

    def record_kill(self, trial_id: int, is_preempted: bool) -> bool:
        """Return whether to retry. A configuration that is killed again is the likely cause."""
        key, limit = (PREEMPTIONS_KEY, MAX_PREEMPTIONS) if is_preempted else (KILLS_KEY, 1)
        count: int = self._storage.get_trial_system_attrs(trial_id).get(key, 0) + 1
        with optuna_private.ignore_finished_trial():
            self._storage.set_trial_system_attr(trial_id, key, count)
        return count <= limit

    def mark_unscored(self, trial_id: int) -> None:
        with optuna_private.ignore_finished_trial():
            self._storage.set_trial_user_attr(trial_id, UNSCORED_KEY, True)
        self.interrupt_trial(trial_id, "Its score is in question.", should_retry=False)

    def fail_trial(self, trial_id: int, reason: str) -> None:
        with optuna_private.ignore_finished_trial():
            self._storage.set_trial_user_attr(trial_id, "error", reason)
            self._storage.set_trial_state_values(trial_id, TrialState.FAIL)

    def interrupt_trial(self, trial_id: int, reason: str, should_retry: bool = True) -> None:
        """End the trial so that it does not count, and queue its configuration once more."""
        with optuna_private.ignore_finished_trial():
            trial = copy.deepcopy(self._storage.get_trial(trial_id))
            self.remove_heartbeat(trial_id)
            self._storage.set_trial_user_attr(trial_id, INTERRUPTED, reason)
            self._storage.set_trial_state_values(trial_id, TrialState.FAIL)
            if should_retry:
                trial.user_attrs.pop(INTERRUPTED, None)
                optuna_private.enqueue_retry(self._study, trial)

    def interrupt_job(self, job_id: str, reason: str) -> None:
        """The storage is asked, since an exception can strike before a new trial's id is noted."""
        for trial in self._study.get_trials(deepcopy=False, states=[TrialState.RUNNING]):
            if trial.system_attrs.get(optuna_private.OWNER_KEY) == job_id:
                self.interrupt_trial(optuna_private.get_trial_id(trial), reason)
