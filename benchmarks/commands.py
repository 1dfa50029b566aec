"""Seconds for each command, from its start to its exit, on a small and a large synthetic input."""

import argparse
import runpy
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from cli_throughput import PROGRAM, SOURCE, STORAGE
from PIL import Image

from evohpo.cli.studies.database import Database
from evohpo.objectives.readers.image_sources import generate_phantom_images
from evosampler import NPlusMSampler

TABLE_TASKS = ("binary", "multiclass", "regression")


def print_elapsed(label, start):
    print(f"  {label:32}{time.perf_counter() - start:6.1f}", flush=True)


def time_process(label, command):
    start = time.perf_counter()
    subprocess.run(command, check=True, capture_output=True)
    print_elapsed(label, start)


def time_command(label, arguments):
    time_process(label, [*PROGRAM, *arguments.split()])


def time_run_study(label, objective, **options):
    source = f"import evohpo; evohpo.run_study({objective!r}, **{options!r})"
    time_process(label, [sys.executable, "-c", source])


def time_dashboard():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    start = time.perf_counter()
    command = [*PROGRAM, "dashboard", f"--port={port}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as server:
        try:
            server.stderr.readline()
            print_elapsed("dashboard, listening", start)
            urllib.request.urlopen(f"http://127.0.0.1:{port}/api/studies/1").read()
            print_elapsed("dashboard, every trial sent", start)
        finally:
            server.kill()


def write_table(row_count, task="binary"):
    """Measurements, counts, categories and missing values, with about two rows for each patient."""
    rng = np.random.default_rng(row_count)
    table = pd.DataFrame(rng.normal(50, 10, (row_count, 20)).round(4)).add_prefix("level_")
    risk = (table["level_0"] - table["level_1"]) / 10 + np.sin(table["level_2"] / 5)
    table = table.mask(rng.random(table.shape) < 0.02)
    table["visits"] = rng.poisson(3, row_count)
    table["ward"] = rng.choice(list("ABCDEFGH"), row_count)
    table["patient_id"] = rng.integers(row_count // 2, size=row_count)
    outcome = risk - rng.logistic(size=row_count)
    table["target"] = {
        "binary": np.where(outcome > 0, "yes", "no"),
        "multiclass": pd.qcut(outcome, 3, ["mild", "moderate", "severe"]),
        "regression": outcome.round(3),
    }[task]
    table.to_csv("table.csv", index=False)
    return "table.csv"


def write_images(image_count):
    for index, record in enumerate(generate_phantom_images(image_count, 128)):
        Path("images", record.label).mkdir(parents=True, exist_ok=True)
        Image.fromarray(record.image).save(f"images/{record.label}/{index}.png")
    return "images"


def time_built_in(objective, data):
    arguments = f"study {objective} --data {data} --trials 5"
    time_command("study, 5 trials", arguments)
    time_command("study, already finished", arguments)
    time_command("predict, the same data", f"predict --data {data} --output predictions.csv")
    time_command("report", "report")
    time_run_study(
        "run_study, 5 trials", objective, data=data, n_trials=5, storage="sqlite:///api.db"
    )


def time_table(task, row_count):
    time_built_in("table", write_table(row_count, task))


def store_trivial_study(trial_count):
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    Path("own.py").write_text(SOURCE)
    in_memory = optuna.create_study(study_name="own", sampler=NPlusMSampler(seed=0))
    in_memory.optimize(runpy.run_path("own.py")["trivial"], trial_count)
    storage = Database(STORAGE).open("create")
    stored = optuna.create_study(study_name="own", storage=storage)
    stored.add_trials(in_memory.get_trials(deepcopy=False))
    storage.close()


def time_function(trial_count):
    store_trivial_study(trial_count)
    arguments = f"study own.py:trivial --study-name own --trials {trial_count + 1}"
    time_command("study, one more trial", arguments)
    time_command("report", "report")
    time_dashboard()
    time_run_study(
        "run_study, one more trial", "own.py:trivial", study_name="own", n_trials=trial_count + 2
    )


def time_compare(trial_count):
    Path("own.py").write_text(SOURCE)
    arguments = f"compare own.py:trivial --direction minimize --seeds 3 --trials {trial_count}"
    time_command("compare, 5 samplers x 3 seeds", arguments)
    time_command("compare, already finished", arguments)


INPUTS = {
    **{f"{task}-rows": (partial(time_table, task), 1_000, 200_000) for task in TABLE_TASKS},
    "images": (lambda count: time_built_in("xray", write_images(count)), 200, 20_000),
    "trials": (time_function, 100, 10_000),
    "compared-trials": (time_compare, 10, 200),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", default=list(INPUTS), help=", ".join(INPUTS))
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    for name in parser.parse_args().inputs:
        measure, *sizes = INPUTS[name]
        for size in sizes:
            print(f"{size:,} {name}")
            with tempfile.TemporaryDirectory() as directory, chdir(directory):
                measure(size)
