"""95% intervals for a mean and for a proportion."""

import warnings
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats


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
    if (group_count := len(np.unique(groups))) < sample_size:
        variance = compute_standard_error(is_success, groups) ** 2
        effective_size = proportion * (1 - proportion) / variance if variance > 0 else group_count
        sample_size = int(np.clip(round(effective_size), 1, sample_size))
    return proportion, compute_wilson_bounds(proportion, sample_size)


def compute_wilson_bounds(proportion: float, sample_size: int) -> list[float]:
    success_count = round(proportion * sample_size)
    interval = stats.binomtest(success_count, sample_size).proportion_ci(method="wilson")
    # SciPy takes integer counts, so the shift corrects the rounding error.
    shift = proportion - success_count / sample_size
    bounds: list[float] = np.clip(np.add(interval, shift), 0, 1).tolist()
    return bounds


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
