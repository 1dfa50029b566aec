"""Scores parsed from the output and metric files of real training libraries."""

import json
import shlex
import sys
from pathlib import Path

import pytest
from running import count_states, load_stored_study, run_cli

pytestmark = pytest.mark.slow

# Each script writes the score of the model that it keeps to `expected`.
DATA = """
import sys
import numpy as np
rng = np.random.default_rng(0)
features = rng.normal(size=(240, 20)).astype("float32")
labels = (features[:, 0] + rng.normal(size=240) > 0).astype("float32")
training, validation = (features[:120], labels[:120]), (features[120:], labels[120:])
def save(value):
    open("expected", "w").write(str(float(value)))
"""
KERAS = """
import keras
keras.utils.set_random_seed(0)
model = keras.Sequential([keras.layers.Dense(64, "relu"), keras.layers.Dense(1, "sigmoid")])
model.compile(keras.optimizers.Adam(0.03), "binary_crossentropy")
callbacks = [keras.callbacks.EarlyStopping(patience=4, restore_best_weights=True)]
model.fit(*training, validation_data=validation, epochs=30, callbacks=callbacks)
save(model.evaluate(*validation, verbose=0))
"""
XGBOOST = """
import xgboost
model = xgboost.XGBClassifier(n_estimators=200, early_stopping_rounds=7)
save(model.fit(*training, eval_set=[training, validation]).best_score)
"""
LIGHTGBM = """
import lightgbm
sets = [lightgbm.Dataset(*part) for part in (training, validation)]
callbacks = [lightgbm.early_stopping(9), lightgbm.log_evaluation()]
model = lightgbm.train({"objective": "binary"}, sets[0], 200, sets, callbacks=callbacks)
save(model.best_score["valid_1"]["binary_logloss"])
"""
LIGHTNING = """
import os, signal, lightning, torch
from lightning.pytorch import loggers
class Module(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(20, 1)
    def training_step(self, batch):
        if self.current_epoch == 2 and os.path.exists("preempt"):
            os.remove("preempt")
            os.kill(os.getpid(), signal.SIGTERM)
        return ((self.layer(batch[0])[:, 0] - batch[1]) ** 2).mean()
    def validation_step(self, batch):
        self.log("val_loss", ((self.layer(batch[0])[:, 0] - batch[1]) ** 2).mean(), prog_bar=True)
    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.05)
loaders = [torch.utils.data.DataLoader(list(zip(*part)), 60) for part in (training, validation)]
logger = [loggers.CSVLogger(sys.argv[2]), loggers.TensorBoardLogger(sys.argv[2], "events")]
trainer = lightning.Trainer(max_epochs=4, logger=logger, enable_checkpointing=False)
trainer.fit(module := Module(), *loaders)
save(trainer.validate(module, loaders[1])[0]["val_loss"])
"""
TORCHRUN = """
import os
for epoch in range(3):
    sys.stdout.write(f"epoch {epoch} val_loss={3 - epoch + int(os.environ['RANK'])}\\n")
save(1.5)
"""


def run_script(library, body, options, launcher=""):
    pytest.importorskip(library)
    Path("train.py").write_text(DATA + body)
    Path("space.toml").write_text("x = 1")
    command = f"{sys.executable} {launcher} train.py {{x}} {{trial_directory}}"
    return run_cli(f"study --space space.toml --direction minimize --json {options} -- {command}")


def assert_kept_model_is_scored(result):
    assert result.code == 0, result.err
    expected = float(Path("expected").read_text())
    assert json.loads(result.out)["best"]["value"] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize(
    ("library", "body", "metric"),
    [
        ("keras", KERAS, "val_loss"),
        ("xgboost", XGBOOST, "validation_1-logloss"),
        ("lightgbm", LIGHTGBM, "binary_logloss"),
    ],
    ids=["keras", "xgboost", "lightgbm"],
)
def test_early_stopping_scores_retained_model(library, body, metric):
    assert_kept_model_is_scored(run_script(library, body, f"--metric {metric}"))
    (trial,) = load_stored_study().trials
    assert max(list(trial.intermediate_values.values())[-2:]) > trial.value + 1e-3


def test_lightning_is_retried_after_sigterm_and_scored_by_its_table():
    Path("preempt").touch()
    result = run_script("lightning", LIGHTNING, "--metric val_loss")
    assert_kept_model_is_scored(result)
    assert count_states(load_stored_study()) == {"INTERRUPTED": 1, "COMPLETE": 1}
    assert "no steps to prune on" in result.err


@pytest.mark.parametrize("pattern", ["lightning_logs/*/metrics.csv", "events"])
def test_lightning_metric_files_provide_intermediate_values(pattern):
    options = f"--metric val_loss --metric-file {shlex.quote(f'{{trial_directory}}/{pattern}')}"
    assert_kept_model_is_scored(run_script("lightning", LIGHTNING, options))
    assert len(load_stored_study().trials[0].intermediate_values) == 5


def test_torchrun_ranks_are_ambiguous_until_averaged():
    launcher = "-m torch.distributed.run --nproc-per-node 2 --master-addr 127.0.0.1"
    assert "2 series" in run_script("torch", TORCHRUN, "--metric val_loss", launcher).err
    options = "--metric val_loss --metric-reduction mean"
    assert_kept_model_is_scored(run_script("torch", TORCHRUN, options, launcher))


def test_edited_hydra_config_starts_a_new_study():
    pytest.importorskip("hydra")
    Path("train.py").write_text(
        "import hydra\n"
        "@hydra.main(config_path='conf', config_name='config', version_base=None)\n"
        "def main(config):\n"
        "    print('loss:', config.x + config.offset)\n"
        "main()\n"
    )
    Path("space.toml").write_text("x = 1")
    Path("conf").mkdir()
    arguments = "study --space space.toml --metric loss --direction minimize --json --"
    arguments += f" {sys.executable} train.py x={{x}}"
    for offset in (2, 2, 8):
        Path("conf/config.yaml").write_text(f"x: 0\noffset: {offset}\n")
        assert json.loads(run_cli(arguments).out)["best"]["value"] == 1 + offset
    assert len(json.loads(run_cli("studies --json").out)) == 2
