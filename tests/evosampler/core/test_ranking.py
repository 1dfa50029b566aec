"""Ranking, multiple objectives and constraints."""

import numpy as np
import optuna
import pytest
from problems import run_study, sphere_objective

from evosampler._core.ranking import Individual, RankClass, rank_individuals


def test_ranking_orders_by_class_then_penalty_then_loss():
    best_first = [
        (RankClass.FEASIBLE, (9.0,), 0),
        (RankClass.INFEASIBLE, (5.0,), 0.1),
        (RankClass.INFEASIBLE, (1.0,), 2.0),
        (RankClass.PRUNED, (7.0,), -8),
        (RankClass.PRUNED, (0.0,), -2),
        (RankClass.PRUNED, (1.0,), -2),
        (RankClass.FAILED, (np.inf,), 0),
    ]
    individuals = [Individual(number, {}, *row) for number, row in enumerate(best_first)]
    assert rank_individuals(individuals[::-1]) == individuals


def test_pareto_rank_then_crowding():
    losses = [(0, 10), (1, 9), (2, 8), (6, 2), (10, 0), (3, 9)]
    ranked = rank_individuals(
        Individual(n, {}, RankClass.FEASIBLE, pair) for n, pair in enumerate(losses)
    )
    assert [individual.number for individual in ranked] == [4, 0, 3, 2, 1, 5]


def test_two_objective_search_converges_to_pareto_front(sampler):
    def objective(trial):
        position, distance = trial.suggest_float("position", 0, 1), sphere_objective(trial)
        return position + distance, position - distance

    study = run_study(sampler(seed=0), objective, 150, directions=["minimize", "maximize"])
    distances = [(first - second) / 2 for first, second in (t.values for t in study.best_trials)]
    assert len(distances) > 1
    assert min(distances) < 1


@pytest.mark.skipif(not hasattr(optuna.Trial, "set_constraint"), reason="needs Optuna 5")
def test_the_search_satisfies_a_constraint(sampler):
    def objective(trial):
        value = sphere_objective(trial)
        trial.set_constraint("far left", trial.params["x0"] + 3)
        return value

    study = run_study(sampler(seed=0), objective, 150)
    assert study.best_params["x0"] <= -3
    assert study.best_value < 19  # The constrained optimum is 16.
