"""Validation plans, subgroups, and the intervals and curves of a clinical report."""

import numpy as np
import pandas as pd
import pytest
import scipy
from cohorts import simulate_outcomes

from evohpo import InputError
from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.assessment import Predictions, assess_predictions, score_subgroups
from evohpo.objectives.evaluation.calibration import compute_decision_curve
from evohpo.objectives.evaluation.cohort import describe_cohort
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.evaluation.validation import pool_predictions
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.readers.table_dataset import load_table

TASK = create_task("binary", ["0", "1"])


def create_objective(table, **options):
    return HeartObjective(data=table, target="died", **options)


def compute_true_outputs(table):
    return TASK.expand_outputs(scipy.special.expit(1.5 * table["marker"] - 1))


@pytest.mark.parametrize(("row_count", "method"), [(150, "nested"), (500, "holdout")])
def test_few_test_events_select_nested_validation(row_count, method):
    assert create_objective(simulate_outcomes(row_count), outer_folds="auto").plan.method == method


def test_given_test_split_is_kept_however_small():
    table = simulate_outcomes(150).assign(split=["train"] * 120 + ["test"] * 30)
    assert create_objective(table, outer_folds="auto").plan.method == "holdout"
    with pytest.raises(InputError, match="given test split"):
        create_objective(table, outer_folds=3)


@pytest.mark.parametrize("options", [{"outer_folds": 4}, {"holdout_by": "hospital"}])
def test_outer_folds_score_each_row_once_and_never_train_on_its_patient(options):
    table = simulate_outcomes(300).assign(patient_id=np.arange(300) % 260)
    objective = create_objective(table, **options)
    folds = [objective.select_outer_fold(name) for name in objective.plan.outer_folds]
    assert sorted(np.concatenate([fold.test_indices for fold in folds])) == list(range(300))
    assert len(objective.development_indices) == 300
    for fold in folds:
        seen = np.concatenate([rows for split in fold.folds for rows in split])
        assert set(table["patient_id"][seen]).isdisjoint(table["patient_id"][fold.test_indices])


def test_site_is_no_input_and_its_spellings_are_one_site():
    table = simulate_outcomes(300)
    table.loc[::2, "hospital"] = table["hospital"].str.lower()
    objective = create_objective(table, holdout_by="hospital")
    assert sorted(map(str.lower, objective.plan.outer_folds)) == ["north", "south", "west"]
    assert objective.dataset.summary.roles["hospital"] == "split"
    assert "hospital" not in objective.dataset.summary.columns


@pytest.mark.parametrize(
    "date_format", [None, "%Y-%m-%d", "%Y-%m-%dT00:00:00+01:00", "%d/%m/%Y", "%m/%d/%Y", "%d %b %Y"]
)
def test_temporal_split_reads_any_clear_date(date_format):
    table = simulate_outcomes(300)
    expected = np.flatnonzero(table["admitted"] >= "2021-03-05")
    if date_format:
        table["admitted"] = table["admitted"].dt.strftime(date_format)
    objective = create_objective(table, test_after="admitted=2021-03-05", outer_folds="auto")
    assert (objective.plan.method, objective.test_indices.tolist()) == (
        "temporal",
        expected.tolist(),
    )


@pytest.mark.parametrize(
    ("dates", "value", "message"),
    [
        (["01/07/2021", "07/01/2021"], "2021-03-05", "day or the month first"),
        (["2020-01-01", None], "2021-03-05", "in every row"),
        (["2020-01-01", "2020-02-01"], "2021-03-05", "no row"),
        (["2020-01-01", "soon"], "2021-03-05", "is not a date"),
        (["2020-01-01", "2022-01-01"], "5/3/2021", "neither a number nor a date"),
    ],
)
def test_unclear_temporal_split_is_refused(dates, value, message):
    table = simulate_outcomes(100).assign(admitted=dates * 50)
    with pytest.raises(InputError, match=message):
        create_objective(table, test_after=f"admitted={value}")


def test_pooled_rows_keep_the_threshold_of_their_fold():
    outputs = TASK.expand_outputs([0.2, 0.4])
    folds = [
        Predictions(np.array(rows), outputs, threshold, {"b": Predicted(outputs)}, outputs)
        for rows, threshold in [([1, 3], 0.3), ([0, 2], 0.1)]
    ]
    pooled = pool_predictions(folds, threshold=0.9)
    assert TASK.predict_classes(pooled.predicted).tolist() == [1, 0, 1, 1]
    scores = TASK.compute_metrics(np.array([1, 0, 1, 1]), pooled.predicted, np.arange(4))
    assert (scores["accuracy"], scores["decision_threshold"]) == (1, 0.9)


