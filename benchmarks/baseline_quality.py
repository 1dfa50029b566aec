"""The stronger baseline's test loss over that of bagged CatBoost or a cross-validated linear model.

The reference models get the same test split and folds, and the table as pandas reads it.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from scipy.stats import gmean
from sklearn.linear_model import LogisticRegressionCV, RidgeCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from table_quality import TASKS

from evohpo.objectives.evaluation import create_task
from evohpo.objectives.evaluation.baselines import BaselineSetup
from evohpo.objectives.evaluation.table_baselines import fit_table_baselines
from evohpo.objectives.evaluation.table_splits import split_table
from evohpo.objectives.readers.table_dataset import load_table

CACHE = Path(__file__).with_name("results") / "baseline_peers"


def compute_test_loss(task, labels, outputs):
    loss = task.compute_losses(labels, outputs).mean()
    return float(loss**0.5 if task.loss_metric == "rmse" else loss)


def measure_reference_losses(path, labels, task, splits, seed):
    class_count = len(task.classes)
    features = pd.read_csv(path, sep="\t").drop(columns="target").to_numpy()

    def predict(model):
        rows = features[splits.test]
        return model.predict_proba(rows) if class_count else model.predict(rows)[:, None]

    bagged = []
    for training, held_out in splits.folds:
        model_class = CatBoostClassifier if class_count else CatBoostRegressor
        model = model_class(random_seed=seed, verbose=False, allow_writing_files=False)
        validation = features[held_out], labels[held_out]
        model.fit(
            features[training], labels[training], eval_set=validation, early_stopping_rounds=100
        )
        bagged.append(predict(model))
    linear = RidgeCV(np.logspace(-3, 4, 15))
    if class_count:
        linear = LogisticRegressionCV(Cs=15, scoring="neg_log_loss", max_iter=1000)
    with warnings.catch_warnings(action="ignore"):
        pipeline = make_pipeline(StandardScaler(), linear)
        pipeline.fit(features[splits.development], labels[splits.development])
    outputs = {"CatBoost": np.mean(bagged, axis=0), "linear": predict(pipeline)}
    return {name: compute_test_loss(task, labels[splits.test], o) for name, o in outputs.items()}


def measure_ratio(path, name, seed):
    table = load_table(path, task=TASKS[name])
    splits, task = split_table(table, seed), create_task(table.summary.task, table.summary.classes)
    cache_file = CACHE / f"{name}-{table.summary.group_count}-{seed}.json"
    if not cache_file.exists():
        CACHE.mkdir(parents=True, exist_ok=True)
        cache_file.write_text(
            json.dumps(measure_reference_losses(path, table.labels, task, splits, seed))
        )
    reference_losses, start = json.loads(cache_file.read_text()), time.perf_counter()
    rule = task.parse_threshold_rule(None, is_tuned=True)
    setup = BaselineSetup(task, table.labels, splits.trial_folds, splits.test, rule)
    losses = {
        name: compute_test_loss(task, table.labels[splits.test], baseline.outputs)
        for name, baseline in fit_table_baselines(table, setup, seed).items()
    }
    ratio = min(losses.values()) / min(reference_losses.values())
    formatted_losses = ", ".join(
        f"{model} {loss:.4f}" for model, loss in (losses | reference_losses).items()
    )
    print(
        f"{name:15}{ratio:.3f} in {time.perf_counter() - start:2.0f} s: {formatted_losses}",
        flush=True,
    )
    return ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="It has NAME.tsv.gz for each table.")
    parser.add_argument("names", nargs="*", default=list(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    ratios = [
        measure_ratio(arguments.directory / f"{name}.tsv.gz", name, arguments.seed)
        for name in arguments.names
    ]
    print(f"geometric mean {gmean(ratios):.3f}, highest {max(ratios):.3f}")
