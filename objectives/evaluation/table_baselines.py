"""A linear model and boosted trees, the baselines for a tuned network."""

from typing import Any

import numpy as np

from evohpo.objectives.base import Integers
from evohpo.objectives.evaluation.baselines import BaselineSetup, Candidate, fit_linear_baseline
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.readers.table_dataset import TableDataset

MAX_FLOAT64_VALUES = 10_000_000
MAX_TREE_CATEGORIES, MAX_TREE_COLUMNS = 255, 2000
# A scaled number is clipped at this many standard deviations.
MAX_DEVIATIONS = 8
MAX_ITERATIONS, EARLY_STOPPING_ITERATIONS = 1000, 20
TREE_SETTINGS: list[dict[str, Any]] = [
    {"max_depth": 3, "min_samples_leaf": 5, "max_features": 0.3, "l2_regularization": 3.0},
    {"max_leaf_nodes": 31, "min_samples_leaf": 5, "max_features": 0.3, "l2_regularization": 1.0},
]


def fit_table_baselines(
    table: TableDataset, setup: BaselineSetup, seed: int
) -> dict[str, Predicted]:
    features = _encode_for_linear(table, setup.development)
    baselines = {setup.task.linear_name: fit_linear_baseline(setup, features)}
    if setup.task.supports_trees and len(table.schema.inputs) <= MAX_TREE_COLUMNS:
        baselines["gradient boosting"] = _fit_trees(table, setup, seed)
    return baselines


def _encode_for_linear(table: TableDataset, development: Integers) -> Any:
    """Scaled numbers, and indicators of categories, levels, suspected codes and missing values."""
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


def _fit_trees(table: TableDataset, setup: BaselineSetup, seed: int) -> Predicted:
    features, is_categorical = _encode_for_trees(table, setup.development)
    # The trees cannot bin a column without values.
    for training, _ in setup.folds:
        features[:, np.isnan(features[training]).all(axis=0)] = 0
    candidates = [
        _cross_validate_trees(
            setup, features, {**settings, "categorical_features": is_categorical}, seed
        )
        for settings in TREE_SETTINGS
    ]
    average = Candidate(
        np.mean([candidate.held_out for candidate in candidates], axis=0),
        lambda: np.mean([candidate.predict_test() for candidate in candidates], axis=0),
    )
    return setup.build_baseline(min([average, *candidates], key=setup.compute_loss))


def _cross_validate_trees(
    setup: BaselineSetup, features: Any, settings: dict[str, Any], seed: int
) -> Candidate:
    """Each fold stops early on its held-out rows, and the test prediction is their mean."""
    task, models, outputs = setup.task, [], []
    for number, (training, held_out) in enumerate(setup.folds):
        model = task.fit_trees(
            features,
            setup.labels,
            training,
            held_out,
            max_iter=MAX_ITERATIONS,
            early_stopping=True,
            n_iter_no_change=EARLY_STOPPING_ITERATIONS,
            random_state=seed + number,
            **settings,
        )
        models.append(model)
        outputs.append(task.predict_scores(model, features[held_out]))
    return Candidate(
        np.concatenate(outputs),
        lambda: np.mean([task.predict_scores(m, features[setup.test]) for m in models], axis=0),
    )
