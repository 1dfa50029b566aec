"""Write fixtures.zip. Run it with commit 4970517 installed, the release of format 1."""

import json
import pickle
import shutil
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
from PIL import Image

import evosampler
from evosampler.keras_tuner import EvoTuner

OBJECTIVE_SOURCE = """def objective(trial):
    shape = trial.suggest_categorical("shape", ["square", "absolute"])
    x = trial.suggest_float("x", -3, 3)
    return x**2 if shape == "square" else abs(x) + trial.suggest_int("offset", 1, 4)
"""
# Each study's arguments, and the data on which its model predicts.
STUDIES = {
    "table": ("heart --data table.csv --sampler es-nm --epochs 3", "table.csv"),
    "survival": ("heart --data survival.csv --epochs 3 --study-name survival", "survival.csv"),
    "images": ("xray --data images --image-size 16 --epochs 1 --space small.toml", "images"),
    "subjects": ("xray --data subjects --image-size 16 --epochs 1 --space small.toml", "subjects"),
    "function": ("train.py:objective --direction minimize", None),
}
SAMPLERS = ["EvoSampler", "GASampler", "LevelwiseGASampler", "NPlusMSampler", "OnePlusOneSampler"]


def write_inputs():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "Patient ID": np.arange(120) // 2,
            "age": rng.integers(30, 80, 120),
            "weight": np.where(rng.random(120) < 0.1, np.nan, rng.normal(75, 9, 120).round(1)),
            "pain": rng.choice(["none", "mild", "s\xe9v\xe8re"], 120),
            "cp": rng.integers(1, 5, 120),
        }
    )
    is_event = table["age"] + rng.normal(0, 12, 120) > 55
    table.assign(target=np.where(is_event, "yes", "no")).to_csv("table.csv", index=False)
    # Format 1 took `survived` as the event, -9 as a value, and 1.020 as 1020.
    table.assign(
        age=table["age"].where(rng.random(120) > 0.2, -9),
        protein=rng.choice(["-", "+", "++"], 120),
        gravity=rng.choice(["1.005", "1.020"], 120),
        target=np.where(is_event, "died", "survived"),
    ).to_csv("survival.csv", index=False, sep=";", decimal=",")
    for index in range(60):
        label = ["normal", "pneumonia"][index // 30]
        for name in (f"images/{label}/{index}", f"subjects/{label}/s{index // 2}_{index % 2}"):
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(rng.integers(256, size=(8, 8), dtype=np.uint8)).save(f"{name}.png")
    sizes = ["channels_2", "channels_3", "channels_4", "width_1", "width_2"]
    Path("small.toml").write_text("".join(f"{name} = 4\n" for name in sizes))
    Path("train.py").write_text(OBJECTIVE_SOURCE)


def run_command(arguments):
    return subprocess.check_output([sys.executable, "-m", "evohpo.cli", *arguments.split()])


def write_studies():
    manifest = {}
    for key, (arguments, data) in STUDIES.items():
        summary = json.loads(run_command(f"study {arguments} --trials 3 --json"))
        manifest[key] = {"arguments": arguments, "data": data, "summary": summary}
        if data:
            name = summary["study"]
            run_command(f"predict --study-name {name} --data {data} --output expected_{key}.csv")
    Path("manifest.json").write_text(json.dumps(manifest))


def write_pickles():
    namespace = {}
    exec(OBJECTIVE_SOURCE, namespace)
    for name in SAMPLERS:
        study = optuna.create_study(sampler=getattr(evosampler, name)(sigma=0.11, seed=7))
        study.optimize(namespace["objective"], n_trials=25)
        Path(f"{name}.pkl").write_bytes(pickle.dumps(study))


class QuadraticTuner(EvoTuner):
    def run_trial(self, trial, **settings):
        hyperparameters = trial.hyperparameters
        return hyperparameters.Float("x", -1, 1) ** 2 + hyperparameters.Choice("size", [1, 2, 4])


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("fixtures")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_inputs()
        write_studies()
        write_pickles()
        QuadraticTuner(max_trials=5, seed=0, project_name="keras_tuner").search(verbose=0)
        shutil.rmtree("__pycache__", ignore_errors=True)
        shutil.make_archive(str(archive), "zip")
