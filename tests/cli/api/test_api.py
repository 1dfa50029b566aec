"""`run_study`, `load_result` and `compare_samplers`, as a Python program calls them."""

import json
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import count_states, load_stored_study, run_cli

import evohpo
from evohpo.objectives.heart.objective import CLEVELAND

run_quietly = partial(evohpo.run_study, direction="minimize", callbacks=[])


def build_objective(optimum):
    return lambda trial: (trial.suggest_float("x", -5, 5) - optimum) ** 2


def define_in_memory(source):
    """Define the function without a source file, as a notebook cell does."""
    namespace = {"__name__": "notebook"}
    exec(source, namespace)
    return namespace["objective"]


@pytest.mark.slow
def test_closure_runs_on_workers_from_thread_and_preserves_global_state(capfd):
    def read_global_state():
        handlers = [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM)]
        return handlers, dict(os.environ), logging.getLogger("optuna").level

    before, events = read_global_state(), []
    with ThreadPoolExecutor(1) as executor:
        options = {"n_trials": 16, "n_workers": 2, "callbacks": [events.append]}
        result = executor.submit(run_quietly, build_objective(2), **options).result()
    assert read_global_state() == before
    assert capfd.readouterr().out == ""
    assert result.params == result.study.best_params == pytest.approx({"x": 2}, abs=0.5)
    assert (result.value, result.test_metrics) == (result.study.best_value, None)
    assert repr(result).startswith(f"Study {result.study.study_name}: 16 complete\nBest value")
    counts = [event.finished_count for event in events if isinstance(event, evohpo.TrialFinished)]
    assert counts == list(range(1, 17))


@pytest.mark.slow
def test_a_closure_resumes_only_with_the_same_captured_values():
    first = run_quietly(build_objective(np.float64(2)), n_trials=2)
    resumed = run_quietly(build_objective(np.float64(2)), n_trials=3)
    other = run_quietly(build_objective(np.float64(-2)), n_trials=1)
    assert first.study.study_name == resumed.study.study_name != other.study.study_name
    assert evohpo.load_result(first.study.study_name).summary == resumed.summary


@pytest.mark.slow
def test_a_script_resumes_in_a_new_process_with_more_trials():
    source = (
        "import evohpo, numpy\n"
        "WORDS, WEIGHTS = {'a', 'b', 'c'}, numpy.arange(3)\n"
        "class Objective:\n"
        "    def __call__(self, trial):\n"
        "        return trial.suggest_float('x', 0, len(WORDS)) * WEIGHTS.sum()\n"
        "evohpo.run_study(Objective(), direction='minimize', n_trials=COUNT)\n"
    )
    for count in "23":
        Path("tune.py").write_text(source.replace("COUNT", count))
        assert subprocess.check_output([sys.executable, "tune.py"]) == b""
    assert count_states(load_stored_study()) == {"COMPLETE": 3}


@pytest.mark.slow
def test_a_function_without_a_file_resumes_only_by_name():
    source = "def objective(trial): return trial.suggest_float('x', 0, 1)"
    names = {run_quietly(define_in_memory(source), n_trials=1).study.study_name for _ in range(2)}
    assert len(names) == 2
    resumed = run_quietly(define_in_memory(source), n_trials=2, study_name=names.pop())
    assert len(resumed.study.trials) == 2
    with pytest.raises(evohpo.InputError, match="has changed"):
        run_quietly(define_in_memory(f"{source} + 1"), study_name=resumed.study.study_name)


@pytest.mark.slow
def test_keyboard_interrupt_and_a_crash_leave_the_study_resumable():
    def objective(trial):
        value = trial.suggest_float("x", 0, 1)
        if trial.number == 0:
            os._exit(3)
        time.sleep(0.05)
        return value

    def interrupt(event):
        if isinstance(event, evohpo.TrialFinished) and event.finished_count == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_quietly(objective, n_trials=50, callbacks=[interrupt])
    assert not count_states(load_stored_study())["RUNNING"]
    counts = run_quietly(objective, n_trials=6).summary["trials"]
    assert (counts["complete"], counts["failed"]) == (5, 1)


@pytest.mark.slow
def test_dataframe_and_its_file_resolve_to_same_study():
    frame = pd.read_csv(CLEVELAND).set_axis(range(1000, 1297))
    result = evohpo.run_study("table", data=frame, target="num", epochs=2, n_trials=2, callbacks=[])
    command = json.loads(
        run_cli(f"study table --data {CLEVELAND} --epochs 2 --trials 2 --json").out
    )
    assert (command["study"], command["test"]) == (result.study.study_name, result.test_metrics)
    predictions = evohpo.load_result().predict(frame)
    assert list(predictions) == ["predicted", "p(num=0)", "p(num=1|2|3|4)"]
    assert predictions.index.equals(frame.index)
    assert predictions.attrs["metrics"]["confusion"] == result.test_metrics["confusion"]
    np.testing.assert_array_equal(result.predict(CLEVELAND), predictions)
    assert "The test" in result.write_report("report.html").read_text()
    with pytest.raises(evohpo.InputError, match="would overwrite"):
        result.write_report(result.model_path)


def test_compare_samplers():
    comparison = evohpo.compare_samplers(
        build_objective(1),
        samplers=["es-nm", "random"],
        sampler_option={"n_parents": 2},
        direction="minimize",
        n_seeds=2,
        n_trials=4,
        callbacks=[],
    )
    assert [curves.shape for curves in comparison.curves.values()] == [(2, 4), (2, 4)]
    assert comparison.samplers[comparison.best_sampler]["verdict"] == "best"
    assert "after 4 trials" in repr(comparison)
    assert not list(Path().glob("*.html"))


@pytest.mark.parametrize(
    ("objective", "options", "cause"),
    [
        (build_objective(0), {"trials": 5}, "Unknown option 'trials'"),
        (build_objective(0), {"n_trials": 2.5}, "n_trials is 2.5"),
        (build_objective(0), {"epochs": 2}, "--epochs does not apply"),
        (build_objective(threading.Lock()), {}, "Cannot send the objective"),
        (lambda trial: 1 / 0, {"n_trials": 1}, "No trial has completed.*ZeroDivisionError"),
        ("table", {}, "needs «data»"),
    ],
)
def test_invalid_input_raises_input_error(objective, options, cause):
    with pytest.raises(evohpo.InputError, match=cause):
        run_quietly(objective, **options)
