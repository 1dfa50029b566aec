"""95% intervals for a mean and for a proportion."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

PRIOR_GROUP_COUNT = 3


def compute_standard_error(values: ArrayLike, groups: ArrayLike) -> float:
    """Cluster-robust: values of one group may be correlated. NaN for a single group."""
    values = np.asarray(values, dtype=float)
    _, group_indices = np.unique(groups, return_inverse=True)
    residual_sums = np.bincount(group_indices, values - values.mean())
    group_count = len(residual_sums)
    if group_count < 2:
        return np.nan
    sum_variance = residual_sums @ residual_sums * group_count / (group_count - 1)
    return float(np.sqrt(sum_variance) / len(values))


def estimate_mean(values: ArrayLike, groups: ArrayLike | None = None) -> dict[str, Any]:
    """Student's interval. It is None where there are too few values for one."""
    values = np.asarray(values, dtype=float)
    groups = np.arange(len(values)) if groups is None else groups
    mean = float(values.mean())
    critical_value = stats.t.ppf(0.975, len(np.unique(groups)) - 1)
    margin = float(compute_standard_error(values, groups) * critical_value)
    return {"mean": mean, "interval": None if np.isnan(margin) else [mean - margin, mean + margin]}


def estimate_proportion(is_success: Any, groups: Any) -> tuple[float | None, list[float] | None]:
    """With Wilson's interval, at the effective sample size of `groups`."""
    if not (sample_size := len(is_success)):
        return None, None
    proportion = float(is_success.mean())
    design_effect = _estimate_design_effect(is_success, groups)
    return proportion, compute_wilson_bounds(proportion, sample_size / design_effect)


def _estimate_design_effect(is_success: Any, groups: Any) -> float:
    """The factor by which the groups inflate a proportion's variance.

    Near 0 or 1, only the few groups with the rarer outcome show it. So the estimate is shrunk
    towards its value for groups that succeed or fail as a whole.
    """
    sizes, proportion = np.unique(groups, return_counts=True)[1], is_success.mean()
    maximum = float(sizes @ sizes / sizes.sum())
    informative_count = min(len(np.unique(groups[side])) for side in (is_success, ~is_success))
    if maximum == 1 or len(sizes) < 2 or not informative_count:
        return maximum
    independent_variance = proportion * (1 - proportion) / len(is_success)
    estimate = max(compute_standard_error(is_success, groups) ** 2 / independent_variance, 1)
    weights = [informative_count, PRIOR_GROUP_COUNT]
    return float(np.average([estimate, max(estimate, maximum)], weights=weights))


def compute_wilson_bounds(proportion: float, sample_size: float) -> list[float]:
    """SciPy's takes only integer counts, and an effective sample size is not one."""
    ratio = stats.norm.ppf(0.975) ** 2 / sample_size
    margin = np.sqrt(ratio * proportion * (1 - proportion) + ratio**2 / 4)
    bounds = (proportion + ratio / 2 + np.array([-margin, margin])) / (1 + ratio)
    return [max(min(float(bounds[0]), proportion), 0), min(max(float(bounds[1]), proportion), 1)]


def estimate_mean_difference(
    first: ArrayLike, second: ArrayLike, confidence: float
) -> dict[str, Any]:
    """Welch's interval for two independent samples."""
    first, second = np.asarray(first, dtype=float), np.asarray(second, dtype=float)
    mean = float(first.mean() - second.mean())
    if min(len(first), len(second)) < 2:
        return {"mean": mean, "interval": None}
    with warnings.catch_warnings(action="ignore", category=RuntimeWarning):  # Equal values.
        low, high = stats.ttest_ind(first, second, equal_var=False).confidence_interval(confidence)
    return {"mean": mean, "interval": [float(low), float(high)]}
