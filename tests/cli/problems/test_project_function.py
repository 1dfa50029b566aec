"""A function inside a package, with options of its own."""

import json
from pathlib import Path

import pytest
from running import load_stored_study, run_cli, write_objective

import evohpo

pytestmark = pytest.mark.slow

OBJECTIVE = """
from ..constants import OFFSET

def objective(trial, scale=1, version: str = "", sizes=None):
    trial.set_user_attr("seen", [scale, version, sizes])
    return OFFSET + trial.suggest_float("x", 0, 1)
"""


@pytest.fixture
def project():
    Path("project/models").mkdir(parents=True)
    Path("project/constants.py").write_text("OFFSET = 10")
    Path("project/models/train.py").write_text(OBJECTIVE)


def run_json(arguments):
    result = run_cli(f"study {arguments} --direction minimize --trials 1 --json")
    assert result.code == 0, result.err
    return json.loads(result.out)


@pytest.mark.parametrize("has_initializers", [True, False])
def test_module_name_and_file_path_resolve_to_same_study(project, has_initializers):
    for directory in ["project", "project/models"] * has_initializers:
        Path(directory, "__init__.py").touch()
    by_file = run_json("project/models/train.py:objective")
    assert by_file["best"]["value"] > 10
    assert run_json("project.models.train:objective")["study"] == by_file["study"]
    Path("project/constants.py").write_text("OFFSET = 20")
    assert run_json("project.models.train:objective")["best"]["value"] > 20


def test_objective_options_are_typed_and_part_of_study_identity(project):
    name = "project.models.train:objective"
    options = "--objective-option version=1.10 --objective-option sizes=[1,2]"
    first = run_json(f"{name} {options} --objective-option scale=2")
    assert first["recommended"]["user_attrs"]["seen"] == [2, "1.10", [1, 2]]
    keywords = {"version": "1.10", "sizes": [1, 2], "scale": "2"}
    second = evohpo.run_study(name, objective_option=keywords, direction="minimize", n_trials=1)
    assert second.study.trials[0].user_attrs["seen"] == ["2", "1.10", [1, 2]]
    assert second.study.study_name != first["study"]
    assert "objective_options" in run_cli(f"study {name} --study-name {first['study']}").err
    unknown = run_cli(f"study {name} --direction minimize --objective-option scal=2")
    assert "'scal'" in unknown.err


def test_each_failure_type_is_reported_once_with_traceback():
    objective = write_objective(
        """
        x = trial.suggest_float("x", 0, 1)
        if trial.number % 3 == 1:
            try:
                {}["<b>"]
            except KeyError as error:
                raise RuntimeError(f"bad {x}") from error
        return x / (2 - trial.number % 3)
        """
    )
    result = run_cli(f"study {objective} --direction minimize --trials 6")
    assert result.err.count("A trial failed") == 2
    assert "2 x RuntimeError: bad" in result.out
    assert "2 x ZeroDivisionError" in result.out
    traceback = load_stored_study().trials[4].user_attrs["traceback"]
    assert "KeyError" in traceback
    assert "worker.py" not in traceback
    page = Path(run_cli("report").out.strip()).read_text()
    assert "[trials 1, 4]" in page
    assert "KeyError: &#39;&lt;b&gt;&#39;" in page
