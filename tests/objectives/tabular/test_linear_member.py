"""The linear model in the final ensemble, and the screening of wide tables."""

import numpy as np
import pandas as pd
import pytest
from cohorts import simulate_outcomes, simulate_survival
from sklearn.linear_model import ElasticNet

from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.elastic_net import LinearWeights, fit_elastic_net
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.readers.schema import Schema
from evosampler.analysis import get_center


def fit_center(objective, directory, **changes):
    params = {name: get_center(distribution) for name, distribution in objective.space.items()}
    return objective.fit_final(params | changes, directory)


def test_elastic_net_equals_that_of_scikit_learn():
    rng = np.random.default_rng(0)
    features, task = rng.normal(size=(80, 12)), create_task("regression")
    targets = features[:, :1] - features[:, 1:2] + rng.normal(3, 1, (80, 1))
    start = LinearWeights(np.zeros((12, 1)), np.zeros(1))
    weights = fit_elastic_net(
        features, lambda z: task.compute_training_loss(z, targets), start, 0.15, 0.05
    )
    expected = ElasticNet(0.2, l1_ratio=0.75, tol=1e-8).fit(features, targets).coef_
    assert weights.kernel[:, 0] == pytest.approx(expected, abs=1e-3)
    assert ((weights.kernel[:, 0] == 0) == (expected == 0)).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("table", "options", "log_ratio"),
    [(simulate_outcomes(1000), {}, 1.5), (simulate_survival(1000), {"time": "days"}, 1.0)],
)
def test_linear_model_is_saved_with_its_ratios(table, options, log_ratio, tmp_path):
    from evohpo.objectives.tabular.prediction import load_predictor

    objective = HeartObjective(data=table, target="died", epochs=2, **options)
    path = fit_center(objective, tmp_path, learning_rate=1e-5)
    schema = Schema.load(path)
    effect = schema.effects[0]
    assert (schema.network_count, effect["term"], effect["per"]) == (0, "marker", 1)
    assert np.log(effect["effects"][0]) == pytest.approx(log_ratio, rel=0.2)
    rows = np.zeros((2, len(schema.inputs)), "float32")
    rows[:, 0] = 0.5, 1.5
    outputs = load_predictor(path, objective.task, "cpu")(rows)
    # Odds, or cumulative hazards.
    values = -np.log1p(-outputs[:, 0]) if options else outputs[:, 1] / outputs[:, 0]
    assert values[1] / values[0] == pytest.approx(effect["effects"][0], rel=1e-3)


def build_wide_table(real_count):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(120, 600)).round(3)).add_prefix("gene")
    signal = table.iloc[:, :real_count].sum(axis=1) + rng.normal(0, 0.3, 120)
    return table.assign(target=1 * (signal > 0))


@pytest.mark.slow
def test_wide_table_finds_its_few_real_columns(tmp_path):
    objective = HeartObjective(data=build_wide_table(3))
    predictions = objective.test(fit_center(objective, tmp_path))
    labels = objective.dataset.labels[predictions.rows]
    assert (
        objective.task.compute_metrics(labels, predictions.predicted, predictions.rows)["auc"] > 0.9
    )
    leaders = {entry["column"] for entry in predictions.details["column_importances"][:3]}
    assert leaders == {"gene0", "gene1", "gene2"}


@pytest.mark.slow
def test_screening_does_not_see_the_held_out_rows():
    objective = HeartObjective(data=build_wide_table(0))
    params = {name: get_center(distribution) for name, distribution in objective.space.items()}
    assert objective.train_and_score(params, lambda epoch, loss: None, 0) > 0.64


@pytest.mark.slow
def test_ratios_of_a_category_and_a_rare_flag_are_against_a_reference(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {"sex": rng.choice(["f", "m"], 4000, p=[0.6, 0.4]), "age": rng.normal(60, 9, 4000)}
    )
    table["shock"] = 1 * (rng.random(4000) < 0.03)
    log_odds = np.log(4) * (table["sex"] == "m") + np.log(8) * table["shock"] - 1
    objective = HeartObjective(
        data=table.assign(target=1 * (rng.logistic(size=4000) < log_odds)), epochs=1
    )
    effects = Schema.load(fit_center(objective, tmp_path, learning_rate=1e-5)).effects
    ratios = {effect["term"]: effect["effects"][0] for effect in effects}
    assert ratios["sex = m, against f"] == pytest.approx(4, rel=0.2)
    assert ratios["shock = 1, against 0"] == pytest.approx(8, rel=0.5)
