"""A linear model and boosted trees, which a tuned network has to beat."""

from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

from evohpo.objectives.base import Baseline, Integers
from evohpo.objectives.evaluation.baselines import BaselineTask, Candidate, fit_linear_baseline
from evohpo.objectives.readers.table_dataset import TableDataset

MAX_FLOAT64_VALUES = 10_000_000
MAX_TREE_CATEGORIES = 255
# A scaled number is clipped at this many standard deviations.
MAX_DEVIATIONS = 8
MAX_ITERATIONS, EARLY_STOPPING_ITERATIONS = 1000, 20
# Early stopping ignores a smaller gain in log-loss, or in the fraction of variance explained.
MIN_LOG_LOSS_GAIN, MIN_VARIANCE_GAIN = 5e-4, 1e-4
TREE_SETTINGS: list[dict[str, Any]] = [
    {"max_depth": 3, "min_samples_leaf": 5, "max_features": 0.3, "l2_regularization": 3.0},
    {"max_leaf_nodes": 31, "min_samples_leaf": 5, "max_features": 0.3, "l2_regularization": 1.0},
]


def fit_table_baselines(table: TableDataset, task: BaselineTask, seed: int) -> dict[str, Baseline]:
    linear_name = "logistic regression" if task.class_count else "linear regression"
    return {
        linear_name: fit_linear_baseline(task, _encode_for_linear(table, task.development)),
        "gradient boosting": _fit_trees(table, task, seed),
    }


def _encode_for_linear(table: TableDataset, development: Integers) -> Any:
    """Scaled numbers, and an indicator of each category, level, suspected code and gap."""
    inputs = table.schema.inputs
    width = sum(entry.encoded_width + 1 for entry in inputs)
    # Single precision halves a large table's memory, and matches the network's input.
    dtype = "float32" if width * len(table.features) > MAX_FLOAT64_VALUES else float
    columns = []
    for entry in inputs:
        values = table.features[entry.name].to_numpy()
        levels = entry.levels + entry.suspected_codes
        if entry.kind in ("category", "word"):
            levels = np.unique(values[development]).tolist()
        masks = [*(values == level for level in levels), np.isnan(values)]
        columns += [mask for mask in masks if mask[development].any()]
        is_measured = ~np.isnan(values) & ~np.isin(values, entry.suspected_codes)
        known = values[development][is_measured[development]].astype(float)
        if not entry.is_categorical and len(known) and np.ptp(known):
            scaled = (np.where(is_measured, values, np.median(known)) - known.mean()) / known.std()
            columns.append(scaled.clip(-MAX_DEVIATIONS, MAX_DEVIATIONS).astype(dtype))
    return np.stack(columns or [np.zeros(len(table.features))], axis=1, dtype=dtype)


def _encode_for_trees(table: TableDataset, development: Integers) -> tuple[Any, list[bool]]:
    """Return the features, and which of them are categories."""
    columns, is_categorical = [], []
    for entry in table.schema.inputs:
        column = table.features[entry.name]
        if entry.is_categorical:
            frequent = column.iloc[development].value_counts().index[:MAX_TREE_CATEGORIES]
            column = column.where(column.isin(frequent))
        # A rare code could share a histogram bin with its neighbours.
        masks = [column == code for code in entry.suspected_codes]
        columns += [column, *masks]
        is_categorical += [entry.is_categorical, *[False] * len(masks)]
    return np.stack(columns, axis=1, dtype="float32"), is_categorical


def _fit_trees(table: TableDataset, task: BaselineTask, seed: int) -> Baseline:
    features, is_categorical = _encode_for_trees(table, task.development)
    # The trees cannot bin a column without values.
    for training, _ in task.folds:
        features[:, np.isnan(features[training]).all(axis=0)] = 0
    candidates = [
        _cross_validate_trees(
            task, features, {**settings, "categorical_features": is_categorical}, seed
        )
        for settings in TREE_SETTINGS
    ]
    average = Candidate(
        np.mean([candidate.held_out for candidate in candidates], axis=0),
        lambda: np.mean([candidate.predict_test() for candidate in candidates], axis=0),
    )
    return task.build_baseline(min([average, *candidates], key=task.compute_loss))


def _cross_validate_trees(
    task: BaselineTask, features: Any, settings: dict[str, Any], seed: int
) -> Candidate:
    """Each fold stops early on its held-out rows, and the test prediction is their mean."""
    labels, models, outputs = task.labels, [], []
    tree_class = (
        HistGradientBoostingClassifier if task.class_count else HistGradientBoostingRegressor
    )
    for number, (training, held_out) in enumerate(task.folds):
        model = tree_class(
            max_iter=MAX_ITERATIONS,
            early_stopping=True,
            n_iter_no_change=EARLY_STOPPING_ITERATIONS,
            tol=MIN_LOG_LOSS_GAIN
            if task.class_count
            else MIN_VARIANCE_GAIN * labels[training].var(),
            random_state=seed + number,
            **settings,
        )
        rows = (
            held_out[np.isin(labels[held_out], labels[training])] if task.class_count else held_out
        )
        model.fit(features[training], labels[training], X_val=features[rows], y_val=labels[rows])
        models.append(model)
        outputs.append(task.predict_outputs(model, features[held_out]))
    return Candidate(
        np.concatenate(outputs),
        lambda: np.mean([task.predict_outputs(m, features[task.test]) for m in models], axis=0),
    )
