"""Recognising a repeat of a finished run without loading its data or its framework."""

import hashlib
import json
from contextlib import closing, suppress
from dataclasses import fields
from importlib.metadata import version
from pathlib import Path
from typing import Any

import optuna

from evohpo.cli.common import registry
from evohpo.cli.common.options import StudyOptions
from evohpo.cli.studies.attributes import SETTINGS_KEY, read_result, update_settings
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.results import find_damaged_files, remove_partial_results
from evohpo.objectives.errors import InputError

FINISHED_RUN_KEY = "finished_run"
PATH_OPTIONS = ("data", "space", "enqueue", "backbone", "vgg16")
NON_PATHS = (None, "phantom", "resnet18", "hub")


def hash_inputs(options: StudyOptions) -> str | None:
    """Hash the options and their files' status. None unless those are all that a run reads."""
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    objective, data = next(iter(options.objective), None), values["data"]
    is_built_in = isinstance(objective, str) and objective in registry.OBJECTIVES
    if (
        not is_built_in
        or options.warm_start
        or options.depends_on
        or not isinstance(data, str | Path | None)
    ):
        return None
    paths = [Path(values[name]) for name in PATH_OPTIONS if values[name] not in NON_PATHS]
    try:
        if objective == "xray" and data:
            # A labels table's images are not listed here, nor those in a linked directory.
            entries = sorted(Path(data).rglob("*"))
            if Path(data).is_file() or any(e.is_symlink() and e.is_dir() for e in entries):
                return None
            paths += entries
        statuses = [(path, path.stat()) for path in paths]
    except (OSError, ValueError):
        return None
    stamps = [(p, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for p, s in statuses]
    return _hash_json(version("evohpo"), values, stamps)


def record_finished_run(study: optuna.Study, inputs_hash: str) -> None:
    record = {"inputs": inputs_hash, "state": _hash_state(study)}
    update_settings(study, **{FINISHED_RUN_KEY: record})


def find_finished_run(database: Database, inputs_hash: str) -> optuna.Study | None:
    """The study that these inputs finished, if neither it nor its files have changed since."""
    if not (database.file and database.file.exists()):
        return None
    # The full run reports what is wrong with the database.
    with suppress(InputError), closing(database.open()) as storage:
        for stored in storage.get_all_studies():
            record = stored.user_attrs.get(SETTINGS_KEY, {}).get(FINISHED_RUN_KEY, {})
            if record.get("inputs") != inputs_hash:
                continue
            study = optuna.load_study(study_name=stored.study_name, storage=storage)
            if record["state"] == _hash_state(study) and not find_damaged_files(study, database):
                remove_partial_results(study, database)
                return study
    return None


def _hash_state(study: optuna.Study) -> str:
    settings = study.user_attrs[SETTINGS_KEY] | {FINISHED_RUN_KEY: None}
    states = [trial.state for trial in study.get_trials(deepcopy=False)]
    return _hash_json(study.study_name, settings, read_result(study), states)


def _hash_json(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True, default=str).encode()).hexdigest()
