"""A PyTorch training with checkpoints, as an objective for `evohpo compare --trainings`."""

import tempfile
from pathlib import Path

import optuna
import torch
from sklearn.datasets import load_digits
from torch import nn

from evosampler import get_resumed_trial

EPOCH_COUNT, TRAINING_COUNT = 30, 1000
ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh, "gelu": nn.GELU}

torch.set_num_threads(1)
checkpoint_directory = tempfile.TemporaryDirectory()
digits = load_digits()
images, labels = torch.tensor(digits.data / 16).float(), torch.tensor(digits.target)


def objective(trial):
    torch.manual_seed(0)
    width = trial.suggest_int("width", 8, 256, log=True)
    activation = ACTIVATIONS[trial.suggest_categorical("activation", list(ACTIVATIONS))]
    dropout = trial.suggest_float("dropout", 0, 0.8)
    model = nn.Sequential(
        nn.Linear(64, width), activation(), nn.Dropout(dropout), nn.Linear(width, 10)
    )
    optimizer = torch.optim.SGD(
        model.parameters(),
        lr=trial.suggest_float("lr", 1e-4, 3, log=True),
        momentum=trial.suggest_float("momentum", 0, 0.99),
        weight_decay=trial.suggest_float("weight_decay", 1e-7, 0.1, log=True),
    )
    batch_size = trial.suggest_int("batch_size", 32, 512, log=True)
    last_epoch = 0
    if resumed := get_resumed_trial(trial):
        state, last_epoch = torch.load(resumed.user_attrs["checkpoint"]), resumed.last_step
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
    for epoch in range(last_epoch + 1, EPOCH_COUNT + 1):
        torch.manual_seed(epoch)
        model.train()
        for rows in torch.randperm(TRAINING_COUNT).split(batch_size):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(images[rows]), labels[rows]).backward()
            optimizer.step()
        logits = model.eval()(images[TRAINING_COUNT:])
        loss = nn.functional.cross_entropy(logits, labels[TRAINING_COUNT:]).item()
        trial.report(loss, epoch)
        if epoch < EPOCH_COUNT and trial.should_prune():
            path = Path(checkpoint_directory.name, f"{trial.study.study_name}-{trial.number}.pt")
            torch.save({"model": model.state_dict(), "optimizer": optimizer.state_dict()}, path)
            trial.set_user_attr("checkpoint", str(path))
            raise optuna.TrialPruned
    return loss
