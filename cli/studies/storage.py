"""The storages, and finding their running trials whose commands have died."""

import os
from contextlib import suppress
from typing import TYPE_CHECKING, TypeAlias

import optuna
from optuna.trial import FrozenTrial

from evohpo.cli.studies import optuna_private
from evohpo.objectives.errors import InputError

if TYPE_CHECKING:
    from evohpo.cli.studies.optuna_private.journal_storage import JournalFileStorage
    from evohpo.cli.studies.optuna_private.sql_storage import SqlStorage

Storage: TypeAlias = "SqlStorage | JournalFileStorage"
DEFAULT_GRACE_SECONDS, MAX_GRACE_SECONDS = 20, 86_400
# A plain Optuna script usually records a heartbeat once a minute.
FOREIGN_GRACE_SECONDS = 300


def get_grace_seconds(default: float = DEFAULT_GRACE_SECONDS) -> float:
    """How long a trial may go without a heartbeat before it is stale."""
    text = os.environ.get("EVOHPO_GRACE_SECONDS") or str(default)
    with suppress(ValueError):
        if 1 <= float(text) <= MAX_GRACE_SECONDS:
            return float(text)
    raise InputError(
        f"EVOHPO_GRACE_SECONDS is {text!r}, but must be a number from 1 to {MAX_GRACE_SECONDS:,}."
    )


def find_stale_trial_ids(
    storage: Storage, study: optuna.Study, running: list[FrozenTrial]
) -> set[int]:
    ids_by_grace: dict[float, set[int]] = {}
    for trial in running:
        is_ours = optuna_private.OWNER_KEY in trial.system_attrs
        grace = get_grace_seconds(DEFAULT_GRACE_SECONDS if is_ours else FOREIGN_GRACE_SECONDS)
        ids_by_grace.setdefault(grace, set()).add(optuna_private.get_trial_id(trial))
    study_id = optuna_private.get_study_id(study)
    return {
        trial_id
        for grace, ids in ids_by_grace.items()
        for trial_id in ids.intersection(storage.find_stale_trial_ids(study_id, grace))
    }
