"""A study's files: the recommended trial's model with its test, and the checkpoints."""

import csv
import hashlib
import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from pkgutil import resolve_name
from tempfile import TemporaryDirectory

import optuna
from filelock import FileLock

from evohpo.cli.common.files import PARTIAL_PREFIX, format_csv, hash_file, slugify, write_atomic
from evohpo.cli.problems.command.evaluation import CHECKPOINT_NAME
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.outer_results import list_fold_files, read_fold
from evohpo.cli.studies.records import (
    StoredResult,
    read_result,
    require_settings,
    write_result,
)
from evohpo.cli.studies.selection import (
    get_best_trials,
    get_params,
    get_recommendations,
    rank_trials,
)
from evohpo.objectives.base import Integers, Samples
from evohpo.objectives.errors import InputError
from evohpo.objectives.evaluation.assessment import Predictions, assess_predictions
from evohpo.objectives.families import get_family
from evohpo.objectives.objective import Objective, PredictionResult
from evosampler import is_interrupted

SPLITS_FILE, PREDICTIONS_FILE = "splits.csv", "test_predictions.csv"
LOCK_FILE = ".lock"


def select_trial_to_fit(
    study: optuna.Study, objective: Objective | None, database: Database
) -> int | None:
    """None if the stored model stands: only a new recommendation or a lost file costs a test."""
    if objective is None or not (recommendations := get_recommendations(study)):
        return None
    number = recommendations[0].trial
    if not (result := read_result(study)):
        return number
    # An earlier release's rule alone is no reason to evaluate again.
    if result.selection == "best score" and result.trial == get_best_trials(study)[0].number:
        number = result.trial
    is_outdated = (
        result.trial != number
        or find_damaged_files(study, database)
        or not objective.final_settings.items() <= result.final_settings.items()
        or not _has_same_test_settings(result, objective)
    )
    return number if is_outdated else None


def _has_same_test_settings(result: StoredResult, objective: Objective) -> bool:
    keys = "decision_threshold", "horizon"
    return all(result.final_settings.get(k) == objective.final_settings.get(k) for k in keys)


def find_damaged_files(study: optuna.Study, database: Database) -> list[Path]:
    """Return the stored result's files that are missing or corrupt."""
    result, settings = read_result(study), require_settings(study)
    assert result and settings.data
    model = database.output_directory / result.model
    row_counts = {SPLITS_FILE: settings.data.rows, PREDICTIONS_FILE: result.test["rows"]}
    paths = [model, *map(model.with_name, row_counts)]
    if result.checksums:
        return [p for p in paths if not p.is_file() or hash_file(p) != result.checksums[p.name]]
    damaged = [p for p in paths[1:] if not _is_whole_table(p, row_counts[p.name])]
    try:
        resolve_name(get_family(settings.objective).model_class)(model).export_native()
    except InputError:
        return [model, *damaged]
    return damaged


def _is_whole_table(path: Path, row_count: int) -> bool:
    try:
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
    except (OSError, ValueError, csv.Error):
        return False
    return len(rows) == row_count and all(len(row) == len(header) for row in rows)


def format_predictions(result: PredictionResult, indices: Integers) -> str:
    columns = result.build_columns(indices)
    return format_csv(list(columns), zip(*columns.values(), strict=True))


def remove_partial_results(study: optuna.Study, database: Database) -> None:
    """Remove what a killed command left. The lock protects another command's work in progress."""
    directory = get_study_directory(study, database)
    if partial_directories := list(directory.glob(f"{PARTIAL_PREFIX}*")):
        with FileLock(directory / LOCK_FILE):
            for partial_directory in partial_directories:
                shutil.rmtree(partial_directory, ignore_errors=True)


def get_study_directory(study: optuna.Study, database: Database) -> Path:
    study_id = require_settings(study).id
    directory = database.output_directory / f"{slugify(study.study_name)}-{study_id}"
    # A renamed study keeps its files.
    return (
        directory
        if directory.exists()
        else next(database.output_directory.glob(f"*-{study_id}"), directory)
    )


def fit_trial_model(
    study: optuna.Study, number: int, objective: Objective, directory: Path
) -> Path:
    best = study.get_trials(deepcopy=False)[number]
    others = [get_params(trial) for trial in rank_trials(study) if trial.params != best.params]
    ensemble_candidates = others[: objective.ensemble_candidate_count]
    return objective.fit_final(get_params(best), directory, ensemble_candidates)


