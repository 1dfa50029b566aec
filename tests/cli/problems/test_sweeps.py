"""A sweep's ambiguous scores, inputs, preemption and secrets, with real processes."""

import json
import signal
import sqlite3
import sys
import textwrap
from pathlib import Path

import pytest
from running import count_states, load_stored_study, run_cli, start_command, wait_until

pytestmark = pytest.mark.slow

PYTHON = f"{sys.executable} -S"
STUDY = "study --space space.toml --metric loss --direction minimize"
# It saves on SIGTERM, which takes longer than an orphaned process's timeout.
RESUMING = """
path = sys.argv[2] + "/epoch"
epoch = int(open(path).read()) if os.path.exists(path) else 0
def save(*arguments):
    time.sleep(float(sys.argv[3]))
    open(path, "w").write(str(epoch))
    sys.exit(0)
signal.signal(signal.SIGTERM, save)
for epoch in range(epoch + 1, 9):
    print(f"loss={x + 1 / epoch}")
    if epoch in (3, 6) and not os.path.exists(f"reached-{epoch}"):
        open(f"reached-{epoch}", "w").close()
        time.sleep(100)
"""


def write_script(body, space="x = { low = 0.0, high = 10.0 }"):
    header = "import json, os, signal, sys, time\nx = float(sys.argv[1])\n"
    Path("train.py").write_text(header + textwrap.dedent(body))
    Path("space.toml").write_text(space)


def run_study(arguments):
    result = run_cli(f"{STUDY} --json {arguments}")
    assert result.code == 0, result.err
    return json.loads(result.out), result.err


@pytest.mark.parametrize("naming", ["", "--study-name mine"])
def test_resolved_ambiguity_rescores_first_trial_from_log(naming):
    write_script(
        "open('runs', 'a').write('x')\n"
        "print(f'val loss: {x}\\nval loss: {x}\\nTest loss: {7 - x}')",
        "x = [1, 2]",
    )
    command = f"{naming} -- {PYTHON} train.py {{x}}"
    for _ in range(2):
        result = run_cli(f"{STUDY} {command}")
        assert (result.code, "--metric 'val loss'" in result.err) == (1, True)
    assert Path("runs").read_text() == "x"
    result = run_cli(f"{STUDY.replace('loss', repr('val loss'))} --json {command}")
    assert "from the line: val loss: " in result.err
    assert json.loads(result.out)["best"]["value"] == 1
    assert (Path("runs").read_text(), count_states(load_stored_study())["COMPLETE"]) == ("xx", 2)


def test_late_ambiguity_rescores_all_finished_trials():
    write_script(
        """
        open("runs", "a").write("x")
        print(f"loss={x}\\nloss={x + 1}")
        print("Early stopping" if sys.argv[2] == "2" else "")
        """
    )
    command = f"--trials 3 --pruner none -- {PYTHON} train.py {{x}} {{trial_number}}"
    assert "--metric-reduction best" in run_cli(f"{STUDY} {command}").err
    summary, _ = run_study(f"--metric-reduction best {command}")
    assert [t.value - t.params["x"] for t in load_stored_study(summary["study"]).trials] == [0] * 3
    assert Path("runs").read_text() == "xxx"


def test_script_without_the_metric_stops_after_one_training():
    write_script("open('runs', 'a').write('x')\nprint('val_loss: 1')")
    result = run_cli(f"{STUDY} -- {PYTHON} train.py {{x}}")
    assert (result.code, Path("runs").read_text()) == (1, "x")
    assert "These names have values: val_loss" in result.err
    assert "--metric-file" in result.err


def test_constraint_excludes_trials_and_keeps_pruning():
    write_script(
        "for n in (1, 2, 3):\n    print(f'loss={x + 1 / n}')\nprint('latency_ms:', 25 - x)"
    )
    summary, _ = run_study(f"--constraint 'latency_ms<=20' --trials 20 -- {PYTHON} train.py {{x}}")
    assert 5 <= summary["best"]["params"]["x"] < 6.5
    assert len(load_stored_study().trials[0].intermediate_values) == 3


def test_metric_file_prunes_while_the_script_writes_it():
    write_script(
        """
        is_bad = sys.argv[3] == "1"
        with open(sys.argv[2] + "/log.csv", "w", buffering=1) as file:
            file.write("epoch,loss\\n0,%d\\n" % (9 if is_bad else 2))
            time.sleep(100 * is_bad)
            file.write("1,1\\n")
        """
    )
    options = "--trials 2 --pruner median --pruner-option n_startup_trials=1"
    command = f"{PYTHON} train.py {{x}} {{trial_directory}} {{trial_number}}"
    run_study(f"{options} --metric-file {{trial_directory}}/log.csv -- {command}")
    listed = json.loads(run_cli("trials --json").out)
    assert [(t["state"], t["step"], t["value"]) for t in listed] == [
        ("complete", 2, 1),
        ("pruned", 1, 9),
    ]


