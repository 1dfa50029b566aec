"""Recognising a repeat of a finished run without loading its data or its framework."""

from contextlib import closing, suppress
from dataclasses import replace

import optuna

from evohpo.cli.common.files import hash_json
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.records import (
    RESULT_KEY,
    list_settings,
    require_settings,
    update_settings,
)
from evohpo.cli.studies.results import find_damaged_files, remove_partial_results
from evohpo.objectives.errors import InputError


def record_finished_run(study: optuna.Study, inputs_hash: str) -> None:
    record = {"inputs": inputs_hash, "state": _hash_state(study)}
    update_settings(study, finished_run=record)


def find_finished_run(database: Database, inputs_hash: str) -> optuna.Study | None:
    """The study that these inputs finished, if neither it nor its files have changed since."""
    if not (database.file and database.file.exists()):
        return None
    # The full run reports what is wrong with the database.
    with suppress(InputError), closing(database.open()) as storage:
        for name, settings in list_settings(storage).items():
            if not (record := settings.finished_run) or record["inputs"] != inputs_hash:
                continue
            study = optuna.load_study(study_name=name, storage=storage)
            if record["state"] == _hash_state(study) and not find_damaged_files(study, database):
                remove_partial_results(study, database)
                return study
    return None


def _hash_state(study: optuna.Study) -> str:
    settings = replace(require_settings(study), finished_run=None).to_json()
    states = [trial.state for trial in study.get_trials(deepcopy=False)]
    return hash_json(study.study_name, settings, study.user_attrs.get(RESULT_KEY), states)
