"""Creating a study with its settings, or resuming a stored one."""

import warnings
from dataclasses import replace
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.events import Callback, Message
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.identity import (
    build_settings,
    check_can_resume,
    choose_study_name,
    describe_change,
    offer_warm_start,
)
from evohpo.cli.studies.inputs import StudyInputs
from evohpo.cli.studies.known_params import (
    enqueue_baseline,
    enqueue_new_params,
    has_only_waiting_baseline,
    read_baseline,
    read_enqueued_params,
)
from evohpo.cli.studies.records import StudySettings, list_settings, read_settings, write_settings
from evohpo.cli.studies.rescoring import accepts_new_scoring, enqueue_rescoring
from evohpo.cli.studies.search import SearchSettings, StudyRequest
from evohpo.cli.studies.storage import Storage
from evohpo.objectives.errors import InputError

SUCCESS_STATES = (TrialState.COMPLETE, TrialState.PRUNED)


def open_study(
    database: Database,
    storage: Storage,
    problem: Problem,
    search: SearchSettings,
    request: StudyRequest,
    inputs: StudyInputs,
    emit: Callback,
) -> optuna.Study:
    # A bad setting should leave no study behind.
    search.build_sampler()
    search.build_pruner()
    enqueued = read_enqueued_params(request.enqueue, problem.space) if request.enqueue else []
    baseline = read_baseline(request.baseline, problem.space) if request.baseline else None
    directions = problem.directions or request.directions
    if request.directions and request.directions != directions:
        raise InputError(f"The direction of {problem.name} is {directions[0]}.")
    metric_names = problem.metric_names or request.metric_names
    if metric_names and directions and len(metric_names) != len(directions):
        raise InputError(f"Give one --direction for each metric: {', '.join(metric_names)}.")
    settings = build_settings(problem, search, request, database)
    with database.lock():
        name = request.name or choose_study_name(
            storage, settings, problem, database.directory, request, inputs, emit
        )
        study = _load_or_create_study(storage, name, directions)
        stored, trials = read_settings(study), study.get_trials(deepcopy=False)
        trials = [] if has_only_waiting_baseline(trials) else trials
        is_unscored = bool(stored and accepts_new_scoring(stored, settings, directions))
        if stored and (
            is_unscored or problem.is_same_objective(stored.identity, database.directory)
        ):
            stored = replace(stored, scoring=settings.scoring)  # Its path may have changed.
        check_can_resume(study, stored, settings, directions, problem.space)
        _check_objective_count(study, metric_names, request)
        change = describe_change(problem, inputs, stored) if stored else None
        if change and trials and not request.allows_code_change and not is_unscored:
            raise InputError(
                f"Cannot resume study {name!r}: {change}. Give --allow-code-change, or "
                f"another --study-name{offer_warm_start(name)}"
            )
        if metric_names and metric_names != study.metric_names:
            with warnings.catch_warnings(action="ignore"):  # Optuna calls this experimental.
                study.set_metric_names(metric_names)
        if stored:
            inputs.adopt_study(stored, bool(change))
        if stored and trials and not change and (text := inputs.describe_check(stored)):
            emit(Message(text))
        for source_name, source in list_settings(storage).items():
            is_asked = source.question and source.search == settings.search
            is_source = is_asked and (source_name == name or not trials)
            if is_source and not describe_change(problem, inputs, source):
                source_study = optuna.load_study(study_name=source_name, storage=storage)
                if count := enqueue_rescoring(study, source_study, problem):
                    emit(Message(f"Scoring {count} finished runs from their output."))
        settings = replace(settings, **inputs.build_record())
        write_settings(study, _record_run(settings, stored, trials, bool(change)))
        is_new = not study.get_trials(deepcopy=False)
        if baseline:
            enqueue_baseline(study, baseline)
        enqueue_new_params(study, enqueued)
        # A warm start chooses its own first trials.
        if is_new and not (baseline or problem.uses_paper_rules or request.warm_start):
            enqueue_baseline(study, {})
    return study


def find_renamed_study(storage: Storage, study_id: str) -> str | None:
    """The dashboard renames a study by copying it, with the id in its settings, and deleting it."""
    return next((name for name, s in list_settings(storage).items() if s.id == study_id), None)


def _check_objective_count(
    study: optuna.Study, metric_names: list[str], request: StudyRequest
) -> None:
    count = len(study.directions)
    if metric_names and len(metric_names) != count:
        raise InputError(f"The study {study.study_name!r} has {count} directions.")
    if (request.has_stop_value or request.reevaluation_count) and count > 1:
        raise InputError("--stop-value and --reevaluations need a single --direction.")


def _load_or_create_study(storage: Storage, name: str, directions: Any) -> optuna.Study:
    if name not in optuna.get_all_study_names(storage):
        if not directions:
            raise InputError("A new study needs --direction minimize or --direction maximize.")
        optuna.create_study(
            storage=storage, study_name=name, directions=directions, load_if_exists=True
        )
    study = optuna.load_study(study_name=name, storage=storage)
    cache_trials(study)
    return study


def _record_run(
    settings: StudySettings,
    stored: StudySettings | None,
    trials: list[FrozenTrial],
    has_new_code: bool,
) -> StudySettings:
    """The first run's id and versions stay. Everything else is that of this run."""
    next_number, earlier = len(trials), stored or settings
    has_success = any(trial.state in SUCCESS_STATES for trial in trials)
    # The cause of earlier failures may have been fixed, so they do not use up the budget.
    may_be_fixed = has_new_code or not has_success
    has_new_space = has_new_code or not earlier.run_starts or settings.space != earlier.space
    return replace(
        settings,
        id=earlier.id,
        versions=earlier.versions,
        run_starts=sorted({*earlier.run_starts, next_number}),
        failures_counted_from=next_number if may_be_fixed else earlier.failures_counted_from,
        space_start=next_number if has_new_space else earlier.space_start,
    )
