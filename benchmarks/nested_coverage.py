"""Whether nested validation's scores are unbiased for the saved model's, and intervals cover."""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import optuna
import pandas as pd

from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.tabular.prediction import load_predictor
from evosampler import EvoSampler

ROW_COUNT, POPULATION_SIZE, TRIAL_COUNT = 200, 20_000, 3
COEFFICIENTS = np.array([0.9, -0.6, 0.4, 0, 0, 0, 0, 0])


def simulate_cohort(row_count, rng):
    features = rng.normal(size=(row_count, len(COEFFICIENTS))).round(3)
    is_event = rng.logistic(size=row_count) < features @ COEFFICIENTS - 1
    return pd.DataFrame(features).add_prefix("x").assign(target=1 * is_event)


def fit_model(objective, directory):
    study = optuna.create_study(sampler=EvoSampler(seed=objective.split_seed))
    study.optimize(objective, TRIAL_COUNT)
    return objective.fit_final(study.best_params, Path(directory))


def compute_scores(task, labels, predicted):
    return task.compute_metrics(labels, predicted, np.arange(len(labels)))


def simulate_study(seed):
    """Return the nested estimates, and the saved model's scores on the population."""
    rng = np.random.default_rng(seed)
    objective = HeartObjective(data=simulate_cohort(ROW_COUNT, rng), outer_folds=5, split_seed=seed)
    task, population = objective.task, simulate_cohort(POPULATION_SIZE, rng)
    with TemporaryDirectory() as directory:
        folds = map(objective.select_outer_fold, objective.plan.outer_folds)
        results = [fold.test(fit_model(fold, directory)) for fold in folds]
        pooled = objective.pool_outer_folds(path := fit_model(objective, directory), results)
        outputs = load_predictor(path, task, "cpu")(population.to_numpy("float32")[:, :-1])
    return (
        compute_scores(task, objective.dataset.labels, pooled.predicted),
        compute_scores(task, population["target"].to_numpy(), Predicted(outputs, pooled.threshold)),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=60)
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    studies = list(map(simulate_study, range(parser.parse_args().seeds)))
    for key in ("auc", "brier_score", "accuracy", "calibration_slope"):
        errors = pd.Series([estimate[key] - truth[key] for estimate, truth in studies])
        covered = sum(
            e[f"{key}_interval"][0] <= t[key] <= e[f"{key}_interval"][1] for e, t in studies
        )
        bias = f"{errors.mean():+.4f} ± {errors.sem():.4f}"
        print(f"{key}: bias {bias}, {covered} of {len(studies)} covered")
