"""Studies, models and pickles that the release of format 1 stored. generate.py made them."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from PIL import Image
from running import load_stored_study, run_cli

import evosampler
from evohpo.objectives.heart import HeartObjective
from evohpo.objectives.readers.pixels import decode_images

SAMPLERS = ["EvoSampler", "GASampler", "LevelwiseGASampler", "NPlusMSampler", "OnePlusOneSampler"]


@pytest.fixture(autouse=True)
def manifest(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.unpack_archive(Path(__file__).with_name("fixtures.zip"))
    return json.loads(Path("manifest.json").read_text())


def test_the_same_command_resumes_the_study(manifest, key="function"):
    expected = manifest[key]["summary"]
    trials = load_stored_study(expected["study"]).trials
    result = run_cli(f"study {manifest[key]['arguments']} --trials 4 --json")
    assert result.code == 0, result.err
    assert json.loads(result.out)["study"] == expected["study"]
    resumed = load_stored_study(expected["study"])
    assert resumed.trials[:3] == trials
    assert len(evosampler.lineage(resumed)) == len(resumed.trials) == 4


@pytest.mark.slow
@pytest.mark.parametrize("key", ["table", "images", "subjects"])
def test_study_with_earlier_recipe_is_reported_and_preserved(manifest, key):
    name, arguments = manifest[key]["summary"]["study"], manifest[key]["arguments"]
    trials = load_stored_study(name).trials
    result = run_cli(f"study {arguments} --trials 1 --json")
    assert f"Cannot resume study {name!r}" in result.err
    assert f"--warm-start {name}" in result.err
    assert json.loads(result.out)["study"] != name
    assert load_stored_study(name).trials == trials


@pytest.mark.parametrize("key", ["table", "survival", "images", "subjects", "function"])
def test_the_report_shows_the_stored_result(manifest, key):
    summary = manifest[key]["summary"]
    assert run_cli(f"report --study-name {summary['study']} --output report.html").code == 0
    assert f"{summary['best']['value']:.4g}" in Path("report.html").read_text()


@pytest.mark.parametrize("key", ["table", "survival", "images", "subjects"])
def test_the_model_predicts_the_same_probabilities(manifest, key):
    summary, data = manifest[key]["summary"], manifest[key]["data"]
    result = run_cli(f"predict --study-name {summary['study']} --data {data} --output p.csv --json")
    assert result.code == 0, result.err
    expected = pd.read_csv(f"expected_{key}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=1e-5)
    scores = json.loads(result.out)["scores"]
    assert scores["confusion"] == summary["test"]["confusion"]


def test_the_bundled_table_keeps_its_fingerprint():
    assert HeartObjective().dataset.summary.fingerprint == "9089ccda3c76e4d1"


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_pickled_study_continues_with_its_settings(name):
    namespace = {}
    exec(Path("train.py").read_text(), namespace)
    study = pickle.loads(Path(f"{name}.pkl").read_bytes())
    reference = optuna.create_study(sampler=getattr(evosampler, name)(sigma=0.11, seed=7))
    reference.add_trials(study.trials)
    for resumed in (study, reference):
        resumed.optimize(namespace["objective"], n_trials=5)
    assert type(study.sampler) is getattr(evosampler, name)
    assert len(evosampler.lineage(study)) == 30
    np.testing.assert_equal(*([t.params for t in s.trials] for s in (study, reference)))


def test_a_keras_tuner_project_resumes():
    from generate import QuadraticTuner

    tuner = QuadraticTuner(max_trials=8, seed=0, project_name="keras_tuner")
    trials = tuner.oracle.study.trials
    assert len(trials) == 5
    tuner.search(verbose=0)
    assert tuner.oracle.study.trials[:5] == trials
    assert len(tuner.oracle.trials) == len(tuner.oracle.study.trials) == 8


def test_resume_rejects_changed_classes_and_reports_reason(manifest):
    table = Path("survival.csv")
    table.write_text(table.read_text().replace(";1.0", ";1,0"))
    result = run_cli(f"study {manifest['survival']['arguments']} --trials 4")
    assert result.code == 1
    assert "this release reads it differently" in result.err
    assert "were ['target=died', 'target=survived']" in result.err
    assert len(load_stored_study("survival").trials) == 3


def test_truncated_model_is_detected(manifest):
    summary = manifest["images"]["summary"]
    model = Path(summary["model"])
    model.write_bytes(model.read_bytes()[:-9])
    predict = f"predict --study-name {summary['study']} --data images"
    assert "missing or corrupt" in run_cli(predict).err


@pytest.mark.parametrize(("key", "is_grouped"), [("table", True), ("images", False)])
def test_report_mentions_patient_split_only_if_grouped(manifest, key, is_grouped):
    run_cli(f"report --study-name {manifest[key]['summary']['study']} --output report.html")
    assert ("stayed on one side" in Path("report.html").read_text()) == is_grouped


def test_high_bit_depth_pixels_keep_training_scale():
    pixels = np.full((64, 64), 1000, np.uint16)
    pixels[0, 0] = 60_000  # The current reader ignores such a hot pixel, and finds 10 bits.
    Image.fromarray(pixels).save("deep.png")
    levels = [decode_images([Path("deep.png")], 64, version)[0, 9, 9] for version in (1, 3)]
    assert levels == [round(1000 * 255 / 65535), round(1000 * 255 / 1023)]
