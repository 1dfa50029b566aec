"""Budgets, pruners and storage failures, as the command and the API show them."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest
from running import load_stored_study, run_cli, write_objective

import evohpo

CURVE = """
x = trial.suggest_float("x", 0, 1)
for step in range(5, 46):
    trial.report(x + 1 / step, step)
    if trial.should_prune():
        raise optuna.TrialPruned
return x
"""
LIGHTNING = """
import lightning, optuna, torch
from optuna_integration import PyTorchLightningPruningCallback

class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1, 1)
    def training_step(self, batch):
        return self.layer(batch).sum()
    def validation_step(self, batch):
        self.log("loss", 1.0 + self.current_epoch, sync_dist=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)

def objective(trial):
    trial.study.pruner = optuna.pruners.ThresholdPruner(upper=2.5)
    callback = PyTorchLightningPruningCallback(trial, "loss")
    trainer = lightning.Trainer(
        accelerator="cpu", devices=2, strategy="ddp_spawn", max_epochs=5, callbacks=[callback],
        logger=False, enable_checkpointing=False, enable_progress_bar=False,
    )
    trainer.fit(Module(), *[torch.utils.data.DataLoader(torch.ones(4, 1), 2)] * 2)
    callback.check_pruned()
    return trial.suggest_float("x", 0, 1)
"""


@pytest.mark.slow
def test_cost_budget_of_the_sampler_stops_the_study_and_its_resume():
    objective = write_objective(
        'trial.set_user_attr("cost", 2)\nreturn trial.suggest_float("x", 0, 1)'
    )
    for _ in range(2):
        result = run_cli(
            f"study {objective} --direction minimize --sampler-option cost_budget=5 --json"
        )
        summary = json.loads(result.out)
        assert (summary["stop_reason"], summary["trials"]["complete"]) == ("cost_budget", 2)


@pytest.mark.slow
def test_timeout_becomes_the_cost_budget_of_the_sampler():
    body = 'time.sleep(0.1)\ntrial.set_user_attr("budget", trial.study.sampler.cost_budget)\n'
    objective = write_objective(body + 'return trial.suggest_float("x", 0, 1)')
    run_cli(f"study {objective} --direction minimize --timeout 3")
    budgets = [trial.user_attrs["budget"] for trial in load_stored_study().trials]
    assert budgets[0] is None
    assert 0.1 < budgets[-1] <= 3


def test_sampler_option_takes_plain_text():
    Path("labelled.py").write_text(
        "from optuna.samplers import RandomSampler\n"
        "class Sampler(RandomSampler):\n"
        "    def __init__(self, label='', count=1):\n"
        "        super().__init__()\n"
        "        self.label = label\n"
    )
    objective = write_objective("return len(trial.study.sampler.label)")
    command = f"study {objective} --direction minimize --trials 1 --sampler labelled:Sampler --json"
    assert json.loads(run_cli(f"{command} --sampler-option label=abc").out)["best"]["value"] == 3
    assert "is not a number" in run_cli(f"{command} --sampler-option count=abc").err


def test_hyperband_has_its_first_rung_at_the_first_report():
    options = "--direction minimize --sampler random --pruner hyperband --trials 30 --study-name s"
    assert run_cli(f"study {write_objective(CURVE)} {options}").code == 0
    steps = {t.last_step for t in load_stored_study().trials if t.state.name == "PRUNED"}
    assert 5 in steps
    assert steps <= {5, 15, 45}


def test_corrupt_database_raises_storage_error():
    run_cli(f"study {write_objective('return 1')} --direction minimize --trials 1")
    with closing(sqlite3.connect("evohpo.db")) as connection:
        connection.execute("DROP TABLE trial_values")
    with pytest.raises(evohpo.StorageError, match="no such table: trial_values"):
        evohpo.load_result()


@pytest.mark.slow
def test_lightning_pruning_callback_works_under_ddp():
    pytest.importorskip("lightning")
    Path("train.py").write_text(LIGHTNING)
    Path("first.toml").write_text("x = 0.5")  # The baseline is never pruned.
    result = run_cli(
        "study train.py:objective --direction minimize --trials 1 --enqueue first.toml"
    )
    trial = load_stored_study().trials[0]
    assert trial.state.name == "PRUNED", result.err
    assert trial.intermediate_values == {0: 1, 1: 2, 2: 3}
