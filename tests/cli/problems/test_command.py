"""`evohpo study -- COMMAND`, with real processes."""

import json
import shlex
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from running import (
    count_states,
    find_workers,
    load_stored_study,
    run_cli,
    start_command,
    wait_until,
)

import evohpo
from evohpo.cli.execution.resources import claim_gpus

pytestmark = pytest.mark.slow

PYTHON = f"{sys.executable} -S"
STUDY = "study --space space.toml --metric loss --direction minimize"
# Its grandchild leaves the process group and loses its parent, as a daemon does.
DAEMON = """
if not os.fork():
    os.setsid()
    if not os.fork():
        open(f"daemon-{os.getpid()}", "w").close()
        time.sleep(100)
    os._exit(0)
os.wait()
time.sleep(0.1)
"""


def write_script(body, space="x = { low = -5.0, high = 5.0 }"):
    header = "import json, os, sys, time\nx = sys.argv[1]\n"
    Path("train.py").write_text(header + textwrap.dedent(body))
    Path("space.toml").write_text(space)


def is_running(pid):
    return psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE


def assert_daemons_ended():
    pids = [int(path.name.split("-")[1]) for path in Path().glob("daemon-*")]
    assert pids
    wait_until(lambda: not any(map(is_running, pids)), 5)


def test_a_script_is_tuned_resumed_and_reproduced():
    write_script(
        "print(json.dumps({'loss': (float(x) - 2) ** 2, 'text': sys.argv[2]}), file=sys.stderr)",
        'x = { low = -5.0, high = 5.0 }\ntext = "it\'s $(touch bad) *"',
    )
    command = f"-- {PYTHON} train.py {{x}} {{text}}"
    first = json.loads(run_cli(f"{STUDY} --trials 12 --workers 2 --json {command}").out)
    summary = json.loads(run_cli(f"{STUDY} --trials 20 --json {command}").out)
    assert (summary["study"], summary["trials"]["complete"]) == (first["study"], 20)
    assert summary["best"]["params"]["x"] == pytest.approx(2, abs=0.3)
    line = run_cli("recommend").out.splitlines()[-1]
    output = subprocess.run(line, shell=True, capture_output=True, text=True).stderr
    assert json.loads(output) == {"loss": summary["best"]["value"], "text": "it's $(touch bad) *"}
    assert Path(summary["recommended"]["user_attrs"]["log"]).read_text() == output
    assert not Path("bad").exists()
    Path("train.py").write_text("print('loss=1')")
    assert "has changed" in run_cli(f"{STUDY} --trials 1 {command}").err


def test_python_api_supports_config_template_and_multiple_metrics():
    write_script(
        "c = json.load(open(x))\nprint('size ->', -c['x'], 'loss:', c['x'], os.listdir(c['d']))"
    )
    Path("c.json").write_text('{"x": {x}, "d": "{trial_directory}"}')
    result = evohpo.run_study(
        [sys.executable, "train.py", "{config_path}"],
        space="space.toml",
        config_template="c.json",
        metric=["loss", "size"],
        metric_pattern=[r"loss: (\S+)", r"size -> (\S+)"],
        direction=["minimize", "minimize"],
        n_trials=3,
        callbacks=[],
    )
    assert all(t.values == [t.params["x"], -t.params["x"]] for t in result.study.trials)
    assert len(json.loads(run_cli("recommend --json").out)) == 3


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("-- python train.py {y} {x}", "Unknown placeholder {y}"),
        ("-- python train.py 1", "never uses {x}"),
        ("-- python train.py {x:flag}", "true and false"),
        ("-- pythn train.py {x}", "no such executable"),
        ("--config-template space.toml -- python train.py {x}", "never uses {config_path}"),
        ("--metric size -- python train.py {x}", "one --direction for each metric"),
        ("--metric-pattern loss -- python train.py {x}", "exactly one group"),
        ("--gpus-per-trial 64 -- python train.py {x}", "GPUs are visible"),
    ],
)
def test_invalid_command_runs_no_trial(arguments, message):
    write_script("open('ran', 'w')")
    result = run_cli(f"{STUDY} {arguments}")
    assert (result.code, message in result.err, Path("ran").exists()) == (1, True, False)


