"""Whether one sampler's results are worse than another's, whatever their scale or skew."""

import math
from typing import Any

import numpy as np
from scipy import stats

# For one pair, and for calling any of several identical samplers worse.
SIGNIFICANCE_LEVEL, FAMILY_SIGNIFICANCE_LEVEL = 0.01, 0.04
PERMUTATION_COUNT = 2000
# Where every seed of one beats every seed of the other, this many seeds are enough.
MIN_SEPARATED_SEEDS = 4
POWER, MAX_SUGGESTED_SEEDS = 0.8, 200


def compare_with_best(losses: Any, best_index: int) -> list[tuple[str, int | None]]:
    """For each row of `losses`, its verdict and the seeds that would settle an open one.

    The leader is picked after the fact, so among many samplers some pair separates by chance. A
    permutation test of the widest separation (Westfall and Young 1993) allows for that.
    """
    losses = np.asarray(losses, float)
    results = [_compare_pair(row, losses[best_index]) for row in losses]
    if all(verdict != "worse" for verdict, _ in results):
        return results
    ranks = stats.rankdata(losses, "dense").reshape(losses.shape) - 1
    rng = np.random.default_rng(0)
    maxima = [_measure_separations(rng.permuted(ranks)).max() for _ in range(PERMUTATION_COUNT)]
    limit = np.quantile(maxima, 1 - FAMILY_SIGNIFICANCE_LEVEL, method="higher")
    separations = _measure_separations(ranks)[:, best_index]
    return [
        ("within noise", losses.shape[1] + 1)
        if result[0] == "worse" and separation <= limit
        else result
        for result, separation in zip(results, separations, strict=True)
    ]


def _measure_separations(ranks: Any) -> Any:
    """For each ordered pair of rows, Mann-Whitney's U, with ties broken by the rank sums."""
    counts = np.array([np.bincount(row, minlength=ranks.size) for row in ranks])
    statistics = counts @ (counts.cumsum(axis=1) - counts / 2).T
    totals = statistics.sum(axis=1)
    return statistics + (totals[:, None] - totals) / (4 * totals.sum())


def _compare_pair(losses: Any, best_losses: Any) -> tuple[str, int | None]:
    """Return the Mann-Whitney test's verdict, and the seeds that would settle an open one."""
    count = len(losses)
    if np.array_equal(np.sort(losses), np.sort(best_losses)):
        return "tie", None
    if count < 2:
        return "cannot tell", MIN_SEPARATED_SEEDS + 1
    test = stats.mannwhitneyu(losses, best_losses)
    superiority = test.statistic / count**2
    is_separated = superiority == 1 and count >= MIN_SEPARATED_SEEDS
    if is_separated or (test.pvalue < SIGNIFICANCE_LEVEL and superiority > 0.5):
        return "worse", None
    if superiority == 1:
        return "within noise", MIN_SEPARATED_SEEDS + 1
    # Noether's (1987) sample size, if the difference is as large as it looks.
    z_sum = stats.norm.isf(SIGNIFICANCE_LEVEL / 2) + stats.norm.ppf(POWER)
    needed = z_sum**2 / (6 * max((superiority - 0.5) ** 2, 1e-9))
    return "within noise", max(
        math.ceil(needed), count + 1
    ) if needed <= MAX_SUGGESTED_SEEDS else None
