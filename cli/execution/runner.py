"""Running studies of one problem on one set of workers."""

import math
import time
import uuid
from concurrent.futures import as_completed
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from types import TracebackType
from typing import NamedTuple

import optuna
from optuna.trial import TrialState

from evohpo.cli.common.errors import STORAGE_EXCEPTIONS
from evohpo.cli.common.events import Callback, Event, Message, TrialFinished
from evohpo.cli.execution.dispatcher import Dispatcher
from evohpo.cli.execution.job import CallResult, CallStatus, Job, Pool
from evohpo.cli.execution.local_pool import LocalPool
from evohpo.cli.execution.recovery import TrialRecovery
from evohpo.cli.execution.resources import count_default_workers
from evohpo.cli.execution.stopping import Budget
from evohpo.cli.execution.worker import Worker
from evohpo.cli.problems.protocol import ProblemSource
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.database_monitor import FileMonitor, JournalMonitor, SqliteMonitor
from evohpo.cli.studies.diagnostics import describe_warm_start, find_ineffective_parameters
from evohpo.cli.studies.inputs import StudyInputs
from evohpo.cli.studies.known_params import load_warm_start
from evohpo.cli.studies.lifecycle import find_renamed_study, open_study
from evohpo.cli.studies.outer_results import list_fold_files, read_fold
from evohpo.cli.studies.progress import TrialCounts, get_trial_times
from evohpo.cli.studies.records import require_settings, update_settings
from evohpo.cli.studies.results import (
    get_study_directory,
    remove_checkpoints,
    remove_partial_results,
    select_trial_to_fit,
)
from evohpo.cli.studies.search import SearchSettings, StudyRequest
from evohpo.cli.studies.selection import enqueue_confirmation, enqueue_reevaluations
from evohpo.cli.studies.storage import get_grace_seconds
from evohpo.objectives.errors import InputError, require_extra

WORKER_START_ATTEMPTS = 3


class StudyRenamedError(InputError):
    def __init__(self, old_name: str, new_name: str) -> None:
        super().__init__(f"The study {old_name!r} was renamed to {new_name!r} while it ran.")
        self.new_name = new_name


class Workers(NamedTuple):
    # None is one, or all of a cluster's.
    number: int | None
    gpus_per_trial: int | None
    scheduler: str | None


