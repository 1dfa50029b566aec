"""A conditional space, with poor trials pruned early."""

import optuna
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

from evosampler import EvoSampler

images, digits = load_digits(return_X_y=True)
x_train, x_valid, y_train, y_valid = train_test_split(images / 16, digits, random_state=0)


def objective(trial):
    penalty = trial.suggest_categorical("penalty", ["l2", "elasticnet"])
    l1_ratio = trial.suggest_float("l1_ratio", 0, 1) if penalty == "elasticnet" else 0
    alpha = trial.suggest_float("alpha", 1e-6, 1, log=True)
    model = SGDClassifier(penalty=penalty, l1_ratio=l1_ratio, alpha=alpha, random_state=0)
    for epoch in range(6):
        accuracy = model.partial_fit(x_train, y_train, classes=range(10)).score(x_valid, y_valid)
        trial.report(accuracy, epoch)
        if trial.should_prune():
            raise optuna.TrialPruned
    return accuracy


study = optuna.create_study(direction="maximize", sampler=EvoSampler(seed=0))
study.optimize(objective, n_trials=20)
print(study.best_params, study.best_value)
