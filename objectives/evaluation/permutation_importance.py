"""How much a model's loss grows when one column is shuffled."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.evaluation.intervals import estimate_mean
from evohpo.objectives.evaluation.task import Task

# The rows that are predicted for one column, and for all of them.
MAX_ROWS, MAX_TOTAL_ROWS = 1536, 100_000


def compute_permutation_importances(
    task: Task,
    predict: Callable[[Any], Probabilities],
    features: pd.DataFrame,
    labels: Any,
    groups: Integers,
) -> list[dict[str, Any]]:
    """The most important column comes first. Few rows are shuffled several times."""
    rng = np.random.default_rng(0)
    row_count = min(MAX_ROWS, MAX_TOTAL_ROWS // features.shape[1])
    rows = np.resize(rng.permutation(len(labels)), row_count)
    values, labels = features.iloc[rows].to_numpy("float32", copy=True), labels[rows]
    losses = task.compute_losses(labels, predict(values))
    importances = []
    for column, name in enumerate(features.columns):
        original = values[:, column].copy()
        values[:, column] = rng.permutation(original)
        increases = task.compute_losses(labels, predict(values)) - losses
        values[:, column] = original
        importances.append({"column": name, **estimate_mean(increases, groups[rows])})
    return sorted(importances, key=lambda importance: -importance["mean"])
