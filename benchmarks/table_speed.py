"""The CPU time in which a study reaches one default RealMLP's test loss, imports aside."""

import argparse
import os
import subprocess
import sys
import warnings
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pytabkit  # noqa: F401  Its import is not timed.
from commands import write_table
from table_peers import compute_test_loss, encode_features, predict_realmlp

import evohpo
import evohpo.cli.api.study
from evohpo.objectives.heart import HeartObjective

TRIAL_COUNTS = (1, 5, 15, 30)
WORKER_IMPORTS = "import evohpo.cli.execution.worker, evohpo.objectives.tabular.training"


def measure_cpu_seconds(function, *arguments, **options):
    start = sum(os.times()[:4])
    result = function(*arguments, **options)
    return sum(os.times()[:4]) - start, result


def compare_speeds(row_count, import_seconds):
    path = Path(write_table(row_count))
    objective = HeartObjective(data=path)
    features = encode_features(pd.read_csv(path), objective)
    with warnings.catch_warnings(action="ignore"):
        peer_seconds, outputs = measure_cpu_seconds(predict_realmlp, objective, features, 0)
    labels = objective.dataset.labels[objective.test_indices]
    peer_loss = compute_test_loss(objective.task, labels, outputs)
    print(f"{row_count:,} rows: RealMLP {peer_loss:.4f} in {peer_seconds:.0f} s", flush=True)
    for count in TRIAL_COUNTS:
        options = {"data": path, "n_trials": count, "study_name": f"s{count}", "callbacks": []}
        seconds, result = measure_cpu_seconds(evohpo.run_study, "table", **options)
        loss, seconds = result.test_metrics["log_loss"], seconds - import_seconds
        print(f"  {count} trials: {loss:.4f} in {seconds:.0f} s", flush=True)
        if loss <= peer_loss:
            break


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", type=int, nargs="*", default=[1000, 20_000, 200_000])
    seconds, _ = measure_cpu_seconds(subprocess.run, [sys.executable, "-c", WORKER_IMPORTS])
    for row_count in parser.parse_args().rows:
        with TemporaryDirectory() as directory, chdir(directory):
            compare_speeds(row_count, seconds)
