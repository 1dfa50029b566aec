"""Which trials are worth their remaining steps, where no budget plans them."""

import numpy as np
import scipy

from evosampler._core.conditions import Mask
from evosampler._core.ranking import Floats, RankClass
from evosampler._surrogate.curves import CurveModel, get_variance
from evosampler._surrogate.targets import Warp, clip_infinite_values

MIN_CURVES = 3
MAX_P_VALUE, MAX_LATER_P_VALUE = 0.05, 0.02
# An improvement counts from this many deviations of the scores.
MIN_IMPROVEMENT = 0.1
MAX_PRUNING_PROBABILITY, FULL_THRESHOLD_FRACTION = 0.3, 0.35
# Where the user has given a training's length, steps matter more than trials.
EAGER_PRUNING_PROBABILITY, EAGER_THRESHOLD_FRACTION = 0.4, 0.1
MIN_PROMOTION_PROBABILITY = 0.5
# Of the steps so far, in an eager study.
MAX_COMPLETE_SHARE = 0.45
TOP_FRACTION, MIN_TOP_COUNT = 0.6, 4
# A hopeless trial is still pruned where the step does not rank the better trials.
MIN_THRESHOLD_FACTOR = 0.03
DEGREES_OF_FREEDOM = 4
# A gene's level is known from this many complete trials. One may be bad for other reasons.
MIN_COVERAGE = 2


def estimate_improvement_probabilities(model: CurveModel, survivor_count: int = 1) -> Floats:
    """Of ending among the best `survivor_count` feasible trials. 1 while there are too few."""
    is_feasible = np.array([i.rank_class is RankClass.FEASIBLE for i in model.individuals])
    if is_feasible.sum() < survivor_count:
        return np.ones(len(is_feasible))
    limit = np.sort(model.scores[is_feasible])[survivor_count - 1]
    limit -= MIN_IMPROVEMENT * (survivor_count == 1)
    deviations = np.sqrt(model.variances + 0.1 * get_variance(model.fractions) + 1e-9)
    return np.asarray(scipy.special.stdtr(DEGREES_OF_FREEDOM, (limit - model.scores) / deviations))


def should_prune(model: CurveModel, is_eager: bool, can_promote: bool, survivor_count: int) -> bool:
    """The running trial is the model's last. Unless `is_eager`, the curves must prove their use."""
    fraction = model.fractions[-1]
    if is_eager:
        limit, full_fraction = EAGER_PRUNING_PROBABILITY, EAGER_THRESHOLD_FRACTION
    else:
        limit, full_fraction = MAX_PRUNING_PROBABILITY, FULL_THRESHOLD_FRACTION
        # If this step predicts the end, so does a later one. Testing both makes false alarms rarer.
        pairs = _pair_with_finals(model, fraction)
        if (
            _compute_p_value(*pairs) > MAX_P_VALUE
            or _compute_p_value(*_pair_with_finals(model, (fraction + 1) / 2)) > MAX_LATER_P_VALUE
        ):
            return False
        # A few outliers can make a step look predictive, though it cannot rank the good trials.
        limit *= max(_compute_top_correlation(*pairs) ** 2, MIN_THRESHOLD_FACTOR)
    if find_unknown_kinds(model, model.genome.is_choice if is_eager else model.genome.is_discrete)[
        -1
    ]:
        return False
    if is_eager and can_promote and fraction >= full_fraction and not can_finish_another(model):
        return True
    # Early on, the next steps tell much and cost little. Near the end, stopping saves little.
    threshold = limit * min(fraction / full_fraction, 1) ** 2 * (1 - fraction)
    return bool(estimate_improvement_probabilities(model, survivor_count)[-1] < threshold)


def can_finish_another(model: CurveModel) -> bool:
    """Each of a search's first improvements would otherwise cost a whole training."""
    return bool(model.is_complete.sum() <= MAX_COMPLETE_SHARE * model.fractions.sum())


def find_unknown_kinds(model: CurveModel, genes: Mask) -> Floats:
    """For each trial, how many of the `genes` are at a level at which too few have completed.

    Nothing says how such a run ends: it may only warm up for longer, or have more epochs.
    """
    is_at_level = model.gene_features[genes] > 0.5
    is_unknown = is_at_level[:, model.is_complete].sum(axis=1) < MIN_COVERAGE
    return np.asarray((is_at_level & is_unknown[:, None]).sum(axis=(0, 2)))


def _pair_with_finals(model: CurveModel, fraction: float) -> tuple[Floats, Floats]:
    """The complete trials' standardised losses at `fraction`, and at their ends."""
    rows = model.is_complete & (model.steps > fraction * model.lengths)
    if rows.sum() < MIN_CURVES:
        return np.empty(0), np.empty(0)
    columns = (clip_infinite_values(model.summarize_curves(rows, f)[:, 0]) for f in (fraction, 1))
    levels, finals = (Warp(column, 100)(column) for column in columns)
    return levels, finals


def _compute_p_value(levels: Floats, finals: Floats) -> float:
    """Of a correlation this high, if the `levels` told nothing of the `finals`."""
    if not (count := len(levels)):
        return 1.0
    correlation = np.clip(levels @ finals / count, -1 + 1e-9, 1 - 1e-9)
    statistic = correlation * np.sqrt((count - 2) / (1 - correlation**2))
    return float(scipy.special.stdtr(count - 2, -statistic))


def _compute_top_correlation(levels: Floats, finals: Floats) -> float:
    top = np.argsort(finals)[: max(MIN_TOP_COUNT, int(TOP_FRACTION * len(finals)))]
    has_spread = finals[top].std() and levels[top].std()
    return max(float(np.corrcoef(finals[top], levels[top])[0, 1]), 0.0) if has_spread else 0.0
