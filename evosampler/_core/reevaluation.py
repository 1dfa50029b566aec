"""Choosing among re-evaluated trials, and estimating the choice's value without selection bias."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

CONFIDENCE = 0.95


class Finalist(NamedTuple):
    number: int
    loss: float
    interval: tuple[float, float] | None


def rank_finalists(
    prior_losses: Mapping[int, float], losses: Mapping[int, Sequence[float]]
) -> list[Finalist]:
    """The first half of each trial's re-evaluations ranks it, and the rest estimate its loss.

    `prior_losses` count as one more evaluation for the ranking. All finalists share one variance.
    """
    from scipy.special import stdtrit  # A slow import.

    selection_count = min(map(len, losses.values())) // 2
    degrees_of_freedom = sum(len(values) - 1 for values in losses.values())
    squared_error = sum(np.var(values) * len(values) for values in losses.values())

    def build_finalist(number: int) -> Finalist:
        held_out = losses[number][selection_count:]
        mean = float(np.mean(held_out)) if np.ptp(held_out) else held_out[0]
        if not degrees_of_freedom:
            return Finalist(number, mean, None)
        error = np.sqrt(squared_error / degrees_of_freedom / len(held_out))
        margin = float(stdtrit(degrees_of_freedom, (1 + CONFIDENCE) / 2) * error)
        return Finalist(number, mean, (mean - margin, mean + margin))

    order = sorted(losses, key=lambda n: prior_losses[n] + sum(losses[n][:selection_count]))
    return list(map(build_finalist, order))
