"""Scores of class probabilities, with intervals that count groups, not rows."""

from typing import Any

import numpy as np

from evohpo.objectives.base import Integers, Probabilities, Scores
from evohpo.objectives.evaluation.calibration import estimate_intercept
from evohpo.objectives.evaluation.intervals import (
    estimate_auc,
    estimate_proportion,
    name_estimate,
    record_sample_size,
)
from evohpo.objectives.evaluation.thresholds import MIN_PROBABILITY

MAX_ROC_POINTS = 200


def compute_log_losses(labels: Integers, probabilities: Probabilities) -> Any:
    return -np.log(np.maximum(probabilities[np.arange(len(labels)), labels], MIN_PROBABILITY))


def compute_balanced_log_loss(labels: Integers, probabilities: Probabilities) -> float:
    """Weight the classes equally, so that predicting the majority scores worse than chance."""
    weights = 1 / np.bincount(labels)[labels]
    return float(np.average(compute_log_losses(labels, probabilities), weights=weights))


def score_all_classes(
    labels: Integers,
    predicted: Integers,
    probabilities: Probabilities,
    groups: Integers,
    scored_classes: list[int],
) -> Scores:
    from sklearn import metrics  # Needs an extra, unlike a report.

    classes = range(probabilities.shape[1])
    precisions = [
        metrics.average_precision_score(labels == c, probabilities[:, c]) for c in scored_classes
    ]
    recall = metrics.recall_score(labels, predicted, labels=np.unique(labels), average="macro")
    return {
        "rows": len(labels),
        **name_estimate("accuracy", estimate_proportion(predicted == labels, groups)),
        "balanced_accuracy": float(recall),
        "log_loss": float(compute_log_losses(labels, probabilities).mean()),
        **name_estimate("auc", estimate_auc(labels, probabilities, scored_classes, groups)),
        "average_precision": float(np.mean(precisions)) if precisions else None,
        # The heart paper's formula, the mean of 1 - |p - y|.
        "paper_accuracy": float(probabilities[np.arange(len(labels)), labels].mean()),
        "majority_rate": float(np.bincount(labels).max() / len(labels)),
        "confusion": metrics.confusion_matrix(labels, predicted, labels=classes).tolist(),
        **record_sample_size(min(len(np.unique(groups[labels == c])) for c in classes)),
    }


def score_class(
    label: int,
    labels: Integers,
    predicted: Integers,
    probabilities: Probabilities,
    groups: Integers,
) -> Scores:
    is_event, is_predicted = labels == label, predicted == label
    denominators = {
        "sensitivity": is_event,
        "specificity": ~is_event,
        "positive_predictive_value": is_predicted,
        "negative_predictive_value": ~is_predicted,
    }
    scores: Scores = {
        "events": int(is_event.sum()),
        **estimate_intercept(is_event, probabilities[:, label], groups),
    }
    for name, rows in denominators.items():
        scores |= name_estimate(
            name, estimate_proportion((is_event == is_predicted)[rows], groups[rows])
        )
    classes = [label] if 0 < is_event.sum() < len(labels) else []
    return scores | name_estimate("auc", estimate_auc(labels, probabilities, classes, groups))


def average_intercepts(class_scores: list[Scores]) -> float | None:
    """The mean magnitude, by the classes' sizes, since the signed intercepts cancel."""
    scores = [entry for entry in class_scores if entry["calibration_intercept"] is not None]
    magnitudes = [abs(entry["calibration_intercept"]) for entry in scores]
    return float(np.average(magnitudes, weights=[e["events"] for e in scores])) if scores else None


def compute_roc_curve(labels: Integers, probabilities: Probabilities, label: int) -> dict[str, Any]:
    """Of one class against the rest."""
    from sklearn.metrics import roc_curve

    false_rates, true_rates, _ = roc_curve(labels == label, probabilities[:, label])
    indices = np.unique(np.linspace(0, len(false_rates) - 1, MAX_ROC_POINTS).round().astype(int))
    return {
        "class": label,
        "false": false_rates[indices].round(4).tolist(),
        "true": true_rates[indices].round(4).tolist(),
    }
