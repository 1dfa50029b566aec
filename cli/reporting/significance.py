"""Whether one sampler's results are worse than another's, whatever their scale or skew."""

import math
from typing import Any

import numpy as np
from scipy import stats

# For each pair, so that no verdict depends on which other samplers ran. It is strict, since the
# leader is picked after the fact.
SIGNIFICANCE_LEVEL = 0.01
# Where every seed of one beats every seed of the other, this many seeds are enough.
MIN_SEPARATED_SEEDS = 4
POWER, MAX_SUGGESTED_SEEDS = 0.8, 200


def judge_against_best(losses: Any, best_losses: Any) -> tuple[str, int | None]:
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
