import numpy as np
import optuna
import pytest
from problems import (
    count_unique_params,
    grid_objective,
    mixed_objective,
    run_study,
    sphere_objective,
    tree_objective,
)


@pytest.mark.parametrize("sign", [1, -1])
def test_every_parameter_type_improves_in_either_direction(sampler, sign):
    direction = "minimize" if sign > 0 else "maximize"
    study = run_study(
        sampler(seed=0), lambda t: sign * mixed_objective(t), 200, direction=direction
    )
    values = [sign * trial.value for trial in study.trials]
    assert np.median(values[-50:]) < np.median(values[:5]) or min(values) < 0.5
    assert min(values) < 1.5
    for trial in study.trials:
        optuna.trial.create_trial(params=trial.params, distributions=trial.distributions, value=0)


def test_outperforms_random_search(sampler):
    def get_median_best(sampler_class):
        return np.median(
            [
                run_study(sampler_class(seed=seed), sphere_objective, 150).best_value
                for seed in range(5)
            ]
        )

    assert get_median_best(sampler) < get_median_best(optuna.samplers.RandomSampler) / 2


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("objective", "size"), [(grid_objective, 48), (tree_objective, 18)])
def test_a_small_space_is_exhausted_before_any_duplicate(sampler, objective, size, seed):
    study = run_study(sampler(seed=seed), objective, size + 3)
    assert count_unique_params(study.trials[:size]) == size
    assert len(study.trials) == size + 3


def test_failed_configurations_are_not_repeated(sampler):
    study = run_study(sampler(seed=0), lambda trial: 1 / (grid_objective(trial) // 2), 48)
    assert any(trial.state.name == "FAIL" for trial in study.trials)
    assert count_unique_params(study.trials) == 48


def test_a_continuous_parent_is_never_duplicated(sampler):
    study = run_study(
        sampler(seed=0), lambda trial: trial.suggest_float("x", 1e-3, 7, log=True), 80
    )
    values = np.sort([trial.value for trial in study.trials])
    assert (np.diff(values) > 1e-14 * values[1:]).all()


@pytest.mark.parametrize(("low", "high", "target"), [(2, 4, 3), (-50, 50, 30), (20, 30, 27)])
def test_search_adapts_to_changed_range(sampler, low, high, target):
    study = run_study(sampler(seed=0), lambda t: 100 + t.suggest_float("x", 0, 10), 20)
    study.optimize(lambda t: abs(t.suggest_float("x", low, high) - target), n_trials=120)
    assert all(low <= trial.params["x"] <= high for trial in study.trials[20:])
    assert study.best_value < 0.02 * (high - low)


def test_a_range_may_depend_on_another_parameter(sampler):
    def objective(trial):
        low = trial.suggest_int("low", 0, 30)
        return abs(low - 10) + abs(trial.suggest_int("high", low, 40) - 15)

    study = run_study(sampler(seed=0), objective, 120)
    assert all(trial.params["low"] <= trial.params["high"] for trial in study.trials)
    assert study.best_value <= 2
    # Once `low` is sampled, every valid `high` may already have been tried with it.
    assert count_unique_params(study.trials) >= 105


def test_an_added_parameter_allows_earlier_values_again(sampler):
    study = run_study(sampler(seed=0), lambda t: 9 + t.suggest_categorical("c", [2, 0, 1]), 3)
    study.optimize(
        lambda t: t.suggest_categorical("c", [2, 0, 1]) + sphere_objective(t) / 100, n_trials=60
    )
    assert study.best_params["c"] == 0


def test_an_early_failure_does_not_exclude_its_branch(sampler):
    def failing_objective(trial):
        trial.suggest_categorical("kind", ["plain", "linear", "deep"])
        raise ArithmeticError

    study = run_study(sampler(seed=0), failing_objective, 3)
    study.optimize(tree_objective, n_trials=25)
    assert count_unique_params(study.trials[3:]) >= 17


def test_partial_fixed_sampler_causes_no_duplicates(sampler):
    study = run_study(
        optuna.samplers.PartialFixedSampler({"c": "a"}, sampler(seed=0)), grid_objective, 16
    )
    assert count_unique_params(study.trials) == 16


@pytest.mark.parametrize("seed", [-1, 1.5, "3"])
def test_an_invalid_seed_is_rejected(sampler, seed):
    with pytest.raises(ValueError, match="seed"):
        sampler(seed=seed)