def _test_model(
    study: optuna.Study, objective: Objective, model: Path, directory: Path
) -> Predictions:
    if not (paths := list_fold_files(study, objective, directory).values()):
        return objective.test(model)
    if len(folds := list(filter(None, map(read_fold, paths)))) < len(paths):
        raise InputError("The study has changed during its outer folds. Run the command again.")
    return objective.pool_outer_folds(model, folds)


def save_final_model(
    study: optuna.Study, number: int, objective: Objective, database: Database
) -> None:

    best = study.get_trials(deepcopy=False)[number]
    study_directory = get_study_directory(study, database)
    study_directory.mkdir(parents=True, exist_ok=True)
    # Each best trial has its own directory, so that the stored result always matches its files.
    trial_directory = study_directory / f"trial-{best.number}"
    dataset, task = objective.dataset, objective.task
    samples = dataset.samples
    with (
        FileLock(study_directory / LOCK_FILE),
        TemporaryDirectory(dir=study_directory, prefix=PARTIAL_PREFIX) as partial_directory,
    ):
        model = fit_trial_model(study, number, objective, Path(partial_directory))
        predictions = _test_model(study, objective, model, study_directory)
        table = PredictionResult(
            task,
            samples,
            predictions.predicted,
            dataset.class_labels,
            baselines=predictions.baselines,
        )
        predictions_text = format_predictions(table, predictions.rows)
        write_atomic(model.with_name(PREDICTIONS_FILE), predictions_text)
        hash_key = secrets.token_hex(16)
        splits_text = _format_splits(samples, objective.split_indices, hash_key)
        write_atomic(model.with_name(SPLITS_FILE), splits_text)
        checksums = {file.name: hash_file(file) for file in model.parent.iterdir()}
        trial_directory.mkdir(exist_ok=True)
        for name in checksums:
            model.with_name(name).replace(trial_directory / name)
        looks = 1
        if earlier := read_result(study):
            is_restored = earlier.trial == best.number and _has_same_test_settings(
                earlier, objective
            )
            looks = earlier.looks + (not is_restored)
        result = StoredResult(
            trial=best.number,
            model=(trial_directory / model.name).relative_to(database.output_directory).as_posix(),
            checksums=checksums,
            device=objective.device,
            looks=looks,
            final_settings=objective.final_settings,
            class_labels=dataset.class_labels,
            split_sizes={name: len(rows) for name, rows in objective.split_indices.items()},
            private_record=dataset.private_record,
            hash_key=hash_key,
            **vars(assess_predictions(task, samples, predictions, objective.plan.method)),
        )
        write_result(study, result)


def apply_hash_key(samples: Samples, hash_key: str) -> Samples:
    """A plain hash of a row or an id is reversed by trying every value."""

    def hash_texts(texts: list[str]) -> list[str]:
        key = bytes.fromhex(hash_key)
        return [
            t and hashlib.blake2b(t.encode(), key=key, digest_size=8).hexdigest() for t in texts
        ]

    return replace(
        samples, keys=hash_texts(samples.keys), patient_keys=hash_texts(samples.patient_keys)
    )


def _format_splits(samples: Samples, split_indices: dict[str, Integers], hash_key: str) -> str:
    samples = apply_hash_key(samples, hash_key)
    rows = (
        (samples.names[i], split, samples.groups[i], samples.keys[i], samples.patient_keys[i])
        for split, indices in split_indices.items()
        for i in indices
    )
    return format_csv(["sample", "split", "group", "key", "patient"], rows)


def remove_checkpoints(study: optuna.Study, kept_count: int, study_directory: Path) -> None:
    """Keep those of the best trials, of the Pareto front, and of the trials still to finish."""
    trials = study.get_trials(deepcopy=False)
    kept = [*rank_trials(study)[:kept_count], *(get_best_trials(study) if kept_count else [])]
    kept += [trial for trial in trials if not trial.state.is_finished()]
    ended = [trial for trial in trials if trial.state.is_finished() and not is_interrupted(trial)]
    kept_names, ended_names = (
        {t.user_attrs.get(CHECKPOINT_NAME) for t in ts} for ts in (kept, ended)
    )
    for name in filter(None, ended_names - kept_names):
        # A stored path is no licence to remove anything else.
        path = Path(name).resolve()
        if path.name == "checkpoints" and path.is_relative_to(study_directory.resolve()):
            shutil.rmtree(path, ignore_errors=True)
