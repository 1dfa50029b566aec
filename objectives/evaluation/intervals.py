"""95% intervals for a mean, a proportion and an AUC, among samples that come in groups."""

from typing import Any

import numpy as np
import scipy
from numpy.typing import ArrayLike

from evohpo.objectives.base import Integers, Probabilities, Scores

PRIOR_GROUP_COUNT = 3
# With fewer patients in a class, its intervals span most of their range.
MIN_EVENT_COUNT = 20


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
    critical_value = scipy.stats.t.ppf(0.975, len(np.unique(groups)) - 1)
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
    ratio = scipy.stats.norm.ppf(0.975) ** 2 / sample_size
    margin = np.sqrt(ratio * proportion * (1 - proportion) + ratio**2 / 4)
    bounds = (proportion + ratio / 2 + np.array([-margin, margin])) / (1 + ratio)
    return [max(min(float(bounds[0]), proportion), 0), min(max(float(bounds[1]), proportion), 1)]


def compute_auc_terms(
    labels: Integers, probabilities: Probabilities, classes: list[int]
) -> Probabilities:
    """One term for each sample, whose mean is the one-vs-rest AUC averaged over `classes`."""
    terms = np.zeros(len(labels))
    for label in classes:
        is_event, scores = labels == label, probabilities[:, label]
        ranks, placements = scipy.stats.rankdata(scores), np.empty(len(labels))
        for side in (is_event, ~is_event):
            placements[side] = (ranks[side] - scipy.stats.rankdata(scores[side])) / np.sum(~side)
        placements[~is_event] = 1 - placements[~is_event]
        auc = placements[is_event].mean()
        terms += auc + (placements - auc) / np.where(is_event, is_event.mean(), 1 - is_event.mean())
    return terms / len(classes)


def estimate_auc(
    labels: Integers, probabilities: Probabilities, classes: list[int], groups: Integers
) -> tuple[float | None, list[float] | None]:
    """With DeLong's variance, as Obuchowski extended it to clusters."""
    if not classes:
        return None, None
    group_count = min(
        len(np.unique(groups[side])) for c in classes for side in (labels == c, labels != c)
    )
    return estimate_fraction(compute_auc_terms(labels, probabilities, classes), groups, group_count)


def estimate_fraction(
    terms: Any, groups: Integers, group_count: int
) -> tuple[float | None, list[float] | None]:
    """The mean of a rank statistic's `terms`, of which `group_count` groups are the rarer kind.

    The interval is symmetric in the logit, so that it stays between 0 and 1.
    """
    if terms is None:
        return None, None
    estimate: dict[str, Any] = estimate_mean(terms, groups)
    auc = float(np.clip(round(estimate["mean"], 14), 0, 1))
    if group_count < 2 or estimate["interval"] is None:
        return auc, None
    margin = estimate["interval"][1] - estimate["mean"]
    if auc in (0, 1) or margin < 1e-12:
        return auc, compute_wilson_bounds(auc, group_count)
    # The smaller class has nearly all of the variance, and so sets the degrees of freedom.
    margin *= scipy.stats.t.ppf(0.975, group_count) / scipy.stats.t.ppf(
        0.975, len(np.unique(groups)) - 1
    )
    bounds = scipy.special.logit(auc) + np.array([-1, 1]) * margin / (auc * (1 - auc))
    return auc, scipy.special.expit(bounds).tolist()


def estimate_positive_mean(values: Any, groups: Integers) -> tuple[float, list[float] | None]:
    """The interval is symmetric in the logarithm, since errors are skewed."""
    mean, interval = estimate_mean(values, groups).values()
    if not interval or not mean:
        return mean, None
    return mean, (mean * np.exp(np.divide(interval, mean) - 1)).tolist()


def name_estimate(name: str, estimate: tuple[Any, Any]) -> Scores:
    return {name: estimate[0], f"{name}_interval": estimate[1]}


def record_sample_size(smallest_class: int) -> Scores:
    return {
        "smallest_class": smallest_class,
        "has_too_few_events": smallest_class < MIN_EVENT_COUNT,
    }
