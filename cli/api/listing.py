"""Listing a storage's studies, and a study's trials, also while they run."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import optuna
from optuna.trial import FrozenTrial, TrialState

from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.options import StorageOptions, StoredStudyOptions
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.known_params import has_only_waiting_baseline
from evohpo.cli.studies.progress import STATE_NAMES, count_states
from evohpo.cli.studies.records import read_settings
from evohpo.cli.studies.selection import get_best_trials
from evohpo.cli.studies.storage import Storage, find_stale_trial_ids
from evohpo.objectives.errors import InputError
from evosampler import is_interrupted
from evosampler.analysis import get_enqueued_params


@dataclass(frozen=True)
class StudyEntry:
    study: str
    # None for a study that another program made.
    objective: str | None
    directions: list[str]
    trials: dict[str, int]
    # With several objectives, the values of each trial on the front.
    best_value: Any
    state: str
    last_activity: str | None


@convert_storage_errors()
def list_studies(options: StorageOptions) -> list[StudyEntry]:
    with Database(options.storage).open_for_reading() as storage:
        return [
            _build_study_entry(storage, optuna.load_study(study_name=name, storage=storage))
            for name in optuna.get_all_study_names(storage)
        ]


def _build_study_entry(storage: Storage, study: optuna.Study) -> StudyEntry:
    cache_trials(study)
    trials = study.get_trials(deepcopy=False)
    try:
        settings, best_values = read_settings(study), [t.values for t in get_best_trials(study)]
        state = "empty" if has_only_waiting_baseline(trials) else "stopped"
        state = "finished" if settings and settings.stop_reason else state
    except InputError:
        settings, best_values, state = None, [], "needs a newer evohpo"
    running = [trial for trial in trials if trial.state is TrialState.RUNNING]
    if running:
        is_alive = len(find_stale_trial_ids(storage, study, running)) < len(running)
        state = "running" if is_alive else "interrupted"
    times = [t.datetime_complete or t.datetime_start for t in trials]
    last_time: datetime | None = max(filter(None, times), default=None)
    is_single = len(study.directions) == 1
    return StudyEntry(
        study=study.study_name,
        objective=settings.objective if settings else None,
        directions=[direction.name.lower() for direction in study.directions],
        trials=count_states(trials) | {"running": len(running)},
        best_value=(best_values[0][0] if is_single else best_values) if best_values else None,
        state=state,
        last_activity=last_time.isoformat(" ", "seconds") if last_time else None,
    )


@dataclass(frozen=True)
class TrialEntry:
    trial: int
    # complete, pruned, failed, interrupted, running or waiting.
    state: str
    # The last reported step.
    step: int | None
    # The result, or else that step's value. With several objectives, a list.
    value: Any
    params: dict[str, Any]


@convert_storage_errors()
def list_trials(options: StoredStudyOptions) -> list[TrialEntry]:
    database = Database(options.storage)
    with database.open_for_reading() as storage:
        cache_trials(study := database.load_study(storage, options.study_name))
        return list(map(_build_trial_entry, study.get_trials(deepcopy=False)))


def _build_trial_entry(trial: FrozenTrial) -> TrialEntry:
    state = STATE_NAMES.get(trial.state, trial.state.name.lower())
    value: Any = None if trial.last_step is None else trial.intermediate_values[trial.last_step]
    if trial.values:
        value = trial.values if len(trial.values) > 1 else trial.value
    return TrialEntry(
        trial=trial.number,
        state="interrupted" if is_interrupted(trial) else state,
        step=trial.last_step,
        value=value,
        params=trial.params or get_enqueued_params(trial),
    )
