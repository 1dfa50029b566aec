"""Scores of class probabilities or of predicted values, with their uncertainty.

Samples of one patient are not independent, so every interval counts groups, not rows.
Regression has one column of outputs, and classification one for each class.
"""

from typing import Any

import numpy as np
from sklearn import metrics

from evohpo.objectives.base import DEFAULT_THRESHOLD, Integers, Probabilities
from evohpo.objectives.evaluation.auc import compute_auc_terms, estimate_auc
from evohpo.objectives.evaluation.calibration import compute_intercept, measure_calibration
from evohpo.objectives.evaluation.intervals import estimate_mean, estimate_proportion
from evohpo.objectives.evaluation.thresholds import (
    MIN_PROBABILITY,
    predict_classes,
)
from evohpo.objectives.evaluation.verdict import decide_paired_verdict

# With fewer patients in a class, its intervals span most of their range.
MIN_EVENT_COUNT = 20
MAX_ROC_POINTS = 200


def expand_binary_probabilities(positive: Any) -> Probabilities:
    probability = np.asarray(positive, dtype=float).ravel()
    return np.column_stack([1 - probability, probability])


def compute_balanced_log_loss(labels: Integers, probabilities: Probabilities) -> float:
    """Weight the classes equally, so that predicting the majority scores worse than chance."""
    weights = 1 / np.bincount(labels)[labels]
    return float(np.average(compute_losses(labels, probabilities), weights=weights))


def compute_losses(labels: Any, outputs: Probabilities) -> Probabilities:
    """Each sample's squared error or log-loss."""
    if outputs.shape[1] == 1:
        return np.asarray(np.square(outputs[:, 0] - labels))
    true_class_probabilities = outputs[np.arange(len(labels)), labels]
    losses: Probabilities = -np.log(np.maximum(true_class_probabilities, MIN_PROBABILITY))
    return losses


def compute_metrics(
    labels: Any,
    outputs: Probabilities,
    groups: Integers | None = None,
    threshold: float = DEFAULT_THRESHOLD,
) -> dict[str, Any]:
    """With two classes, the second is the positive one. An undefined metric is None."""
    groups = np.arange(len(labels)) if groups is None else groups
    # In one order, so that the order of a file's rows changes no rounding.
    order = np.lexsort([labels, *outputs.T])
    labels, outputs, groups = labels[order], outputs[order], _renumber_groups(groups[order])
    if outputs.shape[1] == 1:
        return _score_regression(labels, outputs[:, 0], groups)
    predicted, n_classes = predict_classes(outputs, threshold), outputs.shape[1]
    scored_classes, present_classes = _select_scored_classes(labels, n_classes), np.unique(labels)
    precisions = [
        metrics.average_precision_score(labels == c, outputs[:, c]) for c in scored_classes
    ]
    squared_errors = np.square(outputs - np.eye(n_classes)[labels])
    is_binary = n_classes == 2
    class_scores = [
        _score_class(c, labels, predicted, outputs, groups)
        for c in ([1] if is_binary else range(n_classes))
    ]
    # With several classes, calibration is that of each class's probability, pooled.
    columns = slice(1, 2) if is_binary else slice(None)
    is_event = (labels[:, None] == np.arange(n_classes))[:, columns]
    smallest_class = min(len(np.unique(groups[labels == c])) for c in range(n_classes))
    return {
        "rows": len(labels),
        **_name_estimate("accuracy", estimate_proportion(predicted == labels, groups)),
        "balanced_accuracy": float(
            metrics.recall_score(labels, predicted, labels=present_classes, average="macro")
        ),
        **(
            class_scores[0]
            if is_binary
            else {"sensitivity": None, "specificity": None, "classes": class_scores}
        ),
        "decision_threshold": threshold if is_binary else None,
        "log_loss": float(compute_losses(labels, outputs).mean()),
        **_name_estimate("auc", estimate_auc(labels, outputs, scored_classes, groups)),
        "average_precision": float(np.mean(precisions)) if precisions else None,
        "brier_score": float(squared_errors[:, columns].sum(axis=1).mean()),
        **measure_calibration(is_event.ravel(), outputs[:, columns].ravel()),
        "calibration_intercept": _summarize_intercepts(class_scores),
        # The heart paper's formula, the mean of 1 - |p - y|.
        "paper_accuracy": float(outputs[np.arange(len(labels)), labels].mean()),
        "majority_rate": float(np.bincount(labels).max() / len(labels)),
        "confusion": metrics.confusion_matrix(labels, predicted, labels=range(n_classes)).tolist(),
        "smallest_class": smallest_class,
        "has_too_few_events": smallest_class < MIN_EVENT_COUNT,
    }


