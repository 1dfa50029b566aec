"""How much a model's loss grows when one column is shuffled."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import pandas as pd

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.evaluation.intervals import estimate_mean
from evohpo.objectives.evaluation.task import Task

# The rows that are predicted for one column, and for all of them.
MIN_ROWS, MAX_ROWS, MAX_TOTAL_ROWS = 50, 1536, 100_000
MAX_VALUES = 2**21


def compute_permutation_importances(
    task: Task,
    predict: Callable[[Any], Probabilities],
    features: pd.DataFrame,
    labels: Any,
    groups: Integers,
    columns: Sequence[int],
) -> list[dict[str, Any]]:
    """The most important column comes first. Few rows are shuffled several times."""
    rng = np.random.default_rng(0)
    row_count = min(
        MAX_ROWS,
        max(MAX_TOTAL_ROWS // max(len(columns), 1), MIN_ROWS),
        MAX_VALUES // features.shape[1],
    )
    rows = np.resize(rng.permutation(len(labels)), row_count)
    values, labels = features.iloc[rows].to_numpy("float32", copy=True), labels[rows]
    losses = task.compute_losses(labels, predict(values))
    importances = []
    for column, name in zip(columns, features.columns[list(columns)], strict=True):
        original = values[:, column].copy()
        values[:, column] = rng.permutation(original)
        increases = task.compute_losses(labels, predict(values)) - losses
        values[:, column] = original
        importances.append({"column": name, **estimate_mean(increases, groups[rows])})
    return sorted(importances, key=lambda importance: -importance["mean"])


def pool_importances(folds: Sequence[list[Any]], sizes: Sequence[int]) -> list[dict[str, Any]]:
    """Average them by the folds' sizes. A fold's model that does not read a column gives it 0."""
    totals: dict[str, Any] = defaultdict(lambda: np.zeros(2))
    for entries, size in zip(folds, sizes, strict=True):
        for entry in entries:
            margin = entry["interval"][1] - entry["mean"] if entry["interval"] else 0
            weight = size / sum(sizes)
            totals[entry["column"]] += weight * entry["mean"], (weight * margin) ** 2
    importances = [
        {"column": name, "mean": mean, "interval": [mean - variance**0.5, mean + variance**0.5]}
        for name, values in totals.items()
        for mean, variance in [values.tolist()]
    ]
    return sorted(importances, key=lambda importance: -importance["mean"])
