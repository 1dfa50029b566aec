"""A PyTorch model of your own. Run this file, or give it to the command line:

evohpo study examples/tune_pytorch.py:objective --direction minimize --trials 20
"""

import optuna
import torch
from torch import nn

from evosampler import EvoSampler

x = torch.linspace(-3, 3, 200)[:, None]
y = torch.sin(2 * x)


def objective(trial):
    torch.manual_seed(0)
    width = trial.suggest_int("width", 4, 64, log=True)
    activation = getattr(nn, trial.suggest_categorical("activation", ["Tanh", "ReLU"]))
    model = nn.Sequential(nn.Linear(1, width), activation(), nn.Linear(width, 1))
    optimizer = torch.optim.Adam(model.parameters(), trial.suggest_float("rate", 1e-3, 1, log=True))
    for _ in range(150):
        optimizer.zero_grad()
        nn.functional.mse_loss(model(x[::2]), y[::2]).backward()
        optimizer.step()
    return nn.functional.mse_loss(model(x[1::2]), y[1::2]).item()


if __name__ == "__main__":
    study = optuna.create_study(sampler=EvoSampler(seed=0))
    study.optimize(objective, n_trials=12)
    print(study.best_params, study.best_value)
