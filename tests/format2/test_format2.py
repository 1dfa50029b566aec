"""Studies, models and pickles that the release of format 2 stored.

generate_format2.py made them.
"""

import json
import pickle
import shutil
from pathlib import Path

import optuna
import pandas as pd
import pytest
from running import load_stored_study, run_cli

import evosampler

SAMPLERS = ["EvoSampler", "GASampler", "LevelwiseGASampler", "NPlusMSampler", "OnePlusOneSampler"]
MODELS = ["binary", "multiclass", "regression", "images", "dicom", "backbone"]


@pytest.fixture(scope="module")
def unpacked(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format2")
    shutil.unpack_archive(Path(__file__).with_name("fixtures.zip"), directory)
    return directory


@pytest.fixture(autouse=True)
def manifest(unpacked, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(unpacked, tmp_path / "copy"))
    return json.loads(Path("manifest.json").read_text())


def get_storage_option(key):
    return "--storage journal.log" if key == "journal" else ""


@pytest.mark.parametrize(
    "key", ["function", "journal", "script", pytest.param("paper", marks=pytest.mark.slow)]
)
def test_same_command_resumes_the_study(manifest, key):
    expected = manifest[key]["summary"]
    result = run_cli(f"study --trials 4 --json {manifest[key]['arguments']}")
    assert result.code == 0, result.err
    summary = json.loads(result.out)
    assert (summary["study"], sum(summary["trials"].values())) == (expected["study"], 4)
    assert "3 of 4 trials done" in result.err


@pytest.mark.slow
def test_table_study_with_earlier_recipe_is_reported_and_preserved(manifest):
    name = manifest["binary"]["summary"]["study"]
    trials = load_stored_study(name).trials
    result = run_cli(f"study --trials 1 --json {manifest['binary']['arguments']}")
    assert f"--warm-start {name}" in result.err
    assert json.loads(result.out)["study"] != name
    assert load_stored_study(name).trials == trials


@pytest.mark.parametrize("key", [*MODELS, "paper", "function", "journal", "script"])
def test_report_shows_the_stored_result_and_no_file_name(manifest, key):
    summary = manifest[key]["summary"]
    options = f"--study-name {summary['study']} {get_storage_option(key)}"
    assert run_cli(f"report {options} --output report.html").code == 0
    page = Path("report.html").read_text()
    assert f"{summary['best']['value']:.4g}" in page
    assert "MRN77" not in page
    if auc := summary.get("test", {}).get("auc"):
        assert f"AUC {auc:.3f}" in page


@pytest.mark.parametrize("key", MODELS)
def test_model_predicts_the_same_values(manifest, key):
    summary, data = manifest[key]["summary"], manifest[key]["data"]
    result = run_cli(f"predict --study-name {summary['study']} --data {data} --output p.csv --json")
    assert result.code == 0, result.err
    expected = pd.read_csv(f"expected_{key}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=1e-4)
    scores = json.loads(result.out)["scores"]
    for name in ("rows", "confusion", "rmse"):
        expected_score = manifest[key]["scores"].get(name)
        assert scores.get(name) == (
            pytest.approx(expected_score) if name == "rmse" else expected_score
        )


@pytest.mark.parametrize("key", ["binary", "dicom"])
def test_export_removes_the_sample_hashes_and_keeps_the_predictions(manifest, key):
    model = Path(manifest[key]["summary"]["model"])
    sample_hash = pd.read_csv(model.with_name("splits.csv"), dtype=str)["key"][0].encode()
    clean = Path(f"clean{model.suffix}")
    assert run_cli(f"export --model {model} --output {clean}").code == 0
    assert (sample_hash in model.read_bytes(), sample_hash in clean.read_bytes()) == (True, False)
    result = run_cli(f"predict --model {clean} --data {manifest[key]['data']} --output p.csv")
    assert "cannot check for overlap" in result.err
    expected = pd.read_csv(f"expected_{key}.csv")
    pd.testing.assert_frame_equal(pd.read_csv("p.csv"), expected, atol=1e-4)


@pytest.mark.parametrize("name", SAMPLERS)
def test_pickled_study_continues_with_its_settings(name):
    namespace = {}
    exec(Path("train.py").read_text(), namespace)
    study = pickle.loads(Path(f"{name}.pkl").read_bytes())
    reference = optuna.create_study(sampler=getattr(evosampler, name)(sigma=0.11, seed=7))
    reference.add_trials(study.trials)
    for resumed in (study, reference):
        resumed.optimize(namespace["objective"], n_trials=5)
    assert type(study.pruner) is evosampler.EvoPruner
    assert [t.params for t in study.trials] == [t.params for t in reference.trials]


def test_keras_tuner_project_resumes():
    from generate_format2 import QuadraticTuner

    tuner = QuadraticTuner(max_trials=8, seed=0, project_name="keras_tuner")
    trials = tuner.oracle.study.trials
    tuner.search(verbose=0)
    assert (len(trials), len(tuner.oracle.trials)) == (5, 8)
    assert tuner.oracle.study.trials[:5] == trials
