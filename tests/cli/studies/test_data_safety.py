"""No command loses a file, scores training data as new, or prints a secret."""

import json
import os
import shutil
import sqlite3
import stat
import threading
from contextlib import closing
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from running import (
    count_states,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
    write_objective,
)

from evohpo.cli.studies.database import Database

pytestmark = pytest.mark.slow

QUADRATIC = 'return trial.suggest_float("x", -1, 1) ** 2'
TABLE_STUDY = "study heart --data table.csv --trials 1 --epochs 1 --outer-folds 0 --json"
IMAGE_STUDY = "study xray --data images --trials 1 --epochs 1 --image-size 16 --json"


def write_image(name, seed):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    pixels = np.random.default_rng(seed).integers(256, size=(16, 16), dtype=np.uint8)
    Image.fromarray(pixels).save(name)


def write_table(row_count=120, **columns):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(columns or {name: rng.normal(size=row_count).round(4) for name in "abc"})
    table["target"] = rng.integers(2, size=row_count)
    table.to_csv("table.csv", index=False)
    return table


def get_scores(data):
    return json.loads(run_cli(f"predict --data {data} --json").out)["scores"]


def read_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


@pytest.fixture
def function_study():
    assert run_cli(f"study {write_objective(QUADRATIC)} --direction minimize --trials 3").code == 0


def test_no_output_replaces_a_file_that_a_study_depends_on(function_study):
    write_table()
    summary = json.loads(run_cli(TABLE_STUDY).out)
    shutil.copy("table.csv", "new.csv")
    Path("symbolic").symlink_to("evohpo.db")
    Path("hard").hardlink_to(summary["model"])
    splits = Path(summary["model"]).with_name("splits.csv")
    before = read_files()
    paths = ["evohpo.db", "evohpo.db-wal", "symbolic", "hard", splits, "train.py"]
    for output in [*paths, f"../{Path.cwd().name}/table.csv"]:
        for command in ("report", "predict --data new.csv"):
            result = run_cli(f"{command} --study-name {summary['study']} --output {output}")
            assert "would overwrite" in result.err
    compare = "compare train.py:objective --direction minimize --output"
    assert all("would overwrite" in run_cli(f"{compare} {path}").err for path in paths[:3])
    assert read_files().items() >= before.items()


