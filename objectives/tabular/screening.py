"""Ranking a wide table's features by their own association with the outcome."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.evaluation.task import Task


def rank_features(
    batches: Iterable[Any], targets: Any, task: Task, row_sets: Sequence[Integers]
) -> Integers:
    """For each of `row_sets`, each feature's rank by a score test on those rows alone."""
    masks = np.zeros((len(row_sets), len(targets)))
    errors = np.zeros((len(row_sets), task.linear_unit_count, len(targets)))
    for index, rows in enumerate(row_sets):
        logits = np.zeros((len(rows), task.unit_count))
        gradient = task.compute_training_loss(logits, targets[rows])[1][:, : task.linear_unit_count]
        errors[index][:, rows], masks[index, rows] = (gradient - gradient.mean(0)).T, 1 / len(rows)
    products: Any = 0.0
    moments: Any = 0.0
    start = 0
    for batch in batches:
        span = slice(start, start := start + len(batch))
        products += errors[..., span] @ batch
        moments += masks[:, span] @ np.array([batch, batch**2])
    variances = np.maximum(moments[1] - moments[0] ** 2, 1e-6)
    scores = np.square(products).sum(axis=1) / variances
    return np.asarray((-scores).argsort(axis=1, kind="stable").argsort(axis=1))
