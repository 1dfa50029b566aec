"""Finished trials as individuals, and the ordering that all strategies share."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from evosampler._core.curve import Curve

Floats = NDArray[np.float64]


class RankClass(IntEnum):
    FEASIBLE = 0
    INFEASIBLE = 1
    PRUNED = 2
    FAILED = 3


@dataclass(frozen=True, slots=True, eq=False)
class Individual:
    """A finished trial, ordered by `rank_class`, then `penalty`, then `losses`, ascending."""

    number: int
    params: Mapping[str, float]
    rank_class: RankClass
    losses: tuple[float, ...]
    # The total constraint violation, or minus the last step of a pruned trial.
    penalty: float = 0.0
    constraints: Mapping[str, float] = field(default_factory=dict)
    operator: str | None = None
    parents: tuple[int, ...] = ()
    curve: Curve | None = None
    cost: float = 0.0
    # For a promotion: the pruned trial that it continues, and whether no pruner could stop it.
    source: "Individual | None" = None
    is_exploratory: bool = False


def remove_superseded(individuals: Sequence[Individual]) -> list[Individual]:
    """Leave out each trial that a promotion among `individuals` has continued."""
    sources = {individual.source.number for individual in individuals if individual.source}
    return [individual for individual in individuals if individual.number not in sources]


def rank_individuals(individuals: Iterable[Individual]) -> list[Individual]:
    """Sort best first. Ties go to the newer trial, so that a search can move across a plateau."""
    ordered = sorted(individuals, key=lambda i: (i.rank_class, i.penalty, i.losses, -i.number))
    if not ordered or len(ordered[0].losses) == 1:
        return ordered
    feasible = [i for i in ordered if i.rank_class is RankClass.FEASIBLE]
    if len(feasible) < 2:
        return ordered
    losses = np.array([i.losses for i in feasible])
    fronts = compute_pareto_ranks(losses)
    crowding = np.zeros(len(feasible))
    for front in range(fronts.max() + 1):
        crowding[fronts == front] = _compute_crowding_distance(losses[fronts == front])
    newest_first = np.array([-i.number for i in feasible])
    order = np.lexsort([newest_first, -crowding, fronts])
    return [feasible[index] for index in order] + ordered[len(feasible) :]


def is_improvement(child: Individual, incumbents: Sequence[Individual]) -> bool:
    """Whether `child` did not fail and no incumbent weakly dominates it."""
    if child.rank_class is RankClass.FAILED:
        return False
    return not any(_weakly_dominates(incumbent, child) for incumbent in incumbents)


def compute_pareto_ranks(losses: Floats) -> NDArray[np.intp]:
    no_worse = np.asarray((losses[:, None] <= losses[None]).all(axis=2))
    dominates = no_worse & ~no_worse.T
    ranks = np.zeros(len(losses), dtype=np.intp)
    remaining = np.ones(len(losses), dtype=bool)
    while remaining.any():
        remaining[:] = dominates[remaining].any(axis=0)
        ranks += remaining
    return ranks


def _weakly_dominates(first: Individual, second: Individual) -> bool:
    first_key = first.rank_class, first.penalty
    second_key = second.rank_class, second.penalty
    if first_key != second_key:
        return first_key < second_key
    return all(a <= b for a, b in zip(first.losses, second.losses, strict=True))


def _compute_crowding_distance(losses: Floats) -> Floats:
    """NSGA-II's crowding distance (Deb et al. 2002) within one front."""
    distance = np.zeros(len(losses))
    for column in np.clip(losses, -1e300, 1e300).T:
        order = np.argsort(column, kind="stable")
        span = column[order[-1]] - column[order[0]]
        if span > 0:
            distance[order[1:-1]] += (column[order[2:]] - column[order[:-2]]) / span
            distance[order[[0, -1]]] = np.inf
    return distance
