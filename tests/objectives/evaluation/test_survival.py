"""Times to an event: the metrics against scikit-survival's, the loss, and the reading."""

import numpy as np
import pytest
import scipy
from cohorts import compute_hazards, simulate_survival
from sksurv import metrics
from sksurv.linear_model import CoxPHSurvivalAnalysis
from sksurv.util import Surv

from evohpo import InputError
from evohpo.objectives.evaluation import censoring, create_task
from evohpo.objectives.evaluation.cox import CoxModel
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.readers.table_dataset import load_table

TIMES = np.array([60, *range(10, 201, 10)], float)
TASK = create_task("survival", ["died=0", "died=1"], TIMES)
OPTIONS = {"target": "died", "time": "days"}


def get_labels(table):
    return table[["days", "died"]].to_numpy(float)


def compute_true_risks(table):
    return -np.expm1(-np.outer(compute_hazards(table), TIMES))


def compute_scores(table, risks):
    return TASK.compute_metrics(get_labels(table), Predicted(risks), np.arange(len(table)))


def test_metrics_equal_those_of_scikit_survival():
    table = simulate_survival(400)
    risks = compute_true_risks(table).round(2)  # Tied risks count as half.
    scores, outcomes = compute_scores(table, risks), Surv.from_arrays(table["died"], table["days"])
    expected = {
        "c_index": metrics.concordance_index_ipcw(outcomes, outcomes, risks[:, 0], 200)[0],
        "auc": metrics.cumulative_dynamic_auc(outcomes, outcomes, risks[:, 0], 60)[0][0],
        "brier_score": metrics.brier_score(outcomes, outcomes, 1 - risks[:, 0], 60)[1][0],
        "integrated_brier_score": metrics.integrated_brier_score(
            outcomes, outcomes, 1 - risks[:, 1:], TIMES[1:]
        ),
    }
    assert {name: scores[name] for name in expected} == pytest.approx(expected)


def test_cox_model_equals_that_of_scikit_survival_with_tied_times():
    table = simulate_survival(300)
    table["days"] = np.ceil(table["days"] / 10) * 10
    features, model = table[["marker", "noise", "treated"]].to_numpy(), CoxModel(l2=5 / 300)
    model.fit(features, get_labels(table))
    peer = CoxPHSurvivalAnalysis(5).fit(features, Surv.from_arrays(table["died"], table["days"]))
    expected = [1 - curve(TIMES) for curve in peer.predict_survival_function(features)]
    np.testing.assert_allclose(model.predict_risks(features, TIMES), expected, atol=1e-3)


def test_concordance_with_tied_times_equals_a_count_of_pairs():
    keys, risks, weights = np.random.default_rng(0).integers(1, 9, (3, 60))
    pairs = weights[:, None] * (keys[:, None] < keys)
    expected = np.sum(pairs * (1 + np.sign(risks[:, None] - risks)) / 2) / pairs.sum()
    assert censoring.compute_concordance_terms(keys, risks, weights).mean() == pytest.approx(
        expected
    )


def test_intervals_cover_the_population_values():
    population = simulate_survival(50_000, seed=999)
    truth = compute_scores(population, compute_true_risks(population))
    assert truth["calibration_slope"] == pytest.approx(1, abs=0.04)
    assert truth["calibration_intercept"] == pytest.approx(0, abs=0.04)
    tables = [simulate_survival(200, seed) for seed in range(100)]
    samples = [compute_scores(table, compute_true_risks(table)) for table in tables]
    for key in [key for key in truth if key.endswith("_interval")]:
        value = truth[key.removesuffix("_interval")]
        assert np.mean([s[key][0] <= value <= s[key][1] for s in samples]) >= 0.9, key


def test_samples_censored_at_the_horizon_are_event_free():
    table = simulate_survival(300)
    risks = compute_true_risks(table)
    truncated = table.assign(
        days=table["days"].clip(upper=60), died=table["died"] * (table["days"] <= 60)
    )
    for key in ("auc", "brier_score", "calibration_slope"):
        assert compute_scores(truncated, risks)[key] == pytest.approx(
            compute_scores(table, risks)[key]
        )


def test_shorter_follow_up_gives_no_score_at_the_horizon():
    table = simulate_survival(300)
    table = table.assign(
        days=table["days"].clip(upper=45), died=table["died"] * (table["days"] <= 45)
    )
    scores = compute_scores(table, compute_true_risks(table))
    assert (scores["auc"], scores.get("brier_score")) == (None, None)
    assert scores["integration_range"] == [10, 40]


def test_loss_has_its_gradient_and_zero_logits_give_the_kaplan_meier_curve():
    labels = get_labels(simulate_survival(2000))
    task = TASK.fit_targets(labels)
    assert task.activate(np.zeros((1, 3)))[0] == pytest.approx(
        task.predict_constant(labels), abs=0.015
    )
    targets, logits = task.encode_targets(labels[:5]), np.random.default_rng(0).normal(size=(5, 3))
    expected = scipy.optimize.approx_fprime(
        logits.ravel(), lambda x: task.compute_training_loss(x.reshape(5, 3), targets)[0]
    )
    assert task.compute_training_loss(logits, targets)[1].ravel() == pytest.approx(
        expected, abs=1e-4
    )


def test_time_is_a_part_of_the_label_and_no_input():
    table = simulate_survival(200)
    table.loc[:2, "days"] = np.nan
    dataset = load_table(table, **OPTIONS, horizon=90)
    assert dataset.summary.columns == ["marker", "noise", "treated"]
    assert (dataset.summary.task, dataset.summary.roles["days"]) == ("survival", "time")
    np.testing.assert_allclose(dataset.labels, get_labels(table)[3:])
    assert "Left out 3 rows without a died or days." in dataset.summary.notes
    assert dataset.summary.fingerprint == load_table(table, **OPTIONS).summary.fingerprint


def test_third_status_is_asked_about_and_then_censored():
    table = simulate_survival(200)
    table["died"] = 2 * table["died"] + (table["died"] == 0) * (table.index % 5 == 0)
    with pytest.raises(InputError, match="Which status is the event"):
        load_table(table, **OPTIONS)
    dataset = load_table(table, **OPTIONS, positive="2")
    assert dataset.labels[:, 1].sum() == (table["died"] == 2).sum()
    assert "died=0|1 count as censored" in " ".join(dataset.summary.notes)


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (
            lambda t: t.rename(columns={"died": "censored"}),
            {"target": "censored"},
            "marks the event",
        ),
        (lambda t: t.assign(days=t["days"] - 5), {}, "is negative"),
        (lambda t: t, {"horizon": 400}, "the longest follow-up"),
        (lambda t: t, {"time": None, "horizon": 30}, "needs «time»"),
        (lambda t: t, {"target": "marker"}, "the status at that time"),
        (lambda t: t, {"time": "died"}, "no other role"),
        (lambda t: t.rename(columns={"days": "time"}), {"time": None}, "«time='time'»"),
    ],
)
def test_unclear_outcome_is_refused(change, options, message):
    with pytest.raises(InputError, match=message):
        load_table(change(simulate_survival(200)), **OPTIONS | options)


def test_cohort_without_censoring_is_read_and_one_without_events_refused():
    table = simulate_survival(200)
    assert HeartObjective(data=table.assign(died=1), **OPTIONS).dataset.labels[:, 1].all()
    with pytest.raises(InputError, match="with the event are left"):
        HeartObjective(data=table.assign(died=1 * (table.index < 3)), **OPTIONS)
