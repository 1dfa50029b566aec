"""Evolution that starts from the trials of an older study."""

import optuna

from evosampler import EvoSampler


def objective(trial):
    return sum((trial.suggest_float(name, -5, 5) - 3) ** 2 for name in "xyz")


previous_study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
previous_study.optimize(objective, n_trials=30)

study = optuna.create_study(sampler=EvoSampler(seed=0, warm_start=[previous_study]))
study.optimize(objective, n_trials=15)
print("From", previous_study.best_value, "to", study.best_value)
