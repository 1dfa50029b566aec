"""EvoOracle against KerasTuner's BayesianOptimization, on the tuning tables."""

import argparse
import tempfile

import keras_tuner
import numpy as np
import optuna
import sklearn
import trials_saved

from evosampler.keras_tuner import EvoOracle

TRIAL_COUNT = 100


def run_search(oracle_class, task, seed):
    space = keras_tuner.HyperParameters()
    for name, options in task.options.items():
        if isinstance(options[0], str):
            space.Choice(name, options)
        else:
            space.Int(name, 0, len(options) - 1)
    values = []

    class TableTuner(keras_tuner.Tuner):
        def run_trial(self, trial, **settings):
            values.append(task.objective(optuna.trial.FixedTrial(trial.hyperparameters.values)))
            return values[-1]

    with tempfile.TemporaryDirectory() as directory:
        oracle = oracle_class(max_trials=TRIAL_COUNT, seed=seed, hyperparameters=space)
        TableTuner(oracle, directory=directory).search(verbose=0)
    padded_values = np.pad(values, (0, TRIAL_COUNT - len(values)), "edge")
    return task.compute_curve(padded_values[:, None])


def measure_mean_curve(oracle_class, seed_count):
    tasks = list(enumerate(trials_saved.load_tasks("tables")))
    runs = [
        run_search(oracle_class, task, 7000 + 100 * seed + index)
        for seed in range(seed_count)
        for index, task in tasks
    ]
    return np.mean(runs, axis=0)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=4)
    parser.add_argument("--peer-seeds", type=int, default=1, help="Each takes many minutes.")
    arguments = parser.parse_args()
    trials_saved.suppress_logging()
    # Speeds up the baseline.
    sklearn.set_config(assume_finite=True, skip_parameter_validation=True)
    baseline_curve = measure_mean_curve(
        keras_tuner.oracles.BayesianOptimizationOracle, arguments.peer_seeds
    )
    print(f"BayesianOptimization: log regret {baseline_curve[-1]:.2f}", flush=True)
    evo_curve = measure_mean_curve(EvoOracle, arguments.seeds)
    speedup = trials_saved.compute_speedup(evo_curve, baseline_curve)
    print(f"EvoOracle: {evo_curve[-1]:.2f}, {speedup:.1f}x sooner")
