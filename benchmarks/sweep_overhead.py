"""CPU overhead of each sweep operation against its baseline. Medians of five rounds."""

import argparse
import resource
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
from cli_throughput import PROGRAM
from commands import store_trivial_study

ROUND_COUNT = 5
SOURCE = """
def linear_objective(trial):
    return trial.suggest_float("x", 0, 1)

def boosting_objective(trial):
    import lightgbm
    from sklearn.datasets import load_breast_cancer

    x, y = load_breast_cancer(return_X_y=True)

    def report_iteration(callback_env):
        trial.report(callback_env.evaluation_result_list[0][2], callback_env.iteration)
        trial.should_prune()  # Ignored, so that both commands run the same iterations.

    settings = {"objective": "binary", "verbose": -1, "num_threads": 1, "learning_rate": 0.02}
    settings["lambda_l2"] = trial.suggest_float("l2", 1, 2)
    train, valid = lightgbm.Dataset(x[:400], y[:400]), lightgbm.Dataset(x[400:], y[400:])
    model = lightgbm.train(settings, train, 300, [valid], callbacks=[report_iteration])
    return model.best_score["valid_0"]["binary_logloss"]
"""
OPTUNA = [str(Path(sys.executable).with_name("optuna"))]


def measure_cpu_seconds(command):
    """Return the CPU time of `command` and its reaped descendants, after deleting new.db."""
    for path in Path().glob("new.db*"):
        path.unlink()
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run(command, check=True, capture_output=True)
    return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def compare_commands(label, study_command, baseline_command):
    rounds = np.array(
        [
            [measure_cpu_seconds(study_command), measure_cpu_seconds(baseline_command)]
            for _ in range(ROUND_COUNT)
        ]
    )
    study_seconds, baseline_seconds = np.median(rounds, axis=0)
    ratio = np.median(rounds[:, 0] / rounds[:, 1])
    print(
        f"{label}: {study_seconds:.2f} s against {baseline_seconds:.2f} s, {ratio:.2f}x", flush=True
    )


def build_study_command(arguments):
    return [*PROGRAM, *f"study --direction minimize --storage sqlite:///new.db {arguments}".split()]


def build_baseline_command(function, trial_count, storage=None):
    study = f"optuna.create_study(storage={storage!r})"
    return [
        sys.executable,
        "-c",
        f"import optuna, own; {study}.optimize(own.{function}, {trial_count})",
    ]


def measure_reports():
    study_command = build_study_command(
        "own.py:boosting_objective --trials 60 --sampler tpe --pruner median"
    )
    compare_commands(
        "60 boosting trials, against memory",
        study_command,
        build_baseline_command("boosting_objective", 60),
    )


def measure_startup():
    study_command = build_study_command("own.py:linear_objective --trials 1")
    for name, storage in [("SQLite", "sqlite:///new.db"), ("memory", None)]:
        compare_commands(
            f"one trial, against {name}",
            study_command,
            build_baseline_command("linear_objective", 1, storage),
        )


def measure_script():
    Path("space.toml").write_text("x = { low = 0.0, high = 1.0 }\ny = { low = 1, high = 99 }")

    def measure_study(trial_count):
        options = f"--space space.toml --metric loss --trials {trial_count}"
        return measure_cpu_seconds(build_study_command(f"{options} -- echo {{y}} loss={{x}}"))

    costs = [(measure_study(220) - measure_study(20)) / 200 for _ in range(ROUND_COUNT)]
    print(f"a script's trial, `echo` included: {1000 * np.median(costs):.1f} ms", flush=True)


def measure_queries():
    store_trivial_study(10_000)
    storage = ["--storage", "sqlite:///evohpo.db"]
    compare_commands("studies", [*PROGRAM, "studies"], [*OPTUNA, "studies", *storage])
    best_trial = [*OPTUNA, "best-trial", "--study-name", "own", *storage]
    compare_commands("recommend", [*PROGRAM, "recommend"], best_trial)


PARTS = {
    "reports": measure_reports,
    "startup": measure_startup,
    "script": measure_script,
    "queries": measure_queries,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(PARTS), help=", ".join(PARTS))
    for part in parser.parse_args().parts:
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            Path("own.py").write_text(SOURCE)
            PARTS[part]()
