"""The tuned network's test loss over the stronger baseline's, on PMLB's tables."""

import argparse
import time
from contextlib import chdir
from pathlib import Path
from tempfile import TemporaryDirectory

from scipy.stats import gmean

import evohpo

TASKS = {
    **dict.fromkeys(["phoneme", "churn", "german", "pima", "credit_a"], "binary"),
    **dict.fromkeys(["vehicle", "segmentation", "yeast", "car_evaluation"], "multiclass"),
    **dict.fromkeys(["503_wind", "547_no2", "197_cpu_act"], "regression"),
}


def measure_ratio(path, task, seed):
    options = {"task": task, "n_trials": 30, "seed": seed, "split_seed": seed, "callbacks": []}
    start = time.perf_counter()
    with TemporaryDirectory() as directory, chdir(directory):
        summary = evohpo.run_study("table", data=path, **options).summary
    key, test, baseline = (
        "rmse" if task == "regression" else "log_loss",
        summary["test"],
        summary["baseline"],
    )
    print(
        f"{path.name:24}{test[key]:8.4f} against {baseline[key]:8.4f} ({baseline['name']}):",
        f"{test[key] / baseline[key]:.3f}, slope {test.get('calibration_slope') or 0:.2f},",
        f"{time.perf_counter() - start:.0f} s",
        flush=True,
    )
    return test[key] / baseline[key]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="It has NAME.tsv.gz for each table.")
    parser.add_argument("names", nargs="*", default=list(TASKS))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    paths = [next(arguments.directory.resolve().glob(f"{name}.*")) for name in arguments.names]
    ratios = [
        measure_ratio(path, TASKS[name], arguments.seed)
        for name, path in zip(arguments.names, paths, strict=True)
    ]
    print(f"geometric mean {gmean(ratios):.3f}, highest {max(ratios):.3f}")
