import keras
import keras_tuner
import numpy as np
import optuna
import pytest

from evohpo.objectives.heart.hypermodel import HeartHyperModel
from evosampler import GASampler, NPlusMSampler, lineage
from evosampler.keras_tuner import EvoTuner


def create_tuner(objective_function, directory, **settings):
    class FunctionTuner(EvoTuner):
        def run_trial(self, trial, **settings):
            return objective_function(trial.hyperparameters)

    return FunctionTuner(**{"seed": 0, "directory": directory, **settings})


def all_types_objective(hp):
    loss = abs(hp.Int("units", 8, 70, step=8) - 48) / 8
    loss += abs(hp.Float("rate", 1e-4, 1, sampling="log") - 0.01)
    loss += hp.Int("power", 2, 64, step=2, sampling="log") / 64
    loss += hp.Float("drop", 0, 0.5, step=0.125)
    loss += 1 - hp.Float("decay", 0.5, 0.999, sampling="reverse_log")
    loss += hp.Int("wide", 1, 99, sampling="log") / 99
    loss += hp.Choice("size", [3, 1, 2]) + hp.Boolean("flag") + hp.Fixed("one", 1)
    kind = hp.Choice("kind", ["a", "b"])
    with hp.conditional_scope("kind", ["a"]):
        first = hp.Float("extra", 1, 2)
    with hp.conditional_scope("kind", ["b"]):
        second = hp.Choice("extra", ["x", "yy"])
    return loss + (first + 2 if kind == "a" else len(second))


def get_trial_values(tuner):
    return [tuner.oracle.trials[name].hyperparameters.values for name in tuner.oracle.end_order]


@pytest.mark.parametrize(
    "sampler", [None, NPlusMSampler(seed=0), GASampler(seed=0)], ids=["evo", "es", "ga"]
)
def test_every_hyperparameter_type_is_searched(sampler, tmp_path):
    tuner = create_tuner(all_types_objective, tmp_path, max_trials=70, sampler=sampler)
    tuner.search(verbose=0)
    trial_values, study = get_trial_values(tuner), tuner.oracle.study
    assert len(trial_values) == len(lineage(study)) + 1 == 70
    assert {values["power"] for values in trial_values} <= {2, 4, 8, 16, 32, 64}
    assert {values["units"] for values in trial_values} <= set(range(8, 65, 8))
    assert all(
        isinstance(values["extra"], str) == (values["kind"] == "b") for values in trial_values
    )
    assert study.trials[0].params["units"] == 8  # It appeared late, and ran at its default.
    assert study.best_value == tuner.oracle.get_best_trials()[0].score < 7


def test_a_reloaded_search_matches_an_uninterrupted_one(tmp_path):
    calls = []

    def interrupted_objective(hp):
        calls.append(hp)
        if len(calls) == 9:
            raise KeyboardInterrupt
        return all_types_objective(hp)

    with pytest.raises(KeyboardInterrupt):
        create_tuner(interrupted_objective, tmp_path / "broken", max_trials=16).search(verbose=0)
    tuners = [
        create_tuner(all_types_objective, tmp_path / name, max_trials=16)
        for name in ("broken", "whole")
    ]
    for tuner in tuners:
        tuner.search(verbose=0)
    assert get_trial_values(tuners[0]) == get_trial_values(tuners[1])
    assert [trial.state.name for trial in tuners[0].oracle.study.trials] == ["COMPLETE"] * 16


def test_failed_trials_count_toward_exhausting_the_space(tmp_path):
    def small_space_objective(hp):
        value = hp.Int("n", 1, 6)
        return float("nan") if value == 2 else 1 / (value - 3)

    storage = f"sqlite:///{tmp_path}/study.db"
    tuner = create_tuner(small_space_objective, tmp_path, max_trials=20, storage=storage)
    tuner.search(verbose=0)
    assert sorted(values["n"] for values in get_trial_values(tuner)) == [1, 2, 3, 4, 5, 6]
    trials = optuna.load_study(study_name=None, storage=storage).trials[:6]
    assert sorted(t.params["n"] for t in trials if t.state.name == "FAIL") == [2, 3]


def quadratic_objective(hp):
    return (hp.Float("x", -5, 5) - 2) ** 2


@pytest.mark.parametrize(
    ("declare_hyperparameter", "expected_count"),
    [
        (lambda hp: hp.Int("n", 32, 512, sampling="reverse_log"), 25),
        (lambda hp: len(hp.Choice("n", ["a", "a", "bb", "c", "d"])), 4),
        (lambda hp: hp.Int("n", 0, 2**31 - 1), 25),
        (lambda hp: hp.Choice("n", [1, 2, 2, 8]), 3),
        (lambda hp: hp.Float("n", 0.1, 0.75, step=0.1), 7),
        (lambda hp: hp.Float("n", 1e-4, 1, sampling="log", default=0.0), 25),
    ],
)
def test_a_search_ends_only_at_max_trials_or_an_exhausted_space(
    declare_hyperparameter, expected_count, tmp_path
):
    tuner = create_tuner(lambda hp: abs(declare_hyperparameter(hp) - 300), tmp_path, max_trials=25)
    tuner.search(verbose=0)
    assert (
        len({values["n"] for values in get_trial_values(tuner)})
        == len(get_trial_values(tuner))
        == expected_count
    )


