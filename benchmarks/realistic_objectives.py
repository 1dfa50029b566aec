"""Ordinary Optuna objectives under each sampler and TPE: the best loss, and the failed trials.

Several ranges end on a value that the library rejects, as users' ranges often do.
"""

import argparse
import warnings

import lightgbm
import numpy as np
import optuna
import torch
import xgboost
from sklearn import datasets, metrics
from sklearn.decomposition import PCA
from sklearn.ensemble import GradientBoostingRegressor, RandomForestClassifier
from sklearn.feature_selection import SelectPercentile
from sklearn.linear_model import ElasticNet, LogisticRegression
from sklearn.model_selection import train_test_split
from sklearn.neighbors import KNeighborsRegressor
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import NuSVR
from threadpoolctl import threadpool_limits

from evohpo.cli.common import registry

SAMPLERS = ["evo", "es-11", "es-nm", "ga", "ga-levelwise", "tpe"]


def split_dataset(load):
    features, targets = load(return_X_y=True)
    features = StandardScaler().fit_transform(features)
    return train_test_split(features[:600], targets[:600], test_size=0.4, random_state=0)


CANCER, DIGITS, DIABETES = map(
    split_dataset, [datasets.load_breast_cancer, datasets.load_digits, datasets.load_diabetes]
)


def score_model(model, data):
    training, held_out, training_targets, targets = data
    model.fit(training, training_targets)
    if data is DIABETES:
        return metrics.root_mean_squared_error(targets, model.predict(held_out))
    return metrics.log_loss(targets, model.predict_proba(held_out))


def lightgbm_classifier(trial):
    model = lightgbm.LGBMClassifier(
        n_estimators=40,
        num_leaves=trial.suggest_categorical("num_leaves", [4, 8, 16, 32, 64]),
        learning_rate=trial.suggest_float("learning_rate", 0.01, 1, log=True),
        feature_fraction=trial.suggest_float("feature_fraction", 0, 1),
        min_child_samples=trial.suggest_int("min_child_samples", 2, 100),
        verbose=-1,
        n_jobs=1,
    )
    return score_model(model, CANCER)


def lightgbm_dart(trial):
    boosting_type = trial.suggest_categorical("boosting_type", ["gbdt", "dart"])
    model = lightgbm.LGBMRegressor(
        boosting_type=boosting_type,
        n_estimators=40,
        drop_rate=trial.suggest_float("drop_rate", 0, 1) if boosting_type == "dart" else 0,
        learning_rate=trial.suggest_float("learning_rate", 0, 0.5),
        subsample=trial.suggest_float("subsample", 0, 1),
        subsample_freq=1,
        reg_lambda=trial.suggest_float("reg_lambda", 1e-8, 100, log=True),
        verbose=-1,
        n_jobs=1,
    )
    return score_model(model, DIABETES)


def suggest_xgboost_params(trial):
    return {
        "n_estimators": 30,
        "max_depth": trial.suggest_int("max_depth", 1, 9),
        "learning_rate": trial.suggest_float("learning_rate", 1e-3, 1, log=True),
        "subsample": trial.suggest_float("subsample", 0, 1),
        "colsample_bytree": trial.suggest_float("colsample_bytree", 0, 1),
        "min_child_weight": trial.suggest_float("min_child_weight", 0, 20),
        "n_jobs": 1,
    }


def xgboost_classifier(trial):
    return score_model(xgboost.XGBClassifier(**suggest_xgboost_params(trial)), CANCER)


def xgboost_regressor(trial):
    return score_model(xgboost.XGBRegressor(**suggest_xgboost_params(trial)), DIABETES)


def random_forest(trial):
    model = RandomForestClassifier(
        15,
        max_depth=trial.suggest_categorical("max_depth", [None, 2, 4, 8]),
        max_features=trial.suggest_float("max_features", 0, 1),
        min_samples_leaf=trial.suggest_float("min_samples_leaf", 0, 0.5),
        random_state=trial.suggest_int("random_state", 0, 2**32 - 1),
    )
    return score_model(model, CANCER)


def gradient_boosting(trial):
    model = GradientBoostingRegressor(
        loss="huber",
        n_estimators=20,
        alpha=trial.suggest_float("alpha", 0, 1),
        learning_rate=trial.suggest_float("learning_rate", 0.01, 1, log=True),
        max_depth=trial.suggest_int("max_depth", 1, 4),
        random_state=0,
    )
    return score_model(model, DIABETES)


