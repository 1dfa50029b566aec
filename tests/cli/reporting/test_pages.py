"""The content of the report and the dashboard."""

import csv
import io
import json
from pathlib import Path
from wsgiref.util import setup_testing_defaults

import optuna
import optuna_dashboard
import pytest
from running import STORAGE, load_stored_study, run_cli, write_objective

from evohpo.cli.api.dashboard_app import create_dashboard_app
from evohpo.cli.studies.database import Database
from evosampler import EvoSampler

WEIGHTED = """
trial.set_user_attr("remark", "=1+1")
return 100 * trial.suggest_float("major", -1, 1) ** 2 + trial.suggest_float("minor", -1, 1) - 5
"""


def read_report(page):
    errors = []
    page.on("pageerror", errors.append)
    page.set_viewport_size({"width": 700, "height": 900})
    page.goto(Path(run_cli("report").out.strip()).absolute().as_uri())
    assert not errors
    assert page.evaluate("document.documentElement.scrollWidth") <= 700
    assert page.locator(".chart").count() == page.locator(".chart .gtitle").count()
    return page.inner_text("body")


def test_medical_report_starts_with_goal_result_and_limitations(page):
    run_cli("study heart --trials 2 --epochs 5")
    text = read_report(page)
    opening = text.split("The test\n")[0]
    for phrase in ("heart disease", "297 samples", "baseline", "not a diagnostic", "learning_rate"):
        assert phrase in opening
    assert "lower is better" in text
    assert "too few, or too noisy" in text
    assert "Sigma" not in text
    assert "Software: evohpo" in text


def test_report_of_failed_trials_has_no_result_or_empty_chart(page):
    run_cli(f"study {write_objective('return 1 / 0')} --direction minimize --trials 2")
    text = read_report(page)
    assert "every trial failed" in text
    assert "return 1 / 0" in text
    assert page.locator(".chart").count() == 0


def test_report_lists_full_pareto_front_with_names_and_directions(page):
    study = optuna.create_study(
        storage=STORAGE, directions=["minimize", "maximize"], sampler=EvoSampler(seed=0)
    )
    study.set_metric_names(["size", "accuracy"])
    study.optimize(lambda trial: [trial.suggest_float("x", 0, 1)] * 2, 41)
    text = read_report(page)
    assert "size (lower is better)\taccuracy (higher is better)" in text
    assert page.locator("table").first.locator("tr").count() == 42


@pytest.fixture
def fetch():
    run_cli(f"study {write_objective(WEIGHTED)} --direction minimize --trials 30")
    optuna_dashboard.save_note(load_stored_study(), "my note")
    database = Database(STORAGE)
    app = create_dashboard_app(database, database.open(has_encoded_choices=True))

    def fetch_path(path):
        setup_testing_defaults(environment := {"PATH_INFO": path})
        return b"".join(app(environment, lambda *arguments: None)).decode()

    return fetch_path


def test_dashboard_content_rendering_and_security(fetch):
    detail = json.loads(fetch("/api/studies/1"))
    attributes = {entry["key"]: entry["value"] for entry in detail["user_attrs"]}
    assert "is recommended" in attributes["evohpo: recommendation"]
    assert ("evohpo" in attributes, detail["note"]["body"]) == (False, "my note")
    figures = [json.loads(entry["graph_object"]) for entry in detail["plotly_graph_objects"]]
    assert [figure["layout"]["paper_bgcolor"] for figure in figures] == ["rgba(0,0,0,0)"] * 2
    leader = json.loads(fetch("/api/studies/1/param_importances"))["param_importances"][0][0]
    assert (leader["name"], leader["importance"] > 0.9) == ("major", True)
    rows = list(csv.DictReader(io.StringIO(fetch("/csv/1"))))
    assert {row["UserAttribute remark"] for row in rows} == {"'=1+1"}
    assert min(float(row["Value"]) for row in rows) == load_stored_study().best_value
