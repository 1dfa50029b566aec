"""Listing a study's trials, also while it runs."""

from dataclasses import dataclass
from typing import Any

from optuna.trial import FrozenTrial

from evohpo.cli.common.errors import convert_storage_errors
from evohpo.cli.common.options import StoredStudyOptions
from evohpo.cli.studies.database import Database, cache_trials
from evohpo.cli.studies.trial_counts import STATE_NAMES
from evosampler import is_interrupted
from evosampler._optuna.private import get_enqueued_params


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
        return list(map(_build_entry, study.get_trials(deepcopy=False)))


def _build_entry(trial: FrozenTrial) -> TrialEntry:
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
