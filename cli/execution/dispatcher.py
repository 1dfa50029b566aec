"""Keeping the workers busy until a study has its total.

The main process creates every trial, so it knows exactly how many there are, and which trial a
dead worker held.
"""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from optuna.pruners import BasePruner
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.events import Callback, Message, TrialFinished, TrialsEnded, TrialsStarted
from evohpo.cli.common.process_tree import TERMINATE_TIMEOUT_SECONDS
from evohpo.cli.execution.job import CallResult, CallStatus, Job, Pool
from evohpo.cli.execution.recovery import (
    HEARTBEATS_PER_GRACE_PERIOD,
    TrialRecovery,
)
from evohpo.cli.execution.stopping import Budget, FailurePolicy
from evohpo.cli.execution.worker import Worker
from evohpo.cli.studies import optuna_private
from evohpo.cli.studies.diagnostics import describe_enqueued_params
from evohpo.cli.studies.failures import get_cause, get_headline
from evohpo.cli.studies.progress import TrialCounts
from evohpo.cli.studies.rescoring import record_question
from evohpo.cli.studies.search import SearchSettings
from evohpo.cli.studies.storage import get_grace_seconds
from evohpo.objectives.errors import InputError
from evosampler import EvoPruner

POLL_SECONDS = 0.25
# With more trials left than this, a trial may start before the study is read again.
MIN_UNSTARTED_FOR_EAGER_START = 20
MAX_SHOWN_CAUSES = 10


