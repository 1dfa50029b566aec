"""Stopping rules, `studies`, `recommend`, and the storages that they read."""

import json
import math
import signal
import tomllib
from pathlib import Path

import optuna
import pytest
import yaml
from optuna.storages.journal import JournalFileBackend
from problems import mixed_objective
from running import (
    STORAGE,
    count_states,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
    write_objective,
)

from evohpo.cli.common.options import StudyOptions
from evohpo.cli.studies.database import Database

pytestmark = pytest.mark.slow

SPHERE = 'return (trial.suggest_float("x", -5, 5) - 2) ** 2'


def run_study(body, options=""):
    result = run_cli(f"study {write_objective(body)} --direction minimize --json {options}")
    assert result.code == 0, result.err
    return json.loads(result.out)


def open_journal():
    return optuna.storages.JournalStorage(JournalFileBackend("j.log"))


@pytest.mark.parametrize(("text", "seconds"), [("90m", 5400), ("1h30s", 3630), ("2.5", 2.5)])
def test_timeout_parses_duration_units(text, seconds):
    assert StudyOptions(objective="heart", timeout=text).timeout == seconds


def test_timeout_without_trials_sets_no_trial_limit():
    body = f"if trial.number == 110:\n    trial.study.stop()\n{SPHERE}"
    summary = run_study(body, "--timeout 8h --sampler random")
    assert (summary["trials"]["complete"] > 100, summary["stop_reason"]) == (True, "requested")
    assert run_study(SPHERE, "--timeout 0.2s")["stop_reason"] == "timeout"


@pytest.mark.parametrize(
    ("options", "count", "reason"),
    [("--max-stagnation-trials 3", 8, "stagnation"), ("--stop-value -2", 3, "stop_value")],
)
def test_stopping_rule_stops_new_and_resumed_study(options, count, reason):
    body = 'trial.suggest_float("x", 0, 1)\nreturn -min(trial.number, 4)'
    for _ in range(2):
        summary = run_study(body, options)
        assert (summary["trials"]["complete"], summary["stop_reason"]) == (count, reason)


def test_summary_reports_best_value_at_range_bound():
    body = """
    rate, x = trial.suggest_float("lr", 1e-3, 1, log=True), trial.suggest_float("x", -5, 5)
    return rate**0.2 + (x / 5) ** 2
    """
    result = run_cli(f"study {write_objective(body)} --direction minimize --trials 30")
    assert "lower bound of lr, 0.001" in result.out
    assert "low = 0.0001" in result.out
    assert "bound of x" not in result.out


@pytest.mark.parametrize(
    ("name", "parse"),
    [("b.json", json.loads), ("b.toml", tomllib.loads), ("b.yaml", yaml.safe_load)],
)
def test_a_recommendation_can_be_enqueued(name, parse):
    study = optuna.create_study(storage="sqlite:///plain.db", direction="maximize")
    for x in (2e-5, 1e-5):
        study.enqueue_trial({"x": x}, user_attrs={"note": "no"})
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), 2)
    assert run_cli(f"recommend --storage sqlite:///plain.db --output {name}").code == 0
    document = parse(Path(name).read_text())
    assert (document["params"], document["user_attrs"]) == ({"x": 2e-5}, {"note": "no"})
    run_cli(f"recommend --storage sqlite:///plain.db --top-k 5 --output {name}")
    for trial_count in (3, 4):
        run_study(SPHERE, f"--enqueue {name} --trials {trial_count}")
    values = [trial.params["x"] for trial in load_stored_study().trials]
    assert (values[:2], len(set(values))) == ([2e-5, 1e-5], 4)


def test_bulk_trial_reads_match_optuna():
    def objective(trial):
        for step, value in enumerate([1.5, math.inf, -math.inf]):
            trial.report(value, step)
        trial.set_user_attr("list", [None, {"a": "é"}])
        return [mixed_objective(trial), math.inf, math.nan][trial.number % 3]

    study = optuna.create_study(storage=STORAGE)
    study.optimize(objective, 6)
    study.ask()
    study.enqueue_trial({"int": 2})
    with Database(STORAGE).open_for_reading() as storage:
        trials = optuna.load_study(study_name=None, storage=storage).trials
    assert trials == study.trials
    assert [list(t.params) for t in trials] == [list(t.params) for t in study.trials]


@pytest.mark.parametrize("storage", [STORAGE, "j.log"])
def test_every_reported_value_is_stored(storage):
    body = f"""
for step in range(300):
    trial.report(trial.number - step, step)
    if trial.should_prune() and step == 200:
        raise optuna.TrialPruned
assert trial.number != 1
{SPHERE}"""
    options = "--pruner median --pruner-option n_startup_trials=1 --pruner-option n_min_trials=2"
    run_study(body, f"--trials 4 --storage {storage} {options}")
    study = load_stored_study(storage=open_journal() if storage == "j.log" else storage)
    assert [len(trial.intermediate_values) for trial in study.trials] == [300, 300, 300, 201]
    assert study.trials[3].value == -197


def test_commands_accept_journal_storage_and_killed_study_resumes():
    body = f"""
    trial.suggest_int("n", 0, 99)
    if trial.number == 2:
        open("stuck", "w")
        time.sleep(100)
    {SPHERE}
    """
    arguments = f"study {write_objective(body)} --direction minimize --trials 4 --storage j.log"

    def read_entry():
        return json.loads(run_cli("studies --storage j.log --json").out)[0]

    with start_command(arguments) as process:
        wait_until(Path("stuck").exists)
        wait_until(lambda: Path("j.log.heartbeats/2").exists())
        assert read_entry()["state"] == "running"
        process.send_signal(signal.SIGKILL)
    wait_until(lambda: read_entry()["state"] == "interrupted")
    assert run_cli(arguments).code == 0
    study = load_stored_study(storage=open_journal())
    assert count_states(study) == {"COMPLETE": 4, "INTERRUPTED": 1}
    assert (read_entry()["state"], read_entry()["best_value"]) == ("finished", study.best_value)
    assert "train.py:objective" in run_cli("studies --storage j.log").out
    assert run_cli("report --storage j.log").code == 0
    assert "would overwrite" in run_cli("report --storage j.log --output j.log").err


def test_non_journal_file_is_rejected_and_unmodified():
    Path("data.csv").write_text("a,b")
    result = run_cli(f"study {write_objective(SPHERE)} --direction minimize --storage data.csv")
    assert ("not a journal" in result.err, Path("data.csv").read_text()) == (True, "a,b")


def test_the_version_is_printed():
    assert run_cli("--version").out.startswith("evohpo 0.")
