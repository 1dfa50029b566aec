"""The reported best trial is one of the current code and space, and can be reproduced."""

import json
import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
from running import (
    count_states,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
    write_objective,
)

from evohpo.cli.studies.pruners import HalvingPruner
from evohpo.objectives.errors import InputError
from evohpo.objectives.spaces import read_space_changes
from evohpo.objectives.tabular.protocol import build_default_space

pytestmark = pytest.mark.slow

LINEAR = 'return trial.suggest_float("x", 0, 10)'


def run_study(body=None, options=""):
    if body:
        write_objective(body)
    result = run_cli(f"study train.py:objective --direction minimize --json {options}")
    result.summary = json.loads(result.out or "null")
    return result


def test_changed_code_starts_a_new_study_and_comments_do_not():
    Path("helper.py").write_text("OFFSET = 0")
    body = f"from helper import OFFSET\n{LINEAR} + OFFSET"
    name = run_study(body, "--trials 3").summary["study"]
    assert (
        run_study(f'"""Documented."""\n\n{body}  # Commented.', "--trials 3").summary["study"]
        == name
    )
    Path("helper.py").write_text("OFFSET = 100")
    changed = run_study(options="--trials 3")
    assert f"Since study {name!r}, the objective's code" in changed.err
    assert changed.summary["best"]["value"] > 100
    assert "would overwrite" in run_cli(f"report --study-name {name} --output helper.py").err
    Path("helper.py").write_text("OFFSET = 0")
    assert run_study(options="--trials 3").summary["study"] == name


def test_named_study_requires_allow_code_change_and_selects_in_narrowed_range():
    run_study(LINEAR, "--study-name s --trials 6")
    narrowed = 'return trial.suggest_float("x", 8, 10)'
    refused = run_study(narrowed, "--study-name s --trials 9")
    assert (refused.code, len(load_stored_study().trials)) == (1, 6)
    assert "--allow-code-change" in refused.err
    allowed = run_study(options="--study-name s --trials 9 --allow-code-change")
    assert allowed.summary["best"]["value"] >= 8 > load_stored_study().best_value


def test_a_dependent_range_excludes_no_trial():
    body = 'return trial.suggest_float("y", trial.suggest_float("x", 0, 9), 10)'
    run_study(body, "--trials 6 --sampler random")
    assert (
        run_study(options="--trials 9 --sampler random").summary["best"]["value"]
        == load_stored_study().best_value
    )


def test_saved_model_params_are_within_narrowed_space():
    arguments = "study heart --epochs 1 --study-name s --json"
    first = json.loads(run_cli(f"{arguments} --trials 2").out)
    Path("space.toml").write_text("[units_1]\nlow = 2\nhigh = 3")
    narrowed = json.loads(run_cli(f"{arguments} --trials 3 --space space.toml").out)
    assert narrowed["best"]["trial"] == narrowed["tested_trial"] == 2
    assert narrowed["model"] != first["model"]


def test_a_moved_database_resumes():
    name = run_study(LINEAR, "--trials 2").summary["study"]
    Path("archive").mkdir()
    shutil.move("evohpo.db", "archive")
    moved = run_study(options="--trials 3 --storage sqlite:///archive/evohpo.db").summary
    assert (moved["study"], moved["trials"]["complete"]) == (name, 3)


def test_failed_trials_do_not_consume_budget_after_fix():
    assert run_study(f'open("data.txt")\n{LINEAR}', "--trials 3").code == 1
    Path("data.txt").touch()
    assert run_study(options="--trials 3").summary["trials"]["complete"] == 3
    assert "is finished" in run_study(options="--trials 3").err


def test_changed_choices_stop_study_immediately():
    run_study('return trial.suggest_categorical("c", [1, 2, 3])', "--trials 2")
    result = run_study('return trial.suggest_categorical("c", [4, 5])', "--allow-code-change")
    assert "changed a parameter's choices" in result.err
    assert (result.code, count_states(load_stored_study())) == (
        1,
        {"COMPLETE": 2, "INTERRUPTED": 1},
    )


