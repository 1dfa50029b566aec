import math
import pickle
import subprocess
import sys
from itertools import product

import keras
import numpy as np
import optuna
import pandas as pd
import pytest
from scoring import build_task, compute_metrics, expand_binary_probabilities

from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.tabular import network
from evohpo.objectives.tabular.cross_validation import TrainingResult
from evohpo.objectives.tabular.final_model import select_members
from evohpo.objectives.tabular.training import FoldRows, TableTensors, Trainer

PARAMS = {
    "units_1": 24,
    "units_2": 19,
    "units_3": 17,
    "activation": "relu",
    "optimizer": "adam",
    "batch_size": 16,
    "learning_rate": 0.003,
    "dropout": 0.2,
    "l2": 0.003,
    "bin_weight": 0.2,
}


@pytest.fixture(scope="module")
def objective():
    return HeartObjective()


def run_trial(objective, **overrides):
    study = optuna.create_study()
    study.enqueue_trial(PARAMS | overrides)
    study.optimize(objective, n_trials=1)
    return study.trials[0]


@pytest.mark.parametrize(
    ("optimizer", "activation", "class_count"),
    [
        *product(["sgd", "rmsprop", "adam"], ["tanh", "relu", "elu", "sigmoid"], [2]),
        *product(["sgd", "adam"], ["relu"], [None, 3]),
    ],
)
def test_three_trainer_steps_match_keras_fit(optimizer, activation, class_count):
    params = PARAMS | {"optimizer": optimizer, "activation": activation, "dropout": 0.0}
    rng, task = np.random.default_rng(0), build_task(class_count or 0)
    features = rng.normal(size=(42, 6)).astype("float32")
    targets = task.encode_targets(rng.integers(class_count or 5, size=42))
    model, rows = network.build_network(params, 0, task), FoldRows(np.arange(42).reshape(2, 21))
    data, scales = TableTensors([features], targets), np.ones(6, "float32")
    trainer = Trainer(model, network.build_optimizer(params), data, rows, scales, seed=0)
    model.build((None, 6))

    def get_second_fold():
        pairs = zip(trainer.get_weights(), model.get_weights(), strict=True)
        return [stack[1].reshape(weight.shape) for stack, weight in pairs]

    model.set_weights(initial_weights := get_second_fold())
    trainer.train_epoch(batch_size=8, shuffle=False)
    trainer.average_and_predict(rows, rate=1.0)

    loss = task.keras_loss.removeprefix("sparse_")  # These targets are one-hot.
    model.compile(network.build_optimizer(params), loss, run_eagerly=True)
    model.fit(features[21:], targets[21:], batch_size=8, shuffle=False, verbose=0)
    assert np.abs(model.get_weights()[-1] - initial_weights[-1]).max() > 1e-5
    for actual, expected in zip(get_second_fold(), model.get_weights(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=1e-5, rtol=0)


def test_cleveland_class_counts_and_split_sizes(objective):
    labels = objective.dataset.labels
    assert np.bincount(labels).tolist() == [160, 137]
    assert np.bincount(labels[objective.test_indices]).tolist() == [32, 28]
    held_out = np.concatenate([indices for _, indices in objective.folds])
    assert sorted([*held_out, *objective.test_indices]) == list(range(297))
    paper_objective = HeartObjective(protocol="paper")
    assert [len(indices) for indices in paper_objective.folds[0]] == [189, 48]
    assert (paper_objective.test_indices == objective.test_indices).all()


def test_score_depends_only_on_params(objective):
    first_trial = run_trial(objective)
    run_trial(objective, units_1=100, learning_rate=0.02)
    assert run_trial(pickle.loads(pickle.dumps(objective))).value == first_trial.value < 0.5
    epochs = first_trial.user_attrs["epochs"]
    assert first_trial.user_attrs["epochs_over_all_folds"] == 5 * epochs
    assert 10 < epochs == len(first_trial.intermediate_values) < 100


@pytest.mark.slow
def test_test_split_affects_neither_score_nor_model(objective, tmp_path):
    corrupted = HeartObjective()
    corrupted.dataset.features.iloc[corrupted.test_indices] = 1e6
    corrupted_labels = corrupted.dataset.labels.copy()
    corrupted_labels[corrupted.test_indices] = 1
    object.__setattr__(corrupted.dataset, "labels", corrupted_labels)
    assert run_trial(corrupted).value == run_trial(objective).value
    expected = objective.test(objective.fit_final(PARAMS, tmp_path)).model
    actual = objective.test(corrupted.fit_final(PARAMS, tmp_path)).model
    assert (actual == expected).all()


@pytest.mark.filterwarnings("ignore:Fixed parameter")
def test_diverged_trial_fails_with_error_attribute(objective):
    trial = run_trial(HeartObjective(protocol="paper"), optimizer="sgd", learning_rate=1e9)
    assert trial.state.name == "FAIL"
    assert "diverged" in trial.user_attrs["error"]


def test_pruned_trial_records_epoch_count(objective):
    study = optuna.create_study(pruner=optuna.pruners.ThresholdPruner(upper=0))
    study.optimize(objective, n_trials=1)
    assert (study.trials[0].state.name, study.trials[0].user_attrs["epochs"]) == ("PRUNED", 5)


def test_paper_model_reproduces_trial_value(tmp_path):
    paper_objective = HeartObjective(protocol="paper", epochs=3)
    trial = run_trial(paper_objective)
    model = keras.models.load_model(paper_objective.fit_final(trial.params, tmp_path))
    indices = paper_objective.folds[0][1]
    probabilities = expand_binary_probabilities(
        model(paper_objective.dataset.features.to_numpy()[indices])
    )
    log_loss = compute_metrics(paper_objective.dataset.labels[indices], probabilities)["log_loss"]
    assert log_loss == pytest.approx(trial.value, abs=1e-5)


def test_large_table_uses_fewer_folds_in_trials_than_in_final_model(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12_000, 4)), columns=list("abcd"))
    table.assign(target=table["a"] + rng.normal(size=12_000) > 0).to_csv(tmp_path / "large.csv")
    large_objective = HeartObjective(data=tmp_path / "large.csv", epochs=1, device="cpu")
    assert (
        run_trial(large_objective, batch_size=256, dropout=0.01, l2=1e-5).user_attrs[
            "epochs_over_all_folds"
        ]
        == 2
    )
    assert "2 of the 5 folds" in large_objective.dataset.summary.notes[-1]
    assert len(large_objective.final_folds) == 5


