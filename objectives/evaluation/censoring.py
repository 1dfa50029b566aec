"""Estimates from right-censored times. A label is a row of a time, and 1 for an event or else 0.

At equal times the event comes first, so a sample censored at a time is event-free through it.
"""

from typing import Any

import numpy as np

from evohpo.objectives.base import Integers


def estimate_survival(labels: Any, times: Any) -> Any:
    """Kaplan and Meier's probability of no event through each of `times`."""
    distinct, event_counts, _, at_risk = _count_outcomes(labels)
    curve = np.append(1, np.cumprod(1 - event_counts / at_risk))
    return curve[np.searchsorted(distinct, times, side="right")]


def estimate_follow_up(labels: Any, times: Any) -> Any:
    """The probability of no censoring before each of `times`."""
    distinct, event_counts, censored_counts, at_risk = _count_outcomes(labels)
    curve = np.append(1, np.cumprod(1 - censored_counts / np.maximum(at_risk - event_counts, 1)))
    return curve[np.searchsorted(distinct, times, side="left")]


def _count_outcomes(labels: Any) -> tuple[Any, Any, Any, Any]:
    distinct, codes, counts = np.unique(labels[:, 0], return_inverse=True, return_counts=True)
    event_counts = np.bincount(codes, labels[:, 1])
    return distinct, event_counts, counts - event_counts, counts[::-1].cumsum()[::-1]


def compute_status_weights(labels: Any, times: Any) -> tuple[Any, Any]:
    """For each sample and time, whether the event has happened, and the weight of that status.

    The weight is the inverse probability of being followed until then, or 0 if it is unknown.
    """
    has_event = (labels[:, :1] <= times) & (labels[:, 1:] == 1)
    is_known = has_event | (labels[:, :1] >= times)
    # The curve falls, so this is its value at the earlier of the two times.
    probabilities = np.maximum(
        estimate_follow_up(labels, labels[:, :1]), estimate_follow_up(labels, times)
    )
    return has_event, is_known / probabilities


def compute_uno_terms(labels: Any, risks: Any, last_time: float) -> Any:
    """The terms of the C-index of Uno et al. (2011), for the events through `last_time`."""
    times, events = labels.T
    weights = events * (times <= last_time) / estimate_follow_up(labels, times) ** 2
    return compute_concordance_terms(2 * _rank_values(times) - events, risks, weights)


def compute_concordance_terms(keys: Any, risks: Any, weights: Any) -> Any:
    """One term for each sample, or None if there is no pair.

    Their mean is the fraction of pairs in which the lower key has the higher risk, each weighted
    by the lower key's weight. Their spread is that fraction's influence function.
    """
    ones = np.ones(len(keys))

    def sum_pairs(order: Any, scores: Any, values: Any) -> Any:
        indices = np.argsort(order)
        totals = np.append(0, values[indices].cumsum())[np.searchsorted(order[indices], order)]
        margins = _sum_dominated(order, scores, values) - _sum_dominated(order, -scores, values)
        return np.array([(totals + margins) / 2, totals])

    concordant, pairs = weights * sum_pairs(-keys, risks, ones) + sum_pairs(keys, -risks, weights)
    if not pairs.any():
        return None
    index = concordant.sum() / pairs.sum()
    return index + 2 * (concordant - index * pairs) / pairs.mean()


def _sum_dominated(first: Any, second: Any, weights: Any) -> Any:
    """For each sample, the weight of those that are lower in both `first` and `second`.

    A lower rank has one highest bit that differs, so each bit takes one pass over the samples.
    """
    order = np.lexsort([-second, first])
    ranks, sums = _rank_values(second), np.zeros(len(first))
    for shift in reversed(range(int(ranks.max()).bit_length())):
        prefixes, bits = ranks[order] >> (shift + 1), ranks[order] >> shift & 1
        cumulative = np.append(0, np.cumsum(weights[order] * (1 - bits)))
        sums[order] += bits * (cumulative[1:] - cumulative[np.searchsorted(prefixes, prefixes)])
        order = order[np.argsort(2 * prefixes + bits, kind="stable")]
    return sums


def _rank_values(values: Any) -> Integers:
    return np.unique(values, return_inverse=True)[1]
