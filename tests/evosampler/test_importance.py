import numpy as np
import optuna
import pytest
from problems import mixed_objective, run_study

from evosampler import EvoSampler, SurrogateImportanceEvaluator
from evosampler._importance import estimate_importances


def run_weighted_study(parameter_count, seed):
    weights = [100, 10, 1, *[0] * (parameter_count - 3)]

    def objective(trial):
        return sum(
            w * (trial.suggest_float(f"p{i}_", -1, 1) - 0.3) ** 2 for i, w in enumerate(weights)
        )

    return run_study(EvoSampler(seed=seed), objective, 60)


@pytest.mark.slow
@pytest.mark.parametrize("parameter_count", [5, 30])
def test_the_dominant_parameter_ranks_first_after_evolution(parameter_count):
    evaluator = SurrogateImportanceEvaluator()
    leaders = [
        next(
            iter(
                optuna.importance.get_param_importances(
                    run_weighted_study(parameter_count, seed), evaluator=evaluator
                )
            )
        )
        for seed in range(20)
    ]
    assert leaders.count("p0_") >= 19


def test_importance_is_unreliable_for_few_or_random_results():
    def is_reliable(objective, trial_count):
        trials = run_study(EvoSampler(seed=0), objective, trial_count).trials
        return estimate_importances(trials, lambda trial: trial.value).is_reliable

    rng = np.random.default_rng(0)
    assert is_reliable(mixed_objective, 50)
    assert not is_reliable(mixed_objective, 4)
    assert not is_reliable(lambda trial: 0 * mixed_objective(trial) + rng.normal(), 50)
