"""Which pruned trial runs on next, and how a cost budget is divided among a training's stages."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import dropwhile
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from evosampler._core.conditions import Mask
from evosampler._core.ranking import Floats, Individual, RankClass
from evosampler._surrogate.curves import CurveModel, get_variance
from evosampler._surrogate.pruning import (
    MIN_PROMOTION_PROBABILITY,
    can_finish_another,
    estimate_improvement_probabilities,
    find_unknown_kinds,
)

# The first rung's fraction of a training at a budget of 4 trainings, and its growth with that.
FIRST_RUNG, FIRST_RUNG_EXPONENT = 0.045, 0.6
# A rate that diverges often leads at first, so the first rung is at least the lower of these.
MIN_RUNG_STEPS, MIN_RUNG_FRACTION = 3, 0.1
RUNG_RATIO = 3.0
# The first rung's share of the budget. The others share the rest equally.
FIRST_SHARE = 0.7
# Promotions wait until the rung below has had its part of this many trainings.
DELAY_TRAININGS, MAX_DELAY = 4.0, 0.95
OPTIMISM = 0.5
# The share of the steps for finishing trials of an unknown kind. Where steps are scarce, it is
# less, unless runs are seen to differ in length. It is least if only continuous genes are unknown.
EXPLORATION_SHARE, FRUGAL_SHARE, FRUGAL_CONTINUOUS_SHARE = 0.25, 0.125, 0.07
# A budget is explored from this many configurations on.
MIN_EXPLORED_COUNT = 8
UNKNOWN_GENE_BONUS = 0.3


class Promotion(NamedTuple):
    source: Individual
    # Whether it must run to its end, to show how a trial of its kind ends.
    is_exploratory: bool = False


def choose_promotion(
    model: CurveModel, excluded: Collection[int], is_eager: bool
) -> Promotion | None:
    """Without a budget: a trial that the model now expects to lead, or one of an unknown kind."""
    is_paused = _find_paused(model, excluded)
    if not is_paused.any() or not model.is_complete.any():
        return None
    probabilities = estimate_improvement_probabilities(model) * is_paused
    if is_eager and not can_finish_another(model):
        return None
    if probabilities.max() > MIN_PROMOTION_PROBABILITY:
        return Promotion(model.individuals[int(probabilities.argmax())])
    return _choose_exploration(model, is_paused, model.fractions.sum(), is_eager)


def _find_paused(model: CurveModel, excluded: Collection[int]) -> Mask:
    is_free = [individual.number not in excluded for individual in model.individuals]
    return np.asarray(~model.is_complete & is_free)


def _choose_exploration(
    model: CurveModel, is_paused: Mask, trainings: float, is_frugal: bool
) -> Promotion | None:
    explored_count = sum(individual.is_exploratory for individual in model.individuals)
    unknown_counts = find_unknown_kinds(model, np.ones(len(model.genome), bool)) * is_paused
    is_discrete = find_unknown_kinds(model, model.genome.is_discrete) * is_paused > 0
    share = FRUGAL_SHARE if is_discrete.any() else FRUGAL_CONTINUOUS_SHARE
    share = share if is_frugal and not model.has_unequal_lengths else EXPLORATION_SHARE
    if explored_count + 1 > share * trainings or not unknown_counts.any():
        return None
    order = np.lexsort(
        [model.scores - UNKNOWN_GENE_BONUS * unknown_counts, ~is_discrete, unknown_counts == 0]
    )
    return Promotion(model.individuals[order[0]], is_exploratory=True)


@dataclass(frozen=True)
class BudgetPlan:
    """Successive halving, in which each rung gets a share of the budget and the model promotes."""

    model: CurveModel
    # Every finished trial, with those that a promotion has continued.
    history: Sequence[Individual]
    budget: float
    unspent: float
    # For each other running trial: the trial that it continues, if any, and its cost so far.
    others: Sequence[tuple[int | None, float]] = ()
    # The trial that is running, and so continues without a restart.
    running_number: int | None = None

    @cached_property
    def step_cost(self) -> float:
        """The longest runs tell it best, since start-up is part of every trial's cost."""
        runs = [(i.curve.length, i.cost) for i in self.history if i.curve and not i.source]
        lengths, costs = np.array(runs).T
        return float(lengths @ costs / (lengths @ lengths)) or 1e-12

    @cached_property
    def has_checkpoints(self) -> bool:
        """Whether promotions have cost nearer to their new steps than to all of them."""
        savings = [
            (i.curve.length - i.cost / self.step_cost, i.source.curve.length)
            for i in self.history
            if i.curve and i.source and i.source.curve
        ]
        return bool(savings) and 2 * sum(s for s, _ in savings) > sum(n for _, n in savings)

    @cached_property
    def _training_cost(self) -> float:
        return float(np.median(self.model.lengths)) * self.step_cost

    @cached_property
    def rungs(self) -> Floats:
        """The fractions of a training at which a trial can be stopped, and then 1."""
        first = FIRST_RUNG * (self.budget / self._training_cost / 4) ** FIRST_RUNG_EXPONENT
        length = np.median(self.model.lengths)
        min_steps = np.clip(MIN_RUNG_FRACTION * length, 1, MIN_RUNG_STEPS)
        first = min(max(first, min_steps / length), 0.5)
        count = max(round(-np.log(first) / np.log(RUNG_RATIO)), 1)
        return np.geomspace(first, 1, count + 1)

    def find_rungs(self, steps: Floats, lengths: Floats) -> NDArray[np.intp]:
        """The index of the last rung that `steps` have passed, or -1."""
        limits = np.maximum(np.round(lengths[:, None] * self.rungs[:-1]), 1)
        return np.asarray((steps[:, None] >= limits).sum(axis=1) - 1)

    @cached_property
    def _finishing_costs(self) -> Floats:
        model = self.model
        is_running = np.array([i.number == self.running_number for i in model.individuals])
        lengths = np.maximum(model.lengths, model.steps + 1)
        free_steps = model.steps * (is_running | self.has_checkpoints)
        return np.asarray((lengths - free_steps) * self.step_cost)

    @cached_property
    def _rung_indices(self) -> NDArray[np.intp]:
        return np.maximum(self.find_rungs(self.model.steps, self.model.lengths), 0)

    @cached_property
    def _next_costs(self) -> Floats:
        """Of running on to the next rung."""
        later_steps = (1 - self.rungs[self._rung_indices + 1]) * self.model.lengths
        return np.asarray(self._finishing_costs - later_steps * self.step_cost)

    @cached_property
    def excluded(self) -> set[int]:
        return {number for number, _ in self.others if number is not None}

    @cached_property
    def remaining(self) -> float:
        """Each other running trial is taken to reach its next rung."""
        numbers = (individual.number for individual in self.model.individuals)
        next_costs: dict[int | None, float] = dict(zip(numbers, self._next_costs, strict=True))
        first_cost = self.rungs[0] * self._training_cost
        return self.unspent - sum(
            max(next_costs.get(n, first_cost), cost) for n, cost in self.others
        )

    def can_finish_any(self) -> bool:
        is_paused = _find_paused(self.model, self.excluded)
        cheapest = self._finishing_costs[is_paused].min(initial=self._training_cost)
        return bool(cheapest <= self.remaining * (1 + 1e-9))

    def can_pause(self) -> bool:
        """False if the running trial can finish now, but could not after a restart."""
        can_restart = self.has_checkpoints or self.remaining >= self._training_cost
        return bool(can_restart or self._finishing_costs[-1] > self.remaining)

    def choose_promotion(self, is_forced: bool = False) -> Promotion | None:
        """None where a new configuration comes next, unless `is_forced`."""
        model, rungs = self.model, self._rung_indices
        is_affordable = self._finishing_costs <= self.remaining * (1 + 1e-9)
        if not (is_paused := _find_paused(model, self.excluded) & is_affordable).any():
            return None
        deviations = np.sqrt(get_variance(model.fractions))

        def select_best(rows: Mask, optimism: float = OPTIMISM) -> int:
            return int(np.where(rows, model.scores - optimism * deviations, np.inf).argmin())

        # Enough is always left to finish the leader.
        leader = select_best(is_paused, optimism=0)
        spare_cost = self.remaining - self._finishing_costs[leader]
        fits = is_paused & ((self._next_costs <= spare_cost) | (np.arange(len(rungs)) == leader))
        has_room = self.remaining >= self._training_cost * (
            1 + self.rungs[0] * (not self.has_checkpoints)
        )
        has_room = has_room and spare_cost >= self.rungs[0] * self._training_cost and not is_forced
        is_promising = fits & (model.scores - 2 * deviations < self._get_best_score())
        # Early, so that the rest of the search can use what it shows.
        if spare_cost >= 2 * self._training_cost and len(rungs) >= MIN_EXPLORED_COUNT:
            trainings = self.budget / self._training_cost
            if promotion := _choose_exploration(model, is_paused, trainings, is_frugal=True):
                return promotion
        progress = self._measure_progress()
        for rung in self._list_due_rungs(progress):
            if (rows := is_promising & (rungs == rung)).any():
                # What is left after the last training would be wasted, so it is spent before.
                is_last = rung == len(self.rungs) - 2 and spare_cost < self._finishing_costs[leader]
                return (
                    None
                    if is_last and has_room
                    else Promotion(model.individuals[select_best(rows)])
                )
        if has_room and (progress[0] < 1 or not is_promising.any()):
            return None
        return Promotion(model.individuals[select_best(fits)])

    def _list_due_rungs(self, progress: Floats) -> list[int]:
        """Those from which a promotion is due, highest first."""
        delay = min(DELAY_TRAININGS * self._training_cost / self.budget, MAX_DELAY)
        released = (np.minimum(progress[:-1], 1) - delay) / (1 - delay)
        return list(np.flatnonzero(progress[1:] < released)[::-1])

    def _get_best_score(self) -> float:
        is_feasible = [i.rank_class is RankClass.FEASIBLE for i in self.model.individuals]
        return float(self.model.scores[is_feasible].min(initial=np.inf))

    def _measure_progress(self) -> Floats:
        """By rung, the cost of the steps that lead to it, over its share of the budget."""
        # A baseline runs to its end before the plan starts, and has no part in any share.
        runs = list(dropwhile(lambda i: i.rank_class < RankClass.PRUNED, self.history))
        budget = self.budget - sum(i.cost for i in self.history[: len(self.history) - len(runs)])
        budget, runs = max(budget, self._training_cost), [i for i in runs if i.curve]
        ends = np.array([i.curve.length for i in runs if i.curve])
        starts = np.array(
            [i.source.curve.length if i.source and i.source.curve else 0 for i in runs]
        )
        limits = np.maximum(np.round(np.median(self.model.lengths) * self.rungs), 1)
        limits[-1] = np.inf
        steps = np.diff(
            np.clip(np.append(0, limits), starts[:, None], np.maximum(ends, starts)[:, None])
        )
        shares = steps / np.maximum(steps.sum(axis=1, keepdims=True), 1)
        spent = np.array([individual.cost for individual in runs]) @ shares
        other_count = len(self.rungs) - 1
        planned = np.array([FIRST_SHARE, *[(1 - FIRST_SHARE) / other_count] * other_count])
        # The last rung must have room for one whole training.
        last = max(
            planned[-1],
            min(self._training_cost * (1 - self.rungs[-2] * self.has_checkpoints) / budget, 0.9),
        )
        planned = np.append(planned[:-1] * (1 - last) / planned[:-1].sum(), last)
        return np.asarray(spent / (planned * budget))
