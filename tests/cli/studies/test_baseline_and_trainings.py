"""--baseline and --trainings, for a function and for a script."""

import json
import sys
from pathlib import Path

import pytest
from running import load_stored_study, run_cli, write_objective

CURVE = """
x = trial.suggest_float("x", 0, 1)
for step in range(1, 11):
    open("steps", "a").write("x")
    trial.report((x - 0.8) ** 2 + 1 / step, step)
    if step < 10 and trial.should_prune():
        raise optuna.TrialPruned
return (x - 0.8) ** 2
"""
SCRIPT = """
import pathlib, sys, time
x, checkpoint = float(sys.argv[1]), pathlib.Path(sys.argv[2], "epoch")
for epoch in range(int(checkpoint.read_text()) + 1 if checkpoint.exists() else 1, 11):
    time.sleep(0.15)
    open("steps", "a").write("x")
    checkpoint.write_text(str(epoch))
    print(f"epoch {epoch} loss={(x - 0.8) ** 2 + 1 / epoch}")
"""


def run_json(arguments):
    result = run_cli(
        f"study {arguments}".replace("study ", "study --json --direction minimize ", 1)
    )
    assert result.code == 0, result.err
    return json.loads(result.out)


def test_center_is_the_baseline_of_any_sampler():
    body = (
        'return trial.suggest_float("x", 2, 4) + len(trial.suggest_categorical("c", ["a", "bc"]))'
    )
    summary = run_json(f"{write_objective(body)} --sampler tpe --trials 4 --reevaluations 1")
    assert load_stored_study().trials[0].params == {"x": 3, "c": "a"}
    gain = summary["gain"]
    assert (gain["baseline_value"], gain["interval"]) == (4, None)
    assert gain["value"] == pytest.approx(4 - summary["best"]["value"])


def test_given_baseline_may_lie_outside_the_space_and_may_win():
    body = """
    decay = trial.suggest_float("decay", 1e-3, 1, log=True)
    width = trial.suggest_int("width", 1, 8)
    return decay - width + len(trial.suggest_categorical("kind", ["long", "longer"]))
    """
    given = {"decay": 0, "width": 20, "kind": "x"}
    Path("mine.json").write_text(json.dumps({"model": given, "api_token": "hunter2", "seed": 3}))
    arguments = f"{write_objective(body)} --baseline mine.json --trials"
    summary = run_json(f"{arguments} 5")
    assert (summary["recommended"]["params"], summary["best"]["value"]) == (given, -19)
    assert run_json(f"{arguments} 6")["gain"]["verdict"] == "none"
    assert sum("baseline" in trial.user_attrs for trial in load_stored_study().trials) == 1
    assert "nothing better than your baseline" in run_cli("recommend").out
    assert b"hunter2" not in Path("evohpo.db").read_bytes()


def test_noisy_gain_has_an_interval_from_reevaluations():
    body = """
    import random
    return 10 * trial.suggest_float("x", 0, 1) + random.Random(trial.number).gauss(0, 0.1)
    """
    summary = run_json(f"{write_objective(body)} --trials 6 --reevaluations 2")
    low, high = summary["gain"]["interval"]
    assert low < 5 - 10 * summary["recommended"]["params"]["x"] < high < low + 1
    run_cli("report --output report.html")
    assert "The search gained" in Path("report.html").read_text()
    assert "The search gained" in load_stored_study().user_attrs["evohpo: gain"]


def test_trainings_count_steps_and_resume_exactly():
    objective = write_objective(CURVE)
    whole = run_json(f"{objective} --trainings 5 --study-name whole")
    trials = load_stored_study("whole").trials
    assert whole["stop_reason"] == "trainings"
    assert 40 < sum(t.user_attrs["cost"] for t in trials) == len(Path("steps").read_text()) <= 50
    assert len(trials) > 10
    assert whole["best"]["params"]["x"] == pytest.approx(0.8, abs=0.05)
    for options in ("--trials 7", "", ""):
        run_json(f"{objective} --trainings 5 --study-name parts {options}")
    resumed = load_stored_study("parts").trials
    assert [(t.params, t.last_step) for t in resumed] == [(t.params, t.last_step) for t in trials]


def test_trainings_of_an_objective_without_steps_are_trials():
    objective = write_objective('return trial.suggest_float("x", 0, 1)')
    assert run_json(f"{objective} --trainings 3")["trials"]["complete"] == 3


@pytest.mark.slow
def test_promoted_script_continues_from_its_checkpoint():
    Path("train.py").write_text(SCRIPT)
    Path("space.toml").write_text("x = { low = 0.0, high = 1.0 }")
    command = f"{sys.executable} -S train.py {{x}} {{checkpoint_directory}}"
    summary = run_json(f"--space space.toml --metric loss --trainings 5 -- {command}")
    trials = load_stored_study().trials
    promoted = [trial for trial in trials if "promotes" in trial.user_attrs]
    assert promoted
    for trial in promoted:
        source = trials[trial.user_attrs["promotes"]]
        assert trial.user_attrs["cost"] == trial.last_step - source.last_step
        assert source.intermediate_values.items() <= trial.intermediate_values.items()
    assert sum(t.user_attrs["cost"] for t in trials) == len(Path("steps").read_text()) <= 52
    assert summary["best"]["value"] == pytest.approx(0.1, abs=0.01)


def test_reevaluation_is_never_pruned():
    body = """
    x = trial.suggest_float("x", 0, 1)
    trial.report(trial.user_attrs.get("reevaluation", 0), 1)
    if trial.should_prune():
        raise optuna.TrialPruned
    return x
    """
    pruner = "--pruner median --pruner-option n_startup_trials=0"
    run_json(f"{write_objective(body)} {pruner} --trials 3 --reevaluations 1")
    assert [trial.state.name for trial in load_stored_study().trials] == ["COMPLETE"] * 6