def test_duplicate_proposals_do_not_end_the_search(tmp_path):
    sampler = optuna.samplers.TPESampler(seed=0)
    tuner = create_tuner(lambda hp: hp.Int("n", 1, 40), tmp_path, max_trials=25, sampler=sampler)
    tuner.search(verbose=0)
    values = [t.value for t in tuner.oracle.study.trials if t.state.name == "COMPLETE"]
    assert len(set(values)) == len(values) == 25


def test_a_search_resumes_from_random_search_and_switches_storage(tmp_path):
    class RandomTuner(keras_tuner.RandomSearch):
        def run_trial(self, trial, **settings):
            return quadratic_objective(trial.hyperparameters)

    RandomTuner(max_trials=5, seed=1, directory=tmp_path).search(verbose=0)
    for max_trials, storage in [(10, None), (15, f"sqlite:///{tmp_path}/study.db"), (20, None)]:
        tuner = create_tuner(quadratic_objective, tmp_path, max_trials=max_trials, storage=storage)
        tuner.search(verbose=0)
        assert [t.params for t in tuner.oracle.study.trials] == get_trial_values(tuner)
        assert len(get_trial_values(tuner)) == max_trials
    assert tuner.oracle.study.best_value < 0.01


def test_the_failure_that_ended_a_search_is_rerun_after_a_reload(tmp_path):
    def failing_objective(hp):
        raise keras_tuner.errors.FailedTrialError(hp.Float("x", -5, 5))

    with pytest.raises(RuntimeError, match="limit of 2"):
        create_tuner(failing_objective, tmp_path, max_consecutive_failed_trials=2).search(verbose=0)
    create_tuner(quadratic_objective, tmp_path, max_trials=2).search(verbose=0)
    states = [
        trial.state.name
        for trial in create_tuner(quadratic_objective, tmp_path).oracle.study.trials
    ]
    assert states == ["FAIL", "FAIL", "COMPLETE"]


def test_a_stale_reader_does_not_overwrite_newer_trials(tmp_path):
    create_tuner(quadratic_objective, tmp_path, max_trials=2).search(verbose=0)
    reader = create_tuner(quadratic_objective, tmp_path)
    create_tuner(quadratic_objective, tmp_path, max_trials=5).search(verbose=0)
    assert (
        len(reader.oracle.study.trials)
        == len(get_trial_values(create_tuner(quadratic_objective, tmp_path)))
        == 5
    )


def test_overwrite_preserves_a_named_study_and_its_direction(tmp_path):
    study_settings = {
        "storage": optuna.storages.InMemoryStorage(),
        "study_name": "s",
        "overwrite": True,
    }
    for _ in range(2):
        tuner = create_tuner(quadratic_objective, tmp_path, max_trials=4, **study_settings)
        tuner.search(verbose=0)
    assert (len(get_trial_values(tuner)), len(tuner.oracle.study.trials)) == (4, 8)
    maximized_objective = keras_tuner.Objective("score", "max")
    with pytest.raises(ValueError, match="needs direction maximize"):
        create_tuner(
            quadratic_objective, tmp_path, objective=maximized_objective, **study_settings
        ).search(verbose=0)


def test_an_index_parameter_lists_its_values_in_its_name(tmp_path):
    tuner = create_tuner(lambda hp: hp.Choice("rate", [0.1, 0.001, 0.01]), tmp_path, max_trials=3)
    tuner.search(verbose=0)
    best = tuner.oracle.study.best_trial
    assert best.params == {"rate (position in 0.001, 0.01, 0.1)": 0}
    assert best.user_attrs["hyperparameters"] == {"rate": 0.001}


def test_heart_hypermodel_applies_modified_space():
    hypermodel, hp = HeartHyperModel(), keras_tuner.HyperParameters()
    hypermodel.objective.space["units_1"] = optuna.distributions.IntDistribution(64, 192, step=64)
    hypermodel.objective.space["dropout"] = optuna.distributions.CategoricalDistribution([0, 0.5])
    hypermodel.build(hp)
    values = {hyperparameter.name: list(hyperparameter.values) for hyperparameter in hp.space}
    assert (values["units_1"], values["dropout"]) == ([64, 128, 192], [0, 0.5])


@pytest.mark.slow
def test_real_models_are_maximised_and_reloaded(tmp_path):
    def build_model(hp):
        model = keras.Sequential([keras.layers.Dense(1, "sigmoid")])
        optimizer = keras.optimizers.SGD(hp.Float("rate", 0.1, 3))
        model.compile(optimizer, "binary_crossentropy", metrics=["accuracy"], run_eagerly=True)
        return model

    x = np.random.default_rng(0).normal(size=(32, 2))
    y = (x[:, 0] > 0).astype(float)
    tuner = EvoTuner(
        build_model, keras_tuner.Objective("val_accuracy", "max"), 3, directory=tmp_path
    )
    tuner.search(x, y, validation_data=(x, y), epochs=2, verbose=0)
    assert tuner.oracle.study.direction.name == "MAXIMIZE"
    assert tuner.get_best_models()[0].evaluate(x, y, verbose=0)[1] == tuner.oracle.study.best_value


def test_unread_hyperparameters_cause_no_duplicate_networks(tmp_path):
    networks = []

    def network_objective(hp):
        widths = [hp.Int(f"units_{i}", 32, 512, step=32) for i in range(hp.Int("layers", 1, 4))]
        networks.append(tuple(widths))
        return len(widths) + abs(sum(widths) - 200) / 100

    create_tuner(network_objective, tmp_path, max_trials=40).search(verbose=0)
    assert len(set(networks)) >= 38
