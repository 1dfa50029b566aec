"""Minimize a beam's weight and maximize its stiffness under a stress constraint. Needs Optuna 5."""

import optuna

from evosampler import EvoSampler


def objective(trial):
    width = trial.suggest_float("width", 1, 10)
    height = trial.suggest_float("height", 1, 10)
    stress = 600 / (width * height**2)
    trial.set_constraint("stress", stress - 20)
    return width * height, width * height**3


study = optuna.create_study(directions=["minimize", "maximize"], sampler=EvoSampler(seed=0))
study.optimize(objective, n_trials=40)
print("The lightest weight on the front:", min(trial.values[0] for trial in study.best_trials))
