"""Hand-computed cases for the heart-disease paper's algorithms."""

import numpy as np
import optuna
import pytest
from problems import run_study, sphere_objective

from evosampler import GASampler, NPlusMSampler, OnePlusOneSampler, lineage


def run_with_losses(sampler, losses):
    def objective(trial):
        sphere_objective(trial)
        return losses[trial.number]

    return run_study(sampler, objective, len(losses))


@pytest.mark.parametrize(
    ("child_losses", "sigma"),
    [([9, 20, 8, 20, 20], 0.2), ([9, 20, 20, 20, 20], 0.05), ([10] * 5, 0.05)],
    ids=["two fifths", "exactly one fifth", "ties"],
)
def test_one_fifth_rule(child_losses, sigma):
    sampler = OnePlusOneSampler(sigma=0.1, alpha=2, beta=0.5, period=5, paper_rules=True, seed=0)
    lineages = lineage(run_with_losses(sampler, [10, *child_losses, 0]))
    assert [lineages[n].sigma for n in range(1, 7)] == pytest.approx([0.1] * 5 + [sigma])


def test_plus_selection_keeps_the_best_of_parents_and_children():
    sampler = NPlusMSampler(n_parents=2, n_children=4, seed=0)
    lineages = list(lineage(run_with_losses(sampler, [1, 5, 7, 2, 9, 8, 6, 6, 6, 6])).values())
    assert [record.generation for record in lineages] == [0] * 2 + [1] * 4 + [2] * 4
    assert {parent for record in lineages[2:6] for parent in record.parents} == {
        0,
        1,
    }
    assert {parent for record in lineages[6:] for parent in record.parents} == {
        0,
        3,
    }


def test_mutation_is_gaussian_and_scaled_by_the_range():
    study = optuna.create_study(
        sampler=NPlusMSampler(n_parents=1, n_children=600, sigma=0.05, seed=0)
    )
    study.enqueue_trial({"wide": 500, "log": 1e-3})

    def objective(trial):
        return trial.suggest_float("wide", 0, 1000) * trial.suggest_float("log", 1e-6, 1, log=True)

    study.optimize(objective, n_trials=600)
    steps = np.array(
        [(t.params["wide"] - 500, np.log10(t.params["log"]) + 3) for t in study.trials]
    )
    assert steps.std(axis=0) == pytest.approx([0.05 * 1000, 0.05 * 6], rel=0.1)
    assert (np.abs(steps.mean(axis=0)) < 0.15 * steps.std(axis=0)).all()


def test_blend_crossover_stays_between_the_parents():
    sampler = GASampler(crossover_rate=1, mutation_rate=0, blend=0, n_children=30, seed=0)
    study = run_study(sampler, sphere_objective, 35)
    trials = study.trials
    parents_by_child = {n: record.parents for n, record in lineage(study).items() if record.parents}
    assert len(parents_by_child) > 20
    for number, parents in parents_by_child.items():
        values = [trials[parent].params["x0"] for parent in parents]
        assert min(values) < trials[number].params["x0"] < max(values)


@pytest.mark.parametrize("sampler", [OnePlusOneSampler, NPlusMSampler, GASampler])
@pytest.mark.parametrize("patience", [12, None])
def test_a_stalled_search_restarts(sampler, patience):
    lineages = lineage(run_with_losses(sampler(patience=patience, seed=0), list(range(50))))
    assert any(lineages[n].operator == "random" for n in range(12, 50)) == bool(patience)
    assert any(0 in lineages[n].parents for n in range(35, 50)) != bool(patience)


@pytest.mark.parametrize(
    ("sampler", "setting"),
    [
        (NPlusMSampler, {"n_parents": 0}),
        (NPlusMSampler, {"sigma": float("nan")}),
        (OnePlusOneSampler, {"beta": 1.5}),
        (GASampler, {"population_size": 1}),
        (GASampler, {"crossover_rate": "high"}),
    ],
)
def test_an_invalid_argument_is_named_in_the_error(sampler, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        sampler(**setting)
