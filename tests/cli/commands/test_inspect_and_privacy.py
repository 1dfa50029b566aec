"""`inspect`, and the privacy of shareable output files."""

import json
import os
import re
import stat
import subprocess
import sys
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from running import assert_same_scores, load_stored_study, run_cli

from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.readers.image_sources import generate_phantom_images

HASH = re.compile(r'"[\da-f]{16,}"')


def write_images():
    for number, sample in enumerate(generate_phantom_images(80)):
        Path("images", sample.label).mkdir(parents=True, exist_ok=True)
        name = f"MRN{7700000 + number % 40}_view{number // 40}.png"
        Image.fromarray(sample.image).save(Path("images", sample.label, name))


def test_inspect_prints_the_data_of_a_study():
    assert (
        json.loads(run_cli("inspect heart --json").out)
        == HeartObjective().dataset.summary.to_json()
    )
    text = run_cli("inspect heart --drop chol --categorical ca").out
    assert re.search(r"categorical +cp, restecg, slope, ca, thal\n +excluded +chol", text)
    assert "does not apply to table" in run_cli("inspect table --group-pattern x").err


@pytest.mark.slow
def test_inspect_imports_no_framework():
    write_images()
    script = (
        "import sys, evohpo; evohpo.inspect_data('heart');"
        "print(evohpo.inspect_data('xray', data='images').group_count,"
        "*sys.modules.keys() & {'tensorflow', 'keras', 'torch'})"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "40\n"


@pytest.mark.slow
def test_table_files_hold_no_reversible_hash():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"patient_id": np.arange(200) // 2, "age": rng.integers(30, 80, 200)})
    frame.assign(sbp=rng.integers(90, 180, 200), target=rng.integers(2, size=200)).to_csv(
        "t.csv", index=False
    )
    summary = json.loads(
        run_cli("study table --data t.csv --trials 1 --epochs 2 --outer-folds 0 --json").out
    )
    model = Path(summary["model"])
    with ZipFile(model) as archive:
        assert not HASH.search(archive.read("evohpo.json").decode())
    samples = HeartObjective(data="t.csv").dataset.samples
    stored = pd.read_csv(model.with_name("splits.csv"), dtype=str)
    assert {*stored["key"], *stored["patient"]}.isdisjoint([*samples.keys, *samples.patient_keys])
    hash_key = load_stored_study().user_attrs["evohpo_result"]["hash_key"].encode()
    report = Path(run_cli("report").out.strip())
    assert not any(hash_key in file.read_bytes() for file in [report, *model.parent.iterdir()])
    assert_same_scores(
        json.loads(run_cli("predict --data t.csv --json").out)["scores"], summary["test"]
    )
    alone = run_cli(f"predict --model {model} --data t.csv --json")
    assert "cannot check for overlap" in alone.err
    assert json.loads(alone.out)["scores"]["rows"] == 200

    with ZipFile(model) as source, ZipFile("damaged.keras", "w") as damaged:
        for name in source.namelist():
            damaged.writestr(name, source.read(name)[: 99 if name.endswith(".h5") else None])
    result = run_cli("predict --model damaged.keras --data t.csv")
    assert (result.code, len(result.err.splitlines())) == (1, 1)
    assert "not a whole model" in result.err


def test_image_outputs_omit_patient_data_by_default(page):
    write_images()
    arguments = "study xray --data images --trials 1 --epochs 1 --image-size 16 --json"
    previous_umask = os.umask(0o022)
    try:
        summary = json.loads(run_cli(arguments).out)
    finally:
        os.umask(previous_umask)
    model = Path(summary["model"])
    assert stat.S_IMODE(model.stat().st_mode) == 0o644
    header = model.read_bytes()[: 8 + int.from_bytes(model.read_bytes()[:8], "little")]
    assert not re.search(rb"(?i)mrn|[\da-f]{16}\\\"", header)
    assert_same_scores(
        json.loads(run_cli("predict --data images --json").out)["scores"], summary["test"]
    )
    for option, has_images in [("", False), ("--include-images", True)]:
        page.goto(Path(run_cli(f"report {option}").out.strip()).absolute().as_uri())
        assert "MRN" not in page.inner_text("body")
        assert (page.locator("img").count() > 0) == has_images
    buttons = page.locator(".modebar-btn").evaluate_all("all => all.map(b => b.dataset.title)")
    assert buttons
    assert not [title for title in buttons if re.search("(?i)cloud|share", title)]
