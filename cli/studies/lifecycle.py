"""Creating a study with its settings, or resuming a stored one."""

import warnings
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.events import Callback, Message
from evohpo.cli.common.options import RunOptions
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.attributes import SETTINGS_KEY, read_settings, write_attribute
from evohpo.cli.studies.compatibility import check_can_resume, offer_warm_start
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.identity import build_settings, choose_study_name, describe_change
from evohpo.cli.studies.inputs import StudyInputs
from evohpo.cli.studies.parameter_files import enqueue_new_params, read_enqueued_params
from evohpo.cli.studies.rescoring import QUESTION_KEY, accepts_new_scoring, enqueue_rescoring
from evohpo.cli.studies.search import SearchSettings
from evohpo.cli.studies.storage import Storage
from evohpo.objectives.errors import InputError

SUCCESS_STATES = (TrialState.COMPLETE, TrialState.PRUNED)


def open_study(
    database: Database,
    storage: Storage,
    problem: Problem,
    search: SearchSettings,
    options: RunOptions,
    study_name: str | None,
    inputs: StudyInputs,
    emit: Callback,
) -> optuna.Study:
    # A bad setting should leave no study behind.
    search.build_sampler()
    search.build_pruner()
    enqueued = read_enqueued_params(options.enqueue, problem.space) if options.enqueue else []
    directions = problem.directions or options.directions
    if options.directions and options.directions != directions:
        raise InputError(f"The direction of {problem.name} is {directions[0]}.")
    metric_names = problem.metric_names or options.metric_names
    if metric_names and directions and len(metric_names) != len(directions):
        raise InputError(f"Give one --direction for each metric: {', '.join(metric_names)}.")
    settings = build_settings(problem, search, options, database)
    with database.lock():
        study_name = study_name or choose_study_name(
            storage, settings, problem, database.directory, options, inputs, emit
        )
        study = _load_or_create_study(storage, study_name, directions)
        stored = read_settings(study)
        is_unscored = accepts_new_scoring(stored, settings, directions)
        if stored and (is_unscored or problem.is_same_objective(stored, database.directory)):
            stored = stored | {"scoring": settings["scoring"]}  # Its path may have changed.
        check_can_resume(study, stored, settings, directions, problem.space)
        if metric_names and len(metric_names) != len(study.directions):
            raise InputError(f"The study {study_name!r} has {len(study.directions)} directions.")
        if (options.stop_value is not None or options.reevaluations) and len(study.directions) > 1:
            raise InputError("--stop-value and --reevaluations need a single --direction.")
        trials = study.get_trials(deepcopy=False)
        change = describe_change(problem, inputs, stored) if stored else None
        if change and trials and not options.allow_code_change and not is_unscored:
            raise InputError(
                f"Cannot resume study {study_name!r}: {change}. Give --allow-code-change, or "
                f"another --study-name{offer_warm_start(study_name)}"
            )
        if metric_names and metric_names != study.metric_names:
            with warnings.catch_warnings(action="ignore"):  # Optuna calls this experimental.
                study.set_metric_names(metric_names)
        inputs.adopt_study(stored, bool(change))
        if stored and trials and not change and (text := inputs.describe_check(stored)):
            emit(Message(text))
        sources = {study_name: stored} if trials else _list_settings(storage)
        for name, source in sources.items():
            is_asked = source.get(QUESTION_KEY) and source["search"] == settings["search"]
            if is_asked and not describe_change(problem, inputs, source):
                source_study = optuna.load_study(study_name=name, storage=storage)
                if count := enqueue_rescoring(study, source_study, problem):
                    emit(Message(f"Scoring {count} finished runs from their output."))
        record = _record_run(settings | inputs.build_record(), stored, trials, bool(change))
        write_attribute(study, SETTINGS_KEY, record)
        enqueue_new_params(study, enqueued)
    return study


def find_renamed_study(storage: Storage, study_id: str) -> str | None:
    """The dashboard renames a study by copying it, with the id in its settings, and deleting it."""
    return next((n for n, s in _list_settings(storage).items() if s.get("id") == study_id), None)


def _list_settings(storage: Storage) -> dict[str, dict[str, Any]]:
    return {s.study_name: s.user_attrs.get(SETTINGS_KEY, {}) for s in storage.get_all_studies()}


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
    settings: dict[str, Any], stored: dict[str, Any], trials: list[FrozenTrial], has_new_code: bool
) -> dict[str, Any]:
    """The first run's id and versions stay. Everything else is that of this run."""
    next_number = len(trials)
    has_success = any(trial.state in SUCCESS_STATES for trial in trials)
    # The cause of earlier failures may have been fixed, so they do not use up the budget.
    may_be_fixed = has_new_code or not has_success
    has_new_space = has_new_code or settings["space"] != stored.get("space")
    return settings | {
        "id": stored.get("id", settings["id"]),
        "versions": stored.get("versions", settings["versions"]),
        "run_starts": sorted({*stored.get("run_starts", []), next_number}),
        "failures_counted_from": next_number
        if may_be_fixed
        else stored.get("failures_counted_from", 0),
        "space_start": next_number if has_new_space else stored["space_start"],
    }
