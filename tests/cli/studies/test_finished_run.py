"""A repeat of a finished study reads no data, unless something has changed."""

import json
from pathlib import Path

import optuna
import pytest
from running import load_stored_study, run_cli

import evohpo.objectives.heart
from evohpo.cli.api.planning import hash_inputs
from evohpo.cli.common.options import StudyOptions


@pytest.mark.slow
def test_the_data_is_read_again_only_after_a_change():
    table = Path("table.csv")
    table.write_text(evohpo.objectives.heart.HeartObjective.bundled_table[0].read_text())

    def run_study(options=""):
        result = run_cli(f"study heart --data {table} --epochs 1 --trials 2 --json {options}")
        assert result.code == 0, result.err
        return "Data:" in result.err, json.loads(result.out)

    _, summary = run_study()
    assert run_study() == (False, summary)
    Path(summary["model"]).unlink()
    assert run_study()[0]
    assert Path(summary["model"]).exists()
    assert run_study("--decision-threshold 0.25")[1]["test"] != summary["test"]
    assert run_study()[1]["test"] == summary["test"]
    load_stored_study().add_trial(optuna.trial.create_trial(state=optuna.trial.TrialState.FAIL))
    assert [run_study()[0], run_study()[0]] == [True, False]
    table.write_text("".join(table.read_text().splitlines(keepends=True)[:-1]))
    assert run_study()[1]["data"]["rows"] == summary["data"]["rows"] - 1


def test_data_hash_covers_every_image_or_is_none():
    def hash_data(data):
        return hash_inputs(StudyOptions(objective=["xray"], data=data))

    image = Path("images/ill/1.png")
    image.parent.mkdir(parents=True)
    image.write_text("a")
    first_hash = hash_data("images")
    assert first_hash == hash_data("images") is not None
    image.write_text("bb")
    assert hash_data("images") != first_hash
    Path("labels.csv").touch()
    Path("images/linked").symlink_to(image.parent.absolute())
    assert list(map(hash_data, ["images", "labels.csv", "~/absent"])) == [None] * 3