def test_code_edit_during_run_stops_study_immediately():
    body = f'open("started", "w")\ntime.sleep(0.1)\n{LINEAR}'
    with start_command(
        f"study {write_objective(body)} --direction minimize --trials 500"
    ) as process:
        wait_until(Path("started").exists)
        write_objective(f"{body} + 1")
        assert "was edited while the study ran" in process.stderr.read()
    assert "FAIL" not in count_states(load_stored_study())


def test_a_printed_parameter_is_exact():
    printed = run_cli(f"study {write_objective(LINEAR)} --direction maximize --trials 12").out
    assert float(printed.split("x=")[1].split()[0]) == load_stored_study().best_params["x"]


@pytest.mark.parametrize("value", ["float('inf')", "-float('inf')", "'0.5'", "1j"])
def test_invalid_objective_value_yields_no_best_trial(value):
    result = run_study(f"return {value}", "--trials 2")
    assert (result.code, result.summary["best"]) == (1, None)


def test_compare_with_a_timeout_keeps_each_samplers_trials():
    arguments = (
        f"compare {write_objective(LINEAR)} --direction minimize --samplers random,tpe --seeds 1"
    )
    rows = json.loads(run_cli(f"{arguments} --trials 99999 --timeout 1.5 --json").out)["samplers"]
    for row in rows.values():
        study = load_stored_study(row["studies"][0])
        assert (row["values"], row["trials"]) == ([study.best_value], [len(study.trials)])


def test_mostly_invalid_space_runs_all_requested_trials():
    body = """
        a, b, c = (trial.suggest_float(name, 0, 1) for name in "abc")
        if not a < b < c:
            raise ValueError("unordered")
        return c - a
    """
    counts = run_study(body, "--trials 50").summary["trials"]
    assert counts["complete"] + counts["failed"] == 50


@pytest.mark.parametrize("workers", [1, 2])
def test_an_exhausted_space_ends_the_study(workers):
    body = """
        depth = trial.suggest_int("depth", 1, 2)
        return depth + trial.suggest_float("rate", 0, 0.3, step=0.1) + trial.suggest_int("n", 1, 3)
    """
    for _ in range(2):
        assert "is exhausted" in run_study(body, f"--workers {workers}").err
        assert len({trial.value for trial in load_stored_study().trials}) == 16
        assert len(load_stored_study().trials) <= 24 + 2 * (workers - 1)


def test_numpy_scores_and_user_attrs_are_stored():
    body = """
        import numpy as np
        size = trial.suggest_categorical("size", np.arange(3))
        rate = trial.suggest_categorical("rate", list(np.float32([0.1, 0.2])))
        trial.set_user_attr("scores", {"folds": np.ones(2), "count": np.int64(2)})
        return np.array([size + rate])
    """
    assert run_study(body, "--trials 6").summary["best"]["value"] == pytest.approx(0.1)
    assert load_stored_study().best_trial.user_attrs["scores"] == {"folds": [1, 1], "count": 2}


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('units_1 = {log = "false"}', "units_1: log is 'false'"),
        ("units_1 = {step = 2.5}", "units_1: step is 2.5"),
        ("l2 = {low = 0}", "l2: low is 0 on a log scale"),
        ("units_1 = {high = 1000000000}", "units_1: high .* to 10,000"),
    ],
)
def test_a_space_file_is_validated(text, cause):
    Path("space.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_space_changes(Path("space.toml"), build_default_space(300))


def test_halving_prunes_once_at_first_report():
    def objective(trial):
        value = np.sin(trial.number)
        for step in (10, 20, 40):
            trial.report(value, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = optuna.create_study(pruner=HalvingPruner())
    study.optimize(objective, n_trials=100)
    assert 15 < sum(trial.last_step > 10 for trial in study.trials) < 35


@pytest.mark.parametrize(
    "option", ["--workers 9999", "--trials 9999999", "--timeout inf", "--trial-timeout inf"]
)
def test_out_of_range_option_is_named_in_error(option):
    assert option.split()[0] in run_study(LINEAR, option).err


def test_unknown_study_name_lists_only_closest_matches():
    storage = optuna.storages.RDBStorage("sqlite:///evohpo.db")
    for number in range(40):
        optuna.create_study(storage=storage, study_name=f"study{number}")
    assert "study17, " in (message := run_cli("report --study-name stady17").err)
    assert "and 30 more" in message
