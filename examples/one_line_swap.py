"""An ordinary Optuna script. Only the sampler is new."""

import optuna

from evosampler import EvoSampler


def objective(trial):
    x = trial.suggest_float("x", -10, 10)
    y = trial.suggest_int("y", -10, 10)
    return (x - 2) ** 2 + abs(y + 3)


study = optuna.create_study(sampler=EvoSampler(seed=0))
study.optimize(objective, n_trials=30)
print(study.best_params, study.best_value)