def test_failures_are_grouped_with_log_tails():
    write_script(
        """
        number = int(sys.argv[2])
        print("starting")
        if number % 3 == 1:
            print("loss=0")
            raise ValueError(f"bad {x}")
        if number % 3 == 0:
            print("loss=2\\nloss=1\\nloss=3")
        """
    )
    command = f"--metric-reduction best -- {PYTHON} train.py {{x}} {{trial_number}}"
    result = run_cli(f"{STUDY} --trials 6 --json {command}")
    summary = json.loads(result.out)
    crashed, silent = summary["failures"]
    assert (crashed["trials"], silent["trials"], summary["best"]["value"]) == ([1, 4], [2, 5], 1)
    assert "code 1: ValueError: bad" in crashed["reason"]
    assert "Traceback" in crashed["traceback"]
    assert silent["reason"] == "The command printed no value for loss: starting"
    assert result.err.count("A trial failed") == 2


def test_pruning_reads_unflushed_lines_and_terminates_process_tree():
    bad_run = textwrap.indent(f"{DAEMON}\nprint('loss=9')\ntime.sleep(100)", "    ")
    write_script(f"if sys.argv[2] == '1':\n{bad_run}\nprint('loss=2')\nprint('loss=1')")
    options = "--trials 2 --pruner median --pruner-option n_startup_trials=1"
    run_cli(f"{STUDY} {options} -- {PYTHON} train.py {{x}} {{trial_number}}")
    complete, pruned = load_stored_study().trials
    assert (complete.intermediate_values, pruned.state.name) == ({1: 2, 2: 1}, "PRUNED")
    assert_daemons_ended()


def test_a_script_that_prints_only_its_result_is_never_pruned():
    write_script("print('loss =', sys.argv[2])\ntime.sleep(0.05)")
    options = "--trials 4 --pruner median --pruner-option n_startup_trials=1"
    run_cli(f"{STUDY} {options} -- {PYTHON} train.py {{x}} {{trial_number}}")
    assert count_states(load_stored_study()) == {"COMPLETE": 4}


@pytest.mark.parametrize("ending", ["exit", "timeout", "worker", signal.SIGINT, signal.SIGKILL])
def test_descendant_processes_terminate_with_trial(ending):
    write_script(f"{DAEMON}\nprint('loss=1')\ntime.sleep({0 if ending == 'exit' else 100})")
    options = "--trial-timeout 1" if ending == "timeout" else ""
    with start_command(f"{STUDY} --trials 1 {options} -- {PYTHON} train.py {{x}}") as process:
        wait_until(lambda: list(Path().glob("daemon-*")))
        if isinstance(ending, int):
            process.send_signal(ending)
        if ending == "worker":
            find_workers(Path.cwd())[0].kill()
            assert_daemons_ended()
            process.terminate()
        process.wait(30)
    assert_daemons_ended()


def test_workers_are_assigned_distinct_gpus(monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,5,6,7")
    write_script(
        "time.sleep(0.3)\nprint('loss =', os.environ['CUDA_VISIBLE_DEVICES'].replace(',', ''))"
    )
    run_cli(f"{STUDY} --trials 4 --workers 2 --gpus-per-trial 2 -- {PYTHON} train.py {{x}}")
    assert {trial.value for trial in load_stored_study().trials} == {45, 67}


def test_readme_command_tunes_example_script(recwarn):
    root = Path(__file__).parents[3]
    text = (root / "README.md").read_text().replace("\\\n", "")
    line = next(line for line in text.splitlines() if line.startswith("evohpo study --space"))
    arguments = shlex.split(line)[1:]
    arguments[arguments.index("python")] = sys.executable
    for name in ("train.py", "space.toml"):
        Path(name).write_text((root / "examples/tune_script" / name).read_text())
    assert run_cli(shlex.join(arguments)).code == 0
    command = [sys.executable, "-m", "evohpo.cli", "recommend"]
    assert (
        "Warning" not in subprocess.run(command, capture_output=True, text=True, check=True).stderr
    )
    assert [warning for warning in recwarn if "Choices" in str(warning.message)] == []
    assert load_stored_study().best_value < 0.2


def test_two_commands_start_on_different_gpus():
    first_order, locks = claim_gpus(["test-a", "test-b"], 1)
    assert (first_order[0], claim_gpus(["test-a", "test-b"], 1)[0]) == (
        "test-a",
        ["test-b", "test-a"],
    )
    locks[0].release()
    assert claim_gpus(["test-a", "test-b"], 1)[0] == first_order
