"""Fitting a model's probabilities to held-out outcomes, and measuring how well they fit."""

from typing import Any

import numpy as np
import scipy

from evohpo.objectives.base import Integers, Probabilities
from evohpo.objectives.evaluation.thresholds import compute_logits

# With few or separable samples, these priors keep a calibration near the identity.
LOG_SCALE_DEVIATION, BIAS_DEVIATION = 0.4, 0.5
MAX_BIN_COUNT, MIN_BIN_SIZE = 10, 15


def fit_calibration(
    logits: Probabilities, labels: Integers, prior_biases: Any = 0.0
) -> tuple[float, Probabilities]:
    """Fit softmax(scale * logits + biases) by penalised likelihood, and return the two."""
    indicators = np.eye(logits.shape[1])[labels]
    deviations = np.array([LOG_SCALE_DEVIATION, *[BIAS_DEVIATION] * logits.shape[1]])

    def compute_loss(values: Any) -> tuple[float, Any]:
        scaled = np.exp(values[0]) * logits
        log_probabilities = scipy.special.log_softmax(scaled + values[1:] + prior_biases, axis=1)
        errors = np.exp(log_probabilities) - indicators
        loss = -np.sum(log_probabilities * indicators) + np.sum((values / deviations) ** 2) / 2
        return loss, np.append(np.sum(errors * scaled), errors.sum(axis=0)) + values / deviations**2

    bounds = [(-10, 10)] * len(deviations)
    values = scipy.optimize.minimize(compute_loss, 0 * deviations, jac=True, bounds=bounds).x
    return float(np.exp(values[0])), values[1:] + prior_biases


def compute_intercept(is_event: Any, probabilities: Probabilities) -> float | None:
    """The intercept of the logistic recalibration at slope 1."""
    if not 0 < is_event.sum() < len(is_event):
        return None
    logits = compute_logits(probabilities)
    return float(
        scipy.optimize.brentq(
            lambda b: scipy.special.expit(logits + b).mean() - is_event.mean(), -50, 50
        )
    )


def measure_calibration(is_event: Any, probabilities: Probabilities) -> dict[str, Any]:
    """The logistic recalibration's slope, and a reliability curve."""
    logits, slope = compute_logits(probabilities), None
    if 0 < is_event.sum() < len(is_event):
        events, others = logits[is_event], logits[~is_event]
        # Where the classes do not overlap, the slope is infinite.
        if events.min() < others.max() and others.min() < events.max():
            slope = _fit_slope(logits, is_event)
    bin_count = np.clip(len(logits) // MIN_BIN_SIZE, 1, MAX_BIN_COUNT)
    bins = np.array_split(np.argsort(logits, kind="stable"), bin_count)
    return {
        "calibration_slope": slope,
        "reliability": [
            [float(probabilities[b].mean()), float(is_event[b].mean()), len(b)] for b in bins
        ],
    }


def _fit_slope(logits: Probabilities, is_event: Any) -> float:
    from sklearn.linear_model import LogisticRegression

    model = LogisticRegression(C=1e12, solver="newton-cg", tol=1e-10, max_iter=500)
    return float(model.fit(logits[:, None], is_event).coef_[0, 0])