@pytest.mark.parametrize("edited", ["base.json", "run.sh", "train.py", "data/part.txt"])
def test_edited_input_starts_a_new_study_and_an_output_does_not(edited):
    write_script(
        "open(sys.argv[3], 'a').write('x')\nopen(sys.argv[4], 'a').write('x')\nprint('loss=', x)"
    )
    Path("data").mkdir()
    for name in ("base.json", "data/part.txt", "history.txt"):
        Path(name).write_text("{}\n")
    Path("run.sh").write_text(
        f'{PYTHON} "$(dirname "$0")/train.py" "$1" base.json history.txt new.txt\n'
    )
    command = "--depends-on data -- bash run.sh {x}"
    first, _ = run_study(f"--trials 1 {command}")
    resumed, messages = run_study(f"--trials 2 {command}")
    assert resumed["study"] == first["study"]
    assert "Unchanged since the study began: train.py, run.sh, base.json, data." in messages
    with Path(edited).open("a") as file:
        file.write("\ntrue = 1" if edited == "train.py" else "true")
    assert "has changed" in run_cli(f"{STUDY} --study-name {first['study']} {command}").err
    assert run_study(f"--trials 1 {command}")[0]["study"] != first["study"]


@pytest.mark.parametrize("wrapper", ["", "bash run.sh"])
def test_preempted_script_saves_and_its_retry_continues(wrapper):
    write_script(RESUMING)
    Path("run.sh").write_text('trap : TERM; "$@"; exit 0')
    command = f"--trials 1 -- {wrapper} {PYTHON} train.py {{x}} {{checkpoint_directory}} 2.5"
    for epoch in (3, 6):
        with start_command(f"{STUDY} {command}") as process:
            wait_until(Path(f"reached-{epoch}").exists)
            assert "running" in run_cli("trials").out
            process.send_signal(signal.SIGTERM)
            process.wait(30)
    run_study(command)
    *interrupted, trial = load_stored_study().trials
    assert count_states(load_stored_study()) == {"INTERRUPTED": 2, "COMPLETE": 1}
    assert Path(trial.user_attrs["log"]).read_text().count("loss") == 2
    x = interrupted[0].params["x"]
    assert trial.intermediate_values == {epoch: x + 1 / epoch for epoch in range(1, 9)}


@pytest.mark.parametrize(
    "ending", ["sys.exit(143)", "sys.exit(137)", "sys.exit(print('Received SIGTERM: 15'))"]
)
def test_signalled_script_is_retried(ending):
    write_script(f"print('loss=1')\nif sys.argv[2] == '0':\n    {ending}")
    run_study(f"--trials 1 -- {PYTHON} train.py {{x}} {{trial_number}}")
    assert count_states(load_stored_study()) == {"INTERRUPTED": 1, "COMPLETE": 1}


@pytest.mark.parametrize(("grace_option", "is_saved"), [("", True), ("--grace-period 0.2", False)])
def test_pruned_script_has_the_grace_period_to_save(grace_option, is_saved):
    write_script(
        f"if sys.argv[4] == '0':\n    sys.exit(print('loss=0\\nloss=0\\n' * 5))\n{RESUMING}"
    )
    options = f"--trials 2 --pruner median --pruner-option n_startup_trials=1 {grace_option}"
    run_study(f"{options} -- {PYTHON} train.py {{x}} {{checkpoint_directory}} 2.5 {{trial_number}}")
    pruned = load_stored_study().trials[1]
    assert pruned.state.name == "PRUNED"
    assert Path(pruned.user_attrs["checkpoint_directory"], "epoch").exists() == is_saved


@pytest.mark.parametrize(("option", "kept_count"), [("", 5), ("--keep-checkpoints 2", 2)])
def test_only_the_best_checkpoints_are_kept_on_request(option, kept_count):
    write_script("open(sys.argv[2] + '/model', 'w').write(str(x))\nprint('loss=', x)")
    run_study(f"--trials 5 {option} -- {PYTHON} train.py {{x}} {{checkpoint_directory}}")
    kept = sorted(float(path.read_text()) for path in Path().rglob("model"))
    assert kept == sorted(trial.value for trial in load_stored_study().trials)[:kept_count]


def test_secrets_are_passed_to_script_and_masked_elsewhere():
    write_script(
        """
        assert sys.argv[3] == os.environ["HF_TOKEN"] != "***"
        print(sys.argv, "loss=", x)
        assert sys.argv[-1] != "1", sys.argv
        """
    )
    command = (
        "-- env HF_TOKEN={0} {1} train.py {{x}} --api-key {0} mysql://u:{0}@h/d {{trial_number}}"
    )
    first, messages = run_study(f"--trials 3 {command.format('hunter2abc', PYTHON)}")
    texts = [messages, json.dumps(first), run_cli("recommend").out, run_cli("report").out]
    texts += sqlite3.connect("evohpo.db").iterdump()
    texts += [path.read_text() for pattern in ("*.html", "*.log") for path in Path().rglob(pattern)]
    assert first["trials"]["failed"] == 1
    assert not [text for text in texts if "hunter2abc" in text]
    assert (
        run_study(f"--trials 4 {command.format('rotated99', PYTHON)}")[0]["study"] == first["study"]
    )


def test_args_placeholder_expands_sweep_parameters_and_omits_null():
    Path("train.py").write_text("import sys\nprint('error:', len(' '.join(sys.argv[1:])))")
    parameters = {"lr": {"value": 0.5}, "schedule": {"values": ["cosine", None]}}
    Path("sweep.yaml").write_text(
        json.dumps({"metric": {"name": "error", "goal": "maximize"}, "parameters": parameters})
    )
    result = run_cli(f"study --space sweep.yaml -- {PYTHON} train.py {{args}}")
    assert "no steps to prune on" in result.err
    commands = sorted(trial.user_attrs["command"][3:] for trial in load_stored_study().trials)
    assert commands == [["--lr=0.5"], ["--lr=0.5", "--schedule=cosine"]]
    assert load_stored_study().best_params["schedule"] == "cosine"
