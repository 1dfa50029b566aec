"""Fitting a model's probabilities to held-out outcomes, and measuring how well they fit."""

import warnings
from typing import Any

import numpy as np
import scipy

from evohpo.objectives.base import Integers, Probabilities, Scores
from evohpo.objectives.evaluation.elastic_net import LossFunction
from evohpo.objectives.evaluation.intervals import estimate_mean, name_estimate
from evohpo.objectives.evaluation.thresholds import compute_logits

# With few or separable samples, these priors keep a calibration near the identity.
LOG_SCALE_DEVIATION, BIAS_DEVIATION = 0.4, 0.5
MAX_BIN_COUNT, MIN_BIN_SIZE = 10, 15
# A decision curve ends at the risk that this fraction of the samples stays below.
CURVE_POINT_COUNT, CURVE_QUANTILE, MAX_CURVE_THRESHOLD = 50, 0.99, 0.9


def compute_cross_entropy(logits: Any, indicators: Any) -> tuple[float, Any]:
    """The summed loss of softmax(logits), and its gradient."""
    log_probabilities = scipy.special.log_softmax(logits, axis=1)
    return -np.sum(log_probabilities * indicators), np.exp(log_probabilities) - indicators


def fit_calibration(
    logits: Probabilities, labels: Integers, prior_biases: Any = 0.0
) -> tuple[float, Probabilities]:
    """Fit softmax(scale * logits + biases), and return the two."""
    indicators = np.eye(logits.shape[1])[labels]
    scale, biases = fit_scale_and_biases(
        logits, lambda scaled: compute_cross_entropy(scaled + prior_biases, indicators)
    )
    return scale, biases + prior_biases


def fit_scale_and_biases(logits: Any, compute_loss: LossFunction) -> tuple[float, Any]:
    """By penalised likelihood."""
    deviations = np.array([LOG_SCALE_DEVIATION, *[BIAS_DEVIATION] * logits.shape[1]])

    def compute_objective(values: Any) -> tuple[float, Any]:
        scaled = np.exp(values[0]) * logits
        loss, errors = compute_loss(scaled + values[1:])
        gradient = np.append(np.sum(errors * scaled), errors.sum(axis=0))
        return loss + np.sum((values / deviations) ** 2) / 2, gradient + values / deviations**2

    bounds = [(-10, 10)] * len(deviations)
    values = scipy.optimize.minimize(compute_objective, 0 * deviations, jac=True, bounds=bounds).x
    return float(np.exp(values[0])), values[1:]


def estimate_intercept(
    is_event: Any, probabilities: Probabilities, groups: Integers, weights: Any = 1.0
) -> Scores:
    """The intercept of the logistic recalibration at slope 1."""
    logits = compute_logits(probabilities)
    if np.any(weights * is_event) and np.any(weights * ~is_event):
        intercept = scipy.optimize.brentq(
            lambda b: np.sum(weights * (scipy.special.expit(logits + b) - is_event)), -50, 50
        )
        design = np.ones((len(logits), 1))
        interval = _compute_interval(
            intercept, design, logits + intercept, is_event, groups, weights
        )
        return name_estimate("calibration_intercept", (float(intercept), interval))
    return name_estimate("calibration_intercept", (None, None))


def estimate_slope(
    is_event: Any, probabilities: Probabilities, groups: Integers, weights: Any = 1.0
) -> Scores:
    """The slope of the logistic recalibration."""
    from sklearn.linear_model import LogisticRegression

    logits, weights = compute_logits(probabilities), weights * np.ones(len(is_event))
    events, others = logits[is_event], logits[~is_event & (weights > 0)]
    # Where the classes do not overlap, the slope is infinite.
    if not (
        len(events) and len(others) and events.min() < others.max() and others.min() < events.max()
    ):
        return name_estimate("calibration_slope", (None, None))
    model = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10, max_iter=500)
    with warnings.catch_warnings(action="ignore"):  # Its line search ends at the rounding error.
        slope = float(model.fit(logits[:, None], is_event, weights).coef_[0, 0])
    design, fitted = (
        np.column_stack([logits, np.ones(len(logits))]),
        model.intercept_ + slope * logits,
    )
    interval = _compute_interval(slope, design, fitted, is_event, groups, weights)
    return name_estimate("calibration_slope", (slope, interval))


def _compute_interval(
    value: float, design: Any, logits: Any, is_event: Any, groups: Integers, weights: Any
) -> Any:
    """The sandwich interval of a logistic regression's first coefficient, which is `value`."""
    fitted = scipy.special.expit(logits)
    information = design.T * (weights * fitted * (1 - fitted)) @ design / len(design)
    influences = design @ np.linalg.pinv(information)[0] * weights * (is_event - fitted)
    return estimate_mean(value + influences, groups)["interval"]


def split_bins(probabilities: Probabilities) -> list[Integers]:
    bin_count = np.clip(len(probabilities) // MIN_BIN_SIZE, 1, MAX_BIN_COUNT)
    return np.array_split(np.argsort(probabilities, kind="stable"), bin_count)


def measure_calibration(is_event: Any, probabilities: Probabilities, groups: Integers) -> Scores:
    """The logistic recalibration's slope, and a reliability curve."""
    bins = split_bins(probabilities)
    return {
        **estimate_slope(is_event, probabilities, groups),
        "reliability": [
            [float(probabilities[b].mean()), float(is_event[b].mean()), len(b)] for b in bins
        ],
    }


def compute_decision_curve(risks: dict[str, Any], is_event: Any, weights: Any) -> dict[str, Any]:
    """Each model's net benefit (Vickers and Elkin 2006), and that of treating every sample."""
    limit = min(np.quantile(risks["model"], CURVE_QUANTILE), MAX_CURVE_THRESHOLD)
    thresholds = limit * np.arange(1, CURVE_POINT_COUNT + 1) / CURVE_POINT_COUNT

    def compute_benefit(values: Any, threshold: float) -> float:
        benefits = np.where(is_event, 1, -threshold / (1 - threshold))
        return round(float(np.mean(weights * benefits * (values >= threshold))), 5)

    curves = risks | {"treat all": 1.0}
    return {
        "thresholds": thresholds.tolist(),
        "benefits": {n: [compute_benefit(v, t) for t in thresholds] for n, v in curves.items()},
    }
