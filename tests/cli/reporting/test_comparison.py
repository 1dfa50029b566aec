import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from running import run_cli, write_objective

from evohpo.cli.reporting import significance


def compare_pair(losses, best_losses):
    return significance.compare_with_best([losses, best_losses], 1)[0]


@pytest.fixture(autouse=True)
def use_fewer_permutations(monkeypatch):
    monkeypatch.setattr(significance, "PERMUTATION_COUNT", 300)


@pytest.mark.parametrize(
    ("sampler_count", "seed_count", "max_rate"), [(2, 5, 0.02), (5, 4, 0.05), (5, 5, 0.05)]
)
def test_equal_samplers_have_low_false_positive_rate(sampler_count, seed_count, max_rate):
    draws = np.random.default_rng(0).lognormal(0, 2, (400, sampler_count, seed_count))
    results = [significance.compare_with_best(d, np.median(d, axis=1).argmin()) for d in draws]
    assert np.mean([("worse", None) in result for result in results]) < max_rate


def test_clearly_worse_sampler_is_found_among_five():
    losses = np.random.default_rng(0).normal(size=(5, 5)) + np.array([[-3, 0, 0, 0, 9]]).T
    assert significance.compare_with_best(losses, 0)[4] == ("worse", None)


def test_comparison_detects_skewed_difference_and_reports_inconclusive_cases():
    draws = np.random.default_rng(0).lognormal(0, 1.2, (200, 2, 5)) * [[8.0], [0.009]]
    assert np.mean([compare_pair(*pair)[0] == "worse" for pair in draws]) > 0.95
    assert compare_pair([2], [1])[0] == "cannot tell"
    assert compare_pair([1, 2], [2, 1]) == ("tie", None)
    verdict, seeds_needed = compare_pair([2, 4, 6, 8, 9], [1, 2.5, 3, 5, 7])
    assert (verdict, 10 < seeds_needed < 100) == ("within noise", True)


@pytest.mark.slow
def test_sampler_variants_and_external_samplers_appear_in_all_outputs():
    Path("mine.py").write_text("import optuna\nclass Mine(optuna.samplers.RandomSampler): pass")
    objective = write_objective(
        'return trial.suggest_float("x", -1, 1) ** 2 + trial.suggest_float("y", 0, 1)'
    )
    labels = ["ga:population_size=2", "ga:population_size=4", "cmaes", "mine:Mine"]
    arguments = (
        f"compare {objective} --direction minimize --seeds 2 --trials 5 --samplers "
        f"{','.join(labels)}"
    )
    assert "lower is better" in run_cli(f"{arguments} --output c.json").out
    document = json.loads(Path("c.json").read_text())
    assert list(document["samplers"]) == labels
    assert np.shape(list(document["curves"].values())) == (4, 2, 5)
    assert document["settings"]["settings of ga:population_size=4"] == {"population_size": 4}
    for suffix, header in [
        ("csv", b"sampler,"),
        ("png", b"\x89PNG"),
        ("pdf", b"%PDF"),
        ("svg", b"<?xml"),
    ]:
        run_cli(f"{arguments} --output c.{suffix}")
        assert Path(f"c.{suffix}").read_bytes().startswith(header)
    finals = pd.read_csv("c.csv").dropna()
    np.testing.assert_allclose(finals["best"], finals["param x"] ** 2 + finals["param y"])
    assert len(finals) == 8


def test_several_objectives_are_compared_by_hypervolume():
    objective = write_objective('x = trial.suggest_int("x", 0, 2)\nreturn x, x')
    result = run_cli(
        f"compare {objective} --direction minimize,maximize --samplers evo,ga --seeds 2 --json"
    )
    document = json.loads(result.out)
    # A Pareto front of three points under the reference point (2.2, -0.2).
    assert document["samplers"]["ga"]["values"] == pytest.approx([0.2 + 1.2 + 0.2 * 2.2] * 2)
    assert (document["metric"], document["samplers"]["ga"]["verdict"]) == ("hypervolume", "tie")
