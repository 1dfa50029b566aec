"""Test scores of the default heart protocol over many splits, and the bias of selecting by them."""

import argparse
import tempfile
from pathlib import Path

import numpy as np
import optuna

from evohpo.objectives.evaluation.intervals import estimate_mean
from evohpo.objectives.evaluation.task import Predicted
from evohpo.objectives.heart import HeartObjective
from evosampler import EvoPruner, EvoSampler, recommend_trial
from evosampler._recommendation import rank_eligible_trials


def compute_test_scores(objective, params, ensemble_candidates=()):
    """Accuracy, log-loss and calibration slope of the model, then of logistic regression."""
    with tempfile.TemporaryDirectory() as directory:
        result = objective.test(objective.fit_final(params, Path(directory), ensemble_candidates))
    samples = objective.dataset.samples
    labels, groups = samples.labels[result.rows], samples.groups[result.rows]
    all_metrics = [
        objective.task.compute_metrics(labels, predicted, groups)
        for predicted in (
            Predicted(result.model, result.threshold),
            result.baselines["logistic regression"],
        )
    ]
    return [m[key] for m in all_metrics for key in ("accuracy", "log_loss", "calibration_slope")]


def print_means(names, rows):
    for name, column in zip(names, np.transpose(rows), strict=True):
        result = estimate_mean(column)
        print(f"{name}: {result['mean']:.4f}", np.round(result["interval"], 4), flush=True)


def measure_default_protocol(seeds, trial_count):
    rows = []
    for seed in seeds:
        objective = HeartObjective(split_seed=seed)
        study = optuna.create_study(sampler=EvoSampler(seed=0), pruner=EvoPruner())
        study.optimize(objective, n_trials=trial_count)
        ranked = rank_eligible_trials(study.trials, study.directions)
        ensemble_candidates = [
            trial.params for trial in ranked[1 : 1 + objective.ensemble_candidate_count]
        ]
        rows.append(
            compute_test_scores(objective, recommend_trial(study).params, ensemble_candidates)
        )
    names = [
        "accuracy",
        "log-loss",
        "slope",
        "baseline accuracy",
        "baseline log-loss",
        "baseline slope",
    ]
    print_means([*names, "log-loss difference"], [[*row, row[1] - row[4]] for row in rows])


def measure_selection_bias(seeds, candidate_count):
    """From the same random networks, select one by validation loss and one by test accuracy."""
    rows = []
    for seed in seeds:
        objective = HeartObjective(protocol="paper", split_seed=seed, epochs=5)
        study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
        study.optimize(objective, n_trials=candidate_count)
        completed_trials = [trial for trial in study.trials if trial.value is not None]
        accuracy = {
            trial.number: compute_test_scores(objective, trial.params)[0]
            for trial in completed_trials
        }
        unbiased_accuracy = accuracy[study.best_trial.number]
        biased_accuracy = max(accuracy.values())
        rows.append([unbiased_accuracy, biased_accuracy, biased_accuracy - unbiased_accuracy])
    print_means(["chosen by validation loss", "chosen by test accuracy", "inflation"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("experiment", choices=["default", "peeking"])
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--candidates", type=int, default=20)
    arguments = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    if arguments.experiment == "default":
        measure_default_protocol(range(arguments.splits), arguments.trials)
    else:
        measure_selection_bias(range(arguments.splits), arguments.candidates)
