import json
import subprocess
from pathlib import Path

import pytest
from running import PROGRAM, count_states, load_stored_study, run_cli, write_objective

pytestmark = pytest.mark.slow

QUADRATIC_BODY = 'return (trial.suggest_float("x", -5, 5) - 1) ** 2'


def test_new_study_requires_direction_and_resume_detects_changes():
    objective = write_objective(QUADRATIC_BODY)
    assert "needs --direction" in run_cli(f"study {objective}").err
    first = json.loads(run_cli(f"study {objective} --direction maximize --trials 15 --json").out)
    assert first["best"]["value"] > 30
    write_objective(QUADRATIC_BODY + " + 0")
    assert "has changed" in run_cli(f"study {objective} --trials 17").err
    assert run_cli(f"study {objective} --trials 17 --allow-code-change").code == 0
    assert len(load_stored_study().trials) == 17
    assert (
        "direction is minimize, but the stored value is maximize"
        in run_cli(f"study {objective} --direction minimize").err
    )


def test_objective_imports_sibling_modules_and_prints_to_stderr():
    Path("code").mkdir()
    Path("code/cli.py").write_text("LOW = 2")
    Path("code/objectives.py").write_text("HIGH = 3")
    body = """
        import cli, objectives
        print("training")
        os.chdir("/")
        return trial.suggest_float("x", cli.LOW, objectives.HIGH)
    """
    arguments = (
        f"study {write_objective(body, 'code/train.py')} --direction minimize --trials 3 --json"
    )
    completed = subprocess.run(
        [*PROGRAM, *arguments.split()], capture_output=True, text=True, check=True
    )
    assert 2 <= json.loads(completed.stdout)["best"]["value"] <= 3
    assert "training" in completed.stderr


def test_objective_supports_constraints_multiple_directions_and_stop():
    body = """
        x = trial.suggest_float("x", 0, 1)
        trial.set_constraint("large", 0.5 - x)
        if trial.number == 11:
            trial.study.stop()
        return x, x ** 2
    """
    result = json.loads(
        run_cli(f"study {write_objective(body)} --direction minimize,maximize --json").out
    )
    assert result["trials"]["complete"] == 12
    assert all(point["params"]["x"] >= 0.5 for point in result["pareto_front"])
    assert run_cli("report --output r.html").code == 0
    assert "Pareto front" in Path("r.html").read_text()


def test_optuna_random_sampler_repeats_no_params():
    arguments = f"study {write_objective(QUADRATIC_BODY)} --direction minimize --sampler random"
    run_cli(f"{arguments} --trials 4")
    run_cli(f"{arguments} --trials 12 --workers 2")
    assert len({trial.params["x"] for trial in load_stored_study().trials}) == 12


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("def train(trial): pass", "It has: train"),
        ("import nosuch", "nosuch"),
        ("def (", "SyntaxError"),
    ],
)
def test_invalid_objective_file_is_reported_before_any_trial(source, cause):
    Path("train.py").write_text(source)
    arguments = "study train.py:objective --direction minimize --trials 1 --study-name first"
    result = run_cli(arguments)
    assert (result.code, count_states(load_stored_study())) == (1, {"WAITING": 1})
    assert cause in result.err
    assert "empty" in run_cli("studies").out
    Path("train.py").write_text("def objective(trial): return 1")
    assert run_cli(arguments).code == 0
    assert count_states(load_stored_study()) == {"COMPLETE": 1}


def test_compare_distinguishes_significant_difference_from_noise(page):
    body = 'return sum(trial.suggest_float(f"x{i}", 0, 1) for i in range(6))'
    arguments = f"compare {write_objective(body)} --direction minimize --samplers evo,random --json"
    clear = json.loads(run_cli(f"{arguments} --seeds 4 --trials 18").out)["samplers"]
    assert (clear["evo"]["verdict"], clear["random"]["verdict"]) == ("best", "worse")
    page.goto(Path("comparison.html").absolute().as_uri())
    assert page.locator(".legendtext").all_text_contents() == ["evo", "random"]
    second_result = run_cli(f"{arguments} --seeds 4 --trials 2")
    assert second_result.err.count("is finished") == 8
    assert "within noise" in [
        row["verdict"] for row in json.loads(second_result.out)["samplers"].values()
    ]
