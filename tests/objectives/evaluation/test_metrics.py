"""Metrics against scikit-learn and SciPy, and their intervals by simulation."""

import numpy as np
import pytest
from scipy import special, stats
from scoring import (
    build_task,
    compute_metrics,
    compute_paired_difference,
    expand_binary_probabilities,
)
from sklearn import metrics as reference

from evohpo import InputError
from evohpo.objectives.evaluation.calibration import fit_calibration
from evohpo.objectives.evaluation.thresholds import ThresholdRule
from evohpo.objectives.readers.drift import check_range, summarize_range


def draw_cohort(size, seed=0):
    """About 15% events, with calibrated probabilities."""
    rng = np.random.default_rng(seed)
    logits = rng.normal(-2.1, 1.1, size)
    return (rng.random(size) < special.expit(logits)).astype(int), logits


def test_binary_metrics_match_the_libraries():
    labels, logits = draw_cohort(500)
    probabilities = special.expit(logits).round(2).clip(0.01)
    scores = compute_metrics(labels, expand_binary_probabilities(probabilities), threshold=0.2)
    called = probabilities > 0.2
    assert scores["auc"] == pytest.approx(reference.roc_auc_score(labels, probabilities))
    assert scores["brier_score"] == pytest.approx(reference.brier_score_loss(labels, probabilities))
    assert scores["positive_predictive_value"] == reference.precision_score(labels, called)
    wilson = stats.binomtest(called[labels == 1].sum(), labels.sum()).proportion_ci(method="wilson")
    assert scores["sensitivity_interval"] == pytest.approx(list(wilson))


def test_multiclass_and_regression_metrics_match_scikit_learn():
    rng = np.random.default_rng(0)
    labels, probabilities = rng.integers(3, size=90), rng.dirichlet([1, 1, 1], 90)
    scores = compute_metrics(labels, probabilities)
    assert scores["auc"] == pytest.approx(
        reference.roc_auc_score(labels, probabilities, multi_class="ovr")
    )
    recalls = reference.recall_score(labels, probabilities.argmax(axis=1), average=None)
    assert [entry["sensitivity"] for entry in scores["classes"]] == pytest.approx(recalls)
    values, predicted = probabilities[:, 0], probabilities[:, 1]
    scores = compute_metrics(values, predicted[:, None])
    functions = reference.root_mean_squared_error, reference.mean_absolute_error, reference.r2_score
    assert [scores[key] for key in ("rmse", "mae", "r2")] == pytest.approx(
        [f(values, predicted) for f in functions]
    )


@pytest.mark.slow
def test_intervals_have_nominal_coverage_with_multiple_samples_per_patient():
    sensitivity, specificity = stats.norm.sf(-0.5), stats.norm.cdf(0.5)
    truths = {
        "auc": stats.norm.cdf(0.5**0.5),
        "sensitivity": sensitivity,
        "specificity": specificity,
        "positive_predictive_value": 0.3
        * sensitivity
        / (0.3 * sensitivity + 0.7 * (1 - specificity)),
    }
    rng, groups, is_covered = np.random.default_rng(0), np.arange(100).repeat(3), []
    for _ in range(200):
        labels = (rng.random(100) < 0.3).astype(int)[groups]
        logits = (
            labels
            - 0.5
            + 0.8 * rng.normal(size=(2, 100))[:, groups]
            + 0.6 * rng.normal(size=(2, 300))
        )
        first, second = map(expand_binary_probabilities, special.expit(logits))
        scores = compute_metrics(labels, first, groups)
        checks = [(scores[f"{key}_interval"], truth) for key, truth in truths.items()]
        checks.append(
            (compute_paired_difference(labels, first, second, groups)["auc"]["interval"], 0)
        )
        is_covered.append([low <= truth <= high for (low, high), truth in checks])
    assert np.mean(is_covered, axis=0) == pytest.approx([0.95] * 5, abs=0.04)


def test_calibration_detects_and_corrects_slope():
    labels, logits = draw_cohort(8000)
    scores = compute_metrics(labels, expand_binary_probabilities(special.expit(logits / 1.5)))
    assert scores["calibration_slope"] == pytest.approx(1.5, abs=0.1)
    assert scores["calibration_intercept"] < -0.3
    scale, biases = fit_calibration(np.column_stack([0 * logits, logits / 1.5]), labels)
    assert (scale, biases[1] - biases[0]) == pytest.approx((1.5, 0), abs=0.12)


@pytest.mark.parametrize(
    ("rule", "key", "expected"),
    [
        (None, "sensitivity", 0.69),
        (None, "specificity", 0.69),
        ("sensitivity=0.9", "sensitivity", 0.9),
        ("specificity=0.95", "specificity", 0.95),
        ("0.3", "decision_threshold", 0.3),
    ],
)
def test_threshold_generalizes_to_new_samples(rule, key, expected):
    cohorts = [
        (labels, expand_binary_probabilities(special.expit(logits)))
        for labels, logits in (draw_cohort(6000, 0), draw_cohort(6000, 1))
    ]
    threshold = (
        build_task(2).parse_threshold_rule(rule, is_tuned=True).choose_threshold(*cohorts[0])
    )
    assert compute_metrics(*cohorts[1], threshold=threshold)[key] == pytest.approx(
        expected, abs=0.04
    )


@pytest.mark.parametrize("rule", ["1", "90%", "recall=0.9", "sensitivity=90", "nan"])
def test_invalid_threshold_is_rejected(rule):
    with pytest.raises(InputError, match="«decision_threshold"):
        ThresholdRule.parse(rule)


def test_unit_mismatch_is_rejected_and_distribution_shift_is_reported():
    values = np.random.default_rng(0).normal(240, 40, 300)
    training_range = summarize_range(values[:200])
    assert check_range("chol", values[200:], training_range) == []
    assert "'chol'" in check_range("chol", values + 90, training_range)[0]
    assert check_range("year", np.full(9, 2024.0), [2015, 2017, 2019])
    assert "unit" in check_range("dose", values / 100, [0, 240, 400])[0]
    with pytest.raises(InputError, match="another unit"):
        check_range("chol", values / 38.7, training_range)
