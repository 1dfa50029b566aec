"""What runs inside a worker process."""

import gc
import math
import re
import socket
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import optuna
from optuna.trial import TrialState

from evohpo.cli.common.errors import STORAGE_EXCEPTIONS, format_expected_error
from evohpo.cli.execution.job import CallResult, CallStatus, Job, WorkerMethod
from evohpo.cli.execution.outer_fold import evaluate_outer_fold
from evohpo.cli.execution.worker_trial import WorkerStudy, WorkerTrial, convert_to_scores
from evohpo.cli.problems.tracebacks import (
    TrialError,
    UnscoredTrialError,
    describe_exception,
    format_traceback,
)
from evohpo.cli.studies import optuna_private
from evohpo.cli.studies.database import cache_trials, silence_optuna
from evohpo.cli.studies.failures import ERROR_KEY, TRACEBACK_KEY
from evohpo.cli.studies.optuna_private.buffered_storage import BufferedStorage
from evohpo.cli.studies.outer_results import write_fold
from evohpo.cli.studies.results import get_study_directory, save_final_model
from evohpo.cli.studies.search import SearchSettings
from evohpo.objectives.errors import InputError
from evosampler import trial_lineage
from evosampler.analysis import COST_KEY, get_source_number

# The messages of Optuna's `check_distribution_compatibility`.
CHANGED_DISTRIBUTION = re.compile(r"Cannot set different |CategoricalDistribution does not support")


class Worker:
    def __init__(self, job: Job) -> None:
        silence_optuna()
        self._job = job
        self._storage = job.database.open()
        self._problem = job.problem or job.source.load()
        if self._problem.fingerprint != job.fingerprint:
            host = socket.gethostname()
            raise InputError(f"A worker on {host} sees other data or code than this command does.")
        self._function, self.device = self._problem.prepare_worker()
        self._study: optuna.Study | None = None
        # Each full collection would otherwise traverse all of a framework's objects.
        gc.freeze()

    def get_device(self) -> CallResult:
        return CallResult(CallStatus.SUCCEEDED, self.device)

    def run_trial(self, study_name: str, search: SearchSettings, trial_id: int) -> CallResult:
        try:
            return self._run_trial(study_name, search, trial_id)
        except optuna.exceptions.UpdateFinishedTrialError:
            # The dashboard, or another command, has ended the trial, and its word stands.
            return CallResult(CallStatus.SUCCEEDED)

    def _run_trial(self, study_name: str, search: SearchSettings, trial_id: int) -> CallResult:
        study = self._load_study(study_name, search, trial_id)
        if self._job.is_on_cluster and not self._claim_trial(trial_id):
            return CallResult(CallStatus.INTERRUPTED, "Its worker left the cluster.")
        trial = optuna_private.attach_trial(study, trial_id, search.is_stateless, WorkerTrial)
        if search.counts_steps:
            trial.counts_steps = True  # type: ignore[attr-defined]
            trial.set_user_attr(COST_KEY, 1)
        state, values, result = self._evaluate(trial)
        if search.counts_steps:
            trial.set_user_attr(COST_KEY, trial.user_attrs[COST_KEY])
        if result.status in (CallStatus.INTERRUPTED, CallStatus.UNSCORED):
            self._buffer.flush()
            return result
        for key, text in [(ERROR_KEY, result.message), (TRACEBACK_KEY, result.traceback)]:
            if text:
                trial.set_user_attr(key, text)
        _copy_lineage_to_user_attributes(trial)
        # Optuna's samplers stop a study whose grid is used up. The main process has the timeout.
        with nullcontext() if search.is_stateless else optuna_private.allow_study_stop(study):
            optuna_private.finish_trial(trial, state, values)
        return replace(result, is_stop_requested=optuna_private.pop_stop_request(study))

    def save_model(self, study_name: str, number: int) -> CallResult:
        assert self._problem.model_trainer
        study = self._study
        if study is None or study.study_name != study_name:
            study = optuna.load_study(study_name=study_name, storage=self._storage)
        save_final_model(study, number, self._problem.model_trainer, self._job.database)
        return CallResult(CallStatus.SUCCEEDED)

    def run_outer_fold(
        self, name: str, search: SearchSettings, trial_count: int, path: Path
    ) -> CallResult:
        assert self._problem.model_trainer
        objective = self._problem.model_trainer.select_outer_fold(name)
        write_fold(path, evaluate_outer_fold(objective, search, trial_count))
        return CallResult(CallStatus.SUCCEEDED)

    def _evaluate(self, trial: optuna.Trial) -> tuple[TrialState, list[float] | None, CallResult]:
        study = trial.study
        try:
            with optuna_private.allow_study_stop(study):
                values = convert_to_scores(self._function(trial), len(study.directions))
        except optuna.TrialPruned:
            return TrialState.PRUNED, None, CallResult(CallStatus.SUCCEEDED)
        except (optuna.exceptions.StorageInternalError, optuna.exceptions.UpdateFinishedTrialError):
            raise
        except (Exception, SystemExit) as error:
            return TrialState.FAIL, None, self._describe_failure(error, study.study_name)
        if any(map(math.isnan, values)):
            reason = trial.user_attrs.get(ERROR_KEY) or "The objective returned NaN."
            return TrialState.FAIL, None, CallResult(CallStatus.FAILED, str(reason))
        return TrialState.COMPLETE, values, CallResult(CallStatus.SUCCEEDED)

    def _describe_failure(self, error: BaseException, study_name: str) -> CallResult:
        redact = partial(self._job.database.redact, secrets=self._problem.secrets)
        if isinstance(error, UnscoredTrialError):
            return CallResult(CallStatus.UNSCORED, redact(str(error)))
        if isinstance(error, TrialError):
            status = CallStatus.INTERRUPTED if error.external_signal else CallStatus.FAILED
            return CallResult(
                status, redact(str(error)), is_preempted=error.external_signal == "SIGTERM"
            )
        description = redact(describe_exception(error))
        if isinstance(error, ValueError) and CHANGED_DISTRIBUTION.match(str(error)):
            raise InputError(
                f"The objective changed a parameter's choices, type or scale, which the study "
                f"{study_name!r} cannot store: {description}. Undo the change, rename the "
                "parameter, or start a new study."
            ) from None
        return CallResult(CallStatus.FAILED, description, traceback=redact(format_traceback(error)))

    def _claim_trial(self, trial_id: int) -> bool:
        """Return False if the trial has been started before: Dask reruns a dead host's task."""
        if self._storage.get_trial_user_attrs(trial_id).get("worker", [None])[0] == trial_id:
            return False
        self._storage.set_trial_user_attr(trial_id, "worker", [trial_id, socket.gethostname()])
        return True

    def _load_study(self, name: str, search: SearchSettings, trial_id: int) -> optuna.Study:
        if self._study is None or self._study.study_name != name:
            sampler = search.build_sampler(self._storage.get_trial_number_from_id(trial_id))
            self._study = WorkerStudy(name, self._storage, sampler, search.build_pruner())
            self._buffer = BufferedStorage.install(self._study, self._storage)
            self._problem.set_output_directory(get_study_directory(self._study, self._job.database))
            cache_trials(self._study)
        if search.cost_budget:
            self._study.sampler.cost_budget = search.cost_budget  # type: ignore[union-attr]
        return self._study


