"""Survival and the validation plans, from a study to its pages and its predictions."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from cohorts import compute_hazards, simulate_outcomes, simulate_survival
from running import assert_same_scores, run_cli

import evohpo

pytestmark = pytest.mark.slow


def read_charts(page, path):
    page.goto(Path(path).resolve().as_uri())
    return page.locator(".gtitle").all_text_contents()


def test_survival_study_predicts_the_true_risks(page):
    simulate_survival(800).to_csv("t.csv", index=False)
    command = "study table --data t.csv --target died --time days --trials 3 --json"
    summary = json.loads(run_cli(f"{command} --horizon 100").out)
    test = summary["test"]
    assert (test["method"], test["horizon"]) == ("holdout", 100)
    assert summary["baseline"]["name"] == "Cox regression"
    assert test["c_index"] > 0.68
    assert test["integrated_brier_score"] < 1.05 * summary["baseline"]["integrated_brier_score"]
    charts = {"Survival by predicted risk", "Calibration", "Decision curve"}
    assert charts <= set(read_charts(page, run_cli("report").out.strip()))
    assert_same_scores(json.loads(run_cli("predict --data t.csv --json").out)["scores"], test)

    (other := simulate_survival(300, seed=1)).to_csv("other.csv", index=False)
    assert run_cli("predict --data other.csv --subgroup treated --output other.html").code == 0
    assert charts <= set(read_charts(page, "other.html"))
    assert "By treated" in page.inner_text("body")
    inputs = other[["marker", "noise", "treated"]]
    risks = evohpo.load_result().predict(inputs)["predicted"]
    assert np.abs(risks + np.expm1(-100 * compute_hazards(other))).mean() < 0.05
    assert run_cli("export --output m.onnx").code == 0
    session = pytest.importorskip("onnxruntime").InferenceSession("m.onnx")
    (outputs,) = session.run(None, {session.get_inputs()[0].name: inputs.to_numpy("float32")})
    np.testing.assert_allclose(outputs[:, 0], risks, atol=1e-5)

    earlier = json.loads(run_cli(f"{command} --horizon 30").out)
    assert (earlier["study"], earlier["test"]["horizon"]) == (summary["study"], 30)


def test_small_cohort_is_nested_and_resumes_its_folds():
    table = simulate_outcomes(150).set_axis(range(1000, 1150))
    options = {"data": table, "target": "died", "n_trials": 2, "epochs": 10}
    result = evohpo.run_study("table", **options, callbacks=[])
    assert (result.test_metrics["method"], result.test_metrics["rows"]) == ("nested", 150)
    predictions = pd.read_csv(result.model_path.with_name("test_predictions.csv"))
    assert predictions["index"].tolist() == table.index.tolist()
    assert predictions["logistic regression: p(died=1)"].corr(predictions["p(died=1)"]) > 0.8
    assert result.predict(table).attrs["metrics"] is None  # The saved model has seen every row.
    assert "without each fold in turn" in result.write_report().read_text()

    next(Path().rglob("outer-folds/*.json")).write_text("{")
    events = []
    resumed = evohpo.run_study("table", **options, subgroup="sex", callbacks=[events.append])
    assert evohpo.Message("Outer folds, of 2 trials each: 4 of 5 done") in events
    assert resumed.test_metrics == result.test_metrics
    assert sum(level["rows"] for level in resumed.summary["subgroups"]["sex"].values()) == 150


def test_each_site_is_scored_by_a_model_that_has_not_seen_it():
    table = simulate_outcomes(330)
    table.loc[table["hospital"] == "West", "marker"] *= -1
    table.to_csv("t.csv", index=False)
    command = "study table --data t.csv --target died --holdout-by hospital --trials 2 --epochs 10"
    assert "By site" in run_cli(command).out
    test = json.loads(run_cli(f"{command} --json").out)["test"]
    assert (test["method"], test["rows"]) == ("by_group", 330)
    assert test["site_spread"]["auc"]["lowest"] == test["sites"]["West"]["auc"] < 0.3
