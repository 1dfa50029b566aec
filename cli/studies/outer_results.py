"""The stored predictions of the outer folds, from which a nested validation resumes."""

import json
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import optuna

from evohpo.cli.common.files import hash_json, write_atomic
from evohpo.cli.studies.progress import TrialCounts
from evohpo.cli.studies.records import FORMAT, require_settings
from evohpo.objectives.evaluation.assessment import Predictions
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.objective import Objective


def list_fold_files(study: optuna.Study, objective: Objective, directory: Path) -> dict[str, Path]:
    """By the fold's name. A file's name hashes everything that its predictions depend on."""
    if not objective.plan.outer_folds:
        return {}
    settings = require_settings(study)
    final_settings = {k: v for k, v in objective.final_settings.items() if k != "subgroup"}
    inputs = [FORMAT, version("evohpo"), settings.search.to_json(), settings.space, final_settings]
    inputs.append(TrialCounts(study).finished_count)
    return {
        name: directory / "outer-folds" / f"{hash_json(inputs, rows.tolist())[:16]}.json"
        for name, (_, rows) in objective.plan.outer_folds.items()
    }


def write_fold(path: Path, predictions: Predictions) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    write_atomic(path, json.dumps(vars(predictions), default=np.ndarray.tolist))


def read_fold(path: Path) -> Predictions | None:
    """None if the file is missing or corrupt, and the fold must run again."""
    try:
        stored = Predictions(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    baselines: dict[str, Any] = stored.baselines
    return replace(
        stored,
        rows=np.array(stored.rows),
        model=np.array(stored.model),
        constant=np.array(stored.constant),
        baselines={name: Predicted(np.array(b[0]), b[1]) for name, b in baselines.items()},
    )
