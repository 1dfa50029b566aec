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
def test_deterministic_study_recommends_best_trial(objective, sampler_class, trial_count):
    study = run_study(sampler_class(seed=0), objective, trial_count)
    recommendation = recommend_trial(study)
    assert recommendation.number == study.best_trial.number
    assert recommendation.estimated_value == study.best_value


@pytest.mark.slow
@pytest.mark.parametrize("sign", [1, -1])
def test_noisy_recommendation_outperforms_best_trial_and_interval_has_coverage(sign):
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
def test_multimodality_is_not_treated_as_noise(sampler_class, seed):
    def rastrigin(trial):
        point = np.array([trial.suggest_float(name, -5.12, 5.12) for name in "xy"])
        return np.sum(point**2 - 10 * np.cos(2 * np.pi * point))

    study = run_study(sampler_class(seed=seed), rastrigin, 60)
    assert recommend_trial(study).number == study.best_trial.number


def test_only_a_feasible_trial_is_recommended():
    sampler = EvoSampler(seed=0, constraints_func=lambda trial: [trial.params["x0"]])
    assert recommend_trial(run_study(sampler, sphere_objective, 30)).params["x0"] <= 0


def test_empty_or_multi_objective_study_raises_value_error():
    with pytest.raises(ValueError, match="no trial"):
        recommend_trial(optuna.create_study())
    with pytest.raises(ValueError, match="Pareto"):
        recommend_trial(optuna.create_study(directions=["minimize"] * 2))


def test_selection_among_equal_candidates_has_unbiased_estimate():
    draws = np.random.default_rng(0).normal(size=(1500, 3, 5))
    winners = [rank_finalists(dict.fromkeys(range(3), 0), dict(enumerate(d)))[0] for d in draws]
    assert abs(np.mean([winner.loss for winner in winners])) < 0.05
    coverage = np.mean([low < 0 < high for _, _, (low, high) in winners])
    assert coverage == pytest.approx(0.95, abs=0.02)
