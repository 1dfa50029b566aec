"""The true score of the recommended trial on the noisy scikit-learn tasks, and its interval."""

import argparse
import warnings
from types import SimpleNamespace

import numpy as np
import optuna
from tasks import generate_scikit_learn_tasks

from evosampler import EvoSampler, recommend_trial

TRIAL_COUNT, REPEAT_COUNT = 100, 12
SAMPLERS = {"tpe": optuna.samplers.TPESampler, "evo": EvoSampler}


def estimate_true_score(task, params):
    """The mean over folds that no trial has used."""

    def evaluate_params(number):
        trial = optuna.trial.FixedTrial(params, number)
        trial.study = SimpleNamespace(user_attrs={"seed": 10**6})
        return task.objective(trial)

    return np.mean(list(map(evaluate_params, range(REPEAT_COUNT))))


def measure_study(task, sampler_class, seed):
    study = optuna.create_study(sampler=sampler_class(seed=seed))
    study.set_user_attr("seed", seed)
    study.optimize(task.objective, TRIAL_COUNT)
    recommendation = recommend_trial(study)
    scores = [estimate_true_score(task, p) for p in (study.best_params, recommendation.params)]
    low, high = recommendation.credible_interval
    return [*np.log10(scores), low <= scores[1] <= high]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    seeds = range(100, 100 + parser.parse_args().seeds)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")  # scikit-learn warns of each fit that does not converge.
    tasks = list(generate_scikit_learn_tasks())
    for name, sampler_class in SAMPLERS.items():
        best, recommended, coverage = np.mean(
            [measure_study(task, sampler_class, seed) for task in tasks for seed in seeds], axis=0
        )
        print(
            f"{name}: best_trial {best:.3f}, recommended {recommended:.3f}, coverage {coverage:.2f}"
        )
