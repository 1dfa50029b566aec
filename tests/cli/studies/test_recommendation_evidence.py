"""When the recommendation overrides the best score, and the parameter diagnostics."""

import json
from pathlib import Path

import pytest
from running import load_stored_study, run_cli, write_objective

from evosampler import recommend_trial

# Its hash makes it non-smooth, but a run's score depends on the parameters alone.
RUGGED = """
import random
x = trial.suggest_float("x", -1, 1)
return x * x + random.Random(f"{x} {SEED}").gauss(0, 0.5)
"""


def run_study(body, options):
    return run_cli(f"study {write_objective(body)} --direction minimize {options}")


@pytest.mark.parametrize(("seed", "method"), [("0", "score"), ("trial.number", "model")])
def test_recommendation_overrides_best_score_only_after_repeated_trial(seed, method):
    body = RUGGED.replace("SEED", seed)
    run_study(body, "--trials 40")
    summary = json.loads(run_study(body, "--trials 40 --json").out)
    study = load_stored_study()
    assert recommend_trial(study).method == "model"
    assert (len(study.trials), study.trials[-1].params) == (41, summary["best"]["params"])
    assert summary["recommended"]["method"] == method
    is_best_score = summary["recommended"]["estimated_value"] == summary["best"]["value"]
    assert is_best_score == (method == "score")


def test_enqueued_value_outside_its_range_is_not_the_best():
    Path("first.toml").write_text("x = -5.0")
    result = run_study(
        'return trial.suggest_float("x", 0, 1)', "--trials 3 --enqueue first.toml --json"
    )
    assert "cannot be the best trial" in result.err
    assert json.loads(result.out)["recommended"]["params"]["x"] >= 0


def test_misspelled_warm_start_parameter_is_reported():
    Path("known.toml").write_text("learning_rte = 0.5")
    result = run_study(
        'return trial.suggest_float("learning_rate", 0, 1)', "--trials 1 --warm-start known.toml"
    )
    assert "learning_rte, which this study has not used. Did you mean learning_rate?" in result.err


def test_tied_trials_are_reported():
    assert (
        "All 4 trials tie"
        in run_study('return 0 * trial.suggest_float("x", 0, 1)', "--trials 4").out
    )
    assert "All 4 trials tie" in run_cli("recommend").out


@pytest.mark.parametrize(("weight", "expected"), [(0, ["y"]), (0.1, [])])
def test_ineffective_parameter_is_reported(weight, expected):
    body = 'return (trial.suggest_float("x", -5, 5) - 2) ** 2'
    body += f' + {weight} * trial.suggest_float("y", -5, 5)'
    assert (
        json.loads(run_study(body, "--trials 30 --json").out)["ineffective_parameters"] == expected
    )
