"""What starting from a user's baseline saves, and how often a gain is claimed without one."""

import argparse

import numpy as np
import optuna
from tasks import generate_table_tasks

from evosampler import EvoSampler, recommend_trial
from evosampler.analysis import BASELINE_KEY, estimate_gain

FIRST_SEED, TRIAL_COUNT = 1000, 40
REPORTED_TRIALS = (5, 10, 20, 40)
# A baseline's quantile among random configurations, of which 0 is the best.
QUANTILES = {"none": None, "good": 0.02, "poor": 0.9}


def choose_baseline(task, quantile, seed):
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed))
    study.optimize(task.objective, 100)
    return sorted(study.trials, key=lambda trial: trial.value)[int(100 * quantile)].params


def compute_regret_curve(task, quantile, seed):
    study = optuna.create_study(sampler=EvoSampler(seed=seed))
    if quantile is not None:
        study.enqueue_trial(choose_baseline(task, quantile, seed), {BASELINE_KEY: "given"})
    study.optimize(task.objective, TRIAL_COUNT)
    return task.compute_curve(np.array([trial.values for trial in study.trials]))


def measure_starts(seed_count):
    tasks, seeds = list(generate_table_tasks()), range(FIRST_SEED, FIRST_SEED + seed_count)
    print("baseline", *(f"{count:6}" for count in REPORTED_TRIALS), " trials to match none")
    targets = None
    for name, quantile in QUANTILES.items():
        curve = np.mean([compute_regret_curve(t, quantile, s) for t in tasks for s in seeds], 0)
        regrets = curve[np.array(REPORTED_TRIALS) - 1]
        targets = regrets if targets is None else targets
        counts = [int((curve > target).sum()) + 1 for target in targets]
        print(f"{name:8}", *(f"{regret:6.2f}" for regret in regrets), counts, flush=True)


def is_gain_claimed(curvature, trial_count, seed):
    """The baseline is the optimum, so no study has a true gain."""
    rng = np.random.default_rng(seed)

    def objective(trial):
        point = np.array([trial.suggest_float(name, -1, 1) for name in "xyz"])
        return curvature * point @ point + rng.normal()

    study = optuna.create_study(sampler=EvoSampler(seed=seed))
    study.enqueue_trial(dict.fromkeys("xyz", 0.0), {BASELINE_KEY: "center"})
    study.optimize(objective, trial_count)
    return estimate_gain(study.trials, study.direction, recommend_trial(study)).verdict == "better"


def measure_false_gains(seed_count):
    seeds = range(FIRST_SEED, FIRST_SEED + 10 * seed_count)
    for curvature in (0, 1, 10):
        for trial_count in (15, 40):
            claim_count = sum(is_gain_claimed(curvature, trial_count, seed) for seed in seeds)
            print(f"curvature {curvature}, {trial_count} trials: {claim_count} of {len(seeds)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    seed_count = parser.parse_args().seeds
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    measure_starts(seed_count)
    measure_false_gains(seed_count)
