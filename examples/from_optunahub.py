"""Loading the samplers as an OptunaHub package. Needs optunahub."""

from pathlib import Path

import optuna
import optunahub

registry = Path(__file__).with_name("hub")
package = optunahub.load_local_module("samplers/evohpo_samplers", registry_root=str(registry))
study = optuna.create_study(sampler=package.EvoSampler(seed=0))
study.optimize(lambda trial: (trial.suggest_float("x", -5, 5) - 2) ** 2, n_trials=15)
print(study.best_params, study.best_value)
