"""Layer contracts: a new family needs one record, and imports have no side effects."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ridge_family
from running import assert_same_scores, run_cli

import evohpo
from evohpo.cli.common.option_fields import translate_arguments
from evohpo.objectives import families
from evohpo.objectives.errors import format_argument


def test_third_family_runs_study_report_and_predict(monkeypatch, request):
    families.FAMILIES.append(ridge_family.FAMILY)
    request.addfinalizer(families.FAMILIES.pop)
    search_path = [str(Path(ridge_family.__file__).parent), os.environ.get("PYTHONPATH", "")]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(search_path))
    features = np.random.default_rng(0).normal(size=(90, 3))
    np.savetxt("numbers.txt", np.column_stack([features, features @ [1, 2, 3]]))
    summary = json.loads(run_cli("study ridge --data numbers.txt --json").out)
    assert summary["test"]["r2"] > 0.99
    assert summary["difference"]["verdict"] == "better"
    assert run_cli("report --output report.html").code == 0
    assert "given a row of numbers" in Path("report.html").read_text()
    prediction = json.loads(run_cli("predict --data numbers.txt --json").out)
    assert_same_scores(prediction["scores"], summary["test"])
    result = run_cli(f"predict --model {summary['model']} --data numbers.txt --json")
    assert json.loads(result.out)["scores"]["rows"] == 90


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (format_argument("drop", "it's » x"), "--drop 'it'\"'\"'s » x'"),
        ("Give «split_seed», or «group=COLUMN».", "Give --split-seed, or --group COLUMN."),
        ("Keras says that `epochs` is « wrong ».", "Keras says that `epochs` is « wrong »."),
    ],
)
def test_argument_markers_are_translated_to_flags(text, expected):
    assert translate_arguments(text) == expected


def test_error_names_keyword_in_python_and_flag_in_command():
    with pytest.raises(evohpo.InputError, match="«task» is 'x'"):
        evohpo.inspect_data("heart", task="x")
    assert "--task is 'x'" in run_cli("inspect heart --task x").err


@pytest.mark.slow
def test_only_configure_environment_modifies_environment():
    script = """
import os, pydicom, sklearn, torch
before = dict(os.environ)
import evohpo.objectives.xray
assert dict(os.environ) == before
evohpo.objectives.configure_environment("xray")
assert os.environ["GOMP_SPINCOUNT"] == "1000" and os.environ["LRU_CACHE_CAPACITY"] == "7"
"""
    environment = {"PYTHONPATH": os.environ.get("PYTHONPATH", ""), "LRU_CACHE_CAPACITY": "7"}
    assert not subprocess.run([sys.executable, "-c", script], env=environment).returncode


@pytest.mark.slow
def test_predict_under_the_torch_backend_of_keras():
    script = """
import evohpo, keras, pandas
from evohpo.objectives.heart.uci import CLEVELAND
result = evohpo.run_study("heart", n_trials=1, epochs=3, callbacks=[])
scores = result.predict(pandas.read_csv(CLEVELAND)).attrs["metrics"]
assert keras.backend.backend() == "torch"
assert abs(scores["log_loss"] - result.test_metrics["log_loss"]) < 1e-5
"""
    environment = os.environ | {"KERAS_BACKEND": "torch"}
    assert not subprocess.run([sys.executable, "-c", script], env=environment).returncode