@pytest.mark.slow
def test_saved_model_predicts_raw_values_without_evohpo(objective, tmp_path):
    path = objective.fit_final(PARAMS, tmp_path)
    row = objective.dataset.features.iloc[objective.test_indices[0]].tolist()
    script = (
        f"import keras, numpy; model = keras.models.load_model({str(path)!r});"
        f"print(model.predict(numpy.array([{row}]), verbose=0)[0, 0])"
    )
    stdout = subprocess.check_output([sys.executable, "-c", script], stderr=subprocess.DEVNULL)
    assert float(stdout) == pytest.approx(objective.test(path).model[0, 1], abs=1e-5)


def test_metrics_match_hand_computed_values():
    result = compute_metrics(
        np.array([1, 1, 0, 0]), expand_binary_probabilities([0.9, 0.4, 0.2, 0.45])
    )
    assert result["accuracy"] == result["auc"] == 0.75
    assert result["paper_accuracy"] == pytest.approx((0.9 + 0.4 + 0.8 + 0.55) / 4)
    assert result["log_loss"] == pytest.approx(-math.log(0.9 * 0.4 * 0.8 * 0.55) / 4)
    assert result["accuracy_interval"] == pytest.approx([0.3006, 0.9544], abs=1e-4)


def test_ensemble_selection_averages_complementary_members_and_skips_a_poor_one():
    labels, errors = np.zeros(4), np.array([[1.0], [-1], [1], [-1]])
    results = [
        TrainingResult(0, network.Member(name, []), outputs)
        for name, outputs in [("first", errors), ("poor", errors + 9), ("opposite", -errors)]
    ]
    members, outputs = select_members(results, labels, build_task(0))
    assert [(m.activation, m.share) for m in members] == [("first", 0.5), ("opposite", 0.5)]
    assert not outputs.any()
