"""Enqueued, imported, failed and pruned trials."""

import math

import numpy as np
import optuna
import pytest
from optuna import pruners
from problems import count_unique_params, grid_objective, run_study, sphere_objective

from evosampler import lineage, trial_lineage

OPTIMUM = {"x0": 1.0, "x1": 1.0, "x2": 1.0}


def get_parent_numbers(study):
    return {parent for record in lineage(study).values() for parent in record.parents}


@pytest.mark.parametrize("params", [OPTIMUM, {"x0": 1.0, "x1": 1.0}], ids=["full", "partial"])
def test_an_enqueued_trial_becomes_a_parent(sampler, params):
    def objective(trial):
        return sphere_objective(trial) - 100 * (trial.params["x0"] == 1)

    study = run_study(sampler(seed=0), objective, 3)
    study.enqueue_trial(params)
    study.optimize(objective, n_trials=80)
    assert study.trials[3].params.items() >= params.items()
    assert 3 in lineage(study)
    assert 3 in get_parent_numbers(study)


def test_partially_enqueued_trials_are_not_duplicates(sampler):
    study = optuna.create_study(sampler=sampler(seed=0))
    for _ in range(16):
        study.enqueue_trial({"c": "a"})
    study.optimize(grid_objective, n_trials=16)
    assert count_unique_params(study.trials) == 16


def test_the_best_of_many_imported_trials_becomes_a_parent(sampler):
    earlier = optuna.create_study(sampler=optuna.samplers.RandomSampler(0))
    earlier.enqueue_trial(OPTIMUM)
    earlier.optimize(sphere_objective, n_trials=200)
    study = optuna.create_study(sampler=sampler(seed=0))
    study.add_trials(earlier.trials)
    study.optimize(sphere_objective, n_trials=40)
    assert 0 in get_parent_numbers(study)


def test_trials_added_at_other_numbers_lose_their_lineage(sampler):
    study = run_study(sampler(seed=0), sphere_objective, 2)
    study.add_trials(run_study(sampler(seed=1), sphere_objective, 20).trials)
    study.optimize(sphere_objective, n_trials=1)
    assert list(lineage(study)) == [0, 1, 22]


@pytest.mark.parametrize("outcome", ["prune", "raise", math.nan, math.inf, -math.inf])
def test_pruned_failed_and_non_finite_trials_do_not_stall_evolution(sampler, outcome):
    def objective(trial):
        value = sphere_objective(trial)
        if trial.number >= 5 and trial.number % 4:
            return value
        if outcome == "prune":
            raise optuna.TrialPruned
        return 1 / 0 if outcome == "raise" else outcome

    study = run_study(sampler(seed=0), objective, 160)
    assert lineage(study)[159].generation >= 5
    if outcome != -math.inf:
        assert study.best_value < 1


@pytest.mark.parametrize(
    "pruner",
    [
        pruners.MedianPruner(),
        pruners.PercentilePruner(25),
        pruners.SuccessiveHalvingPruner(),
        pruners.HyperbandPruner(1, 9),
        pruners.ThresholdPruner(upper=20),
        pruners.PatientPruner(pruners.MedianPruner(), 0, 1),
        pytest.param(pruners.WilcoxonPruner(), marks=pytest.mark.slow),
    ],
    ids=lambda pruner: type(pruner).__name__,
)
def test_search_converges_with_every_pruner(sampler, pruner):
    def objective(trial):
        value = sphere_objective(trial)
        for step in range(9):
            trial.report(value + 1 + np.cos(step) / 9, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return value

    study = run_study(sampler(seed=0), objective, 100, pruner=pruner, study_name="pruned")
    assert study.best_value < 2
    assert count_unique_params(study.trials) == len(lineage(study)) == 100


def test_a_newer_record_format_is_rejected():
    trial = optuna.create_trial(value=0, system_attrs={"evosampler": {"version": 99}})
    with pytest.raises(ValueError, match="Upgrade evohpo"):
        trial_lineage(trial)
