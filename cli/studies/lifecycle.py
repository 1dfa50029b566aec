"""Creating a study with its settings, or resuming a stored one."""

import warnings
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.events import Callback
from evohpo.cli.common.options import RunOptions
from evohpo.cli.problems.protocol import Problem
from evohpo.cli.studies.attributes import SETTINGS_KEY, read_settings, write_attribute
from evohpo.cli.studies.compatibility import check_can_resume, offer_warm_start
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.identity import build_settings, choose_study_name
from evohpo.cli.studies.parameter_files import enqueue_new_params, read_enqueued_params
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
    emit: Callback,
) -> optuna.Study:
    # A bad setting should leave no study behind.
    search.build_sampler()
    search.build_pruner()
    enqueued = read_enqueued_params(options.enqueue, problem.space) if options.enqueue else []
    directions = problem.directions or options.directions
    if options.directions and options.directions != directions:
        raise InputError(f"The direction of {problem.name} is {directions[0]}.")
    settings = build_settings(problem, search, options, database)
    with database.lock():
        study_name = study_name or choose_study_name(
            storage, settings, problem, database.directory, options, emit
        )
        study = _load_or_create_study(storage, study_name, directions)
        stored = read_settings(study)
        if stored and problem.is_same_objective(stored, database.directory):
            stored = stored | {"scoring": settings["scoring"]}  # Its path may have changed.
        check_can_resume(study, stored, settings, directions, problem.space)
        if problem.metric_names and len(problem.metric_names) != len(study.directions):
            raise InputError(f"The study {study_name!r} has {len(study.directions)} directions.")
        if (options.stop_value is not None or options.reevaluations) and len(study.directions) > 1:
            raise InputError("--stop-value and --reevaluations need a single --direction.")
        trials = study.get_trials(deepcopy=False)
        has_new_code = bool(stored) and not problem.has_same_code(stored)
        if has_new_code and trials and not options.allow_code_change:
            raise InputError(
                f"Cannot resume study {study_name!r}: the objective's code, or a value that it "
                "captures, has changed. Give --allow-code-change, or another --study-name"
                f"{offer_warm_start(study_name)}"
            )
        if not stored and problem.metric_names:
            with warnings.catch_warnings(action="ignore"):  # Optuna calls this experimental.
                study.set_metric_names(problem.metric_names)
        write_attribute(study, SETTINGS_KEY, _record_run(settings, stored, trials, has_new_code))
        enqueue_new_params(study, enqueued)
    return study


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
