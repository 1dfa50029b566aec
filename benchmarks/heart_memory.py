"""Resident memory after 100 and 1,000 random trials of the heart objective (Linux)."""

import resource
import tempfile
from pathlib import Path

import optuna

from evohpo.objectives.heart import HeartObjective


def get_resident_megabytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize() / 1e6


if __name__ == "__main__":
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    objective = HeartObjective()
    with tempfile.TemporaryDirectory() as directory:
        sampler = optuna.samplers.RandomSampler(0)
        study = optuna.create_study(storage=f"sqlite:///{directory}/memory.db", sampler=sampler)
        study.optimize(objective, n_trials=100)
        initial_mb = get_resident_megabytes()
        study.optimize(objective, n_trials=900)
        final_mb = get_resident_megabytes()
    growth = final_mb / initial_mb - 1
    print(f"100 trials: {initial_mb:.0f} MB; 1,000 trials: {final_mb:.0f} MB ({growth:+.1%})")
