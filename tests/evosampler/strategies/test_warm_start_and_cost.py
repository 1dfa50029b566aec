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


def test_an_old_study_with_another_scale_direction_and_space_helps():
    def old_objective(trial):
        first, second = trial.suggest_float("x0", -9, 9), trial.suggest_int("x1", -3, 3)
        third, other = trial.suggest_categorical("x2", [-4, 1, 4]), trial.suggest_float("y", 0, 1)
        return 500 - 7 * ((first - 1) ** 2 + (second - 1) ** 2 + (third - 1) ** 2 + other)

    old_study = run_old_study(old_objective, direction="maximize")
    assert get_median_best(6, warm_start=[old_study]) < get_median_best(6) / 3


def test_a_misleading_study_costs_little():
    old_study = run_old_study(lambda trial: -sphere_objective(trial))
    assert get_median_best(30, warm_start=old_study) < max(get_median_best(25), 0.02)


def test_dictionaries_are_tried_first_within_the_ranges_and_only_once():
    known = [{"x0": 0.1, "x1": 99, "x2": 0.3, "other": 1}, {"x0": 0.7}, {"x0": 0.7}]
    study = run_study(EvoSampler(seed=0, warm_start=known), sphere_objective, 5)
    first, second, *_ = (trial.params for trial in study.trials)
    assert (first["x0"], first["x2"], second["x0"]) == (0.1, 0.3, 0.7)
    assert 4.99 < first["x1"] < 5
    assert count_unique_params(study.trials) == 5


def test_a_warm_study_resumes_exactly_whatever_the_old_one_does_later():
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
def test_a_bad_argument_is_named(settings):
    with pytest.raises((TypeError, ValueError), match=next(iter(settings))):
        EvoSampler(**settings)


def test_a_cost_budget_buys_cheap_trials_and_ends_the_study():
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
    assert aware_costs.mean() < np.mean(np.array(run_costs(16))[:, 5:]) / 2
