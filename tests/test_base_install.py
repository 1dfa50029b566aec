"""Features that must work with the base dependencies alone, also at their lowest versions."""

import subprocess
import sys

import optuna
import pytest

from evosampler import EvoSampler


def run_command(directory, *arguments):
    command = [sys.executable, "-m", "evohpo.cli", *arguments]
    return subprocess.run(command, cwd=directory, capture_output=True, text=True)


@pytest.mark.parametrize("command", ["study", "compare"])
def test_study_runs_or_requires_optuna_5(tmp_path, command):
    (tmp_path / "train.py").write_text("def f(trial): return trial.suggest_float('x', 0, 1)")
    extra = ["--seeds=1", "--samplers=evo"] if command == "compare" else []
    result = run_command(
        tmp_path, command, "train.py:f", "--direction=minimize", "--trials=2", *extra
    )
    if optuna.__version__.startswith("4."):
        assert result.stderr.splitlines() == [
            "Error: Running studies from the command line needs: pip install 'optuna>=5'"
        ]
    else:
        assert result.returncode == 0, result.stderr


def test_a_study_from_python_is_reported(tmp_path):
    storage = f"sqlite:///{tmp_path}/evohpo.db"
    study = optuna.create_study(storage=storage, study_name="s", sampler=EvoSampler(seed=0))
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=8)
    result = run_command(tmp_path, "report")
    assert result.returncode == 0, result.stderr
    assert f"Trial {study.best_trial.number} is recommended" in (tmp_path / "s.html").read_text()


def test_importing_samplers_loads_no_slow_modules():
    script = "import sys, evosampler; evosampler.EvoSampler(); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert {"sklearn", "pandas", "plotly", "scipy.optimize"}.isdisjoint(modules)