@dataclass
class Dispatcher:
    job: Job
    pool: Pool
    counts: TrialCounts
    recovery: TrialRecovery
    search: SearchSettings
    budget: Budget
    # Raises if the database or the objective's inputs are no longer the same. Its argument is
    # whether any trial has returned.
    check_inputs: Callable[[bool], None]
    emit: Callback

    # Each future's trial id.
    _running_jobs: dict[Any, int] = field(default_factory=dict)
    _failure_policy: FailurePolicy = field(default_factory=FailurePolicy)
    _error_message: str | None = None
    _shown_causes: set[str] = field(default_factory=set)
    _stop_reason: str | None = None
    _has_results: bool = False
    _is_timeout_binding: bool = False
    _deadline: float = math.inf
    _wait_deadline: float | None = None

    def run_trials(self) -> str:
        """Return why the study stopped."""
        study = self.counts.study
        if self.budget.timeout is not None:
            self._deadline = time.monotonic() + self.budget.timeout
        self.emit(
            TrialsStarted(
                study, self.counts.finished_count, self.budget.trial_limit, self.budget.timeout
            )
        )
        try:
            while self._run_step():
                pass
        except BaseException:
            try:
                self._wait_for_grace_period()
            finally:
                self.pool.close()
                self.emit(TrialsEnded(study, is_aborted=True))
                self.recovery.interrupt_job(self.job.id, "The command was stopped.")
            raise
        self.emit(TrialsEnded(study, is_aborted=False))
        if self._error_message:
            raise InputError(self._error_message)
        return self._stop_reason or self.budget.get_stop_reason(self.counts) or "timeout"

    def _wait_for_grace_period(self) -> None:
        """Let running scripts save. Their heartbeats go on, or another command would retry them."""
        grace_seconds = self.job.source.grace_seconds
        if grace_seconds is None or not self._running_jobs:
            return
        self.pool.request_stop()
        deadline = time.monotonic() + grace_seconds + 2 * TERMINATE_TIMEOUT_SECONDS
        self.emit(
            Message(
                f"Stopping. Running trials have {grace_seconds:g} s to save; Ctrl-C ends them now."
            )
        )
        while futures := [future for future in self._running_jobs if not future.done()]:
            if time.monotonic() > deadline:
                return
            with suppress(Exception):  # The storage may be what has failed.
                self.recovery.update_heartbeats([self._running_jobs[f] for f in futures], [])
            self.pool.wait_for_any(futures, POLL_SECONDS)

    @property
    def _may_start(self) -> bool:
        return time.monotonic() < self._deadline and not (self._error_message or self._stop_reason)

    @cached_property
    def _planner(self) -> tuple[Any, BasePruner]:
        """A sampler and a pruner like the workers', which tell when a cost budget is spent."""
        return self.search.build_sampler(), self.search.build_pruner()

    def _has_budget_left(self) -> bool:
        """Also give the sampler its `cost_budget`."""
        counts, budget = self.counts, self.budget
        limits = {
            "trainings" if budget.trainings else "cost_budget": budget.get_cost_limit(counts),
            "timeout": self._estimate_affordable_cost(),
        }
        limit, reason = min(((v, k) for k, v in limits.items() if v), default=(0, ""))
        if not limit:
            # Until a training has been measured, each running trial counts as one.
            return len(self._running_jobs) < (budget.trainings or math.inf)
        is_spent = counts.spent_cost + counts.lowest_cost * (
            len(self._running_jobs) + 1
        ) > limit * (1 + 1e-9)
        if self.search.supports_cost_budget:
            self.search = replace(self.search, cost_budget=limit)
            sampler, pruner = self._planner
            sampler.cost_budget, counts.can_promote = limit, isinstance(pruner, EvoPruner)
            # Far from the end, the sampler's model is not worth its time.
            is_near_end = counts.spent_cost + 2 * counts.training_cost * self.pool.size > limit
            is_spent = is_near_end and sampler.is_budget_spent(counts.study, pruner)
        if is_spent and not self._running_jobs:
            self._stop_reason = reason
        return not is_spent

    def _run_step(self) -> bool:
        """Collect results, start trials and wait. Return False when nothing is left to do."""
        self._has_results |= any(future.done() for future in self._running_jobs)
        self.check_inputs(self._has_results)
        self._collect_results()
        self.counts.refresh(self._emit_trial)
        self._error_message = self._error_message or self._failure_policy.get_stop_reason(
            self.counts.has_success, self.counts.has_params
        )
        if (reason := self.budget.get_stop_reason(self.counts)) not in (
            None,
            "trials",
            "exhausted",
        ):
            self._stop_reason = self._stop_reason or reason
        own_ids = set(self._running_jobs.values())
        others = [t for t in self.counts.running if optuna_private.get_trial_id(t) not in own_ids]
        self.recovery.update_heartbeats(own_ids, others)
        has_budget = self._has_budget_left()
        unstarted_count = self.counts.count_unstarted(self.budget.total) if has_budget else 0
        is_waiting = bool(others) and self._may_start and self._should_wait(unstarted_count)
        if not is_waiting:
            unstarted_count += len(others)
        idle_count = self.pool.size - len(self._running_jobs) if self._may_start else 0
        for index in range(min(unstarted_count, idle_count) if has_budget else 0):
            if not index or self._has_budget_left():
                self._start_trial()
        if self._running_jobs:
            self.pool.wait_for_any(list(self._running_jobs), POLL_SECONDS)
        elif is_waiting:
            time.sleep(POLL_SECONDS)
        return bool(self._running_jobs) or is_waiting

    def _collect_results(self) -> None:
        for future in [future for future in self._running_jobs if future.done()]:
            result = self.pool.get_result(future)
            self._handle_result(self._running_jobs.pop(future), result)
            # The counts lack up to one start for each worker, and this loop may add another.
            margin = MIN_UNSTARTED_FOR_EAGER_START + 2 * self.pool.size
            # Until a trial has been counted, the size of the space is unknown.
            unstarted_count = self.counts.count_unstarted(self.budget.total)
            is_far_from_end = self.counts.finished_count and unstarted_count > margin
            is_safe = is_far_from_end and not (
                self.budget.depends_on_values or self._is_timeout_binding
            )
            if is_safe and result.status is CallStatus.SUCCEEDED and self._may_start:
                self._start_trial()

    def _should_wait(self, unstarted_count: int) -> bool:
        """Other commands' trials count towards the total, but get one grace period at its end.

        By then a dead one has expired, and a live one may be overshot.
        """
        if unstarted_count > 0:
            return True
        timeout = get_grace_seconds() * (1 + 1 / HEARTBEATS_PER_GRACE_PERIOD) + 1
        self._wait_deadline = self._wait_deadline or time.monotonic() + timeout
        return time.monotonic() < self._wait_deadline

    def _start_trial(self) -> None:
        study = self.counts.study
        with self.job.database.lock():
            trial_id = optuna_private.start_trial(study, self.counts.queued, self.job.id)
        arguments = study.study_name, self.search, trial_id
        future = self.pool.submit(Worker.run_trial, *arguments, timeout=self.budget.trial_timeout)
        self._running_jobs[future] = trial_id

    def _estimate_affordable_cost(self) -> float | None:
        """What the study can cost in all, once the timeout is seen to bind before --trials does."""
        counts, budget = self.counts, self.budget
        if budget.timeout is None or not counts.spent_cost * counts.spent_seconds:
            return None
        available_seconds = max(self._deadline - time.monotonic(), 0) * self.pool.size
        seconds_per_trial = counts.spent_seconds / max(counts.finished_count, 1)
        needed_seconds = seconds_per_trial * (budget.total - counts.finished_count)
        self._is_timeout_binding |= needed_seconds > available_seconds
        if not self._is_timeout_binding or not self.search.supports_cost_budget:
            return None
        # The objective may report its `cost` in another unit than seconds.
        return counts.spent_cost * (1 + available_seconds / counts.spent_seconds)

    def _handle_result(self, trial_id: int, result: CallResult) -> None:
        self.recovery.remove_heartbeat(trial_id)
        if result.is_stop_requested and not self.counts.is_reevaluating:
            self._stop_reason = "requested"
        if result.status is CallStatus.SUCCEEDED:
            self._failure_policy.add_success()
        elif result.status is CallStatus.UNSCORED:
            self.recovery.mark_unscored(trial_id)
            self.counts.refresh(self._emit_trial)
            record_question(self.counts.study, self.counts.has_success)
            advice = "The next command scores the finished runs from their output, without a rerun."
            self._error_message = self._error_message or f"{result.message}\n{advice}"
        elif result.status is CallStatus.FATAL:
            self.recovery.interrupt_trial(trial_id, result.message, should_retry=False)
            self._error_message = self._error_message or result.message
        else:
            self._handle_failure(trial_id, result)

    def _handle_failure(self, trial_id: int, result: CallResult) -> None:
        if result.is_external_failure and self.recovery.record_kill(trial_id, result.is_preempted):
            self.recovery.interrupt_trial(trial_id, result.message)
        elif result.status is not CallStatus.FAILED:
            self.recovery.fail_trial(trial_id, result.message)
        cause = get_cause(result.message)
        if cause not in self._shown_causes and len(self._shown_causes) < MAX_SHOWN_CAUSES:
            self._shown_causes.add(cause)
            verb = "was interrupted" if result.is_external_failure else "failed"
            details = result.traceback or result.message.partition("\n")[2]
            lines = [f"A trial {verb}: {get_headline(result.message)}"]
            self.emit(Message("\n  ".join([*lines, *details.splitlines()])))
        self._failure_policy.add_failure(
            get_headline(result.message), result.status is CallStatus.STORAGE_ERROR
        )

    def _emit_trial(self, trial: FrozenTrial) -> None:
        counts, total = self.counts, self.budget.trial_limit
        for text in describe_enqueued_params(trial) if trial.state is TrialState.COMPLETE else ():
            self.emit(Message(text))
        self.emit(
            TrialFinished(counts.study, trial, counts.finished_count, total, counts.best_trial)
        )
