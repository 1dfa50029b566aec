"""The tables of the quality benchmarks, and the peers' losses on a study's own splits.

The peers get the table as pandas reads it, with the study's columns.
"""

import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.impute import SimpleImputer
from sklearn.linear_model import ElasticNetCV, LogisticRegressionCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from evohpo.objectives.readers.text import normalize_column_name

CACHE = Path(__file__).with_name("results") / "table_peers"
TABLES = {
    **{n: {"task": "binary"} for n in ["phoneme", "churn", "german", "pima", "credit_a"]},
    **{n: {"task": "multiclass"} for n in ["vehicle", "segmentation", "yeast", "car_evaluation"]},
    **{n: {"task": "regression"} for n in ["503_wind", "547_no2", "197_cpu_act"]},
    "birthwt": {"target": "low", "drop": ["bwt"], "categorical": ["race"]},
    "ad_data": {"target": "Class", "positive": "Impaired"},
    "medpar": {"target": "died", "drop": ["los", "provnum"], "group": "none"},
}
COHORTS = {
    "whas500": {"target": "fstat", "time": "lenfol", "drop": ["los"]},
    "gbsg": {"target": "status", "time": "rfstime"},
    "pbc": {"target": "status", "time": "time", "positive": "2"},
    "rotterdam": {"target": "death", "time": "dtime", "drop": ["recur", "rtime"]},
    "mgus2": {"target": "death", "time": "futime", "drop": ["pstat", "ptime"]},
    "veteran": {"target": "status", "time": "time"},
}


def find_table(directory, name):
    return next(directory.resolve().rglob(f"{name}.*"))


def compute_test_loss(task, labels, outputs):
    loss = task.compute_losses(labels, outputs).mean()
    return float(loss**0.5 if task.loss_metric == "rmse" else loss)


def read_features(path, objective, name):
    frame = pd.read_csv(path, sep="\t" if ".tsv" in path.name else ",")
    codes = (TABLES | COHORTS)[name].get("categorical", [])
    return encode_features(frame.astype(dict.fromkeys(codes, str)), objective)


def encode_features(frame, objective):
    used = frame.rename(columns=normalize_column_name)[objective.dataset.schema.columns]
    features = pd.get_dummies(used, dtype=float)
    imputer = SimpleImputer(strategy="median", add_indicator=True)
    return imputer.fit(features.iloc[objective.development_indices]).transform(features)


def predict_outputs(model, rows):
    return model.predict_proba(rows) if hasattr(model, "classes_") else model.predict(rows)[:, None]


def predict_catboost(objective, features, seed):
    from catboost import CatBoostClassifier, CatBoostRegressor

    labels, outputs = objective.dataset.labels, []
    for training, held_out in objective.folds:
        model_class = CatBoostClassifier if objective.task.classes else CatBoostRegressor
        model = model_class(random_seed=seed, verbose=False, allow_writing_files=False)
        validation = features[held_out], labels[held_out]
        model.fit(
            features[training], labels[training], eval_set=validation, early_stopping_rounds=100
        )
        rows = features[objective.test_indices]
        outputs.append(
            model.predict_proba(rows) if objective.task.classes else model.predict(rows)[:, None]
        )
    return np.mean(outputs, axis=0)


def fit_and_predict(model, objective, features):
    rows = objective.development_indices
    model.fit(features[rows], objective.dataset.labels[rows])
    return predict_outputs(model, features[objective.test_indices])


def predict_realmlp(objective, features, seed):
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    model = RealMLP_TD_Regressor(random_state=seed)
    if objective.task.classes:  # Its authors' settings for the log-loss.
        model = RealMLP_TD_Classifier(
            random_state=seed, val_metric_name="cross_entropy", use_ls=False
        )
    return fit_and_predict(model, objective, features)


def predict_elastic_net(objective, features, seed):
    model = ElasticNetCV(l1_ratio=[0.1, 0.5, 1])
    if objective.task.classes:
        model = LogisticRegressionCV(
            Cs=np.logspace(-3, 2, 11),
            l1_ratios=[0, 0.5, 1],
            solver="saga",
            scoring="neg_log_loss",
            tol=1e-3,
            random_state=seed,
        )
    return fit_and_predict(make_pipeline(StandardScaler(), model), objective, features)


def predict_survival(model, objective, features, rows, test):
    from sksurv.util import Surv

    times, events = objective.dataset.labels[rows].T
    model.fit(features[rows], Surv.from_arrays(events == 1, times))
    curves = model.predict_survival_function(features[test], return_array=True)
    indices = np.searchsorted(model.unique_times_, objective.task.times, side="right")
    return 1 - np.pad(curves, [(0, 0), (1, 0)], constant_values=1)[:, indices]


def predict_tuned_survival(models, objective, features):
    """The one of `models` with the lowest integrated Brier score on the study's folds."""
    features = StandardScaler().fit(features[objective.development_indices]).transform(features)
    labels = objective.dataset.labels[np.concatenate([rows for _, rows in objective.folds])]

    def compute_loss(model):
        outputs = [predict_survival(model, objective, features, *fold) for fold in objective.folds]
        return compute_test_loss(objective.task, labels, np.concatenate(outputs))

    split = objective.development_indices, objective.test_indices
    return predict_survival(min(models, key=compute_loss), objective, features, *split)


def predict_cox(objective, features, seed):
    from sksurv.linear_model import CoxPHSurvivalAnalysis

    models = [CoxPHSurvivalAnalysis(alpha) for alpha in (1, 10, 30, 100, 300)]
    return predict_tuned_survival(models, objective, features)


def predict_forest(objective, features, seed):
    from sksurv.ensemble import RandomSurvivalForest

    model = RandomSurvivalForest(300, min_samples_leaf=10, random_state=seed)
    split = objective.development_indices, objective.test_indices
    return predict_survival(model, objective, features, *split)


TABLE_PEERS = {
    "CatBoost": predict_catboost,
    "RealMLP": predict_realmlp,
    "elastic net": predict_elastic_net,
}
COHORT_PEERS = {"Cox": predict_cox, "forest": predict_forest}


def measure_peer_losses(path, name, objective):
    """By peer, the loss on the test split of `objective`. It is cached."""
    seed, losses = objective.split_seed, {}
    labels = objective.dataset.labels[objective.test_indices]
    CACHE.mkdir(parents=True, exist_ok=True)
    for peer, predict in (COHORT_PEERS if name in COHORTS else TABLE_PEERS).items():
        cache_file = CACHE / f"{name}-{objective.dataset.summary.fingerprint}-{seed}-{peer}.json"
        if not cache_file.exists():
            with warnings.catch_warnings(action="ignore"):
                outputs = predict(objective, read_features(path, objective, name), seed)
            cache_file.write_text(json.dumps(compute_test_loss(objective.task, labels, outputs)))
        losses[peer] = json.loads(cache_file.read_text())
    return losses
