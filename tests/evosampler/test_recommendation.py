import numpy as np
import optuna
import pytest
from optuna.samplers import RandomSampler
from problems import grid_objective, mixed_objective, run_study, sphere_objective

from evosampler import EvoSampler, recommend_trial
from evosampler._core.reevaluation import rank_finalists


def get_true_value(params):
    return sum((value - 1) ** 2 for value in params.values())


@pytest.mark.parametrize("objective", [sphere_objective, mixed_objective, grid_objective])
@pytest.mark.parametrize("sampler_class", [EvoSampler, RandomSampler])
@pytest.mark.parametrize("trial_count", [1, 25, 90])
def test_a_deterministic_study_gives_its_best_trial(objective, sampler_class, trial_count):
    study = run_study(sampler_class(seed=0), objective, trial_count)
    recommendation = recommend_trial(study)
    assert recommendation.number == study.best_trial.number
    assert recommendation.estimated_value == study.best_value


@pytest.mark.parametrize("sign", [1, -1])
def test_under_noise_the_recommendation_is_better_and_its_interval_covers(sign):
    gains, is_covered = [], []
    for seed in range(12):
        rng = np.random.default_rng(seed)
        study = run_study(
            optuna.samplers.TPESampler(seed=seed),
            lambda trial, rng=rng: sign * (sphere_objective(trial) + rng.normal(0, 8)),
            80,
            direction="minimize" if sign > 0 else "maximize",
        )
        recommendation = recommend_trial(study)
        true_value = get_true_value(recommendation.params)
        gains.append(get_true_value(study.best_params) - true_value)
        low, high = recommendation.credible_interval
        is_covered.append(low <= sign * true_value <= high)
    assert np.mean(gains) > 0.5
    assert sum(is_covered) >= 10


@pytest.mark.parametrize("sampler_class", [EvoSampler, RandomSampler])
@pytest.mark.parametrize("seed", range(4))
def test_ruggedness_is_not_taken_for_noise(sampler_class, seed):
    def rastrigin(trial):
        point = np.array([trial.suggest_float(name, -5.12, 5.12) for name in "xy"])
        return np.sum(point**2 - 10 * np.cos(2 * np.pi * point))

    study = run_study(sampler_class(seed=seed), rastrigin, 60)
    assert recommend_trial(study).number == study.best_trial.number


def test_only_a_feasible_trial_is_recommended():
    sampler = EvoSampler(seed=0, constraints_func=lambda trial: [trial.params["x0"]])
    assert recommend_trial(run_study(sampler, sphere_objective, 30)).params["x0"] <= 0


def test_a_study_without_a_single_answer_says_so():
    with pytest.raises(ValueError, match="no trial"):
        recommend_trial(optuna.create_study())
    with pytest.raises(ValueError, match="Pareto"):
        recommend_trial(optuna.create_study(directions=["minimize"] * 2))


def test_the_winner_of_equal_finalists_is_estimated_without_bias():
    draws = np.random.default_rng(0).normal(size=(1500, 3, 5))
    winners = [rank_finalists(dict.fromkeys(range(3), 0), dict(enumerate(d)))[0] for d in draws]
    assert abs(np.mean([winner.loss for winner in winners])) < 0.05
    coverage = np.mean([low < 0 < high for _, _, (low, high) in winners])
    assert coverage == pytest.approx(0.95, abs=0.02)
