import json
import subprocess
import sys
from pathlib import Path

import optuna
import pytest
from running import PROGRAM, STORAGE, find_free_port, load_stored_study, run_cli, start_command

HEART_STUDY = "study heart --sampler es-nm --epochs 2"


@pytest.mark.slow
def test_json_is_only_stdout_and_stderr_has_no_framework_logs():
    arguments = f"{HEART_STUDY} --trials 6 --json".split()
    completed = subprocess.run([*PROGRAM, *arguments], capture_output=True, text=True, check=True)
    summary, study = json.loads(completed.stdout), load_stored_study()
    assert summary["trials"] == {"complete": 6, "pruned": 0, "failed": 0, "interrupted": 0}
    assert summary["best"]["value"] == study.best_value
    assert summary["data"]["rows"] == 297
    assert summary["baseline"]["accuracy"] > 0.75
    assert summary["test"]["log_loss"] > 0
    assert Path(summary["model"]).is_file()
    assert study.trials[-1].user_attrs.keys() == {
        "epochs",
        "epochs_over_all_folds",
        "generation",
        "parents",
        "sigma",
    }
    assert "tensorflow" in study.user_attrs["evohpo"]["versions"]
    starts = ("Data", "  ", "Study", "Settings", "Training", "trial", "Next")
    assert all(line.startswith(starts) for line in completed.stderr.splitlines()), completed.stderr


@pytest.mark.slow
def test_trials_option_is_total_across_resumes():
    first = run_cli(f"{HEART_STUDY} --trials 2")
    second_result = run_cli(f"{HEART_STUDY} --trials 2")
    assert "is finished" in second_result.err
    assert second_result.out == first.out
    assert "logistic regression" in first.out
    extended = run_cli(f"{HEART_STUDY} --trials 12")
    assert "12 complete" in extended.out
    assert len(load_stored_study().trials) == 12
    assert load_stored_study().best_trial.number >= 2
    assert "evaluation 2 on the test split" in extended.out


@pytest.mark.slow
def test_resume_rejects_changed_split_seed():
    run_cli(f"{HEART_STUDY} --trials 1 --study-name mine")
    refused = run_cli(f"{HEART_STUDY} --trials 2 --study-name mine --split-seed 4")
    assert refused.code == 1
    assert "split_seed is 4, but the stored value is 0" in refused.err
    assert len(load_stored_study("mine").trials) == 1


@pytest.mark.slow
def test_compare_uses_one_split_and_separate_studies():
    result = run_cli("compare heart --epochs 1 --samplers es-11,random --seeds 2 --trials 2 --json")
    rows = json.loads(result.out)["samplers"]
    studies = [load_stored_study(name) for row in rows.values() for name in row["studies"]]
    assert len({study.study_name for study in studies}) == 4
    assert len({s.user_attrs["evohpo_result"]["baseline"]["log_loss"] for s in studies}) == 1
    assert 0 < rows["random"]["test"]["accuracy"]["mean"] <= 1


@pytest.mark.slow
def test_space_file_and_sampler_options_are_applied():
    Path("space.toml").write_text(
        'optimizer = "adam"\nactivation = ["relu", "elu"]\ndropout = 0\nbatch_size = [16, 32]\n'
        "[units_1]\nlow = 200\nhigh = 300\n"
    )
    named = f"{HEART_STUDY} --trials 5 --study-name s"
    assert run_cli(f"{named} --space space.toml --sampler-option n_parents=2").code == 0
    for trial in load_stored_study().trials:
        assert 200 <= trial.params["units_1"] <= 300
        assert (trial.params["optimizer"], trial.params["dropout"]) == ("adam", 0)
        assert trial.params["batch_size"] in (16, 32)
    assert load_stored_study().trials[2].user_attrs["generation"] == 1
    assert "other choices" in run_cli(named).err


def test_externally_created_study_is_rejected_and_unmodified():
    optuna.create_study(storage=STORAGE, study_name="theirs").optimize(lambda _: 0, n_trials=1)
    assert "not made by this command" in run_cli(f"{HEART_STUDY} --study-name theirs").err
    assert load_stored_study().user_attrs == {}


@pytest.mark.slow
def test_the_paper_protocol_sets_the_sampler():
    result = run_cli(f"{HEART_STUDY} --protocol paper --trials 170 --timeout 0.01")
    assert "population of 10 and 2.0 generations of 80" in result.err
    assert load_stored_study().user_attrs["evohpo"]["search"]["pruner"] == "none"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ("study lungs", "heart"),
        ("study heart --sampler es", "es-nm"),
        ("study heart --pruner mean", "median"),
        ("study heart --trials 0", "--trials"),
        ("study heart --colour", "--colour"),
        ("study heart --protocol book", "paper"),
        ("study heart --storage evohpo.db", "sqlite:///"),
        ("study heart --storage sqlite:///no/such/folder.db", "does not exist"),
        ("study heart --storage sqlite:///notes.txt", "not a database"),
        ("study heart --storage nosuch://me:secret@localhost/db", "nosuch"),
        ("study heart --sampler es-nm --sampler-option sgima=1", "sigma"),
        ("study heart --sampler-option sigma", "KEY=VALUE"),
        ("study heart --image-size 32", "does not apply"),
        ("study heart --space notes.txt", "notes.txt"),
        ("study heart --space typo.toml", "units_1"),
        ("study heart --data nothing.csv", "no file"),
        ("study heart --scheduler 127.0.0.1:1", "cannot share SQLite"),
        ("report", "no database"),
        ("dashboard", "no database"),
    ],
)
def test_invalid_input_prints_single_line_error(arguments, cause):
    Path("notes.txt").write_text("Not a database, but somebody's notes. " * 9)
    Path("typo.toml").write_text("units1 = 5")
    result = run_cli(arguments)
    assert result.code != 0
    assert cause in result.err
    assert "secret" not in result.err
    assert len(result.err.splitlines()) == 1


@pytest.mark.slow
def test_missing_extra_prints_install_command():
    source = "import sys; sys.modules['keras'] = None; from evohpo.cli.main import main; main()"
    completed = subprocess.run(
        [sys.executable, "-c", source, "study", "heart"], capture_output=True
    )
    assert completed.returncode == 1
    assert b"-m pip install" in completed.stderr
    assert b"[heart]" in completed.stderr


def test_help_imports_no_slow_modules():
    source = (
        "import sys; from evohpo.cli.main import run_command; run_command(['--help']);"
        "sys.exit(bool({'optuna', 'numpy', 'tensorflow', 'torch'} & set(sys.modules)))"
    )
    assert b"dashboard" in subprocess.check_output([sys.executable, "-c", source])


def test_the_dashboard_shows_metric_and_lineage(page):
    run_cli(f"{HEART_STUDY} --trials 6 --study-name shown")
    port = find_free_port()
    with start_command(f"dashboard --port {port}") as process:
        assert f"127.0.0.1:{port}" in process.stderr.readline()
        page.goto(f"http://127.0.0.1:{port}/")
        page.get_by_text("shown").click()
        page.get_by_text("cross-validated log-loss").first.wait_for()
        page.get_by_text("Best value by generation").wait_for()
        page.get_by_text("Sigma and success rate").wait_for()
        page.goto(f"{page.url}/trials?numbers=5")
        page.get_by_text("sigma").first.wait_for()
        assert {"generation", "parents", "sigma"} <= set(page.inner_text("body").split())
