"""Fitting, saving and testing the recommended trial's model."""

import csv
import hashlib
import secrets
import shutil
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

import optuna
from filelock import FileLock

from evohpo.cli.common.files import PARTIAL_PREFIX, format_csv, hash_file, slugify, write_atomic
from evohpo.cli.studies.attributes import (
    RESULT_KEY,
    read_result,
    read_settings,
    write_attribute,
)
from evohpo.cli.studies.database import Database
from evohpo.cli.studies.prediction_csv import format_predictions
from evohpo.cli.studies.selection import get_best_trials, get_recommendations, rank_trials
from evohpo.objectives.base import Integers, Objective, PredictionResult, Samples

SPLITS_FILE, PREDICTIONS_FILE = "splits.csv", "test_predictions.csv"
LOCK_FILE = ".lock"


def select_trial_to_fit(
    study: optuna.Study, objective: Objective | None, database: Database
) -> int | None:
    """None if the stored model stands: only a new recommendation or a lost file costs a test."""
    if objective is None or not (recommendations := get_recommendations(study)):
        return None
    result, number = read_result(study), int(recommendations[0]["trial"])
    # An earlier release chose by another rule, which alone is no reason to evaluate again.
    if result.get("format") == 1 and result["trial"] == get_best_trials(study)[0].number:
        number = result["trial"]
    is_outdated = (
        result.get("trial") != number
        or find_damaged_files(study, database)
        or not objective.final_settings.items() <= _get_final_settings(result).items()
        or ("decision_threshold" in _get_final_settings(result))
        != ("decision_threshold" in objective.final_settings)
    )
    return number if is_outdated else None


def _get_final_settings(result: dict[str, Any]) -> dict[str, Any]:
    format1_settings = {"vgg16": True} if "VGG16" in result.get("other_baselines", ()) else {}
    return dict(result.get("final_settings", format1_settings))


def find_damaged_files(study: optuna.Study, database: Database) -> list[Path]:
    """Return the stored result's files that are missing or corrupt."""
    result = read_result(study)
    model = database.output_directory / result["model"]
    paths = [model, model.with_name(SPLITS_FILE), model.with_name(PREDICTIONS_FILE)]
    if checksums := result.get("checksums"):
        return [p for p in paths if not p.is_file() or hash_file(p) != checksums[p.name]]
    sample_count = read_settings(study)["data"]["rows"]
    row_counts = [None, sample_count, result["test"]["rows"]]
    return [p for p, count in zip(paths, row_counts, strict=True) if not _is_well_formed(p, count)]


def _is_well_formed(path: Path, row_count: int | None) -> bool:
    """Format 1 stored no checksums, so its files are checked by their structure."""
    try:
        if path.suffix == ".keras":
            with ZipFile(path) as archive:
                return archive.testzip() is None
        if path.suffix == ".safetensors":
            from safetensors.numpy import load_file

            return bool(load_file(path))
        with path.open(encoding="utf-8", newline="") as file:
            header, *rows = csv.reader(file)
        return len(rows) == row_count and all(len(row) == len(header) for row in rows)
    except ImportError:
        raise
    # Each format has exceptions of its own.
    except Exception:
        return False


def remove_partial_results(study: optuna.Study, database: Database) -> None:
    """Remove what a killed command left. The lock protects another command's work in progress."""
    directory = get_study_directory(study, database)
    if partial_directories := list(directory.glob(f"{PARTIAL_PREFIX}*")):
        with FileLock(directory / LOCK_FILE):
            for partial_directory in partial_directories:
                shutil.rmtree(partial_directory, ignore_errors=True)


def get_study_directory(study: optuna.Study, database: Database) -> Path:
    study_id = read_settings(study)["id"]
    directory = database.output_directory / f"{slugify(study.study_name)}-{study_id}"
    # A renamed study keeps its files.
    return (
        directory
        if directory.exists()
        else next(database.output_directory.glob(f"*-{study_id}"), directory)
    )


def save_final_model(
    study: optuna.Study, number: int, objective: Objective, database: Database
) -> None:
    from evohpo.objectives.evaluation.assessment import assess_predictions  # Needs an extra.

    best = study.get_trials(deepcopy=False)[number]
    study_directory = get_study_directory(study, database)
    study_directory.mkdir(parents=True, exist_ok=True)
    # Each best trial has its own directory, so that the stored result always matches its files.
    trial_directory = study_directory / f"trial-{best.number}"
    samples = objective.samples
    others = [trial.params for trial in rank_trials(study) if trial.params != best.params]
    runners_up = others[: objective.runner_up_count]
    with (
        FileLock(study_directory / LOCK_FILE),
        TemporaryDirectory(dir=study_directory, prefix=PARTIAL_PREFIX) as partial_directory,
    ):
        model = objective.fit_final(best.params, Path(partial_directory), runners_up)
        predictions = objective.test(model)
        table = PredictionResult(
            samples,
            objective.data.classes,
            predictions.model,
            [],
            predictions.threshold,
            objective.class_labels,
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
        earlier = read_result(study)
        thresholds = {
            s.get("decision_threshold")
            for s in (_get_final_settings(earlier), objective.final_settings)
        }
        is_restored = earlier.get("trial") == best.number and len(thresholds) == 1
        result = {
            "trial": best.number,
            "model": (trial_directory / model.name)
            .relative_to(database.output_directory)
            .as_posix(),
            "checksums": checksums,
            "device": objective.device,
            "looks": earlier.get("looks", 0) + (not is_restored),
            "final_settings": objective.final_settings,
            "class_labels": objective.class_labels,
            "split_sizes": {name: len(rows) for name, rows in objective.split_indices.items()},
            **assess_predictions(samples, predictions),
            "private_record": objective.private_record,
            "hash_key": hash_key,
        }
        write_attribute(study, RESULT_KEY, result)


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