def _summarize_intercepts(class_scores: list[dict[str, Any]]) -> float | None:
    """Of several classes, the mean magnitude by their sizes, since the signed ones cancel."""
    scores = [entry for entry in class_scores if entry["calibration_intercept"] is not None]
    intercepts = [entry["calibration_intercept"] for entry in scores]
    if len(class_scores) == 1 or not scores:
        return next(iter(intercepts), None)
    return float(np.average(np.abs(intercepts), weights=[entry["events"] for entry in scores]))


def _renumber_groups(groups: Integers) -> Integers:
    _, first_rows, codes = np.unique(groups, return_index=True, return_inverse=True)
    return first_rows[codes]


def _name_estimate(name: str, estimate: tuple[Any, Any]) -> dict[str, Any]:
    return {name: estimate[0], f"{name}_interval": estimate[1]}


def _score_class(
    label: int,
    labels: Integers,
    predicted: Integers,
    probabilities: Probabilities,
    groups: Integers,
) -> dict[str, Any]:
    is_event, is_predicted = labels == label, predicted == label
    denominators = {
        "sensitivity": is_event,
        "specificity": ~is_event,
        "positive_predictive_value": is_predicted,
        "negative_predictive_value": ~is_predicted,
    }
    scores: dict[str, Any] = {
        "events": int(is_event.sum()),
        "calibration_intercept": compute_intercept(is_event, probabilities[:, label]),
    }
    for name, rows in denominators.items():
        scores |= _name_estimate(
            name, estimate_proportion((is_event == is_predicted)[rows], groups[rows])
        )
    classes = [label] if 0 < is_event.sum() < len(labels) else []
    return scores | _name_estimate("auc", estimate_auc(labels, probabilities, classes, groups))


def _score_regression(labels: Any, predicted: Any, groups: Integers) -> dict[str, Any]:
    squared, absolute = (
        _estimate_positive_mean(np.abs(predicted - labels) ** n, groups) for n in (2, 1)
    )
    variance = float(labels.var())
    return {
        "rows": len(labels),
        **_name_estimate("rmse", (squared[0] ** 0.5, squared[1] and np.sqrt(squared[1]).tolist())),
        **_name_estimate("mae", absolute),
        "r2": 1 - squared[0] / variance if variance else None,
        "smallest_class": len(np.unique(groups)),
        "has_too_few_events": len(np.unique(groups)) < MIN_EVENT_COUNT,
    }


def _estimate_positive_mean(values: Any, groups: Integers) -> tuple[float, list[float] | None]:
    """The interval is symmetric in the logarithm, since errors are skewed."""
    mean, interval = estimate_mean(values, groups).values()
    return mean, (
        mean * np.exp(np.divide(interval, mean) - 1)
    ).tolist() if interval and mean else None


def compute_roc_curves(labels: Integers, probabilities: Probabilities) -> list[dict[str, Any]]:
    """The positive class's curve, or with more than two, each class's against the rest."""
    curves = []
    for label in _select_scored_classes(labels, probabilities.shape[1]):
        false_positive_rates, true_positive_rates, _ = metrics.roc_curve(
            labels == label, probabilities[:, label]
        )
        positions = np.linspace(0, len(false_positive_rates) - 1, MAX_ROC_POINTS)
        point_indices = np.unique(positions.round().astype(int))
        points = {
            "false": false_positive_rates[point_indices].round(4).tolist(),
            "true": true_positive_rates[point_indices].round(4).tolist(),
        }
        curves.append({"class": label, **points})
    return curves


def compute_paired_difference(
    labels: Any,
    model: Probabilities,
    baseline: Probabilities,
    groups: Integers,
    thresholds: tuple[float, float] = (DEFAULT_THRESHOLD, DEFAULT_THRESHOLD),
) -> dict[str, Any]:
    """Model minus baseline on the same samples, and the verdict on those two alone."""
    baseline_losses = compute_losses(labels, baseline)
    loss = estimate_mean(compute_losses(labels, model) - baseline_losses, groups)
    if model.shape[1] == 1:
        errors = {"squared_error": loss}
        return errors | decide_paired_verdict(errors, baseline_losses.mean())
    is_correct = [
        predict_classes(p, t) == labels for p, t in zip((model, baseline), thresholds, strict=True)
    ]
    difference = {
        "accuracy": estimate_mean(1.0 * is_correct[0] - is_correct[1], groups),
        "log_loss": loss,
    }
    if classes := _select_scored_classes(labels, model.shape[1]):
        terms = [compute_auc_terms(labels, outputs, classes) for outputs in (model, baseline)]
        difference["auc"] = estimate_mean(terms[0] - terms[1], groups)
    return difference | decide_paired_verdict(difference, baseline_losses.mean())


def _select_scored_classes(labels: Integers, n_classes: int) -> list[int]:
    """Return the classes that have a one-vs-rest score: of two, only the positive one."""
    present_classes: list[int] = np.unique(labels).tolist()
    if len(present_classes) < 2:
        return []
    return [1] if n_classes == 2 else present_classes