def test_output_follows_symlink_and_preserves_file_mode(function_study):
    Path("private.html").touch(0o600)
    Path("link.html").symlink_to("private.html")
    assert run_cli("report --output link.html").code == 0
    assert Path("link.html").is_symlink()
    assert Path("private.html").read_text().startswith("<!doctype html>")
    assert stat.S_IMODE(Path("private.html").stat().st_mode) == 0o600
    os.mkfifo("pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(Path("pipe").read_text()), daemon=True)
    reader.start()
    assert run_cli("report --output pipe").code == 0
    reader.join()
    assert Path("pipe").is_fifo()
    assert received[0].startswith("<!doctype html>")


@pytest.mark.parametrize("pattern", ["evohpo.db", "evohpo.db*"])
def test_a_deleted_database_stops_the_study_and_its_trials_are_saved(pattern):
    objective = write_objective(
        f'open(f"started{{trial.number}}", "w")\ntime.sleep(0.1)\n{QUADRATIC}'
    )
    with start_command(f"study {objective} --direction minimize --trials 500") as process:
        wait_until(Path("started5").exists)
        for path in Path().glob(pattern):
            path.unlink()
        assert "was deleted or replaced" in process.stderr.read()
        assert process.wait() == 1
    (backup,) = Path().glob("evohpo-recovered-*.db")
    assert 5 <= count_states(load_stored_study(storage=f"sqlite:///{backup}"))["COMPLETE"] < 30


@pytest.mark.parametrize("command", ["report", "dashboard", "predict --data new.csv"])
def test_unrelated_database_is_rejected_and_unmodified(command):
    with closing(sqlite3.connect("evohpo.db")) as connection:
        connection.execute("CREATE TABLE notes (text)")
    before = read_files()
    assert "not an Optuna database" in run_cli(command).err
    assert read_files() == before


@pytest.mark.parametrize("is_writable", [True, False])
def test_report_creates_no_files_in_database_directory(function_study, monkeypatch, is_writable):
    monkeypatch.setattr(Database, "is_writable", is_writable)  # Root can write anywhere.
    before = read_files()
    assert run_cli(f"report --output {os.devnull}").code == 0
    assert read_files() == before


def test_rerun_restores_results_with_non_utf8_file_name():
    for index in range(40):
        label = ["normal", "\x1b[31mill"][index % 2]
        write_image(os.fsdecode(f"images/{label}/{index}\xe9.png".encode("latin-1")), index)
    model = Path(json.loads(run_cli(IMAGE_STUDY).out)["model"])
    expected = run_cli("predict --data images").out
    assert "\x1b" not in expected
    partial_directory = model.parents[1] / ".partial-stale"
    for path in (model, model.with_name("splits.csv")):
        partial_directory.mkdir()
        path.write_bytes(path.read_bytes()[:-4] + b"0000")
        assert "missing or corrupt" in run_cli("predict --data images").err
        assert json.loads(run_cli(IMAGE_STUDY).out)["looks"] == 1
        assert run_cli("predict --data images").out == expected
        assert not partial_directory.exists()
    assert (
        "would overwrite"
        in run_cli(f"report --output {os.fsdecode(b'images/normal/0' + bytes([0xE9]))}.png").err
    )


def test_a_later_visit_of_a_training_patient_is_not_scored():
    table = write_table().assign(patient_id=range(120))
    table.to_csv("table.csv", index=False)
    tested = json.loads(run_cli(TABLE_STUDY).out)["test"]
    table.assign(a=table["a"] + 0.01, patient_id=[f"{i:04}" for i in range(120)]).to_csv(
        "later.csv", index=False
    )
    assert get_scores("later.csv")["rows"] == tested["rows"]
    assert get_scores("later.csv --group none")["rows"] == 120


def test_visits_without_their_patient_column_are_not_scored():
    table = write_table()
    table.assign(patient_id=np.arange(120) // 2).to_csv("table.csv", index=False)
    run_cli(TABLE_STUDY)
    table.assign(a=table["a"] + 0.01).to_csv("later.csv", index=False)
    assert get_scores("later.csv") is None
    assert get_scores("later.csv --group none")["rows"] == 120


def test_a_later_image_of_a_training_patient_is_not_scored():
    for index in range(40):
        label = ["normal", "ill"][index % 2]
        for shot, directory in enumerate(["images", "images", "later"]):
            write_image(f"{directory}/{label}/p{index}_{shot}.png", [index, shot])
    summary = json.loads(run_cli(IMAGE_STUDY).out)
    assert summary["data"]["group_count"] == 40
    assert get_scores("later")["rows"] == summary["test"]["rows"] / 2


def test_training_rows_are_recognized_in_any_order():
    rng = np.random.default_rng(1)
    table = write_table(300, **{name: rng.integers(2, size=300) for name in "abcdefghij"})
    tested = json.loads(run_cli(TABLE_STUDY).out)["test"]
    table.sort_values(list(table)).to_csv("sorted.csv", index=False)
    assert get_scores("sorted.csv")["confusion"] == tested["confusion"]
    pd.DataFrame(rng.integers(2, size=table.shape), columns=list(table)).to_csv(
        "new.csv", index=False
    )
    assert get_scores("new.csv")["rows"] == 300


@pytest.mark.parametrize(
    "arguments",
    [
        "report --storage nosuch://me@localhost/db?password=s3c%40ret",
        "report --storage nosuch://me@localhost/db?sslpassword=s3cret",
        "study postgresql://me:s3c@ret@localhost/db",
        "report postgresql://me:s3cret@localhost/db",
        "report 'postgresql://me@corp:s3c ret@localhost/db'",
        "report --storage nosuch://localhost/db?odbc_connect=PWD%3Ds3cret%3BUID%3Dme",
        "study heart --data postgresql://me:s3cret@localhost/db",
    ],
)
def test_no_error_prints_a_password(arguments):
    result = run_cli(arguments)
    assert result.code
    assert "s3c" not in result.err
    assert "ret@" not in result.err


def test_redaction_reveals_no_password():
    url = "postgresql://postgres:postgres@localhost/postgres"
    assert Database(url).redact(url) == "postgresql://postgres:***@localhost/postgres"
    database = Database("postgresql://me@localhost/db?password=a%2Fb+c")
    assert database.redact("tried 'a/b c', a%2Fb%20c and a%2Fb+c") == "tried '***', *** and ***"
