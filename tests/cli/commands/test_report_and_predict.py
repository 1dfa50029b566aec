import csv
import json
from pathlib import Path

import optuna
import pandas as pd
import pytest
from running import STORAGE, assert_same_scores, run_cli

from evohpo.objectives.heart.objective import CLEVELAND
from evosampler import NPlusMSampler, recommend_trial

pytestmark = pytest.mark.slow

MARKUP = '</script><img src=x onerror="window.broken=1"><a href="#x">\x1b[31m'


def open_report(page):
    page_errors = []
    page.on("pageerror", page_errors.append)
    page.on(
        "request",
        lambda request: request.url.startswith("file:") or page_errors.append(request.url),
    )
    assert run_cli("report --output report.html").code == 0
    page.goto(Path("report.html").absolute().as_uri())
    assert not page_errors
    return page.locator(".gtitle").all_text_contents()


def test_report_of_running_study_with_markup_in_names(page):
    def objective(trial):
        return trial.suggest_float(MARKUP, 0, 1) + len(trial.suggest_categorical("c", [MARKUP, ""]))

    study = optuna.create_study(storage=STORAGE, study_name=MARKUP, sampler=NPlusMSampler(seed=0))
    study.set_metric_names([MARKUP])
    study.ask()
    assert open_report(page) == []
    study.optimize(objective, n_trials=30)
    titles = open_report(page)
    assert {
        "Best value by generation",
        "Sigma and success rate",
        "Hyperparameter importances",
    } < set(titles)
    assert f"Family tree of trial {recommend_trial(study).number}" in titles
    assert "Still running: 1 trial." in page.inner_text("body")
    assert page.locator("img, svg a").count() == 0
    assert page.evaluate("window.broken") is None
    assert "\x1b" not in run_cli("report --study-name other").err


def test_table_study_report_and_predict_end_to_end(page):
    table = pd.read_csv(CLEVELAND)
    table["sex"] = table["sex"].map({0: "female", 1: "male"})
    table["=died"] = (table.pop("num") > 0).map({False: "no", True: "yes"})
    table.loc[::17, "chol"] = None
    table.to_excel(
        "mine.xlsx", index=False, engine="openpyxl", header=[*table.columns[:-1], "@died"]
    )
    summary = json.loads(
        run_cli("study heart --data mine.xlsx --target @died --trials 4 --epochs 9 --json").out
    )
    assert summary["data"]["classes"] == ["@died=no", "@died=yes"]
    low, high = summary["difference"]["log_loss"]["interval"]
    assert low < 0 < high
    assert summary["difference"]["verdict"] == "within noise"
    assert {"ROC curve", "Confusion matrix"} < set(open_report(page))

    directory = Path(summary["model"]).parent
    members, tested = (
        pd.read_csv(directory / "splits.csv"),
        pd.read_csv(directory / "test_predictions.csv"),
    )
    assert len(members) == 297
    assert list(tested["sample"]) == list(members["sample"][members["split"] == "test"])
    assert set(tested["label"]) == {"no", "yes"}

    # Another format, column order and header case.
    table.rename(columns={"=died": "@died"}).rename(columns=str.upper).iloc[:, ::-1].to_csv(
        "again.csv", sep=";", decimal=",", index=False
    )
    result = run_cli("predict --data again.csv --json --output out.csv")
    assert_same_scores(json.loads(result.out)["scores"], summary["test"])
    assert "237 samples are not scored" in result.err
    assert len(pd.read_csv("out.csv")) == 297

    table.iloc[:3, :-1].to_csv("new.csv", index=False)
    assert [
        row["label"] for row in csv.DictReader(run_cli("predict --data new.csv").out.splitlines())
    ] == [""] * 3
    table.drop(columns="age").to_csv("short.csv", index=False)
    assert "columns too: age" in run_cli("predict --data short.csv").err
    table.assign(sex=1).to_csv("recoded.csv", index=False)
    assert "coded otherwise" in run_cli("predict --data recoded.csv").err