_job: Job
_worker: Worker


def initialize_worker(job: Job) -> CallResult:
    """Create this process's one Worker, and return its device."""

    def create_worker() -> CallResult:
        global _worker
        _worker = Worker(job)
        return _worker.get_device()

    global _job
    _job = job
    return _catch_errors(create_worker)


def call_worker(method: WorkerMethod, *arguments: Any) -> CallResult:
    return _catch_errors(lambda: method(_worker, *arguments))


def _catch_errors(function: Callable[[], CallResult]) -> CallResult:
    try:
        return function()
    except Exception as error:
        is_storage_error = isinstance(error, STORAGE_EXCEPTIONS)
        status = CallStatus.STORAGE_ERROR if is_storage_error else CallStatus.FATAL
        message = format_expected_error(error) or describe_exception(error)
        return CallResult(status, _job.database.redact(message))


def _copy_lineage_to_user_attributes(trial: optuna.Trial) -> None:
    """The dashboard shows user attributes, but not a sampler's system attributes."""
    if lineage := trial_lineage(frozen_trial := optuna_private.read_frozen_trial(trial)):
        attributes: dict[str, Any] = {"generation": lineage.generation}
        if get_source_number(frozen_trial) is not None:
            attributes["promotes"] = lineage.parents[0]
        elif lineage.parents:
            attributes["parents"] = list(lineage.parents)
        if lineage.sigma is not None:
            attributes["sigma"] = float(f"{lineage.sigma:.4g}")
        for name in attributes.keys() - trial.user_attrs.keys():
            trial.set_user_attr(name, attributes[name])
