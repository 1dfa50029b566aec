"""Workers receive the caller's module state, and study identity depends on the inputs."""

import json
import subprocess
import sys
from pathlib import Path

import pytest
from running import load_stored_study, run_cli

from evohpo.cli.problems.code_fingerprint import compute_code_fingerprint

LIBRARY = """
import threading
SCALE, LOCK, DATA, CONNECTION = 1, threading.Lock(), None, None
class Settings:
    shift = 0
def load(value):
    global DATA
    DATA = [value]
def score(x):
    with LOCK:
        return SCALE * x + DATA[0] + Settings.shift + bool(CONNECTION)
"""
SCRIPT = """
import os, sys, threading, evohpo, library
def objective(trial):
    from library import score
    return score(trial.suggest_int("x", 1, 1)) + float(sys.argv[1])
library.SCALE, library.Settings.shift = int(os.environ["SCALE"]), 20
library.load(3)
library.CONNECTION = threading.Lock() if library.SCALE == 7 else None
print(evohpo.run_study(objective, direction="minimize", callbacks=[]).value)
"""


@pytest.mark.slow
def test_workers_receive_module_state_and_arguments(monkeypatch):
    Path("library.py").write_text(LIBRARY)
    Path("main.py").write_text(SCRIPT)

    def run_script(scale, argument):
        monkeypatch.setenv("SCALE", str(scale))
        return subprocess.run([sys.executable, "main.py", argument], capture_output=True, text=True)

    settings = [(100, "0.5"), (100, "0.5"), (200, "0.5"), (200, "0.25")]
    assert [float(run_script(*pair).stdout) for pair in settings] == [123.5, 123.5, 223.5, 223.25]
    assert len(json.loads(run_cli("studies --json").out)) == 3
    assert "Cannot send library.CONNECTION" in run_script(7, "0").stderr


@pytest.mark.parametrize(
    ("call", "is_ignored"),
    [
        ("import evohpo as e\ne.run_study", True),
        ("from evohpo import run_study\nrun_study", True),
        ("from simulator import run_study\nrun_study", False),
        ("import evohpo\nlab.run_study", False),
    ],
)
def test_code_fingerprint_ignores_only_evohpo_call_keywords(call, is_ignored):
    digests = set()
    for count in (1, 2):
        Path("train.py").write_text(f"{call}(f, n_trials={count})")
        digests.add(compute_code_fingerprint(Path("train.py").resolve()).digest)
    assert (len(digests) == 1) == is_ignored


def test_study_identity_includes_option_data_file_but_not_token():
    Path("train.py").write_text(
        "def objective(trial, data, api_token):\n"
        "    return trial.suggest_int('x', 1, 1), float(open(data).read()) + len(api_token)\n"
    )
    summaries = []
    for text, token in [("1", "hunter2abc"), ("1", "rotated999"), ("5", "rotated999")]:
        Path("data.txt").write_text(text)
        options = f"--objective-option data=data.txt --objective-option api_token={token}"
        arguments = "study train.py:objective --direction minimize,maximize --metric size,accuracy"
        summaries.append(json.loads(run_cli(f"{arguments} {options} --json").out))
    assert [summary["best"]["value"][1] for summary in summaries] == [11, 11, 15]
    assert summaries[0]["study"] == summaries[1]["study"] != summaries[2]["study"]
    assert summaries[0]["metric_names"] == ["size", "accuracy"]
    assert "rotated999" not in json.dumps(load_stored_study(summaries[2]["study"]).user_attrs)
