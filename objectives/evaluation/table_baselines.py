"""A linear model and boosted trees at their defaults, which a tuned network has to beat."""

import warnings
from typing import Any

import numpy as np
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.exceptions import ConvergenceWarning
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LogisticRegression, Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.evaluation.table_dataset import TableDataset

MAX_FLOAT64_VALUES = 10_000_000
MAX_TREE_CATEGORIES = 255


def predict_with_baselines(
    table: TableDataset, fit_indices: Integers, indices: Integers, seed: int
) -> dict[str, Probabilities]:
    # Single precision halves a large table's memory, and matches the network's input.
    dtype = "float32" if table.features.size > MAX_FLOAT64_VALUES else float
    training, test = (table.features.iloc[rows].astype(dtype) for rows in (fit_indices, indices))
    labels, is_regression = table.labels[fit_indices], not table.summary.classes
    scaler = make_pipeline(
        SimpleImputer(strategy="median", keep_empty_features=True), StandardScaler()
    )
    encoder = make_column_transformer(
        (OneHotEncoder(handle_unknown="ignore"), table.categorical), remainder=scaler
    )
    present = [name for name, column in training.items() if column.notna().any()]
    categorical = [
        name in table.categorical and training[name].nunique() <= MAX_TREE_CATEGORIES
        for name in present
    ]
    tree_class = HistGradientBoostingRegressor if is_regression else HistGradientBoostingClassifier
    # Its early stopping, on a large table, cannot stratify a class of one row.
    early_stopping = "auto" if is_regression or 1 not in np.bincount(labels) else False
    trees = tree_class(
        categorical_features=categorical, early_stopping=early_stopping, random_state=seed
    )
    linear_model = Ridge() if is_regression else LogisticRegression(max_iter=1000)
    linear_name = "linear regression" if is_regression else "logistic regression"

    def predict(model: Any, columns: Any) -> Probabilities:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            model.fit(training[columns], labels)
        if is_regression:
            return np.asarray(model.predict(test[columns]), float)[:, None]
        # A given test split may have a class that training lacks.
        probabilities = np.zeros((len(test), len(table.summary.classes)))
        probabilities[:, model.classes_] = model.predict_proba(test[columns])
        return probabilities

    return {
        linear_name: predict(make_pipeline(encoder, linear_model), training.columns),
        "gradient boosting": predict(trees, present),
    }
