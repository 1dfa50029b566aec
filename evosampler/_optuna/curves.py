"""A study's history as the model of its curves, and as the plan of its cost budget."""

import copy
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from evosampler._core.genome import Genome
from evosampler._core.ranking import Individual, RankClass, rank_individuals, remove_superseded
from evosampler._optuna.history import History
from evosampler._optuna.lineage import get_source_number
from evosampler._optuna.trials import (
    build_individual,
    get_search_space,
    is_counted_trial,
    is_reevaluation,
)

if TYPE_CHECKING:
    from evosampler._strategies.schedule import BudgetPlan
    from evosampler._surrogate.curves import CurveModel

MAX_PREDICTED_COUNT = 300
# Of a longer study, the model has the furthest and best trials, and the latest.
BEST_COUNT, RECENT_COUNT, MAX_READ_COUNT = 60, 90, 2000


def build_curve_model(
    history: History[Any], max_resource: float | None, running: Sequence[Individual] = ()
) -> "CurveModel | None":
    """None until a trial has reported a step. The `running` trial comes last."""
    from evosampler._surrogate.curves import CurveModel, select_modeled  # It needs SciPy.

    trials = [*history.current_space_trials[-MAX_READ_COUNT:], *running]
    modeled = select_modeled(remove_superseded(trials))
    if len(modeled) > BEST_COUNT + RECENT_COUNT:
        modeled = rank_individuals(modeled[:-RECENT_COUNT])[:BEST_COUNT] + modeled[-RECENT_COUNT:]
    has_curves = any(individual.curve for individual in modeled)
    return CurveModel(modeled, history.genome, max_resource) if has_curves else None


def list_continued_numbers(history: History[Any]) -> set[int]:
    return {t.source_number for t in history.unfinished if t.source_number is not None}


def build_plan(
    history: History[Any], model: "CurveModel", budget: float, running: Sequence[Individual] = ()
) -> "BudgetPlan":
    from evosampler._strategies.schedule import BudgetPlan

    unspent = budget - history.spent_cost - sum(individual.cost for individual in running)
    trials, number = [*history.finished, *running], running[0].number if running else None
    others = [
        (trial.source_number, trial.cost) for trial in history.unfinished if trial.cost is not None
    ]
    return BudgetPlan(model, trials, budget, unspent, others, number)


def is_budget_spent(
    history: History[Any],
    budget: float,
    unstored: Sequence[Individual],
    can_promote: bool,
    max_resource: float | None,
) -> bool:
    """Whether neither a new trial, at the lowest cost so far, nor a promotion could finish."""
    if can_promote and (model := build_curve_model(history, max_resource, unstored)):
        plan = replace(build_plan(history, model, budget, unstored), running_number=None)
        return not plan.can_finish_any()
    cost = sum(individual.cost for individual in unstored)
    costs = (i.cost for i in history.finished if i.rank_class < RankClass.PRUNED)
    return history.spent_cost + cost + min(costs, default=cost) > budget * (1 + 1e-9)


def predict_pruned_trials(
    trials: Sequence[FrozenTrial], directions: Sequence[StudyDirection]
) -> list[FrozenTrial]:
    """Copies of the pruned trials as complete ones, with their predicted final values."""
    counted = [t for t in trials if is_counted_trial(t) and not is_reevaluation(t)]
    states = {trial.state for trial in counted if trial.intermediate_values}
    if not states >= {TrialState.COMPLETE, TrialState.PRUNED} or not (
        space := get_search_space(counted)
    ):
        return []
    from evosampler._surrogate.curves import CurveModel, select_modeled  # It needs SciPy.
    from evosampler._surrogate.gp import configure_numerics

    individuals: dict[int | None, Individual] = {}
    for trial in counted[:MAX_PREDICTED_COUNT]:
        source = individuals.get(get_source_number(trial))
        individuals[trial.number] = build_individual(trial, directions, source)
    model = CurveModel(select_modeled(remove_superseded(list(individuals.values()))), Genome(space))
    by_number, sign, copies = (
        {t.number: t for t in counted},
        -1 if directions[0] is StudyDirection.MAXIMIZE else 1,
        [],
    )
    with suppress(np.linalg.LinAlgError, FloatingPointError), configure_numerics():
        pruned = [i for i in model.individuals if i.rank_class is RankClass.PRUNED]
        has_reference = (model.is_complete & (model.steps > 0)).any()
        losses = model.predict_losses().tolist() if has_reference else []
        for individual, loss in zip(pruned, losses, strict=False):
            trial = copy.copy(by_number[individual.number])
            trial.state, trial.values = TrialState.COMPLETE, [sign * loss]
            copies.append(trial)
    return copies