def pca_pipeline(trial):
    model = make_pipeline(
        PCA(trial.suggest_float("variance", 0, 1)),
        LogisticRegression(C=trial.suggest_float("C", 1e-4, 1e4, log=True)),
    )
    return score_model(model, DIGITS)


def selection_pipeline(trial):
    model = make_pipeline(
        SelectPercentile(percentile=trial.suggest_float("percentile", 0, 100)),
        KNeighborsRegressor(
            trial.suggest_int("n_neighbors", 1, 100, log=True),
            weights=trial.suggest_categorical("weights", ["uniform", "distance"]),
        ),
    )
    return score_model(model, DIABETES)


def linear_or_svm(trial):
    if trial.suggest_categorical("model", ["linear", "svm"]) == "linear":
        alpha = trial.suggest_float("alpha", 1e-4, 100, log=True)
        return score_model(ElasticNet(alpha, l1_ratio=trial.suggest_float("l1", 0, 1)), DIABETES)
    model = NuSVR(
        nu=trial.suggest_float("nu", 0, 1),
        C=trial.suggest_float("C", 0.1, 1000, log=True),
        gamma=trial.suggest_float("gamma", 1e-4, 1, log=True),
    )
    return score_model(model, DIABETES)


def scikit_learn_mlp(trial):
    model = MLPClassifier(
        trial.suggest_categorical("layers", [(16,), (64,), (32, 32)]),
        learning_rate_init=trial.suggest_float("learning_rate", 1e-4, 1, log=True),
        beta_1=trial.suggest_float("beta_1", 0.8, 1),
        beta_2=trial.suggest_float("beta_2", 0.9, 1),
        max_iter=15,
        random_state=0,
    )
    return score_model(model, DIGITS)


def train_torch_network(trial, build_optimizer):
    torch.manual_seed(0)
    training, held_out, training_targets, targets = map(torch.as_tensor, DIGITS)
    width = trial.suggest_categorical("width", [8, 16, 32, 64, 128])
    network = torch.nn.Sequential(
        torch.nn.Linear(64, width),
        torch.nn.ReLU(),
        torch.nn.Dropout(trial.suggest_float("dropout", 0, 1)),
        torch.nn.Linear(width, 10),
    )
    optimizer = build_optimizer(network.parameters(), trial.suggest_float("lr", 1e-4, 3, log=True))
    for _ in range(25):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(network(training.float()), training_targets).backward()
        optimizer.step()
    return torch.nn.functional.cross_entropy(network.eval()(held_out.float()), targets).item()


def torch_adam(trial):
    betas = trial.suggest_float("beta1", 0.8, 1), trial.suggest_float("beta2", 0.9, 1)
    return train_torch_network(trial, lambda weights, lr: torch.optim.Adam(weights, lr, betas))


def torch_nesterov(trial):
    options = {"momentum": trial.suggest_float("momentum", 0, 1), "nesterov": True}
    return train_torch_network(trial, lambda weights, lr: torch.optim.SGD(weights, lr, **options))


OBJECTIVES = [
    lightgbm_classifier,
    lightgbm_dart,
    xgboost_classifier,
    xgboost_regressor,
    random_forest,
    gradient_boosting,
    pca_pipeline,
    selection_pipeline,
    linear_or_svm,
    scikit_learn_mlp,
    torch_adam,
    torch_nesterov,
]


def measure_sampler(name, objective, seed_count, trial_count):
    best_values, failure_count = [], 0
    for seed in range(seed_count):
        sampler = registry.load_sampler_class(name)(seed=seed)
        study = optuna.create_study(sampler=sampler)
        study.optimize(objective, trial_count, catch=Exception)
        best_values.append(study.best_value)
        failure_count += sum(trial.state.name == "FAIL" for trial in study.trials)
    return f"{np.median(best_values):.4g} ({failure_count})"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--trials", type=int, default=40)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    warnings.simplefilter("ignore")
    print("| Objective |", " | ".join(SAMPLERS), "|")
    with threadpool_limits(1):
        for function in OBJECTIVES:
            cells = [
                measure_sampler(n, function, arguments.seeds, arguments.trials) for n in SAMPLERS
            ]
            print(f"| `{function.__name__}` |", " | ".join(cells), "|", flush=True)
