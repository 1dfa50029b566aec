"""The command line on SQLite: overhead per trial, scaling with workers, and time to resume."""

import argparse
import runpy
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import chdir
from pathlib import Path

import numpy as np
import optuna
import psutil

SOURCE = """
import time

def trivial(trial):
    return sum(trial.suggest_float(f"x{i}", -1, 1) ** 2 for i in range(8))

def sleeping(trial):
    time.sleep(0.25)
    return trivial(trial)
"""
STORAGE = "sqlite:///evohpo.db"
PROGRAM = [sys.executable, "-m", "evohpo.cli"]


def run_study(objective, name, trial_count, *options, cores=None, storage=STORAGE):
    command = [*PROGRAM, "study", objective, "--sampler", "es-nm"]
    command += ["--direction", "minimize", "--study-name", name]
    command += ["--trials", str(trial_count), *options]
    affinity_prefix = ["taskset", "--cpu-list", ",".join(map(str, cores))] if cores else []
    subprocess.run(
        [*affinity_prefix, *command, "--storage", storage], check=True, capture_output=True
    )
    return optuna.load_study(study_name=name, storage=storage)


def compute_throughput(trials):
    """Trials per second, from the start of the first trial to the end of the last."""
    duration = max(t.datetime_complete for t in trials) - min(t.datetime_start for t in trials)
    return len(trials) / duration.total_seconds()


def measure_trial_overhead():
    trivial = runpy.run_path("own.py")["trivial"]
    evohpo_ms, optuna_ms = [], []
    for repeat in range(3):
        study = run_study("own.py:trivial", f"cost{repeat}", 200)
        evohpo_ms.append(1e3 / compute_throughput(study.trials))
        sampler = optuna.samplers.RandomSampler(0)
        study = optuna.create_study(storage=f"sqlite:///plain{repeat}.db", sampler=sampler)
        study.optimize(trivial, n_trials=200)
        optuna_ms.append(1e3 / compute_throughput(study.trials))
    print(
        f"ms per trial: evohpo es-nm {np.median(evohpo_ms):.1f}, "
        f"Optuna random {np.median(optuna_ms):.1f}"
    )


def measure_worker_scaling():
    for worker_count in (1, 2, 8, 32):
        trial_count = 16 + 10 * worker_count
        options = ["--workers", str(worker_count)]
        study = run_study("own.py:sleeping", f"w{worker_count}", trial_count, *options)
        throughput = compute_throughput(study.trials)
        print(f"{worker_count} workers: {throughput:.1f} trials per second", flush=True)


def measure_resume_time():
    for trial_count in (1_000, 10_000):
        study = run_study("own.py:trivial", f"r{trial_count}", 50)
        initial_trials = study.get_trials(deepcopy=False)
        study.add_trials(initial_trials * (trial_count // 50 - 1))
        start = time.time()
        study = run_study("own.py:trivial", f"r{trial_count}", trial_count + 1)
        last_trial = study.get_trials(deepcopy=False)[-1]
        seconds = last_trial.datetime_complete.timestamp() - start
        print(f"{trial_count} trials: {seconds:.1f} s to finish the next")


def measure_heart_scaling():
    cores = psutil.Process().cpu_affinity()[:2]

    def measure_trials_per_minute(name, cores):
        # This sampler's first 300 trials are random, so all runs train the same networks.
        options = ["--sampler-option", "n_parents=300", "--pruner", "none"]
        options += ["--workers", str(len(cores))]
        study = run_study(
            "heart", "heart", 200, *options, cores=cores, storage=f"sqlite:///{name}.db"
        )
        return 60 * compute_throughput(study.trials)

    rounds = []
    for repeat in range(5):
        one_worker = measure_trials_per_minute(f"one{repeat}", cores[:1])
        two_workers = measure_trials_per_minute(f"two{repeat}", cores)
        # Two independent commands give the upper bound on the speedup from a second core.
        with ThreadPoolExecutor() as threads:
            names, core_sets = [f"a{repeat}", f"b{repeat}"], [cores[:1], cores[1:]]
            two_commands = sum(threads.map(measure_trials_per_minute, names, core_sets))
        rounds.append(
            [one_worker, two_workers, two_workers / one_worker, two_commands / one_worker]
        )
        print("one worker, two, their ratio, that of two commands:", np.round(rounds[-1], 2))
    print("medians:", np.median(rounds, axis=0).round(2))


if __name__ == "__main__":
    benchmarks = {
        "cost": measure_trial_overhead,
        "workers": measure_worker_scaling,
        "resume": measure_resume_time,
        "heart": measure_heart_scaling,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(benchmarks), help=", ".join(benchmarks))
    selected_names = parser.parse_args().parts
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in selected_names:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            Path("own.py").write_text(SOURCE)
            benchmarks[name]()
