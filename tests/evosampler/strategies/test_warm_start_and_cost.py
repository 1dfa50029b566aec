import pickle

import numpy as np
import optuna
import pytest
from problems import count_unique_params, run_study, sphere_objective

from evosampler import EvoSampler


def run_old_study(objective, **settings):
    return run_study(optuna.samplers.TPESampler(seed=0), objective, 60, **settings)


def get_median_best(trial_count, **settings):
    samplers = [EvoSampler(seed=seed, **settings) for seed in range(7)]
    return np.median([run_study(s, sphere_objective, trial_count).best_value for s in samplers])


def test_warm_start_transfers_across_scale_direction_and_space():
    def old_objective(trial):
        first, second = trial.suggest_float("x0", -9, 9), trial.suggest_int("x1", -3, 3)
        third, other = trial.suggest_categorical("x2", [-4, 1, 4]), trial.suggest_float("y", 0, 1)
        return 500 - 7 * ((first - 1) ** 2 + (second - 1) ** 2 + (third - 1) ** 2 + other)

    # A grid, since how near TPE comes to the optimum depends on Optuna's version.
    grid = {"x0": [-8, -3, 1.2, 5], "x1": [-2, 1, 3], "x2": [-4, 1, 4], "y": [0.2, 0.8]}
    sampler = optuna.samplers.GridSampler(grid, seed=0)
    old_study = run_study(sampler, old_objective, 72, direction="maximize")
    assert get_median_best(6, warm_start=[old_study]) < get_median_best(6) / 3


@pytest.mark.slow
def test_misleading_warm_start_has_bounded_regret():
    old_study = run_old_study(lambda trial: -sphere_objective(trial))
    assert get_median_best(30, warm_start=old_study) < max(get_median_best(25), 0.02)


def test_warm_start_params_run_first_once_and_within_bounds():
    known = [{"x0": 0.1, "x1": 99, "x2": 0.3, "other": 1}, {"x0": 0.7}, {"x0": 0.7}]
    study = run_study(EvoSampler(seed=0, warm_start=known), sphere_objective, 5)
    first, second, *_ = (trial.params for trial in study.trials)
    assert (first["x0"], first["x2"], second["x0"]) == (0.1, 0.3, 0.7)
    assert 4.99 < first["x1"] < 5
    assert count_unique_params(study.trials) == 5


def test_warm_start_resume_is_independent_of_source_study_changes():
    old_study = run_old_study(sphere_objective)
    sampler = EvoSampler(seed=0, warm_start=[old_study, old_study])
    pickled = pickle.dumps(sampler)
    expected = run_study(sampler, sphere_objective, 12).trials
    old_study.optimize(sphere_objective, 5)
    resumed = optuna.create_study(sampler=pickle.loads(pickled))
    resumed.add_trials(expected[:7])
    resumed.optimize(sphere_objective, 5)
    assert [t.params for t in resumed.trials] == [t.params for t in expected]
    assert b"evosampler._" not in pickled


@pytest.mark.parametrize(
    "settings",
    [{"warm_start": ["name"]}, {"warm_start": optuna.create_study()}, {"cost_budget": 0}],
)
def test_invalid_argument_is_named_in_error(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        EvoSampler(**settings)


def test_cost_budget_prefers_low_cost_trials_and_stops_study():
    def objective(trial):
        trial.set_user_attr("cost", trial.suggest_float("size", 1, 100, log=True))
        return sphere_objective(trial)

    def run_costs(trial_count, **settings):
        studies = [
            run_study(EvoSampler(seed=seed, **settings), objective, trial_count)
            for seed in range(6)
        ]
        return [[trial.user_attrs["cost"] for trial in study.trials] for study in studies]

    aware = run_costs(1000, cost_budget=250)
    assert all(240 < sum(costs) < 253 for costs in aware)
    # The cost model needs a few trials to learn which parameter sets the cost.
    aware_costs = np.concatenate([costs[5:16] for costs in aware])
    assert aware_costs.mean() < 0.6 * np.mean(np.array(run_costs(16))[:, 5:])
