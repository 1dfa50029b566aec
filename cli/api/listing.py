"""Listing the studies in a storage."""

from dataclasses import dataclass
from datetime import datetime
from typing import Any

import optuna
from optuna.trial import TrialState

from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.options import StorageOptions
from evohpo.cli.studies.attributes import SETTINGS_KEY
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.heartbeats import find_stale_trial_ids
from evohpo.cli.studies.selection import get_best_trials
from evohpo.cli.studies.storage import Storage
from evohpo.cli.studies.trial_counts import count_states
from evohpo.objectives.errors import InputError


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
            _build_entry(storage, optuna.load_study(study_name=name, storage=storage))
            for name in optuna.get_all_study_names(storage)
        ]


def _build_entry(storage: Storage, study: optuna.Study) -> StudyEntry:
    cache_trials(study)
    trials = study.get_trials(deepcopy=False)
    settings = study.user_attrs.get(SETTINGS_KEY, {})
    running = [trial for trial in trials if trial.state is TrialState.RUNNING]
    state = "finished" if settings.get("stop_reason") else "stopped" if trials else "empty"
    if running:
        is_alive = len(find_stale_trial_ids(storage, study, running)) < len(running)
        state = "running" if is_alive else "interrupted"
    try:
        best_values = [trial.values for trial in get_best_trials(study)]
    except InputError:
        best_values, state = [], "needs a newer evohpo"
    times = [t.datetime_complete or t.datetime_start for t in trials]
    last_time: datetime | None = max(filter(None, times), default=None)
    is_single = len(study.directions) == 1
    return StudyEntry(
        study=study.study_name,
        objective=settings.get("scoring", {}).get("objective"),
        directions=[direction.name.lower() for direction in study.directions],
        trials=count_states(trials) | {"running": len(running)},
        best_value=(best_values[0][0] if is_single else best_values) if best_values else None,
        state=state,
        last_activity=last_time.isoformat(" ", "seconds") if last_time else None,
    )