def test_subgroups_show_where_a_model_fails():
    table = simulate_outcomes(1000)
    table.loc[:1, "sex"] = None
    table["noise"] += 2000
    samples = load_table(table, target="died", subgroup=["sex", "noise"]).samples
    outputs = compute_true_outputs(
        table.assign(marker=table["marker"].where(table["sex"] == "F", table["noise"] - 2000))
    )
    scores = score_subgroups(TASK, samples, np.arange(1000), Predicted(outputs), samples.groups)
    assert scores["sex"]["F"]["auc_interval"][0] > 0.7 > scores["sex"]["M"]["auc_interval"][1]
    assert scores["sex"]["M"]["calibration_slope_interval"][1] < 0.5
    assert (scores["sex"]["(missing)"]["rows"], scores["sex"]["(missing)"]["auc"]) == (2, None)
    assert [level["rows"] for level in scores["noise"].values()] == pytest.approx([333] * 3, abs=5)


def test_calibration_intervals_cover_a_calibrated_model():
    tables = [simulate_outcomes(200, seed) for seed in range(100)]
    samples = [
        TASK.compute_metrics(
            t["died"].to_numpy(), Predicted(compute_true_outputs(t)), np.arange(200)
        )
        for t in tables
    ]
    for key, value in [("calibration_slope_interval", 1), ("calibration_intercept_interval", 0)]:
        assert 0.9 <= np.mean([s[key][0] <= value <= s[key][1] for s in samples]) <= 0.99


def test_net_benefit_follows_its_formula():
    risks, is_event = np.array([0.1, 0.5, 0.5, 0.5, 0.5]), np.array([1, 1, 1, 0, 0]) == 1
    curve = compute_decision_curve({"model": risks}, is_event, np.ones(5))
    index = curve["thresholds"].index(0.2)
    assert curve["benefits"]["model"][index] == pytest.approx(2 / 5 - 2 / 5 * 0.2 / 0.8)
    assert curve["benefits"]["treat all"][index] == pytest.approx(3 / 5 - 2 / 5 * 0.2 / 0.8)


def test_cohort_table_counts_by_outcome_and_hides_rare_values():
    table = simulate_outcomes(200)
    table.loc[0, "hospital"] = "Prison"
    rows = {name: cells for name, *cells in describe_cohort(load_table(table, target="died"), [])}
    counts = pd.crosstab(table["sex"], table["died"])
    assert rows[""] == ["all", "died=0", "died=1"]
    assert rows["sex = f"][2] == f"{counts[1]['F']} ({counts[1]['F'] / counts[1].sum():.0%})"
    assert rows["marker"][0].startswith(f"{table['marker'].median():.4g} (")
    assert "prison" not in str(rows)


def test_sites_of_different_prevalence_do_not_bias_the_auc():
    rng, samples = (
        np.random.default_rng(0),
        load_table(simulate_outcomes(900), target="died").samples,
    )
    sites, prevalences = np.repeat(list("ABC"), 300), np.repeat([0.1, 0.25, 0.4], 300)
    samples.labels[:] = rng.random(900) < prevalences
    # A model without signal predicts the other sites' prevalence.
    constant = TASK.expand_outputs((0.75 - prevalences) / 2)
    outputs = TASK.expand_outputs(constant[:, 1] + rng.normal(0, 0.01, 900))
    predictions = Predictions(
        np.arange(900), outputs, 0.5, {"b": Predicted(constant)}, constant, sites=sites
    )
    result = assess_predictions(TASK, samples, predictions, "by_group")
    assert result.test["auc_interval"][0] < 0.5 < result.test["auc_interval"][1]
    assert result.baseline["auc"] == 0.5


def test_other_sites_are_other_data():
    table = simulate_outcomes(300)
    edited = table.assign(hospital=table["hospital"].to_numpy()[::-1])
    summaries = [
        load_table(t, target="died", holdout_by="hospital").summary for t in (table, edited)
    ]
    assert summaries[0].fingerprint != summaries[1].fingerprint


def test_more_outer_folds_than_a_stratum_has_rows_are_refused():
    with pytest.raises(InputError, match="allows at most"):
        create_objective(simulate_outcomes(100), outer_folds=100)
