"""Write fixtures.zip. Run it with commit 98a7077 installed, the release of format 2."""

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
import pydicom
import torch
from PIL import Image
from safetensors.torch import save_file
from torchvision.models import resnet18

import evosampler
from evosampler.keras_tuner import EvoTuner

FUNCTION_SOURCE = """def objective(trial):
    shape = trial.suggest_categorical("shape", ["square", "absolute"])
    x = trial.suggest_float("x", -3, 3)
    return x**2 if shape == "square" else abs(x) + trial.suggest_int("offset", 1, 4)
"""
SCRIPT_SOURCE = """import json, sys
offset = json.load(open(sys.argv[1]))["offset"]
for epoch in range(1, 4):
    print(f"epoch {epoch} loss={(float(sys.argv[2]) - offset) ** 2 + len(sys.argv) / epoch}")
"""
TABLE = "table --epochs 3 --space narrow.toml --data"
IMAGES = "xray --image-size 16 --epochs 1 --data"
# Each study's arguments, and the data on which its model predicts.
STUDIES = {
    "binary": (f"{TABLE} binary.csv", "binary.csv"),
    "multiclass": (f"{TABLE} multiclass.csv", "multiclass.csv"),
    "regression": (f"{TABLE} regression.csv", "regression.csv"),
    "paper": ("heart --protocol paper --epochs 1 --space narrow.toml", None),
    "images": (f"{IMAGES} images --space small.toml", "images"),
    "dicom": (f"{IMAGES} dicom --space small.toml", "dicom"),
    "backbone": (f"{IMAGES} images --backbone sparse.safetensors --space frozen.toml", "images"),
    "function": ("train.py:objective --direction minimize", None),
    "journal": ("train.py:objective --direction minimize --storage journal.log", None),
    "script": (
        "--space space.toml --metric loss --direction minimize -- "
        "python script.py base.json {x} {layers}",
        None,
    ),
}
SAMPLERS = ["EvoSampler", "GASampler", "LevelwiseGASampler", "NPlusMSampler", "OnePlusOneSampler"]


def write_tables(rng):
    table = pd.DataFrame(
        {
            "Patient ID": np.arange(120) // 2,
            "age": rng.integers(30, 80, 120),
            # Format 2 read -9 as missing, left out the next two columns, and read 038 as 38.
            "chol": np.where(rng.random(120) < 0.15, -9, rng.integers(150, 350, 120)),
            "ward_id": rng.integers(1, 4, 120),
            "age_at_index_date": rng.integers(30, 80, 120),
            "code": rng.choice(["038", "250", "486"], 120),
            "pain": rng.choice(["none", "mild", "s\xe9v\xe8re"], 120),
            "cp": rng.integers(1, 5, 120),
        }
    )
    signal = table["age"] + rng.normal(0, 14, 120)
    targets = {
        "binary": np.where(signal > 55, "Yes", "No"),
        "multiclass": pd.qcut(signal, 3, ["low", "mid", "high"]),
        "regression": signal.round(2),
    }
    for task, target in targets.items():
        labelled = table.assign(target=target)
        # Format 2 deleted the copies.
        pd.concat([labelled, labelled[:4]]).to_csv(f"{task}.csv", index=False)
    Path("narrow.toml").write_text("".join(f"units_{depth} = 4\n" for depth in (1, 2, 3)))


def write_images(rng):
    for index in range(60):
        label = ["normal", "pneumonia"][index // 30]
        for root in ("images", "dicom"):
            Path(root, label).mkdir(parents=True, exist_ok=True)
        pixels = rng.integers(256, size=(8, 8), dtype=np.uint8)
        Image.fromarray(pixels).save(f"images/{label}/MRN{7700 + index // 2}_{index % 2}.png")
        dataset = pydicom.Dataset()
        dataset.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
        # Format 2 scaled these 12-bit values as if they had 16 bits.
        dataset.set_pixel_data(pixels.astype(np.uint16) * 16, "MONOCHROME2", 16)
        dataset.update({"PatientID": f"P{index // 2}", "IssuerOfPatientID": "A"})
        dataset.save_as(f"dicom/{label}/{index}.dcm", enforce_file_format=True)
    sizes = ["channels_2", "channels_3", "channels_4", "width_1", "width_2"]
    Path("small.toml").write_text("".join(f"{name} = 4\n" for name in sizes))


def write_backbone():
    """Only four channels of each layer are live, so that the trained model compresses well."""
    torch.manual_seed(0)
    weights = resnet18().state_dict()
    for tensor in weights.values():
        if tensor.ndim:
            tensor[4:] = 0
        if tensor.ndim == 4:
            tensor[:, 4:] = 0
    save_file(weights, "sparse.safetensors")
    Path("frozen.toml").write_text("dropout = 0.0\n")


def write_programs():
    Path("train.py").write_text(FUNCTION_SOURCE)
    Path("script.py").write_text(SCRIPT_SOURCE)
    Path("base.json").write_text('{"offset": 1}')
    Path("space.toml").write_text("x = {low = -3.0, high = 3.0}\nlayers = [[8], [8, 8]]\n")


def run_command(arguments):
    return subprocess.check_output([sys.executable, "-m", "evohpo.cli", *arguments.split()])


def write_studies():
    manifest = {}
    for key, (arguments, data) in STUDIES.items():
        summary = json.loads(run_command(f"study --trials 3 --json {arguments}"))
        manifest[key] = {"arguments": arguments, "data": data, "summary": summary}
        if data:
            options = f"--study-name {summary['study']} --data {data} --output expected_{key}.csv"
            manifest[key]["scores"] = json.loads(run_command(f"predict {options} --json"))["scores"]
    Path("manifest.json").write_text(json.dumps(manifest))


def write_pickles():
    namespace = {}
    exec(FUNCTION_SOURCE, namespace)
    for name in SAMPLERS:
        study = optuna.create_study(
            sampler=getattr(evosampler, name)(sigma=0.11, seed=7), pruner=evosampler.EvoPruner()
        )
        study.optimize(namespace["objective"], n_trials=25)
        Path(f"{name}.pkl").write_bytes(pickle.dumps(study))


class QuadraticTuner(EvoTuner):
    def run_trial(self, trial, **settings):
        hyperparameters = trial.hyperparameters
        return hyperparameters.Float("x", -1, 1) ** 2 + hyperparameters.Choice("size", [1, 2, 4])


if __name__ == "__main__":
    archive = Path(__file__).resolve().with_name("fixtures")
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_tables(rng := np.random.default_rng(0))
        write_images(rng)
        write_backbone()
        write_programs()
        write_studies()
        write_pickles()
        QuadraticTuner(max_trials=5, seed=0, project_name="keras_tuner").search(verbose=0)
        Path("sparse.safetensors").unlink()
        shutil.rmtree("__pycache__", ignore_errors=True)
        shutil.make_archive(str(archive), "zip")
