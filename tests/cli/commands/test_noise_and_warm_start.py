import json
from pathlib import Path

import pytest
from running import load_stored_study, run_cli, write_objective

import evohpo

pytestmark = pytest.mark.slow

NOISY = """
import random
x = trial.suggest_float("x", -1, 1)
index = trial.user_attrs.get("reevaluation", 0)
trial.report(index, 0)
if index and trial.should_prune():
    raise optuna.TrialPruned
return x * x + random.Random(f"{x} {index}").gauss(0, 0.5)
"""


def test_reevaluations_determine_recommendation_and_are_not_repeated():
    options = "--trials 12 --reevaluations 4 --pruner median --workers 2"
    arguments = f"study {write_objective(NOISY)} --direction minimize {options}"
    summary = json.loads(run_cli(f"{arguments} --json").out)
    assert "from its re-evaluations" in run_cli(arguments).out
    trials, recommended = load_stored_study().trials, summary["recommended"]
    assert (summary["trials"]["complete"], len(trials)) == (12, 28)
    values = [t.value for t in trials[12:] if t.params == recommended["params"]]
    assert recommended["estimated_value"] == pytest.approx(sum(values[2:]) / 2)
    assert json.loads(run_cli("recommend --json").out) == recommended


def test_changed_study_suggests_valid_warm_start():
    body = 'return (trial.suggest_float("x", -5, 5) - 2) ** 2'
    arguments = f"study {write_objective(body)} --direction minimize"
    run_cli(f"{arguments} --trials 15 --study-name old")
    old_study = load_stored_study("old")
    write_objective(f"{body} + 1")
    assert "--warm-start old" in run_cli(f"{arguments} --study-name old").err
    Path("known.toml").write_text("x = -3.5")
    run_cli(f"{arguments} --trials 2 --study-name new --warm-start old --warm-start known.toml")
    assert [t.params for t in load_stored_study("new").trials] == [
        {"x": -3.5},
        old_study.best_params,
    ]
    assert "--warm-start one of" in run_cli(f"{arguments} --warm-start odl").err
    options = {"direction": "minimize", "n_trials": 1, "storage": "other.log", "callbacks": []}
    for source in (old_study, old_study.best_params):
        result = evohpo.run_study("train.py:objective", warm_start=source, **options)
        assert result.params == old_study.best_params


def test_reevaluations_run_after_sampler_stops_study():
    objective = write_objective('return trial.suggest_int("x", 0, 2)')
    options = "--sampler optuna.samplers:BruteForceSampler --reevaluations 2"
    assert run_cli(f"study {objective} --direction minimize {options}").code == 0
    assert [trial.state.name for trial in load_stored_study().trials] == ["COMPLETE"] * 9
