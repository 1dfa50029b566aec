"""The baselines, and the verdict on a model against them."""

from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from scipy import special
from scoring import (
    build_task,
    compute_losses,
    compute_metrics,
    expand_binary_probabilities,
)

from evohpo.cli.reporting.scores import format_verdict
from evohpo.objectives.base import Samples
from evohpo.objectives.evaluation.assessment import Predictions, assess_predictions
from evohpo.objectives.evaluation.baselines import BaselineSetup
from evohpo.objectives.evaluation.intervals import estimate_proportion
from evohpo.objectives.evaluation.splits import get_given_validation
from evohpo.objectives.evaluation.table_baselines import fit_table_baselines
from evohpo.objectives.evaluation.table_splits import split_table
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.readers.table_dataset import load_table


def assess_logits(labels, model, baseline, prevalence=0.3):
    rows = np.arange(len(labels))
    model, baseline = (expand_binary_probabilities(special.expit(x)) for x in (model, baseline))
    constant = expand_binary_probabilities(np.full(len(rows), prevalence))
    predictions = Predictions(rows, model, 0.5, {"linear": Predicted(baseline)}, constant)
    samples = Samples([], [], labels, rows >= 0, rows, [])
    return vars(assess_predictions(build_task(2), samples, predictions))


def format_sentence(assessment):
    result = SimpleNamespace(**assessment, looks=1)
    return format_verdict(SimpleNamespace(result=result, task=build_task(2)))[1]


def fit_baselines(frame, threshold=None):
    table = load_table(frame)
    splits, task = split_table(table, 0), build_task(len(table.summary.classes))
    rule = task.parse_threshold_rule(threshold, is_tuned=True)
    setup = BaselineSetup(task, table.labels, splits.trial_folds, splits.test, rule)
    return setup, fit_table_baselines(table, setup, seed=0)


@pytest.mark.slow
def test_random_labels_have_low_false_positive_rate_against_weak_baseline():
    rng, verdicts = np.random.default_rng(0), []
    for _ in range(60):
        labels, noise = (rng.random(120) < 0.3) * 1, rng.normal(size=(2, 120))
        result = assess_logits(labels, -0.85 + 0.1 * noise[0], 2 * noise[1])
        verdicts.append(result["difference"]["verdict"])
    assert verdicts.count("better") <= 3
    assert verdicts.count("chance") >= 54
    assert result["other_baselines"]["prevalence"]["auc"] == 0.5


@pytest.mark.parametrize(
    ("size", "model_noise", "baseline_noise", "expected"),
    [
        (3000, 0, 1.5, "By log-loss, the model is better"),
        (3000, 1.5, 0, "By log-loss, the model is worse"),
        (3000, 0.05, 0.05, "would do as well"),
        (80, 0.6, 0.6, "cannot tell"),
    ],
)
def test_verdict_sentence(size, model_noise, baseline_noise, expected):
    rng = np.random.default_rng(1)
    logits, noise = rng.normal(-1.3, 2.5, size), rng.normal(size=(2, size))
    labels = (rng.random(size) < special.expit(logits)) * 1
    summary = assess_logits(
        labels, logits + model_noise * noise[0], logits + baseline_noise * noise[1]
    )
    assert expected in format_sentence(summary)


def test_significantly_lower_auc_decides_verdict_if_log_loss_is_within_noise():
    rng = np.random.default_rng(0)
    logits = rng.normal(-1, 2, 400)
    labels = (rng.random(400) < special.expit(logits)) * 1
    summary = assess_logits(labels, 0.6 * (logits + rng.normal(0, 1.3, 400)), 2.5 * logits)
    low, high = summary["difference"]["log_loss"]["interval"]
    assert low < 0 < high
    assert "By AUC, the model is worse" in format_sentence(summary)


@pytest.mark.slow
def test_baselines_on_random_labels_are_no_worse_than_the_prevalence():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(rng.normal(size=(500, 60))).assign(target=(rng.random(500) < 0.3) * 1)
    setup, baselines = fit_baselines(frame)
    labels = setup.labels[setup.test]
    constant_loss = compute_losses(labels, setup.predict_constant()).mean()
    assert (
        compute_losses(labels, baselines["logistic regression"].outputs).mean()
        < 1.02 * constant_loss
    )
    assert (
        compute_losses(labels, baselines["gradient boosting"].outputs).mean() < 1.05 * constant_loss
    )


def test_baselines_distinguish_codes_from_missing_values_and_apply_threshold_rule():
    rng = np.random.default_rng(0)
    kinds, values = rng.integers(4, size=1200), rng.integers(21, 60, 1200)
    frame = pd.DataFrame(
        {
            "fio2": np.choose(kinds, [100, np.nan, values, values]),
            "age": rng.normal(60, 9, 1200),
            "target": (rng.random(1200) < np.choose(kinds, [0.8, 0.1, 0.4, 0.4])) * 1,
        }
    )
    setup, baselines = fit_baselines(frame, "sensitivity=0.9")
    for baseline in baselines.values():
        risks = pd.Series(baseline.outputs[:, 1]).groupby(kinds[setup.test]).mean()
        assert risks.tolist() == pytest.approx([0.8, 0.1, 0.4, 0.4], abs=0.08)
        scores = compute_metrics(
            setup.labels[setup.test], baseline.outputs, None, baseline.threshold
        )
        assert scores["sensitivity"] == pytest.approx(0.9, abs=0.07)


def test_multiclass_calibration_intercept_shows_a_biased_class():
    rng = np.random.default_rng(0)
    logits = rng.normal(size=(4000, 3))
    labels = (logits + rng.gumbel(size=logits.shape)).argmax(axis=1)
    assert compute_metrics(labels, special.softmax(logits, axis=1))["calibration_intercept"] < 0.1
    biased = compute_metrics(labels, special.softmax(logits - [1, 0, 0], axis=1))
    assert biased["calibration_intercept"] > 0.5
    assert biased["classes"][0]["calibration_intercept"] == pytest.approx(1, abs=0.1)


@pytest.mark.parametrize(("truth", "correlation"), [(0.97, 0.5), (0.95, 0.8), (0.7, 0.3)])
def test_clustered_proportion_interval_has_coverage_near_proportion_one(truth, correlation):
    rng, total = np.random.default_rng(0), 1 / correlation - 1
    is_covered = []
    for _ in range(500):
        groups = np.arange(30).repeat(rng.geometric(0.2, 30))
        rates = rng.beta(truth * total, (1 - truth) * total, 30)
        _, (low, high) = estimate_proportion(rng.random(len(groups)) < rates[groups], groups)
        is_covered.append(low <= truth <= high)
    assert np.mean(is_covered) >= 0.93


def test_verdict_is_against_the_strongest_baseline():
    rows, labels = np.arange(40), np.arange(40) % 2
    weak, strong = (expand_binary_probabilities(0.5 + m * (labels - 0.5)) for m in (0.2, 0.8))
    baselines = {"weak": Predicted(weak), "strong": Predicted(strong)}
    predictions = Predictions(rows, weak, 0.5, baselines, np.full((40, 2), 0.5))
    samples = Samples([], [], labels, rows >= 0, rows, [])
    assert assess_predictions(build_task(2), samples, predictions).baseline["name"] == "strong"


def test_no_patient_of_a_given_validation_split_is_trained_on():
    rows, given_splits = np.arange(40), np.repeat(["train", "val"], [30, 10])
    training, validation = get_given_validation(rows, given_splits, rows % 2, rows // 4, [])
    assert (training.tolist(), validation.tolist()) == (list(range(28)), list(range(30, 40)))