class Runner:
    """A context manager that owns the workers and the database connections."""

    def __init__(
        self,
        source: ProblemSource,
        database: Database,
        workers: Workers,
        budget: Budget,
        depends_on: list[Path],
        emit: Callback,
    ) -> None:
        get_grace_seconds()  # A bad value should start no worker.
        self.database, self._workers, self._emit = database, workers, emit
        is_on_cluster = bool(workers.scheduler)
        if is_on_cluster:
            require_extra("cluster", "distributed")
        if is_on_cluster and self.database.file and not self.database.is_journal:
            raise InputError(
                "A cluster's workers cannot share SQLite. Give --storage postgresql://..., or "
                "a journal file on a shared file system."
            )
        job = Job(
            uuid.uuid4().hex[:12],
            self.database,
            source,
            str(Path.cwd()),
            is_on_cluster,
            workers.gpus_per_trial,
        )
        # With a cluster, this machine only trains the final model, on whatever it has.
        local_job = replace(job, gpus_per_trial=None) if is_on_cluster else job
        worker_count = min(workers.number or 1, budget.total)
        with ExitStack() as resources:
            self._local_pool = LocalPool(local_job, 1 if is_on_cluster else worker_count)
            resources.callback(self._local_pool.close)
            self.problem = source.load()
            self._inputs = StudyInputs(self.problem, depends_on, self.database)
            self.storage = self.database.open("create")
            resources.callback(self.storage.close)
            self._monitor: FileMonitor | None = None
            if self.database.file:
                monitor_class = JournalMonitor if self.database.is_journal else SqliteMonitor
                self._monitor = resources.enter_context(closing(monitor_class(self.database.file)))
            for line in self.problem.describe():
                emit(Message(line))
            self._resources = resources.pop_all()
        default_limit = (
            None if budget.timeout is not None or budget.trainings else self.problem.default_trials
        )
        self.budget = replace(budget, trial_limit=budget.trial_limit or default_limit)
        self._pool: Pool | None = None
        self._job = replace(job, fingerprint=self.problem.fingerprint)
        self._local_pool.set_job(replace(self._job, problem=self.problem))
        self._study_name: str | None = None
        self._has_found_outputs = self._has_described_score = False

    def __enter__(self) -> "Runner":
        return self

    def __exit__(
        self,
        error_type: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        with self._resources:
            self._local_pool.close()
            if self._monitor:
                self._monitor.check()
        if isinstance(error, KeyboardInterrupt):
            needs_name = self._study_name and not self.problem.is_resumable_without_name
            action = f"study_name={self._study_name!r}" if needs_name else "the same command"
            self._emit(Message(f"Interrupted. Every finished trial is stored; {action} resumes."))

    def run_study(self, request: StudyRequest, is_timeout_total: bool = False) -> optuna.Study:
        """Bring a study to its total, and save its final model.

        With `is_timeout_total`, the time of the study's earlier runs counts towards the timeout.
        """
        self._request, search = request, SearchSettings.for_problem(self.problem, request)
        search = replace(search, counts_steps=bool(self.budget.trainings))
        if request.warm_start and request.sampler.supports("warm_start"):
            sources = load_warm_start(request.warm_start, self.database, self.storage)
            search = replace(search, warm_start=sources)
        study = open_study(
            self.database, self.storage, self.problem, search, request, self._inputs, self._emit
        )
        self._study_name, stored_id = study.study_name, require_settings(study).id
        try:
            self._complete_study(study, search, is_timeout_total)
        except Exception:
            self._check_study_exists(study.study_name, stored_id)
            raise
        return study

    def _check_study_exists(self, name: str, stored_id: str) -> None:
        try:
            new_name = find_renamed_study(self.storage, stored_id)
        except STORAGE_EXCEPTIONS:
            return
        if new_name is None:
            raise InputError(f"The study {name!r} was deleted while it ran.") from None
        if new_name != name:
            renamed = optuna.load_study(study_name=new_name, storage=self.storage)
            TrialRecovery(renamed, self.storage).interrupt_job(
                self._job.id, "Its study was renamed."
            )
            raise StudyRenamedError(name, new_name) from None

    def _complete_study(
        self, study: optuna.Study, search: SearchSettings, is_timeout_total: bool
    ) -> None:
        request, problem, timeout = self._request, self.problem, self.budget.timeout
        if is_timeout_total and timeout is not None:
            elapsed_seconds = max((end for _, _, end in get_trial_times(study)), default=0)
            timeout = max(timeout - elapsed_seconds, 0)
        if timeout and (fold_count := len(self._outer_folds)):
            # Each outer fold repeats as many trials.
            timeout /= 1 + math.ceil(fold_count / self._count_fold_workers(fold_count))
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        budget = replace(
            self.budget, timeout=timeout, cost_limit=search.sampler_settings.get("cost_budget")
        )
        stop_reason = self._run_trials(study, search, budget)
        with self.database.lock():
            if request.reevaluation_count:
                enqueue_reevaluations(study, request.reevaluation_count)
            # A comparison is of best scores, unless a final model follows.
            elif time.monotonic() < deadline and (problem.model_trainer or not is_timeout_total):
                enqueue_confirmation(study)
        if request.reevaluation_count or time.monotonic() < deadline:
            self._run_reevaluations(study, search)
        is_checked = not problem.model_trainer and not is_timeout_total
        ineffective = (
            find_ineffective_parameters(study.get_trials(deepcopy=False)) if is_checked else []
        )
        update_settings(study, stop_reason=stop_reason, ineffective_parameters=ineffective)
        remove_partial_results(study, self.database)
        number = select_trial_to_fit(study, problem.model_trainer, self.database)
        if number is not None:
            self._run_outer_folds(study, search)
            # The model belongs on this machine, wherever the trials ran.
            future = self._local_pool.submit(Worker.save_model, study.study_name, number)
            _check_results([self._local_pool.get_result(future)])

    @property
    def _outer_folds(self) -> list[str]:
        trainer = self.problem.model_trainer
        return list(trainer.plan.outer_folds) if trainer else []

    def _count_fold_workers(self, fold_count: int) -> int:
        given_count = None if self._workers.scheduler else self._workers.number
        return min(given_count or count_default_workers(fold_count), fold_count)

    def _run_outer_folds(self, study: optuna.Study, search: SearchSettings) -> None:
        """On this machine, like the final model."""
        assert self.problem.model_trainer
        directory = get_study_directory(study, self.database)
        paths = list_fold_files(study, self.problem.model_trainer, directory)
        if not (pending := {name: path for name, path in paths.items() if not read_fold(path)}):
            return
        trial_count, done_count = TrialCounts(study).finished_count, len(paths) - len(pending)
        self._emit(
            Message(f"Outer folds, of {trial_count} trials each: {done_count} of {len(paths)} done")
        )
        with ExitStack() as resources:
            pool, size = self._local_pool, self._count_fold_workers(len(pending))
            if size > pool.size:
                job = replace(
                    self._job, problem=self.problem, is_on_cluster=False, gpus_per_trial=None
                )
                pool = resources.enter_context(closing(LocalPool(job, size)))
            futures = [
                pool.submit(Worker.run_outer_fold, name, search, trial_count, path)
                for name, path in pending.items()
            ]
            for count, future in enumerate(as_completed(futures), start=done_count + 1):
                _check_results([pool.get_result(future)])
                self._emit(Message(f"outer fold {count}/{len(paths)}"))

    def _run_trials(self, study: optuna.Study, search: SearchSettings, budget: Budget) -> str:
        """Return why the study stopped."""
        counts, name = TrialCounts(study), study.study_name
        finished_count, stop_reason = counts.finished_count, budget.get_stop_reason(counts)
        if budget.is_spent(counts):
            self._emit(build_finished_message(counts))
        elif (
            stop_reason in (None, "trials") or (stop_reason == "exhausted" and budget.trainings)
        ) and budget.timeout != 0:
            total_text = f" of {budget.total}" if budget.trial_limit else ""
            self._emit(Message(f"Study {name}: {finished_count}{total_text} trials done"))
            self._emit_generation_count(search)
            stop_reason = self._dispatch_trials(counts, search, budget)
        if not counts.untried_count and counts.finished_count < budget.total:
            message = f"The search space is exhausted, after {counts.finished_count} trials."
            self._emit(Message(message))
        return stop_reason or "timeout"

    def _run_reevaluations(self, study: optuna.Study, search: SearchSettings) -> None:
        counts = TrialCounts(study, is_reevaluating=True)
        if pending_count := int(counts.untried_count):
            text = f"Re-evaluating the best trials, in {pending_count} more runs"
            confirmation = "The scores look noisy, so the best configuration runs once more."
            self._emit(Message(text if self._request.reevaluation_count else confirmation))
            budget = Budget(counts.finished_count + pending_count, None, self.budget.trial_timeout)
            self._dispatch_trials(counts, search, budget)

    def _dispatch_trials(self, counts: TrialCounts, search: SearchSettings, budget: Budget) -> str:
        self._pool = self._pool or self._start_pool(counts.count_unstarted(budget.total))
        return Dispatcher(
            job=self._job,
            pool=self._pool,
            counts=counts,
            recovery=TrialRecovery(counts.study, self.storage),
            search=search,
            budget=budget,
            check_inputs=partial(self._check_inputs, counts.study),
            emit=partial(self._handle_event, search),
        ).run_trials()

    def _start_pool(self, trial_count: int) -> Pool:
        """Return workers that have shown that they can load the objective and reach the storage."""
        if self._workers.scheduler:
            return self._start_cluster_pool(self._workers.scheduler)
        pool = self._local_pool
        worker_count = min(pool.size, max(trial_count, 1))
        for _ in range(WORKER_START_ATTEMPTS):
            futures = [pool.submit(Worker.get_device) for _ in range(worker_count)]
            results = list(map(pool.get_result, futures))
            if not any(result.is_external_failure for result in results):
                break
        _check_results(results)
        if device := results[0].message:
            self._emit(Message(f"Training on {device}"))
        return pool

    def _start_cluster_pool(self, address: str) -> Pool:
        from evohpo.cli.execution.cluster import ClusterPool  # Needs the `cluster` extra.

        pool = ClusterPool(self._job, address, self._workers.number)
        self._resources.callback(pool.close)
        results = pool.call_each_worker(Worker.get_device)
        _check_results(results, "A cluster worker cannot start: ")
        message = f"The cluster has {len(results)} workers now; trials go to any that join."
        self._emit(Message(message))
        return pool

    def _check_inputs(self, study: optuna.Study, has_results: bool) -> None:
        if self._monitor and self._monitor.is_lost:
            raise FileNotFoundError(self.database.file)  # `__exit__` saves it, and says so.
        self.problem.check_unchanged()
        if self._has_found_outputs:
            self._inputs.check_unchanged()
        elif outputs := self._inputs.find_outputs():
            update_settings(study, **self._inputs.build_record())
            self._emit(
                Message(f"Trials write {', '.join(outputs)}, so the study does not depend on it.")
            )
        self._has_found_outputs |= has_results

    def _handle_event(self, search: SearchSettings, event: Event) -> None:
        if isinstance(event, TrialFinished):
            if event.trial.state is TrialState.COMPLETE and not self._has_described_score:
                self._has_described_score = True
                texts = list(
                    self.problem.describe_first_score(event.trial, search.pruner != "none")
                )
                names = self.problem.space or event.trial.params
                texts += describe_warm_start(search.warm_start, names) if search.warm_start else []
                for text in texts:
                    self._emit(Message(text))
            if (kept_count := self._request.kept_checkpoint_count) is not None:
                directory = get_study_directory(event.study, self.database)
                remove_checkpoints(event.study, kept_count, directory)
        self._emit(event)

    def _emit_generation_count(self, search: SearchSettings) -> None:
        """The papers' populations are so large that a small budget gets few generations."""
        settings = search.sampler_settings
        population_size = settings.get("n_parents") or settings.get("population_size")
        child_count = settings.get("n_children")
        total = self.budget.trial_limit
        if search.uses_paper_rules and population_size and child_count and total:
            generation_count = max(total - population_size, 0) / child_count
            self._emit(
                Message(
                    f"{total} trials are an initial population of {population_size} and "
                    f"{generation_count:.1f} generations of {child_count}."
                )
            )


def build_finished_message(counts: TrialCounts) -> Message:
    count = counts.finished_count
    return Message(
        f"Study {counts.study.study_name} is finished, with {count} trials. "
        f"To extend it, give --trials {2 * count}."
    )


def _check_results(results: list[CallResult], message_prefix: str = "") -> None:
    for result in results:
        if result.status is not CallStatus.SUCCEEDED:
            raise InputError(message_prefix + result.message)
