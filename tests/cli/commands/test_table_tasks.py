"""Each table task, from a study to prediction with the saved model file."""

import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import assert_same_scores, run_cli
from scoring import build_task

from evohpo import InputError
from evohpo.objectives.evaluation.baselines import BaselineSetup
from evohpo.objectives.evaluation.splits import split_holdout
from evohpo.objectives.evaluation.table_baselines import fit_table_baselines
from evohpo.objectives.evaluation.thresholds import ThresholdRule
from evohpo.objectives.readers.table_dataset import load_table


def build_table(task):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(50, 10, (420, 3)).round(2), columns=["a", "b", "c"])
    table["ward"] = rng.choice(["east", "west"], 420)
    table["Record ID"] = [f"R{n:04}" for n in rng.permutation(420)]
    signal = table["a"] + table["b"] + rng.normal(0, 5, 420)
    table.loc[::17, "c"] = np.nan
    targets = {
        "binary": np.where(signal > 112, "Yes", "No"),
        "multiclass": pd.cut(signal, [0, 93, 107, 999], labels=["Low", "Mid", "High"]),
        "regression": 1000 * signal,
    }
    return table.assign(target=targets[task])


@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_the_task_is_inferred_from_any_format(task):
    build_table(task).to_csv("t.csv", index=False)
    build_table(task).to_csv("t.tsv.gz", index=False, sep="\t")
    build_table(task).to_parquet("t.parquet")
    summaries = [load_table(name).summary for name in ("t.csv", "t.tsv.gz", "t.parquet")]
    assert {(s.task, s.fingerprint) for s in summaries} == {(task, summaries[0].fingerprint)}
    assert task in summaries[0].notes[0]


def test_integer_target_requires_task_option():
    table = build_table("binary").assign(target=np.arange(420) % 4)
    with pytest.raises(InputError, match="«task="):
        load_table(table)
    assert len(load_table(table, task="multiclass").summary.classes) == 4


@pytest.mark.slow
@pytest.mark.parametrize("task", ["binary", "multiclass", "regression"])
def test_predict_from_model_file(task, monkeypatch):
    table = build_table(task)
    table.to_csv("t.csv", index=False)
    result = run_cli("study table --data t.csv --trials 3 --outer-folds 0 --json")
    summary = json.loads(result.out)
    test = summary["test"]
    assert test["rmse"] < 7500 if task == "regression" else test["auc"] > 0.85
    assert {entry["column"] for entry in summary["details"]["column_importances"][:2]} == {"a", "b"}
    page = Path(run_cli("report").out.strip()).read_text()
    assert "evohpo study table" in page
    assert "--trials 3" in page
    assert_same_scores(json.loads(run_cli("predict --data t.csv --json").out)["scores"], test)
    Path("colleague").mkdir()
    shutil.copy(summary["model"], "colleague/m")
    monkeypatch.chdir("colleague")
    scores = json.loads(run_cli("predict --model m --data ../t.csv --json --output p.csv").out)
    assert scores["scores"]["rows"] == len(table)
    predictions = pd.read_csv("p.csv")
    assert predictions["Record ID"].equals(table["Record ID"])
    if task != "regression":
        assert set(predictions["predicted"]) == set(predictions["label"]) == set(table["target"])
    assert "would overwrite" in run_cli("predict --model m --data ../t.csv --output m").err
    assert run_cli("export --model m --output m.onnx").code == 0
    session = pytest.importorskip("onnxruntime").InferenceSession("m.onnx")
    inputs = table[["a", "b", "c"]].assign(ward=table["ward"] == "west").to_numpy("float32")
    (outputs,) = session.run(None, {session.get_inputs()[0].name: inputs})
    expected = predictions.filter(regex=r"^p\(" if task != "regression" else "predicted").to_numpy()
    np.testing.assert_allclose(outputs, expected[:, -outputs.shape[1] :], atol=1e-4, rtol=1e-5)


@pytest.mark.parametrize(("separator", "decimal"), [("\t", "."), (";", ",")])
def test_target_is_parsed_with_table_decimal_mark(separator, decimal):
    table = build_table("regression").assign(target=np.arange(420) * 0.011 + 20.0015)
    table["target"] = table["target"].map(lambda value: f"{value:.3f}".replace(".", decimal))
    table.to_csv("t.csv", sep=separator, decimal=decimal, index=False)
    assert load_table("t.csv").labels.max() < 25


def test_missing_value_code_in_numeric_target_requires_declaration():
    table = build_table("regression")
    table["target"] /= 1000
    table.loc[:19, "target"] = -999
    with pytest.raises(InputError, match="«missing_value='target=-999'»"):
        load_table(table)
    assert load_table(table, missing_value=["target=-999"]).summary.rows == 400


def test_single_row_classes_are_assigned_to_training_split():
    table = build_table("multiclass").astype({"target": str})
    table.loc[:7, "target"] = list("ABCDEFGH")
    dataset = load_table(table)
    training, test = split_holdout(np.arange(420), dataset.labels, dataset.groups, 0)
    assert set(range(8)) <= set(training)
    task = BaselineSetup(
        build_task(11),
        dataset.labels,
        [(training[100:], training[:100])],
        test,
        ThresholdRule("fixed"),
    )
    baselines = fit_table_baselines(dataset, task, 0)
    assert {baseline.outputs.shape for baseline in baselines.values()} == {(len(test), 11)}
